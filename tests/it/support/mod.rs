//! What the tests share: a private folder with a stand-in machine, and commands run in it.

mod cluster;
mod env;
mod guest;
mod jobs;
#[path = "../../standins/machine.rs"]
mod machine;
mod run;
mod tree;

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

pub use cluster::{Cluster, Slurm};
pub use env::{DRIVER, TestEnv, fake_gpu, uuid};
pub use guest::{guest_env, guest_kernel, in_guest, in_guest_with, in_guest_with_slurm};
pub use jobs::Jobs;
pub use machine::{FakeGpu, Machine};
pub use run::Output;
pub use tree::{AmdCard, IntelCard, TreeNode};

pub const GPURUN: &str = env!("CARGO_BIN_EXE_gpurun");

/// Prints a rank's number, GPU, mask and device.
pub const SHOW: &str = "sh -c 'echo $GPURUN_RANK $GPURUN_GPU $CUDA_VISIBLE_DEVICES $GPURUN_DEVICE'";

/// Leaves a test, visibly, when the machine lacks something. In CI that is a failure.
macro_rules! require {
    ($found:expr, $what:literal) => {
        match $found {
            Some(found) => found,
            None => return crate::support::skip($what),
        }
    };
}
pub(crate) use require;

pub fn skip(what: &str) {
    assert!(
        std::env::var_os("CI").is_none(),
        "this test needs {what}, and may not be skipped in CI"
    );
    // Written directly, because the test harness hides the output of a test that passes.
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED {name}: it needs {what}");
}

pub fn root() -> Option<()> {
    (gpurun::internal::sys::uid() == 0).then_some(())
}

pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The folder of other people's machine files.
pub fn corpus() -> Option<PathBuf> {
    std::env::var_os("GPURUN_CORPUS").map(PathBuf::from)
}

/// A file of the tools that `make test` installs from NVIDIA's and other packages.
pub fn tool(path: &str) -> Option<PathBuf> {
    Some(repo("target/tools").join(path)).filter(|path| path.exists())
}

/// A file of the real programs that `make test-apps` installs.
pub fn app(path: &str) -> Option<PathBuf> {
    Some(repo("target/apps").join(path)).filter(|path| path.exists())
}

/// A target that `cargo test --features mpi` builds from `examples/` or `tests/standins/`.
pub fn example(name: &str) -> Option<PathBuf> {
    Some(Path::new(GPURUN).with_file_name("examples").join(name)).filter(|path| path.exists())
}

/// Makes a file once for the whole run, in a folder that every user can read.
pub fn made_once(name: &str, make: impl FnOnce(&Path)) -> PathBuf {
    static MADE: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut made = MADE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if !made.iter().any(|known| known == name) {
        let fresh = path.with_extension(std::process::id().to_string());
        make(&fresh);
        std::fs::rename(fresh, &path).unwrap();
        made.push(name.to_owned());
    }
    path
}

/// One of `tests/programs`, built once. `options` are the compiler and its flags.
pub fn compiled(source: &str, name: &str, options: &[&str]) -> String {
    let build = |path: &Path| {
        let mut compile = Command::new(options[0]);
        Output::of(
            compile
                .arg(repo("tests/programs").join(source))
                .args(&options[1..])
                .arg("-o")
                .arg(path),
        )
        .ok();
    };
    made_once(name, build).display().to_string()
}

/// `world.c` or `world.f90`, built with `openmpi` or `mpich`. Each rank prints `RANK of SIZE GPU`.
pub fn mpi_program(source: &str, mpi: &str) -> String {
    let compiler = if source.ends_with(".c") { "mpicc" } else { "mpif90" };
    compiled(
        source,
        &format!("{}-{mpi}", source.replace('.', "-")),
        &[&format!("{compiler}.{mpi}")],
    )
}

/// Runs a command as another user than root.
pub const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

pub fn is_running(pid: u32) -> bool {
    gpurun::internal::sys::process::Process::read(pid).is_some_and(|process| process.id.is_alive())
}

/// Waits for something that should happen soon.
#[track_caller]
pub fn eventually(what: &str, seconds: u64, mut holds: impl FnMut() -> bool) {
    let held = gpurun::internal::sys::command::poll(Duration::from_secs(seconds), || {
        holds().then_some(())
    });
    assert!(held.is_some(), "after {seconds} s it is still not true that {what}");
}

/// `device.c`, which asks CUDA for the rank's GPU and prints `RANK UUID VISIBLE MPS`.
pub fn device_program() -> String {
    compiled("device.c", "device", &["cc", "-ldl"])
}

/// The UUIDs of some GPUs as `device.c` prints them.
pub fn bare_uuids(indices: &[usize]) -> Vec<String> {
    indices.iter().map(|&index| uuid(index)[4..].to_owned()).collect()
}

/// A command that runs `rank` for each `$r` at the same time, and writes their statuses to the file `statuses`.
pub fn side_by_side(env: &TestEnv, ranks: usize, rank: &str) -> String {
    env.install("side-by-side.sh", "side-by-side");
    format!("./side-by-side {ranks} {}", gpurun::internal::sys::command::quote(rank))
}

/// Starts a command as a shell with job control would, and waits for the file `ready`.
pub fn start_job(env: &TestEnv, command: &str) -> Child {
    env.sh("rm -f ready got end").ok();
    let mut job = env.command(&format!("exec {command}"));
    let job = job.stdin(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().unwrap();
    eventually("the program is ready", 60, || env.path("ready").exists());
    job
}
