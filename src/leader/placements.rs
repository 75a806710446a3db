//! From a plan to the placement that each rank is sent.

use std::collections::BTreeMap;

use super::admission::Admitted;
use super::network;
use super::shown_gpus::ShownGpus;
use crate::fault::Fault;
use crate::gpu::nvidia::mps::{MpsClient, MpsSource};
use crate::gpu::{Exposure, ExposureRequest};
use crate::node::GpuIndex;
use crate::options::{BindChoice, IdForm, Membind};
use crate::plan::Assignment;
use crate::programs::workers::WorkerCount;
use crate::protocol::{PlacedGpu, PlacedNic, RankPlacement, RankRequest};
use crate::site::{Job, torch};
use crate::sys::IdSet;
use crate::units::listed;

/// The placements by local rank. `requests` are in the order of the plan's assignments.
pub fn of_plan(
    job: &Job,
    admitted: &Admitted,
    requests: &[RankRequest],
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<usize, RankPlacement>, Fault> {
    let present = requests.iter().filter(|request| !request.is_absent).count();
    let mut placements = BTreeMap::new();
    let shown_gpus = ShownGpus::new(job, admitted, requests);
    let port = torch_port(job, requests)?;
    for (i, request) in requests.iter().enumerate() {
        let rank = RankInPlan { admitted, request, assignment: &admitted.plan.assignments[i] };
        let shown = shown_gpus.of(i, request, warnings)?;
        let mut placement = RankPlacement { present, port, ..rank.placement(&shown, warnings)? };
        warnings.extend(shown_gpus.about_order(request, &shown, &placement));
        warnings.extend(rank.about_workers(admitted.ranks[i].gpus.len()));
        if let Some(reservation) = &request.reservation {
            reservation.complete(&mut placement);
        }
        placements.insert(request.local_rank, placement);
    }
    let (node, assignments) = (&admitted.node_view.node, &admitted.plan.assignments);
    warnings.extend(network::settle(job, node, requests, assignments, &mut placements));
    Ok(placements)
}

/// The port for `--torch` on one node. It is chosen only now, since the job may have waited.
fn torch_port(job: &Job, requests: &[RankRequest]) -> Result<Option<u16>, Fault> {
    let (first, identity) = (&requests[0], &job.identity);
    if let Some(reservation) = &first.reservation {
        return Ok(reservation.placement.as_ref().and_then(|kept| kept.port));
    }
    let is_cut_off = requests.len() == 1 && identity.local_size > 1;
    if !first.settings.torch || is_cut_off || identity.size > identity.local_size {
        return Ok(None);
    }
    torch::free_port().map(Some)
}

/// One rank within the plan.
struct RankInPlan<'a> {
    admitted: &'a Admitted,
    request: &'a RankRequest,
    assignment: &'a Assignment,
}

impl RankInPlan<'_> {
    fn placement(
        &self,
        shown: &[GpuIndex],
        warnings: &mut Vec<String>,
    ) -> Result<RankPlacement, Fault> {
        let RankInPlan { admitted, request, assignment } = *self;
        let (settings, view) = (&request.settings, admitted.node_view.seen_by(&request.view));
        let with_mps = admitted.mps != MpsSource::Nowhere && !assignment.gpus.is_empty();
        let (inherited, own) = (&request.mask(), &assignment.gpus);
        let wish = ExposureRequest { view, inherited, form: settings.ids, own, shown, with_mps };
        let mut exposure = if request.in_program {
            Exposure::unchanged(view, inherited, own)
        } else if let Some(workers) =
            request.workers.as_ref().filter(|workers| workers.needs_indices)
        {
            Exposure::new(&ExposureRequest { form: IdForm::Index, ..wish }).map_err(|_| {
                let cause = if with_mps { "GPUs under MPS" } else { "MIG slices" };
                Fault::failed(format!(
                    "{} takes only GPU numbers, which cannot name {cause}; start the script with gpurun -n N --torch instead",
                    workers.launcher
                ))
            })?
        } else {
            Exposure::new(&wish)?
        };
        warnings.append(&mut exposure.warnings);
        let placed = |&index: &GpuIndex| {
            let gpu = view.node.gpu(index);
            PlacedGpu {
                index,
                uuid: gpu.uuid.clone(),
                address: if gpu.vendor.is_nvidia() { None } else { gpu.key() },
                name: gpu.name.clone(),
                health: view.health(gpu),
            }
        };
        let nics = assignment.nics.iter().map(|&nic| &view.node.nics[nic]);
        Ok(RankPlacement {
            gpus: assignment.gpus.iter().map(placed).collect(),
            exposure,
            free: assignment.gpus.first().and_then(|&gpu| view.node.gpu(gpu).free),
            cpus: assignment.cpus.clone(),
            threads: assignment.threads,
            numa: assignment.numa,
            nic: nics.clone().next().map(|nic| PlacedNic {
                name: nic.name.clone(),
                port: nic.port,
                down: nic.down,
            }),
            nics: nics.map(|nic| nic.name.clone()).collect(),
            bind: settings.bind != BindChoice::None
                && !view.is_saved()
                && !assignment.cpus.is_empty(),
            memory_nodes: self.memory_nodes(warnings),
            mps: with_mps.then(MpsClient::default),
            avoids_mps: view.unusable_daemon().is_some(),
            shim: view.shim().cloned(),
            gpu_mem: settings.gpu_mem.filter(|need| need.0 > 0 && !assignment.gpus.is_empty()),
            memory_fraction: self.memory_fraction(),
            sharers: assignment.gpus.iter().map(|&gpu| admitted.plan.load(gpu)).max().unwrap_or(0),
            ..RankPlacement::default()
        })
    }

    /// One fraction serves all of the rank's GPUs, so the largest decides.
    fn memory_fraction(&self) -> Option<f64> {
        let need = self.request.settings.gpu_mem.filter(|need| need.0 > 0)?;
        let (node, gpus) = (&self.admitted.node_view.node, &self.assignment.gpus);
        let total = gpus.iter().filter_map(|&gpu| node.gpu(gpu).total).max()?;
        let workers = self.request.workers.as_ref().map_or(1, |workers| workers.number(gpus.len()));
        Some((need.0 as f64 / total.0 as f64).min(1.0) / workers.div_ceil(gpus.len()) as f64)
    }

    /// A warning if the rank is a launcher whose workers do not suit its GPUs, of so many `usable`.
    fn about_workers(&self, usable: usize) -> Option<String> {
        let (workers, gpus) = (self.request.workers.as_ref()?, self.assignment.gpus.len());
        let has_default = gpus == 1 && usable > 1 && self.request.settings.gpus_per_rank.is_none();
        let doubt = match workers.count {
            WorkerCount::Exactly(_) if gpus > 0 => return workers.about_count(gpus),
            WorkerCount::PerGpu if has_default => "starts one worker per GPU",
            WorkerCount::Unknown if has_default => "may start several workers",
            _ => return None,
        };
        Some(format!(
            "{} {doubt}, and gets one GPU by default; say how many with -g",
            workers.launcher
        ))
    }

    /// The NUMA nodes of the rank's cores, so never that of a GPU's own memory.
    fn memory_nodes(&self, warnings: &mut Vec<String>) -> IdSet {
        let node_view = &self.admitted.node_view;
        if self.request.settings.membind == Membind::None || node_view.is_saved() {
            return IdSet::default();
        }
        let cores =
            node_view.node.cores.iter().filter(|core| core.cpus.intersects(&self.assignment.cpus));
        let wanted: IdSet = cores.filter_map(|core| core.numa).collect();
        let allowed = wanted.intersection(&self.request.memory_nodes);
        if allowed.is_empty() {
            let verb = if wanted.len() == 1 { "has" } else { "have" };
            warnings.push(format!("--membind: {} {verb} no memory that this job may use, so memory follows first touch", listed("NUMA node", &wanted)));
        }
        allowed
    }
}
