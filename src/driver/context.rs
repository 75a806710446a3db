//! Work on one CUDA device. What it allocates lasts until the process ends, which is meant to be soon.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use super::cuda::{Cuda, call};
use super::{DriverError, Ordinal};

type Handle = *mut c_void;
type Result<T> = std::result::Result<T, DriverError>;

/// The primary context of one device, current on the thread that opened it.
pub struct Context<'a> {
    cuda: &'a Cuda,
    device: c_int,
    events: [Handle; 2],
}

/// Device memory.
pub struct Buffer {
    address: u64,
    words: usize,
}

/// A loaded kernel.
pub struct Kernel(Handle);

impl<'a> Context<'a> {
    /// Opens a device.
    pub fn open(cuda: &'a Cuda, ordinal: Ordinal) -> Result<Context<'a>> {
        let device = cuda.handle(ordinal)?;
        let (mut context, mut events) = (std::ptr::null_mut(), [std::ptr::null_mut(); 2]);
        // SAFETY: each call writes one handle to a place that outlives it.
        unsafe {
            call!(cuda, cuDevicePrimaryCtxRetain(&mut context => *mut Handle, device => c_int))?;
            call!(cuda, cuCtxSetCurrent(context => Handle))?;
            for event in &mut events {
                call!(cuda, cuEventCreate(event => *mut Handle, 0 => c_uint))?;
            }
        }
        Ok(Context { cuda, device, events })
    }

    /// Whether this process is an MPS client; `None` before CUDA 12.3, which cannot tell.
    pub fn is_mps_client(&self) -> Option<bool> {
        const MPS_ENABLED: c_int = 133;
        let mut value = 0;
        // SAFETY: `value` outlives the call.
        let asked = unsafe {
            call!(self.cuda, cuDeviceGetAttribute(&mut value => *mut c_int, MPS_ENABLED => c_int, self.device => c_int))
        };
        asked.ok().map(|()| value != 0)
    }

    /// Device memory for so many words.
    pub fn allocate(&self, words: usize) -> Result<Buffer> {
        let mut address = 0;
        // SAFETY: `address` outlives the call.
        unsafe { call!(self.cuda, cuMemAlloc_v2(&mut address => *mut u64, words * 4 => usize)) }?;
        Ok(Buffer { address, words })
    }

    /// Page-locked host memory for so many words, zeroed.
    #[allow(clippy::mut_from_ref, reason = "each call returns new memory")]
    pub fn allocate_pinned(&self, words: usize) -> Result<&mut [u32]> {
        let mut start = std::ptr::null_mut();
        // SAFETY: on success `start` points at that many aligned bytes, which nothing else uses
        // and which stay allocated while the context does.
        unsafe {
            call!(self.cuda, cuMemAllocHost_v2(&mut start => *mut *mut u32, words * 4 => usize))?;
            start.write_bytes(0, words);
            Ok(std::slice::from_raw_parts_mut(start, words))
        }
    }

    /// Copies to the device, as much as fits.
    pub fn upload(&self, to: &Buffer, from: &[u32]) -> Result<()> {
        let bytes = 4 * from.len().min(to.words);
        // SAFETY: both sides hold `bytes`, and the call returns only once it has read them.
        unsafe {
            call!(self.cuda, cuMemcpyHtoD_v2(to.address => u64, from.as_ptr() => *const u32, bytes => usize))
        }
    }

    /// Copies from the device, as much as fits.
    pub fn download(&self, to: &mut [u32], from: &Buffer) -> Result<()> {
        let bytes = 4 * to.len().min(from.words);
        // SAFETY: both sides hold `bytes`, and the call returns only once it has written them.
        unsafe {
            call!(self.cuda, cuMemcpyDtoH_v2(to.as_mut_ptr() => *mut u32, from.address => u64, bytes => usize))
        }
    }

    /// Has the driver compile PTX, and finds a kernel in it.
    pub fn load(&self, ptx: &CStr, name: &CStr) -> Result<Kernel> {
        let (mut module, mut kernel) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: both strings are terminated, and both handles outlive their calls.
        unsafe {
            call!(self.cuda, cuModuleLoadData(&mut module => *mut Handle, ptx.as_ptr() => *const c_char))?;
            call!(self.cuda, cuModuleGetFunction(&mut kernel => *mut Handle, module => Handle, name.as_ptr() => *const c_char))?;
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
        let parameters: Vec<*const u64> =
            buffers.iter().map(|buffer| &raw const buffer.address).collect();
        let none: Handle = std::ptr::null_mut();
        // SAFETY: the driver copies the parameters during the call; the caller vouches for the rest.
        unsafe {
            call!(self.cuda, cuLaunchKernel(
                kernel.0 => Handle, blocks => c_uint, 1 => c_uint, 1 => c_uint, threads => c_uint, 1 => c_uint, 1 => c_uint,
                0 => c_uint, none => Handle, parameters.as_ptr() => *const *const u64, none => Handle,
            ))
        }
    }

    /// The milliseconds that the device takes over `work`, by its own clock.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        let ([start, end], stream, mut elapsed) = (self.events, std::ptr::null_mut(), 0f32);
        // SAFETY: the event belongs to this context.
        unsafe { call!(self.cuda, cuEventRecord(start => Handle, stream => Handle)) }?;
        work()?;
        // SAFETY: the events belong to this context, and `elapsed` outlives its call.
        unsafe {
            call!(self.cuda, cuEventRecord(end => Handle, stream => Handle))?;
            call!(self.cuda, cuEventSynchronize(end => Handle))?;
            call!(self.cuda, cuEventElapsedTime(&mut elapsed => *mut f32, start => Handle, end => Handle))?;
        }
        // Events have a resolution of about half a microsecond.
        Ok(f64::from(elapsed).max(0.0005))
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        // SAFETY: this undoes the retain in `open`.
        let _ = unsafe { call!(self.cuda, cuDevicePrimaryCtxRelease_v2(self.device => c_int)) };
    }
}
