//! A coupled job on the command line: `-n 8 ./atm : -n 32 -g 0 ./ocean`.

use std::ffi::OsString;

use super::definition::Definition;
use super::split::{Given, SEPARATOR, Split};
use crate::fault::Fault;
use crate::options::{Arity, OptionSpec, spec_of};
use crate::sys::Env;
use crate::sys::command::quote;

/// The most components that a job may have.
const MAX_COMPONENTS: usize = 32;

/// Cuts a command line into its components, each with its own options and those of the whole job.
/// `definition` is that of the command that it is for. Most lines are one component, and come back as they are.
pub fn of(env: &Env, first: Split, definition: Definition) -> Result<Vec<Split>, Fault> {
    let mut parts = vec![first];
    while let Some(next) = parts.last_mut().and_then(|last| cut_off_next(env, last, definition)) {
        parts.push(next);
        if parts.len() > MAX_COMPONENTS {
            return Err(Fault::usage(format!(
                "the job has more than the limit of {MAX_COMPONENTS} components; start the programs from one script"
            )));
        }
    }
    if parts.len() == 1 {
        return Ok(parts);
    }
    for (number, part) in (1..).zip(&mut parts) {
        check(number, part)?;
    }
    let shared = for_whole_job(&parts)?;
    for part in &mut parts {
        part.given.retain(is_per_component);
        part.given.splice(0..0, shared.iter().cloned());
        part.options = part.given.iter().map(Given::word).collect();
    }
    Ok(parts)
}

/// A `:` starts a component only if a number of ranks is among the options after it, and never after `--`.
fn cut_off_next(env: &Env, part: &mut Split, definition: Definition) -> Option<Split> {
    if part.is_verbatim {
        return None;
    }
    let mut start = None;
    for at in (0..part.command.len()).filter(|&at| part.command[at] == SEPARATOR) {
        let up_to_next = part.command[at + 1..].split(|word| word == SEPARATOR).next();
        let after = Split::of_component(env, up_to_next.unwrap_or_default(), definition);
        if after.count_option().is_some() {
            start = Some(at);
            break;
        }
        part.warning = part.warning.take().or_else(|| about_hidden_count(env, &after, definition));
    }
    let at = start?;
    let mut next = Split::of_component(env, &part.command[at + 1..], definition);
    next.subcommand.clone_from(&part.subcommand);
    part.command.truncate(at);
    Some(next)
}

/// In `: -x FOO -n 2 ./ocean`, the value of mpirun's option passes for the program and hides the count.
fn about_hidden_count(env: &Env, after: &Split, definition: Definition) -> Option<String> {
    let mistake = after.mistake.as_ref()?;
    let is_count = |word: &OsString| {
        Split::of_component(env, std::slice::from_ref(word), definition).count_option().is_some()
    };
    after.command.iter().any(is_count).then(|| {
        format!(
            "the : starts no component, and goes to the program with the words after it \
             (put -- before the program if that is meant): {mistake}"
        )
    })
}

fn check(number: usize, part: &mut Split) -> Result<(), Fault> {
    if let Some(mistake) = part.mistake.take() {
        return Err(mistake);
    }
    let is_count = |given: &Given| spec_of(&given.name).is_some_and(OptionSpec::is_rank_count);
    let is_auto = |given: &Given| {
        given.value.as_ref().is_some_and(|value| value.eq_ignore_ascii_case("auto"))
    };
    if !part.given.iter().any(|given| is_count(given) && !is_auto(given)) {
        return Err(Fault::usage(format!(
            "component {number} of the job has no number of ranks; give it -n N, \
             or put -- before the program if the : is one of its arguments"
        )));
    }
    if part.command.is_empty() && part.subcommand.is_none() {
        return Err(Fault::usage(format!(
            "component {number} of the job has no program; name one after its options"
        )));
    }
    Ok(())
}

fn is_per_component(given: &Given) -> bool {
    given.spec().is_some_and(|spec| spec.is_per_component)
}

/// The name of the option that is given or undone.
fn option(given: &Given) -> &str {
    given.spec().map_or(&given.name, |spec| spec.name)
}

/// The options that hold for the whole job, in whichever component they stand.
fn for_whole_job(parts: &[Split]) -> Result<Vec<Given>, Fault> {
    let mut shared: Vec<Given> = Vec::new();
    for part in parts {
        let own: Vec<&Given> = part.given.iter().filter(|given| !is_per_component(given)).collect();
        for given in &own {
            let may_repeat =
                given.spec().is_some_and(|spec| spec.name == "config" || spec.arity == Arity::Many);
            let earlier = shared.iter().rfind(|earlier| option(earlier) == option(given));
            if let Some(earlier) =
                earlier.filter(|earlier| !may_repeat && earlier.word() != given.word())
            {
                return Err(Fault::usage(format!(
                    "the components have both {} and {}, but that option is for the whole job; give it once",
                    quote(earlier.word()),
                    quote(given.word())
                )));
            }
        }
        shared.extend(own.into_iter().cloned());
    }
    Ok(shared)
}
