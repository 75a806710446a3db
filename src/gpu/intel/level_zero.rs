//! Level Zero, as `ze_api.h` and `zes_api.h` declare it. Only helper processes and the sampler start it.

use std::ffi::{c_char, c_void};
use std::path::PathBuf;

use libloading::os::unix::{Library, RTLD_LAZY};

use crate::gpu::runtime::{CallError, Handle, c_library};
use crate::node::PciAddress;
use crate::sys::{Env, loader};

/// The soname of the loader, through which programs reach the driver.
pub const LOADER: &str = "libze_loader.so.1";
const DRIVER: &str = "libze_intel_gpu.so.1";

/// The fix for a machine without them.
pub const INSTALL: &str =
    "load the site's oneAPI module, or install Level Zero and Intel's compute runtime";

/// `ZE_INIT_FLAG_GPU_ONLY`.
const GPU_ONLY: u32 = 1;

/// Every structure starts with its type, and a link to extensions.
#[repr(C)]
pub struct Tagged<T> {
    kind: u32,
    extension: *const c_void,
    pub body: T,
}

impl<T> Tagged<T> {
    pub fn new(kind: u32, body: T) -> Tagged<T> {
        Tagged { kind, extension: std::ptr::null(), body }
    }
}

/// The body of `ze_pci_ext_properties_t`, and of `zes_pci_properties_t`, which is longer.
#[derive(Default)]
#[repr(C)]
pub struct PciProperties {
    domain: u32,
    bus: u32,
    device: u32,
    function: u32,
    speed: [i64; 2],
    counters: [u8; 3],
}

impl PciProperties {
    /// `None` where the driver does not know it.
    pub fn address(&self) -> Option<PciAddress> {
        let [bus, device, function] =
            [self.bus, self.device, self.function].map(|number| number.try_into().ok());
        Some(PciAddress::new(self.domain, bus?, device?, function?))
    }
}

/// The body of `ze_device_properties_t`.
#[repr(C)]
pub struct DeviceProperties {
    figures: [u64; 10],
    pub uuid: [u8; 16],
    name: [u8; 256],
}

impl DeviceProperties {
    pub fn empty() -> DeviceProperties {
        DeviceProperties { figures: [0; 10], uuid: [0; 16], name: [0; 256] }
    }
}

/// The body of `ze_module_desc_t`.
#[repr(C)]
pub struct ModuleDescription {
    pub format: u32,
    pub bytes: usize,
    pub code: *const u8,
    pub build_flags: *const c_char,
    pub constants: *const c_void,
}

/// The body of `ze_kernel_desc_t`.
#[repr(C)]
pub struct KernelDescription {
    pub flags: u32,
    pub name: *const c_char,
}

/// The body of `ze_command_queue_desc_t`.
#[derive(Default)]
#[repr(C)]
pub struct QueueDescription {
    pub group: u32,
    pub index: u32,
    pub flags: u32,
    pub mode: u32,
    pub priority: u32,
}

/// The body of `zes_mem_properties_t` and of `zes_engine_properties_t`, which start alike.
#[derive(Default)]
#[repr(C)]
pub struct UnitProperties {
    pub kind: u32,
    on_tile: u8,
    tile: u32,
    /// Only for memory.
    pub location: u32,
    rest: [u64; 2],
}

impl UnitProperties {
    /// `None` for a unit of the whole card.
    pub fn tile(&self) -> Option<u32> {
        (self.on_tile != 0).then_some(self.tile)
    }
}

/// The body of `zes_mem_state_t`.
#[derive(Default)]
#[repr(C)]
pub struct MemoryState {
    health: u32,
    pub free: u64,
    pub size: u64,
}

/// `zes_engine_stats_t`, in microseconds.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct EngineTime {
    pub active: u64,
    pub now: u64,
}

/// The body of the descriptions of a context and of memory, whose flags are all left at 0.
pub type NoFlags = [u32; 2];

c_library! {
    /// The loader.
    pub struct LevelZero, errors = describe;
    fn zeInit(flags: u32);
    fn zeDriverGet(count: *mut u32, drivers: *mut Handle);
    fn zeDeviceGet(driver: Handle, count: *mut u32, devices: *mut Handle);
    fn zeDeviceGetProperties(device: Handle, properties: *mut Tagged<DeviceProperties>);
    fn zeDevicePciGetPropertiesExt(device: Handle, properties: *mut Tagged<PciProperties>);
    fn zeContextCreate(driver: Handle, how: *const Tagged<NoFlags>, context: *mut Handle);
    fn zeCommandListCreateImmediate(
        context: Handle, device: Handle, how: *const Tagged<QueueDescription>, list: *mut Handle,
    );
    fn zeModuleCreate(
        context: Handle, device: Handle, how: *const Tagged<ModuleDescription>,
        module: *mut Handle, log: *mut Handle,
    );
    fn zeKernelCreate(module: Handle, how: *const Tagged<KernelDescription>, kernel: *mut Handle);
    fn zeKernelSetGroupSize(kernel: Handle, x: u32, y: u32, z: u32);
    fn zeKernelSetArgumentValue(kernel: Handle, index: u32, bytes: usize, value: *const Handle);
    fn zeMemAllocHost(
        context: Handle, how: *const Tagged<NoFlags>, bytes: usize, alignment: usize, memory: *mut Handle,
    );
    fn zeMemAllocDevice(
        context: Handle, how: *const Tagged<NoFlags>, bytes: usize, alignment: usize,
        device: Handle, memory: *mut Handle,
    );
    fn zeCommandListAppendMemoryCopy(
        list: Handle, to: Handle, from: Handle, bytes: usize,
        signal: Handle, waits: u32, events: *mut Handle,
    );
    fn zeCommandListAppendLaunchKernel(
        list: Handle, kernel: Handle, groups: *const [u32; 3],
        signal: Handle, waits: u32, events: *mut Handle,
    );

    fn zesInit(flags: u32);
    fn zesDriverGet(count: *mut u32, drivers: *mut Handle);
    fn zesDeviceGet(driver: Handle, count: *mut u32, devices: *mut Handle);
    fn zesDevicePciGetProperties(device: Handle, properties: *mut Tagged<PciProperties>);
    fn zesDeviceEnumMemoryModules(device: Handle, count: *mut u32, modules: *mut Handle);
    fn zesMemoryGetProperties(module: Handle, properties: *mut Tagged<UnitProperties>);
    fn zesMemoryGetState(module: Handle, state: *mut Tagged<MemoryState>);
    fn zesDeviceEnumEngineGroups(device: Handle, count: *mut u32, engines: *mut Handle);
    fn zesEngineGetProperties(engine: Handle, properties: *mut Tagged<UnitProperties>);
    fn zesEngineGetActivity(engine: Handle, time: *mut EngineTime);
}

fn describe(status: u32) -> String {
    let meaning = match status {
        0x7000_0001 => "the device is lost, ",
        0x7000_0002 | 0x7000_0003 => "out of memory, ",
        0x7000_0004 => "the kernel cannot be compiled, ",
        0x7002_0000 => "a library of the driver is missing, ",
        0x7800_0001 => "no driver has a device to show, ",
        _ => "",
    };
    format!("{meaning}Level Zero error {status:#x}")
}

/// The objects of a call that is made once for their number, and once for them.
pub fn listed(
    list: impl Fn(*mut u32, *mut Handle) -> Result<(), CallError>,
) -> Result<Vec<Handle>, CallError> {
    let mut count = 0;
    list(&mut count, std::ptr::null_mut())?;
    let mut handles = vec![std::ptr::null_mut(); count as usize];
    if count > 0 {
        list(&mut count, handles.as_mut_ptr())?;
    }
    handles.truncate(count as usize);
    Ok(handles)
}

/// A device with its driver.
#[derive(Clone, Copy)]
pub struct ZeDevice {
    pub driver: Handle,
    pub handle: Handle,
}

impl LevelZero {
    /// Loads the loader that a program would.
    pub fn open() -> Result<LevelZero, String> {
        LevelZero::load(LOADER).map_err(|_| format!("{LOADER} cannot be loaded; {INSTALL}"))
    }

    /// Starts it, and lists the devices by ordinal.
    pub fn devices(&self) -> Result<Vec<ZeDevice>, CallError> {
        let mut devices = Vec::new();
        // SAFETY: `listed` passes each list with its size.
        unsafe {
            self.zeInit(GPU_ONLY)?;
            for driver in listed(|count, drivers| self.zeDriverGet(count, drivers))? {
                let handles = listed(|count, handles| self.zeDeviceGet(driver, count, handles))?;
                devices.extend(handles.into_iter().map(|handle| ZeDevice { driver, handle }));
            }
        }
        Ok(devices)
    }
}

/// The driver's file.
pub fn driver_file(env: &Env) -> Option<PathBuf> {
    loader::resolve(env, DRIVER)
}

/// Whether the program that holds gpurun's library has called `zeInit`. Asking neither loads Level
/// Zero nor starts it.
pub fn has_started() -> bool {
    let mut count = 0;
    // SAFETY: the library is loaded already, so none of its code runs on opening. Before `zeInit`,
    // the function only returns an error.
    unsafe {
        Library::open(Some(LOADER), RTLD_LAZY | libc::RTLD_NOLOAD).is_ok()
            && LevelZero::open().is_ok_and(|library| {
                library.zeDriverGet(&mut count, std::ptr::null_mut()).is_ok() && count > 0
            })
    }
}
