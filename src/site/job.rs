//! The job that this process is a rank of.

use std::ffi::OsString;

use super::identity::Identity;
use super::launcher::Abort;
use super::scheduler::{self, Grant, NodeShare, TaskShape};
use crate::node::Node;
use crate::sys::Env;
use crate::sys::process::Process;

/// What is true of the whole job, as one of its ranks sees it.
pub struct Job {
    /// This rank's environment.
    pub env: Env,
    /// This rank's place among the others.
    pub identity: Identity,
    /// What the job has asked its scheduler for.
    pub shape: TaskShape,
    /// What it was given, if it runs under a scheduler.
    pub grant: Option<Box<dyn Grant>>,
    /// Whether `gpurun -n` started the launcher.
    pub launched: bool,
    /// Whether the plan is only to be shown, so that nothing is claimed or started.
    pub preview: bool,
    /// The program and its arguments, for a report.
    pub command: Vec<OsString>,
}

impl Job {
    /// A real job that the user's own launcher, or none, has started.
    pub fn new(env: &Env, identity: &Identity) -> Job {
        Job {
            env: env.clone(),
            identity: identity.clone(),
            shape: scheduler::task_shape(env),
            grant: scheduler::grant(env),
            launched: false,
            preview: false,
            command: Vec::new(),
        }
    }

    /// A name that is the same on all nodes of this launch, and that tells it from most others.
    /// `None` if the launcher gives none.
    pub fn launch_name(&self) -> Option<String> {
        let launcher = self.identity.launcher?;
        let name = if let Some(option) = launcher.launch_option {
            let words = Process::read(self.identity.launcher_pid?)?.arguments();
            words.iter().skip_while(|word| *word != option).nth(1)?.to_str()?.to_owned()
        } else {
            let variables = launcher.launch_variables.iter();
            let values: Vec<&str> = variables.filter_map(|name| self.env.text(name)).collect();
            values.join(".")
        };
        if name.is_empty() {
            return None;
        }
        let restarts = self.grant.as_ref().map_or(0, |grant| grant.restarts());
        Some(format!("{}/{name}/{restarts}", launcher.key))
    }

    /// What it has of this node, under a scheduler that gives no `grant`.
    ///
    /// An mpirun may copy the first node's variables to every rank. Its own process on this node
    /// has the right ones, if the scheduler has started that.
    pub fn share(&self, node: &Node) -> Option<NodeShare> {
        if self.grant.is_some() {
            return None;
        }
        let own = scheduler::share(&self.env, node)?;
        if self.identity.is_task() {
            return Some(NodeShare { cpus: None, ..own });
        }
        let launcher = self.identity.launcher_pid.and_then(Process::read);
        let Some(launchers) = launcher.and_then(|launcher| launcher.environment()) else {
            return Some(own);
        };
        if let Some(share) = scheduler::share(&launchers, node) {
            return Some(NodeShare { includes_launcher: true, ..share });
        }
        let mut warnings = Vec::new();
        if own.gpus.is_some() || own.cpus.is_some() {
            warnings.push(format!(
                "the launcher came to this node without {0}, so the job's GPUs and CPUs here are not known; have it start its ranks through {0}",
                own.scheduler
            ));
        }
        Some(NodeShare { cpus: None, gpus: None, warnings, ..own })
    }

    /// Ends the whole job, so that no rank waits in `MPI_Init` for one that will never come. If
    /// the `informed` ranks, which end by themselves, are all that it has, nothing is needed.
    pub fn abort(&self, informed: usize, status: u8) {
        if let Some(launcher) = self.identity.launcher
            && self.identity.may_exceed(informed)
            && !self.preview
        {
            let size_is_known = self.identity.size_is_known;
            (launcher.abort)(&self.env, &Abort { status, launched: self.launched, size_is_known });
        }
    }
}
