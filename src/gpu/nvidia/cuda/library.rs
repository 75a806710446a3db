//! Loading the `libcuda` that the program would load, and listing its devices through cudarc.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;

use cudarc::driver::sys::{self as api, CUdevice, CUdevice_attribute, CUresult, CUuuid};
use libloading::Library;
use serde::{Deserialize, Serialize};

use super::alias::{self, AliasFolder};
use crate::gpu::nvidia::driver::{CudaVersion, DriverError, StartFailure};
use crate::node::{Ordinal, PciAddress, Uuid};
use crate::sys::loader;
use crate::units::Mib;

/// The library's soname.
pub const LIBRARY: &str = "libcuda.so.1";
/// The compute mode in which a device admits no process.
pub const PROHIBITED_MODE: u32 = 2;
/// The compute mode in which it admits one.
pub const EXCLUSIVE_MODE: u32 = 3;

/// Calls one of cudarc's functions, after looking its symbol up: cudarc panics if that is missing.
/// Use it in an `unsafe` block that says why the pointers are valid.
macro_rules! call {
    ($cuda:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $cuda.require(stringify!($name)).and_then(|()| {
            $cuda.checked(stringify!($name), cudarc::driver::sys::$name($($argument),*))
        })
    };
}

pub(super) use call;

/// The loaded library. cudarc never unloads it.
pub struct Cuda(Library);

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
    /// Its compute capability, major and minor.
    #[serde(default)]
    pub capability: Option<(u32, u32)>,
    /// Its compute mode, as `cuda.h` numbers them.
    #[serde(default)]
    pub mode: Option<u32>,
}

impl Cuda {
    /// Loads the library in `folder`, or else the one that the dynamic loader finds, and starts it.
    pub fn open(alias: AliasFolder, folder: Option<&Path>) -> Result<Cuda, DriverError> {
        let cuda = Cuda::load(alias, folder)?;
        // SAFETY: no pointers, and `load` has found the symbol.
        match unsafe { api::cuInit(0) } as u32 {
            0 => Ok(cuda),
            34 => Err(DriverError::Stub),
            100 => Err(DriverError::NoDevice),
            803 | 804 => Err(DriverError::Mismatch),
            code => Err(DriverError::Start(StartFailure::Cuda(code))),
        }
    }

    /// The newest CUDA that the driver runs. It answers even where it cannot start.
    pub fn version(alias: AliasFolder) -> Result<CudaVersion, DriverError> {
        let (cuda, mut number) = (Cuda::load(alias, None)?, 0);
        // SAFETY: `number` outlives the call.
        unsafe { call!(cuda, cuDriverGetVersion(&mut number)) }?;
        Ok(CudaVersion::from_number(number as u32))
    }

    fn load(alias: AliasFolder, folder: Option<&Path>) -> Result<Cuda, DriverError> {
        let path = folder.map_or(LIBRARY.into(), |folder| folder.join(LIBRARY));
        // SAFETY: the driver's initialisers are meant to run on being loaded this way.
        let library = unsafe { Library::new(path) };
        let cuda = Cuda(library.map_err(|_| DriverError::NoLibrary(LIBRARY.into()))?);
        let start = cuda.address("cuInit")?;
        let is_linked = loader::file_holding(start).is_some_and(|file| alias.link(&file).is_ok());
        let leads_here = || {
            // SAFETY: through the link, the name leads to the library that is loaded already.
            let by_alias = unsafe { Library::new(alias::NAME) };
            by_alias.is_ok_and(|library| Cuda(library).address("cuInit") == Ok(start))
        };
        if !is_linked || !leads_here() {
            return Err(DriverError::Other(format!(
                "{} leads to another library than {LIBRARY}; take it out of LD_PRELOAD",
                alias::NAME
            )));
        }
        // SAFETY: cudarc loads that name now, while the link is there.
        unsafe { api::culib() };
        Ok(cuda)
    }

    fn address(&self, name: &str) -> Result<*const c_void, DriverError> {
        // SAFETY: the symbol is only looked up.
        let symbol = unsafe { self.0.get::<*const c_void>(name.as_bytes()) };
        symbol.map(|address| *address).map_err(|_| {
            DriverError::Other(format!("{LIBRARY} lacks {name}; gpurun needs driver 470 or later"))
        })
    }

    pub(super) fn require(&self, name: &str) -> Result<(), DriverError> {
        self.address(name).map(drop)
    }

    pub(super) fn checked(&self, name: &str, status: CUresult) -> Result<(), DriverError> {
        if status as u32 == 0 {
            return Ok(());
        }
        let (text, code) = (self.describe(status), status as u32);
        Err(DriverError::Other(format!("{name} failed: {text} (CUDA error {code})")))
    }

    fn describe(&self, status: CUresult) -> String {
        let mut text = std::ptr::null();
        // SAFETY: the symbol exists, and the driver points `text` at a static C string or leaves it null.
        unsafe {
            if self.require("cuGetErrorString").is_ok() {
                api::cuGetErrorString(status, &mut text);
            }
            if text.is_null() {
                "unknown error".into()
            } else {
                CStr::from_ptr(text).to_string_lossy().into()
            }
        }
    }

    /// The devices that this process may use, by ordinal.
    pub fn devices(&self) -> Result<Vec<CudaDevice>, DriverError> {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        unsafe { call!(self, cuDeviceGetCount(&mut count)) }?;
        (0..count).map(|ordinal| self.device(Ordinal(ordinal as u32))).collect()
    }

    pub(super) fn handle(&self, ordinal: Ordinal) -> Result<CUdevice, DriverError> {
        let mut device = 0;
        // SAFETY: `device` outlives the call.
        unsafe { call!(self, cuDeviceGet(&mut device, ordinal.0 as c_int)) }?;
        Ok(device)
    }

    /// `None` for an attribute that this driver does not know.
    pub(super) fn attribute(&self, device: CUdevice, which: CUdevice_attribute) -> Option<u32> {
        let mut value = 0;
        // SAFETY: `value` outlives the call.
        unsafe { call!(self, cuDeviceGetAttribute(&mut value, which, device)) }.ok()?;
        Some(value as u32)
    }

    /// Describes one device, without making a context on it.
    pub fn device(&self, ordinal: Ordinal) -> Result<CudaDevice, DriverError> {
        use CUdevice_attribute::*;
        let device = self.handle(ordinal)?;
        let (mut uuid, mut bytes) = (CUuuid { bytes: [0; 16] }, 0);
        // SAFETY: each value outlives its call, and `text` passes a buffer with its size.
        let (name, pci, sized) = unsafe {
            // Only the second version tells a MIG slice from its parent.
            call!(self, cuDeviceGetUuid_v2(&mut uuid, device))
                .or_else(|_| call!(self, cuDeviceGetUuid(&mut uuid, device)))?;
            (
                text(|buffer, size| call!(self, cuDeviceGetName(buffer, size, device))),
                text(|buffer, size| call!(self, cuDeviceGetPCIBusId(buffer, size, device))),
                call!(self, cuDeviceTotalMem_v2(&mut bytes, device)),
            )
        };
        let major = self.attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        let minor = self.attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
        Ok(CudaDevice {
            uuid: Uuid::from_bytes(uuid.bytes.map(|byte| byte as u8)),
            name,
            pci: pci.and_then(|address| address.parse().ok()),
            total: sized.ok().map(|()| Mib::from_bytes(bytes as u64)),
            capability: major.zip(minor),
            mode: self.attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE),
        })
    }
}

/// The text that a call writes into a buffer of the given size.
fn text(fill: impl FnOnce(*mut c_char, c_int) -> Result<(), DriverError>) -> Option<String> {
    let mut buffer = [0u8; 256];
    fill(buffer.as_mut_ptr().cast(), buffer.len() as c_int).ok()?;
    Some(CStr::from_bytes_until_nul(&buffer).ok()?.to_string_lossy().into_owned())
}
