//! The ranks' adapters: which ones their own variables leave to the planner, and with `--nic` the
//! variables that make their libraries follow the plan.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::node::{Fabric, Nic, Node, Ordinal};
use crate::plan::{Assignment, one_network};
use crate::protocol::{RankPlacement, RankRequest};
use crate::site::Job;
use crate::site::network::{
    LeftAlone, NetworkSettings, NetworkUse, NicRank, NicVariable, cray_variables,
    fails_numa_policy, libfabric_variable, nccl_variable, ucx_variable,
};

/// The adapters that any rank's variables rule out, by their places in the node's list.
pub fn excluded_nics(node: &Node, requests: &[RankRequest]) -> Vec<usize> {
    if node.nics.is_empty() {
        return Vec::new();
    }
    let settings = distinct_settings(requests);
    let is_excluded =
        |&nic: &usize| settings.iter().any(|own| own.against(&node.nics[nic]).next().is_some());
    (0..node.nics.len()).filter(is_excluded).collect()
}

fn distinct_settings(requests: &[RankRequest]) -> BTreeSet<&NetworkSettings> {
    requests.chunk_by(|a, b| a.network == b.network).map(|alike| &alike[0].network).collect()
}

/// Adds the variables of `--nic` to the placements, and returns what the user should know.
pub fn settle(
    job: &Job,
    node: &Node,
    requests: &[RankRequest],
    assignments: &[Assignment],
    placements: &mut BTreeMap<usize, RankPlacement>,
) -> Vec<String> {
    let mut warnings = Vec::from_iter(numa_policy_warning(job, node, requests, assignments));
    if !requests.iter().any(|request| request.settings.nic) {
        return warnings;
    }
    let excluded = excluded_nics(node, requests);
    let network = one_network(node, &excluded);
    let network: Vec<&Nic> = network.into_iter().map(|nic| &node.nics[nic]).collect();
    let Some(first) = network.first() else {
        warnings.push(format!("--nic: {}", why_none(node, requests)));
        return warnings;
    };
    let rank = |(i, request): (usize, &'_ RankRequest)| NicRank {
        local_rank: request.local_rank,
        settings: &requests[i].network,
        nics: assignments[i].nics.iter().map(|&nic| &node.nics[nic]).collect(),
        has_device_zero: placements[&request.local_rank].exposure.devices.first()
            == Some(&Ordinal(0)),
    };
    let ranks = requests.iter().enumerate().map(rank).collect();
    let choices = NodeNetwork { job, node, requests, ranks }.choose(first.fabric);

    let mut notes = BTreeSet::new();
    for (request, choice) in requests.iter().zip(choices).filter(|(own, _)| own.settings.nic) {
        notes.extend(choice.left_alone.map(|LeftAlone(cause)| cause));
        if let Some(placement) = placements.get_mut(&request.local_rank) {
            let pair = |variable: NicVariable| (variable.name.to_owned(), variable.value);
            placement.network = choice.variables.into_iter().map(pair).collect();
        }
    }
    let notes = guess(node, &excluded, &network).into_iter().chain(notes);
    warnings.extend(notes.map(|note| format!("--nic: {note}")));
    warnings
}

/// What one rank's libraries are told.
#[derive(Clone, Default)]
struct LibraryChoice {
    variables: Vec<NicVariable>,
    left_alone: Option<LeftAlone>,
}

impl LibraryChoice {
    fn of(result: Result<impl IntoIterator<Item = NicVariable>, LeftAlone>) -> LibraryChoice {
        match result {
            Ok(all) => LibraryChoice { variables: all.into_iter().collect(), left_alone: None },
            Err(cause) => LibraryChoice { variables: Vec::new(), left_alone: Some(cause) },
        }
    }
}

/// The ranks of a node, which all have adapters on one fabric.
struct NodeNetwork<'a> {
    job: &'a Job,
    node: &'a Node,
    requests: &'a [RankRequest],
    /// In the order of the requests.
    ranks: Vec<NicRank<'a>>,
}

impl NodeNetwork<'_> {
    /// One choice for each rank.
    fn choose(&self, fabric: Option<Fabric>) -> Vec<LibraryChoice> {
        match fabric {
            None | Some(Fabric::InfiniBand | Fabric::Ethernet) => self.on_verbs(fabric),
            Some(fabric @ (Fabric::Slingshot | Fabric::Efa)) => self.on_libfabric(fabric),
            Some(fabric @ (Fabric::OmniPath | Fabric::Other)) => {
                self.for_all(Err(LeftAlone(format!(
                    "gpurun sets no variable for {fabric}; the rank's adapter is in GPURUN_NIC"
                ))))
            }
        }
    }

    fn for_all(&self, result: Result<Vec<NicVariable>, LeftAlone>) -> Vec<LibraryChoice> {
        vec![LibraryChoice::of(result); self.ranks.len()]
    }

    /// Whether a variable that the ranks must agree on would reach them all.
    fn all_take_part(&self) -> bool {
        self.requests.iter().all(|request| request.settings.nic)
    }

    fn on_verbs(&self, fabric: Option<Fabric>) -> Vec<LibraryChoice> {
        let (nics, settings) = (&self.node.nics, distinct_settings(self.requests));
        let nccl = match fabric {
            Some(fabric) if self.all_take_part() => {
                nccl_variable(fabric, nics, settings.into_iter())
            }
            _ => None,
        };
        let choose = |rank| {
            let mut choice = LibraryChoice::of(ucx_variable(rank, nics).map(Some));
            choice.variables.extend(nccl.clone());
            choice
        };
        self.ranks.iter().map(choose).collect()
    }

    fn on_libfabric(&self, fabric: Fabric) -> Vec<LibraryChoice> {
        let Job { env, command, identity, .. } = self.job;
        let key = |i: usize| (&self.requests[i].program, self.requests[i].settings.mpi);
        let mut programs = BTreeMap::new();
        for i in 0..self.ranks.len() {
            programs.entry(key(i)).or_insert_with_key(|(program, mpi)| {
                NetworkUse::of(
                    env,
                    Path::new(program.as_deref().unwrap_or_default()),
                    command,
                    *mpi,
                )
            });
        }
        // Other libraries ignore Cray's variables, while hiding adapters could upset Cray MPICH.
        if fabric == Fabric::Slingshot && !programs.values().all(|program| program.has_other_mpi) {
            if !self.all_take_part() {
                let cause = "Cray MPICH needs one policy for all ranks; give all of them --nic";
                return self.for_all(Err(LeftAlone(cause.into())));
            }
            let present = self.requests.iter().filter(|request| !request.is_absent).count();
            let is_whole_job = !identity.may_exceed(present);
            return self.for_all(cray_variables(&self.ranks, &self.node.nics, is_whole_job));
        }
        let choose = |(i, rank)| {
            LibraryChoice::of(libfabric_variable(fabric, rank, &programs[&key(i)]).map(Some))
        };
        self.ranks.iter().enumerate().map(choose).collect()
    }
}

fn why_none(node: &Node, requests: &[RankRequest]) -> String {
    let settings = distinct_settings(requests);
    let mut variables = BTreeSet::new();
    for nic in node.nics.iter().filter(|nic| nic.works()) {
        variables.extend(settings.iter().flat_map(|own| own.against(nic)));
    }
    if variables.is_empty() {
        return "the node has no working RDMA adapter, so UCX and NCCL choose for themselves"
            .into();
    }
    let variables = Vec::from_iter(variables).join(" and ");
    format!("no working adapter is allowed for all ranks by {variables}, so gpurun changes nothing")
}

/// What the choice of `network` rests on that the node does not tell.
fn guess(node: &Node, excluded: &[usize], network: &[&Nic]) -> Option<String> {
    let fabric = network[0].fabric;
    let is_left_out = |(i, nic): &(usize, &Nic)| {
        nic.works() && nic.fabric == fabric && !excluded.contains(i) && !network.contains(nic)
    };
    let left_out = node.nics.iter().enumerate().filter(is_left_out);
    let left_out: Vec<&str> = left_out.map(|(_, nic)| nic.name.as_str()).collect();
    if !left_out.is_empty() {
        return Some(format!(
            "no rank gets {}, whose speed or subnet suggests another network than that of {}",
            left_out.join(","),
            network[0].name
        ));
    }
    if fabric.is_none() && network.len() > 1 {
        let fix = "save the node with gpurun topo --save";
        return Some(format!(
            "the adapters' fabric is unknown, so they are taken to share one; {fix}"
        ));
    }
    let Nic { name, named_after: Some(source), .. } = network[0] else { return None };
    Some(format!("the node file lacks Slingshot's device names, so {source} is taken to be {name}"))
}

/// This holds without `--nic` too, since it is gpurun that chose the CPUs.
fn numa_policy_warning(
    job: &Job,
    node: &Node,
    requests: &[RankRequest],
    assignments: &[Assignment],
) -> Option<String> {
    let has_slingshot = node.nics.iter().any(|nic| nic.fabric == Some(Fabric::Slingshot));
    // On one node, Cray MPICH opens no adapter.
    if !has_slingshot || !job.identity.may_exceed(job.identity.local_size) {
        return None;
    }
    let numa_nodes = node.cpus_by(|core| core.numa);
    let spans = |assignment: &Assignment| {
        numa_nodes.iter().filter(|(_, cpus)| assignment.cpus.intersects(cpus)).count() > 1
    };
    let mut spanning = requests.iter().zip(assignments).filter(|(_, assignment)| spans(assignment));
    spanning.find_map(|(request, _)| fails_numa_policy(&request.network))
}
