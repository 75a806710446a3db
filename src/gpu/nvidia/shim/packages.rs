//! The driver's `.deb` and `.rpm` files: which of them matter, and unpacking them without root.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::cache::Cache;
use crate::sys::command::{self, quote};
use crate::sys::{file_name, list_dir, reason};

const UNPACK_LIMIT: Duration = Duration::from_secs(300);

/// A package of the compute driver has one of these in its name.
const WANTED: [&str; 10] =
    ["cuda", "compute", "-ml", "nvml", "ptxjit", "nvvm", "gpucomp", "pkcs11", "smi", "utils"];
const UNWANTED: [&str; 6] = ["i386", "i686", "32bit", "cudadebugger", "debuginfo", ".src."];

pub fn is_package(path: &Path) -> bool {
    path.is_file() && path.extension().is_some_and(|ending| ending == "deb" || ending == "rpm")
}

/// The packages of one driver version in a folder.
pub fn in_folder(folder: &Path, version: &str) -> Vec<PathBuf> {
    let mut files = list_dir(folder);
    files.retain(|path| is_wanted(&file_name(path), version) && is_package(path));
    files
}

fn is_wanted(name: &str, version: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let has = |word: &&str| name.contains(word);
    name.contains(&format!("{version}-")) && WANTED.iter().any(has) && !UNWANTED.iter().any(has)
}

/// Why a package cannot be unpacked.
#[derive(Debug, thiserror::Error)]
#[error("cannot unpack {} ({})", quote(package), reason(error))]
pub struct UnpackError {
    package: PathBuf,
    error: io::Error,
}

impl UnpackError {
    pub fn fix(&self) -> String {
        let tool = if is_rpm(&self.package) { "bsdtar xf" } else { "ar x and tar xf" };
        format!(
            "see that it is whole and readable, or unpack it with {tool} and give --shim-from that folder"
        )
    }
}

fn is_rpm(package: &Path) -> bool {
    package.extension().is_some_and(|ending| ending == "rpm")
}

/// The folder in the cache that holds a package's files.
pub fn unpack(package: &Path, cache: &Cache) -> Result<PathBuf, UnpackError> {
    let size = package.metadata().map_or(0, |metadata| metadata.len());
    let key = format!("{}\0{size}", file_name(package));
    let extract = |folder: &Path| {
        let package = std::path::absolute(package)?;
        if is_rpm(&package) {
            extract_rpm(&package, folder)
        } else {
            run(Command::new("dpkg-deb").arg("-x").arg(package).arg(folder))
        }
    };
    cache
        .entry("package", key.as_bytes(), extract)
        .map_err(|error| UnpackError { package: package.to_owned(), error })
}

/// `rpm2archive` comes with `rpm` itself, which `cpio` does not. Given `-`, every version of it
/// reads standard input and writes to standard output.
fn extract_rpm(package: &Path, folder: &Path) -> io::Result<()> {
    const SCRIPT: &str =
        r#"rpm2archive - <"$1" >.archive && tar -xf .archive --no-same-owner && rm .archive"#;
    run(Command::new("sh").args(["-c", SCRIPT, "sh"]).arg(package).current_dir(folder))
}

fn run(command: &mut Command) -> io::Result<()> {
    let program = quote(command.get_program());
    let output = command::run(command, "", UNPACK_LIMIT)
        .map_err(|error| io::Error::other(format!("{program}: {}", reason(&error))))?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = output.stderr.lines().next().map(str::to_owned);
    Err(io::Error::other(complaint.unwrap_or(output.status.to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_distributions_compute_packages_are_taken_and_no_others() {
        let is_taken = |name: &str| is_wanted(&name.replace('V', "570.172.08"), "570.172.08");
        for name in [
            "libcuda1_V-1_amd64.deb",
            "libnvidia-tesla-570-ml1_V-3~deb12u1_amd64.deb",
            "nvidia-tesla-smi_V-1_amd64.deb",
            "nvidia-cuda-mps_V-1_arm64.deb",
            "libnvidia-compute-570-server_V-0ubuntu0.22.04.1_amd64.deb",
            "nvidia-utils-570_1%3aV-0ubuntu1_amd64.deb",
            "nvidia-driver-cuda-libs-V-1.el9.x86_64.rpm",
            "libnvidia-ml-V-1.el9.x86_64.rpm",
            "xorg-x11-drv-nvidia-cuda-V-1.fc42.x86_64.rpm",
            "nvidia-compute-utils-G06-V-1.x86_64.rpm",
        ] {
            assert!(is_taken(name), "{name}");
        }
        for name in [
            "libcuda1_V-1_i386.deb",
            "libcuda1_580.65.06-1_amd64.deb",
            "libnvidia-gl-570_V-0ubuntu1_amd64.deb",
            "kmod-nvidia-latest-dkms-V-1.el9.x86_64.rpm",
            "nvidia-driver-cuda-libs-V-1.el9.i686.rpm",
        ] {
            assert!(!is_taken(name), "{name}");
        }
    }
}
