//! Asking for the GPUs: of NVML, through a shim if need be, or else of CUDA.

use std::path::{Path, PathBuf};

use super::describe::{self, Extras};
use super::from_cuda;
use super::head_start::HeadStart;
use crate::gpu::Inventory;
use crate::gpu::helper::{Helper, within};
use crate::gpu::nvidia::cuda;
use crate::gpu::nvidia::driver::{self, CONTROL_FILE, DriverError};
use crate::gpu::nvidia::nvml::{self, Nvml};
use crate::gpu::nvidia::shim::{CudaFile, Repair, Shim, Trouble};
use crate::options::{Settings, ShimChoice};
use crate::sys::command::quote;
use crate::sys::{Env, loader};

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
    /// Whether to read [`Inventory::links`].
    pub links: bool,
    /// Whether, without NVML, a GPU in exclusive mode may be taken for a moment to see if it is free.
    pub opens_exclusive: bool,
}

/// What came of asking NVML.
pub struct Attempt {
    /// Its list. After an error, CUDA may still work.
    pub listed: Result<Inventory, DriverError>,
    /// The repair that the driver needs.
    pub shim: Option<Shim>,
}

impl Probe {
    /// As the options say.
    pub fn new(env: &Env, settings: &Settings) -> Probe {
        Probe {
            helper: Helper::new(env, settings),
            repair: settings.driver.shim == ShimChoice::Auto,
            shim_from: settings.driver.shim_from.clone(),
            health: settings.check,
            links: true,
            opens_exclusive: false,
        }
    }

    /// Whether programs would find CUDA's library at all.
    pub fn finds_cuda(&self) -> bool {
        loader::resolve(&self.helper.env, cuda::LIBRARY).is_some()
    }

    /// Lists the GPUs. A list that is empty is an error.
    pub fn inventory(&self) -> Result<Inventory, DriverError> {
        let Attempt { listed, shim } = self.through_nvml()?;
        let listed = listed.or_else(|error| self.through_cuda(shim.as_ref(), error))?;
        let inventory = Inventory { shim, ..listed };
        if !inventory.gpus.is_empty() {
            return Ok(inventory);
        }
        Err(inventory.warnings.first().cloned().map_or(DriverError::NoDevice, DriverError::Other))
    }

    fn through_cuda(
        &self,
        shim: Option<&Shim>,
        nvml_error: DriverError,
    ) -> Result<Inventory, DriverError> {
        if shim.is_none()
            && let Some(file) = loader::resolve(&self.helper.env, cuda::LIBRARY)
            && loader::is_truncated(&file)
        {
            return Err(DriverError::Truncated(quote(file)));
        }
        let Ok(devices) = self.helper.cuda_devices(shim) else { return Err(nvml_error) };
        let free_memory =
            self.helper.cuda_free_memory(shim, self.opens_exclusive).unwrap_or_default();
        Ok(from_cuda::inventory(devices, &free_memory, &nvml_error))
    }

    /// Asks NVML, and repairs the driver if it needs that. An error here is final.
    pub fn through_nvml(&self) -> Result<Attempt, DriverError> {
        let library = || loader::resolve(&self.helper.env, nvml::LIBRARY);
        let started = HeadStart::take();
        let cuda = started.as_ref().and_then(|started| started.cuda.clone());
        let listed = match started {
            Some(started) => started.read(self.extras(), self.helper.limit),
            // NVML's stub would print a banner on the program's standard output.
            None => match library() {
                Some(file) if driver::is_stub(&file) => Err(DriverError::Stub),
                Some(file) if loader::is_truncated(&file) => {
                    Err(DriverError::Truncated(quote(file)))
                }
                _ => self.read_nvml(None),
            },
        };
        match listed {
            Ok(inventory) => self.mend_cuda(inventory, cuda),
            Err(error @ DriverError::TimedOut(_)) => Err(error),
            Err(error) => Ok(self.mend_nvml(error, library())),
        }
    }

    /// NVML works, and `libcuda` may still be the wrong one. Its file may be `known` already.
    fn mend_cuda(
        &self,
        mut inventory: Inventory,
        known: Option<CudaFile>,
    ) -> Result<Attempt, DriverError> {
        let trouble = match &inventory.driver {
            Some(module) if self.repair => known
                .or_else(|| CudaFile::find(&self.helper.env))
                .and_then(|file| Trouble::with_cuda(module, file, &self.helper)),
            _ => None,
        };
        let shim = match trouble.map(|trouble| self.repair(&trouble)) {
            None => None,
            Some(Ok(repair)) => Some(repair.shim),
            // The stub has only the shorter name, which few programs use.
            Some(Err(error)) if self.helper.cuda_devices(None).is_ok() => {
                inventory
                    .warnings
                    .push(format!("programs that open libcuda.so will fail: {error}"));
                None
            }
            Some(Err(error)) => return Err(error),
        };
        Ok(Attempt { listed: Ok(inventory), shim })
    }

    fn mend_nvml(&self, error: DriverError, library: Option<PathBuf>) -> Attempt {
        let failed = |error| Attempt { listed: Err(error), shim: None };
        let module = driver::module_version();
        let no_device_file = match &module {
            Some(version) if !Path::new(CONTROL_FILE).exists() => {
                Some(DriverError::NoDeviceFile(version.clone()))
            }
            _ => None,
        };
        let is_wrong_library = match &error {
            DriverError::Stub => true,
            DriverError::Mismatch | DriverError::NoLibrary(_) | DriverError::Truncated(_) => {
                module.is_some()
            }
            // A stub that is not known by its folder says this too, and its name has no version.
            DriverError::NotLoaded => {
                module.is_some() && library.as_deref().and_then(driver::version_of).is_none()
            }
            _ => return failed(error),
        };
        if !is_wrong_library {
            return failed(no_device_file.unwrap_or(error));
        }
        match self.repair(&Trouble { module, library }) {
            Ok(Repair { shim, without_nvml }) => {
                let listed = without_nvml.map_or_else(|| self.read_nvml(shim.nvml_folder()), Err);
                Attempt { listed, shim: Some(shim) }
            }
            Err(unrepaired)
                if matches!(error, DriverError::Mismatch | DriverError::Truncated(_)) =>
            {
                failed(unrepaired)
            }
            Err(unrepaired) => failed(no_device_file.unwrap_or(unrepaired)),
        }
    }

    fn repair(&self, trouble: &Trouble) -> Result<Repair, DriverError> {
        if !self.repair {
            return Err(trouble.unrepaired("no repair was tried", "drop --shim off"));
        }
        trouble.repair(self.shim_from.as_deref(), &self.helper)
    }

    fn extras(&self) -> Extras {
        Extras { health: self.health, links: self.links }
    }

    fn read_nvml(&self, folder: Option<&Path>) -> Result<Inventory, DriverError> {
        let (folder, extras) = (folder.map(Path::to_owned), self.extras());
        within(self.helper.limit, move || describe::read(&Nvml::open(folder.as_deref())?, extras))?
    }

    /// Learns CUDA's default order, if it can differ from the PCI order.
    pub fn add_cuda_order(&self, inventory: &mut Inventory) -> Result<(), DriverError> {
        if !inventory.has_mixed_models() || inventory.fastest_first.is_some() {
            return Ok(());
        }
        let devices = self.helper.cuda_devices(inventory.shim.as_ref()).map_err(|error| {
            if error.is_certain() {
                return error;
            }
            let fix = "set CUDA_DEVICE_ORDER=PCI_BUS_ID or use UUIDs";
            DriverError::Other(format!(
                "the GPUs are of mixed models, and CUDA does not say how it numbers them ({error}); {fix}"
            ))
        })?;
        inventory.fastest_first = Some(devices.into_iter().map(|device| device.uuid).collect());
        Ok(())
    }

    /// Fails if CUDA is certain not to start, though NVML lists GPUs.
    pub fn rule_out_broken_cuda(&self, inventory: &Inventory) -> Result<(), DriverError> {
        match self.helper.cuda_devices(inventory.shim.as_ref()) {
            Err(error) if error.is_certain() || matches!(error, DriverError::TimedOut(_)) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}
