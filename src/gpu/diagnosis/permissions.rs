//! Device files whose mode keeps the user out.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::finding::Finding;
use crate::finding::Severity::Fault;
use crate::sys::command::quote;
use crate::sys::{group_name, uid, user_name};

/// The finding on the first of `files` that this user may not open. A cgroup's refusal is `EPERM`,
/// and is the scheduler's intent; `EACCES` is a matter of file modes.
pub fn denied_file(files: impl IntoIterator<Item = PathBuf>) -> Option<Finding> {
    let denied = files
        .into_iter()
        .find(|path| access(path, Access::READ_OK | Access::WRITE_OK) == Err(Errno::ACCESS))?;
    let metadata = denied.metadata().ok()?;
    let (mode, group) = (metadata.mode() & 0o777, quote(group_name(metadata.gid())));
    let group_may_use_it = mode & 0o060 == 0o060 && metadata.gid() != 0;
    let command = if group_may_use_it {
        format!("usermod -aG {group} {}  # and then log in again", quote(user_name(uid())))
    } else {
        format!("chmod a+rw {}", denied.display())
    };
    let evidence = format!(
        "{} has mode {mode:o}, owner {} and group {group}",
        denied.display(),
        metadata.uid()
    );
    let finding = Fault.of("device-permissions", "this user may not open the GPU's device files");
    Some(finding.seen(evidence).fix(format!("ask an administrator for: {command}")))
}
