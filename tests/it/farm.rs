//! `gpurun farm` on one node. `slurm/farm.rs` has it in a Slurm job.

use serde_json::{Value, json};

use crate::support::*;

/// An environment with the tasks `./task`, `./alone` and `./saver` of `tests/programs`.
pub fn env_with_tasks(gpus: usize) -> TestEnv {
    let env = TestEnv::new(gpus);
    env.install("farm-task.sh", "task");
    env.install("farm-task-alone.sh", "alone");
    env.install("farm-task-that-saves.sh", "saver");
    env.install("wait-until.sh", "bin/wait-until");
    env
}

/// The lines of the record in the default folder, after its heading.
pub fn record(env: &TestEnv) -> Vec<Value> {
    let text = env.read("gpurun-farm/record.jsonl");
    text.lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The numbers of the tasks whose lines have a state, in order.
pub fn tasks_in_state(env: &TestEnv, state: &str) -> Vec<u64> {
    let lines = record(env).into_iter().filter(|line| line["state"] == state);
    let mut numbers: Vec<u64> = lines.map(|line| line["task"].as_u64().unwrap()).collect();
    numbers.sort();
    numbers
}

/// The lines of a file, sorted and joined by spaces.
pub fn sorted(env: &TestEnv, name: &str) -> String {
    env.sh(&format!("cat {name}")).ok().lines().join(" ")
}

/// A summary's tasks that have succeeded, failed, been interrupted and not run.
pub fn counts(output: &Output) -> [u64; 4] {
    let summary = output.json();
    ["succeeded", "failed", "interrupted", "not_run"].map(|field| summary[field].as_u64().unwrap())
}

#[test]
fn each_line_is_a_task_with_a_log_and_a_failure_gives_status_1() {
    let env = TestEnv::new(2);
    let tasks = "# A sweep\necho one; echo two >&2\n\necho why; exit 3\nkill -KILL $$\ncat; echo $GPURUN_TASK";
    env.write("tasks", tasks);
    let output = env.sh("gpurun farm tasks").exits(1);
    for part in
        ["4 tasks, 2 at a time on 2 GPUs", "(exit status 3, see gpurun-farm/logs/2.log): why"]
    {
        assert!(output.stderr.contains(part), "{output}");
    }
    output.prints(&["killed by signal 9", "2 of 4 tasks succeeded, 2 failed"]);
    assert!(env.read("gpurun-farm/logs/1.log").ends_with("one\ntwo\n"));
    assert!(env.read("gpurun-farm/logs/4.log").ends_with("4\n"));
    assert_eq!(tasks_in_state(&env, "failed"), [2, 3]);

    env.sh("echo true | gpurun farm -q -").silent().prints(&["1 of 1 task succeeded."]);
    assert!(env.path("gpurun-farm-2/logs/1.log").exists());
    env.nothing_runs_within(10);
}

#[test]
fn vary_runs_a_program_with_every_combination() {
    let env = TestEnv::new(2);
    env.script("solver", "echo \"$A|$1|$2\" >>out");
    let program = "./solver {gpurun:B} {gpurun:GPURUN_TASK}";
    env.sh(&format!("gpurun farm --vary A=1,2 --vary 'B=x y,$z' -- {program}")).ok();
    assert_eq!(sorted(&env, "out"), "1|$z|2 1|x y|1 2|$z|4 2|x y|3");
    let more = format!("gpurun farm --resume --vary 'B=x y' --vary A=3,2,1 {program}");
    env.sh(&more).ok().prints(&["3 of 3 tasks succeeded (2 in an earlier run)"]);
    assert!(env.read("out").ends_with("3|x y|5\n"));
}

#[test]
fn a_gpu_has_one_task_or_as_many_as_the_options_allow() {
    for (options, per_gpu) in [("", 1), ("--jobs-per-gpu 2", 2), ("--gpu-mem 25G", 3)] {
        let env = env_with_tasks(2);
        let together = 2 * per_gpu;
        env.write("tasks", format!("./alone {per_gpu} {together}\n").repeat(together + 3));
        env.sh(&format!("gpurun farm {options} tasks"))
            .ok()
            .says(&[&format!("{together} at a time")]);
    }
}

#[test]
fn a_farm_neither_jumps_the_line_nor_starves_a_job_that_joins_it() {
    let env = env_with_tasks(2);
    env.write("tasks", ["a", "b", "c", "d"].map(|name| format!("./task {name}\n")).concat());
    env.install("farm-among-other-jobs.sh", "among-others");
    env.sh("./among-others").ok();
    let order = env.sh("cut -d' ' -f1 started | sed 's/^.$/x/'").ok().stdout.replace('\n', " ");
    assert_eq!(order, "holder earlier x x later x x ");
}

#[test]
fn inside_a_reservation_a_farm_has_its_gpus() {
    let env = env_with_tasks(4);
    env.write("tasks", "./alone 1 2 >>places\n".repeat(4));
    let output = env.sh("gpurun -q --gpu-ids 1,3 -g 2 --exclusive-gpu gpurun farm tasks");
    output.ok().says(&["2 at a time on 2 GPUs"]);
    assert_eq!(env.sh("cut -d/ -f2 places | sort -u").lines(), ["1", "3"]);
}

#[test]
fn tasks_share_the_cores_and_get_threads_to_match() {
    let env = env_with_tasks(2);
    let rehearse = |options: &str| {
        let farm = format!("gpurun farm --topology node.toml {options} --output out -");
        env.sh(&format!("rm -rf out; yes 'echo $OMP_NUM_THREADS' | head -4 | {farm}")).ok();
        env.read("out/logs/1.log").lines().last().unwrap().to_owned()
    };
    assert_eq!(rehearse(""), "20");
    assert_eq!(rehearse("--jobs-per-gpu 2"), "10");
    assert_eq!(rehearse("--jobs-per-gpu 2 --bind none"), "10");
    assert_eq!(rehearse("--reserve-cpus 0,20"), "19");
    assert_eq!(rehearse("-g 0"), "10");
    assert_eq!(rehearse("-c 3"), "3");

    let cpus = gpurun::internal::sys::affinity::cpus().unwrap().len();
    require!((cpus > 1).then_some(()), "two CPUs");
    env.write(
        "tasks",
        "./alone 2 2 >/dev/null; echo $GPURUN_DEVICE $GPURUN_CPUS >>cpus\n".repeat(2),
    );
    env.sh("gpurun farm -g 0 tasks").ok();
    let output = env.sh("cat cpus");
    assert_eq!((output.column(0), output.tally(1)), (vec!["-1"; 2], vec![1, 1]), "{output}");
}

#[test]
fn n_gives_each_task_an_mpi_world_on_gpus_of_its_own() {
    for mpi in ["openmpi", "mpich"] {
        let env = env_with_tasks(4);
        env.write("tasks", format!("{} && ./alone 1 2\n", mpi_program("world.c", mpi)).repeat(2));
        env.sh("gpurun farm -n 2 tasks").ok().says(&["2 at a time on 4 GPUs"]);
        let worlds = env.sh("grep -h ' of 2 ' gpurun-farm/logs/*").ok();
        assert_eq!(worlds.column(0), ["0", "0", "1", "1"], "{mpi}");
        assert_eq!(worlds.tally(3), [1; 4], "{mpi}");
    }
}

#[test]
fn a_plain_line_does_what_bash_would_do_without_it() {
    let env = TestEnv::new(2);
    env.sh("echo '[[ 1 ]] && echo old' >old-style; chmod +x old-style").ok();
    env.write(
        "tasks",
        "expr 1 + 2\nA=4 printenv A\ntype -t cd\n./old-style\nls\nabsent\nmpiexec.mpich -n 1 true",
    );
    env.sh("ls() { echo function; }; export -f ls; gpurun farm tasks").exits(1);
    let logs = env.sh("cat gpurun-farm/logs/[1-5].log | grep -v gpurun:").stdout;
    assert_eq!(logs, "3\n4\nbuiltin\nold\nfunction\n");
    assert_eq!(tasks_in_state(&env, "failed"), [6]);

    env.write("tasks", mpi_program("world.c", "mpich").replace('"', ""));
    env.sh("gpurun farm -n 2 --output mpi tasks").ok();
    let log = env.read("mpi/logs/1.log");
    assert!(log.contains("1 of 2") && !log.contains("guess"), "{log}");
}

#[test]
fn an_mpi_tasks_failure_is_told_in_its_own_words() {
    for mpi in ["openmpi", "mpich"] {
        let env = TestEnv::new(2);
        env.write(
            "tasks",
            "echo no such data >>/dev/stderr; [ $GPURUN_RANK = 0 ] && sleep 60; kill -SEGV $$",
        );
        let output = env.sh(&format!("gpurun farm --json -n 2 --mpi {mpi} tasks")).exits(1);
        let log = env.read("gpurun-farm/logs/1.log");
        assert_eq!(output.json()["failures"][0]["last_line"], "no such data", "{log}");
    }
}

#[test]
fn lines_that_will_not_do_what_they_seem_to_get_a_warning() {
    let env = TestEnv::new(2);
    let harmless = "true >>a 2>&1 >/dev/null; echo '>' >b.$GPURUN_RANK";
    env.write("tasks", format!("{harmless}\ntrue > out\nCUDA_VISIBLE_DEVICES=0 true\ntrue >out"));
    let output = env.sh("gpurun farm -n 2 --mpi none tasks").ok();
    let warnings: Vec<&str> = output.stderr.lines().skip(1).collect();
    assert!(warnings.len() == 2 && warnings[0].contains("task 2 has a >"), "{output}");
    assert!(warnings[1].contains("task 3 sets CUDA_VISIBLE_DEVICES"), "{output}");
}

#[test]
fn resume_finds_its_record_after_the_folder_has_been_renamed() {
    let env = TestEnv::new(1);
    env.sh("mkdir old; cd old; echo 'echo ran >>../runs' >tasks; gpurun farm tasks").ok();
    env.sh("mv old new; cd new; gpurun farm --resume $PWD/tasks").silent();
    assert_eq!(env.read("runs"), "ran\n");
}

#[test]
fn retries_keep_the_logs_of_earlier_attempts() {
    let env = TestEnv::new(1);
    env.write("tasks", "echo >>tries; wc -l <tries; [ $(wc -l <tries) = 3 ]\nfalse");
    let output = env.sh("gpurun farm tasks --retries 2 --json").exits(1);
    assert_eq!(counts(&output), [1, 1, 0, 0]);
    assert_eq!(output.json()["failures"][0]["attempts"], 3);
    let logs =
        ["1.log.1", "1.log.2", "1.log"].map(|name| env.read(&format!("gpurun-farm/logs/{name}")));
    assert_eq!(logs, ["1\n", "2\n", "3\n"]);
}

#[test]
fn resume_knows_a_task_by_its_command_and_counts_equal_lines() {
    let env = env_with_tasks(1);
    env.write("tasks", "./task a\n./task a\ntest -e ready && ./task b\n./task c\n");
    env.sh("gpurun farm --resume tasks").exits(1);
    env.sh("echo './task other' | gpurun farm --resume -").ok();

    env.write("tasks", "./task new\n./task a\ntest -e ready && ./task b\n./task a\n./task a\n");
    let left = env.sh("gpurun farm --resume --dry-run ./tasks").silent().stdout;
    assert_eq!(left, "6  ./task new\n3  test -e ready && ./task b\n5  ./task a\n");
    env.sh("touch ready; gpurun farm --resume tasks").ok().says(&["3 of 5 tasks left"]);
    env.sh("gpurun farm --resume tasks").silent().prints(&["(5 in an earlier run)"]);
    assert_eq!(sorted(&env, "succeeded"), "a a a b c new other");
    assert_eq!(tasks_in_state(&env, "succeeded"), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_record_may_be_cut_short_but_not_damaged() {
    let env = env_with_tasks(1);
    env.write("tasks", "./task a\n./task b\n");
    let resume = "gpurun farm --resume --output gpurun-farm tasks";
    env.sh(&format!("{resume} && truncate -s -1 gpurun-farm/record.jsonl && {resume}")).ok();
    env.sh(&format!("truncate -s -9 gpurun-farm/record.jsonl && {resume}")).ok();
    assert_eq!(sorted(&env, "succeeded"), "a b b");
    assert_eq!(tasks_in_state(&env, "succeeded"), [1, 2]);
    env.sh(&format!("sed -i '3s/}}//' gpurun-farm/record.jsonl; {resume}")).refuses(2, &["line 3"]);
}

#[test]
fn after_a_kill_nothing_runs_on_and_each_task_succeeds_once() {
    for target in ["$!", "-$!"] {
        let env = env_with_tasks(2);
        env.write(
            "tasks",
            ["a", "b", "c", "d", "e"].map(|name| format!("./task {name}; true\n")).concat(),
        );
        env.sh(&format!(
            "set -m; touch hold.b hold.d; gpurun farm tasks & wait-until grep -qs ^d started; kill -KILL -- {target}"
        ));
        env.nothing_runs_within(20);
        assert_eq!(tasks_in_state(&env, "interrupted"), [2, 4]);
        env.sh("rm hold.*; gpurun farm --resume tasks").ok();
        assert_eq!(sorted(&env, "succeeded"), "a b c d e");
    }
}

#[test]
fn a_task_that_ends_while_the_farm_cannot_look_is_not_run_again() {
    let env = env_with_tasks(1);
    env.sh("touch hold.a; echo ./task a >tasks; gpurun farm tasks & wait-until test -e started
        kill -STOP $!; rm hold.a; wait-until grep -q succeeded gpurun-farm/record.jsonl; kill -KILL $!; wait
        gpurun farm --resume tasks")
        .ok();
    assert_eq!(env.read("succeeded"), "a\n");
}

#[test]
fn resume_waits_for_a_task_that_outlives_its_farm() {
    let env = env_with_tasks(2);
    env.write("tasks", "trap '' TERM; mkdir running || exit; ./task a; rmdir running");
    let output = env
        .sh("touch hold.a; gpurun farm tasks & wait-until test -e started; kill -KILL $!; wait
        gpurun farm --resume tasks 2>said & wait-until grep -q waiting said; rm hold.a; wait $!");
    output.ok().prints(&["1 of 1 task succeeded"]);
}

#[test]
fn a_task_whose_keeper_is_killed_fails_and_the_rest_go_on() {
    let env = TestEnv::new(1);
    let output = env.sh("printf 'kill -KILL $PPID; exec sleep 1000\ntrue' | gpurun farm --json -");
    assert_eq!(counts(&output.exits(1)), [1, 1, 0, 0]);
    env.nothing_runs_within(10);
}

#[test]
fn a_signal_ends_the_tasks_and_saving_is_not_success() {
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let env = env_with_tasks(2);
        env.write("tasks", "./saver\n./saver; true\necho\n");
        let output = env.sh(&format!(
            "set -m; gpurun farm --json tasks & wait-until test -e ready.1 -a -e ready.2; kill -{signal} $!; wait $!"
        ));
        assert_eq!(counts(&output.exits(status)), [0, 0, 2, 1]);
        assert!(env.path("saved.1").exists() && env.path("saved.2").exists());
        assert_eq!(env.running(), []);
        assert_eq!(counts(&env.sh("gpurun farm --json --resume tasks").ok()), [3, 0, 0, 0]);
    }
}

#[test]
fn a_second_ctrl_c_kills_a_task_that_will_not_end() {
    let env = env_with_tasks(1);
    env.write("tasks", "trap '' TERM; touch hold.a; ./task a");
    env.sh("set -m; gpurun farm tasks 2>said & wait-until test -e started; kill -INT $!
        wait-until grep -q ending said; sleep 0.3; kill -INT $!; wait $!")
        .exits(130);
    assert_eq!(env.running(), []);
    let end = record(&env).pop().unwrap();
    assert!(end["status"] == 137 && end["seconds"].as_f64() < Some(29.0), "{end}");
}

#[test]
fn what_a_task_leaves_behind_is_ended() {
    let env = TestEnv::new(1);
    env.sh("echo 'sleep 1000 & true' | gpurun farm -").ok();
    assert!(env.read("gpurun-farm/logs/1.log").contains("left processes running"));
    assert_eq!(env.running(), []);
}

#[test]
fn a_folder_has_one_farm_and_earlier_results_are_kept() {
    let env = env_with_tasks(1);
    let second =
        "gpurun farm --output out --resume tasks; status=$?; rm hold.a; wait; exit $status";
    env.sh(&format!(
        "touch hold.a; echo ./task a >tasks; gpurun farm -q --output out tasks >/dev/null & wait-until test -e started; {second}"
    ))
    .refuses(125, &["another farm is running in out"]);
    env.sh("gpurun farm --output out tasks").refuses(2, &["earlier farm", "--resume"]);
    env.sh("gpurun farm --output bin --resume -q tasks").refuses(2, &["not empty"]);
    assert_eq!(env.read("succeeded"), "a\n");
}

#[test]
fn a_farm_gives_up_only_if_it_cannot_record() {
    let env = TestEnv::new(1);
    let output = env.sh("(yes 'exit 125' | head -5; echo true) | gpurun farm --json -").exits(1);
    assert_eq!(counts(&output), [1, 5, 0, 0]);
    let output = env.sh("printf 'rm -r out/logs\ntrue\n' | gpurun farm --output out --json -");
    assert!(output.stderr.contains("cannot start task 2"), "{output}");
    assert_eq!(counts(&output.exits(125)), [1, 0, 0, 1]);
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let output = env_with_tasks(1).sh("touch hold.a; gpurun ./task a & wait-until test -e started
        (wait-until grep -qs '1 waiting' screen; rm hold.a) &
        script -fqec 'gpurun farm --vary X=1,2 true' screen");
    output.ok().prints(&["[                    ] 0/2 tasks, 0 running, 1 waiting", "2 of 2 tasks"]);
}

#[test]
fn each_task_has_its_own_report_whatever_a_file_says_of_logs() {
    let env = TestEnv::new(2);
    env.write("own.toml", "log = 'all.log'\nreport = true");
    env.sh("gpurun farm --config own.toml --vary A=x,y printenv A").ok();
    assert!(env.read("gpurun-farm/logs/2.log").contains("y\n") && !env.path("all.log").exists());
    assert_eq!(env.read_json("gpurun-farm/reports/2/report.json")["format"], json!(1));
}

#[test]
fn a_program_called_farm_comes_first() {
    let env = TestEnv::new(1);
    env.script("bin/farm", "echo program \"$@\"");
    env.sh("gpurun farm --resume x")
        .ok()
        .says(&["bin/farm", "task-farm"])
        .prints(&["program --resume x"]);
    for start in ["--", "-c 1", "-n 1 --mpi none", "--set PATH=$PATH"] {
        env.sh(&format!("gpurun {start} farm x")).silent().prints(&["program x"]);
    }
    env.sh("echo true | gpurun task-farm -").ok().prints(&["1 of 1"]);
    env.sh("gpurun help farm").ok().prints(&["--retries"]);
    env.sh("rm bin/farm; gpurun -q --report farm true && test -d farm").ok();
}

#[test]
fn mistakes_are_found_before_any_task_or_folder() {
    let env = TestEnv::new(2);
    env.write("tasks", "touch ran");
    for (arguments, status, words) in [
        ("", 2, "no tasks"),
        ("absent", 2, "absent: No such file"),
        ("bin", 2, "Is a directory"),
        ("/dev/null", 2, "no task"),
        ("/bin/true", 2, "zero byte"),
        ("python train.py", 2, "unexpected argument train.py"),
        ("--vary A=1,2 tasks", 127, "no file of tasks"),
        ("--vary A=1,2 pyton t.py", 127, "gpurun: pyton"),
        ("- <<<'echo {gpurun:task}'", 2, "task 1: {gpurun:task} has no value"),
        ("--vary A=1,2 echo {gpurun:B}", 2, "{gpurun:B}"),
        ("--vary A=1,2 -n 1 true : -n 1 true", 2, "farm runs one program"),
        ("--vary A=$(seq -s, 1001) --vary B=$(seq -s, 1000) true", 2, "limit"),
        ("--retries -1 tasks", 2, "--retries"),
        ("--log x tasks", 2, "own log"),
        ("-n auto tasks", 2, "ranks of one task"),
        ("--ranks-per-gpu 2 tasks", 2, "--jobs-per-gpu"),
        ("--host a,b tasks", 2, "--host"),
        ("-N 2 tasks", 2, "the farm has 1"),
        ("--gpu-ids 7 tasks", 2, "names no GPU"),
        ("-g 3 tasks", 125, "only 2 GPUs"),
        ("--gpu-mem 81G tasks", 125, "does not fit"),
        ("--set CUDA_VISIBLE_DEVICES= tasks", 125, "no GPU"),
    ] {
        env.sh(&format!("gpurun farm {arguments}")).refuses(status, &[words]);
    }
    let ranks = env.sh("mpiexec.mpich -n 2 gpurun farm tasks").exits(2);
    assert!(ranks.stderr.contains("drop the outer launcher"), "{ranks}");
    assert!(!env.path("ran").exists() && !env.path("gpurun-farm").exists());
}

#[test]
fn a_farm_goes_on_when_gpurun_is_removed() {
    let env = TestEnv::new(4);
    env.write("tasks", "[ $GPURUN_TASK != 2 ] || rm -f bin/gpurun\n".repeat(8));
    assert_eq!(counts(&env.sh("gpurun farm --json -n 2 --mpi mpich tasks").ok()), [8, 0, 0, 0]);
    assert_eq!(env.sh("ls -A gpurun-farm").lines(), ["logs", "record.jsonl"]);
}
