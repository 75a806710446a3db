//! A job that has yet to be admitted, and how it would fare beside the node's other jobs.

use std::cell::OnceCell;
use std::time::SystemTime;

use super::planner_input::PlannerInput;
use super::{unknowns, wants};
use crate::broker::{
    Barrier, ClaimedJob, Demand, Headway, Limits, Line, Occupancy, Store, Terms, Users,
    enclosing_claims,
};
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::nvidia::mps::{self, MpsSource};
use crate::gpu::nvidia::shim;
use crate::node::{Gpu, GpuIndex, GpuKey, Node};
use crate::plan::{self, Access, Neighbours, Plan, PlanError, Policy, Prefer, RankResources};
use crate::protocol::{OuterPlacement, RankRequest, lone_token};
use crate::site::Job;
use crate::sys::process::ProcessId;

/// A job on a node, before the other jobs are taken into account.
pub struct Applicant<'a> {
    pub job: &'a Job,
    /// The leader's own request.
    pub own: &'a RankRequest,
    pub node_view: NodeView,
    pub input: PlannerInput,
    /// Where MPS could come from.
    pub mps: MpsSource,
    /// When the job asked, which is its place in line.
    pub arrived: SystemTime,
    /// The GPUs that it has collected while it waits.
    pub collected: Vec<GpuKey>,
    idle_plan: OnceCell<Result<Plan, PlanError>>,
}

/// How far a job looks along the line of waiters.
#[derive(Clone, Copy, PartialEq)]
pub enum Sight {
    /// At those before it.
    Ahead,
    /// At those behind it too, to wake any that can start.
    WholeLine,
}

/// The job beside the others, at one moment.
pub struct Contest {
    /// What the job is, to the others.
    pub demand: Demand,
    /// What the planner is told.
    pub ranks: Vec<RankResources>,
    pub policy: Policy,
    pub neighbours: Neighbours,
    /// By GPU, what keeps the job off it whatever memory it needs.
    pub barriers: Vec<Option<Barrier>>,
    /// By GPU, who has most of the memory.
    pub memory_blockers: Vec<Barrier>,
    /// How the job stands behind the earlier waiters.
    pub headway: Headway,
    /// The plan, if there is one now.
    pub plan: Result<Plan, PlanError>,
}

impl<'a> Applicant<'a> {
    pub fn new(
        job: &'a Job,
        own: &'a RankRequest,
        requests: &[RankRequest],
        mut node_view: NodeView,
        arrived: SystemTime,
    ) -> Result<Applicant<'a>, Fault> {
        if !node_view.is_saved() && !node_view.own().vendor.is_nvidia() {
            unknowns::allow_for(&mut node_view.node, requests);
        }
        let mut input = PlannerInput::new(job, &node_view, requests)?;
        if own.settings.driver.shim_from.is_some() {
            shim::require_nvidia("--shim-from", node_view.own().vendor)?;
        }
        let mps = mps::available(&job.env, node_view.own(), &own.settings)?;
        input.policy.mps = mps != MpsSource::Nowhere;
        input.policy.shares_server = mps == MpsSource::Existing;
        let (collected, idle_plan) = (Vec::new(), OnceCell::new());
        Ok(Applicant { job, own, node_view, input, mps, arrived, collected, idle_plan })
    }

    pub fn node(&self) -> &Node {
        &self.node_view.node
    }

    /// The processes on the node's GPUs.
    pub fn users(&self) -> Users {
        if self.node_view.is_saved() {
            Users::of_saved(self.node())
        } else {
            Users::of(self.node())
        }
    }

    /// A late rank's job has been admitted already, so its limits have been met.
    fn limits(&self) -> Limits {
        let settings = &self.own.settings;
        if self.own.reservation.is_some() {
            return Limits::default();
        }
        Limits {
            jobs_per_gpu: settings.most_jobs_per_gpu(),
            exclusive: settings.exclusive_gpu,
            max_busy: settings.max_busy,
        }
    }

    /// Whether the job starts only with as many GPUs as it would have on the idle node.
    pub fn insists_on_spread(&self) -> bool {
        self.own.settings.wait_for_gpu.is_some() || self.limits().jobs_per_gpu.is_some()
    }

    /// Whether everyone's claims and places in line bind the job.
    pub fn honors_claims(&self) -> bool {
        self.insists_on_spread() || self.own.settings.honor_claims
    }

    /// The plan that the job would get if nothing else ran.
    pub fn idle_plan(&self) -> &Result<Plan, PlanError> {
        self.idle_plan.get_or_init(|| {
            let gpus = self.node().gpus.iter().map(Gpu::when_idle).collect();
            let idle = Node { gpus, ..self.node().clone() };
            let policy = Policy { cpu_fallback: false, ..self.input.policy.clone() };
            plan::plan(&idle, &self.input.ranks, &policy, &Neighbours::default())
        })
    }

    /// Gives the node's GPUs their present load.
    pub fn update_gpus<T>(&mut self, update: impl FnOnce(&mut Vec<Gpu>) -> T) -> T {
        self.idle_plan.take();
        update(&mut self.node_view.node.gpus)
    }

    /// What the job's claims will say of it.
    pub fn terms(&self, contest: &Contest) -> Terms {
        Terms {
            jobs_per_gpu: self.own.settings.most_jobs_per_gpu(),
            within: contest.demand.within.clone(),
            launcher: self.job.identity.launcher_pid,
        }
    }

    fn demand(&self, within: Vec<ProcessId>) -> Demand {
        // NCCL fails when ranks share a GPU.
        let is_torch = self.own.settings.torch
            || self.job.identity.launcher.is_some_and(|launcher| launcher.device_is_local_rank);
        let mut wants = Vec::new();
        // A saved node may have nothing to name the GPUs by.
        let has_keys = self.node().gpus.iter().all(|gpu| gpu.key().is_some());
        if (self.insists_on_spread() || is_torch)
            && has_keys
            && let Ok(idle) = self.idle_plan()
        {
            let needs_every_gpu = is_torch || self.limits().jobs_per_gpu.is_some();
            wants = wants::of(self.node(), &self.input.ranks, idle, needs_every_gpu);
        }
        Demand {
            process: self.own.process,
            within,
            limits: self.limits(),
            wants,
            collected: self.collected.clone(),
        }
    }

    /// The ranks that came in time, if this is a late one.
    fn earlier_ranks(&self, jobs: &[ClaimedJob]) -> Vec<ProcessId> {
        let launcher = self.job.identity.launcher_pid;
        if self.own.reservation.is_none() || launcher.is_none() {
            return Vec::new();
        }
        let own_job = jobs.iter().filter(|job| job.terms.launcher == launcher);
        own_job.flat_map(|job| &job.claims).map(|claim| claim.process).collect()
    }

    /// Plans beside the jobs in `store`. Waiters whose turn it is are woken on the way.
    pub fn contest(&self, users: &Users, store: &mut Store, sight: Sight) -> Contest {
        let node = self.node();
        let jobs = store.jobs();
        let owner = OuterPlacement::read(&self.job.env).map(|outer| outer.owner);
        let enclosing = enclosing_claims(&jobs, |process| owner == Some(lone_token(process)));
        let occupancy = Occupancy::new(node, users, &jobs);
        let mut neighbours = occupancy.neighbours(&enclosing, self.honors_claims());
        let demand = self.demand([enclosing, self.earlier_ranks(&jobs)].concat());

        let mut line = Line::new(&occupancy);
        let mut waiters = store.waiters().peekable();
        let mut advance = |line: &mut Line, until: Option<SystemTime>| {
            while !line.has_all_gpus(&demand)
                && let Some(waiter) =
                    waiters.next_if(|waiter| until.is_none_or(|time| waiter.arrived < time))
            {
                let may_start = line.add(&waiter).may_start();
                if may_start && waiter.arrived != self.arrived && !self.job.preview {
                    store.wake(&waiter);
                }
            }
        };
        advance(&mut line, Some(self.arrived));
        let headway = line.headway(&demand, self.arrived);
        let barriers: Vec<_> = node.gpu_indices().map(|gpu| line.barrier(gpu, &demand)).collect();
        if sight == Sight::WholeLine {
            advance(&mut line, None);
        }

        for (index, claimed) in neighbours.gpus.iter_mut().enumerate() {
            let prospect = || occupancy.prospect(GpuIndex(index), &demand, None);
            claimed.access = match barriers[index] {
                None => Access::Open,
                Some(_) if self.honors_claims() || prospect().is_too_busy => Access::Closed,
                Some(_) if !headway.has_enough_gpus => Access::Open,
                Some(_) => Access::LastResort,
            };
        }
        let (mut ranks, mut policy) = (self.input.ranks.clone(), self.input.policy.clone());
        policy.packs = policy.prefer == Prefer::Balance
            && ranks.iter().all(|rank| rank.needs.gpu_mem.is_some() || !rank.needs.wants_gpu())
            && store.waiters().any(|waiter| waiter.arrived != self.arrived);
        if let Some(reservation) = &self.own.reservation {
            reservation.steer(node, &neighbours, &mut ranks[0], &mut policy);
        }
        let memory_blockers =
            node.gpu_indices().map(|gpu| occupancy.memory_barrier(gpu, &demand)).collect();
        let plan = plan::plan(node, &ranks, &policy, &neighbours);
        Contest { demand, ranks, policy, neighbours, barriers, memory_blockers, headway, plan }
    }

    /// Whether the job does not fit now, and would on the idle node.
    pub fn should_wait(&self, contest: &Contest) -> bool {
        let Ok(idle) = self.idle_plan() else { return false };
        let is_good = |plan: &Plan| !plan.is_on_cpu() && (!plan.is_tight() || idle.is_tight());
        let fits = contest.plan.as_ref().is_ok_and(is_good);
        !fits || !contest.headway.has_enough_gpus || contest.headway.gives_way
    }
}
