//! The doctor's findings on Intel's driver, its mask and Level Zero.

use std::path::Path;

use super::cards;
use super::exposure::{device_count, keep};
use super::level_zero::{INSTALL, LOADER, LevelZero};
use super::mask::{Hierarchy, entries, has_old_driver, named, repair, value, visible};
use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note, Warning};
use crate::gpu::DeviceView;
use crate::gpu::device_files::render_file;
use crate::gpu::diagnosis::{
    DeviceAdvice, FrameworkBuild, denied_file, examine_devices, misread_mask, runtime_finding,
};
use crate::gpu::helper::Helper;
use crate::gpu::mask::{Mask, ZE, ZE_HIERARCHY};
use crate::sys::command::quote;
use crate::sys::loader;
use crate::units::counted;

/// The question that [`count_devices`] answers.
pub const COUNT: &str = "ze-count";

const ADVICE: DeviceAdvice = DeviceAdvice {
    module: "i915",
    container_options: "docker run --device /dev/dri, or apptainer exec without --contain",
    parts: "tiles",
};

/// The findings on what this process can use.
pub fn examine(helper: &Helper, view: DeviceView, mask: &Mask) -> Vec<Finding> {
    let mut findings = examine_devices(view, &ADVICE, cards::on_bus());
    if view.error().is_some() {
        return findings;
    }
    let denied = denied_file(cards::all().iter().map(|card| render_file(card.minor)));
    findings.extend(denied.map(|finding| Finding { severity: Warning, ..finding }));
    findings.extend(misspelt_hierarchy(view, mask));
    findings.extend(mask_finding(view, mask));
    let expected = device_count(&keep(view, mask, &[]));
    if loader::resolve(&helper.env, LOADER).is_none() {
        let finding =
            Fault.of("runtime-missing", "Level Zero is not found, so no program can use the GPUs");
        findings
            .push(finding.seen(format!("there is no {LOADER} on the search path")).fix(INSTALL));
        return findings;
    }
    if expected > 0 {
        let fix = if has_old_driver(view) && Hierarchy::of(view, mask) == Hierarchy::Flat {
            "unset ZE_FLAT_DEVICE_HIERARCHY  # the driver is too old to know it"
        } else {
            "see that Intel's compute runtime is installed and supports the GPU; sycl-ls says more"
        };
        findings.extend(runtime_finding(helper, COUNT, view.vendor, expected, fix));
    }
    if view.node.gpus.iter().all(|gpu| gpu.free.is_none()) {
        let finding = Note.of(
            "memory-unknown",
            "free memory is unknown, so --gpu-mem cannot count what other programs hold",
        );
        findings.push(finding.seen("Sysman is too old, or the kernel tells that only to root"));
    }
    findings
}

fn misspelt_hierarchy(view: DeviceView, mask: &Mask) -> Option<Finding> {
    let value = mask.get(ZE_HIERARCHY).filter(|value| Hierarchy::named(value).is_none())?;
    let title =
        format!("Level Zero ignores {ZE_HIERARCHY}, and uses {}", Hierarchy::of(view, mask).name());
    let finding = Warning.of("hierarchy-misspelt", title).seen(format!("it is {}", quote(value)));
    Some(
        finding.fix(format!("export {ZE_HIERARCHY}=FLAT  # or COMPOSITE or COMBINED, in capitals")),
    )
}

fn mask_finding(view: DeviceView, mask: &Mask) -> Option<Finding> {
    let (value, shown) = (value(mask)?, visible(view, mask).len());
    if let Some(repair) = repair(view, mask) {
        return Some(misread_mask(repair, shown));
    }
    let hierarchy = Hierarchy::of(view, mask);
    let all = entries(view, mask, hierarchy);
    let finding = if shown == 0 {
        Fault.of("mask-hides-all", format!("{ZE} hides every GPU"))
    } else {
        let mut entries = value.split_terminator(',');
        let lost = entries.find(|entry| named(&all, entry, hierarchy).is_empty())?;
        Warning.of(
            "mask-cut-short",
            format!("the entry {} of {ZE} names no GPU, so Level Zero skips it", quote(lost)),
        )
    };
    let (first, last) = (&all.first()?.1, &all.last()?.1);
    let evidence = format!(
        "it is {}, and under the hierarchy {} this process has {}, from {first} to {last}",
        quote(value),
        hierarchy.name(),
        counted(all.len(), "GPU")
    );
    Some(finding.seen(evidence).fix(format!("unset {ZE}")))
}

/// In a helper process: how many devices Level Zero shows, or why it does not start.
pub fn count_devices() -> Result<usize, String> {
    let devices = LevelZero::open()?.devices().map_err(|error| error.to_string())?;
    Ok(devices.len())
}

/// The command that installs a build of a framework for Intel's GPUs.
pub fn reinstall(python: &Path, build: &FrameworkBuild) -> String {
    let package = match build.module {
        "torch" => "torch --index-url https://download.pytorch.org/whl/xpu",
        "jax" => "intel-extension-for-openxla",
        _ => return "use it on a node with NVIDIA GPUs".into(),
    };
    format!("{} -m pip install --force-reinstall {package}", quote(python))
}
