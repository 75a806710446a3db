//! A whole job in a PID namespace, as `apptainer exec --pid` makes one. The leaders of gpurun's
//! session and process group are outside it, and the kernel gives 0 for their ids.

use gpurun::internal::sys::process::Process;

use crate::support::*;

const IN_NAMESPACE: &str = "unshare --fork --pid --mount-proc";

/// Which processes outlive a gpurun command whose task starts a daemon and a background command.
fn survivors(command: &str) -> String {
    let env = TestEnv::new(1);
    env.script("daemon", "echo $$ >new; mv new daemon.pid; exec sleep 600");
    env.script(
        "task",
        "rm -f daemon.pid; setsid ./daemon & sleep 600 & echo $! >stray.pid
        until [ -e daemon.pid ]; do sleep 0.05; done",
    );
    env.write("tasks", "./task\n");
    // All that is left ends with the namespace, so the script looks from inside.
    env.script(
        "job",
        r#""$@" >&2 || exit
        for name in daemon stray; do if kill -0 "$(cat $name.pid)"; then echo $name; fi; done"#,
    );
    env.sh(&format!("{IN_NAMESPACE} ./job gpurun {command}")).ok().stdout
}

#[test]
fn a_run_that_succeeds_keeps_its_daemon_and_nothing_else() {
    require!(root(), "root");
    assert_eq!(survivors("tune --vary A=1,2 --warmup 0 --repeats 1 ./task"), "daemon\n");
    assert_eq!(survivors("farm tasks"), "daemon\n");
}

#[test]
fn a_signal_to_the_group_arrives_once() {
    require!(root(), "root");
    let env = TestEnv::new(1).with_mps();
    let program = compiled("signals.c", "signals", &["cc", "-Wall", "-Werror"]);
    for mode in ["gpurun -n 1 --mpi none", "gpurun --mps"] {
        let mut job = start_job(&env, &format!("{IN_NAMESPACE} {mode} {program}"));
        let gpurun = Process::all().find(|process| process.parent == job.id()).unwrap().id.pid;

        // The group holds unshare too, which lives through these signals.
        let (to_group, to_gpurun) = (libc::SIGURG, libc::SIGWINCH);
        env.sh(&format!("kill -{to_group} -- -{}", job.id())).ok();
        eventually("the first signal has arrived", 20, || !env.read("got").is_empty());
        env.sh(&format!("kill -{to_gpurun} {gpurun}")).ok();
        let expected = format!("{to_group} 0\n{to_gpurun} 0\n");
        eventually("the second has arrived", 20, || env.read("got").len() >= expected.len());
        env.write("end", "");
        assert_eq!(job.wait().unwrap().code(), Some(7), "{mode}");
        assert_eq!(env.read("got"), expected, "{mode}");
    }
}
