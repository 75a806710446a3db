//! Standard output and standard error.

use std::io::{ErrorKind, Write};
use std::path::Path;

use crate::fault::Fault;
use crate::sys::command::quote;
use crate::sys::reason;

/// Prints a result. A reader that has seen enough, such as `head`, is no error.
pub fn out(text: &str) -> Result<(), Fault> {
    let mut stdout = std::io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Fault::failed(format!("cannot write the output: {}", reason(&error))))
        }
        _ => Ok(()),
    }
}

/// Prints a result as JSON.
pub fn json(value: &serde_json::Value) -> Result<(), Fault> {
    out(&format!("{value:#}\n"))
}

/// Prints to standard error in one write, so that ranks do not cut into each other's lines.
pub fn aside(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Prints one of gpurun's own messages.
pub fn say(host: Option<&str>, message: &str) {
    aside(&format!(
        "gpurun: {}{message}\n",
        host.map_or(String::new(), |host| format!("{host}: "))
    ));
}

/// Prints warnings, a line each.
pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| say(None, &format!("warning: {warning}")));
}

/// Writes a file that an option names; `-` is standard output.
pub fn save(option: &str, path: &Path, text: &str) -> Result<(), Fault> {
    if path == Path::new("-") {
        return out(text);
    }
    std::fs::write(path, text)
        .map_err(|error| Fault::failed(format!("{option} {}: {}", quote(path), reason(&error))))
}
