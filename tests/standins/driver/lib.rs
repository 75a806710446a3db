//! A stand-in for `libnvidia-ml.so.1` and `libcuda.so.1`. Tests copy it under both names, and
//! gpurun's real loading code finds it. It follows NVIDIA's headers and documented behaviour,
//! awkward parts included. Nothing that it reports is a GPU result.

#![allow(non_snake_case)]

#[path = "../machine.rs"]
mod machine;

/// Exports C functions whose bodies give `Result<(), status>`, with the machine's faults injected.
macro_rules! exports {
    ($(fn $name:ident($($arg:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> u32 {
            // SAFETY: the caller passes the pointers that NVIDIA's header asks for.
            #[allow(unused_unsafe)]
            let work = || -> Result<(), u32> { unsafe { $body }; Ok(()) };
            crate::inject(stringify!($name)).and_then(|()| work()).err().unwrap_or(0)
        }
    )*};
}

mod cuda;
mod device_list;
mod nvml;

use std::ffi::{CStr, c_char};
use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;

use machine::{FakeGpu, Machine};

fn file() -> String {
    let path = std::env::var("STANDIN_MACHINE").expect("STANDIN_MACHINE names the machine");
    let own = format!("{path}.{}", rustix::system::uname().nodename().to_string_lossy());
    if Path::new(&own).exists() { own } else { path }
}

/// When the machine's file was last written.
fn machine_version() -> Option<std::time::SystemTime> {
    std::fs::metadata(file()).ok()?.modified().ok()
}

fn read_machine() -> Machine {
    serde_json::from_slice(&std::fs::read(file()).unwrap()).unwrap()
}

/// As it was when the library was first called.
static MACHINE: LazyLock<Machine> = LazyLock::new(read_machine);

fn inject(function: &str) -> Result<(), u32> {
    if MACHINE.logs.iter().any(|name| name == function || name == "*") {
        log(function);
    }
    while MACHINE.hangs.iter().any(|name| name == function) {
        std::thread::park();
    }
    if MACHINE.crashes.iter().any(|name| name == function) {
        std::process::abort();
    }
    MACHINE.errors.get(function).map_or(Ok(()), |&status| Err(status))
}

/// Appends a line to the log that tests read. In the NUMA guest the folder is read-only.
fn log(event: &str) {
    let path = std::env::var("STANDIN_MACHINE").unwrap() + ".log";
    if let Ok(mut file) = std::fs::File::options().append(true).create(true).open(path) {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        file.write_all(format!("{host} {event}\n").as_bytes()).unwrap();
    }
}

/// Whether a device cgroup, or the lack of a device file on a Slurm node, lets us open a card.
fn can_open(card: &FakeGpu) -> bool {
    let file = format!("/dev/nvidia{}", card.minor);
    match rustix::fs::access(&file, rustix::fs::Access::READ_OK) {
        Err(rustix::io::Errno::NOENT) => {
            std::env::var_os("SLURM_CONF").is_none_or(|path| path == "/dev/null")
        }
        result => result.is_ok(),
    }
}

/// The 570.172.08 of `libcuda.so.570.172.08`, the real name of this copy.
fn library_version() -> String {
    // SAFETY: all zeroes is a valid Dl_info, and dladdr points its name at a C string.
    let path = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(library_version as *const libc::c_void, &mut info);
        CStr::from_ptr(info.dli_fname).to_string_lossy().into_owned()
    };
    let real = std::fs::canonicalize(path).unwrap();
    let real = mounted_from(&real).unwrap_or(real.to_string_lossy().into_owned());
    real.rsplit_once(".so.").unwrap().1.to_owned()
}

/// The file behind a mount. A container has the libraries under their sonames alone.
fn mounted_from(path: &Path) -> Option<String> {
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").ok()?;
    let mut rows = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    rows.rfind(|fields| Path::new(fields[4]) == path).map(|fields| fields[3].to_owned())
}

fn branch(version: &str) -> u32 {
    version.split('.').next().unwrap().parse().unwrap()
}

/// The CUDA version of a driver, as 12080.
fn cuda_version(driver: &str) -> i32 {
    match branch(driver) {
        ..525 => 11040,
        525..570 => 12040,
        570..580 => 12080,
        _ => 13000,
    }
}

/// # Safety
/// `buffer` must hold `size` bytes.
unsafe fn copy_text(text: &str, buffer: *mut c_char, size: usize) -> Option<()> {
    // SAFETY: the text and its terminator fit.
    (text.len() < size)
        .then(|| unsafe { buffer.copy_from(format!("{text}\0").as_ptr().cast(), text.len() + 1) })
}
