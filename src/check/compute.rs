//! The test itself, which runs in the child.

use std::ffi::CStr;

use super::{Measured, Task};
use crate::gpu::nvidia::cuda::{AliasFolder, Context, Cuda};
use crate::gpu::nvidia::{DriverError, helper};
use crate::sys::socket::Listener;
use crate::sys::{self, Env, command};

pub const PTX: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("kernel.ptx"), "\0").as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("kernel.ptx holds a zero byte"),
    };
const THREADS: u32 = 128;
const BLOCKS: u32 = 128;
const VALUES: usize = (THREADS * BLOCKS) as usize;
/// 16 MiB, which is enough for a PCIe link to reach its speed.
const COPY_WORDS: usize = 4 << 20;

/// What the kernel must make of one value.
fn scramble(index: usize, value: u32) -> u32 {
    (0..32).fold(value, |value, _| value.wrapping_mul(1_664_525).wrapping_add(index as u32))
}

fn failure(text: String) -> DriverError {
    DriverError::Other(text)
}

/// Takes a task from standard input. Opens its device, confirms which that is, and checks and
/// times a kernel and two copies.
pub fn perform(env: &Env) -> Result<Measured, DriverError> {
    helper::end_with_parent();
    let alias = AliasFolder::enter(env)?;
    let task: Task =
        serde_json::from_reader(std::io::stdin()).map_err(|error| failure(error.to_string()))?;
    let cuda = Cuda::open(alias, task.library_folder(env).as_deref())?;
    let found = cuda.device(task.ordinal)?.uuid;
    if !found.same_device(&task.uuid) {
        return Err(failure(format!(
            "wrong device: CUDA's device {} is {found}, not {}",
            task.ordinal, task.uuid
        )));
    }
    let context = Context::open(&cuda, task.ordinal)?;
    if task.mps
        && !context
            .is_mps_client()
            .unwrap_or_else(|| crate::gpu::nvidia::mps::has_client(env, std::process::id()))
    {
        return Err(failure("CUDA did not join the MPS daemon".into()));
    }
    let kernel = context.load(PTX, c"scramble")?;
    let (pinned, input, output) = (
        context.allocate_pinned(COPY_WORDS)?,
        context.allocate(COPY_WORDS)?,
        context.allocate(VALUES)?,
    );
    let seeded: Vec<u32> = (0..VALUES)
        .map(|i| scramble(i, task.seed.wrapping_add(1).wrapping_mul(0x9e37_79b9)))
        .collect();
    pinned.chunks_mut(VALUES).for_each(|chunk| chunk.copy_from_slice(&seeded));
    // SAFETY: the kernel takes these two buffers, and each of its threads touches one word of each.
    let compute = || unsafe { context.launch(&kernel, BLOCKS, THREADS, &[&output, &input]) };
    // The first copy and the first launch pay for set-up.
    context.upload(&input, pinned)?;
    context.time(compute)?;

    // Ranks take turns on a GPU, or each would measure the others. The name is freed however we end.
    let name = format!("gpurun/{}/measuring/{}", sys::uid(), task.uuid);
    let turn = command::poll(task.limit / 2, || Listener::bind(&name).transpose());
    let gbs = |milliseconds: f64| (COPY_WORDS * 4) as f64 / milliseconds / 1e6;
    let to_device_gbs = gbs(context.time(|| context.upload(&input, pinned))?);
    let kernel_ms = context.time(compute)?;
    pinned.fill(0);
    let to_host_gbs = gbs(context.time(|| context.download(pinned, &input))?);
    drop(turn);

    if pinned.chunks(VALUES).any(|chunk| chunk != seeded) {
        return Err(failure("wrong values: data came back from the GPU changed".into()));
    }
    context.download(pinned, &output)?;
    let wrong: Vec<usize> = (0..VALUES).filter(|&i| pinned[i] != scramble(i, seeded[i])).collect();
    match wrong.first() {
        None => Ok(Measured { kernel_ms, to_device_gbs, to_host_gbs }),
        Some(&i) => {
            let (count, expected) = (wrong.len(), scramble(i, seeded[i]));
            Err(failure(format!(
                "wrong values: {count} of {VALUES}; value {i} is {:#010x}, not {expected:#010x}",
                pinned[i]
            )))
        }
    }
}
