//! A program inherits the same things with gpurun as without it, and gets the same signals.

use std::collections::BTreeSet;

use gpurun::internal::sys::process::Process;
use gpurun::internal::sys::relay::WITNESS;

use crate::support::*;

/// The ways in which gpurun can stand between a program and whatever starts it.
const MODES: [&str; 5] = [
    "gpurun",
    "gpurun -n 1 --mpi none",
    "gpurun --mps",
    "gpurun -q --report",
    "gpurun -q -n 1 --mpi none --mps --report",
];

/// The variables that docs/commands.md says a rank receives, and the shell's note of the command.
fn is_gpuruns(line: &str) -> bool {
    let names = "GPURUN_ CUDA_VISIBLE_DEVICES= CUDA_DEVICE_ORDER= CUDA_MPS_PIPE_DIRECTORY= \
        OMP_NUM_THREADS= JAX_LOCAL_DEVICE_IDS= KOKKOS_DEVICE_ID= ACC_DEVICE_NUM= OMP_DEFAULT_DEVICE= _=";
    let variable = line.strip_prefix("variable ").unwrap_or_default();
    names.split(' ').any(|name| variable.starts_with(name))
}

/// What a program inherits when `start` runs it after the shell command `setup`.
fn inherited(env: &TestEnv, setup: &str, start: &str) -> BTreeSet<String> {
    let program = compiled("inherited.c", "inherited", &["cc", "-Wall", "-Werror"]);
    let arguments = r#"'' 'a b' $'\n\xff' -n 3 -- '%41' '"' '$HOME' '*' --dry-run"#;
    let output = env.sh(&format!("{setup} {start} {program} {arguments}")).ok();
    output.stdout.lines().filter(|line| !is_gpuruns(line)).map(str::to_owned).collect()
}

#[test]
fn a_program_inherits_what_it_would_without_gpurun() {
    let env = TestEnv::new(2).with_mps();
    let setups = [
        ("", "umask 22"),
        ("env --ignore-signal", "ignored 17"),
        ("env --ignore-signal=PIPE,HUP --block-signal=TERM,USR1,CHLD,RTMIN", "blocked 15"),
        ("exec 7</dev/null 9>>log 200>lock;", "descriptor 200 type 100000 flags 100001"),
        ("exec <&- 2>&-;", "children 0"),
        ("ulimit -Sn 77; ulimit -s 4096; ulimit -c 0; umask 027; nice -n 3", "umask 27"),
        (r"export ODD=$'\xff\n=' EMPTY=; setarch -R", r"variable ODD=\xff\x0a="),
    ];
    for (setup, sign) in setups {
        let expected = inherited(&env, setup, "");
        assert!(expected.contains(sign), "{setup}: {expected:#?}");
        for mode in MODES {
            let found = inherited(&env, setup, mode);
            let differences: Vec<_> = expected.symmetric_difference(&found).collect();
            assert!(differences.is_empty(), "{setup} {mode}: {differences:#?}");
        }
    }
}

#[test]
fn a_rank_inherits_what_it_would_from_its_mpirun() {
    let env = TestEnv::new(2).with_mps();
    let setup = "umask 027; ulimit -s 4096; env --ignore-signal=PIPE";
    for (mpirun, mpi) in [("mpirun.openmpi", "openmpi"), ("mpiexec.mpich", "mpich")] {
        let inherited = |start: &str| {
            let mut lines = inherited(&env, setup, start);
            // Each launch has its own addresses and names in these.
            lines.retain(|line| !line.starts_with("variable "));
            lines
        };
        let expected = inherited(&format!("{mpirun} -n 1"));
        for mode in ["", "--mps", "--report"] {
            for start in [format!("{mpirun} -n 1 gpurun"), format!("gpurun -n 1 --mpi {mpi}")] {
                assert_eq!(inherited(&format!("{start} -q {mode}")), expected, "{start} {mode}");
            }
        }
    }
}

fn catchable() -> impl Iterator<Item = i32> {
    let standard = (1..32).filter(|number| ![libc::SIGKILL, libc::SIGSTOP].contains(number));
    standard.chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

#[test]
fn every_signal_arrives_once_whether_sent_to_the_process_or_its_group() {
    let env = TestEnv::new(1).with_mps();
    let program = compiled("signals.c", "signals", &["cc", "-Wall", "-Werror"]);
    for mode in [""].into_iter().chain(MODES) {
        let mut job = start_job(&env, &format!("{mode} {program}"));
        let (pid, mut expected) = (job.id() as i32, String::new());
        let mut expect = |number: i32, value: i32| {
            expected += &format!("{number} {value}\n");
            let what = format!("signal {number} has arrived under '{mode}'");
            eventually(&what, 20, || env.read("got").len() >= expected.len());
            assert_eq!(env.read("got"), expected, "{mode}");
        };
        for target in [pid, -pid] {
            for number in catchable() {
                // SAFETY: kill takes no pointers.
                unsafe { libc::kill(target, number) };
                expect(number, 0);
            }
        }
        // SAFETY: the value is only copied.
        unsafe { libc::sigqueue(pid, libc::SIGRTMAX(), libc::sigval { sival_ptr: 42 as _ }) };
        expect(libc::SIGRTMAX(), 42);
        env.write("end", "");
        assert_eq!(job.wait().unwrap().code(), Some(7), "{mode}");
        assert_eq!(env.read("got"), expected, "{mode}");
    }
}

fn is_pending(pid: u32, number: i32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix("ShdPnd:")).unwrap();
    u64::from_str_radix(mask.trim(), 16).unwrap() & (1 << (number - 1)) != 0
}

/// A SIGCONT discards a stop signal that is pending, also the witness's copy.
#[test]
fn a_job_that_is_continued_at_once_is_not_stopped_again() {
    let env = TestEnv::new(1).with_mps();
    let program = compiled("signals.c", "signals", &["cc", "-Wall", "-Werror"]);
    for mode in ["gpurun --mps", "gpurun -n 1 --mpi none"] {
        let mut job = start_job(&env, &format!("{mode} {program}"));
        let pid = job.id();
        let witness = || Process::all().find(|child| child.parent == pid && child.name == WITNESS);
        eventually("the witness runs", 20, || witness().is_some());
        // SAFETY: kill takes no pointers.
        let kill = |target: i32, number: i32| unsafe { libc::kill(target, number) };

        // A stopped witness keeps gpurun waiting for its answer until the SIGCONT.
        kill(witness().unwrap().id.pid as i32, libc::SIGSTOP);
        kill(-(pid as i32), libc::SIGTSTP);
        eventually("gpurun and the program have taken the SIGTSTP", 20, || {
            !is_pending(pid, libc::SIGTSTP) && !env.read("got").is_empty()
        });
        kill(-(pid as i32), libc::SIGCONT);
        kill(pid as i32, libc::SIGRTMAX());

        let last = format!("{} 0\n", libc::SIGRTMAX());
        eventually("the last signal has arrived", 20, || env.read("got").ends_with(&last));
        env.write("end", "");
        assert_eq!(job.wait().unwrap().code(), Some(7), "{mode}");
        let expected = format!("{} 0\n{} 0\n{last}", libc::SIGTSTP, libc::SIGCONT);
        assert_eq!(env.read("got"), expected, "{mode}");
    }
}

#[test]
fn a_signal_that_comes_as_the_program_exits_leaves_its_status() {
    let env = TestEnv::new(1).with_mps();
    for mode in MODES {
        env.sh(&format!("setsid -w {mode} sh -c 'trap \"exit 9\" ALRM; kill -ALRM 0'")).exits(9);
    }
}

#[test]
fn ctrl_z_suspends_the_job_and_fg_continues_it() {
    let env = TestEnv::new(1).with_mps();
    let state = |pid: i32| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.rsplit_once(") ").unwrap().1.chars().next().unwrap()
    };
    env.script("rank", "echo $$ >new; mv new ready; exec sleep 100");
    for mode in MODES {
        let mut job = start_job(&env, &format!("{mode} ./rank"));
        let (pid, program) = (job.id() as i32, env.read("ready").trim().parse().unwrap());
        for target in [pid, -pid] {
            for (signal, is_stopped) in [("TSTP", true), ("CONT", false)] {
                env.sh(&format!("kill -{signal} -- {target}")).ok();
                eventually(&format!("{signal} to {target} has acted under {mode}"), 20, || {
                    [pid, program].iter().all(|&pid| (state(pid) == 'T') == is_stopped)
                });
            }
        }
        env.sh(&format!("kill {pid}")).ok();
        job.wait().unwrap();
        assert!(Process::read(program as u32).is_none(), "{mode}");
    }
}

#[test]
fn an_ignored_sigchld_does_not_get_the_gpu_blamed() {
    let env = TestEnv::new(1);
    for command in ["check", "check -n 2", "doctor", "--check true"] {
        env.sh(&format!("env --ignore-signal=CHLD gpurun {command}")).ok();
    }
}

#[test]
fn tune_survives_a_hangup_under_nohup() {
    let env = TestEnv::new(1);
    let tune = "gpurun tune -q --vary A=1,2 --repeats 1 --warmup 0 sh -c 'touch ready; sleep 0.5'";
    let mut job = start_job(&env, &format!("nohup {tune} >/dev/null"));
    env.sh(&format!("kill -HUP {}", job.id())).ok();
    assert_eq!(job.wait().unwrap().code(), Some(0));
    assert_eq!(env.read_json("gpurun-tune/results.json")["complete"], true);
}

#[test]
fn ctrl_c_ends_a_shells_loop() {
    let env = TestEnv::new(1).with_mps();
    env.install("run-twice.sh", "loop");
    for mode in MODES {
        let mut job = start_job(&env, &format!("./loop {mode} sh -c 'touch ready; sleep 5'"));
        env.sh(&format!("kill -INT -- -{}", job.id())).ok();
        job.wait().unwrap();
        assert!(!env.path("end").exists(), "{mode}");
    }
}

#[test]
fn a_program_that_suspends_itself_gives_the_terminal_back() {
    let env = TestEnv::new(1).with_mps();
    for mode in MODES {
        env.script(
            "typed",
            &format!("set -m; {mode} sh -c 'kill -TSTP $$; exit 7'; echo A$?; fg; echo B$?"),
        );
        env.sh("timeout 30 script -qec ./typed /dev/null").prints(&["A148", "B7"]);
    }
}
