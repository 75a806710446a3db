//! Workers that ask the library for a GPU.

use crate::api::{python, python_program, two_sided};
use crate::support::*;

/// What `pool.py` prints after `start`: a line of `GPU DEVICES CPUS` for each worker.
#[track_caller]
fn pool(env: &TestEnv, start: &str, workers: &str, parent: &str, worker: &str) -> Output {
    let program = python_program("pool.py");
    env.sh(&format!("taskset -c 0,1 {start} env {program} {workers} '{parent}' '{worker}'")).ok()
}

const SPREAD: [&str; 4] = ["0 0 0", "1 1 0", "2 2 1", "3 3 1"];

#[test]
fn the_workers_of_a_pool_divide_the_jobs_gpus_and_get_the_near_cores() {
    let env = two_sided();
    for kind in ["fork 4", "spawn 4", "forkserver 4", "futures 4", "asking-server 4"] {
        for parent in ["null", "{}"] {
            let output = pool(&env, "gpurun -g 4", kind, parent, "{}");
            assert_eq!(output.lines(), SPREAD, "{kind} after {parent}");
        }
    }
    assert_eq!(pool(&env, "gpurun -g 4", "fork 8", "{}", "{}").tally(0), [2; 4]);
    let unbound = pool(&env, "gpurun -g 2 --gpu-ids 1,3 --bind none", "fork 2", "null", "{}");
    assert_eq!(unbound.lines(), ["1 0 0,1", "3 1 0,1"]);
}

#[test]
fn without_the_command_workers_spread_beyond_their_parents_cores() {
    let env = two_sided();
    for (kind, parent) in
        [("fork 4", "null"), ("fork 4", "{}"), ("spawn 4", "{}"), ("asking-server 4", "{}")]
    {
        assert_eq!(pool(&env, "", kind, parent, "{}").lines(), SPREAD, "{kind} after {parent}");
    }
}

#[test]
fn workers_stay_within_what_their_parent_has_chosen() {
    let env = two_sided();
    for (kind, parent, gpus) in [
        ("fork 4", r#"{"gpu_ids": "1,3"}"#, ["1", "1", "3", "3"]),
        ("fork 4", r#"{"gpus": 2, "gpu_ids": "1,3"}"#, ["1", "1", "3", "3"]),
        ("spawn 4", r#"{"gpus": 2, "gpu_ids": "1,3"}"#, ["1", "1", "3", "3"]),
        ("fork 4", r#"{"gpus": 2, "gpu_ids": "1,3", "set_mask": true}"#, ["1", "1", "3", "3"]),
        ("fork 4", r#"{"exclusive_gpu": true}"#, ["0"; 4]),
    ] {
        assert_eq!(pool(&env, "", kind, parent, "{}").column(0), gpus, "{kind} after {parent}");
    }
    let on_cpu =
        pool(&env, "env CUDA_VISIBLE_DEVICES=", "fork 1", r#"{"cpu_fallback": true}"#, "{}");
    assert_eq!(on_cpu.column(0), ["None"]);
}

#[test]
fn the_workers_of_a_rank_keep_to_its_gpus() {
    let env = TestEnv::new(4);
    let divided = pool(&env, "gpurun -q -n 2 -g 2 --mpi none", "fork 2", "{}", "{}");
    assert_eq!(divided.column(0), ["0", "1", "2", "3"]);
    for kind in ["fork 2", "spawn 2"] {
        assert_eq!(pool(&env, "mpiexec.mpich -n 2", kind, "{}", "{}").tally(0), [2, 2], "{kind}");
    }
}

#[test]
fn a_data_loader_has_its_parents_gpu() {
    let env = two_sided();
    let alone = pool(&env, "", "data-loader 2", r#"{"gpu_ids": "2,3"}"#, "{}");
    assert_eq!(alone.lines(), ["2 2 1"; 2]);
    let in_job = pool(&env, "gpurun -g 4", "data-loader 2", "null", "{}");
    assert_eq!(in_job.lines(), ["0 0,1,2,3 0,1"; 2]);
}

#[test]
fn a_scripts_solver_has_all_the_gpus_and_several_start_on_different_ones() {
    let (env, solver) = (two_sided(), python_program("asking.py"));
    env.script("script", &format!("{solver}\n{solver}\ntrue"));
    let in_turn = env.sh("taskset -c 0,1 gpurun -g 2 --gpu-ids 1,2 ./script").ok();
    assert_eq!(in_turn.lines(), ["1 0,1 0,1"; 2]);
    assert_eq!(env.logged("nvmlInit"), 1, "the solver makes no second plan");

    let start = "gpurun -g 2 --gpu-ids 1,2";
    assert_eq!(pool(&env, start, "subprocess 2", "{}", "{}").lines(), ["1 0,1 0,1", "2 1,0 0,1"]);
    let one_each = pool(&env, start, "subprocess 2", "null", r#"{"gpus": 1}"#);
    assert_eq!(one_each.lines(), ["1 0 0", "2 1 1"]);
}

#[test]
fn workers_may_ask_for_several_gpus_or_for_memory() {
    let mut env = two_sided();
    let ask = |env: &TestEnv, kind, worker| pool(env, "gpurun -q -g 4", kind, "null", worker);
    assert_eq!(ask(&env, "fork 2", r#"{"gpus": 2}"#).lines(), ["0 0,1 0", "2 2,3 1"]);
    assert_eq!(ask(&env, "fork 4", r#"{"set_mask": true}"#).column(1), ["0"; 4]);
    ask(&env, "fork 1", r#"{"gpus": 5}"#).prints(&["error: gpus=5, but", "has 4 GPUs"]);

    env.change(|machine| machine.gpus[0].free_mib = 20480);
    let output = ask(&env, "fork 4", r#"{"gpu_mem": "50G"}"#);
    assert_eq!(output.column(0), ["error:", "1", "2", "3"], "{output}");
    let outside = pool(&env, "gpurun -g 2 --gpu-ids 1,2", "fork 1", "null", r#"{"gpu_ids": 3}"#);
    outside.prints(&["error: gpu_ids 3: this process runs in a job that has only GPUs 1-2"]);
}

#[test]
fn programs_inside_a_reservation_can_keep_each_other_off_its_gpus() {
    let (start, own) = ("gpurun -g 2 --gpu-ids 1,2 --exclusive-gpu", r#"{"exclusive_gpu": true}"#);
    let output =
        pool(&two_sided(), start, "subprocess 3", "null", r#"{"gpus": 1, "exclusive_gpu": true}"#);
    assert_eq!(output.column(0), ["error:", "1", "2"], "{output}");
    assert_eq!(pool(&two_sided(), start, "spawn 2", "{}", own).column(0), ["1", "2"]);
}

#[test]
fn the_device_agrees_with_local_rank() {
    // A plan of their own would give two workers the two freest.
    let free = |gpu| FakeGpu { free_mib: 20000 * (gpu as u64 + 1), ..fake_gpu(gpu) };
    let env = TestEnv::with((0..4).map(free).collect());
    let worker = python("import gpurun, os; os.write(1, f'{gpurun.device()}\\n'.encode())");
    let agrees = format!("test $({worker}) = $((LOCAL_RANK % 4))");
    env.script("worker", &agrees);
    let torchrun = repo("tests/programs/fake_torchrun.py");
    for workers in [2, 5] {
        env.sh(&format!("gpurun -q -g 4 python3 {torchrun:?} {workers} ./worker")).ok();
    }
    // As Lightning starts its other processes.
    let by_parent = format!("LOCAL_RANK=2 {worker}; true");
    env.script("parent", &by_parent);
    assert_eq!(env.sh("gpurun -q -g 4 ./parent").ok().stdout, "2\n");
    let stale = pool(&env, "env LOCAL_RANK=0 gpurun -q -g 4", "fork 4", "null", "{}");
    assert_eq!(stale.tally(0), [1; 4]);
}

#[test]
fn a_thread_that_waits_blocks_neither_a_fork_nor_ctrl_c() {
    let program = python_program("fork_during_wait.py");
    let output = TestEnv::reference().sh(&format!("timeout 60 env {program}")).ok();
    output.prints(&["child True\nthere is nothing to release yet", "\ninterrupted\n"]);
}

mod apps {
    use super::*;
    use crate::install::prefix;

    #[test]
    #[ignore = "make test-apps"]
    fn real_data_loaders_have_their_parents_gpu_also_under_torchrun() {
        let bin = repo("target/apps/torch/bin");
        require!(bin.exists().then_some(()), "PyTorch from conda-forge");
        let (env, script) = (TestEnv::reference(), repo("tests/programs/torch_workers.py"));
        let module = prefix().join("lib/python");
        let run = |command: &str| {
            env.sh(&format!("PYTHONDONTWRITEBYTECODE=1 PYTHONPATH={module:?} {command}")).ok()
        };
        for method in ["fork", "spawn"] {
            assert_eq!(run(&format!("{bin:?}/python {script:?} {method}")).lines(), ["- 1 [1, 1]"]);
        }
        let torchrun =
            "torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2";
        let output = run(&format!("gpurun -g 2 {bin:?}/python -m {torchrun} {script:?} fork"));
        assert_eq!(output.lines(), ["0 0 [0, 0]", "1 1 [1, 1]"]);
    }
}
