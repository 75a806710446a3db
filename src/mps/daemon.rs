//! Starting and stopping one `nvidia-cuda-mps-control` daemon.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Signal, WaitOptions, kill_process, waitpid};

use super::folder::Folder;
use super::{CONTROL, Order, PIPE_VARIABLE};
use crate::sys::companion::any_alive;
use crate::sys::process::{Process, to_pid};
use crate::sys::signals::Signals;
use crate::sys::{self, command, reason};

/// The daemon is stopped when this is dropped.
pub struct Daemon {
    process: Child,
    answered: bool,
    pub folder: Folder,
}

fn control(folder: &Folder) -> Command {
    let mut command = Command::new(CONTROL);
    // The third protocol has other commands.
    command
        .env(PIPE_VARIABLE, &folder.path)
        .env("CUDA_MPS_LOG_DIRECTORY", &folder.path)
        .env_remove("CUDA_MPS_PROTOCOL_VERSION");
    command
}

impl Daemon {
    /// Starts it in the foreground, as our child, and waits until it answers or `abandoned` says to stop.
    pub fn start(
        order: &Order,
        signals: &Signals,
        abandoned: impl Fn() -> bool,
    ) -> Result<Daemon, String> {
        let folder = Folder::create().map_err(|error| {
            format!("no folder for it can be made in /dev/shm or /tmp ({})", reason(&error))
        })?;
        let spawn = || {
            let log = File::create(folder.path.join("output.log"))?;
            let mask: Vec<String> = order.gpus.iter().map(ToString::to_string).collect();
            let mut command = control(&folder);
            command.arg("-f").env("CUDA_VISIBLE_DEVICES", mask.join(",")).process_group(0);
            signals.spawn(
                command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log),
                Signal::TERM,
            )
        };
        let process =
            spawn().map_err(|error| format!("{CONTROL} cannot be run ({})", reason(&error)))?;
        let mut daemon = Daemon { process, answered: false, folder };
        let outcome = command::poll(order.limit, || match daemon.process.try_wait() {
            Ok(Some(status)) => {
                Some(Err(format!("it ended at once ({status}){}", daemon.last_words())))
            }
            _ if abandoned() => Some(Err("the job has ended".into())),
            _ => daemon.ask("get_server_list", Duration::from_secs(2)).then_some(Ok(())),
        });
        outcome.unwrap_or_else(|| {
            Err(format!(
                "it did not answer in {:?} (--driver-timeout){}",
                order.limit,
                daemon.last_words()
            ))
        })?;
        daemon.answered = true;
        Ok(daemon)
    }

    /// Waits for at most `limit` until the processes that use it now have ended.
    pub fn await_clients(&self, limit: Duration) {
        let pids = super::clients(|| control(&self.folder), Duration::from_secs(2));
        let mut clients: Vec<_> =
            pids.into_iter().filter_map(Process::read).map(|p| p.id).collect();
        command::poll(limit, || (!any_alive(&mut clients)).then_some(()));
    }

    fn ask(&self, request: &str, limit: Duration) -> bool {
        let listens = self.folder.path.join("control").exists();
        listens
            && command::run(&mut control(&self.folder), &format!("{request}\n"), limit)
                .is_ok_and(|output| output.status.success())
    }

    fn last_words(&self) -> String {
        let last_line = |name| {
            sys::read_value(self.folder.path.join(name))?
                .lines()
                .last()
                .map(|line| format!(": {line}"))
        };
        last_line("output.log").or_else(|| last_line("control.log")).unwrap_or_default()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.answered && self.ask("quit -t 1", Duration::from_secs(2)) {
            let _ = command::wait(&mut self.process, Duration::from_secs(1));
        }
        // What is left are our descendants, which come to us as their parents die.
        let me = std::process::id();
        command::poll(Duration::from_secs(1), || {
            while let Ok(Some(_)) = waitpid(None, WaitOptions::NOHANG) {}
            let children: Vec<_> = Process::all()
                .filter(|process| process.parent == me)
                .filter_map(|child| to_pid(child.id.pid))
                .collect();
            children.iter().for_each(|&child| _ = kill_process(child, Signal::KILL));
            children.is_empty().then_some(())
        });
    }
}
