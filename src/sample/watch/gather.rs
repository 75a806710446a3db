//! Starting the observers, and collecting what they record.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant, SystemTime};

use super::target::WatchTarget;
use super::wire::{NewsReader, NodeRecording, OBSERVER, ObserverNews, ObserverTask};
use crate::fault::Fault;
use crate::options::Settings;
use crate::protocol::scan_time_limit;
use crate::site::launcher::srun::WatchStep;
use crate::sys::command::{self, quote};
use crate::sys::process::ProcessId;
use crate::sys::signals::{self, Signals};
use crate::sys::{Env, host_name, inheritance, reason, sidecar};
use crate::units::rough_time;

/// How long srun may take to reach all nodes.
const LAUNCH_TIME: Duration = Duration::from_secs(120);
/// How long observers may take to send their recordings and end.
const ENDING_TIME: Duration = Duration::from_secs(30);

/// What the user may want to be shown meanwhile.
pub enum WatchProgress {
    /// Every node is being watched.
    Begun { ranks: usize, nodes: usize },
    /// This much of the time has passed.
    Passed(Duration),
}

/// The result of a watch.
pub struct Gathered {
    /// At least one of them has a rank.
    pub nodes: Vec<NodeRecording>,
    /// When it began, in seconds since 1970 by this node's clock.
    pub started: f64,
    /// A line for each node that gave no recording.
    pub failures: Vec<String>,
}

/// What one node has told so far.
#[derive(Default)]
struct ObservedNode {
    first_ranks: usize,
    latest: Option<NodeRecording>,
    fault: Option<Fault>,
}

impl ObservedNode {
    fn has_ranks(&self) -> bool {
        self.first_ranks > 0
            || self.latest.as_ref().is_some_and(|latest| !latest.numbers.is_empty())
    }

    /// Whether it has nothing more to tell that matters.
    fn is_done(&self) -> bool {
        self.fault.is_some()
            || !self.has_ranks()
            || self.latest.as_ref().is_some_and(|latest| latest.recording.finished)
    }
}

/// Watches until `time` has passed, the job has ended, or a signal such as Ctrl-C's arrives.
pub fn gather(
    env: &Env,
    target: &WatchTarget,
    time: Duration,
    settings: Settings,
    show: &mut dyn FnMut(WatchProgress),
) -> Result<Gathered, Fault> {
    let start_limit = LAUNCH_TIME + scan_time_limit(&settings);
    let task = ObserverTask {
        target: target.clone(),
        time,
        shim_from: settings.driver.shim_from.clone().map(Into::into),
        settings,
        asker: ProcessId::current(),
        is_repaired: false,
    };
    let (mut command, hosts) = observers_command(env, &task)?;
    let signals = Signals::hold_endings();
    let errors = command::memory_file().map_err(Fault::failed)?;
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(errors.try_clone().map_err(Fault::failed)?);
    // In a group of their own, they do not get the terminal's Ctrl-C, which would make srun kill them.
    let spawned = inheritance::restore(command.process_group(0)).spawn();
    let mut child = spawned.map_err(|error| {
        Fault::failed(format!("cannot start {} ({})", quote(command.get_program()), reason(&error)))
    })?;

    let mut watch = WatchUnderWay { hosts, nodes: BTreeMap::new(), begun: None, started: 0.0 };
    let outcome = watch.attend(&mut child, &signals, time, start_limit, show);
    end(&mut child, outcome.is_ok());
    let complaints = command::read_back(errors).unwrap_or_default();
    let complaint = complaints.lines().find(|line| !line.is_empty()).map(String::from);
    watch.result(target, outcome.err().or(complaint).unwrap_or("its observer died".into()))
}

fn observers_command(env: &Env, task: &ObserverTask) -> Result<(Command, Vec<String>), Fault> {
    let (mut command, hosts) = match &task.target {
        WatchTarget::Processes(_) => (sidecar::own_command(OBSERVER), vec![host_name()]),
        WatchTarget::Job(job) => {
            let WatchStep { mut srun, hosts } = job.watch_step(env)?;
            srun.arg(crate::sys::own_path().map_err(Fault::failed)?)
                .arg(format!("--internal={OBSERVER}"));
            (srun, hosts)
        }
    };
    command.arg(serde_json::to_string(task).map_err(Fault::failed)?);
    Ok((command, hosts))
}

fn news_of(child: &mut Child) -> std::io::Result<Receiver<(String, ObserverNews)>> {
    let output = child.stdout.take().ok_or(std::io::ErrorKind::BrokenPipe)?;
    let (sender, receiver) = channel();
    std::thread::Builder::new().spawn(move || {
        let mut reader = NewsReader::default();
        let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
        let mut news = lines.filter_map(|line| reader.read(&String::from_utf8_lossy(&line)));
        news.try_for_each(|news| sender.send(news).ok())
    })?;
    Ok(receiver)
}

/// On SIGTERM, srun ends its own step, and leaves the job alone.
fn end(child: &mut Child, has_closed_output: bool) {
    let grace = if has_closed_output { Duration::from_secs(5) } else { Duration::ZERO };
    for (limit, signal) in [(grace, libc::SIGTERM), (Duration::from_secs(5), libc::SIGKILL)] {
        if !matches!(command::wait(child, limit), Ok(None)) {
            return;
        }
        signals::send(child.id(), signal);
    }
    let _ = command::wait(child, Duration::from_secs(1));
}

struct WatchUnderWay {
    hosts: Vec<String>,
    nodes: BTreeMap<String, ObservedNode>,
    /// When the first node began, and that in seconds since 1970.
    begun: Option<Instant>,
    started: f64,
}

impl WatchUnderWay {
    /// Takes in news until the observers have ended. The error is why they were given up.
    fn attend(
        &mut self,
        child: &mut Child,
        signals: &Signals,
        time: Duration,
        start_limit: Duration,
        show: &mut dyn FnMut(WatchProgress),
    ) -> Result<(), String> {
        let news = news_of(child).map_err(|error| reason(&error))?;
        let (launched, mut stopped) = (Instant::now(), None);
        loop {
            match news.recv_timeout(Duration::from_millis(100)) {
                Ok((host, news)) => self.note(host, news, show),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            let is_interrupted = signals.pending().is_some_and(|signal| signal.is_fatal());
            if is_interrupted && (stopped.is_some() || self.begun.is_none()) {
                return Err("the watch was interrupted".into());
            }
            let passed = self.begun.map(|begun| begun.elapsed());
            let are_done = self.nodes.len() == self.hosts.len()
                && self.nodes.values().all(ObservedNode::is_done);
            if is_interrupted
                || are_done
                || passed.is_some_and(|passed| passed > time + ENDING_TIME)
            {
                drop(child.stdin.take());
                stopped.get_or_insert_with(Instant::now);
            }
            if passed.is_none() && launched.elapsed() > start_limit {
                return Err(format!("no answer came in {}", rough_time(start_limit)));
            }
            if stopped.is_some_and(|stopped: Instant| stopped.elapsed() > ENDING_TIME) {
                return Err("its observer stopped answering".into());
            }
            passed.into_iter().for_each(|passed| show(WatchProgress::Passed(passed.min(time))));
        }
    }

    fn note(&mut self, host: String, news: ObserverNews, show: &mut dyn FnMut(WatchProgress)) {
        let is_new = !self.nodes.contains_key(&host);
        let node = self.nodes.entry(host).or_default();
        match news {
            ObserverNews::Begun(ranks) => node.first_ranks = ranks,
            ObserverNews::Recorded(latest) => node.latest = Some(*latest),
            ObserverNews::Failed(fault) => node.fault = Some(fault),
        }
        if self.begun.is_none() {
            self.begun = Some(Instant::now());
            self.started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        }
        let ranks = || self.nodes.values().map(|node| node.first_ranks).sum();
        if is_new && self.nodes.len() == self.hosts.len() && ranks() > 0 {
            show(WatchProgress::Begun { ranks: ranks(), nodes: self.hosts.len() });
        }
    }

    /// `cause` is why a node may have sent nothing.
    fn result(mut self, target: &WatchTarget, cause: String) -> Result<Gathered, Fault> {
        let (mut nodes, mut faults) = (Vec::new(), Vec::new());
        for host in &self.hosts {
            match self.nodes.remove(host).unwrap_or_default() {
                ObservedNode { latest: Some(latest), .. } => nodes.push(latest),
                ObservedNode { fault: Some(fault), .. } if self.hosts.len() == 1 => {
                    return Err(fault);
                }
                ObservedNode { fault, .. } => {
                    let cause = fault.map_or(cause.clone(), |fault| fault.message);
                    faults.push(format!("{host} could not be watched: {cause}"));
                }
            }
        }
        if nodes.iter().any(|node| !node.numbers.is_empty()) {
            return Ok(Gathered { nodes, started: self.started, failures: faults });
        }
        Err(match (faults.first(), target) {
            (Some(fault), WatchTarget::Job(_)) => {
                Fault::failed(format!("{fault}; on that node, try --pid"))
            }
            (Some(fault), _) => {
                Fault::failed(format!("{fault}; gpurun doctor examines the driver"))
            }
            (None, WatchTarget::Job(job)) => Fault::usage(format!(
                "--job {}: it runs no program on any of its nodes now; squeue --steps lists the steps that run",
                job.name()
            )),
            (None, _) => Fault::failed("the watched process ended before it could be measured"),
        })
    }
}
