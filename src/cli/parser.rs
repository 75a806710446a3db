//! From a command's options, one word each, to their values.
//!
//! Every rank passes here, so the options of a run are read from their table. clap has the other
//! commands and the help, and words every mistake.

use std::ffi::OsString;

use clap::Parser;
use clap::error::ErrorKind;

use super::args::Cli;
use super::flags::one_line;
use super::split::Given;
use crate::config::{ConfigEntry, EntryValue};
use crate::fault::Fault;
use crate::options::{Arity, RunOptions, check_value};

pub enum Parsed {
    Options(Box<Cli>),
    /// The text that `--help` or `--version` asks for.
    Help(String),
}

pub fn parse(subcommand: Option<&str>, words: &[OsString]) -> Result<Parsed, Fault> {
    if subcommand.is_none()
        && let Some(options) = options_of_run(words)
    {
        return Ok(Parsed::Options(Box::new(Cli { subcommand: None, options })));
    }
    let command = ["gpurun"].into_iter().chain(subcommand).map(OsString::from);
    match Cli::try_parse_from(command.chain(words.iter().cloned())) {
        Ok(cli) => Ok(Parsed::Options(Box::new(cli))),
        Err(help) if matches!(help.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) => {
            Ok(Parsed::Help(help.to_string()))
        }
        Err(error) => Err(Fault::usage(one_line(&error))),
    }
}

/// `None` if the words have a mistake, or ask for help.
pub fn options_of_run(words: &[OsString]) -> Option<RunOptions> {
    let mut entries: Vec<ConfigEntry> = Vec::new();
    for word in words {
        let entry = Given::of_word(word)?.entry().filter(is_well_formed)?;
        let is_opposite = |earlier: &ConfigEntry| {
            entry.spec.opposite == Some(earlier.spec.name)
                || earlier.spec.opposite == Some(entry.spec.name)
        };
        entries.retain(|earlier| !entry.replaces(earlier) && !is_opposite(earlier));
        entries.push(entry);
    }
    let mut options = RunOptions::default();
    for entry in &entries {
        let may_conflict = !entry.spec.conflicts_with.is_empty();
        if may_conflict && entries.iter().any(|other| entry.conflicts_with(other)) {
            return None;
        }
        entry.apply(&mut options);
    }
    Some(options)
}

fn is_well_formed(entry: &ConfigEntry) -> bool {
    match (&entry.value, entry.spec.arity) {
        (EntryValue::Bare, Arity::Switch | Arity::Optional(_)) => true,
        (EntryValue::Text(value), Arity::One | Arity::Optional(_) | Arity::Many) => {
            check_value(entry.spec.name, value).is_ok()
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::options::OptionGroup;

    const VALUES: [&str; 16] = [
        "", "0", "1", "2", "-1", "auto", "ON", "none", "4G", "30s", "A", "A=b", "0:gdb", "0-1:2-3",
        "mpich", "nonsense",
    ];

    /// Each option without a value and with each of `VALUES`.
    fn all_words() -> Vec<OsString> {
        let endings = || VALUES.iter().map(|value| format!("={value}")).chain([String::new()]);
        let of_option = |name| endings().map(move |ending| format!("--{name}{ending}").into());
        RunOptions::specs().flat_map(|spec| of_option(spec.name)).collect()
    }

    fn by_clap(words: &[OsString]) -> Option<RunOptions> {
        crate::cli::flags::parse_run_options(words.iter().cloned()).ok()
    }

    #[test]
    fn each_option_is_read_as_clap_reads_it() {
        for word in all_words() {
            let words = [word];
            assert_eq!(options_of_run(&words), by_clap(&words), "{words:?}");
        }
    }

    fn valid_word() -> impl Strategy<Value = OsString> {
        let mut words = all_words();
        words.retain(|word| options_of_run(std::slice::from_ref(word)).is_some());
        prop::sample::select(words)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn options_repeat_and_conflict_as_in_clap(words in prop::collection::vec(valid_word(), 2..30)) {
            prop_assert_eq!(options_of_run(&words), by_clap(&words));
        }
    }
}
