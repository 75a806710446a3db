//! torchrun, which leaves the mask alone.

use super::arguments::LauncherArguments;
use super::team::{WorkerCount, Workers};
use crate::sys::Env;

pub const SWITCHES: &str =
    "-h --help -m --module --standalone --no-python --run-path --use-env --virtual-local-rank";

pub fn workers(env: &Env, arguments: &LauncherArguments) -> Workers {
    let count = match arguments.value("--nproc-per-node").or(env.text("PET_NPROC_PER_NODE")) {
        Some("gpu" | "auto") => WorkerCount::PerGpu,
        Some(count) => WorkerCount::parse(count),
        None if arguments.are_incomplete() => WorkerCount::Unknown,
        None => WorkerCount::Exactly(1),
    };
    Workers {
        launcher: "torchrun".into(),
        count,
        count_advice: "give it --nproc-per-node gpu".into(),
        ..Workers::default()
    }
}
