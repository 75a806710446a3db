//! `--set NAME=VALUE`, `--unset NAME`, and the `{gpurun:NAME}` in a program's arguments.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::parse::{ValueError, text};
use crate::sys::command::{Variable, is_variable_name};

const OPENING: &[u8] = b"{gpurun:";
/// Past this length, what follows the opening is not taken for a name.
const MAX_NAME: usize = 256;

/// The placeholders that a rank can fill in from its start.
pub const RANK_NAMES: [&str; 3] = ["rank", "local_rank", "host"];
/// Those that come from its placement. All but `mask` are the `GPURUN_` variable of that name.
pub const PLACEMENT_NAMES: [&str; 7] = ["device", "gpu", "gpu_uuid", "mask", "cpus", "numa", "nic"];

/// Whether a placeholder has a value without any `--set`.
pub fn is_built_in(name: &str) -> bool {
    RANK_NAMES.contains(&name) || PLACEMENT_NAMES.contains(&name)
}

/// In a farm's task, this holds its number.
pub const TASK_NUMBER: &str = "GPURUN_TASK";

/// `NAME=VALUE`.
#[derive(Clone, Debug, PartialEq)]
pub struct SetVariable {
    pub name: String,
    pub value: String,
}

impl SetVariable {
    pub fn variable(&self) -> Variable {
        (self.name.clone(), Some(self.value.clone().into()))
    }
}

/// Reads the name of a variable.
pub fn variable_name(value: &OsStr) -> Result<String, ValueError> {
    if !is_variable_name(value.as_bytes()) {
        return Err(ValueError::VariableName);
    }
    Ok(text(value)?.into())
}

impl std::str::FromStr for SetVariable {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<SetVariable, ValueError> {
        match text.split_once('=') {
            Some(("device", _)) => Err(ValueError::ReservedName),
            Some((name, value)) if is_variable_name(name.as_bytes()) && !value.contains('\0') => {
                Ok(SetVariable { name: name.into(), value: value.into() })
            }
            _ => Err(ValueError::Assignment),
        }
    }
}

/// The placeholder that `text` starts with: its name and its length. A name that no variable can
/// have, such as `local-rank`, counts too, so that the mistake is noticed.
fn placeholder(text: &[u8]) -> Option<(&str, usize)> {
    let rest = text.strip_prefix(OPENING)?;
    let name = &rest[..rest.iter().take(MAX_NAME).position(|&byte| byte == b'}')?];
    if name.contains(&b'{') || name.iter().any(u8::is_ascii_control) {
        return None;
    }
    Some((std::str::from_utf8(name).ok()?, OPENING.len() + name.len() + 1))
}

/// The names of a word's placeholders.
pub fn placeholders(word: &OsStr) -> Vec<String> {
    let bytes = word.as_bytes();
    (0..bytes.len()).filter_map(|at| Some(placeholder(&bytes[at..])?.0.to_owned())).collect()
}

/// Replaces the placeholders that have a value, in one pass, so that a value stays text. Of two
/// values for one name the later counts.
pub fn substitute(word: &OsStr, values: &[SetVariable]) -> OsString {
    let (mut rest, mut result) = (word.as_bytes(), Vec::new());
    while !rest.is_empty() {
        let known = placeholder(rest).and_then(|(name, length)| {
            Some((values.iter().rfind(|set| set.name == name)?.value.as_bytes(), length))
        });
        let (text, length) = known.unwrap_or((&rest[..1], 1));
        result.extend(text);
        rest = &rest[length..];
    }
    OsString::from_vec(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_not_searched_for_placeholders() {
        let values = ["A=old", "A={gpurun:B}", "B=2"].map(|text| text.parse().unwrap());
        let word = OsStr::new("{{gpurun:A}},{gpurun:B}{gpurun:C}{gpurun:B");
        assert_eq!(substitute(word, &values), "{{gpurun:B}},2{gpurun:C}{gpurun:B");
        assert_eq!(placeholders(word), ["A", "B", "C"]);
    }
}
