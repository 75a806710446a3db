//! Configuration files. Each key is a long option, so a file is read as words of a command line.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, Command};
use toml::{Spanned, Value};

use super::args::check_run_options;
use super::foreign;
use super::split::{Split, long_option};
use crate::fault::Fault;
use crate::node::file::{ParseError, parse_toml, read_text};
use crate::options::COUNTS;
use crate::sys::{Env, reason};

const MAX_BYTES: u64 = 1 << 20;

/// Keys whose values are paths, which count from the file's own folder.
const PATHS: [&str; 3] = ["topology", "shim-from", "report"];

/// Keys that may be given several times.
const LISTS: [&str; 3] = ["launcher-arg", "set", "unset"];

/// The site's file and the user's, each with whether it must exist.
fn standing_files() -> impl Iterator<Item = (PathBuf, bool)> {
    let from_variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_folder =
        from_variable("XDG_CONFIG_HOME").or_else(|| Some(from_variable("HOME")?.join(".config")));
    let site = from_variable("GPURUN_CONFIG")
        .map_or(("/etc/gpurun.toml".into(), false), |path| (path, true));
    [site].into_iter().chain(user_folder.map(|folder| (folder.join("gpurun/config.toml"), false)))
}

/// Whether either of those may hold options.
pub fn exists() -> bool {
    standing_files()
        .any(|(path, required)| path != Path::new("/dev/null") && (required || path.exists()))
}

/// The options in the site's file, the user's and `--config`, as words that go before the flags.
pub fn words(split: &Split, top: &Command) -> Result<Vec<OsString>, Fault> {
    let named = split
        .given
        .iter()
        .filter(|given| given.name == "config")
        .filter_map(|given| Some((given.value.as_ref()?.into(), true)));

    let mut options: Vec<(String, Vec<OsString>)> = Vec::new();
    // A later layer's count replaces an earlier one's, whichever options they use.
    let drop_counts = |options: &mut Vec<(String, _)>| {
        options.retain(|(key, _)| key == "nodes" || !COUNTS.contains(&key.as_str()))
    };
    for (path, required) in standing_files().chain(named) {
        let layer = read(&path, required, top)
            .map_err(|cause| Fault::usage(format!("{}: {cause}", path.display())))?;
        if layer.iter().any(|(key, _)| key != "nodes" && COUNTS.contains(&key.as_str())) {
            drop_counts(&mut options);
        }
        options.retain(|(key, _)| layer.iter().all(|(newer, _)| newer != key));
        options.extend(layer);
    }
    if split
        .given
        .iter()
        .any(|given| given.name != "nodes" && COUNTS.contains(&given.name.as_str()))
    {
        drop_counts(&mut options);
    }
    let definition =
        split.subcommand.as_ref().and_then(|name| top.find_subcommand(name)).unwrap_or(top);
    // The doctor's -n is a node's ranks, not the job's.
    options.retain(|(key, _)| {
        option(definition, key).is_some() && (definition.get_name() != "doctor" || key != "ntasks")
    });
    Ok(options.into_iter().flat_map(|(_, words)| words).collect())
}

/// Options, each a long name and a value, as the text of a file that gives the same ones.
pub fn to_toml<'a>(options: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let mut table = toml::Table::new();
    for (key, text) in options.filter(|(key, _)| *key != "config") {
        let path =
            text.filter(|_| PATHS.contains(&key)).and_then(|text| std::path::absolute(text).ok());
        let value = match path.as_ref().and_then(|path| path.to_str()).or(text) {
            Some(text) => text
                .parse()
                .ok()
                .filter(|number: &i64| number.to_string() == text)
                .map_or(text.into(), Value::Integer),
            None => true.into(),
        };
        if LISTS.contains(&key) {
            let list = table.entry(key).or_insert(Value::Array(Vec::new()));
            list.as_array_mut().into_iter().for_each(|list| list.push(value.clone()));
        } else {
            table.insert(key.into(), value);
        }
    }
    table.to_string()
}

fn option<'a>(definition: &'a Command, key: &str) -> Option<&'a Arg> {
    long_option(definition, key).filter(|_| key != "config")
}

fn read(
    path: &Path,
    required: bool,
    top: &Command,
) -> Result<Vec<(String, Vec<OsString>)>, String> {
    let text = match std::fs::File::open(path).and_then(|file| read_text(file, MAX_BYTES)) {
        Ok(text) => text.ok_or("larger than the limit of 1 MiB for a configuration file")?,
        // A job run as another user often keeps a HOME that it may not enter.
        Err(error)
            if !required
                && (error.kind() == ErrorKind::NotFound || std::fs::metadata(path).is_err()) =>
        {
            return Ok(Vec::new());
        }
        Err(error) => return Err(reason(&error)),
    };
    let table: BTreeMap<Spanned<String>, Value> =
        parse_toml(&text).map_err(|error| error.to_string())?;
    let at = |key: &Spanned<String>, cause: String| {
        ParseError::at(&text, key.span().start, cause).to_string()
    };
    let entry = |(key, value): (&Spanned<String>, &Value)| {
        let name = key.get_ref().trim_start_matches('-').replace('_', "-");
        let words = words_for(&name, value, path, top).map_err(|cause| at(key, cause))?;
        Ok((name, words))
    };
    let options: Vec<(String, Vec<OsString>)> =
        table.iter().map(entry).collect::<Result<_, String>>()?;
    // Every rank reads the file, so its keys are tried one by one only to find the line of a mistake.
    if !options.is_empty()
        && check_run_options(options.iter().flat_map(|(_, words)| words)).is_err()
    {
        for (key, (_, words)) in table.keys().zip(&options) {
            check_run_options(words.iter()).map_err(|fault| at(key, fault.message))?;
        }
    }
    Ok(options)
}

fn words_for(
    key: &str,
    value: &Value,
    file: &Path,
    top: &Command,
) -> Result<Vec<OsString>, String> {
    let arg = option(top, key).ok_or_else(|| unknown_key(key, top))?;
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(_) | Value::Float(_) => Ok(value.to_string()),
        _ => Err(format!("{key} takes text or a number, not {value}")),
    };
    let value_optional = arg.get_num_args().is_some_and(|count| count.min_values() == 0);
    let values = match (arg.get_action(), value) {
        (action, Value::Boolean(on)) if !action.takes_values() || value_optional => {
            return Ok(on.then(|| format!("--{key}").into()).into_iter().collect());
        }
        (action, _) if !action.takes_values() => {
            return Err(format!("{key} takes true or false, not {value}"));
        }
        (ArgAction::Append, Value::Array(items)) => {
            items.iter().map(text).collect::<Result<_, _>>()?
        }
        (_, Value::Array(items)) => {
            vec![items.iter().map(text).collect::<Result<Vec<_>, _>>()?.join(",")]
        }
        _ => vec![text(value)?],
    };
    let word = |value: String| {
        let mut word = OsString::from(format!("--{key}="));
        word.push(if PATHS.contains(&key) {
            file.with_file_name("").join(Env::capture().expand_home(value.into()))
        } else {
            value.into()
        });
        word
    };
    Ok(values.into_iter().map(word).collect())
}

fn unknown_key(key: &str, top: &Command) -> String {
    let nearest = foreign::nearest(key, top).filter(|name| option(top, name).is_some());
    let fix = match (foreign::advice(key), nearest) {
        (Some(advice), _) => format!("it is an option of Slurm or mpirun; {advice}"),
        (None, Some(name)) => format!("did you mean '{name}'?"),
        (None, None) => "keys are the long options of gpurun --help".into(),
    };
    format!("unknown key '{key}'; {fix}")
}
