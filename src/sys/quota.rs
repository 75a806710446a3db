//! The CPU time that cgroups allow this process, which containers often limit in place of its CPUs.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::read_value;

/// The limit of one cgroup, which all of its processes share.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    /// Tells this cgroup from others, also across containers.
    pub cgroup: u64,
    /// How many CPUs it can keep busy.
    pub cpus: f64,
}

/// The cgroups that this process is in, one on each line.
pub fn memberships() -> String {
    read_value("/proc/self/cgroup").unwrap_or_default()
}

/// The limits of this process's cgroup and of those above it.
pub fn quotas() -> Vec<Quota> {
    quotas_of(&memberships())
}

/// The same, for a caller that has read the [`memberships`] already.
pub fn quotas_of(memberships: &str) -> Vec<Quota> {
    let mut unified = None;
    for line in memberships.lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        match fields.next().zip(fields.next()) {
            Some(("", path)) => unified = Some(path),
            Some((controllers, path)) if controllers.split(',').any(|name| name == "cpu") => {
                return read_upwards("/sys/fs/cgroup/cpu", path, read_v1);
            }
            _ => {}
        }
    }
    unified.map_or_else(Vec::new, |path| read_upwards("/sys/fs/cgroup", path, read_v2))
}

/// A container may have its own cgroup mounted at the root, with the path leading nowhere.
fn read_upwards(root: &str, path: &str, read: fn(&Path) -> Option<f64>) -> Vec<Quota> {
    let quota = |path: &Path| {
        let folder = Path::new(root).join(path);
        Some(Quota { cpus: read(&folder)?, cgroup: folder.metadata().ok()?.ino() })
    };
    Path::new(path.trim_start_matches('/')).ancestors().filter_map(quota).collect()
}

/// A cgroup without a limit has `max` or -1 as its time, which gives `None`.
fn ratio(time: &str, period: impl FnOnce() -> Option<String>) -> Option<f64> {
    Some(time.parse::<u64>().ok()? as f64 / period()?.parse::<u64>().ok()? as f64)
}

fn read_v1(folder: &Path) -> Option<f64> {
    let time = read_value(folder.join("cpu.cfs_quota_us"))?;
    ratio(&time, || read_value(folder.join("cpu.cfs_period_us")))
}

fn read_v2(folder: &Path) -> Option<f64> {
    let limit = read_value(folder.join("cpu.max"))?;
    let (time, period) = limit.split_once(' ')?;
    ratio(time, || Some(period.to_owned()))
}
