//! The GPU frameworks of a Python installation, each asked in a process of its own.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;

use super::machine::Machine;
use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note};
use crate::gpu::helper::read_reply;
use crate::gpu::nvidia::helper::isolate;
use crate::node::Vendor;
use crate::sys::command::{self, quote};
use crate::sys::{Env, reason};
use crate::units::{Mib, counted};

/// Each framework's module and name.
const FRAMEWORKS: [(&str, &str); 4] =
    [("torch", "PyTorch"), ("jax", "JAX"), ("cupy", "CuPy"), ("pycuda", "PyCUDA")];

/// A framework that is installed.
pub struct FrameworkBuild<'a> {
    /// Its module.
    pub module: &'a str,
    /// The folder of the environment, if conda installed it.
    pub conda_prefix: Option<&'a str>,
}

/// What `probe.py` prints.
#[derive(Default, Deserialize)]
#[serde(default)]
struct FrameworkReport {
    installed: bool,
    version: Option<String>,
    cuda: Option<String>,
    cudnn: Option<String>,
    cpu_only: bool,
    /// Whose GPUs it was built for.
    vendor: Option<Vendor>,
    /// The version of HIP that it was built with.
    hip: Option<String>,
    /// What installed it: `pip`, `conda` or another.
    installer: Option<String>,
    /// The folder of the Python environment.
    prefix: Option<String>,
    devices: Vec<FrameworkDevice>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct FrameworkDevice {
    name: String,
    capability: Option<String>,
    memory_bytes: Option<u64>,
}

/// One finding for each framework that `python` has. Each may take `limit` to answer.
/// `reinstall` gives the command that would mend one.
pub fn examine(
    env: &Env,
    python: &Path,
    limit: Duration,
    machine: &Machine,
    reinstall: impl Fn(&FrameworkBuild) -> String,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (module, name) in FRAMEWORKS {
        let report = ask(env, python, module, limit);
        if report.installed {
            let is_condas = report.installer.as_deref() == Some("conda");
            let conda_prefix = if is_condas { report.prefix.as_deref() } else { None };
            let fix = reinstall(&FrameworkBuild { module, conda_prefix });
            findings.push(judge(&report, name, &fix, machine));
        }
    }
    if findings.is_empty() {
        let title = format!("{} has none of PyTorch, JAX, CuPy and PyCUDA", quote(python));
        findings.push(Note.of("python", title));
    }
    findings
}

fn ask(env: &Env, python: &Path, module: &str, limit: Duration) -> FrameworkReport {
    let mut probe = Command::new(python);
    isolate(env, &mut probe, None).args(["-c", include_str!("probe.py"), module]);
    // Left alone, JAX would take most of each GPU's memory from the jobs on it.
    probe.env("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
    let broken = |error| FrameworkReport {
        installed: true,
        error: Some(error),
        ..FrameworkReport::default()
    };
    let output = match command::run(&mut probe, "", limit) {
        Ok(output) => output,
        Err(error) => return broken(reason(&error)),
    };
    read_reply(&output.stdout).unwrap_or_else(|| {
        let last_words = output.stderr.lines().last().unwrap_or_default();
        broken(format!("Python ended with {}: {last_words}", output.status))
    })
}

fn judge(report: &FrameworkReport, name: &str, reinstall: &str, machine: &Machine) -> Finding {
    let title = match &report.version {
        Some(version) => format!("{name} {version}"),
        None => name.to_owned(),
    };
    if report.cpu_only {
        return Fault
            .of("python-cpu-build", format!("{title} is a CPU-only build"))
            .seen(format!("it was built without {}", machine.vendor.runtime()))
            .fix(reinstall);
    }
    if let Some(vendor) = report.vendor
        && vendor != machine.vendor
        && !machine.gpus.is_empty()
    {
        let (built, here) = (vendor.runtime(), machine.vendor);
        return Fault
            .of(
                "python-wrong-vendor",
                format!("{title} is a {built} build, and this node's GPUs are {here}"),
            )
            .seen(format!("it can use only {vendor} GPUs"))
            .fix(reinstall);
    }
    let parts = [("CUDA", &report.cuda), ("cuDNN", &report.cudnn), ("HIP", &report.hip)]
        .into_iter()
        .filter_map(|(part, version)| Some(format!("{part} {}", version.as_ref()?)));
    let described = [title.clone()].into_iter().chain(parts).collect::<Vec<_>>().join(", ");
    if report.devices.is_empty() || report.error.is_some() {
        let too_new = report
            .cuda
            .as_ref()
            .and_then(|cuda| machine.too_old_for("python-cuda-newer", &title, cuda.parse().ok()?));
        let mut finding = match too_new {
            Some(finding) => finding.fix(reinstall),
            None if report.version.is_none() => {
                Fault.of("python-broken", format!("{name} cannot be imported")).fix(reinstall)
            }
            None if machine.gpus.is_empty() => Fault
                .of("python-no-gpu", format!("{described} sees no GPU"))
                .fix("first fix the faults above"),
            None => Fault
                .of("python-no-gpu", format!("{described} sees no GPU, though gpurun does"))
                .fix(format!("gpurun python ...  # or {reinstall}")),
        };
        finding.evidence.push(report.error.clone().unwrap_or("it lists no device".into()));
        return finding;
    }
    let device = |device: &FrameworkDevice| {
        let capability =
            device.capability.as_ref().map(|capability| format!("capability {capability}"));
        let parts = [
            Some(device.name.clone()),
            capability,
            device.memory_bytes.map(|bytes| Mib::from_bytes(bytes).to_string()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    };
    Finding {
        evidence: report.devices.iter().map(device).collect(),
        ..Note.of("python", format!("{described} sees {}", counted(report.devices.len(), "GPU")))
    }
}
