//! `gpurun -n N PROGRAM`: start a launcher with gpurun in front of the program.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use super::args::{LAUNCHED, Run};
use super::{output, plan, show};
use crate::fault::Fault;
use crate::launch::{self, Launch, Subject, argv, local};
use crate::rank::Survey;
use crate::sys::command::{quote, quote_all};
use crate::sys::{reason, var};

pub fn run(run: &Run) -> Result<u8, Fault> {
    let (settings, common) = (&run.options.settings, &run.options.common);
    let program = launch::locate(&run.command)?;
    if let Some(path) = &settings.topology {
        if path.as_os_str() == "-" || (path.exists() && !path.is_file()) {
            return Err(Fault::usage(format!(
                "--topology {}: the ranks cannot read a pipe again; save it to a file",
                quote(path)
            )));
        }
        Survey::saved(path)?;
    }
    let subject = Subject {
        program: &program,
        args: &run.command[1..],
        mpi: settings.mpi,
        gpus_listed: settings.gpu_ids.as_ref().map(|list| list.count()),
        count_gpus: &|| Ok(plan::Preview::of(settings, true)?.usable_gpus()),
    };
    let launch = launch::prepare(&run.options.launch, &subject)?;
    if !common.quiet {
        output::warn(launch.warning.as_slice());
    }

    let me = std::env::current_exe().map_err(|error| {
        Fault::failed(format!("cannot find the gpurun executable: {}", reason(&error)))
    })?;
    let mut words = launch.launcher.clone();
    words.extend([me.into_os_string(), LAUNCHED.into()]);
    let for_ranks = launch
        .rank_options
        .iter()
        .chain(&run.words)
        .cloned()
        .chain(["--".into()])
        .chain(run.command.iter().cloned());
    words.extend(for_ranks.map(|word| argv::encode(&word)));

    if run.options.dry_run {
        return dry_run(run, &launch, &words).map(|()| 0);
    }
    if launch.launcher.is_empty() {
        return local::run(&words, launch.ranks);
    }
    if common.verbose && !common.json {
        output::say(None, &format!("launching with {}", quote_all(&launch.launcher)));
    }
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    for (name, value) in &launch.variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    Err(Fault::failed(launch::exec_fault(&words[0], &command.exec())))
}

fn dry_run(run: &Run, launch: &Launch, words: &[OsString]) -> Result<(), Fault> {
    // In a Slurm job the ranks may run elsewhere, and on CPUs that this process does not have.
    let here = var("SLURM_JOB_ID").is_none() && run.options.launch.launcher_arg.is_empty();
    let planned = here.then(|| plan::Preview::of(&run.options.settings, true)?.plan(launch.ranks));
    let (planned, refusal) = match planned.transpose() {
        Ok(planned) => (planned, None),
        Err(fault) => (None, Some(format!("a run on this node would fail: {fault}"))),
    };
    let warnings: Vec<String> =
        planned.iter().flat_map(|planned| planned.warnings.clone()).chain(refusal).collect();
    if run.options.common.json {
        let command: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
        let ranks = planned.as_ref().map(|planned| show::plan::json(planned)["ranks"].take());
        return output::json(
            &json!({"format": 1, "command": command, "ntasks": launch.ranks, "ranks": ranks, "warnings": warnings}),
        );
    }
    let copies = if launch.launcher.is_empty() {
        format!("  # {} local processes", launch.ranks)
    } else {
        String::new()
    };
    output::out(&format!("{}{copies}\n{}", quote_all(words),
        planned.as_ref().map(show::plan::table).unwrap_or_default()
    ))?;
    if !run.options.common.quiet {
        output::warn(&warnings);
    }
    Ok(())
}
