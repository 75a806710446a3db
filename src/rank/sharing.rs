//! Whether a job uses MPS, which daemon each rank joins, and within what limits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::arrival::Arrival;
use super::errand::{self, Delegates};
use super::survey::Survey;
use super::{MpsChoice, Placement, Settings, ThreadShare};
use crate::check::Subject;
use crate::driver::Ordinal;
use crate::driver::cuda::MPS_PIPE_VARIABLE;
use crate::fault::Fault;
use crate::mps::{
    self, CONTROL, Kind, MEMORY_VARIABLE, Order, PROTOCOL_VARIABLE, THREADS_VARIABLE,
};
use crate::node::live::MpsCaveat;
use crate::node::{ComputeMode, GpuIndex, Node};
use crate::plan::Plan;
use crate::sys::command::{self, Variable};
use crate::sys::{IdSet, var};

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
    let inventory = survey.reading(own).and_then(|reading| reading.as_ref().ok());
    match inventory.and_then(|inventory| inventory.mps_caveat.as_ref()) {
        Some(MpsCaveat::Unasked(why)) => {
            warnings.push(format!("{why}, so it is taken to serve every GPU"))
        }
        Some(MpsCaveat::Unusable(why)) if !own.in_program => {
            warnings.push(format!("{why}, so the job does not use it"))
        }
        _ => {}
    }
    if source == Source::Existing {
        warnings.extend(capped_share(&own.settings, plan));
    }
    let is_optional = source == Source::Own && own.settings.mps == MpsChoice::Auto;
    let most = plan.most_on_one_gpu();
    if source == Source::Nowhere || most == 0 || (is_optional && most == 1) {
        return Ok(Source::Nowhere);
    }
    let node = &survey.node;
    let Some(Misfit { cause, cure }) = misfit(source, node, survey.driver(own), plan) else {
        return Ok(source);
    };
    let needs_mps = |gpu| node.gpu(gpu).mode == ComputeMode::Exclusive && plan.load(gpu) > 1;
    if is_optional && !node.gpu_indices().any(needs_mps) {
        warnings.push(format!("{cause}, so the job runs without it; {cure}"));
        return Ok(Source::Nowhere);
    }
    Err(Fault::failed(format!("{cause}; {cure}")))
}

/// Why MPS cannot serve a plan.
struct Misfit {
    cause: String,
    cure: &'static str,
}

fn misfit(source: Source, node: &Node, driver: Option<&str>, plan: &Plan) -> Option<Misfit> {
    for gpu in node.gpu_indices() {
        let (load, limit) = (plan.load(gpu), mps::client_limit(node.gpu(gpu), driver));
        if load > limit {
            return Some(Misfit {
                cause: format!(
                    "GPU {gpu} would have {load} ranks, and MPS takes {limit} clients per GPU here"
                ),
                cure: "use fewer ranks or more GPUs",
            });
        }
    }
    let is_mixed =
        |gpus: &&Vec<GpuIndex>| gpus.iter().any(|&gpu| kind(node, gpu) != kind(node, gpus[0]));
    let mixed = plan.seats.iter().map(|seat| &seat.gpus).find(is_mixed)?;
    (source == Source::Own).then(|| Misfit {
        cause: format!(
            "a rank would have GPUs {}, and MPS serves neither several MIG slices together nor GPUs from before and after Volta",
            mixed.iter().map(|gpu| gpu.0).collect::<IdSet>()
        ),
        cure: "give each rank one GPU, or choose GPUs with --gpu-ids",
    })
}

fn kind(node: &Node, gpu: GpuIndex) -> Kind {
    Kind::of(gpu, node.gpu(gpu))
}

/// Keeps the GPUs that can share a daemon with a rank's own, and gives a warning if that hides one.
pub fn keep_servable(node: &Node, own: &[GpuIndex], allowed: &mut Vec<GpuIndex>) -> Option<String> {
    let own_kind = kind(node, *own.first()?);
    let is_whole = |kind| !matches!(kind, Kind::Slice(_));
    let before = allowed.len();
    // Slices are hidden from each other with or without MPS.
    allowed.retain(|&gpu| {
        kind(node, gpu) == own_kind || !is_whole(kind(node, gpu)) || !is_whole(own_kind)
    });
    (allowed.len() < before).then(|| {
        "GPUs from before and after Volta need separate MPS daemons, so a rank sees only those of its own kind".into()
    })
}

/// The share that the owner of a running daemon has granted, as Slurm's gres/mps does.
fn granted_share() -> Option<usize> {
    Some(var(THREADS_VARIABLE)?.trim().parse::<f64>().ok()? as usize).filter(|&percent| percent > 0)
}

fn capped_share(settings: &Settings, plan: &Plan) -> Option<String> {
    let wanted = settings.mps_threads?.percent(plan.most_on_one_gpu());
    let granted = granted_share().filter(|&granted| granted < wanted)?;
    Some(format!(
        "--mps-threads asks for {wanted}%, and each rank gets the {granted}% that {THREADS_VARIABLE} grants under the running MPS daemon"
    ))
}

/// Starts the daemons, and returns warnings. A daemon serves only GPUs that it can open, and of
/// one [`Kind`], so there is one for each kind in each device view.
pub fn start(
    survey: &Survey,
    own: &Arrival,
    arrivals: &[Arrival],
    placements: &mut BTreeMap<usize, Placement>,
    delegates: &mut Delegates,
) -> Result<Vec<String>, Fault> {
    let mut groups: BTreeMap<(&str, Kind), Vec<&Arrival>> = BTreeMap::new();
    for arrival in arrivals {
        if let Some(gpu) = placements[&arrival.local_rank].gpus.first() {
            groups.entry((&arrival.view, kind(&survey.node, gpu.index))).or_default().push(arrival);
        }
    }
    let is_optional = own.settings.mps == MpsChoice::Auto;
    let mut warnings = Vec::new();
    for clients in groups.into_values() {
        let theirs: Vec<&Placement> =
            clients.iter().map(|client| &placements[&client.local_rank]).collect();
        let started = errand::check_one_namespace(own, arrivals)
            .map_err(String::from)
            .and_then(|()| start_one(survey, own, &clients, &theirs, delegates));
        let is_exclusive =
            |gpu: &Subject| survey.node.gpu(gpu.index).mode == ComputeMode::Exclusive;
        let needs_mps =
            theirs.iter().any(|rank| rank.sharers > 1 && rank.gpus.iter().any(is_exclusive));
        let client = match started {
            Ok(folder) => Some(Client { folder: Some(folder) }),
            Err(cause) if is_optional && !needs_mps => {
                warnings.push(format!(
                    "the ranks run without MPS, because its daemon did not start: {cause}"
                ));
                None
            }
            Err(cause) => {
                let cure = if needs_mps {
                    "run one rank per exclusive GPU, without --mps"
                } else {
                    "run without --mps, or with --mps=auto"
                };
                return Err(Fault::failed(format!(
                    "the MPS daemon did not start: {cause}; {cure}"
                )));
            }
        };
        for arrival in clients {
            placements
                .entry(arrival.local_rank)
                .and_modify(|placement| placement.mps = client.clone());
        }
    }
    Ok(warnings)
}

/// The daemon's folder, or why there is none.
fn start_one(
    survey: &Survey,
    own: &Arrival,
    clients: &[&Arrival],
    placements: &[&Placement],
    delegates: &mut Delegates,
) -> Result<PathBuf, String> {
    let shown: BTreeSet<GpuIndex> =
        placements.iter().flat_map(|rank| rank.exposure.shown.clone()).collect();
    let gpus = shown.into_iter().filter_map(|gpu| survey.node.gpu(gpu).uuid.clone()).collect();
    let limit = own.settings.driver_timeout();
    delegates.start(mps::KEEPER, &Order { gpus, limit }, survey, clients, limit).map(PathBuf::from)
}

impl ThreadShare {
    fn percent(self, sharers: usize) -> usize {
        match self {
            ThreadShare::Percent(percent) => percent,
            ThreadShare::Auto => 100usize.div_ceil(sharers.max(1)),
        }
    }
}

impl Client {
    pub(super) fn variables(&self, placement: &Placement, settings: &Settings) -> Vec<Variable> {
        let mut variables = Vec::new();
        if let Some(folder) = &self.folder {
            variables.extend([(MPS_PIPE_VARIABLE, Some(folder.into())), (PROTOCOL_VARIABLE, None)]);
        }
        if let Some(share) = settings.mps_threads {
            let mut percent = share.percent(placement.sharers);
            if self.folder.is_none() {
                percent = percent.min(granted_share().unwrap_or(100));
            }
            variables.push((THREADS_VARIABLE, Some(percent.to_string().into())));
        }
        if let Some(size) = settings.mps_mem {
            // A saved node may have no UUIDs.
            let limit = |(gpu, ordinal): (&Subject, &Ordinal)| match &gpu.uuid {
                Some(uuid) => format!("{uuid}={}MB", size.0),
                None => format!("{ordinal}={}MB", size.0),
            };
            let limits: Vec<String> =
                placement.gpus.iter().zip(&placement.exposure.devices).map(limit).collect();
            variables.push((MEMORY_VARIABLE, Some(limits.join(",").into())));
        }
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}
