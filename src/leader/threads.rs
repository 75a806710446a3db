//! Each rank's OpenMP settings: how many threads it runs, and that they stay on its cores.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::node::Node;
use crate::options::{BindChoice, OmpThreads};
use crate::programs::openmp;
use crate::protocol::{RankPlacement, RankRequest};
use crate::sys::CpuSet;
use crate::sys::command::quote;

/// Sets the placements' thread counts and OpenMP variables. Returns the warnings.
pub fn settle(
    node: &Node,
    requests: &[RankRequest],
    placements: &mut BTreeMap<usize, RankPlacement>,
) -> Vec<String> {
    let is_bound = |request: &RankRequest, placement: &RankPlacement| {
        request.settings.bind != BindChoice::None && !placement.cpus.is_empty()
    };
    // A list of CPUs that is wrong for one rank was not written for the others either.
    let mut escaping = BTreeSet::new();
    let mut sharers: HashMap<u64, usize> = HashMap::new();
    for request in requests {
        let placement = &placements[&request.local_rank];
        if is_bound(request, placement) {
            escaping.extend(request.pinning.escaping(&placement.cpus));
        }
        request.quotas.iter().for_each(|quota| *sharers.entry(quota.cgroup).or_default() += 1);
    }

    let mut warnings = Vec::new();
    for (request, placement) in requests.iter().zip(placements.values_mut()) {
        if request.pinning.fills_hardware_threads() && is_bound(request, placement) {
            placement.threads = placement.cpus.len();
        }
        for quota in &request.quotas {
            let share = quota.cpus / sharers[&quota.cgroup] as f64;
            placement.threads = placement.threads.min((share as usize).max(1));
        }
        if let Some(workers) = &request.workers
            && placement.threads > 0
        {
            placement.threads = (placement.threads / workers.number(placement.gpus.len())).max(1);
            warnings.extend(workers_pinning(request, workers.number(placement.gpus.len())));
        }
        if is_bound(request, placement) && placement.cpus != request.cpus {
            warnings.extend(self_pinning(request));
            warnings.extend(too_many_threads(request, placement));
        }
        if !request.in_program {
            warnings.extend(correct(node, request, placement, &escaping));
        }
    }
    warnings
}

/// A warning about pinning that no variable can correct.
fn self_pinning(request: &RankRequest) -> Option<String> {
    if request.in_program {
        let variable = request.pinning.cause()?;
        return Some(format!(
            "with {variable} set, OpenMP chose its threads' CPUs before this call, and they may \
             leave the rank's cores; unset it, or start the program with gpurun in front"
        ));
    }
    let option = request.pin_option.as_ref()?;
    Some(format!("the program's {option} can move its threads off the rank's cores; drop it"))
}

/// A warning about workers that have the same CPU mask, and so pin their threads to the same cores.
fn workers_pinning(request: &RankRequest, workers: usize) -> Option<String> {
    let variable = request.pinning.cause()?;
    (workers > 1).then(|| {
        format!(
            "with {variable} set, all the workers pin their threads to the same cores; unset it, \
             or start them with gpurun -n {workers} --torch"
        )
    })
}

/// A warning about a thread count that no variable can correct.
fn too_many_threads(request: &RankRequest, placement: &RankPlacement) -> Option<String> {
    let option = request.missing_thread_option.as_ref()?;
    Some(format!(
        "the program starts threads for CPUs outside the rank's cores too, which can make it many \
         times slower; give it {option} with at most {}, or give gpurun --bind none",
        placement.cpus.len()
    ))
}

fn correct(
    node: &Node,
    request: &RankRequest,
    placement: &mut RankPlacement,
    escaping: &BTreeSet<(&str, &str)>,
) -> Vec<String> {
    let cores = || -> Vec<CpuSet> {
        let own = node.cores.iter().map(|core| core.cpus.intersection(&placement.cpus));
        own.filter(|cpus| !cpus.is_empty()).collect()
    };
    let may_set = |name: &str| {
        request.settings.omp_threads != OmpThreads::Keep
            && !request.fixed.iter().any(|fixed| fixed == name)
    };
    let (mut changes, mut warnings) = (Vec::new(), Vec::new());
    for &(name, value) in escaping.iter().filter(|(name, value)| request.pinning.has(name, value)) {
        let setting = format!("{name}={}", quote(value));
        match openmp::correction(name, &cores()) {
            Some(corrected) if may_set(name) => {
                changes.push((name.to_owned(), corrected));
                warnings.push(format!(
                    "{setting} names CPUs outside a rank's cores, so each rank gets its own cores \
                     in it; unset it, or keep it with --bind none"
                ));
            }
            _ => warnings.push(format!(
                "{setting} can move threads off their rank's cores; unset it, or add --bind none"
            )),
        }
    }
    if let Some((name, value)) = request.pinning.missing_places()
        && may_set(name)
        && cores().iter().any(|core| core.len() > 1)
    {
        changes.push((name.into(), value.into()));
    }
    placement.openmp = changes;
    warnings
}
