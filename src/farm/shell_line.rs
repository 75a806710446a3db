//! A rough reading of one line of shell code.

use std::fs::File;
use std::io::Read;

use crate::site::launcher::starts_ranks;
use crate::sys::{Env, file_name};

/// bash's own commands that may also be programs.
const BUILT_IN: &str =
    "alias cd command echo false hash kill printf pwd read test time true type ulimit umask wait";

/// A line without its comment, and with `_` in place of all that is quoted.
pub struct ShellLine {
    pub code: String,
    pub has_comment: bool,
}

impl ShellLine {
    pub fn read(line: &str) -> ShellLine {
        let (mut code, mut open_quote) = (String::new(), None);
        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            match (open_quote, character) {
                (None | Some('"'), '\\') => _ = characters.next(),
                (Some(quote), _) if quote == character => open_quote = None,
                (Some(_), _) => {}
                (None, '"' | '\'') => open_quote = Some(character),
                (None, '#') if code.ends_with([' ', '\t']) => {
                    return ShellLine { code, has_comment: true };
                }
                (None, _) => {
                    code.push(character);
                    continue;
                }
            }
            code.push('_');
        }
        ShellLine { code, has_comment: false }
    }

    pub fn is_in_background(&self) -> bool {
        let code = self.code.trim_end();
        code.ends_with('&') && !code.ends_with("&&")
    }

    /// Whether all that it does is to change its own shell, as `cd` or `module load` does.
    pub fn only_sets_up(&self) -> bool {
        if self.code.contains([';', '&', '|', '>', '`', '(']) {
            return false;
        }
        let words = self.code.split_whitespace().skip_while(|word| word.contains('='));
        match words.collect::<Vec<_>>()[..] {
            [] | ["cd" | "export" | "set" | "unset" | "ulimit" | "module" | "ml", ..] => true,
            ["conda" | "mamba" | "micromamba" | "source", "activate", ..] => true,
            ["source" | ".", script] => script.ends_with("/activate"),
            _ => false,
        }
    }

    /// The program of each of its commands.
    pub fn programs(&self) -> impl Iterator<Item = &str> {
        let commands = self.code.split([';', '&', '|', '(']);
        commands.filter_map(|command| command.split_whitespace().find(|word| !word.contains('=')))
    }

    /// The files that it empties with `>`.
    pub fn overwritten(&self) -> impl Iterator<Item = &str> {
        let parts = self.code.split(">>").flat_map(|part| part.split('>').skip(1));
        let files = parts.filter_map(|part| part.split_whitespace().next());
        files.filter(|file| !file.starts_with(['&', '(']) && !file.starts_with("/dev/"))
    }
}

/// The words of a line that bash would only split and run: one without special characters, whose
/// program is a file that the kernel can start.
pub fn plain_words<'a>(env: &Env, line: &'a str) -> Option<Vec<&'a str>> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " \t_-+.,/:=@".contains(c);
    let words: Vec<&str> = line.split_ascii_whitespace().collect();
    let name = *words.first()?;
    let is_bashs_own = name.contains('=')
        || BUILT_IN.split(' ').any(|known| known == name)
        || env.has(&format!("BASH_FUNC_{name}%%"))
        || env.has("BASH_ENV");
    // gpurun refuses to go in front of a launcher, but a task may well run one.
    if is_bashs_own || starts_ranks(&file_name(name.as_ref())) || !line.chars().all(is_plain) {
        return None;
    }
    let mut start = [0; 4];
    File::open(env.find_program(name)?).ok()?.read_exact(&mut start).ok()?;
    (start.starts_with(b"#!") || start == *b"\x7fELF").then_some(words)
}
