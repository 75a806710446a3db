//! Who a rank is under nested launchers, and how a node's ranks meet when things go wrong.

use crate::support::*;

#[test]
fn the_nearest_launcher_is_believed_over_stale_variables() {
    let env = TestEnv::new(2);
    let stale = "SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_LOCALID=0 SLURM_GTIDS=0";
    for (outer, inner) in [("mpirun.openmpi", "mpiexec.mpich"), ("mpiexec.mpich", "mpirun.openmpi")]
    {
        // The shell in between forks, so the ranks have different parents.
        env.script("rank", &format!("env {stale} gpurun {SHOW}; true"));
        assert_eq!(env.sh(&format!("{outer} -n 1 {inner} -n 2 ./rank")).ok().column(1), ["0", "1"]);
    }
}

#[test]
fn under_torchrun_entry_local_rank_is_the_ranks_gpu() {
    let env =
        TestEnv::with(vec![FakeGpu { free_mib: 9000, ..fake_gpu(0) }, fake_gpu(1), fake_gpu(2)]);
    env.install("fake_torchrun.py", "torchrun.py");
    let script = format!("sh -c '{} $LOCAL_RANK'", device_program());
    let output =
        env.sh(&format!("mpiexec.mpich -n 1 python3 torchrun.py 2 gpurun {script}")).silent();
    assert_eq!(output.column(1), bare_uuids(&[1, 2]));
    let masks = env.sh(&format!("python3 torchrun.py 2 gpurun {SHOW}")).silent();
    assert_eq!(masks.column(2), ["1,2", "1,2"], "device 0 is the job's in every rank");
    let crowded = env
        .sh(&format!("python3 torchrun.py 4 gpurun {}", device_program()))
        .ok()
        .says(&["GPURUN_DEVICE"]);
    assert_eq!(crowded.tally(1), [1, 2, 1]);
}

#[test]
fn other_launchers_are_known_by_their_variables() {
    let env = TestEnv::new(2);
    for variables in [
        "FLUX_JOB_ID=$$ FLUX_TASK_RANK=$r FLUX_TASK_LOCAL_ID=$r FLUX_JOB_SIZE=3 FLUX_JOB_NNODES=2",
        "MPIRUN_ID=$$ MV2_COMM_WORLD_RANK=$r MV2_COMM_WORLD_LOCAL_RANK=$r MV2_COMM_WORLD_LOCAL_SIZE=2",
        "PALS_APID=$$ PALS_RANKID=$r PALS_LOCAL_RANKID=$r PALS_LOCAL_SIZE=2",
        "SLURM_JOB_ID=$$ SLURM_STEP_ID=0 SLURM_LOCALID=$r SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE='5(x2),2'",
    ] {
        let output = env.sh(&side_by_side(&env, 2, &format!("{variables} gpurun {SHOW}")));
        assert_eq!(output.silent().lines(), ["0 0 0 0", "1 1 1 0"], "{variables}");
        assert_eq!(env.read("statuses"), "0 0 ", "{variables}");
    }
}

#[test]
fn absent_ranks_are_named_and_a_late_one_goes_on_at_once() {
    let env = TestEnv::new(2);
    // The late rank would wait for ever if it did not notice that the rendezvous is over.
    env.install("rank-that-misses-the-rendezvous.sh", "rank");
    let output = env.sh("timeout 60 mpiexec.mpich -n 3 ./rank").ok();
    assert!(
        output.stderr.contains("local rank 2 did not arrive in 1s")
            && output.stderr.contains("local rank 2 missed the others"),
        "{output}"
    );
}

#[test]
fn a_rank_may_run_gpurun_twice_in_a_row_and_inside_itself() {
    let env = TestEnv::new(2);
    env.install("repeat-and-nest-gpurun.sh", "rank");
    assert_eq!(env.sh(&format!("mpiexec.mpich -n 4 ./rank {SHOW}")).silent().tally(1), [8, 8]);
    assert_eq!(env.logged("nvmlInit"), 4);
}

#[test]
fn a_nested_launch_plans_afresh() {
    let output = TestEnv::new(2).sh("gpurun --expose all sh -c \"gpurun -n 2 sh -c 'echo \\$GPURUN_RANK \\$GPURUN_GPU \\$GPURUN_LOCAL_SIZE'\"");
    assert_eq!(output.silent().lines(), ["0 0 2", "1 1 2"]);
}

#[test]
fn launching_inside_a_rank_is_a_usage_error() {
    TestEnv::new(2).sh("mpiexec.mpich -n 4 gpurun -n 4 echo").refuses(2, &["-n", "one of 4 ranks"]);
}

#[test]
fn one_ranks_fault_ends_the_job_with_one_message() {
    let env = TestEnv::new(2);
    for (mpirun, mpi) in [("mpirun.openmpi", "openmpi"), ("mpiexec.mpich", "mpich")] {
        let program = mpi_program("world.c", mpi);
        env.sh(&format!("{mpirun} -n 3 gpurun {program} : -n 1 gpurun ./absent"))
            .refuses(127, &["./absent"]);
        env.sh(&format!("{mpirun} -n 8 gpurun --bogus {program}")).refuses(2, &["--bogus"]);
        // The others are not wrapped, so they are in MPI_Init already.
        env.sh(&format!("timeout 60 {mpirun} -n 2 {program} : -n 1 gpurun ./absent"))
            .exits(127)
            .says(&["./absent"]);
    }
}

#[test]
fn ranks_may_differ_in_their_gpus_but_not_in_the_nodes_policy() {
    let env = TestEnv::new(2);
    let output = env.sh(&format!(
        "mpiexec.mpich -n 1 gpurun --gpu-ids 1 {SHOW} : -n 1 gpurun --gpu-ids 0 {SHOW}"
    ));
    assert_eq!(output.silent().column(1), ["1", "0"]);
    env.sh("mpiexec.mpich -n 1 gpurun echo : -n 1 gpurun --bind none echo")
        .refuses(2, &["differ in --bind"]);
}

#[test]
fn ranks_that_their_masks_pile_up_are_warned() {
    let output = TestEnv::new(2)
        .sh("mpiexec.mpich -n 3 env CUDA_VISIBLE_DEVICES=0 gpurun true : -n 1 gpurun true");
    output.ok().says(&["3 on one GPU and 1 on another"]);
}

#[test]
fn when_the_leader_dies_the_followers_end_with_one_message() {
    let mut env = TestEnv::new(2);
    env.change(|machine| machine.crashes = vec!["nvmlInit_v2".into()]);
    let rank = "PALS_APID=$$ PALS_LOCAL_RANKID=$r PALS_LOCAL_SIZE=4 gpurun echo";
    let output = env
        .sh(&side_by_side(&env, 4, rank))
        .says(&["ended before it could answer", "gpurun doctor"]);
    let statuses = env.read("statuses");
    let mut statuses: Vec<&str> = statuses.split_whitespace().collect();
    statuses.sort();
    assert_eq!((statuses, output.stdout.as_str()), (vec!["125", "125", "125", "134"], ""));
}

#[test]
fn followers_outwait_a_leader_that_is_slow_to_answer() {
    let env = TestEnv::new(1);
    let holder = "gpurun --exclusive-gpu sh -c 'touch held; exec sleep 14' &";
    let job = "gpurun -q -n 2 --mpi mpich --meet-timeout 2 --wait-for-gpu=1m printenv GPURUN_GPU";
    env.install("wait-until.sh", "wait-until");
    let output = env.sh(&format!("{holder} ./wait-until test -e held; {job}")).ok();
    assert_eq!(output.lines(), ["0", "0"]);
}

#[test]
fn more_ranks_than_descriptors_can_meet() {
    let output = TestEnv::new(4)
        .sh(&format!("ulimit -n 32; gpurun -q -n 100 --mpi none --meet-timeout 100 {SHOW}"));
    assert_eq!(output.silent().tally(1), [25; 4]);
}

#[test]
fn ranks_in_pid_namespaces_of_their_own_meet() {
    require!(root(), "root");
    let output =
        TestEnv::new(2).sh(&format!("mpirun.openmpi -n 2 unshare -fp --mount-proc gpurun {SHOW}"));
    assert_eq!(output.silent().column(1), ["0", "1"]);
}
