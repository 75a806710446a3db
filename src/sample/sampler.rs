//! A recording in the making, for a run with `--report` and for a watch alike.

use std::time::{Instant, SystemTime};

use super::exits::ExitWatch;
use super::family::RankFamily;
use super::gpus::GpuWatch;
use super::pace::{Pace, TICK, cpu_time};
use super::ranks::RankWatch;
use super::recording::{ProgramExit, RankRecord, Recording};
use crate::sys::process::{Process, ProcessId};

pub struct Sampler {
    pub recording: Recording,
    pub start: Instant,
    pub gpus: GpuWatch,
    family: RankFamily,
    ranks: RankWatch,
    exits: ExitWatch,
    looking: Pace,
}

impl Sampler {
    /// `recording` has its ranks and GPUs, with nothing measured yet.
    pub fn start(mut recording: Recording, family: RankFamily) -> Sampler {
        let start = Instant::now();
        recording.started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let mut exits = ExitWatch::default();
        exits.add(&family.processes(), &recording.ranks);
        Sampler {
            gpus: GpuWatch::start(&recording, family.clone(), start),
            ranks: RankWatch::new(&recording.ranks, family.clone()),
            looking: Pace::new(0.004, start),
            recording,
            start,
            family,
            exits,
        }
    }

    /// Looks at the ranks, if it is time to.
    pub fn look(&mut self, supervisor_is_done: bool) {
        if self.looking.time_left().is_zero() {
            let records = &mut self.recording.ranks;
            self.looking.turn(TICK, |span| self.ranks.look(span, records, supervisor_is_done));
        }
    }

    /// Takes on ranks that have come late, or new processes of ranks that it has.
    pub fn add(&mut self, processes: &[(usize, ProcessId)], late: Vec<RankRecord>) {
        self.exits.collect(&mut self.recording.ranks);
        for record in &mut self.recording.ranks {
            let is_new = |&(rank, process): &(usize, ProcessId)| {
                rank == record.rank && self.family.rank_of(process).is_none()
            };
            if processes.iter().any(is_new) {
                record.exit = None;
            }
        }
        self.family.add(processes);
        self.gpus.add(&late);
        self.ranks.add(late, &mut self.recording.ranks);
        self.exits.add(processes, &self.recording.ranks);
    }

    /// Keeps all that descends from these processes from being taken for another job.
    pub fn set_roots(&self, roots: &[ProcessId]) {
        self.family.set_roots(roots);
    }

    /// Notes how the program of the rank that started us has ended.
    pub fn note_supervisors_exit(&mut self, exit: ProgramExit) {
        self.ranks.note_exit(exit, &mut self.recording.ranks);
    }

    /// The recording up to now.
    pub fn so_far(&mut self, finished: bool) -> &Recording {
        let recording = &mut self.recording;
        (recording.seconds, recording.finished) = (self.start.elapsed().as_secs_f64(), finished);
        if finished {
            self.exits.collect_last(&mut recording.ranks);
        } else {
            self.exits.collect(&mut recording.ranks);
        }
        (recording.gpus, recording.driver_fault) = self.gpus.so_far();
        recording.sampler_cpu_s = cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID).as_secs_f64();
        let resident = Process::current().map_or(0, |me| me.resident_bytes());
        recording.sampler_mib = recording.sampler_mib.max(resident as f64 / 1_048_576.0);
        recording
    }
}
