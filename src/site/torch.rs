//! `--torch`: the variables that torchrun would give a rank.
//!
//! Ranks of different nodes cannot ask each other where rank 0 will listen, since gpurun has no
//! network protocol. Each works that out from what its launcher tells it.

use std::ffi::OsString;

use super::hosts::is_this_host;
use super::identity::Identity;
use super::job::Job;
use super::launcher::torchrun::{OWN_RUN, RUN_ID};
use crate::fault::Fault;
use crate::options::Settings;
use crate::plan::GpusPerRank;
use crate::sys::command::{Variable, quote};
use crate::sys::{Env, host_name, port, random_name, reason, stable_hash};

const ADDRESS: &str = "MASTER_ADDR";
const PORT: &str = "MASTER_PORT";

/// With these `gpurun -n` tells an mpirun's ranks their hosts, in order, and their port.
const LAUNCH_HOSTS: &str = "GPURUN_LAUNCH_HOSTS";
const LAUNCH_PORT: &str = "GPURUN_LAUNCH_PORT";

/// Ports that are chosen unseen lie below torchrun's 29500 and those that Linux hands out.
const FIRST_PORT: u64 = 14_000;
const PORTS: u64 = 15_493;
/// The distance between the ports of successive jobs. It has no factor in common with `PORTS`,
/// and keeps the steps of recent jobs far apart.
const JOB_STRIDE: u64 = 9_575;

/// The nodes of a job, as one rank sees them.
struct RankNodes {
    /// The address of the first.
    first: String,
    /// The number of the rank's own.
    own: usize,
    count: usize,
    /// The port for rank 0, if one is known.
    port: Option<u16>,
}

/// A port that all nodes can derive from the numbers of a job and its step.
fn derived_port(job: u64, step: u64) -> u16 {
    (FIRST_PORT + (job % PORTS * JOB_STRIDE + step % PORTS) % PORTS) as u16
}

/// The options that tell ranks where to meet, if an mpirun is to start them on `hosts`.
pub fn options_for_ranks(hosts: &[&str]) -> Result<Vec<OsString>, Fault> {
    let port = if hosts.first().is_some_and(|first| is_this_host(first)) {
        free_port()?
    } else {
        derived_port(stable_hash(random_name().as_bytes()), 0)
    };
    // To the other hosts, localhost would be themselves.
    let for_all = |&host: &&str| match host {
        "localhost" | "127.0.0.1" => host_name(),
        _ => host.to_owned(),
    };
    let hosts = hosts.iter().map(for_all).collect::<Vec<_>>().join(",");
    Ok(vec![
        format!("--set={LAUNCH_HOSTS}={hosts}").into(),
        format!("--set={LAUNCH_PORT}={port}").into(),
    ])
}

/// A port on this node that no other job is about to take.
pub fn free_port() -> Result<u16, Fault> {
    port::reserve().map_err(|error| {
        Fault::failed(format!("--torch: no port can be opened here ({})", reason(&error)))
    })
}

impl RankNodes {
    /// `local_port` is the one that the node's leader has chosen.
    fn of(job: &Job, local_port: Option<u16>) -> Option<RankNodes> {
        let (env, identity) = (&job.env, &job.identity);
        if identity.size == identity.local_size {
            return Some(RankNodes {
                first: "127.0.0.1".into(),
                own: 0,
                count: 1,
                port: local_port,
            });
        }
        if identity.is_task() {
            let step = job.grant.as_ref()?.step()?;
            return Some(RankNodes {
                first: step.hosts.first()?.clone(),
                own: step.own_host,
                count: step.hosts.len(),
                port: Some(derived_port(step.job as u64, step.number as u64)),
            });
        }
        let hosts: Vec<&str> =
            env.text(LAUNCH_HOSTS).filter(|_| job.launched)?.split(',').collect();
        // A list may name hosts by their addresses, and then only rank 0 knows which is its own.
        let own = hosts.iter().position(|host| is_this_host(host));
        Some(RankNodes {
            first: hosts[0].into(),
            own: own.unwrap_or(identity.rank / identity.local_size).min(hosts.len() - 1),
            count: hosts.len(),
            port: env.text(LAUNCH_PORT)?.parse().ok(),
        })
    }
}

/// The variables for one rank. `set` are the names of `--set`, and `local_port` is the leader's.
#[cold]
pub fn variables(job: &Job, set: &[&str], local_port: Option<u16>) -> Result<Vec<Variable>, Fault> {
    let (env, identity) = (&job.env, &job.identity);
    if identity.launcher.is_some_and(|launcher| launcher.device_is_local_rank) {
        // torchrun or DeepSpeed has set them.
        return Ok(Vec::new());
    }
    if !identity.size_is_known {
        return Err(Fault::usage(
            "--torch: this launcher does not tell the number of ranks; start them with gpurun -n",
        ));
    }
    let nodes = RankNodes::of(job, local_port);
    let users = |name| users_value(env, set, name);
    let address = address(users(ADDRESS), nodes.as_ref(), identity)?;
    let port = match (users(PORT), &nodes) {
        (Some(text), _) => text.parse().ok().filter(|&port| port > 0).ok_or_else(|| {
            let text = quote(text);
            Fault::usage(format!("{PORT}={text} is no port; give one from 1 to 65535, or unset it"))
        })?,
        (None, Some(nodes)) => nodes.port.ok_or_else(|| {
            Fault::failed(format!(
                "--torch: the node's ranks have not met, so they have no common port; raise --meet-timeout, or set {PORT}"
            ))
        })?,
        (None, None) => return Err(unknown_nodes()),
    };
    if identity.rank == 0 && !job.preview {
        port::check_free(port).map_err(|error| {
            let fix = match users(PORT) {
                Some(_) => format!("unset {PORT} to let gpurun choose one"),
                None => format!("start the job again, or set {PORT}"),
            };
            let cause = reason(&error);
            Fault::failed(format!("--torch: rank 0 cannot listen on port {port} ({cause}); {fix}"))
        })?;
    }

    let number = |value: usize| Some(value.to_string());
    let values = [
        ("RANK", number(identity.rank)),
        ("WORLD_SIZE", number(identity.size)),
        ("LOCAL_RANK", number(identity.local_rank)),
        ("LOCAL_WORLD_SIZE", number(identity.local_size)),
        ("GROUP_RANK", nodes.as_ref().and_then(|nodes| number(nodes.own))),
        ("GROUP_WORLD_SIZE", nodes.as_ref().and_then(|nodes| number(nodes.count))),
        (ADDRESS, Some(address)),
        (PORT, Some(port.to_string())),
        // With this, Lightning believes the others, and neither Slurm's nor an MPI's.
        (RUN_ID, Some(format!("{OWN_RUN}{port}"))),
        // Left by an outer torchrun, it would keep rank 0 from listening.
        ("TORCHELASTIC_USE_AGENT_STORE", None),
    ];
    Ok(values.into_iter().map(|(name, value)| (name.into(), value.map(Into::into))).collect())
}

/// A warning for `-g 4 --torch`, where `-n 4` was probably meant.
pub fn about_single_rank(identity: &Identity, settings: &Settings) -> Option<String> {
    let Some(GpusPerRank::Exactly(gpus @ 2..)) = settings.gpus_per_rank else { return None };
    (settings.torch && identity.launcher.is_none()).then(|| {
        format!("--torch: this is one rank with {gpus} GPUs; for a rank on each, give -n {gpus} instead of -g")
    })
}

/// A variable's value, unless it is that of an outer job's ranks.
fn users_value<'a>(env: &'a Env, set: &[&str], name: &str) -> Option<&'a str> {
    if set.contains(&name) || !env.has(RUN_ID) { env.text(name) } else { None }
}

fn address(
    users: Option<&str>,
    nodes: Option<&RankNodes>,
    identity: &Identity,
) -> Result<String, Fault> {
    match (users, nodes) {
        (Some(address), _) => Ok(address.into()),
        (None, Some(nodes)) if identity.rank == 0 && nodes.own != 0 => Err(Fault::failed(format!(
            "--torch: rank 0 is on {0}, and the others expect it on {1}; add --set {ADDRESS}={0}",
            host_name(),
            nodes.first
        ))),
        (None, Some(nodes)) => Ok(nodes.first.clone()),
        (None, None) => Err(unknown_nodes()),
    }
}

fn unknown_nodes() -> Fault {
    Fault::usage(format!(
        "--torch: this launcher does not tell where rank 0 runs; add --set {ADDRESS}=ITS_HOST --set {PORT}=A_FREE_PORT"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_of_recent_jobs_have_different_ports() {
        let steps = (4_000_000..4_000_200).flat_map(|job| (0..30).map(move |step| (job, step)));
        let ports: std::collections::BTreeSet<u16> =
            steps.map(|(job, step)| derived_port(job, step)).collect();
        assert_eq!(ports.len(), 200 * 30);
        assert!(ports.iter().all(|port| (14_000..29_500).contains(port)));
    }
}
