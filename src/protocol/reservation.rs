//! What a rank is told that comes after the others have been placed.

use serde::{Deserialize, Serialize};

use super::placement::RankPlacement;
use crate::options::Settings;
use crate::sys::sidecar::SidecarAddress;

/// The place that was kept for a late rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    /// What the plan gave it, if it could be planned for.
    pub placement: Option<RankPlacement>,
    /// The job's sidecars, each with the device view that it serves.
    #[serde(rename = "companions")]
    pub sidecars: Vec<(String, SidecarAddress)>,
    /// The options that the plan was made with.
    pub settings: Settings,
    /// The PID namespace in which the sidecars look for ranks.
    pub namespace: u64,
}
