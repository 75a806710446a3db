//! Handing the test to a child process, and that child's answer.

use std::process::Command;

use super::compute;
use crate::gpu::nvidia::DriverError;
use crate::gpu::nvidia::cuda::AliasFolder;
use crate::gpu::nvidia::helper::{self, Helper};
use crate::gpu::self_test::{Measured, SelfTestError, Task};
use crate::sys::Env;

/// The child runs as `gpurun --internal=ROLE`.
pub const ROLE: &str = "check";

type Outcome = Result<Measured, SelfTestError>;

/// Runs the test in a child, to which `prepare` gives the rank's environment.
pub fn run(env: &Env, task: &Task, prepare: impl FnOnce(&mut Command)) -> Outcome {
    let input = serde_json::to_string(task).map_err(unreadable)?;
    Helper { env: env.clone(), limit: task.limit }.ask(ROLE, &input, prepare)
}

/// The child's side: takes a task from standard input, and returns what to print.
pub fn answer(env: &Env) -> String {
    helper::end_with_parent();
    reply(&perform(env))
}

fn perform(env: &Env) -> Outcome {
    let alias = AliasFolder::enter(env)?;
    let task = serde_json::from_reader(std::io::stdin()).map_err(unreadable)?;
    compute::test(env, alias, &task)
}

/// A parent takes the last line that it can read, and the first release reads only the driver's errors.
fn reply(outcome: &Outcome) -> String {
    let in_words = outcome.clone().map_err(|error| DriverError::Other(error.to_string()));
    helper::reply(&in_words) + &helper::reply(outcome)
}

fn unreadable(error: serde_json::Error) -> DriverError {
    DriverError::Other(error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_read_by_this_release_and_by_the_first() {
        let text = reply(&Err(SelfTestError::ChangedData));
        assert_eq!(helper::read_reply(&text), Some(Outcome::Err(SelfTestError::ChangedData)));
        let words = "wrong values: data came back from the GPU changed";
        let for_first_release = Err::<Measured, _>(DriverError::Other(words.into()));
        assert_eq!(helper::read_reply(&text), Some(for_first_release));
    }

    #[test]
    fn the_first_releases_answer_is_read() {
        let expected = Outcome::Err(SelfTestError::Driver(DriverError::Other("wrong".into())));
        assert_eq!(helper::read_reply("banner\n{\"Err\":{\"Other\":\"wrong\"}}\n"), Some(expected));
    }
}
