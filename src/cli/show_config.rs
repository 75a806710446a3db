//! `--show-config`: which settings there are to show.

use std::rc::Rc;

use super::config::{Configuration, explain};
use super::definition::Definition;
use super::output;
use super::show::config::{ConfigDocument, ShownSetting};
use crate::config::{ConfigEntry, InForce};
use crate::fault::Fault;
use crate::options::{Common, OptionSpec, spec_of};

/// The settings of a command line that has `--show-config`.
pub struct SettingsInForce {
    configuration: Rc<Configuration>,
    /// The options that the command takes.
    specs: Vec<&'static OptionSpec>,
    /// What each component has. Most command lines are one.
    components: Vec<InForce>,
}

impl SettingsInForce {
    #[cold]
    pub fn new(configuration: &Rc<Configuration>, command: Definition, in_force: InForce) -> Self {
        let mut specs: Vec<_> = command.names().into_iter().filter_map(spec_of).collect();
        specs.retain(|spec| !matches!(spec.name, "config" | "show-config"));
        specs.sort_by_key(|spec| spec.name);
        SettingsInForce { configuration: configuration.clone(), specs, components: vec![in_force] }
    }

    /// Adds the next component of a coupled job.
    pub fn join(mut self, next: SettingsInForce) -> SettingsInForce {
        self.components.extend(next.components);
        self
    }

    /// Those that are set come first.
    fn rows(&self) -> Vec<ShownSetting> {
        let (mut set, mut defaults) = (Vec::new(), Vec::new());
        for spec in &self.specs {
            let is_by_component = spec.is_per_component && self.components.len() > 1;
            let count = if is_by_component { self.components.len() } else { 1 };
            for (number, in_force) in (1..).zip(&self.components[..count]) {
                let row = |entry| ShownSetting::new(spec, entry, is_by_component.then_some(number));
                match &entries_of(spec, &in_force.0)[..] {
                    [] => defaults.push(row(None)),
                    entries => set.extend(entries.iter().copied().map(Some).map(row)),
                }
            }
        }
        set.extend(defaults);
        set
    }
}

/// An option's values, or else the entry that has undone it.
fn entries_of<'a>(spec: &OptionSpec, all: &'a [ConfigEntry]) -> Vec<&'a ConfigEntry> {
    let is_last_for_its_variable = |at: usize| {
        variable(&all[at])
            .is_none_or(|name| all[at + 1..].iter().all(|later| variable(later) != Some(name)))
    };
    let own =
        (0..all.len()).filter(|&at| all[at].spec.name == spec.name && is_last_for_its_variable(at));
    let (values, undoing): (Vec<_>, Vec<_>) =
        own.map(|at| &all[at]).partition(|entry| entry.is_on());
    if values.is_empty() { undoing } else { values }
}

/// The variable of a `--set` or an `--unset`.
fn variable(entry: &ConfigEntry) -> Option<&str> {
    if !matches!(entry.spec.name, "set" | "unset") {
        return None;
    }
    entry.text()?.to_str()?.split('=').next()
}

/// The status is 1 if a section for another place has a mistake.
#[cold]
pub fn run(settings: &SettingsInForce) -> Result<u8, Fault> {
    let configuration = &settings.configuration;
    let mistakes = configuration.layers().flat_map(|layer| &layer.mistakes);
    let warnings: Vec<String> = mistakes.map(|mistake| explain(mistake).message).collect();
    let status = (!warnings.is_empty()).into();
    let document =
        ConfigDocument::new(&configuration.place, &configuration.files, settings.rows(), warnings);
    // A file's quiet = true must not hide the reason for the status.
    let common = Common { json: settings.components[0].has("json"), ..Common::default() };
    output::result(&document, &common).map(|()| status)
}
