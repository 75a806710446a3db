//! Finding programs, and running helper commands under a time limit.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::fs::{Access, MemfdFlags};

/// Output past this many bytes is dropped.
const MAX_OUTPUT: u64 = 256 << 20;

/// Whether `path` is a file that we may execute.
pub fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

/// One word, safe to paste into a POSIX shell.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let bytes = word.as_ref().as_bytes();
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
    match std::str::from_utf8(bytes) {
        Ok(text) if !bytes.is_empty() && bytes.iter().all(plain) => text.to_owned(),
        Ok(text) if !text.contains(char::is_control) => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        _ => format!("$'{}'", bytes.escape_ascii()),
    }
}

/// A command line, safe to paste into a POSIX shell.
pub fn quote_all(words: &[OsString]) -> String {
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// The words that make these changes for the shell command that follows them.
pub fn quote_variables(variables: &[Variable]) -> String {
    let (mut removals, mut assignments) = (String::new(), String::new());
    for (name, value) in variables {
        match value {
            Some(value) => assignments += &format!("{name}={} ", quote(value)),
            None => removals += &format!("-u {name} "),
        }
    }
    if removals.is_empty() { assignments } else { format!("env {removals}{assignments}") }
}

/// What a helper command printed.
#[derive(Debug)]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// A variable to set, or with `None` to remove.
pub type Variable = (String, Option<OsString>);

/// Whether a shell would take this for a variable's name.
pub fn is_variable_name(text: &[u8]) -> bool {
    text.first().is_some_and(|first| !first.is_ascii_digit())
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}

/// Changes a command's environment.
pub fn set_variables(command: &mut Command, variables: &[Variable]) {
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// Becomes a command, which inherits what gpurun did. Returns only if that fails.
pub fn exec(command: &mut Command) -> io::Error {
    super::inheritance::restore(command).exec()
}

/// A place for output that, unlike a pipe, never fills up and is not held open by a daemonised child.
pub fn memory_file() -> io::Result<File> {
    let file = rustix::fs::memfd_create("gpurun", MemfdFlags::CLOEXEC)?;
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
    Ok(file.into())
}

/// A [`memory_file`] from which `bytes` can be read, as by a child on its standard input.
pub fn memory_file_with(bytes: &[u8]) -> io::Result<File> {
    let mut file = memory_file()?;
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// What was written to a [`memory_file`].
pub fn read_back(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Runs a command with `input`, and kills it at the limit, which gives `ErrorKind::TimedOut`.
pub fn run(command: &mut Command, input: &str, limit: Duration) -> io::Result<Output> {
    let stdin = memory_file_with(input.as_bytes())?;
    let (stdout, stderr) = (memory_file()?, memory_file()?);
    let mut child =
        command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
    let Some(status) = wait(&mut child, limit)? else {
        child.kill()?;
        // A process stuck in a driver may not die, so this wait has a limit too.
        wait(&mut child, Duration::from_secs(1))?;
        return Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {limit:?}")));
    };
    Ok(Output { status, stdout: read_back(stdout)?, stderr: read_back(stderr)? })
}

/// The standard output of a command that succeeds within `limit`.
pub fn stdout(command: &mut Command, limit: Duration) -> Option<String> {
    run(command, "", limit)
        .ok()
        .filter(|output| output.status.success())
        .map(|output| output.stdout)
}

/// Waits for a child for at most `limit`.
pub fn wait(child: &mut Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
    match poll(limit, || child.try_wait().transpose()).transpose() {
        // A program that calls the library may ignore SIGCHLD, and then children leave no status.
        Err(error) if error.raw_os_error() == Some(libc::ECHILD) => Ok(Some(ExitStatus::default())),
        result => result,
    }
}

/// Calls `attempt` until it gives a value or `limit` has passed: often at first, then less so.
pub fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let result = attempt();
        let waited = start.elapsed();
        if result.is_some() || waited >= limit {
            return result;
        }
        std::thread::sleep(
            (waited / 8).clamp(Duration::from_micros(200), Duration::from_millis(50)),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_words_survive_a_shell() {
        for word in [&b""[..], b"a b", b"it's", b"$(x)`y`\\", b"line\nbreak'", b"\xff\xfe", b"~"] {
            let script = format!("printf %s {}", quote(OsStr::from_bytes(word)));
            assert_eq!(Command::new("bash").args(["-c", &script]).output().unwrap().stdout, word);
        }
    }

    #[test]
    fn a_command_that_hangs_is_ended() {
        let error =
            run(Command::new("sleep").arg("60"), "", Duration::from_millis(50)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}
