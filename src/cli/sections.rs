//! Taking the sections of configuration files to the ranks of `gpurun -n`.
//!
//! Those ranks read no file, and only each of them knows its node. So the layers travel among their
//! arguments, each behind a mark, and a rank lays those that apply to it over each other.

use std::ffi::OsString;

use super::config::{Configuration, explain};
use super::split::{Given, Split};
use crate::config::{ConfigEntry, ConfigScope, InForce, RunPlace};
use crate::fault::Fault;
use crate::sys::Env;

/// Starts a layer. A section's kind and pattern follow, or nothing if it applies everywhere.
const LAYER: &str = "--layer=";
/// Stands for the options of a section with a mistake. The message follows.
const MISTAKE: &str = "--mistake=";
/// Follows the last layer.
const END: &str = "--end-of-layers";

/// Open MPI repeats a rank's arguments in one variable, which Linux limits to twice this.
const MAX_BYTES: usize = 64 << 10;

/// The words that give the files' options to the ranks; `None` if all ranks have those of this process.
#[cold]
pub fn for_ranks(
    configuration: &Configuration,
    split: &Split,
) -> Result<Option<Vec<OsString>>, Fault> {
    let (place, flags) = (&configuration.place, split.entries());
    if configuration.layers().all(|layer| layer.scope_for_ranks(place).is_none()) {
        return Ok(None);
    }
    let mut words: Vec<OsString> = Vec::new();
    for layer in configuration.layers() {
        match layer.scope_for_ranks(place) {
            Some(scope) => words.push(format!("{LAYER}{}:{}", scope.kind, scope.pattern).into()),
            None if layer.applies(place) => words.push(LAYER.into()),
            None => continue,
        }
        if let Some(mistake) = layer.mistakes.first() {
            words.push(format!("{MISTAKE}{}", explain(mistake)).into());
            continue;
        }
        let counts = |entry: &&ConfigEntry| !flags.iter().any(|flag| flag.overrides(entry));
        words.extend(layer.entries.iter().filter(counts).map(|entry| Given::from(entry).word()));
    }
    words.push(END.into());
    let bytes: usize = words.iter().map(|word| word.len() + 1).sum();
    if bytes > MAX_BYTES {
        return Err(Fault::usage(format!(
            "the configuration files' sections hold {} KiB, and gpurun can pass only 64 KiB to its ranks; \
             join sections with patterns like gpu[01-16], or put gpurun behind the launcher",
            bytes.div_ceil(1024)
        )));
    }
    Ok(Some(words))
}

/// A rank's side: puts the options that apply here in place of the layers.
pub fn resolve(env: &Env, words: &mut Vec<OsString>) -> Result<(), Fault> {
    let options = || words.iter().take_while(|word| *word != "--");
    let start = options().position(|word| after(LAYER, word).is_some());
    let (Some(start), Some(end)) = (start, options().position(|word| word == END)) else {
        return Ok(());
    };
    let (place, mut in_force) = (RunPlace::here(env), InForce::default());
    for layer in words[start..end].chunk_by(|_, next| after(LAYER, next).is_none()) {
        let scope = after(LAYER, &layer[0]).and_then(scope_in);
        if scope.is_some_and(|scope| !scope.applies(&place)) {
            continue;
        }
        if let Some(message) = layer.iter().find_map(|word| after(MISTAKE, word)) {
            return Err(Fault::usage(message));
        }
        let entries = layer[1..].iter().filter_map(|word| Given::of_word(word)?.entry());
        in_force.add(&entries.collect::<Vec<_>>());
    }
    let entries = in_force.0.iter().filter(|entry| entry.is_on());
    words.splice(start..=end, entries.map(|entry| Given::from(entry).word()));
    Ok(())
}

fn after<'a>(mark: &str, word: &'a OsString) -> Option<&'a str> {
    word.to_str()?.strip_prefix(mark)
}

fn scope_in(text: &str) -> Option<ConfigScope> {
    let (kind, pattern) = text.split_once(':')?;
    Some(ConfigScope { kind: kind.parse().ok()?, pattern: pattern.parse().ok()? })
}
