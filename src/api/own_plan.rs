//! A call that takes the command's own steps: the rendezvous, a plan, a claim and the binding.

use super::attached::Attached;
use super::binding::SavedBinding;
use super::files::FileOptions;
use super::options::CallOptions;
use super::placement::CallerRank;
use super::{openmp, set_mask};
use crate::container;
use crate::fault::Fault;
use crate::leader::Notice;
use crate::options::Settings;
use crate::plan::GpusPerRank;
use crate::protocol::RankRequest;
use crate::rank;
use crate::site::{Identity, Job};
use crate::sys::Env;

/// Places this process as the rank `identity`.
pub fn place(
    env: &Env,
    identity: &Identity,
    files: &FileOptions,
    options: &CallOptions,
) -> Result<Attached, Fault> {
    let before = SavedBinding::read(env);
    let settings = options.over(files.settings()).and_then(|settings| {
        if let GpusPerRank::Exactly(count) = settings.gpus_per_rank.unwrap_or_default()
            && options.sets_mask
        {
            set_mask::check_in_time(count)?;
        }
        Ok(settings)
    });
    // A rank with a wrong option still comes, so that the others do not wait for it.
    let mut request = request(env, identity, &settings.clone().unwrap_or_default());
    request.cpus = before.cpus.clone();
    request.other_masks.will_narrow = options.sets_mask;
    request.fault = settings.err().or(request.fault);
    request.warnings.extend(files.warnings.iter().cloned());
    request.warnings.extend(container::about_lost_launcher(env, identity));

    let mut warnings = Vec::new();
    let mut collect = |notice: Notice| match notice {
        Notice::Planned(planned) => warnings.extend(planned.warnings.iter().cloned()),
        Notice::Note(text) | Notice::Warning(text) => warnings.push(text.to_owned()),
        Notice::Failed(_) | Notice::Checked(_) | Notice::Tested(_) => {}
    };
    let placed = rank::place(&Job::new(env, identity), request, &mut collect);
    let placement = placed.map_err(|fault| files.explain(fault))?.placement;
    let mut attached = Attached::new(placement, CallerRank::of(identity), before);
    (attached.options, attached.warnings, attached.is_planned) = (options.clone(), warnings, true);
    Ok(attached)
}

/// This process as a caller of the library.
fn request(env: &Env, identity: &Identity, settings: &Settings) -> RankRequest {
    let mut request = RankRequest::new(env, identity, settings);
    // A runtime that is linked statically shows no places, but has left the thread on one core.
    if request.pinning.cause().is_some()
        && openmp::places(env).is_empty()
        && !openmp::is_on_one_core(env)
    {
        request.pinning = Default::default();
    }
    RankRequest { in_program: true, ..request }
}
