//! The calls that `nvml-wrapper` lacks or gets wrong.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper_sys::bindings as raw;

use crate::gpu::Health;
use crate::node::GpuProcess;
use crate::units::Mib;

/// A GPU's memory. The driver keeps some for itself, which is neither free nor used.
#[derive(Clone, Copy, Debug)]
pub struct GpuMemory {
    /// All of it.
    pub total: Mib,
    /// What can be allocated.
    pub free: Mib,
    /// What processes hold.
    pub used: Mib,
}

impl GpuMemory {
    /// What the driver keeps. Drivers before 510 count that as used.
    pub fn reserved(self) -> Mib {
        Mib(self.total.0.saturating_sub(self.free.0).saturating_sub(self.used.0))
    }
}

/// Asks a device. Drivers before 510 have only the first version of the call.
pub fn memory(device: &Device) -> Option<GpuMemory> {
    let first_version = || {
        let call = device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref().ok()?;
        let mut memory = raw::nvmlMemory_t { total: 0, free: 0, used: 0 };
        // SAFETY: the handle is live while `device` is, and `memory` is the struct that nvml.h names.
        let status = unsafe { call(device.handle(), &mut memory) };
        (status == 0).then_some([memory.total, memory.free, memory.used])
    };
    let bytes = device.memory_info().ok().map(|m| [m.total, m.free, m.used]);
    let [total, free, used] = bytes.or_else(first_version)?.map(Mib::from_bytes);
    (total > Mib(0)).then_some(GpuMemory { total, free, used })
}

/// Whether an NVLink ends at an NVSwitch. The wrapper's call loses the answer.
pub fn ends_at_switch(device: &Device, link: u32) -> Option<bool> {
    let call = device.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType.as_ref().ok()?;
    let mut kind = 0;
    // SAFETY: the handle is live while `device` is, and `kind` is the enum that nvml.h names.
    let status = unsafe { call(device.handle(), link, &mut kind) };
    (status == 0)
        .then_some(kind == raw::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH)
}

/// How many of a GPU's NVLinks end at an NVSwitch.
pub fn switch_links(device: &Device) -> Option<usize> {
    let field = FieldId(raw::field_id::NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT);
    match device.field_values_for(&[field]).ok()?.pop()?.ok()?.value.ok()? {
        SampleValue::U32(count) => Some(count as usize),
        _ => None,
    }
}

/// One of the `_v2` process lists. The wrapper calls `_v3`, with which drivers 535.43 to 535.86
/// write past the end of the buffer.
type ProcessList = unsafe extern "C" fn(
    raw::nvmlDevice_t,
    *mut u32,
    *mut raw::nvmlProcessInfo_v2_t,
) -> raw::nvmlReturn_t;

fn holders(device: &Device, list: ProcessList) -> Option<Vec<GpuProcess>> {
    const SPARE_RECORDS: usize = 64;
    const UNKNOWN_SIZE: u64 = u64::MAX;
    let blank = raw::nvmlProcessInfo_v2_t {
        pid: 0,
        usedGpuMemory: 0,
        gpuInstanceId: 0,
        computeInstanceId: 0,
    };
    let mut needed = 0;
    // The list can grow between two calls.
    for _ in 0..3 {
        let mut records = vec![blank; needed + SPARE_RECORDS];
        let mut count = records.len() as u32;
        // SAFETY: the handle is live while `device` is, and `records` holds `count` records.
        let status = unsafe { list(device.handle(), &mut count, records.as_mut_ptr()) };
        match status {
            raw::nvmlReturn_enum_NVML_SUCCESS => {
                let holder = |record: &raw::nvmlProcessInfo_v2_t| {
                    let bytes = record.usedGpuMemory;
                    let used = (bytes != UNKNOWN_SIZE).then(|| Mib::from_bytes(bytes));
                    GpuProcess { pid: record.pid, used }
                };
                return Some(records.iter().take(count as usize).map(holder).collect());
            }
            raw::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE => needed = count as usize,
            _ => return None,
        }
    }
    None
}

fn each_once(mut holders: Vec<GpuProcess>) -> Vec<GpuProcess> {
    holders.sort_by_key(|process| process.pid);
    holders.dedup_by_key(|process| process.pid);
    holders
}

/// The processes that hold a graphics context; `None` if the driver does not say.
pub fn graphics_processes(device: &Device) -> Option<Vec<GpuProcess>> {
    let list = device.nvml().lib().nvmlDeviceGetGraphicsRunningProcesses_v2.as_ref().ok()?;
    holders(device, *list).map(each_once)
}

/// The processes that hold a compute context, MPS clients included; `None` if the driver does not say.
pub fn compute_processes(device: &Device) -> Option<Vec<GpuProcess>> {
    let lib = device.nvml().lib();
    let mut all = holders(device, *lib.nvmlDeviceGetComputeRunningProcesses_v2.as_ref().ok()?)?;
    // Before Volta there is no list of clients, and their server stands for them.
    if let Ok(list) = &lib.nvmlDeviceGetMPSComputeRunningProcesses_v2 {
        all.extend(holders(device, *list).unwrap_or_default());
    }
    Some(each_once(all))
}

/// A MIG slice's GPU instance and compute instance.
pub fn mig_instances(slice: &Device) -> Option<(u32, u32)> {
    let lib = slice.nvml().lib();
    let [gpu, compute] = [&lib.nvmlDeviceGetGpuInstanceId, &lib.nvmlDeviceGetComputeInstanceId]
        .map(|call| {
            let mut id = 0;
            // SAFETY: the handle is live while `slice` is, and both calls write one unsigned int.
            (unsafe { call.as_ref().ok()?(slice.handle(), &mut id) } == 0).then_some(id)
        });
    gpu.zip(compute)
}

/// Its signs of wear or of a bad set-up.
pub fn health(device: &Device) -> Health {
    Health {
        lanes: device.current_pcie_link_width().ok().zip(device.max_pcie_link_width().ok()),
        ecc_errors: device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile).ok(),
        persistent: device.is_in_persistent_mode().ok(),
    }
}
