//! Asking the driver in a child process. CUDA reads its variables once and cannot be unloaded,
//! and a wrong library may crash, so gpurun never starts CUDA in a process of its own that matters.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cuda::{AliasFolder, Cuda, CudaDevice, CudaFreeMemory, free_memory_of_each};
use super::driver::{CudaVersion, DriverError};
use super::mps::{NO_MPS, PIPE_VARIABLE};
use super::nvml::Nvml;
use super::shim::Shim;
use super::visibility::mask;
use crate::sys::{self, Env, command, loader};

static EXECUTABLE: OnceLock<Option<PathBuf>> = OnceLock::new();

/// Says that this process is the gpurun command, and so can be its own helper.
pub fn run_in_own_executable() {
    EXECUTABLE.get_or_init(|| Some(sys::OWN_EXECUTABLE.into()));
}

/// For the library: the command that was installed with it, else any.
fn find_executable(env: &Env) -> Option<PathBuf> {
    let library =
        loader::file_holding(find_executable as *const _).and_then(|file| file.canonicalize().ok());
    let beside = library
        .iter()
        .flat_map(|file| [file.with_file_name("gpurun"), file.with_file_name("../bin/gpurun")]);
    beside.chain(env.find_programs("gpurun")).find(|path| command::is_executable(path))
}

/// Starts gpurun again, to answer one question.
#[derive(Clone, Debug)]
pub struct Helper {
    /// The environment of the process that asks.
    pub env: Env,
    /// How long the driver may take.
    pub limit: Duration,
}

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

/// The parent holds the time limit, so a child that hangs in the driver must not outlive it.
pub fn end_with_parent() {
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
}

/// Starts CUDA in a child, which runs again from its start first: see [`AliasFolder::enter`].
pub fn start_cuda(env: &Env) -> Result<Cuda, DriverError> {
    Cuda::open(AliasFolder::enter(env)?, None)
}

/// A child's answer. It has a line of its own, since a stub library prints a banner first.
pub fn reply(answer: &impl Serialize) -> String {
    format!("\n{}\n", serde_json::to_string(answer).unwrap_or_default())
}

/// The last line of a child's output that is an answer.
pub(super) fn read_reply<T: DeserializeOwned>(output: &str) -> Option<T> {
    output.lines().rev().find_map(|line| serde_json::from_str(line).ok())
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
            child.env_remove(mask::VARIABLE).env_remove(mask::ORDER_VARIABLE);
            isolate(&self.env, child, shim).envs(variables.iter().cloned());
        })
    }

    /// The free memory of the devices in this process's mask. The others may be another job's.
    pub fn cuda_free_memory(
        &self,
        shim: Option<&Shim>,
        with_exclusive: bool,
    ) -> Result<Vec<CudaFreeMemory>, DriverError> {
        let question = if with_exclusive { "cuda-rooms" } else { "cuda-shared-rooms" };
        self.ask(question, "", |child| _ = isolate(&self.env, child, shim))
    }

    /// The newest CUDA that the driver runs.
    pub fn cuda_version(&self, shim: Option<&Shim>) -> Result<CudaVersion, DriverError> {
        self.ask("cuda-version", "", |child| _ = isolate(&self.env, child, shim))
    }

    /// Whether NVML starts.
    pub fn start_nvml(&self, shim: Option<&Shim>) -> Result<(), DriverError> {
        self.ask("start-nvml", "", |child| _ = isolate(&self.env, child, shim))
    }

    /// Runs `gpurun --internal=QUESTION` with `input`, in the environment that `prepare` gives it.
    pub fn ask<T: DeserializeOwned, E: DeserializeOwned + From<DriverError>>(
        &self,
        question: &str,
        input: &str,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<T, E> {
        let Some(executable) = EXECUTABLE.get_or_init(|| find_executable(&self.env)) else {
            let cause =
                "this needs the gpurun command, which is neither beside the library nor on PATH";
            return Err(DriverError::Other(cause.into()).into());
        };
        let mut child = Command::new(executable);
        prepare(child.arg0("gpurun").arg(format!("--internal={question}")));
        let output =
            command::run(&mut child, input, self.limit).map_err(|error| match error.kind() {
                ErrorKind::TimedOut => DriverError::TimedOut(self.limit),
                _ => DriverError::Other(format!(
                    "cannot start a helper process: {}",
                    sys::reason(&error)
                )),
            })?;
        let crashed = || Err(DriverError::Crashed(output.status.to_string()).into());
        read_reply(&output.stdout).unwrap_or_else(crashed)
    }
}
