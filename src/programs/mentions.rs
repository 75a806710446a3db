//! The words of a command, as far as they can be read without running it.
//!
//! The program that matters is often not the first word: it may come after `env` or `time`, or
//! stand inside `sh -c '...'` or a `run.sh`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::script::{Language, Script};
use crate::sys::{Env, command};

/// This many different words are looked up as programs, since each costs a search of `PATH`.
const MAX_LOOKUPS: usize = 256;

/// The words of a command, followed by those of the scripts that it runs.
#[derive(Debug, Default)]
pub struct Mentions {
    /// The environment in which the words are looked up as programs.
    pub(super) env: Env,
    words: Vec<String>,
    /// The scripts' folders, for a program that is named relative to its script.
    folders: Vec<PathBuf>,
    /// The script that the command is, unless a program other than its interpreter comes first.
    pub main_script: Option<Script>,
}

impl Mentions {
    /// Reads `command`, whose first word is the file `program`.
    pub fn of(env: &Env, program: &Path, command: &[OsString]) -> Mentions {
        Mentions::read(env, program, Script::read(program, Language::Shell), command)
    }

    /// The same for a `program` that is known to be no script, which saves opening it.
    pub fn of_compiled(env: &Env, program: &Path, command: &[OsString]) -> Mentions {
        Mentions::read(env, program, None, command)
    }

    fn read(
        env: &Env,
        program: &Path,
        mut its_script: Option<Script>,
        command: &[OsString],
    ) -> Mentions {
        let mut mentions = Mentions { env: env.clone(), ..Mentions::default() };
        let mut script_words = Vec::new();
        // The interpreter that has not had its script or its code yet, with its place.
        let mut waiting: Option<(Language, usize)> = None;
        for (place, word) in command.iter().enumerate() {
            let (text, path) = (word.to_string_lossy(), Path::new(word));
            if text.starts_with('-') {
                // `--option=value` reads like `--option value`.
                mentions.words.extend(text.splitn(2, '=').map(str::to_owned));
                continue;
            }
            mentions.words.push(text.to_string());
            let (path, interpreter) = (if place == 0 { program } else { path }, waiting.take());
            let script = match interpreter {
                Some((language, _)) if !path.is_file() => {
                    Some(Script { language, code: text.into() })
                }
                Some((language, _)) => Script::read(path, language),
                None if place == 0 => its_script.take(),
                None => {
                    Language::of_file_name(path).and_then(|language| Script::read(path, language))
                }
            };
            let Some(script) = script else {
                waiting = Language::of_interpreter(path).map(|language| (language, place));
                continue;
            };
            if interpreter.is_none() {
                script_words.extend(script.interpreter().map(str::to_owned));
            }
            script_words.extend(script.words());
            mentions.folders.extend(path.parent().map(Path::to_owned));
            if place == 0 || interpreter.is_some_and(|(_, place)| place == 0) {
                mentions.main_script = Some(script);
            }
        }
        mentions.words.append(&mut script_words);
        mentions
    }

    /// The same, with the words of tools that stand in front of the command.
    pub fn behind(mut self, tools: impl Iterator<Item = String>) -> Mentions {
        self.words.splice(..0, tools);
        self
    }

    /// The words themselves.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(String::as_str)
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
        // GROMACS takes its options with two dashes too.
        let fits = |(word, wanted): (&String, &str)| {
            word == wanted
                || wanted == "*"
                || (wanted.starts_with('-') && word.strip_prefix('-') == Some(wanted))
        };
        starts
            .filter(move |(_, words)| words.iter().zip(option.split(' ')).all(fits))
            .map(move |(start, _)| &self.words[start + length..])
    }

    /// The executables among the words, in order.
    pub fn executables(&self) -> impl Iterator<Item = PathBuf> {
        let mut seen = std::collections::HashSet::new();
        let words = self.words.iter().filter(|word| !word.starts_with('-'));
        let words = words.filter(move |word| seen.insert(*word)).take(MAX_LOOKUPS);
        words.filter_map(|word| self.env.find_program(word).or_else(|| self.beside_a_script(word)))
    }

    /// Finds the `solver` of `$HERE/solver`, or of `./solver` after a `cd` to the script's folder.
    fn beside_a_script(&self, word: &str) -> Option<PathBuf> {
        let (_, name) = word.rsplit_once('/')?;
        let mut paths = self.folders.iter().map(|folder| folder.join(name));
        paths.find(|path| command::is_executable(path))
    }
}
