//! What every other test relies on `TestEnv` for.

use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::{Output, TestEnv, eventually};

#[test]
fn a_command_gets_the_signals_that_the_suites_caller_ignores() {
    let env = TestEnv::new(0);
    // As after `nohup make test &` in a script.
    for number in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
        let mut command = env.command(&format!("ulimit -c 0; exec sh -c 'kill -{number} $$'"));
        // SAFETY: signal may be called between fork and exec.
        unsafe {
            command.pre_exec(move || {
                libc::signal(number, libc::SIG_IGN);
                Ok(())
            });
        }
        Output::of(&mut command).exits(128 + number as u8);
    }
}

#[test]
fn a_test_that_fails_ends_its_own_processes_and_no_others() {
    let (failing, other) = (TestEnv::new(0), TestEnv::new(0));
    let mut job = failing.command("exec sleep 120").spawn().unwrap();
    let mut other_job = other.command("exec sleep 120").spawn().unwrap();
    eventually("both have started", 60, || failing.running().len() + other.running().len() == 2);

    let failed = catch_unwind(AssertUnwindSafe(move || failing.sh("false").ok()));

    assert!(failed.is_err());
    eventually("the failed test's job has ended", 10, || job.try_wait().unwrap().is_some());
    assert_eq!(other_job.try_wait().unwrap(), None);
    other_job.kill().unwrap();
    other_job.wait().unwrap();
}
