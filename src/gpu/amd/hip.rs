//! HIP and its compiler. Only helper processes load them.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};

use crate::gpu::runtime::{CallError, Handle, c_library};
use crate::node::{Ordinal, PciAddress};
use crate::sys::command::quote;
use crate::sys::elf::Linking;
use crate::sys::{Env, file_name, loader};

const STEM: &str = "libamdhip64.so.";
const COMPILER_STEM: &str = "libhiprtc.so.";
/// The major versions that are looked for, newest first.
const VERSIONS: [u32; 4] = [8, 7, 6, 5];

/// The fix for a machine where neither is found.
pub const LOAD_ROCM: &str = "load the site's rocm module, or set ROCM_PATH to ROCm's folder";

/// `hipMemcpyKind`.
pub const TO_DEVICE: c_int = 1;
pub const TO_HOST: c_int = 2;

c_library! {
    /// The runtime, as `hip_runtime_api.h` declares it.
    pub struct Hip, errors = describe;
    fn hipGetDeviceCount(count: *mut c_int);
    fn hipDeviceGetPCIBusId(text: *mut c_char, length: c_int, device: c_int);
    fn hipSetDevice(device: c_int);
    fn hipMalloc(memory: *mut Handle, bytes: usize);
    fn hipHostMalloc(memory: *mut Handle, bytes: usize, flags: c_uint);
    fn hipMemcpy(to: *mut c_void, from: *const c_void, bytes: usize, kind: c_int);
    fn hipModuleLoadData(module: *mut Handle, code: *const u8);
    fn hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    fn hipModuleLaunchKernel(
        function: Handle,
        blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
        shared_bytes: c_uint, stream: Handle, arguments: *mut Handle, extra: *mut Handle,
    );
    fn hipDeviceSynchronize();
}

c_library! {
    /// The compiler, as `hiprtc.h` declares it.
    pub struct Hiprtc, errors = describe_for_compiler;
    fn hiprtcCreateProgram(
        program: *mut Handle, source: *const c_char, name: *const c_char,
        headers: c_int, contents: *const *const c_char, names: *const *const c_char,
    );
    fn hiprtcCompileProgram(program: Handle, count: c_int, options: *const *const c_char);
    fn hiprtcGetCodeSize(program: Handle, bytes: *mut usize);
    fn hiprtcGetCode(program: Handle, code: *mut u8);
}

fn describe(status: u32) -> String {
    let meaning = match status {
        2 => "out of memory, ",
        100 => "it shows no device, ",
        101 => "there is no such device, ",
        209 => "this ROCm has no code for the GPU, ",
        _ => "",
    };
    format!("{meaning}HIP error {status}")
}

fn describe_for_compiler(status: u32) -> String {
    format!("hiprtc error {status}")
}

/// The runtime that `program` would load, or else the one of this environment.
pub fn find(env: &Env, program: Option<&Path>) -> Option<PathBuf> {
    let linked = || {
        let libraries = Linking::read(program?)?.libraries(env, program?);
        libraries.into_iter().find(|library| library.name.starts_with(STEM))?.path
    };
    let names = VERSIONS.map(|version| format!("{STEM}{version}"));
    // A module's folders come before the system's, whichever has the newer version.
    let mut folders = env.search_path("LD_LIBRARY_PATH");
    let roots = env.path("ROCM_PATH").into_iter().chain([Path::new("/opt/rocm")]);
    folders.extend(roots.map(|root| root.join("lib")));
    let mut files = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    linked()
        .or_else(|| files.find(|file| loader::is_loadable(file)))
        .or_else(|| names.iter().find_map(|name| loader::candidates(env, name).next()))
}

impl Hip {
    /// Loads a file that [`find`] has found.
    pub fn open(file: &Path) -> Result<Hip, String> {
        Hip::load(file)
            .map_err(|error| format!("{} cannot be loaded ({error}); {LOAD_ROCM}", quote(file)))
    }

    /// A device's PCI address, with the number of a partition in place of the function.
    pub fn location(&self, ordinal: Ordinal) -> Result<Option<PciAddress>, CallError> {
        let mut text = [0u8; 64];
        // SAFETY: the buffer is passed with its size.
        unsafe { self.hipDeviceGetPCIBusId(text.as_mut_ptr().cast(), 63, ordinal.0 as c_int) }?;
        let text = CStr::from_bytes_until_nul(&text).ok();
        Ok(text.and_then(|text| text.to_str().ok()?.parse().ok()))
    }

    /// How many devices it shows.
    pub fn count(&self) -> Result<usize, CallError> {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        unsafe { self.hipGetDeviceCount(&mut count) }?;
        Ok(count as usize)
    }
}

impl Hiprtc {
    /// Loads the compiler that belongs to the runtime in `file`.
    pub fn beside(file: &Path) -> Result<Hiprtc, String> {
        let compiler = file.with_file_name(file_name(file).replace(STEM, COMPILER_STEM));
        Hiprtc::load(&compiler)
            .map_err(|error| format!("the test needs HIP's compiler ({error}); {LOAD_ROCM}"))
    }

    /// Compiles for the current device.
    pub fn compile(&self, source: &CStr) -> Result<Vec<u8>, CallError> {
        let (mut program, mut bytes, none) = (std::ptr::null_mut(), 0, std::ptr::null());
        // SAFETY: both texts are C strings, there are no headers or options, and `code` has the
        // size that the compiler asks for.
        unsafe {
            self.hiprtcCreateProgram(
                &mut program,
                source.as_ptr(),
                c"kernel.hip".as_ptr(),
                0,
                none,
                none,
            )?;
            self.hiprtcCompileProgram(program, 0, none)?;
            self.hiprtcGetCodeSize(program, &mut bytes)?;
            let mut code = vec![0; bytes];
            self.hiprtcGetCode(program, code.as_mut_ptr())?;
            Ok(code)
        }
    }
}
