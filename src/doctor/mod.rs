//! `gpurun doctor`: why CUDA is not available, or will not be. It works on a broken or GPU-less
//! machine, and each finding rests on something that was observed, which it quotes.

mod driver;
mod job;
mod program;
mod python;
mod toolkit;

use std::path::PathBuf;

use crate::discover::NodeView;
use crate::finding::{Finding, Severity};
use crate::gpu::nvidia::{CudaVersion, Mask, Probe, Purpose};
use crate::node::Gpu;
use crate::options::Settings;
use crate::site::Identity;
use crate::sys::Env;

/// What the user asked about.
pub struct Question<'a> {
    /// The calling process's environment.
    pub env: &'a Env,
    /// Its place in its job.
    pub identity: &'a Identity,
    /// How to ask the driver.
    pub settings: Settings,
    /// The program to examine.
    pub program: Option<PathBuf>,
    /// The CUDA version that the code needs.
    pub cuda: Option<CudaVersion>,
    /// How many ranks are to run on this node.
    pub ranks: Option<usize>,
}

/// What the later examinations need to know of the driver.
#[derive(Default)]
pub struct Machine {
    /// The GPUs that this process can use.
    gpus: Vec<Gpu>,
    /// The driver's version.
    driver: Option<String>,
    /// The newest CUDA that it runs.
    cuda: Option<CudaVersion>,
}

impl Machine {
    /// A finding if `what`, built for CUDA `version`, is of a later major version than the driver runs.
    fn too_old_for(&self, id: &'static str, what: &str, version: CudaVersion) -> Option<Finding> {
        let limit = self.cuda.filter(|limit| limit.major < version.major)?;
        let finding = Severity::Fault.of(
            id,
            format!(
                "{what} is for CUDA {version}, and the driver runs CUDA {} at most",
                limit.major
            ),
        );
        Some(finding.seen(format!(
            "driver {} supports CUDA {limit}",
            self.driver.as_deref().unwrap_or("?")
        )))
    }
}

/// The findings on the job and the driver.
pub fn examine_machine(question: &Question) -> (Vec<Finding>, Machine) {
    let settings = Settings { check: true, ..question.settings.clone() };
    let (env, mask) = (question.env, Mask::of(question.env));
    let probe = Probe::new(env, &settings);
    let (mut findings, machine) = match NodeView::read(env, &settings, &mask, Purpose::Look) {
        Ok(node_view) => {
            let view = node_view.own();
            let machine = Machine {
                gpus: view.visible(&mask).iter().map(|&gpu| view.node.gpu(gpu).clone()).collect(),
                driver: view.driver().map(String::from),
                cuda: view.inventory().and_then(|_| probe.helper.cuda_version(view.shim()).ok()),
            };
            (driver::examine(&probe, view, &mask, &machine), machine)
        }
        Err(fault) => (
            vec![
                Severity::Fault
                    .of("cpus", "the CPUs cannot be read")
                    .seen(fault)
                    .fix("env | grep HWLOC_"),
            ],
            Machine::default(),
        ),
    };
    // A job without a GPU explains the driver's finding that there is none, so it goes first.
    findings.splice(0..0, job::examine(question.env, question.identity, &machine));
    (findings, machine)
}

/// All findings, worst first.
pub fn examine(question: &Question) -> Vec<Finding> {
    let (mut findings, machine) = match driver::crash(&Probe::new(question.env, &question.settings))
    {
        Some(finding) => (vec![finding], Machine::default()),
        None => examine_machine(question),
    };
    findings.extend(toolkit::examine(question.env, question.cuda, &machine));
    if let Some(path) = &question.program {
        findings.extend(program::examine(path, question, &machine));
        findings.extend(python::examine(path, question, &machine));
    }
    findings.sort_by_key(|finding| finding.severity);
    findings
}
