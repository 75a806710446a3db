//! The driver and its GPUs.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::Machine;
use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note, Warning};
use crate::gpu::nvidia::driver::{
    self, CONTROL_FILE, DriverError, MAKE_DEVICE_FILES, REINSTALL, START_CONTAINER, devices,
};
use crate::gpu::nvidia::mps::{NO_MPS, PIPE_VARIABLE};
use crate::gpu::nvidia::{DeviceView, Inventory, Mask, Probe, nvml};
use crate::node::{ComputeMode, GpuIndex};
use crate::sys::command::quote;
use crate::sys::{Env, IdSet, file_name, list_dir, loader};
use crate::units::counted;

const READ_KERNEL_LOG: &str = "dmesg | grep NVRM  # for an administrator";

pub fn examine(
    probe: &Probe,
    view: DeviceView,
    own_mask: &Mask,
    machine: &Machine,
) -> Vec<Finding> {
    let mut findings = Vec::from_iter(permissions());
    match view.scan {
        Some(Ok(inventory)) => {
            findings.extend(libraries(inventory));
            findings.extend(cuda(inventory, probe));
            findings.extend(view.unusable_daemon().map(foreign_daemon));
            findings.extend(view.served_part().map(|text| Note.of("mps-running", text)));
            findings.extend(mask(view, own_mask));
            findings.extend(gpus(view, machine));
        }
        Some(Err(DriverError::NoPermission | DriverError::NoDevice)) if !findings.is_empty() => {}
        Some(Err(error)) => findings.push(no_gpu(&probe.helper.env, error)),
        None => {}
    }
    findings
}

/// NVML runs in gpurun's own process, so the doctor first sees whether another survives it.
pub fn crash(probe: &Probe) -> Option<Finding> {
    let library = loader::resolve(&probe.helper.env, nvml::LIBRARY)
        .filter(|file| !loader::is_truncated(file))?;
    let error @ DriverError::Crashed(_) = probe.helper.start_nvml(None).err()? else {
        return None;
    };
    let finding = Fault.of("driver-fails", "NVML crashes, and so will nvidia-smi and gpurun");
    Some(finding.seen(error).seen(quote(library)).fix(REINSTALL))
}

/// A cgroup's refusal is `EPERM`, and is the scheduler's intent; `EACCES` is a matter of file modes.
fn permissions() -> Option<Finding> {
    let needed = |name: &str| {
        name.strip_prefix("nvidia")
            .is_some_and(|rest| matches!(rest, "ctl" | "-uvm") || rest.parse::<u32>().is_ok())
    };
    let mut files = list_dir("/dev").into_iter().filter(|path| needed(&file_name(path)));
    let denied = files
        .find(|path| access(path, Access::READ_OK | Access::WRITE_OK) == Err(Errno::ACCESS))?;
    let metadata = denied.metadata().ok()?;
    let (mode, group) = (metadata.mode() & 0o777, metadata.gid());
    let fix = match mode & 0o060 == 0o060 && group != 0 {
        true => format!(
            "ask an administrator for: usermod -aG {group} {}",
            quote(crate::sys::user_name(crate::sys::uid()))
        ),
        false => format!("ask an administrator for: chmod a+rw {}", denied.display()),
    };
    let finding = Fault.of("device-permissions", "this user may not open the GPU's device files");
    Some(
        finding
            .seen(format!(
                "{} has mode {mode:o}, owner {} and group {group}",
                denied.display(),
                metadata.uid()
            ))
            .fix(fix),
    )
}

fn no_gpu(env: &Env, error: &DriverError) -> Finding {
    let (on_bus, module) = (devices::nvidia_cards_on_bus(), driver::module_version());
    let bus = format!("the PCI bus has {}", counted(on_bus, "NVIDIA GPU"));
    match error {
        DriverError::Unrepaired { trouble, cause, fix } => {
            Fault.of("driver-mismatch", trouble).seen(cause).fix(fix)
        }
        DriverError::NoDeviceFile(_) => Fault
            .of("device-files-missing", format!("{CONTROL_FILE} is missing, so the driver cannot be reached"))
            .seen(error.cause())
            .fix(MAKE_DEVICE_FILES),
        DriverError::NoPermission => Fault
            .of("driver-fails", "the system does not let this process use the NVIDIA driver")
            .seen(error)
            .fix("ask the scheduler or the container for a GPU, and see that ls -l /dev/nvidiactl shows device 195, 255"),
        DriverError::NotLoaded | DriverError::NoLibrary(_) if module.is_none() && on_bus > 0 => {
            let installed = env.find_program("nvidia-modprobe").is_some();
            let fix = if installed {
                "nvidia-modprobe -u -c 0"
            } else {
                "ask an administrator to install the driver and run: modprobe nvidia"
            };
            Fault
                .of("module-not-loaded", "the NVIDIA kernel module is not loaded")
                .seen(bus)
                .seen(error)
                .fix(fix)
        }
        DriverError::NotLoaded | DriverError::NoLibrary(_) | DriverError::NoDevice => {
            let has_slurm = env.find_program("srun").is_some();
            let fix = if has_slurm {
                "srun --gres=gpu:1 gpurun doctor  # on a GPU node"
            } else {
                "gpurun --cpu-fallback PROGRAM  # or use a GPU machine"
            };
            Fault.of("no-gpu", "there is no NVIDIA GPU here").seen(bus).seen(error).fix(fix)
        }
        _ => Fault
            .of("driver-fails", "the NVIDIA driver does not work")
            .seen(error.cause())
            .seen(bus)
            .fix(error.fix().unwrap_or(READ_KERNEL_LOG)),
    }
}

fn libraries(inventory: &Inventory) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(shim) = &inventory.shim {
        let (trouble, repair) = shim.summary.rsplit_once("; ").unwrap_or((&shim.summary, ""));
        let finding = Fault
            .of("driver-mismatch", trouble)
            .seen(format!("gpurun repairs this for its own jobs, {repair}"));
        findings.push(finding.fix(r#"eval "$(gpurun shim --env)""#));
    }
    if let Some(error) = &inventory.nvml_error {
        let finding = Fault.of("driver-partial", "CUDA works, but NVML does not");
        findings.push(match error {
            DriverError::NoLibrary(name) => finding.seen(format!("{name} cannot be loaded")).fix(
                "install the driver's NVML; in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility",
            ),
            other => finding.seen(other.cause()).fix(other.fix().unwrap_or(READ_KERNEL_LOG)),
        });
        return findings;
    }
    for warning in &inventory.warnings {
        let finding = Fault.of("driver-partial", "the driver works only in part").seen(warning);
        findings.push(finding.fix("nvidia-smi; dmesg | grep NVRM  # for an administrator"));
    }
    findings
}

/// NVML can work while CUDA does not.
fn cuda(inventory: &Inventory, probe: &Probe) -> Option<Finding> {
    let error = probe.helper.cuda_devices(inventory.shim.as_ref()).err()?;
    let finding =
        Fault.of("cuda-fails", "NVML lists GPUs, but CUDA does not start").seen(error.cause());
    let lacks_uvm = Path::new(CONTROL_FILE).exists() && !Path::new("/dev/nvidia-uvm").exists();
    Some(match error {
        DriverError::NoLibrary(_) => finding.fix(format!(
            "{START_CONTAINER} and NVIDIA_DRIVER_CAPABILITIES=compute,utility, and elsewhere install the driver's libcuda"
        )),
        DriverError::Stub | DriverError::Mismatch => {
            finding.fix("take other CUDA drivers and stubs out of LD_LIBRARY_PATH; after a driver upgrade, have an administrator reboot")
        }
        _ if lacks_uvm => finding.seen("/dev/nvidia-uvm is missing").fix(MAKE_DEVICE_FILES),
        DriverError::NoDevice => finding
            .fix("ask an administrator whether this job may open /dev/nvidia0 and the others, and whether MIG has slices"),
        other => finding.fix(other.fix().unwrap_or(READ_KERNEL_LOG)),
    })
}

fn foreign_daemon(why: &str) -> Finding {
    Warning
        .of("mps-foreign", "CUDA programs that gpurun does not start will fail with error 805")
        .seen(why)
        .fix(format!("export {PIPE_VARIABLE}={NO_MPS}"))
}

fn mask(view: DeviceView, own_mask: &Mask) -> Option<Finding> {
    let mask = own_mask.value.as_ref()?;
    let (visible, all) = (view.visible(own_mask).len(), view.openable().len());
    let finding = match visible {
        0 => Fault.of("mask-hides-all", "CUDA_VISIBLE_DEVICES hides every GPU"),
        _ if visible < mask.split(',').count() => Warning.of(
            "mask-cut-short",
            "an entry of CUDA_VISIBLE_DEVICES names no GPU, and CUDA ignores it and all after it",
        ),
        _ => return None,
    };
    Some(
        finding
            .seen(format!(
                "it is {}, and the GPUs here are {}",
                quote(mask),
                IdSet::from_iter(0..all)
            ))
            .fix("unset CUDA_VISIBLE_DEVICES"),
    )
}

fn gpus(view: DeviceView, machine: &Machine) -> Vec<Finding> {
    let node = view.node;
    let those = |test: &dyn Fn(GpuIndex) -> bool| {
        Some(node.gpu_indices().filter(|&gpu| test(gpu)).map(|gpu| gpu.0).collect::<IdSet>())
            .filter(|set| !set.is_empty())
    };
    let versions = format!(
        "driver {}, CUDA {}",
        machine.driver.as_deref().unwrap_or("unknown"),
        machine.cuda.map_or("unknown".into(), |v| v.to_string())
    );
    let mut findings =
        vec![Note.of("gpus", format!("{}, {versions}", counted(node.gpus.len(), "GPU")))];
    if let Some(set) = those(&|gpu| node.gpu(gpu).mode == ComputeMode::Prohibited) {
        let severity = if set.len() == node.gpus.len() { Fault } else { Warning };
        let finding = severity
            .of("compute-prohibited", format!("GPU {set} admits no process"))
            .seen("its compute mode is Prohibited");
        findings.push(finding.fix("ask an administrator for: nvidia-smi -c DEFAULT"));
    }
    if let Some(set) = those(&|gpu| node.gpu(gpu).mode == ComputeMode::Exclusive) {
        let finding = Warning
            .of("compute-exclusive", format!("GPU {set} admits one process at a time"))
            .seen("its compute mode is Exclusive_Process");
        findings.push(finding.fix("gpurun --mps ...  # for several ranks a GPU"));
    }
    if let Some(set) = those(&|gpu| view.health(node.gpu(gpu)).persistent == Some(false)) {
        let finding = Warning
            .of(
                "persistence-off",
                format!("GPU {set} is initialised anew for each job, which takes seconds"),
            )
            .seen("persistence mode is off");
        findings.push(
            finding.fix("ask an administrator for: systemctl enable --now nvidia-persistenced"),
        );
    }
    if let Some(set) = those(&|gpu| node.gpu(gpu).slice.is_some()) {
        let finding = Note.of(
            "mig",
            format!(
                "GPU {set} is a MIG slice, which only its UUID names, and a process can use one"
            ),
        );
        findings.push(finding.seen("MIG mode is on").fix("gpurun PROGRAM  # sets the UUID"));
    }
    for gpu in node.gpu_indices() {
        let complaint = |text| {
            Warning
                .of("gpu-health", format!("GPU {gpu} is in poor health"))
                .seen(format!("it {text}"))
                .fix("gpurun check  # and tell an administrator")
        };
        findings.extend(view.health(node.gpu(gpu)).complaints().into_iter().map(complaint));
    }
    findings
}
