//! What every other test relies on `TestEnv` for.

use std::os::unix::process::CommandExt;

use crate::support::{Output, TestEnv};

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
