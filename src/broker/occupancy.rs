//! Who is on each GPU, and what that means for a job that wants to start.

use std::cmp::Reverse;
use std::time::SystemTime;

use super::barrier::{Barrier, Blocker};
use super::claim::{Claim, ClaimedJob};
use super::demand::Demand;
use super::users::{Occupant, Users};
use crate::node::{GpuIndex, Node};
use crate::plan::{Claimed, Neighbours};
use crate::sys::process::{self, ProcessId};
use crate::units::Mib;

/// The jobs and processes on a node's GPUs.
pub struct Occupancy<'a> {
    /// The node.
    pub node: &'a Node,
    users: &'a Users,
    jobs: &'a [ClaimedJob],
    /// By GPU.
    tenants: Vec<Vec<Tenant<'a>>>,
}

/// One job on one GPU.
struct Tenant<'a> {
    job: &'a ClaimedJob,
    /// Its claims there. There is at least one.
    claims: Vec<ClaimOnGpu<'a>>,
    /// Whether another job on the GPU runs inside it. It is then not counted besides that one.
    is_enclosing: bool,
}

/// One rank's claim on one GPU.
#[derive(Clone, Copy)]
struct ClaimOnGpu<'a> {
    claim: &'a Claim,
    /// What the driver shows it to use.
    used: Option<Mib>,
    /// What it has asked for, and has neither taken nor passed on to a job inside it.
    untaken: Mib,
}

impl<'a> ClaimOnGpu<'a> {
    fn new(claim: &'a Claim, used: Option<Mib>) -> ClaimOnGpu<'a> {
        let (need, taken) = (claim.need_mib.unwrap_or_default(), used.unwrap_or_default());
        ClaimOnGpu { claim, used, untaken: Mib(need.0.saturating_sub(taken.0)) }
    }
}

impl Tenant<'_> {
    /// A job is known by its first rank, whichever GPU that has.
    fn blocker(&self) -> Blocker {
        Blocker { pid: self.job.claims[0].process.pid, uid: Some(self.job.uid) }
    }

    fn has_any_of(&self, processes: &[ProcessId]) -> bool {
        self.claims.iter().any(|held| processes.contains(&held.claim.process))
    }

    /// The memory that it has taken or will take.
    fn memory(&self) -> Mib {
        sum(self.claims.iter().map(|held| held.claim.need_mib.max(held.used).unwrap_or_default()))
    }
}

fn sum(sizes: impl IntoIterator<Item = Mib>) -> Mib {
    Mib::sum(sizes).unwrap_or_default()
}

/// What a job would find on one GPU.
#[derive(Clone, Copy, Debug)]
pub struct Prospect {
    /// What keeps it off, whatever memory it needs.
    pub barrier: Option<Barrier>,
    /// How many jobs or processes must end to lift that.
    pub must_end: usize,
    /// Whether it is busier than the job allows, whatever else is in the way.
    pub is_too_busy: bool,
    /// The memory that is free and that nobody has claimed.
    pub free: Option<Mib>,
}

impl<'a> Occupancy<'a> {
    /// Sorts the jobs by GPU.
    pub fn new(node: &'a Node, users: &'a Users, jobs: &'a [ClaimedJob]) -> Occupancy<'a> {
        let on_gpu = |gpu: GpuIndex| {
            let mut tenants = Vec::new();
            for job in jobs {
                let there = job.claims.iter().filter(|claim| claim.is_on(node.gpu(gpu)));
                let claims: Vec<_> =
                    there.map(|claim| ClaimOnGpu::new(claim, users.used(gpu, claim))).collect();
                if !claims.is_empty() {
                    tenants.push(Tenant { job, claims, is_enclosing: false });
                }
            }
            nest(&mut tenants);
            tenants
        };
        Occupancy { node, users, jobs, tenants: node.gpu_indices().map(on_gpu).collect() }
    }

    /// Sums the claims up for the planner. A job divides up the claims that it is `within`, and does
    /// not compete with them. Unless it `honors` all others, only this user's can refuse it.
    pub fn neighbours(&self, within: &[ProcessId], honors: bool) -> Neighbours {
        let is_rival = |claim: &Claim| !within.contains(&claim.process);
        let on_gpu = |tenants: &Vec<Tenant>| {
            let mut claimed = Claimed::default();
            for Tenant { job, claims, .. } in tenants {
                for &ClaimOnGpu { claim, used, untaken } in
                    claims.iter().filter(|held| is_rival(held.claim))
                {
                    let is_own = claim.can_be_seen() && job.uid == crate::sys::uid();
                    let (ranks, reserved) = if honors || is_own {
                        (&mut claimed.own_ranks, &mut claimed.own_reserved)
                    } else {
                        (&mut claimed.other_ranks, &mut claimed.other_reserved)
                    };
                    *ranks += 1;
                    *reserved = sum([*reserved, untaken]);
                    claimed.pending += usize::from(used.is_none());
                }
            }
            claimed
        };
        let claims = self.jobs.iter().flat_map(|job| &job.claims).filter(|claim| is_rival(claim));
        Neighbours {
            gpus: self.tenants.iter().map(on_gpu).collect(),
            cpus: claims.filter_map(|claim| claim.cpus.clone()).collect(),
        }
    }

    /// Whether on this GPU `later` is inside a claim that `earlier` is not. It then need not queue
    /// behind `earlier`, which may be waiting for that very claim to end.
    pub fn lets_pass(&self, gpu: GpuIndex, later: &Demand, earlier: &Demand) -> bool {
        let encloses_only_later = |tenant: &Tenant| {
            tenant.has_any_of(&later.within) && !tenant.has_any_of(&earlier.within)
        };
        !later.within.is_empty() && self.tenants[gpu.0].iter().any(encloses_only_later)
    }

    /// What a job would find on a GPU. With `until`, as if the jobs that came after that had ended.
    pub fn prospect(&self, gpu: GpuIndex, demand: &Demand, until: Option<SystemTime>) -> Prospect {
        let has_ended = |tenant: &Tenant| until.is_some_and(|time| tenant.job.since > time);
        let mut free = self.node.gpu(gpu).free;
        let mut claimed = Mib(0);
        for tenant in &self.tenants[gpu.0] {
            for &ClaimOnGpu { claim, used, untaken } in &tenant.claims {
                if has_ended(tenant) {
                    free = free.map(|free| sum([free, used.unwrap_or_default()]));
                } else if !demand.within.contains(&claim.process) {
                    claimed = sum([claimed, untaken]);
                }
            }
        }
        let free = free.map(|free| Mib(free.0.saturating_sub(claimed.0)));

        let rivals = || self.rivals(gpu, demand).filter(|tenant| !has_ended(tenant));
        let jobs = rivals().filter(|tenant| !tenant.is_enclosing).count();
        let excess = |limit: Option<usize>| limit.map_or(0, |most| (jobs + 1).saturating_sub(most));
        let strictest =
            rivals().min_by_key(|rival| rival.job.terms.jobs_per_gpu.unwrap_or(usize::MAX));
        let their_limit = strictest.and_then(|rival| rival.job.terms.jobs_per_gpu);
        let over_theirs = excess(their_limit);
        let over_own = excess(demand.limits.jobs_per_gpu);
        let strangers =
            if demand.limits.exclusive { self.strangers(gpu, demand) } else { Vec::new() };
        let busy = self.node.gpu(gpu).busy.unwrap_or(0);
        let is_too_busy = demand.limits.max_busy.is_some_and(|most| busy > most);

        let barrier = if over_theirs > 0 {
            strictest.zip(their_limit).map(|(rival, most)| Barrier::Reserved(rival.blocker(), most))
        } else if over_own > 0 {
            Some(Barrier::InUse(rivals().min_by_key(|rival| rival.job.since).map(Tenant::blocker)))
        } else if let Some(&stranger) = strangers.first() {
            Some(Barrier::InUse(stranger))
        } else if is_too_busy {
            Some(Barrier::Busy(busy))
        } else {
            None
        };
        let must_end = (over_theirs.max(over_own) + strangers.len()).max(barrier.iter().len());
        Prospect { barrier, must_end, is_too_busy, free }
    }

    /// A GPU's free memory, less all that jobs have claimed and not taken yet.
    pub fn unclaimed_memory(&self, gpu: GpuIndex) -> Option<Mib> {
        self.prospect(gpu, &Demand::default(), None).free
    }

    /// Who has the most of a GPU's memory.
    pub fn memory_barrier(&self, gpu: GpuIndex, demand: &Demand) -> Barrier {
        let claimed = self.rivals(gpu, demand).map(|rival| {
            let has_asked = rival.claims.iter().any(|held| held.claim.need_mib.is_some());
            let kind = if has_asked { Barrier::MemoryClaimed } else { Barrier::MemoryUsed };
            (rival.memory(), kind(rival.blocker(), rival.memory()))
        });
        let unclaimed = self.users_besides_rivals(gpu, demand);
        let used = unclaimed.map(|user| (user.used, Barrier::MemoryUsed(user.blocker, user.used)));
        match claimed.chain(used).max_by_key(|(size, _)| *size) {
            Some((size, barrier)) if size > Mib(0) => barrier,
            _ => Barrier::MemoryShort(self.node.gpu(gpu).free.unwrap_or_default()),
        }
    }

    /// The jobs on a GPU, but for those that the job is inside.
    fn rivals(&self, gpu: GpuIndex, demand: &Demand) -> impl Iterator<Item = &Tenant<'a>> {
        self.tenants[gpu.0].iter().filter(|tenant| !tenant.has_any_of(&demand.within))
    }

    /// The processes on a GPU that belong to no rival. The job's own may be among them.
    fn users_besides_rivals(
        &self,
        gpu: GpuIndex,
        demand: &Demand,
    ) -> impl Iterator<Item = &Occupant> {
        self.users.on(gpu).iter().filter(move |user| {
            !self.rivals(gpu, demand).any(|rival| rival.has_any_of(&user.lineage))
        })
    }

    /// Who computes on a GPU without a claim. `None` stands for a process that the driver does not list.
    fn strangers(&self, gpu: GpuIndex, demand: &Demand) -> Vec<Option<Blocker>> {
        let card = self.node.gpu(gpu);
        if card.processes.is_empty() {
            // In a container the driver may leave out the processes of other containers.
            let may_be_hidden = !process::in_first_namespace() && card.free < card.when_idle().free;
            return if card.has_process() || may_be_hidden { vec![None] } else { Vec::new() };
        }
        let is_own =
            |process: &ProcessId| *process == demand.process || demand.within.contains(process);
        let computing = (self.users_besides_rivals(gpu, demand))
            .filter(|user| !user.is_server && !user.lineage.first().is_some_and(is_own));
        computing.map(|user| Some(user.blocker)).collect()
    }
}

/// Marks the jobs that others run inside, and takes those others' memory out of their claims.
fn nest(tenants: &mut [Tenant]) {
    let mut innermost_first: Vec<usize> =
        (0..tenants.len()).filter(|&i| !tenants[i].job.terms.within.is_empty()).collect();
    innermost_first.sort_by_key(|&i| Reverse(tenants[i].job.terms.within.len()));
    for inner in innermost_first {
        let within = &tenants[inner].job.terms.within;
        let passed_on = sum(tenants[inner].claims.iter().map(|held| held.untaken));
        for (_, outer) in tenants.iter_mut().enumerate().filter(|(i, _)| *i != inner) {
            if let Some(held) =
                outer.claims.iter_mut().find(|held| within.contains(&held.claim.process))
            {
                held.untaken = Mib(held.untaken.0.saturating_sub(passed_on.0));
                outer.is_enclosing = true;
            }
        }
    }
}
