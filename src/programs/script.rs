//! A rough reading of shell and Python code, for the programs and options that it names.

use std::io::Read;
use std::path::Path;

use crate::sys::file_name;

/// This much of a file is read.
const MAX_BYTES: u64 = 64 << 10;

/// Shell words that stand before a command.
const PREFIXES: &str = "if then elif else while until do ! { time exec";
/// Shell commands that start no program.
const BUILTINS: &str =
    "echo printf cd exit export set unset : [ [[ test read wait for done fi } ulimit umask";

const WRAPPERS: &str = "env time timeout nice nohup stdbuf taskset numactl hwloc-bind perf gdb \
    valgrind strace nsys ncu compute-sanitizer";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Shell,
    Python,
}

/// Whether a file is named like Python itself (`python3.13t`), unlike a user's `python_job.sh`.
pub fn is_python(path: &Path) -> bool {
    let name = file_name(path);
    let version = name.strip_prefix("python").map(|rest| rest.trim_end_matches(['t', 'd', 'm']));
    version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
}

/// Whether this is the name of a command that runs the program after it, from the same folder and
/// the same files.
pub fn is_wrapper(name: &str) -> bool {
    WRAPPERS.split_whitespace().any(|known| known == name)
}

impl Language {
    pub fn of_interpreter(program: &Path) -> Option<Language> {
        let shells = ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"];
        if shells.contains(&file_name(program).as_str()) {
            return Some(Language::Shell);
        }
        is_python(program).then_some(Language::Python)
    }

    pub fn of_file_name(file: &Path) -> Option<Language> {
        match file.extension()?.to_str()? {
            "sh" => Some(Language::Shell),
            "py" => Some(Language::Python),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub struct Script {
    pub language: Language,
    pub code: String,
}

impl Script {
    /// Reads the start of a file. Its `#!` line says which language it is, if it has one.
    pub fn read(path: &Path, language: Language) -> Option<Script> {
        if !path.is_file() {
            return None;
        }
        let mut file = std::fs::File::open(path).ok()?;
        let mut bytes = Vec::new();
        file.by_ref().take(4).read_to_end(&mut bytes).ok()?;
        if bytes == b"\x7fELF" {
            return None;
        }
        file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        let mut script = Script { language, code: String::from_utf8_lossy(&bytes).into_owned() };
        if script.code.starts_with("#!") {
            script.language = Language::of_interpreter(script.interpreter()?.as_ref())?;
        }
        Some(script)
    }

    /// The shell or Python that its `#!` line names.
    pub fn interpreter(&self) -> Option<&str> {
        let mut words = self.code.lines().next()?.strip_prefix("#!")?.split_whitespace();
        words.find(|word| Language::of_interpreter(word.as_ref()).is_some())
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        let lines = self.code.lines().map(|line| line.split(" #").next().unwrap_or_default());
        lines.filter(|line| !line.trim_start().starts_with('#'))
    }

    /// The words that may be part of a command. In Python those are the ones inside strings.
    #[cold]
    pub fn words(&self) -> Vec<String> {
        let texts: Vec<&str> = match self.language {
            Language::Shell => self.lines().collect(),
            Language::Python => {
                self.lines().flat_map(|line| line.split(['"', '\'']).skip(1).step_by(2)).collect()
            }
        };
        let is_separator = |c: char| c.is_whitespace() || ";&|()<>`\\=".contains(c);
        let words = texts.into_iter().flat_map(|text| text.split(is_separator));
        words.map(|word| word.replace(['"', '\''], "")).filter(|word| !word.is_empty()).collect()
    }

    /// The words of each command, if it is shell code.
    fn simple_commands(&self) -> Option<Vec<Vec<String>>> {
        if self.language != Language::Shell {
            return None;
        }
        let words = |command: &str| -> Vec<String> {
            let words = command.split_whitespace().filter(|word| !is_one_of(PREFIXES, word));
            words.map(|word| word.replace(['"', '\'', ')'], "")).collect()
        };
        let code = self.lines().collect::<Vec<_>>().join("\n");
        let code = code.replace("\\\n", " ").replace(">&", ">");
        Some(code.split(['\n', ';', '&', '|', '(', '`']).map(words).collect())
    }

    /// The words of those that set variables for the rest of the script, with `export` or without.
    pub fn assignments(&self) -> Vec<String> {
        let only_assigns =
            |words: &Vec<String>| program_of(words).is_none_or(|name| name == "export");
        self.simple_commands().into_iter().flatten().filter(only_assigns).flatten().collect()
    }

    /// The words of each that is not built in.
    pub fn shell_command_lines(&self) -> Option<Vec<Vec<String>>> {
        let starts_program =
            |words: &Vec<String>| program_of(words).is_some_and(|name| !is_one_of(BUILTINS, name));
        Some(self.simple_commands()?.into_iter().filter(starts_program).collect())
    }

    /// The program of each of those.
    pub fn shell_commands(&self) -> Option<Vec<String>> {
        let commands = self.shell_command_lines()?;
        Some(commands.iter().filter_map(|words| program_of(words).cloned()).collect())
    }
}

fn is_one_of(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// The first word of a shell command after its assignments.
fn program_of(words: &[String]) -> Option<&String> {
    words.iter().find(|word| !word.contains('='))
}
