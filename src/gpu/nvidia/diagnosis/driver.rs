//! Whether the driver works, and why not.

use std::path::Path;

use super::gpus;
use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note, Warning};
use crate::gpu::diagnosis::{Machine, denied_file};
use crate::gpu::nvidia::driver::{
    self, CONTROL_FILE, DriverError, MAKE_DEVICE_FILES, REINSTALL, START_CONTAINER, devices,
};
use crate::gpu::nvidia::mps::{NO_MPS, PIPE_VARIABLE};
use crate::gpu::nvidia::{Probe, nvml};
use crate::gpu::{DeviceView, Inventory, Mask, ScanError};
use crate::sys::command::quote;
use crate::sys::{Env, file_name, list_dir, loader};
use crate::units::counted;

const READ_KERNEL_LOG: &str = "dmesg | grep NVRM  # for an administrator";

/// The findings on what the driver showed this process.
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
            findings.extend(view.served_part_in_mask().map(|text| Note.of("mps-running", text)));
            findings.extend(gpus::examine(view, own_mask, machine));
        }
        Some(Err(ScanError::Nvidia(error))) => {
            let is_explained = !findings.is_empty()
                && matches!(error, DriverError::NoPermission | DriverError::NoDevice);
            if !is_explained {
                findings.push(no_gpu(error, &Clues::read(&probe.helper.env)));
            }
        }
        Some(Err(ScanError::Device(_))) | None => {}
    }
    findings
}

/// NVML runs in gpurun's own process, so the doctor first sees whether another survives it.
pub fn crash(probe: &Probe) -> Option<Finding> {
    let library = loader::resolve(&probe.helper.env, nvml::LIBRARY)
        .filter(|file| !loader::is_truncated(file))?;
    let error = probe.helper.start_nvml(None).err()?;
    if !matches!(error, DriverError::Crashed(_)) {
        return None;
    }
    let finding = Fault.of("driver-fails", "NVML crashes, and so will nvidia-smi and gpurun");
    Some(finding.seen(error).seen(quote(library)).fix(REINSTALL))
}

fn permissions() -> Option<Finding> {
    let needed = |name: &str| {
        name.strip_prefix("nvidia")
            .is_some_and(|rest| matches!(rest, "ctl" | "-uvm") || rest.parse::<u32>().is_ok())
    };
    denied_file(list_dir("/dev").into_iter().filter(|path| needed(&file_name(path))))
}

/// What the machine shows without the driver's help.
#[derive(Default)]
struct Clues {
    gpus_on_bus: usize,
    is_module_loaded: bool,
    has_modprobe: bool,
    has_srun: bool,
}

impl Clues {
    fn read(env: &Env) -> Clues {
        Clues {
            gpus_on_bus: devices::nvidia_cards_on_bus(),
            is_module_loaded: driver::module_version().is_some(),
            has_modprobe: env.find_program("nvidia-modprobe").is_some(),
            has_srun: env.find_program("srun").is_some(),
        }
    }
}

fn no_gpu(error: &DriverError, clues: &Clues) -> Finding {
    let lacks_module = clues.gpus_on_bus > 0 && !clues.is_module_loaded;
    let bus = format!("the PCI bus has {}", counted(clues.gpus_on_bus, "NVIDIA GPU"));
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
        DriverError::NotLoaded | DriverError::NoLibrary(_) if lacks_module => {
            let fix = if clues.has_modprobe {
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
            let fix = if clues.has_srun {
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
        let finding = Fault
            .of("driver-mismatch", &shim.trouble)
            .seen(format!("gpurun repairs this for its own jobs, {}", shim.repair));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::nvidia::shim::Shim;

    /// The finding for an error as a helper process sends it.
    fn on_error(json: &str, clues: Clues) -> String {
        let finding = no_gpu(&serde_json::from_str(json).unwrap(), &clues);
        format!("{}: {finding}", finding.id)
    }

    fn on_inventory(inventory: Inventory) -> Vec<String> {
        libraries(&inventory).iter().map(|finding| format!("{}: {finding}", finding.id)).collect()
    }

    #[test]
    fn the_pci_bus_tells_a_missing_module_from_a_missing_gpu() {
        assert_eq!(
            on_error(
                r#""NotLoaded""#,
                Clues { gpus_on_bus: 2, has_modprobe: true, ..Clues::default() }
            ),
            "module-not-loaded: the NVIDIA kernel module is not loaded \
             (the PCI bus has 2 NVIDIA GPUs; the NVIDIA kernel module is not loaded); nvidia-modprobe -u -c 0"
        );
        assert_eq!(
            on_error(r#""NotLoaded""#, Clues { has_srun: true, ..Clues::default() }),
            "no-gpu: there is no NVIDIA GPU here \
             (the PCI bus has 0 NVIDIA GPUs; the NVIDIA kernel module is not loaded); \
             srun --gres=gpu:1 gpurun doctor  # on a GPU node"
        );
    }

    #[test]
    fn an_errors_cause_is_the_evidence_and_its_fix_is_the_fix() {
        assert_eq!(
            on_error(
                r#"{"Unrepaired": {"trouble": "A", "cause": "B", "cure": "C"}}"#,
                Clues::default()
            ),
            "driver-mismatch: A (B); C"
        );
        assert_eq!(
            on_error(r#"{"Start": {"Nvml": 16}}"#, Clues { gpus_on_bus: 1, ..Clues::default() }),
            "driver-fails: the NVIDIA driver does not work \
             (nvmlInit gives error 16: a GPU needs a reset; the PCI bus has 1 NVIDIA GPU); \
             ask an administrator for: nvidia-smi -r"
        );
    }

    #[test]
    fn a_shims_trouble_and_repair_stay_apart_whatever_their_punctuation() {
        let shim = Shim::new("/shim".into(), "they differ".into(), "using 'a; b'".into());
        assert_eq!(
            on_inventory(Inventory { shim: Some(shim), ..Inventory::default() }),
            [
                r#"driver-mismatch: they differ (gpurun repairs this for its own jobs, using 'a; b'); eval "$(gpurun shim --env)""#
            ]
        );
    }

    #[test]
    fn a_list_from_cuda_is_one_finding_and_not_also_a_warning() {
        let nvml_error = Some(DriverError::Stub);
        assert_eq!(
            on_inventory(Inventory {
                nvml_error,
                warnings: vec!["NVML fails".into()],
                ..Inventory::default()
            }),
            ["driver-partial: CUDA works, but NVML does not \
              (the toolkit's stub libcuda was loaded in place of the driver's); \
              dmesg | grep NVRM  # for an administrator"]
        );
    }
}
