//! The CUDA driver API. Kernels really run, on the CPU, in the `ptoxide` interpreter.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, OnceLock};

use ptoxide::{Argument, Context, LaunchParams};

use crate::{FakeGpu, MACHINE, copy_text, device_list};

const OUT_OF_MEMORY: u32 = 2;
const NOT_INITIALIZED: u32 = 3;
const DEVICE_UNAVAILABLE: u32 = 46;
const NO_DEVICE: u32 = 100;
const INVALID_DEVICE: u32 = 101;
const INVALID_CONTEXT: u32 = 201;
const INVALID_PTX: u32 = 218;
const NOT_FOUND: u32 = 500;
const LAUNCH_FAILED: u32 = 719;
const SYSTEM_DRIVER_MISMATCH: u32 = 803;
const COMPAT_NOT_SUPPORTED: u32 = 804;

/// The visible devices, and the connection to the MPS daemon.
static DEVICES: OnceLock<(Vec<FakeGpu>, Option<OwnedFd>)> = OnceLock::new();

struct State {
    /// The current context, which is its device's ordinal plus one.
    context: usize,
    /// All device memory. A pointer is an offset into it.
    memory: Vec<u8>,
}

struct Function {
    ptx: String,
    name: String,
    parameter_sizes: Vec<usize>,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State { context: 0, memory: Vec::new() });
    STATE.lock().unwrap()
}

fn card(ordinal: c_int) -> Result<&'static FakeGpu, u32> {
    DEVICES.get().ok_or(NOT_INITIALIZED)?.0.get(ordinal as usize).ok_or(INVALID_DEVICE)
}

fn current() -> Result<&'static FakeGpu, u32> {
    card(state().context.checked_sub(1).ok_or(INVALID_CONTEXT)? as c_int)
}

fn init() -> Result<(), u32> {
    let (library, module) = (crate::library_version(), &MACHINE.module);
    if library != *module {
        let newer = crate::branch(&library) > crate::branch(module);
        match MACHINE.gpus.iter().all(|card| card.forward_compatible) {
            true if newer => {}
            false if newer => return Err(COMPAT_NOT_SUPPORTED),
            _ => return Err(SYSTEM_DRIVER_MISMATCH),
        }
    }
    if DEVICES.get().is_none() {
        let (line, served) = device_list::join_mps()?.unzip();
        DEVICES.get_or_init(|| (device_list::visible(served.as_deref()), line));
    }
    let (devices, _) = DEVICES.wait();
    if devices.is_empty() { Err(NO_DEVICE) } else { Ok(()) }
}

fn launch(function: &Function, grid: u32, block: u32, arguments: &[Argument]) -> Result<(), u32> {
    let card = current()?;
    crate::log(&format!("kernel {}", card.uuid));
    let memory = &mut state().memory;
    let before = card.miscomputes.then(|| memory.clone());
    let mut machine = Context::new_with_module(&function.ptx).map_err(|_| INVALID_PTX)?;
    let all = machine.alloc_raw(memory.len(), 1);
    machine.write_raw(all, 0, memory);
    machine
        .run(LaunchParams::func(&function.name).grid1d(grid).block1d(block), arguments)
        .map_err(|_| LAUNCH_FAILED)?;
    machine.read_raw(all, 0, memory);
    if let Some(last_written) =
        before.and_then(|before| (0..memory.len()).rfind(|&i| memory[i] != before[i]))
    {
        memory[last_written] ^= 1;
    }
    Ok(())
}

/// The bytes that an MPS client may take of a card. Numbers count in the client's own list.
fn memory_limit(card: &FakeGpu) -> Option<usize> {
    let (devices, daemon) = DEVICES.get()?;
    daemon.as_ref()?;
    let ordinal = devices.iter().position(|other| other.uuid == card.uuid)?.to_string();
    let limits = std::env::var("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT").ok()?;
    let mut limits = limits.split(',').filter_map(|limit| limit.split_once('='));
    let (_, size) = limits.find(|(name, _)| *name == card.uuid || *name == ordinal)?;
    Some(size.strip_suffix("MB")?.parse::<usize>().ok()? << 20)
}

fn uuid_bytes(card: &FakeGpu) -> [u8; 16] {
    u128::from_str_radix(&card.uuid[4..].replace('-', ""), 16).unwrap().to_be_bytes()
}

exports! {
    fn cuInit(_flags: u32) { init()? }
    fn cuDriverGetVersion(version: *mut c_int) { *version = crate::cuda_version(&crate::library_version()) }
    fn cuGetErrorString(status: u32, text: *mut *const c_char) {
        *text = if status == DEVICE_UNAVAILABLE { c"CUDA-capable device(s) is/are busy or unavailable" } else { c"stand-in error" }.as_ptr()
    }
    fn cuDeviceGetCount(count: *mut c_int) { *count = DEVICES.get().ok_or(NOT_INITIALIZED)?.0.len() as c_int }
    fn cuDeviceGet(device: *mut c_int, ordinal: c_int) { *device = card(ordinal).map(|_| ordinal)? }
    fn cuDeviceGetName(text: *mut c_char, size: c_int, device: c_int) { copy_text(&card(device)?.name, text, size as usize); }
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: c_int) { *uuid = uuid_bytes(card(device)?) }
    fn cuDeviceGetUuid(uuid: *mut [u8; 16], device: c_int) {
        // This version gives a MIG slice its parent's UUID.
        let own = card(device)?;
        let parent = MACHINE.gpus.iter().find(|card| card.slices.iter().any(|slice| slice.uuid == own.uuid));
        *uuid = uuid_bytes(parent.unwrap_or(own));
    }
    fn cuDeviceGetPCIBusId(text: *mut c_char, size: c_int, device: c_int) {
        copy_text(&format!("0000:{:02X}:00.0", card(device)?.bus), text, size as usize);
    }
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int) { *bytes = (card(device)?.total_mib << 20) as usize }
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: u32, device: c_int) {
        card(device)?;
        // The numbers are those of cuda.h: the compute mode, the capability, and MPS.
        *value = match attribute {
            133 if crate::cuda_version(&MACHINE.module) < 12030 => Err(1u32)?,
            20 => card(device)?.mode as c_int,
            75 => card(device)?.capability.0,
            76 => card(device)?.capability.1,
            133 => DEVICES.get().is_some_and(|(_, mps)| mps.is_some()).into(),
            _ => 0,
        };
    }

    fn cuDevicePrimaryCtxRetain(context: *mut usize, device: c_int) {
        let card = card(device)?;
        if card.mode == 2 || (card.mode == 3 && !card.processes.is_empty()) {
            Err(DEVICE_UNAVAILABLE)?;
        }
        crate::log(&format!("context {} {}", card.uuid, std::process::id()));
        *context = device as usize + 1;
    }
    fn cuDevicePrimaryCtxRelease_v2(device: c_int) { card(device)?; }
    fn cuCtxGetCurrent(context: *mut usize) { *context = state().context }
    fn cuCtxSetCurrent(context: usize) { state().context = context }
    fn cuCtxSynchronize() { current()?; }
    fn cuStreamSynchronize(_stream: usize) { current()?; }
    fn cuStreamWaitEvent(_stream: usize, _event: usize, _flags: u32) { current()?; }

    fn cuEventCreate(event: *mut usize, _flags: u32) { *event = current().map(|_| 1)? }
    fn cuEventRecord(_event: usize, _stream: usize) { current()?; }
    fn cuEventSynchronize(_event: usize) { current()?; }
    fn cuEventElapsedTime(milliseconds: *mut f32, _start: usize, _end: usize) { *milliseconds = current()?.slowdown.max(1) as f32 }
    fn cuEventDestroy_v2(_event: usize) {}

    fn cuMemAlloc_v2(pointer: *mut u64, size: usize) {
        if memory_limit(current()?).is_some_and(|limit| size > limit) {
            Err(OUT_OF_MEMORY)?;
        }
        let memory = &mut state().memory;
        let start = (memory.len() + 1).next_multiple_of(256);
        let mut grown = vec![0; start + size];
        grown[..memory.len()].copy_from_slice(memory);
        (*memory, *pointer) = (grown, start as u64);
    }
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) {
        let card = current()?;
        (*free, *total) = ((card.free_mib << 20) as usize, (card.total_mib << 20) as usize);
    }
    fn cuMemFree_v2(_pointer: u64) {}
    fn cuMemAllocHost_v2(pointer: *mut *mut c_void, size: usize) { *pointer = libc::malloc(size) }
    fn cuMemFreeHost(pointer: *mut c_void) { libc::free(pointer) }
    fn cuMemcpyHtoD_v2(to: u64, from: *const u8, size: usize) {
        state().memory[to as usize..][..size].as_mut_ptr().copy_from(from, size)
    }
    fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, size: usize) { to.copy_from(state().memory[from as usize..][..size].as_ptr(), size) }
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, size: usize, _stream: usize) { cuMemcpyHtoD_v2(to, from, size); }
    fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, size: usize, _stream: usize) { cuMemcpyDtoH_v2(to, from, size); }

    fn cuModuleLoadData(module: *mut *mut String, image: *const c_char) {
        current()?;
        let ptx = CStr::from_ptr(image).to_string_lossy().into_owned();
        Context::new_with_module(&ptx).map_err(|_| INVALID_PTX)?;
        *module = Box::into_raw(Box::new(ptx));
    }
    fn cuModuleUnload(module: *mut String) { drop(Box::from_raw(module)) }
    fn cuModuleGetFunction(function: *mut *mut Function, module: *mut String, name: *const c_char) {
        let (ptx, name) = ((*module).clone(), CStr::from_ptr(name).to_string_lossy().into_owned());
        let parameters = ptx.split_once(&format!(".entry {name}(")).and_then(|(_, rest)| rest.split_once(')')).ok_or(NOT_FOUND)?.0;
        let parameter_sizes = parameters.split(',').map(|parameter| if parameter.contains("64 ") { 8 } else { 4 }).collect();
        *function = Box::into_raw(Box::new(Function { ptx, name, parameter_sizes }));
    }
    fn cuLaunchKernel(
        function: *const Function, grid: u32, _grid_y: u32, _grid_z: u32, block: u32, _block_y: u32, _block_z: u32,
        _shared: u32, _stream: usize, parameters: *const *const u8, _extra: usize
    ) {
        let sizes = (*function).parameter_sizes.iter().enumerate();
        let arguments: Vec<_> = sizes.map(|(i, &size)| Argument::Bytes(std::slice::from_raw_parts(*parameters.add(i), size))).collect();
        launch(&*function, grid, block, &arguments)?
    }
}
