//! Slingshot: what Cray MPICH is told. It gives each rank one adapter, and hides none from NCCL.

use std::collections::BTreeMap;

use super::rank::{LeftAlone, NicRank, NicVariable};
use super::settings::{
    CRAY_GPU_SUPPORT, CRAY_MAPPING, CRAY_NIC_COUNT, CRAY_POLICY, NetworkSettings,
};
use crate::node::{Fabric, Nic};
use crate::sys::IdSet;

/// The same variables for all of a node's `ranks`. `all` are the node's adapters.
///
/// HPE describes the mapping as one string for every node, and nodes may get different plans. So
/// there is one only if `ranks` are the whole job.
pub fn cray_variables(
    ranks: &[NicRank],
    all: &[Nic],
    is_whole_job: bool,
) -> Result<Vec<NicVariable>, LeftAlone> {
    for name in [CRAY_POLICY, CRAY_MAPPING, CRAY_NIC_COUNT] {
        if let Some(value) = ranks.iter().find_map(|rank| rank.settings.get(name)) {
            return Err(LeftAlone(format!(
                "{name}={value} chooses Cray MPICH's adapters; unset it to let gpurun choose"
            )));
        }
    }
    let policy = |value: &str| NicVariable { name: CRAY_POLICY, value: value.into() };
    if is_whole_job && let Some(value) = mapping(ranks, all) {
        return Ok(vec![policy("USER"), NicVariable { name: CRAY_MAPPING, value }]);
    }
    let cause = if ranks.iter().any(|rank| rank.settings.get(CRAY_GPU_SUPPORT) != Some("1")) {
        format!("needs {CRAY_GPU_SUPPORT}=1")
    } else if ranks.iter().any(|rank| !rank.has_device_zero) {
        "needs each rank to have its own GPU as device 0".into()
    } else {
        return Ok(vec![policy("GPU")]);
    };
    Err(LeftAlone(format!(
        "Cray MPICH keeps its default adapters, since {CRAY_POLICY}=GPU {cause}"
    )))
}

/// Such as `0:0-1;1:2-3`. Cray MPICH counts the adapters that it can use, so its numbers are those
/// of the names only if none is missing.
fn mapping(ranks: &[NicRank], all: &[Nic]) -> Option<String> {
    let nics: Vec<&Nic> = all.iter().filter(|nic| nic.fabric == Some(Fabric::Slingshot)).collect();
    let is_in_place = |(number, nic): (usize, &&Nic)| {
        nic.name == format!("cxi{number}")
            && nic.works()
            && ranks.iter().all(|rank| rank.settings.against(nic).next().is_none())
    };
    if !nics.iter().enumerate().all(is_in_place) {
        return None;
    }
    let mut users: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for rank in ranks {
        let main = rank.nics.first()?;
        let number = nics.iter().position(|nic| nic.name == main.name)?;
        users.entry(number).or_default().push(rank.local_rank);
    }
    let entry =
        |(number, ranks): (usize, Vec<usize>)| format!("{number}:{}", IdSet::from_iter(ranks));
    Some(users.into_iter().map(entry).collect::<Vec<_>>().join(";"))
}

/// The warning for a rank whose CPUs span NUMA nodes, if Cray MPICH will refuse that.
pub fn fails_numa_policy(settings: &NetworkSettings) -> Option<String> {
    settings.get(CRAY_POLICY).filter(|policy| policy.eq_ignore_ascii_case("NUMA"))?;
    Some(format!(
        "a rank's CPUs span NUMA nodes, which Cray MPICH refuses under {CRAY_POLICY}=NUMA; \
         give each rank fewer cores with -c, or choose another policy"
    ))
}
