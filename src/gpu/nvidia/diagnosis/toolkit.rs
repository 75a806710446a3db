//! Whether the CUDA toolkit that a build would use suits the code, the driver and the GPU.

use super::nvcc::{self, CompileError, HEADER, Toolkit};
use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note, Warning};
use crate::gpu::diagnosis::Machine;
use crate::gpu::nvidia::CudaVersion;
use crate::sys::Env;
use crate::sys::command::quote;

/// How to get a complete toolkit that passes `fits`: one that is here already, or else `version`.
fn obtain(
    env: &Env,
    toolkits: &[Toolkit],
    version: Option<CudaVersion>,
    fits: impl Fn(CudaVersion) -> bool,
) -> String {
    let at_hand = toolkits
        .iter()
        .skip(1)
        .find(|toolkit| toolkit.has_headers && toolkit.version.is_some_and(&fits));
    match (at_hand, version) {
        (Some(toolkit), _) => toolkit.select(),
        (None, Some(version)) if !env.has("CONDA_PREFIX") && env.has("MODULEPATH") => {
            format!("module avail cuda/{version}  # and load one")
        }
        // conda-forge's compiler packages begin with CUDA 12.
        (None, Some(CudaVersion { major: 11, minor })) => {
            format!("conda install -c nvidia/label/cuda-11.{}.0 cuda-toolkit", minor.unwrap_or(8))
        }
        (None, Some(version)) => {
            format!("conda install -c conda-forge cuda-nvcc cuda-cudart-dev cuda-version={version}")
        }
        (None, None) => "conda install -c conda-forge cuda-nvcc cuda-cudart-dev".into(),
    }
}

/// The findings on the toolkits, for code that may need a certain CUDA.
pub fn examine(env: &Env, needed: Option<CudaVersion>, machine: &Machine) -> Vec<Finding> {
    let toolkits = nvcc::find(env);
    let mut findings: Vec<Finding> =
        toolkits.iter().map(|toolkit| Note.of("toolkit", toolkit.describe())).collect();
    if let Some(needed) = needed
        && let Some(finding) = machine.too_old_for("driver-too-old", "the code", needed)
    {
        findings.push(finding.fix("ask an administrator for a newer driver"));
    }
    let Some(used) = toolkits.first() else {
        findings.extend(needed.map(|needed| no_toolkit(env, needed)));
        return findings;
    };
    let architecture = machine.capability().map(|(major, minor)| format!("sm_{major}{minor}"));
    let known = used.architectures();
    let (target, unknown_target) = match architecture {
        Some(name) if !known.is_empty() && !known.contains(&name) => (None, Some(name)),
        architecture => (architecture, None),
    };
    let error = used.compile(env, target.as_deref()).err();
    findings.push(judge(env, &toolkits, needed, error));
    if let Some(name) = unknown_target {
        let finding = Fault
            .of("toolkit-architecture", format!("nvcc cannot target this GPU, which is {name}"))
            .seen(format!("it knows {}", known.join(" ")));
        let version = version_for_gpu(machine);
        let fits = |other| version.is_some_and(|version| version.admits(other));
        findings.push(finding.fix(obtain(env, &toolkits, version, fits)));
    }
    findings.extend(against_driver(env, &toolkits, machine));
    findings.extend(mixed(&toolkits));
    findings
}

fn no_toolkit(env: &Env, needed: CudaVersion) -> Finding {
    Fault
        .of("no-toolkit", format!("the code needs CUDA {needed}, and there is no nvcc"))
        .seen("none is on PATH, in CUDA_HOME or in CONDA_PREFIX")
        .fix(obtain(env, &[], Some(needed), |version| needed.admits(version)))
}

/// The verdict on the first toolkit, whose compiler gave `error`.
fn judge(
    env: &Env,
    toolkits: &[Toolkit],
    needed: Option<CudaVersion>,
    error: Option<CompileError>,
) -> Finding {
    let used = &toolkits[0];
    let meets_need = |version: CudaVersion| needed.is_none_or(|needed| needed.admits(version));
    let obtain = |version| obtain(env, toolkits, version, meets_need);
    let fault = |id, title: String| {
        let mut finding = Fault.of(id, title).seen(used.describe());
        finding.evidence.extend(error.iter().map(ToString::to_string));
        finding
    };
    // Headers may come from a place that we do not know of, which the compiler settles.
    let lacks_headers = !used.has_headers && error.is_some();
    if let (Some(version), Some(needed)) = (used.version, needed)
        && !needed.admits(version)
    {
        let mut title = format!("nvcc is CUDA {version} where the code needs {needed}");
        if lacks_headers {
            title += &format!(", and has no {HEADER}");
        }
        return fault("toolkit-version", title).fix(obtain(Some(needed)));
    }
    if lacks_headers {
        return fault("toolkit-headers", format!("nvcc has no {HEADER}")).fix(obtain(used.version));
    }
    let Some(error) = &error else {
        return Note
            .of("toolkit-compiles", format!("{} compiles a tiny kernel", quote(&used.nvcc)));
    };
    let fix = if error.is_about_host_compiler() {
        "nvcc -ccbin PATH_OF_A_SUPPORTED_G++".into()
    } else {
        obtain(used.version)
    };
    fault("toolkit-compile", "nvcc cannot compile a tiny kernel".into()).fix(fix)
}

/// The newest CUDA that can build for the GPU. Kepler's last is 11, and Volta's 12.
fn version_for_gpu(machine: &Machine) -> Option<CudaVersion> {
    match machine.capability() {
        Some(capability) if capability < (5, 0) => Some(CudaVersion { major: 11, minor: None }),
        Some(capability) if capability < (7, 5) => Some(CudaVersion { major: 12, minor: None }),
        _ => machine.cuda,
    }
}

fn against_driver(env: &Env, toolkits: &[Toolkit], machine: &Machine) -> Option<Finding> {
    let (version, limit) = (toolkits[0].version?, machine.cuda?);
    if version <= limit {
        return None;
    }
    if let Some(finding) = machine.too_old_for("toolkit-newer", "nvcc", version) {
        let fix = obtain(env, toolkits, Some(limit), |other| other.major <= limit.major);
        return Some(finding.fix(fix));
    }
    let title = format!(
        "nvcc is CUDA {version}, newer than the driver's {limit}, so the driver cannot compile its PTX"
    );
    let finding = Warning.of("toolkit-newer", title).seen(toolkits[0].describe());
    Some(finding.fix("nvcc -arch=native ...  # machine code needs no compiling"))
}

fn mixed(toolkits: &[Toolkit]) -> Option<Finding> {
    let major = |toolkit: &Toolkit| toolkit.version.map(|version| version.major);
    let other = toolkits
        .iter()
        .find(|toolkit| major(toolkit).is_some() && major(toolkit) != major(&toolkits[0]))?;
    let finding = Warning.of(
        "toolkits-mixed",
        "toolkits of different major versions are within reach, and a build may mix them",
    );
    Some(
        finding
            .seen(toolkits[0].describe())
            .seen(other.describe())
            .fix(format!("{}  # or the other's", toolkits[0].select())),
    )
}
