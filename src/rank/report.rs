//! `--report`: a sampler for each device view, since one can read only the GPUs that it can open.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::RankPlacement;
use super::admission::Admitted;
use super::request::RankRequest;
use super::view_proxy::{self, ViewProxies};
use crate::node::file::to_toml;
use crate::sample::{self, GpuRecord, JobRecord, RankRecord, Recording, SamplerTask};
use crate::site::Job;
use crate::sys::{host_name, reason};

/// Starts the samplers. The error is the cause, and only a warning to the job.
pub fn start(
    admitted: &Admitted,
    own: &RankRequest,
    requests: &[RankRequest],
    job: &Job,
    placements: &BTreeMap<usize, RankPlacement>,
    proxies: &mut ViewProxies,
) -> Result<(), String> {
    let node_view = &admitted.node_view;
    if node_view.is_saved() {
        return Err("a rehearsal on a saved node has no GPU to watch; drop --topology".into());
    }
    view_proxy::check_one_namespace(own, requests)?;
    let named = own.settings.report.as_ref().filter(|folder| !folder.is_empty());
    let folder = named.map_or_else(
        || sample::default_folder(job.grant.as_ref().map(|grant| grant.job_id())),
        PathBuf::from,
    );
    let folder = std::path::absolute(folder).map_err(|error| reason(&error))?;
    let id = job.grant.as_ref().map(|grant| {
        let step = if job.identity.is_task() { grant.step_id() } else { None };
        step.unwrap_or_else(|| grant.job_id().to_owned())
    });
    let blank = Recording {
        format: sample::FORMAT,
        job: JobRecord {
            id,
            command: job.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            ranks: job.identity.size,
        },
        host: host_name(),
        node: to_toml(&node_view.node).map_err(|error| error.to_string())?,
        ..Recording::default()
    };
    let present = || requests.iter().filter(|request| !request.is_absent);
    for members in view_proxy::by_view(present()) {
        let rank = |request: &&RankRequest| {
            let placement = &placements[&request.local_rank];
            RankRecord {
                rank: request.rank,
                gpus: placement.gpus.iter().map(|gpu| gpu.index).collect(),
                planned_cpus: placement.cpus.clone(),
                ..RankRecord::default()
            }
        };
        let gpu = |index| {
            let gpu = node_view.node.gpu(index);
            let (uuid, name) = (gpu.uuid.clone().unwrap_or_default(), gpu.name.clone());
            GpuRecord { index, uuid, name, total_mib: gpu.total, ..GpuRecord::default() }
        };
        let task = SamplerTask {
            folder: folder.clone().into(),
            recording: Recording {
                mps: members.iter().any(|member| placements[&member.local_rank].mps.is_some()),
                ranks: members.iter().map(rank).collect(),
                gpus: node_view.seen_by(&members[0].view).openable().into_iter().map(gpu).collect(),
                ..blank.clone()
            },
            processes: present().map(|request| (request.rank, request.process)).collect(),
        };
        proxies.start(sample::SAMPLER, &task, node_view, &members, Duration::ZERO)?;
    }
    Ok(())
}
