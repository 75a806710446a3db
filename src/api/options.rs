//! The options that a caller of the library has given. They are read by the command's own code.

use crate::fault::Fault;
use crate::options::{Arity, OptionGroup, OptionSpec, Settings, library_options};
use crate::plan::GpusPerRank;

/// In `ignored`, this stands for every option.
pub const ALL: &str = "all";

/// The option that the library calls `gpus`.
pub const GPUS: &str = "gpus-per-rank";

#[derive(Clone, Debug, Default)]
pub struct CallOptions {
    /// Each option's name, and its value if it takes one.
    pub given: Vec<(String, Option<String>)>,
    /// The options that are not to be taken from configuration files.
    pub ignored: Vec<String>,
    /// The value of `gpus`. Unlike [`GPUS`] in `given`, it also counts within an earlier placement.
    pub gpus: Option<String>,
    /// Whether to leave the process only its own GPUs.
    pub sets_mask: bool,
}

impl CallOptions {
    /// `settings`, with these options in place of its own.
    pub fn over(&self, mut settings: Settings) -> Result<Settings, Fault> {
        for name in self.ignored.iter().filter(|name| *name != ALL) {
            library_option(name)?;
        }
        let gpus = self.gpus.clone().map(|count| (GPUS.to_owned(), Some(count)));
        for (name, value) in self.given.iter().chain(&gpus) {
            if library_option(name)?.arity == Arity::Switch
                && let Some(value) = value
            {
                return Err(Fault::usage(format!(
                    "--{name} takes no value, so not '{value}'; use the method of that name"
                )));
            }
            let value = value.as_deref().unwrap_or_default();
            if let Some(Err(fix)) = settings.set(name, value.as_ref()) {
                return Err(Fault::usage(format!("invalid value '{value}' for '--{name}': {fix}")));
            }
        }
        Ok(settings)
    }

    /// The number that `gpus` asks for, unless that is all there are. `settings` are these options.
    pub fn gpu_count(&self, settings: &Settings) -> Option<usize> {
        match settings.gpus_per_rank {
            Some(GpusPerRank::Exactly(count)) if self.gpus.is_some() => Some(count),
            _ => None,
        }
    }

    /// These options, and those of `earlier` that they say nothing about.
    pub fn with_defaults(&self, earlier: &CallOptions) -> CallOptions {
        let mut options = self.clone();
        options
            .given
            .extend(earlier.given.iter().filter(|(name, _)| !self.overrides(name)).cloned());
        options.ignored.extend(earlier.ignored.iter().cloned());
        options
    }

    pub fn gives_any(&self, names: &[&str]) -> bool {
        self.given.iter().any(|(given, _)| names.contains(&given.as_str()))
            || (self.gpus.is_some() && names.contains(&GPUS))
    }

    pub fn ignores(&self, name: &str) -> bool {
        self.ignored.iter().any(|ignored| ignored == name)
    }

    /// Whether a file's value of an option gives way to the caller. A file's exact map would
    /// contradict the caller's own choice of GPUs or cores.
    pub fn overrides(&self, name: &str) -> bool {
        let is_contradicted = match name {
            "map-gpu" => self.gives_any(&["gpu-ids", GPUS]),
            "map-cpu" => self.gives_any(&["cores", "bind"]),
            _ => false,
        };
        self.gives_any(&[name]) || is_contradicted || self.ignores(name)
    }
}

fn library_option(name: &str) -> Result<&'static OptionSpec, Fault> {
    library_options().find(|spec| spec.name == name).ok_or_else(|| {
        let known: Vec<&str> = library_options().map(|spec| spec.name).collect();
        Fault::usage(format!(
            "'{name}' is not an option of the library, which has {}",
            known.join(", ")
        ))
    })
}
