//! Keeping every slot filled until no task is left.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use libc::{SIGINT, SIGQUIT};
use rustix::process::{WaitOptions, wait};

use super::attempt::{self, TaskEnding, TaskOrder};
use super::folder::{ENDING_TIME, FarmFolder};
use super::keeper::{IdleKeeper, KeeperReport, Keepers};
use super::node_health::NodeHealth;
use super::options::TaskOptions;
use super::record::{self, RecordLine, TaskState};
use super::slots::Slot;
use super::tasks::FarmTask;
use crate::broker::Store;
use crate::fault::{Fault, FaultKind};
use crate::runs::{OwnExecutable, log};
use crate::site::launcher::srun;
use crate::sys::command::quote;
use crate::sys::process::Process;
use crate::sys::signals::{self, Received, Signals};
use crate::sys::{Env, reason};

const TICK: Duration = Duration::from_secs(1);
/// A second Ctrl-C within this time is the same one, sent to us and to our process group.
const REPEAT_TIME: Duration = Duration::from_millis(200);

/// A farm that is ready to run.
pub struct Farm<'a> {
    pub env: &'a Env,
    pub folder: &'a FarmFolder,
    pub options: &'a TaskOptions<'a>,
    pub slots: &'a [Slot],
    /// Whether the tasks are Slurm steps.
    pub has_steps: bool,
    /// How often a task that fails is run again.
    pub retries: usize,
}

/// What has become of the tasks so far.
#[derive(Default)]
pub struct FarmTally {
    pub succeeded: usize,
    /// Those whose last attempt has failed.
    pub failed: Vec<FailedTask>,
    pub interrupted: usize,
    /// Those that run, or wait for a GPU.
    pub started: usize,
    /// The signal that has stopped the farm.
    pub signal: Option<i32>,
    /// Why it could start no more tasks.
    pub trouble: Option<Fault>,
}

/// A task that has failed.
pub struct FailedTask {
    pub number: usize,
    pub command: String,
    pub status: ExitStatus,
    /// How often this farm has run it.
    pub attempts: usize,
    pub log: PathBuf,
    /// The last line of its output, which usually gives the cause.
    pub last_line: Option<String>,
}

/// What a farm tells as it goes.
pub enum FarmEvent<'a> {
    /// Told after every change, and at least once a second.
    Progress,
    Succeeded(&'a FarmTask),
    Failed {
        task: &'a FailedTask,
        is_retried: bool,
    },
    /// A slot's nodes get no more tasks.
    Closed(&'a Slot),
    /// A signal has come, and the tasks are told to end.
    Stopping,
}

/// One run of a task.
struct TaskAttempt {
    task: FarmTask,
    /// Counted from 1.
    count: usize,
    /// How the one before has failed.
    last_failure: Option<FailedTask>,
    /// The path by which a launcher was to find gpurun.
    gpurun: PathBuf,
}

impl TaskAttempt {
    fn first(task: FarmTask) -> TaskAttempt {
        TaskAttempt { task, count: 1, last_failure: None, gpurun: PathBuf::new() }
    }
}

/// A slot that still gets tasks.
struct OpenSlot<'a> {
    slot: &'a Slot,
    /// The keeper of its last task, if that has only just ended.
    keeper: Option<IdleKeeper>,
}

struct Dispatcher<'a> {
    farm: &'a Farm<'a>,
    tell: &'a mut dyn FnMut(&FarmTally, FarmEvent),
    signals: Signals,
    keepers: Keepers,
    gpurun: OwnExecutable,
    /// The pids of the keepers that have not ended.
    children: HashSet<u32>,
    tally: FarmTally,
    health: NodeHealth<'a>,
    free: VecDeque<OpenSlot<'a>>,
    /// By the pid of the keeper.
    running: HashMap<u32, (TaskAttempt, OpenSlot<'a>)>,
    to_retry: VecDeque<TaskAttempt>,
    stopped_at: Option<Instant>,
}

impl Farm<'_> {
    /// Runs the tasks to their end, or until a signal comes.
    pub fn run(
        &self,
        tasks: impl Iterator<Item = FarmTask>,
        tell: &mut dyn FnMut(&FarmTally, FarmEvent),
    ) -> Result<FarmTally, Fault> {
        let mut tasks = tasks.fuse();
        let keepers = Keepers::new().map_err(|error| {
            Fault::failed(format!("cannot open a socket for the farm: {}", reason(&error)))
        })?;
        let mut dispatcher = Dispatcher {
            farm: self,
            tell,
            signals: Signals::hold_endings(),
            keepers,
            gpurun: OwnExecutable::new(&self.folder.path),
            children: HashSet::new(),
            tally: FarmTally::default(),
            health: NodeHealth::new(self.slots),
            free: self.slots.iter().map(|slot| OpenSlot { slot, keeper: None }).collect(),
            running: HashMap::new(),
            to_retry: VecDeque::new(),
            stopped_at: None,
        };
        loop {
            dispatcher.fill_slots(&mut tasks);
            let is_overdue = dispatcher.stopped_at.is_some_and(|time| time.elapsed() > ENDING_TIME);
            if dispatcher.children.is_empty() || is_overdue {
                return Ok(dispatcher.finish());
            }
            (dispatcher.tell)(&dispatcher.tally, FarmEvent::Progress);
            if !dispatcher.take_news()
                && let Some(signal) = dispatcher.signals.next(TICK)
            {
                dispatcher.heed(signal);
            }
        }
    }

    /// Writes a task's start to the record, and begins its log.
    fn prepare(&self, task: &FarmTask, slot: &Slot, gpurun: &Path) -> io::Result<TaskOrder> {
        let started = RecordLine {
            task: task.number as u32,
            state: TaskState::Started,
            time: record::now(),
            status: None,
            seconds: None,
            nodes: slot.hosts.iter().map(|host| host.name.clone()).collect(),
            command: task.command.clone(),
        };
        record::append(&self.folder.record, &started)?;
        Ok(TaskOrder {
            started,
            gpurun: gpurun.into(),
            options: self.options.words(
                task,
                slot,
                self.has_steps,
                self.folder.path.join("reports"),
            ),
            program: task.program(self.env),
            log: self.folder.begin_log(task.number)?.into(),
            is_step: self.has_steps,
        })
    }
}

impl<'a> Dispatcher<'a> {
    /// Starts a task in each free slot, as far as there are any. Keepers that get none end.
    fn fill_slots(&mut self, tasks: &mut impl Iterator<Item = FarmTask>) {
        while self.tally.trouble.is_none()
            && !self.is_stopping()
            && let Some(mut open) = self.free.pop_front()
        {
            // Retries come last, by when a broken node has been found out.
            let first = tasks.next().map(TaskAttempt::first);
            let Some(mut attempt) = first.or_else(|| self.to_retry.pop_front()) else {
                self.free.push_front(open);
                break;
            };
            match self.start(&mut attempt, &mut open) {
                Ok(pid) => {
                    self.children.insert(pid);
                    self.running.insert(pid, (attempt, open));
                    self.tally.started += 1;
                }
                Err(error) => self.give_up(attempt, &reason(&error)),
            }
        }
        // Slots are freed one at a time, so no other has a keeper.
        if let Some(open) = self.free.back_mut() {
            open.keeper = None;
        }
    }

    /// Returns the pid of the task's keeper.
    fn start(&mut self, attempt: &mut TaskAttempt, open: &mut OpenSlot) -> io::Result<u32> {
        let order = self.farm.prepare(&attempt.task, open.slot, self.gpurun.for_run())?;
        attempt.gpurun = self.gpurun.path_for_ranks();
        if let Some(Ok(pid)) = open.keeper.take().map(|keeper| keeper.give(&order)) {
            return Ok(pid);
        }
        let step_hosts = if order.is_step { srun::task_hosts(&open.slot.hosts) } else { None };
        self.keepers.start(order, step_hosts, &self.farm.folder.record, &self.signals)
    }

    /// Starts no more tasks, as when the disk is full. Those that run may finish.
    fn give_up(&mut self, attempt: TaskAttempt, cause: &str) {
        let (task, folder) = (attempt.task.number, quote(&self.farm.folder.path));
        self.tally.trouble.get_or_insert(Fault::failed(format!(
            "cannot start task {task}, or record it in {folder}: {cause}; put that right, and add --resume"
        )));
        self.to_retry.push_back(attempt);
    }

    /// Whether a signal has told the farm to stop, counting those that have only just come.
    fn is_stopping(&mut self) -> bool {
        while let Some(signal) = self.signals.pending() {
            self.heed(signal);
        }
        self.stopped_at.is_some()
    }

    fn heed(&mut self, signal: Received) {
        if !signal.is_fatal() {
            return;
        }
        let is_typed = [SIGINT, SIGQUIT].contains(&signal.number);
        let request = match self.stopped_at {
            None => attempt::END,
            Some(time) if is_typed && time.elapsed() > REPEAT_TIME => attempt::HURRY,
            Some(_) => return,
        };
        self.running.keys().for_each(|&pid| signals::send(pid, request));
        if self.stopped_at.is_none() {
            self.stopped_at = Some(Instant::now());
            self.tally.signal = Some(signal.number);
            (self.tell)(&self.tally, FarmEvent::Stopping);
        }
    }

    /// Deals with one keeper that has reported or ended, and tells whether there was any.
    fn take_news(&mut self) -> bool {
        if let Some((report, keeper)) = self.keepers.next_report() {
            self.conclude(report, Some(keeper));
        } else if let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_nonzero().get() as u32;
            self.children.remove(&pid);
            // If it has a task, it has been killed.
            let ending = TaskEnding::new(TaskState::Failed, ExitStatus::from_raw(status.as_raw()));
            self.conclude(KeeperReport { pid, ending: Ok(ending) }, None);
        } else {
            return false;
        }
        true
    }

    fn conclude(&mut self, report: KeeperReport, keeper: Option<IdleKeeper>) {
        let Some((attempt, open)) = self.running.remove(&report.pid) else { return };
        self.tally.started -= 1;
        let ending = match report.ending {
            Ok(ending) => ending,
            Err(cause) => return self.give_up(attempt, &cause),
        };
        if ending.state == TaskState::Succeeded {
            self.tally.succeeded += 1;
            (self.tell)(&self.tally, FarmEvent::Succeeded(&attempt.task));
        } else if ending.state == TaskState::Interrupted || self.is_stopping() {
            self.tally.interrupted += 1;
        } else if self.has_lost_gpurun(&attempt, ending.status()) {
            self.to_retry.push_back(attempt);
        } else {
            self.count_failure(attempt, ending.status());
        }
        if ending.is_too_late {
            self.tally.trouble.get_or_insert(Fault::failed(
                "Slurm starts no more tasks, since the job has reached its time limit or is ending; \
                 submit it again with --resume",
            ));
        }
        if self.health.gives_up_after(open.slot, ending.status()) {
            self.free.retain(|other| other.slot.hosts != open.slot.hosts);
            (self.tell)(&self.tally, FarmEvent::Closed(open.slot));
        }
        if self.health.is_in_use(open.slot) {
            self.free.push_back(OpenSlot { keeper, ..open });
        }
    }

    /// Whether a task has failed because gpurun's file went while its ranks were being started.
    fn has_lost_gpurun(&mut self, attempt: &TaskAttempt, status: ExitStatus) -> bool {
        self.gpurun.for_run();
        if self.gpurun.path_for_ranks() == attempt.gpurun {
            return false;
        }
        let log = log::tail(&self.farm.folder.log_of(attempt.task.number));
        status.code() == Some(FaultKind::Failed as i32)
            || log.contains(&*attempt.gpurun.to_string_lossy())
    }

    fn count_failure(&mut self, TaskAttempt { task, count, .. }: TaskAttempt, status: ExitStatus) {
        let log = self.farm.folder.log_of(task.number);
        let failed = FailedTask {
            number: task.number,
            command: task.command.clone(),
            status,
            attempts: count,
            last_line: log::last_line(&log::tail(&log)),
            log,
        };
        let is_retried = count <= self.farm.retries;
        (self.tell)(&self.tally, FarmEvent::Failed { task: &failed, is_retried });
        if is_retried {
            self.to_retry.push_back(TaskAttempt {
                count: count + 1,
                last_failure: Some(failed),
                ..TaskAttempt::first(task)
            });
        } else {
            self.tally.failed.push(failed);
        }
    }

    fn finish(mut self) -> FarmTally {
        self.tally.interrupted += self.running.len();
        self.tally
            .failed
            .extend(self.to_retry.into_iter().filter_map(|attempt| attempt.last_failure));
        self.tally.failed.sort_by_key(|task| task.number);
        self.tally
    }
}

/// How many of this process's tasks are in this node's line for a GPU.
pub fn count_waiting(env: &Env) -> usize {
    let is_ours = |pid: &u32| {
        let mut lineage = Process::read(*pid).into_iter().flat_map(Process::lineage);
        lineage.any(|process| process.id.pid == std::process::id())
    };
    Store::open(env).waiters().map(|waiter| waiter.blocker().pid).filter(is_ours).count()
}
