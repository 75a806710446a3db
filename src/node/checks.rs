//! Checks that several readers of node files make.

use std::collections::HashSet;

use super::MAX_GPUS;
use super::text::ParseError;
use crate::sys::CpuSet;

/// Refuses a device past the limit, at the line that names it.
pub fn check_count(count: usize, kind: &str, line: usize) -> Result<(), ParseError> {
    if count > MAX_GPUS {
        return Err(ParseError::new(line, format!("more than the limit of {MAX_GPUS} {kind}")));
    }
    Ok(())
}

/// Refuses a key or a value that is longer than a list of every single CPU.
pub fn check_length(value: &str, line: usize) -> Result<(), ParseError> {
    const MAX_KIB: usize = 48;
    if value.len() > MAX_KIB << 10 {
        return Err(ParseError::new(
            line,
            format!("a value is longer than the limit of {MAX_KIB} KiB"),
        ));
    }
    Ok(())
}

/// A CPU that two cores claim.
pub struct RepeatedCpu {
    pub cpu: u32,
    /// The place of the later core in the list.
    pub core: usize,
}

/// Finds the first core that repeats a CPU of an earlier one.
pub fn first_repeat<'a>(cores: impl IntoIterator<Item = &'a CpuSet>) -> Option<RepeatedCpu> {
    let mut seen = HashSet::new();
    for (core, cpus) in cores.into_iter().enumerate() {
        if let Some(cpu) = cpus.iter().find(|&cpu| !seen.insert(cpu)) {
            return Some(RepeatedCpu { cpu, core });
        }
    }
    None
}
