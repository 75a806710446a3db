//! Why CUDA or NVML does not start: the cause and the fix for each error that they are known to give.
//!
//! The errors that gpurun acts on (a stub, a mismatch, no device) are variants of
//! [`DriverError`](super::DriverError) instead.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The code that `cuInit` or `nvmlInit` returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartFailure {
    /// A `CUresult`.
    Cuda(u32),
    /// An `nvmlReturn_t`.
    Nvml(u32),
}

/// What an error means.
#[derive(Clone, Copy, Debug)]
pub struct Diagnosis {
    /// What is wrong.
    pub cause: &'static str,
    /// What to do.
    pub fix: &'static str,
}

impl StartFailure {
    /// Its cause and its fix.
    pub fn diagnosis(self) -> Diagnosis {
        let (cause, fix) = match self {
            StartFailure::Cuda(code) => of_cuda(code),
            StartFailure::Nvml(code) => of_nvml(code),
        };
        Diagnosis { cause, fix }
    }
}

impl fmt::Display for StartFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (call, code) = match self {
            StartFailure::Cuda(code) => ("cuInit", code),
            StartFailure::Nvml(code) => ("nvmlInit", code),
        };
        write!(f, "{call} gives error {code}: {}", self.diagnosis().cause)
    }
}

const UNLISTED: (&str, &str) = (
    "gpurun does not know this error",
    "ask an administrator for the driver's own messages: dmesg | grep NVRM",
);

fn of_cuda(code: u32) -> (&'static str, &'static str) {
    match code {
        1 => (
            "a CUDA variable has a value that the driver rejects",
            "unset the variables that env | grep ^CUDA_ shows, one at a time",
        ),
        2 => (
            "CUDA cannot reserve its address space",
            "lift the limit with ulimit -v unlimited; under AddressSanitizer set ASAN_OPTIONS=protect_shadow_gap=0",
        ),
        3 => (
            "the driver cannot set up unified memory, or the GPU is in MIG mode and not ready",
            "ask an administrator to load nvidia_uvm again, on a recent kernel with uvm_disable_hmm=1",
        ),
        46 => (
            "the GPU is busy or unavailable",
            "see with gpurun status whether it is in exclusive mode and held, and wait or choose another",
        ),
        101 => (
            "a GPU is named twice, or one of the node's GPUs has failed",
            "correct CUDA_VISIBLE_DEVICES, and see whether nvidia-smi shows every GPU",
        ),
        102 => (
            "this virtual GPU has no licence",
            "ask an administrator to check nvidia-gridd and its licence server",
        ),
        205 => (
            "the driver cannot map the GPU's memory",
            "ask an administrator to look for Xid and BAR errors in dmesg, and to reset the GPU",
        ),
        214 => (
            "the GPU has an uncorrectable memory error",
            "ask an administrator to reset it with nvidia-smi -r",
        ),
        304 => (
            "the system refused a call that CUDA needs",
            "raise ulimit -n, and in a sandbox or container allow Unix sockets, /proc and /dev/nvidia*",
        ),
        800 => (
            "this user or container may not use CUDA on the GPU",
            "ask an administrator for access to /dev/nvidia* and, with MIG, /dev/nvidia-caps",
        ),
        801 => (
            "this GPU or virtual GPU profile does not support CUDA with this driver",
            "ask an administrator for a compute profile, or for the driver that suits the GPU",
        ),
        802 => (
            "the NVSwitch fabric is not ready",
            "ask an administrator to start nvidia-fabricmanager, of exactly the driver's version",
        ),
        805 => (
            "an MPS daemon refused the connection, or its server did not start",
            "read that daemon's log, or set CUDA_MPS_PIPE_DIRECTORY to an empty folder to run without it",
        ),
        806 => (
            "the MPS server broke off the connection",
            "start the daemon again, with the libraries and in the container that the program uses",
        ),
        807 => (
            "the MPS server is recovering from a client's fault",
            "end the clients of that daemon, and try again",
        ),
        808 => ("the MPS server has as many clients as it can take", "use fewer ranks per GPU"),
        809 => (
            "the MPS server has no connections to the GPU left",
            "lower CUDA_DEVICE_MAX_CONNECTIONS, or use fewer ranks per GPU",
        ),
        999 => (
            "the nvidia_uvm module is not loaded or is stuck, as often after a suspend",
            "ask an administrator to end the GPU's programs and run: rmmod nvidia_uvm; modprobe nvidia_uvm",
        ),
        _ => UNLISTED,
    }
}

fn of_nvml(code: u32) -> (&'static str, &'static str) {
    match code {
        8 => (
            "a GPU's power cable is not connected properly",
            "ask an administrator to check the cables and the power supply",
        ),
        10 => (
            "a GPU did not answer the driver in time",
            "try again, and then ask an administrator to look for GSP timeouts in dmesg",
        ),
        11 => (
            "the kernel gets no interrupts from a GPU",
            "ask an administrator to check the interrupt (MSI) settings of the kernel or the virtual machine",
        ),
        12 => (
            "NVML cannot load a library that it needs",
            "install the whole driver; in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility",
        ),
        13 => (
            "this NVML lacks a function that gpurun needs",
            "ask an administrator for driver 470 or later",
        ),
        14 => (
            "a GPU's infoROM is corrupted",
            "ask an administrator to send nvidia-bug-report.sh's output to the GPU's vendor",
        ),
        15 => (
            "a GPU has fallen off the PCI bus",
            "ask an administrator to power the machine off and on, and to check its cooling and power",
        ),
        16 => ("a GPU needs a reset", "ask an administrator for: nvidia-smi -r"),
        20 => ("NVML ran out of memory", "raise ulimit -v, or the job's memory limit"),
        27 => (
            "the driver is still starting, or is waiting for the fabric",
            "try again in a minute, and then ask an administrator to check nvidia-fabricmanager",
        ),
        999 => (
            "the driver finds no GPU that works, or a container has lost its access to them",
            "start the container again; outside one, ask an administrator for: dmesg | grep NVRM",
        ),
        _ => UNLISTED,
    }
}
