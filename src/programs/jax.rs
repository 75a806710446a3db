//! JAX takes three quarters of each GPU as it starts, unless a variable names another fraction.

use super::mentions::Mentions;
use crate::sys::Env;
use crate::sys::command::Variable;

/// Every version of JAX reads this name, and a script that sets the fraction usually overwrites it.
pub const FRACTION: &str = "XLA_PYTHON_CLIENT_MEM_FRACTION";
/// JAX refuses to start if both names are set.
pub const NEWER_FRACTION: &str = "XLA_CLIENT_MEM_FRACTION";
/// Holds the fraction that gpurun set, so that a nested gpurun can tell it from the user's.
const FRACTION_SET: &str = "GPURUN_MEM_FRACTION";

/// Whether the fraction in `env` is an outer gpurun's.
fn is_ours(env: &Env) -> bool {
    env.has(FRACTION) && env.text(FRACTION) == env.text(FRACTION_SET)
}

/// The changes that keep JAX to a `fraction` of each GPU's total memory, unless the user has a
/// fraction in the environment, the command or its script.
pub fn variables(env: &Env, command: &Mentions, fraction: Option<f64>) -> Vec<Variable> {
    let sets_newer = |word: &str| word.split('=').next() == Some(NEWER_FRACTION);
    let has_users = env.has(NEWER_FRACTION)
        || (env.has(FRACTION) && !is_ours(env))
        || command.words().any(sets_newer);
    let value = match fraction {
        Some(fraction) if !has_users => {
            // Rounded down, so that jobs whose claims just fit also fit as JAX counts.
            Some((f64::from((fraction * 1e6) as u32) / 1e6).to_string().into())
        }
        _ if has_users && is_ours(env) => None,
        _ => return Vec::new(),
    };
    vec![(FRACTION.into(), value.clone()), (FRACTION_SET.into(), value)]
}
