//! The folder for the results. Earlier results are never replaced.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::fault::Fault;
use crate::sys::command::quote;
use crate::sys::{file_name, list_dir, reason};

/// The error for a folder that cannot take the results.
pub fn unusable_folder(path: &Path, cause: impl Display) -> Fault {
    Fault::usage(format!(
        "cannot keep the results in {}: {cause}; name another folder with --output",
        quote(path)
    ))
}

/// Makes the folder that `--output` names, or else the first free one of `STEM`, `STEM-2` and so on.
pub fn new_folder(named: Option<&Path>, stem: &str) -> Result<PathBuf, Fault> {
    if let Some(path) = named {
        std::fs::create_dir_all(path).map_err(|error| unusable_folder(path, reason(&error)))?;
        return if list_dir(path).is_empty() {
            Ok(path.to_owned())
        } else {
            Err(unusable_folder(path, "it is not empty"))
        };
    }
    let mut path = PathBuf::from(stem);
    for number in 2.. {
        match std::fs::create_dir(&path) {
            Ok(()) => break,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                path = format!("{stem}-{number}").into()
            }
            Err(error) => return Err(unusable_folder(&path, reason(&error))),
        }
    }
    Ok(path)
}

/// The folders that [`new_folder`] has named after `stem`.
pub fn default_folders(stem: &str) -> impl Iterator<Item = PathBuf> {
    let is_numbered = move |name: &String| match name.strip_prefix(stem) {
        Some("") => true,
        rest => rest.and_then(|rest| rest.strip_prefix('-')?.parse::<usize>().ok()).is_some(),
    };
    list_dir(".").into_iter().map(|path| file_name(&path)).filter(is_numbered).map(PathBuf::from)
}
