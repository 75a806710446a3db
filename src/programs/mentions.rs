//! The words of a command, as far as they can be read without running it.
//!
//! The program that matters is often not the first word: it may come after `env` or `time`, or
//! stand inside `sh -c '...'` or a `run.sh`.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::sys::{command, file_name};

/// This much of a script is read.
const MAX_SCRIPT: u64 = 64 << 10;
/// This many different words are looked up as programs, since each costs a search of `PATH`.
const MAX_LOOKUPS: usize = 256;

/// Shell words that stand before a command.
const PREFIXES: &str = "if then elif else while until do ! { time exec";
/// Shell commands that start no program.
const BUILTINS: &str =
    "echo printf cd exit export set unset : [ [[ test read wait for done fi } ulimit umask";

/// The words of a command, followed by those of the shell code that it runs.
#[derive(Debug, Default)]
pub struct Mentions {
    words: Vec<String>,
    /// The scripts' folders, for a program that is named relative to its script.
    folders: Vec<PathBuf>,
    /// The shell code that the command is, unless another program comes first.
    code: Option<String>,
}

fn is_shell(word: &OsStr) -> bool {
    ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"].contains(&file_name(word.as_ref()).as_str())
}

/// The start of a file, unless it is a compiled program.
fn read_script(path: &Path) -> Option<String> {
    let mut file = std::fs::File::open(path.is_file().then_some(path)?).ok()?;
    let mut bytes = Vec::new();
    file.by_ref().take(4).read_to_end(&mut bytes).ok()?;
    if bytes == b"\x7fELF" {
        return None;
    }
    file.take(MAX_SCRIPT).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The words after a script's `#!`.
fn shebang(script: &str) -> impl Iterator<Item = &str> {
    let line = script.lines().next().and_then(|line| line.strip_prefix("#!"));
    line.unwrap_or_default().split_whitespace()
}

fn without_comments(code: &str) -> impl Iterator<Item = &str> {
    let lines = code.lines().map(|line| line.split(" #").next().unwrap_or_default());
    lines.filter(|line| !line.trim_start().starts_with('#'))
}

fn shell_words(code: &str) -> impl Iterator<Item = String> {
    without_comments(code)
        .flat_map(|line| line.split(|c: char| c.is_whitespace() || ";&|()<>`\\=".contains(c)))
        .map(|word| word.replace(['"', '\''], ""))
        .filter(|word| !word.is_empty())
}

impl Mentions {
    /// Reads `command`, whose first word is the file `program`.
    pub fn of(program: &Path, command: &[OsString]) -> Mentions {
        let mut mentions = Mentions::default();
        let mut code = Vec::new();
        let mut after_shell = false;
        for (place, word) in command.iter().enumerate() {
            let text = word.to_string_lossy();
            // `--option=value` reads like `--option value`.
            match text.split_once('=').filter(|_| text.starts_with('-')) {
                Some((option, value)) => mentions.words.extend([option.into(), value.into()]),
                None => mentions.words.push(text.to_string()),
            }
            let path = if place == 0 { program } else { Path::new(word) };
            let is_shell_code = after_shell && !text.starts_with('-');
            if place == 0 || is_shell_code || word.as_bytes().ends_with(b".sh") {
                match read_script(path) {
                    Some(script) => code.extend(mentions.take_script(path, script)),
                    None if is_shell_code => code.push(text.to_string()),
                    None => {}
                }
            }
            if place == 0 || (is_shell_code && is_shell(&command[0]) && mentions.code.is_none()) {
                mentions.code = code.last().cloned();
            }
            after_shell = is_shell(word) || (after_shell && !is_shell_code);
        }
        mentions.words.extend(code.iter().flat_map(|code| shell_words(code)));
        mentions
    }

    /// Returns a shell script's code. Of any other script only the interpreter counts.
    fn take_script(&mut self, path: &Path, script: String) -> Option<String> {
        if script.starts_with("#!") && !shebang(&script).any(|word| is_shell(word.as_ref())) {
            self.words.extend(shebang(&script).map(str::to_owned));
            return None;
        }
        self.folders.extend(path.parent().map(Path::to_owned));
        Some(script)
    }

    /// The last part of each word, which for a program is its name.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.words.iter().filter_map(|word| word.rsplit('/').next())
    }

    /// For each place where an option stands, the words that follow it. The option's own words
    /// are separated by spaces, as in `-nb cpu`, and `*` among them is any word.
    pub fn after<'a>(&'a self, option: &'a str) -> impl Iterator<Item = &'a [String]> {
        let length = option.split(' ').count();
        let starts = self.words.windows(length).enumerate();
        let fits = |(word, wanted): (&String, &str)| word == wanted || wanted == "*";
        starts
            .filter(move |(_, words)| words.iter().zip(option.split(' ')).all(fits))
            .map(move |(start, _)| &self.words[start + length..])
    }

    /// The executables among the words, in order.
    pub fn executables(&self) -> impl Iterator<Item = PathBuf> {
        let mut seen = std::collections::HashSet::new();
        let words = self.words.iter().filter(|word| !word.starts_with('-'));
        let words = words.filter(move |word| seen.insert(*word)).take(MAX_LOOKUPS);
        words.filter_map(|word| command::find(word).or_else(|| self.beside_a_script(word)))
    }

    /// For a command that is shell code, the first word of each of its commands that is not built in.
    pub fn shell_commands(&self) -> Option<Vec<String>> {
        let code = self.code.as_ref()?.replace(">&", ">");
        let commands =
            without_comments(&code).flat_map(|line| line.split([';', '&', '|', '(', '`']));
        let is_one_of = |list: &str, word: &str| list.split(' ').any(|known| known == word);
        let first_words = commands.filter_map(|command| {
            command
                .split_whitespace()
                .find(|word| !word.contains('=') && !is_one_of(PREFIXES, word))
        });
        let names = first_words.map(|word| word.trim_end_matches([')', '"']));
        Some(names.filter(|name| !is_one_of(BUILTINS, name)).map(str::to_owned).collect())
    }

    /// Finds the `solver` of `$HERE/solver`, or of `./solver` after a `cd` to the script's folder.
    fn beside_a_script(&self, word: &str) -> Option<PathBuf> {
        let (_, name) = word.rsplit_once('/')?;
        let mut paths = self.folders.iter().map(|folder| folder.join(name));
        paths.find(|path| command::is_executable(path))
    }
}
