//! The Slurm job that we are in, and the srun that starts a step in it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::flavour::Flavour;
use super::mpi::{Family, Implementation, Mpi};
use super::mpirun::Mpirun;
use super::{Launch, Layout, words};
use crate::fault::Fault;
use crate::sys::command::{self, Variable};
use crate::sys::{number_var, var};

const LIMIT: Duration = Duration::from_secs(60);

/// Slurm's counts for each node, written like `4(x2),1`.
fn counts(text: &str) -> Option<Vec<usize>> {
    let mut counts = Vec::new();
    for item in text.split(',') {
        let (count, times) =
            item.strip_suffix(')').and_then(|item| item.split_once("(x")).unwrap_or((item, "1"));
        counts.extend(std::iter::repeat_n(
            count.parse::<usize>().ok()?,
            times.parse::<u16>().ok()?.into(),
        ));
    }
    Some(counts)
}

/// The number of this step's tasks on this node.
pub fn tasks_on_this_node() -> Option<usize> {
    let by_node =
        || counts(&var("SLURM_STEP_TASKS_PER_NODE")?)?.get(number_var("SLURM_NODEID")?).copied();
    var("SLURM_GTIDS").map(|ids| ids.split(',').count()).or_else(by_node)
}

/// The most tasks that the job has on any node.
pub fn most_tasks_on_a_node() -> Option<usize> {
    counts(&var("SLURM_TASKS_PER_NODE")?)?.into_iter().max()
}

/// How many GPUs the job that we are in has on this node.
pub fn gpus_on_this_node() -> Option<usize> {
    let here = var("SLURMD_NODENAME")?;
    Allocation::current()?
        .gpus_by_host()
        .ok()?
        .into_iter()
        .find(|(host, _)| *host == here)
        .map(|(_, gpus)| gpus)
}

/// Whether the job that we are in has any GPU; `None` if Slurm cannot be asked.
pub fn job_has_gpus() -> Option<bool> {
    let job = command::stdout(
        Command::new("scontrol").args(["--details", "show", "job", &var("SLURM_JOB_ID")?]),
        LIMIT,
    )?;
    Some(
        job.split_whitespace()
            .filter_map(|field| field.split_once("GRES="))
            .any(|(_, kinds)| ["gpu", "mps", "shard"].iter().any(|kind| kinds.contains(kind))),
    )
}

/// `SLURM_GPUS_PER_TASK`, which may carry a type, as in `a100:2`.
pub fn gpus_per_task() -> Option<usize> {
    var("SLURM_GPUS_PER_TASK")?.rsplit(':').next()?.parse().ok()
}

pub(super) struct Allocation {
    id: String,
    /// The CPUs on each node.
    cpus: Vec<usize>,
}

impl Allocation {
    pub fn current() -> Option<Allocation> {
        Some(Allocation {
            id: var("SLURM_JOB_ID")?,
            cpus: var("SLURM_JOB_CPUS_PER_NODE").and_then(|text| counts(&text)).unwrap_or_default(),
        })
    }

    pub fn nodes(&self) -> usize {
        number_var("SLURM_JOB_NUM_NODES").unwrap_or(self.cpus.len()).max(1)
    }

    pub fn tasks(&self) -> Option<usize> {
        number_var("SLURM_NTASKS")
            .or_else(|| Some(counts(&var("SLURM_TASKS_PER_NODE")?)?.iter().sum()))
    }

    /// Each node that has GPUs, with their number. The node that we are on may have none.
    pub fn gpus_by_host(&self) -> Result<Vec<(String, usize)>, Fault> {
        let scontrol = |args: &[&str]| {
            let fault = || {
                Fault::failed(format!(
                    "--ranks-per-gpu: scontrol {} failed; give -n instead",
                    args.join(" ")
                ))
            };
            command::stdout(Command::new("scontrol").args(args), LIMIT).ok_or_else(fault)
        };
        let mut hosts = Vec::new();
        for (nodes, gpus) in
            scontrol(&["--details", "show", "job", &self.id])?.lines().filter_map(gpus_on_nodes)
        {
            hosts.extend(
                scontrol(&["show", "hostnames", nodes])?
                    .lines()
                    .map(|host| (host.to_owned(), gpus)),
            );
        }
        match hosts.is_empty() {
            true => Err(Fault::failed(
                "--ranks-per-gpu: the Slurm job has no GPU; ask for some with --gres=gpu:2",
            )),
            false => Ok(hosts),
        }
    }
}

/// Reads `Nodes=n[1-2] CPU_IDs=0-3 Mem=0 GRES=gpu:a100:2(IDX:0,2)`.
fn gpus_on_nodes(line: &str) -> Option<(&str, usize)> {
    let field = |name| line.split_whitespace().find_map(|field| field.strip_prefix(name));
    let count = |entry: &str| entry.split('(').next()?.rsplit(':').next()?.parse::<usize>().ok();
    let gpus = field("GRES=")?
        .split(',')
        .filter(|entry| entry.starts_with("gpu:"))
        .filter_map(count)
        .sum();
    (gpus > 0).then_some((field("Nodes=")?, gpus))
}

/// The `--mpi` plugin that a family speaks.
pub(super) fn plugin(family: Family) -> &'static str {
    if family == Family::OpenMpi { "pmix" } else { "pmi2" }
}

/// The MPI that a step is to serve.
fn mpi_to_serve(flavour: &Flavour) -> Option<Implementation> {
    match flavour {
        Flavour::Unknown => Mpirun::find(flavour)?.implementation(),
        _ => flavour.mpi().map(|mpi| mpi.implementation),
    }
}

/// The plugin to ask for; `None` leaves it to the site, as Cray's MPI needs.
pub(super) fn choose_plugin(srun: &Path, flavour: &Flavour) -> Result<Option<&'static str>, Fault> {
    let Some(mpi) = mpi_to_serve(flavour).filter(|&mpi| mpi != Implementation::Cray) else {
        return Ok(None);
    };
    let listing = command::run(Command::new(srun).arg("--mpi=list"), "", LIMIT)
        .map(|output| output.stdout + &output.stderr);
    let offers = |name: &str| {
        listing.as_ref().is_ok_and(|listing| listing.split_whitespace().any(|word| word == name))
    };
    match plugin(mpi.family()) {
        name if offers(name) => Ok(Some(name)),
        _ if flavour.mpi().is_some_and(Mpi::has_slurm_client) => {
            Ok(offers("pmi2").then_some("pmi2"))
        }
        name => Err(Fault::failed(format!(
            "srun offers no --mpi={name}, which {mpi} needs; put that MPI's mpirun on PATH"
        ))),
    }
}

pub(super) fn command(
    srun: PathBuf,
    allocation: Option<&Allocation>,
    layout: &Layout,
    flavour: &Flavour,
) -> Result<Launch, Fault> {
    let plugin = choose_plugin(&srun, flavour)?;
    let mut args = vec![srun.into_os_string()];
    // A job submitted with --export=NONE would pass that on, and lose its script's modules.
    args.extend(words([
        &"--kill-on-bad-exit",
        &"--export=ALL",
        &format!("--ntasks={}", layout.ranks),
    ]));
    args.extend(plugin.map(|name| format!("--mpi={name}").into()));
    args.extend(layout.per_node.map(|count| format!("--ntasks-per-node={count}").into()));
    let mut launch = Launch { serves: mpi_to_serve(flavour), ..Launch::default() };
    let mut nodes = layout.nodes;
    if let Some(allocation) = allocation {
        args.push("--overlap".into());
        let needed = layout.per_node.map_or(layout.ranks, |count| layout.ranks.div_ceil(count));
        nodes = nodes.or((needed < allocation.nodes()).then_some(needed));
        if !layout.hosts.is_empty() {
            let each = layout
                .hosts
                .iter()
                .flat_map(|(host, ranks)| std::iter::repeat_n(host.as_str(), *ranks));
            args.extend(words([
                &"--distribution=arbitrary",
                &format!("--nodelist={}", each.collect::<Vec<_>>().join(",")),
            ]));
        }
        let most_on_one = layout
            .hosts
            .iter()
            .map(|(_, ranks)| *ranks)
            .max()
            .or(layout.per_node)
            .or(nodes.map(|n| layout.ranks.div_ceil(n)));
        let too_many = most_on_one > allocation.cpus.iter().copied().min()
            || layout.ranks > allocation.cpus.iter().sum::<usize>();
        args.extend(too_many.then(|| "--overcommit".into()));
        let resized = allocation.tasks() != Some(layout.ranks);
        args.extend(all_gpus().filter(|_| resized).map(OsString::from));
        launch.variables = stale_variables(resized, !layout.hosts.is_empty());
        launch.rank_options.extend(narrowed_mask().map(|mask| format!("--gpu-ids={mask}").into()));
    }
    args.extend(nodes.map(|nodes| format!("--nodes={nodes}").into()));
    Ok(Launch { launcher: args, ..launch })
}

/// A job's `--gpus-per-task` passes to its steps, where it is wrong for another number of tasks.
/// This option asks for the same GPUs in other terms.
fn all_gpus() -> Option<String> {
    let (each, tasks) = (gpus_per_task()?, counts(&var("SLURM_TASKS_PER_NODE")?)?);
    Some(match tasks.iter().all(|&count| count == tasks[0]) {
        true => format!("--gpus-per-node={}", each * tasks[0]),
        false => format!("--gpus={}", each * tasks.iter().sum::<usize>()),
    })
}

/// srun reads its options from variables too, and some describe the job or an outer step rather
/// than the step that we start.
fn stale_variables(resized: bool, explicit_hosts: bool) -> Vec<Variable> {
    let of_outer_step = ["SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_PTY_", "SLURM_DISTRIBUTION"];
    let per_task = [
        "SLURM_NTASKS_PER_",
        "SLURM_GPUS_PER_TASK",
        "SLURM_TRES_PER_TASK",
        "SLURM_CPUS_PER_TASK",
        "SRUN_CPUS_PER_TASK",
    ];
    let in_step = var("SLURM_STEP_ID").is_some();
    let stale = |name: &str| {
        let among = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        (in_step && among(&of_outer_step))
            || (resized && among(&per_task))
            || (explicit_hosts
                && among(&["SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_NTASKS_PER_"]))
    };
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(|name| stale(name)).map(|name| (name, None)).collect()
}

/// srun overwrites `CUDA_VISIBLE_DEVICES`. If the user narrowed it, that wish has to travel as an option.
fn narrowed_mask() -> Option<String> {
    let mask = var("CUDA_VISIBLE_DEVICES")?;
    let set_by_slurm = var("SLURM_STEP_ID").is_some()
        && var("SLURM_GPUS_PER_TASK").or(var("SLURM_GPU_BIND")).is_some();
    (!set_by_slurm && mask.split(',').count() < number_var("SLURM_GPUS_ON_NODE")?).then_some(mask)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_expanded() {
        assert_eq!(counts("4(x2),1"), Some(vec![4, 4, 1]));
        assert_eq!(counts("4(x"), None);
    }

    #[test]
    fn gpus_of_every_type_are_counted() {
        let line = "     Nodes=n[1-2] CPU_IDs=0-1,20 Mem=0 GRES=gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3),nic:1";
        assert_eq!(gpus_on_nodes(line), Some(("n[1-2]", 3)));
        assert_eq!(gpus_on_nodes("   JOB_GRES=gpu:4"), None);
    }
}
