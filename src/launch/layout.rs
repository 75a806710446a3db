//! From `-n` and the options like it to a number of ranks, and their nodes.

use super::nodes::JobNodes;
use super::target::Target;
use crate::fault::Fault;
use crate::options::Count;
use crate::plan::MAX_RANKS;
use crate::site::scheduler::HostGpus;
use crate::site::start::{ComponentLayout, HostRanks, Layout};
use crate::units::counted;

/// Finds the GPUs that a component can use on each of the job's first so many nodes.
pub type CountGpus<'a> = &'a mut dyn FnMut(&Target, usize) -> Result<Vec<HostGpus>, Fault>;

/// The layout of all the components together.
pub fn of_job(targets: &[Target], job: &JobNodes, count_gpus: CountGpus) -> Result<Layout, Fault> {
    let mut components = Vec::new();
    for target in targets {
        let layout = of_component(target, job, count_gpus)?;
        components.push(ComponentLayout { layout, wants_gpus: target.wants_gpus });
    }
    let nodes = targets[0].options.nodes;
    let layout = if components.len() == 1 {
        components.remove(0).layout
    } else {
        let ranks = components.iter().map(|component| component.layout.ranks).sum();
        // All of the job's nodes is what a coupled job gets anyway.
        let nodes = nodes
            .filter(|&nodes| Some(nodes) != job.allocation.as_ref().map(|job| job.node_count()));
        Layout { ranks, nodes, components, ..Layout::default() }
    };
    if let Some(nodes) = nodes.filter(|&nodes| layout.ranks < nodes) {
        let ranks = counted(layout.ranks, "rank");
        return Err(Fault::usage(format!("{ranks} cannot use {nodes} nodes; lower -N")));
    }
    Ok(layout)
}

fn of_component(target: &Target, job: &JobNodes, count_gpus: CountGpus) -> Result<Layout, Fault> {
    let options = target.options;
    if !matches!(options.ntasks, Some(Count::Exactly(_))) && options.nodes.is_none() {
        job.require_hosts()?;
    }
    let known_nodes = options.nodes.or(job.count());
    let nodes = known_nodes.unwrap_or(1);
    if let Some(count) = job.count().filter(|&count| nodes > count) {
        let origin = job.origin();
        return Err(Fault::usage(format!("-N {nodes}: {origin} has only {count}; lower it")));
    }
    let given =
        Layout { nodes: options.nodes, per_node: options.ntasks_per_node, ..Layout::default() };
    let layout = match (options.ntasks, options.ntasks_per_node, options.ranks_per_gpu) {
        (Some(Count::Exactly(ranks)), ..) => Layout { ranks, ..given },
        (_, Some(per_node), _) => Layout { ranks: per_node * nodes, ..given },
        (_, _, Some(per_gpu)) => {
            by_gpu(given, count_gpus(target, nodes)?, nodes, per_gpu, target.gpus_listed)
        }
        (Some(Count::Auto), ..) => Layout { ranks: job.task_count()?, ..given },
        (None, None, None) => Layout { ranks: nodes, ..given },
    };

    let (ranks, per_node) = (layout.ranks, layout.per_node.unwrap_or(MAX_RANKS));
    let may_use_more_nodes = known_nodes.is_none() && job.has_other_hosts;
    if ranks > per_node.saturating_mul(nodes) && !may_use_more_nodes {
        let nodes = counted(nodes, "node");
        return Err(Fault::usage(format!(
            "{ranks} ranks are more than fit on {nodes}, at {per_node} per node; lower -n"
        )));
    }
    Ok(layout)
}

/// `--ranks-per-gpu`, on the first `nodes` of `hosts`, with at most `gpus_listed` GPUs of each.
fn by_gpu(
    given: Layout,
    hosts: Vec<HostGpus>,
    nodes: usize,
    per_gpu: usize,
    gpus_listed: Option<usize>,
) -> Layout {
    let are_alike = hosts.iter().all(|host| host.gpus == hosts[0].gpus);
    let with_ranks = |host: HostGpus| HostRanks {
        name: host.name,
        ranks: per_gpu * host.gpus.min(gpus_listed.unwrap_or(usize::MAX)),
    };
    let hosts: Vec<HostRanks> = hosts.into_iter().take(nodes).map(with_ranks).collect();
    let layout =
        Layout { ranks: hosts.iter().map(|host| host.ranks).sum(), is_by_gpu: true, ..given };
    // Where all nodes are alike, any of them will do.
    if are_alike {
        Layout { nodes: Some(hosts.len()), per_node: Some(hosts[0].ranks), ..layout }
    } else {
        Layout { hosts, ..layout }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launch::gpu_count::GpuCounter;
    use crate::launch::target::RemoteCount;
    use crate::options::{LaunchOptions, OptionGroup};
    use crate::site::scheduler::slurm::SlurmAllocation;
    use crate::site::scheduler::slurm::scontrol::SlurmJob;
    use crate::sys::Env;

    /// The layout for `NAME=VALUE` options, on a node with 2 GPUs or in a job.
    fn of(words: &str, job: Option<SlurmAllocation>) -> Result<Layout, Fault> {
        let mut options = LaunchOptions::default();
        for (name, value) in words.split(' ').filter_map(|word| word.split_once('=')) {
            options.set(name, value.as_ref()).unwrap().unwrap();
        }
        let target = Target {
            program: "solver".as_ref(),
            command: &[],
            options: &options,
            changes_paths: false,
            wants_gpus: true,
            mpi: None,
            torch: false,
            gpus_listed: None,
            count_gpus: Box::new(|| Ok(2)),
            remote_count: RemoteCount::Alike,
        };
        let job = JobNodes { allocation: job.map(|job| Box::new(job) as _), ..JobNodes::default() };
        let mut counter =
            GpuCounter { job: &job, start: &|_| unreachable!(), warnings: Vec::new() };
        of_job(&[target], &job, &mut |target, nodes| counter.count(target, nodes))
    }

    /// A job of 6 tasks on two nodes, with 3 GPUs and 1.
    fn uneven_job() -> SlurmAllocation {
        let env =
            Env::of(&[("SLURM_JOB_ID", "7"), ("SLURM_JOB_NUM_NODES", "2"), ("SLURM_NTASKS", "6")]);
        let host = |name: &str, gpus| HostGpus { name: name.into(), gpus };
        let nodes = vec![host("n1", 3), host("n2", 1)];
        SlurmAllocation::with_record(&env, SlurmJob { nodes, ..SlurmJob::default() })
    }

    #[test]
    fn each_way_of_counting_gives_its_ranks() {
        let ranks = |words, job| of(words, job).unwrap().ranks;
        assert_eq!(ranks("ntasks=5", None), 5);
        assert_eq!(ranks("nodes=3", None), 3);
        assert_eq!(ranks("nodes=2 ntasks-per-node=4", None), 8);
        assert_eq!(ranks("ranks-per-gpu=3", None), 6);
        assert_eq!(ranks("ntasks=auto", Some(uneven_job())), 6);
        assert_eq!(ranks("ntasks-per-node=2", Some(uneven_job())), 4);
    }

    #[test]
    fn uneven_nodes_get_ranks_by_their_own_gpus() {
        let layout = of("ranks-per-gpu=2", Some(uneven_job())).unwrap();
        assert_eq!((layout.ranks, layout.host_list().as_deref()), (8, Some("n1:6,n2:2")));
    }

    #[test]
    fn counts_that_cannot_be_met_are_refused() {
        let refusal = |words, job| of(words, job).unwrap_err().message;
        assert_eq!(refusal("ntasks=1 nodes=2", None), "1 rank cannot use 2 nodes; lower -N");
        assert_eq!(
            refusal("ntasks=5 nodes=2 ntasks-per-node=2", None),
            "5 ranks are more than fit on 2 nodes, at 2 per node; lower -n"
        );
        assert_eq!(
            refusal("nodes=3", Some(uneven_job())),
            "-N 3: the Slurm job has only 2; lower it"
        );
    }
}
