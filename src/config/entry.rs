//! One option with its value and its origin, and how a later one overrides an earlier one.

use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::rc::Rc;

use super::scope::ConfigScope;
use crate::options::{Arity, NoForm, OptionGroup, OptionSpec, negated_by, spec_of};

/// The place in a file where an option is set.
#[derive(Clone, Debug)]
pub struct ConfigOrigin {
    pub file: Rc<Path>,
    pub line: usize,
    /// The section, if it is in one.
    pub scope: Option<Rc<ConfigScope>>,
}

impl fmt::Display for ConfigOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: line {}", self.file.display(), self.line)
    }
}

/// What an entry does to its option.
#[derive(Clone, Debug, PartialEq)]
pub enum EntryValue {
    /// It undoes all earlier entries.
    Removed,
    /// It gives the option without a value.
    Bare,
    /// It gives the option this value, or adds it to a list.
    Text(OsString),
}

impl EntryValue {
    /// What `--no-NAME` and `NAME = false` stand for, if the option has them.
    pub fn off(spec: &OptionSpec) -> Option<EntryValue> {
        Some(match spec.no_form()? {
            NoForm::Removes => EntryValue::Removed,
            NoForm::Gives(value) => EntryValue::Text(value.into()),
        })
    }
}

/// What one word of a command line would say.
#[derive(Clone, Debug)]
pub struct ConfigEntry {
    pub spec: &'static OptionSpec,
    pub value: EntryValue,
    /// `None` if it is not from a file.
    pub origin: Option<ConfigOrigin>,
}

impl ConfigEntry {
    /// An option as the command line has it, such as `cores` or `no-cores`. `None` if a run has no such option.
    pub fn given(name: &str, value: Option<OsString>) -> Option<ConfigEntry> {
        let (spec, value) = match negated_by(name) {
            Some(spec) => (spec, EntryValue::off(spec)?),
            None => (spec_of(name)?, value.map_or(EntryValue::Bare, EntryValue::Text)),
        };
        Some(ConfigEntry { spec, value, origin: None })
    }

    /// Whether it gives its option, and does not undo it.
    pub fn is_on(&self) -> bool {
        self.value != EntryValue::Removed
    }

    pub fn text(&self) -> Option<&OsString> {
        match &self.value {
            EntryValue::Text(text) => Some(text),
            EntryValue::Removed | EntryValue::Bare => None,
        }
    }

    /// Gives its option to a group that has it. A file's values were checked when it was read.
    pub fn apply(&self, group: &mut impl OptionGroup) {
        let value = match (&self.value, self.spec.arity) {
            (EntryValue::Removed, _) => return,
            (EntryValue::Text(text), _) => text,
            (EntryValue::Bare, Arity::Optional(bare)) => &bare.into(),
            (EntryValue::Bare, _) => &OsString::new(),
        };
        group.set(self.spec.name, value);
    }

    /// Whether the two are different options that cannot be given together.
    pub fn conflicts_with(&self, other: &ConfigEntry) -> bool {
        let names = |one: &OptionSpec, other: &OptionSpec| one.conflicts_with.contains(&other.name);
        self.is_on()
            && other.is_on()
            && (names(self.spec, other.spec) || names(other.spec, self.spec))
    }

    pub fn adds_to_list(&self) -> bool {
        self.spec.arity == Arity::Many && self.is_on()
    }

    /// Whether it takes the place of an entry of the same option.
    pub fn replaces(&self, earlier: &ConfigEntry) -> bool {
        self.spec.name == earlier.spec.name && !self.adds_to_list()
    }

    /// Whether it takes the place of an entry of an earlier layer. A count of ranks replaces any
    /// other count, and `config = false` replaces everything.
    pub fn overrides(&self, earlier: &ConfigEntry) -> bool {
        if !self.is_on() {
            return self.replaces(earlier) || self.spec.name == "config";
        }
        let is_rival = (self.spec.is_rank_count() && earlier.spec.is_rank_count())
            || self.spec.opposite == Some(earlier.spec.name)
            || self.conflicts_with(earlier);
        self.replaces(earlier) || (is_rival && earlier.is_on())
    }
}

/// The entries that count, of all the layers so far, in the order in which they were given.
#[derive(Clone, Debug, Default)]
pub struct InForce(pub Vec<ConfigEntry>);

impl InForce {
    /// Whether the option of this name is given.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|entry| entry.spec.name == name && entry.is_on())
    }

    /// Lays a layer over the earlier ones.
    pub fn add(&mut self, layer: &[ConfigEntry]) {
        self.0.retain(|earlier| !layer.iter().any(|entry| entry.overrides(earlier)));
        for entry in layer {
            if !entry.adds_to_list() {
                self.0.retain(|earlier| !entry.replaces(earlier));
            }
            self.0.push(entry.clone());
        }
    }
}
