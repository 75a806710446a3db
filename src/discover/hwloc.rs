//! hwloc 2, loaded only when a topology is wanted. Linked in, it and its own libraries would slow
//! the start of every rank, though only one rank of a node uses it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use libloading::Library;

use crate::sys::process::Process;
use crate::sys::{CpuSet, Env, MAX_CPUS, loader, reason};

/// Every hwloc 2 has this soname, and with it these structs.
const LIBRARY: &str = "libhwloc.so.15";

// What we use of `hwloc.h`, declared here so that building needs no header. The tests at the end
// compare it with hwlocality's bindings.

type ObjectType = c_uint;
pub const SOCKET: ObjectType = 1;
pub const CORE: ObjectType = 2;
pub const THREAD: ObjectType = 3;
const L1: ObjectType = 4;
const L2: ObjectType = 5;
pub const L3: ObjectType = 6;
const L1_INSTRUCTIONS: ObjectType = 9;
pub const NUMA_NODE: ObjectType = 13;

const INCLUDE_DISALLOWED: c_ulong = 1;
/// No distances, memory attributes or kinds of CPU, which take several files for each CPU to read.
/// hwloc knows these flags since 2.8.
const NO_EXTRAS: c_ulong = 1 << 7 | 1 << 8 | 1 << 9;
const BLACKLIST: c_ulong = 1;
const KEEP_NONE: c_int = 1;

type Handle = *mut c_void;
type Pointer = *const c_void;

/// The start of `struct hwloc_obj`, as far as the last field that we read.
#[repr(C)]
struct RawObject {
    kind: ObjectType,
    subtype: *const c_char,
    os_index: c_uint,
    name: *const c_char,
    total_memory: u64,
    attr: Pointer,
    depth: c_int,
    logical_index: c_uint,
    next_cousin: Pointer,
    prev_cousin: Pointer,
    parent: *const RawObject,
    sibling_rank: c_uint,
    next_sibling: Pointer,
    prev_sibling: Pointer,
    arity: c_uint,
    children: Pointer,
    first_child: Pointer,
    last_child: Pointer,
    symmetric_subtree: c_int,
    memory_arity: c_uint,
    memory_first_child: Pointer,
    io_arity: c_uint,
    io_first_child: Pointer,
    misc_arity: c_uint,
    misc_first_child: Pointer,
    cpuset: Pointer,
}

/// The functions that we call, with their types from `hwloc.h`.
struct Calls {
    init: unsafe extern "C" fn(*mut Handle) -> c_int,
    set_flags: unsafe extern "C" fn(Handle, c_ulong) -> c_int,
    /// Since hwloc 2.1.
    set_components: Option<unsafe extern "C" fn(Handle, c_ulong, *const c_char) -> c_int>,
    set_type_filter: unsafe extern "C" fn(Handle, ObjectType, c_int) -> c_int,
    load: unsafe extern "C" fn(Handle) -> c_int,
    destroy: unsafe extern "C" fn(Handle),
    type_depth: unsafe extern "C" fn(Handle, ObjectType) -> c_int,
    object: unsafe extern "C" fn(Handle, c_int, c_uint) -> *const RawObject,
    next_bit: unsafe extern "C" fn(Pointer, c_int) -> c_int,
}

/// The loader names the library that it lacks, which may be one that hwloc needs.
fn how_to_get(error: &libloading::Error) -> &'static str {
    if error.to_string().starts_with("libudev") {
        "install libudev (libudev1 in Debian), which hwloc needs"
    } else {
        "load your site's hwloc 2 module, or install gpurun from its tarball, which includes hwloc"
    }
}

/// hwloc could not be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum HwlocError {
    /// The library, or a function in it, is missing.
    #[error("{0}; {fix}", fix = how_to_get(.0))]
    NotLoaded(Arc<libloading::Error>),
    /// A call to it failed.
    #[error("{}; check that /sys is mounted and no HWLOC_ variable is set wrongly", reason(.0))]
    Failed(Arc<io::Error>),
}

fn checked(status: c_int) -> Result<(), HwlocError> {
    if status == 0 { Ok(()) } else { Err(HwlocError::Failed(io::Error::last_os_error().into())) }
}

/// The tarball's own copy, unless the user's search path has one. A run path in the command would
/// say the same, but would have every rank look for libc there.
fn library(env: &Env) -> PathBuf {
    let folders = env.search_path("LD_LIBRARY_PATH");
    let is_users = || folders.iter().any(|folder| loader::is_loadable(&folder.join(LIBRARY)));
    let command = crate::sys::own_path().unwrap_or_default();
    let bundled = command.with_file_name("../lib/gpurun").join(LIBRARY);
    if bundled.is_absolute() && bundled.exists() && !is_users() { bundled } else { LIBRARY.into() }
}

fn calls(file: &Path) -> Result<Calls, libloading::Error> {
    // SAFETY: hwloc's initialisers are harmless, the types are its header's, and it is never unloaded.
    unsafe {
        let library: &Library = Box::leak(Box::new(Library::new(file)?));
        Ok(Calls {
            init: *library.get(b"hwloc_topology_init")?,
            set_flags: *library.get(b"hwloc_topology_set_flags")?,
            set_components: library.get(b"hwloc_topology_set_components").ok().map(|call| *call),
            set_type_filter: *library.get(b"hwloc_topology_set_type_filter")?,
            load: *library.get(b"hwloc_topology_load")?,
            destroy: *library.get(b"hwloc_topology_destroy")?,
            type_depth: *library.get(b"hwloc_get_type_depth")?,
            object: *library.get(b"hwloc_get_obj_by_depth")?,
            next_bit: *library.get(b"hwloc_bitmap_next")?,
        })
    }
}

/// Runs `load` with hwloc's plugins hidden, if the environment can be changed safely. They discover
/// only I/O devices, and loading them costs more than everything else that hwloc does here.
fn without_plugins<T>(env: &Env, load: impl FnOnce() -> T) -> T {
    const NAME: &str = "HWLOC_PLUGINS_PATH";
    if env.raw(NAME).is_some() || Process::current().is_none_or(|me| me.threads > 1) {
        return load();
    }
    // SAFETY: this is the process's only thread.
    unsafe { std::env::set_var(NAME, "/nonexistent") };
    let result = load();
    // SAFETY: hwloc starts no thread.
    unsafe { std::env::remove_var(NAME) };
    result
}

/// This machine.
pub struct Topology {
    calls: Calls,
    handle: Handle,
}

/// A socket, a cache, a core or the like.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    calls: &'a Calls,
    raw: &'a RawObject,
}

impl Topology {
    /// Reads all online CPUs, also those outside our cpuset.
    pub fn load(env: &Env) -> Result<Topology, HwlocError> {
        let calls = calls(&library(env)).map_err(|error| HwlocError::NotLoaded(error.into()))?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: it writes one pointer.
        without_plugins(env, || checked(unsafe { (calls.init)(&mut handle) }))?;
        let topology = Topology { calls, handle };
        let calls = &topology.calls;
        // SAFETY: the handle is initialised, and not yet loaded.
        unsafe {
            checked((calls.set_flags)(handle, INCLUDE_DISALLOWED | NO_EXTRAS))
                .or_else(|_| checked((calls.set_flags)(handle, INCLUDE_DISALLOWED)))?;
            // The x86 component would move to every CPU in turn, to learn nothing that Linux does not tell.
            if let Some(set_components) = calls.set_components {
                set_components(handle, BLACKLIST, c"x86".as_ptr());
            }
            for cache in [L1, L1_INSTRUCTIONS, L2] {
                checked((calls.set_type_filter)(handle, cache, KEEP_NONE))?;
            }
            checked((calls.load)(handle))?;
        }
        Ok(topology)
    }

    /// The objects of a type that lies at one depth, in hwloc's order.
    pub fn objects(&self, kind: ObjectType) -> impl Iterator<Item = Object<'_>> {
        let (calls, handle) = (&self.calls, self.handle);
        // SAFETY: objects live as long as the topology. For an absent type or index the result is null.
        let object = move |index| unsafe {
            (calls.object)(handle, (calls.type_depth)(handle, kind), index).as_ref()
        };
        (0..).map_while(object).map(move |raw| Object { calls, raw })
    }
}

impl Drop for Topology {
    fn drop(&mut self) {
        // SAFETY: no object outlives its borrow of the topology.
        unsafe { (self.calls.destroy)(self.handle) }
    }
}

impl Object<'_> {
    /// The kernel's number for it.
    pub fn os_index(self) -> Option<u32> {
        Some(self.raw.os_index).filter(|&index| index != c_uint::MAX)
    }

    pub fn has_subtype(self, name: &CStr) -> bool {
        // SAFETY: a subtype is null or a C string.
        !self.raw.subtype.is_null() && unsafe { CStr::from_ptr(self.raw.subtype) } == name
    }

    pub fn cpus(self) -> CpuSet {
        let set = self.raw.cpuset;
        if set.is_null() {
            return CpuSet::default();
        }
        // SAFETY: the set belongs to the object, and is not null.
        let after = |cpu: &c_int| Some(unsafe { (self.calls.next_bit)(set, *cpu) });
        let cpus = std::iter::successors(Some(-1), after).skip(1);
        cpus.map_while(|cpu| u32::try_from(cpu).ok().filter(|&cpu| cpu < MAX_CPUS)).collect()
    }

    /// hwloc's number for the object of a type that holds this one.
    pub fn within(self, kind: ObjectType) -> Option<u32> {
        // SAFETY: a parent is null or an object of the same topology.
        let mut ancestors =
            std::iter::successors(Some(self.raw), |object| unsafe { object.parent.as_ref() });
        ancestors.find(|object| object.kind == kind).map(|object| object.logical_index)
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use hwlocality_sys::{self as sys, hwloc_obj};

    use super::*;

    #[test]
    fn the_constants_are_hwlocs() {
        for (ours, theirs) in [
            (SOCKET, sys::HWLOC_OBJ_PACKAGE),
            (CORE, sys::HWLOC_OBJ_CORE),
            (THREAD, sys::HWLOC_OBJ_PU),
            (L1, sys::HWLOC_OBJ_L1CACHE),
            (L2, sys::HWLOC_OBJ_L2CACHE),
            (L3, sys::HWLOC_OBJ_L3CACHE),
            (L1_INSTRUCTIONS, sys::HWLOC_OBJ_L1ICACHE),
            (NUMA_NODE, sys::HWLOC_OBJ_NUMANODE),
        ] {
            assert_eq!(ours, theirs);
        }
        assert_eq!(INCLUDE_DISALLOWED, sys::HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
        assert_eq!(BLACKLIST, sys::HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST);
        assert_eq!(KEEP_NONE, sys::HWLOC_TYPE_FILTER_KEEP_NONE);
    }

    #[test]
    fn the_fields_that_are_read_lie_where_hwloc_has_them() {
        assert_eq!(offset_of!(RawObject, kind), offset_of!(hwloc_obj, ty));
        assert_eq!(offset_of!(RawObject, subtype), offset_of!(hwloc_obj, subtype));
        assert_eq!(offset_of!(RawObject, os_index), offset_of!(hwloc_obj, os_index));
        assert_eq!(offset_of!(RawObject, logical_index), offset_of!(hwloc_obj, logical_index));
        assert_eq!(offset_of!(RawObject, parent), offset_of!(hwloc_obj, parent));
        assert_eq!(offset_of!(RawObject, cpuset), offset_of!(hwloc_obj, cpuset));
        assert!(size_of::<RawObject>() <= size_of::<hwloc_obj>());
    }
}
