//! Which MPI a program speaks, and whether a launcher can make one world of its ranks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Target;
use super::guess::{Guess, guess};
use crate::fault::Fault;
use crate::options::MpiChoice;
use crate::programs::Mentions;
use crate::site::Job;
use crate::site::launcher::mpirun::Mpirun;
use crate::site::launcher::srun;
use crate::site::mpi::{Family, Mpi};
use crate::sys::command::quote;
use crate::sys::elf::Linking;
use crate::sys::process::Process;
use crate::sys::{Env, file_name};

/// What is known of a program's MPI.
#[derive(Clone, Debug)]
pub enum Flavour {
    /// It has none.
    None,
    /// It may load or start anything, as an interpreter or a container command does.
    Unknown,
    /// The same, but there are signs of this one.
    Guessed(Guess),
    /// It has this one.
    Known(Mpi),
}

/// Commands that run the program after them, from the same folder and the same files.
const WRAPPERS: &str = "env time timeout nice nohup stdbuf taskset numactl hwloc-bind perf gdb \
    valgrind strace nsys ncu compute-sanitizer";

/// The first program in a command that is none of those.
fn wrapped_program(env: &Env, command: &[OsString]) -> Option<PathBuf> {
    let changes_lookup =
        |word: &str| word == "-C" || word.starts_with("--chdir") || word.contains("PATH=");
    let words = command.iter().take(32).take_while(|word| !changes_lookup(&word.to_string_lossy()));
    let is_wrapper =
        |path: &PathBuf| WRAPPERS.split_whitespace().any(|name| name == file_name(path));
    words.filter_map(|word| env.find_program(word)).find(|path| !is_wrapper(path))
}

fn is_basic(soname: &str) -> bool {
    let basic = [
        "libc",
        "libm",
        "libdl",
        "librt",
        "libpthread",
        "libgcc_s",
        "libstdc++",
        "libgfortran",
        "libquadmath",
        "libgomp",
    ];
    soname.starts_with("ld-linux")
        || soname.split_once(".so").is_some_and(|(stem, _)| basic.contains(&stem))
}

impl Flavour {
    /// Reads it from an executable and the libraries that it loads.
    pub fn of(env: &Env, program: &Path) -> Flavour {
        let Some(linking) = Linking::read(program).filter(|linking| linking.loader.is_some())
        else {
            return Flavour::Unknown;
        };
        if linking.needed.iter().all(|name| is_basic(name)) {
            return if linking.runs_other_code() { Flavour::Unknown } else { Flavour::None };
        }
        Mpi::linked(&linking.libraries(env, program)).map_or(Flavour::Unknown, Flavour::Known)
    }

    /// The MPI that it has or probably has.
    pub fn mpi(&self) -> Option<&Mpi> {
        match self {
            Flavour::Known(mpi) | Flavour::Guessed(Guess { mpi, .. }) => Some(mpi),
            Flavour::None | Flavour::Unknown => None,
        }
    }

    /// The flavour of a whole command, which may be `time ./solver` or a script.
    pub fn of_command(env: &Env, target: &Target) -> Flavour {
        let own = Flavour::of(env, target.program);
        if !matches!(own, Flavour::Unknown) {
            return own;
        }
        match wrapped_program(env, target.command).map(|program| Flavour::of(env, &program)) {
            Some(known @ Flavour::Known(_)) if !target.changes_paths => known,
            _ => {
                let command = Mentions::of(env, target.program, target.command);
                guess(env, &command, target.changes_paths).map_or(own, Flavour::Guessed)
            }
        }
    }

    /// What `--mpi` says, with whatever `read` can add to that.
    pub fn as_said(
        said: Option<MpiChoice>,
        read: impl FnOnce() -> Flavour,
    ) -> Result<Flavour, Fault> {
        let Some(said) = said else { return Ok(read()) };
        let Some(named) = said.implementation() else { return Ok(Flavour::None) };
        match read() {
            Flavour::Known(mpi) if mpi.family() != named.family() => Err(Fault::usage(format!(
                "--mpi names {named}, but the program links {}; drop the option",
                mpi.implementation
            ))),
            Flavour::Known(mpi) => Ok(Flavour::Known(mpi)),
            Flavour::Guessed(Guess { mpi, .. })
                if mpi.implementation == named
                    || (said == MpiChoice::Mpich && mpi.family() == Family::Mpich) =>
            {
                Ok(Flavour::Known(mpi))
            }
            _ => Ok(Flavour::Known(Mpi::named(named, Vec::new()))),
        }
    }
}

/// Refuses ranks that would certainly each start a world of their own, or fail in `MPI_Init`.
pub fn check_one_world(job: &Job, program: &Path, said: Option<MpiChoice>) -> Result<(), Fault> {
    let env = &job.env;
    let Some(launcher) = job.identity.launcher else { return Ok(()) };
    let flavour = Flavour::as_said(said, || Flavour::of(env, program))?;
    let Flavour::Known(mpi) = &flavour else { return Ok(()) };
    let process = job.identity.launcher_pid.and_then(Process::read);
    if (launcher.serves)(&job.env, mpi, process.as_ref()) {
        return Ok(());
    }
    let size = job.identity.size;
    let right = match (launcher, Mpirun::find(env, &flavour)) {
        _ if *launcher == srun::LAUNCHER => format!("srun --mpi={}", srun::plugin(mpi.family())),
        (_, Some(mpirun)) => quote(&mpirun.path),
        (_, None) => format!("the mpirun of {}", mpi.implementation),
    };
    let version = if crate::site::launcher::open_mpi::is_too_new_for(mpi, process.as_ref()) {
        " 4 or older"
    } else {
        ""
    };
    Err(Fault::failed(format!(
        "{} uses {}{version}, which this launcher does not speak, so its {size} ranks would not form one job; \
         use {right} or gpurun -n {size} (--mpi none runs them separately)",
        quote(program),
        mpi.implementation
    )))
}
