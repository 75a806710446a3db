//! The configuration files of one command, as options that go before those of its command line.

use std::path::PathBuf;

use super::definition::Definition;
use super::foreign;
use super::split::{Given, Split};
use crate::config::{
    ConfigEntry, ConfigFile, ConfigLayer, ConfigPath, InForce, KeyError, KeyMistake, RunPlace,
    prefix_of_command, standing_files,
};
use crate::fault::Fault;
use crate::options::spec_of;
use crate::sys::Env;

fn prefix() -> Option<PathBuf> {
    prefix_of_command(&crate::sys::own_path().ok()?)
}

/// Whether the site or the user may have a file with options.
pub fn exists(env: &Env) -> bool {
    standing_files(env, prefix).iter().any(ConfigPath::may_hold_options)
}

/// The files that a command has read.
#[derive(Default)]
pub struct Configuration {
    pub files: Vec<ConfigFile>,
    pub place: RunPlace,
}

impl Configuration {
    /// Reads the site's files, the user's, and those that `--config` names.
    pub fn read(env: &Env, split: &Split) -> Result<Configuration, Fault> {
        let mut places = standing_files(env, prefix);
        for given in &split.given {
            match (given.name.as_str(), &given.value) {
                ("no-config", _) => places.clear(),
                // The parser refuses an empty one.
                ("config", Some(path)) if !path.is_empty() => {
                    places.push(ConfigPath { path: path.into(), is_named: true });
                }
                _ => {}
            }
        }
        let files = places.iter().map(|place| ConfigFile::read(env, place));
        let files = files.collect::<Result<_, _>>()?;
        let configuration = Configuration { files, place: RunPlace::here(env) };
        let mistake = configuration.layers_here().find_map(|layer| layer.mistakes.first());
        mistake.map(explain).map_or(Ok(configuration), Err)
    }

    pub fn layers(&self) -> impl Iterator<Item = &ConfigLayer> {
        self.files.iter().flat_map(|file| &file.layers)
    }

    fn layers_here(&self) -> impl Iterator<Item = &ConfigLayer> {
        self.layers().filter(|layer| layer.applies(&self.place))
    }

    /// The entries of the files and of the command line that count, of those that `command` takes.
    pub fn in_force(&self, split: &Split, command: Definition) -> Result<InForce, Fault> {
        let mut in_force = InForce::default();
        self.layers_here().for_each(|layer| in_force.add(&layer.entries));
        in_force.add(&split.entries());
        in_force.0.retain(|entry| {
            // The doctor's -n is a node's ranks, not the job's.
            let is_doctors_count = command.name() == "doctor" && entry.spec.counts_ranks;
            command.long(entry.spec.name).is_some() && !(is_doctors_count && entry.origin.is_some())
        });
        check_conflicts(&in_force.0)?;
        Ok(in_force)
    }
}

/// The options that the files add to a command line.
pub fn from_files(in_force: &InForce) -> Vec<Given> {
    let entries = in_force.0.iter().filter(|entry| entry.origin.is_some() && entry.is_on());
    entries.map(Given::from).collect()
}

/// Only two keys of one layer can be left in conflict. The parser finds those of the command line.
fn check_conflicts(entries: &[ConfigEntry]) -> Result<(), Fault> {
    for entry in entries.iter().filter(|entry| !entry.spec.conflicts_with.is_empty()) {
        if let Some(origin) = &entry.origin
            && let Some(other) = entries.iter().find(|other| entry.conflicts_with(other))
        {
            let (one, other) = (entry.spec.name, other.spec.name);
            return Err(Fault::usage(format!(
                "{origin}: {one} cannot be used with {other}; remove one of the two"
            )));
        }
    }
    Ok(())
}

/// A mistake with its fix.
pub fn explain(mistake: &KeyMistake) -> Fault {
    let KeyError::Unknown(key) = &mistake.cause else { return Fault::usage(mistake) };
    let nearest = foreign::nearest(key, Definition::Run).filter(|name| spec_of(name).is_some());
    let fix = match (foreign::advice(key), nearest) {
        (Some(advice), _) => format!("it is an option of Slurm or mpirun; {advice}"),
        (None, Some(name)) => format!("did you mean '{name}'?"),
        (None, None) => "keys are the long options of gpurun --help".into(),
    };
    Fault::usage(format!("{mistake}; {fix}"))
}
