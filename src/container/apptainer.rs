//! Apptainer and Singularity. They take a container's variables and mounts from variables of their
//! own, so a placement can reach the container without a change to the user's command.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::apptainer_options::{COMMANDS, is_contained, may_skip_expansion};
use crate::gpu::nvidia::mps;
use crate::gpu::nvidia::shim::Shim;
use crate::programs::Mentions;
use crate::protocol::RankPlacement;
use crate::sys::command::{Variable, quote};
use crate::sys::{Env, file_name, list_dir};

/// Set only in a container that gpurun has placed, where a process cannot see its own ancestors' variables.
pub const PLACED_OUTSIDE: &str = "GPURUN_PLACED_OUTSIDE";

/// Apptainer reads both, and takes the first where they differ. Singularity reads the second.
const PREFIXES: [&str; 2] = ["APPTAINER", "SINGULARITY"];
/// Variables that hold the host's folders, or that a container may not be given.
const HOSTS_OWN: [&str; 3] = ["PATH", LIBRARY_PATH, "HOME"];
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// Where the container finds the shim's libraries.
const SHIM_FOLDER: &str = "/.gpurun-shim";

/// What a command says about Apptainer.
pub struct Apptainer<'a> {
    env: &'a Env,
    command: &'a Mentions,
    /// The prefixes that the command's runtime may read; none if it names no such runtime.
    prefixes: &'static [&'static str],
}

/// What takes a placement into a container.
#[derive(Default)]
pub struct Passage {
    /// Changes to the runtime's environment.
    pub variables: Vec<Variable>,
    /// What could not be passed on.
    pub warnings: Vec<String>,
}

impl<'a> Apptainer<'a> {
    /// `singularity` may be either program, and so may what an image starts when it is run by its name.
    pub fn new(env: &'a Env, command: &'a Mentions) -> Apptainer<'a> {
        let names = || command.names();
        let prefixes = if names().any(|name| name == COMMANDS[0]) {
            &PREFIXES[..1]
        } else if names().any(|name| name == COMMANDS[1] || name.ends_with(".sif")) {
            &PREFIXES[..]
        } else {
            &[]
        };
        Apptainer { env, command, prefixes }
    }

    /// Whether the command is seen to start a container.
    pub fn is_named(&self) -> bool {
        !self.prefixes.is_empty()
    }

    /// Whether a container may start at all, so that there is something to pass on.
    pub fn may_run(&self, changes: &[Variable]) -> bool {
        let inherited = self.env.iter().map(|(name, _)| name.as_bytes());
        let mut names = inherited.chain(changes.iter().map(|(name, _)| name.as_bytes()));
        let is_runtimes =
            |name: &[u8]| PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
        self.is_named() || names.any(is_runtimes)
    }

    /// The value that the user has given a variable for containers alone.
    pub fn users_value(&self, name: &str) -> Option<&'a str> {
        PREFIXES.iter().find_map(|prefix| self.env.text(&[prefix, "ENV_", name].concat()))
    }

    /// Passes `changes` on. Where the command names no runtime, one may still hide in a script, so
    /// the values that were meant for it are kept from going stale.
    #[cold]
    pub fn passage(&self, changes: &[Variable], placement: &RankPlacement) -> Passage {
        let mut passage = Passage::default();
        for (name, value) in changes.iter().filter(|(name, _)| !HOSTS_OWN.contains(&name.as_str()))
        {
            let is_runtimes = PREFIXES.iter().any(|prefix| name.starts_with(prefix));
            match value.as_deref().map(|value| self.as_text(value)) {
                _ if is_runtimes => {}
                Some(None) if self.command.words().any(|word| word.starts_with(&format!("{name}="))) => {}
                Some(None) => passage.warnings.push(format!(
                    "{name} holds a $, ` or \\, so it will not reach a container that clears its environment; give it with --env"
                )),
                value => passage.variables.extend(self.setting(&format!("ENV_{name}"), value.flatten())),
            }
        }
        if !self.is_named() {
            return Passage { warnings: Vec::new(), ..passage };
        }
        passage.variables.extend(self.setting(&format!("ENV_{PLACED_OUTSIDE}"), Some("1".into())));
        let mut mounts = Vec::new();
        if let Some(client) = &placement.mps {
            let folder = client.folder.clone().unwrap_or_else(|| mps::folder_of(self.env));
            let name = format!("ENV_{}", mps::PIPE_VARIABLE);
            if client.folder.is_none() {
                passage.variables.extend(self.setting(&name, self.as_text(folder.as_ref())));
            }
            mounts.extend(self.mps_mounts(folder));
        }
        if let Some(shim) = &placement.shim {
            mounts.extend(shim_mounts(shim));
            self.add_shim_to_path(&mut passage);
        }
        self.add_mounts(mounts, &mut passage);
        passage
    }

    /// One of the runtime's variables under each prefix that it may read, and each that is set already.
    fn setting(&self, suffix: &str, value: Option<OsString>) -> Vec<Variable> {
        let names = PREFIXES.iter().map(|prefix| (prefix, format!("{prefix}{suffix}")));
        names
            .filter(|(prefix, name)| self.prefixes.contains(prefix) || self.env.raw(name).is_some())
            .map(|(_, name)| (name, value.clone()))
            .collect()
    }

    /// The user's value of one of the runtime's variables.
    fn inherited(&self, suffix: &str) -> Option<&Path> {
        PREFIXES.iter().find_map(|prefix| self.env.path(&format!("{prefix}{suffix}")))
    }

    /// Whether a shell is sure to expand the values.
    fn expands(&self) -> bool {
        let has_option = may_skip_expansion(self.command);
        !has_option && self.inherited("_NO_EVAL").or(self.inherited("_COMPAT")).is_none()
    }

    /// A value in the form that reaches the container unchanged; `None` if no form is sure to.
    /// Apptainer's shell loses some backslashes however they are escaped.
    fn as_text(&self, value: &OsStr) -> Option<OsString> {
        let mut escaped = Vec::new();
        for &byte in value.as_bytes() {
            match byte {
                b'$' | b'`' if self.expands() => escaped.extend([b'\\', byte]),
                b'$' | b'`' | b'\\' => return None,
                _ => escaped.push(byte),
            }
        }
        Some(OsString::from_vec(escaped))
    }

    /// A client needs the daemon's folder, and shares memory with the server in `/dev/shm`. A
    /// container has the host's `/dev` and `/tmp` unless it is contained, and then it can be given
    /// `/dev/shm` only with the rest of `/dev`.
    fn mps_mounts(&self, folder: PathBuf) -> Vec<Mount> {
        let is_on = |suffix: &&str| {
            self.inherited(suffix).is_some_and(|value| matches!(value.to_str(), Some("1" | "true")))
        };
        let is_contained =
            is_contained(self.command) || ["_CONTAIN", "_CONTAINALL", "_COMPAT"].iter().any(is_on);
        let mut mounts = Vec::new();
        if is_contained {
            mounts.push(Mount::in_place("/dev".into()));
        }
        let is_there = folder.starts_with("/dev") || (folder.starts_with("/tmp") && !is_contained);
        if !is_there {
            mounts.push(Mount::in_place(folder));
        }
        mounts
    }

    /// `--nv` takes the system's libraries whatever the host's search path says, so the shim has to come before them.
    fn add_shim_to_path(&self, passage: &mut Passage) {
        let suffix = format!("ENV_{LIBRARY_PATH}");
        let mut path = OsString::from(SHIM_FOLDER);
        if let Some(users) = self.inherited(&suffix) {
            path.extend([":".as_ref(), users.as_os_str()]);
        } else if self.expands() {
            path.push("${LD_LIBRARY_PATH:+:}${LD_LIBRARY_PATH}");
        } else {
            passage.warnings.push(format!(
                "the driver's repair replaces the image's {LIBRARY_PATH}; \
                 if the image needs one, put it in {}{suffix}",
                self.prefixes[0]
            ));
        }
        passage.variables.extend(self.setting(&suffix, Some(path)));
    }

    fn add_mounts(&self, mounts: Vec<Mount>, passage: &mut Passage) {
        if mounts.is_empty() {
            return;
        }
        let mut list =
            Vec::from_iter(self.inherited("_BIND").map(|users| users.as_os_str().to_owned()));
        for Mount { source, target } in mounts {
            if source.as_os_str().as_bytes().iter().any(|byte| b",:\\".contains(byte)) {
                let folder = quote(source.parent().unwrap_or(&source));
                let warning =
                    format!("a container cannot mount a name with , or : in it; move {folder}");
                passage.warnings.push(warning);
                continue;
            }
            list.push([source, target].map(OsString::from).join(":".as_ref()));
        }
        passage.warnings.dedup();
        passage.variables.extend(self.setting("_BIND", Some(list.join(",".as_ref()))));
    }
}

/// A file or folder of the host, and its place in the container.
struct Mount {
    source: PathBuf,
    target: PathBuf,
}

impl Mount {
    fn in_place(path: PathBuf) -> Mount {
        Mount { source: path.clone(), target: path }
    }
}

/// The shim holds links, which lead nowhere in a container, so each library is mounted under its link's name.
fn shim_mounts(shim: &Shim) -> Vec<Mount> {
    let mount = |link: PathBuf| {
        let source = link.canonicalize().ok().filter(|source| source.is_file())?;
        Some(Mount { source, target: Path::new(SHIM_FOLDER).join(file_name(&link)) })
    };
    list_dir(shim.folder()).into_iter().filter(|path| path.is_symlink()).filter_map(mount).collect()
}
