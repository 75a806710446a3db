//! The record of a placement that a program inherits, for a nested gpurun or the library to read.

use super::placement::RankPlacement;
use crate::gpu::Mask;
use crate::site::scheduler;
use crate::sys::Env;
use crate::sys::command::Variable;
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
        OuterPlacement::as_made(env).filter(|outer| outer.placement.exposure.is_in_force(env))
    }

    /// Whatever has become of the mask.
    fn as_made(env: &Env) -> Option<OuterPlacement> {
        let (owner, placement) = serde_json::from_str(env.text(PLACED_VARIABLE)?).ok()?;
        Some(OuterPlacement { owner, placement })
    }
}

/// The token of a process that has no launcher.
pub fn lone_token(process: ProcessId) -> String {
    format!("{process}/0")
}

/// A process's mask, with what is known of who wrote it. Only AMD's and Intel's are ever repaired.
pub fn inherited_mask(env: &Env) -> Mask {
    let mut mask = Mask::of(env);
    if !mask.others.is_empty() {
        mask.others.granted =
            scheduler::grant(env).map(|grant| grant.gpu_numbers()).unwrap_or_default();
    }
    let text = |(name, value): Variable| Some((name, value?.into_string().ok()?));
    mask.others.outer = OuterPlacement::as_made(env)
        .map(|outer| outer.placement.exposure)
        .filter(|exposure| !exposure.vendor.is_nvidia())
        .map(|exposure| exposure.variables().into_iter().filter_map(text).collect());
    mask
}
