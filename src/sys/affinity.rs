//! The kernel's CPU mask and memory policy.
//!
//! These are plain system calls, so that only the planning rank has to load a topology.

use std::io;

use libc::c_ulong;

use super::{CpuSet, IdSet, MAX_CPUS};

const WORDS: usize = (MAX_CPUS / c_ulong::BITS) as usize;
const MPOL_F_MEMS_ALLOWED: c_ulong = 1 << 2;

type Mask = [c_ulong; WORDS];

fn to_mask(set: &IdSet) -> Mask {
    let mut mask = [0; WORDS];
    for id in set.iter().filter(|&id| id < MAX_CPUS) {
        mask[(id / c_ulong::BITS) as usize] |= 1 << (id % c_ulong::BITS);
    }
    mask
}

fn checked(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The CPUs that the calling thread may run on.
pub fn cpus() -> io::Result<CpuSet> {
    cpus_of(0)
}

/// The CPU that the calling thread is on.
pub fn current_cpu() -> Option<u32> {
    // SAFETY: it takes no pointer.
    u32::try_from(unsafe { libc::sched_getcpu() }).ok()
}

/// The CPUs that a process or thread may run on.
pub fn cpus_of(pid: u32) -> io::Result<CpuSet> {
    let mut mask: Mask = [0; WORDS];
    // SAFETY: the kernel writes at most the given number of bytes to `mask`.
    checked(unsafe {
        libc::sched_getaffinity(pid as libc::pid_t, size_of::<Mask>(), mask.as_mut_ptr().cast())
    })?;
    Ok(CpuSet::from_words(&mask))
}

fn threads() -> Vec<u32> {
    super::list_numbers("/proc/self/task")
}

/// The CPUs that any thread of this process may run on.
pub fn cpus_of_all_threads() -> CpuSet {
    CpuSet::union(
        &threads().into_iter().filter_map(|thread| cpus_of(thread).ok()).collect::<Vec<_>>(),
    )
}

/// Binds the calling thread, and so all that it starts or becomes.
pub fn bind(cpus: &CpuSet) -> io::Result<()> {
    bind_thread(0, cpus)
}

/// Binds the threads of this process other than the calling one.
pub fn bind_other_threads(cpus: &CpuSet) {
    // A thread that is started meanwhile may inherit the old mask, so look until there is no new one.
    let mut done = vec![rustix::thread::gettid().as_raw_nonzero().get() as u32];
    for _ in 0..8 {
        let new: Vec<u32> = threads().into_iter().filter(|thread| !done.contains(thread)).collect();
        if new.is_empty() {
            break;
        }
        // One that has ended since needs no binding.
        new.iter().for_each(|&thread| _ = bind_thread(thread, cpus));
        done.extend(new);
    }
}

/// Binds one thread, of any process of this user.
pub fn bind_thread(thread: u32, cpus: &CpuSet) -> io::Result<()> {
    let mask = to_mask(cpus);
    // SAFETY: the kernel reads at most the given number of bytes from `mask`.
    checked(unsafe {
        libc::sched_setaffinity(thread as libc::pid_t, size_of::<Mask>(), mask.as_ptr().cast())
    })
}

/// The NUMA nodes that a memory policy may name: those that have memory and are in our cpuset.
/// Empty where a container forbids memory policies.
pub fn memory_nodes() -> IdSet {
    let mut mask: Mask = [0; WORDS];
    let (none, bits) = (std::ptr::null_mut::<libc::c_int>(), c_ulong::from(MAX_CPUS));
    // SAFETY: `mask` holds `bits` bits, and this flag makes the kernel ignore both null pointers.
    let result = unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            none,
            mask.as_mut_ptr(),
            bits,
            none,
            MPOL_F_MEMS_ALLOWED,
        )
    };
    checked(result).map(|()| IdSet::from_words(&mask)).unwrap_or_default()
}

/// How memory is taken from a set of NUMA nodes.
#[derive(Clone, Copy)]
pub enum MemoryPolicy {
    /// From there while there is room.
    Preferred,
    /// Only from there.
    Strict,
    /// From each in turn.
    Interleave,
}

/// A thread's memory policy, kept to be put back.
#[derive(Clone)]
pub struct SavedMemoryPolicy {
    mode: libc::c_int,
    nodes: IdSet,
}

impl SavedMemoryPolicy {
    /// That of the calling thread.
    pub fn read() -> io::Result<SavedMemoryPolicy> {
        let (mut mode, mut mask): (libc::c_int, Mask) = (0, [0; WORDS]);
        let (bits, none): (c_ulong, c_ulong) = (MAX_CPUS.into(), 0);
        // SAFETY: `mask` holds `bits` bits, and without flags the kernel wants no address.
        checked(unsafe {
            libc::syscall(libc::SYS_get_mempolicy, &mut mode, mask.as_mut_ptr(), bits, none, none)
        })?;
        Ok(SavedMemoryPolicy { mode, nodes: IdSet::from_words(&mask) })
    }

    /// Gives it to the calling thread.
    pub fn restore(&self) -> io::Result<()> {
        set_memory_policy(self.mode, &self.nodes)
    }
}

/// Takes the calling thread's future memory from `nodes`.
pub fn bind_memory(nodes: &IdSet, policy: MemoryPolicy) -> io::Result<()> {
    let mode = match policy {
        MemoryPolicy::Preferred => libc::MPOL_PREFERRED,
        MemoryPolicy::Strict => libc::MPOL_BIND,
        MemoryPolicy::Interleave => libc::MPOL_INTERLEAVE,
    };
    set_memory_policy(mode, nodes)
}

fn set_memory_policy(mode: libc::c_int, nodes: &IdSet) -> io::Result<()> {
    let mask = to_mask(nodes);
    // SAFETY: `mask` holds the given number of bits.
    checked(unsafe {
        libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), c_ulong::from(MAX_CPUS))
    })
}
