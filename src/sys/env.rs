//! The environment variables, read once.
//!
//! The command takes one snapshot when it starts, and the library one for each call. All other code
//! is handed that snapshot, so a unit test can give it any environment.

use std::ffi::{CStr, FromBytesWithNulError, OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::command::{Variable, is_executable};
use super::users::{self, uid};

/// A snapshot of the environment. It is cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Env(Arc<Block>);

/// The variables as `exec` takes them: each is `NAME=VALUE` and a zero byte. A cluster's shell has
/// hundreds, and every rank reads them all and passes them on, so they share one allocation.
#[derive(Debug, Default)]
struct Block {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

/// Where a variable lies in its block.
#[derive(Debug)]
struct Entry {
    name: Range<usize>,
    value: Range<usize>,
}

impl<'a> FromIterator<(&'a OsStr, &'a OsStr)> for Env {
    fn from_iter<I: IntoIterator<Item = (&'a OsStr, &'a OsStr)>>(variables: I) -> Env {
        let (mut bytes, mut entries) = (Vec::with_capacity(2048), Vec::with_capacity(48));
        for (name, value) in variables {
            let mut append = |text: &OsStr, ending: u8| {
                let start = bytes.len();
                bytes.extend_from_slice(text.as_bytes());
                bytes.push(ending);
                start..start + text.len()
            };
            entries.push(Entry { name: append(name, b'='), value: append(value, 0) });
        }
        Env(Arc::new(Block { bytes, entries }))
    }
}

/// The two sides of `NAME=VALUE`.
fn split_assignment(entry: &[u8]) -> Option<(&OsStr, &OsStr)> {
    let mut parts = entry.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    Some((parts.next()?, parts.next()?))
}

impl Env {
    /// The environment of this process.
    pub fn capture() -> Env {
        unsafe extern "C" {
            static mut environ: *const *const libc::c_char;
        }
        // SAFETY: it is null, or a list of C strings that ends with a null pointer. Whoever changes
        // it must see to it that no other thread reads it.
        unsafe {
            let list = environ;
            if list.is_null() {
                return Env::default();
            }
            let entries = (0..).map(|i| *list.add(i)).take_while(|entry| !entry.is_null());
            entries.filter_map(|entry| split_assignment(CStr::from_ptr(entry).to_bytes())).collect()
        }
    }

    /// An environment with just these variables.
    pub fn of(variables: &[(&str, &str)]) -> Env {
        variables.iter().map(|&(name, value)| (OsStr::new(name), OsStr::new(value))).collect()
    }

    /// The environment in a block of `NAME=VALUE`, each ended by a zero byte, as `/proc` has it.
    pub fn from_block(block: &[u8]) -> Env {
        block.split(|&byte| byte == 0).filter_map(split_assignment).collect()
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

    /// A snapshot with these changes, of which the last for each name counts.
    pub fn with(&self, changes: &[Variable]) -> Env {
        if changes.is_empty() {
            return self.clone();
        }
        let is_among = |name: &OsStr, changes: &[Variable]| {
            changes.iter().any(|(changed, _)| name == changed.as_str())
        };
        let kept = self.iter().filter(|(name, _)| !is_among(name, changes));
        let set = changes.iter().enumerate().filter_map(|(i, (name, value))| {
            let variable = (OsStr::new(name), value.as_deref()?);
            if is_among(variable.0, &changes[i + 1..]) { None } else { Some(variable) }
        });
        kept.chain(set).collect()
    }

    fn part(&self, range: &Range<usize>) -> &OsStr {
        OsStr::from_bytes(&self.0.bytes[range.clone()])
    }

    /// All the variables, each with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.entries.iter().map(|entry| (self.part(&entry.name), self.part(&entry.value)))
    }

    /// Each variable as `NAME=VALUE`. One that holds a zero byte is an error.
    pub fn assignments(&self) -> impl Iterator<Item = Result<&CStr, FromBytesWithNulError>> {
        let Block { bytes, entries } = &*self.0;
        entries.iter().map(|it| CStr::from_bytes_with_nul(&bytes[it.name.start..=it.value.end]))
    }

    /// A variable's value, even if that is empty or not text.
    pub fn raw(&self, name: &str) -> Option<&OsStr> {
        let is_it =
            |entry: &&Entry| entry.name.len() == name.len() && self.part(&entry.name) == name;
        self.0.entries.iter().find(is_it).map(|entry| self.part(&entry.value))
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
    fn a_snapshot_has_what_the_standard_library_reads() {
        #[allow(clippy::disallowed_methods, reason = "it is what the snapshot is compared with")]
        let path = std::env::var_os("PATH");
        assert_eq!(Env::capture().raw("PATH"), path.as_deref());
    }

    #[test]
    fn the_last_change_to_a_name_counts() {
        let set = |name: &str, value: &str| (name.to_owned(), Some(value.into()));
        let env = Env::from_block(b"A=1=2\0no assignment\0B=\xff\0C=\0D=4\0");
        let env = env.with(&[set("D", "5"), set("E", "6"), ("E".into(), None), set("D", "7")]);
        let assignments: Result<Vec<&CStr>, _> = env.assignments().collect();
        assert_eq!(assignments.unwrap(), [c"A=1=2", c"B=\xff", c"C=", c"D=7"]);
        assert_eq!(env.text("A"), Some("1=2"));
        assert!(env.with(&[set("F", "a\0b")]).assignments().any(|it| it.is_err()));
    }

    #[test]
    fn programs_are_found_on_the_snapshots_path() {
        assert_eq!(Env::of(&[("PATH", "/absent:/bin")]).find_program("sh"), Some("/bin/sh".into()));
        assert_eq!(Env::of(&[("PATH", "/absent")]).find_program("sh"), None);
    }
}
