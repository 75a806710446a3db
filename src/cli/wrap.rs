//! `gpurun PROGRAM`, alone or under a launcher: place this rank, then become its program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::args::{Common, Run};
use super::{output, show};
use crate::fault::Fault;
use crate::launch;
use crate::rank::{self, Arrival, Identity, Job, Notice, Settings, Variable};
use crate::sys::command::{quote, quote_all};
use crate::sys::host_name;

/// Prints what one rank has to say for its node.
struct Speaker {
    common: Common,
    host: Option<String>,
    rehearsal: Option<String>,
}

impl Speaker {
    fn new(identity: &Identity, common: &Common, settings: &Settings) -> Speaker {
        let host = identity.launcher.map(|_| host_name());
        Speaker { common: common.clone(), host, rehearsal: settings.topology.as_ref().map(quote) }
    }

    fn tell(&self, notice: Notice) {
        let say = |message: &str| output::say(self.host.as_deref(), message);
        match notice {
            Notice::Failed(fault) => say(&fault.message),
            _ if self.common.quiet => {}
            Notice::Warning(warning) => say(&format!("warning: {warning}")),
            Notice::Planned(planned) => {
                if let Some(file) = &self.rehearsal {
                    say(&format!(
                        "rehearsal on the saved node {file}: the environment is set, and nothing is bound"
                    ));
                }
                match self.common {
                    Common { verbose: true, json: true, .. } => {
                        output::aside(&format!("{}\n", show::plan::json(planned)))
                    }
                    Common { verbose: true, .. } => {
                        output::aside(&format!("gpurun: {}", show::plan::table(planned)))
                    }
                    _ => {}
                }
                if !planned.warnings.is_empty() {
                    say(&format!("warning: {}", planned.warnings.join(". Also: ")));
                }
            }
        }
    }
}

/// Ends a job whose arguments are wrong, with one message a node.
pub fn fail_together(identity: &Identity, fault: Fault) -> u8 {
    let settings = Settings::default();
    let speaker = Speaker::new(identity, &Common::default(), &settings);
    let arrival = Arrival { fault: Some(fault.clone()), ..Arrival::here(identity, &settings) };
    let outcome = rank::place(identity, &Job::here(identity, false), arrival, &mut |notice| {
        speaker.tell(notice)
    });
    outcome.err().unwrap_or(fault).kind as u8
}

pub fn run(identity: &Identity, run: &Run) -> u8 {
    let settings = &run.options.settings;
    let speaker = Speaker::new(identity, &run.options.common, settings);
    let program = launch::locate(&run.command);
    let started = match (rank::inherited_device(identity), program) {
        (Some(device), program) => {
            if run.has_flags && identity.local_rank == 0 {
                speaker.tell(Notice::Warning(
                    "an outer gpurun has placed this rank already; give the options to that one",
                ));
            }
            program.and_then(|program| start(run, &program, device, &[]))
        }
        (None, program) => {
            let mut arrival = Arrival::here(identity, settings);
            arrival.program = program.clone().ok().map(OsString::from);
            arrival.fault = program.clone().err().or(arrival.fault);
            match rank::place(
                identity,
                &Job::here(identity, run.launched),
                arrival,
                &mut |notice| speaker.tell(notice),
            ) {
                // The node's host has reported it.
                Err(fault) => return fault.kind as u8,
                Ok(placement) => placement.bind(settings).and_then(|warning| {
                    warning
                        .filter(|_| identity.local_rank == 0)
                        .inspect(|warning| speaker.tell(Notice::Warning(warning)));
                    start(
                        run,
                        &program?,
                        placement.device(),
                        &placement.variables(identity, settings),
                    )
                }),
            }
        }
    };
    started.unwrap_or_else(|fault| {
        speaker.tell(Notice::Failed(&fault));
        if identity.size > 1 {
            rank::end_job(identity, run.launched, fault.kind as u8);
        }
        fault.kind as u8
    })
}

/// Becomes the program. It returns only from a dry run or a failure.
fn start(run: &Run, program: &Path, device: i32, variables: &[Variable]) -> Result<u8, Fault> {
    let mut words = run.command.clone();
    words[1..]
        .iter_mut()
        .for_each(|word| *word = substitute(word, "{gpurun:device}", &device.to_string()));
    if run.options.dry_run {
        return show_command(&run.options.common, variables, &words).map(|()| 0);
    }
    let mut command = Command::new(program);
    command.arg0(&words[0]).args(&words[1..]);
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    Err(launch::exec_fault(&words[0], &command.exec()))
}

fn show_command(common: &Common, variables: &[Variable], words: &[OsString]) -> Result<(), Fault> {
    let set = variables.iter().filter_map(|(name, value)| Some((*name, value.as_ref()?)));
    if common.json {
        let command: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
        let environment: std::collections::BTreeMap<_, _> = set.collect();
        return output::out(&format!(
            "{}\n",
            json!({"format": 1, "environment": environment, "command": command})
        ));
    }
    let assignments: String =
        set.map(|(name, value)| format!("{name}={} ", quote(value))).collect();
    output::out(&format!("{assignments}{}\n", quote_all(words)))
}

fn substitute(word: &OsStr, pattern: &str, value: &str) -> OsString {
    let (mut rest, mut result) = (word.as_bytes(), Vec::new());
    while let Some(at) = rest.windows(pattern.len()).position(|window| window == pattern.as_bytes())
    {
        result.extend(rest[..at].iter().chain(value.as_bytes()));
        rest = &rest[at + pattern.len()..];
    }
    result.extend(rest);
    OsString::from_vec(result)
}
