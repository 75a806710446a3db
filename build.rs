//! Linker settings for the shared library and the command.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

/// The functions that a launch runs. `make link-order` writes it.
const ORDER: &str = "src/api/packaging/link-order.ld";

fn main() {
    // The number changes only if an old program could no longer use the library.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgpurun.so.1");

    // Every rank of every job loads the command. These shorten that, and none is needed.
    // Cargo corrects only paths in OUT_DIR if the checkout is moved.
    let order = Path::new(&variable("OUT_DIR")).join("link-order.ld");
    let _ = std::fs::copy(ORDER, &order);
    let mut wishes = vec![
        // In place of libgcc_s.so, which would have to be found and loaded.
        "-Wl,--push-state,--whole-archive,-lgcc_eh,--pop-state".to_owned(),
        // At a fixed address, its thousands of pointers need no relocation.
        "-no-pie".to_owned(),
    ];
    if variable("PROFILE") == "release" {
        // Both keep code together that runs together, so that fewer pages are mapped.
        wishes.extend(["-Wl,--sort-section=name".to_owned(), format!("-T{}", order.display())]);
    }
    for argument in wishes.iter().filter(|argument| links_with(argument)) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed={ORDER}");
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Whether an empty program, built with the user's own linker and flags, links with this argument
/// and then runs. For another kind of machine the answer is always no.
fn links_with(argument: &str) -> bool {
    let program = Path::new(&variable("OUT_DIR")).join("empty");
    let source = program.with_extension("rs");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(&source).arg("-o").arg(&program).args(["--target", &variable("TARGET")]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Clink-arg={argument}"));
    let succeeds = |command: &mut Command| {
        command.stderr(Stdio::null()).status().is_ok_and(|status| status.success())
    };
    std::fs::write(&source, "fn main() {}").is_ok()
        && succeeds(&mut rustc)
        && succeeds(&mut Command::new(&program))
}
