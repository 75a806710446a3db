//! The environment variables, read once.
//!
//! The command takes one snapshot when it starts, and the library one for each call. All other code
//! is handed that snapshot, so a unit test can give it any environment.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::command::{Variable, is_executable};
use super::users::{self, uid};

/// A snapshot of the environment. It is cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Env(Arc<[(OsString, OsString)]>);

impl Env {
    /// The environment of this process.
    #[allow(clippy::disallowed_methods, reason = "this is the one place that reads it")]
    pub fn capture() -> Env {
        Env(std::env::vars_os().collect())
    }

    /// An environment with just these variables.
    pub fn of(variables: &[(&str, &str)]) -> Env {
        Env(variables.iter().map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// The environment in a block of `NAME=VALUE`, each ended by a zero byte, as `/proc` has it.
    pub fn from_block(block: &[u8]) -> Env {
        let variable = |entry: &[u8]| {
            let mut parts = entry.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            Some((parts.next()?.into(), parts.next()?.into()))
        };
        Env(block.split(|&byte| byte == 0).filter_map(variable).collect())
    }

    /// Changes the process's own environment, which its children and the driver's libraries read
    /// too, and this snapshot with it.
    ///
    /// # Safety
    /// The process must have no other thread.
    pub unsafe fn apply(&mut self, changes: &[Variable]) {
        for (name, value) in changes {
            // SAFETY: the caller vouches that no other thread reads the environment.
            unsafe {
                match value {
                    Some(value) => std::env::set_var(name, value),
                    None => std::env::remove_var(name),
                }
            }
        }
        if !changes.is_empty() {
            *self = Env::capture();
        }
    }

    /// A snapshot with these changes.
    pub fn with(&self, changes: &[Variable]) -> Env {
        if changes.is_empty() {
            return self.clone();
        }
        let mut variables = self.0.to_vec();
        for (name, value) in changes {
            variables.retain(|(old, _)| old != name.as_str());
            variables.extend(value.clone().map(|value| (name.into(), value)));
        }
        Env(variables.into())
    }

    /// All the variables, each with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    /// A variable's value, even if that is empty or not text.
    pub fn raw(&self, name: &str) -> Option<&OsStr> {
        self.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    /// A variable that is set to some text.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.raw(name)?.to_str().filter(|text| !text.is_empty())
    }

    /// Whether a variable is set to some text.
    pub fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    /// A variable that holds a count.
    pub fn number(&self, name: &str) -> Option<usize> {
        self.text(name)?.trim().parse().ok()
    }

    /// A variable that holds a path.
    pub fn path(&self, name: &str) -> Option<&Path> {
        self.raw(name).filter(|value| !value.is_empty()).map(Path::new)
    }

    /// The user's home folder.
    pub fn home(&self) -> Option<PathBuf> {
        self.path("HOME").map(Path::to_owned).or_else(|| users::home_of(&users::user_name(uid())))
    }

    /// A path with its leading `~` or `~USER` replaced by the home folder, as a shell does.
    pub fn expand_home(&self, path: OsString) -> OsString {
        let mut parts = Path::new(&path).iter();
        let home = match parts.next().and_then(|first| first.to_str()?.strip_prefix('~')) {
            Some("") => self.home(),
            Some(user) => users::home_of(user),
            None => None,
        };
        home.map(|home| home.join(parts.as_path()).into()).unwrap_or(path)
    }

    /// The folders of a search path such as `PATH`. An empty entry is the working folder.
    pub fn search_path(&self, name: &str) -> Vec<PathBuf> {
        let folders = self.path(name).into_iter().flat_map(std::env::split_paths);
        folders.map(|dir| if dir.as_os_str().is_empty() { ".".into() } else { dir }).collect()
    }

    /// The value of a search path with `folder` put first.
    pub fn prepended(&self, name: &str, folder: &Path) -> OsString {
        let mut value = OsString::from(folder);
        if let Some(rest) = self.path(name) {
            value.push(":");
            value.push(rest);
        }
        value
    }

    /// Every executable called `name` on `PATH`, in order.
    pub fn find_programs<N: AsRef<OsStr>>(
        &self,
        name: N,
    ) -> impl Iterator<Item = PathBuf> + use<N> {
        let mut folders = self.search_path("PATH");
        if folders.is_empty() {
            folders = vec!["/usr/bin".into(), "/bin".into()];
        }
        let files = folders.into_iter().map(move |folder| folder.join(name.as_ref()));
        files.filter(|file| is_executable(file))
    }

    /// The executable that a shell would run for `name`.
    pub fn find_program(&self, name: impl AsRef<OsStr>) -> Option<PathBuf> {
        let name = name.as_ref();
        if name.as_bytes().contains(&b'/') {
            Some(PathBuf::from(name)).filter(|path| is_executable(path))
        } else {
            self.find_programs(name).next()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_variable_counts_as_unset_unless_it_is_read_raw() {
        let env = Env::of(&[("EMPTY", ""), ("COUNT", " 4 ")]);
        assert_eq!((env.text("EMPTY"), env.raw("EMPTY")), (None, Some("".as_ref())));
        assert_eq!(env.number("COUNT"), Some(4));
    }

    #[test]
    fn programs_are_found_on_the_snapshots_path() {
        assert_eq!(Env::of(&[("PATH", "/absent:/bin")]).find_program("sh"), Some("/bin/sh".into()));
        assert_eq!(Env::of(&[("PATH", "/absent")]).find_program("sh"), None);
    }
}
