//! Handing the test to a child process, and that child's answer.

use std::process::Command;

use super::task::{Measured, SelfTestError, Task};
use crate::gpu::helper::{self, Helper, NoAnswer};
use crate::gpu::nvidia::DriverError;
use crate::node::Vendor;
use crate::sys::Env;

type Outcome = Result<Measured, SelfTestError>;

/// The child for a vendor runs as `gpurun --internal=ROLE`.
pub const fn role(vendor: Vendor) -> &'static str {
    match vendor {
        Vendor::Nvidia => "check",
        Vendor::Amd => "hip-check",
        Vendor::Intel => "ze-check",
    }
}

/// Runs the test in a child, to which `prepare` gives the rank's environment.
pub fn run(env: &Env, vendor: Vendor, task: &Task, prepare: impl FnOnce(&mut Command)) -> Outcome {
    let input = serde_json::to_string(task).map_err(unreadable)?;
    let helper = Helper { env: env.clone(), limit: task.limit };
    helper.ask(role(vendor), &input, prepare).map_err(|error| match error {
        NoAnswer::Crashed(_) if !vendor.is_nvidia() => {
            SelfTestError::Runtime(format!("{} failed: {error}", vendor.runtime()))
        }
        _ => DriverError::from(error).into(),
    })?
}

/// The child's side: returns what to print. `test` is given the way to take its task from standard
/// input, which it can do only once.
pub fn answer(test: impl FnOnce(fn() -> Result<Task, SelfTestError>) -> Outcome) -> String {
    helper::end_with_parent();
    reply(&test(|| Ok(serde_json::from_reader(std::io::stdin()).map_err(unreadable)?)))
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
