//! Why each GPU was chosen or passed over, and what the plan could not achieve.

use std::fmt;

use super::capacity::{GpuCapacity, Obstacle};
use super::cores::CoreAssignments;
use super::pool::{Distance, Pool};
use super::{Assignment, Bind, Policy, Prefer};
use crate::node::{GpuIndex, Node};
use crate::sys::IdSet;
use crate::units::{Mib, counted};

/// What became of one GPU.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It has this many ranks, for this reason.
    Chosen(usize, &'static str),
    /// It could take none.
    Unusable(Obstacle),
    /// It was not needed, for this reason.
    Spare(&'static str),
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Verdict::Chosen(_, reason) => write!(f, "chosen: {reason}"),
            Verdict::Unusable(Obstacle::Full(_)) => {
                write!(f, "passed over: less free than --gpu-mem")
            }
            Verdict::Unusable(obstacle) => write!(f, "passed over: it {obstacle}"),
            Verdict::Spare(reason) => write!(f, "passed over: {reason}"),
        }
    }
}

/// Something that the user would want to change. Its text names the fix.
#[derive(Clone, Debug, PartialEq)]
pub enum Concern {
    /// These ranks have no GPU, and `--cpu-fallback` lets them run.
    OnCpu(IdSet),
    /// So many ranks are not on their GPU's CPUs; whether dealing afresh could help.
    Far(usize, bool),
    /// So many ranks share cores, of which there are so many; whether some of those lie idle.
    SharedCores(usize, usize, bool),
    /// `-c` asked for the first number of cores, and a rank has the second.
    Narrow(usize, usize, bool),
    /// `OMP_NUM_THREADS` is the first number, and a rank has the second number of CPUs.
    Threads(usize, usize, bool),
    /// A GPU that the job could have used is out of reach.
    Lost(GpuIndex, Obstacle),
    /// A GPU with this little free was passed over.
    NearlyFull(GpuIndex, Mib),
    /// A GPU takes so many ranks with only this much free.
    Tight(GpuIndex, usize, Mib),
    /// The ranks' masks put the first number on one GPU and the second on another.
    Uneven(usize, usize),
    /// These GPUs are the job's and have no rank; so many ranks run on other nodes.
    Idle(IdSet, usize),
}

const DEAL_AFRESH: &str = "launch with gpurun -n, add --bind deal, or turn off the launcher's binding (mpirun --bind-to none)";

impl fmt::Display for Concern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fix = |pinned: &bool, otherwise| if *pinned { DEAL_AFRESH } else { otherwise };
        match self {
            Concern::OnCpu(ranks) => write!(
                f,
                "no usable GPU for local rank {ranks}, so running on the CPU (--cpu-fallback)"
            ),
            Concern::Far(ranks, pinned) => {
                let fix = fix(pinned, "use fewer ranks or cores, or ask for CPUs next to the GPUs");
                write!(f, "{} on CPUs far from the GPU; {fix}", counted(*ranks, "rank"))
            }
            Concern::SharedCores(ranks, cores, pinned) => {
                let fix = fix(pinned, "use fewer ranks or ask for more cores");
                write!(
                    f,
                    "{ranks} ranks share cores (the job has {} here); {fix}",
                    counted(*cores, "core")
                )
            }
            Concern::Narrow(wanted, got, pinned) => {
                write!(
                    f,
                    "-c {wanted}, but a rank can have only {}; {}",
                    counted(*got, "core"),
                    fix(pinned, "lower -c")
                )
            }
            Concern::Threads(threads, cpus, pinned) => {
                let fix = fix(
                    pinned,
                    "lower OMP_NUM_THREADS or the program's thread count, or give each rank more cores",
                );
                write!(f, "a rank has {threads} threads on {}; {fix}", counted(*cpus, "CPU"))
            }
            Concern::Lost(gpu, obstacle) => write!(
                f,
                "passed over GPU {gpu}, which {obstacle}; --gpu-ids names the GPUs to use"
            ),
            Concern::NearlyFull(gpu, free) => write!(
                f,
                "passed over GPU {gpu}, which has only {free} free; --gpu-mem says what a rank needs"
            ),
            Concern::Tight(gpu, ranks, free) => {
                write!(
                    f,
                    "GPU {gpu} takes {} with only {free} free; use fewer ranks, or --gpu-mem with --wait-for-gpu",
                    counted(*ranks, "rank")
                )
            }
            Concern::Uneven(most, least) => write!(
                f,
                "the ranks' visible GPUs put {most} on one GPU and {least} on another; let every rank see them all (srun --gpu-bind=none)"
            ),
            Concern::Idle(gpus, 0) => write!(
                f,
                "the job's {} no rank; run more ranks or add --gpus-per-rank auto",
                have(gpus)
            ),
            Concern::Idle(gpus, elsewhere) => write!(
                f,
                "the job's {} no rank here, with {} on other nodes; spread them by GPU with gpurun --ranks-per-gpu or srun --ntasks-per-gpu, or add --gpus-per-rank auto",
                have(gpus),
                counted(*elsewhere, "rank")
            ),
        }
    }
}

fn have(gpus: &IdSet) -> String {
    if gpus.len() == 1 { format!("GPU {gpus} has") } else { format!("GPUs {gpus} have") }
}

pub fn review(
    node: &Node,
    policy: &Policy,
    capacities: &[GpuCapacity],
    pool: &Pool,
    assigned: &CoreAssignments,
) -> (Vec<Verdict>, Vec<Concern>) {
    let mut loads = vec![0; node.gpus.len()];
    assigned
        .assignments
        .iter()
        .flat_map(|assignment| &assignment.gpus)
        .for_each(|gpu| loads[gpu.0] += 1);
    let mut concerns = about_gpus(policy, capacities, &loads, &assigned.assignments);
    concerns.extend(about_cores(policy, pool, assigned));
    (verdicts(capacities, &loads, pool), concerns)
}

fn verdicts(capacities: &[GpuCapacity], loads: &[usize], pool: &Pool) -> Vec<Verdict> {
    let usable = || (0..capacities.len()).filter(|&gpu| capacities[gpu].obstacle.is_none());
    let reach =
        |gpu| (0..pool.cores.len()).map(|core| pool.distance(&[core], &[GpuIndex(gpu)])).min();
    let most = loads.iter().copied().max().unwrap_or(0);
    let spare = usable().find(|&gpu| loads[gpu] == 0 && !capacities[gpu].nearly_full);
    let used = usable().filter(|&gpu| loads[gpu] > 0).min_by_key(|&gpu| capacities[gpu].share);
    // The first rule on which `winner` beats `loser`, in the words for each.
    let edge = |winner: usize, loser: usize| match (&capacities[winner], &capacities[loser]) {
        _ if reach(winner) < reach(loser) => {
            ("nearest to the job's cores", "farther from the job's cores")
        }
        (w, l) if w.share > l.share => ("the most free memory", "less free memory"),
        (w, l) if w.share < l.share => {
            ("nearest to its ranks' cores", "farther from the ranks' cores")
        }
        (w, l) if w.busy < l.busy => ("the least busy", "busier"),
        _ => ("first among equals, by links and index", "not needed"),
    };
    let verdict =
        |(gpu, capacity): (usize, &GpuCapacity)| match (capacity.obstacle, loads[gpu], spare) {
            (Some(obstacle), ..) => Verdict::Unusable(obstacle),
            (_, 0, _) if capacity.nearly_full => Verdict::Spare("under 10% free"),
            (_, 0, _) if capacity.comfortable == 0 => Verdict::Spare("no room"),
            (_, 0, _) => Verdict::Spare(used.map_or("not needed", |used| edge(used, gpu).1)),
            (_, load, _) if capacity.nearly_full || load > capacity.comfortable => {
                Verdict::Chosen(load, "the others cannot hold the job")
            }
            (_, load, _) if load < most && load >= capacity.comfortable.min(capacity.limit) => {
                Verdict::Chosen(load, "as many ranks as fit")
            }
            (_, load, Some(spare)) => Verdict::Chosen(load, edge(gpu, spare).0),
            (_, load, None) if usable().filter(|&other| loads[other] > 0).count() == 1 => {
                Verdict::Chosen(load, "the only one with room")
            }
            (_, load, None) => Verdict::Chosen(
                load,
                if load + 1 >= most {
                    "an even share of the ranks"
                } else {
                    "the ranks that are near it or see it"
                },
            ),
        };
    capacities.iter().enumerate().map(verdict).collect()
}

fn about_gpus(
    policy: &Policy,
    capacities: &[GpuCapacity],
    loads: &[usize],
    assignments: &[Assignment],
) -> Vec<Concern> {
    let mut concerns = Vec::new();
    let on_cpu: IdSet =
        (0..assignments.len()).filter(|&rank| assignments[rank].gpus.is_empty()).collect();
    concerns.extend((!on_cpu.is_empty()).then_some(Concern::OnCpu(on_cpu)));
    // A GPU that was passed over matters only if the job had a use for it.
    let most = loads.iter().copied().max().unwrap_or(0);
    let wanted = most > 1 || policy.only.is_some() || policy.allocated;
    let (mut least, mut idle) = (most, Vec::new());
    for ((gpu, capacity), &load) in (0..).map(GpuIndex).zip(capacities).zip(loads) {
        let free = capacity.free.unwrap_or_default();
        let short = capacity.nearly_full || load.max(1) > capacity.comfortable;
        match capacity.obstacle {
            Some(Obstacle::NotListed) => {}
            Some(Obstacle::Hidden) if policy.only.is_none() => {}
            Some(obstacle) => concerns.extend(wanted.then_some(Concern::Lost(gpu, obstacle))),
            None if short && load == 0 => {
                concerns.extend(wanted.then_some(Concern::NearlyFull(gpu, free)))
            }
            None if short => concerns.push(Concern::Tight(gpu, load, free)),
            None => {
                least = if load < capacity.comfortable.min(capacity.limit) {
                    least.min(load)
                } else {
                    least
                };
                idle.extend((load == 0).then_some(gpu.0));
            }
        }
    }
    if most > least + 1 && policy.prefer != Prefer::Locality {
        concerns.push(Concern::Uneven(most, least));
    } else if !idle.is_empty() && policy.allocated {
        concerns.push(Concern::Idle(idle.into_iter().collect(), policy.ranks_elsewhere));
    }
    concerns
}

fn about_cores(policy: &Policy, pool: &Pool, assigned: &CoreAssignments) -> Vec<Concern> {
    let mut concerns = Vec::new();
    if pool.cores.is_empty() {
        return concerns;
    }
    let assignments = &assigned.assignments;
    // Under a scheduler the masks are the allocation; a launcher's own binding can be undone.
    let pinned = policy.bind == Bind::Narrow
        && (pool.masks.len() > 1 || (assignments.len() > 1 && !policy.allocated));
    let is_far = |distance: &&Distance| !matches!(distance, Distance::Near | Distance::Unknown);
    let far = assigned.planned_distance.iter().filter(is_far).count();
    if far > 0 && policy.bind != Bind::None {
        concerns.push(Concern::Far(far, pinned));
    }
    let sharing = assigned.shares_core.iter().filter(|&&shares| shares).count();
    if sharing > 0 {
        concerns.push(Concern::SharedCores(
            sharing,
            pool.cores.len(),
            pinned && assignments.len() <= pool.cores.len(),
        ));
    }
    let (cores, cpus) = (
        assignments.iter().map(|assignment| assignment.cores).min(),
        assignments.iter().map(|assignment| assignment.cpus.len()).min(),
    );
    if let Some((wanted, got)) = policy.cores.zip(cores).filter(|(wanted, got)| got < wanted) {
        concerns.push(Concern::Narrow(wanted, got, pinned));
    }
    if let Some((threads, cpus)) = policy.threads.zip(cpus).filter(|(threads, cpus)| cpus < threads)
    {
        concerns.push(Concern::Threads(threads, cpus, pinned));
    }
    concerns
}
