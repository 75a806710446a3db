//! Steps whose GPUs are not what the driver shows, or not what their job has.

use super::*;

on_each_slurm!(
    a_job_without_gpus_takes_none_of_anothers,
    gpus_that_slurm_does_not_manage_are_used,
    a_node_that_has_lost_its_gpus_is_blamed,
    a_step_with_fewer_gpus_than_its_job_says_so,
);

fn a_job_without_gpus_takes_none_of_anothers(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    for start in ["srun gpurun", "gpurun -n 2", "CUDA_VISIBLE_DEVICES=0 srun gpurun"] {
        cluster.allocate("-N1 -n2", &format!("{start} echo")).refuses(125, &["--gres=gpu:1"]);
    }
    cluster.batch("-n1", "gpurun echo").refuses(125, &["--gres=gpu:1"]);
    let none = cluster.allocate("--gres=gpu:1", "srun --gres=none gpurun echo");
    none.refuses(125, &["--gres=gpu:1"]);
    let show = "sh -c 'echo $GPURUN_DEVICE [$CUDA_VISIBLE_DEVICES]'";
    let on_cpus = cluster.sh(&format!("srun -n1 gpurun -q --cpu-fallback {show}"));
    assert_eq!(on_cpus.ok().stdout, "-1 []\n");
    // A prolog has a job's variables, but acts for the whole node.
    let prolog = "SLURM_SCRIPT_CONTEXT=prolog_slurmd gpurun check | grep -c ok$";
    assert_eq!(cluster.batch("-n1", prolog).silent().stdout, "2\n");
}

fn gpus_that_slurm_does_not_manage_are_used(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "GRES_GPUS=no");
    for start in ["srun gpurun", "gpurun -n auto"] {
        let output = cluster.allocate("-N2 --ntasks-per-node=2", &format!("{start} {WHERE}"));
        assert_eq!(output.silent().tally(1), [1; 4], "{start}");
    }
}

fn a_node_that_has_lost_its_gpus_is_blamed(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    cluster.env.change_on("n1", |machine| machine.gpus.clear());
    for start in ["gpurun", "srun gpurun", "gpurun -n 2", "gpurun check"] {
        let output = cluster.batch("-w n1 -n2 --gres=gpu:2", &format!("{start} echo"));
        assert!(output.status != 0 && !output.stderr.contains("--gres"), "{start}: {output}");
        output.says(&["2 GPUs", "the node is at fault", "--exclude=n1"]);
    }
    let launch = || cluster.allocate("-w n1 -n2 --gres=gpu:2", "gpurun -n 2 true");
    cluster.env.change_on("n1", |machine| machine.gpus.truncate(1));
    launch().ok().says(&["2 GPUs", "shows only 1", "the node is at fault"]);
    cluster.env.change_on("n1", |machine| {
        machine.errors = [("nvmlInit_v2".into(), 9), ("cuInit".into(), 100)].into()
    });
    launch().refuses(125, &["module is not loaded", "the node is at fault"]);
}

fn a_step_with_fewer_gpus_than_its_job_says_so(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), CGROUPS);
    let job = job_on_one_socket(&cluster);
    for start in ["srun --gres=gpu:1 gpurun", "srun --overlap gpurun"] {
        cluster
            .allocate(job, &format!("{start} --bind none true"))
            .ok()
            .says(&["1 of the job's 2 GPUs"]);
    }
    untroubled(cluster.allocate(job, "srun gpurun true"));
    cluster.allocate("-n2 --gres=gpu:1", "srun gpurun true").silent();
}
