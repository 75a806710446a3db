//! Whether the program that holds gpurun's library has started CUDA.

use std::ffi::c_int;

use libloading::os::unix::{Library, RTLD_LAZY};

use super::library::LIBRARY;

/// How many devices CUDA shows this process, if it has started and so has read its variables.
/// Asking neither loads it nor starts it.
pub fn started_with_devices() -> Option<usize> {
    let mut count: c_int = 0;
    // SAFETY: the library is loaded already, so none of its code runs on opening. The type is that
    // of `cuda.h`, and before `cuInit` the function only returns an error.
    let status = unsafe {
        let cuda = Library::open(Some(LIBRARY), RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
        cuda.get::<extern "C" fn(*mut c_int) -> u32>(b"cuDeviceGetCount").ok()?(&mut count)
    };
    (status == 0).then_some(count as usize)
}
