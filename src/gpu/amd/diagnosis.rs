//! The doctor's findings on AMD's driver, its masks and HIP.

use std::path::Path;

use super::hip::{self, Hip, LOAD_ROCM};
use super::mask::{second_layer, through_first, visible};
use super::repair::repair;
use super::scan::cards_on_bus;
use crate::finding::Finding;
use crate::finding::Severity::Warning;
use crate::gpu::DeviceView;
use crate::gpu::diagnosis::{
    DeviceAdvice, FrameworkBuild, examine_devices, mask_finding, misread_mask, runtime_finding,
};
use crate::gpu::helper::Helper;
use crate::gpu::mask::{Mask, ROCR};
use crate::sys::Env;
use crate::sys::command::quote;

/// The question that [`count_devices`] answers.
pub const COUNT: &str = "hip-count";

const ADVICE: DeviceAdvice = DeviceAdvice {
    module: "amdgpu",
    container_options: "docker run --device /dev/kfd --device /dev/dri, or apptainer exec --rocm",
    parts: "partitions",
};

/// The findings on what this process can use.
pub fn examine(helper: &Helper, view: DeviceView, mask: &Mask) -> Vec<Finding> {
    let mut findings = examine_devices(view, &ADVICE, cards_on_bus());
    if view.error().is_some() {
        return findings;
    }
    findings.extend(masks(view, mask));
    let expected = visible(view, mask).len();
    if hip::find(&helper.env, None).is_none() {
        let finding = Warning
            .of(
                "runtime-missing",
                "HIP is not found, so only programs that bring their own can run",
            )
            .seen("there is no libamdhip64 on the search path, in ROCM_PATH or in /opt/rocm");
        findings.push(finding.fix(LOAD_ROCM));
    } else if expected > 0 {
        let fix = match helper.env.text("HSA_OVERRIDE_GFX_VERSION") {
            Some(_) => {
                "unset HSA_OVERRIDE_GFX_VERSION  # or give it a whole version, such as 11.0.0"
            }
            None => "see that this ROCm supports the GPU and the kernel; rocminfo says more",
        };
        findings.extend(runtime_finding(helper, COUNT, view.vendor, expected, fix));
    }
    findings
}

fn masks(view: DeviceView, mask: &Mask) -> Vec<Finding> {
    let (all, left) = (view.openable().len(), through_first(view, mask).len());
    let shown = visible(view, mask).len();
    let first = mask.get(ROCR).and_then(|value| mask_finding(view, ROCR, value, all, left));
    let second = match (repair(view, mask), second_layer(mask)) {
        (Some(repair), _) => Some(misread_mask(repair, shown)),
        (None, Some((name, value))) if left > 0 => mask_finding(view, name, value, left, shown),
        (None, _) => None,
    };
    first.into_iter().chain(second).collect()
}

/// In a helper process: how many devices HIP shows, or why it does not start.
pub fn count_devices(env: &Env) -> Result<usize, String> {
    let hip = Hip::open(&hip::find(env, None).ok_or("HIP is not found")?)?;
    hip.count().map_err(|error| error.to_string())
}

/// The command that installs a ROCm build of a framework.
pub fn reinstall(python: &Path, build: &FrameworkBuild) -> String {
    let package = match build.module {
        "torch" => {
            "torch --index-url https://download.pytorch.org/whl/rocm6.4  # or the node's version of ROCm"
        }
        "jax" => "'jax[rocm]'",
        "cupy" => "amd-cupy  # from AMD's package index",
        _ => return "use it on a node with NVIDIA GPUs".into(),
    };
    format!("{} -m pip install --force-reinstall {package}", quote(python))
}
