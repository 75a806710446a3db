//! `--mps on ./solver`: whether the word after an option with an optional value is that value or
//! the program.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::options::{OptionSpec, ValueKind, check_value};
use crate::programs::Language;
use crate::sys::Env;
use crate::sys::command::quote;

/// Programs that would do nothing useful with another program as their argument.
const NEVER_WRAPPERS: [&str; 4] = ["true", "false", "yes", "test"];

/// What the word after such an option is.
pub enum Next {
    Value,
    Program,
    /// It is run as the program, but may have been meant as the value. This says so.
    Doubtful(String),
    /// It could be either, and running it would silently do nothing. This is the error.
    Ambiguous(String),
}

/// `rest` are the words after `word`. `job_follows` tells whether they would make a whole command.
pub fn classify(
    env: &Env,
    spec: &OptionSpec,
    word: &OsStr,
    rest: &[OsString],
    job_follows: impl Fn() -> bool,
) -> Next {
    let (name, text) = (spec.name, word.to_str().unwrap_or_default());
    let is_folder = spec.value_kind == ValueKind::Path;
    let is_valid = check_value(name, word).is_ok();
    let equals_form = || format!("--{name}={}", quote(word));
    if !is_valid {
        Next::Program
    } else if env.find_program(word).is_none() {
        // A program that is missing or not executable must not become a report's folder.
        if !is_folder || (!is_unlikely_folder(word.as_ref()) && job_follows()) {
            Next::Value
        } else {
            Next::Program
        }
    } else if NEVER_WRAPPERS.contains(&text) && rest.first().is_some_and(|next| next == "--") {
        Next::Value
    } else if NEVER_WRAPPERS.contains(&text) && !rest.is_empty() && job_follows() {
        Next::Ambiguous(format!("{text} is also a program; for the value, write {}", equals_form()))
    } else if !is_folder && !rest.is_empty() {
        Next::Doubtful(format!(
            "{text} is run as the program; if it is the option's value, write {}",
            equals_form()
        ))
    } else {
        Next::Program
    }
}

fn is_unlikely_folder(word: &Path) -> bool {
    let text = word.to_string_lossy();
    word.is_file()
        || word.parent().is_some_and(|folder| folder.ends_with("bin"))
        || Language::of_interpreter(word).or(Language::of_file_name(word)).is_some()
        || text.contains('=')
        || ["on", "off"].contains(&&*text)
}
