//! Refusing the shim on other vendors' GPUs.

use crate::fault::Fault;
use crate::node::Vendor;

/// Fails unless the GPUs are NVIDIA's. `asker` is the command, option or call that wants the shim.
pub fn require_nvidia(asker: &str, vendor: Vendor) -> Result<(), Fault> {
    if vendor.is_nvidia() {
        return Ok(());
    }
    Err(Fault::failed(format!(
        "{asker} repairs only NVIDIA's driver, and these GPUs are {vendor}'s; do without it, and see gpurun doctor if they do not work"
    )))
}
