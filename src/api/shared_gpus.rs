//! Dividing the GPUs of one placement among the processes that run inside it.
//!
//! The placement's claim covers them all, so they need no plan and only take turns. A turn is the
//! name of a socket: the kernel gives it to one process, and frees it when that process ends.

use serde::{Deserialize, Serialize};

use super::binding::bind_process;
use super::files::driver_settings;
use super::placement::CallerRank;
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::plan::{self, Concern, GpusPerRank, MAX_RANKS, Neighbours, Policy, RankResources};
use crate::programs::openmp;
use crate::protocol::{PlacedGpu, PlacedNic, RankPlacement};
use crate::sys::socket::Listener;
use crate::sys::{self, Env, affinity, reason};

/// A placement whose GPUs are for a process and all its children.
#[derive(Clone, Serialize, Deserialize)]
pub struct SharedGpus {
    /// The same for all of them, and for no other process.
    pub name: String,
    pub placement: RankPlacement,
    pub caller: CallerRank,
}

/// A process's number among those that share the GPUs.
#[derive(Default)]
pub struct GpuTurn {
    pub number: usize,
    /// Keeps other processes from that number.
    _hold: Option<Listener>,
}

impl GpuTurn {
    /// A number that the process has without asking.
    pub fn given(number: usize) -> GpuTurn {
        GpuTurn { number, _hold: None }
    }
}

impl SharedGpus {
    pub fn count(&self) -> usize {
        self.placement.gpus.len()
    }

    /// The lowest number that no living process has.
    pub fn take_turn(&self) -> Result<GpuTurn, Fault> {
        let stem = format!("gpurun/{}/{:016x}", sys::uid(), sys::stable_hash(self.name.as_bytes()));
        for number in 0..MAX_RANKS {
            let hold = Listener::bind(&format!("{stem}/turn/{number}")).map_err(|error| {
                Fault::failed(format!("cannot share out the job's GPUs: {}", reason(&error)))
            })?;
            if hold.is_some() {
                return Ok(GpuTurn { number, _hold: hold });
            }
        }
        Err(Fault::failed(format!("{MAX_RANKS} processes share the job's GPUs; start fewer")))
    }

    /// The placement with `count` of the GPUs, from the one at `start` and round to the first again.
    pub fn part(&self, start: usize, count: usize) -> RankPlacement {
        let (whole, mut part) = (&self.placement, self.placement.clone());
        let places = (start..start + count).map(|place| place % self.count());
        part.gpus = places.clone().map(|place| whole.gpus[place].clone()).collect();
        part.exposure.devices =
            places.filter_map(|place| whole.exposure.devices.get(place).copied()).collect();
        if part.gpus.first() != whole.gpus.first() {
            part.free = None;
        }
        part
    }
}

/// Some GPUs as a value of `--gpu-ids`.
pub fn gpu_ids<'a>(gpus: impl IntoIterator<Item = &'a PlacedGpu>) -> String {
    let name = |gpu: &PlacedGpu| gpu.key().map_or(gpu.index.to_string(), |key| key.0);
    gpus.into_iter().map(name).collect::<Vec<_>>().join(",")
}

/// Binds this process to those of its cores that are next to the GPUs of `part`, and notes that
/// there. Returns the warnings.
pub fn move_near(env: &Env, part: &mut RankPlacement) -> Result<Vec<String>, Fault> {
    let mut settings = driver_settings(env);
    settings.driver.vendor = Some(part.exposure.vendor);
    let node = NodeView::look(env, &settings)?.node;
    let is_ours = |&index: &_| part.gpus.iter().any(|gpu| gpu.key() == node.gpu(index).key());
    let mut rank = RankResources::anywhere(&node);
    rank.cpus = affinity::cpus_of_all_threads();
    rank.gpus.retain(is_ours);
    rank.needs.gpus = GpusPerRank::Exactly(part.gpus.len());
    rank.needs.has_named_gpus = true;
    let has_mps = part.mps.is_some();
    let policy = Policy { mps: has_mps, shares_server: has_mps, ..Policy::default() };
    // Without the other jobs: the cores are this job's already, and its workers share the near ones.
    let near = match plan::plan(&node, &[rank.clone()], &policy, &Neighbours::default()) {
        Ok(mut plan) => plan.assignments.remove(0),
        Err(error) => return Ok(vec![format!("this process keeps its cores: {}", error.cause())]),
    };
    let first = node.gpus.iter().find(|gpu| gpu.key() == part.gpus[0].key());
    part.free = first.and_then(|gpu| gpu.free);
    part.nic = near.nics.first().map(|&nic| {
        let nic = &node.nics[nic];
        PlacedNic { name: nic.name.clone(), port: nic.port, down: nic.down }
    });
    if near.cpus.is_empty() || near.cpus == rank.cpus {
        return Ok(Vec::new());
    }
    bind_process(&near.cpus)?;
    (part.cpus, part.numa) = (near.cpus, near.numa);
    let cpus = part.cpus.len();
    let threads = env.number(openmp::THREADS).filter(|&threads| threads > cpus);
    let concern = threads.map(|threads| Concern::Threads { threads, cpus, pinned: false });
    Ok(concern.iter().map(ToString::to_string).collect())
}
