//! Proofs of the findings that are about a GPU.

use super::{MOST, Proof, Prover, both_ends, highest, idleness, memory_bar, part_of};
use crate::cli::show::page::chart::{Bar, Timeline, bars};
use crate::cli::show::page::timelines as measures;
use crate::report::GpuFigures;
use crate::sample::{GpuUser, Owner};
use crate::units::{elapsed, percent};

impl<'a> Prover<'a> {
    pub(super) fn wrong_gpu(&self) -> Option<Proof<'a>> {
        self.unwanted_process(is_intruder)
    }

    pub(super) fn stranger(&self) -> Option<Proof<'a>> {
        self.unwanted_process(is_stranger)
    }

    pub(super) fn spare_gpu(&self) -> Option<Proof<'a>> {
        let gpu = self.run.gpus.iter().find(|gpu| gpu.is_spare())?;
        let gpus = self.with_neighbours(gpu);
        let charts = [measures::BUSY, measures::GPU_MEMORY].map(|it| self.of_gpus(&it, &gpus));
        Some(Proof { host: &gpu.recording.host, charts: charts.into() })
    }

    /// For how long each process was on a GPU, and the GPU's load.
    fn processes(
        &self,
        gpu: &'a GpuFigures<'a>,
        stands_out: fn(&GpuFigures, &GpuUser) -> bool,
    ) -> Option<Proof<'a>> {
        let mut users: Vec<&GpuUser> = gpu.record.users.iter().collect();
        users.sort_by_key(|user| !stands_out(gpu, user));
        let bar = |user: &&GpuUser| Bar {
            label: owner_name(user),
            share: user.seconds / self.run.seconds,
            value: elapsed(user.seconds),
            stands_out: stands_out(gpu, user),
        };
        let rows: Vec<Bar> = users.iter().take(MOST).map(bar).collect();
        let title = format!("Time on {}, by process{}", gpu.name(), part_of(users.len()));
        let charts = vec![bars(&title, &rows), self.of_gpus(&measures::BUSY, &[gpu])];
        Some(Proof { host: &gpu.recording.host, charts })
    }

    fn unwanted_process(&self, is_it: fn(&GpuFigures, &GpuUser) -> bool) -> Option<Proof<'a>> {
        // A desktop's server may be on every GPU for the whole run, with next to no memory.
        let weight = |user: &GpuUser| {
            let memory = user.peak_mib.map_or(0.0, |peak| peak.0 as f64);
            user.seconds * if user.graphics { memory / (memory + 4096.0) } else { 1.0 }
        };
        let worst = |gpu: &GpuFigures| {
            gpu.record.users.iter().filter(|user| is_it(gpu, user)).map(weight).reduce(f64::max)
        };
        self.processes(highest(&self.run.gpus, worst)?, is_it)
    }

    pub(super) fn shared_gpu(&self) -> Option<Proof<'a>> {
        let is_shared =
            |gpu: &GpuFigures| gpu.seen.len().max(gpu.given.len()) > 1 && !gpu.recording.mps;
        let load = |gpu: &GpuFigures| is_shared(gpu).then(|| gpu.busy().unwrap_or(0.0));
        self.processes(highest(&self.run.gpus, load)?, |_, user| user.owner.rank().is_some())
    }

    pub(super) fn throttled(&self) -> Option<Proof<'a>> {
        let loss = |GpuFigures { record, .. }: &GpuFigures| {
            let clocks = record.held_clock_mhz.zip(record.max_clock_mhz);
            Some(record.throttled.mean()? * clocks.map_or(1.0, |(held, most)| 1.0 - held / most))
        };
        let gpu = highest(&self.run.gpus, loss)?;
        let charts = [measures::CLOCK, measures::THROTTLED].map(|it| self.of_gpus(&it, &[gpu]));
        Some(Proof { host: &gpu.recording.host, charts: charts.into() })
    }

    pub(super) fn uneven(&self) -> Option<Proof<'a>> {
        let least = highest(&self.run.gpus, idleness)?;
        let most = highest(&self.run.gpus, GpuFigures::busy)?;
        let mut loads: Vec<_> = self.run.loads().collect();
        loads.sort_by(|a, b| a.busy.total_cmp(&b.busy));
        let middle = (least.busy()? + most.busy()?) / 2.0;
        let rows = both_ends(&loads).into_iter().map(|load| Bar {
            label: load.gpu.name(),
            share: load.busy / 100.0,
            value: percent(load.busy / 100.0),
            stands_out: load.busy < middle,
        });
        let title = format!("Mean load of each GPU{}", part_of(loads.len()));
        let charts = vec![
            self.of_gpus(&measures::BUSY, &[most, least]),
            bars(&title, &Vec::from_iter(rows)),
        ];
        Some(Proof { host: &least.recording.host, charts })
    }

    pub(super) fn memory_full(&self) -> Option<Proof<'a>> {
        let fullness = |GpuFigures { record, .. }: &GpuFigures| {
            Some(record.peak_mib?.0 as f64 / record.total_mib?.0 as f64)
        };
        let gpu = highest(&self.run.gpus, fullness)?;
        let mut users: Vec<&GpuUser> = gpu.record.users.iter().collect();
        users.sort_by_key(|user| std::cmp::Reverse(user.peak_mib));
        let total = gpu.record.total_mib?;
        let bar = |user: &&GpuUser| {
            Some(memory_bar(owner_name(user), user.peak_mib?, total, is_stranger(gpu, user)))
        };
        let rows: Vec<Bar> = users.iter().take(MOST).filter_map(bar).collect();
        let title = format!("Peak memory on {}, by process{}", gpu.name(), part_of(users.len()));
        let mut charts = vec![self.of_gpus(&measures::GPU_MEMORY, &[gpu])];
        if rows.len() > 1 {
            charts.push(bars(&title, &rows));
        }
        Some(Proof { host: &gpu.recording.host, charts })
    }

    pub(super) fn transfers(&self) -> Option<Proof<'a>> {
        let gpu = highest(&self.run.gpus, |gpu| Some(gpu.traffic()? / gpu.record.link_mbs?))?;
        let record = self.whole.gpu(gpu);
        let curves = vec![
            measures::TO_GPU.curve(format!("To {}", gpu.name()), 1, &record),
            measures::FROM_GPU.curve("From it", 2, &record),
        ];
        let traffic = Timeline {
            title: "PCIe traffic".into(),
            ..measures::TO_GPU.timeline(curves, &[record])
        };
        let charts = vec![self.draw(traffic), self.of_gpus(&measures::BUSY, &[gpu])];
        Some(Proof { host: &gpu.recording.host, charts })
    }
}

fn is_stranger(_: &GpuFigures, user: &GpuUser) -> bool {
    matches!(user.owner, Owner::Other(_))
}

fn is_intruder(gpu: &GpuFigures, user: &GpuUser) -> bool {
    user.owner.rank().is_some_and(|rank| !gpu.given.contains(rank as u32))
}

fn owner_name(user: &GpuUser) -> String {
    match &user.owner {
        Owner::Rank { rank } => format!("Rank {rank}"),
        Owner::MpsServer => "MPS server".into(),
        Owner::Other(other) => match (&other.program, &other.user) {
            (Some(program), Some(name)) => format!("{program} of {name}"),
            (Some(program), None) => program.clone(),
            (None, _) => format!("pid {}", user.pid),
        },
        Owner::Unknown => format!("pid {}", user.pid),
    }
}
