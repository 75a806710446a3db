//! A rank whose program is a launcher such as torchrun: what that means for its request, and for
//! the variables that all its workers inherit.

use crate::fault::Fault;
use crate::gpu::mask;
use crate::plan::GpusPerRank;
use crate::programs::workers::WorkerCount;
use crate::programs::{Mentions, Workers};
use crate::protocol::{RankPlacement, RankRequest};
use crate::site::Identity;
use crate::sys::command::Variable;
use crate::units::counted;

/// A worker would take these for its own numbers.
const OF_ONE_PROCESS: [&str; 4] =
    ["GPURUN_DEVICE", "GPURUN_RANK", "GPURUN_LOCAL_RANK", "GPURUN_LOCAL_SIZE"];

/// Makes the request one for all the workers. The launcher's own choice of GPUs wins, so that the
/// claim is on the GPUs that will really be used.
#[cold]
pub fn inform(request: &mut RankRequest, workers: &Workers, identity: &Identity) {
    let launcher = &workers.launcher;
    if request.settings.torch {
        request.fault = Some(Fault::usage(format!(
            "--torch takes the place of {launcher}; write gpurun -n N --torch python SCRIPT, or drop --torch"
        )));
    }
    if identity.local_size > 1 {
        request.warnings.push(format!(
            "each of this node's {} ranks starts its own {launcher}; for one job, start one rank per node and give it GPUs with -g",
            identity.local_size
        ));
    }
    if request.settings.wants_gpus() {
        request.warnings.extend(workers.about_own_gpus());
        if let Some(value) = workers.own_mask() {
            let (mut mask, name) = (request.mask(), workers.own_mask_variable());
            mask.set(name, Some(value));
            (mask.pci_order, mask.others.programs_own) = (true, Some(name.into()));
            request.set_mask(mask);
        }
        if let Some(count) = workers.fixed_gpus() {
            let wish = request.settings.gpus_per_rank.replace(GpusPerRank::Exactly(count));
            if let Some(GpusPerRank::Exactly(wish)) = wish
                && wish != count
            {
                let gpus = counted(count, "GPU");
                request.warnings.push(format!(
                    "{launcher} is told to use {gpus}, which overrides -g {wish}; make the two agree"
                ));
            }
        }
    }
    let gpus = match request.settings.gpus_per_rank {
        Some(GpusPerRank::Exactly(count)) => count,
        _ => 1,
    };
    request.threads = request.threads.map(|each| each.saturating_mul(workers.number(gpus)));
    request.workers = Some(workers.clone());
}

/// Whether no one device is right for all the workers.
pub fn are_several(workers: &Workers, placement: &RankPlacement) -> bool {
    let gpus = placement.gpus.len();
    gpus > 0 && (workers.number(gpus) > 1 || workers.count == WorkerCount::Unknown)
}

/// The changes that the workers need, after those for any program.
#[cold]
pub fn variables(
    workers: &Workers,
    command: &Mentions,
    placement: &RankPlacement,
) -> Vec<Variable> {
    let mut variables = Vec::new();
    if workers.own_mask().is_some() {
        // The launcher's numbers were read in this order.
        variables.push((mask::CUDA_ORDER.into(), Some(mask::PCI_ORDER.into())));
    }
    if are_several(workers, placement) {
        // A script may need them itself, as for `--node-rank $GPURUN_RANK`.
        let script = if workers.place.is_none() { command.main_script.as_ref() } else { None };
        let is_unused = |name: &&str| script.is_none_or(|script| !script.code.contains(name));
        variables
            .extend(OF_ONE_PROCESS.into_iter().filter(is_unused).map(|name| (name.into(), None)));
    }
    variables
}

/// A warning if the placeholders that the command has `used` would put all workers on one GPU.
pub fn about_placeholders(request: &RankRequest, used: &[String]) -> Option<String> {
    let workers =
        request.workers.as_ref().filter(|workers| workers.count != WorkerCount::Exactly(1))?;
    used.iter().any(|name| name == "device").then(|| {
        format!(
            "{{gpurun:device}} is the same for all of {}'s workers; have the script read LOCAL_RANK",
            workers.launcher
        )
    })
}
