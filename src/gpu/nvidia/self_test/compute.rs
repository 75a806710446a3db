//! The self-test through CUDA, which runs in the child.

use std::ffi::CStr;
use std::path::{Path, PathBuf};

use crate::gpu::nvidia::cuda::{self, AliasFolder, Buffer, Context, Cuda, Kernel};
use crate::gpu::nvidia::mps;
use crate::gpu::self_test::{
    BLOCKS, COPY_WORDS, Measured, SelfTestError, Source, THREADS, Task, TestDevice, VALUES, measure,
};
use crate::node::{GpuKey, Uuid, Vendor};
use crate::sys::elf::Linking;
use crate::sys::{Env, loader};

pub const PTX: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("kernel.ptx"), "\0").as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("kernel.ptx holds a zero byte"),
    };

/// Opens the task's device, and confirms that it is the planned one and computes correctly.
pub fn test(env: &Env, alias: AliasFolder, task: &Task) -> Result<Measured, SelfTestError> {
    let folder = task.program.as_ref().and_then(|program| library_folder(env, program.as_ref()));
    let cuda = Cuda::open(alias, folder.as_deref())?;
    let found = cuda.device(task.ordinal)?.uuid;
    if !found.same_device(&Uuid(task.gpu.to_string())) {
        return Err(task.wrong_device(Vendor::Nvidia, GpuKey::from(&found)));
    }
    let context = Context::open(&cuda, task.ordinal)?;
    let daemon_lists_us = || mps::has_client(env, std::process::id());
    if task.mps && !context.is_mps_client().unwrap_or_else(daemon_lists_us) {
        return Err(SelfTestError::NotMpsClient);
    }
    let mut device = CudaTest {
        kernel: context.load(PTX, c"scramble")?,
        pinned: context.allocate_pinned(COPY_WORDS)?,
        input: context.allocate(COPY_WORDS)?,
        output: context.allocate(VALUES)?,
        context: &context,
    };
    measure(&mut device, task)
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

struct CudaTest<'a> {
    context: &'a Context<'a>,
    kernel: Kernel,
    pinned: &'a mut [u32],
    input: Buffer,
    output: Buffer,
}

impl TestDevice for CudaTest<'_> {
    fn pinned(&mut self) -> &mut [u32] {
        self.pinned
    }

    fn upload(&mut self) -> Result<f64, SelfTestError> {
        Ok(self.context.time(|| self.context.upload(&self.input, self.pinned))?)
    }

    fn compute(&mut self) -> Result<f64, SelfTestError> {
        let CudaTest { context, kernel, input, output, .. } = self;
        // SAFETY: the kernel takes these two buffers, and each of its threads touches one word of each.
        Ok(context.time(|| unsafe { context.launch(kernel, BLOCKS, THREADS, &[output, input]) })?)
    }

    fn download(&mut self, source: Source) -> Result<f64, SelfTestError> {
        let buffer = match source {
            Source::Input => &self.input,
            Source::Output => &self.output,
        };
        Ok(self.context.time(|| self.context.download(self.pinned, buffer))?)
    }
}
