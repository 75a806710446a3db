//! Work on one CUDA device. What it allocates lasts until the process ends, which is meant to be soon.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction};
use serde::{Deserialize, Serialize};

use super::library::{Cuda, EXCLUSIVE_MODE, call};
use crate::gpu::nvidia::DriverError;
use crate::node::{Ordinal, Uuid};
use crate::units::Mib;

type Result<T> = std::result::Result<T, DriverError>;

/// The primary context of one device, current on the thread that opened it.
pub struct Context<'a> {
    cuda: &'a Cuda,
    device: CUdevice,
    events: [CUevent; 2],
}

/// Device memory.
pub struct Buffer {
    address: CUdeviceptr,
    words: usize,
}

/// A loaded kernel.
pub struct Kernel(CUfunction);

impl<'a> Context<'a> {
    /// Opens a device.
    pub fn open(cuda: &'a Cuda, ordinal: Ordinal) -> Result<Context<'a>> {
        let device = cuda.handle(ordinal)?;
        let (mut context, mut events) = (null_mut(), [null_mut(); 2]);
        // SAFETY: each call writes one handle to a place that outlives it.
        unsafe {
            call!(cuda, cuDevicePrimaryCtxRetain(&mut context, device))?;
            call!(cuda, cuCtxSetCurrent(context))?;
            for event in &mut events {
                call!(cuda, cuEventCreate(event, 0))?;
            }
        }
        Ok(Context { cuda, device, events })
    }

    /// Whether this process is an MPS client; `None` before CUDA 12.3, which cannot tell.
    pub fn is_mps_client(&self) -> Option<bool> {
        let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MPS_ENABLED;
        self.cuda.attribute(self.device, attribute).map(|value| value != 0)
    }

    /// The memory that is free, with this context on the device.
    pub fn free_memory(&self) -> Result<Mib> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both outlive the call.
        unsafe { call!(self.cuda, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(Mib::from_bytes(free as u64))
    }

    /// Device memory for so many words.
    pub fn allocate(&self, words: usize) -> Result<Buffer> {
        let mut address = 0;
        // SAFETY: `address` outlives the call.
        unsafe { call!(self.cuda, cuMemAlloc_v2(&mut address, words * 4)) }?;
        Ok(Buffer { address, words })
    }

    /// Page-locked host memory for so many words, zeroed.
    #[allow(clippy::mut_from_ref, reason = "each call returns new memory")]
    pub fn allocate_pinned(&self, words: usize) -> Result<&mut [u32]> {
        let mut start = null_mut();
        // SAFETY: on success `start` points at that many aligned bytes, which nothing else uses
        // and which stay allocated while the context does.
        unsafe {
            call!(self.cuda, cuMemAllocHost_v2(&mut start, words * 4))?;
            start.write_bytes(0, words * 4);
            Ok(std::slice::from_raw_parts_mut(start.cast(), words))
        }
    }

    /// Copies to the device, as much as fits.
    pub fn upload(&self, to: &Buffer, from: &[u32]) -> Result<()> {
        let bytes = 4 * from.len().min(to.words);
        // SAFETY: both sides hold `bytes`, and the call returns only once it has read them.
        unsafe { call!(self.cuda, cuMemcpyHtoD_v2(to.address, from.as_ptr().cast(), bytes)) }
    }

    /// Copies from the device, as much as fits.
    pub fn download(&self, to: &mut [u32], from: &Buffer) -> Result<()> {
        let bytes = 4 * to.len().min(from.words);
        // SAFETY: both sides hold `bytes`, and the call returns only once it has written them.
        unsafe { call!(self.cuda, cuMemcpyDtoH_v2(to.as_mut_ptr().cast(), from.address, bytes)) }
    }

    /// Has the driver compile PTX, and finds a kernel in it.
    pub fn load(&self, ptx: &CStr, name: &CStr) -> Result<Kernel> {
        let (mut module, mut kernel) = (null_mut(), null_mut());
        // SAFETY: both strings are terminated, and both handles outlive their calls.
        unsafe {
            call!(self.cuda, cuModuleLoadData(&mut module, ptx.as_ptr().cast()))?;
            call!(self.cuda, cuModuleGetFunction(&mut kernel, module, name.as_ptr()))?;
        }
        Ok(Kernel(kernel))
    }

    /// Starts `blocks` of `threads`.
    ///
    /// # Safety
    /// The kernel's parameters must be exactly these buffers, and it must stay inside them.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        blocks: u32,
        threads: u32,
        buffers: &[&Buffer],
    ) -> Result<()> {
        let pointer = |buffer: &&Buffer| (&raw const buffer.address).cast_mut().cast();
        let mut parameters: Vec<*mut c_void> = buffers.iter().map(pointer).collect();
        let (shared_bytes, stream, extra) = (0, null_mut(), null_mut());
        // SAFETY: the driver copies the parameters during the call; the caller vouches for the rest.
        unsafe {
            call!(
                self.cuda,
                cuLaunchKernel(
                    kernel.0,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    shared_bytes,
                    stream,
                    parameters.as_mut_ptr(),
                    extra,
                )
            )
        }
    }

    /// The milliseconds that the device takes over `work`, by its own clock.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        let ([start, end], stream, mut elapsed) = (self.events, null_mut(), 0f32);
        // SAFETY: the event belongs to this context.
        unsafe { call!(self.cuda, cuEventRecord(start, stream)) }?;
        work()?;
        // SAFETY: the events belong to this context, and `elapsed` outlives its call.
        unsafe {
            call!(self.cuda, cuEventRecord(end, stream))?;
            call!(self.cuda, cuEventSynchronize(end))?;
            call!(self.cuda, cuEventElapsedTime(&mut elapsed, start, end))?;
        }
        // Events have a resolution of about half a microsecond.
        Ok(f64::from(elapsed).max(0.0005))
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        // SAFETY: this undoes the retain in `open`.
        let _ = unsafe { call!(self.cuda, cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}

/// A device's free memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CudaFreeMemory {
    /// The device.
    pub uuid: Uuid,
    /// What a new process would find free. It is zero where the device admits none.
    pub free: Option<Mib>,
}

/// The free memory of each device. CUDA tells that only to a context, so this opens one on each in turn.
pub fn free_memory_of_each(cuda: &Cuda, with_exclusive: bool) -> Result<Vec<CudaFreeMemory>> {
    let mut all = Vec::new();
    for (device, ordinal) in cuda.devices()?.into_iter().zip(0..) {
        if device.mode == Some(EXCLUSIVE_MODE) && !with_exclusive {
            continue;
        }
        let free = match Context::open(cuda, Ordinal(ordinal)) {
            Ok(context) => context.free_memory().ok(),
            Err(_) => Some(Mib(0)),
        };
        all.push(CudaFreeMemory { uuid: device.uuid, free });
    }
    Ok(all)
}
