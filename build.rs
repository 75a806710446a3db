//! Linker settings for the shared library and the command.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

/// The functions that a launch runs. `make link-order` writes it.
const ORDER: &str = "src/api/packaging/link-order.ld";

/// Where glibc's loader has its own libc. It expands `$LIB` to the folder that its distribution uses.
const LIBC: &str = "/$LIB/libc.so.6";

/// A program that prints which file of libc it has loaded.
const PROBE: &str = r#"fn main() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let mut files = maps.lines().filter_map(|line| line.find('/').map(|at| &line[at..]));
    print!("{:?}", files.find(|file| file.contains("/libc.so") || file.contains("/libc-2")));
}"#;

fn main() {
    // The number changes only if an old program could no longer use the library.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgpurun.so.1");

    // Every rank of every job loads the command. These shorten that, and none is needed.
    let mut wishes = vec![
        // In place of libgcc_s.so, which would have to be found and loaded.
        vec!["-Wl,--push-state,--whole-archive,-lgcc_eh,--pop-state".to_owned()],
        // At a fixed address, its thousands of pointers need no relocation.
        vec!["-no-pie".to_owned()],
        // Its code and its constants take one mapping.
        vec!["-Wl,--no-rosegment".to_owned()],
    ];
    wishes.extend(libc_by_path());
    if variable("PROFILE") == "release" {
        // Both keep code together that runs together, so that fewer pages are mapped.
        wishes.push(vec!["-Wl,--sort-section=name".to_owned()]);
        wishes.extend(link_order());
    }
    if let Some(usual) = libc_loaded_with(&[]) {
        let is_harmless = |wish: &&Vec<String>| libc_loaded_with(wish).as_ref() == Some(&usual);
        for argument in wishes.iter().filter(is_harmless).flatten() {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed={ORDER}");
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Where the files go that the linker reads. Cargo corrects only this path if the checkout is moved.
fn out_dir() -> PathBuf {
    variable("OUT_DIR").into()
}

fn link_order() -> Option<Vec<String>> {
    let script = out_dir().join("link-order.ld");
    fs::write(&script, fs::read(ORDER).ok()?).ok()?;
    Some(vec![format!("-T{}", script.display())])
}

/// Makes [`LIBC`] the command's first library, so that the loader does not search `LD_LIBRARY_PATH`
/// for libc. An empty library carries that name. It has to be linked before the real one, and
/// Cargo's arguments come last, so it goes through a spec file of GCC's.
fn libc_by_path() -> Option<Vec<String>> {
    let soname = format!("-Clink-arg=-Wl,-soname,{LIBC}");
    compile("libc_by_path", "", &["--crate-type=cdylib".to_owned(), soname])?;
    let specs = out_dir().join("libc_by_path.specs");
    fs::write(&specs, "*link:\n+ --push-state --no-as-needed -l:libc_by_path --pop-state\n")
        .ok()?;
    Some(vec![format!("-L{}", out_dir().display()), format!("-specs={}", specs.display())])
}

/// The libc of a program that is linked with these arguments; `None` if it does not link or run, as
/// for another kind of machine.
fn libc_loaded_with(arguments: &[String]) -> Option<Vec<u8>> {
    let flags: Vec<_> = arguments.iter().map(|argument| format!("-Clink-arg={argument}")).collect();
    let program = compile("probe", PROBE, &flags)?;
    let output = Command::new(program).output().ok()?;
    output.status.success().then_some(output.stdout)
}

/// Builds a small source with the user's own linker and flags.
fn compile(name: &str, code: &str, flags: &[String]) -> Option<PathBuf> {
    let file = out_dir().join(name);
    let source = file.with_extension("rs");
    fs::write(&source, code).ok()?;
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(&source).arg("-o").arg(&file).args(["--target", &variable("TARGET")]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let status = rustc.args(flags).stderr(Stdio::null()).status().ok()?;
    status.success().then_some(file)
}
