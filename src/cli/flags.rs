//! The table of options, as clap's definition of them.

use std::ffi::OsString;

use clap::builder::{OsStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint};

use crate::fault::Fault;
use crate::options::{
    Arity, Common, DriverSettings, LaunchOptions, OptionGroup, OptionSpec, RunOptions, Settings,
    ValueKind, check_value,
};

/// A group's options, in the order of the help.
pub fn in_help_order<G: OptionGroup>() -> Vec<&'static OptionSpec> {
    let mut specs = Vec::from_iter(G::specs());
    specs.sort_by_key(|spec| spec.section);
    specs
}

pub fn define(spec: &'static OptionSpec) -> Arg {
    let arg = Arg::new(spec.name)
        .long(spec.name)
        .short(spec.short)
        .help(spec.help)
        .help_heading(<&str>::from(spec.section))
        .conflicts_with_all(spec.conflicts_with)
        .overrides_with_all(spec.opposite);
    let arg = match spec.arity {
        Arity::Switch => return arg.action(ArgAction::SetTrue),
        Arity::One => arg,
        Arity::Optional(bare) => {
            arg.num_args(0..=1).require_equals(true).default_missing_value(bare)
        }
        Arity::Many => arg.action(ArgAction::Append),
    };
    let arg = match spec.value_kind {
        ValueKind::Plain | ValueKind::ListOfLists => arg,
        ValueKind::Path | ValueKind::NameOrPath => arg.value_hint(ValueHint::AnyPath),
        ValueKind::Foreign => arg.allow_hyphen_values(true),
    };
    let arg = arg.value_name(spec.value_name).default_values(spec.default);
    if let Some(list) = spec.choices {
        let values = list().into_iter().map(|choice| {
            PossibleValue::new(choice.name).aliases(choice.spellings).help(choice.help)
        });
        return arg.value_parser(PossibleValuesParser::new(values)).ignore_case(true);
    }
    let check = |value: OsString| check_value(spec.name, &value).map(|()| value);
    arg.value_parser(OsStringValueParser::new().try_map(check))
}

fn fill<G: OptionGroup>(group: &mut G, matches: &ArgMatches) -> Result<(), clap::Error> {
    for spec in G::specs() {
        if spec.arity == Arity::Switch && !matches.get_flag(spec.name) {
            continue;
        }
        for value in matches.get_raw(spec.name).into_iter().flatten() {
            if let Some(Err(error)) = group.set(spec.name, value) {
                return Err(clap::Error::raw(ErrorKind::InvalidValue, error));
            }
        }
    }
    Ok(())
}

/// Lets a command's own arguments hold these groups, with `#[command(flatten)]`.
macro_rules! impl_clap_args {
    ($($group:ty),+) => {$(
        impl Args for $group {
            fn augment_args(command: Command) -> Command {
                command.args(in_help_order::<$group>().into_iter().map(define))
            }

            fn augment_args_for_update(command: Command) -> Command {
                <$group>::augment_args(command)
            }
        }

        impl FromArgMatches for $group {
            fn from_arg_matches(matches: &ArgMatches) -> Result<$group, clap::Error> {
                let mut group = <$group>::default();
                fill(&mut group, matches).map(|()| group)
            }

            fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
                fill(self, matches)
            }
        }
    )+};
}

impl_clap_args!(LaunchOptions, Settings, DriverSettings, Common, RunOptions);

/// The options of a run, without the commands.
pub fn run_definition() -> Command {
    let command = Command::new("gpurun").args_override_self(true).allow_negative_numbers(true);
    RunOptions::augment_args(command)
}

/// Reads a run's options, or finds the mistakes in them.
pub fn parse_run_options(
    words: impl Iterator<Item = impl Into<OsString>>,
) -> Result<RunOptions, Fault> {
    let parsed = run_definition().no_binary_name(true).try_get_matches_from(words.map(Into::into));
    let options = parsed.and_then(|matches| RunOptions::from_arg_matches(&matches));
    options.map_err(|error| Fault::usage(one_line(&error)))
}

/// clap's message, without the usage text and without its guesses at what was meant.
pub fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let is_extra = |line: &str| ["tip:", "Usage:", "For more"].iter().any(|s| line.starts_with(s));
    let lines = text.lines().map(str::trim).take_while(|line| !is_extra(line));
    let lines = lines.filter(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join(" ").trim_start_matches("error: ").to_owned()
}
