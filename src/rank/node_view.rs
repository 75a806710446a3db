//! The node as a job's ranks see it, and the planner's input made from that.

use std::path::Path;

use rustix::fs::{Access, access};

use super::request::RankRequest;
use super::scan::{GpuScan, Purpose, read_gpus};
use crate::discover;
use crate::fault::Fault;
use crate::gpu::nvidia::cuda::{MPS_PIPE_VARIABLE, NO_MPS};
use crate::gpu::nvidia::shim::Shim;
use crate::gpu::nvidia::{DriverError, Health, Inventory, MpsCaveat, devices, mask};
use crate::node::{Gpu, GpuIndex, Node, file};
use crate::options::BindChoice;
use crate::plan::{Bind, GpusPerRank, Policy, RankResources};
use crate::site::Job;
use crate::site::scheduler::GpuCounts;
use crate::sys::{CpuSet, IdSet, affinity};

/// A node with the views that ranks have of it.
#[derive(Clone)]
pub struct NodeView {
    /// The node.
    pub node: Node,
    /// By [`RankRequest::view`]. A saved node has none: every rank sees all of it.
    views: Vec<(String, GpuScan)>,
}

/// Whether a rank's mask, or an ordinal under it, means something else in CUDA's default order.
pub fn needs_cuda_order(request: &RankRequest) -> bool {
    !request.pci_order && request.mask.as_deref().map_or(request.in_program, mask::has_numbers)
}

impl NodeView {
    /// A saved node.
    pub fn saved(path: &Path) -> Result<NodeView, Fault> {
        Ok(NodeView { node: file::load(path).map_err(Fault::usage)?, views: Vec::new() })
    }

    /// This machine, with a scan for each view.
    pub fn live(
        read_views: impl FnOnce() -> Result<Vec<(String, GpuScan)>, Fault>,
    ) -> Result<NodeView, Fault> {
        // hwloc is quickest while the driver has started no thread.
        let cores = discover::read_cores().map_err(Fault::failed)?;
        let views = read_views()?;
        let inventories: Vec<&Inventory> =
            views.iter().filter_map(|(_, scan)| scan.as_ref().ok()).collect();
        Ok(NodeView { node: discover::assemble(cores, &inventories), views })
    }

    /// The saved node that `request` asks for, or else this machine as that process sees it.
    pub fn for_one(request: &RankRequest, purpose: Purpose) -> Result<NodeView, Fault> {
        match &request.settings.topology {
            Some(path) => NodeView::saved(path),
            None => NodeView::live(|| {
                Ok(vec![(
                    request.view.clone(),
                    read_gpus(&request.settings, needs_cuda_order(request), purpose),
                )])
            }),
        }
    }

    /// Whether the node came from a file.
    pub fn is_saved(&self) -> bool {
        self.views.is_empty()
    }

    /// What the driver showed a rank; `None` for a saved node.
    pub fn scan(&self, request: &RankRequest) -> Option<&GpuScan> {
        self.views.iter().find(|(view, _)| *view == request.view).map(|(_, scan)| scan)
    }

    fn inventory(&self, request: &RankRequest) -> Option<&Inventory> {
        self.scan(request)?.as_ref().ok()
    }

    /// The version of a rank's driver.
    pub fn driver(&self, request: &RankRequest) -> Option<&str> {
        self.inventory(request)?.driver.as_deref()
    }

    /// The repair that a rank's driver needs.
    pub fn shim(&self, request: &RankRequest) -> Option<&Shim> {
        self.inventory(request)?.shim.as_ref()
    }

    /// What a rank should know about an MPS daemon that is running already.
    pub fn mps_caveat(&self, request: &RankRequest) -> Option<&MpsCaveat> {
        self.inventory(request)?.mps_caveat.as_ref()
    }

    /// Why a rank must be kept from the MPS daemon that its CUDA would join.
    pub fn unusable_daemon(&self, request: &RankRequest) -> Option<&str> {
        match self.mps_caveat(request)? {
            MpsCaveat::Unusable(why) => Some(why),
            MpsCaveat::Unasked(_) => None,
        }
    }

    /// Which GPUs a running MPS daemon serves, if that is not all of a rank's.
    pub fn served_part(&self, request: &RankRequest) -> Option<String> {
        self.inventory(request)?.served.as_ref()?;
        let served =
            self.visible(&RankRequest { mask: None, in_program: false, ..request.clone() });
        (served.len() < self.openable(request).len()).then(|| {
            let served: IdSet = served.iter().map(|gpu| gpu.0).collect();
            format!("the running MPS daemon serves only GPU {served}, and CUDA_VISIBLE_DEVICES counts those from 0")
        })
    }

    /// How a GPU is; all unknown unless the rank asked for a check.
    pub fn health(&self, request: &RankRequest, gpu: &Gpu) -> Health {
        let mut known = self.inventory(request).into_iter().flat_map(|inventory| &inventory.health);
        known
            .find(|(board, _)| Some(board) == gpu.board())
            .map(|(_, health)| *health)
            .unwrap_or_default()
    }

    /// The GPUs that a rank can open, in PCI order.
    pub fn openable(&self, request: &RankRequest) -> Vec<GpuIndex> {
        match self.scan(request) {
            Some(Ok(inventory)) => inventory.indices_in(&self.node),
            Some(Err(_)) => Vec::new(),
            None => self.node.gpu_indices().collect(),
        }
    }

    /// The GPUs that a rank's CUDA would show now, by ordinal.
    pub fn visible(&self, request: &RankRequest) -> Vec<GpuIndex> {
        // Only a variable keeps CUDA from that daemon, and the library sets none.
        if request.in_program && self.unusable_daemon(request).is_some() {
            return Vec::new();
        }
        let mut order = self.openable(request);
        let inventory = self.inventory(request);
        let served = inventory.and_then(|inventory| inventory.served.as_ref());
        let by_speed = inventory
            .and_then(|inventory| inventory.fastest_first.as_ref())
            .filter(|_| !request.pci_order);
        if let Some(uuids) = served.or(by_speed) {
            let place = |gpu: &GpuIndex| {
                uuids.iter().position(|uuid| {
                    self.node.gpu(*gpu).uuid.as_ref().is_some_and(|own| own.same_device(uuid))
                })
            };
            order.retain(|gpu| served.is_none() || place(gpu).is_some());
            order.sort_by_key(|gpu| place(gpu).unwrap_or(usize::MAX));
        }
        let visible = mask::through_mask(&self.node, &order, request.mask.as_deref());
        // Unless the mask is rewritten, CUDA gives a process the first MIG slice and nothing else.
        let slice =
            visible.iter().find(|&&gpu| request.in_program && self.node.gpu(gpu).slice.is_some());
        slice.map_or(visible.clone(), |&slice| vec![slice])
    }

    /// Why a rank sees no GPU at all, with the fix.
    fn blindness(&self, request: &RankRequest, job: &Job) -> Option<String> {
        if let Some(why) = self.unusable_daemon(request).filter(|_| request.in_program) {
            return Some(format!(
                "{why}; start the program with the gpurun command, or set {MPS_PIPE_VARIABLE}={NO_MPS}"
            ));
        }
        let openable = self.openable(request).len();
        let cause = match (self.scan(request), &request.mask) {
            _ if !self.visible(request).is_empty() => return None,
            (Some(Err(error @ (DriverError::NoDevice | DriverError::NoPermission))), _)
                if job.grant.is_some() =>
            {
                let grant = job.grant.as_ref()?;
                grant
                    .blame_node(&error.to_string())
                    .unwrap_or_else(|| grant.why_none_granted().into())
            }
            (Some(Err(error @ DriverError::NotLoaded)), _) => job
                .grant
                .as_ref()
                .and_then(|grant| grant.blame_node(&error.to_string()))
                .unwrap_or(format!("{error}; gpurun doctor says more")),
            (Some(Err(error)), _)
                if error.fix().is_some() || matches!(error, DriverError::Other(_)) =>
            {
                error.to_string()
            }
            (Some(Err(error)), _) => format!("{error}; gpurun doctor says more"),
            (_, Some(mask)) if self.served_part(request).is_some() => {
                format!(
                    "{}; correct or unset CUDA_VISIBLE_DEVICES='{mask}'",
                    self.served_part(request)?
                )
            }
            (_, Some(mask)) if openable > 0 => {
                format!(
                    "CUDA_VISIBLE_DEVICES='{mask}' hides all {openable}, which are numbered from 0 here; unset or correct it"
                )
            }
            _ => "the node file lists none".into(),
        };
        Some(cause)
    }

    /// Where this node's GPUs differ from what the job was granted.
    fn gpu_counts(&self) -> GpuCounts {
        let files = devices::gpu_files();
        let openable = files.iter().filter(|file| access(*file, Access::READ_OK).is_ok()).count();
        GpuCounts { installed: files.len(), openable, shown: self.node.gpus.len() }
    }

    /// What the planner needs, and the warnings so far.
    pub fn planner_input(
        &self,
        requests: &[RankRequest],
        job: &Job,
    ) -> Result<(Vec<RankResources>, Policy, Vec<String>), Fault> {
        let first = requests.first().ok_or_else(|| Fault::failed("there is no rank to place"))?;
        let settings = &first.settings;
        let everywhere = self.node.cpus();
        let mut ranks: Vec<RankResources> = Vec::new();
        let mut only = Some(Vec::new());
        let grant = if self.is_saved() { None } else { job.grant.as_deref() };
        let is_task = job.identity.is_task();
        let foreign = if self.node.gpus.is_empty() {
            None
        } else {
            grant.and_then(|grant| grant.why_not_ours(is_task))
        };
        let mut blind = foreign.map(String::from);
        for alike in requests.chunk_by(|a, b| {
            (&a.view, &a.mask, a.pci_order, a.in_program, &a.settings)
                == (&b.view, &b.mask, b.pci_order, b.in_program, &b.settings)
        }) {
            if let Some(option) = settings.disagreement(&alike[0].settings) {
                let (a, b) = (first.rank, alike[0].rank);
                return Err(Fault::usage(format!(
                    "ranks {a} and {b} are on one node and differ in {option}; give both the same"
                )));
            }
            let mut gpus = if foreign.is_some() { Vec::new() } else { self.visible(&alike[0]) };
            blind = blind.or_else(|| self.blindness(&alike[0], job));
            match alike[0].settings.gpu_ids().filter(|_| !gpus.is_empty()) {
                Some(list) => {
                    let listed = list.resolve(&self.node)?;
                    gpus.retain(|gpu| listed.contains(gpu));
                    if gpus.is_empty()
                        && !settings.cpu_fallback
                        && let Some(part) = self.served_part(&alike[0])
                    {
                        return Err(Fault::failed(format!(
                            "--gpu-ids {list}: {part}; choose one of them"
                        )));
                    }
                    only.iter_mut().for_each(|only| only.extend(&listed));
                }
                None => only = None,
            }
            let cpus = |request: &RankRequest| {
                if self.is_saved() { everywhere.clone() } else { request.cpus.clone() }
            };
            ranks.extend(
                alike
                    .iter()
                    .map(|request| RankResources { cpus: cpus(request), gpus: gpus.clone() }),
            );
        }
        let timed_out =
            self.views.iter().any(|(_, scan)| matches!(scan, Err(DriverError::TimedOut(_))));
        if let Some(cause) = blind.as_ref().filter(|_| !settings.cpu_fallback || timed_out) {
            let fix = if timed_out { "" } else { ", or add --cpu-fallback" };
            return Err(Fault::failed(format!("no GPU: {cause}{fix}")));
        }
        if settings.bind == BindChoice::Deal && job.grant.is_none() && !self.is_saved() {
            // The pool is the union of the masks, so one rank can bring the launcher's along.
            let launchers = job.identity.launcher_pid.and_then(|pid| affinity::cpus_of(pid).ok());
            ranks[0].cpus = CpuSet::union([&ranks[0].cpus, &launchers.unwrap_or_default()]);
        }

        let asks_scheduler = is_task && !job.launched;
        let gpus_per_task = || match job.shape.gpus_per_task {
            None if asks_scheduler => grant?.unstated_gpus_per_task(job.identity.local_size),
            stated => stated,
        };
        let policy = Policy {
            bind: match settings.bind {
                BindChoice::None => Bind::None,
                BindChoice::Auto if !job.launched => Bind::Narrow,
                _ => Bind::Deal,
            },
            prefer: settings.prefer,
            cores: settings.cores,
            gpus_per_rank: settings
                .gpus_per_rank
                .or_else(|| gpus_per_task().map(GpusPerRank::UpTo))
                .unwrap_or_default(),
            only,
            gpu_mem: settings.gpu_mem,
            cpu_fallback: settings.cpu_fallback,
            threads: requests.iter().filter_map(|request| request.threads).max(),
            cpus_per_task: job.shape.cpus_per_task,
            allocated: job.identity.launcher.is_some()
                && (job.grant.is_some() || job.identity.size > job.identity.local_size),
            ranks_elsewhere: job.identity.size.saturating_sub(job.identity.local_size),
            ..Policy::default()
        };
        let mut warnings = self.node.warnings.clone();
        warnings.extend(blind.map(|cause| format!("no GPU: {cause}")));
        if let Some(grant) = grant {
            warnings.extend(grant.warnings(&self.gpu_counts(), is_task));
        }
        Ok((ranks, policy, warnings))
    }
}
