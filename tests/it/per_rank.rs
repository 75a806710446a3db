//! What differs from rank to rank: `--expose local-rank`, placeholders, `--label`, `--log` and `--tool`.

use crate::support::*;

/// Each rank asks CUDA for the device that `number`, a shell expression, gives.
fn opening(number: &str) -> String {
    format!("sh -c '{} $(({number}))'", device_program())
}

#[test]
fn with_expose_local_rank_all_ranks_have_one_mask_and_their_own_gpu_in_it() {
    let env = TestEnv::new(4);
    let run = "mpirun.openmpi -n 3 gpurun --expose local-rank --map-gpu 3,0,2 --bind none";
    assert_eq!(
        env.sh(&format!("{run} {SHOW}")).silent().lines(),
        ["0 3 3,0,2 0", "1 0 3,0,2 1", "2 2 3,0,2 2"]
    );
    let opened = env.sh(&format!("{run} {}", opening("OMPI_COMM_WORLD_LOCAL_RANK"))).silent();
    assert_eq!(opened.column(1), bare_uuids(&[3, 0, 2]));

    let pairs = env.sh(&format!("gpurun -q -n 2 -g 2 --expose local-rank {SHOW}")).silent();
    assert_eq!(pairs.lines(), ["0 0,1 0,2,1,3 0", "1 2,3 0,2,1,3 1"]);
}

#[test]
fn with_expose_local_rank_ranks_that_share_a_gpu_or_have_none_keep_their_entry() {
    let env = TestEnv::new(3);
    let run = |options: &str, number: &str| {
        env.sh(&format!("gpurun --mpi none --expose local-rank {options} {}", opening(number))).ok()
    };
    let shared = run("-q -n 3 --map-gpu 2,2,0", "GPURUN_LOCAL_RANK");
    assert_eq!(shared.column(1), bare_uuids(&[2, 2, 0]));
    let crowded = run("-n 4 --gpu-ids 0,2 --bind none", "GPURUN_LOCAL_RANK % 2").says(&["modulo"]);
    assert_eq!(crowded.column(1), bare_uuids(&[0, 0, 2, 2]));
    let gaps = env.sh(&format!("gpurun -q --expose local-rank -n 3 --gpu-ranks 0,2 {SHOW}")).ok();
    assert_eq!(gaps.column(3), ["0", "", "2"]);
}

#[test]
fn with_expose_local_rank_a_late_rank_gets_the_same_mask() {
    let env =
        TestEnv::with(vec![FakeGpu { free_mib: 9000, ..fake_gpu(0) }, fake_gpu(1), fake_gpu(2)]);
    let gpurun = "gpurun -q --meet-timeout 200ms --expose local-rank";
    let show = "echo $GPURUN_RANK $CUDA_VISIBLE_DEVICES $GPURUN_DEVICE";
    env.install("wait-until.sh", "wait-until");
    env.script("first", &format!("{show}; touch placed; ./wait-until test -e ended"));
    env.script("late", &format!("{show}; touch ended"));
    env.script(
        "rank",
        &format!("[ $PMI_RANK = 0 ] && exec {gpurun} ./first\n./wait-until test -e placed; {gpurun} ./late"),
    );
    assert_eq!(env.sh("mpiexec.mpich -n 2 ./rank").ok().lines(), ["0 1,2 0", "1 1,2 1"]);
}

#[test]
fn placeholders_are_filled_in_arguments_and_in_set() {
    let env = TestEnv::new(0);
    let host = env.sh("uname -n").stdout.trim().to_owned();
    let node = repo("examples/two-fabrics.toml");
    let run = format!("gpurun -q -n 2 --mpi none --topology {node:?}");
    for name in ["rank", "local_rank", "device", "gpu", "cpus", "numa", "nic"] {
        let variable = format!("$GPURUN_{}", name.to_uppercase());
        let show = format!("sh -c 'echo {variable} $1 $SEEN' - {{gpurun:{name}}}");
        let output = env.sh(&format!("{run} --set SEEN={{gpurun:{name}}} {show}")).ok();
        assert_eq!(output.column(0).len(), 2, "{output}");
        assert!(output.column(0).iter().all(|value| !value.is_empty()), "{output}");
        assert_eq!((output.column(1), output.column(2)), (output.column(0), output.column(0)));
    }
    let env = TestEnv::reference();
    let output = env.sh("gpurun echo {gpurun:host} {gpurun:gpu_uuid} {gpurun:gpu}").silent();
    assert_eq!(output.stdout, format!("{host} {} 1\n", uuid(1)));
    assert_eq!(env.sh("gpurun --set gpu=a100 echo {gpurun:gpu}").silent().stdout, "a100\n");
}

#[test]
fn a_mask_from_set_steers_the_placement_unless_it_is_made_from_it() {
    let env = TestEnv::reference();
    let run = "gpurun -q -n 2 --mpi none --set CUDA_VISIBLE_DEVICES";
    let steered = env.sh(&format!("{run}={{gpurun:local_rank}} --prefer memory {SHOW}")).ok();
    assert_eq!(steered.lines(), ["0 0 0 0", "1 1 1 0"]);
    let made = env.sh(&format!("{run}={{gpurun:gpu_uuid}} {SHOW}")).ok();
    assert_eq!(made.column(2), [uuid(0), uuid(1)]);
}

#[test]
fn a_placeholder_without_a_value_gets_one_warning() {
    let env = TestEnv::new(2);
    let run = |rest: &str| env.sh(&format!("mpiexec.mpich -n 2 gpurun --bind none {rest}")).ok();
    for (rest, name) in [
        ("echo out.{gpurun:rnak}", "rnak"),
        ("--set A={gpurun:local-rank} true", "local-rank"),
        ("--tool '0:env A={gpurun:RANK}' true", "RANK"),
        ("--log {gpurun:node}.txt true", "node"),
    ] {
        run(rest).says(&[&format!("{{gpurun:{name}}} has no value"), "rank, local_rank, host"]);
    }
    run("--set A={gpurun:B} --set B={gpurun:rank} true").says(&["--set B must come before"]);
    run("--dry-run --report=r{gpurun:host} true").says(&["--report", "one folder"]);
    env.sh("gpurun ./s{gpurun:rank}").refuses(127, &["put env before it"]);
    assert_eq!(run("echo [{gpurun:nic}]").says(&["{gpurun:nic} is empty"]).lines(), ["[]", "[]"]);
    assert_eq!(run("-g 0 echo [{gpurun:gpu}]").silent().lines(), ["[]", "[]"]);
}

#[test]
fn labels_go_on_whole_lines_of_both_streams_under_each_launcher() {
    let env = TestEnv::new(2);
    env.script("talk", "printf 'a '; sleep 0.1; echo b; echo c >&2; printf 'd \\377'");
    for launch in
        ["gpurun -n 2 --mpi none", "mpiexec.mpich -n 2 gpurun", "mpirun.openmpi -n 2 gpurun"]
    {
        let output = env.sh(&format!("{launch} -q --label ./talk")).ok();
        assert_eq!(
            output.lines(),
            ["0: a b", "0: d \u{fffd}", "1: a b", "1: d \u{fffd}"],
            "{launch}"
        );
        let mut errors: Vec<_> = output.stderr.lines().collect();
        errors.sort();
        assert_eq!(errors, ["0: c", "1: c"], "{launch}");
    }
    let many = env.sh("gpurun -q -n 11 --mpi none --label seq 2000 | cat").ok();
    assert_eq!(many.stdout.lines().count(), 22000);
    let ranks_lines = |label: &str| -> Vec<u32> {
        many.stdout.lines().filter_map(|line| line.strip_prefix(label)?.parse().ok()).collect()
    };
    assert!(
        [" 0: ", " 9: ", "10: "]
            .map(ranks_lines)
            .iter()
            .all(|seen| seen.iter().copied().eq(1..=2000))
    );
}

#[test]
fn a_labelled_program_ends_and_sees_its_streams_as_it_would_without() {
    let env = TestEnv::new(1);
    assert_eq!(env.sh("echo in | gpurun --label sh -c 'cat; exit 3'").exits(3).stdout, "0: in\n");
    let nested = env.sh("gpurun --label sh -c 'echo [$(gpurun --label echo 5)]'").silent();
    assert_eq!(nested.stdout, "0: [5]\n");
    let cut_off = env.sh("gpurun --label yes | head -1; echo ${PIPESTATUS[0]}").silent();
    assert_eq!(cut_off.stdout, "0: y\n141\n");
    let slow_reader = env.sh("gpurun --label seq 15000 | (sleep 1.5; tail -1)").silent();
    assert_eq!(slow_reader.stdout, "0: 15000\n");
    let in_terminal =
        "script -qec \"gpurun --label sh -c 'test -t 1 && echo terminal'\" /dev/null </dev/null";
    assert_eq!(env.sh(in_terminal).silent().stdout, "0: terminal\r\n");
}

#[test]
fn a_process_that_outlives_a_labelled_program_holds_nothing_up_and_loses_nothing() {
    let env = TestEnv::new(1);
    env.install("wait-until.sh", "wait-until");
    env.script("leave", "(./wait-until test -e go; echo late) & echo early");
    env.sh("gpurun --label --log out ./leave").silent();
    assert_eq!(env.read("out"), "0: early\n");
    env.write("go", "");
    env.nothing_runs_within(10);
    assert_eq!(env.read("out"), "0: early\n0: late\n");
}

#[test]
fn labelled_lines_that_cannot_be_written_are_reported_and_the_program_goes_on() {
    let env = TestEnv::new(1);
    let program = "sh -c 'seq 100000; touch saved'";
    env.sh(&format!("gpurun --label --log /dev/full {program}"))
        .refuses(125, &["/dev/full", "o space left"]);
    assert!(env.path("saved").exists());
    env.sh("gpurun --label sh -c 'echo a; exit 3' >/dev/full")
        .refuses(3, &["could not be written"]);
}

#[test]
fn each_rank_gets_a_log_of_its_own_whose_name_stays_text() {
    let env = TestEnv::new(2);
    env.script("talk", "echo out $GPURUN_RANK; echo err >&2");
    for _ in 0..2 {
        let run =
            "gpurun -n 2 --mpi none --bind none --log 'new/$(touch x); `y` {gpurun:rank}' ./talk";
        let output = env.sh(run).silent();
        assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("", ""));
        assert_eq!(env.read("new/$(touch x); `y` 1"), "out 1\nerr\n", "an old log is replaced");
    }
    assert!(!env.path("x").exists());

    let shared = "gpurun -n 2 --mpi none --bind none --log all.txt";
    env.sh(&format!("{shared} echo one")).ok().says(&["one file for all ranks", "{gpurun:rank}"]);
    env.sh(&format!("{shared} --label echo two")).silent();
    assert_eq!(env.sh("cat all.txt").lines(), ["0: two", "1: two", "one", "one"]);
}

#[test]
fn gpuruns_own_errors_stay_out_of_the_log_and_lose_no_old_one() {
    let env = TestEnv::new(1);
    env.write("old.log", "results\n");
    env.sh("gpurun --log old.log --gpu-mem 1T true").refuses(125, &["1024 GiB"]);
    let shown =
        env.sh("gpurun --log old.log --set OWN={gpurun:gpu} --tool 0:env --dry-run true").ok();
    assert_eq!(
        shown.prints(&["OWN=0 ", " env true >old.log 2>&1"]).stdout.matches("OWN=").count(),
        1
    );
    assert_eq!(env.read("old.log"), "results\n");
    env.sh("gpurun -n 2 --mpi none --log old.log/{gpurun:rank} true")
        .refuses(2, &["--log", "old.log/"]);
    env.sh("gpurun --log - true").refuses(2, &["--no-log"]);
    env.sh("gpurun --log nested.log sh -c 'echo outer; gpurun --log nested.log echo inner'").ok();
    assert_eq!(env.read("nested.log"), "outer\ninner\n");
    env.sh("cp /bin/true busy; gpurun --log new.log ./busy 3>>busy").refuses(126, &["./busy"]);
    assert_eq!(env.read("new.log"), "");
}

#[test]
fn strace_and_gdb_go_in_front_of_the_ranks_that_are_named() {
    let env = TestEnv::new(2);
    let world = mpi_program("world.c", "mpich");
    let strace = "--tool '1:strace -e trace=execve -o \"trace of {gpurun:rank}\"'";
    let gdb =
        "--tool '0,2:gdb -q -batch -return-child-result -ex run -ex \"echo ended\\n\" --args'";
    let output =
        env.sh(&format!("gpurun -q -n 4 --log out.{{gpurun:rank}} {strace} {gdb} {world}")).ok();
    assert_eq!(
        env.sh("grep -h ' of 4' out.?").lines(),
        ["0 of 4 0", "1 of 4 0", "2 of 4 1", "3 of 4 1"],
        "{output}"
    );
    assert_eq!(env.sh("grep -l ended out.?; ls trace*").lines(), ["out.0", "out.2", "trace of 1"]);
    assert!(env.read("trace of 1").contains(&format!("execve(\"{world}\"")));
}

#[test]
fn gpurun_starts_its_helpers_when_valgrind_or_the_loader_has_started_it() {
    let loader =
        gpurun::internal::sys::elf::Linking::read(GPURUN.as_ref()).unwrap().loader.unwrap();
    for starter in ["valgrind -q --tool=none", loader.to_str().unwrap()] {
        let (env, gpurun) = (TestEnv::reference(), format!("{starter} bin/gpurun"));
        let placed = env.sh(&format!("{gpurun} --cpu-fallback --report=out printenv GPURUN_GPU"));
        assert_eq!(placed.ok().stdout, "1\n", "{starter}");
        assert_eq!(env.read_json("out/report.json")["exit_status"], 0, "{starter}");
        let launched = env.sh(&format!("{gpurun} -n 2 --mpi mpich --check printenv GPURUN_GPU"));
        assert_eq!(launched.ok().lines(), ["0", "1"], "{starter}");
        env.write("tasks", "touch done\n");
        env.sh(&format!("{gpurun} farm tasks && rm done")).ok();
    }
}

#[test]
fn ranks_are_placed_with_valgrind_in_front_of_gpurun() {
    let env = TestEnv::new(2);
    let run = "mpiexec.mpich -n 2 valgrind -q --tool=none gpurun -q --meet-timeout 2m";
    assert_eq!(env.sh(&format!("{run} printenv GPURUN_GPU")).ok().lines(), ["0", "1"]);
}

#[test]
fn a_tools_words_stay_text_and_its_mistakes_are_named() {
    let env = TestEnv::new(2);
    let run = |tools: &str| env.sh(&format!("gpurun -n 2 --mpi none --bind none {tools} true"));
    let nested = run("--tool '1:echo $(touch x) ; * | > y' --tool 'all:env'").silent();
    assert_eq!(nested.stdout, "$(touch x) ; * | > y env true\n");
    assert!(!env.path("x").exists() && !env.path("y").exists());
    run("--tool 1:nsys").refuses(127, &["--tool", "nsys"]);
    run("--tool gdb").refuses(2, &["gdb", "a colon and a command"]);
    run("--tool 1-2:env").ok().says(&["rank 2", "last rank is 1"]);
}

#[test]
fn tune_reads_the_programs_own_output_whatever_a_file_says_of_labels_and_logs() {
    let env = TestEnv::new(1);
    env.write("own.toml", "label = true\nlog = 'out'");
    let tune = "gpurun tune --json --vary N=55,66 --repeats 1 --warmup 0 --maximize '^([0-9]+)'";
    let sweep = env.sh(&format!("{tune} --config own.toml echo {{gpurun:N}}")).ok().json();
    assert_eq!(sweep["settings"][0]["median"], 66.0);
    env.sh(&format!("{tune} --label true")).refuses(2, &["tune has no option --label"]);
}
