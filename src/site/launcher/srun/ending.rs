//! Running srun, and ending its step when a rank fails.
//!
//! `srun --kill-on-bad-exit` would report the signal that it ends the other ranks with in place of
//! the failure, and would end ranks that are saving their state. So gpurun stays as srun's parent
//! and reads its standard error. There srun reports each task that fails, and one rank of each node
//! reports the signals that Slurm sends to the step.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use libc::{SIGKILL, SIGTERM};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use super::messages::{self, News};
use crate::site::scheduler::slurm::scontrol;
use crate::site::start::LauncherParent;
use crate::sys::relay::Relay;
use crate::sys::signals::{self, Received, SAVING_TIME, Signals};
use crate::sys::socket::Listener;
use crate::sys::{Env, command};

/// How long the other ranks get to fail by themselves, and the news of a signal gets to arrive.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// Slurm's default for `KillWait`.
const KILL_WAIT: Duration = Duration::from_secs(30);
/// How long srun gets to end once it has been told to kill the ranks.
const SRUN_WAIT: Duration = Duration::from_secs(120);
const TICK: Duration = Duration::from_millis(100);

/// How far the ending of the step has come.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    /// We got `SIGTERM` at this time. Slurm may be sending the ranks their own.
    Asked(Instant),
    /// The ranks have had `SIGTERM`, and are killed at this time.
    Terminated(Instant),
    /// srun has been told to kill the ranks, and is itself killed at this time.
    Killed(Instant),
}

struct Watch {
    env: Env,
    srun: Child,
    stage: Stage,
    /// When the first rank failed, with its status if srun's words for that are known.
    failure: Option<(Instant, Option<u8>)>,
    /// Whether that failure is why the other ranks were ended.
    has_ended_others: bool,
    /// When the ranks last got a signal that may make them save their state and exit.
    cued_at: Option<Instant>,
    /// Whether they have been asked to end, which lasts.
    is_asked_to_end: bool,
}

/// What gpurun keeps while srun runs.
pub struct Step {
    pub env: Env,
    /// Whether gpurun, and not srun or the user's option, ends the step when a rank fails.
    pub is_watched: bool,
    /// Whether a farm takes status 0 to mean that the work is done. Ranks that were asked to end
    /// then give the status of `SIGTERM`, even if they have saved their state and exited with 0.
    pub is_farms_task: bool,
    /// How many ranks it has.
    pub ranks: usize,
    /// See [`super::occupancy`].
    pub _occupancy: Vec<Listener>,
}

impl LauncherParent for Step {
    fn run(&self, srun: &mut Command) -> io::Result<u8> {
        run(self, srun)
    }
}

/// Runs srun to its end, and returns the job's status.
fn run(step: &Step, srun: &mut Command) -> io::Result<u8> {
    let signals = Signals::hold();
    if step.is_watched {
        srun.arg0(messages::SRUN);
    }
    let mut srun = signals.spawn(srun.stderr(Stdio::piped()), Signal::TERM)?;
    let mut errors = srun.stderr.take();
    let mut relay = Relay::start(None);
    let mut watch = Watch {
        env: step.env.clone(),
        srun,
        stage: Stage::Running,
        failure: None,
        has_ended_others: false,
        cued_at: None,
        is_asked_to_end: false,
    };
    let ending = loop {
        if let Some(ending) = watch.srun.try_wait()? {
            break ending;
        }
        let first = match errors {
            Some(_) => {
                pass_on_errors(&mut errors, TICK)
                    .into_iter()
                    .flatten()
                    .for_each(|news| watch.hear(news));
                signals.pending()
            }
            None => signals.next(TICK),
        };
        for signal in first.into_iter().chain(std::iter::from_fn(|| signals.pending())) {
            if !(step.is_watched && watch.terminates_gently(signal, &mut relay)) {
                relay.pass_on(signal, &[watch.srun.id()]);
            }
        }
        relay.stop_with(&[watch.srun.id()]);
        watch.advance();
    };
    while let Some(news) = pass_on_errors(&mut errors, Duration::ZERO) {
        news.into_iter().for_each(|news| watch.hear(news));
    }
    if step.is_farms_task && ending.success() && watch.has_been_asked_to_end(step.ranks) {
        return Ok(128 + SIGTERM as u8);
    }
    Ok(watch.status(ending))
}

/// Copies what srun has written to our standard error; `None` if there was nothing within `limit`.
fn pass_on_errors(errors: &mut Option<ChildStderr>, limit: Duration) -> Option<Vec<News>> {
    let pipe = errors.as_mut()?;
    let timeout = Timespec::try_from(limit).ok()?;
    poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&timeout))
        .ok()
        .filter(|&ready| ready > 0)?;
    // This empties the pipe, whose size is 16 pages, so no message is cut in two.
    let mut bytes = vec![0; 1 << 20];
    let length = pipe.read(&mut bytes).unwrap_or(0);
    let (text, news) = messages::sift(&bytes[..length]);
    // If nobody reads any more, srun is to find that out as it would without us.
    if length == 0 || write_error(&text).is_err_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        *errors = None;
    }
    Some(news)
}

/// srun may have made the descriptor non-blocking, as it shares a terminal with us.
fn write_error(mut text: &[u8]) -> io::Result<()> {
    while !text.is_empty() {
        match io::stderr().write(text) {
            Ok(length) => text = &text[length..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => std::thread::sleep(TICK / 10),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl Watch {
    fn hear(&mut self, news: News) {
        match news {
            News::Failure(status) => _ = self.failure.get_or_insert((Instant::now(), status)),
            News::Signal { asks_to_end } => {
                self.cued_at = Some(Instant::now());
                self.is_asked_to_end |= asks_to_end;
            }
        }
    }

    /// srun answers `SIGTERM` by killing the ranks. So the first that is for us alone goes to them instead.
    fn terminates_gently(&mut self, signal: Received, relay: &mut Relay) -> bool {
        if signal.number != SIGTERM || !signal.is_fatal() || self.stage != Stage::Running {
            return false;
        }
        if !relay.reach(signal).includes(self.srun.id()) {
            self.stage = Stage::Asked(Instant::now());
        }
        true
    }

    fn advance(&mut self) {
        let may_be_saving =
            self.is_asked_to_end || self.cued_at.is_some_and(|time| time.elapsed() < SAVING_TIME);
        let has_failed = self.failure.is_some_and(|(time, _)| time.elapsed() > SETTLING_TIME);
        match self.stage {
            Stage::Running if has_failed && !may_be_saving => {
                let seconds = scontrol::setting("KillWait", scontrol::LIMIT)
                    .and_then(|text| text.parse().ok());
                self.has_ended_others = true;
                self.terminate(seconds.map_or(KILL_WAIT, Duration::from_secs));
            }
            Stage::Asked(time) if self.is_asked_to_end => {
                self.stage = Stage::Terminated(time + SAVING_TIME)
            }
            Stage::Asked(time) if time.elapsed() > SETTLING_TIME => self.terminate(SAVING_TIME),
            Stage::Terminated(deadline) if Instant::now() > deadline => self.kill(),
            Stage::Killed(deadline) if Instant::now() > deadline => {
                signals::send(self.srun.id(), SIGKILL)
            }
            _ => {}
        }
    }

    /// Sends `SIGTERM` to the step. If Slurm does not know it, as while it is pending, srun is ended.
    fn terminate(&mut self, grace: Duration) {
        let step = scontrol::step_of(self.srun.id(), self.env.text("SLURM_JOB_ID"));
        let signal = |step: String| {
            command::stdout(Command::new("scancel").args(["--signal=TERM", &step]), scontrol::LIMIT)
        };
        match step.and_then(signal) {
            Some(_) => self.stage = Stage::Terminated(Instant::now() + grace),
            None => self.kill(),
        }
    }

    fn kill(&mut self) {
        signals::send(self.srun.id(), SIGTERM);
        self.stage = Stage::Killed(Instant::now() + SRUN_WAIT);
    }

    /// Whether a rank may have had `SIGTERM`. Only one rank of a node reports signals, and the others
    /// may outlast it.
    fn has_been_asked_to_end(&self, ranks: usize) -> bool {
        self.is_asked_to_end || (ranks > 1 && matches!(self.stage, Stage::Terminated(_)))
    }

    fn status(&self, ending: ExitStatus) -> u8 {
        match self.failure {
            Some((_, Some(status))) if self.has_ended_others => status,
            _ => signals::end_like(ending),
        }
    }
}
