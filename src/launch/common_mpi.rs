//! The one MPI that all of a job's components must speak.

use super::guess::flavour_of;
use super::target::Target;
use crate::fault::Fault;
use crate::site::mpi::{Flavour, Guess};
use crate::sys::Env;
use crate::sys::command::quote;

pub struct CommonMpi<'a> {
    pub flavour: Flavour,
    /// The component that it is best known from.
    pub target: &'a Target<'a>,
    /// About components that may not join the others.
    pub warnings: Vec<String>,
}

/// Whether it was read from the library that the program loads.
fn is_certain(flavour: &Flavour) -> bool {
    matches!(flavour, Flavour::Known(_) | Flavour::Guessed(Guess { basis: None, .. }))
}

impl<'a> CommonMpi<'a> {
    pub fn of(env: &Env, targets: &'a [Target<'a>]) -> Result<CommonMpi<'a>, Fault> {
        let mut flavours = Vec::new();
        for target in targets {
            flavours.push((Flavour::as_said(target.mpi, || flavour_of(env, target))?, target));
        }
        flavours.sort_by_key(|(flavour, _)| match flavour {
            Flavour::Known(_) => 0,
            Flavour::Guessed(_) if is_certain(flavour) => 1,
            Flavour::Guessed(_) => 2,
            Flavour::Unknown => 3,
            Flavour::None => 4,
        });
        let (flavour, target) = flavours.remove(0);
        let mut warnings = Vec::new();
        for (other_flavour, other) in &flavours {
            let Some(mpi) = flavour.mpi() else { break };
            let (name, other_name) = (quote(target.program), quote(other.program));
            match other_flavour.mpi() {
                Some(other_mpi) if other_mpi.family() != mpi.family() => {
                    let uses = if is_certain(other_flavour) { "uses" } else { "seems to use" };
                    let clash = format!(
                        "{name} uses {} and {other_name} {uses} {}, which cannot form one job; build both with one MPI",
                        mpi.implementation, other_mpi.implementation
                    );
                    if is_certain(other_flavour) {
                        return Err(Fault::failed(clash));
                    }
                    warnings.push(clash);
                }
                None if matches!(other_flavour, Flavour::None) => warnings.push(format!(
                    "{other_name} has no MPI, so {name} may wait for it in MPI_Init for ever; start it separately"
                )),
                _ => {}
            }
        }
        Ok(CommonMpi { flavour, target, warnings })
    }
}
