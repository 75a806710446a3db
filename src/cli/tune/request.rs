//! From the words of `gpurun tune` to a sweep, with every mistake found before the first run.

use std::path::Path;

use super::args::TuneArgs;
use crate::cli::flags::parse_run_options;
use crate::cli::passed_on;
use crate::cli::split::Split;
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::nvidia::mps;
use crate::gpu::{chosen_vendor, likely_vendor};
use crate::node::Vendor;
use crate::options::parse::choice;
use crate::options::{InTune, Settings, negated_by, spec_of};
use crate::runs::{Axis, Flag};
use crate::site::launcher::srun;
use crate::site::scheduler::slurm::SlurmAllocation;
use crate::sys::Env;
use crate::tune::{self, Candidate, Metric, Sweep, TunedFiles};

pub fn sweep(env: &Env, args: &TuneArgs, split: &Split) -> Result<Sweep, Fault> {
    let (mut axes, mut fixed) = (Vec::<Axis>::new(), Vec::<Flag>::new());
    for flag in passed_on::flags(&split.given)? {
        let swept = spec_of(&flag.name).filter(|spec| spec.in_tune == InTune::Swept);
        // As everywhere, the later of two options wins.
        axes.retain(|axis| axis.name != flag.name);
        fixed.retain(|earlier| swept.is_none() || earlier.name != flag.name);
        let axis = match swept.zip(flag.value.as_ref()) {
            Some((spec, list)) => tune::option_axis(spec, list)?,
            None => None,
        };
        match axis {
            Some(axis) => axes.push(axis),
            None => fixed.push(flag),
        }
    }
    axes.extend(passed_on::varied(&args.vary)?);
    let configured = passed_on::flags(&split.configured)?;
    let vendor = known_vendor(env, &[&configured[..], &fixed].concat())?;
    let hidden = args.with_cpu.then(|| vendor.unwrap_or_else(|| likely_vendor(env, None)));
    let settings = tune::settings(&axes, &fixed, hidden)?;
    for setting in &settings {
        let given = setting.flags.iter().filter(|flag| negated_by(&flag.name).is_none());
        let options = parse_run_options(given.map(Flag::word))?;
        if let Some(vendor) = vendor.filter(|vendor| !vendor.is_nvidia()) {
            mps::refuse_for(vendor, &options.settings)?;
        }
    }
    if settings.len() < 2 {
        return Err(Fault::usage(
            "there is nothing to compare; give a list such as --ranks-per-gpu 1,2,4, --vary NAME=A,B or --with-cpu",
        ));
    }
    let executable = crate::launch::locate(env, &split.command)?;
    let sweep = Sweep {
        entries: settings
            .into_iter()
            .map(|setting| Candidate { setting, trials: Vec::new() })
            .collect(),
        program: split.command.clone(),
        files: TunedFiles::new(&executable, &split.command[1..]),
        change: None,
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

/// Whose GPUs the runs with these options will use, unless only other nodes can tell.
fn known_vendor(env: &Env, flags: &[Flag]) -> Result<Option<Vendor>, Fault> {
    let value = |name: &str| flags.iter().rfind(|flag| flag.name == name)?.value.as_ref();
    let mut settings = Settings::default();
    let option = value("vendor").and_then(|name| choice(name.as_ref()).ok());
    settings.driver.vendor = chosen_vendor(env, option).map_err(Fault::usage)?;
    if settings.driver.vendor.is_some() {
        return Ok(settings.driver.vendor);
    }
    if let Some(path) = value("topology").map(Path::new) {
        // Reading a pipe would take its text from the runs.
        let saved = if path.is_file() { NodeView::saved(path, &settings).ok() } else { None };
        return Ok(saved.map(|node_view| node_view.own().vendor));
    }
    let is_on_login_node =
        SlurmAllocation::current(env).is_some() && srun::node_name(env).is_none();
    let runs_elsewhere = value("host").or(value("hostfile")).is_some() || is_on_login_node;
    Ok((!runs_elsewhere).then(|| likely_vendor(env, None)))
}
