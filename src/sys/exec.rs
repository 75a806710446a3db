//! Becoming a rank's program.
//!
//! `Command` would copy each variable three times, and sort them. On a cluster there are hundreds,
//! and every rank pays for that.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString, c_char};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::command::Variable;
use super::{Env, inheritance};

/// Replaces this process. The program inherits what gpurun did, and gets `env` with `changes`, of
/// which the last for each name counts. `words` start with the program's own name.
pub fn replace_process(
    executable: &Path,
    words: &[OsString],
    env: &Env,
    changes: &[Variable],
) -> io::Result<Infallible> {
    let executable = CString::new(executable.as_os_str().as_bytes())?;
    let arguments = words.iter().map(|word| CString::new(word.as_bytes()));
    let arguments: Vec<CString> = arguments.collect::<Result<_, _>>()?;

    let mut variables = Vec::with_capacity(env.iter().count() + changes.len());
    for (name, value) in env.iter().filter(|(name, _)| !is_changed(name, changes)) {
        variables.push(assignment(name, value)?);
    }
    for (i, (name, value)) in changes.iter().enumerate() {
        if let Some(value) = value
            && !is_changed(name.as_ref(), &changes[i + 1..])
        {
            variables.push(assignment(name.as_ref(), value)?);
        }
    }

    let (argv, envp) = (pointers(&arguments), pointers(&variables));
    inheritance::restore_here();
    // SAFETY: each list ends with a null pointer, and its C strings outlive the call.
    unsafe { libc::execvpe(executable.as_ptr(), argv.as_ptr(), envp.as_ptr()) };
    Err(io::Error::last_os_error())
}

fn is_changed(name: &OsStr, changes: &[Variable]) -> bool {
    changes.iter().any(|(changed, _)| name == changed.as_str())
}

fn assignment(name: &OsStr, value: &OsStr) -> io::Result<CString> {
    // With room for the final zero.
    let mut text = Vec::with_capacity(name.len() + value.len() + 2);
    text.extend_from_slice(name.as_bytes());
    text.push(b'=');
    text.extend_from_slice(value.as_bytes());
    Ok(CString::new(text)?)
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}
