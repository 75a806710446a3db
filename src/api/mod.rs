//! The per-rank call, for programs that ask for their GPU themselves.
//!
//! Under gpurun it returns the placement already made. Otherwise it meets the node's other ranks
//! and makes one, leaving `CUDA_VISIBLE_DEVICES` alone. It never prints and never ends the job.
//! `c.rs` is the C interface, on which `gpurun.f90` and `python/` are built.

mod c;
#[cfg(feature = "mpi")]
mod communicator;
mod openmp;
mod options;
mod wording;

use std::sync::{Mutex, PoisonError};

use crate::discover::NodeView;
use crate::doctor::{self, Question};
use crate::fault::Fault;
use crate::finding::Severity;
use crate::gpu::nvidia::{Mask, Probe, Purpose};
use crate::leader::Notice;
use crate::options::Settings;
use crate::protocol::{RankPlacement, RankRequest};
use crate::rank;
use crate::site::{Identity, Job};
use crate::sys::{CpuSet, Env, affinity};
use wording::{reword, reword_fault};

pub use options::Attach;

/// Where this process runs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Placement {
    /// The number to pass to `cudaSetDevice` in this process; -1 for the CPU.
    pub device: i32,
    /// The numbers of all its GPUs.
    pub devices: Vec<i32>,
    /// The GPU's index in `gpurun topo`.
    pub gpu: Option<usize>,
    /// The GPU's UUID.
    pub uuid: Option<String>,
    /// The GPU's free memory in MiB, when the plan was made.
    pub free_mib: Option<u64>,
    /// How many of the job's ranks use the GPU, this one included.
    pub sharers: usize,
    /// Its CPUs.
    pub cpus: CpuSet,
    /// Their NUMA node.
    pub numa: Option<u32>,
    /// The nearest RDMA adapter.
    pub nic: Option<String>,
    /// Its rank in the job.
    pub rank: usize,
    /// Its rank on the node.
    pub local_rank: usize,
    /// The ranks on the node.
    pub local_size: usize,
    /// What the command would have printed. One rank of each node gets these.
    pub warnings: Vec<String>,
}

/// One GPU of the node.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// Its index in `gpurun topo`.
    pub index: usize,
    /// Its number in this process's CUDA, unless the mask hides it.
    pub device: Option<i32>,
    /// Its UUID.
    pub uuid: Option<String>,
    /// Its model.
    pub name: Option<String>,
    /// Its free memory in MiB.
    pub free_mib: Option<u64>,
    /// All its memory in MiB.
    pub total_mib: Option<u64>,
}

/// Places this process with the default options; see [`Attach`] for others.
///
/// Call it in every rank, before CUDA is first used, and before or after `MPI_Init`. It binds
/// every thread of the process. Once it has succeeded, later calls from any thread give the same
/// answer.
///
/// ```no_run
/// let device = gpurun::attach()?.device;
/// # Ok::<(), gpurun::Fault>(())
/// ```
pub fn attach() -> Result<Placement, Fault> {
    Attach::new().attach()
}

/// Lists the node's GPUs, with their free memory now.
///
/// ```no_run
/// for gpu in gpurun::gpus()? {
///     println!("GPU {} has {:?} MiB free", gpu.index, gpu.free_mib);
/// }
/// # Ok::<(), gpurun::Fault>(())
/// ```
pub fn gpus() -> Result<Vec<GpuInfo>, Fault> {
    let (env, settings) = (&Env::capture(), &Settings::default());
    let mask = Mask { is_fixed: true, ..Mask::of(env) };
    let mut node_view = NodeView::read(env, settings, &mask, Purpose::Look)?;
    if node_view.own().has_guessed_ordinals() {
        node_view = NodeView::read(env, settings, &mask, Purpose::Launch)?;
    }
    if let Some(error) = node_view.own().error() {
        return Err(Fault::failed(reword(&format!("no GPU: {error}"))));
    }
    let visible = node_view.own().visible(&mask);
    let describe = |index| {
        let gpu = node_view.node.gpu(index);
        GpuInfo {
            index: index.0,
            device: visible.iter().position(|&other| other == index).map(|ordinal| ordinal as i32),
            uuid: gpu.uuid.as_ref().map(ToString::to_string),
            name: gpu.name.clone(),
            free_mib: gpu.free.map(|size| size.0),
            total_mib: gpu.total.map(|size| size.0),
        }
    };
    Ok(node_view.node.gpu_indices().map(describe).collect())
}

/// Makes sure that CUDA can work in this process, repairing a driver mismatch if need be. The
/// error is the doctor's finding. It places nothing.
pub fn ensure_cuda() -> Result<(), Fault> {
    let env = &Env::capture();
    let (identity, settings) = (Identity::detect(env), Settings::default());
    let mask = Mask { is_fixed: true, ..Mask::of(env) };
    let node_view = NodeView::read(env, &settings, &mask, Purpose::Launch)?;
    let shim = node_view.own().shim();
    let cause = if node_view.own().visible(&mask).is_empty() {
        "there is no GPU".to_owned()
    } else if let Err(error) = Probe::new(env, &settings).helper.cuda_devices(shim) {
        error.to_string()
    } else {
        return shim.map_or(Ok(()), |shim| shim.load().map_err(Fault::failed));
    };
    let (findings, _) = doctor::examine_machine(&Question {
        env,
        identity: &identity,
        settings,
        program: None,
        cuda: None,
        ranks: None,
    });
    let worst = findings.iter().find(|finding| finding.severity == Severity::Fault);
    Err(Fault::failed(reword(&worst.map_or(cause, ToString::to_string))))
}

/// This process as a caller of the library. OpenMP may have pinned the calling thread, so its
/// mask is that of all its threads and of OpenMP's places.
fn request(env: &Env, identity: &Identity, settings: &Settings) -> RankRequest {
    let (mut request, places) = (RankRequest::new(env, identity, settings), openmp::places(env));
    // A runtime that is linked statically shows no places, but has left the thread on one core.
    if places.is_empty() && request.pinning.cause().is_some() && !openmp::is_on_one_core(env) {
        request.pinning = Default::default();
    }
    RankRequest {
        cpus: CpuSet::union([&request.cpus, &affinity::cpus_of_all_threads(), &places]),
        in_program: true,
        ..request
    }
}

/// The placement, once a call has succeeded.
static PLACED: Mutex<Option<(Placement, RankPlacement)>> = Mutex::new(None);

/// `launch` is this process under its launcher, and `identity` its place among the ranks that call.
fn attach_as(
    env: &Env,
    launch: &Identity,
    identity: &Identity,
    settings: Result<Settings, Fault>,
) -> Result<Placement, Fault> {
    let mut placed = PLACED.lock().unwrap_or_else(PoisonError::into_inner);
    let (placement, made) = match &mut *placed {
        Some(earlier) => earlier,
        empty => {
            empty.insert(place(env, launch, identity, settings.clone()).map_err(reword_fault)?)
        }
    };
    match settings.map_err(reword_fault)?.gpu_ids() {
        Some(list) if !made.gpus.iter().all(|gpu| list.names(gpu.index, gpu.uuid.as_ref())) => {
            let fix =
                "choose the GPU in the first call, or with the gpurun command if that started it";
            Err(Fault::usage(format!(
                "this process has been placed on GPU {} already, not on {list}; {fix}",
                made.gpus[0].index
            )))
        }
        _ => Ok(placement.clone()),
    }
}

fn place(
    env: &Env,
    launch: &Identity,
    identity: &Identity,
    settings: Result<Settings, Fault>,
) -> Result<(Placement, RankPlacement), Fault> {
    let mut warnings = Vec::new();
    let mut collect = |notice: Notice| match notice {
        Notice::Planned(planned) => warnings.extend(planned.warnings.iter().cloned()),
        Notice::Note(text) | Notice::Warning(text) => warnings.push(text.to_owned()),
        Notice::Failed(_) | Notice::Checked(_) | Notice::Tested(_) => {}
    };
    let describe = || {
        // A rank with a wrong option still comes, so that the others do not wait for it.
        let request = request(env, identity, &settings.clone().unwrap_or_default());
        RankRequest { fault: settings.err().or(request.fault), ..request }
    };
    let made =
        rank::place(&Job::new(env, identity), Some(launch), describe, &mut collect)?.placement;
    let gpu = made.gpus.first();
    let placement = Placement {
        device: made.device(),
        devices: made.exposure.devices.iter().map(|ordinal| ordinal.0 as i32).collect(),
        gpu: gpu.map(|gpu| gpu.index.0),
        uuid: gpu.and_then(|gpu| Some(gpu.uuid.as_ref()?.to_string())),
        free_mib: made.free.map(|size| size.0),
        sharers: made.sharers,
        cpus: made.cpus.clone(),
        numa: made.numa,
        nic: made.nic.as_ref().map(|nic| nic.name.clone()),
        rank: identity.rank,
        local_rank: identity.local_rank,
        local_size: identity.local_size,
        warnings: warnings.iter().map(|warning| reword(warning)).collect(),
    };
    Ok((placement, made))
}
