//! Which MPI a program speaks, as far as its executable or `--mpi` tells.

use std::path::Path;

use super::library::MpiFamily;
use super::linked::Mpi;
use super::table::by_choice;
use crate::fault::Fault;
use crate::options::MpiChoice;
use crate::sys::Env;
use crate::sys::elf::Linking;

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

/// An MPI that a command probably uses. It chooses the launcher, and never refuses a job.
#[derive(Clone, Debug)]
pub struct Guess {
    pub mpi: Mpi,
    /// What it rests on; `None` if it was read from the library that the program would load.
    pub basis: Option<String>,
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

    /// What `--mpi` says, with whatever `read` can add to that.
    pub fn as_said(
        said: Option<MpiChoice>,
        read: impl FnOnce() -> Flavour,
    ) -> Result<Flavour, Fault> {
        let Some(said) = said else { return Ok(read()) };
        let Some(named) = by_choice(said) else { return Ok(Flavour::None) };
        match read() {
            Flavour::Known(mpi) if mpi.family() != named.family => Err(Fault::usage(format!(
                "--mpi names {named}, but the program links {}; drop the option",
                mpi.implementation
            ))),
            Flavour::Known(mpi) => Ok(Flavour::Known(mpi)),
            Flavour::Guessed(Guess { mpi, .. })
                if mpi.implementation == named
                    || (said == MpiChoice::Mpich && mpi.family() == MpiFamily::Mpich) =>
            {
                Ok(Flavour::Known(mpi))
            }
            _ => Ok(Flavour::Known(Mpi::named(named, Vec::new()))),
        }
    }
}
