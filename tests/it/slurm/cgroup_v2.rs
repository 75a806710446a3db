//! Slurm with cgroup v2, real cpusets and an eBPF device filter, on the guest's 2 x 20 cores.

use super::*;

#[test]
fn the_reference_job_and_per_task_gpus() {
    require!(guest_kernel(), "Debian's package lists");
    require!(root(), "root");
    let script = "tests/programs/slurm-in-guest.sh";
    let output = guest_env().sh(&in_guest_with_slurm(Slurm::V24_11, script, 690)).silent();
    let case = |name: &str| {
        let mut ranks: Vec<&str> =
            output.stdout.lines().filter_map(|line| line.strip_prefix(name)).collect();
        ranks.sort();
        ranks
    };
    let mut reference: Vec<String> = (0..40).map(|cpu| format!("{} {cpu} 01", cpu / 20)).collect();
    reference.sort();
    assert_eq!(case("reference "), reference);
    assert_eq!(case("wrapped "), ["0 0-19 0", "1 20-39 1"]);
    assert_eq!(case("launched "), ["0 0-19 0", "1 20-39 1"]);
    assert_eq!(case("resized "), ["0 0-9 01", "0 10-19 01", "1 20-29 01", "1 30-39 01"]);
    assert_eq!(output.stdout.lines().last().unwrap().split(',').count(), 2, "{output}");
}
