//! Connections between devices, in the terms of `nvidia-smi topo -m`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::GpuIndex;

/// A row or column of the link matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Device {
    /// A GPU.
    Gpu(GpuIndex),
    /// A NIC, by its place in the node's list.
    Nic(usize),
}

/// The best path between two devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    /// The device itself, or another part of its card.
    Same,
    /// This many NVLinks, direct or through NVSwitch.
    #[allow(clippy::enum_variant_names, reason = "it is the product's name")]
    NvLink(u8),
    /// AMD's Infinity Fabric.
    Xgmi,
    /// A chip-to-chip connection.
    C2c,
    /// At most one PCIe switch.
    Pix,
    /// Several PCIe switches.
    Pxb,
    /// One PCIe host bridge.
    Phb,
    /// Host bridges of one NUMA node.
    Node,
    /// The interconnect between NUMA nodes.
    Sys,
    /// What old drivers call [`Link::Sys`].
    Soc,
}

const LABELS: [(Link, &str); 9] = [
    (Link::Same, "X"),
    (Link::Xgmi, "XGMI"),
    (Link::C2c, "C2C"),
    (Link::Pix, "PIX"),
    (Link::Pxb, "PXB"),
    (Link::Phb, "PHB"),
    (Link::Node, "NODE"),
    (Link::Sys, "SYS"),
    (Link::Soc, "SOC"),
];

impl Link {
    /// Higher is better connected; an unknown link counts as 0.
    pub fn strength(self) -> u32 {
        match self {
            Link::Sys | Link::Soc => 1,
            Link::Node => 2,
            Link::Phb => 3,
            Link::Pxb => 4,
            Link::Pix => 5,
            Link::Xgmi | Link::C2c => 100,
            Link::NvLink(count) => 100 + 10 * u32::from(count),
            Link::Same => 3000,
        }
    }
}

/// Text that is not the label of a link.
#[derive(Debug, thiserror::Error)]
#[error("'{0}' is not a link; write X, NV# (such as NV4), PIX, PXB, PHB, NODE or SYS")]
pub struct LinkError(String);

impl FromStr for Link {
    type Err = LinkError;

    fn from_str(text: &str) -> Result<Link, LinkError> {
        let label = text.trim().to_ascii_uppercase();
        let nvlink = || Some(Link::NvLink(label.strip_prefix("NV")?.parse().ok()?));
        let known = LABELS.iter().find(|(_, name)| *name == label).map(|(link, _)| *link);
        known.or_else(nvlink).ok_or_else(|| LinkError(text.to_owned()))
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Link::NvLink(count) => write!(f, "NV{count}"),
            _ => f.write_str(
                LABELS.iter().find(|(link, _)| link == self).map_or("", |(_, name)| name),
            ),
        }
    }
}

/// The links that are known. They are the same both ways.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "Vec<Entry>", from = "Vec<Entry>")]
pub struct Links(BTreeMap<(Device, Device), Link>);

type Entry = ((Device, Device), Link);

impl Links {
    /// The link between two devices.
    pub fn get(&self, a: Device, b: Device) -> Option<Link> {
        if a == b { Some(Link::Same) } else { self.0.get(&(a.min(b), a.max(b))).copied() }
    }

    /// Its [`Link::strength`].
    pub fn strength(&self, a: Device, b: Device) -> u32 {
        self.get(a, b).map_or(0, Link::strength)
    }

    /// Records a link.
    pub fn set(&mut self, a: Device, b: Device, link: Link) {
        if a != b {
            self.0.insert((a.min(b), a.max(b)), link);
        }
    }

    /// Fills in the links that are still unknown from each device's place in the PCI tree.
    pub fn complete(&mut self, routes: &[(Device, PciRoute)]) {
        for (i, (a, from)) in routes.iter().enumerate() {
            for (b, to) in &routes[..i] {
                if let (None, Some(link)) = (self.get(*a, *b), from.link_to(to)) {
                    self.set(*a, *b, link);
                }
            }
        }
    }
}

impl From<Links> for Vec<Entry> {
    fn from(links: Links) -> Vec<Entry> {
        links.0.into_iter().collect()
    }
}

impl From<Vec<Entry>> for Links {
    fn from(entries: Vec<Entry>) -> Links {
        Links(entries.into_iter().collect())
    }
}

/// The way from the processor to a PCI device.
#[derive(Clone, Debug, Default)]
pub struct PciRoute {
    /// The host bridge, then each port below it, by any names that tell them apart.
    pub bridges: Vec<String>,
    /// The NUMA node that the host bridge belongs to.
    pub numa: Option<u32>,
}

impl PciRoute {
    fn link_to(&self, other: &PciRoute) -> Option<Link> {
        let shared = self.bridges.iter().zip(&other.bridges).take_while(|(a, b)| a == b).count();
        let below = self.bridges.len().max(other.bridges.len()) - shared;
        Some(match shared {
            0 if self.numa? == other.numa? => Link::Node,
            0 => Link::Sys,
            1 => Link::Phb,
            // A switch shows as one upstream port, which is shared, and a port for each device.
            _ if below <= 1 => Link::Pix,
            _ => Link::Pxb,
        })
    }
}
