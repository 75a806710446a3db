//! An MPS daemon that gpurun did not start, with the stand-in MPS.

use crate::support::*;

const SITE: &str = "export CUDA_MPS_PIPE_DIRECTORY=$PWD/site;";

/// A daemon in the test's folder `site`, which is stopped when this is dropped.
struct SiteDaemon<'a>(&'a TestEnv);

impl SiteDaemon<'_> {
    /// `prefix` holds its variables, or changes its user.
    fn start<'a>(env: &'a TestEnv, prefix: &str) -> SiteDaemon<'a> {
        let open_up = "install -d -m 777 site state; install -m 666 /dev/null machine.log";
        env.sh(&format!("{SITE} {open_up}; PATH+=:$PWD/sbin {prefix} nvidia-cuda-mps-control -d"))
            .ok();
        SiteDaemon(env)
    }
}

impl Drop for SiteDaemon<'_> {
    fn drop(&mut self) {
        self.0.sh(&format!("{SITE} echo quit | nvidia-cuda-mps-control"));
    }
}

#[test]
fn it_is_used_and_left_alone() {
    let env = TestEnv::new(4).with_mps();
    let _daemon = SiteDaemon::start(&env, "CUDA_VISIBLE_DEVICES=1,3");
    let unasked = env.sh(&format!("{SITE} gpurun -q -n 4 {}", device_program()));
    assert_eq!(unasked.ok().column(1), bare_uuids(&[1, 1, 3, 3]));
    let served = "daemon serves only GPUs 1,3";
    env.sh(&format!("{SITE} gpurun --gpu-ids 0 echo"))
        .refuses(125, &["--gpu-ids 0", &format!("{served}; choose one of them")]);
    env.sh(&format!("{SITE} CUDA_VISIBLE_DEVICES=3 gpurun echo"))
        .refuses(125, &["='3'", served, "counts those from 0"]);
    let unserved = "not served by the running MPS daemon";
    env.sh(&format!("{SITE} gpurun --gpu-ids 0,1 true")).ok().says(&[
        "over GPU 0",
        unserved,
        "restart",
    ]);
    for (options, status) in [("-g 3", 125), ("--gpu-mem 900G", 125), ("--map-gpu 2", 2)] {
        env.sh(&format!("{SITE} gpurun {options} echo"))
            .refuses(status, &["To use GPUs 0,2, the running MPS daemon"]);
    }
    env.sh(&format!("{SITE} gpurun doctor")).ok().prints(&[served]);
    // As under Slurm's gres/mps: the mask counts within the daemon's GPUs, and a share is set.
    let granted =
        "CUDA_VISIBLE_DEVICES=0 CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=30 gpurun --mps --mps-threads 50";
    let share = env.sh(&format!(
        "{SITE} {granted} sh -c 'echo $GPURUN_GPU $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE'"
    ));
    assert_eq!(share.ok().says(&["asks for 50%", "the 30%"]).stdout, "1 30\n");
    assert_eq!((env.logged("mps-quit"), env.logged("mps-daemon")), (0, 1));
}

#[test]
fn commands_that_only_read_do_not_become_its_clients() {
    let mut env = TestEnv::new(4).with_mps();
    env.change(|machine| machine.gpus[0].name = "Another model".into());
    let _daemon = SiteDaemon::start(&env, "CUDA_VISIBLE_DEVICES=1,3");
    env.write("python/torch.py", "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)");
    for command in [
        "topo",
        "status",
        "shim",
        "doctor python3",
        "plan -n 2 --cpu-fallback",
        "--dry-run true",
        "--dry-run --ranks-per-gpu 2 true",
    ] {
        let output = env.sh(&format!("{SITE} PYTHONPATH=python gpurun {command}"));
        assert!(!output.stdout.is_empty() && env.logged("mps-client") == 0, "{command}: {output}");
    }
    let plan = env.sh(&format!("{SITE} gpurun plan -n 2 --json")).silent().json();
    assert_eq!(
        (&plan["ranks"][0]["gpus"][0], &plan["ranks"][1]["gpus"][0]),
        (&1.into(), &3.into())
    );
    assert_eq!(plan["mps"], true);
}

#[test]
fn another_users_is_avoided() {
    require!(root(), "root");
    let env = TestEnv::new(2).with_mps();
    let _daemon = SiteDaemon::start(&env, AS_NOBODY);
    let run = |start: &str| env.sh(&format!("{SITE} {start} {}", device_program()));
    let warning = ["/site belongs to nobody", "does not use it"];
    assert_eq!(run("gpurun").ok().says(&warning).column(3), ["0"]);
    assert_eq!(run("gpurun --mps").ok().says(&warning).column(3), ["1"]);
    env.sh(&format!("{SITE} gpurun check")).ok();
    env.sh(&format!("{SITE} gpurun doctor"))
        .ok()
        .prints(&["805", "CUDA_MPS_PIPE_DIRECTORY=/dev/null"]);
    assert!(run("GPURUN_DEVICE=0").exits(1).stderr.contains("805"));
}

#[test]
fn roots_serves_other_users_and_one_that_is_busy_is_waited_for() {
    require!(root(), "root");
    let env = TestEnv::new(2).with_mps();
    env.sh(&format!("cp {} device", device_program())).ok();
    let as_user = |command: &str| env.sh(&format!("{SITE} {AS_NOBODY} gpurun {command}")).ok();
    let daemon = SiteDaemon::start(&env, "CUDA_VISIBLE_DEVICES=1");
    as_user("plan -n 1").says(&["only a real run asks", "every GPU"]);
    assert_eq!(as_user("./device").silent().column(1), bare_uuids(&[1]));
    drop(daemon);
    let _daemon = SiteDaemon::start(&env, "STANDIN_MPS=busy");
    as_user("--driver-timeout 3 true").says(&["has not answered in 3s", "another user"]);
}

#[test]
fn one_whose_server_fails_is_named_and_mps_replaces_it() {
    let env = TestEnv::new(1).with_mps();
    let _daemon = SiteDaemon::start(&env, "STANDIN_MPS=no-gpu");
    env.sh(&format!("{SITE} gpurun echo")).refuses(125, &["/site", "805", "start MPS inside"]);
    let own = env.sh(&format!("{SITE} gpurun --mps {}", device_program()));
    assert_eq!(own.ok().says(&["/site", "805", "does not use it"]).column(3), ["1"]);
}

#[test]
fn its_own_ceiling_on_threads_is_named() {
    let env = TestEnv::new(1).with_mps();
    let _daemon = SiteDaemon::start(&env, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=30");
    env.sh(&format!("{SITE} gpurun --mps-threads 80 true")).ok().says(&["asks for 80%", "the 30%"]);
    env.sh(&format!("{SITE} gpurun --mps-threads 20 true")).silent();
}
