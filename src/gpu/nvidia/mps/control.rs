//! Sending commands to a daemon, through `nvidia-cuda-mps-control`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::variables::{LOG_VARIABLE, PIPE_VARIABLE, PROTOCOL_VARIABLE};
use crate::sys::{Env, command};

/// The program that starts and commands the daemon.
pub const CONTROL: &str = "nvidia-cuda-mps-control";

/// The line to one daemon.
#[derive(Clone, Copy)]
pub struct Control<'a> {
    /// The environment in which the program is looked for.
    pub env: &'a Env,
    /// The folder of one of gpurun's daemons; `None` for the daemon that this process would join.
    pub folder: Option<&'a Path>,
    /// How long an answer may take.
    pub limit: Duration,
}

impl Control<'_> {
    /// The line to the daemon that this process would join.
    fn ambient(env: &Env) -> Control<'_> {
        Control { env, folder: None, limit: Duration::from_secs(10) }
    }

    /// The program, pointed at the daemon.
    pub fn command(self) -> Command {
        let mut command = Command::new(self.env.find_program(CONTROL).unwrap_or(CONTROL.into()));
        if let Some(folder) = self.folder {
            command.env(PIPE_VARIABLE, folder).env(LOG_VARIABLE, folder);
            command.env_remove(PROTOCOL_VARIABLE);
        }
        command
    }

    /// The daemon's answer. One that rejects the command says so in words, and counts too.
    pub fn ask(self, request: &str) -> Option<String> {
        let output = command::run(&mut self.command(), &format!("{request}\n"), self.limit).ok()?;
        output.status.success().then(|| output.stdout.trim().to_owned())
    }

    /// The pids of its servers; `None` if it does not answer.
    pub fn servers(self) -> Option<Vec<u32>> {
        self.pids("get_server_list")
    }

    /// The pids of its clients.
    pub fn clients(self) -> Vec<u32> {
        let of_server = |server| self.pids(&format!("get_client_list {server}"));
        self.servers().into_iter().flatten().filter_map(of_server).flatten().collect()
    }

    fn pids(self, request: &str) -> Option<Vec<u32>> {
        Some(self.ask(request)?.lines().filter_map(|line| line.trim().parse().ok()).collect())
    }
}

/// Whether the daemon that this process would join lists `pid` among its clients.
pub fn has_client(env: &Env, pid: u32) -> bool {
    Control::ambient(env).clients().contains(&pid)
}

/// The highest share of a GPU's threads that the same daemon gives a client, in percent.
pub fn thread_ceiling(env: &Env) -> Option<usize> {
    let answer = Control::ambient(env).ask("get_default_active_thread_percentage")?;
    Some(answer.parse::<f64>().ok()? as usize)
}
