//! What Slurm does on nodes with AMD's and Intel's GPUs. The nodes are saved ones.

use crate::support::*;

on_each_slurm!(masks_that_slurm_sets_alike_are_repaired, slurmd_accepts_the_lines_for_gres_conf);

fn cluster(slurm: Slurm) -> Cluster {
    let env = TestEnv::new(2);
    env.sh(&format!("cp {:?}/{{frontier,aurora}}.toml .", repo("examples/sites"))).ok();
    slurm.up(env, "")
}

fn masks_that_slurm_sets_alike_are_repaired(slurm: Slurm) {
    let cluster = cluster(slurm);
    let step = |node: &str, gpus: &str, names: &str| {
        let rank =
            format!("gpurun -g {gpus} --topology {node}.toml sh -c 'echo $GPURUN_RANK {names}'");
        cluster.sh(&format!("srun -N1 -n2 --gpus-per-task=1 {rank}")).ok()
    };
    let on_amd =
        step("frontier", "1", "$ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES");
    assert_eq!(on_amd.lines(), ["0 0 0 0", "1 1 0 0"], "{on_amd}");
    assert!(on_amd.stderr.contains("repeats ROCR_VISIBLE_DEVICES=1"), "{on_amd}");
    // Slurm's two GPUs are two cards.
    let on_intel = step("aurora", "2", "$ZE_AFFINITY_MASK");
    assert_eq!(on_intel.lines(), ["0 0,1", "1 2,3"], "{on_intel}");
}

fn slurmd_accepts_the_lines_for_gres_conf(slurm: Slurm) {
    let cluster = cluster(slurm);
    cluster.env.install("read-gres-conf.sh", "read-gres-conf");
    for (node, count, flag) in [("frontier", 8, "ENV_RSMI"), ("aurora", 6, "ENV_ONEAPI")] {
        let output = cluster.on("n1", &format!("./read-gres-conf {node}.toml")).ok();
        let gpus: Vec<&str> =
            output.stdout.lines().filter(|line| line.contains("renderD")).collect();
        assert_eq!(gpus.len(), count, "{output}");
        assert!(!output.stdout.contains("error"), "{output}");
        // 22.05 does not print the flags that it read.
        if slurm == Slurm::V24_11 {
            let sets_own_mask = |line: &&str| line.contains(flag) && !line.contains("ENV_NVML");
            assert!(gpus.iter().all(sets_own_mask), "{output}");
        }
    }
}
