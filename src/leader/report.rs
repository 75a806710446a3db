//! `--report`: a sampler for each device view, since one can read only the GPUs that it can open.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::proxies::{SidecarOrder, ViewError, ViewProxies, check_one_namespace};
use crate::discover::NodeView;
use crate::node::file::to_toml;
use crate::protocol::{RankPlacement, RankRequest};
use crate::sample::{self, JobRecord, RankRecord, Recording, SamplerTask};
use crate::site::Job;
use crate::sys::{host_name, reason};

/// Why a job runs without a report.
#[derive(Debug, thiserror::Error)]
pub enum SamplerError {
    #[error("a rehearsal on a saved node has no GPU to watch; drop --topology")]
    SavedNode,
    #[error("{}", reason(.0))]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    View(#[from] ViewError),
}

/// Starts the samplers.
pub fn start(
    job: &Job,
    node_view: &NodeView,
    own: &RankRequest,
    requests: &[RankRequest],
    placements: &BTreeMap<usize, RankPlacement>,
    proxies: &mut ViewProxies,
) -> Result<(), SamplerError> {
    if node_view.is_saved() {
        return Err(SamplerError::SavedNode);
    }
    check_one_namespace(own, requests)?;
    let folder = match &own.settings.report {
        Some(named) if !named.is_empty() => PathBuf::from(named),
        _ => sample::default_folder(job.grant.as_ref().map(|grant| grant.job_id())),
    };
    let folder = std::path::absolute(folder)?;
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
        launch: job.launch_name(),
        in_array: job.grant.as_ref().is_some_and(|grant| grant.is_in_array()),
        host: host_name(),
        node: to_toml(&node_view.node).map_err(std::io::Error::other)?,
        ..Recording::default()
    };
    let present = || requests.iter().filter(|request| !request.is_absent);
    let mut sorted = Vec::from_iter(present());
    sorted.sort_by_key(|request| &request.view);
    for members in sorted.chunk_by(|a, b| a.view == b.view) {
        let rank = |request: &&RankRequest| {
            let placement = &placements[&request.local_rank];
            RankRecord {
                rank: request.rank,
                gpus: placement.gpus.iter().map(|gpu| gpu.index).collect(),
                gpu_mem_mib: placement.gpu_mem,
                planned_cpus: placement.cpus.clone(),
                ..RankRecord::default()
            }
        };
        let task = SamplerTask {
            folder: folder.clone().into(),
            recording: Recording {
                vendor: node_view.seen_by(&members[0].view).vendor,
                mps: members.iter().any(|member| placements[&member.local_rank].mps.is_some()),
                ranks: members.iter().map(rank).collect(),
                gpus: sample::blank_gpus(node_view.seen_by(&members[0].view)),
                ..blank.clone()
            },
            processes: present().map(|request| (request.rank, request.process)).collect(),
        };
        let order = SidecarOrder {
            role: sample::SAMPLER,
            task: &task,
            ranks: members,
            limit: Duration::ZERO,
        };
        proxies.start_sidecar(&job.env, node_view, &order)?;
    }
    Ok(())
}
