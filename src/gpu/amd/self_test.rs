//! The self-test through HIP, which runs in the child. AMD's GPUs have no common instruction set,
//! so the kernel is compiled for the one at hand.

use std::ffi::{CString, c_int};
use std::path::Path;
use std::ptr::null_mut;

use super::hip::{self, Hip, Hiprtc, LOAD_ROCM, TO_DEVICE, TO_HOST};
use crate::gpu::runtime::{CallError, Handle, made};
use crate::gpu::self_test::{
    BLOCKS, COPY_WORDS, Measured, SelfTestError, Source, THREADS, Task, TestDevice, VALUES,
    measure, timed,
};
use crate::node::{GpuKey, Vendor};
use crate::sys::Env;

const KERNEL: &str = include_str!("kernel.hip");

/// Opens the task's device, and confirms that it is the planned one and computes correctly.
pub fn test(env: &Env, task: &Task) -> Result<Measured, SelfTestError> {
    let missing =
        || SelfTestError::Runtime(format!("the test needs HIP, which is not found; {LOAD_ROCM}"));
    let file = hip::find(env, task.program.as_deref().map(Path::new)).ok_or_else(missing)?;
    let hip = Hip::open(&file).map_err(SelfTestError::Runtime)?;
    confirm(&hip, task)?;
    // SAFETY: no pointers.
    unsafe { hip.hipSetDevice(task.ordinal.0 as c_int) }?;
    let compiler = Hiprtc::beside(&file).map_err(SelfTestError::Runtime)?;
    let code = compiler.compile(&CString::new(KERNEL).unwrap_or_default())?;
    measure(&mut HipTest::new(&hip, &code)?, task)
}

fn confirm(hip: &Hip, task: &Task) -> Result<(), SelfTestError> {
    let unknown = || SelfTestError::Runtime("HIP does not tell its device's address".into());
    let location = hip.location(task.ordinal)?.ok_or_else(unknown)?;
    let as_partition = GpuKey::at(location.first_function(), location.function().into());
    if task.gpu == as_partition || task.gpu == GpuKey::at(location, 0) {
        return Ok(());
    }
    Err(task.wrong_device(Vendor::Amd, as_partition))
}

/// Nothing is freed, since the process ends with the test.
struct HipTest<'a> {
    hip: &'a Hip,
    kernel: Handle,
    pinned: Handle,
    input: Handle,
    output: Handle,
}

impl<'a> HipTest<'a> {
    fn new(hip: &'a Hip, code: &[u8]) -> Result<HipTest<'a>, CallError> {
        // SAFETY: each call writes one handle, and `code` is what the compiler made.
        unsafe {
            let module = made(|module| hip.hipModuleLoadData(module, code.as_ptr()))?;
            Ok(HipTest {
                hip,
                kernel: made(|kernel| {
                    hip.hipModuleGetFunction(kernel, module, c"scramble".as_ptr())
                })?,
                pinned: made(|memory| hip.hipHostMalloc(memory, COPY_WORDS * 4, 0))?,
                input: made(|memory| hip.hipMalloc(memory, COPY_WORDS * 4))?,
                output: made(|memory| hip.hipMalloc(memory, VALUES * 4))?,
            })
        }
    }
}

impl TestDevice for HipTest<'_> {
    fn pinned(&mut self) -> &mut [u32] {
        // SAFETY: it has this size, and no copy is under way.
        unsafe { std::slice::from_raw_parts_mut(self.pinned.cast(), COPY_WORDS) }
    }

    fn upload(&mut self) -> Result<f64, SelfTestError> {
        // SAFETY: both buffers have this size.
        timed(|| unsafe { self.hip.hipMemcpy(self.input, self.pinned, COPY_WORDS * 4, TO_DEVICE) })
    }

    fn compute(&mut self) -> Result<f64, SelfTestError> {
        let mut arguments = [(&raw mut self.output).cast(), (&raw mut self.input).cast()];
        let (hip, arguments) = (self.hip, arguments.as_mut_ptr());
        // SAFETY: the kernel takes these two buffers, and each of its threads touches one word of each.
        timed(|| unsafe {
            let (stream, extra) = (null_mut(), null_mut());
            hip.hipModuleLaunchKernel(
                self.kernel,
                BLOCKS,
                1,
                1,
                THREADS,
                1,
                1,
                0,
                stream,
                arguments,
                extra,
            )?;
            hip.hipDeviceSynchronize()
        })
    }

    fn download(&mut self, source: Source) -> Result<f64, SelfTestError> {
        let (buffer, words) = match source {
            Source::Input => (self.input, COPY_WORDS),
            Source::Output => (self.output, VALUES),
        };
        // SAFETY: both buffers have at least this size.
        timed(|| unsafe { self.hip.hipMemcpy(self.pinned, buffer, words * 4, TO_HOST) })
    }
}
