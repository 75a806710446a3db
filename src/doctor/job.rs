//! The scheduler's job that we are in, and the claims folder.

use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::broker::{self, Store};
use crate::finding::Finding;
use crate::finding::Severity::Warning;
use crate::gpu::nvidia::devices;
use crate::site::Identity;
use crate::site::scheduler::{self, GpuAccess};
use crate::sys::command::quote;
use crate::sys::{Env, read_value};

pub fn examine(env: &Env, identity: &Identity, usable_gpus: usize) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(grant) = scheduler::grant(env) {
        let is_denied = |file: &PathBuf| access(file, Access::READ_OK) == Err(Errno::PERM);
        let (denied, allowed): (Vec<_>, Vec<_>) =
            devices::gpu_files().into_iter().partition(is_denied);
        findings = grant.findings(&GpuAccess {
            usable: usable_gpus,
            allowed: allowed.len(),
            denied: denied.first().map(PathBuf::as_path),
            local_size: identity.local_size,
        });
    }
    findings.extend(private_claims(env));
    findings.extend(broken_claims(env));
    findings
}

/// The device and inner path of the mount that holds `path`, as a process sees it.
fn mount_of(path: &Path, pid: &str) -> Option<(String, String)> {
    let table = read_value(format!("/proc/{pid}/mountinfo"))?;
    let mounts = table
        .lines()
        .map(|line| line.split(' ').collect::<Vec<_>>())
        .filter(|fields| fields.len() > 4 && path.starts_with(fields[4]));
    // Of equally deep mounts the last one covers the others.
    mounts
        .max_by_key(|fields| fields[4].len())
        .map(|fields| (fields[2].to_owned(), fields[3].to_owned()))
}

fn private_claims(env: &Env) -> Option<Finding> {
    let folder = broker::folder(env);
    let (ours, systems) = (mount_of(folder, "self")?, mount_of(folder, "1")?);
    let finding = Warning.of(
        "claims-private",
        "the claims folder is private to this job, so other jobs on the node do not see its claims",
    );
    let evidence = format!("{} is on another mount here than for process 1", quote(folder));
    (ours != systems).then(|| {
        finding
            .seen(evidence)
            .fix("export GPURUN_STATE_DIR=FOLDER  # local to the node and shared by its jobs")
    })
}

fn broken_claims(env: &Env) -> Vec<Finding> {
    let mut store = Store::open(env);
    store.claims();
    let finding = |warning| {
        Warning
            .of("claims-broken", "claims between jobs do not work fully")
            .seen(warning)
            .fix("export GPURUN_STATE_DIR=FOLDER")
    };
    store.warnings.into_iter().map(finding).collect()
}
