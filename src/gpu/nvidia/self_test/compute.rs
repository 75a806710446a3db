//! The test itself, which runs in the child.

use std::ffi::CStr;
use std::path::{Path, PathBuf};

use crate::gpu::nvidia::cuda::{self, AliasFolder, Context, Cuda};
use crate::gpu::nvidia::mps;
use crate::gpu::self_test::{Measured, SelfTestError, Task};
use crate::sys::elf::Linking;
use crate::sys::socket::Listener;
use crate::sys::{self, Env, command, loader};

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

/// Opens the task's device, and confirms that it is the planned one and computes correctly.
pub fn test(env: &Env, alias: AliasFolder, task: &Task) -> Result<Measured, SelfTestError> {
    let folder = task.program.as_ref().and_then(|program| library_folder(env, program.as_ref()));
    let cuda = Cuda::open(alias, folder.as_deref())?;
    let found = cuda.device(task.ordinal)?.uuid;
    if !found.same_device(&task.uuid) {
        let (ordinal, planned) = (task.ordinal, task.uuid.clone());
        return Err(SelfTestError::WrongDevice { ordinal, found, planned });
    }
    let context = Context::open(&cuda, task.ordinal)?;
    let daemon_lists_us = || mps::has_client(env, std::process::id());
    if task.mps && !context.is_mps_client().unwrap_or_else(daemon_lists_us) {
        return Err(SelfTestError::NotMpsClient);
    }
    measure(&context, task)
}

/// The folder from which a program would load `libcuda`, where its own paths decide that.
fn library_folder(env: &Env, program: &Path) -> Option<PathBuf> {
    // A library that is preloaded outranks them all, and is found by its soname.
    if env.text("LD_PRELOAD").is_some_and(|list| list.contains("libcuda.so")) {
        return None;
    }
    let Linking { rpath, runpath, .. } = Linking::read(program)?;
    let folders = [rpath, env.search_path("LD_LIBRARY_PATH"), runpath].concat();
    folders.into_iter().find(|folder| loader::is_loadable(&folder.join(cuda::LIBRARY)))
}

/// Checks and times a kernel and two copies.
fn measure(context: &Context, task: &Task) -> Result<Measured, SelfTestError> {
    let kernel = context.load(PTX, c"scramble")?;
    let pinned = context.allocate_pinned(COPY_WORDS)?;
    let input = context.allocate(COPY_WORDS)?;
    let output = context.allocate(VALUES)?;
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
        return Err(SelfTestError::ChangedData);
    }
    context.download(pinned, &output)?;
    let wrong: Vec<usize> = (0..VALUES).filter(|&i| pinned[i] != scramble(i, seeded[i])).collect();
    match wrong.first() {
        None => Ok(Measured { kernel_ms, to_device_gbs, to_host_gbs }),
        Some(&index) => Err(SelfTestError::WrongValues {
            count: wrong.len(),
            total: VALUES,
            index,
            found: pinned[index],
            expected: scramble(index, seeded[index]),
        }),
    }
}
