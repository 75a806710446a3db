//! `gpurun status`: each GPU's memory, utilisation, processes and claims.

use serde::Serialize;

use super::document::{Document, FORMAT};
use super::text::{columns, known, titles};
use crate::node::{ComputeMode, CpuSet, GpuIndex, Uuid};
use crate::units::Mib;

/// Who is using the GPUs of a node.
#[derive(Serialize)]
pub struct StatusDocument<'a> {
    format: u32,
    /// The node's host name.
    node: Option<&'a str>,
    /// Its GPUs, by index.
    gpus: Vec<GpuStatus<'a>>,
    /// What could not be read.
    warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct GpuStatus<'a> {
    /// Its number, as in `nvidia-smi`.
    pub index: GpuIndex,
    /// Its UUID.
    pub uuid: Option<&'a Uuid>,
    /// Its model.
    pub name: Option<&'a str>,
    /// Its free memory.
    pub free_mib: Option<Mib>,
    /// All its memory.
    pub total_mib: Option<Mib>,
    /// The percentage of time in which a kernel ran, just now.
    pub utilization_percent: Option<u32>,
    /// Its compute mode.
    pub mode: ComputeMode,
    /// The processes that compute on it, if the driver lists them.
    pub processes: Option<Vec<ProcessStatus>>,
    /// The ranks that gpurun has placed on it.
    pub claims: Vec<ClaimStatus<'a>>,
}

#[derive(Serialize)]
pub struct ProcessStatus {
    /// Its process id.
    pub pid: u32,
    /// Its user's name, if `/proc` shows it.
    pub user: Option<String>,
    /// Its program's name, if `/proc` shows it.
    pub program: Option<String>,
    /// The GPU memory that it has.
    pub used_mib: Option<Mib>,
}

#[derive(Serialize)]
pub struct ClaimStatus<'a> {
    /// The rank's process id.
    pub pid: u32,
    /// Its user's id.
    pub uid: u32,
    /// Its user's name.
    pub user: String,
    /// Its program's name, if `/proc` shows it.
    pub program: Option<String>,
    /// Its `--gpu-mem`.
    pub need_mib: Option<Mib>,
    /// The GPU memory that it has; `null` until the driver shows it on the GPU.
    pub used_mib: Option<Mib>,
    /// Its CPUs, if it asked for a number of cores.
    pub cpus: Option<&'a CpuSet>,
}

impl<'a> StatusDocument<'a> {
    pub fn new(node: Option<&'a str>, gpus: Vec<GpuStatus<'a>>, warnings: Vec<String>) -> Self {
        StatusDocument { format: FORMAT, node, gpus, warnings }
    }
}

impl Document for StatusDocument<'_> {
    fn text(&self) -> String {
        let mut gpus =
            vec![titles(["GPU", "Name", "Free", "Total", "Busy", "Processes", "Claims"])];
        gpus.extend(self.gpus.iter().map(GpuStatus::row));
        let head = ["GPU", "Kind", "PID", "User", "Program", "Memory used", "Asked for", "CPUs"];
        let mut users = vec![titles(head)];
        for gpu in &self.gpus {
            users.extend(gpu.processes.iter().flatten().map(|process| process.row(gpu.index)));
            users.extend(gpu.claims.iter().map(|claim| claim.row(gpu.index)));
        }
        if users.len() == 1 {
            return columns(&gpus);
        }
        format!("{}\n{}", columns(&gpus), columns(&users))
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl GpuStatus<'_> {
    fn row(&self) -> Vec<String> {
        vec![
            self.index.to_string(),
            known(self.name),
            known(self.free_mib),
            known(self.total_mib),
            known(self.utilization_percent.map(|percent| format!("{percent}%"))),
            known(self.processes.as_ref().map(Vec::len)),
            self.claims.len().to_string(),
        ]
    }
}

impl ProcessStatus {
    fn row(&self, gpu: GpuIndex) -> Vec<String> {
        vec![
            gpu.to_string(),
            "process".into(),
            self.pid.to_string(),
            known(self.user.as_ref()),
            known(self.program.as_ref()),
            known(self.used_mib),
        ]
    }
}

impl ClaimStatus<'_> {
    fn row(&self, gpu: GpuIndex) -> Vec<String> {
        vec![
            gpu.to_string(),
            "claim".into(),
            self.pid.to_string(),
            self.user.clone(),
            known(self.program.as_ref()),
            self.used_mib.map_or("not yet".into(), |used| used.to_string()),
            known(self.need_mib),
            known(self.cpus),
        ]
    }
}
