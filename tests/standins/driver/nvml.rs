//! NVML. The types come from bindings generated from NVIDIA's `nvml.h`.

use std::ffi::{c_char, c_int, c_ulong};
use std::sync::Mutex;
use std::time::SystemTime;

use nvml_wrapper_sys::bindings::*;

use crate::{FakeGpu, Machine, copy_text};

const UNINITIALIZED: u32 = 1;
const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NO_PERMISSION: u32 = 4;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const GPU_IS_LOST: u32 = 15;
const VERSION_MISMATCH: u32 = 18;

const RECORD_SIZE: usize = size_of::<nvmlProcessInfo_v2_t>();

/// The machine as last read, and how many initialisations are outstanding.
static STATE: Mutex<Option<(Machine, usize)>> = Mutex::new(None);

static VERSION: Mutex<Option<SystemTime>> = Mutex::new(None);

fn machine() -> Result<Machine, u32> {
    STATE.lock().unwrap().as_ref().map(|(machine, _)| machine.clone()).ok_or(UNINITIALIZED)
}

fn init() -> Result<(), u32> {
    crate::log("nvmlInit");
    *VERSION.lock().unwrap() = crate::machine_version();
    let machine = crate::read_machine();
    if machine.module != crate::library_version() {
        return Err(VERSION_MISMATCH);
    }
    let mut state = STATE.lock().unwrap();
    *state = Some((machine, state.as_ref().map_or(0, |(_, count)| *count) + 1));
    Ok(())
}

/// In a device cgroup NVML lists only the cards that are allowed, numbered from 0.
fn listed() -> Result<Vec<usize>, u32> {
    let cards = machine()?.gpus;
    Ok((0..cards.len()).filter(|&i| crate::can_open(&cards[i])).collect())
}

/// A handle holds the card's number and, for a slice, the slice's; both counted from 1.
fn handle(card: usize, slice: Option<usize>) -> nvmlDevice_t {
    ((card + 1) << 8 | slice.map_or(0, |slice| slice + 1)) as nvmlDevice_t
}

fn slice_of(device: nvmlDevice_t) -> Option<usize> {
    (device as usize & 0xff).checked_sub(1)
}

fn card(device: nvmlDevice_t) -> Result<FakeGpu, u32> {
    let state = STATE.lock().unwrap();
    let cards = &state.as_ref().ok_or(UNINITIALIZED)?.0.gpus;
    let card = cards.get((device as usize >> 8).wrapping_sub(1)).ok_or(INVALID_ARGUMENT)?;
    Ok(slice_of(device).map_or(card, |slice| &card.slices[slice]).clone())
}

/// A card for a query that an unprivileged user may not make of a MIG parent.
fn unpartitioned(device: nvmlDevice_t) -> Result<FakeGpu, u32> {
    Some(card(device)?).filter(|card| card.slices.is_empty()).ok_or(NO_PERMISSION)
}

/// A card for a query about its load, which MIG mode and a lost card refuse.
fn whole(device: nvmlDevice_t) -> Result<FakeGpu, u32> {
    match card(device)? {
        FakeGpu { lost: true, .. } => Err(GPU_IS_LOST),
        card if card.slices.is_empty() && slice_of(device).is_none() => Ok(card),
        _ => Err(NOT_SUPPORTED),
    }
}

/// Takes in what a test has changed since NVML last read the machine.
fn refresh() {
    let version = crate::machine_version();
    if std::mem::replace(&mut *VERSION.lock().unwrap(), version) != version {
        let mut state = STATE.lock().unwrap();
        state.iter_mut().for_each(|(machine, _)| *machine = crate::read_machine());
    }
}

/// The live processes that the log shows to have opened a card, each with 400 MiB.
fn contexts(card: &FakeGpu) -> Vec<(u32, u64)> {
    let log = std::fs::read_to_string(std::env::var("STANDIN_MACHINE").unwrap() + ".log")
        .unwrap_or_default();
    let start = format!("context {} ", card.uuid);
    let pids = log.lines().filter_map(|line| line.split_once(&start)?.1.parse().ok());
    pids.filter(|pid| std::path::Path::new(&format!("/proc/{pid}")).exists())
        .map(|pid| (pid, 400))
        .collect()
}

/// Each pid that computes on a card, with its MiB.
fn computing(device: nvmlDevice_t) -> Result<Vec<(u32, u64)>, u32> {
    refresh();
    let is_live = machine()?.lists_contexts;
    if let Some((machine, _)) = STATE.lock().unwrap().as_mut() {
        let taken = std::mem::take(&mut machine.sudden_mib);
        machine.gpus.iter_mut().for_each(|card| card.free_mib -= taken);
    }
    let card = unpartitioned(device)?;
    let live = if is_live { contexts(&card) } else { Vec::new() };
    Ok([card.processes, live].concat())
}

/// The size of a record in the `_v3` lists. Drivers 535.43 to 535.86 write 8 bytes more than callers allot.
fn third_record_size() -> Result<usize, u32> {
    let is_faulty = ("535.43".."535.87").contains(&machine()?.module.as_str())
        && machine()?.module.split('.').nth(1).is_some_and(|minor| minor.len() == 2);
    Ok(if is_faulty { RECORD_SIZE + 8 } else { RECORD_SIZE })
}

/// # Safety
/// `infos` must hold as many records of `size` bytes as `count` says.
unsafe fn copy_processes(
    processes: &[(u32, u64)],
    count: &mut u32,
    infos: *mut u8,
    size: usize,
) -> Result<(), u32> {
    if std::mem::replace(count, processes.len() as u32) < processes.len() as u32 {
        return Err(INSUFFICIENT_SIZE);
    }
    for (i, &(pid, mib)) in processes.iter().enumerate() {
        let info = nvmlProcessInfo_v2_t {
            pid,
            usedGpuMemory: mib << 20,
            gpuInstanceId: u32::MAX,
            computeInstanceId: u32::MAX,
        };
        // SAFETY: they fit.
        unsafe {
            infos.add(i * size).write_bytes(0, size);
            infos.add(i * size).cast::<nvmlProcessInfo_v2_t>().write(info);
        }
    }
    Ok(())
}

fn pci(bus: u32) -> nvmlPciInfo_t {
    // SAFETY: all zeroes is a valid nvmlPciInfo_t, and both buffers are as long as is passed.
    unsafe {
        let mut info: nvmlPciInfo_t = std::mem::zeroed();
        copy_text(&format!("00000000:{bus:02X}:00.0"), info.busId.as_mut_ptr(), info.busId.len());
        copy_text(
            &format!("0000:{bus:02X}:00.0"),
            info.busIdLegacy.as_mut_ptr(),
            info.busIdLegacy.len(),
        );
        nvmlPciInfo_t { bus, pciDeviceId: 0x20b5_10de, ..info }
    }
}

fn set_bits(bits: &[u32], words: &mut [c_ulong]) -> Result<(), u32> {
    words.fill(0);
    for bit in bits {
        words.get_mut(*bit as usize / 64).into_iter().for_each(|word| *word |= 1 << (bit % 64));
    }
    if bits.is_empty() { Err(NOT_SUPPORTED) } else { Ok(()) }
}

fn link(device: nvmlDevice_t, number: u32) -> Result<Option<usize>, u32> {
    let links = card(device)?.nvlinks;
    links.get(number as usize).copied().ok_or(if number < 18 {
        NOT_SUPPORTED
    } else {
        INVALID_ARGUMENT
    })
}

exports! {
    fn nvmlInit_v2() { init()? }
    fn nvmlInitWithFlags(_flags: u32) { init()? }
    fn nvmlShutdown() {
        let mut state = STATE.lock().unwrap();
        let (machine, count) = state.take().ok_or(UNINITIALIZED)?;
        *state = (count > 1).then_some((machine, count - 1));
    }
    fn nvmlSystemGetDriverVersion(text: *mut c_char, size: u32) {
        copy_text(&machine()?.module, text, size as usize).ok_or(INSUFFICIENT_SIZE)?
    }
    fn nvmlDeviceGetCount_v2(count: *mut u32) { *count = listed()?.len() as u32 }
    fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: *mut nvmlDevice_t) {
        let found = handle(*listed()?.get(index as usize).ok_or(INVALID_ARGUMENT)?, None);
        *device = if card(found)?.lost { Err(GPU_IS_LOST)? } else { found };
    }
    fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, device: *mut nvmlDevice_t) {
        let (cards, wanted) = (machine()?.gpus, std::ffi::CStr::from_ptr(uuid).to_string_lossy());
        let with_slices = |i: usize| (0..cards[i].slices.len()).map(Some).chain([None]).map(move |slice| handle(i, slice));
        *device = listed()?.into_iter().flat_map(with_slices).find(|&found| card(found).is_ok_and(|card| card.uuid == wanted)).ok_or(NOT_FOUND)?;
    }
    fn nvmlDeviceGetUUID(device: nvmlDevice_t, text: *mut c_char, size: u32) {
        copy_text(&card(device)?.uuid, text, size as usize).ok_or(INSUFFICIENT_SIZE)?
    }
    fn nvmlDeviceGetName(device: nvmlDevice_t, text: *mut c_char, size: u32) {
        copy_text(&card(device)?.name, text, size as usize).ok_or(INSUFFICIENT_SIZE)?
    }
    fn nvmlDeviceGetPciInfo_v3(device: nvmlDevice_t, info: *mut nvmlPciInfo_t) { *info = pci(card(device)?.bus) }
    fn nvmlDeviceGetMinorNumber(device: nvmlDevice_t, minor: *mut u32) { *minor = card(device)?.minor }
    fn nvmlDeviceGetComputeMode(device: nvmlDevice_t, mode: *mut nvmlComputeMode_t) { *mode = card(device)?.mode }
    fn nvmlDeviceGetPersistenceMode(device: nvmlDevice_t, mode: *mut nvmlEnableState_t) { *mode = (!card(device)?.forgetful).into() }
    fn nvmlDeviceGetCudaComputeCapability(device: nvmlDevice_t, major: *mut c_int, minor: *mut c_int) {
        (*major, *minor) = card(device)?.capability
    }
    fn nvmlDeviceGetCpuAffinity(device: nvmlDevice_t, size: u32, words: *mut c_ulong) {
        set_bits(&card(device)?.cpus, std::slice::from_raw_parts_mut(words, size as usize))?
    }
    fn nvmlDeviceGetMemoryAffinity(device: nvmlDevice_t, size: u32, words: *mut c_ulong, _scope: nvmlAffinityScope_t) {
        set_bits(card(device)?.numa.as_slice(), std::slice::from_raw_parts_mut(words, size as usize))?
    }
    fn nvmlDeviceGetMemoryInfo(device: nvmlDevice_t, memory: *mut nvmlMemory_t) {
        let FakeGpu { free_mib, total_mib, .. } = unpartitioned(device)?;
        *memory = nvmlMemory_t { total: total_mib << 20, free: free_mib << 20, used: (total_mib - free_mib) << 20 };
    }
    fn nvmlDeviceGetMemoryInfo_v2(device: nvmlDevice_t, memory: *mut nvmlMemory_v2_t) {
        let FakeGpu { free_mib, total_mib, reserved_mib, .. } = unpartitioned(device)?;
        let version = Some((*memory).version).filter(|&v| v == 2 << 24 | size_of::<nvmlMemory_v2_t>() as u32).ok_or(25u32)?;
        *memory = nvmlMemory_v2_t { version, total: total_mib << 20, reserved: reserved_mib << 20, free: free_mib << 20, used: (total_mib - free_mib - reserved_mib) << 20 };
    }
    fn nvmlDeviceGetUtilizationRates(device: nvmlDevice_t, rates: *mut nvmlUtilization_t) {
        *rates = nvmlUtilization_t { gpu: whole(device)?.busy, memory: 0 };
    }
    fn nvmlDeviceGetComputeRunningProcesses_v2(device: nvmlDevice_t, count: *mut u32, infos: *mut u8) {
        copy_processes(&computing(device)?, &mut *count, infos, RECORD_SIZE)?
    }
    fn nvmlDeviceGetComputeRunningProcesses_v3(device: nvmlDevice_t, count: *mut u32, infos: *mut u8) {
        copy_processes(&computing(device)?, &mut *count, infos, third_record_size()?)?
    }
    fn nvmlDeviceGetMPSComputeRunningProcesses_v2(device: nvmlDevice_t, count: *mut u32, _infos: *mut u8) {
        *count = unpartitioned(device).map(|_| 0)?
    }
    fn nvmlDeviceGetGraphicsRunningProcesses_v2(device: nvmlDevice_t, count: *mut u32, infos: *mut u8) {
        copy_processes(&unpartitioned(device)?.graphics, &mut *count, infos, RECORD_SIZE)?
    }
    fn nvmlDeviceGetPowerUsage(device: nvmlDevice_t, milliwatts: *mut u32) { *milliwatts = 60_000 + 2_400 * whole(device)?.busy }
    fn nvmlDeviceGetEnforcedPowerLimit(device: nvmlDevice_t, milliwatts: *mut u32) { *milliwatts = whole(device).map(|_| 300_000)? }
    fn nvmlDeviceGetClockInfo(device: nvmlDevice_t, _kind: nvmlClockType_t, mhz: *mut u32) { *mhz = 1410 - whole(device)?.clock_drop }
    fn nvmlDeviceGetMaxClockInfo(device: nvmlDevice_t, _kind: nvmlClockType_t, mhz: *mut u32) { *mhz = whole(device).map(|_| 1410)? }
    fn nvmlDeviceGetCurrentClocksThrottleReasons(device: nvmlDevice_t, reasons: *mut u64) { *reasons = whole(device)?.throttles }
    fn nvmlDeviceGetMaxPcieLinkGeneration(device: nvmlDevice_t, generation: *mut u32) { *generation = whole(device).map(|_| 4)? }
    fn nvmlDeviceGetPcieThroughput(device: nvmlDevice_t, counter: nvmlPcieUtilCounter_t, kilobytes: *mut u32) {
        *kilobytes = *whole(device)?.traffic.get(counter as usize).ok_or(INVALID_ARGUMENT)?;
        // The driver counts for this long.
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    fn nvmlDeviceGetMigMode(device: nvmlDevice_t, current: *mut u32, pending: *mut u32) {
        (*current, *pending) = if card(device)?.slices.is_empty() { Err(NOT_SUPPORTED)? } else { (1, 1) }
    }
    fn nvmlDeviceGetMaxMigDeviceCount(device: nvmlDevice_t, count: *mut u32) { *count = card(device).map(|_| 7)? }
    fn nvmlDeviceGetMigDeviceHandleByIndex(device: nvmlDevice_t, index: u32, slice: *mut nvmlDevice_t) {
        // Every other index is a gap.
        let number = Some(index as usize / 2).filter(|&n| index.is_multiple_of(2) && card(device).is_ok_and(|card| n < card.slices.len()));
        *slice = handle((device as usize >> 8) - 1, Some(number.ok_or(NOT_FOUND)?));
    }
    fn nvmlDeviceGetGpuInstanceId(device: nvmlDevice_t, id: *mut u32) { *id = slice_of(device).ok_or(NOT_SUPPORTED)? as u32 + 1 }
    fn nvmlDeviceGetComputeInstanceId(device: nvmlDevice_t, id: *mut u32) { *id = slice_of(device).map(|_| 0).ok_or(NOT_SUPPORTED)? }
    fn nvmlDeviceGetTopologyCommonAncestor(a: nvmlDevice_t, b: nvmlDevice_t, level: *mut nvmlGpuTopologyLevel_t) {
        *level = if card(a)?.cpus == card(b)?.cpus { 40 } else { 50 }
    }
    fn nvmlDeviceGetNvLinkState(device: nvmlDevice_t, number: u32, active: *mut nvmlEnableState_t) {
        *active = link(device, number).map(|_| 1)?
    }
    fn nvmlDeviceGetNvLinkRemotePciInfo_v2(device: nvmlDevice_t, number: u32, info: *mut nvmlPciInfo_t) {
        *info = pci(machine()?.gpus[link(device, number)?.ok_or(NOT_SUPPORTED)?].bus)
    }
    fn nvmlDeviceGetNvLinkRemoteDeviceType(device: nvmlDevice_t, number: u32, kind: *mut nvmlIntNvLinkDeviceType_t) {
        *kind = if link(device, number)?.is_some() { 0 } else { 2 }
    }
    fn nvmlDeviceGetFieldValues(device: nvmlDevice_t, count: c_int, fields: *mut nvmlFieldValue_t) {
        let to_switch = card(device)?.nvlinks.iter().filter(|end| end.is_none()).count();
        for field in std::slice::from_raw_parts_mut(fields, count as usize) {
            let is_known = field.fieldId == field_id::NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT;
            field.nvmlReturn = if is_known { 0 } else { NOT_SUPPORTED };
            field.valueType = nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
            field.value.uiVal = to_switch as u32;
        }
    }
    fn nvmlDeviceGetCurrPcieLinkWidth(device: nvmlDevice_t, lanes: *mut u32) { *lanes = card(device)?.lanes }
    fn nvmlDeviceGetMaxPcieLinkWidth(device: nvmlDevice_t, lanes: *mut u32) { *lanes = card(device).map(|_| 16)? }
    fn nvmlDeviceGetTotalEccErrors(device: nvmlDevice_t, kind: nvmlMemoryErrorType_t, _counter: nvmlEccCounterType_t, count: *mut u64) {
        *count = if kind == 1 { card(device)?.ecc_errors } else { 0 }
    }
}
