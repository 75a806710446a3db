//! Grid Engine, in its several editions.
//!
//! It often names a job's cores and GPUs, and leaves it to the job to keep to them.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use super::interface::{Scheduler, TaskShape};
use super::share::{NodeShare, whole_cores};
use crate::gpu::nvidia::mask::boards;
use crate::gpu::{named_gpus, stack};
use crate::node::{GpuIndex, Node};
use crate::site::hosts::{HostList, read};
use crate::sys::command::{self, quote};
use crate::sys::{CpuSet, Env, read_value};
use crate::units::listed;

/// A file with a line for each host and queue: the name, the slots, the queue and the cores.
const HOST_FILE: &str = "PE_HOSTFILE";
/// The job's CPUs on this host, with spaces between them.
const BINDING: &str = "SGE_BINDING";
/// Goes before a resource's name, for the ids that the job has of it on this host.
const GRANTED: &str = "SGE_HGR_";
/// What sites call their GPUs.
const GPU_RESOURCES: [&str; 7] = ["gpu", "gpus", "ngpu", "ngpus", "gpu_card", "nvidia_gpu", "cuda"];

/// How long the master may take to answer.
const LIMIT: Duration = Duration::from_secs(10);

const NAME: &str = "Grid Engine";

pub const SCHEDULER: Scheduler = Scheduler {
    task_shape: |env| TaskShape::of_tasks(env.number("NSLOTS").filter(|_| is_job(env))),
    hosts: |env| match env.path(HOST_FILE) {
        Some(path) => Some(HostList::of_job(NAME, HOST_FILE, read::file(path))),
        // Without a parallel environment, a job has one slot.
        None => is_job(env).then(|| Ok(HostList::only_here("the Grid Engine job"))),
    },
    share,
    host_variables: &[HOST_FILE],
    ..Scheduler::UNKNOWN
};

fn is_job(env: &Env) -> bool {
    env.has(HOST_FILE) || (env.has("SGE_ROOT") && env.has("JOB_ID"))
}

fn share(env: &Env, node: &Node) -> Option<NodeShare> {
    let granted = gpu_resource(env);
    if !is_job(env) && granted.is_none() {
        return None;
    }
    let mut share = NodeShare {
        scheduler: NAME,
        gpu_request: "qsub -l and the site's name for GPUs",
        cpus: cpus(env, node),
        ..NodeShare::default()
    };
    // A site that sets the mask knows best what its ids mean.
    if let Some((name, ids)) = granted
        && let Some(gpu) = node.gpus.first()
        && stack(gpu.vendor).masks().iter().all(|name| env.raw(name).is_none())
        && !is_amount(env, &name[GRANTED.len()..], ids)
    {
        share.gpus = gpus(name, ids, node, &mut share.warnings);
    }
    Some(share)
}

/// The cores of `qsub -binding` on this host.
fn cpus(env: &Env, node: &Node) -> Option<CpuSet> {
    let folder = env.path("SGE_JOB_SPOOL_DIR");
    let settings = folder.and_then(|folder| read_value(folder.join("config")));
    if let Some(cpus) = settings.and_then(|settings| cores_in_settings(&settings, node)) {
        return Some(cpus);
    }
    // An mpirun reaches other hosts with `qrsh -V`, which gives them the first host's variable.
    let first_folder = env.path(HOST_FILE).and_then(Path::parent);
    if folder.zip(first_folder).is_some_and(|(own, first)| own != first) {
        return None;
    }
    let list: Vec<&str> = env.text(BINDING)?.split_whitespace().collect();
    whole_cores(node, &list.join(",").parse().ok()?)
}

/// Reads a line such as `binding=explicit:0,1:SCcSCC`. Its end has a letter for each socket, core
/// and thread of the host, and the job's are in lower case.
fn cores_in_settings(settings: &str, node: &Node) -> Option<CpuSet> {
    let binding = settings.lines().find_map(|line| line.strip_prefix("binding="))?;
    let letters = binding.rsplit(':').next().filter(|letters| letters.starts_with(['S', 's']))?;
    let cores: Vec<char> = letters.chars().filter(|letter| matches!(letter, 'C' | 'c')).collect();
    if cores.len() != node.cores.len() {
        return None;
    }
    let ours = node.cores.iter().zip(cores).filter(|&(_, letter)| letter == 'c');
    Some(CpuSet::union(ours.map(|(core, _)| &core.cpus))).filter(|cpus| !cpus.is_empty())
}

/// The variable that lists the job's GPUs, and its value.
fn gpu_resource(env: &Env) -> Option<(&str, &str)> {
    let granted = env.iter().filter_map(|(name, ids)| {
        name.as_encoded_bytes().strip_prefix(GRANTED.as_bytes())?;
        Some((name.to_str()?, ids.to_str()?.trim()))
    });
    let has_usual_name = |name: &str| {
        GPU_RESOURCES.iter().any(|usual| usual.eq_ignore_ascii_case(&name[GRANTED.len()..]))
    };
    let names_gpus = |ids: &str| {
        let rest = ids.to_ascii_lowercase();
        rest.strip_prefix("gpu")
            .is_some_and(|rest| rest.starts_with(|c: char| c == '-' || c.is_ascii_digit()))
    };
    granted
        .filter(|&(name, ids)| !ids.is_empty() && (has_usual_name(name) || names_gpus(ids)))
        .min_by_key(|&(name, _)| (!has_usual_name(name), name))
}

/// Whether the value says how many GPUs the job has, not which. That is so where the site has
/// made the resource a plain counter, which only the master knows.
fn is_amount(env: &Env, resource: &str, value: &str) -> bool {
    static RESOURCES: OnceLock<String> = OnceLock::new();
    if !value.parse::<f64>().is_ok_and(|amount| amount >= 1.0) {
        return false;
    }
    let Some(qconf) = env.find_program("qconf") else { return false };
    let ask = || command::stdout(Command::new(qconf).arg("-sc"), LIMIT).unwrap_or_default();
    // Each line starts with a resource's name, its short name and its type.
    RESOURCES.get_or_init(ask).lines().map(str::split_whitespace).any(|mut words| {
        words.next() == Some(resource) && words.nth(1).is_some_and(|kind| kind != "RSMAP")
    })
}

/// The GPUs that some ids name. The site chooses them: numbers, names such as `gpu0`, or UUIDs.
fn gpus(name: &str, value: &str, node: &Node, warnings: &mut Vec<String>) -> Option<Vec<GpuIndex>> {
    // An id is repeated for each share of one GPU.
    let mut ids: Vec<&str> = value.split([' ', ',']).filter(|id| !id.is_empty()).collect();
    ids.sort_unstable();
    ids.dedup();
    let all: Vec<GpuIndex> = node.gpu_indices().collect();
    let boards = boards(node, &all);
    // A device cgroup may have left just the job's, and then the numbers mean others.
    if ids.len() == boards.len() && boards.len() == all.len() {
        return Some(all);
    }
    let number_in = |id: &str| {
        id.trim_start_matches(|c: char| c.is_ascii_alphabetic() || "/_".contains(c))
            .parse::<usize>()
            .ok()
    };
    let (setting, variable) =
        (format!("{name}={}", quote(value)), node.gpus[0].vendor.mask_variable());
    let mut gpus = Vec::new();
    for id in &ids {
        let named = match number_in(id) {
            Some(number) => boards.get(number).cloned().unwrap_or_default(),
            None => named_gpus(node, id),
        };
        if named.is_empty() {
            warnings.push(format!(
                "{setting}: {} is no GPU here, so ranks may get other jobs' GPUs; set {variable} to the job's",
                quote(id)
            ));
            return None;
        }
        gpus.extend(named);
    }
    let is_name = |id: &&str| number_in(id).is_some() && id.parse::<usize>().is_err();
    if ids.iter().any(is_name) && !gpus.contains(&GpuIndex(0)) {
        let taken = listed("GPU", &gpus.iter().map(|gpu| gpu.0).collect());
        warnings.push(format!(
            "{setting} is taken to mean {taken}; if the site counts from 1, set {variable} to the job's"
        ));
    }
    Some(gpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node() -> Node {
        let text = "gpu = [{ uuid = 'GPU-aa' }, { uuid = 'GPU-bb' }, { uuid = 'GPU-cc' }]";
        let core = |socket, cpus: &str| crate::node::Core {
            cpus: cpus.parse().unwrap(),
            socket: Some(socket),
            numa: None,
            l3: None,
            slow: false,
        };
        let cores = vec![core(0, "0,4"), core(0, "2,6"), core(1, "1,5"), core(1, "3,7")];
        Node { cores, ..crate::node::file::parse(text).unwrap() }
    }

    /// The GPUs, and the number of warnings.
    fn granted(variables: &[(&str, &str)]) -> (Option<Vec<usize>>, usize) {
        let share = share(&Env::of(variables), &node()).unwrap_or_default();
        (share.gpus.map(|gpus| gpus.iter().map(|gpu| gpu.0).collect()), share.warnings.len())
    }

    #[test]
    fn granted_ids_are_numbers_names_or_uuids() {
        for ids in ["0 2", "2 2 0 0", "gpu0 gpu2", "/dev/nvidia0 /dev/nvidia2", "GPU-aa GPU-cc"] {
            assert_eq!(granted(&[("SGE_HGR_gpu_card", ids)]), (Some(vec![0, 2]), 0), "{ids}");
        }
        assert_eq!(granted(&[("SGE_HGR_a100", "gpu0")]), (Some(vec![0]), 0));
        assert_eq!(granted(&[("SGE_HGR_gpu", "4 5 7")]), (Some(vec![0, 1, 2]), 0));
    }

    #[test]
    fn doubtful_ids_get_a_warning_and_other_resources_are_no_gpus() {
        assert_eq!(granted(&[("SGE_HGR_GPU", "GPU1")]), (Some(vec![1]), 1));
        assert_eq!(granted(&[("SGE_HGR_gpu", "GPU2 GPU3")]), (None, 1));
        assert_eq!(granted(&[("SGE_HGR_gpu_mem", "1"), ("SGE_HGR_port", "2")]), (None, 0));
        assert_eq!(granted(&[("SGE_HGR_gpu", "1"), (crate::gpu::mask::CUDA, "0")]), (None, 0));
    }

    #[test]
    fn cores_are_read_from_the_jobs_settings() {
        let cores = |binding| {
            cores_in_settings(&format!("a=b\nbinding={binding}\n"), &node())
                .map(|cpus| cpus.to_string())
        };
        assert_eq!(cores("env_explicit:0,1:1,0:SCTTcttScttCTT").unwrap(), "1-2,5-6");
        for unusable in ["no_job_binding", "NULL", "explicit:0,1:SCc"] {
            assert_eq!(cores(unusable), None, "{unusable}");
        }
    }

    #[test]
    fn the_variable_counts_only_on_the_first_host() {
        let on = |folder| {
            let variables =
                [(BINDING, " 2 3 "), (HOST_FILE, "/n1/1.1/hosts"), ("SGE_JOB_SPOOL_DIR", folder)];
            cpus(&Env::of(&variables), &node()).map(|cpus| cpus.to_string())
        };
        assert_eq!((on("/n1/1.1").as_deref(), on("/n2/1.1/1.n2")), (Some("2-3,6-7"), None));
    }
}
