//! A step that watches a running job: one task on each of its nodes, which sees all its GPUs.

use std::process::Command;

use serde::{Deserialize, Serialize};

use super::gpus::for_mpirun;
use super::task::COMMAND;
use crate::fault::Fault;
use crate::site::scheduler::slurm::{STEP_VARIABLES, SlurmAllocation, scontrol};
use crate::sys::command::{self, Variable, quote};
use crate::sys::process::Process;
use crate::sys::{self, Env, reason};

/// The variables that only say where Slurm is. All others describe some job, or are srun's options.
const OF_CLUSTER: [&str; 3] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"];
const STEP_DAEMON: &str = "slurmstepd";
const LIST_JOBS: &str = "squeue --me lists your jobs";

/// One of this user's running jobs, or one step of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunningJob {
    /// The plain number that each task of an array has too.
    pub id: String,
    pub step: Option<u32>,
}

/// The command that starts a program once on each node of a job.
pub struct WatchStep {
    pub srun: Command,
    pub hosts: Vec<String>,
}

impl RunningJob {
    /// Asks Slurm about `123`, `123.0`, `123_4` or `123+1`.
    pub fn find(env: &Env, name: &str) -> Result<RunningJob, Fault> {
        let refuse = |cause: String| Fault::usage(format!("--job {}: {cause}", quote(name)));
        let (job, step) = parse_name(name).ok_or_else(|| {
            refuse(format!("not a job's id, such as 1234, 1234_5 or the step 1234.0; {LIST_JOBS}"))
        })?;
        let squeue = env.find_program("squeue").ok_or_else(|| {
            refuse(
                "this needs Slurm, and squeue is not on PATH; on the job's node, use --pid".into(),
            )
        })?;
        let mut squeue = Command::new(squeue);
        command::set_variables(&mut squeue, &without_job(env));
        squeue.args(["--noheader", "--states=all", "--format=%A %T %U", &format!("--jobs={job}")]);
        let output = command::run(&mut squeue, "", scontrol::LIMIT).map_err(|error| {
            Fault::failed(format!("squeue failed ({}); try again", reason(&error)))
        })?;
        let complaint = output.stderr.lines().next().unwrap_or_default();
        if !output.status.success() && !complaint.contains("Invalid job id") {
            return Err(Fault::failed(format!(
                "squeue failed ({complaint}); on the job's node, use --pid"
            )));
        }
        Ok(RunningJob { id: running_id(&output.stdout, job, sys::uid()).map_err(refuse)?, step })
    }

    /// `123`, or `123.0` for a step.
    pub fn name(&self) -> String {
        self.step.map_or(self.id.clone(), |step| format!("{}.{step}", self.id))
    }

    /// The step overlaps the job's own, so it takes nothing from them and waits for none.
    pub fn watch_step(&self, env: &Env) -> Result<WatchStep, Fault> {
        let mut changes = without_job(env);
        let in_job =
            env.with(&changes).with(&[(STEP_VARIABLES[0].into(), Some(self.id.clone().into()))]);
        let allocation = SlurmAllocation::current(&in_job);
        let (allocation, job) =
            allocation.as_ref().and_then(|found| Some((found, found.job()?))).ok_or_else(|| {
                Fault::failed(format!(
                    "scontrol show job {} failed, so its nodes are not known; try again",
                    self.id
                ))
            })?;
        changes.extend(for_mpirun(allocation));
        let mut srun = Command::new(COMMAND);
        command::set_variables(&mut srun, &changes);
        let nodes = job.nodes.len();
        srun.args([
            format!("--jobid={}", self.id),
            format!("--nodes={nodes}"),
            format!("--ntasks={nodes}"),
        ]);
        srun.args(["--ntasks-per-node=1", "--overlap", "--job-name=gpurun-report", "--export=ALL"]);
        srun.args([
            "--mpi=none",
            "--cpu-bind=none",
            "--kill-on-bad-exit=0",
            "--wait=0",
            "--input=all",
        ]);
        Ok(WatchStep { srun, hosts: job.nodes.iter().map(|node| node.name.clone()).collect() })
    }

    /// Whether a process on this node is the job's: Slurm has started it, or it has the job's variables.
    /// `env` is that of the watching step.
    pub fn includes(&self, env: &Env, process: &Process, parent: Option<&Process>) -> bool {
        self.is_marked(process, parent) && !is_on_another_node(env, process)
    }

    fn is_marked(&self, process: &Process, parent: Option<&Process>) -> bool {
        let step = self.step.map(|step| step.to_string());
        if let Some(stepd) = parent.filter(|parent| parent.name == STEP_DAEMON) {
            let title = stepd.command_line();
            let own = title
                .split_once(&format!("[{}.", self.id))
                .and_then(|(_, rest)| rest.split([']', ' ']).next());
            // The external step holds only a process that sleeps.
            return own.is_some_and(|own| {
                own != "extern" && step.as_deref().is_none_or(|step| step == own)
            });
        }
        let has = |name, value: &str| process.was_given(name, value) == Some(true);
        has(STEP_VARIABLES[0], &self.id)
            && step.is_none_or(|step| has(STEP_VARIABLES[1], &step))
            // What descends from a task belongs where that task does.
            && !process.clone().lineage().any(|ancestor| ancestor.name == STEP_DAEMON)
    }

    /// The step that an srun on this node has started, as `--job` takes it.
    pub fn name_for_srun(srun: &Process) -> Option<String> {
        let job = srun.variable(STEP_VARIABLES[0]);
        scontrol::step_of(srun.id.pid, job.as_deref()).or(job)
    }
}

/// Nodes that are namespaces of one machine, as in a test cluster, see each other's processes. The
/// variables alone do not tell, since an mpirun may have carried them here from its own node.
fn is_on_another_node(env: &Env, process: &Process) -> bool {
    let host_names = |pid: u32| std::fs::read_link(format!("/proc/{pid}/ns/uts")).ok();
    let differs = |name| process.variable(name).is_some_and(|value| env.text(name) != Some(&value));
    host_names(process.id.pid) != host_names(std::process::id())
        && (differs("SLURMD_NODENAME") || differs("SLURM_CONF"))
}

/// The removal of all variables with which our own job or shell would change what Slurm's commands do.
fn without_job(env: &Env) -> Vec<Variable> {
    let names = env.iter().filter_map(|(name, _)| name.to_str());
    let is_slurms =
        |name: &&str| ["SLURM_", "SRUN_", "SQUEUE_"].iter().any(|start| name.starts_with(start));
    let is_mask = |name: &&str| crate::gpu::mask::MASKS.contains(name);
    let removed =
        names.filter(|name| (is_slurms(name) && !OF_CLUSTER.contains(name)) || is_mask(name));
    removed.map(|name| (name.to_owned(), None)).collect()
}

/// The job and the step in a name.
fn parse_name(name: &str) -> Option<(&str, Option<u32>)> {
    let is_number =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()) && text.parse::<u32>().is_ok();
    let (job, step) = name.split_once('.').map_or((name, None), |(job, step)| (job, Some(step)));
    let is_valid = job.splitn(2, ['_', '+']).all(is_number) && step.is_none_or(is_number);
    is_valid.then(|| (job, step.and_then(|step| step.parse().ok())))
}

/// Reads squeue's lines of `ID STATE UID`. An array's first id lists all its tasks.
fn running_id(listing: &str, job: &str, uid: u32) -> Result<String, String> {
    let rows: Vec<Vec<&str>> =
        listing.lines().map(|line| line.split_whitespace().collect()).collect();
    let row = match &rows[..] {
        [] => return Err(format!("Slurm knows no such job; {LIST_JOBS}")),
        [only] => Some(only),
        _ => rows.iter().find(|row| row.first() == Some(&job)),
    };
    match row.map(Vec::as_slice) {
        Some(&[_, _, owner]) if owner != uid.to_string() => {
            Err(format!("it is another user's job; {LIST_JOBS}"))
        }
        Some(&[id, "RUNNING", _]) => Ok(id.to_owned()),
        Some(&[_, state, _]) => Err(format!(
            "the job is {}, and only one that runs can be watched",
            state.to_lowercase()
        )),
        _ => Err(format!("it has several parts; name one, as in {job}_0 or {job}+0")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_named_as_squeue_shows_it() {
        assert_eq!(parse_name("12_3.4"), Some(("12_3", Some(4))));
        assert_eq!(parse_name("12+1"), Some(("12+1", None)));
        for bad in ["", "-1", "+1", "1,2", "1.batch", "1_", "1_2_3", "99999999999", "1;x"] {
            assert_eq!(parse_name(bad), None, "{bad}");
        }
    }

    #[test]
    fn only_a_running_job_of_this_user_is_taken() {
        assert_eq!(running_id("15 RUNNING 7\n", "12_3", 7), Ok("15".into()));
        assert_eq!(running_id("13 RUNNING 7\n12 RUNNING 7\n", "12", 7), Ok("12".into()));
        let refusal = |listing| running_id(listing, "12", 7).unwrap_err();
        assert!(refusal("12 PENDING 7").contains("is pending"));
        assert!(refusal("12 RUNNING 8").contains("another user's"));
        assert!(refusal("").contains("no such job"));
    }
}
