//! What a rank tells its leader: everything about it that the plan depends on.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::outer::inherited_mask;
use super::reservation::Reservation;
use crate::fault::Fault;
use crate::gpu::chosen_vendor;
use crate::gpu::device_files::view_key;
use crate::gpu::mask::{Mask, OtherMasks};
use crate::options::{Membind, OmpThreads, Settings};
use crate::plan::GpusPerRank;
use crate::programs::Workers;
use crate::programs::openmp::{self, Pinning};
use crate::site::Identity;
use crate::site::network::NetworkSettings;
use crate::sys::process::ProcessId;
use crate::sys::quota::{self, Quota};
use crate::sys::{CpuSet, Env, IdSet, affinity};

/// One rank as its launcher left it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankRequest {
    /// Its rank in the job.
    pub rank: usize,
    /// Its rank on the node.
    pub local_rank: usize,
    /// Its process, which becomes the program.
    pub process: ProcessId,
    /// The PID namespace of that process.
    pub namespace: u64,
    /// Its options.
    pub settings: Settings,
    /// The executable that it will run.
    pub program: Option<OsString>,
    /// A number that is the same for the ranks that run the same command with the same options.
    #[serde(default)]
    pub component: u64,
    /// Whether it is a program that has called the library, so that its GPU mask must stay.
    pub in_program: bool,
    /// Its CPU mask.
    pub cpus: CpuSet,
    /// The NUMA nodes that it may bind memory to, if it wants to.
    pub memory_nodes: IdSet,
    /// The key of its device view, which is equal for ranks that can open the same GPUs.
    pub view: String,
    /// Its `CUDA_VISIBLE_DEVICES`.
    pub mask: Option<String>,
    /// Whether numbers in that mask follow the PCI order.
    pub pci_order: bool,
    /// Its masks for the other vendors.
    #[serde(default, skip_serializing_if = "OtherMasks::is_empty")]
    pub other_masks: OtherMasks,
    /// The number of threads that the user asked for.
    pub threads: Option<usize>,
    /// Its variables that pin OpenMP's threads.
    #[serde(default)]
    pub pinning: Pinning,
    /// An option with which its program pins threads itself.
    #[serde(default)]
    pub pin_option: Option<String>,
    /// An option for lack of which its program starts threads for CPUs outside its mask.
    #[serde(default)]
    pub missing_thread_option: Option<String>,
    /// The workers that it will start, if its program is a launcher such as torchrun.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workers: Option<Workers>,
    /// The variables that `--set` gave it, which are not to be corrected.
    #[serde(default)]
    pub fixed: Vec<String>,
    /// The limits on its CPU time.
    #[serde(default)]
    pub quotas: Vec<Quota>,
    /// What its variables say about network adapters.
    #[serde(default)]
    pub network: NetworkSettings,
    /// What the user should know about it.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Whether it knows how to wait for its answer on its first connection. An older release does not.
    #[serde(default)]
    pub can_stay: bool,
    /// Whether this only stands for a rank that has not come.
    #[serde(skip)]
    pub is_absent: bool,
    /// What was kept for it, if it has come late.
    #[serde(skip)]
    pub reservation: Option<Box<Reservation>>,
    /// Why it cannot run, which ends the job.
    pub fault: Option<Fault>,
}

impl RankRequest {
    /// Describes the calling process.
    pub fn new(env: &Env, identity: &Identity, settings: &Settings) -> RankRequest {
        let cpus = affinity::cpus()
            .map_err(|error| Fault::failed(format!("cannot read the CPU mask: {error}")));
        let vendor = chosen_vendor(env, settings.driver.vendor).map_err(Fault::usage);
        let (mask, cgroups) = (inherited_mask(env), quota::memberships());
        RankRequest {
            rank: identity.rank,
            local_rank: identity.local_rank,
            process: ProcessId::current(),
            namespace: crate::sys::process::namespace(),
            settings: settings.clone(),
            program: None,
            component: 0,
            in_program: false,
            fault: cpus.clone().err().or(vendor.clone().err()),
            cpus: cpus.unwrap_or_default(),
            memory_nodes: if settings.membind == Membind::None {
                IdSet::default()
            } else {
                affinity::memory_nodes()
            },
            view: view_key(vendor.unwrap_or_default(), &cgroups),
            mask: mask.value,
            pci_order: mask.pci_order,
            other_masks: mask.others,
            threads: match settings.omp_threads {
                OmpThreads::Exactly(count) => Some(count),
                OmpThreads::Auto | OmpThreads::Keep => openmp::users_thread_count(env),
            },
            pinning: Pinning::of(env),
            pin_option: None,
            missing_thread_option: None,
            workers: None,
            fixed: Vec::new(),
            quotas: quota::quotas_of(&cgroups),
            network: NetworkSettings::of(env, settings.nic),
            warnings: Vec::new(),
            can_stay: true,
            is_absent: false,
            reservation: None,
        }
    }

    /// What its environment lets it see.
    pub fn mask(&self) -> Mask {
        Mask {
            value: self.mask.clone(),
            pci_order: self.pci_order,
            others: self.other_masks.clone(),
            is_fixed: self.in_program,
        }
    }

    /// Changes that.
    pub fn set_mask(&mut self, mask: Mask) {
        (self.mask, self.pci_order, self.other_masks) = (mask.value, mask.pci_order, mask.others);
    }

    /// Whether it is a plain `gpurun check`, which takes every GPU and tests each under a mask of its own.
    pub fn tests_each_gpu(&self) -> bool {
        self.settings.check
            && self.program.is_none()
            && self.settings.gpus_per_rank == Some(GpusPerRank::Auto)
    }

    /// Whether the plan may give it more than one GPU.
    pub fn may_take_several_gpus(&self) -> bool {
        let wants_one =
            matches!(self.settings.gpus_per_rank, None | Some(GpusPerRank::Exactly(0 | 1)));
        !wants_one || self.workers.is_some()
    }

    /// Whether another rank may use the same GPUs as this one.
    pub fn sees_gpus_like(&self, other: &RankRequest) -> bool {
        (&self.view, self.mask(), &self.settings) == (&other.view, other.mask(), &other.settings)
    }
}
