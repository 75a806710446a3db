//! The choice of a vendor, and the GPUs that it leaves out.

use strum::VariantArray;

use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note, Warning};
use crate::gpu::{VENDOR_VARIABLE, stack};
use crate::node::Vendor;
use crate::units::counted;

/// The variable is wrong, as `message` says.
pub fn unknown(message: String) -> Finding {
    let finding = Fault.of("no-gpu", format!("{VENDOR_VARIABLE} names no vendor"));
    finding.seen(message).fix(format!("unset {VENDOR_VARIABLE}"))
}

/// `is_chosen` says whether the user has asked for the vendor that is `used`.
pub fn examine(used: Vendor, is_chosen: bool) -> Vec<Finding> {
    let others = Vendor::VARIANTS.iter().filter(|&&vendor| vendor != used);
    others.filter_map(|&vendor| about(vendor, is_chosen)).collect()
}

fn about(vendor: Vendor, is_chosen: bool) -> Option<Finding> {
    let (cards, files) = (stack(vendor).cards_on_bus(), stack(vendor).device_files());
    let fix = format!("gpurun doctor --vendor {}", vendor.option_value());
    if vendor.is_nvidia() && cards > 0 && !is_chosen {
        let finding = Warning
            .of("other-vendor", "the node has NVIDIA GPUs too, whose driver does not work here");
        return Some(
            finding.seen(format!("the PCI bus has {}", counted(cards, "NVIDIA GPU"))).fix(fix),
        );
    }
    // Intel's integrated graphics are not counted as a card.
    let is_here = !files.is_empty() && (cards > 0 || vendor == Vendor::Intel);
    let title = format!(
        "the node has a GPU of {vendor}, which only --vendor {} uses",
        vendor.option_value()
    );
    is_here.then(|| Note.of("other-vendor", title).fix(fix))
}
