//! Finding the program, and saying why it cannot run before anything has started.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::fault::{Fault, FaultKind};
use crate::options::variables::placeholders;
use crate::site::launcher::starts_ranks;
use crate::sys::command::{self, quote};
use crate::sys::{Env, file_name, reason};

/// A program that can be started.
#[derive(Clone)]
pub struct FoundProgram {
    /// Its file.
    pub path: PathBuf,
    /// Whether that is an ELF file, and so need not be opened again as a script.
    pub is_compiled: bool,
}

/// The file that `command` would run.
pub fn locate(env: &Env, command: &[OsString]) -> Result<PathBuf, Fault> {
    Ok(find_program(env, command)?.path)
}

/// The same, with what was learnt from the file.
pub fn find_program(env: &Env, command: &[OsString]) -> Result<FoundProgram, Fault> {
    let name = command.first().ok_or_else(|| {
        Fault::usage("no program to run; try gpurun -n 4 ./solver, or gpurun --help")
    })?;
    let shown = quote(name);
    let path = env.find_program(name).ok_or_else(|| why_not_found(name))?;
    let start = first_bytes(&path).unwrap_or_default();
    if let Some(interpreter) =
        interpreter(&start).filter(|interpreter| !command::is_executable(interpreter))
    {
        let fix = if interpreter.as_os_str().as_bytes().ends_with(b"\r") {
            "convert its line ends with dos2unix"
        } else {
            "correct its first line"
        };
        return Err(Fault::new(
            FaultKind::NotExecutable,
            format!("{shown}: no interpreter {}; {fix}", quote(&interpreter)),
        ));
    }
    if starts_ranks(&file_name(&path)) {
        let order = format!("{shown} [its options] gpurun PROGRAM");
        return Err(Fault::usage(format!(
            "{shown} is a launcher, and gpurun goes after it: {order}"
        )));
    }
    Ok(FoundProgram { path, is_compiled: start.starts_with(b"\x7fELF") })
}

#[cold]
fn why_not_found(name: &OsStr) -> Fault {
    let (shown, path) = (quote(name), Path::new(name));
    let not_found = |message: String| Fault::new(FaultKind::NotFound, message);
    let not_executable = |message: String| Fault::new(FaultKind::NotExecutable, message);
    if is_assignment(name) && !path.is_file() {
        return not_found(format!(
            "{shown} is not a program; to set a variable, write --set {shown}"
        ));
    }
    if !placeholders(name).is_empty() && !path.is_file() {
        return not_found(format!(
            "{shown}: a placeholder cannot be in the program's own name; put env before it"
        ));
    }
    if !name.as_bytes().contains(&b'/') {
        if path.is_file() {
            return not_found(format!("{shown} is not on PATH; write ./{shown} for the one here"));
        }
        return not_found(format!("{shown}: no such program on PATH"));
    }
    match path.metadata() {
        Ok(file) if file.is_dir() => not_executable(format!("{shown} is a folder, not a program")),
        Ok(_) => not_executable(format!("{shown} is not executable; chmod +x it")),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let cause =
                "a folder on the way to it, or to the file that it links to, is closed to you";
            not_executable(format!("{shown}: permission denied; {cause}"))
        }
        Err(_) => not_found(format!("{shown}: no such program")),
    }
}

fn is_assignment(word: &OsStr) -> bool {
    let text = word.to_string_lossy();
    text.split_once('=').is_some_and(|(name, _)| command::is_variable_name(name.as_bytes()))
}

/// As much of a file as Linux reads for its `#!` line.
fn first_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(256);
    std::fs::File::open(path)?.take(256).read_to_end(&mut start)?;
    Ok(start)
}

fn interpreter(start: &[u8]) -> Option<PathBuf> {
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    Some(
        OsStr::from_bytes(line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())?)
            .into(),
    )
}

/// What it means that starting `name` failed after all.
pub fn exec_fault(name: &OsStr, error: &io::Error) -> Fault {
    let kind = if error.kind() == io::ErrorKind::NotFound {
        FaultKind::NotFound
    } else {
        FaultKind::NotExecutable
    };
    Fault::new(kind, format!("cannot run {}: {}", quote(name), reason(error)))
}
