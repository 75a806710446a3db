//! Watching PyTorch's DataLoader: its worker processes, and whether the trainer waits for them.
//!
//! Workers that have nothing to do sleep, and so do workers that wait for a server. What tells the
//! two apart is the trainer, which sleeps on the workers' queue only in the second case.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{BufRead, BufReader};

use super::recording::{LoaderRecord, RankRecord};
use super::series::Span;
use crate::sys::process::{Process, ProcessId};
use crate::sys::{file_name, read_value};

/// The name that PyTorch gives each worker.
pub const WORKER_NAME: &str = "pt_data_worker";
/// That of the trainer's thread which, with `pin_memory`, reads the workers' queue for it.
pub const PINNER_NAME: &str = "pt_data_pin";

/// A worker that has not worked for this many seconds belongs to a loader that is not in use.
const DORMANT_AFTER: f64 = 3.0;
/// Python's libraries are searched for PyTorch at intervals that grow to this many seconds.
const LONGEST_SEARCH_INTERVAL: f64 = 60.0;

/// What one process did between two looks.
#[derive(Clone, Copy, Default)]
pub struct ProcessActivity {
    /// How long all its threads ran, and waited for a core.
    pub cpu_s: f64,
    pub queued_s: f64,
    /// How long its main thread did either.
    pub main_awake_s: f64,
    pub is_blocked: bool,
    pub pins_memory: bool,
}

#[derive(Default)]
pub struct LoaderTracker {
    /// When each worker was last seen to work.
    workers: HashMap<ProcessId, f64>,
    /// The processes that have had workers, each with the sleep that it was last seen in.
    trainers: HashMap<ProcessId, Option<SleepKind>>,
    /// When to look for PyTorch next.
    next_search: f64,
}

/// What a thread sleeps on.
#[derive(Clone, Copy, Debug, PartialEq)]
enum SleepKind {
    /// A pipe or a socket, as the workers' queue is.
    Input,
    /// Another thread.
    Lock,
    /// A timer, a disk, or a child's end.
    Other,
}

impl SleepKind {
    /// `None` if the process's main thread runs, or the kernel does not tell.
    fn of(process: &Process) -> Option<SleepKind> {
        if process.is_blocked {
            return Some(SleepKind::Other);
        }
        SleepKind::in_function(&read_value(format!("/proc/{}/wchan", process.id.pid))?)
    }

    /// The kernel's functions have been renamed often, but have kept these words.
    fn in_function(name: &str) -> Option<SleepKind> {
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if name == "0" || name.is_empty() {
            None
        } else if has(&["poll", "select", "pipe", "unix", "skb"]) {
            Some(SleepKind::Input)
        } else if has(&["futex"]) {
            Some(SleepKind::Lock)
        } else {
            Some(SleepKind::Other)
        }
    }
}

/// A rank's processes at one look.
pub struct RankProcesses<'a> {
    pub list: &'a [Process],
    pub activity: &'a HashMap<u32, ProcessActivity>,
}

impl RankProcesses<'_> {
    fn parent(&self, process: &Process) -> Option<&Process> {
        self.list.iter().find(|parent| parent.id.pid == process.parent)
    }

    fn activity(&self, process: &Process) -> ProcessActivity {
        self.activity.get(&process.id.pid).copied().unwrap_or_default()
    }

    /// The worker that a process is, or that has started it.
    fn worker_of<'a>(&'a self, process: &'a Process) -> Option<&'a Process> {
        let lineage = std::iter::successors(Some(process), |process| self.parent(process));
        lineage.take(self.list.len()).filter(|process| process.name == WORKER_NAME).last()
    }

    /// The process that a worker loads for. With `forkserver`, a server stands between the two.
    fn trainer_of(&self, worker: &Process) -> Option<&Process> {
        let parent = self.parent(worker)?;
        if parent.command_line().contains("multiprocessing.forkserver") {
            self.parent(parent)
        } else {
            Some(parent)
        }
    }

    /// Whether Python has started copies of itself. An older PyTorch does not name its workers.
    fn has_copies(&self) -> bool {
        self.list.iter().any(|process| {
            let Some(parent) = self.parent(process).filter(|parent| is_python(parent)) else {
                return false;
            };
            let command = process.command_line();
            let is_copy =
                command == parent.command_line() || command.contains("multiprocessing.spawn");
            // Those are torch.compile's.
            is_copy && !command.contains("compile_worker")
        })
    }
}

fn is_python(process: &Process) -> bool {
    let file = std::fs::read_link(format!("/proc/{}/exe", process.id.pid));
    file.is_ok_and(|file| file_name(&file).starts_with("python"))
}

fn has_loaded_torch(process: &Process) -> bool {
    let Ok(maps) = std::fs::File::open(format!("/proc/{}/maps", process.id.pid)) else {
        return false;
    };
    let mut lines = BufReader::new(maps).split(b'\n').map_while(Result::ok);
    lines.any(|line| String::from_utf8_lossy(&line).contains("/libtorch_python.so"))
}

/// The activity of one worker with its children.
#[derive(Default)]
struct WorkerActivity {
    cpu_s: f64,
    queued_s: f64,
    is_blocked: bool,
}

impl LoaderTracker {
    /// Adds what the rank's loader has done in `span`.
    pub fn look(&mut self, span: Span, processes: &RankProcesses, record: &mut RankRecord) {
        let has_workers = processes.list.iter().any(|process| process.name == WORKER_NAME);
        if has_workers || !self.trainers.is_empty() {
            self.measure(span, processes, record.loader.get_or_insert_default());
        } else if span.to >= self.next_search {
            self.next_search = span.to + (span.to / 4.0).min(LONGEST_SEARCH_INTERVAL);
            let mut pythons = processes.list.iter().filter(|process| is_python(process));
            if record.loader.is_some() || pythons.any(has_loaded_torch) {
                let loader = record.loader.get_or_insert_default();
                loader.has_unnamed_copies = processes.has_copies();
            }
        }
    }

    fn measure(&mut self, span: Span, processes: &RankProcesses, record: &mut LoaderRecord) {
        let workers = self.look_at_workers(span, processes, record);
        let is_in_use = |worker: &&ProcessId| span.to - self.workers[*worker] < DORMANT_AFTER;
        let in_use = match workers.keys().filter(is_in_use).count() {
            0 => workers.len(),
            count => count,
        };
        let total = |part: fn(&WorkerActivity) -> f64| workers.values().map(part).sum::<f64>();
        let Some(starved) = self.starved_share(span, processes) else { return };
        record.most_workers = record.most_workers.max(workers.len() as u32);
        record.trainers = record.trainers.max(self.trainers.len() as u32);
        if !workers.is_empty() {
            record.workers.add(span, in_use as f64);
            record.cores.add(span, total(|worker| worker.cpu_s) / span.seconds());
            record.queued.add(span, total(|worker| worker.queued_s) / span.seconds());
            record.blocked.add(span, total(|worker| f64::from(u8::from(worker.is_blocked))));
        }
        record.starved.add(span, starved);
        record.starting.add(span, if workers.is_empty() { starved } else { 0.0 });
    }

    fn look_at_workers(
        &mut self,
        span: Span,
        processes: &RankProcesses,
        record: &mut LoaderRecord,
    ) -> HashMap<ProcessId, WorkerActivity> {
        let mut workers: HashMap<ProcessId, WorkerActivity> = HashMap::new();
        for process in processes.list {
            let Some(worker) = processes.worker_of(process) else { continue };
            let (sum, own) = (workers.entry(worker.id).or_default(), processes.activity(process));
            sum.cpu_s += own.cpu_s;
            sum.queued_s += own.queued_s;
            sum.is_blocked |= own.is_blocked;
            if let Entry::Vacant(new) = self.workers.entry(worker.id) {
                record.started += 1;
                new.insert(span.to);
                if let Some(trainer) = processes.trainer_of(worker) {
                    self.trainers.entry(trainer.id).or_default();
                }
            }
        }
        self.workers.retain(|worker, last_work| {
            let Some(activity) = workers.get(worker) else { return false };
            // An idle worker wakes for a moment every few seconds.
            if activity.cpu_s > 0.0005 || activity.is_blocked {
                *last_work = span.to;
            }
            true
        });
        workers
    }

    /// The share of `span` in which the trainers slept for lack of data.
    fn starved_share(&mut self, span: Span, processes: &RankProcesses) -> Option<f64> {
        let mut shares = Vec::new();
        self.trainers.retain(|id, sleep| {
            let Some(trainer) = processes.list.iter().find(|process| process.id == *id) else {
                return false;
            };
            *sleep = SleepKind::of(trainer).or(*sleep);
            let activity = processes.activity(trainer);
            let waits_for_data = match sleep {
                Some(SleepKind::Input) | None => true,
                Some(SleepKind::Lock) => activity.pins_memory,
                Some(SleepKind::Other) => false,
            };
            let asleep = (1.0 - activity.main_awake_s / span.seconds()).max(0.0);
            shares.push(if waits_for_data { asleep } else { 0.0 });
            true
        });
        crate::units::mean(shares)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleep_is_known_under_its_names_in_old_and_new_kernels() {
        let kinds =
            |names: &[&str]| Vec::from_iter(names.iter().map(|name| SleepKind::in_function(name)));
        assert_eq!(
            kinds(&["do_poll.constprop.0", "poll_schedule_timeout", "anon_pipe_read"]),
            [Some(SleepKind::Input); 3]
        );
        assert_eq!(kinds(&["futex_wait_queue_me", "futex_do_wait"]), [Some(SleepKind::Lock); 2]);
        assert_eq!(kinds(&["hrtimer_nanosleep", "do_wait"]), [Some(SleepKind::Other); 2]);
        assert_eq!(kinds(&["0"]), [None]);
    }
}
