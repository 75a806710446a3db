//! A rank that arrives after the timeout gets the place, the daemon and the report of its job.

use crate::support::*;

const LAUNCHERS: [&str; 2] = ["mpiexec.mpich", "mpirun.openmpi"];

/// A job in which some ranks call gpurun late.
struct Job<'a> {
    /// The late ranks, with spaces between them.
    late: &'a str,
    /// The command that must succeed before they call gpurun.
    until: &'a str,
    /// The words before their gpurun.
    prefix: &'a str,
    options: &'a str,
    program: &'a str,
    /// Whether each program lasts until every rank's has run, as in an MPI job.
    together: bool,
}

/// Rank 1 calls gpurun only once rank 0's program has started.
const JOB: Job = Job {
    late: "1",
    until: "test -e started",
    prefix: "",
    options: "",
    program: "true",
    together: true,
};

/// Writes `./rank`, which each rank of the job runs.
fn write_rank(env: &TestEnv, job: Job) {
    let Job { late, until, prefix, options, program, together } = job;
    env.install("late-rank.sh", "late-rank");
    env.install("wait-until.sh", "bin/wait-until");
    let wait_for_all = "for rank in $(seq 0 $LAST); do wait-until test -e done$rank; done";
    let wait = if together { wait_for_all } else { "" };
    env.script("program", &format!("touch started; {program}; touch done$GPURUN_RANK; {wait}"));
    env.script("rank", &format!("exec ./late-rank '{late}' '{until}' '{prefix}' {options}"));
}

#[track_caller]
fn run(env: &TestEnv, launcher: &str, ranks: usize) -> Output {
    let output =
        env.sh(&format!("rm -f started done?; timeout 60 {launcher} -n {ranks} ./rank")).ok();
    assert!(output.stderr.contains("did not arrive"), "{output}");
    env.nothing_runs_within(10);
    output
}

#[test]
fn a_late_rank_gets_the_gpu_and_core_that_it_would_have_had() {
    let env = TestEnv::reference();
    let show = "echo $GPURUN_RANK $GPURUN_GPU $(taskset -cp $$ | cut -d: -f2) $GPURUN_DEVICE";
    for launcher in LAUNCHERS {
        for (late, together) in [("1", true), ("1", false), ("0", false)] {
            write_rank(&env, Job { late, options: "--expose all", program: show, together, ..JOB });
            let output = run(&env, &format!("taskset -c 0,1 {launcher}"), 2);
            assert_eq!(output.lines(), ["0 0 0 0", "1 1 1 1"], "{launcher} {late} {together}");
            assert!(output.stderr.contains("takes the place kept for it"), "{output}");
        }
    }
}

#[test]
fn the_ranks_in_time_are_spread_evenly_and_so_is_the_whole_job() {
    let env = TestEnv::new(2);
    write_rank(&env, Job { late: "2 3", program: "echo $GPURUN_RANK $GPURUN_GPU", ..JOB });
    let output = run(&env, "mpiexec.mpich", 4);
    assert!(output.column(1)[0] != output.column(1)[1] && output.tally(1) == [2, 2], "{output}");
}

#[test]
fn a_late_rank_joins_the_jobs_daemon() {
    for options in ["--mps", "--mps=auto"] {
        let env = TestEnv::new(2).with_mps();
        let show = format!("echo $({}) $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", device_program());
        let options = format!("{options} --mps-threads auto");
        write_rank(&env, Job { late: "1 2 3", options: &options, program: &show, ..JOB });
        let output = run(&env, "mpiexec.mpich", 4);
        assert_eq!((output.tally(1), output.column(3)), (vec![2, 2], vec!["1"; 4]), "{output}");
        assert_eq!((output.column(4), env.logged("mps-daemon")), (vec!["50"; 4], 1), "{output}");
    }
}

#[test]
fn the_daemon_lasts_as_long_as_a_late_rank() {
    let env = TestEnv::new(1).with_mps();
    // Rank 1 outlives rank 0 by more than the time that the daemon's sidecar gets to end.
    let show =
        format!("[ $GPURUN_RANK = 0 ] || {{ touch done1; sleep 15; }}; {}", device_program());
    write_rank(&env, Job { options: "--mps --driver-timeout 3", program: &show, ..JOB });
    assert_eq!(run(&env, "mpiexec.mpich", 2).column(3), ["1", "1"]);
    assert_eq!((env.logged("mps-daemon"), env.logged("mps-quit")), (1, 1));
}

#[test]
fn a_late_rank_is_in_the_jobs_report() {
    for (late, together) in [("1", true), ("1", false), ("0", false)] {
        let env = TestEnv::new(2);
        let until = if together { JOB.until } else { "test -e out/report.json" };
        let job = Job { late, until, options: "--report=out", program: "sleep 1", together, ..JOB };
        write_rank(&env, job);
        run(&env, "mpiexec.mpich", 2);
        let report = env.read_json("out/report.json");
        let ranks = report["ranks"].as_array().unwrap();
        assert!(report["complete"] == true && ranks.len() == 2, "{late} {together}: {report:#}");
        assert_eq!(env.sh("ls out/nodes").lines().len(), if together { 1 } else { 2 });
    }
}

#[test]
fn the_sampler_measures_a_rank_that_joins_it() {
    let env = TestEnv::new(2);
    let measured = r#"python3 -c "import glob, json; exit(not json.load(open(glob.glob('out/nodes/*')[0]))['ranks'][1]['cpus'])""#;
    let program = format!("PAUSE=0.5 wait-until {measured}");
    write_rank(&env, Job { options: "--report=out", program: &program, ..JOB });
    run(&env, "mpiexec.mpich", 2);
    let late = &env.read_json("out/report.json")["ranks"][1];
    assert!(late["cores_used"].is_number() && late["cpus"] == late["planned_cpus"], "{late:#}");
}

#[test]
fn ranks_that_never_come_hold_nothing_up() {
    let env = TestEnv::reference().with_mps();
    for launcher in LAUNCHERS {
        // There is room for only one rank of this size.
        for options in ["--mps --report", "--gpu-mem 20G"] {
            let first = format!("gpurun --meet-timeout 0.3 {options} {SHOW}");
            let output = env.sh(&format!("timeout 60 {launcher} -n 1 {first} : -n 2 sleep 1")).ok();
            assert_eq!(output.column(0), ["0"]);
            env.nothing_runs_within(10);
        }
    }
}

#[test]
fn the_next_command_of_the_job_is_planned_afresh() {
    let env = TestEnv::new(2);
    env.install("rank-with-extra-command.sh", "rank");
    let output = env.sh(&format!("timeout 60 mpiexec.mpich -n 2 ./rank {SHOW}"));
    assert_eq!(output.silent().column(1), ["0", "1"]);
}

#[test]
fn the_same_under_srun() {
    require!(root(), "root");
    for options in ["PROCTRACK=linuxproc", "PROCTRACK=cgroup"] {
        let cluster = Cluster::up(TestEnv::reference().with_mps(), options);
        let job = Job { options: "--mps --report=out", program: &device_program(), ..JOB };
        write_rank(&cluster.env, job);
        let output = cluster.sh("srun -N1 -n2 --gres=gpu:2 ./rank").ok();
        assert_eq!(output.column(1), bare_uuids(&[0, 1]), "{output}");
        assert_eq!((cluster.env.logged("mps-daemon"), cluster.env.logged("mps-quit")), (1, 1));
        assert_eq!(cluster.env.read_json("out/report.json")["complete"], true);
    }
}

#[test]
fn late_ranks_share_one_new_daemon_if_the_first_has_ended() {
    let env = TestEnv::new(1).with_mps();
    let all_run = "wait-until test -e running0 -a -e running1 -a -e running2 -a -e running3";
    let job = Job {
        late: "1 2 3",
        until: "grep -qs mps-quit machine.log",
        options: "--mps",
        program: &format!("touch running$GPURUN_RANK; [ $GPURUN_RANK = 0 ] || {all_run}"),
        together: false,
        ..JOB
    };
    write_rank(&env, job);
    run(&env, "mpiexec.mpich", 4);
    assert_eq!(env.logged("mps-daemon"), 2);
}

#[test]
fn a_late_rank_that_cannot_reach_the_daemon_gets_one_that_lasts() {
    require!(root(), "root");
    for container in ["unshare -fp --mount-proc", "unshare -m ./private-shm"] {
        let env = TestEnv::new(1).with_mps();
        env.script("private-shm", "mount -t tmpfs none /dev/shm; exec \"$@\"");
        let show =
            format!("[ $GPURUN_RANK = 0 ] || {{ touch done1; sleep 2; }}; {}", device_program());
        write_rank(&env, Job { prefix: container, options: "--mps", program: &show, ..JOB });
        assert_eq!(run(&env, "mpiexec.mpich", 2).column(3), ["1", "1"], "{container}");
    }
}
