//! `gpurun PROGRAM`, alone or under a launcher: place this rank, then become its program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::args::Run;
use super::speaker::Speaker;
use super::{check, output};
use crate::fault::{Fault, FaultKind};
use crate::launch;
use crate::mps::Keeper;
use crate::rank::{self, Arrival, Identity, Job, Notice, Placement, Settings, proof, resident};
use crate::sys::command::{self, Variable, quote, quote_all};
use crate::sys::signals;

/// Ends a job whose arguments are wrong, with one message a node.
pub fn fail_together(identity: &Identity, fault: Fault) -> u8 {
    let speaker = Speaker::plain(identity);
    let arrival =
        Arrival { fault: Some(fault.clone()), ..Arrival::here(identity, &Settings::default()) };
    let outcome = rank::place(identity, &Job::here(identity, false), arrival, &mut |notice| {
        speaker.tell(notice)
    });
    outcome.err().unwrap_or(fault).kind as u8
}

pub fn run(identity: &Identity, run: &Run) -> u8 {
    let rank = Rank { identity, run, speaker: Speaker::new(identity, run) };
    match rank.start() {
        Ok(status) => status,
        Err(Stop(FaultKind::Failed)) if run.checks_only => 1,
        Err(Stop(kind)) => kind as u8,
    }
}

/// A fault that has been reported, by this rank or another.
struct Stop(FaultKind);

struct Rank<'a> {
    identity: &'a Identity,
    run: &'a Run,
    speaker: Speaker,
}

impl Rank<'_> {
    fn start(&self) -> Result<u8, Stop> {
        let (identity, run) = (self.identity, self.run);
        let (settings, program) = (&run.options.settings, run.program());
        // A gpurun in a shell that gpurun started is a new job, inside what it inherited.
        let outer =
            rank::inherited(identity).filter(|_| identity.launcher.is_some() && !run.checks_only);
        if let Some(device) = outer.map(|placement| placement.device()) {
            if run.has_flags && identity.local_rank == 0 {
                self.speaker.tell(Notice::Warning(
                    "an outer gpurun has placed this rank already; give the options to that one",
                ));
            }
            let started = program.and_then(|program| {
                self.become_program(&program.unwrap_or_default(), device, &[], None)
            });
            return started.map_err(|fault| self.stop(fault));
        }

        let mut arrival = Arrival::here(identity, settings);
        arrival.fault = program.clone().err().or(arrival.fault);
        let program: Option<PathBuf> = program.unwrap_or_default();
        arrival.program = program.clone().filter(|_| !run.checks_only).map(OsString::from);
        let job = Job { preview: run.options.dry_run, ..Job::here(identity, run.launched) };
        let placed = rank::place(identity, &job, arrival, &mut |notice| self.speaker.tell(notice));
        let (placement, keeper) = placed.map_err(|fault| Stop(fault.kind))?;
        let warning = placement.bind(settings).map_err(|fault| self.stop(fault))?;
        if let Some(warning) = warning.filter(|_| identity.local_rank == 0) {
            self.speaker.tell(Notice::Warning(&warning));
        }
        if settings.check && !run.options.dry_run {
            self.check(&placement, program.as_deref())?;
        }
        match program.filter(|_| !run.checks_only) {
            Some(program) => {
                let variables = placement.variables(identity, settings);
                self.become_program(&program, placement.device(), &variables, keeper)
                    .map_err(|fault| self.stop(fault))
            }
            None => {
                keeper.into_iter().for_each(resident::see_out);
                Ok(0)
            }
        }
    }

    /// Reports a fault of this rank alone, and ends the job.
    fn stop(&self, fault: Fault) -> Stop {
        self.speaker.tell(Notice::Failed(&fault));
        self.end_job(fault)
    }

    fn end_job(&self, fault: Fault) -> Stop {
        if self.identity.size > 1 {
            rank::end_job(self.identity, self.run.launched, fault.kind as u8);
        }
        Stop(fault.kind)
    }

    fn check(&self, placement: &Placement, program: Option<&Path>) -> Result<(), Stop> {
        let (identity, run) = (self.identity, self.run);
        let records = proof::test(identity, placement, &run.options.settings, program);
        if run.checks_only && run.launched {
            return check::send(&records).map_err(|fault| self.stop(fault));
        }
        match proof::confer(identity, placement, &run.options.settings, records, &mut |notice| {
            self.speaker.tell(notice)
        }) {
            (Ok(()), _) => Ok(()),
            (Err(fault), true) if !run.checks_only && placement.present < identity.size => {
                Err(self.end_job(fault))
            }
            (Err(fault), _) => Err(Stop(fault.kind)),
        }
    }

    /// Returns only from a dry run, from a failure, or if this rank has an MPS daemon to see out.
    fn become_program(
        &self,
        program: &Path,
        device: i32,
        variables: &[Variable],
        keeper: Option<Keeper>,
    ) -> Result<u8, Fault> {
        let mut words = self.run.command.clone();
        words[1..]
            .iter_mut()
            .for_each(|word| *word = substitute(word, "{gpurun:device}", &device.to_string()));
        if self.run.options.dry_run {
            return show_command(self.run.options.common.json, variables, &words).map(|()| 0);
        }
        let mut process = Command::new(program);
        command::set_variables(process.arg0(&words[0]).args(&words[1..]), variables);
        let ended = match keeper {
            Some(keeper) => resident::run(self.identity, &mut process, keeper),
            None => Err(process.exec()),
        };
        ended.map(signals::end_like).map_err(|error| launch::exec_fault(&words[0], &error))
    }
}

fn show_command(as_json: bool, variables: &[Variable], words: &[OsString]) -> Result<(), Fault> {
    let set = variables.iter().filter_map(|(name, value)| Some((*name, value.as_ref()?)));
    if as_json {
        let command: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
        let environment: std::collections::BTreeMap<_, _> =
            set.map(|(name, value)| (name, value.to_string_lossy())).collect();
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
