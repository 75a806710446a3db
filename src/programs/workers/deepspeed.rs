//! DeepSpeed's launcher. It follows the mask only if none of its options mentions GPUs or nodes:
//! with `--num_gpus 2` it takes the node's first two GPUs, whoever is using them.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::arguments::LauncherArguments;
use super::team::{OwnGpus, WorkerCount, Workers};
use crate::sys::command::quote;
use crate::sys::port;

const NAME: &str = "deepspeed";

pub const SWITCHES: &str = "-h --help -q --quiet --module --no-python --no-local-rank --no-ssh \
    --no-ssh-check --force-multi --save-pid --bind-cores-to-rank";

const COUNT: &str = "--num-gpus --num-accelerators";
const NODES: &str = "--num-nodes";

/// The list of hosts, unless `--hostfile` names another.
const HOST_FILE: &str = "/job/hostfile";

const FIX: &str = "drop that to let gpurun choose";

/// It ignores a list that is missing or empty.
fn host_file<'a>(arguments: &LauncherArguments<'a>) -> Option<&'a str> {
    let file = arguments.value("-H --hostfile").unwrap_or(HOST_FILE);
    let has_hosts = Path::new(file).metadata().is_ok_and(|file| file.len() > 0);
    (has_hosts || file.contains('$')).then_some(file)
}

/// `is_adjustable` if its arguments are those of gpurun's command, and so will be [`adjusted`].
pub fn workers(arguments: &LauncherArguments, is_adjustable: bool) -> Workers {
    let count = arguments.value(COUNT).map(WorkerCount::parse);
    let own_gpus = own_gpus(arguments, is_adjustable);
    let is_per_gpu = !arguments.are_incomplete()
        && own_gpus.as_ref().is_none_or(|own_gpus| own_gpus.mask.is_some());
    Workers {
        launcher: NAME.into(),
        count: count.unwrap_or(if is_per_gpu { WorkerCount::PerGpu } else { WorkerCount::Unknown }),
        count_advice: "drop its --num_gpus".into(),
        needs_indices: true,
        count_is_binding: own_gpus.is_none(),
        own_gpus,
        place: None,
    }
}

fn own_gpus(arguments: &LauncherArguments, is_adjustable: bool) -> Option<OwnGpus> {
    let setting = |option: &str, value: &str| format!("{option} {}", quote(value));
    let unknown = |setting| Some(OwnGpus { setting, mask: None, variable: None, fix: FIX.into() });
    if let Some(file) = host_file(arguments) {
        let fix =
            "to place its workers, use deepspeed --no_python --no_local_rank gpurun python SCRIPT";
        return Some(OwnGpus {
            variable: None,
            setting: setting("the host file", file),
            mask: None,
            fix: fix.into(),
        });
    }
    if let Some(list) = arguments.value("-i --include") {
        let slots = list.strip_prefix("localhost:").unwrap_or_default();
        return Some(OwnGpus::listed(setting("--include", list), slots, FIX));
    }
    if let Some(list) = arguments.value("-e --exclude") {
        return unknown(setting("--exclude", list));
    }
    let count = arguments.value(COUNT).filter(|_| !is_adjustable)?;
    match count.parse::<u8>() {
        Ok(gpus) => {
            let first: Vec<String> = (0..gpus).map(|gpu| gpu.to_string()).collect();
            Some(OwnGpus::listed(setting("--num_gpus", count), &first.join(","), FIX))
        }
        Err(_) => unknown(setting("--num_gpus", count)),
    }
}

/// A command whose launcher has been given `gpus`, changed so that it can share the node.
///
/// deepspeed loses a `--num_gpus` that the mask now stands for, and `--num_nodes 1`, which it
/// refuses beside a mask. It gets a free port, since its own default is the same for every job.
#[cold]
pub fn adjusted(command: &[OsString], workers: &Workers, gpus: usize) -> io::Result<Vec<OsString>> {
    let Some(place) = workers.place.filter(|_| workers.launcher == NAME) else {
        return Ok(command.to_vec());
    };
    let (launcher, rest) = command.split_at(place);
    let texts: Vec<String> = rest.iter().map(|word| word.to_string_lossy().into()).collect();
    let arguments = LauncherArguments::read(&texts, SWITCHES);
    if host_file(&arguments).is_some() {
        return Ok(command.to_vec());
    }
    let mut dropped = Vec::new();
    if workers.own_gpus.is_none() && gpus > 0 && workers.number(gpus) == gpus {
        dropped.extend(arguments.all(COUNT));
        dropped.extend(arguments.all(NODES).filter(|nodes| nodes.value == "1"));
    }
    let mut words = launcher.to_vec();
    if !arguments.has("--master-port") {
        words.push(format!("--master_port={}", port::reserve()?).into());
    }
    let is_kept = |place: &usize| !dropped.iter().any(|option| option.words.contains(place));
    words.extend((0..rest.len()).filter(is_kept).map(|place| rest[place].clone()));
    Ok(words)
}
