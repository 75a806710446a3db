//! Linker settings for the shared library and the command.

use std::path::Path;
use std::process::Command;

fn main() {
    // The number changes only if an old program could no longer use the library.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgpurun.so.1");
    // Keeps each module's code together, so that a rank touches fewer pages.
    println!("cargo::rustc-link-arg-bins=-Wl,--sort-section=name");
    if has_static_unwinder() {
        // In place of libgcc_s.so, which every rank would have to find and load.
        println!(
            "cargo::rustc-link-arg-bins=-Wl,--push-state,--whole-archive,-lgcc_eh,--pop-state"
        );
    }
    println!("cargo::rerun-if-changed=build.rs");
}

fn has_static_unwinder() -> bool {
    let linker = std::env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let answer = Command::new(linker).arg("-print-file-name=libgcc_eh.a").output();
    let is_gnu = std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|name| name == "gnu");
    is_gnu
        && answer
            .is_ok_and(|found| Path::new(String::from_utf8_lossy(&found.stdout).trim()).is_file())
}
