//! The `gpurun` command.

// Rust's own start-up reads /proc/self/maps, which is a measurable part of a rank's start.
#![no_main]

use std::ffi::c_int;

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    gpurun::internal::main().into()
}
