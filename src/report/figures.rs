//! A run's GPUs and ranks, each with the few figures that a verdict rests on.

use std::collections::HashMap;

use serde::Serialize;

use crate::node::Vendor;
use crate::sample::{
    GpuRecord, JobRecord, Owner, ProgramExit, RankGpus, RankRecord, Recording, Series,
};
use crate::sys::IdSet;
use crate::units::{Mib, mean};

/// A run of fewer seconds is mostly its start.
pub const SHORTEST: f64 = 3.0;

/// A GPU with this utilisation is busy.
pub const BUSY: f64 = 70.0;

/// Fewer samples of a thread than this do not show where it spends its time.
const ENOUGH_SAMPLES: u64 = 20;

/// The recordings of a run, put together.
pub struct RunFigures<'a> {
    pub recordings: Vec<&'a Recording>,
    pub job: &'a JobRecord,
    /// When its first node began, in seconds since 1970.
    pub started: f64,
    /// The length of the longest recording.
    pub seconds: f64,
    pub gpus: Vec<GpuFigures<'a>>,
    pub ranks: Vec<RankFigures<'a>>,
}

/// How far a run's recordings reach.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunState {
    /// To the end of their ranks.
    Ended,
    /// To now: the job goes on.
    Running,
    /// Over a stretch of a job that went on afterwards.
    Watched,
    /// Not to the end, as the job was killed or a file could not be saved.
    CutShort,
}

/// A GPU that the job was given, or used.
pub struct GpuFigures<'a> {
    pub record: &'a GpuRecord,
    pub recording: &'a Recording,
    /// Its index, with the host if the job has several: `0 of n1`.
    pub label: String,
    /// The ranks that were given it.
    pub given: IdSet,
    /// The ranks that were seen on it.
    pub seen: IdSet,
    /// What `--gpu-mem` asked for on it, for all the ranks that were given it.
    pub asked: Option<Mib>,
}

/// A GPU whose utilisation is known.
#[derive(Clone, Copy)]
pub struct GpuLoad<'a> {
    pub gpu: &'a GpuFigures<'a>,
    /// Its mean utilisation in percent.
    pub busy: f64,
}

/// A rank that ran long enough to be measured.
pub struct RankFigures<'a> {
    pub record: &'a RankRecord,
    pub host: &'a str,
    /// The GPUs that it was seen on.
    pub seen_on: RankGpus,
    /// The mean utilisation of its GPUs, as a share.
    pub gpu_busy: Option<f64>,
    /// The most memory that it had on one GPU, with its children.
    pub gpu_peak: Option<Mib>,
}

/// How a rank's busiest thread spent the run, in shares of the time.
#[derive(Clone, Copy)]
pub struct Spent {
    pub working: f64,
    pub in_mpi: f64,
    pub in_cuda: f64,
}

impl<'a> RunFigures<'a> {
    /// There must be at least one recording.
    pub fn of(mut recordings: Vec<&'a Recording>) -> RunFigures<'a> {
        // A watched job may have nodes without a rank.
        recordings.sort_by_key(|recording| recording.ranks.is_empty());
        let hosts = by_host(&recordings);
        let (mut gpus, mut ranks) = (Vec::new(), Vec::new());
        for of_host in &hosts {
            let mut here = gpus_of_host(of_host);
            if hosts.len() > 1 {
                here.iter_mut().for_each(|gpu| gpu.label += &format!(" of {}", gpu.recording.host));
            }
            for recording in of_host {
                let figures = |record| RankFigures::of(record, &recording.host, &here);
                ranks.extend(recording.ranks.iter().map(figures));
            }
            gpus.extend(here);
        }
        ranks.sort_unstable_by_key(|rank| rank.record.rank);
        RunFigures {
            job: &recordings[0].job,
            started: recordings.iter().map(|recording| recording.started).fold(f64::MAX, f64::min),
            seconds: recordings.iter().map(|recording| recording.seconds).fold(0.0, f64::max),
            recordings,
            gpus,
            ranks,
        }
    }

    /// The GPUs whose utilisation is known.
    pub fn loads(&self) -> impl Iterator<Item = GpuLoad<'_>> {
        self.gpus.iter().filter_map(|gpu| Some(GpuLoad { gpu, busy: gpu.busy()? }))
    }

    /// The mean utilisation of the job's GPUs, in percent.
    pub fn busy(&self) -> Option<f64> {
        mean(self.loads().map(|load| load.busy))
    }

    pub fn state(&self) -> RunState {
        if self.recordings.iter().any(|recording| recording.is_running) {
            RunState::Running
        } else if !self.recordings.iter().all(|recording| recording.finished) {
            RunState::CutShort
        } else if self
            .recordings
            .iter()
            .any(|recording| recording.watch.as_ref().is_some_and(|watch| watch.goes_on))
        {
            RunState::Watched
        } else {
            RunState::Ended
        }
    }

    /// How long the run is known to have lasted, which is longer than what a full disk let be saved.
    pub fn lasted(&self) -> f64 {
        let failures = self.recordings.iter().filter_map(|recording| recording.unsaved.as_ref());
        failures.map(|failure| failure.seconds).fold(self.seconds, f64::max)
    }

    /// Whether all its recordings are of one host.
    pub fn has_one_node(&self) -> bool {
        self.recordings.iter().all(|recording| recording.host == self.recordings[0].host)
    }

    /// Whether the job was already running when its recording began.
    pub fn is_watch(&self) -> bool {
        self.recordings[0].watch.is_some()
    }

    /// A rank that is known to have failed. A launcher ends the other ranks when one fails, so one
    /// that exited or crashed comes before one that was ended.
    pub fn failure(&self) -> Option<&RankFigures<'a>> {
        let order = |rank: &&RankFigures| match rank.record.exit {
            Some(exit) if exit.is_interruption() => 3,
            Some(ProgramExit::Signal(number)) if i32::from(number) == libc::SIGKILL => 2,
            Some(ProgramExit::Signal(_)) => 1,
            _ => 0,
        };
        let has_failed =
            |rank: &&RankFigures| rank.record.exit.is_some_and(|exit| exit.shell_status() != 0);
        self.ranks.iter().filter(has_failed).min_by_key(order)
    }

    /// That of a rank which failed, or success if every rank is known to have succeeded.
    pub fn exit(&self) -> Option<ProgramExit> {
        if let Some(rank) = self.failure() {
            return rank.record.exit;
        }
        let is_known =
            self.is_complete() && self.ranks.iter().all(|rank| rank.record.exit.is_some());
        is_known.then_some(ProgramExit::Status(0))
    }

    /// The most memory that the job had on one GPU, if that is known of all its GPUs.
    pub fn job_peak(&self) -> Option<Mib> {
        let peaks: Option<Vec<Mib>> = self.gpus.iter().map(GpuFigures::job_peak).collect();
        peaks?.into_iter().max()
    }

    /// Whether every rank was recorded to its end.
    pub fn is_complete(&self) -> bool {
        self.ranks.len() >= self.job.ranks && self.state() == RunState::Ended
    }
}

/// A figure's mean, for rules to which one that was not measured is nothing.
pub fn level(series: &Series) -> f64 {
    series.mean().unwrap_or(0.0)
}

/// The recordings of each host, in the order in which the hosts first appear.
fn by_host<'a>(recordings: &[&'a Recording]) -> Vec<Vec<&'a Recording>> {
    let mut hosts: Vec<Vec<&Recording>> = Vec::new();
    let mut places = HashMap::new();
    for &recording in recordings {
        let place = *places.entry(&recording.host).or_insert(hosts.len());
        if place == hosts.len() {
            hosts.push(Vec::new());
        }
        hosts[place].push(recording);
    }
    hosts
}

/// The job's GPUs on one host. A GPU that two recordings have is taken from the longer.
fn gpus_of_host<'a>(recordings: &[&'a Recording]) -> Vec<GpuFigures<'a>> {
    let mut gpus = Vec::new();
    for &recording in recordings {
        for record in &recording.gpus {
            let ranks = recordings.iter().flat_map(|recording| &recording.ranks);
            let given = ranks.filter(|rank| rank.gpus.contains(&record.index));
            gpus.push(GpuFigures {
                record,
                recording,
                label: record.index.to_string(),
                asked: Mib::sum(given.clone().filter_map(|rank| rank.gpu_mem_mib)),
                given: given.map(|rank| rank.rank).collect(),
                seen: record.users.iter().filter_map(|user| user.owner.rank()).collect(),
            });
        }
    }
    gpus.retain(|gpu| !gpu.given.is_empty() || !gpu.seen.is_empty() || gpu.record.is_spare);
    let seconds_measured = |gpu: &GpuFigures| gpu.record.memory_mib.measured_s();
    gpus.sort_by(|a, b| {
        let longer_first = seconds_measured(b).total_cmp(&seconds_measured(a));
        a.record.index.cmp(&b.record.index).then(longer_first)
    });
    gpus.dedup_by_key(|gpu| gpu.record.index);
    gpus
}

impl RunFigures<'_> {
    /// Whose GPUs it ran on.
    pub fn vendor(&self) -> Vendor {
        self.gpus.first().map(|gpu| gpu.recording.vendor).unwrap_or_default()
    }
}

impl GpuFigures<'_> {
    /// `GPU 0`, with the host if the job has several.
    pub fn name(&self) -> String {
        format!("GPU {}", self.label)
    }

    /// Its mean utilisation in percent.
    pub fn busy(&self) -> Option<f64> {
        self.record.busy.mean()
    }

    /// The mean traffic in its link's busier direction, in MB/s.
    pub fn traffic(&self) -> Option<f64> {
        Some(self.record.to_gpu_mbs.mean()?.max(self.record.from_gpu_mbs.mean()?))
    }

    /// Whether a rank that is not among `seen` was really not on it.
    pub fn lists_ranks(&self) -> bool {
        self.record.listed_s >= self.recording.seconds / 2.0 && self.hider().is_none()
    }

    /// Whether a watched job has it, and no rank can have been on it.
    pub fn is_spare(&self) -> bool {
        let is_idle = self.record.busy.peak().is_none_or(|peak| peak == 0.0);
        self.record.is_spare && self.seen.is_empty() && (self.lists_ranks() || is_idle)
    }

    /// What the driver listed that may stand for the job's processes.
    pub fn hider(&self) -> Option<&Owner> {
        let hides = |owner: &&Owner| {
            **owner == Owner::Unknown || (**owner == Owner::MpsServer && self.seen.is_empty())
        };
        self.record.users.iter().map(|user| &user.owner).find(hides)
    }

    /// The most memory that the job's own processes had on it at one moment.
    pub fn job_peak(&self) -> Option<Mib> {
        if self.seen.is_empty() {
            return self.lists_ranks().then_some(Mib(0));
        }
        if self.hider().is_some() {
            return None;
        }
        // An older recording has only each rank's peak, and these need not have come together.
        match self.seen.iter().collect::<Vec<_>>()[..] {
            [only] => self.record.job_peak_mib.or(self.peak_of(only as usize)),
            _ => self.record.job_peak_mib,
        }
    }

    fn peak_of(&self, rank: usize) -> Option<Mib> {
        let own = self.record.users.iter().filter(|user| user.owner.rank() == Some(rank));
        own.filter_map(|user| user.peak_mib).max()
    }
}

impl<'a> RankFigures<'a> {
    /// `gpus` are those of its host.
    fn of(record: &'a RankRecord, host: &'a str, gpus: &[GpuFigures]) -> RankFigures<'a> {
        let seen_on = gpus.iter().filter(|gpu| gpu.seen.contains(record.rank as u32));
        let own = gpus.iter().filter(|gpu| record.gpus.contains(&gpu.record.index));
        RankFigures {
            record,
            host,
            seen_on: seen_on.map(|gpu| gpu.record.index).collect(),
            gpu_busy: mean(own.filter_map(GpuFigures::busy)).map(|percent| percent / 100.0),
            gpu_peak: gpus.iter().filter_map(|gpu| gpu.peak_of(record.rank)).max(),
        }
    }

    /// Whether it has a GPU, and that is not known to have been busy.
    pub fn has_idle_gpu(&self) -> bool {
        !self.record.gpus.is_empty() && self.gpu_busy.is_none_or(|busy| busy < BUSY / 100.0)
    }

    /// The share of time that a cause must take to account for most of the time that its GPU was idle.
    pub fn enough(&self) -> f64 {
        0.6 * (1.0 - self.gpu_busy.unwrap_or(0.0)).max(1.0 - BUSY / 100.0)
    }

    /// `None` where the kernel did not show which code the thread was in.
    pub fn spent(&self) -> Option<Spent> {
        let (found, running) = (self.record.whereabouts, self.record.busiest.mean()?);
        let [mpi, cuda, libc, own] =
            [found.mpi, found.cuda, found.libc, found.own].map(|count| count as f64);
        let all = mpi + cuda + libc + own;
        if all < ENOUGH_SAMPLES as f64 {
            return None;
        }
        // The C library's time is its callers', unless they were seen too seldom to have made those calls.
        let callers = (mpi + cuda + own).max(all / 3.0);
        Some(Spent {
            working: running * (1.0 - (mpi + cuda) / callers),
            in_mpi: running * mpi / callers,
            in_cuda: running * cuda / callers,
        })
    }

    /// The share of time in which its busiest thread did work of its own. Without samples, it is
    /// taken to have polled while its GPU was busy and while it was in the kernel.
    pub fn working(&self) -> f64 {
        let guess = || {
            let polling =
                self.gpu_busy.unwrap_or(0.0).max(self.record.kernel.mean().unwrap_or(0.0));
            (self.record.busiest.mean().unwrap_or(0.0) - polling).max(0.0)
        };
        self.spent().map_or_else(guess, |spent| spent.working)
    }
}
