//! Real Slurm, with stand-in GPUs.

use crate::support::*;

/// Prints a rank's number, its host and its GPU.
const WHERE: &str =
    "sh -c 'read host </proc/sys/kernel/hostname; echo $GPURUN_RANK $host/$GPURUN_GPU'";
const CGROUPS: &str = "TASKPLUGIN=task/cgroup PROCTRACK=cgroup";

/// Succeeded, with no message but that ranks share cores: the nodes claim more than this machine has.
#[track_caller]
fn untroubled(output: Output) -> Output {
    assert!(output.messages().iter().all(|line| line.contains("share cores")), "{output}");
    output.ok()
}

/// Has another job take the second socket of n1. Returns the options of a job that then gets both
/// GPUs, but cores next to GPU 0 only.
fn job_on_one_socket(cluster: &Cluster) -> &'static str {
    cluster.sh("salloc -Q --no-shell -w n1 -N1 -n20 --ntasks-per-socket=20 --mem=100").ok();
    let job = "-w n1 -N1 -n4 --gres=gpu:2 --mem=100";
    cluster.allocate(job, "scontrol -d show job $SLURM_JOB_ID").prints(&["CPU_IDs=0-3 "]);
    job
}

/// Makes a test for each release of Slurm from each of these functions.
macro_rules! on_each_slurm {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::*;

            #[test]
            fn on_22_05() {
                require!(root(), "root");
                super::$test(Slurm::V22_05);
            }

            #[test]
            fn on_24_11() {
                require!(root(), "root");
                super::$test(Slurm::V24_11);
            }
        }
    )*};
}

mod cgroup_v2;
mod endings;
mod farm;
mod grants;
mod grid;
mod jobs;
mod plugin;
mod steps;
mod vendors;
mod watch;
