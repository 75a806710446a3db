//! Counting the GPUs of a job's nodes, for `--ranks-per-gpu`.
//!
//! Only Slurm and Flux tell them. Other hosts may differ from this one, which may be a login node
//! with none. gpurun has no network protocol, so the launcher starts one gpurun on each to ask.

use std::ffi::OsString;
use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::nodes::JobNodes;
use super::program::exec_fault;
use super::target::{RemoteCount, Target};
use crate::fault::Fault;
use crate::site::hosts::{Host, is_this_host};
use crate::site::scheduler::HostGpus;
use crate::site::start::{Launch, Layout};
use crate::sys::command::{self, quote};
use crate::sys::{host_name, signals, without_domain};

/// The role of the gpurun that is asked.
pub const ROLE: &str = "count-gpus";

/// Starts an answer on the launcher's standard output. The launcher may put a label before it.
const MARK: &str = "GPURUN-GPUS ";

/// Enough for a launcher to reach thousands of nodes, and for each to start its driver.
const LIMIT: Duration = Duration::from_secs(300);

const FIX: &str = "give -n or --ntasks-per-node instead";

#[derive(Serialize, Deserialize)]
struct HostAnswer {
    host: String,
    gpus: Result<usize, Fault>,
}

/// The line with which this host answers.
pub fn answer(gpus: Result<usize, Fault>) -> String {
    format!("{MARK}{}\n", serde_json::json!(HostAnswer { host: host_name(), gpus }))
}

/// Counts GPUs for the components of one job.
pub(super) struct GpuCounter<'a> {
    pub job: &'a JobNodes,
    /// Makes the job's launcher start some ranks.
    pub start: &'a dyn Fn(&Layout) -> Result<Launch, Fault>,
    /// What the user should know.
    pub warnings: Vec<String>,
}

impl GpuCounter<'_> {
    /// The GPUs that a component can use on each of the first `nodes`.
    pub fn count(&mut self, target: &Target, nodes: usize) -> Result<Vec<HostGpus>, Fault> {
        let granted = self.job.allocation.as_ref().map(|job| job.gpu_hosts()).transpose()?;
        if let Some(hosts) = granted.filter(|hosts| !hosts.is_empty()) {
            return Ok(hosts);
        }
        let hosts = self.job.list.as_ref().map_or(&[][..], |list| &list.hosts[..nodes]);
        if !hosts.iter().all(|host| is_this_host(&host.name)) {
            match &target.remote_count {
                RemoteCount::Ask(command) => return self.ask(hosts, &command()?),
                RemoteCount::Assume => return self.assume(target, nodes),
                RemoteCount::Alike => {}
            }
        }
        Ok(vec![HostGpus { name: host_name(), gpus: (target.count_gpus)()? }; nodes])
    }

    fn assume(&mut self, target: &Target, nodes: usize) -> Result<Vec<HostGpus>, Fault> {
        let gpus = (target.count_gpus)().map_err(|fault| {
            let cause =
                "--ranks-per-gpu: a dry run asks no other host, and this one has no GPU to count";
            Fault::new(fault.kind, format!("{cause}; describe a node with --topology, or {FIX}"))
        })?;
        if self.warnings.is_empty() {
            let warning =
                "a dry run asks no other host, so each is assumed to have as many GPUs as this one";
            self.warnings.push(warning.into());
        }
        Ok(vec![HostGpus { name: host_name(), gpus }; nodes])
    }

    fn ask(&self, hosts: &[Host], question: &[OsString]) -> Result<Vec<HostGpus>, Fault> {
        let count = hosts.len();
        let one_each =
            Layout { ranks: count, nodes: Some(count), per_node: Some(1), ..Layout::default() };
        let launch = (self.start)(&one_each)?;
        let launcher = &launch.launcher[0];
        let output = output_of(&launch, question)
            .map_err(|error| Fault::failed(exec_fault(launcher, &error)))?;
        let mut answers = Vec::new();
        for line in output.lines().filter_map(|line| line.split_once(MARK)) {
            if let Ok(HostAnswer { host, gpus }) = serde_json::from_str(line.1) {
                let on_host = |fault: Fault| Fault::new(fault.kind, format!("{host}: {fault}"));
                answers.push(HostGpus { gpus: gpus.map_err(on_host)?, name: host });
            }
        }
        if answers.len() != count {
            return Err(Fault::failed(format!(
                "--ranks-per-gpu: {} of {count} hosts told their GPUs; check that {} can start {} on each, or {FIX}",
                answers.len(),
                quote(launcher),
                quote(&question[0])
            )));
        }
        by_listed_name(hosts, &answers)
    }
}

/// What a launch prints within the time limit. The launcher's own messages go to the user.
fn output_of(launch: &Launch, question: &[OsString]) -> io::Result<String> {
    let output = command::memory_file()?;
    let mut launcher = Command::new(&launch.launcher[0]);
    command::set_variables(launcher.args(&launch.launcher[1..]).args(question), &launch.variables);
    // The input stays open: at its end, Hydra writes to proxies that may have ended.
    let mut child = launcher.stdin(Stdio::piped()).stdout(output.try_clone()?).spawn()?;
    if command::wait(&mut child, LIMIT)?.is_none() {
        signals::send(child.id(), libc::SIGTERM);
        if command::wait(&mut child, Duration::from_secs(10))?.is_none() {
            child.kill()?;
        }
    }
    command::read_back(output)
}

/// The answers in the order of the list, and under its names. Those may be aliases or addresses,
/// which matters only if the hosts differ.
fn by_listed_name(hosts: &[Host], answers: &[HostGpus]) -> Result<Vec<HostGpus>, Fault> {
    let are_alike = answers.iter().all(|answer| answer.gpus == answers[0].gpus);
    let with_gpus = |host: &Host| {
        let short = without_domain(&host.name);
        let is_its = |answer: &&HostGpus| {
            are_alike
                || answer.name.eq_ignore_ascii_case(short)
                || (is_this_host(&host.name) && is_this_host(&answer.name))
        };
        let answer = answers.iter().find(is_its).ok_or_else(|| {
            Fault::usage(format!(
                "--ranks-per-gpu: the hosts differ in their number of GPUs, and none calls itself {}; list each by the name that hostname prints there",
                host.name
            ))
        })?;
        Ok(HostGpus { name: host.name.clone(), gpus: answer.gpus })
    };
    hosts.iter().map(with_gpus).collect()
}
