//! What the leader asks of a proxy: a follower that sees other GPUs than the leader does.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::gpu::Purpose;
use crate::options::Settings;
use crate::sys::sidecar::{SidecarAddress, SidecarSpec};
use crate::sys::socket::IO_TIMEOUT;

/// Work that only a process in that device view can do.
#[derive(Serialize, Deserialize)]
pub enum ViewRequest {
    /// Scan the GPUs. The answer is a `GpuScan`.
    ReadGpus {
        /// Whether some rank's mask depends on the runtime's default order of the GPUs.
        need_order: bool,
        #[serde(default)]
        purpose: Purpose,
    },
    /// Start a sidecar. The answer is a [`SidecarReply`].
    Start(SidecarSpec),
}

/// The sidecar's address, or the message that says why it did not start.
pub type SidecarReply = Result<SidecarAddress, String>;

/// How long a scan may take: a repair can ask the driver several times, and unpack a package.
pub fn scan_time_limit(settings: &Settings) -> Duration {
    settings.driver_timeout() * 8 + IO_TIMEOUT * 3
}
