//! `gpurun shim`: whether the driver needs a shim, and the lines that make a shell use it.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde::Serialize;

use super::document::{Document, FORMAT};
use crate::fault::Fault;
use crate::gpu::nvidia::shim::Shim;
use crate::sys::command::quote;

const NOT_NEEDED: &str = "the driver's libraries match its kernel module; no shim is needed";

/// The state of the driver's libraries.
#[derive(Serialize)]
pub struct ShimDocument<'a> {
    format: u32,
    /// The shim's folder, if one is needed.
    folder: Option<Cow<'a, str>>,
    /// What was repaired, for people.
    summary: &'a str,
}

impl ShimDocument<'_> {
    pub fn new(shim: Option<&Shim>) -> ShimDocument<'_> {
        ShimDocument {
            format: FORMAT,
            folder: shim.map(|shim| shim.folder().to_string_lossy()),
            summary: shim.map_or(NOT_NEEDED, |shim| &shim.summary),
        }
    }
}

impl Document for ShimDocument<'_> {
    fn text(&self) -> String {
        format!("{}\n", self.summary)
    }
}

/// The two ways in which shells set a variable.
#[derive(Clone, Copy)]
pub enum ShellSyntax {
    Sh,
    Csh,
}

/// The line that sets a variable.
pub fn assignment(syntax: ShellSyntax, name: &str, value: &OsStr) -> Result<String, Fault> {
    if value.to_str().is_none() || value.as_bytes().iter().any(u8::is_ascii_control) {
        return Err(Fault::failed(format!(
            "{name} holds characters that not every shell can quote; use gpurun shim -- COMMAND"
        )));
    }
    Ok(match syntax {
        ShellSyntax::Sh => format!("export {name}={};\n", quote(value)),
        // csh expands history even inside single quotes.
        ShellSyntax::Csh => format!("setenv {name} {};\n", quote(value).replace('!', "\\!")),
    })
}
