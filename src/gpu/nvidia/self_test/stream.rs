//! A stream of small kernels: the kind of load that MPS is for, with which `gpurun-test-gpu` measures it.

use std::path::Path;
use std::time::{Duration, Instant};

use super::compute::PTX;
use crate::gpu::nvidia::DriverError;
use crate::gpu::nvidia::cuda::Context;
use crate::gpu::nvidia::helper::start_cuda;
use crate::node::Ordinal;
use crate::sys::{Env, command, list_dir, reason};

const THREADS: u32 = 128;
/// The kernels between two waits for the GPU.
const BATCH: u32 = 16;
const START_LIMIT: Duration = Duration::from_secs(120);

/// Runs on this rank's GPU for `time`, from when all the node's ranks have signed in to `folder`.
/// Returns a line with the UUID that gpurun planned, the one that CUDA has, and the kernels per second.
pub fn small_kernels(env: &Env, folder: &Path, time: Duration) -> Result<String, DriverError> {
    let number = |name| {
        let unset = || DriverError::Other(format!("{name} is not set; run this under gpurun"));
        env.number(name).ok_or_else(unset)
    };
    let ordinal = Ordinal(number("GPURUN_DEVICE")? as u32);
    let (rank, size) = (number("GPURUN_LOCAL_RANK")?, number("GPURUN_LOCAL_SIZE")?);
    let cuda = start_cuda(env)?;
    let context = Context::open(&cuda, ordinal)?;
    let kernel = context.load(PTX, c"scramble")?;
    let values = context.allocate(THREADS as usize)?;
    // SAFETY: the kernel takes two buffers, and each of its threads touches one word of each.
    let launch = |_| unsafe { context.launch(&kernel, 1, THREADS, &[&values, &values]) };
    let batch = || context.time(|| (0..BATCH).try_for_each(launch));
    batch()?;

    // Contexts take seconds to open, and a rank that began early would have the GPU to itself.
    std::fs::write(folder.join(rank.to_string()), "")
        .map_err(|error| DriverError::Other(reason(&error)))?;
    let all_there = command::poll(START_LIMIT, || (list_dir(folder).len() >= size).then_some(()));
    all_there
        .ok_or(DriverError::Other(format!("the other ranks did not start in {START_LIMIT:?}")))?;
    let (start, mut count) = (Instant::now(), 0.0);
    while start.elapsed() < time {
        batch()?;
        count += f64::from(BATCH);
    }
    let rate = count / start.elapsed().as_secs_f64();
    let planned = env.text("GPURUN_GPU_UUID").unwrap_or_default();
    Ok(format!("{planned} {} {rate:.0}\n", cuda.device(ordinal)?.uuid))
}
