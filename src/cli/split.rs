//! Where gpurun's options end and the program begins.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, Command};

use crate::fault::Fault;
use crate::launch::COUNTS;

/// Options that mean something else in Slurm, each with what to use here.
const SLURMS: [(&str, &str); 5] = [
    ("gpus", "--gpu-ids or --gpus-per-rank"),
    ("mem", "--gpu-mem"),
    ("wait", "--wait-for-gpu"),
    ("gpus-per-task", "--gpus-per-rank"),
    ("cpus-per-task", "-c, which counts physical cores"),
];

/// The options that ask about gpurun itself.
pub const HELP: [&str; 4] = ["-h", "--help", "-V", "--version"];

#[derive(Default)]
pub struct Split {
    pub subcommand: Option<String>,
    pub options: Vec<OsString>,
    /// The long name and value of each option that was recognised.
    pub given: Vec<(String, Option<OsString>)>,
    /// The same for those that configuration files add.
    pub configured: Vec<(String, Option<OsString>)>,
    /// The program and its arguments.
    pub command: Vec<OsString>,
}

/// The cure for an option name that belongs to Slurm.
pub fn slurms_option(name: &str) -> Option<String> {
    let (_, own) = SLURMS.iter().find(|(slurms, _)| *slurms == name)?;
    Some(format!("--{name} is Slurm's option, for sbatch or srun; gpurun has {own}"))
}

impl Split {
    pub fn of(words: Vec<OsString>, top: &Command) -> Result<Split, Fault> {
        let mut split = Split::default();
        let mut definition = top;
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            let word = if word == "-np" || word == "--np" { "-n".into() } else { word };
            if word == "--" {
                break;
            } else if word.len() > 1 && word.as_bytes()[0] == b'-' {
                let mut named = options_in(&word, definition)?;
                split.options.push(word);
                if let Some((arg, value @ None)) = named.last_mut() {
                    let is_value =
                        |next: &OsString| !next.as_bytes().starts_with(b"-") || next == "-";
                    let required = arg.get_num_args().is_none_or(|count| count.min_values() > 0);
                    let takes = arg.get_action().takes_values() && !arg.is_require_equals_set();
                    *value = words.next_if(|next| takes && (required || is_value(next)));
                    split.options.extend(value.clone());
                }
                split.given.extend(
                    named
                        .into_iter()
                        .map(|(arg, value)| (arg.get_long().unwrap_or_default().to_owned(), value)),
                );
            } else if word == "help" && split.subcommand.is_none() {
                split.options.push("--help".into());
            } else if let Some(subcommand) =
                top.find_subcommand(&word).filter(|_| split.subcommand.is_none())
            {
                split.subcommand = Some(subcommand.get_name().to_owned());
                definition = subcommand;
            } else {
                split.command.push(word);
                // Its words are folders, not a program with options of its own.
                if split.subcommand.as_deref() != Some("report") {
                    break;
                }
            }
        }
        split.command.extend(words);
        Ok(split)
    }

    pub fn asks_for_help(&self) -> bool {
        self.options.iter().any(|word| HELP.iter().any(|flag| word == flag))
    }

    /// An option on the command line that says how many ranks to start.
    pub fn count_option(&self) -> Option<String> {
        let (name, _) = self.given.iter().find(|(name, _)| COUNTS.contains(&name.as_str()))?;
        Some(if name == "ntasks" { "-n".into() } else { format!("--{name}") })
    }
}

/// The options in one word, such as `--bind=none` or `-vn4`, each with the value attached to it.
fn options_in<'a>(
    word: &OsStr,
    definition: &'a Command,
) -> Result<Vec<(&'a Arg, Option<OsString>)>, Fault> {
    let value = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
    if let Some(long) = word.as_bytes().strip_prefix(b"--") {
        let mut parts = long.splitn(2, |&byte| byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        if let Some(cure) = slurms_option(&name) {
            return Err(Fault::usage(cure));
        }
        let arg = definition.get_arguments().find(|arg| arg.get_long() == Some(&name));
        return Ok(arg.map(|arg| (arg, parts.next().map(value))).into_iter().collect());
    }
    let mut found = Vec::new();
    for (i, &letter) in word.as_bytes().iter().enumerate().skip(1) {
        let Some(arg) =
            definition.get_arguments().find(|arg| arg.get_short() == Some(letter.into()))
        else {
            break;
        };
        let rest = &word.as_bytes()[i + 1..];
        let takes = arg.get_action().takes_values();
        found.push((arg, (takes && !rest.is_empty()).then(|| value(rest))));
        if takes {
            break;
        }
    }
    Ok(found)
}
