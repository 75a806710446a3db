//! What a process that has called the library tells its workers.
//!
//! A worker may be a new interpreter, and the library changes no variable unless asked to. So the
//! record is a file in memory, which workers find among the open files of their ancestors.

use std::fs::{self, File};
use std::io::{self, Write};

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::placement::CallerRank;
use super::shared_gpus::SharedGpus;
use crate::protocol::RankPlacement;
use crate::sys::process::{Process, ProcessId};
use crate::sys::{CpuSet, list_dir};

const NAME: &str = "gpurun-placement";

/// The placement of one process.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallRecord {
    pub process: ProcessId,
    pub placement: RankPlacement,
    pub caller: CallerRank,
    /// Its CPUs before the call.
    pub cpus_before: CpuSet,
    /// The GPUs that its workers divide. Without these, each is a job of its own.
    pub for_workers: Option<SharedGpus>,
}

impl CallRecord {
    /// Workers can read the record for as long as the file is open.
    pub fn publish(&self) -> io::Result<File> {
        let mut file = File::from(memfd_create(NAME, MemfdFlags::CLOEXEC)?);
        file.write_all(&serde_json::to_vec(self)?)?;
        Ok(file)
    }

    /// The record that a process has published.
    pub fn of(process: &Process) -> Option<CallRecord> {
        let mut files = list_dir(format!("/proc/{}/fd", process.id.pid));
        let target = format!("/memfd:{NAME} (deleted)");
        files.retain(|file| fs::read_link(file).is_ok_and(|link| link.as_os_str() == &*target));
        let mut records =
            files.iter().filter_map(|file| serde_json::from_slice(&fs::read(file).ok()?).ok());
        // A fork has its parent's files too.
        records.find(|record: &CallRecord| record.process == process.id)
    }
}
