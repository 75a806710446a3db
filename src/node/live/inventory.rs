//! The GPUs that one process can open: from NVML, through a shim if need be, or else from CUDA.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::driver::cuda::CudaDevice;
use crate::driver::helper::Helper;
use crate::driver::nvml::{self, Nvml};
use crate::driver::shim::{Shim, Trouble};
use crate::driver::{self, DriverError, Health, Uuid, loader};
use crate::node::{Gpu, GpuIndex, Link, Node};
use crate::sys::command::quote;

/// The GPUs of one device view.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// In PCI order.
    pub gpus: Vec<Gpu>,
    /// Links between GPUs, by their places in `gpus`.
    pub links: Vec<(usize, usize, Link)>,
    /// The driver's version.
    pub driver: Option<String>,
    /// The repair that the driver needs.
    pub shim: Option<Shim>,
    /// CUDA's default order, fastest first. It is asked for only where models are mixed.
    pub fastest_first: Option<Vec<Uuid>>,
    /// The GPUs of an MPS daemon that is running already, which are all that CUDA will show.
    pub served: Option<Vec<Uuid>>,
    /// How each GPU is, if that was asked for.
    pub health: Vec<(Uuid, Health)>,
    /// Whether a GPU was left out or has no PCI address, so that CUDA's numbers may not be ours.
    pub incomplete: bool,
    /// What went wrong on the way.
    pub warnings: Vec<String>,
}

/// How to ask the driver.
#[derive(Clone, Debug)]
pub struct Probe {
    /// Asks what must be asked in another process, and holds the time limit.
    pub helper: Helper,
    /// Whether to repair a mismatch.
    pub repair: bool,
    /// Where else to look for libraries.
    pub shim_from: Option<PathBuf>,
    /// Whether to read [`Inventory::health`].
    pub health: bool,
}

impl Probe {
    /// Lists the GPUs. A list that is empty is an error.
    pub fn inventory(&self) -> Result<Inventory, DriverError> {
        let (mut listed, shim) = self.through_nvml()?;
        if let Err(error) = &listed {
            let devices = self.helper.cuda_devices(shim.as_ref()).map_err(|_| error.clone())?;
            listed = Ok(Inventory::from_cuda(devices, error));
        }
        let inventory = Inventory { shim, ..listed? };
        match (inventory.gpus.is_empty(), inventory.warnings.first()) {
            (false, _) => Ok(inventory),
            (true, Some(cause)) => Err(DriverError::Other(cause.clone())),
            (true, None) => Err(DriverError::NoDevice),
        }
    }

    /// NVML's list, and the shim that the driver needs. The outer error is final; after the inner
    /// one, CUDA may still work.
    pub fn through_nvml(
        &self,
    ) -> Result<(Result<Inventory, DriverError>, Option<Shim>), DriverError> {
        let library = loader::resolve(nvml::LIBRARY);
        // NVML's stub would print a banner on the program's standard output.
        let listed = if library.as_deref().is_some_and(loader::is_stub) {
            Err(DriverError::Stub)
        } else {
            self.read_nvml(None)
        };
        let trouble = match &listed {
            Err(error @ DriverError::TimedOut(_)) => return Err(error.clone()),
            Ok(Inventory { driver: Some(module), .. }) if self.repair => {
                Trouble::with_cuda(module, &self.helper)
            }
            Err(
                DriverError::Mismatch
                | DriverError::Stub
                | DriverError::NotLoaded
                | DriverError::NoLibrary(_),
            ) => driver::module_version().map(|module| Trouble { module, library }),
            _ => None,
        };
        let Some(trouble) = trouble else { return Ok((listed, None)) };
        let repaired = match self.repair {
            true => trouble.repair(self.shim_from.as_deref(), &self.helper),
            false => Err(DriverError::Unrepaired {
                trouble: trouble.to_string(),
                cure: "drop --shim off to have that repaired".into(),
            }),
        };
        match (repaired, listed) {
            (Ok(shim), Ok(inventory)) => Ok((Ok(inventory), Some(shim))),
            (Ok(shim), Err(error)) => Ok((
                shim.nvml_folder().map_or(Err(error), |folder| self.read_nvml(Some(folder))),
                Some(shim),
            )),
            (Err(error), Ok(_)) => Err(error),
            (Err(error), Err(_)) => Ok((Err(error), None)),
        }
    }

    fn read_nvml(&self, folder: Option<&Path>) -> Result<Inventory, DriverError> {
        let (folder, health) = (folder.map(Path::to_owned), self.health);
        driver::within(self.helper.limit, move || {
            super::nvml::read(&Nvml::open(folder.as_deref())?, health)
        })
    }

    /// Learns CUDA's default order, if it can differ from the PCI order.
    pub fn add_cuda_order(&self, inventory: &mut Inventory) -> Result<(), DriverError> {
        if inventory.has_mixed_models() && inventory.fastest_first.is_none() {
            let unknown = |error| {
                let cure = "set CUDA_DEVICE_ORDER=PCI_BUS_ID or use UUIDs";
                DriverError::Other(format!(
                    "the GPUs are of mixed models, and CUDA does not say how it numbers them ({error}); {cure}"
                ))
            };
            inventory.fastest_first = Some(self.cuda_uuids(inventory).map_err(unknown)?);
        }
        Ok(())
    }

    /// Learns what the MPS daemon in `folder` serves, which also proves that it can be reached.
    pub fn add_served(&self, inventory: &mut Inventory, folder: &Path) -> Result<(), DriverError> {
        let unreachable = |error| {
            let cure = "in a container, point CUDA_MPS_PIPE_DIRECTORY elsewhere and start MPS inside with --mps";
            DriverError::Other(format!(
                "CUDA cannot use the MPS daemon at {} ({error}); {cure}",
                quote(folder)
            ))
        };
        inventory.served = Some(self.cuda_uuids(inventory).map_err(unreachable)?);
        Ok(())
    }

    fn cuda_uuids(&self, inventory: &Inventory) -> Result<Vec<Uuid>, DriverError> {
        Ok(self
            .helper
            .cuda_devices(inventory.shim.as_ref())?
            .into_iter()
            .map(|device| device.uuid)
            .collect())
    }
}

impl Inventory {
    pub(super) fn lose(&mut self, why: String) {
        self.incomplete = true;
        self.warnings.push(why);
    }

    fn from_cuda(devices: Vec<CudaDevice>, nvml_error: &DriverError) -> Inventory {
        let fastest_first = Some(devices.iter().map(|device| device.uuid.clone()).collect());
        let gpu = |CudaDevice { uuid, name, pci, total, .. }| Gpu {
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
            "NVML fails, so the GPUs are listed by CUDA and their free memory is unknown: {cause}"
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
