//! The best setting of a sweep, as a file for `--config`.

use crate::cli::config::Configuration;
use crate::config::{ConfigEntry, ConfigScope, InForce, to_toml};
use crate::options::InTune;
use crate::runs::Flag;

/// The text of a file that gives the options of the runs with these flags, those from files included.
///
/// It will override the files that it was made from. So it keeps their sections, or the keys for
/// all nodes would win over those for some.
pub fn file(configuration: &Configuration, flags: &[Flag]) -> String {
    let entry = |flag: &Flag| ConfigEntry::given(&flag.name, flag.value.as_ref().map(Into::into));
    let (about_files, options): (Vec<_>, Vec<_>) =
        flags.iter().filter_map(entry).partition(|entry| entry.spec.name == "config");
    let mut file = BestFile::default();
    file.add(&about_files);
    for layer in configuration.layers() {
        match layer.scope_for_ranks(&configuration.place) {
            Some(scope) => file.add_section(scope, &layer.entries),
            None if layer.applies(&configuration.place) => file.add(&layer.entries),
            None => {}
        }
    }
    file.add(&options);
    file.text()
}

#[derive(Default)]
struct BestFile {
    keys: InForce,
    /// Each with its heading.
    sections: Vec<(String, InForce)>,
}

impl BestFile {
    /// Adds options that hold on every node.
    fn add(&mut self, entries: &[ConfigEntry]) {
        let entries = for_runs(entries);
        self.keys.add(&entries);
        for (_, section) in &mut self.sections {
            section.0.retain(|earlier| !entries.iter().any(|entry| entry.overrides(earlier)));
            // What is left under the name of a new entry is a list, which would hide that entry.
            let is_hidden = |entry: &&ConfigEntry| {
                section.0.iter().any(|earlier| earlier.spec.name == entry.spec.name)
            };
            let items: Vec<ConfigEntry> = entries.iter().filter(is_hidden).cloned().collect();
            section.0.extend(items);
        }
    }

    /// A heading can be in a file only once, so a section takes over an earlier one that has it.
    fn add_section(&mut self, scope: &ConfigScope, entries: &[ConfigEntry]) {
        let heading = scope.to_string();
        let earlier = self.sections.iter().position(|(other, _)| *other == heading);
        let mut section = earlier.map(|at| self.sections.remove(at).1).unwrap_or_default();
        section.add(&for_runs(entries));
        self.sections.push((heading, section));
    }

    fn text(&self) -> String {
        let mut text = to_toml(&self.keys.0);
        for (heading, section) in self.sections.iter().filter(|(_, section)| !section.0.is_empty())
        {
            text += &format!("\n[{heading}]\n{}", to_toml(&section.0));
        }
        text
    }
}

/// Leaves out what only `gpurun tune` itself was given, such as `--json`.
fn for_runs(entries: &[ConfigEntry]) -> Vec<ConfigEntry> {
    let goes_on = |entry: &&ConfigEntry| entry.spec.in_tune != InTune::Withheld || !entry.is_on();
    entries.iter().filter(goes_on).cloned().collect()
}
