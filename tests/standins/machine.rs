//! The machine that the stand-in driver pretends to be. Tests write it as JSON, and the driver
//! reads the file that `STANDIN_MACHINE` names, or that name with `.HOST` added if there is one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Machine {
    /// The version of the loaded kernel module. A library's own is in its file name.
    pub module: String,
    /// In NVML's order. CUDA's goes by the bus.
    pub gpus: Vec<FakeGpu>,
    /// What a function returns in place of doing its work.
    pub errors: BTreeMap<String, u32>,
    /// Functions whose calls are logged by name. `*` is all of them.
    pub logs: Vec<String>,
    /// Functions that never return.
    pub hangs: Vec<String>,
    /// Functions that crash the process.
    pub crashes: Vec<String>,
    /// CUDA numbers the visible devices backwards.
    pub swaps_devices: bool,
    /// NVML lists the processes that have opened a context in the stand-in CUDA, besides each
    /// card's own list.
    pub lists_contexts: bool,
    /// A neighbour takes this many MiB of each card just before NVML first lists its processes.
    pub sudden_mib: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FakeGpu {
    pub uuid: String,
    pub name: String,
    pub capability: (i32, i32),
    pub bus: u32,
    pub minor: u32,
    pub cpus: Vec<u32>,
    pub numa: Option<u32>,
    pub free_mib: u64,
    pub total_mib: u64,
    /// The part of what is not free that the driver keeps for itself.
    pub reserved_mib: u64,
    pub busy: u32,
    /// As in nvml.h: 0 default, 2 prohibited, 3 exclusive process.
    pub mode: u32,
    /// Each pid with its MiB.
    pub processes: Vec<(u32, u64)>,
    /// CUDA's default order puts faster cards first.
    pub speed: u32,
    /// The card at the end of each NVLink, or `None` for a switch.
    pub nvlinks: Vec<Option<usize>>,
    /// MIG slices, of which only the UUID, name and memory count.
    pub slices: Vec<FakeGpu>,
    /// Persistence mode is off.
    pub forgetful: bool,
    /// It has fallen off the bus.
    pub lost: bool,
    /// It can run a libcuda that is newer than the module.
    pub forward_compatible: bool,
    /// A kernel gets one value wrong.
    pub miscomputes: bool,
    /// Events report this many times the usual duration.
    pub slowdown: u32,
    /// PCIe lanes in use, of 16.
    pub lanes: u32,
    pub ecc_errors: u64,
    /// Each pid that draws on it, with its MiB.
    pub graphics: Vec<(u32, u64)>,
    /// The bits of nvmlClocksThrottleReasons.
    pub throttles: u64,
    /// How far its clock is below the highest, 1410 MHz.
    pub clock_drop: u32,
    /// PCIe traffic in KB/s: from the card, and to it.
    pub traffic: [u32; 2],
}
