//! `gpurun farm`: from the command line to the summary.

pub mod args;
mod watch;

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use super::flags::parse_run_options;
use super::show::farm::{FarmDocument, FarmDryRun};
use super::split::{Given, Split};
use super::{output, passed_on};
use crate::farm::advice::{self, TaskStart};
use crate::farm::{
    Farm, FarmFolder, FarmNodes, FarmTally, History, Slot, TaskList, TaskOptions, nodes,
};
use crate::fault::Fault;
use crate::launch::argv;
use crate::options::{MpsChoice, RunOptions};
use crate::runs::Flag;
use crate::site::Identity;
use crate::sys::Env;
use crate::sys::command::quote;
use crate::units::counted;
use args::FarmArgs;
use watch::FarmWatch;

pub fn run(env: &Env, args: &FarmArgs, identity: &Identity, split: &Split) -> Result<u8, Fault> {
    passed_on::require_no_launcher("farm", identity)?;
    if split.given.iter().any(|given| given.name == "log") {
        return Err(Fault::usage(
            "each task of a farm has its own log; drop --log, or name their folder with --output",
        ));
    }
    let options = TaskOptions::new(env, &args.run, passed_on::flags(&split.given)?)?;
    let list = task_list(env, args, split)?;
    let (named, common) = (args.output.as_deref(), &args.run.common);
    let earlier = if args.resume { FarmFolder::to_resume(named, &list.source) } else { None };
    if args.run.dry_run {
        let history = earlier.as_deref().map_or(Ok(History::default()), FarmFolder::history)?;
        return output::result(&FarmDryRun::new(history.remaining(&list)), common).map(|()| 0);
    }
    let mut say = |message: &str| {
        if !common.quiet {
            output::say(None, message);
        }
    };

    // A mistake in the options is found before any folder is made.
    let nodes = FarmNodes::find(env, &args.run, &words_for_nodes(split))?;
    options.ranks.slots(&nodes.list, 1)?;
    let path = earlier.clone().map_or_else(|| FarmFolder::create(named), Ok)?;
    if args.resume && earlier.is_none() {
        say("there is no earlier farm of these tasks to resume, so all of them run");
    }
    let (folder, history) = FarmFolder::open(path, &list.source, &mut say)?;
    let (all, to_run) = (list.count(), history.remaining(&list).count());

    let (start, mut tally) = (Instant::now(), FarmTally::default());
    if to_run > 0 {
        let (slots, idle) = options.ranks.slots(&nodes.list, to_run)?;
        say(&opening(all, to_run, &slots, &nodes, &folder));
        let start = TaskStart { ranks: options.ranks.layout.ranks, is_step: nodes.has_steps };
        let mut warnings = [nodes.warnings.clone(), advice::warnings(&list, start)].concat();
        warnings.extend(idle.into_iter().chain(about_mps(&args.run, &options)));
        warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
        let (has_steps, retries) = (nodes.has_steps, args.retries.into());
        let farm =
            Farm { env, folder: &folder, options: &options, slots: &slots, has_steps, retries };
        let mut watch = FarmWatch::new(env, common, all, all - to_run);
        tally = farm.run(history.remaining(&list), &mut |tally, event| watch.show(tally, event))?;
    }
    let summary = FarmDocument::new(&folder, all, all - to_run, &tally, start.elapsed());
    output::result(&summary, common)?;
    match (tally.trouble, tally.signal) {
        (Some(fault), _) => Err(fault),
        (None, Some(number)) => Ok(128 + number as u8),
        (None, None) => Ok((tally.succeeded < to_run).into()),
    }
}

fn task_list(env: &Env, args: &FarmArgs, split: &Split) -> Result<TaskList, Fault> {
    const USAGE: &str =
        "give a file with one shell line for each task, or --vary NAME=A,B -- PROGRAM";
    let axes = passed_on::varied(&args.vary)?;
    let mut set: Vec<Flag> = axes.iter().map(|axis| axis.flag("")).collect();
    set.push(TaskOptions::numbering(1));
    set.extend(
        args.run.set.iter().map(|variable| Flag::with("set", format!("{}=", variable.name))),
    );
    if args.vary.is_empty() {
        return match &split.command[..] {
            [] => Err(Fault::usage(format!("the farm has no tasks; {USAGE}"))),
            [file] => {
                let list = TaskList::read(env, Path::new(file))?;
                check_lines(&list, &set).map(|()| list)
            }
            [_, extra, ..] => {
                Err(Fault::usage(format!("unexpected argument {}; {USAGE}", quote(extra))))
            }
        };
    }
    crate::launch::locate(env, &split.command).map_err(|fault| match &split.command[..] {
        [file] if Path::new(file).is_file() => {
            Fault::new(fault.kind, format!("--vary takes a program, and no file of tasks: {fault}"))
        }
        _ => fault,
    })?;
    passed_on::check_placeholders(&split.command, &set)?;
    TaskList::of_grid(axes, split.command.clone())
}

fn check_lines(list: &TaskList, set: &[Flag]) -> Result<(), Fault> {
    for task in list.iter() {
        // A gpurun in the line may give it a value.
        if let Some(name) = passed_on::unknown_placeholder(&[(&task.command).into()], set)
            && !task.command.contains(&format!("{name}="))
        {
            return Err(Fault::usage(format!(
                "task {}: {{gpurun:{name}}} has no value; give it one with --set, or write $GPURUN_TASK for the task's number",
                task.number
            )));
        }
    }
    Ok(())
}

/// The options of a run that are in force. A node may not have the configuration files.
fn words_for_nodes(split: &Split) -> Vec<OsString> {
    let is_of_run =
        |word: &OsString| Given::of_word(word).is_some_and(|given| given.spec().is_some());
    let words = split.configured.iter().map(Given::word).chain(split.options_in_force());
    words.filter(is_of_run).collect()
}

/// A node's side: tells the farm what tasks with these options could use here.
pub fn describe_node(env: &Env, words: &[OsString]) -> Result<u8, Fault> {
    let options = parse_run_options(words.iter().cloned().map(argv::decode))?;
    let set: Vec<_> = options.set.iter().map(|variable| variable.variable()).collect();
    output::out(&nodes::answer(&env.with(&set), &options.settings)).map(|()| 0)
}

/// `40 tasks, 8 at a time on 8 GPUs; the logs are in gpurun-farm/logs`.
fn opening(
    all: usize,
    to_run: usize,
    slots: &[Slot],
    nodes: &FarmNodes,
    folder: &FarmFolder,
) -> String {
    let mut tasks = counted(all, "task");
    if to_run < all {
        tasks = format!("{to_run} of {tasks} left");
    }
    let (count, resources, logs) = (slots.len(), nodes.describe(), quote(folder.logs()));
    format!("{tasks}, {count} at a time on {resources}; the logs are in {logs}")
}

fn about_mps(run: &RunOptions, options: &TaskOptions) -> Option<String> {
    (run.settings.mps == MpsChoice::On && options.ranks.jobs_per_gpu() != Some(1)).then(|| {
        "with --mps each task has its own MPS server, so the tasks on a GPU still take turns; \
         for one server, put gpurun -g auto --mps in front of gpurun farm instead"
            .into()
    })
}
