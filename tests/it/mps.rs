//! The job's MPS daemon, with a stand-in control program.

use std::path::Path;

use crate::broker::claims;
use crate::support::*;

/// The rest of each line of the driver's log that holds `event`.
fn logged(env: &TestEnv, event: &str) -> Vec<String> {
    env.read("machine.log")
        .lines()
        .filter_map(|line| Some(line.split_once(event)?.1.trim().to_owned()))
        .collect()
}

fn folders(env: &TestEnv) -> Vec<String> {
    logged(env, "mps-daemon")
        .iter()
        .map(|line| line.split(' ').next().unwrap().to_owned())
        .collect()
}

#[track_caller]
fn no_daemon_is_left(env: &TestEnv, case: &str) {
    let pids: Vec<u32> =
        logged(env, "mps-process").iter().map(|pid| pid.parse().unwrap()).collect();
    assert!(!pids.is_empty(), "{case}");
    eventually(&format!("no daemon is left after {case}"), 5, || {
        !pids.iter().any(|&pid| is_running(pid))
    });
}

#[test]
fn one_private_daemon_serves_the_jobs_gpus_by_uuid() {
    let env = TestEnv::new(4).with_mps();
    let start =
        format!("TMPDIR=/{} CUDA_VISIBLE_DEVICES=2,3 gpurun -q -n 4 --mps", "long".repeat(40));
    for expose in ["own", "all"] {
        let output = env.sh(&format!("{start} --expose {expose} {}", device_program())).silent();
        assert_eq!(output.column(1), bare_uuids(&[2, 2, 3, 3]));
        assert_eq!(output.column(3), ["1"; 4]);
    }
    let daemons = logged(&env, "mps-daemon");
    assert!(
        daemons.len() == 2
            && daemons.iter().all(|line| line.ends_with(&format!(" {},{}", uuid(2), uuid(3)))),
        "{daemons:?}"
    );
    assert!(folders(&env).iter().all(|folder| folder.len() < 80 && !Path::new(folder).exists()));
    assert_eq!(env.logged("mps-quit"), 2);
    assert_eq!(
        env.sh("gpurun --mps sh -c 'stat -c %a $CUDA_MPS_PIPE_DIRECTORY'").ok().stdout,
        "700\n"
    );
}

#[test]
fn limits_reach_each_rank() {
    let env = TestEnv::new(2).with_mps();
    let run = |options| {
        env.sh(&format!("gpurun -q -n 7 {options} sh -c 'echo $GPURUN_RANK $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE $CUDA_MPS_PINNED_DEVICE_MEM_LIMIT'"))
    };
    let shares = run("--mps --mps-threads auto --mps-mem 1.5G --expose all").ok();
    assert_eq!(shares.lines()[0], format!("0 25 {}=1536MB", uuid(0)));
    assert_eq!(shares.lines()[6], format!("6 34 {}=1536MB", uuid(1)));
    assert_eq!(run("--mps --mps-threads 40%").ok().column(1), ["40"; 7]);
    env.sh("gpurun --mps --mps-mem 1G --gpu-mem 10G true").ok().says(&["1 GiB", "needs 10 GiB"]);
    run("--mps-threads 40").refuses(2, &["add --mps"]);
    run("--mps --mps-threads 140").refuses(2, &["140"]);
    run("--mps --ids index").refuses(2, &["--ids uuid"]);
}

#[test]
fn auto_starts_it_only_where_it_helps_and_exists() {
    let env = TestEnv::new(2);
    env.sh("gpurun -n 2 --mps echo").refuses(125, &["nvidia-cuda-mps-control", "--mps=auto"]);
    let clients = |env: &TestEnv, ranks| {
        env.sh(&format!("gpurun -q -n {ranks} --mps=auto {}", device_program()))
            .ok()
            .column(3)
            .concat()
    };
    assert_eq!(clients(&env, 3), "000");
    env.sh("gpurun --mps=auto --mps-mem 1G true").ok().says(&["without MPS", "limit nothing"]);
    let env = env.with_mps();
    assert_eq!([clients(&env, 2), clients(&env, 3)], ["00", "111"]);
}

#[test]
fn the_client_limit_follows_the_driver_and_the_gpu() {
    let mut env = TestEnv::new(1).with_mps();
    env.sh("gpurun -n 49 --mps echo").refuses(125, &["49 ranks", "48 clients"]);
    assert!(
        env.sh("gpurun plan -n 49 --mps=auto")
            .ok()
            .prints(&["time-share"])
            .stderr
            .contains("runs without it")
    );
    env.install_driver("lib", "590.48.01");
    env.change(|machine| machine.module = "590.48.01".into());
    assert_eq!(env.sh("gpurun plan -n 60 --mps --json").ok().json()["mps"], true);
    env.change(|machine| machine.gpus[0].capability = (6, 0));
    env.sh("gpurun plan -n 17 --mps").refuses(125, &["16 clients"]);
    assert_eq!(env.logged("mps-daemon"), 0);
}

#[test]
fn exclusive_gpus_take_several_ranks_only_under_mps() {
    let env =
        TestEnv::with((0..4).map(|i| FakeGpu { mode: 3, ..fake_gpu(i) }).collect()).with_mps();
    env.sh("gpurun -n 8 echo").refuses(125, &["exclusive-process", "--mps"]);
    assert_eq!(env.sh(&format!("gpurun -n 8 --mps {SHOW}")).ok().tally(1), [2; 4]);
}

#[test]
fn a_server_that_fails_stops_the_job_or_under_auto_is_left_out() {
    let mut env = TestEnv::new(1).with_mps();
    let run = |env: &TestEnv, start: &str| {
        env.sh(&format!("{start} -n 2 --mpi none {}", device_program()))
    };
    let cause = "no CUDA-capable device is detected";
    run(&env, "STANDIN_MPS=no-gpu gpurun --mps").refuses(125, &["server failed", cause]);
    let optional = run(&env, "STANDIN_MPS=no-gpu gpurun --mps=auto --mps-threads 50");
    assert_eq!(optional.ok().says(&["without MPS", cause]).column(3), ["0", "0"]);
    run(&env, "STANDIN_MPS=stuck gpurun --mps --driver-timeout 3")
        .refuses(125, &["not ready in 3s"]);
    env.sh("rm -r sbin").ok();
    run(&env, "gpurun --mps").refuses(125, &["nvidia-cuda-mps-server is neither on PATH"]);
    env.change(|machine| machine.gpus[0].mode = 3);
    run(&env, "gpurun --mps=auto").refuses(125, &["one rank per exclusive GPU"]);
    no_daemon_is_left(&env, "a server's faults");
}

#[test]
fn a_driver_that_cannot_be_asked_for_its_servers_status_starts_too() {
    let mut env = TestEnv::new(1).with_mps();
    env.install_driver("lib", "535.261.03");
    env.change(|machine| machine.module = "535.261.03".into());
    env.sh("gpurun check -n 2 --mps").silent();
}

#[test]
fn the_server_gets_the_descriptors_it_needs_and_the_program_keeps_its_limit() {
    let env = TestEnv::new(2).with_mps();
    let run = |limit: &str| {
        env.sh(&format!("ulimit {limit} 1024; gpurun -n 2 --mps bash -c 'ulimit -n'"))
    };
    assert_eq!(run("-Sn").silent().lines(), ["1024", "1024"]);
    run("-n").refuses(125, &["ulimit -Hn is 1024", "8386"]);
}

#[test]
fn each_mig_slice_and_each_side_of_volta_gets_a_daemon() {
    let run = |env: &TestEnv, options: &str| {
        env.sh(&format!("gpurun --mps {options} {}", device_program()))
    };
    let slices = crate::devices::mig_env(2).with_mps();
    let output = run(&slices, "-n 4").ok();
    assert_eq!(output.column(1), bare_uuids(&[8, 8, 9, 9]));
    assert_eq!(output.column(3), ["1"; 4]);
    assert_eq!(slices.logged("mps-daemon"), 2);
    run(&slices, "--gpus-per-rank 2").refuses(125, &["GPUs 0-1", "one MIG slice and nothing else"]);

    let mixed = TestEnv::with(vec![
        FakeGpu { capability: (6, 1), ..fake_gpu(0) },
        fake_gpu(1),
        fake_gpu(2),
    ])
    .with_mps();
    let output = run(&mixed, "-n 3 --expose all").ok();
    assert_eq!(output.column(1), bare_uuids(&[0, 1, 2]));
    assert_eq!(output.column(2), ["1", "2", "2"]);
    assert!(
        output.stderr.contains("before and after Volta") && mixed.logged("mps-daemon") == 2,
        "{output}"
    );
    no_daemon_is_left(&mixed, "two kinds of GPU");
}

#[test]
fn an_inherited_share_does_not_cap_the_jobs_own_daemon() {
    let ask = "echo $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE $(echo get_default_active_thread_percentage | nvidia-cuda-mps-control)";
    let start = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=10 gpurun --mps";
    let env = TestEnv::new(1).with_mps();
    assert_eq!(
        env.sh(&format!("{start} --mps-threads 50 sh -c '{ask}'")).silent().stdout,
        "50 100.0\n"
    );
    assert_eq!(env.sh(&format!("{start} sh -c '{ask}'")).silent().stdout, "10 100.0\n");
}

#[test]
fn a_server_is_given_time_to_end() {
    let env = TestEnv::new(1).with_mps();
    env.sh("STANDIN_MPS=slow gpurun --mps true").silent();
    assert_eq!(env.logged("mps-server-ended"), 1);
}

#[test]
fn a_daemon_that_hangs_fails_or_will_not_quit_is_no_hang() {
    let env = TestEnv::new(1).with_mps();
    env.sh("STANDIN_MPS=hang gpurun -n 3 --mps --driver-timeout 3 echo")
        .refuses(125, &["MPS daemon", "did not answer"]);
    env.sh("STANDIN_MPS=fail gpurun -n 3 --mps echo")
        .refuses(125, &["MPS daemon", "Cannot access"]);
    env.sh(&format!("STANDIN_MPS=deaf gpurun --mps --driver-timeout 5 {}", device_program()))
        .silent();
    no_daemon_is_left(&env, "a daemon's own faults");
    eventually("the folders are gone", 5, || {
        folders(&env).iter().all(|folder| !Path::new(folder).exists())
    });
}

#[test]
fn it_outlasts_every_rank_but_the_last_and_two_jobs_do_not_meet() {
    let env = TestEnv::new(1).with_mps();
    // Whichever rank started the daemon, some other rank outlives it in one of the jobs.
    env.install("rank-that-stays-last.sh", "rank");
    env.install("pals-launcher.sh", "launcher");
    let job = |last| format!("./launcher 2 gpurun --mps ./rank {last} {}", device_program());
    let output = env.sh(&format!("{} & touch go0; {}; touch go1; wait", job(1), job(0))).silent();
    assert_eq!((output.column(3), env.logged("mps-daemon")), (vec!["1", "1"], 2));
    no_daemon_is_left(&env, "the last rank");
}

/// Runs two ranks under MPS in the background, ends them in one way, and waits for the launcher.
fn ending_script(env: &TestEnv, start: &str, ending: &str) -> String {
    env.install("rank-that-ends-on-request.sh", "rank");
    env.install("start-and-end-job.sh", "start-and-end");
    format!("./start-and-end '{ending}' {start} ./rank {}", device_program())
}

const ENDINGS: [&str; 6] = [
    "touch end",
    "touch crash end",
    "kill -INT $!",
    "kill -TERM $!",
    "kill -KILL $!",
    "kill -KILL $(cat pid0 pid1)",
];

#[test]
fn nothing_is_left_however_a_job_ends() {
    for launcher in ["openmpi", "mpich", "none"] {
        let env = TestEnv::new(1).with_mps();
        for ending in ENDINGS {
            let case = format!("{ending} under {launcher}");
            // A killed mpirun leaves its ranks running, and they are entitled to their daemon.
            let orphans = if ending == "kill -KILL $!" { "; touch end" } else { "" };
            let output = env.sh(&ending_script(
                &env,
                &format!("gpurun -q -n 2 --mps --mpi {launcher}"),
                &format!("{ending}{orphans}"),
            ));
            assert!(output.status == 0 || ending != "touch end", "{case}: {output}");
            no_daemon_is_left(&env, &case);
            eventually("no claim is left", 5, || claims(&env) == 0);
        }
        eventually("the folders are gone", 5, || {
            folders(&env).iter().all(|folder| !Path::new(folder).exists())
        });
    }
}

#[test]
fn nor_under_slurm() {
    require!(root(), "root");
    for options in ["PROCTRACK=linuxproc", "PROCTRACK=cgroup"] {
        let cluster = Cluster::up(TestEnv::new(2).with_mps(), options);
        let env = &cluster.env;
        for ending in ENDINGS.into_iter().chain(["scancel -u root", "scancel -s KILL -u root"]) {
            // srun takes a first SIGINT as a request for its status, and when killed leaves its step running.
            let ending = ending
                .replace("kill -INT $!", "kill -INT $!; sleep 0.2; kill -INT $!")
                .replace("kill -KILL $!", "kill -KILL $!; scancel -u root");
            cluster.sh(&ending_script(env, "srun -w n1 -n2 --gres=gpu:1 gpurun -q --mps", &ending));
            no_daemon_is_left(env, &format!("{ending} with {options}"));
            eventually("no claim is left", 5, || claims(env) == 0);
            assert!(
                ending != "touch end" || env.logged("mps-quit") == 1,
                "a normal end stops it gently"
            );
        }
        eventually("the next run has swept", 5, || {
            cluster.on("n1", "gpurun true; ls /dev/shm").ok().stdout.is_empty()
        });
    }
}

#[test]
fn per_task_cgroups_get_a_daemon_each() {
    require!(root(), "root");
    let cluster =
        Cluster::up(TestEnv::new(2).with_mps(), "TASKPLUGIN=task/cgroup PROCTRACK=cgroup");
    let output = cluster
        .sh(&format!("srun -N1 -n2 --gpus-per-task=1 gpurun --mps {}", device_program()))
        .silent();
    assert_eq!(
        (output.column(3), output.tally(1), cluster.env.logged("mps-quit")),
        (vec!["1", "1"], vec![1, 1], 2)
    );
}

#[test]
fn a_supervising_rank_passes_on_signals_once_and_statuses_unchanged() {
    let env = TestEnv::new(1).with_mps();
    env.install("report_signal.py", "rank.py");
    env.install("wait-until.sh", "bin/wait-until");
    for start in [
        "gpurun",
        "gpurun -n 1 --mpi none",
        "mpirun.openmpi -n 1 gpurun",
        "mpiexec.mpich -n 1 gpurun",
    ] {
        let output = env.sh(&format!("rm -f ready; {start} --mps python3 rank.py & wait-until test -e ready; kill -USR1 $!; wait $!"));
        assert_eq!(output.ok().stdout, "got it\n", "{start}");
    }
    env.sh("echo 7 | gpurun --mps sh -c 'read status; exit $status'").exits(7);
    env.sh("gpurun --mps sh -c 'kill -ABRT $$'; exit $?").exits(134);
}

#[test]
fn it_outlasts_a_client_whose_script_has_died() {
    let env = TestEnv::new(1).with_mps().with_load();
    env.script("rank", "load sleep 6 & echo $CUDA_MPS_PIPE_DIRECTORY >folder; sleep 2; kill $$");
    env.sh("gpurun --mps ./rank; echo $?; sleep 1; test -e $(cat folder)/control")
        .ok()
        .prints(&["143"]);
    env.nothing_runs_within(15);
}
