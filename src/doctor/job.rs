//! The scheduler's job that we are in, and the claims folder.

use std::path::{Path, PathBuf};

use procfs_core::process::MountInfo;

use crate::broker::{self, Store};
use crate::finding::Finding;
use crate::finding::Severity::Warning;
use crate::gpu::device_files::is_denied_by_cgroup;
use crate::gpu::diagnosis::Machine;
use crate::gpu::stack;
use crate::site::Identity;
use crate::site::scheduler::{self, GpuAccess};
use crate::sys::command::quote;
use crate::sys::{Env, read_value};

pub fn examine(env: &Env, identity: &Identity, machine: &Machine) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(grant) = scheduler::grant(env) {
        let (denied, allowed): (Vec<_>, Vec<_>) = stack(machine.vendor)
            .device_files()
            .into_iter()
            .partition(|file| is_denied_by_cgroup(file));
        findings = grant.findings(&GpuAccess {
            usable: machine.gpus.len(),
            allowed: allowed.len(),
            denied: denied.first().map(PathBuf::as_path),
            local_size: identity.local_size,
        });
    }
    findings.extend(private_claims(env));
    findings.extend(broken_claims(env));
    findings
}

/// The mount that holds `path`, as a process sees it.
fn mount_of(path: &Path, pid: &str) -> Option<MountInfo> {
    let table = read_value(format!("/proc/{pid}/mountinfo"))?;
    let mounts = table.lines().filter_map(|line| MountInfo::from_line(line).ok());
    // Of equally deep mounts the last one covers the others.
    mounts
        .filter(|mount| path.starts_with(&mount.mount_point))
        .max_by_key(|mount| mount.mount_point.as_os_str().len())
}

fn private_claims(env: &Env) -> Option<Finding> {
    let folder = broker::folder(env);
    let (ours, systems) = (mount_of(folder, "self")?, mount_of(folder, "1")?);
    if ours.majmin == systems.majmin && ours.root == systems.root {
        return None;
    }
    let finding = Warning.of(
        "claims-private",
        "the claims folder is private to this job, so other jobs on the node do not see its claims",
    );
    let evidence = format!("{} is on another mount here than for process 1", quote(folder));
    let fix = "export GPURUN_STATE_DIR=FOLDER  # local to the node and shared by its jobs";
    Some(finding.seen(evidence).fix(fix))
}

fn broken_claims(env: &Env) -> Vec<Finding> {
    let mut store = Store::open(env);
    store.jobs();
    let finding = |warning| {
        Warning
            .of("claims-broken", "claims between jobs do not work fully")
            .seen(warning)
            .fix("export GPURUN_STATE_DIR=FOLDER")
    };
    store.warnings.into_iter().map(finding).collect()
}
