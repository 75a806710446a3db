//! The CUDA driver API, loaded by the name that programs use.
//!
//! `cudarc` would try `libcuda.so` first, which is often the toolkit's stub, and cannot be given a
//! path. gpurun must see the very `libcuda.so.1` that the program will.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::mem::ManuallyDrop;
use std::path::Path;

use libloading::Library;
use serde::{Deserialize, Serialize};

use super::{CudaVersion, DriverError, Ordinal, PciAddress, Uuid};
use crate::units::Mib;

/// The library's soname.
pub const LIBRARY: &str = "libcuda.so.1";

/// Calls a driver function, given each argument with its C type from `cuda.h`.
/// Use it in an `unsafe` block that says why the pointers are valid.
macro_rules! call {
    ($cuda:expr, $name:ident($($value:expr => $type:ty),* $(,)?)) => {
        $cuda
            .function::<unsafe extern "C" fn($($type),*) -> std::ffi::c_int>(stringify!($name))
            .and_then(|function| $cuda.checked(stringify!($name), function($($value),*)))
    };
}

pub(super) use call;

/// The loaded library. It is never unloaded, because it starts threads of its own.
pub struct Cuda(ManuallyDrop<Library>);

/// A device as CUDA shows it to this process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CudaDevice {
    /// Its UUID.
    pub uuid: Uuid,
    /// Its model.
    pub name: Option<String>,
    /// Its PCI address.
    pub pci: Option<PciAddress>,
    /// Its memory.
    pub total: Option<Mib>,
}

impl Cuda {
    /// Loads the library in `folder`, or else the one that the dynamic loader finds, and starts it.
    pub fn open(folder: Option<&Path>) -> Result<Cuda, DriverError> {
        let cuda = Cuda::load(folder)?;
        // SAFETY: no pointers.
        unsafe { call!(cuda, cuInit(0 => c_uint)) }?;
        Ok(cuda)
    }

    /// The newest CUDA that the driver runs. It answers even where it cannot start.
    pub fn version() -> Result<CudaVersion, DriverError> {
        let (cuda, mut number) = (Cuda::load(None)?, 0);
        // SAFETY: `number` outlives the call.
        unsafe { call!(cuda, cuDriverGetVersion(&mut number => *mut c_int)) }?;
        Ok(CudaVersion::from_number(number as u32))
    }

    fn load(folder: Option<&Path>) -> Result<Cuda, DriverError> {
        let path = folder.map_or(LIBRARY.into(), |folder| folder.join(LIBRARY));
        // SAFETY: the driver's initialisers are meant to run on being loaded this way.
        let library =
            unsafe { Library::new(path) }.map_err(|_| DriverError::NoLibrary(LIBRARY.into()))?;
        Ok(Cuda(ManuallyDrop::new(library)))
    }

    /// # Safety
    /// `F` must be the function's type in `cuda.h`.
    pub(crate) unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, DriverError> {
        // SAFETY: the caller vouches for the type, and the library stays loaded for good.
        let symbol = unsafe { self.0.get::<F>(name.as_bytes()) };
        symbol.map(|f| *f).map_err(|_| DriverError::Other(format!("{LIBRARY} lacks {name}")))
    }

    pub(crate) fn checked(&self, name: &str, status: c_int) -> Result<(), DriverError> {
        match status {
            0 => Ok(()),
            34 => Err(DriverError::Stub),
            100 => Err(DriverError::NoDevice),
            803 | 804 => Err(DriverError::Mismatch),
            _ => Err(DriverError::Other(format!(
                "{name} failed: {} (CUDA error {status})",
                self.describe(status)
            ))),
        }
    }

    fn describe(&self, status: c_int) -> String {
        type Describe = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
        let mut text = std::ptr::null();
        // SAFETY: on success the driver points `text` at a static C string.
        unsafe {
            match self.function::<Describe>("cuGetErrorString") {
                Ok(get) if get(status, &mut text) == 0 && !text.is_null() => {
                    CStr::from_ptr(text).to_string_lossy().into()
                }
                _ => "unknown error".into(),
            }
        }
    }

    /// The devices that this process may use, by ordinal.
    pub fn devices(&self) -> Result<Vec<CudaDevice>, DriverError> {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        unsafe { call!(self, cuDeviceGetCount(&mut count => *mut c_int)) }?;
        (0..count).map(|ordinal| self.device(Ordinal(ordinal as u32))).collect()
    }

    pub(crate) fn handle(&self, ordinal: Ordinal) -> Result<c_int, DriverError> {
        let mut device = 0;
        // SAFETY: `device` outlives the call.
        unsafe {
            call!(self, cuDeviceGet(&mut device => *mut c_int, ordinal.0 as c_int => c_int))
        }?;
        Ok(device)
    }

    /// Describes one device, without making a context on it.
    pub fn device(&self, ordinal: Ordinal) -> Result<CudaDevice, DriverError> {
        const TEXT: usize = 256;
        let device = self.handle(ordinal)?;
        let (mut uuid, mut name, mut pci, mut bytes) =
            ([0u8; 16], [0u8; TEXT], [0u8; TEXT], 0usize);
        let text = |buffer: &[u8]| {
            Some(CStr::from_bytes_until_nul(buffer).ok()?.to_string_lossy().into_owned())
        };
        let room = TEXT as c_int;
        // SAFETY: each buffer outlives its call and has the size that is passed or that cuda.h fixes.
        unsafe {
            // Only the second version tells a MIG slice from its parent.
            call!(self, cuDeviceGetUuid_v2(&mut uuid => *mut [u8; 16], device => c_int)).or_else(
                |_| call!(self, cuDeviceGetUuid(&mut uuid => *mut [u8; 16], device => c_int)),
            )?;
            let named = call!(self, cuDeviceGetName(name.as_mut_ptr() => *mut u8, room => c_int, device => c_int));
            let placed = call!(self, cuDeviceGetPCIBusId(pci.as_mut_ptr() => *mut u8, room => c_int, device => c_int));
            let sized = call!(self, cuDeviceTotalMem_v2(&mut bytes => *mut usize, device => c_int));
            Ok(CudaDevice {
                uuid: Uuid::from_bytes(uuid),
                name: named.ok().and_then(|()| text(&name)),
                pci: placed.ok().and_then(|()| text(&pci)?.parse().ok()),
                total: sized.ok().map(|()| Mib::from_bytes(bytes as u64)),
            })
        }
    }
}
