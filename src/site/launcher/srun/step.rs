//! The srun command for a launch.
//!
//! The step overlaps the job's other steps, so that it neither waits for an interactive shell or
//! another launch, nor blocks one. Slurm then shares nothing out, so gpurun states the ranks of
//! each node, takes all of the job's GPUs there, and leaves the rest to the ranks' rendezvous.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::ending::Step;
use super::occupancy::Turn;
use super::shape::{self, Shape};
use super::users_options::{
    CHOOSES_BINDING, CHOOSES_ENDING, CHOOSES_GPUS, CHOOSES_NODES, names_any,
};
use super::{farm, gpus, pmi};
use crate::fault::Fault;
use crate::site::scheduler::slurm::allocation::{SlurmAllocation, in_all_components};
use crate::site::scheduler::slurm::scontrol::SlurmJob;
use crate::site::scheduler::slurm::variables::{Changes, gpus_per_task};
use crate::site::start::{Launch, LaunchRequest, Layout};
use crate::sys::elf::Linking;
use crate::sys::socket::Listener;
use crate::sys::{Env, reason};

/// Variables that describe the step that we are in.
const OF_OUTER_STEP: [&str; 5] = [
    "SLURM_CPU_BIND",
    "SLURM_MEM_BIND",
    "SLURM_PTY_",
    "SLURM_DISTRIBUTION",
    "SLURM_ARBITRARY_NODELIST",
];
/// Variables that hold only for the job's own tasks.
const OF_JOBS_TASKS: [&str; 7] = [
    "SLURM_NTASKS_PER_",
    "SLURM_GPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_GPU_BIND",
    "SLURM_TRES_BIND",
];

/// Whether this is Slurm's own program, whose messages we can tell from the ranks', and not a site's script.
fn is_slurms_own(srun: &Path) -> bool {
    Linking::read(srun)
        .is_some_and(|file| file.needed.iter().any(|name| name.starts_with("libslurm")))
}

/// A step's options, as they are gathered.
struct StepOptions {
    options: Vec<String>,
    changes: Changes,
    warnings: Vec<String>,
    occupancy: Vec<Listener>,
}

/// The srun command for some ranks, in the job that we are in, or else in a new one.
pub fn launch(
    srun: &Path,
    allocation: Option<&SlurmAllocation>,
    request: &LaunchRequest,
) -> Result<Launch, Fault> {
    let LaunchRequest { env, layout, flavour, extra, .. } = *request;
    let of_farm = farm::layout_of_task(env);
    let layout = of_farm.as_ref().unwrap_or(layout);
    let is_watched = is_slurms_own(srun) && !names_any(extra, CHOOSES_ENDING);
    let mut launch = Launch { launcher: vec![srun.into()], ..Launch::default() };
    pmi::serve(env, srun, flavour, names_any(extra, "--mpi"), &mut launch)?;
    let mut step = StepOptions {
        options: Vec::new(),
        changes: Changes::to(env),
        warnings: Vec::new(),
        occupancy: Vec::new(),
    };
    step.options.extend([
        format!("--kill-on-bad-exit={}", u8::from(!is_watched)),
        // A job submitted with --export=NONE would pass that on, and lose its script's modules.
        "--export=ALL".into(),
        format!("--ntasks={}", layout.ranks),
    ]);
    step.changes.remove(&[farm::TASK_HOSTS]);
    if names_any(extra, "--bcast") {
        let warning = "srun --bcast copies gpurun, not the program; copy that with sbcast first";
        step.warnings.push(warning.into());
    }
    match allocation {
        Some(allocation) => {
            farm::require_no_task(env)?;
            step.fit_into(allocation, layout, extra);
            launch.rank_options.extend(gpus::narrowed_masks(env));
        }
        None => {
            step.deal_components_in_turn(env, layout, extra);
            step.options.extend(shape::as_given(layout, None));
        }
    }
    launch.launcher.extend(step.options.into_iter().map(OsString::from));
    launch.variables.extend(step.changes.variables);
    launch.warnings.extend(step.warnings);
    launch.parent = Some(Box::new(Step {
        env: env.clone(),
        is_watched,
        is_farms_task: of_farm.is_some(),
        ranks: layout.ranks,
        _occupancy: step.occupancy,
    }));
    Ok(launch)
}

impl StepOptions {
    fn fit_into(&mut self, allocation: &SlurmAllocation, layout: &Layout, extra: &[OsString]) {
        let env = &allocation.env;
        if !names_any(extra, "--exclusive") {
            self.options.push("--overlap".into());
        }
        if env.has("SLURM_STEP_ID") {
            self.changes.remove(&OF_OUTER_STEP);
        }
        if let Some(count) = allocation.components()
            && !names_any(extra, "--het-group")
        {
            self.warnings.push(format!(
                "the ranks run in only the first of the job's {count} components; for all, use {}",
                in_all_components(count)
            ));
        }
        let job = allocation.job();
        if job.is_none() {
            self.warnings.push(format!(
                "scontrol show job {} failed, so srun chooses the nodes and GPUs, and may leave some idle",
                allocation.id
            ));
        }

        let users_nodes = names_any(extra, CHOOSES_NODES) || env.has("SLURM_HOSTFILE");
        let chooses_nodes = !users_nodes || !layout.hosts.is_empty();
        let shape = match job {
            Some(job) if chooses_nodes => Some(self.choose_shape(allocation, job, layout)),
            _ => None,
        };
        let is_jobs_own = match &shape {
            Some(shape) => shape.is_jobs_own,
            None => layout.ranks == allocation.tasks() && !layout.is_coupled(),
        };
        if !is_jobs_own {
            self.changes.remove(&OF_JOBS_TASKS);
        }
        let named = shape.as_ref().and_then(|shape| shape.options(&mut self.changes));
        if named.is_none() {
            self.deal_components_in_turn(env, layout, extra);
        }
        self.options.extend(named.unwrap_or_else(|| shape::as_given(layout, Some(allocation))));

        if let Some(job) = job
            && !names_any(extra, CHOOSES_GPUS)
        {
            self.request_gpus(env, job, shape.as_ref(), layout, is_jobs_own, extra);
        }
    }

    /// Where srun lays the step out, this keeps one component from filling the first nodes.
    fn deal_components_in_turn(&mut self, env: &Env, layout: &Layout, extra: &[OsString]) {
        let has_users_order = names_any(extra, "--distribution -m") || env.has("SLURM_HOSTFILE");
        if layout.is_coupled() && !has_users_order {
            self.options.push("--distribution=cyclic".into());
        }
    }

    /// Takes all of the job's GPUs on the step's nodes. `is_jobs_own` is as in [`Shape`].
    fn request_gpus(
        &mut self,
        env: &Env,
        job: &SlurmJob,
        shape: Option<&Shape>,
        layout: &Layout,
        is_jobs_own: bool,
        extra: &[OsString],
    ) {
        let gpus: Vec<usize> = match shape {
            Some(shape) => shape.hosts.iter().map(|host| host.gpus).collect(),
            None => job.gpus(),
        };
        gpus::request_all(env, job, &gpus, &mut self.changes);
        if layout.is_by_gpu {
            self.changes.remove(&["SLURM_GPU_BIND", "SLURM_TRES_BIND"]);
        } else if is_jobs_own && !names_any(extra, CHOOSES_BINDING) {
            self.options.extend(gpus::implied_binding(env));
        }
        // Other ranks than the job's tasks still get as many GPUs each, if there are enough.
        if !is_jobs_own
            && let (Some(shape), Some(each)) = (shape, gpus_per_task(env))
            && shape.hosts.iter().all(|host| host.ranks * each <= host.gpus)
        {
            self.changes.set_for_ranks("SLURM_GPUS_PER_TASK", &each.to_string());
        }
    }

    /// Chooses among the job's other launches, and lets later ones know.
    fn choose_shape(
        &mut self,
        allocation: &SlurmAllocation,
        job: &SlurmJob,
        layout: &Layout,
    ) -> Shape {
        let among_others = || {
            let turn = Turn::wait(&allocation.id)?;
            let shape = Shape::choose(allocation, job, layout, &turn.taken(job.nodes.len())?);
            io::Result::Ok((turn.take(&shape.counts)?, shape))
        };
        if job.nodes.len() > 1 {
            match among_others() {
                Ok((occupancy, shape)) => {
                    self.occupancy = occupancy;
                    return shape;
                }
                Err(error) => self.warnings.push(format!(
                    "the job's other launches are unknown ({}), so this one may share their GPUs",
                    reason(&error)
                )),
            }
        }
        Shape::choose(allocation, job, layout, &vec![0; job.nodes.len()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::mpi::Flavour;
    use crate::site::scheduler::HostGpus;
    use crate::sys::command::{quote_all, quote_variables};

    /// The command for some ranks without MPI, in a job of one node with 4 CPUs and 2 GPUs.
    fn command(ranks: usize, variables: &[(&str, &str)], extra: &[&str]) -> String {
        let of_job = [("SLURM_JOB_ID", "7"), ("SLURM_JOB_CPUS_PER_NODE", "4")];
        let env = &Env::of(&[&of_job, variables].concat());
        let nodes = vec![HostGpus { name: "n1".into(), gpus: 2 }];
        let job =
            SlurmJob { nodes, has_whole_gpus: true, is_exclusive: true, ..SlurmJob::default() };
        let request = LaunchRequest {
            env,
            layout: &Layout { ranks, ..Layout::default() },
            flavour: &Flavour::None,
            extra: &Vec::from_iter(extra.iter().map(OsString::from)),
            has_other_hosts: true,
        };
        let allocation = SlurmAllocation::with_record(env, job);
        let launch = launch("/absent/srun".as_ref(), Some(&allocation), &request).unwrap();
        let words = quote_all(&launch.launcher)
            .replace("/absent/srun --kill-on-bad-exit=1 --export=ALL", "srun");
        quote_variables(&launch.variables) + &words
    }

    const OF_TASKS: [(&str, &str); 3] =
        [("SLURM_NTASKS", "2"), ("SLURM_TASKS_PER_NODE", "2"), ("SLURM_GPUS_PER_TASK", "1")];

    #[test]
    fn the_jobs_own_tasks_keep_their_binding_and_the_step_takes_all_gpus() {
        assert_eq!(
            command(2, &OF_TASKS, &[]),
            "env -u SLURM_GPUS_PER_TASK SLURM_GPUS_PER_NODE=2 GPURUN_LAUNCH_SLURM_GPUS_PER_NODE='' \
             GPURUN_LAUNCH_SLURM_GPUS_PER_TASK=1 srun --ntasks=2 --overlap --gpu-bind=per_task:1"
        );
    }

    #[test]
    fn other_ranks_lose_the_options_of_the_jobs_tasks() {
        assert_eq!(
            command(6, &OF_TASKS, &[]),
            "env -u SLURM_GPUS_PER_TASK SLURM_GPUS_PER_NODE=2 GPURUN_LAUNCH_SLURM_GPUS_PER_NODE='' \
             srun --ntasks=6 --overlap --overcommit --nodes=1 --ntasks-per-node=6"
        );
    }

    #[test]
    fn the_users_own_options_take_decisions_out_of_our_hands() {
        assert_eq!(command(2, &[], &["--gres=gpu:1", "--exclusive", "-wn1"]), "srun --ntasks=2");
    }
}
