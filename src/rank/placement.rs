//! One rank's part of the plan, and how the rank applies it to itself.

use serde::{Deserialize, Serialize};

use super::expose::Exposure;
use super::mps_client::Client;
use crate::check::PlacedGpu;
use crate::fault::Fault;
use crate::gpu::nvidia::cuda::{MPS_PIPE_VARIABLE, NO_MPS};
use crate::gpu::nvidia::shim::Shim;
use crate::node::Nic;
use crate::options::{Membind, Settings};
use crate::site::Identity;
use crate::sys::command::Variable;
use crate::sys::process::Process;
use crate::sys::{CpuSet, Env, IdSet, affinity, reason, var};

/// Holds the placement, with the rank and launch that it was made for.
const RECORD: &str = "GPURUN_PLACED";

/// Where one rank runs. A library of any release reads this from `GPURUN_PLACED`, so fields stay,
/// and a new one needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankPlacement {
    /// Its GPUs; none if it runs on the CPU.
    pub gpus: Vec<PlacedGpu>,
    /// The free memory of the first, when the plan was made.
    pub free: Option<crate::units::Mib>,
    /// What its CUDA will show.
    pub exposure: Exposure,
    /// Its CPUs.
    pub cpus: CpuSet,
    /// How many threads suit them.
    pub threads: usize,
    /// The OpenMP variables that keep those threads on its CPUs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub openmp: Vec<(String, String)>,
    /// Its NUMA node.
    pub numa: Option<u32>,
    /// Its nearest NIC.
    pub nic: Option<Nic>,
    /// Whether to bind to `cpus`; not in a rehearsal or under `--bind none`.
    pub bind: bool,
    /// The NUMA nodes to take memory from; none to leave that alone.
    pub memory_nodes: IdSet,
    /// Set if it is an MPS client.
    pub mps: Option<Client>,
    /// Whether its CUDA must be kept from a daemon that is running already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub avoids_mps: bool,
    /// The repair that its driver needs.
    pub shim: Option<Shim>,
    /// How many of the job's ranks use its GPU, itself included.
    pub sharers: usize,
    /// How many ranks were planned together with it, itself included.
    pub present: usize,
}

fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> Option<String> {
    Some(items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(","))
        .filter(|list| !list.is_empty())
}

/// The placement that an outer gpurun made for this very rank, unless its mask has been changed
/// since. For a process without a launcher, that is one made for it or for an ancestor.
pub fn inherited(identity: &Identity) -> Option<RankPlacement> {
    let (owner, placement): (String, RankPlacement) = serde_json::from_str(&var(RECORD)?).ok()?;
    let is_ours = match identity.launcher {
        Some(_) => owner == identity.token(),
        None => Process::current()?.lineage().any(|process| owner == format!("{}/0", process.id)),
    };
    (is_ours && var("CUDA_VISIBLE_DEVICES").unwrap_or_default() == placement.exposure.mask)
        .then_some(placement)
}

impl RankPlacement {
    /// The number to pass to `cudaSetDevice`; -1 for the CPU.
    pub fn device(&self) -> i32 {
        self.exposure.devices.first().map_or(-1, |ordinal| ordinal.0 as i32)
    }

    /// The variables that any program gets. What is unknown is removed, lest an outer launch's value stay.
    pub fn variables(&self, identity: &Identity, settings: &Settings) -> Vec<Variable> {
        let text = |value: &dyn ToString| Some(value.to_string());
        let mut variables = vec![
            ("CUDA_VISIBLE_DEVICES", text(&self.exposure.mask)),
            ("GPURUN_RANK", text(&identity.rank)),
            ("GPURUN_LOCAL_RANK", text(&identity.local_rank)),
            ("GPURUN_LOCAL_SIZE", text(&identity.local_size)),
            ("GPURUN_DEVICE", text(&self.device())),
            ("GPURUN_GPU", list(self.gpus.iter().map(|gpu| gpu.index))),
            ("GPURUN_GPU_UUID", list(self.gpus.iter().filter_map(|gpu| gpu.uuid.as_ref()))),
            ("GPURUN_CPUS", list([&self.cpus])),
            ("GPURUN_NUMA", list(self.numa)),
            ("GPURUN_NIC", list(self.nic.iter().map(|nic| &nic.name))),
            (
                RECORD,
                serde_json::to_string(&(
                    identity.token(),
                    RankPlacement { shim: None, ..self.clone() },
                ))
                .ok(),
            ),
        ];
        if self.exposure.by_index {
            variables.push(("CUDA_DEVICE_ORDER", text(&"PCI_BUS_ID")));
        }
        if self.avoids_mps && self.mps.is_none() {
            variables.push((MPS_PIPE_VARIABLE, text(&NO_MPS)));
        }
        if let Some(Nic { name, port, .. }) = self.nic.as_ref().filter(|_| settings.nic) {
            let device = format!("{name}:{}", port.unwrap_or(1));
            // Without the "=", NCCL takes mlx5_1 to mean mlx5_10 too.
            variables.extend([
                ("NCCL_IB_HCA", Some(format!("={device}"))),
                ("UCX_NET_DEVICES", Some(device)),
            ]);
        }
        let placed =
            variables.into_iter().map(|(name, value)| (name.into(), value.map(Into::into)));
        let repaired = self
            .shim
            .iter()
            .flat_map(|shim| shim.variables(&Env::capture()))
            .map(|(name, value)| (name.into(), Some(value)));
        placed
            .chain(repaired)
            .chain(self.mps.iter().flat_map(|client| client.variables(self, settings)))
            .collect()
    }

    /// Binds the calling thread. A memory policy that the kernel refuses is only a warning.
    pub fn bind(&self, settings: &Settings) -> Result<Option<String>, Fault> {
        if self.bind {
            affinity::bind(&self.cpus).map_err(|error| {
                let fix = "each rank may have a cpuset of its own; try --bind none";
                Fault::failed(format!(
                    "cannot bind to CPUs {} ({}): {fix}",
                    self.cpus,
                    reason(&error)
                ))
            })?;
        }
        let nodes = Some(&self.memory_nodes).filter(|nodes| !nodes.is_empty());
        let refusal = nodes.and_then(|nodes| {
            affinity::bind_memory(nodes, settings.membind == Membind::Strict).err()
        });
        Ok(refusal.map(|error| {
            format!("--membind is refused here ({}), so memory follows first touch", reason(&error))
        }))
    }
}
