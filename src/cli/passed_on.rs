//! What `gpurun tune` and `gpurun farm` pass on to their runs.

use std::ffi::OsString;

use super::split::Given;
use crate::fault::Fault;
use crate::options::variables::{SetVariable, is_built_in, placeholders};
use crate::options::{InTune, negated_by, spec_of};
use crate::runs::{Axis, Flag};
use crate::site::Identity;
use crate::sys::command::quote;

/// Under a launcher, every rank would start all the runs.
pub fn require_no_launcher(command: &str, identity: &Identity) -> Result<(), Fault> {
    if identity.size > 1 {
        return Err(Fault::usage(format!(
            "{command} starts jobs, and this is already one of {} ranks; drop the outer launcher",
            identity.size
        )));
    }
    Ok(())
}

/// Those of some options that go on to the runs. A run reads the configuration files again, so it
/// also gets `--config` and every `--no-` form.
pub fn flags(given: &[Given]) -> Result<Vec<Flag>, Fault> {
    let goes_on = |name: &str| {
        name == "config"
            || negated_by(name).is_some()
            || spec_of(name).is_some_and(|spec| spec.in_tune != InTune::Withheld)
    };
    let flag = |Given { name, value }: &Given| {
        let Some(value) = value else { return Ok(Flag::new(name, None)) };
        let text = value.to_str().ok_or_else(|| {
            let value = quote(value);
            Fault::usage(format!(
                "--{name} {value}: a configuration file could not hold this; use UTF-8 text"
            ))
        })?;
        Ok(Flag::new(name, Some(text)))
    };
    given.iter().filter(|given| goes_on(&given.name)).map(flag).collect()
}

/// The variables of `--vary`.
pub fn varied(variables: &[SetVariable]) -> Result<Vec<Axis>, Fault> {
    let mut axes: Vec<Axis> = Vec::new();
    for SetVariable { name, value } in variables {
        if axes.iter().any(|axis| axis.name == *name) {
            return Err(Fault::usage(format!(
                "--vary {name} is given twice; list all its values in one"
            )));
        }
        axes.push(Axis::new(name, true, value));
    }
    Ok(axes)
}

/// A misspelt placeholder would make every run the same.
pub fn check_placeholders(program: &[OsString], in_force: &[Flag]) -> Result<(), Fault> {
    match unknown_placeholder(program.get(1..).unwrap_or_default(), in_force) {
        Some(name) => {
            Err(Fault::usage(format!("{{gpurun:{name}}} has no value; add --vary {name}=A,B")))
        }
        None => Ok(()),
    }
}

/// The first placeholder in some words that would get no value.
pub fn unknown_placeholder(words: &[OsString], in_force: &[Flag]) -> Option<String> {
    let is_set = |name: &str| {
        in_force.iter().any(|flag| {
            flag.name == "set"
                && flag.value.as_ref().is_some_and(|text| text.starts_with(&format!("{name}=")))
        })
    };
    let mut names = words.iter().flat_map(|word| placeholders(word));
    names.find(|name| !is_built_in(name) && !is_set(name))
}
