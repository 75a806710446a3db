//! A run's GPUs and ranks, each with the few figures that a verdict rests on.

use std::collections::HashMap;

use crate::node::GpuIndex;
use crate::sample::{GpuRecord, Owner, RankRecord, Recording};
use crate::sys::IdSet;
use crate::units::mean;

/// Fewer samples of a thread than this do not show where it spends its time.
const ENOUGH_SAMPLES: u64 = 20;

/// A GPU that the job was given, or used.
pub struct Gpu<'a> {
    pub record: &'a GpuRecord,
    pub recording: &'a Recording,
    /// `GPU 0`, with the host if the job has several.
    pub name: String,
    /// The ranks that were given it, and those that were seen on it.
    pub given: IdSet,
    pub seen: IdSet,
}

/// A rank that ran long enough to be measured.
pub struct RankFigures<'a> {
    pub record: &'a RankRecord,
    pub host: &'a str,
    /// The GPUs that it was seen on.
    pub seen_on: Vec<GpuIndex>,
    /// The mean utilisation of its GPUs, as a share.
    pub gpu_busy: Option<f64>,
}

/// How a rank's busiest thread spent the run, in shares of the time.
#[derive(Clone, Copy)]
pub struct Spent {
    pub working: f64,
    pub in_mpi: f64,
    pub in_cuda: f64,
}

/// The job's GPUs and ranks. A GPU that two recordings of a host have is taken from the longer.
pub fn gather<'a>(recordings: &[&'a Recording]) -> (Vec<Gpu<'a>>, Vec<RankFigures<'a>>) {
    let mut hosts: Vec<Vec<&Recording>> = Vec::new();
    let mut places = HashMap::new();
    for &recording in recordings {
        let place = *places.entry(&recording.host).or_insert(hosts.len());
        hosts.resize_with(hosts.len().max(place + 1), Vec::new);
        hosts[place].push(recording);
    }
    let (mut all_gpus, mut ranks) = (Vec::new(), Vec::new());
    for views in &hosts {
        let records = || views.iter().flat_map(|view| &view.ranks);
        let host = views[0].host.as_str();
        let gpu = |recording: &'a Recording, record: &'a GpuRecord| Gpu {
            name: format!(
                "GPU {}{}",
                record.index,
                if hosts.len() > 1 { format!(" of {host}") } else { String::new() }
            ),
            given: records()
                .filter(|rank| rank.gpus.contains(&record.index))
                .map(|rank| rank.rank)
                .collect(),
            seen: record.users.iter().filter_map(|user| user.owner.rank()).collect(),
            record,
            recording,
        };
        let mut gpus: Vec<Gpu> = views
            .iter()
            .flat_map(|&view| view.gpus.iter().map(move |record| (view, record)))
            .map(|(view, record)| gpu(view, record))
            .collect();
        gpus.retain(|gpu| !gpu.given.is_empty() || !gpu.seen.is_empty());
        let measured = |gpu: &Gpu| {
            gpu.record.memory_mib.points().count() as f64 * gpu.record.memory_mib.step_s
        };
        gpus.sort_by(|a, b| {
            a.record.index.cmp(&b.record.index).then(measured(b).total_cmp(&measured(a)))
        });
        gpus.dedup_by_key(|gpu| gpu.record.index);
        for record in records() {
            let seen_on = gpus.iter().filter(|gpu| gpu.seen.contains(record.rank as u32));
            let own = gpus.iter().filter(|gpu| record.gpus.contains(&gpu.record.index));
            let gpu_busy = mean(own.filter_map(Gpu::busy)).map(|percent| percent / 100.0);
            ranks.push(RankFigures {
                record,
                host,
                seen_on: seen_on.map(|gpu| gpu.record.index).collect(),
                gpu_busy,
            });
        }
        all_gpus.extend(gpus);
    }
    ranks.sort_by_key(|rank| rank.record.rank);
    (all_gpus, ranks)
}

impl Gpu<'_> {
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
        let hides = |owner: &Owner| {
            *owner == Owner::Unknown || (*owner == Owner::MpsServer && self.seen.is_empty())
        };
        self.record.listed_s >= self.recording.seconds / 2.0
            && !self.record.users.iter().any(|user| hides(&user.owner))
    }
}

impl RankFigures<'_> {
    /// `None` where the kernel did not show which code the thread was in.
    pub fn spent(&self) -> Option<Spent> {
        let (found, running) = (self.record.whereabouts, self.record.busiest.mean()?);
        let [mpi, cuda, libc, own] =
            [found.mpi, found.cuda, found.libc, found.own].map(|count| count as f64);
        let all = mpi + cuda + libc + own;
        // The C library's time is its callers', unless they were seen too seldom to have made those calls.
        let callers = (mpi + cuda + own).max(all / 3.0);
        (all >= ENOUGH_SAMPLES as f64).then(|| Spent {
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
