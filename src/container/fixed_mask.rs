//! Options of a container's runtime that give every rank the same GPUs.

use std::path::Path;

use crate::gpu::mask;
use crate::node::file::read_text;
use crate::programs::Mentions;
use crate::sys::command::quote;

/// Those whose containers see all the GPUs. Docker's and Podman's number their own from 0.
const RUNTIMES: [&str; 4] = ["apptainer", "singularity", "enroot", "bwrap"];
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Whether a value is the same in every rank.
fn is_fixed(value: &str) -> bool {
    !value.contains("{gpurun:") && !value.contains('$')
}

fn sets_fixed_mask(variable: &str, text: &str) -> bool {
    text.split_once(&format!("{variable}=")).is_some_and(|(_, value)| is_fixed(value))
}

fn file_sets_fixed_mask(variable: &str, path: &str) -> bool {
    let file = Path::new(path).is_file().then(|| std::fs::File::open(path).ok()).flatten();
    let text = file.and_then(|file| read_text(file, MAX_FILE_BYTES).ok()?).unwrap_or_default();
    text.lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .any(|line| sets_fixed_mask(variable, line))
}

/// A warning if one of a runtime's options replaces the mask that gpurun gives the rank.
pub fn about_fixed_mask(command: &Mentions) -> Option<String> {
    command.names().find(|name| RUNTIMES.contains(name))?;
    mask::MASKS.iter().find_map(|variable| about_variable(command, variable))
}

#[cold]
fn about_variable(command: &Mentions, variable: &str) -> Option<String> {
    let find = |option: &str, replaces: &dyn Fn(&str) -> bool| {
        let mut values = command.after(option).filter_map(|words| words.first());
        Some(format!("{option} {}", quote(values.find(|value| replaces(value))?)))
    };
    let culprit = find("--env", &|text| sets_fixed_mask(variable, text))
        .or_else(|| find("--env-file", &|path| file_sets_fixed_mask(variable, path)))
        .or_else(|| find(&format!("--setenv {variable}"), &is_fixed))
        .or_else(|| find("--unsetenv", &|name| name == variable))?;
    Some(format!(
        "{culprit} replaces the rank's own GPU in the container; leave {variable} to gpurun"
    ))
}
