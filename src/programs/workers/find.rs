//! Finding one of the launchers in a command, or in the shell script that the command is.

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

use super::arguments::LauncherArguments;
use super::team::{OwnGpus, Workers};
use super::{accelerate, deepspeed, torchrun};
use crate::gpu::mask;
use crate::programs::mentions::Mentions;
use crate::programs::script::{is_python, is_wrapper};
use crate::sys::command::quote;
use crate::sys::{Env, file_name};

/// One launcher. A new one is a file in this folder and a row in the table.
struct WorkerLauncher {
    /// The ways to call it: a command's name or Python's `-m`, and the words after that.
    calls: &'static [&'static str],
    /// Its options that take no value.
    switches: &'static str,
    /// Reads its arguments, given whether they are those of gpurun's own command.
    read: fn(&Env, &LauncherArguments, bool) -> Workers,
}

/// deepspeed's, which other programs may have too.
const SHORT_NAME: &str = "ds";

const LAUNCHERS: [WorkerLauncher; 3] = [
    WorkerLauncher {
        calls: &["torchrun", "-m torch.distributed.run", "-m torch.distributed.launch"],
        switches: torchrun::SWITCHES,
        read: |env, arguments, _| torchrun::workers(env, arguments),
    },
    WorkerLauncher {
        calls: &[
            "accelerate launch",
            "accelerate-launch",
            "-m accelerate.commands.launch",
            "-m accelerate.commands.accelerate_cli launch",
        ],
        switches: accelerate::SWITCHES,
        read: |env, arguments, _| accelerate::workers(env, arguments),
    },
    WorkerLauncher {
        calls: &["deepspeed", "deepspeed.pt", SHORT_NAME, "-m deepspeed.launcher.runner"],
        switches: deepspeed::SWITCHES,
        read: |_, arguments, is_direct| deepspeed::workers(arguments, is_direct),
    },
];

/// Commands that run the program after them in an environment or a container.
const ENVIRONMENTS: &str = "uv poetry pixi pdm hatch pipenv conda mamba micromamba \
    apptainer singularity shifter enroot docker podman";

/// Whether a file is named like one of them.
pub fn is_launcher(program: &Path) -> bool {
    let mut calls = LAUNCHERS.iter().flat_map(|launcher| launcher.calls);
    calls.any(|call| call.split(' ').next() == Some(&file_name(program)))
}

impl Workers {
    /// The workers of the launcher that `command` runs. Of several in a script, the one with the
    /// most counts. `mentions` are the command's.
    pub fn of(command: &[OsString], mentions: &Mentions) -> Option<Workers> {
        let words: Vec<String> = command.iter().map(|word| word.to_string_lossy().into()).collect();
        in_command(&mentions.env, &words, true).or_else(|| {
            let script = mentions.main_script.as_ref()?;
            let commands = script.shell_command_lines()?;
            let found = commands.iter().filter_map(|words| in_command(&mentions.env, words, false));
            let mut workers = found.max_by_key(|workers| workers.number(1))?;
            workers.own_gpus = workers.own_gpus.or_else(|| assigned_mask(&script.assignments()));
            Some(workers)
        })
    }
}

/// Where a command's real program may start: at its first word after any assignments, or anywhere
/// behind a wrapper, whose options are not known. What follows a script or a module is that one's,
/// and what follows another gpurun is its concern.
fn possible_starts(words: &[String]) -> Range<usize> {
    let first = words.iter().take_while(|word| word.contains('=')).count();
    let Some(program) = words.get(first) else { return 0..0 };
    let name = file_name(program.as_ref());
    let is_wrapper =
        is_wrapper(&name) || ENVIRONMENTS.split_whitespace().any(|known| known == name);
    if !is_wrapper && !may_be_python(program) {
        return first..first + 1;
    }
    let is_last = |&place: &usize| {
        let word = &words[place];
        word.ends_with(".py")
            || word.ends_with(".sh")
            || file_name(word.as_ref()) == "gpurun"
            || is_pythons_module(words, place)
    };
    first..(first..words.len()).find(is_last).map_or(words.len(), |last| last + 1)
}

fn may_be_python(word: &str) -> bool {
    is_python(word.as_ref()) || word.starts_with('$')
}

/// Whether the word at `place` is Python's `-m`.
fn is_pythons_module(words: &[String], place: usize) -> bool {
    let mut before = words[..place].iter().filter(|word| !word.starts_with('-'));
    words[place] == "-m" && before.next_back().is_some_and(|word| may_be_python(word))
}

fn in_command(env: &Env, words: &[String], is_direct: bool) -> Option<Workers> {
    let starts = possible_starts(words);
    starts.clone().find_map(|start| {
        let (before, rest) = words.split_at(start);
        let (launcher, length) = called(rest)?;
        let arguments = LauncherArguments::read(&rest[length..], launcher.switches);
        if arguments.has("-h --help") {
            return None;
        }
        let script = arguments.script?;
        // Behind a wrapper the name may be a mere argument, as in `uv add deepspeed wheel`.
        let is_certain = (start == starts.start && file_name(rest[0].as_ref()) != SHORT_NAME)
            || is_pythons_module(words, start);
        if !is_certain && !script.ends_with(".py") && !arguments.has("-m --module --no-python") {
            return None;
        }
        let mut workers = (launcher.read)(env, &arguments, is_direct);
        workers.place = is_direct.then_some(start + length);
        workers.own_gpus = workers.own_gpus.or_else(|| assigned_mask(before));
        Some(workers)
    })
}

/// The launcher that some words start with, and how many of them call it.
fn called(words: &[String]) -> Option<(&'static WorkerLauncher, usize)> {
    let is_called_by = |call: &&&str| {
        let mut names = words.iter().map(|word| word.rsplit('/').next());
        call.split(' ').all(|wanted| names.next().flatten() == Some(wanted))
    };
    LAUNCHERS.iter().find_map(|launcher| {
        Some((launcher, launcher.calls.iter().find(is_called_by)?.split(' ').count()))
    })
}

/// The mask that some of `words` assign, as in `CUDA_VISIBLE_DEVICES=0,1`. It is known only if they
/// all agree. One that is made of gpurun's own does not count.
fn assigned_mask(words: &[String]) -> Option<OwnGpus> {
    mask::MASKS.iter().find_map(|variable| assigned_to(variable, words))
}

fn assigned_to(variable: &str, words: &[String]) -> Option<OwnGpus> {
    let all = words.iter().filter_map(|word| word.strip_prefix(variable)?.strip_prefix('='));
    let is_gpuruns = |value: &str| {
        mask::MASKS.iter().chain(&["GPURUN_", "{gpurun:"]).any(|name| value.contains(name))
    };
    let values: Vec<&str> = all.filter(|value| !value.is_empty() && !is_gpuruns(value)).collect();
    let last = values.last()?;
    let setting = format!("{variable}={}", quote(last));
    let mut own_gpus = OwnGpus::listed(setting, last, "drop that to let gpurun choose");
    own_gpus.variable = (variable != mask::CUDA).then(|| variable.into());
    if values.iter().any(|value| value != last) {
        own_gpus.mask = None;
    }
    Some(own_gpus)
}

#[cfg(test)]
mod tests {
    use super::super::team::WorkerCount::{Exactly, PerGpu, Unknown};
    use super::*;

    fn read(words: &[&str]) -> Option<Workers> {
        let command: Vec<OsString> = words.iter().map(Into::into).collect();
        Workers::of(&command, &Mentions::of(&Env::default(), words[0].as_ref(), &command))
    }

    fn direct(line: &str) -> Option<Workers> {
        read(&line.split(' ').collect::<Vec<_>>())
    }

    fn in_script(line: &str) -> Option<Workers> {
        let line = line.replacen(' ', " \\\r\n  ", 1);
        read(&["bash", "-c", &format!("# torchrun --nproc 9 a.py\ncd x && {line} 2>&1 | tee log")])
    }

    #[test]
    fn workers_are_counted_in_a_command_and_in_a_script() {
        for (line, count) in [
            ("torchrun t.py --nproc-per-node 8", Exactly(1)),
            ("/opt/bin/torchrun --standalone --nproc_per_node=4 t.py", Exactly(4)),
            ("torchrun --nproc 2 -r3 --nproc-per-node 3 --no-python ./t", Exactly(3)),
            ("torchrun --new-switch --nproc-per-node gpu -m train", PerGpu),
            ("torchrun --nproc-per-node $N t.py", Unknown),
            ("torchrun $OPTIONS t.py", Unknown),
            ("torchrun --nproc-per-node 0 t.py", Unknown),
            ("env A=b uv run torchrun --nproc-per-node 2 t.py", Exactly(2)),
            ("python3 -u -m torch.distributed.launch --use_env --nproc_per_node 2 t", Exactly(2)),
            ("accelerate launch t.py", PerGpu),
            ("accelerate launch --multi_gpu --num_processes 8 --num_machines 2 t.py", Exactly(4)),
            ("accelerate-launch --cpu --num_processes 8 t.py", Exactly(1)),
            ("accelerate launch --config_file /absent t.py", Unknown),
            ("deepspeed t.py --deepspeed ds.json", PerGpu),
            ("ds --num_gpus 3 t.py", Exactly(3)),
            ("deepspeed --no_local_rank --num_gpus=2 t.py", Exactly(2)),
        ] {
            assert_eq!(direct(line).map(|workers| workers.count), Some(count), "{line}");
            assert_eq!(in_script(line).map(|workers| workers.count), Some(count), "{line}");
        }
    }

    #[test]
    fn a_launchers_name_alone_is_no_launcher() {
        for line in [
            "pip install deepspeed wheel",
            "python train.py --strategy deepspeed model.py",
            "python -m train --strategy deepspeed --config model.py",
            "accelerate config default",
            "torchrun --help",
            "uv add deepspeed wheel",
            "./solver --launcher torchrun settings.py",
            "env python -m train --strategy deepspeed model.py",
            "A=b",
            "ds input.dat",
            "gpurun -g 2 torchrun t.py",
        ] {
            assert_eq!((direct(line), in_script(line)), (None, None), "{line}");
        }
        assert_eq!(in_script("echo torchrun t.py"), None);
    }

    #[test]
    fn settings_that_replace_the_mask_are_found() {
        let mask = |workers: Option<Workers>| workers.unwrap().own_gpus.map(|own| own.mask);
        for (line, expected) in [
            ("deepspeed --include localhost:2,3 t.py", Some(Some("2,3"))),
            ("deepspeed -ilocalhost:1 t.py", Some(Some("1"))),
            ("deepspeed --include n1:0@n2:1 t.py", Some(None)),
            ("deepspeed --exclude localhost:0 t.py", Some(None)),
            ("deepspeed --hostfile /etc/passwd t.py", Some(None)),
            ("deepspeed --hostfile /dev/null t.py", None),
            ("accelerate launch --gpu_ids 1,3 t.py", Some(Some("1,3"))),
            ("accelerate launch --gpu_ids all t.py", None),
            ("env CUDA_VISIBLE_DEVICES=4,5 torchrun t.py", Some(Some("4,5"))),
            ("env CUDA_VISIBLE_DEVICES=$GPUS torchrun t.py", Some(None)),
            ("env CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0} torchrun t.py", None),
        ] {
            let expected = expected.map(|mask| mask.map(String::from));
            assert_eq!(mask(direct(line)), expected, "{line}");
            assert_eq!(mask(in_script(line)), expected, "{line}");
        }
        let exported = |lines: &str| mask(read(&["sh", "-c", &format!("{lines}\ntorchrun t.py")]));
        assert_eq!(exported("export A=b CUDA_VISIBLE_DEVICES='0,1'"), Some(Some("0,1".into())));
        assert_eq!(exported("a && CUDA_VISIBLE_DEVICES=0 || CUDA_VISIBLE_DEVICES=1"), Some(None));
        assert_eq!(
            exported("# export CUDA_VISIBLE_DEVICES=0\nCUDA_VISIBLE_DEVICES=1 ./other"),
            None
        );
        let line = "deepspeed --num_gpus 2 t.py";
        assert_eq!((mask(direct(line)), mask(in_script(line))), (None, Some(Some("0,1".into()))));
    }
}
