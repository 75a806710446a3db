//! Slurm's variables: reading those of the job, and keeping some of them from srun.

use std::ffi::OsString;

use crate::site::scheduler::TaskShape;
use crate::sys::Env;
use crate::sys::command::Variable;

/// Goes before a variable's name, to carry it past srun.
const CARRIER: &str = "GPURUN_LAUNCH_";

/// The variables that together name a step.
pub const STEP_VARIABLES: [&str; 2] = ["SLURM_JOB_ID", "SLURM_STEP_ID"];

/// What the job has asked for; `None` if no variable says anything.
pub fn task_shape(env: &Env) -> Option<TaskShape> {
    let shape = TaskShape {
        tasks: env.number("SLURM_NTASKS"),
        most_on_a_node: most_tasks_on_a_node(env),
        cpus_per_task: env.number("SLURM_CPUS_PER_TASK"),
        gpus_per_task: gpus_per_task(env),
    };
    (shape != TaskShape::default()).then_some(shape)
}

/// A variable with a count for each node, written like `4(x2),1`.
pub fn counts_in(env: &Env, name: &str) -> Option<Vec<usize>> {
    counts(env.text(name)?)
}

fn counts(text: &str) -> Option<Vec<usize>> {
    let mut counts = Vec::new();
    for item in text.split(',') {
        let (count, times) =
            item.strip_suffix(')').and_then(|item| item.split_once("(x")).unwrap_or((item, "1"));
        counts.extend(std::iter::repeat_n(
            count.parse::<usize>().ok()?,
            times.parse::<u16>().ok()?.into(),
        ));
    }
    Some(counts)
}

/// The step that we are in, as `JOB.STEP`.
pub fn step_id(env: &Env) -> Option<String> {
    Some(format!("{}.{}", env.text("SLURM_JOB_ID")?, env.text("SLURM_STEP_ID")?))
}

/// The number of this step's tasks on this node.
pub fn tasks_on_this_node(env: &Env) -> Option<usize> {
    let by_node =
        || counts_in(env, "SLURM_STEP_TASKS_PER_NODE")?.get(env.number("SLURM_NODEID")?).copied();
    env.text("SLURM_GTIDS").map(|ids| ids.split(',').count()).or_else(by_node)
}

/// The most tasks that the job has on any node.
pub fn most_tasks_on_a_node(env: &Env) -> Option<usize> {
    counts_in(env, "SLURM_TASKS_PER_NODE")?.into_iter().max()
}

/// The job's `--cpus-per-task`, if srun inherits it. In Slurm 22.05 and 23.02 it does not by itself.
pub fn inherited_cpus_per_task(env: &Env) -> Option<usize> {
    let is_inherited =
        env.text("SLURM_TRES_PER_TASK").is_some_and(|request| request.contains("cpu"));
    let inherited = if is_inherited { env.number("SLURM_CPUS_PER_TASK") } else { None };
    env.number("SRUN_CPUS_PER_TASK").or(inherited)
}

/// `--gpus-per-task`. From Slurm 23.11 it is one item of `SLURM_TRES_PER_TASK`.
pub fn gpus_per_task(env: &Env) -> Option<usize> {
    match env.text("SLURM_GPUS_PER_TASK") {
        Some(request) => total(request.split(',')),
        None => gpus_in(env.text("SLURM_TRES_PER_TASK")?),
    }
}

/// The GPUs in a list of resources, such as `cpu=4,gres/gpu=2`.
pub fn gpus_in(resources: &str) -> Option<usize> {
    total(resources.split(',').filter(|item| is_for_gpus(item)))
}

/// Adds up items such as `2`, `a100:2` and `gres/gpu:a100=2`.
fn total<'a>(items: impl Iterator<Item = &'a str>) -> Option<usize> {
    // A kind without a count means one.
    let count = |item: &str| item.rsplit([':', '=']).next()?.parse().ok();
    Some(items.map(|item| count(item).unwrap_or(1)).sum()).filter(|&total| total > 0)
}

/// Whether an item of `SLURM_TRES_PER_TASK` or `SLURM_TRES_BIND` is about GPUs.
pub fn is_for_gpus(item: &str) -> bool {
    let name = item.strip_prefix("gres/").or(item.strip_prefix("gres:"));
    name.is_some_and(|name| name.split([':', '=']).next() == Some("gpu"))
}

/// Whether the job has `--gpu-bind`, or an option that implies it.
pub fn has_gpu_binding(env: &Env) -> bool {
    env.has("SLURM_GPU_BIND")
        || env.text("SLURM_TRES_BIND").is_some_and(|bind| bind.split('+').any(is_for_gpus))
}

/// The environment for srun, which reads options from variables too.
pub struct Changes {
    env: Env,
    pub variables: Vec<Variable>,
}

impl Changes {
    /// No changes yet to `env`.
    pub fn to(env: &Env) -> Changes {
        Changes { env: env.clone(), variables: Vec::new() }
    }

    /// Removes the variables whose names start in one of these ways.
    pub fn remove(&mut self, prefixes: &[&str]) {
        let names = self.env.iter().filter_map(|(name, _)| name.to_str());
        for name in names.filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))) {
            if !self.has(name) {
                self.variables.push((name.into(), None));
            }
        }
    }

    /// Keeps these variables from srun, but not from the program.
    pub fn hide(&mut self, names: &[&str]) {
        for name in names {
            if self.env.has(name) {
                self.replace_for_srun(name, None);
            }
        }
    }

    /// Gives srun another value than the program. A variable that is removed stays so for both.
    pub fn replace_for_srun(&mut self, name: &str, value: Option<String>) {
        if !self.has(name) {
            self.variables.push((name.into(), value.map(OsString::from)));
            let original = self.env.text(name).unwrap_or_default().to_owned();
            self.set_for_ranks(name, &original);
        }
    }

    /// An empty value removes the variable.
    pub fn set_for_ranks(&mut self, name: &str, value: &str) {
        self.variables.push((format!("{CARRIER}{name}"), Some(value.into())));
    }

    fn has(&self, name: &str) -> bool {
        self.variables.iter().any(|(changed, _)| changed == name)
    }
}

/// The changes with which a rank takes the variables that were carried past srun.
pub fn restored(env: &Env) -> Vec<Variable> {
    let mut variables = Vec::new();
    for (carrier, value) in env.iter() {
        let name = carrier.to_str().and_then(|carrier| carrier.strip_prefix(CARRIER));
        if let Some(name) = name.filter(|name| name.starts_with("SLURM_")) {
            variables
                .push((name.to_owned(), Some(value.to_owned()).filter(|value| !value.is_empty())));
            variables.push((format!("{CARRIER}{name}"), None));
        }
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_expanded() {
        assert_eq!(counts("4(x2),1"), Some(vec![4, 4, 1]));
        assert_eq!(counts("4(x"), None);
    }

    #[test]
    fn gpus_are_found_among_a_tasks_resources() {
        for (request, expected) in [
            ("cpu=4,gres/gpu=2", Some(2)),
            ("gres/gpu:2,cpu:4", Some(2)),
            ("gres/gpu:a100=2,gres/gpu:2080:1", Some(3)),
            ("gres:gpu:3", Some(3)),
            ("gres/gpu:a100", Some(1)),
            ("cpu=4,gres/gpumem=2,gres/shard=2", None),
            ("gres/gpu=0", None),
        ] {
            assert_eq!(gpus_in(request), expected, "{request}");
        }
    }
}
