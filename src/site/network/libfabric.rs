//! Slingshot and EFA: what libfabric is told.

use super::program::NetworkUse;
use super::rank::{LeftAlone, NicRank, NicVariable};
use super::settings::{CXI_DEVICES, EFA_DEVICES, LINKED_PROVIDERS};
use crate::node::Fabric;

/// The rank's adapters. The variable hides the others from every library in the process.
pub fn libfabric_variable(
    fabric: Fabric,
    rank: &NicRank,
    program: &NetworkUse,
) -> Result<NicVariable, LeftAlone> {
    let name = if fabric == Fabric::Efa { EFA_DEVICES } else { CXI_DEVICES };
    if let Some(sign) = &program.sign_of_nccl {
        return Err(LeftAlone(format!(
            "{name} is left as it is, since NCCL needs every adapter and {sign}; if the program \
             does not use NCCL, set it to $GPURUN_NICS in a script"
        )));
    }
    if rank.settings.get(LINKED_PROVIDERS).is_some() {
        return Err(LeftAlone(format!(
            "{LINKED_PROVIDERS} chooses the adapters, so {name} is left as it is"
        )));
    }
    let names: Vec<&str> = rank.nics.iter().map(|nic| nic.name.as_str()).collect();
    Ok(NicVariable { name, value: names.join(",") })
}
