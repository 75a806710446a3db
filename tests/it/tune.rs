//! `gpurun tune`. The programs print made-up figures, so that no test depends on the machine's speed.

use serde_json::{Value, json};

use crate::support::*;

fn env() -> TestEnv {
    TestEnv::with(vec![FakeGpu { busy: 40, ..fake_gpu(0) }]).with_mps()
}

fn results(sweep: &Value) -> Vec<&str> {
    sweep["settings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|setting| setting["result"].as_str().unwrap())
        .collect()
}

#[test]
fn it_finds_a_known_optimum_and_both_ways_to_run_it_work() {
    let env = env();
    env.install("solver-with-optimum.sh", "solver");
    env.write("base.toml", "mpi = 'none'\nntasks = 7\nset = ['SITE=a b']");
    let options = "--config base.toml --ranks-per-gpu 1,2,4 --mps on,off --vary BATCH=32,128 --repeats 1 --warmup 0";
    let output = env
        .sh(&format!(
            "gpurun tune {options} --maximize 'rate: ([0-9]+)' -- ./solver {{gpurun:BATCH}}"
        ))
        .ok();
    assert_eq!(output.messages().len(), 12, "{output}");
    let output = output.prints(&["Best: ranks-per-gpu=2 mps=on BATCH=128", "noise is not known"]);
    let commands: Vec<&str> =
        output.stdout.lines().filter(|line| line.starts_with("  gpurun ")).collect();
    assert_eq!(commands.len(), 2, "{output}");
    for command in commands {
        assert!(env.sh(command).ok().stderr.contains("rate: 136 steps/s a b"), "{command}");
    }
    let sweep = env.read_json("gpurun-tune/results.json");
    assert_eq!(
        sweep["settings"][0]["values"],
        json!({"ranks-per-gpu": "2", "mps": "on", "BATCH": "128"})
    );
    assert_eq!((&sweep["settings"][11]["median"], &sweep["tie"]), (&json!(68.0), &json!(false)));
    assert_eq!(env.running(), []);
}

#[test]
fn wall_time_is_the_default_and_the_cpu_run_has_no_gpu() {
    let env = env().alone();
    env.script("solver", r#"[ "$GPURUN_DEVICE/$CUDA_VISIBLE_DEVICES" = -1/ ] || sleep 1"#);
    let output =
        env.sh("gpurun tune --with-cpu --mps --gpu-mem 1G --repeats 1 --warmup 0 ./solver").ok();
    output.prints(&["The GPU does not help", "40%", "Best: without a GPU"]);
}

#[test]
fn noise_is_a_tie_and_the_runs_are_warmed_up_and_interleaved() {
    let env = env();
    // Whatever the setting, run number k gives the same figure, and a warm-up a far worse one.
    env.script("solver", "echo $X >>order; figures=(0 900 100 900 104 900 97 103 99 95 106 101 98); echo cost ${figures[$(wc -l <order)]}");
    let output = env.sh("gpurun tune -q --vary X=a,b,c --minimize 'cost (.*)' ./solver").silent();
    output.prints(&["A tie between 3 settings"]);
    assert_eq!(env.read("order").replace('\n', ""), "aabbcccbaabc");
    let sweep = env.read_json("gpurun-tune/results.json");
    assert_eq!(
        (results(&sweep), &sweep["settings"][0]["max"]),
        (vec!["best", "tie", "tie"], &json!(103.0))
    );
}

#[test]
fn runs_that_fail_or_hang_are_recorded_and_the_rest_go_on() {
    let env = env();
    env.script("solver", "case $X in fails) printf '\\e[31mno data\\e[0m\\n\\n'; exit 3;; hangs) sleep 600 & sleep 600;; mute) ;; *) sleep 600 & echo cost 5;; esac");
    let output = env.sh("gpurun tune --vary X=fails,hangs,mute,works --timeout 3 --minimize 'cost (.*)' ./solver").ok();
    output.prints(&[
        "X=fails: exit status 3; see gpurun-tune/setting1-run1/output.log\n  Its last line: no data\n",
        "X=hangs: timed out",
        "X=mute: nothing in its output",
        "Best: X=works",
    ]);
    env.nothing_runs_within(10);
    // The second sweep keeps the first one's results.
    let output = env.sh("gpurun tune --gpu-mem 1T --vary X=a,b ./solver").exits(1);
    output.prints(&["exit status 125: ", "1024 GiB", "gpurun-tune-2/", "No setting has a result"]);
}

#[test]
fn a_sweep_that_is_cut_short_shows_what_it_has() {
    let env = env();
    env.script("solver", "[ $X = quick ] || { touch started; sleep 600; }");
    let sweep = "gpurun tune --json --warmup 0 --vary X=quick,endless,never";
    let output = env.sh(&format!("{sweep} --budget 3s ./solver")).ok();
    assert_eq!(
        (results(&output.json()), &output.json()["complete"]),
        (vec!["best", "not-run", "not-run"], &json!(false))
    );
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let script = format!(
            "set -m; rm started; {sweep} ./solver & until [ -e started ]; do sleep 0.05; done; kill -{signal} $!; wait $!"
        );
        assert_eq!(results(&env.sh(&script).exits(status).json()), ["best", "not-run", "not-run"]);
        env.nothing_runs_within(10);
    }
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let output = env().sh("TERM=xterm script -qec 'gpurun tune --vary X=1,2 --warmup 0 --repeats 1 sleep 0.2' /dev/null").ok();
    output.prints(&["1/2 runs", "Median"]);
}

#[test]
fn mistakes_are_found_before_any_run() {
    let env = env();
    for (arguments, words) in [
        ("--ranks-per-gpu 1,two true", "'two'"),
        ("--mps on,of true", "'of'"),
        ("-n 1,2 --ranks-per-gpu 1,2 true", "cannot be used with"),
        ("-n 4-1 true", "write 1-4"),
        ("-n 1-x true", "'1-x'"),
        ("-n 4 true", "nothing to compare"),
        ("--vary BATCH true", "BATCH=32"),
        ("--vary A=1,2 --vary A=3 true", "twice"),
        ("--vary BATCH=1,2 echo {gpurun:BACH}", "{gpurun:BACH}"),
        ("--vary A=1,2 --maximize '(' true", "--maximize"),
        ("--vary A=$(seq -s, 40) --vary B=$(seq -s, 40) true", "1600 combinations"),
        ("--vary A=1,2 --output bin true", "not empty"),
        ("--vary A=1,2", "program"),
    ] {
        env.sh(&format!("gpurun tune {arguments}")).refuses(2, &[words]);
    }
    env.sh("gpurun tune --vary A=1,2 ./absent").refuses(127, &["./absent"]);
    let output = env
        .sh("gpurun tune --dry-run -n 1,2 --gpu-ids 0,1 --vary 'A=$x y' echo; ls -d gpurun-tune*")
        .exits(2);
    assert_eq!(output.lines()[1], "gpurun --gpu-ids=0,1 --ntasks=2 '--set=A=$x y' -- echo");
    let output = env.sh("gpurun tune --dry-run -n 2-3,8 --gpu-ids 0-1 --vary A=1-4 echo").ok();
    assert_eq!(output.column(2), ["--ntasks=2", "--ntasks=3", "--ntasks=8"]);
    output.prints(&["--gpu-ids=0-1 --ntasks=8 --set=A=1-4"]);
}

#[test]
fn it_works_inside_a_slurm_job() {
    require!(root(), "root");
    let cluster = Cluster::up(TestEnv::new(2), "");
    // On a busy machine, Open MPI 4.1's TCP transport now and then crashes within MPI_Init.
    let program = mpi_program("world.c", "mpich");
    let sweep = format!(
        "gpurun tune --json --ranks-per-gpu 1,2 --repeats 1 --warmup 0 --maximize 'of (\\d+)' {program}"
    );
    let output = cluster.batch("-N 2 --gres=gpu:2", &sweep).ok();
    let sweep = output.json();
    let medians = [0, 1].map(|i| sweep["settings"][i]["median"].as_f64());
    assert_eq!(medians, [Some(8.0), Some(4.0)], "{output}");
}

#[test]
fn mps_is_refused_at_the_start_for_other_vendors_gpus() {
    let env = env();
    let frontier = repo("examples/sites/frontier.toml");
    for options in ["--vendor intel".to_owned(), format!("--topology {frontier:?}")] {
        env.sh(&format!("gpurun tune {options} --mps on,off true"))
            .refuses(125, &["MPS is only for NVIDIA GPUs"]);
    }
    assert!(!env.path("gpurun-tune").exists());
    require!(root(), "root");
    let node = TreeNode::amd(&[AmdCard::on_bus(0x11)]);
    node.run("gpurun tune --mps on,off true").refuses(125, &["these are AMD's"]);
    node.run("gpurun tune --dry-run --mps auto,off true").ok();
    node.run("gpurun tune --dry-run --host elsewhere -n 1 --mps on,off true").ok();
}

/// A program that prints its `X` as a figure, and in the sweep's second run also does `deed`.
fn install_solver_that(env: &TestEnv, deed: &str) {
    let is_second_run = "[ $GPURUN_RANK = 0 ] && echo >>runs && [ $(wc -l <runs) = 2 ]";
    env.script("solver", &format!("if {is_second_run}; then {deed}; fi; echo cost $X"));
}

const FOUR_RUNS: &str = "--vary X=1,2 --warmup 0 --repeats 2 --minimize 'cost (.*)' ./solver";

#[test]
fn a_sweep_goes_on_when_gpurun_is_replaced_or_removed() {
    for (deed, mpi) in
        [("install /bin/false bin/gpurun", "mpich"), ("rm bin/gpurun; exit 1", "none")]
    {
        let env = env();
        env.write("etc/gpurun.toml", "set = ['SITE=here']");
        install_solver_that(&env, deed);
        let sweep = format!("unset GPURUN_CONFIG; gpurun tune --json -n 2 --mpi {mpi} {FOUR_RUNS}");
        env.sh("echo 'echo $SITE >>sites' >>solver").ok();
        let sweep = env.sh(&sweep).ok().json();
        assert_eq!((results(&sweep), &sweep["complete"]), (vec!["best", "worse"], &json!(true)));
        assert_eq!(env.sh("sort -u sites; ls -d gpurun-tune/.g*").stdout, "here\n");
    }
}

#[test]
fn a_sweep_says_that_its_program_was_rebuilt_and_keeps_what_it_has() {
    let rebuilt = env();
    // The build outlasts the run, as one in another terminal would.
    install_solver_that(&rebuilt, "mv solver old; touch building");
    let build = "(until [ -e building ]; do sleep 0.05; done; sleep 1; cp old solver) &";
    let output = rebuilt.sh(&format!("{build} gpurun tune {FOUR_RUNS}")).ok();
    output.prints(&["./solver changed after 2 runs", "Best: X=1 (runs of one setting"]);

    let broken = env();
    install_solver_that(&broken, "install /bin/false solver");
    let output = broken.sh(&format!("gpurun tune -q --json {FOUR_RUNS}")).exits(125);
    let sweep = output.says(&["./solver has changed", "setting2-run2/output.log"]).json();
    assert_eq!(results(&sweep), ["best", "worse"]);
    assert_eq!(sweep["program_change"], json!({"file": "./solver", "after_runs": 2}));
    assert!(broken.read("gpurun-tune/best.toml").contains("X=1"));
}

/// Three GPUs, of which the last is the freest until the program has run. Then it has `free_mib`.
fn env_where_the_freest_changes(free_mib: u64) -> TestEnv {
    let gpu = |index, free_mib| FakeGpu { free_mib, ..fake_gpu(index) };
    let mut env = TestEnv::with(vec![gpu(0, 60_000), gpu(1, 40_000), gpu(2, free_mib)]);
    env.sh("cp machine later").ok();
    env.change(|machine| machine.gpus[2].free_mib = 80_000);
    env.script("solver", "[ $GPURUN_RANK != 0 ] || mv later machine; echo $GPURUN_GPU >>gpus");
    env
}

#[test]
fn a_sweep_says_when_its_settings_were_on_different_gpus() {
    let env = env_where_the_freest_changes(100);
    let output = env.sh("gpurun tune --vary X=1,2 --warmup 0 --repeats 2 ./solver").ok();
    output.prints(&["X  GPUs", "1  0 or 2", "The runs were on different GPUs"]);
    let sweep = env.read_json("gpurun-tune/results.json");
    let settings = sweep["settings"].as_array().unwrap();
    let first = settings.iter().find(|setting| setting["values"]["X"] == "1").unwrap();
    let gpu = &first["runs"][0]["gpus"][0];
    assert_eq!((&gpu["index"], &gpu["id"]), (&json!(2), &json!(uuid(2))));
    assert_eq!(sweep["same_gpus"], false);
}

#[test]
fn settings_stay_on_the_same_gpus_and_the_best_one_is_not_tied_to_them() {
    let sweep = "gpurun tune --mpi none --warmup 0 --repeats 1";
    for (options, gpus) in [
        ("--vary X=1,2", "2 2"),
        ("-n 1-2", "0 2 2"),
        ("-g 1,2 --vary X=1,2", "0,2 0,2 2 2"),
        ("--ranks-per-gpu 1 --vary X=1,2", "0 0 1 1 2 2"),
    ] {
        let env = env_where_the_freest_changes(20_000);
        let output = env.sh(&format!("{sweep} {options} ./solver")).ok();
        assert_eq!(env.sh("sort gpus | xargs").stdout.trim(), gpus, "{options}");
        assert_eq!(env.read_json("gpurun-tune/results.json")["same_gpus"], true, "{output}");
        let advice = output.stdout + &env.read("gpurun-tune/best.toml");
        assert!(!advice.contains("GPU-") && !advice.contains("gpu-ids"), "{advice}");
    }

    // Each value of --prefer chooses for itself.
    let env = env_where_the_freest_changes(20_000);
    env.sh(&format!("{sweep} --prefer balance,memory ./solver")).ok().prints(&["different GPUs"]);
    assert_eq!(env.read("gpus"), "2\n0\n");
}

#[test]
fn in_a_slurm_job_settings_stay_on_each_nodes_gpus_also_once_gpurun_is_removed() {
    require!(root(), "root");
    let mut env = TestEnv::new(2);
    env.change(|machine| machine.gpus[0].free_mib = 40_000);
    let cluster = Cluster::up(env, "");
    let take_gpu_1 = "sed -i s/\\\"free_mib\\\":81920/\\\"free_mib\\\":20000/ machine machine.n2";
    cluster.env.script(
        "solver",
        &format!("echo $GPURUN_GPU >>gpus; [ $X/$GPURUN_RANK != 2/0 ] || {{ {take_gpu_1}; rm bin/gpurun; }}"),
    );
    let sweep =
        "gpurun tune --json --mpi none -N 2 -n 2 --vary X=1,2,3 --warmup 0 --repeats 1 ./solver";
    let sweep = cluster.allocate("-N 2 --gres=gpu:2", sweep).ok().json();
    assert!(cluster.env.read("machine.n2").contains("20000"));
    assert_eq!(cluster.env.read("gpus"), "1\n".repeat(6));
    let gpus = &sweep["settings"][0]["runs"][0]["gpus"];
    assert_eq!((&gpus[1]["host"], &gpus[1]["id"]), (&json!("n2"), &json!(uuid(17))));
}

#[test]
fn the_peak_memory_is_the_jobs_own() {
    let neighbour = FakeGpu { free_mib: 70_000, processes: vec![(1, 11_920)], ..fake_gpu(0) };
    let env = TestEnv::with(vec![neighbour]).with_load();
    let output = env.sh("gpurun tune --mpi none -n 1,2 --warmup 0 --repeats 1 load sleep 2").ok();
    let of = |ranks| output.stdout.lines().find(|line| line.starts_with(ranks)).unwrap();
    assert!(of("1 ").contains("  400 MiB") && of("2 ").contains("  800 MiB"), "{output}");
}
