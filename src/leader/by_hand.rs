//! The options with which a user or a site places ranks by hand, checked against the node.

use crate::fault::Fault;
use crate::node::{Core, GpuIndex, Node};
use crate::options::{GpuRanks, RankMap, Reserve, Settings, Smt};
use crate::plan::{Bind, GpusPerRank, Policy, RankResources};
use crate::protocol::RankRequest;
use crate::site::Job;
use crate::sys::{CpuSet, IdSet};
use crate::units::{counted, listed};

/// Applies `--reserve-cpus`, `--map-cpu` and `--map-gpu`. Returns the warnings.
pub fn apply(
    job: &Job,
    node: &Node,
    requests: &[RankRequest],
    ranks: &mut [RankResources],
    policy: &mut Policy,
) -> Result<Vec<String>, Fault> {
    let settings = &requests[0].settings;
    let mut warnings = Vec::from_iter(about_gpu_ranks(job, requests));
    if policy.bind == Bind::None {
        warnings.extend(without_binding(settings));
    } else {
        policy.reserved = reserved_cpus(node, &settings.reserve_cpus)?;
        if settings.map_cpu.is_given() {
            map_cpus(node, requests, ranks, &policy.reserved)?;
            policy.bind = Bind::Mapped;
        }
    }
    if settings.map_gpu.is_given() {
        for (request, rank) in requests.iter().zip(ranks).filter(|(_, rank)| rank.needs.wants_gpu())
        {
            map_gpus(node, request, rank)?;
        }
    }
    Ok(warnings)
}

fn without_binding(settings: &Settings) -> Option<String> {
    let options = [
        ("--map-cpu", settings.map_cpu.is_given()),
        ("--reserve-cpus", settings.reserve_cpus != Reserve::None),
        ("--smt off", settings.smt == Smt::Off),
    ];
    let ignored: Vec<&str> =
        options.iter().filter(|(_, is_given)| *is_given).map(|(name, _)| *name).collect();
    if ignored.is_empty() {
        return None;
    }
    Some(format!(
        "--bind none leaves the CPUs alone, so gpurun ignores {}; drop one or the other",
        ignored.join(" and ")
    ))
}

/// A list that goes past the node's ranks was probably written in the job's own numbers.
fn about_gpu_ranks(job: &Job, requests: &[RankRequest]) -> Option<String> {
    let GpuRanks::Only(wanted) = &requests[0].settings.gpu_ranks else { return None };
    let size = job.identity.local_size.max(requests.len());
    let missing: IdSet = wanted.iter().filter(|&rank| rank as usize >= size).collect();
    if missing.is_empty() {
        return None;
    }
    Some(format!(
        "--gpu-ranks names {}, but this node has only {}; number them from 0 on each node",
        listed("local rank", &missing),
        counted(size, "rank")
    ))
}

fn reserved_cpus(node: &Node, reserve: &Reserve) -> Result<CpuSet, Fault> {
    let first_of = |option: &str, parts: &str, part: fn(&Core) -> Option<u32>| {
        let mut seen = std::collections::HashSet::new();
        let firsts = node
            .cores
            .iter()
            .filter(|core| part(core).is_some() && seen.insert((core.socket, part(core))));
        let cpus = CpuSet::union(firsts.map(|core| &core.cpus));
        if cpus.is_empty() {
            return Err(Fault::usage(format!(
                "--reserve-cpus {option}: this node's {parts} are unknown; list the CPUs by number"
            )));
        }
        Ok(cpus)
    };
    match reserve {
        Reserve::None => Ok(CpuSet::default()),
        Reserve::FirstOfL3 => first_of("first-of-l3", "L3 caches", |core| core.l3),
        Reserve::FirstOfSocket => first_of("first-of-socket", "sockets", |core| core.socket),
        Reserve::Cpus(cpus) if cpus.is_subset(&node.cpus()) => Ok(cpus.clone()),
        Reserve::Cpus(cpus) => Err(Fault::usage(format!(
            "--reserve-cpus {cpus}: {}; name only those",
            cpus_of("this node has", &node.cpus())
        ))),
    }
}

fn cpus_of(subject: &str, cpus: &CpuSet) -> String {
    if cpus.is_empty() {
        "this node's CPUs are unknown".into()
    } else {
        format!("{subject} {}", listed("CPU", cpus))
    }
}

fn entry<'a>(option: &str, map: &'a RankMap, local_rank: usize) -> Result<&'a IdSet, Fault> {
    map.entries().get(local_rank).ok_or_else(|| {
        Fault::usage(format!(
            "{option} has entries for {}, and none for local rank {local_rank}; give one for each rank of a node",
            counted(map.entries().len(), "rank")
        ))
    })
}

fn map_cpus(
    node: &Node,
    requests: &[RankRequest],
    ranks: &mut [RankResources],
    reserved: &CpuSet,
) -> Result<(), Fault> {
    let pool = CpuSet::union(ranks.iter().map(|rank| &rank.cpus));
    let reserved_cores = node.cores.iter().filter(|core| core.cpus.intersects(reserved));
    let reserved = CpuSet::union(reserved_cores.map(|core| &core.cpus));
    for (request, rank) in requests.iter().zip(ranks) {
        let cpus = entry("--map-cpu", &request.settings.map_cpu, request.local_rank)?;
        let refuse = |cause: String| {
            let (local_rank, cpus) = (request.local_rank, listed("CPU", cpus));
            Err(Fault::usage(format!(
                "--map-cpu gives local rank {local_rank} {cpus}, but {cause}"
            )))
        };
        // A late rank knows only its own mask, and the kernel will say if it may not have these.
        if !cpus.is_subset(&pool) && request.reservation.is_none() {
            return refuse(format!(
                "{}; change the map, or have the launcher give the job those CPUs",
                cpus_of("the job may use only", &pool)
            ));
        }
        if cpus.intersects(&reserved) {
            let both = listed("CPU", &cpus.intersection(&reserved));
            return refuse(format!("--reserve-cpus keeps {both} free; change one of the two"));
        }
        rank.cpus = cpus.clone();
    }
    Ok(())
}

fn map_gpus(node: &Node, request: &RankRequest, rank: &mut RankResources) -> Result<(), Fault> {
    let (settings, local_rank) = (&request.settings, request.local_rank);
    let mapped = entry("--map-gpu", &settings.map_gpu, local_rank)?;
    // It has fallen back to the CPU.
    if rank.gpus.is_empty() && settings.cpu_fallback {
        return Ok(());
    }
    let refuse = |cause: String| {
        let gpus = listed("GPU", mapped);
        Err(Fault::usage(format!("--map-gpu gives local rank {local_rank} {gpus}, but {cause}")))
    };
    let gpus: Vec<GpuIndex> = mapped.iter().map(|gpu| GpuIndex(gpu as usize)).collect();
    if gpus.iter().any(|gpu| gpu.0 >= node.gpus.len()) {
        let known = listed("GPU", &IdSet::from_iter(0..node.gpus.len()));
        return refuse(format!("gpurun topo shows only {known}; change the map"));
    }
    if !gpus.iter().all(|gpu| rank.gpus.contains(gpu)) {
        let visible: IdSet = rank.gpus.iter().map(|gpu| gpu.0).collect();
        let visible = if visible.is_empty() {
            "none".into()
        } else {
            format!("only {}", listed("GPU", &visible))
        };
        return refuse(format!(
            "it may use {visible}; change the map, or widen --gpu-ids, its mask or srun's --gpu-bind"
        ));
    }
    if let Some(GpusPerRank::Exactly(count)) = settings.gpus_per_rank
        && count != gpus.len()
    {
        return refuse(format!(
            "--gpus-per-rank is {count}; drop that, or join a rank's GPUs as in 0+1,2+3"
        ));
    }
    rank.needs.gpus = GpusPerRank::Exactly(gpus.len());
    rank.mapped_gpus = Some(gpus);
    Ok(())
}
