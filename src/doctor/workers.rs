//! A launcher such as torchrun: the Python that it belongs to, and whether its workers get GPUs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::finding::Finding;
use crate::finding::Severity::Warning;
use crate::programs::workers::{WorkerCount, is_launcher};
use crate::programs::{Mentions, Workers, is_python};
use crate::sys::Env;
use crate::units::counted;

/// The Python that a launcher's workers will run, if `program` is one.
pub fn python_of(env: &Env, program: &Path) -> Option<PathBuf> {
    if !is_launcher(program) {
        return None;
    }
    let script = Mentions::of(env, program, &[program.into()]).main_script?;
    match script.interpreter().filter(|name| is_python(name.as_ref())) {
        Some(python) => env.find_program(python),
        // pip writes a shell script where the path is long, and so does pyenv.
        None => env.find_program(program.with_file_name("python")),
    }
}

/// The findings on the workers of `command`, on a machine with so many usable GPUs.
pub fn examine(env: &Env, program: &Path, command: &[OsString], gpus: usize) -> Vec<Finding> {
    let Some(workers) = Workers::of(command, &Mentions::of(env, program, command)) else {
        return Vec::new();
    };
    let (launcher, mut findings) = (&workers.launcher, Vec::new());
    if let Some(own_gpus) = &workers.own_gpus {
        let title = format!("{launcher} will choose its GPUs itself, whoever is using them");
        findings.push(
            Warning.of("launcher-chooses-gpus", title).seen(&own_gpus.setting).fix(&own_gpus.fix),
        );
    }
    if let WorkerCount::Exactly(count) = workers.count
        && (1..count).contains(&gpus)
    {
        let title = format!("{launcher} will start more workers than there are GPUs");
        let evidence = format!("{count} workers, and {}", counted(gpus, "usable GPU"));
        findings
            .push(Warning.of("too-many-workers", title).seen(evidence).fix(&workers.count_advice));
    }
    findings
}
