//! `gpurun PROGRAM`, alone or under a launcher: place this rank, then become its program.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::invocation::Run;
use super::reporter::Reporter;
use super::variables::{SetVariable, substitute};
use super::{check, dry_run, report};
use crate::fault::{Fault, FaultKind};
use crate::launch;
use crate::options::Settings;
use crate::programs::Mentions;
use crate::rank::{self, Environment, Notice, RankPlacement, RankRequest, supervise};
use crate::site::launcher::search_paths;
use crate::site::scheduler::slurm;
use crate::site::{Identity, Job};
use crate::sys::Env;
use crate::sys::command::{self, Variable};
use crate::sys::sidecar::Sidecar;
use crate::sys::signals::{self, Signals};

/// Ends a job whose arguments are wrong, with one message a node.
pub fn fail_together(env: &Env, identity: &Identity, fault: Fault) -> u8 {
    let reporter = Reporter::plain(identity);
    let request = RankRequest {
        fault: Some(fault.clone()),
        ..RankRequest::here(env, identity, &Settings::default())
    };
    let outcome = rank::place(identity, &Job::new(env, identity), request, &mut |notice| {
        reporter.notify(notice)
    });
    outcome.err().unwrap_or(fault).kind as u8
}

pub fn run(env: &Env, identity: &Identity, run: &Run) -> u8 {
    // These come before the placement, which heeds PATH, CUDA_VISIBLE_DEVICES and OMP_NUM_THREADS.
    let mut restored = Vec::new();
    if run.launched {
        restored = [search_paths::restored(), slurm::restored(env)].concat();
    }
    restored.extend(run.options.set.iter().map(SetVariable::variable));
    let mut env = env.clone();
    // SAFETY: the command has started no thread yet.
    unsafe { env.apply(&restored) };
    let job = Job {
        launched: run.launched,
        preview: run.options.dry_run,
        command: run.command.clone(),
        ..Job::new(&env, identity)
    };
    let rank = WrappedRank { identity, job, run, reporter: Reporter::new(identity, run) };
    match rank.start() {
        Ok(_) if rank.reporter.has_lost_result() => FaultKind::Failed as u8,
        Ok(status) => status,
        Err(Stop(FaultKind::Failed)) if run.checks_only => 1,
        Err(Stop(kind)) => kind as u8,
    }
}

/// A fault that has been reported, by this rank or another.
struct Stop(FaultKind);

struct WrappedRank<'a> {
    identity: &'a Identity,
    job: Job,
    run: &'a Run,
    reporter: Reporter,
}

impl WrappedRank<'_> {
    fn start(&self) -> Result<u8, Stop> {
        let (identity, run) = (self.identity, self.run);
        let (settings, program) = (&run.options.settings, run.program());
        if let Some(mistake) = program.as_ref().err().and_then(|fault| run.non_run(fault)) {
            self.reporter.notify(Notice::Failed(&mistake));
            return Err(Stop(mistake.kind));
        }
        let environment = Environment {
            command: match &program {
                Ok(Some(program)) => Mentions::of(program, &run.command),
                _ => Mentions::default(),
            },
            set: run.options.set.iter().map(|set| set.name.as_str()).collect(),
            unset: &run.options.unset,
        };
        // A gpurun in a shell that gpurun started is a new job, inside what it inherited.
        let outer =
            rank::inherited(identity).filter(|_| identity.launcher.is_some() && !run.checks_only);
        if let Some(placement) = outer {
            if run.has_flags && identity.local_rank == 0 {
                self.reporter.notify(Notice::Warning(
                    "an outer gpurun has placed this rank already; give the options to that one",
                ));
            }
            let started = program.and_then(|program| {
                let (program, removals) =
                    (program.unwrap_or_default(), environment.removals(&placement));
                self.become_program(&program, placement.device(), &removals, Vec::new())
            });
            return started.map_err(|fault| self.stop(fault));
        }

        let mut request = RankRequest::here(&self.job.env, identity, settings);
        environment.inform(&mut request);
        request.warnings.extend(run.warning.clone());
        request.fault = program.clone().err().or(request.fault);
        let program: Option<PathBuf> = program.unwrap_or_default();
        request.program = program.clone().filter(|_| !run.checks_only).map(OsString::from);
        let placed =
            rank::place(identity, &self.job, request, &mut |notice| self.reporter.notify(notice));
        let (placement, mut sidecars) = placed.map_err(|fault| Stop(fault.kind))?;
        let warning = placement.bind(settings).map_err(|fault| self.stop(fault))?;
        if let Some(warning) = warning.filter(|_| identity.local_rank == 0) {
            self.reporter.notify(Notice::Warning(&warning));
        }
        if settings.check && !run.options.dry_run {
            self.check(&placement, program.as_deref())?;
        }
        match program.filter(|_| !run.checks_only) {
            Some(program) => {
                let variables = environment.variables(&placement, identity, settings);
                self.become_program(&program, placement.device(), &variables, sidecars)
                    .map_err(|fault| self.stop(fault))
            }
            None => {
                supervise::wait_for_end(&mut sidecars, &Signals::hold());
                Ok(0)
            }
        }
    }

    /// Reports a fault of this rank alone, and ends the job.
    fn stop(&self, fault: Fault) -> Stop {
        self.reporter.notify(Notice::Failed(&fault));
        self.end_job(fault)
    }

    fn end_job(&self, fault: Fault) -> Stop {
        self.job.abort(1, fault.kind as u8);
        Stop(fault.kind)
    }

    fn check(&self, placement: &RankPlacement, program: Option<&Path>) -> Result<(), Stop> {
        let (identity, run) = (self.identity, self.run);
        let records = rank::check::test(identity, placement, &run.options.settings, program);
        if run.checks_only && run.launched {
            return check::send(&records).map_err(|fault| self.stop(fault));
        }
        match rank::check::gather_results(
            identity,
            placement,
            &run.options.settings,
            records,
            &mut |notice| self.reporter.notify(notice),
        ) {
            (Ok(()), _) => Ok(()),
            (Err(fault), true) if !run.checks_only && identity.may_exceed(placement.present) => {
                Err(self.end_job(fault))
            }
            (Err(fault), _) => Err(Stop(fault.kind)),
        }
    }

    /// Returns only from a dry run, from a failure, or if this rank has to [`supervise`] its program.
    fn become_program(
        &self,
        program: &Path,
        device: i32,
        variables: &[Variable],
        mut sidecars: Vec<Sidecar>,
    ) -> Result<u8, Fault> {
        let mut words = self.run.command.clone();
        let device = SetVariable { name: "device".into(), value: device.to_string() };
        let values = [&self.run.options.set[..], &[device]].concat();
        words[1..].iter_mut().for_each(|word| *word = substitute(word, &values));
        if self.run.options.dry_run {
            return dry_run::of_rank(&self.job.env, &self.run.options, variables, &words)
                .map(|()| 0);
        }
        let mut process = Command::new(program);
        command::set_variables(process.arg0(&words[0]).args(&words[1..]), variables);
        let failed = |error| launch::exec_fault(&words[0], &error);
        let launched = self.run.launched;
        if sidecars.is_empty() && !supervise::reports_signals(self.identity, launched) {
            return Err(failed(command::exec(&mut process)));
        }
        let held = Signals::hold();
        let (status, has_time) =
            supervise::run(self.identity, launched, &mut process, &mut sidecars, &held)
                .map_err(failed)?;
        for sampler in sidecars.iter().filter(|sidecar| sidecar.spec.role == crate::sample::SAMPLER)
        {
            report::conclude(sampler, &self.run.options.common, has_time.then_some(&held));
        }
        Ok(signals::end_like(status))
    }
}
