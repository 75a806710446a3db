//! The C interface. `gpurun.h` is generated from this file, comments included.
//!
//! Structs may only grow at their end. The caller says how large its own are, and no more than
//! that is read or written.

#![allow(non_camel_case_types)]

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, Once};

use super::{Attach, call};
use crate::fault::{Fault, FaultKind};
use crate::sys::interrupt::{Hook, with_hook};

/// The device of a rank that runs on the CPU.
#[allow(dead_code, reason = "it is for the header")]
pub const GPURUN_CPU: c_int = -1;
/// gpurun could not do what was asked.
pub const GPURUN_ERROR: c_int = -2;
/// An option or an argument is wrong.
pub const GPURUN_BAD_ARGUMENT: c_int = -3;

/// Options, as on the command line. Zero or NULL leaves one to the configuration files, or else to
/// its default: start from `{sizeof options}`.
#[repr(C)]
pub struct gpurun_options {
    /// The size of this struct.
    pub size: usize,
    /// Use only these GPUs, such as "1" or "0,2", or UUIDs.
    pub gpu_ids: *const c_char,
    /// The GPU memory that each rank needs, such as "10G".
    pub gpu_mem: *const c_char,
    /// "auto", "deal" or "none".
    pub bind: *const c_char,
    /// "balance", "locality", "memory" or "idle".
    pub prefer: *const c_char,
    /// "none", "preferred" or "strict"; it applies to the calling thread and those that it starts.
    pub membind: *const c_char,
    /// How long to wait for the job to fit, such as "2h".
    pub wait_for_gpu: *const c_char,
    /// How long to wait for the node's other ranks, such as "60s".
    pub meet_timeout: *const c_char,
    /// Physical cores per rank.
    pub cores: c_int,
    /// If not zero, succeed with GPURUN_CPU where there is no usable GPU.
    pub cpu_fallback: c_int,
    /// Called about ten times a second during a wait, on the calling thread. If it returns other
    /// than zero, the call fails with GPURUN_ERROR, and may be made again.
    pub interrupted: Option<unsafe extern "C" fn() -> c_int>,
    /// Take these options from no configuration file, such as "gpu_mem,cpu_fallback", or "all".
    pub ignore_config: *const c_char,
    /// How many GPUs to take, such as "2", or "auto" for all.
    pub gpus: *const c_char,
    /// Take only GPUs that are at most this busy, in percent, such as "10".
    pub max_busy: *const c_char,
    /// Take only GPUs with fewer jobs than this, and keep them to this many.
    pub jobs_per_gpu: c_int,
    /// If not zero, take only GPUs that no other process uses, and keep other jobs off them.
    pub exclusive_gpu: c_int,
    /// If not zero, fail rather than take what another job has claimed or waits for.
    pub honor_claims: c_int,
    /// If not zero, set CUDA_VISIBLE_DEVICES to this process's GPUs, which are then numbered from 0.
    /// As with setenv, no other thread may use the environment during this call or gpurun_release.
    pub set_mask: c_int,
}

/// Where this process runs. What is unknown is -1 or "". The pointers last as long as the process.
#[repr(C)]
pub struct gpurun_placement {
    /// The size of this struct, which the caller sets.
    pub size: usize,
    /// The number to pass to cudaSetDevice, or GPURUN_CPU.
    pub device: c_int,
    /// The GPU's index in `gpurun topo`.
    pub gpu: c_int,
    /// How many of the job's ranks use the GPU, this one included.
    pub sharers: c_int,
    /// The NUMA node of its CPUs.
    pub numa: c_int,
    /// Its rank in the job.
    pub rank: c_int,
    /// Its rank on the node.
    pub local_rank: c_int,
    /// The ranks on the node.
    pub local_size: c_int,
    /// The GPU's free memory when the plan was made.
    pub free_mib: i64,
    /// The GPU's UUID.
    pub uuid: *const c_char,
    /// Its CPUs, such as "0-3".
    pub cpus: *const c_char,
    /// The nearest RDMA adapter.
    pub nic: *const c_char,
    /// What the command would have printed, one per line. One rank of each node gets these.
    pub warnings: *const c_char,
    /// How many GPUs it has.
    pub device_count: c_int,
    /// The numbers of them all, `device` first.
    pub devices: *const c_int,
}

/// One GPU of the node. What is unknown is -1 or "".
#[repr(C)]
pub struct gpurun_gpu {
    /// Its index in `gpurun topo`.
    pub index: c_int,
    /// Its number in this process's CUDA; -1 if CUDA_VISIBLE_DEVICES hides it.
    pub device: c_int,
    /// Its free memory now.
    pub free_mib: i64,
    /// All its memory.
    pub total_mib: i64,
    /// Its UUID.
    pub uuid: [c_char; 96],
    /// Its model.
    pub name: [c_char; 96],
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

fn c_string(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', "")).unwrap_or_default()
}

/// A copy that is never freed. A repeated answer takes no more memory.
fn kept<T: Copy + PartialEq>(all: &Mutex<Vec<&'static [T]>>, items: &[T]) -> *const T {
    // A fork may have inherited the lock, so nobody waits for it.
    let Ok(mut all) = all.try_lock() else { return items.to_vec().leak().as_ptr() };
    let at = all.iter().position(|known| *known == items).unwrap_or_else(|| {
        all.push(items.to_vec().leak());
        all.len() - 1
    });
    all[at].as_ptr()
}

fn kept_text(text: &str) -> *const c_char {
    static TEXTS: Mutex<Vec<&[u8]>> = Mutex::new(Vec::new());
    kept(&TEXTS, c_string(text).as_bytes_with_nul()).cast()
}

/// Runs an entry point so that nothing is printed and nothing unwinds into C.
fn guarded(work: impl FnOnce() -> Result<c_int, Fault>) -> c_int {
    static QUIET: Once = Once::new();
    QUIET.call_once(|| std::panic::set_hook(Box::new(|_| {})));
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Err(Fault::failed(format!(
            "a bug in gpurun, which is worth reporting: {}",
            text.unwrap_or("no details")
        )))
    });
    outcome.unwrap_or_else(|fault| {
        let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&fault)));
        if fault.kind == FaultKind::Usage { GPURUN_BAD_ARGUMENT } else { GPURUN_ERROR }
    })
}

/// # Safety
/// `to` must have room for `size` bytes.
unsafe fn copy_out<T>(value: &T, to: *mut u8, size: usize) {
    // SAFETY: no more is copied than either side holds.
    unsafe { to.copy_from((value as *const T).cast(), size.min(size_of::<T>())) }
}

/// # Safety
/// `given` must be null, or point at a struct that starts with its size.
unsafe fn size_of_given<T>(given: *const T, name: &str) -> Result<usize, Fault> {
    // SAFETY: as the caller vouches.
    match unsafe { given.cast::<usize>().as_ref() } {
        None => Ok(0),
        Some(&size) if (size_of::<usize>()..=4096).contains(&size) => Ok(size),
        Some(size) => Err(Fault::usage(format!("{name}.size is {size}; set it to sizeof {name}"))),
    }
}

/// # Safety
/// As for [`gpurun_attach`].
unsafe fn read_options(given: *const gpurun_options) -> Result<(Attach, Option<Hook>), Fault> {
    // SAFETY: all zeroes is the default options, over which the bytes that the caller has are laid.
    let options = unsafe {
        let (size, mut options) =
            (size_of_given(given, "options")?, std::mem::zeroed::<gpurun_options>());
        let bytes =
            if size == 0 { &[] } else { std::slice::from_raw_parts(given.cast::<u8>(), size) };
        let (known, newer) = bytes.split_at(size.min(size_of::<gpurun_options>()));
        if newer.iter().any(|&byte| byte != 0) {
            return Err(Fault::usage(
                "an option is set that is newer than this libgpurun; upgrade it",
            ));
        }
        (&raw mut options).cast::<u8>().copy_from(known.as_ptr(), known.len());
        options
    };
    let texts = [
        ("gpu-ids", options.gpu_ids),
        ("gpu-mem", options.gpu_mem),
        ("bind", options.bind),
        ("prefer", options.prefer),
        ("membind", options.membind),
        ("wait-for-gpu", options.wait_for_gpu),
        ("meet-timeout", options.meet_timeout),
        ("max-busy", options.max_busy),
    ];
    let read = |text: *const c_char| {
        // SAFETY: the caller's strings are terminated.
        (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy())
    };
    // SAFETY: the header says what a caller of `set_mask` must see to.
    let mut attach = unsafe { Attach::new().set_mask(options.set_mask != 0) };
    for (name, text) in texts {
        if let Some(text) = read(text) {
            attach = attach.option(name, text);
        }
    }
    for (name, count) in [("cores", options.cores), ("jobs-per-gpu", options.jobs_per_gpu)] {
        if count != 0 {
            attach = attach.option(name, count);
        }
    }
    for (name, switch) in [
        ("cpu-fallback", options.cpu_fallback),
        ("exclusive-gpu", options.exclusive_gpu),
        ("honor-claims", options.honor_claims),
    ] {
        if switch != 0 {
            attach = attach.switch(name, true);
        }
    }
    if let Some(count) = read(options.gpus) {
        attach = attach.gpus(count);
    }
    if let Some(names) = read(options.ignore_config) {
        attach = attach.ignore_config(&names);
    }
    Ok((attach, options.interrupted))
}

fn or_unknown<T: TryFrom<u64> + From<i8>>(value: Option<u64>) -> T {
    value.and_then(|value| T::try_from(value).ok()).unwrap_or(T::from(-1))
}

/// Places this process with the default options, and returns the number to pass to
/// cudaSetDevice: GPURUN_CPU for the CPU, and a lower number for an error.
///
/// Call it in every rank, before CUDA is first used. It binds every thread of the process. Once it
/// has succeeded, later calls from any thread give the same answer until gpurun_release. A fork
/// gets an answer of its own.
#[unsafe(no_mangle)]
pub extern "C" fn gpurun_device() -> c_int {
    guarded(|| Ok(super::attach()?.device))
}

/// Like gpurun_device, with options and details. Returns 0, or a negative error.
///
/// # Safety
/// Each argument must be NULL, or point at a struct whose `size` is set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurun_attach(
    options: *const gpurun_options,
    placement: *mut gpurun_placement,
) -> c_int {
    static DEVICES: Mutex<Vec<&[c_int]>> = Mutex::new(Vec::new());
    guarded(|| {
        // SAFETY: as the caller vouches.
        let ((attach, hook), size) =
            unsafe { (read_options(options)?, size_of_given(placement, "placement")?) };
        // SAFETY: the caller's function lasts as long as its options.
        let made = unsafe { with_hook(hook, || attach.attach()) }?;
        let count = |number: usize| or_unknown(Some(number as u64));
        let result = gpurun_placement {
            size,
            device: made.device,
            gpu: made.gpu.map_or(-1, count),
            sharers: count(made.sharers),
            numa: or_unknown(made.numa.map(u64::from)),
            rank: count(made.rank),
            local_rank: count(made.local_rank),
            local_size: count(made.local_size),
            free_mib: or_unknown(made.free_mib),
            uuid: kept_text(&made.uuid.unwrap_or_default()),
            cpus: kept_text(&made.cpus.to_string()),
            nic: kept_text(&made.nic.unwrap_or_default()),
            warnings: kept_text(&made.warnings.join("\n")),
            device_count: count(made.devices.len()),
            devices: kept(&DEVICES, &made.devices),
        };
        if size > 0 {
            // SAFETY: the caller's struct has `size` bytes.
            unsafe { copy_out(&result, placement.cast(), size) };
        }
        Ok(0)
    })
}

/// Ends this process's claim and undoes its binding, so that other jobs can have its GPUs and a
/// later call places it afresh. It frees no GPU memory. Returns 0, or a negative error.
///
/// # Safety
/// `warnings` must be NULL, or have room for a pointer. That is set to a text with one line for each
/// thing that stays, which lasts as long as the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurun_release(warnings: *mut *const c_char) -> c_int {
    guarded(|| {
        let lines = call::release()?;
        if !warnings.is_null() {
            // SAFETY: as the caller vouches.
            unsafe { warnings.write(kept_text(&lines.join("\n"))) };
        }
        Ok(0)
    })
}

/// Lists the node's GPUs. Fills at most `capacity` entries, and returns how many GPUs there are,
/// or a negative error.
///
/// # Safety
/// `gpus` must have room for `capacity` entries of `size` bytes, which is sizeof(gpurun_gpu).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurun_gpus(gpus: *mut gpurun_gpu, size: usize, capacity: c_int) -> c_int {
    let text = |text: &Option<String>| {
        let mut bytes = text.iter().flat_map(|text| text.bytes()).take(95);
        std::array::from_fn(|_| bytes.next().unwrap_or(0) as c_char)
    };
    guarded(|| {
        let all = super::gpus()?;
        for (i, gpu) in
            all.iter().enumerate().take(if gpus.is_null() { 0 } else { capacity.max(0) as usize })
        {
            let (free_mib, total_mib) = (or_unknown(gpu.free_mib), or_unknown(gpu.total_mib));
            let entry = gpurun_gpu {
                index: i as c_int,
                device: gpu.device.unwrap_or(-1),
                free_mib,
                total_mib,
                uuid: text(&gpu.uuid),
                name: text(&gpu.name),
            };
            // SAFETY: entry `i` lies within the caller's array.
            unsafe { copy_out(&entry, gpus.cast::<u8>().add(i * size), size) };
        }
        Ok(all.len() as c_int)
    })
}

/// Makes sure that CUDA can work in this process, repairing a driver mismatch if need be. Returns
/// 0, or a negative error whose message is the doctor's finding. It places nothing.
#[unsafe(no_mangle)]
pub extern "C" fn gpurun_ensure_cuda() -> c_int {
    guarded(|| super::ensure_cuda().map(|()| 0))
}

/// The message of this thread's last error, with its fix. It lasts until the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn gpurun_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The version of the library, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn gpurun_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
