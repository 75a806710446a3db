//! Each verdict of `--report`, from a run whose CPU side is real and whose GPU side is the stand-in's script.

use crate::support::*;

/// Long enough to be judged.
const TIME: f64 = 3.2;

fn busy(percent: u32) -> FakeGpu {
    FakeGpu { busy: percent, ..fake_gpu(0) }
}

fn env(cards: Vec<FakeGpu>) -> TestEnv {
    TestEnv::with(cards).with_load()
}

/// Runs gpurun with a report, and checks the ids of all findings and some words on standard error.
#[track_caller]
fn finds(env: &TestEnv, arguments: &str, ids: &[&str], words: &[&str]) -> serde_json::Value {
    let output = env.sh(&format!("rm -f machine.log; gpurun --report {arguments}")).ok();
    let report = env.read_json("gpurun-report/report.json");
    let found: Vec<_> =
        report["findings"].as_array().unwrap().iter().map(|finding| &finding["id"]).collect();
    assert_eq!(found, ids, "{output}{report:#}");
    assert!(words.iter().all(|word| output.stderr.contains(word)), "expected {words:?}\n{output}");
    assert_eq!(output.stderr.matches("verdict:").count(), 1, "{output}");
    report
}

fn two_cpus() -> Option<Vec<u32>> {
    Some(gpurun::internal::sys::affinity::cpus().unwrap().iter().take(2).collect::<Vec<_>>())
        .filter(|cpus| cpus.len() == 2)
}

fn can_sample() -> Option<()> {
    let level: i32 =
        gpurun::internal::sys::read_value("/proc/sys/kernel/perf_event_paranoid")?.parse().ok()?;
    root().or((level <= 2).then_some(()))
}

#[test]
fn a_busy_gpu_is_healthy_though_its_rank_spins_and_it_runs_at_its_power_limit() {
    let desktop = vec![(std::process::id(), 4)];
    let env = env(vec![FakeGpu { throttles: 0x4, clock_drop: 60, graphics: desktop, ..busy(96) }]);
    let report = finds(
        &env,
        &format!("--check load spin {TIME}"),
        &["healthy"],
        &["all is well", "busy 96%"],
    );
    assert_eq!((&report["missing"], &report["complete"]), (&serde_json::json!([]), &true.into()));
    assert_eq!(
        (&report["gpus"][0]["power_w"], &report["gpus"][0]["clock_mhz"]),
        (&290.4.into(), &1350.0.into())
    );
}

#[test]
fn a_gpu_that_is_never_opened() {
    let env = env(vec![busy(0), fake_gpu(1)]);
    finds(
        &env,
        &format!("--check -n 2 load spin {TIME} -1"),
        &["gpu-unused"],
        &["never used", "doctor"],
    );
}

#[test]
fn a_run_that_fell_back_to_the_cpu() {
    finds(
        &env(Vec::new()),
        &format!("--cpu-fallback load sleep {TIME}"),
        &["gpu-unused"],
        &["without a GPU"],
    );
}

#[test]
fn one_rank_that_never_opens_its_gpu() {
    let script =
        format!("-n 2 --mpi none sh -c 'load sleep {} $((0 - GPURUN_RANK)); true'", TIME + 0.5);
    finds(&env(vec![busy(90)]), &script, &["rank-without-gpu"], &["rank 1 never opened a GPU"]);
}

#[test]
fn a_rank_on_another_gpu_than_its_own() {
    let env = env(vec![busy(90), FakeGpu { busy: 0, ..fake_gpu(1) }]);
    let words = ["rank 1 opened GPU 0; rank 1 was given GPU 1"];
    finds(
        &env,
        &format!("-n 2 --expose all load sleep {TIME} 0"),
        &["wrong-gpu", "uneven", "time-sliced"],
        &words,
    );
}

#[test]
fn one_thread_of_a_ranks_child_is_the_limit() {
    let env = env(vec![busy(3)]).alone();
    let words = ["one CPU thread is the limit", "busy 3%", "thread load ("];
    finds(&env, &format!("sh -c 'load spin {TIME}; true'"), &["one-thread"], &words);
}

#[test]
fn several_threads_are_the_limit() {
    require!(two_cpus(), "two CPUs");
    finds(
        &env(vec![busy(3)]).alone(),
        &format!("load threads {TIME}"),
        &["cpu-bound"],
        &["more cores"],
    );
}

#[test]
fn ranks_crowd_one_core() {
    let cpu = require!(two_cpus(), "two CPUs")[0];
    let env = env(vec![busy(5), FakeGpu { busy: 5, ..fake_gpu(1) }]).alone();
    let words =
        ["ranks 0-1 had no core", &format!("could use CPUs {cpu}"), &format!("moved to {cpu}")];
    finds(
        &env,
        &format!("-n 2 --mpi none taskset -c {cpu} load spin {TIME}"),
        &["crowded"],
        &words,
    );
}

#[test]
fn work_too_small_or_too_seldom() {
    finds(
        &env(vec![busy(1)]),
        &format!("load sleep {TIME}"),
        &["small-work"],
        &["busy 1%", "larger batches"],
    );
}

#[test]
fn polling_in_cuda_is_not_work() {
    require!(can_sample(), "perf_event_paranoid of 2 or less");
    let report = finds(
        &env(vec![busy(12)]).alone(),
        &format!("load poll {TIME}"),
        &["small-work"],
        &["inside CUDA"],
    );
    assert!(report["ranks"][0]["busiest_thread_share"].as_f64() > Some(0.6), "{report:#}");
}

#[test]
fn polling_in_mpi_is_not_work() {
    require!(can_sample().and(two_cpus()), "two CPUs, and perf_event_paranoid of 2 or less");
    let env = env(vec![busy(4), FakeGpu { busy: 4, ..fake_gpu(1) }]).alone();
    let program = |mpi| {
        compiled(
            "load.c",
            &format!("load-{mpi}"),
            &[&format!("mpicc.{mpi}"), "-DWITH_MPI", "-ldl", "-pthread"],
        )
    };
    finds(
        &env,
        &format!("-n 2 {} sleep {TIME}", program("openmpi")),
        &["mpi-wait"],
        &["rank 1 spent"],
    );
    let words = ["of rank 0 worked", "rank 1 spent", "inside MPI"];
    finds(&env, &format!("-n 2 {} spin {TIME}", program("mpich")), &["one-thread"], &words);
}

#[test]
fn where_the_kernel_hides_polling_a_verdict_on_the_cpu_says_that_it_is_unsure() {
    let env = env(vec![busy(3)]).alone();
    let strict = compiled("without_perf.c", "without-perf", &["cc"]);
    let output = env.sh(&format!("{strict} gpurun --report load spin {TIME}")).ok();
    let words = ["verdict: one CPU thread is the limit", "could not be told from work"];
    assert!(words.iter().all(|word| output.stderr.contains(word)), "{output}");
    assert!(env.read_json("gpurun-report/report.json")["ranks"][0]["in_mpi_share"].is_null());
}

#[test]
fn waiting_for_a_disk() {
    let env = env(vec![busy(8)]).alone();
    let is_on_disk = rustix::fs::statfs(env.path("")).unwrap().f_type != libc::TMPFS_MAGIC;
    require!(is_on_disk.then_some(()), "a /tmp that is on a disk");
    finds(&env, &format!("load write {TIME}"), &["io"], &["waited for I/O", "MB/s"]);
}

#[test]
fn transfers_dominate() {
    let env = env(vec![FakeGpu { traffic: [1_000_000, 20_000_000], ..busy(25) }]);
    finds(
        &env,
        &format!("load sleep {TIME}"),
        &["transfers"],
        &["20.0 GB/s went to GPU 0 and 1.0 GB/s back, 63%"],
    );
}

#[test]
fn ranks_take_turns_unless_they_have_mps() {
    let env = env(vec![busy(99)]).with_mps();
    finds(
        &env,
        &format!("-n 3 load sleep {TIME}"),
        &["time-sliced"],
        &["3 ranks shared GPU 0", "add --mps"],
    );
    finds(&env, &format!("-n 3 --mps load sleep {TIME}"), &["healthy"], &[]);
    assert_eq!(env.running(), []);
}

#[test]
fn uneven_load() {
    let env = env(vec![busy(95), FakeGpu { busy: 20, ..fake_gpu(1) }]);
    finds(
        &env,
        &format!("-n 2 load sleep {TIME}"),
        &["uneven"],
        &["GPU 0 was busy 95% with rank 0", "GPU 1 was busy 20%"],
    );
}

#[test]
fn throttling() {
    let env = env(vec![FakeGpu { throttles: 0x20, clock_drop: 700, ..busy(100) }]);
    finds(
        &env,
        &format!("load sleep {TIME}"),
        &["throttled"],
        &["by heat for 100% of the time, to 710 of 1410 MHz"],
    );
}

#[test]
fn another_users_process() {
    require!(root(), "root");
    let mut env = env(vec![busy(100)]);
    let mut other = env.command(&format!("exec {AS_NOBODY} sleep 60")).spawn().unwrap();
    env.change(|machine| machine.gpus[0].processes = vec![(other.id(), 9216)]);
    let line = format!("sleep (pid {}) of user nobody was on GPU 0", other.id());
    finds(&env, &format!("load sleep {TIME}"), &["stranger"], &[&line, "9 GiB"]);
    other.kill().unwrap();
    other.wait().unwrap();
}

#[test]
fn memory_nearly_full() {
    let env = env(vec![FakeGpu { free_mib: 1024, ..busy(90) }]);
    finds(&env, &format!("load sleep {TIME}"), &["memory-full"], &["79 GiB of 80 GiB"]);
}

#[test]
fn a_short_run_is_not_judged() {
    finds(&env(vec![busy(0)]), "true", &["too-short"], &["too short to judge"]);
}

#[test]
fn a_figure_that_the_driver_does_not_give_is_not_zero() {
    let slice = FakeGpu { uuid: uuid(9).replace("GPU", "MIG"), ..fake_gpu(9) };
    let env = env(vec![FakeGpu { slices: vec![slice], ..fake_gpu(0) }]);
    let words = ["the driver does not give utilisation, power"];
    let report = finds(&env, &format!("load sleep {TIME}"), &["unknown"], &words);
    assert!(report["utilization_percent"].is_null(), "{report:#}");
}
