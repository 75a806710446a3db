//! A step's nodes with their ranks, and the options that make srun lay it out so.

use std::cmp::Reverse;

use super::spread::{NodeCapacity, gpus_used, spread, spread_components};
use crate::site::scheduler::HostGpus;
use crate::site::scheduler::slurm::allocation::SlurmAllocation;
use crate::site::scheduler::slurm::scontrol::SlurmJob;
use crate::site::scheduler::slurm::variables::{
    Changes, counts_in, gpus_per_task, inherited_cpus_per_task,
};
use crate::site::start::{HostRanks, Layout};
use crate::sys::Env;

/// Linux limits one argument to 128 KiB.
const LONGEST_NODE_LIST: usize = 120 << 10;

/// A node of the step.
pub struct StepNode {
    name: String,
    cpus: usize,
    pub gpus: usize,
    pub ranks: usize,
}

pub struct Shape {
    /// The ranks on each node of the job.
    pub counts: Vec<usize>,
    /// The nodes that have ranks.
    pub hosts: Vec<StepNode>,
    /// For a coupled job, the nodes of each component.
    pub components: Vec<Vec<HostRanks>>,
    /// Whether the ranks are the tasks that the job asked for, so that its options for each task hold.
    pub is_jobs_own: bool,
    /// Whether srun needs no option to arrive at it.
    is_default: bool,
    /// Whether a node may have more ranks than Slurm would allow.
    is_overcommitted: bool,
}

impl Shape {
    /// `taken` are the ranks of other launches on each node.
    pub fn choose(
        allocation: &SlurmAllocation,
        job: &SlurmJob,
        layout: &Layout,
        taken: &[usize],
    ) -> Shape {
        let env = &allocation.env;
        let for_each_node = |counts: &Vec<usize>| counts.len() == job.nodes.len();
        let cpus = Some(allocation.cpus.clone()).filter(for_each_node);
        let cpus = cpus.unwrap_or_else(|| vec![1; job.nodes.len()]);
        let tasks = counts_in(env, "SLURM_TASKS_PER_NODE").filter(for_each_node);
        let has_jobs_count = layout.ranks == allocation.tasks() && !layout.is_coupled();
        let cpus_per_task = if has_jobs_count { env.number("SLURM_CPUS_PER_TASK") } else { None };
        let nodes: Vec<NodeCapacity> = (0..job.nodes.len())
            .map(|i| NodeCapacity {
                gpus: job.nodes[i].gpus,
                slots: cpus[i] / cpus_per_task.unwrap_or(1).max(1),
                taken: taken[i],
            })
            .collect();

        let is_free = layout.hosts.is_empty()
            && layout.per_node.is_none()
            && layout.nodes.is_none_or(|count| count == nodes.len());
        let jobs_own = tasks
            .as_ref()
            .filter(|tasks| has_jobs_count && tasks.iter().sum::<usize>() == layout.ranks);
        let names: Vec<&str> = job.nodes.iter().map(|node| node.name.as_str()).collect();
        let mut components = Vec::new();
        let counts = match jobs_own {
            Some(own) if is_free => improve(env, own, &nodes, &cpus, layout),
            _ if layout.is_coupled() => {
                let by_component = spread_components(&nodes, &names, layout);
                for counts in &by_component {
                    let used = names.iter().zip(counts).filter(|(_, ranks)| **ranks > 0);
                    components.push(
                        used.map(|(&name, &ranks)| HostRanks { name: name.into(), ranks })
                            .collect(),
                    );
                }
                (0..nodes.len())
                    .map(|i| by_component.iter().map(|counts| counts[i]).sum())
                    .collect()
            }
            _ if layout.hosts.is_empty() => spread(&nodes, layout),
            _ => names.iter().map(|name| layout.ranks_on(name)).collect(),
        };

        let is_unchanged = jobs_own == Some(&counts);
        // srun follows the CPUs, and may not be told of those or the GPUs for each task.
        let follows_cpus = !env.has("SLURM_CPUS_PER_TASK") && gpus_per_task(env).is_none();
        let has_distribution = env.has("SLURM_DISTRIBUTION") && !env.has("SLURM_STEP_ID");
        let allowed = |i: usize| tasks.as_ref().map_or(cpus[i], |tasks| tasks[i].min(cpus[i]));
        let host = |i: usize| {
            let HostGpus { name, gpus } = job.nodes[i].clone();
            StepNode { name, cpus: cpus[i], gpus, ranks: counts[i] }
        };
        Shape {
            hosts: (0..nodes.len()).filter(|&i| counts[i] > 0).map(host).collect(),
            is_jobs_own: is_unchanged || (has_jobs_count && is_free),
            is_default: is_unchanged
                && is_free
                && (follows_cpus || has_distribution || all_equal(&cpus)),
            is_overcommitted: (0..nodes.len()).any(|i| counts[i] > allowed(i)),
            counts,
            components,
        }
    }

    /// `None` if it is too large to be stated.
    pub fn options(&self, changes: &mut Changes) -> Option<Vec<String>> {
        let mut options = Vec::new();
        if self.is_overcommitted {
            options.push("--overcommit".into());
        }
        if self.is_default {
            return Some(options);
        }
        let ranks: Vec<usize> = self.hosts.iter().map(|host| host.ranks).collect();
        let cpus: Vec<usize> = self.hosts.iter().map(|host| host.cpus).collect();
        // On equal nodes srun deals the ranks out in turn.
        let is_dealt = ranks.is_sorted_by(|a, b| a >= b) && ranks[0] - ranks[ranks.len() - 1] <= 1;
        let has_own_order = !self.components.is_empty() && self.hosts.len() > 1;
        if is_dealt && all_equal(&cpus) && !has_own_order {
            options.push(format!("--nodes={}", ranks.len()));
            if all_equal(&ranks) {
                options.push(format!("--ntasks-per-node={}", ranks[0]));
            }
            if self.hosts.len() < self.counts.len() {
                options.push(node_list(self.hosts.iter().map(|host| (&host.name, 1)))?);
            }
        } else {
            let list = if has_own_order {
                node_list(self.components.iter().flatten().map(|host| (&host.name, host.ranks)))
            } else {
                node_list(self.hosts.iter().map(|host| (&host.name, host.ranks)))
            };
            options.extend(["--distribution=arbitrary".into(), list?]);
            changes.hide(&["SLURM_JOB_NUM_NODES", "SLURM_NTASKS_PER_NODE"]);
            changes.remove(&["SLURM_NNODES"]);
            // srun passes the layout on in these, where it would mislead an srun inside a rank.
            changes.replace_for_srun("SLURM_DISTRIBUTION", None);
            changes.set_for_ranks("SLURM_ARBITRARY_NODELIST", "");
        }
        Some(options)
    }
}

/// The option that lists each node as often as is given with it.
fn node_list<'a>(nodes: impl Iterator<Item = (&'a String, usize)>) -> Option<String> {
    let names = nodes.flat_map(|(name, times)| vec![name.as_str(); times]);
    let option = format!("--nodelist={}", names.collect::<Vec<_>>().join(","));
    (option.len() <= LONGEST_NODE_LIST).then_some(option)
}

/// The job's own layout, unless that is only Slurm's choice and another uses more GPUs.
fn improve(
    env: &Env,
    own: &[usize],
    nodes: &[NodeCapacity],
    cpus: &[usize],
    layout: &Layout,
) -> Vec<usize> {
    if env.has("SLURM_NTASKS_PER_NODE") {
        return own.to_vec();
    }
    let by_gpus = spread(nodes, layout);
    // A job that named no number of tasks has no layout that it would miss.
    if !env.has("SLURM_NTASKS") && nodes.iter().any(|node| node.taken > 0) {
        return by_gpus;
    }
    let mut layouts = vec![own.to_vec(), by_gpus];
    if inherited_cpus_per_task(env).is_none() {
        // What a plain srun does, since it does not know of the CPUs for each task.
        let alike: Vec<NodeCapacity> =
            cpus.iter().map(|&slots| NodeCapacity { gpus: 1, slots, taken: 0 }).collect();
        layouts.push(spread(&alike, layout));
    }
    let each = gpus_per_task(env).unwrap_or(1);
    layouts.sort_by_key(|counts| Reverse(gpus_used(nodes, counts, each)));
    layouts.swap_remove(0)
}

fn all_equal(counts: &[usize]) -> bool {
    counts.iter().all(|&count| count == counts[0])
}

/// The options that leave the choice of nodes to srun.
pub fn as_given(layout: &Layout, allocation: Option<&SlurmAllocation>) -> Vec<String> {
    let mut options = Vec::new();
    let mut nodes = layout.nodes;
    if let Some(allocation) = allocation {
        let needed = layout.per_node.map_or(layout.ranks, |count| layout.ranks.div_ceil(count));
        nodes = nodes.or((needed < allocation.nodes()).then_some(needed));
        let most_on_one = layout.per_node.or(nodes.map(|nodes| layout.ranks.div_ceil(nodes)));
        if most_on_one > allocation.cpus.iter().copied().min()
            || layout.ranks > allocation.cpus.iter().sum::<usize>()
        {
            options.push("--overcommit".into());
        }
    }
    options.extend(layout.per_node.map(|count| format!("--ntasks-per-node={count}")));
    options.extend(nodes.map(|nodes| format!("--nodes={nodes}")));
    options
}
