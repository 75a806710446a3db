//! Why each GPU was chosen or passed over.

use super::finished::PlanReview;
use crate::node::GpuIndex;
use crate::plan::distance::Distance;
use crate::plan::verdict::Verdict;

/// The rule on which one GPU beat another, in the words for each of them.
struct Advantage {
    of_winner: &'static str,
    of_loser: &'static str,
}

/// `reach` is each GPU's distance from the nearest core of the job.
fn advantage(
    review: &PlanReview,
    reach: &[Option<Distance>],
    winner: usize,
    loser: usize,
) -> Advantage {
    let (won, lost) = (&review.capacities[winner], &review.capacities[loser]);
    let has_several = review.kinds.0.iter().any(|kind| kind.each > 1);
    let is_favoured = review.policy.favoured.contains(&GpuIndex(winner));
    let (of_winner, of_loser) = if won.handicap < lost.handicap && is_favoured {
        ("the sweep's earlier runs had it", "not needed")
    } else if won.handicap < lost.handicap && review.policy.packs {
        ("the fullest that has room, since jobs are waiting", "left for the jobs that are waiting")
    } else if won.handicap < lost.handicap {
        ("the least busy", "busier")
    } else if reach[winner] < reach[loser] {
        ("nearest to the job's cores", "farther from the job's cores")
    } else if won.share > lost.share {
        ("the most free memory", "less free memory")
    } else if won.share < lost.share && has_several {
        ("best linked to its rank's other GPUs", "not as well linked to a rank's other GPUs")
    } else if won.share < lost.share {
        ("nearest to its ranks' cores", "farther from the ranks' cores")
    } else if won.busy < lost.busy {
        ("the least busy", "busier")
    } else {
        ("as good as any, and first by links and index", "not needed")
    };
    Advantage { of_winner, of_loser }
}

pub fn of(review: &PlanReview) -> Vec<Verdict> {
    let PlanReview { capacities, pool, .. } = *review;
    let zones = pool.by_zone(0..pool.cores.len());
    let reach_of = |gpu| zones.iter().map(|&(zone, _)| pool.distances.between(zone, gpu)).min();
    let reach: Vec<Option<Distance>> = (0..capacities.len()).map(reach_of).collect();

    let load = |gpu: usize| review.loads[gpu].ranks;
    let usable = || (0..capacities.len()).filter(|&gpu| capacities[gpu].obstacle.is_none());
    let used = || usable().filter(|&gpu| load(gpu) > 0);
    let most = review.most_on_one();
    let is_good = |gpu: usize| !capacities[gpu].nearly_full && !capacities[gpu].is_avoided;
    let first_spare = usable().find(|&gpu| load(gpu) == 0 && is_good(gpu));
    let fullest_used = used().min_by_key(|&gpu| capacities[gpu].share);
    let is_even = used().all(|gpu| load(gpu) + 1 >= most || review.is_full(gpu));

    let why_spare = |gpu: usize| {
        if capacities[gpu].is_avoided {
            "another job has reserved it, or waits for it"
        } else if capacities[gpu].nearly_full {
            "under 10% of its memory is free"
        } else if review.is_full(gpu) {
            "no room for a rank"
        } else if let Some(used) = fullest_used {
            advantage(review, &reach, used, gpu).of_loser
        } else {
            "not needed"
        }
    };
    let why_chosen = |gpu: usize| {
        if capacities[gpu].nearly_full || capacities[gpu].is_tight(review.loads[gpu]) {
            "the others cannot hold the job"
        } else if load(gpu) < most && review.is_full(gpu) {
            "as many ranks as fit"
        } else if let Some(spare) = first_spare {
            advantage(review, &reach, gpu, spare).of_winner
        } else if used().count() == 1 {
            "the only one that can take ranks"
        } else if is_even && used().any(|other| load(other) + 1 < load(gpu)) {
            "its share, and the ranks that fit nowhere else"
        } else if is_even {
            "an even share of the ranks"
        } else {
            "for the ranks that are near it or can see it"
        }
    };
    let is_mapped = review.has_gpu_map();
    let verdict = |gpu: usize| match (capacities[gpu].obstacle, load(gpu)) {
        (_, 0) if is_mapped => Verdict::Spare { reason: "--map-gpu gives it no rank" },
        (_, ranks) if is_mapped => Verdict::Chosen { ranks, reason: "named by --map-gpu" },
        (Some(obstacle), _) => Verdict::Unusable(obstacle),
        (None, 0) => Verdict::Spare { reason: why_spare(gpu) },
        (None, ranks) => Verdict::Chosen { ranks, reason: why_chosen(gpu) },
    };
    (0..capacities.len()).map(verdict).collect()
}
