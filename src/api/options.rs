//! The builder. Its options are the command's, and are read by the same code.

use std::fmt::Display;
use std::time::Duration;

use super::{Placement, attach_as};
use crate::fault::Fault;
use crate::options::Settings;
use crate::site::Identity;
use crate::sys::Env;

/// The options that make sense for a process that is running already.
pub(super) const OPTIONS: [&str; 13] = [
    "cores",
    "gpu-ids",
    "gpus-per-rank",
    "gpu-mem",
    "wait-for-gpu",
    "bind",
    "prefer",
    "membind",
    "cpu-fallback",
    "meet-timeout",
    "shim",
    "shim-from",
    "driver-timeout",
];

/// Options for [`attach`](crate::attach). They have no effect on a placement that gpurun has made already.
///
/// ```no_run
/// let placement = gpurun::Attach::new().gpu_mem("10G").cpu_fallback(true).attach()?;
/// println!("device {} on CPUs {}", placement.device, placement.cpus);
/// # Ok::<(), gpurun::Fault>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Attach {
    /// Each option's name, and its value if it takes one.
    options: Vec<(String, Option<String>)>,
}

impl Attach {
    /// The default options.
    pub fn new() -> Attach {
        Attach::default()
    }

    /// Any option by its long name on the command line, such as `("prefer", "memory")`. Underscores
    /// may stand for its hyphens.
    pub fn option(mut self, name: &str, value: impl Display) -> Attach {
        self.options.push((name.replace('_', "-"), Some(value.to_string())));
        self
    }

    /// `--gpu-ids`: use only these GPUs, such as `1` or `"0,2"`, or UUIDs.
    pub fn gpu_ids(self, list: impl Display) -> Attach {
        self.option("gpu-ids", list)
    }

    /// `--gpu-mem`: what a rank needs, such as `"10G"`.
    pub fn gpu_mem(self, size: &str) -> Attach {
        self.option("gpu-mem", size)
    }

    /// `-c`: physical cores a rank.
    pub fn cores(self, count: usize) -> Attach {
        self.option("cores", count)
    }

    /// `--wait-for-gpu`: wait this long for the job to fit.
    pub fn wait_for_gpu(self, limit: Duration) -> Attach {
        self.option("wait-for-gpu", limit.as_secs_f64())
    }

    /// `--cpu-fallback`: with no usable GPU, succeed with device -1.
    pub fn cpu_fallback(mut self, allowed: bool) -> Attach {
        self.options.retain(|(name, _)| name != "cpu-fallback");
        self.options.extend(allowed.then(|| ("cpu-fallback".into(), None)));
        self
    }

    /// Places this process among the ranks that its launcher started on the node.
    pub fn attach(&self) -> Result<Placement, Fault> {
        let env = Env::capture();
        let identity = Identity::detect(&env);
        attach_as(&env, &identity, &identity, self.settings())
    }

    pub(super) fn settings(&self) -> Result<Settings, Fault> {
        let word = |(name, value): &(String, Option<String>)| match value {
            _ if !OPTIONS.contains(&name.as_str()) => Err(Fault::usage(format!(
                "'{name}' is not an option of the library, which has {}",
                OPTIONS.join(", ")
            ))),
            Some(value) => Ok(format!("--{name}={value}")),
            None => Ok(format!("--{name}")),
        };
        Settings::parse(&self.options.iter().map(word).collect::<Result<Vec<_>, _>>()?)
    }
}
