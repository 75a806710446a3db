//! Becoming a rank's program.
//!
//! `Command` would copy each variable three times, and sort them. On a cluster there are hundreds,
//! and every rank pays for that.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsString, c_char};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::command::Variable;
use super::{Env, inheritance};

/// Replaces this process. The program inherits what gpurun did, and gets `env` with `changes`.
/// `words` start with the program's own name.
pub fn replace_process(
    executable: &Path,
    words: &[OsString],
    env: &Env,
    changes: &[Variable],
) -> io::Result<Infallible> {
    let executable = CString::new(executable.as_os_str().as_bytes())?;
    let arguments = words.iter().map(|word| CString::new(word.as_bytes()));
    let arguments: Vec<CString> = arguments.collect::<Result<_, _>>()?;

    let env = env.with(changes);
    let variables: Vec<&CStr> =
        env.assignments().collect::<Result<_, _>>().map_err(io::Error::other)?;

    let (argv, envp) = (pointers(&arguments), pointers(&variables));
    inheritance::restore_here();
    // SAFETY: each list ends with a null pointer, and its C strings outlive the call.
    unsafe { libc::execvpe(executable.as_ptr(), argv.as_ptr(), envp.as_ptr()) };
    Err(io::Error::last_os_error())
}

fn pointers(strings: &[impl AsRef<CStr>]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ref().as_ptr()).chain([std::ptr::null()]).collect()
}
