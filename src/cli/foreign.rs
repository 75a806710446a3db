//! What to tell a user who gave an option that gpurun does not have.

use std::ffi::OsStr;

use clap::Command;

use super::definition::Definition;
use crate::options::spec_of;
use crate::sys::command::quote;

/// Options of Slurm's commands and of mpirun, without their dashes, and what to do here instead.
const FOREIGN: [(&str, &str); 25] = [
    ("gpus G", "give it to sbatch or srun; gpurun has --gpu-ids and --gpus-per-rank"),
    (
        "gres gpus-per-node",
        "give it to sbatch or srun; among the job's GPUs, gpurun has --gpu-ids and --gpus-per-rank",
    ),
    ("gpus-per-task", "gpurun has --gpus-per-rank"),
    ("ntasks-per-gpu", "gpurun has --ranks-per-gpu"),
    (
        "gpu-bind",
        "gpurun chooses each rank's GPU itself; --gpu-ids and --prefer steer it, and --map-gpu fixes it",
    ),
    ("mem mem-per-gpu", "give it to sbatch or srun; for GPU memory gpurun has --gpu-mem"),
    (
        "exclusive",
        "to have GPUs to yourself, gpurun has --exclusive-gpu; for whole nodes, give it to sbatch",
    ),
    ("j", "gpurun has --jobs-per-gpu"),
    ("wait", "gpurun has --wait-for-gpu"),
    ("cpus-per-task cpus-per-proc cpus-per-rank", "gpurun has -c, which counts physical cores"),
    ("x env genv export", "gpurun has --set NAME=VALUE"),
    (
        "ppn perhost npernode tasks-per-node nproc-per-node nproc_per_node",
        "gpurun has --ntasks-per-node",
    ),
    (
        "map-by bind-to rank-by cpu-bind distribution",
        "gpurun places the ranks itself; -c, --ntasks-per-node and --bind steer it",
    ),
    ("report-bindings display-map", "gpurun has -v"),
    ("hint threads-per-core", "gpurun has --smt"),
    ("core-spec", "gpurun has --reserve-cpus"),
    ("multi-prog", "give the programs with a : between them, as in -n 2 ./atm : -n 8 ./ocean"),
    ("mem-bind", "gpurun has --membind"),
    (
        "oversubscribe overcommit allow-run-as-root",
        "drop it, since gpurun passes it on when it is needed",
    ),
    ("H hosts w nodelist", "gpurun has --host; in a Slurm job, give it to sbatch"),
    ("o e output-filename outfile-pattern errfile-pattern", "gpurun has --log"),
    ("local_rank", "give deepspeed --no_local_rank, and read LOCAL_RANK in the script"),
    ("machinefile f", "gpurun has --hostfile"),
    ("l tag-output prepend-rank", "gpurun has --label"),
    (
        "mca prtemca p partition A account t time u unbuffered pty chdir wdir configfile",
        "pass each of its words on with --launcher-arg, or give it to sbatch",
    ),
];

/// The advice for an option of srun or mpirun. `name` has no dashes in front.
pub fn advice(name: &str) -> Option<&'static str> {
    let is_it = |names: &str| names.split_whitespace().any(|known| known == name);
    FOREIGN.iter().find(|(names, _)| is_it(names)).map(|(_, advice)| *advice)
}

/// The long option that `name` is a misspelling of, or the only one that starts with it.
pub fn nearest<'a>(name: &str, definition: Definition<'a>) -> Option<&'a str> {
    let name = name.to_ascii_lowercase().replace('_', "-");
    let known = || definition.names().into_iter().chain(["help", "version"]);
    let typos = if name.len() > 7 { 2 } else { usize::from(name.len() > 2) };
    let distance = |long: &&str| strsim::damerau_levenshtein(&name, long);
    let mut longer = known().filter(|long| name.len() > 2 && long.starts_with(&name));
    let only_longer = match (longer.next(), longer.next()) {
        (only, None) => only,
        _ => None,
    };
    known().min_by_key(distance).filter(|long| distance(long) <= typos).or(only_longer)
}

/// The message for a word that starts with a dash and is no option of `definition`.
#[cold]
pub fn unknown_option(word: &str, definition: Definition) -> String {
    let option = word.split('=').next().unwrap_or(word);
    let name = option.trim_start_matches('-');
    if let Some(message) = about_no_form(word, name, definition) {
        return message;
    }
    // It starts nothing, so none of a launcher's options is meant.
    let advice = if definition.name() == "status" { None } else { advice(name) };
    match (advice, nearest(name, definition)) {
        (Some(advice), _) => {
            format!("{option} is an option of Slurm or another launcher; {advice}")
        }
        (None, Some(long)) => format!("unknown option {option}; did you mean --{long}?"),
        (None, None) => match definition.name() {
            "gpurun" => format!("unknown option {option}; see gpurun --help"),
            command => {
                format!("gpurun {command} has no option {option}; see gpurun {command} --help")
            }
        },
    }
}

/// The message for a word that is close to a `--no-` form. `name` is the word without dashes and value.
fn about_no_form(word: &str, name: &str, definition: Definition) -> Option<String> {
    let rest = name.strip_prefix("no")?.trim_start_matches(['-', '_']);
    let spec = spec_of(nearest(rest, definition)?)?;
    let meant = spec.name;
    Some(match (spec.no_form(), spec.default) {
        (None, Some(default)) => {
            format!(
                "{word}: --{meant} cannot be turned off; for its default, write --{meant}={default}"
            )
        }
        _ => format!("unknown option {word}; did you mean --no-{meant}?"),
    })
}

/// The message for a switch that was given a value, as in `--nic=false`.
pub fn value_of_switch(name: &str, value: &OsStr) -> String {
    let fix = match spec_of(name) {
        Some(_) => format!("--{name} or --no-{name}"),
        None => format!("just --{name}"),
    };
    format!("--{name} takes no value, so not {}; write {fix}", quote(value))
}

/// The message for `--mpi` with one of srun's values.
pub fn sruns_mpi(value: &str) -> Option<String> {
    let is_plugin = value.starts_with("pmi") || value == "cray_shasta";
    is_plugin.then(|| {
        format!(
            "--mpi={value} is srun's, and gpurun chooses that itself; to insist, write \
             --launcher-arg=--mpi={value}. Here --mpi names the library, such as openmpi or mpich"
        )
    })
}

/// The command that a program's name is a misspelling of.
pub fn nearest_command<'a>(name: &str, definition: &'a Command) -> Option<&'a str> {
    let mut commands = definition.get_subcommands().map(Command::get_name);
    commands.find(|command| strsim::damerau_levenshtein(name, command) == 1)
}
