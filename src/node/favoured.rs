//! The GPUs that `gpurun tune` asks a run to take again, so that its settings meet the same ones.
//!
//! `--gpu-ids` would not do. It is one list for all nodes, and it changes what `--ranks-per-gpu`,
//! `-g auto` and `--expose all` mean.

use super::{GpuIndex, GpuKey, Node};
use crate::sys::{Env, host_name};

/// Holds entries of the form `HOST=KEY` with commas between them, the most favoured first.
pub const VARIABLE: &str = "GPURUN_TUNE_GPUS";

/// One argument of a command may have 128 KiB, and some launchers join all of them into one.
const MAX_BYTES: usize = 32 << 10;

/// The variable's value for some GPUs with their hosts, or for as many of them as fit.
pub fn value<'a>(gpus: impl Iterator<Item = (&'a str, &'a GpuKey)>) -> String {
    let mut text = String::new();
    for entry in gpus.map(|(host, key)| format!("{host}={key},")) {
        if text.len() + entry.len() > MAX_BYTES {
            break;
        }
        text += &entry;
    }
    text.trim_end_matches(',').to_owned()
}

/// The GPUs of this machine that the variable names, in its order.
pub fn on_this_host(env: &Env, node: &Node) -> Vec<GpuIndex> {
    let Some(value) = env.text(VARIABLE) else { return Vec::new() };
    let prefix = host_name() + "=";
    let keys = value.split(',').filter_map(|entry| entry.strip_prefix(&prefix));
    let has_key = |gpu: GpuIndex, key: &str| node.gpu(gpu).key().is_some_and(|own| own.0 == key);
    keys.filter_map(|key| node.gpu_indices().find(|&gpu| has_key(gpu, key))).collect()
}
