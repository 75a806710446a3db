//! The line of waiting jobs. In order of arrival, each collects the GPUs that it needs from those
//! that the earlier ones have left. Every job works this out alike, from the tickets.
//!
//! A waiter collects the GPUs that are nearest to having room for it. No later job starts on those,
//! so they only get nearer, and every waiter has its turn.

use std::time::SystemTime;

use super::barrier::{Barrier, MOST_NAMED, describe_awaited, named};
use super::demand::{Demand, Want};
use super::occupancy::{Occupancy, Prospect};
use super::ticket::Waiter;
use crate::node::GpuIndex;
use crate::plan::{memory_for, room_for};
use crate::units::ordinal;

/// The waiters so far, with their GPUs.
pub struct Line<'a> {
    occupancy: &'a Occupancy<'a>,
    /// Those that have collected a GPU.
    collectors: Vec<(Waiter, Headway)>,
}

/// How near a job is to starting.
#[derive(Clone, Debug, Default)]
pub struct Headway {
    /// The GPUs that it has collected and that have room for it.
    pub has: Vec<GpuIndex>,
    /// The others that it needs, each with what is in the way.
    pub awaited: Vec<(GpuIndex, Barrier)>,
    /// Whether enough GPUs are open to it. How their memory is shared out is for the planner.
    pub has_enough_gpus: bool,
    /// Whether it has the memory too.
    pub fits: bool,
    /// Whether an earlier waiter fits as well, and so is to start first.
    pub gives_way: bool,
}

/// A GPU that a job may use.
struct GpuOffer {
    gpu: GpuIndex,
    prospect: Prospect,
    /// How many of the job's ranks it has room for now.
    room: usize,
    /// The same once it is idle.
    capacity: usize,
}

impl Headway {
    /// Whether it is the job's turn.
    pub fn may_start(&self) -> bool {
        self.fits && !self.gives_way
    }

    /// The GPUs that it has collected and that have no room for it yet.
    pub fn awaited_gpus(&self) -> impl Iterator<Item = GpuIndex> {
        let own =
            self.awaited.iter().filter(|(_, barrier)| !matches!(barrier, Barrier::Collected(_)));
        own.map(|(gpu, _)| *gpu)
    }

    /// Whether it has collected this GPU.
    pub fn collects(&self, gpu: GpuIndex) -> bool {
        self.has.contains(&gpu) || self.awaited_gpus().any(|awaited| awaited == gpu)
    }

    /// `has GPUs 4,5; waiting for pid 812 of bob on GPU 6`, with at most so many blockers.
    pub fn progress(&self, most_named: usize) -> Vec<String> {
        let mut parts = Vec::new();
        if !self.has.is_empty() {
            parts.push(format!("has {}", named(&self.has)));
        }
        if !self.awaited.is_empty() {
            parts.push(format!("waiting {}", describe_awaited(&self.awaited, most_named)));
        }
        parts
    }

    /// The same with its place, counted from 1.
    pub fn describe(&self, place: usize) -> String {
        [vec![format!("{} in line", ordinal(place))], self.progress(MOST_NAMED)].concat().join("; ")
    }
}

impl<'a> Line<'a> {
    /// A line with nobody in it.
    pub fn new(occupancy: &'a Occupancy<'a>) -> Line<'a> {
        Line { occupancy, collectors: Vec::new() }
    }

    /// Puts a waiter at the end.
    pub fn add(&mut self, waiter: &Waiter) -> Headway {
        let headway = self.headway(&waiter.ticket.demand, waiter.arrived);
        if self.occupancy.node.gpu_indices().any(|gpu| headway.collects(gpu)) {
            self.collectors.push((waiter.clone(), headway.clone()));
        }
        headway
    }

    /// Whether the line has left no GPU for a job, or for any other inside the same claims.
    pub fn has_all_gpus(&self, demand: &Demand) -> bool {
        self.occupancy.node.gpu_indices().all(|gpu| self.collector(gpu, demand).is_some())
    }

    /// What keeps a job at the end of the line off a GPU, whatever memory it needs.
    pub fn barrier(&self, gpu: GpuIndex, demand: &Demand) -> Option<Barrier> {
        let collected = || Some(Barrier::Collected(self.collector(gpu, demand)?.blocker()));
        self.occupancy.prospect(gpu, demand, None).barrier.or_else(collected)
    }

    fn collector(&self, gpu: GpuIndex, demand: &Demand) -> Option<&Waiter> {
        let mut collectors = self.collectors.iter().filter(|(_, headway)| headway.collects(gpu));
        let is_ahead =
            |waiter: &Waiter| !self.occupancy.lets_pass(gpu, demand, &waiter.ticket.demand);
        collectors.rfind(|(waiter, _)| is_ahead(waiter)).map(|(waiter, _)| waiter)
    }

    /// How a job would stand at the end of the line.
    pub fn headway(&self, demand: &Demand, arrived: SystemTime) -> Headway {
        let mut headway = Headway { has_enough_gpus: true, fits: true, ..Headway::default() };
        for want in &demand.wants {
            self.collect(demand, want, arrived, &mut headway);
        }
        headway.has.sort_unstable();
        headway.has.dedup();
        headway.awaited.sort_by_key(|(gpu, _)| *gpu);
        headway.awaited.dedup_by_key(|(gpu, _)| *gpu);
        headway
    }

    fn collect(&self, demand: &Demand, want: &Want, arrived: SystemTime, headway: &mut Headway) {
        let node = self.occupancy.node;
        let is_wanted =
            |gpu: &GpuIndex| node.gpu(*gpu).key().is_some_and(|key| want.gpus.contains(&key));
        let (mut offers, mut taken) = (Vec::new(), Vec::new());
        for gpu in node.gpu_indices().filter(is_wanted) {
            match self.collector(gpu, demand) {
                Some(earlier) => taken.push((gpu, earlier)),
                None => offers.push(self.offer(gpu, demand, want)),
            }
        }
        let is_ready = |earlier: &Waiter| {
            self.collectors.iter().any(|(waiter, its)| waiter.name == earlier.name && its.fits)
        };
        headway.gives_way |= taken.iter().any(|(_, earlier)| is_ready(earlier));

        let open = || offers.iter().filter(|offer| offer.prospect.barrier.is_none());
        let has_enough_gpus = open().count() >= want.spread
            && open().filter(|offer| offer.room > 0).count() >= want.at_least;
        let room = open().map(|offer| offer.room).fold(0, usize::saturating_add);
        let fits = has_enough_gpus && room >= want.uses;
        headway.has_enough_gpus &= has_enough_gpus;
        headway.fits &= fits;

        // A job that was there before the waiter may be a long one, so its GPU is a last choice.
        let lack = |offer: &GpuOffer, prospect| self.lack(offer.gpu, prospect, want);
        offers.sort_by_cached_key(|offer| {
            let among_older = self.occupancy.prospect(offer.gpu, demand, Some(arrived));
            let card = node.gpu(offer.gpu);
            let is_new = !card.key().is_some_and(|key| demand.collected.contains(&key));
            let excess_load = if offer.prospect.is_too_busy { card.busy } else { None };
            (lack(offer, among_older) != (0, 0), lack(offer, offer.prospect), is_new, excess_load)
        });
        let (mut count, mut capacity) = (0, 0usize);
        for offer in &offers {
            if count >= want.spread && capacity >= want.uses {
                break;
            }
            (count, capacity) = (count + 1, capacity.saturating_add(offer.capacity));
            if let Some(barrier) = offer.prospect.barrier {
                headway.awaited.push((offer.gpu, barrier));
            } else if fits || lack(offer, offer.prospect) == (0, 0) {
                headway.has.push(offer.gpu);
            } else {
                let barrier = self.occupancy.memory_barrier(offer.gpu, demand);
                headway.awaited.push((offer.gpu, barrier));
            }
        }
        let missing = want.spread.saturating_sub(count).max(usize::from(capacity < want.uses));
        if let Some((gpu, nearest)) = taken.iter().max_by_key(|(_, earlier)| earlier.arrived)
            && missing > 0
        {
            headway.awaited.push((*gpu, Barrier::Collected(nearest.blocker())));
        }
    }

    fn offer(&self, gpu: GpuIndex, demand: &Demand, want: &Want) -> GpuOffer {
        let card = self.occupancy.node.gpu(gpu);
        // Unknown memory is taken to be enough, as by the planner.
        let ranks_in = |free: Option<_>| {
            free.map_or(usize::MAX, |free| room_for(free, want.need_mib, card.total))
                .min(want.ranks)
        };
        let prospect = self.occupancy.prospect(gpu, demand, None);
        let capacity = ranks_in(card.when_idle().free);
        GpuOffer { gpu, prospect, room: ranks_in(prospect.free), capacity }
    }

    /// How far a GPU is from taking its even share of the ranks: in jobs that must end, and in MiB.
    fn lack(&self, gpu: GpuIndex, prospect: Prospect, want: &Want) -> (usize, u64) {
        let share = want.uses.div_ceil(want.spread.max(1));
        let needed = memory_for(share, want.need_mib, self.occupancy.node.gpu(gpu).total);
        (prospect.must_end, prospect.free.map_or(0, |free| needed.0.saturating_sub(free.0)))
    }
}
