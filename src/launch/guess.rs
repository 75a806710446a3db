//! The MPI of a command whose executable does not show one: a script, or Python.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::target::Target;
use crate::programs::{Language, Mentions, Workers, is_python, is_wrapper};
use crate::site::launcher::mpirun::Mpirun;
use crate::site::mpi::{Flavour, Guess, Mpi};
use crate::sys::command::quote;
use crate::sys::{Env, file_name, list_dir, read_value};

/// The first program in a command that is no wrapper, such as `time`.
fn wrapped_program(env: &Env, command: &[OsString]) -> Option<PathBuf> {
    let changes_lookup =
        |word: &str| word == "-C" || word.starts_with("--chdir") || word.contains("PATH=");
    let words = command.iter().take(32).take_while(|word| !changes_lookup(&word.to_string_lossy()));
    words.filter_map(|word| env.find_program(word)).find(|path| !is_wrapper(&file_name(path)))
}

/// The MPI of a whole command, which may be `time ./solver` or a script.
pub fn flavour_of(env: &Env, target: &Target) -> Flavour {
    let own = Flavour::of(env, target.program);
    if !matches!(own, Flavour::Unknown) {
        return own;
    }
    match wrapped_program(env, target.command).map(|program| Flavour::of(env, &program)) {
        Some(known @ Flavour::Known(_)) if !target.changes_paths => known,
        _ => {
            let command = Mentions::of(env, target.program, target.command);
            match Workers::of(target.command, &command) {
                Some(workers) if workers.is_torchrun() => Flavour::None,
                _ => guess(env, &command, target.changes_paths).map_or(own, Flavour::Guessed),
            }
        }
    }
}

/// With `changes_paths`, the ranks may find other programs and libraries than we do.
fn guess(env: &Env, command: &Mentions, changes_paths: bool) -> Option<Guess> {
    let programs: Vec<PathBuf> = command.executables().collect();
    let python = programs.iter().find(|program| is_python(program));
    let imports_mpi4py = command.main_script.as_ref().is_some_and(|script| {
        script.language == Language::Python && script.code.contains("mpi4py")
    });
    match python {
        Some(python) if imports_mpi4py => {
            from_python(env, python, !changes_paths).or_else(|| from_programs(env, &programs))
        }
        _ => from_programs(env, &programs).or_else(|| from_python(env, python?, false)),
    }
}

/// Whether the command is shell code that starts only programs without MPI, as `sh -c 'echo $A'`.
pub fn needs_no_mpi(env: &Env, command: &Mentions) -> bool {
    let has_none = |name: &String| {
        env.find_program(name).is_some_and(|path| matches!(Flavour::of(env, &path), Flavour::None))
    };
    let names = command.main_script.as_ref().and_then(|script| script.shell_commands());
    names.is_some_and(|names| names.iter().all(has_none))
}

/// The MPI of the first program with one that the command or its script names.
fn from_programs(env: &Env, programs: &[PathBuf]) -> Option<Guess> {
    programs.iter().find_map(|program| match Flavour::of(env, program) {
        Flavour::Known(mpi) => Some(Guess { mpi, basis: Some(quote(program)) }),
        _ => None,
    })
}

/// `is_sure` if the program is known to import this Python's mpi4py.
fn from_python(env: &Env, python: &Path, is_sure: bool) -> Option<Guess> {
    // Not the link's target, since a virtual environment's Python is a link to the system's.
    let python = std::path::absolute(python).ok()?;
    let (bin, prefix) = (python.parent()?, python.parent()?.parent()?);
    let modules = mpi4py_modules(env, &python, prefix);
    if let [module] = &modules[..]
        && let Some(mpi) = Mpi::of_file(env, module)
    {
        let basis = (!is_sure).then(|| format!("the mpi4py of {}", quote(&python)));
        return Some(Guess { mpi, basis });
    }
    // The system's mpirun says less than one that the user has put on PATH.
    if ["/usr", "/"].iter().any(|system| prefix == Path::new(system)) {
        return None;
    }
    let mpi = Mpi::named(Mpirun::in_folder(bin)?.implementation?, vec![bin.to_owned()]);
    // mpi4py's wheels have a module for each MPI, and take the one in their own environment.
    let basis =
        (modules.is_empty() || !is_sure).then(|| format!("the mpirun beside {}", quote(&python)));
    Some(Guess { mpi, basis })
}

/// The compiled modules of the mpi4py that a Python would import.
fn mpi4py_modules(env: &Env, python: &Path, prefix: &Path) -> Vec<PathBuf> {
    let real = python.canonicalize().unwrap_or_default();
    let venv = read_value(prefix.join("pyvenv.cfg"));
    let mut prefixes = Vec::from_iter(venv.is_some().then(|| prefix.to_owned()));
    if venv.is_none_or(|settings| settings.contains("include-system-site-packages = true")) {
        prefixes.extend(env.home().map(|home| home.join(".local")));
        let base = real.ancestors().nth(2).unwrap_or(prefix);
        prefixes.extend([base.join("local"), base.to_owned()]);
    }
    let version = file_name(&real);
    let packages = [
        format!("lib/{version}/site-packages"),
        format!("lib64/{version}/site-packages"),
        format!("lib/{version}/dist-packages"),
        "lib/python3/dist-packages".into(),
    ];
    let installed = prefixes.iter().flat_map(|prefix| packages.iter().map(|dir| prefix.join(dir)));
    let mut folders = env.search_path("PYTHONPATH").into_iter().chain(installed);
    let package = folders.find_map(|folder| Some(folder.join("mpi4py")).filter(|dir| dir.is_dir()));
    let is_module = |name: String| name.starts_with("MPI.") && name.ends_with(".so");
    package.into_iter().flat_map(list_dir).filter(|file| is_module(file_name(file))).collect()
}
