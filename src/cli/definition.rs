//! Which options and commands a command line may have.

use std::ffi::OsStr;

use clap::{Arg, Command, ValueHint};

use super::flags::in_help_order;
use crate::options::{Arity, OptionGroup, OptionSpec, RunOptions, ValueKind, spec_of};

/// The options of one command.
#[derive(Clone, Copy)]
pub enum Definition<'a> {
    /// Those of a run, straight from their table. To build clap's definition of them would take
    /// longer than all else that a rank does.
    Run,
    /// Those that clap has for a command.
    Of(&'a Command),
}

/// How one option is written.
#[derive(Clone, Copy)]
pub struct OptionForm<'a> {
    pub name: &'a str,
    pub takes: Takes,
    /// Whether the next word may be the program instead of its value.
    pub prefers_equals: bool,
    /// Whether its value may start with a dash.
    pub allows_dash: bool,
    /// Whether its value may start with `~`.
    pub is_path: bool,
}

/// Whether an option has a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Nothing,
    Value,
    /// It may have one.
    OptionalValue,
}

impl From<&'static OptionSpec> for OptionForm<'_> {
    fn from(spec: &'static OptionSpec) -> Self {
        OptionForm {
            name: spec.name,
            takes: match spec.arity {
                Arity::Switch => Takes::Nothing,
                Arity::One | Arity::Many => Takes::Value,
                Arity::Optional(_) => Takes::OptionalValue,
            },
            prefers_equals: matches!(spec.arity, Arity::Optional(_)),
            allows_dash: spec.value_kind == ValueKind::Foreign,
            is_path: matches!(spec.value_kind, ValueKind::Path | ValueKind::NameOrPath),
        }
    }
}

impl<'a> From<&'a Arg> for OptionForm<'a> {
    fn from(arg: &'a Arg) -> Self {
        let takes = if !arg.get_action().takes_values() {
            Takes::Nothing
        } else if arg.get_num_args().is_some_and(|count| count.min_values() == 0) {
            Takes::OptionalValue
        } else {
            Takes::Value
        };
        OptionForm {
            name: arg.get_long().unwrap_or_default(),
            takes,
            prefers_equals: arg.is_require_equals_set(),
            allows_dash: arg.is_allow_hyphen_values_set(),
            is_path: arg.get_value_hint() == ValueHint::AnyPath,
        }
    }
}

impl<'a> Definition<'a> {
    /// The name of the command.
    pub fn name(self) -> &'a str {
        match self {
            Definition::Run => "gpurun",
            Definition::Of(command) => command.get_name(),
        }
    }

    /// The option that is written `--NAME`.
    pub fn long(self, name: &str) -> Option<OptionForm<'a>> {
        match self {
            Definition::Run => spec_of(name).map(OptionForm::from),
            Definition::Of(command) => {
                command.get_arguments().find(|arg| arg.get_long() == Some(name)).map(Into::into)
            }
        }
    }

    /// The option that is written `-LETTER`.
    pub fn short(self, letter: char) -> Option<OptionForm<'a>> {
        let letter = Some(letter);
        match self {
            Definition::Run => {
                RunOptions::specs().find(|spec| spec.short == letter).map(Into::into)
            }
            Definition::Of(command) => {
                command.get_arguments().find(|arg| arg.get_short() == letter).map(Into::into)
            }
        }
    }

    /// The long names of all the options, in the order of the help.
    pub fn names(self) -> Vec<&'a str> {
        match self {
            Definition::Run => in_help_order::<RunOptions>().iter().map(|spec| spec.name).collect(),
            Definition::Of(command) => command.get_arguments().filter_map(Arg::get_long).collect(),
        }
    }

    /// The command below this one that `word` names.
    pub fn subcommand(self, word: impl AsRef<OsStr>) -> Option<Definition<'a>> {
        match self {
            Definition::Run => None,
            Definition::Of(command) => command.find_subcommand(word).map(Definition::Of),
        }
    }
}
