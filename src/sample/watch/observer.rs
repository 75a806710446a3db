//! The process that watches one node.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::given::{self, masked_gpus};
use super::search::{self, FoundRank, GpusByPid, ProcessTree};
use super::slots::RankSlots;
use super::target::WatchTarget;
use super::wire::{NodeRecording, OBSERVER, ObserverNews, ObserverTask};
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::{DeviceView, device_files, stack};
use crate::node::GpuIndex;
use crate::node::file::to_toml;
use crate::sample::family::RankFamily;
use crate::sample::gpus::blank_gpus;
use crate::sample::pace::{Pace, TICK};
use crate::sample::recording::{FORMAT, JobRecord, Owner, RankRecord, Recording, WatchRecord};
use crate::sample::sampler::Sampler;
use crate::site::launcher::srun::{self, RunningJob};
use crate::site::scheduler;
use crate::sys::process::{Process, ProcessId};
use crate::sys::signals::Signals;
use crate::sys::{self, Env, host_name, reason};

/// The shortest time between two searches for new ranks.
const SEARCH_INTERVAL: Duration = Duration::from_millis(500);
/// The recording so far is sent after this long, and then each time that it has doubled.
const FIRST_SENDING: Duration = Duration::from_secs(4);
const LONGEST_SENDING_INTERVAL: Duration = Duration::from_secs(300);

/// An observer's work. Its one argument is the task.
pub fn observe(env: &Env, words: &[OsString]) -> io::Result<()> {
    let text = words.first().and_then(|word| word.to_str()).unwrap_or_default();
    let mut task: ObserverTask = serde_json::from_str(text)?;
    task.settings.driver.shim_from = task.shim_from.clone().map(Into::into);
    // Slurm signals every process of a job. What its user meant for the program must not end us.
    let signals = Signals::hold();
    let node = srun::node_name(env).filter(|_| matches!(task.target, WatchTarget::Job(_)));
    let node = node.map_or_else(host_name, String::from);
    let tell = |news: ObserverNews| {
        let mut stdout = io::stdout();
        stdout.write_all(news.lines(&node)?.as_bytes()).and_then(|()| stdout.flush())
    };
    let outcome = NodeView::look(env, &task.settings).and_then(|node_view| {
        restart_with_shim(env, node_view.own(), &mut task)?;
        Observer::start(env, &task, node_view.own())?.run(&signals, &tell).map_err(Fault::failed)
    });
    let told = outcome.or_else(|fault| tell(ObserverNews::Failed(fault)));
    // SAFETY: it takes no pointer. Unlike `exit`, it does not wait for a driver that hangs.
    unsafe { libc::_exit(told.is_err().into()) }
}

/// The loader reads its search path only when a process starts.
fn restart_with_shim(env: &Env, view: DeviceView, task: &mut ObserverTask) -> Result<(), Fault> {
    let Some(shim) = view.shim().filter(|_| !task.is_repaired) else { return Ok(()) };
    task.is_repaired = true;
    let mut again = std::process::Command::new(sys::restart_path());
    again.arg0("gpurun").arg(format!("--internal={OBSERVER}")).envs(shim.variables(env));
    let error = again.arg(serde_json::to_string(task).map_err(Fault::failed)?).exec();
    Err(Fault::failed(format!("cannot start again with the shim's libraries ({})", reason(&error))))
}

struct Observer<'a> {
    env: &'a Env,
    task: &'a ObserverTask,
    view: DeviceView<'a>,
    /// The GPUs that the scheduler has given the job here.
    granted: BTreeSet<GpuIndex>,
    slots: RankSlots,
    sampler: Sampler,
    /// The outermost processes at the last search.
    roots: Vec<ProcessId>,
    /// Who was on the GPUs then.
    on_gpus: GpusByPid,
    /// The job's processes that have been on a GPU. Until a search finds one, it counts as a stranger.
    own_pids: BTreeSet<u32>,
}

/// The trees of the processes that are to be watched.
fn trees(env: &Env, task: &ObserverTask, gpus: &GpusByPid) -> Vec<ProcessTree> {
    let is_root = |process: &Process, parent: Option<&Process>| match &task.target {
        WatchTarget::Processes(named) => named.contains(&process.id),
        WatchTarget::Job(job) => {
            process.uid() == Some(sys::uid()) && job.includes(env, process, parent)
        }
    };
    let role = format!("--internal={OBSERVER}");
    let is_observer =
        |process: &Process| process.arguments().get(1).is_some_and(|word| *word == *role);
    search::trees(is_root, |process| process.id == task.asker || is_observer(process), gpus)
}

fn srun_in(tree: &ProcessTree) -> Option<&ProcessTree> {
    tree.find(&|process| process.name == srun::COMMAND)
}

/// The ranks that show as such.
fn evident_ranks<'a>(target: &WatchTarget, trees: &'a [ProcessTree]) -> Vec<FoundRank<'a>> {
    let mut found: Vec<FoundRank> = Vec::new();
    for rank in trees.iter().flat_map(ProcessTree::ranks) {
        // A daemon that a rank has left behind has that rank's variables.
        let is_leftover =
            rank.on_gpu.is_none() && found.iter().any(|first| first.number == rank.number);
        if !is_leftover || matches!(target, WatchTarget::Processes(_)) {
            found.push(rank);
        }
    }
    found
}

/// The same, and whatever else the user must have meant.
fn first_ranks<'a>(
    target: &WatchTarget,
    trees: &'a [ProcessTree],
) -> Result<Vec<FoundRank<'a>>, Fault> {
    let mut found = evident_ranks(target, trees);
    let plain = trees.iter().filter(|tree| tree.ranks().is_empty());
    if let WatchTarget::Job(_) = target {
        if found.is_empty() {
            found.extend(plain.filter(|tree| srun_in(tree).is_none()).map(ProcessTree::as_rank));
        }
        return Ok(found);
    }
    for tree in plain {
        match srun_in(tree).and_then(|srun| Process::read(srun.id.pid)) {
            None => found.push(tree.as_rank()),
            Some(_) if !found.is_empty() => {}
            Some(srun) => {
                let job = RunningJob::name_for_srun(&srun).unwrap_or("JOBID".into());
                return Err(Fault::usage(format!(
                    "--pid {}: its ranks were started by srun, so they are not its children; use gpurun report --job {job}",
                    tree.id.pid
                )));
            }
        }
    }
    if found.is_empty() {
        return Err(Fault::usage(
            "--pid: that process has just ended, or is a helper of gpurun or MPS; name the job's own",
        ));
    }
    Ok(found)
}

/// Refuses a job whose GPUs a device cgroup hides from us. It would seem to use none.
fn check_device_view(
    env: &Env,
    view: DeviceView,
    job: &str,
    found: &[FoundRank],
) -> Result<(), Fault> {
    let is_ours = scheduler::grant(env).is_some_and(|grant| grant.job_id() == job);
    let is_confined = stack(view.vendor)
        .device_files()
        .iter()
        .any(|file| device_files::is_denied_by_cgroup(file));
    if is_confined && !is_ours && found.iter().all(|rank| rank.on_gpu.is_none()) {
        return Err(Fault::usage(format!(
            "--pid: that process is in job {job}, whose GPUs this shell may not open; use gpurun report --job {job}"
        )));
    }
    Ok(())
}

/// The command and the scheduler's job, as the first of the processes have them.
fn job_record(target: &WatchTarget, trees: &[ProcessTree], found: &[FoundRank]) -> JobRecord {
    let first = found.iter().min_by_key(|rank| rank.number.map(|number| number.rank));
    let first = first.map(|rank| rank.on_gpu.unwrap_or(rank.tree));
    let read = |tree: Option<&ProcessTree>| Process::read(tree?.id.pid);
    let (id, shown) = match target {
        WatchTarget::Job(job) => (Some(job.name()), first),
        WatchTarget::Processes(_) => {
            let grant = read(first).and_then(|process| scheduler::grant(&process.environment()?));
            (grant.map(|grant| grant.job_id().to_owned()), trees.first())
        }
    };
    let words = read(shown).map(|process| process.arguments()).unwrap_or_default();
    JobRecord {
        id,
        command: words.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        ranks: 0,
    }
}

impl<'a> Observer<'a> {
    fn start(
        env: &'a Env,
        task: &'a ObserverTask,
        view: DeviceView<'a>,
    ) -> Result<Observer<'a>, Fault> {
        let mut on_gpus = GpusByPid::new();
        for index in view.openable() {
            for process in view.node.gpu(index).processes.iter() {
                on_gpus.entry(process.pid).or_default().push(index);
            }
        }
        let trees = trees(env, task, &on_gpus);
        let found = first_ranks(&task.target, &trees)?;
        let job = job_record(&task.target, &trees, &found);
        let granted = match (&task.target, &job.id) {
            (WatchTarget::Job(job), _) if job.step.is_none() => masked_gpus(env, view),
            (WatchTarget::Processes(_), Some(id)) => {
                check_device_view(env, view, id, &found).map(|()| None)?
            }
            _ => None,
        };
        let recording = Recording {
            format: FORMAT,
            job,
            host: host_name(),
            node: to_toml(view.node).map_err(Fault::failed)?,
            vendor: view.vendor,
            gpus: blank_gpus(view),
            watch: Some(WatchRecord::default()),
            ..Recording::default()
        };
        let roots: Vec<ProcessId> = trees.iter().map(|tree| tree.id).collect();
        let mut slots = RankSlots::default();
        let processes = slots.update(&trees, &found, view);
        let recording =
            Recording { ranks: (0..slots.0.len()).map(blank_rank).collect(), ..recording };
        let family = RankFamily::of(&processes);
        family.set_roots(&roots);
        let sampler = Sampler::start(recording, family);
        Ok(Observer {
            env,
            task,
            view,
            granted: granted.unwrap_or_default(),
            slots,
            sampler,
            roots,
            on_gpus,
            own_pids: BTreeSet::new(),
        })
    }

    fn run(
        mut self,
        signals: &Signals,
        tell: &dyn Fn(ObserverNews) -> io::Result<()>,
    ) -> io::Result<()> {
        tell(ObserverNews::Begun(self.slots.0.len()))?;
        let (mut searching, mut next_sending) =
            (Pace::new(0.002, self.sampler.start), FIRST_SENDING);
        let (mut had_ended, mut searched) = (self.slots.0.is_empty(), Duration::ZERO);
        loop {
            self.sampler.look(false);
            let now = self.sampler.start.elapsed();
            let is_out_of_date = now >= searched + SEARCH_INTERVAL && self.has_newcomer_on_gpu();
            if searching.time_left().is_zero() || is_out_of_date || (!had_ended && !self.goes_on())
            {
                searched = now;
                searching.turn(SEARCH_INTERVAL, |_| self.search());
            }
            if now >= self.task.time || signals.pending().is_some_and(|signal| signal.is_fatal()) {
                break;
            }
            // The job's next step may come here, so the command says when all nodes are done.
            let has_ended = self.slots.0.is_empty() || !self.goes_on();
            if now >= next_sending || has_ended != had_ended {
                (next_sending, had_ended) =
                    (now + now.clamp(FIRST_SENDING, LONGEST_SENDING_INTERVAL), has_ended);
                tell(self.news(has_ended))?;
            }
            if input_ends_in(TICK.min(self.task.time - now)) {
                break;
            }
        }
        tell(self.news(true))
    }

    fn goes_on(&self) -> bool {
        self.slots.any_alive() || self.roots.iter().any(|root| root.is_alive())
    }

    fn has_newcomer_on_gpu(&self) -> bool {
        self.sampler.gpus.by_pid().keys().any(|pid| !self.on_gpus.contains_key(pid))
    }

    fn search(&mut self) {
        self.on_gpus = self.sampler.gpus.by_pid();
        let trees = trees(self.env, self.task, &self.on_gpus);
        let is_ours = |pid: &u32| {
            trees.iter().any(|tree| tree.find(&|process| process.id.pid == *pid).is_some())
        };
        self.own_pids.extend(self.on_gpus.keys().copied().filter(is_ours));
        self.roots = trees.iter().map(|tree| tree.id).collect();
        self.sampler.set_roots(&self.roots);
        let (target, known) = (&self.task.target, self.slots.0.len());
        let found = evident_ranks(target, &trees);
        let is_job = matches!(target, WatchTarget::Job(_));
        self.slots.mark_launchers(&trees, &found, |tree| is_job && srun_in(tree).is_some());
        let had_no_rank = self.slots.0.iter().all(|slot| slot.is_launcher);
        let new = self.slots.update(&trees, &found, self.view);
        if new.is_empty() {
            return;
        }
        self.sampler.add(&new, (known..self.slots.0.len()).map(blank_rank).collect());
        if is_job && had_no_rank {
            self.sampler.recording.job = job_record(target, &trees, &found);
        }
    }

    fn news(&mut self, finished: bool) -> ObserverNews {
        let mut recording = self.sampler.so_far(finished).clone();
        let slots = &self.slots.0;
        recording.ranks.retain(|rank| !slots[rank.rank].is_launcher);
        for gpu in &mut recording.gpus {
            gpu.users.retain(|user| match user.owner {
                Owner::Rank { rank } => !slots[rank].is_launcher,
                Owner::Other(_) => !self.own_pids.contains(&user.pid),
                Owner::MpsServer | Owner::Unknown => true,
            });
        }
        for rank in &mut recording.ranks {
            rank.pid = Some(slots[rank.rank].process.pid);
        }
        let kept = Vec::from_iter(recording.ranks.iter().map(|rank| &slots[rank.rank]));
        given::assign(
            &mut recording,
            &Vec::from_iter(kept.iter().map(|slot| &slot.access)),
            &self.granted,
        );
        recording.watch = Some(WatchRecord {
            goes_on: !kept.is_empty() && self.goes_on(),
            is_of_job: matches!(self.task.target, WatchTarget::Job(_)),
            ..WatchRecord::default()
        });
        recording.driver_fault =
            recording.driver_fault.or(self.view.error().map(ToString::to_string));
        let numbers = kept.iter().map(|slot| slot.number.clone()).collect();
        ObserverNews::Recorded(Box::new(NodeRecording { recording, numbers }))
    }
}

fn blank_rank(rank: usize) -> RankRecord {
    RankRecord { rank, ..RankRecord::default() }
}

/// Waits for the end of standard input, to which nothing is ever written.
fn input_ends_in(limit: Duration) -> bool {
    let stdin = io::stdin();
    let limit = Timespec::try_from(limit).unwrap_or_default();
    poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&limit)).is_ok_and(|ready| ready > 0)
}
