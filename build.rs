//! Names the shared library. The number changes only if an old program could no longer use it.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgpurun.so.1");
    println!("cargo::rerun-if-changed=build.rs");
}
