//! The result of one test, as it travels between ranks and to the launching gpurun.

use serde::{Deserialize, Serialize};

use crate::gpu::self_test::{Measured, SelfTestError};
use crate::protocol::PlacedGpu;
use crate::sys::{CpuSet, host_name};

/// One rank's test of one GPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The node.
    pub host: String,
    /// The rank in the job.
    pub rank: usize,
    /// Its CPUs.
    pub cpus: CpuSet,
    /// The GPU; none if the rank has none.
    pub gpu: Option<PlacedGpu>,
    /// The figures, or the message for the user.
    pub outcome: Result<Measured, String>,
    /// The kind of failure, where its message has details that differ from rank to rank.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure_kind: Option<FailureKind>,
}

/// Failures that are reported together, whatever their details.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The GPU is not the planned one.
    WrongDevice,
    /// It computes or copies wrongly.
    WrongValues,
}

impl Record {
    /// The record of a test on this node.
    pub fn new(
        rank: usize,
        cpus: &CpuSet,
        gpu: Option<&PlacedGpu>,
        outcome: Result<Measured, SelfTestError>,
    ) -> Record {
        let failure_kind = match outcome {
            Err(SelfTestError::WrongDevice { .. }) => Some(FailureKind::WrongDevice),
            Err(SelfTestError::WrongValues { .. } | SelfTestError::ChangedData) => {
                Some(FailureKind::WrongValues)
            }
            _ => None,
        };
        Record {
            host: host_name(),
            rank,
            cpus: cpus.clone(),
            gpu: gpu.cloned(),
            outcome: outcome.map_err(|error| error.to_string()),
            failure_kind,
        }
    }

    /// Whether two tests that failed did so in the same way.
    pub(super) fn fails_like(&self, other: &Record) -> bool {
        let is_same_kind = self.failure_kind.is_some() && self.failure_kind == other.failure_kind;
        is_same_kind || self.outcome == other.outcome
    }
}
