//! The GPUs that a driver lists or fails to list, and the masks that hide them.

use super::permissions::denied_file;
use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note, Warning};
use crate::gpu::error::{DeviceTrouble, ScanError};
use crate::gpu::helper::Helper;
use crate::gpu::mask::MaskRepair;
use crate::gpu::view::DeviceView;
use crate::node::Vendor;
use crate::sys::IdSet;
use crate::sys::command::quote;
use crate::units::{counted, listed};

/// What differs between the vendors whose driver is a part of Linux.
pub struct DeviceAdvice {
    /// Its kernel module.
    pub module: &'static str,
    /// The options that give a container its device files.
    pub container_options: &'static str,
    /// What it calls the parts of a card.
    pub parts: &'static str,
}

/// The findings on the scan of such a driver, where the PCI bus has `on_bus` of its cards.
pub fn examine_devices(view: DeviceView, advice: &DeviceAdvice, on_bus: usize) -> Vec<Finding> {
    if let Some(error) = view.error() {
        return vec![no_gpu(error, advice, on_bus)];
    }
    let gpus = view.openable();
    let mut title = counted(gpus.len(), &format!("{} GPU", view.vendor));
    let cards = view.node.cards(&gpus).len();
    if cards < gpus.len() {
        title += &format!(", which are the {} of {}", advice.parts, counted(cards, "card"));
    }
    let mut summary = Note.of("gpus", title);
    if cards < on_bus {
        summary = summary.seen(format!(
            "the PCI bus has {on_bus} cards, and this process cannot open the others"
        ));
    }
    let mut findings = vec![summary];
    findings.extend(health(view));
    findings
}

fn no_gpu(error: &ScanError, advice: &DeviceAdvice, cards: usize) -> Finding {
    let (vendor, module) = (error.vendor(), advice.module);
    let bus = format!("the PCI bus has {}", counted(cards, &format!("{vendor} GPU")));
    let failure = || {
        let finding = Fault.of("driver-fails", format!("the {vendor} driver does not work"));
        finding.seen(error).fix(format!("dmesg | grep {module}  # for an administrator"))
    };
    match error.trouble() {
        Some(DeviceTrouble::NotLoaded) if cards > 0 => Fault
            .of("module-not-loaded", format!("the kernel module {module} has no GPU"))
            .seen(bus)
            .fix(format!("ask an administrator for: modprobe {module}; dmesg | grep {module}")),
        Some(DeviceTrouble::NotLoaded) => Fault
            .of("no-gpu", format!("there is no {vendor} GPU here"))
            .seen(bus)
            .fix("choose another vendor, or a node with such GPUs"),
        Some(DeviceTrouble::NoDevice) => Fault
            .of("no-gpu", format!("a device cgroup hides every {vendor} GPU"))
            .seen(bus)
            .fix("ask the scheduler for one, as with srun --gres=gpu:1"),
        Some(DeviceTrouble::NoDeviceFile(file)) => Fault
            .of(
                "device-files-missing",
                format!("{file} is missing, so the driver cannot be reached"),
            )
            .seen(error)
            .fix(format!("in a container, start it with {}", advice.container_options)),
        Some(DeviceTrouble::NoPermission(file)) => {
            denied_file([file.into()]).unwrap_or_else(failure)
        }
        _ => failure(),
    }
}

/// The finding if the mask `name`, which counts within `offered` GPUs, leaves only `visible`.
pub fn mask_finding(
    view: DeviceView,
    name: &str,
    value: &str,
    offered: usize,
    visible: usize,
) -> Option<Finding> {
    let finding = if visible == 0 {
        Fault.of("mask-hides-all", format!("{name} hides every GPU"))
    } else if visible < value.trim_end_matches(',').split(',').count() {
        let runtime = view.vendor.runtime();
        Warning.of(
            "mask-cut-short",
            format!("an entry of {name} names no GPU, so {runtime} ignores it and all that follow"),
        )
    } else {
        return None;
    };
    let numbers = listed("GPU", &IdSet::from_iter(0..offered));
    let evidence = if offered == view.openable().len() {
        format!("it is {}, and this process can open {numbers}", quote(value))
    } else {
        let first = view.vendor.mask_variable();
        format!("it is {}, and counts what {first} leaves as {numbers}", quote(value))
    };
    Some(finding.seen(evidence).fix(format!("unset {name}")))
}

/// The finding on a mask that gpurun repairs, and under which other programs see `shown` GPUs.
pub fn misread_mask(repair: MaskRepair, shown: usize) -> Finding {
    let finding = if shown == 0 {
        Fault.of("mask-hides-all", repair.trouble)
    } else {
        Warning.of("mask-cut-short", repair.trouble)
    };
    finding.seen("gpurun repairs this for its own jobs").fix(repair.fix)
}

/// Starts the runtime by asking `question`, to see that it shows the `expected` number of devices.
pub fn runtime_finding(
    helper: &Helper,
    question: &str,
    vendor: Vendor,
    expected: usize,
    fix: &str,
) -> Option<Finding> {
    let runtime = vendor.runtime();
    let answer: Result<usize, String> =
        helper.ask(question, "", |_| {}).unwrap_or_else(|error| Err(error.to_string()));
    let finding = match answer {
        Ok(count) if expected == count => return None,
        Ok(count) => Fault
            .of(
                "runtime-differs",
                format!(
                    "{runtime} counts the GPUs otherwise than gpurun, so ranks may get wrong ones"
                ),
            )
            .seen(format!("it shows {}, and gpurun expects {expected}", counted(count, "device"))),
        Err(cause) => Fault
            .of(
                "runtime-fails",
                format!("the kernel has {vendor} GPUs, but {runtime} does not start"),
            )
            .seen(cause),
    };
    Some(finding.fix(fix))
}

/// A finding for each complaint about a GPU's health.
pub fn health(view: DeviceView) -> Vec<Finding> {
    let mut findings = Vec::new();
    for gpu in view.node.gpu_indices() {
        for complaint in view.health(view.node.gpu(gpu)).complaints() {
            let finding = Warning.of("gpu-health", format!("GPU {gpu} is in poor health"));
            findings.push(
                finding
                    .seen(format!("it {complaint}"))
                    .fix("gpurun check  # and tell an administrator"),
            );
        }
    }
    findings
}
