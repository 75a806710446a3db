//! Where gpurun's options end and the program begins.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::definition::{Definition, OptionForm, Takes};
use super::foreign;
use super::optional::{self, Next};
use crate::config::{ConfigEntry, EntryValue};
use crate::fault::Fault;
use crate::options::variables::SetVariable;
use crate::options::{NoForm, OptionSpec, negated_by, spec_of};
use crate::sys::Env;
use crate::sys::command::quote;

/// The word between two components of a job.
pub const SEPARATOR: &str = ":";

/// The options that ask about gpurun itself.
pub const HELP: [&str; 4] = ["-h", "--help", "-V", "--version"];

/// This command is newer than gpurun's first release, so a program of its name comes first.
const FARM: &str = "farm";
/// Its other name, for those who have such a program.
pub const FARM_ALIAS: &str = "task-farm";

/// One option that was recognised.
#[derive(Clone)]
pub struct Given {
    /// Its long name, which may be a `--no-` form.
    pub name: String,
    pub value: Option<OsString>,
}

impl Given {
    /// The option as one word, `--name=value`.
    pub fn word(&self) -> OsString {
        let mut word = OsString::from(format!("--{}", self.name));
        word.extend(self.value.iter().flat_map(|value| ["=".as_ref(), value.as_os_str()]));
        word
    }

    /// The reverse of [`Given::word`].
    pub fn of_word(word: &OsStr) -> Option<Given> {
        let name = long_name(word)?;
        let value = word.as_bytes().get("--".len() + name.len() + "=".len()..);
        Some(Given { name: name.into(), value: value.map(|bytes| OsStr::from_bytes(bytes).into()) })
    }

    /// `None` if it is no option of a run.
    pub fn entry(&self) -> Option<ConfigEntry> {
        ConfigEntry::given(&self.name, self.value.clone())
    }

    /// The option of a run that it gives or undoes.
    pub fn spec(&self) -> Option<&'static OptionSpec> {
        spec_of(&self.name).or_else(|| negated_by(&self.name))
    }
}

impl From<&ConfigEntry> for Given {
    fn from(entry: &ConfigEntry) -> Given {
        let prefix = if entry.value == EntryValue::Removed { "no-" } else { "" };
        Given { name: format!("{prefix}{}", entry.spec.name), value: entry.text().cloned() }
    }
}

#[derive(Default)]
pub struct Split {
    pub subcommand: Option<String>,
    /// The options, one word each. Those that were recognised are written `--name=value`.
    pub options: Vec<OsString>,
    /// Those that were recognised, except what a later `--no-` form has undone.
    pub given: Vec<Given>,
    /// The same for those that configuration files add.
    pub configured: Vec<Given>,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Whether they came after `--`.
    pub is_verbatim: bool,
    /// An option without its optional value that stands right before the program.
    pub before_program: Option<String>,
    pub warning: Option<String>,
    /// A warning that the program has the name of a command.
    pub shadowed: Option<String>,
    /// The first mistake. The words after it are still read, to learn what the command is.
    pub mistake: Option<Fault>,
    unknown: Vec<String>,
    env: Env,
}

fn is_option(word: &OsStr) -> bool {
    word.len() > 1 && word.as_bytes()[0] == b'-'
}

impl Split {
    pub fn of(env: &Env, words: &[OsString], top: Definition) -> Split {
        Split::read(env, words, top, true)
    }

    /// For the words after a `:`, where the name of a subcommand is a program's.
    pub fn of_component(env: &Env, words: &[OsString], definition: Definition) -> Split {
        Split::read(env, words, definition, false)
    }

    fn read(env: &Env, words: &[OsString], top: Definition, has_subcommands: bool) -> Split {
        let mut split = Split { env: env.clone(), ..Split::default() };
        let (mut definition, mut rest) = (top, words);
        while let Some(word) = rest.split_off_first() {
            let may_be_subcommand = has_subcommands && split.subcommand.is_none();
            let subcommand = if may_be_subcommand { top.subcommand(word) } else { None };
            if word == "--" {
                split.is_verbatim = true;
                break;
            } else if is_option(word) {
                split.take_options(word, &mut rest, definition);
            } else if word == "help" && may_be_subcommand {
                split.options.push("--help".into());
            } else if let Some(subcommand) = subcommand
                && !split.is_program_named_farm(word)
            {
                split.subcommand = Some(subcommand.name().to_owned());
                definition = subcommand;
            } else {
                split.command.push(word.clone());
                if !split.may_have_more_options() {
                    break;
                }
            }
        }
        split.command.extend_from_slice(rest);
        // An option may stand before the subcommand that defines it.
        let unknown =
            split.unknown.iter().find(|word| options_in(word.as_ref(), definition).is_none());
        if let Some(word) = unknown
            && !split.asks_for_help()
        {
            split.mistake = Some(Fault::usage(foreign::unknown_option(word, definition)));
        }
        split
    }

    /// Whether `word` names the farm and also a program. A user who may have meant the command is told.
    fn is_program_named_farm(&mut self, word: &OsStr) -> bool {
        if (word != FARM && word != FARM_ALIAS) || self.asks_for_help() {
            return false;
        }
        let values = self.given.iter().filter(|given| given.name == "set");
        let set = values.filter_map(|given| given.value.as_ref()?.to_str()?.parse().ok());
        let changes: Vec<_> = set.map(|variable: SetVariable| variable.variable()).collect();
        let Some(program) = self.env.with(&changes).find_program(word) else { return false };
        if word == FARM && self.options.is_empty() {
            self.shadowed = Some(format!(
                "{} runs in place of gpurun's own farm; write gpurun {FARM_ALIAS} for that, or gpurun -- farm for the program",
                quote(program)
            ));
        }
        true
    }

    /// Whether the words so far are files or folders, and not a program with options of its own.
    fn may_have_more_options(&self) -> bool {
        match self.subcommand.as_deref() {
            Some("report") => true,
            Some(FARM) => {
                self.command.len() == 1 && self.given.iter().all(|given| given.name != "vary")
            }
            _ => false,
        }
    }

    /// Takes the options in `word`, and the value of the last from `rest` if it is there.
    fn take_options(&mut self, word: &OsString, rest: &mut &[OsString], definition: Definition) {
        if let Some(given) = no_form(word, definition) {
            if let Some(spec) = negated_by(&given.name) {
                self.given.retain(|earlier| earlier.name != spec.name);
            }
            self.options.push(given.word());
            self.given.push(given);
            return;
        }
        let Some(mut named) = options_in(word, definition) else {
            self.options.push(word.clone());
            self.unknown.push(word.to_string_lossy().into_owned());
            return;
        };
        if let Some((option, value @ None)) = named.last_mut()
            && self.is_followed_by_value(*option, rest, definition)
        {
            *value = rest.split_off_first().cloned();
        }
        for (option, value) in named {
            let name = option.name.to_owned();
            if name == "mpi" {
                let advice = value.as_ref().and_then(|value| foreign::sruns_mpi(value.to_str()?));
                self.mistake = self.mistake.take().or(advice.map(Fault::usage));
            }
            if let Some(value) = &value
                && option.takes == Takes::Nothing
            {
                let advice = foreign::value_of_switch(&name, value);
                self.mistake = self.mistake.take().or(Some(Fault::usage(advice)));
            }
            // A shell leaves the `~` in `--report=~/x` to us.
            let value =
                value.map(|value| if option.is_path { self.env.expand_home(value) } else { value });
            let given = Given { name, value };
            self.options.push(given.word());
            self.given.push(given);
        }
    }

    fn is_followed_by_value(
        &mut self,
        option: OptionForm,
        words: &[OsString],
        definition: Definition,
    ) -> bool {
        let Some((next, rest)) = words.split_first() else { return false };
        if option.takes == Takes::Nothing {
            return false;
        }
        if next == SEPARATOR && option.takes == Takes::OptionalValue {
            return false;
        }
        if is_option(next) {
            return option.allows_dash || next.as_bytes()[1].is_ascii_digit();
        }
        let name = option.name;
        let spec = match spec_of(name) {
            Some(spec) if option.prefers_equals => spec,
            _ => return true,
        };
        // `--report farm ./solver` names a folder.
        let tool = definition.subcommand(next).filter(|tool| tool.name() != FARM);
        if tool.is_some_and(|tool| tool.long(name).is_some()) {
            return false;
        }
        let job_follows = || match rest.first() {
            None => self.subcommand.is_some(),
            Some(word) if is_option(word) => {
                word == "--"
                    || options_in(word, definition).is_some()
                    || no_form(word, definition).is_some()
            }
            Some(word) => {
                definition.subcommand(word).is_some() || self.env.find_program(word).is_some()
            }
        };
        match optional::classify(&self.env, spec, next, rest, job_follows) {
            Next::Value => return true,
            Next::Program if rest.is_empty() => {}
            Next::Program => self.before_program = Some(name.to_owned()),
            Next::Doubtful(warning) => self.warning = Some(warning),
            Next::Ambiguous(error) => self.mistake = Some(Fault::usage(error)),
        }
        false
    }

    /// The definition of the command that the words are for.
    pub fn definition_in<'a>(&self, top: Definition<'a>) -> Definition<'a> {
        self.subcommand.as_ref().and_then(|name| top.subcommand(name)).unwrap_or(top)
    }

    /// The options for the parser, which knows no `--no-` form: each of those is left out, with
    /// the earlier options that it undoes.
    pub fn options_in_force(&self) -> Vec<OsString> {
        let mut words: Vec<OsString> = Vec::new();
        for word in &self.options {
            match long_name(word).and_then(negated_by) {
                Some(spec) => words.retain(|earlier| long_name(earlier) != Some(spec.name)),
                None => words.push(word.clone()),
            }
        }
        words
    }

    /// The command line as the last layer of the configuration. The files that it names come before it.
    pub fn entries(&self) -> Vec<ConfigEntry> {
        self.given
            .iter()
            .filter_map(Given::entry)
            .filter(|entry| entry.spec.name != "config")
            .collect()
    }

    pub fn asks_for_help(&self) -> bool {
        self.options.iter().any(|word| HELP.iter().any(|flag| word == flag))
    }

    /// Whether the words are a run or a check, for which the job's other ranks may be waiting.
    pub fn is_job(&self) -> bool {
        let runs = match self.subcommand.as_deref() {
            None => !self.command.is_empty(),
            Some(name) => name == "check",
        };
        runs && self
            .options_in_force()
            .iter()
            .all(|word| word != "--dry-run" && word != "--show-config")
    }

    /// An option on the command line that says how many ranks to start.
    pub fn count_option(&self) -> Option<&'static OptionSpec> {
        self.given.iter().filter_map(|given| spec_of(&given.name)).find(|spec| spec.counts_ranks)
    }
}

/// The name in a word such as `--bind=none`.
pub fn long_name(word: &OsStr) -> Option<&str> {
    let option = word.as_bytes().strip_prefix(b"--")?;
    std::str::from_utf8(option.split(|&byte| byte == b'=').next()?).ok()
}

/// What a word stands for, if it is the `--no-` form of an option of `definition`. These are not
/// in the definition, since they would double the length of the help.
fn no_form(word: &OsStr, definition: Definition) -> Option<Given> {
    let name = word.to_str()?.strip_prefix("--")?;
    let spec = negated_by(name)?;
    definition.long(spec.name)?;
    Some(match spec.no_form()? {
        NoForm::Removes => Given { name: name.into(), value: None },
        NoForm::Gives(value) => Given { name: spec.name.into(), value: Some(value.into()) },
    })
}

/// The options in one word, such as `--bind=none` or `-vn4`, each with the value attached to it.
/// `None` if there is one that `definition` lacks.
fn options_in<'a>(
    word: &OsStr,
    definition: Definition<'a>,
) -> Option<Vec<(OptionForm<'a>, Option<OsString>)>> {
    let value = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=');
    let (option, attached) = (String::from_utf8_lossy(parts.next()?), parts.next().map(value));
    let name = option.trim_start_matches('-');
    if let Some(count) = name.strip_prefix("np").filter(|n| n.bytes().all(|d| d.is_ascii_digit())) {
        let count = if count.is_empty() { attached } else { Some(count.into()) };
        return Some(vec![(definition.long("ntasks")?, count)]);
    }
    if let Some(long) = option.strip_prefix("--") {
        return Some(vec![(definition.long(long)?, attached)]);
    }
    // These would be misread as short options: -npernode as -n pernode, and -check as -c heck.
    let is_long = definition.long(name).is_some() || negated_by(name).is_some();
    if is_long || foreign::advice(name).is_some() {
        return None;
    }
    let mut found = Vec::new();
    let mut letters = &word.as_bytes()[1..];
    while let Some(&letter) = letters.split_off_first() {
        let option = definition.short(letter.into())?;
        if option.takes != Takes::Nothing && !letters.is_empty() {
            found.push((option, Some(value(letters.strip_prefix(b"=").unwrap_or(letters)))));
            break;
        }
        found.push((option, None));
    }
    Some(found)
}
