//! Whether a job uses MPS, which daemon each rank joins, and within what limits.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::arrival::Arrival;
use super::errand::{self, Delegates};
use super::survey::Survey;
use super::{MpsChoice, Placement, Settings, ThreadShare};
use crate::fault::Fault;
use crate::mps::{self, CONTROL, Order, PIPE_VARIABLE};
use crate::node::GpuIndex;
use crate::plan::Plan;
use crate::sys::command::Variable;
use crate::sys::{command, number_var};

const THREADS_VARIABLE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";

/// A rank as an MPS client.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Client {
    /// The folder of the job's own daemon; `None` for one that CUDA finds by itself.
    pub folder: Option<PathBuf>,
}

/// Where a job's MPS comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// There is none.
    Nowhere,
    /// A daemon that was running already.
    Existing,
    /// One that the job starts.
    Own,
}

/// The MPS that the job may have. A saved node is taken to have it installed.
pub fn available(survey: &Survey, own: &Arrival) -> Result<Source, Fault> {
    let in_shim =
        || survey.shim(own).is_some_and(|shim| shim.folder().join("bin").join(CONTROL).exists());
    let installed = || survey.is_saved() || in_shim() || command::find(CONTROL).is_some();
    let settings = &own.settings;
    match settings.mps {
        _ if matches!(survey.reading(own), Some(Ok(inventory)) if inventory.served.is_some()) => {
            Ok(Source::Existing)
        }
        MpsChoice::Off if settings.mps_threads.is_some() || settings.mps_mem.is_some() => {
            Err(Fault::usage("--mps-threads and --mps-mem limit MPS clients; add --mps"))
        }
        MpsChoice::Off => Ok(Source::Nowhere),
        _ if installed() => Ok(Source::Own),
        MpsChoice::Auto => Ok(Source::Nowhere),
        MpsChoice::On => Err(Fault::failed(format!(
            "--mps: {CONTROL} is not on PATH; it comes with the NVIDIA driver, and --mps=auto runs without it"
        ))),
    }
}

/// The MPS that a plan is to use.
pub fn needed(
    source: Source,
    survey: &Survey,
    own: &Arrival,
    plan: &Plan,
    warnings: &mut Vec<String>,
) -> Result<Source, Fault> {
    let optional = source == Source::Own && own.settings.mps == MpsChoice::Auto;
    let most = plan.most_on_one_gpu();
    if source == Source::Nowhere || most == 0 || (optional && most == 1) {
        return Ok(Source::Nowhere);
    }
    let driver = survey.reading(own).and_then(|reading| reading.as_ref().ok()?.driver.as_deref());
    let limit = |gpu: GpuIndex| mps::client_limit(survey.node.gpu(gpu), driver);
    let Some(gpu) = survey.node.gpu_indices().find(|&gpu| plan.load(gpu) > limit(gpu)) else {
        return Ok(source);
    };
    let excess = format!(
        "GPU {gpu} would have {} ranks, and MPS takes {} clients a GPU here",
        plan.load(gpu),
        limit(gpu)
    );
    if optional && survey.node.gpu(gpu).mode == crate::node::ComputeMode::Shared {
        warnings.push(format!("{excess}, so the job runs without it; use fewer ranks"));
        return Ok(Source::Nowhere);
    }
    Err(Fault::failed(format!("{excess}; use fewer ranks or more GPUs")))
}

/// Starts a daemon for each device view, since a daemon serves only GPUs that it can open.
pub fn start(
    survey: &Survey,
    own: &Arrival,
    arrivals: &[Arrival],
    placements: &mut BTreeMap<usize, Placement>,
    delegates: &mut Delegates,
) -> Result<(), Fault> {
    errand::check_one_namespace(own, arrivals)
        .map_err(|cause| Fault::failed(format!("--mps: {cause}")))?;
    let has_gpu = |arrival: &&Arrival| !placements[&arrival.local_rank].gpus.is_empty();
    for clients in errand::by_view(arrivals.iter().filter(has_gpu)) {
        let mut shown: Vec<GpuIndex> = clients
            .iter()
            .flat_map(|client| placements[&client.local_rank].exposure.shown.clone())
            .collect();
        shown.sort();
        shown.dedup();
        let gpus = shown.into_iter().filter_map(|gpu| survey.node.gpu(gpu).uuid.clone()).collect();
        let limit = own.settings.driver_timeout();
        let started = delegates.start(mps::KEEPER, &Order { gpus, limit }, survey, &clients, limit);
        let folder = started.map_err(|cause| {
            Fault::failed(format!("the MPS daemon did not start: {cause}; run without --mps"))
        })?;
        for client in clients {
            placements.entry(client.local_rank).and_modify(|placement| {
                placement.mps = Some(Client { folder: Some(folder.clone().into()) })
            });
        }
    }
    Ok(())
}

impl Client {
    pub(super) fn variables(&self, placement: &Placement, settings: &Settings) -> Vec<Variable> {
        let mut variables = Vec::new();
        if let Some(folder) = &self.folder {
            variables.extend([
                (PIPE_VARIABLE, Some(folder.into())),
                ("CUDA_MPS_PROTOCOL_VERSION", None),
            ]);
        }
        if let Some(share) = settings.mps_threads {
            let percent = match share {
                ThreadShare::Percent(percent) => percent,
                ThreadShare::Auto => 100usize.div_ceil(placement.sharers.max(1)),
            };
            // Slurm's gres/mps sets the job's share in the same variable, and it must not grow.
            let granted =
                number_var(THREADS_VARIABLE).filter(|_| self.folder.is_none()).unwrap_or(100);
            variables.push((THREADS_VARIABLE, Some(percent.min(granted).to_string().into())));
        }
        if let Some(size) = settings.mps_mem {
            let limits: Vec<String> = placement
                .exposure
                .devices
                .iter()
                .map(|device| format!("{device}={}MB", size.0))
                .collect();
            variables.push(("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", Some(limits.join(",").into())));
        }
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}
