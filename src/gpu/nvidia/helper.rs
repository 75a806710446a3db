//! The questions that NVIDIA's driver is asked in a child process.

use std::ffi::OsString;
use std::process::Command;

use super::cuda::{AliasFolder, Cuda, CudaDevice, CudaFreeMemory, free_memory_of_each};
use super::driver::{CudaVersion, DriverError};
use super::mps::{NO_MPS, PIPE_VARIABLE};
use super::nvml::Nvml;
use super::shim::Shim;
use crate::gpu::helper::{Helper, end_with_parent, reply};
use crate::gpu::mask;
use crate::sys::Env;

/// The child's side: what to print for a question, unless it is unknown.
pub fn answer(env: &Env, question: &str) -> Option<String> {
    if question.starts_with("cuda-") || question == "start-nvml" {
        end_with_parent();
    }
    match question {
        "cuda-devices" => Some(reply(&start_cuda(env).and_then(|cuda| cuda.devices()))),
        "cuda-rooms" => {
            Some(reply(&start_cuda(env).and_then(|cuda| free_memory_of_each(&cuda, true))))
        }
        "cuda-shared-rooms" => {
            Some(reply(&start_cuda(env).and_then(|cuda| free_memory_of_each(&cuda, false))))
        }
        "cuda-version" => Some(reply(&AliasFolder::enter(env).and_then(Cuda::version))),
        "start-nvml" => Some(reply(&Nvml::open(None).map(drop))),
        _ => None,
    }
}

/// Starts CUDA in a child, which runs again from its start first: see [`AliasFolder::enter`].
pub fn start_cuda(env: &Env) -> Result<Cuda, DriverError> {
    Cuda::open(AliasFolder::enter(env)?, None)
}

/// Gives a child the shim, and keeps it from any MPS daemon. As a client it would start a server
/// for this user, or wait for another user's to end.
pub fn isolate<'a>(env: &Env, child: &'a mut Command, shim: Option<&Shim>) -> &'a mut Command {
    child.env(PIPE_VARIABLE, NO_MPS).envs(shim.map(|shim| shim.variables(env)).unwrap_or_default())
}

impl Helper {
    /// All the devices that CUDA has, in its default order.
    pub fn cuda_devices(&self, shim: Option<&Shim>) -> Result<Vec<CudaDevice>, DriverError> {
        self.cuda_devices_with(shim, &[])
    }

    /// The same, with some variables that change what CUDA shows.
    pub fn cuda_devices_with(
        &self,
        shim: Option<&Shim>,
        variables: &[(&str, OsString)],
    ) -> Result<Vec<CudaDevice>, DriverError> {
        self.ask("cuda-devices", "", |child| {
            child.env_remove(mask::CUDA).env_remove(mask::CUDA_ORDER);
            isolate(&self.env, child, shim).envs(variables.iter().cloned());
        })?
    }

    /// The free memory of the devices in this process's mask. The others may be another job's.
    pub fn cuda_free_memory(
        &self,
        shim: Option<&Shim>,
        with_exclusive: bool,
    ) -> Result<Vec<CudaFreeMemory>, DriverError> {
        let question = if with_exclusive { "cuda-rooms" } else { "cuda-shared-rooms" };
        self.ask(question, "", |child| _ = isolate(&self.env, child, shim))?
    }

    /// The newest CUDA that the driver runs.
    pub fn cuda_version(&self, shim: Option<&Shim>) -> Result<CudaVersion, DriverError> {
        self.ask("cuda-version", "", |child| _ = isolate(&self.env, child, shim))?
    }

    /// Whether NVML starts.
    pub fn start_nvml(&self, shim: Option<&Shim>) -> Result<(), DriverError> {
        self.ask("start-nvml", "", |child| _ = isolate(&self.env, child, shim))?
    }
}
