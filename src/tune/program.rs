//! The program of a sweep, which its author may rebuild or edit while the sweep runs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::runs::FileVersion;
use crate::sys::command::is_executable;

/// An argument that ends so is a script. Other files among the arguments may be the program's output.
const SCRIPT_ENDINGS: [&str; 5] = ["py", "sh", "jl", "R", "pl"];

/// The executable, and the scripts among its arguments, as they were at one moment.
#[derive(Clone, Default, PartialEq)]
pub struct TunedFiles(Vec<TunedFile>);

#[derive(Clone, PartialEq)]
struct TunedFile {
    path: PathBuf,
    is_script: bool,
    /// `None` while it is missing, or a linker has not finished it.
    version: Option<FileVersion>,
}

impl TunedFile {
    fn now(path: &Path, is_script: bool) -> TunedFile {
        let version = if is_script || is_executable(path) { FileVersion::of(path) } else { None };
        TunedFile { path: path.to_owned(), is_script, version }
    }
}

impl TunedFiles {
    pub fn new(executable: &Path, arguments: &[OsString]) -> TunedFiles {
        let is_script = |path: &&Path| {
            path.extension().is_some_and(|end| SCRIPT_ENDINGS.iter().any(|known| end == *known))
                && path.is_file()
        };
        let scripts = arguments.iter().map(Path::new).filter(is_script);
        let mut files = vec![TunedFile::now(executable, false)];
        files.extend(scripts.map(|path| TunedFile::now(path, true)));
        TunedFiles(files)
    }

    /// The same files as they are now.
    pub fn now(&self) -> TunedFiles {
        let look = |file: &TunedFile| TunedFile::now(&file.path, file.is_script);
        TunedFiles(self.0.iter().map(look).collect())
    }

    /// The first file that cannot be run.
    pub fn missing(&self) -> Option<&Path> {
        self.0.iter().find(|file| file.version.is_none()).map(|file| file.path.as_path())
    }

    /// The first file that differs from what it was `earlier`.
    pub fn changed_since(&self, earlier: &TunedFiles) -> Option<&Path> {
        let (file, _) = self.0.iter().zip(&earlier.0).find(|(now, then)| now != then)?;
        Some(&file.path)
    }
}
