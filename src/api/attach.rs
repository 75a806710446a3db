//! The call and its builder.

use std::fmt::Display;
use std::time::Duration;

use super::call;
use super::options::{CallOptions, GPUS};
use super::placement::Placement;
use super::source::FirstCall;
use crate::container;
use crate::fault::Fault;
use crate::site::Identity;
use crate::sys::Env;

/// Places this process with the options of the configuration files; see [`Attach`] for others.
///
/// Call it in every rank, before CUDA is first used, and before or after `MPI_Init`. It binds
/// every thread of the process. Once it has succeeded, later calls from any thread give the same
/// answer until [`Placement::release`]. A fork gets an answer of its own.
///
/// ```no_run
/// let device = gpurun::attach()?.device;
/// # Ok::<(), gpurun::Fault>(())
/// ```
pub fn attach() -> Result<Placement, Fault> {
    Attach::new().attach()
}

/// Options for [`attach`]. They override those of the configuration files, and do not change a
/// placement that gpurun has made for this process already.
///
/// ```no_run
/// let placement = gpurun::Attach::new().gpu_mem("10G").cpu_fallback(true).attach()?;
/// println!("device {} on CPUs {}", placement.device, placement.cpus);
/// # Ok::<(), gpurun::Fault>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Attach {
    pub(super) options: CallOptions,
}

impl Attach {
    /// The default options.
    pub fn new() -> Attach {
        Attach::default()
    }

    /// Any option by its long name on the command line, such as `("prefer", "memory")`. Underscores
    /// may stand for its hyphens.
    pub fn option(mut self, name: &str, value: impl Display) -> Attach {
        self.options.given.push((name.replace('_', "-"), Some(value.to_string())));
        self
    }

    /// `-g`: how many GPUs to take, such as `2`, or `"auto"` for all. Within a placement that has
    /// more, it takes a part of those.
    pub fn gpus(mut self, count: impl Display) -> Attach {
        self.options.gpus = Some(count.to_string());
        self
    }

    /// `--gpu-ids`: use only these GPUs, such as `1` or `"0,2"`, or UUIDs.
    pub fn gpu_ids(self, list: impl Display) -> Attach {
        self.option("gpu-ids", list)
    }

    /// `--gpu-mem`: the GPU memory that each rank needs, such as `"10G"`.
    pub fn gpu_mem(self, size: &str) -> Attach {
        self.option("gpu-mem", size)
    }

    /// `-c`: physical cores per rank.
    pub fn cores(self, count: usize) -> Attach {
        self.option("cores", count)
    }

    /// `--wait-for-gpu`: wait this long for the job to fit.
    pub fn wait_for_gpu(self, limit: Duration) -> Attach {
        self.option("wait-for-gpu", limit.as_secs_f64())
    }

    /// `--cpu-fallback`: with no usable GPU, succeed with device -1.
    pub fn cpu_fallback(self, allowed: bool) -> Attach {
        self.switch("cpu-fallback", allowed)
    }

    /// `--exclusive-gpu`: take only GPUs that no other process uses, and keep other jobs off them.
    pub fn exclusive_gpu(self, is_exclusive: bool) -> Attach {
        self.switch("exclusive-gpu", is_exclusive)
    }

    /// `--jobs-per-gpu`: take only GPUs with fewer jobs than this, and keep them to this many.
    pub fn jobs_per_gpu(self, most: usize) -> Attach {
        self.option("jobs-per-gpu", most)
    }

    /// `--max-busy`: take only GPUs that are at most this busy.
    pub fn max_busy(self, percent: u32) -> Attach {
        self.option("max-busy", percent)
    }

    /// `--honor-claims`: fail rather than take what another job has claimed or waits for.
    pub fn honor_claims(self, honors: bool) -> Attach {
        self.switch("honor-claims", honors)
    }

    /// Sets `CUDA_VISIBLE_DEVICES` to this process's GPUs, which are then numbered from 0. The call
    /// fails if CUDA has started already and shows others.
    ///
    /// # Safety
    /// As for [`std::env::set_var`]: no other thread may use the environment during the call that
    /// attaches, nor during [`Placement::release`], which puts the variable back.
    pub unsafe fn set_mask(mut self, sets: bool) -> Attach {
        self.options.sets_mask = sets;
        self
    }

    /// On or off, whatever the configuration files say.
    pub(super) fn switch(mut self, name: &str, is_on: bool) -> Attach {
        self.options.given.retain(|(given, _)| given != name);
        if is_on {
            self.options.given.push((name.into(), None));
        }
        self.ignore_config(name)
    }

    /// Takes these options from no configuration file, such as `"gpu_mem,map_gpu"`, or `"all"`.
    pub fn ignore_config(mut self, names: &str) -> Attach {
        let names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
        let names = names.map(|name| if name == "gpus" { GPUS } else { name });
        self.options.ignored.extend(names.map(|name| name.replace('_', "-")));
        self
    }

    /// Places this process among the ranks that its launcher started on the node.
    pub fn attach(&self) -> Result<Placement, Fault> {
        let env = Env::capture();
        let identity = container::true_identity(&env, &Identity::detect(&env));
        let options = &self.options;
        call::attach(&FirstCall { env: &env, launch: &identity, identity: &identity, options })
    }
}

impl Placement {
    /// Ends this process's claim and undoes its binding, so that other jobs can have its GPUs and a
    /// later call places it afresh. It frees no GPU memory. Returns warnings about what stays.
    ///
    /// ```no_run
    /// let placement = gpurun::Attach::new().exclusive_gpu(true).attach()?;
    /// // Work on the GPU.
    /// placement.release()?;
    /// # Ok::<(), gpurun::Fault>(())
    /// ```
    pub fn release(self) -> Result<Vec<String>, Fault> {
        call::release()
    }
}
