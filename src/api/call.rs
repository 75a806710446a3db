//! The steps of the two calls that change a process: to attach, and to release.

use std::time::Duration;

use super::attached::Attached;
use super::options::CallOptions;
use super::placement::Placement;
use super::source::FirstCall;
use super::state::ProcessState;
use super::wording::{reword, reword_fault};
use crate::broker::Store;
use crate::fault::Fault;
use crate::options::Settings;
use crate::rank;
use crate::sys::Env;
use crate::sys::command::poll;
use crate::sys::process::Process;
use crate::units::{counted, listed};

/// A call of another thread that takes longer than this is waiting for a GPU or for other ranks.
const OTHER_CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// Places the process, or repeats the answer that it has had.
pub fn attach(call: &FirstCall) -> Result<Placement, Fault> {
    attach_once(call).map_err(reword_fault)
}

fn attach_once(call: &FirstCall) -> Result<Placement, Fault> {
    let state = ProcessState::current();
    let mut calls = state.lock()?;
    if let Some(attached) = &mut calls.attached {
        check_company(call.options, attached)?;
        return answer(call, attached);
    }
    let mut attached = call.place(state.before_fork.as_ref(), calls.has_left_command)?;
    attached.publish();
    let outcome = answer(call, &mut attached);
    if outcome.is_ok() {
        calls.attached = Some(attached);
    } else {
        give_back(call.env, attached);
    }
    outcome
}

fn answer(call: &FirstCall, attached: &mut Attached) -> Result<Placement, Fault> {
    check_agreement(call.options, attached)?;
    attached.set_mask(call.env, call.options)?;
    Ok(attached.placement())
}

/// Fails if the call asks for other GPUs than the process has.
fn check_agreement(options: &CallOptions, attached: &Attached) -> Result<(), Fault> {
    let (settings, gpus) = (options.over(Settings::default())?, &attached.record.placement.gpus);
    if gpus.is_empty() {
        return Ok(());
    }
    let (has, wanted) = match (settings.gpu_ids(), options.gpu_count(&settings)) {
        (Some(list), _) if !gpus.iter().all(|gpu| gpu.is_in(list)) => {
            (listed("GPU", &gpus.iter().map(|gpu| gpu.index.0).collect()), list.to_string())
        }
        (_, Some(count)) if count != gpus.len() => (counted(gpus.len(), "GPU"), count.to_string()),
        _ => return Ok(()),
    };
    Err(Fault::usage(format!(
        "this process has been placed on {has} already, not on {wanted}; release it first, or \
         choose in the first call, or with the gpurun command if that started it"
    )))
}

/// Fails if a later call would keep other jobs off GPUs that the first has left open to them.
fn check_company(options: &CallOptions, attached: &Attached) -> Result<(), Fault> {
    let limit = |options: &CallOptions| -> Result<usize, Fault> {
        Ok(options.over(Settings::default())?.most_jobs_per_gpu().unwrap_or(usize::MAX))
    };
    if attached.is_planned && limit(options)? < limit(&attached.options)? {
        return Err(Fault::usage(
            "this process has been placed already, without that --exclusive-gpu or --jobs-per-gpu; \
             release it first",
        ));
    }
    Ok(())
}

/// Ends the process's claim and undoes its binding. Returns the warnings.
pub fn release() -> Result<Vec<String>, Fault> {
    let (env, state) = (Env::capture(), ProcessState::current());
    let mut calls = poll(OTHER_CALL_TIMEOUT, || state.try_lock()).ok_or_else(|| {
        Fault::failed(
            "there is nothing to release yet: another call is still waiting; end that one",
        )
    })?;
    let leaves_command = !calls.has_left_command && rank::is_placed_program(&env);
    let mut warnings = calls.attached.take().map_or(Vec::new(), |held| give_back(&env, held));
    if leaves_command {
        calls.has_left_command = true;
        warnings.extend(Store::lock(&env).release());
        warnings.extend(about_supervisor(&env));
    }
    Ok(warnings.iter().map(|warning| reword(warning)).collect())
}

/// A warning if the claim is that of a gpurun which has stayed as the program's parent.
fn about_supervisor(env: &Env) -> Option<String> {
    let parent =
        Process::read(Process::current()?.parent).filter(|parent| parent.name == "gpurun")?;
    let jobs = Store::open(env).jobs();
    let has_claim = jobs.iter().flat_map(|job| &job.claims).any(|claim| claim.process == parent.id);
    has_claim.then(|| {
        "the claim stays until the program ends: it belongs to the gpurun command, which has \
         stayed as its parent to handle output or to run a helper"
            .into()
    })
}

fn give_back(env: &Env, attached: Attached) -> Vec<String> {
    let mut warnings = if attached.is_planned { Store::lock(env).release() } else { Vec::new() };
    warnings.extend(attached.undo(env));
    warnings
}
