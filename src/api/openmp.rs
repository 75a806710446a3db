//! The CPUs that a process had before its OpenMP runtime pinned its threads.
//!
//! With `OMP_PROC_BIND`, GCC's runtime pins the main thread before `main`. It first makes its list
//! of places from the process's mask, so that list still has all of it.

use std::collections::BTreeSet;
use std::ffi::c_int;

use libloading::os::unix::{Library, RTLD_LAZY};

use crate::programs::openmp::Pinning;
use crate::sys::{CpuSet, Env, affinity, file_name, read_value};

/// The CPUs in the places of every OpenMP runtime that has pinned this thread.
pub fn places(env: &Env) -> CpuSet {
    if Pinning::of(env).cause().is_none() {
        return CpuSet::default();
    }
    // Python's packages load runtimes of their own, with names like libgomp-a34b3233.so.1.
    let maps = read_value("/proc/self/maps").unwrap_or_default();
    let files: BTreeSet<&str> =
        maps.lines().filter_map(|line| Some(&line[line.find('/')?..])).collect();
    let has_started = |file: &&str| {
        let name = file_name(file.as_ref());
        // The others start at their first use, and asking would make them keep the present mask.
        let is_lazy = name.starts_with("libomp") || name.starts_with("libiomp");
        name.starts_with("libgomp") || (is_lazy && is_on_one_core(env))
    };
    files.into_iter().filter(has_started).filter_map(places_of).flatten().collect()
}

pub fn is_on_one_core(env: &Env) -> bool {
    let own = affinity::cpus().unwrap_or_default();
    let cores = crate::discover::read_cores(env).unwrap_or_default();
    cores.iter().filter(|core| core.cpus.intersects(&own)).count() == 1
}

fn places_of(file: &str) -> Option<Vec<u32>> {
    // SAFETY: the library is loaded already, so none of its code runs on opening. The types are
    // those of the OpenMP standard, and `ids` has room for the place's CPUs.
    unsafe {
        let runtime = Library::open(Some(file), RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
        let count = runtime.get::<extern "C" fn() -> c_int>(b"omp_get_num_places").ok()?;
        let size = runtime.get::<extern "C" fn(c_int) -> c_int>(b"omp_get_place_num_procs").ok()?;
        let list = runtime.get::<extern "C" fn(c_int, *mut u32)>(b"omp_get_place_proc_ids").ok()?;
        let place = |number| {
            let mut ids = vec![0; usize::try_from(size(number)).unwrap_or(0)];
            list(number, ids.as_mut_ptr());
            ids
        };
        Some((0..count()).flat_map(place).collect())
    }
}
