//! Short ways to plan a job, and to say what came of it.

use gpurun::internal::node::{GpuIndex, Node, file};
use gpurun::internal::plan::{
    Bind, Neighbours, Plan, PlanError, Policy, RankNeeds, RankResources, plan,
};

/// A job that a test may change before it is planned.
#[derive(Clone, Debug)]
pub struct PlannerJob {
    pub ranks: Vec<RankResources>,
    pub policy: Policy,
    pub neighbours: Neighbours,
}

impl PlannerJob {
    pub fn anywhere(node: &Node, count: usize) -> PlannerJob {
        let ranks = vec![RankResources::anywhere(node); count];
        PlannerJob { ranks, policy: Policy::default(), neighbours: Neighbours::default() }
    }

    /// Changes what every rank asks for.
    pub fn each(&mut self, change: impl Fn(&mut RankNeeds)) {
        self.some(0..self.ranks.len(), change);
    }

    pub fn some(&mut self, ranks: std::ops::Range<usize>, change: impl Fn(&mut RankNeeds)) {
        self.ranks[ranks].iter_mut().for_each(|rank| change(&mut rank.needs));
    }

    pub fn pin(&mut self, masks: &[&str]) {
        (self.policy.bind, self.policy.has_launcher) = (Bind::Narrow, true);
        self.ranks.iter_mut().zip(masks).for_each(|(rank, mask)| rank.cpus = mask.parse().unwrap());
    }

    pub fn plan(&self, node: &Node) -> Result<Plan, PlanError> {
        plan(node, &self.ranks, &self.policy, &self.neighbours)
    }
}

pub fn node(text: &str) -> Node {
    file::parse(text).unwrap()
}

pub fn reference() -> Node {
    node(include_str!("../../../examples/reference-node.toml"))
}

/// A node of `tests/fixtures/nodes`.
pub fn fixture(name: &str) -> Node {
    file::load(&crate::support::repo(&format!("tests/fixtures/nodes/{name}.toml"))).unwrap()
}

pub fn dealt(node: &Node, count: usize, change: impl FnOnce(&mut PlannerJob)) -> Plan {
    let mut job = PlannerJob::anywhere(node, count);
    change(&mut job);
    job.plan(node).unwrap()
}

pub fn pinned(node: &Node, masks: &[&str], change: impl FnOnce(&mut PlannerJob)) -> Plan {
    dealt(node, masks.len(), |job| {
        job.pin(masks);
        change(job);
    })
}

/// The assignments as `GPUS:CPUS`, separated by spaces.
pub fn assignments(plan: &Plan) -> String {
    let gpus =
        |gpus: &[GpuIndex]| gpus.iter().map(ToString::to_string).collect::<Vec<_>>().join("+");
    let each = plan
        .assignments
        .iter()
        .map(|assignment| format!("{}:{}", gpus(&assignment.gpus), assignment.cpus));
    each.collect::<Vec<_>>().join(" ")
}

/// The same without the CPUs.
pub fn gpus_of(plan: &Plan) -> String {
    let all = assignments(plan);
    all.split(' ').filter_map(|one| Some(one.split_once(':')?.0)).collect::<Vec<_>>().join(" ")
}

pub fn loads(plan: &Plan) -> Vec<usize> {
    let load = |gpu| {
        plan.assignments
            .iter()
            .filter(|assignment| assignment.gpus.contains(&GpuIndex(gpu)))
            .count()
    };
    (0..plan.verdicts.len()).map(load).collect()
}

pub fn warnings(plan: &Plan) -> String {
    plan.concerns.iter().map(|concern| format!("{concern}\n")).collect()
}
