//! Each verdict of `--report`. The CPU side of every run is real. Its GPU side is the stand-in
//! driver's script, so no figure here or in the stored recordings comes from a GPU.
//!
//! A run must last over 3 s to be judged. The tests in `live` pay that, and so test the sampler
//! from end to end. Those in `stored` judge the recordings in `tests/fixtures/verdicts`, and each
//! one holds the run that made its recording. `README.md` in that folder says how to make them anew.

use serde_json::{Value, json};

use crate::support::*;

/// Long enough to be judged.
const TIME: f64 = 3.2;

fn busy(percent: u32) -> FakeGpu {
    FakeGpu { busy: percent, ..fake_gpu(0) }
}

fn second_busy(percent: u32) -> FakeGpu {
    FakeGpu { busy: percent, ..fake_gpu(1) }
}

fn env(gpus: Vec<FakeGpu>) -> TestEnv {
    TestEnv::with(gpus).with_load()
}

fn mig_env() -> TestEnv {
    let slice = FakeGpu { uuid: uuid(9).replace("GPU", "MIG"), ..fake_gpu(9) };
    env(vec![FakeGpu { slices: vec![slice], ..fake_gpu(0) }])
}

fn two_cpus() -> Option<Vec<u32>> {
    let cpus: Vec<u32> = gpurun::internal::sys::affinity::cpus().unwrap().iter().take(2).collect();
    (cpus.len() == 2).then_some(cpus)
}

fn can_sample() -> Option<()> {
    let level: i32 =
        gpurun::internal::sys::read_value("/proc/sys/kernel/perf_event_paranoid")?.parse().ok()?;
    root().or((level <= 2).then_some(()))
}

/// A program that runs its arguments with `perf_event_open` forbidden.
fn without_perf() -> String {
    compiled("without_perf.c", "without-perf", &["cc"])
}

/// Runs `load` beside a process of the user nobody that holds 9 GiB of GPU 0.
fn run_beside_a_stranger(env: &mut TestEnv) -> (Judged, u32) {
    let mut other = env.command(&format!("exec {AS_NOBODY} sleep 60")).spawn().unwrap();
    env.change(|machine| machine.gpus[0].processes = vec![(other.id(), 9216)]);
    let judged = run(env, &format!("load sleep {TIME}"));
    other.kill().unwrap();
    other.wait().unwrap();
    (judged, other.id())
}

/// What gpurun made of a run.
struct Judged {
    /// The findings as the user sees them.
    text: String,
    report: Value,
    /// The name and the content of each recording.
    recordings: Vec<(String, String)>,
}

impl Judged {
    fn read(env: &TestEnv, text: &str) -> Judged {
        let report = env.read_json("gpurun-report/report.json");
        let recording = |name: &Value| {
            let name = name.as_str().unwrap();
            (name.to_owned(), env.read(&format!("gpurun-report/nodes/{name}")))
        };
        let recordings = report["recordings"].as_array().unwrap().iter().map(recording).collect();
        Judged { text: text.to_owned(), report, recordings }
    }

    /// Checks the ids of all findings and some words of their text, and returns the report.
    #[track_caller]
    fn finds(self, ids: &[&str], words: &[&str]) -> Value {
        let Judged { text, report, .. } = self;
        let findings = report["findings"].as_array().unwrap();
        let found: Vec<_> = findings.iter().map(|finding| &finding["id"]).collect();
        assert_eq!(found, ids, "{text}{report:#}");
        assert!(words.iter().all(|word| text.contains(word)), "expected {words:?}\n{text}");
        assert_eq!(text.matches("verdict:").count(), 1, "{text}");
        report
    }
}

/// Runs gpurun with a report.
#[track_caller]
fn run(env: &TestEnv, arguments: &str) -> Judged {
    run_under("", env, arguments)
}

#[track_caller]
fn run_under(wrapper: &str, env: &TestEnv, arguments: &str) -> Judged {
    let output = env.sh(&format!("rm -f machine.log; {wrapper} gpurun --report {arguments}")).ok();
    Judged::read(env, &output.stderr)
}

mod live {
    use super::*;

    #[test]
    fn a_busy_gpu_is_healthy_though_its_rank_spins_and_it_runs_at_its_power_limit() {
        let desktop = vec![(std::process::id(), 4)];
        let gpu = FakeGpu { throttles: 0x4, clock_drop: 60, graphics: desktop, ..busy(96) };
        let report = run(&env(vec![gpu]), &format!("--check load spin {TIME}"))
            .finds(&["healthy"], &["all is well", "busy 96%"]);
        assert_eq!((&report["missing"], &report["complete"]), (&json!([]), &json!(true)));
        let gpu = &report["gpus"][0];
        assert_eq!((&gpu["power_w"], &gpu["clock_mhz"]), (&json!(290.4), &json!(1350.0)));
    }

    #[test]
    fn all_that_the_driver_shows_of_a_troubled_gpu_reaches_the_report() {
        require!(root(), "root");
        let traffic = [1_000_000, 20_000_000];
        let gpu = FakeGpu { throttles: 0x20, clock_drop: 700, traffic, free_mib: 1024, ..busy(25) };
        let (judged, pid) = run_beside_a_stranger(&mut env(vec![gpu]));
        judged.finds(
            &["stranger", "throttled", "transfers", "memory-full"],
            &[
                &format!("sleep (pid {pid}) of user nobody was on GPU 0"),
                "by heat for 100% of the time, to 710 of 1410 MHz",
                "20.0 GB/s went to GPU 0 and 1.0 GB/s",
                "79 GiB of 80 GiB",
            ],
        );
    }

    #[test]
    fn one_thread_of_a_ranks_child_is_the_limit() {
        run(&env(vec![busy(3)]).alone(), &format!("sh -c 'load spin {TIME}; true'"))
            .finds(&["one-thread"], &["one CPU thread is the limit", "busy 3%", "thread load ("]);
    }

    #[test]
    fn ranks_crowd_one_core() {
        let cpu = require!(two_cpus(), "two CPUs")[0];
        let env = env(vec![busy(5), second_busy(5)]).alone();
        run(&env, &format!("-n 2 --mpi none taskset -c {cpu} load spin {TIME}")).finds(
            &["crowded"],
            &[
                "ranks 0-1 waited for a core",
                &format!("but were bound to 1 (CPU {cpu})"),
                &format!("moved to CPU {cpu}"),
            ],
        );
    }

    #[test]
    fn polling_in_cuda_is_not_work() {
        require!(can_sample(), "perf_event_paranoid of 2 or less");
        let report = run(&env(vec![busy(12)]).alone(), &format!("load poll {TIME}"))
            .finds(&["small-work"], &["inside CUDA"]);
        assert!(report["ranks"][0]["busiest_thread_share"].as_f64() > Some(0.6), "{report:#}");
    }

    #[test]
    fn polling_in_mpi_is_not_work() {
        require!(can_sample().and(two_cpus()), "two CPUs, and perf_event_paranoid of 2 or less");
        let env = env(vec![busy(4), second_busy(4)]).alone();
        let program = |mpi| {
            let compiler = [&format!("mpicc.{mpi}"), "-DWITH_MPI", "-ldl", "-pthread"];
            compiled("load.c", &format!("load-{mpi}"), &compiler)
        };
        run(&env, &format!("-n 2 {} sleep {TIME}", program("openmpi")))
            .finds(&["mpi-wait"], &["rank 1 spent"]);
        run(&env, &format!("-n 2 {} spin {TIME}", program("mpich")))
            .finds(&["one-thread"], &["of rank 0 worked", "rank 1 spent", "inside MPI"]);
    }

    #[test]
    fn ranks_with_mps_do_not_take_turns() {
        let env = env(vec![busy(99)]).with_mps();
        run(&env, &format!("-n 3 --mps load sleep {TIME}")).finds(&["healthy"], &[]);
        assert_eq!(env.running(), []);
    }

    #[test]
    fn a_short_run_is_not_judged() {
        run(&env(vec![busy(0)]), "true").finds(&["too-short"], &["too short to judge"]);
    }

    #[test]
    fn a_disk_that_fills_is_named_and_its_stale_recording_is_not_the_run() {
        require!(root(), "root");
        let script = "mount -t tmpfs -o size=256k none out
            timeout 9 gpurun --report=out sh -c 'cat /dev/zero >out/filler; sleep 0.5; exit 0'
            echo status $?; rm out/filler; gpurun report out";
        let env = env(vec![busy(90)]);
        env.script("job", script);
        let output = env.sh("mkdir out; unshare -m ./job").ok().prints(&["status 0"]);
        for text in [&output.stderr, &output.stdout] {
            let words = [
                "verdict: the recording could not be saved",
                "(No space left on device)",
                "--report=DIR",
            ];
            assert!(
                words.iter().all(|word| text.contains(word)) && !text.contains("it took"),
                "{output}"
            );
        }
    }

    #[test]
    fn a_job_that_runs_is_told_from_one_that_was_killed_on_its_own_node_and_from_another() {
        require!(root(), "root");
        let env = env(vec![busy(90)]);
        let mut job = start_job(&env, "gpurun --report sh -c 'touch ready; exec sleep 60'");
        let reports = || {
            let elsewhere = "unshare -u sh -c 'hostname other; gpurun report'";
            ["gpurun report", elsewhere].map(|command| env.sh(command).ok().stdout)
        };
        for text in reports() {
            assert!(
                text.contains("; still running\n") && !text.contains("before its ranks ended"),
                "{text}"
            );
        }
        assert_eq!(env.read_json("gpurun-report/report.json")["state"], "running");
        // The sampler goes first, or it would see its rank end.
        let mut processes = env.running();
        processes.sort_by_key(|(_, command)| !command.contains("sampler"));
        for (pid, _) in processes {
            gpurun::internal::sys::signals::send(pid, libc::SIGKILL);
        }
        job.wait().unwrap();
        env.nothing_runs_within(20);
        for text in reports() {
            assert!(
                text.contains("before its ranks ended") && !text.contains("still running"),
                "{text}"
            );
        }
    }

    // A figure needs no verdict, so the runs below are short.

    #[test]
    fn the_gpu_that_each_rank_opens_is_seen() {
        let env = env(vec![busy(90), second_busy(0)]);
        let ranks =
            "-n 3 --mpi none --expose all sh -c 'load sleep 1.5 $((1 - GPURUN_RANK)); true'";
        let report = run(&env, ranks).report;
        let opened = [0, 1, 2].map(|rank| report["ranks"][rank]["gpus_opened"].clone());
        assert_eq!(opened, [json!([1]), json!([0]), json!([])], "{report:#}");
    }

    #[test]
    fn the_jobs_own_memory_is_summed_over_its_processes_and_leaves_out_the_rest() {
        let env = env(vec![FakeGpu { free_mib: 1024, ..busy(90) }]);
        let ranks = "-n 2 --mpi none --gpu-mem 500M sh -c 'load sleep 1.5 & [ $GPURUN_RANK = 0 ] || load sleep 1.5; wait'";
        let report = run(&env, ranks).report;
        let (gpu, ranks) = (&report["gpus"][0], &report["ranks"]);
        assert_eq!(
            json!([gpu["peak_mib"], gpu["job_peak_mib"], gpu["gpu_mem_mib"]]),
            json!([80896, 1200, 1000])
        );
        assert_eq!(
            json!([ranks[0]["gpu_peak_mib"], ranks[1]["gpu_peak_mib"], ranks[1]["gpu_mem_mib"]]),
            json!([400, 800, 500])
        );
        env.sh("gpurun report")
            .ok()
            .prints(&["1.1 GiB (asked 1000 MiB)", "800 MiB (asked 500 MiB)"]);
    }

    #[test]
    fn the_exit_status_is_the_programs() {
        let env = env(vec![busy(0)]);
        for (script, status, words) in [
            ("true", 0, "; exit status 0\n"),
            ("exit 7", 7, "; exit status 7\n"),
            ("kill $$", 143, "; killed by signal 15\n"),
        ] {
            env.sh(&format!(
                "rm -rf gpurun-report; gpurun --report sh -c '{script}'; gpurun report"
            ))
            .ok()
            .prints(&[words]);
            assert_eq!(env.read_json("gpurun-report/report.json")["exit_status"], status);
        }
    }

    #[test]
    fn the_status_of_any_rank_is_known_where_the_kernel_tells_it() {
        let release = gpurun::internal::sys::read_value("/proc/sys/kernel/osrelease").unwrap();
        let version: Vec<u32> =
            release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
        require!((version >= vec![6, 15]).then_some(()), "Linux 6.15");
        let env = env(vec![busy(0)]);
        assert_eq!(run(&env, "-n 3 --mpi none true").report["exit_status"], 0);
        env.sh("gpurun --report=out -n 3 --mpi none sh -c '[ $GPURUN_RANK != 2 ] || { sleep 0.5; exit 5; }'")
            .exits(5);
        assert_eq!(env.read_json("out/report.json")["exit_status"], 5);
        env.sh("gpurun report out").ok().prints(&["; rank 2: exit status 5\n"]);
    }

    #[test]
    fn writing_to_a_disk_is_measured() {
        let env = env(vec![busy(8)]).alone();
        let is_on_disk = rustix::fs::statfs(env.path("")).unwrap().f_type != libc::TMPFS_MAGIC;
        require!(is_on_disk.then_some(()), "a /tmp that is on a disk");
        let rank = &run(&env, "load write 1").report["ranks"][0];
        assert!(rank["io_mbs"].as_f64() > Some(0.1), "{rank:#}");
        assert!(rank["storage_wait_share"].is_number(), "{rank:#}");
    }

    #[test]
    fn what_the_kernel_or_the_driver_hides_is_null() {
        let report = run_under(&without_perf(), &mig_env(), "load spin 1").report;
        let rank = &report["ranks"][0];
        assert!(rank["cores_used"].is_number() && rank["in_mpi_share"].is_null(), "{report:#}");
        assert!(report["utilization_percent"].is_null(), "{report:#}");
    }
}

mod stored {
    use super::*;

    /// Judges the recordings of a name. With `RECORD_VERDICTS` set, `record` first makes them anew.
    #[track_caller]
    fn stored(name: &str, record: impl FnOnce() -> Judged) -> Judged {
        let folder = repo("tests/fixtures/verdicts").join(name);
        if std::env::var_os("RECORD_VERDICTS").is_some() {
            let recordings = record().recordings;
            let _ = std::fs::remove_dir_all(&folder);
            std::fs::create_dir_all(&folder).unwrap();
            for (name, content) in recordings {
                std::fs::write(folder.join(name), content).unwrap();
            }
        }
        let env = TestEnv::new(0);
        env.sh(&format!("mkdir gpurun-report; cp -r {folder:?} gpurun-report/nodes")).ok();
        let printed = env.sh("gpurun report").ok().stdout;
        let after_the_tables = printed.find("verdict:").expect("a verdict");
        Judged::read(&env, &printed[after_the_tables..])
    }

    /// A run in which each rank opens its GPU and sleeps.
    fn idle_on(gpus: Vec<FakeGpu>, options: &str) -> Judged {
        run(&env(gpus), &format!("{options} load sleep {TIME}"))
    }

    #[test]
    fn a_gpu_that_is_never_opened() {
        let arguments = format!("--check -n 2 load spin {TIME} -1");
        stored("gpu-unused", || run(&env(vec![busy(0), fake_gpu(1)]), &arguments))
            .finds(&["gpu-unused"], &["never used", "doctor"]);
    }

    #[test]
    fn a_run_that_fell_back_to_the_cpu() {
        stored("cpu-fallback", || idle_on(Vec::new(), "--cpu-fallback"))
            .finds(&["gpu-unused"], &["without a GPU"]);
    }

    #[test]
    fn one_rank_that_never_opens_its_gpu() {
        let time = TIME + 0.5;
        let ranks = format!("-n 2 --mpi none sh -c 'load sleep {time} $((0 - GPURUN_RANK)); true'");
        stored("rank-without-gpu", || run(&env(vec![busy(90)]), &ranks))
            .finds(&["rank-without-gpu"], &["rank 1 never opened a GPU"]);
    }

    #[test]
    fn a_rank_on_another_gpu_than_its_own() {
        let arguments = format!("-n 2 --expose all load sleep {TIME} 0");
        stored("wrong-gpu", || run(&env(vec![busy(90), second_busy(0)]), &arguments)).finds(
            &["wrong-gpu", "uneven", "time-sliced"],
            &["rank 1 opened GPU 0; rank 1 was given GPU 1"],
        );
    }

    #[test]
    fn several_threads_are_the_limit() {
        stored("cpu-bound", || run(&env(vec![busy(3)]).alone(), &format!("load threads {TIME}")))
            .finds(&["cpu-bound"], &["more cores"]);
    }

    #[test]
    fn one_rank_with_more_threads_than_cores() {
        let arguments = format!("-c 1 load threads {TIME}");
        stored("crowded", || run(&env(vec![busy(3)]).alone(), &arguments)).finds(
            &["crowded"],
            &["rank 0 needed", "but was bound to 1 (CPU ", "use fewer threads"],
        );
    }

    #[test]
    fn two_busy_gpus() {
        stored("healthy", || idle_on(vec![busy(90), second_busy(80)], "-n 2"))
            .finds(&["healthy"], &["the GPUs are busy", "busy 80% to 90%"]);
    }

    #[test]
    fn work_too_small_or_too_seldom() {
        stored("small-work", || idle_on(vec![busy(1)], ""))
            .finds(&["small-work"], &["busy 1%", "larger batches"]);
    }

    #[test]
    fn where_the_kernel_hides_polling_a_verdict_on_the_cpu_says_that_it_is_unsure() {
        let record = || {
            run_under(&without_perf(), &env(vec![busy(3)]).alone(), &format!("load spin {TIME}"))
        };
        let words = ["verdict: one CPU thread is the limit", "could not be told from work"];
        let report = stored("without-perf", record).finds(&["one-thread"], &words);
        assert!(report["ranks"][0]["in_mpi_share"].is_null());
    }

    #[test]
    fn waiting_for_a_disk() {
        stored("io", || run(&env(vec![busy(8)]).alone(), &format!("load write {TIME}")))
            .finds(&["io"], &["waited for I/O", "MB/s"]);
    }

    #[test]
    fn transfers_dominate() {
        let gpu = FakeGpu { traffic: [1_000_000, 20_000_000], ..busy(25) };
        stored("transfers", || idle_on(vec![gpu], ""))
            .finds(&["transfers"], &["20.0 GB/s went to GPU 0 and 1.0 GB/s back, 63%"]);
    }

    #[test]
    fn ranks_without_mps_take_turns() {
        stored("time-sliced", || idle_on(vec![busy(99)], "-n 3"))
            .finds(&["time-sliced"], &["3 ranks shared GPU 0", "add --mps"]);
    }

    #[test]
    fn uneven_load() {
        stored("uneven", || idle_on(vec![busy(95), second_busy(20)], "-n 2"))
            .finds(&["uneven"], &["GPU 0 was busy 95% with rank 0", "GPU 1 was busy 20%"]);
    }

    #[test]
    fn throttling() {
        let gpu = FakeGpu { throttles: 0x20, clock_drop: 700, ..busy(100) };
        stored("throttled", || idle_on(vec![gpu], ""))
            .finds(&["throttled"], &["by heat for 100% of the time, to 710 of 1410 MHz"]);
    }

    #[test]
    fn another_users_process() {
        let judged = stored("stranger", || run_beside_a_stranger(&mut env(vec![busy(100)])).0);
        let processes = judged.report["gpus"][0]["processes"].as_array().unwrap();
        let pid = &processes.iter().find(|process| process["owner"] == "other").unwrap()["pid"];
        let line = format!("sleep (pid {pid}) of user nobody was on GPU 0");
        judged.finds(&["stranger"], &[&line, "9 GiB"]);
    }

    #[test]
    fn memory_nearly_full() {
        stored("memory-full", || idle_on(vec![FakeGpu { free_mib: 1024, ..busy(90) }], ""))
            .finds(&["memory-full"], &["79 GiB of 80 GiB"]);
    }

    #[test]
    fn a_figure_that_the_driver_does_not_give_is_not_zero() {
        let report = stored("mig-slice", || run(&mig_env(), &format!("load sleep {TIME}")))
            .finds(&["unknown"], &["the driver does not give utilisation, power"]);
        assert!(report["utilization_percent"].is_null(), "{report:#}");
    }
}
