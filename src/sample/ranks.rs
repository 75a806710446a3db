//! Watching ranks and their children through `/proc`.

use std::collections::{BTreeMap, HashMap};

use procfs_core::FromRead;
use procfs_core::process::Schedstat;

use super::counter::SummedCounter;
use super::family::{Kin, RankFamily};
use super::loader::{LoaderTracker, PINNER_NAME, ProcessActivity, RankProcesses};
use super::polling::ThreadProbe;
use super::recording::ThreadRecord;
use super::recording::{ProgramExit, RankRecord};
use super::series::Span;
use crate::sys::process::Process;
use crate::sys::{affinity, list_numbers, read_value};

const THREADS_KEPT: usize = 8;
/// Each probe takes a descriptor, and ranks beyond this many tell nothing new.
const MAX_PROBES: usize = 128;

pub struct RankWatch {
    family: RankFamily,
    /// Every process of the machine, so that each is traced to its ancestors only once.
    known: HashMap<u32, Kin>,
    /// In the order of the records.
    trackers: Vec<Tracker>,
    /// The rank that started us. It outlives its program.
    supervisor: Option<usize>,
}

/// One rank's counters at the last look.
#[derive(Default)]
struct Tracker {
    /// Sums over its processes. The counts of a child pass to its parent when it is waited for.
    cpu_s: SummedCounter,
    kernel_s: SummedCounter,
    io_bytes: SummedCounter,
    threads: HashMap<u32, ThreadCounters>,
    probe: Option<ThreadProbe>,
    loader: LoaderTracker,
}

#[derive(Default)]
struct ThreadCounters {
    /// The kernel's, which count from the thread's start.
    cpu_s: f64,
    queued_s: f64,
    /// What has been added to those since the first look.
    record: ThreadRecord,
}

impl RankWatch {
    pub fn new(records: &[RankRecord], family: RankFamily) -> RankWatch {
        let parent = Process::current().and_then(|me| Process::read(me.parent));
        RankWatch {
            supervisor: parent.and_then(|parent| family.rank_of(parent.id)),
            trackers: records.iter().map(|_| Tracker::default()).collect(),
            known: HashMap::new(),
            family,
        }
    }

    /// Starts watching ranks that have come late.
    pub fn add(&mut self, late: Vec<RankRecord>, records: &mut Vec<RankRecord>) {
        for record in late {
            let place = records.partition_point(|other| other.rank < record.rank);
            records.insert(place, record);
            self.trackers.insert(place, Tracker::default());
        }
        // Their processes were taken for strangers.
        self.known.clear();
    }

    /// Notes how the program of the rank that started us has ended.
    pub fn note_exit(&self, exit: ProgramExit, records: &mut [RankRecord]) {
        if let Some(record) = records.iter_mut().find(|record| Some(record.rank) == self.supervisor)
        {
            record.exit = Some(exit);
        }
    }

    /// Adds what each rank has done in `span`.
    pub fn look(&mut self, span: Span, records: &mut [RankRecord], supervisor_is_done: bool) {
        let before = std::mem::take(&mut self.known);
        let mut members: BTreeMap<usize, Vec<Process>> = BTreeMap::new();
        for pid in list_numbers("/proc") {
            let trace = || Some(self.family.kin(Process::read(pid)?));
            let Some(kin) = before.get(&pid).copied().or_else(trace) else { continue };
            self.known.insert(pid, kin);
            if let Kin::Rank(rank) = kin {
                members.entry(rank).or_default().extend(Process::read(pid));
            }
        }
        members.retain(|&rank, processes| {
            processes.iter().any(Process::is_running)
                && !(supervisor_is_done && self.supervisor == Some(rank))
        });
        for (i, (record, tracker)) in records.iter_mut().zip(&mut self.trackers).enumerate() {
            match members.get(&record.rank) {
                Some(processes) => tracker.look(span, processes, record, i < MAX_PROBES),
                None => tracker.probe = None,
            }
        }
    }
}

impl Tracker {
    fn look(
        &mut self,
        span: Span,
        processes: &[Process],
        record: &mut RankRecord,
        may_probe: bool,
    ) {
        let counts = |count: fn(&Process) -> Option<f64>| {
            Vec::from_iter(
                processes.iter().filter_map(|process| Some((process.id.pid, count(process)?))),
            )
        };
        let cpu_s = self.cpu_s.advance(counts(|process| Some(process.cpu_seconds())));
        let kernel_s = self.kernel_s.advance(counts(|process| Some(process.kernel_seconds())));
        let io_counts = counts(|process| io_bytes(process.id.pid));
        let io_bytes = (!io_counts.is_empty()).then(|| self.io_bytes.advance(io_counts));
        // A zombie still has its counts, and nothing else.
        let processes =
            &Vec::from_iter(processes.iter().filter(|process| process.is_running()).cloned());
        let is_first_look = self.threads.is_empty();
        let threads = self.look_at_threads(processes, is_first_look);
        // The first look only sets the counters, which hold all that the rank did before.
        if is_first_look {
            return;
        }
        let rate = |amount: f64| amount.max(0.0) / span.seconds();
        let resident: u64 = processes.iter().map(|process| process.resident_bytes()).sum();
        record.seconds = span.to;
        // A stopped child does not matter while the rest work.
        if rate(cpu_s) < 0.1 && processes.iter().any(|process| process.is_stopped) {
            record.stopped_s += span.seconds();
        }
        record.cores.add(span, rate(cpu_s));
        record.kernel.add(span, rate(kernel_s));
        record.io_mbs.add(span, io_bytes.map(|bytes| rate(bytes) / 1e6));
        record.memory_mib.add(span, (resident >> 20) as f64);
        record.blocked.add(span, f64::from(u8::from(threads.is_blocked)));
        record.queued.add(span, threads.queued_s.map(rate));
        self.note_busiest_threads(&mut record.threads);
        self.loader.look(
            span,
            &RankProcesses { list: processes, activity: &threads.by_process },
            record,
        );

        let Some(BusiestThread { seconds, pid, thread }) = threads.busiest else { return };
        record.busiest.add(span, rate(seconds).min(1.0));
        if let Ok(cpus) = affinity::cpus_of(thread) {
            record.cpus = cpus;
        }
        if let Some(probe) = &mut self.probe {
            probe.count(&mut record.whereabouts);
        }
        if may_probe
            && rate(seconds) > 0.1
            && self.probe.as_ref().is_none_or(|probe| probe.thread != thread)
        {
            self.probe = Some(ThreadProbe::attach(pid, thread));
        }
    }

    fn look_at_threads(&mut self, processes: &[Process], is_first_look: bool) -> ThreadActivity {
        let mut before = std::mem::take(&mut self.threads);
        let mut activity = ThreadActivity::default();
        for process in processes {
            let pid = process.id.pid;
            let ids = if process.threads == 1 {
                vec![pid]
            } else {
                list_numbers(format!("/proc/{pid}/task"))
            };
            for id in ids {
                let thread = if process.threads == 1 {
                    Some(process.clone())
                } else {
                    Process::read_thread(pid, id)
                };
                let Some(thread) = thread else { continue };
                let times = scheduled(pid, id);
                let cpu_s = times.as_ref().map(|times| times.sum_exec_runtime as f64 / 1e9);
                let queued_s = times.map(|times| times.run_delay as f64 / 1e9);
                let mut counters = before.remove(&id).unwrap_or_default();
                let since =
                    |counter: &mut f64, now: f64| (now - std::mem::replace(counter, now)).max(0.0);
                let seconds = since(&mut counters.cpu_s, cpu_s.unwrap_or(thread.cpu_seconds()));
                let queued = since(&mut counters.queued_s, queued_s.unwrap_or(0.0));
                activity.is_blocked |= thread.is_blocked;
                if queued_s.is_some() {
                    *activity.queued_s.get_or_insert(0.0) += queued;
                }
                let own = activity.by_process.entry(pid).or_default();
                own.cpu_s += seconds;
                own.queued_s += queued;
                own.is_blocked |= thread.is_blocked;
                own.pins_memory |= thread.name == PINNER_NAME;
                if id == pid {
                    own.main_awake_s = seconds + queued;
                }
                (counters.record.id, counters.record.name) = (id, thread.name);
                if !is_first_look {
                    counters.record.cpu_s += seconds;
                    counters.record.queued_s += queued;
                }
                if activity.busiest.is_none_or(|busiest| seconds > busiest.seconds) {
                    activity.busiest = Some(BusiestThread { seconds, pid, thread: id });
                }
                self.threads.insert(id, counters);
            }
        }
        activity
    }

    /// Threads that have ended keep their place until busier ones take it.
    fn note_busiest_threads(&self, kept: &mut Vec<ThreadRecord>) {
        kept.retain(|thread| !self.threads.contains_key(&thread.id));
        kept.extend(self.threads.values().map(|counters| counters.record.clone()));
        kept.sort_by(|a, b| b.cpu_s.total_cmp(&a.cpu_s));
        kept.truncate(THREADS_KEPT);
        kept.shrink_to_fit();
    }
}

/// The thread that ran longest between two looks.
#[derive(Clone, Copy)]
struct BusiestThread {
    seconds: f64,
    pid: u32,
    thread: u32,
}

/// What a rank's threads did between two looks.
#[derive(Default)]
struct ThreadActivity {
    busiest: Option<BusiestThread>,
    queued_s: Option<f64>,
    is_blocked: bool,
    by_process: HashMap<u32, ProcessActivity>,
}

/// How long a thread has run, and waited for a core. Some kernels do not count.
fn scheduled(pid: u32, thread: u32) -> Option<Schedstat> {
    let text = read_value(format!("/proc/{pid}/task/{thread}/schedstat"))?;
    Schedstat::from_read(text.as_bytes()).ok()
}

/// Calls to read and write miss mapped files, and the disks' own counts miss file servers.
fn io_bytes(pid: u32) -> Option<f64> {
    let text = read_value(format!("/proc/{pid}/io"))?;
    let count = |name: &str| {
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok())
    };
    let (called, stored) =
        (count("rchar:")? + count("wchar:")?, count("read_bytes:")? + count("write_bytes:")?);
    Some(called.max(stored))
}
