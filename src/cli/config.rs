//! Configuration files. Each key is a long option, so a file is read as words of a command line.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::Command;
use toml::{Spanned, Value};

use super::flags::check_run_options;
use super::foreign;
use super::split::{Split, long_option};
use crate::fault::Fault;
use crate::node::file::{ParseError, parse_toml, read_text};
use crate::options::{Arity, OptionSpec, ValueKind, spec_of};
use crate::sys::{Env, reason};

const MAX_BYTES: u64 = 1 << 20;

/// A configuration file.
struct ConfigFile {
    path: PathBuf,
    /// Whether the user has named it, so that it must exist.
    is_named: bool,
}

/// One key of a file, as the words that would give the same option.
struct ConfigEntry {
    spec: &'static OptionSpec,
    words: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
enum ConfigError {
    #[error("{}", reason(.0))]
    Unreadable(#[from] std::io::Error),
    #[error("larger than the limit of 1 MiB for a configuration file")]
    TooLarge,
    #[error(transparent)]
    Invalid(#[from] ParseError),
}

#[derive(Debug, thiserror::Error)]
enum KeyError {
    #[error("unknown key '{key}'; {fix}")]
    Unknown { key: String, fix: String },
    #[error("{key} takes {expected}, not {found}")]
    WrongType { key: &'static str, expected: &'static str, found: Value },
}

/// The site's file and the user's.
fn standing_files(env: &Env) -> Vec<ConfigFile> {
    let mut files = vec![match env.path("GPURUN_CONFIG") {
        Some(path) => ConfigFile { path: path.into(), is_named: true },
        None => ConfigFile { path: "/etc/gpurun.toml".into(), is_named: false },
    }];
    let in_home = || Some(env.path("HOME")?.join(".config"));
    if let Some(folder) = env.path("XDG_CONFIG_HOME").map(PathBuf::from).or_else(in_home) {
        files.push(ConfigFile { path: folder.join("gpurun/config.toml"), is_named: false });
    }
    files
}

/// Whether either of those may hold options.
pub fn exists(env: &Env) -> bool {
    let may_hold_options = |file: &ConfigFile| {
        file.path != Path::new("/dev/null") && (file.is_named || file.path.exists())
    };
    standing_files(env).iter().any(may_hold_options)
}

/// The options in the site's file, the user's and `--config`, as words that go before the flags.
pub fn words(env: &Env, split: &Split, top: &Command) -> Result<Vec<OsString>, Fault> {
    let mut files = standing_files(env);
    for given in split.given.iter().filter(|given| given.name == "config") {
        // The parser refuses an empty one.
        let paths = given.value.iter().filter(|path| !path.is_empty());
        files.extend(paths.map(|path| ConfigFile { path: path.into(), is_named: true }));
    }
    let mut entries: Vec<ConfigEntry> = Vec::new();
    for file in files {
        let layer = read(env, &file, top)
            .map_err(|cause| Fault::usage(format!("{}: {cause}", file.path.display())))?;
        entries.retain(|older| layer.iter().all(|newer| !replaces(newer.spec, older.spec)));
        entries.extend(layer);
    }
    if split.given.iter().filter_map(|given| spec_of(&given.name)).any(OptionSpec::is_rank_count) {
        entries.retain(|entry| !entry.spec.is_rank_count());
    }
    let command =
        split.subcommand.as_ref().and_then(|name| top.find_subcommand(name)).unwrap_or(top);
    let applies = |entry: &ConfigEntry| {
        // The doctor's -n is a node's ranks, not the job's.
        let is_doctors_count = command.get_name() == "doctor" && entry.spec.counts_ranks;
        long_option(command, entry.spec.name).is_some() && !is_doctors_count
    };
    Ok(entries.into_iter().filter(applies).flat_map(|entry| entry.words).collect())
}

/// A later count of ranks replaces an earlier one, whichever options they use.
fn replaces(newer: &OptionSpec, older: &OptionSpec) -> bool {
    newer.name == older.name || (newer.is_rank_count() && older.is_rank_count())
}

/// The option that a key stands for. A file cannot name another.
fn spec_of_key(key: &str) -> Option<&'static OptionSpec> {
    spec_of(key).filter(|spec| spec.name != "config")
}

/// Options, each a long name and a value, as the text of a file that gives the same ones.
pub fn to_toml<'a>(options: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let mut table = toml::Table::new();
    for (key, text) in options {
        let Some(spec) = spec_of_key(key) else { continue };
        let value = text.map_or(true.into(), |text| to_value(spec, text));
        if spec.arity != Arity::Many {
            table.insert(key.into(), value);
        } else if let Value::Array(list) = table.entry(key).or_insert(Value::Array(Vec::new())) {
            list.push(value);
        }
    }
    table.to_string()
}

fn to_value(spec: &OptionSpec, text: &str) -> Value {
    if spec.value_kind == ValueKind::Path
        && let Ok(path) = std::path::absolute(text)
        && let Some(path) = path.to_str()
    {
        return path.into();
    }
    match text.parse::<i64>() {
        Ok(number) if number.to_string() == text => number.into(),
        _ => text.into(),
    }
}

fn read(env: &Env, file: &ConfigFile, top: &Command) -> Result<Vec<ConfigEntry>, ConfigError> {
    let text = match std::fs::File::open(&file.path).and_then(|file| read_text(file, MAX_BYTES)) {
        Ok(text) => text.ok_or(ConfigError::TooLarge)?,
        // A job run as another user often keeps a HOME that it may not enter.
        Err(error)
            if !file.is_named
                && (error.kind() == ErrorKind::NotFound || file.path.metadata().is_err()) =>
        {
            return Ok(Vec::new());
        }
        Err(error) => return Err(error.into()),
    };
    let table: BTreeMap<Spanned<String>, Value> = parse_toml(&text)?;
    let mut entries = Vec::new();
    for (key, value) in &table {
        let name = key.get_ref().trim_start_matches('-').replace('_', "-");
        let entry = to_entry(env, &name, value, &file.path, top);
        entries.push(entry.map_err(|cause| ParseError::at(&text, key.span().start, cause))?);
    }
    // Every rank reads the file, so its keys are tried one by one only to find the line of a mistake.
    if !entries.is_empty()
        && check_run_options(entries.iter().flat_map(|entry| &entry.words)).is_err()
    {
        for (key, entry) in table.keys().zip(&entries) {
            check_run_options(entry.words.iter())
                .map_err(|fault| ParseError::at(&text, key.span().start, fault))?;
        }
    }
    Ok(entries)
}

fn to_entry(
    env: &Env,
    key: &str,
    value: &Value,
    file: &Path,
    top: &Command,
) -> Result<ConfigEntry, KeyError> {
    let spec = spec_of_key(key).ok_or_else(|| unknown_key(key, top))?;
    let wrong_type = |expected, found: &Value| KeyError::WrongType {
        key: spec.name,
        expected,
        found: found.clone(),
    };
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(_) | Value::Float(_) => Ok(value.to_string()),
        _ => Err(wrong_type("text or a number", value)),
    };
    let values: Vec<String> = match (spec.arity, value) {
        (Arity::Switch | Arity::Optional(_), Value::Boolean(is_on)) => {
            let words = if *is_on { vec![format!("--{key}").into()] } else { Vec::new() };
            return Ok(ConfigEntry { spec, words });
        }
        (Arity::Switch, _) => return Err(wrong_type("true or false", value)),
        (Arity::Many, Value::Array(items)) => items.iter().map(text).collect::<Result<_, _>>()?,
        (_, Value::Array(items)) => {
            let separator = if spec.value_kind == ValueKind::ListOfLists { ":" } else { "," };
            vec![items.iter().map(text).collect::<Result<Vec<_>, _>>()?.join(separator)]
        }
        _ => vec![text(value)?],
    };
    let word = |value: String| {
        let mut word = OsString::from(format!("--{key}="));
        if spec.value_kind == ValueKind::Path {
            word.push(file.with_file_name("").join(env.expand_home(value.into())));
        } else {
            word.push(value);
        }
        word
    };
    Ok(ConfigEntry { spec, words: values.into_iter().map(word).collect() })
}

fn unknown_key(key: &str, top: &Command) -> KeyError {
    let nearest = foreign::nearest(key, top).filter(|name| spec_of_key(name).is_some());
    let fix = match (foreign::advice(key), nearest) {
        (Some(advice), _) => format!("it is an option of Slurm or mpirun; {advice}"),
        (None, Some(name)) => format!("did you mean '{name}'?"),
        (None, None) => "keys are the long options of gpurun --help".into(),
    };
    KeyError::Unknown { key: key.into(), fix }
}
