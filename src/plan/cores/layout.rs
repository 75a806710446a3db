//! From the ranks' GPUs and widths to their assignments.

use std::cmp::Reverse;

use super::cells::Packing;
use super::deal::Dealer;
use super::quota::{Effort, Quotas};
use super::{search, threads};
use crate::node::GpuIndex;
use crate::plan::distance::{Distance, RankDistances};
use crate::plan::groups::group_by;
use crate::plan::input::{Bind, Policy, RankResources};
use crate::plan::output::Assignment;
use crate::plan::pool::Pool;

/// How many cells the search for compact shapes may look at, over all masks.
const SEARCH_BUDGET: usize = 400_000;

/// A mask is packed only if one try at that looks at no more cells than this.
const LARGEST_PACKING: usize = 200_000;

pub struct CoreLayout {
    pub assignments: Vec<Assignment>,
    /// The shape of each rank's cores.
    pub shapes: Vec<CoreShape>,
    /// How many of the job's ranks are bound to each core of the pool.
    pub users: Vec<usize>,
}

/// What the review needs to know about one rank's cores.
#[derive(Clone, Copy)]
pub struct CoreShape {
    pub numa_nodes: usize,
    pub has_near_core: bool,
    pub shares_with_own_job: bool,
    pub shares_with_other_job: bool,
    main_node: Option<u32>,
    farthest: Distance,
}

/// Each rank's cores. Without `packs`, no time is spent on their shapes.
pub fn cores_of_ranks(quotas: &Quotas, packs: bool) -> Vec<Vec<usize>> {
    let pool = quotas.pool;
    let mut cores_of = vec![Vec::new(); pool.mask_of.len()];
    let mut dealer = Dealer::new(quotas);
    for (mask, teams) in group_by(quotas.teams.iter().map(|team| (team.mask, team))) {
        let mask = &pool.masks[mask];
        let has_choice = mask.cores.len() > teams[0].width;
        let has_enough =
            mask.places.iter().all(|&place| quotas.used[place] <= pool.places[place].cores.len());
        if packs && has_choice && has_enough && !mask.overlaps {
            let packing = Packing::new(quotas, &teams);
            let work = (mask.ranks.len() + packing.cells.len()) * packing.cells.len();
            // Each mask gets its share of the work.
            let share = |budget: usize| budget * mask.cores.len() / pool.cores.len();
            if work <= LARGEST_PACKING
                && let Some(packed) = search::best(&packing, share(SEARCH_BUDGET))
            {
                search::hand_out(&packing, packed, &mut cores_of);
                continue;
            }
        }
        teams.into_iter().for_each(|team| dealer.deal(team, &mut cores_of));
    }
    cores_of
}

pub fn assign(
    pool: &Pool,
    ranks: &[RankResources],
    policy: &Policy,
    gpus: Vec<Vec<GpuIndex>>,
    widths: &[usize],
) -> CoreLayout {
    let distances = RankDistances::new(pool.distances, &gpus);
    let mut users = vec![0; pool.cores.len()];
    let (cpus, shapes): (Vec<_>, Vec<_>);
    if policy.bind.chooses_cores() {
        let cores_of = cores_of_ranks(&Quotas::new(pool, &distances, widths, Effort::Final), true);
        let mut ranks_on = vec![Vec::new(); pool.cores.len()];
        for (rank, cores) in cores_of.iter().enumerate() {
            cores.iter().for_each(|&core| ranks_on[core].push(rank));
        }
        users = ranks_on.iter().map(Vec::len).collect();
        cpus = threads::deal(pool, &ranks_on, policy.one_thread_per_core);
        let shape_of =
            |(rank, cores): (usize, &Vec<usize>)| shape(pool, cores, distances.of(rank), &users);
        shapes = cores_of.iter().enumerate().map(shape_of).collect();
    } else {
        let is_bound = policy.bind == Bind::Mapped;
        if is_bound {
            for mask in &pool.masks {
                mask.cores.iter().for_each(|&core| users[core] += mask.ranks.len());
            }
        }
        let one_per_core = is_bound && policy.one_thread_per_core;
        cpus =
            (0..ranks.len()).map(|rank| threads::of_whole_mask(pool, rank, one_per_core)).collect();
        shapes = shapes_of_whole_masks(pool, &distances, &users);
    }

    let assignments = gpus.into_iter().zip(cpus).enumerate().map(|(rank, (gpus, cpus))| {
        let cores = widths[rank];
        let threads = match policy.bind {
            Bind::None => {
                ranks[rank].needs.cores.unwrap_or(cores / pool.mask(rank).ranks.len()).max(1)
            }
            Bind::Deal | Bind::Narrow | Bind::Mapped => cores,
        };
        let CoreShape { main_node: numa, farthest: distance, .. } = shapes[rank];
        Assignment { gpus, cpus, cores, threads, numa, distance, nics: Vec::new() }
    });
    CoreLayout { assignments: assignments.collect(), shapes, users }
}

fn shapes_of_whole_masks(
    pool: &Pool,
    distances: &RankDistances,
    users: &[usize],
) -> Vec<CoreShape> {
    let mut known = std::collections::HashMap::new();
    let of_rank = |rank: usize| {
        *known
            .entry((pool.mask_of[rank], distances.row_of[rank]))
            .or_insert_with(|| shape(pool, &pool.mask(rank).cores, distances.of(rank), users))
    };
    (0..pool.mask_of.len()).map(of_rank).collect()
}

fn shape(pool: &Pool, cores: &[usize], distances: &[Distance], users: &[usize]) -> CoreShape {
    let each = || cores.iter().map(|&core| &pool.cores[core]);
    let mut nodes: Vec<Option<u32>> = each().map(|core| core.core.numa).collect();
    nodes.sort_unstable();
    let by_node = || nodes.chunk_by(|a, b| a == b);
    CoreShape {
        numa_nodes: by_node().filter(|cores| cores[0].is_some()).count(),
        has_near_core: each().any(|core| distances[core.zone] == Distance::Near),
        shares_with_own_job: cores.iter().any(|&core| users[core] > 1),
        shares_with_other_job: each().any(|core| core.taken > 0),
        main_node: by_node().min_by_key(|cores| Reverse(cores.len())).and_then(|cores| cores[0]),
        farthest: each().map(|core| distances[core.zone]).max().unwrap_or_default(),
    }
}
