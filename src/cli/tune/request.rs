//! From the words of `gpurun tune` to a sweep, with every mistake found before the first run.

use super::args::TuneArgs;
use crate::cli::flags::parse_run_options;
use crate::cli::passed_on;
use crate::cli::split::Split;
use crate::fault::Fault;
use crate::gpu::likely_vendor;
use crate::options::parse::choice;
use crate::options::{InTune, negated_by, spec_of};
use crate::runs::{Axis, Flag};
use crate::sys::Env;
use crate::tune::{self, Candidate, Metric, Sweep};

pub fn sweep(env: &Env, args: &TuneArgs, split: &Split) -> Result<Sweep, Fault> {
    let (mut axes, mut fixed) = (Vec::<Axis>::new(), Vec::<Flag>::new());
    for flag in passed_on::flags(&split.given)? {
        let is_swept = spec_of(&flag.name).is_some_and(|spec| spec.in_tune == InTune::Swept);
        // As everywhere, the later of two options wins.
        axes.retain(|axis| axis.name != flag.name);
        fixed.retain(|earlier| !is_swept || earlier.name != flag.name);
        match &flag.value {
            Some(list) if is_swept && list.contains(',') => {
                axes.push(Axis::new(&flag.name, false, list))
            }
            _ => fixed.push(flag),
        }
    }
    axes.extend(passed_on::varied(&args.vary)?);
    let chosen = fixed.iter().rfind(|flag| flag.name == "vendor");
    let chosen = chosen.and_then(|flag| choice(flag.value.as_ref()?.as_ref()).ok());
    let settings =
        tune::settings(&axes, &fixed, args.with_cpu.then(|| likely_vendor(env, chosen)))?;
    if settings.len() < 2 {
        return Err(Fault::usage(
            "there is nothing to compare; give a list such as --ranks-per-gpu 1,2,4, --vary NAME=A,B or --with-cpu",
        ));
    }
    for setting in &settings {
        let given = setting.flags.iter().filter(|flag| negated_by(&flag.name).is_none());
        parse_run_options(given.map(Flag::word))?;
    }
    crate::launch::locate(env, &split.command)?;
    let sweep = Sweep {
        entries: settings
            .into_iter()
            .map(|setting| Candidate { setting, trials: Vec::new() })
            .collect(),
        program: split.command.clone(),
        metric: args
            .maximize
            .clone()
            .map(Metric::Highest)
            .or(args.minimize.clone().map(Metric::Lowest))
            .unwrap_or(Metric::WallTime),
        warm_ups: args.warmup.into(),
        repeats: args.repeats,
        timeout: args.timeout,
        budget: args.budget,
        folder: Default::default(),
        cut: None,
        axes,
    };
    Ok(sweep)
}
