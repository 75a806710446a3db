//! `gpurun doctor`: why the GPUs cannot be used, or will not be. It works on a broken or GPU-less
//! machine, and each finding rests on something that was observed, which it quotes.

mod job;
mod program;
mod question;
mod vendors;
mod workers;

pub use question::Question;

use std::ffi::OsString;

use crate::discover::NodeView;
use crate::finding::{Finding, Severity};
use crate::gpu::diagnosis::{FrameworkBuild, Machine, python};
use crate::gpu::nvidia::Probe;
use crate::gpu::nvidia::diagnosis::{driver, toolkit};
use crate::gpu::{Purpose, chosen_vendor, stack};
use crate::options::Settings;
use crate::plan::GpusPerRank;
use crate::programs::is_python;
use crate::protocol::inherited_mask;

/// All findings, worst first. `command` is the question's program with its arguments.
pub fn examine(question: &Question, command: &[OsString]) -> Vec<Finding> {
    let env = question.env;
    let may_be_nvidia = question.settings.driver.vendor.is_none_or(|vendor| vendor.is_nvidia());
    let crash =
        if may_be_nvidia { driver::crash(&Probe::new(env, &question.settings)) } else { None };
    let (mut findings, machine) = match crash {
        Some(finding) => (vec![finding], Machine::default()),
        None => examine_machine(question),
    };
    if machine.vendor.is_nvidia() {
        findings.extend(toolkit::examine(env, question.cuda, &machine));
    } else if let Some(version) = question.cuda {
        let title =
            format!("the code needs CUDA {version}, and this node's GPUs are {}", machine.vendor);
        let finding =
            Severity::Fault.of("wrong-vendor", title).seen("CUDA runs only on NVIDIA GPUs");
        findings.push(finding.fix(format!("build it for {}", machine.vendor.runtime())));
    }
    if let Some(path) = &question.program {
        findings.extend(program::examine(path, question, &machine));
        let gpus = match question.settings.gpus_per_rank {
            Some(GpusPerRank::Exactly(count)) => count.min(machine.gpus.len()),
            _ => machine.gpus.len(),
        };
        findings.extend(workers::examine(env, path, command, gpus));
        let python =
            if is_python(path) { Some(path.clone()) } else { workers::python_of(env, path) };
        if let Some(python) = python {
            let limit = question.settings.driver_timeout();
            let reinstall =
                |build: &FrameworkBuild| stack(machine.vendor).reinstall(&python, build, &machine);
            findings.extend(python::examine(env, &python, limit, &machine, reinstall));
        }
    }
    findings.sort_by_key(|finding| finding.severity);
    findings
}

/// The findings on the job and the driver.
pub fn examine_machine(question: &Question) -> (Vec<Finding>, Machine) {
    let (on_driver, machine) = examine_driver(question);
    // A job without a GPU explains the driver's finding that there is none, so it goes first.
    let mut findings = job::examine(question.env, question.identity, &machine);
    findings.extend(on_driver);
    (findings, machine)
}

fn examine_driver(question: &Question) -> (Vec<Finding>, Machine) {
    let settings = Settings { check: true, ..question.settings.clone() };
    let (env, mask) = (question.env, inherited_mask(question.env));
    let chosen = match chosen_vendor(env, settings.driver.vendor) {
        Ok(chosen) => chosen,
        Err(message) => return (vec![vendors::unknown(message)], Machine::default()),
    };
    let node_view = match NodeView::read(env, &settings, &mask, Purpose::Look) {
        Ok(node_view) => node_view,
        Err(fault) => {
            let finding = Severity::Fault.of("cpus", "the CPUs cannot be read");
            let fix = "install hwloc 2 (libhwloc15 in Debian) or load its module; \
                       if it is there, check env | grep HWLOC_";
            return (vec![finding.seen(fault).fix(fix)], Machine::default());
        }
    };
    let view = node_view.own();
    let (mut findings, machine) = stack(view.vendor).examine(env, &settings, view, &mask);
    findings.extend(vendors::examine(view.vendor, chosen.is_some()));
    (findings, machine)
}
