//! What a GPU's self-test is asked, and what it answers.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::gpu::nvidia::DriverError;
use crate::gpu::runtime::CallError;
use crate::node::{GpuKey, Ordinal, Vendor};

/// What the child is to test.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The number by which the program will ask for the GPU.
    pub ordinal: Ordinal,
    /// The GPU that it should get.
    #[serde(rename = "uuid")]
    pub gpu: GpuKey,
    /// Makes the data differ from rank to rank.
    pub seed: u32,
    /// Whether it must turn out to be an MPS client.
    pub mps: bool,
    /// The program, whose own search paths may lead to other driver libraries.
    pub program: Option<OsString>,
    /// How long the test may take.
    pub limit: Duration,
}

impl Task {
    /// The failure if its ordinal leads to the GPU `found`.
    pub fn wrong_device(&self, vendor: Vendor, found: GpuKey) -> SelfTestError {
        SelfTestError::WrongDevice {
            vendor,
            ordinal: self.ordinal,
            found,
            planned: self.gpu.clone(),
        }
    }
}

/// The figures of a test that passed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    /// The kernel's time.
    pub kernel_ms: f64,
    /// Bandwidth from pinned host memory, in GB/s.
    pub to_device_gbs: f64,
    /// Bandwidth to pinned host memory, in GB/s.
    pub to_host_gbs: f64,
}

/// Why a test did not pass.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum SelfTestError {
    /// The rank has no GPU.
    #[error("there is nothing to test, since the rank falls back to the CPU")]
    NoGpu,
    /// The ordinal leads to another GPU than the planned one.
    #[error("wrong device: {}'s device {ordinal} is {found}, not {planned}", vendor.runtime())]
    WrongDevice {
        #[serde(default)]
        vendor: Vendor,
        ordinal: Ordinal,
        found: GpuKey,
        planned: GpuKey,
    },
    /// A copy to the GPU and back changed the data.
    #[error("wrong values: data came back from the GPU changed")]
    ChangedData,
    /// The kernel got `count` values wrong, of which the one at `index` is the first.
    #[error(
        "wrong values: {count} of {total}; value {index} is {found:#010x}, not {expected:#010x}"
    )]
    WrongValues { count: usize, total: usize, index: usize, found: u32, expected: u32 },
    /// The process should be an MPS client, and is not.
    #[error("CUDA did not join the MPS daemon")]
    NotMpsClient,
    /// The test did not end in this time.
    #[error("the test hung, and was ended after {0:?} (--driver-timeout)")]
    Hung(Duration),
    /// HIP or Level Zero failed, in these words.
    #[error("{0}")]
    Runtime(String),
    /// NVIDIA's driver failed. The first release sends every failure in this form.
    #[error(transparent)]
    #[serde(untagged)]
    Driver(DriverError),
}

impl From<DriverError> for SelfTestError {
    fn from(error: DriverError) -> SelfTestError {
        match error {
            DriverError::TimedOut(limit) => SelfTestError::Hung(limit),
            other => SelfTestError::Driver(other),
        }
    }
}

impl From<CallError> for SelfTestError {
    fn from(error: CallError) -> SelfTestError {
        SelfTestError::Runtime(error.to_string())
    }
}
