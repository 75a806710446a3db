//! Improving a choice of GPUs: by trying every choice if there are few, and else by small changes.

use super::cost::{Cost, Rule};
use super::judge::{Judge, least_work};
use super::kinds::RankKind;
use super::problem::Problem;
use crate::node::GpuIndex;
use crate::plan::capacity::JobLoad;
use crate::plan::groups::group_by;

/// The search stops after this many of the judge's steps.
const SEARCH_BUDGET: usize = 300_000;

/// It tries every choice only if there are no more than this.
const MOST_CHOICES: usize = 2000;

/// The ranks are given linked sets one by one only if that compares no more GPUs than this.
const MOST_COMPARISONS: usize = 1_000_000;

/// Whether the job is small enough for the search to try anything.
pub fn is_affordable(problem: &Problem) -> bool {
    least_work(problem.kinds) <= SEARCH_BUDGET / 15
}

/// Ranks that can trade their GPUs with no effect.
struct Peers<'a> {
    kind: &'a RankKind,
    ranks: Vec<usize>,
}

pub struct Search<'a> {
    judge: Judge<'a>,
    peers: Vec<Peers<'a>>,
    /// The best choice so far.
    pub gpus: Vec<Vec<GpuIndex>>,
    cost: Cost,
    /// The judge's work at which the search stops.
    limit: usize,
}

impl<'a> Search<'a> {
    pub fn new(mut judge: Judge<'a>, gpus: Vec<Vec<GpuIndex>>) -> Search<'a> {
        let problem = judge.problem;
        let mut peers = Vec::new();
        for kind in problem.kinds {
            let keyed = kind
                .ranks
                .iter()
                .map(|&rank| ((problem.pool.mask_of[rank], problem.widths[rank]), rank));
            peers.extend(group_by(keyed).into_iter().map(|(_, ranks)| Peers { kind, ranks }));
        }
        let cost = judge.cost(&gpus);
        Search { limit: judge.work + SEARCH_BUDGET, judge, peers, gpus, cost }
    }

    /// Takes another choice if it is better.
    pub fn consider(&mut self, gpus: &[Vec<GpuIndex>]) {
        if let Some(cost) = self.judge.cost_below(gpus, self.cost) {
            (self.gpus, self.cost) = (gpus.to_vec(), cost);
        }
    }

    pub fn finish(mut self) -> Vec<Vec<GpuIndex>> {
        if self.judge.problem.has_several_per_rank() {
            self.try_linked_sets();
        }
        while self.change_one_rank() || self.trade_between_ranks() {}
        if self.count_choices().is_some() {
            self.try_all();
        }
        // Consecutive ranks stay together.
        for peers in &self.peers {
            let mut sets: Vec<_> =
                peers.ranks.iter().map(|&rank| std::mem::take(&mut self.gpus[rank])).collect();
            sets.sort_unstable();
            peers.ranks.iter().zip(sets).for_each(|(&rank, set)| self.gpus[rank] = set);
        }
        self.gpus
    }

    fn has_time(&self) -> bool {
        self.judge.work < self.limit
    }

    /// Gives some ranks other GPUs if that is better, and says so.
    fn try_change(&mut self, mut changes: Vec<(usize, Vec<GpuIndex>)>) -> bool {
        for (rank, set) in &mut changes {
            set.sort_unstable();
            std::mem::swap(&mut self.gpus[*rank], set);
        }
        if let Some(cost) = self.judge.cost_below(&self.gpus, self.cost) {
            self.cost = cost;
            return true;
        }
        changes.into_iter().for_each(|(rank, set)| self.gpus[rank] = set);
        false
    }

    /// One rank for each different set of GPUs among peers.
    fn samples(&self) -> Vec<(usize, &'a RankKind)> {
        let mut samples = Vec::new();
        for peers in &self.peers {
            let by_set = group_by(peers.ranks.iter().map(|&rank| (&self.gpus[rank], rank)));
            samples.extend(by_set.into_iter().map(|(_, ranks)| (ranks[0], peers.kind)));
        }
        samples
    }

    /// Tries another GPU in place of each, and for a rank with several, a whole new set around it.
    fn change_one_rank(&mut self) -> bool {
        let mut has_improved = false;
        for (rank, kind) in self.samples() {
            for gpu in kind.usable.iter().copied().map(GpuIndex) {
                if !self.has_time() {
                    return false;
                }
                for slot in 0..kind.each {
                    if self.has_time() && !self.gpus[rank].contains(&gpu) {
                        has_improved |=
                            self.try_change(vec![(rank, replaced(&self.gpus[rank], slot, gpu))]);
                    }
                }
                if kind.each > 1 {
                    let mut loads = vec![JobLoad::default(); self.judge.problem.capacities.len()];
                    let others = self.gpus.iter().enumerate().filter(|&(other, _)| other != rank);
                    others
                        .flat_map(|(_, set)| set)
                        .for_each(|gpu| loads[gpu.0] = loads[gpu.0].with(1, kind.need));
                    self.judge.work += kind.each * kind.usable.len();
                    let set = linked_set(self.judge.problem, kind, &loads, vec![gpu]);
                    has_improved |= self.try_change(vec![(rank, set)]);
                }
            }
        }
        has_improved
    }

    fn trade_between_ranks(&mut self) -> bool {
        let (samples, mut has_improved) = (self.samples(), false);
        for (i, &(one, one_kind)) in samples.iter().enumerate() {
            for &(other, other_kind) in &samples[..i] {
                for slots in 0..one_kind.each * other_kind.each {
                    if !self.has_time() {
                        return false;
                    }
                    self.judge.work += 1;
                    let (one_slot, other_slot) = (slots / other_kind.each, slots % other_kind.each);
                    let (given, taken) = (self.gpus[one][one_slot], self.gpus[other][other_slot]);
                    let may_have = |rank: usize, kind: &RankKind, gpu: GpuIndex| {
                        kind.usable.binary_search(&gpu.0).is_ok() && !self.gpus[rank].contains(&gpu)
                    };
                    if may_have(one, one_kind, taken) && may_have(other, other_kind, given) {
                        has_improved |= self.try_change(vec![
                            (one, replaced(&self.gpus[one], one_slot, taken)),
                            (other, replaced(&self.gpus[other], other_slot, given)),
                        ]);
                    }
                }
            }
        }
        has_improved
    }

    /// Tries giving each rank in turn the best-linked set of what is then least loaded.
    fn try_linked_sets(&mut self) {
        let problem = self.judge.problem;
        let comparisons =
            problem.kinds.iter().map(|kind| kind.ranks.len() * kind.each * kind.usable.len());
        if comparisons.sum::<usize>() > MOST_COMPARISONS {
            return;
        }
        let mut loads = vec![JobLoad::default(); problem.capacities.len()];
        let mut gpus = self.gpus.clone();
        let mut kinds: Vec<&RankKind> = problem.kinds.iter().collect();
        kinds.sort_by_key(|kind| std::cmp::Reverse(kind.each));
        for kind in kinds {
            for &rank in &kind.ranks {
                gpus[rank] = linked_set(problem, kind, &loads, Vec::new());
                gpus[rank].iter().for_each(|gpu| loads[gpu.0] = loads[gpu.0].with(1, kind.need));
            }
        }
        self.consider(&gpus);
    }

    /// How many different choices there are, unless they are too many to try.
    fn count_choices(&self) -> Option<usize> {
        self.peers.iter().try_fold(1, |count: usize, Peers { kind, ranks }| {
            let sets = few_combinations(kind.usable.len(), kind.each)?;
            let choices = few_combinations(sets + ranks.len() - 1, ranks.len())?;
            Some(count * choices).filter(|&count| count <= MOST_CHOICES)
        })
    }

    fn try_all(&mut self) {
        self.limit = self.judge.work + SEARCH_BUDGET;
        let sets: Vec<_> =
            self.peers.iter().map(|peers| subsets(&peers.kind.usable, peers.kind.each)).collect();
        // For each group of peers, the sets of its ranks, in order. It counts like an odometer.
        let mut picks: Vec<Vec<usize>> =
            self.peers.iter().map(|peers| vec![0; peers.ranks.len()]).collect();
        let mut gpus = self.gpus.clone();
        while self.has_time() {
            for ((peers, picks), sets) in self.peers.iter().zip(&picks).zip(&sets) {
                peers
                    .ranks
                    .iter()
                    .zip(picks)
                    .for_each(|(&rank, &pick)| gpus[rank].clone_from(&sets[pick]));
            }
            self.consider(&gpus);
            if !picks.iter_mut().zip(&sets).any(|(picks, sets)| advance(picks, sets.len())) {
                return;
            }
        }
    }
}

fn replaced(set: &[GpuIndex], slot: usize, gpu: GpuIndex) -> Vec<GpuIndex> {
    let mut set = set.to_vec();
    set[slot] = gpu;
    set
}

/// Completes a rank's set of GPUs, each time with the one that costs least beside the others.
fn linked_set(
    problem: &Problem,
    kind: &RankKind,
    loads: &[JobLoad],
    mut set: Vec<GpuIndex>,
) -> Vec<GpuIndex> {
    while set.len() < kind.each {
        let cost = |gpu: &GpuIndex| {
            let links = problem.links.to_set(gpu.0, &set);
            problem.last_rank(gpu.0, loads[gpu.0].with(1, kind.need), kind.need)
                + problem.order.cost(Rule::RankFabric, -links.fabric)
                + problem.order.cost(Rule::RankPcie, -links.pcie)
        };
        let others = kind.usable.iter().copied().map(GpuIndex).filter(|gpu| !set.contains(gpu));
        set.extend(others.min_by_key(cost));
    }
    set.sort_unstable();
    set
}

/// The number of ways to choose `k` of `n`, unless that is more than [`MOST_CHOICES`].
fn few_combinations(n: usize, k: usize) -> Option<usize> {
    (0..k.min(n - k)).try_fold(1, |count, i| {
        Some(count * (n - i) / (i + 1)).filter(|&count| count <= MOST_CHOICES)
    })
}

fn subsets(gpus: &[usize], size: usize) -> Vec<Vec<GpuIndex>> {
    // A subset is how many GPUs are skipped before each of its members.
    let (mut skipped, mut all) = (vec![0; size], Vec::new());
    loop {
        all.push(
            skipped.iter().enumerate().map(|(i, skipped)| GpuIndex(gpus[i + skipped])).collect(),
        );
        if !advance(&mut skipped, gpus.len() - size + 1) {
            return all;
        }
    }
}

/// Steps to the next list of numbers below `limit` that never falls. After the last it starts
/// again, and returns false.
fn advance(numbers: &mut [usize], limit: usize) -> bool {
    let Some(place) = numbers.iter().rposition(|&number| number + 1 < limit) else {
        numbers.fill(0);
        return false;
    };
    let next = numbers[place] + 1;
    numbers[place..].fill(next);
    true
}
