//! Standard output and standard error.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use super::show::Document;
use crate::fault::Fault;
use crate::options::Common;
use crate::sys::command::quote;
use crate::sys::reason;

/// Prints a command's result: as JSON, or as text with its warnings on standard error.
pub fn result<D: Document>(document: &D, common: &Common) -> Result<(), Fault> {
    if common.json {
        let layout = if D::IS_ONE_LINE { JsonLayout::OneLine } else { JsonLayout::Indented };
        return reader_is_there(write_json(&mut io::stdout(), document, layout)).map(drop);
    }
    out(&document.text())?;
    if !common.quiet {
        warn(document.warnings());
    }
    Ok(())
}

/// Prints a document on standard error, where standard output is the program's. JSON is one line
/// there, so that a script can pick it out.
pub fn beside_program(document: &impl Document, common: &Common) {
    if common.quiet {
        return;
    }
    if common.json {
        let _ = write_json(&mut io::stderr(), document, JsonLayout::OneLine);
    } else {
        aside(&document.text_aside());
    }
}

/// How JSON is written.
#[derive(Clone, Copy)]
pub enum JsonLayout {
    Indented,
    OneLine,
}

/// Writes a document as it is made, since a large run's report is 100 MB. Any other goes out in
/// one write, so that ranks do not cut into each other's lines.
pub fn write_json(
    to: &mut dyn Write,
    document: &impl Document,
    layout: JsonLayout,
) -> io::Result<()> {
    let mut buffer = BufWriter::with_capacity(1 << 20, to);
    match layout {
        JsonLayout::Indented => serde_json::to_writer_pretty(&mut buffer, document)?,
        JsonLayout::OneLine => serde_json::to_writer(&mut buffer, document)?,
    }
    buffer.write_all(b"\n")?;
    buffer.flush()
}

/// Prints to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn out(text: &str) -> Result<(), Fault> {
    out_to_reader(text).map(drop)
}

/// The same, and tells whether the reader is still there.
pub fn out_to_reader(text: &str) -> Result<bool, Fault> {
    let mut stdout = std::io::stdout();
    reader_is_there(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
}

fn reader_is_there(written: io::Result<()>) -> Result<bool, Fault> {
    match written {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Fault::failed(format!("cannot write the output: {}", reason(&error)))),
    }
}

/// Prints to standard error in one write, so that ranks do not cut into each other's lines.
pub fn aside(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Prints one of gpurun's own messages.
pub fn say(host: Option<&str>, message: &str) {
    let host = host.map_or(String::new(), |host| format!("{host}: "));
    aside(&format!("gpurun: {host}{message}\n"));
}

/// Prints warnings, one per line.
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
