//! The record of a placement that a program inherits, for a nested gpurun or the library to read.

use super::placement::RankPlacement;
use crate::sys::Env;
use crate::sys::process::ProcessId;

/// Holds the placement, with the rank and launch that it was made for.
pub const PLACED_VARIABLE: &str = "GPURUN_PLACED";

/// The placement that an outer gpurun has made, for this rank or for one that has started it.
pub struct OuterPlacement {
    /// The token of the rank that it was made for.
    pub owner: String,
    /// What that rank was given.
    pub placement: RankPlacement,
}

impl OuterPlacement {
    /// `None` also if the mask has been changed since.
    pub fn read(env: &Env) -> Option<OuterPlacement> {
        let (owner, placement): (String, RankPlacement) =
            serde_json::from_str(env.text(PLACED_VARIABLE)?).ok()?;
        placement.exposure.is_in_force(env).then_some(OuterPlacement { owner, placement })
    }
}

/// The token of a process that has no launcher.
pub fn lone_token(process: ProcessId) -> String {
    format!("{process}/0")
}
