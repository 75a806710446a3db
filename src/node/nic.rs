//! A network adapter, and the kind of network that it is on.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::sys::CpuSet;

/// An RDMA network adapter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    /// Its device name, such as `mlx5_0` or `cxi0`.
    pub name: String,
    /// Its best active port. The fabric, the subnet and the port's speed are that port's.
    pub port: Option<u32>,
    /// Whether it is known to have no active port.
    pub down: bool,
    /// Whether its device file is missing or closed to us, as in a container.
    #[serde(default)]
    pub denied: bool,
    /// The kind of network that it is on.
    pub fabric: Option<Fabric>,
    /// The prefix of its InfiniBand subnet.
    pub subnet: Option<String>,
    /// The speed of its port, in Gb/s.
    pub port_gbps: Option<u32>,
    /// The speed of its PCIe link, in Gb/s.
    pub pcie_gbps: Option<u32>,
    /// The CPUs next to it.
    pub cpus: Option<CpuSet>,
    /// What its source calls it, if that lacks the device name and `name` is inferred.
    pub named_after: Option<String>,
}

/// A kind of network. Of equally fast ones, the earlier is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fabric {
    /// HPE Slingshot 11 and later.
    Slingshot,
    /// InfiniBand.
    InfiniBand,
    /// Amazon's Elastic Fabric Adapter.
    Efa,
    /// Omni-Path.
    OmniPath,
    /// RDMA over Ethernet (RoCE).
    Ethernet,
    /// iWARP or usNIC, which neither UCX nor NCCL drives.
    Other,
}

impl Nic {
    /// One of which only the name is known.
    pub fn named(name: String) -> Nic {
        Nic { fabric: Fabric::by_name(&name), name, ..Nic::default() }
    }

    /// Its active port, or port 1 if the source does not say.
    pub fn port_or_first(&self) -> u32 {
        self.port.unwrap_or(1)
    }

    /// `mlx5_0:1`, as UCX and NCCL name a port.
    pub fn name_and_port(&self) -> String {
        format!("{}:{}", self.name, self.port_or_first())
    }

    /// Whether a program could use it.
    pub fn works(&self) -> bool {
        !self.down && !self.denied
    }

    /// The slower of its port and its PCIe link, as far as they are known.
    pub fn gbps(&self) -> Option<u32> {
        self.port_gbps.into_iter().chain(self.pcie_gbps).min()
    }

    /// Whether UCX and NCCL drive it. They do most adapters, so an unknown one counts.
    pub fn is_verbs(&self) -> bool {
        matches!(self.fabric, None | Some(Fabric::InfiniBand | Fabric::Ethernet))
    }
}

impl Fabric {
    /// The fabric of adapters whose link layer would mislead: EFA passes for Ethernet, and
    /// Omni-Path for InfiniBand.
    pub fn by_pci(vendor: u16, class: u16) -> Option<Fabric> {
        const AMAZON: u16 = 0x1d0f;
        const FABRIC_CONTROLLER: u16 = 0x0208;
        match (vendor, class) {
            (AMAZON, _) => Some(Fabric::Efa),
            (_, FABRIC_CONTROLLER) => Some(Fabric::OmniPath),
            _ => None,
        }
    }

    /// What the name from a driver or from udev gives away. `mlx5_0` can be on either link layer.
    pub fn by_name(name: &str) -> Option<Fabric> {
        const STARTS: [(Fabric, &[&str]); 6] = [
            (Fabric::Slingshot, &["cxi"]),
            (Fabric::InfiniBand, &["ibp", "ibP", "ibs", "ibo"]),
            (Fabric::Efa, &["efa", "rdmap"]),
            (Fabric::OmniPath, &["hfi1", "opa"]),
            (Fabric::Ethernet, &["roce", "mlx5_bond", "bnxt_re", "ionic", "rxe"]),
            (Fabric::Other, &["iw", "siw", "usnic"]),
        ];
        let fits = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        STARTS.into_iter().find(|(_, starts)| fits(starts)).map(|(fabric, _)| fabric)
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Fabric::Slingshot => "Slingshot",
            Fabric::InfiniBand => "InfiniBand",
            Fabric::Efa => "EFA",
            Fabric::OmniPath => "Omni-Path",
            Fabric::Ethernet => "Ethernet",
            Fabric::Other => "iWARP or usNIC",
        })
    }
}

/// The subnet prefix of an InfiniBand port, which is the first half of its GID.
pub fn subnet_of(gid: &str) -> Option<String> {
    gid.get(.."fe80:0000:0000:0000".len()).map(str::to_owned)
}
