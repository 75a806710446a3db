//! The GPUs that one process can open, from NVML or, failing that, from CUDA.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::driver::cuda::{Cuda, CudaDevice};
use crate::driver::nvml::Nvml;
use crate::driver::{self, DriverError, Uuid};
use crate::node::{Gpu, GpuIndex, Link, Node};
use crate::sys::command;

/// The GPUs of one device view.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// In PCI order.
    pub gpus: Vec<Gpu>,
    /// Links between GPUs, by their places in `gpus`.
    pub links: Vec<(usize, usize, Link)>,
    /// The driver's version.
    pub driver: Option<String>,
    /// CUDA's default order, fastest first. It is asked for only where models are mixed.
    pub fastest_first: Option<Vec<Uuid>>,
    /// Whether a GPU was left out, so that CUDA's numbers may not be ours.
    pub incomplete: bool,
    /// What went wrong on the way.
    pub warnings: Vec<String>,
}

/// How to ask the driver.
#[derive(Clone, Debug)]
pub struct Probe {
    /// How long the driver may take.
    pub limit: Duration,
    /// The gpurun executable. CUDA is asked in a child process, because it reads its variables
    /// once, and hides what the mask hides.
    pub helper: PathBuf,
}

/// The child's side of [`Probe::cuda_devices`]: its standard output.
pub fn print_cuda_devices() -> String {
    serde_json::to_string(&Cuda::open(None).and_then(|cuda| cuda.devices())).unwrap_or_default()
}

impl Probe {
    /// Lists the GPUs. A list that is empty is an error.
    pub fn inventory(&self) -> Result<Inventory, DriverError> {
        let inventory = match driver::within(self.limit, || super::nvml::read(&Nvml::open(None)?)) {
            Ok(inventory) => inventory,
            Err(error @ DriverError::TimedOut(_)) => return Err(error),
            Err(error) => {
                Inventory::from_cuda(self.cuda_devices().map_err(|_| error.clone())?, &error)
            }
        };
        match (inventory.gpus.is_empty(), inventory.warnings.first()) {
            (false, _) => Ok(inventory),
            (true, Some(cause)) => Err(DriverError::Other(cause.clone())),
            (true, None) => Err(DriverError::NoDevice),
        }
    }

    /// Learns CUDA's default order, if it can differ from the PCI order.
    pub fn add_cuda_order(&self, inventory: &mut Inventory) -> Result<(), DriverError> {
        if inventory.has_mixed_models() && inventory.fastest_first.is_none() {
            inventory.fastest_first =
                Some(self.cuda_devices()?.into_iter().map(|device| device.uuid).collect());
        }
        Ok(())
    }

    fn cuda_devices(&self) -> Result<Vec<CudaDevice>, DriverError> {
        let mut child = Command::new(&self.helper);
        child
            .arg("--internal=cuda-devices")
            .env_remove("CUDA_VISIBLE_DEVICES")
            .env_remove("CUDA_DEVICE_ORDER");
        let output =
            command::run(&mut child, "", self.limit).map_err(|error| match error.kind() {
                ErrorKind::TimedOut => DriverError::TimedOut(self.limit),
                _ => DriverError::Other(format!("cannot start {}: {error}", self.helper.display())),
            })?;
        // A stub library prints a banner of its own first.
        let answer = output.stdout.lines().last().and_then(|line| serde_json::from_str(line).ok());
        answer.unwrap_or_else(|| {
            Err(DriverError::Other(format!("CUDA crashed on listing the GPUs ({})", output.status)))
        })
    }
}

impl Inventory {
    pub(super) fn lose(&mut self, why: String) {
        self.incomplete = true;
        self.warnings.push(why);
    }

    fn from_cuda(devices: Vec<CudaDevice>, nvml_error: &DriverError) -> Inventory {
        let fastest_first = Some(devices.iter().map(|device| device.uuid.clone()).collect());
        let gpu = |CudaDevice { uuid, name, pci, total }| Gpu {
            uuid: Some(uuid),
            name,
            pci,
            total,
            ..Gpu::default()
        };
        let mut gpus: Vec<Gpu> = devices.into_iter().map(gpu).collect();
        gpus.sort_by_key(|gpu| gpu.pci);
        let cause = match nvml_error {
            DriverError::NoLibrary(name) => format!("{name} cannot be loaded"),
            other => other.to_string(),
        };
        let warning = format!(
            "NVML fails ({cause}), so the GPUs are listed by CUDA and their free memory is unknown"
        );
        Inventory { gpus, fastest_first, warnings: vec![warning], ..Inventory::default() }
    }

    /// Whether CUDA's default order may differ from the PCI order.
    pub fn has_mixed_models(&self) -> bool {
        let whole: Vec<&Gpu> = self.gpus.iter().filter(|gpu| gpu.slice.is_none()).collect();
        whole.windows(2).any(|pair| pair[0].name != pair[1].name)
    }

    /// Where its GPUs are in the node that was assembled from it.
    pub fn indices_in(&self, node: &Node) -> Vec<GpuIndex> {
        let index =
            |gpu: &Gpu| node.gpus.iter().position(|known| known.uuid == gpu.uuid).map(GpuIndex);
        self.gpus.iter().filter_map(index).collect()
    }
}
