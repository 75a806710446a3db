//! A real kernel with 2 sockets of 20 cores under QEMU. GPU 0 is next to CPUs 0-19, and GPU 1 next to 20-39.

use super::{FakeGpu, Slurm, TestEnv, fake_gpu, repo};

/// Stand-in GPUs at the PCI addresses of the guest's devices. NVML's own idea of the locality is wrong, since sysfs outranks it.
pub fn guest_env() -> TestEnv {
    TestEnv::with(vec![
        FakeGpu { bus: 0x21, free_mib: 11264, cpus: vec![39], ..fake_gpu(0) },
        FakeGpu { bus: 0x31, free_mib: 27648, ..fake_gpu(1) },
    ])
}

/// The command that runs one of the repository's scripts in the guest.
pub fn in_guest(script: &str, seconds: u32) -> String {
    in_guest_with("", script, seconds)
}

/// The same, with options for `tests/rigs/numa-guest.sh`.
pub fn in_guest_with(options: &str, script: &str, seconds: u32) -> String {
    guest_command(options, &format!("{:?}", repo(script)), seconds)
}

/// The same, beside a Slurm with one node and cgroup v2.
pub fn in_guest_with_slurm(slurm: Slurm, script: &str, seconds: u32) -> String {
    let [rig, script] = ["tests/rigs/with-slurm.sh", script].map(repo);
    guest_command("", &format!("{} {rig:?} {script:?}", slurm.prefix()), seconds)
}

/// Whether the guest's kernel can be had from the package lists.
pub fn guest_kernel() -> Option<()> {
    let shown =
        std::process::Command::new("apt-cache").args(["show", "linux-image-amd64"]).output();
    shown.is_ok_and(|output| output.status.success()).then_some(())
}

fn guest_command(options: &str, command: &str, seconds: u32) -> String {
    let variables = "LD_LIBRARY_PATH=$LD_LIBRARY_PATH STANDIN_MACHINE=$STANDIN_MACHINE $(env | grep ^OMPI_ | grep -v oversub)";
    let [rig, cache, setup] =
        ["tests/rigs/numa-guest.sh", "target/tools/guest", "tests/rigs/with-gpurun.sh"].map(repo);
    format!(
        "{rig:?} {options} --cache {cache:?} --timeout {seconds} -- env {variables} {setup:?} {command}"
    )
}
