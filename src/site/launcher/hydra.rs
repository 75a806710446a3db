//! Hydra, the mpiexec of MPICH and its relatives.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsString;

use super::interface::{Launcher, Lineage, RankNumbers};
use super::pmi;
use crate::site::mpi::MpiFamily;
use crate::site::scheduler::slurm;
use crate::site::start::{HostRanks, Launch, Layout};
use crate::sys::Env;
use crate::sys::process::Process;

pub const LAUNCHER: Launcher = Launcher {
    key: "Hydra",
    commands: &["mpirun", "mpiexec"],
    is_process: |_, process| matches!(process.name.as_str(), "hydra_pmi_proxy" | "pmi_proxy"),
    local_rank_variable: "MPI_LOCALRANKID",
    read_numbers,
    launch_variables: &slurm::STEP_VARIABLES,
    launch_option: Some("--control-port"),
    serves: |_, mpi, _| mpi.family() == MpiFamily::Mpich,
    abort: pmi::abort,
    ..Launcher::USUAL
};

fn read_numbers(env: &Env, lineage: &Lineage) -> Option<RankNumbers> {
    let local_size = env.number("MPI_LOCALNRANKS")?;
    if uses_pmi_port(env, lineage.launcher) {
        return Some(RankNumbers { rank: env.number("PMI_ID"), size: None, local_size });
    }
    Some(RankNumbers { rank: env.number("PMI_RANK"), size: env.number("PMI_SIZE"), local_size })
}

/// With `-pmi-port`, Hydra gives `PMI_PORT` and `PMI_ID` in place of its usual variables. Either
/// set may also be left over from an outer launcher, and then the proxy has it too.
fn uses_pmi_port(env: &Env, proxy: Option<&Process>) -> bool {
    let Some(port) = env.text("PMI_PORT") else { return false };
    let is_stale = proxy.and_then(|proxy| proxy.was_given("PMI_PORT", port));
    !env.has("PMI_RANK") || is_stale == Some(false)
}

/// The variable that names a file of hosts for it.
pub const HOST_FILE: &str = "HYDRA_HOST_FILE";

/// Whether this is what its `mpiexec --version` prints.
pub fn is_its_version(text: &str) -> bool {
    text.contains("HYDRA") || text.contains("Intel(R) MPI")
}

/// The two ways in which its mpiexec takes the ranks of each host.
#[derive(Clone, Copy, PartialEq)]
pub enum HostCounts {
    /// As in `-hosts n1:2,n2:4`.
    InList,
    /// As in `-ppn 2 -hosts n1,n2,n2`. Intel's mpiexec accepts the other form, and ignores the counts.
    ByRepeating,
}

/// Adds the options that its mpiexec needs, besides `-n`. With `in_turn`, the hosts get one rank each in turn.
pub fn add_options(launch: &mut Launch, layout: &Layout, in_turn: bool, form: HostCounts) {
    if in_turn {
        launch.add(["-ppn", "1"]);
    } else if let Some(count) = layout.most_per_node() {
        launch.add(["-ppn", &count.to_string()]);
    }
    launch.launcher.extend(host_options(layout, form).into_iter().map(OsString::from));
}

/// The options that name a layout's hosts.
pub fn host_options(layout: &Layout, form: HostCounts) -> Vec<String> {
    let hosts = one_round(layout).unwrap_or_else(|| layout.hosts.clone());
    let Some(fewest) = hosts.iter().map(|host| host.ranks).min() else { return Vec::new() };
    if form == HostCounts::InList {
        return vec![
            "-hosts".into(),
            Layout { hosts, ..Layout::default() }.host_list().unwrap_or_default(),
        ];
    }
    let divides_all = |each: &usize| hosts.iter().all(|host| host.ranks % each == 0);
    let each = (1..=fewest).rev().find(divides_all).unwrap_or(1);
    let names = hosts.iter().flat_map(|host| vec![host.name.as_str(); host.ranks / each]);
    vec!["-ppn".into(), each.to_string(), "-hosts".into(), names.collect::<Vec<_>>().join(",")]
}

/// Hydra goes through its list of hosts again and again, and cannot be given a host twice. So for a
/// coupled job, each host gets a few ranks per round, in proportion to its share of all components.
fn one_round(layout: &Layout) -> Option<Vec<HostRanks>> {
    layout.component_host_lists()?;
    let mut totals: BTreeMap<&str, usize> = BTreeMap::new();
    for host in layout.components.iter().flat_map(|component| &component.layout.hosts) {
        *totals.entry(&host.name).or_default() += host.ranks;
    }
    let fewest = *totals.values().min()?;
    let mut hosts = Vec::from_iter(totals);
    hosts.sort_by_key(|&(_, ranks)| Reverse(ranks));
    // A host with just one rank more gets that in the last round.
    let per_round =
        |ranks: usize| if ranks <= fewest + 1 { 1 } else { (ranks + fewest / 2) / fewest };
    Some(
        hosts
            .iter()
            .map(|&(name, ranks)| HostRanks { name: name.into(), ranks: per_round(ranks) })
            .collect(),
    )
}
