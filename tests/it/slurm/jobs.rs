//! The usual ways to start a job: batch scripts, srun, salloc and mpirun.

use super::*;

on_each_slurm!(
    both_sbatch_scripts_run_the_reference_job,
    each_node_plans_for_its_own_ranks,
    programs_of_either_mpi_form_one_world_over_two_nodes,
    mpirun_works_inside_a_batch_script,
    a_batch_script_is_not_a_rank,
    an_interactive_shell_can_launch,
    per_task_device_cgroups_are_respected,
    a_failure_on_one_node_ends_the_whole_job,
    nodes_with_different_numbers_of_gpus,
    sruns_real_binding_marks_the_pool,
    the_mps_multi_node_and_health_scripts,
);

fn both_sbatch_scripts_run_the_reference_job(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::reference(), "");
    let program = mpi_program("world.f90", "openmpi");
    for (script, starts) in [("launch", 1), ("srun", 2)] {
        let output = cluster
            .submit(&format!("{:?} {program}", repo(&format!("slurm/{script}.sbatch"))))
            .ok();
        assert_eq!((output.column(2), output.tally(3)), (vec!["40"; 40], vec![20, 20]), "{output}");
        assert_eq!(cluster.env.logged("nvmlInit"), starts);
    }
}

fn each_node_plans_for_its_own_ranks(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    let uneven = cluster.sh(&format!("srun -N2 -n7 --gres=gpu:2 gpurun -q {WHERE}")).ok();
    assert_eq!(uneven.tally(1), [3, 3, 1]);
    let cyclic = cluster
        .sh(&format!("srun -N2 --ntasks-per-node=2 -m cyclic --gres=gpu:2 gpurun -q {WHERE}"))
        .ok();
    assert_eq!(cyclic.column(1), ["n1/0", "n2/0", "n1/1", "n2/1"]);
    let all_visible = cluster.sh("srun -N1 -n4 --gres=gpu:2 --gpu-bind=none gpurun -q --expose all printenv JAX_LOCAL_DEVICE_IDS");
    assert_eq!(all_visible.ok().lines(), ["0", "0", "1", "1"]);
    cluster
        .sh("srun -n1 --gres=gpu:2 gpurun true")
        .ok()
        .says(&["has no rank", "--gpus-per-rank auto"]);
}

fn programs_of_either_mpi_form_one_world_over_two_nodes(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    let programs = [
        ("world.c", "openmpi"),
        ("world.f90", "openmpi"),
        ("world.c", "mpich"),
        ("world.f90", "mpich"),
    ];
    let script = format!("python3 {:?}", repo("tests/programs/world.py"));
    for program in
        programs.map(|(source, mpi)| mpi_program(source, mpi)).into_iter().chain([script])
    {
        // The salloc shell is on the login node, which has no GPU.
        let output = cluster
            .sh(&format!("salloc -Q -N2 --ntasks-per-node=2 --gres=gpu:2 gpurun -n 4 {program}"));
        assert_eq!(
            output.ok().lines(),
            ["0 of 4 0", "1 of 4 1", "2 of 4 0", "3 of 4 1"],
            "{program}"
        );
    }
    let mpich = mpi_program("world.c", "mpich");
    cluster
        .sh(&format!("srun -N1 -n2 --gres=gpu:2 --mpi=pmix gpurun {mpich}"))
        .refuses(125, &["srun --mpi=pmi2"]);
}

fn mpirun_works_inside_a_batch_script(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    let job = "-N2 --ntasks-per-node=2 --gres=gpu:2";
    for start in
        ["mpirun.openmpi -n 4 gpurun", "mpiexec.mpich -n 4 gpurun", "gpurun -n 4 --launcher mpirun"]
    {
        assert_eq!(
            cluster.batch(job, &format!("{start} {WHERE}")).ok().column(1),
            ["n1/0", "n1/1", "n2/0", "n2/1"],
            "{start}"
        );
    }
}

fn a_batch_script_is_not_a_rank(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::reference(), "");
    let job = "-N1 -n2 --gres=gpu:2";
    assert_eq!(cluster.batch(job, &format!("gpurun {WHERE}")).silent().column(1), ["n1/1"]);
    // Each waits for the other, so they finish only if they run side by side.
    cluster.env.install("rank-beside-other-launch.sh", "half");
    let half = |own, other| format!("gpurun -q -n 2 ./half {own} {other} &");
    assert_eq!(
        cluster.batch(job, &format!("{} {} wait", half("a", "b"), half("b", "a"))).ok().lines(),
        ["a 0", "a 1", "b 0", "b 1"]
    );
    assert_eq!(
        cluster
            .batch(job, &format!("CUDA_VISIBLE_DEVICES=0 gpurun -q -n 6 {WHERE}"))
            .ok()
            .column(1),
        ["n1/0"; 6]
    );
    assert_eq!(cluster.batch(&format!("{job} --export=NONE"), &format!("export PATH={0}/bin:$PATH LD_LIBRARY_PATH={0}/lib STANDIN_MACHINE={0}/machine GPURUN_STATE_DIR={0}/state SLURM_CONF={0}/slurm/etc/slurm.conf\ngpurun -n 2 {WHERE}", cluster.env.path("").display())).ok().tally(1), [1, 1]);
}

fn an_interactive_shell_can_launch(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::reference(), "");
    cluster.env.script("typed", &format!("[ $SLURM_PROCID = 0 ] || exit 0\n(gpurun {WHERE}; gpurun -q -n 4 {WHERE}) >out 2>&1 </dev/null"));
    cluster.sh("script -qec 'srun -N1 -n2 --gres=gpu:2 --pty bash ./typed' /dev/null").ok();
    assert_eq!(
        cluster.env.sh("cat out").lines(),
        ["0 n1/0", "0 n1/1", "1 n1/0", "2 n1/1", "3 n1/1"]
    );
}

fn per_task_device_cgroups_are_respected(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::reference(), CGROUPS);
    let per_task = "srun -N1 -n2 --gpus-per-task=1 gpurun";
    let output = cluster.sh(&format!("{per_task} sh -c 'echo $GPURUN_RANK $GPURUN_GPU $CUDA_VISIBLE_DEVICES $GPURUN_DEVICE $JAX_LOCAL_DEVICE_IDS'"));
    assert_eq!(output.silent().lines(), ["0 0 0 0 0", "1 1 0 0 0"]);
    assert_eq!(cluster.env.logged("nvmlInit"), 2);
    assert_eq!(
        cluster.sh(&format!("{per_task} {}", device_program())).silent().column(1),
        bare_uuids(&[0, 1])
    );
    let resized =
        cluster.batch("-N1 -n2 --gpus-per-task=1", &format!("gpurun -q -n 6 {}", device_program()));
    assert_eq!((resized.tally(1), resized.stderr.as_str()), (vec![3, 3], ""));
    cluster.sh("srun -N1 -n2 gpurun echo").refuses(125, &["--gres=gpu:1"]);

    // The job's one GPU is the node's second, which its cgroup numbers 0.
    cluster.env.install("wait-until.sh", "bin/wait-until");
    cluster.sh("sbatch -w n1 --gres=gpu:1 -o /dev/null --wrap 'touch holding; sleep 100'; wait-until test -e holding").ok();
    let second = cluster
        .batch("-w n1 --gres=gpu:1", &format!("echo $SLURM_JOB_GPUS; gpurun {}", device_program()))
        .silent();
    assert_eq!(second.stdout, format!("1\n0 {} 1 0\n", bare_uuids(&[1])[0]));
}

fn a_failure_on_one_node_ends_the_whole_job(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    cluster.env.change_on("n2", |machine| machine.gpus.clear());
    let (open, mpich) = (mpi_program("world.c", "openmpi"), mpi_program("world.c", "mpich"));
    for command in [
        format!("gpurun -q -n 4 {open}"),
        format!("srun --mpi=pmix gpurun -q {open}"),
        format!("srun --mpi=pmi2 gpurun -q {mpich}"),
        format!("mpiexec.mpich gpurun -q {mpich}"),
        format!("mpirun.openmpi gpurun -q {open}"),
    ] {
        let output = cluster
            .batch("-N2 --ntasks-per-node=2 --gres=gpu:2", &format!("timeout 60 {command}"))
            .says(&["n2: no GPU"]);
        assert!(
            ![0, 124].contains(&output.status) && !output.stdout.contains(" of "),
            "{command}: {output}"
        );
    }
}

fn nodes_with_different_numbers_of_gpus(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(3), "GPUS='3 1'");
    let by_tasks = "salloc -Q -N2 --ntasks-per-node=2 --gpus=4 gpurun -n 4 true";
    cluster.sh(by_tasks).ok().says(&["n1", "GPU 2 has no rank", "--ranks-per-gpu"]);
    let fixed = cluster
        .sh(&format!("salloc -Q -n4 --gpus-per-task=1 gpurun -q --ranks-per-gpu 1 {WHERE}"))
        .ok();
    assert_eq!(fixed.column(1), ["n1/0", "n1/1", "n1/2", "n2/0"]);
}

fn sruns_real_binding_marks_the_pool(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "CORES=1 TASKPLUGIN=task/affinity");
    let show = "sh -c 'echo $GPURUN_RANK $(taskset -cp $$ | cut -d: -f2)'";
    let plain = cluster.sh(&format!("srun -N1 -n1 --gres=gpu:1 {show}")).ok();
    let dealt = cluster.batch("-N1 -n1 --gres=gpu:1", &format!("gpurun -q -n 3 {show}")).ok();
    assert_eq!(dealt.column(1), [plain.stdout.trim(); 3]);
}

fn the_mps_multi_node_and_health_scripts(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2).with_mps(), "");
    let submit = |name: &str| {
        cluster
            .submit(&format!("{:?} {}", repo(&format!("slurm/{name}.sbatch")), device_program()))
            .ok()
    };
    assert_eq!(submit("mps").column(3), ["1"; 40]);
    assert_eq!(submit("multi-node").tally(1), [4; 4]);

    cluster.env.change_on("n2", |machine| machine.gpus[1].miscomputes = true);
    let health = format!("{:?} --drain", repo("slurm/health-check.sh"));
    cluster.on("n1", &health).ok();
    let as_task = format!("srun -w n2 --gres=gpu:2 {:?}", repo("slurm/health-check.sh"));
    cluster.sh(&as_task).exits(1).says(&["check failed", "GPU 1"]);
    cluster.on("n2", &health).exits(1);
    cluster.sh("sinfo -h -R -o '%N %E'").prints(&["n2 gpurun: check failed", "GPU 1"]);
}
