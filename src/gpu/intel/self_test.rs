//! The self-test through Level Zero, which runs in the child.

use std::ptr::{null, null_mut};

use super::level_zero::{
    DeviceProperties, KernelDescription, LevelZero, ModuleDescription, NoFlags, PciProperties,
    QueueDescription, Tagged, ZeDevice,
};
use crate::gpu::runtime::{CallError, Handle, made};
use crate::gpu::self_test::{
    BLOCKS, COPY_WORDS, Measured, SelfTestError, Source, THREADS, Task, TestDevice, VALUES,
    measure, timed,
};
use crate::node::{GpuKey, Vendor};

/// `kernel.cl` as SPIR-V.
const KERNEL: &[u8] = include_bytes!("kernel.spv");

/// `ze_structure_type_t`.
const DEVICE_PROPERTIES: u32 = 0x3;
const CONTEXT: u32 = 0xd;
const QUEUE: u32 = 0xe;
const DEVICE_MEMORY: u32 = 0x15;
const HOST_MEMORY: u32 = 0x16;
const MODULE: u32 = 0x1b;
const KERNEL_NAME: u32 = 0x1d;
const PCI_PROPERTIES: u32 = 0x1_0008;
/// `ZE_MODULE_FORMAT_IL_SPIRV`.
const SPIRV: u32 = 0;
/// `ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS`.
const SYNCHRONOUS: u32 = 1;

/// Opens the task's device, and confirms that it is the planned one and computes correctly.
pub fn test(task: &Task) -> Result<Measured, SelfTestError> {
    let library = LevelZero::open().map_err(SelfTestError::Runtime)?;
    let missing = || SelfTestError::Runtime(format!("Level Zero has no device {}", task.ordinal));
    let device = *library.devices()?.get(task.ordinal.0 as usize).ok_or_else(missing)?;
    let found = identity(&library, device)?;
    if let Some(found) = &found
        && !task.gpu.is_at(found)
    {
        return Err(task.wrong_device(Vendor::Intel, GpuKey(found.clone())));
    }
    let measured = measure(&mut ZeTest::new(&library, device)?, task)?;
    let unknown = "the kernel ran, but Level Zero does not tell on which device";
    found.map(|_| measured).ok_or_else(|| SelfTestError::Runtime(unknown.into()))
}

/// A device's address, with its tile if it is one. The last byte of a tile's UUID is its number plus one.
fn identity(library: &LevelZero, device: ZeDevice) -> Result<Option<String>, CallError> {
    let mut pci = Tagged::new(PCI_PROPERTIES, PciProperties::default());
    let mut properties = Tagged::new(DEVICE_PROPERTIES, DeviceProperties::empty());
    // SAFETY: each structure is that of its call.
    let has_address = unsafe {
        library.zeDeviceGetProperties(device.handle, &mut properties)?;
        library.zeDevicePciGetPropertiesExt(device.handle, &mut pci).is_ok()
    };
    let card = if has_address { pci.body.address() } else { None };
    Ok(card.map(|card| match properties.body.uuid[15].checked_sub(1) {
        Some(tile) => GpuKey::at(card, tile.into()).0,
        None => card.to_string(),
    }))
}

/// Nothing is freed, since the process ends with the test.
struct ZeTest<'a> {
    library: &'a LevelZero,
    /// Each command on it ends before its call returns.
    list: Handle,
    kernel: Handle,
    pinned: Handle,
    input: Handle,
    output: Handle,
}

impl<'a> ZeTest<'a> {
    fn new(library: &'a LevelZero, device: ZeDevice) -> Result<ZeTest<'a>, CallError> {
        let plain = |kind| Tagged::new(kind, NoFlags::default());
        let queue =
            Tagged::new(QUEUE, QueueDescription { mode: SYNCHRONOUS, ..Default::default() });
        let code = ModuleDescription {
            format: SPIRV,
            bytes: KERNEL.len(),
            code: KERNEL.as_ptr(),
            build_flags: c"".as_ptr(),
            constants: null(),
        };
        let code = Tagged::new(MODULE, code);
        let name =
            Tagged::new(KERNEL_NAME, KernelDescription { flags: 0, name: c"scramble".as_ptr() });
        let ZeDevice { driver, handle: device } = device;
        // SAFETY: each structure is that of its call, and each call writes one handle.
        unsafe {
            let context =
                made(|context| library.zeContextCreate(driver, &plain(CONTEXT), context))?;
            let allocate = |words: usize| {
                made(|memory| {
                    library.zeMemAllocDevice(
                        context,
                        &plain(DEVICE_MEMORY),
                        words * 4,
                        64,
                        device,
                        memory,
                    )
                })
            };
            let module =
                made(|module| library.zeModuleCreate(context, device, &code, module, null_mut()))?;
            let test = ZeTest {
                library,
                list: made(|list| {
                    library.zeCommandListCreateImmediate(context, device, &queue, list)
                })?,
                kernel: made(|kernel| library.zeKernelCreate(module, &name, kernel))?,
                pinned: made(|memory| {
                    library.zeMemAllocHost(context, &plain(HOST_MEMORY), COPY_WORDS * 4, 64, memory)
                })?,
                input: allocate(COPY_WORDS)?,
                output: allocate(VALUES)?,
            };
            library.zeKernelSetGroupSize(test.kernel, THREADS, 1, 1)?;
            library.zeKernelSetArgumentValue(test.kernel, 0, size_of::<Handle>(), &test.output)?;
            library.zeKernelSetArgumentValue(test.kernel, 1, size_of::<Handle>(), &test.input)?;
            Ok(test)
        }
    }

    /// # Safety
    /// Both buffers must have so many words.
    unsafe fn copy(&self, to: Handle, from: Handle, words: usize) -> Result<f64, SelfTestError> {
        // SAFETY: as the caller vouches.
        timed(|| unsafe {
            self.library.zeCommandListAppendMemoryCopy(
                self.list,
                to,
                from,
                words * 4,
                null_mut(),
                0,
                null_mut(),
            )
        })
    }
}

impl TestDevice for ZeTest<'_> {
    fn pinned(&mut self) -> &mut [u32] {
        // SAFETY: it has this size, and no copy is under way.
        unsafe { std::slice::from_raw_parts_mut(self.pinned.cast(), COPY_WORDS) }
    }

    fn upload(&mut self) -> Result<f64, SelfTestError> {
        // SAFETY: both buffers have this size.
        unsafe { self.copy(self.input, self.pinned, COPY_WORDS) }
    }

    fn compute(&mut self) -> Result<f64, SelfTestError> {
        let ZeTest { library, list, kernel, .. } = *self;
        // SAFETY: the kernel has its two buffers, and each of its threads touches one word of each.
        timed(|| unsafe {
            library.zeCommandListAppendLaunchKernel(
                list,
                kernel,
                &[BLOCKS, 1, 1],
                null_mut(),
                0,
                null_mut(),
            )
        })
    }

    fn download(&mut self, source: Source) -> Result<f64, SelfTestError> {
        // SAFETY: both buffers have at least this size.
        unsafe {
            match source {
                Source::Input => self.copy(self.pinned, self.input, COPY_WORDS),
                Source::Output => self.copy(self.pinned, self.output, VALUES),
            }
        }
    }
}
