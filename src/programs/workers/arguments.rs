//! A launcher's own options, read as Python's argparse reads them.

use std::ops::Range;

/// One option.
pub struct LauncherOption<'a> {
    /// Its name with its dashes, and with `-` for each `_`.
    name: String,
    pub value: &'a str,
    /// Its words among the arguments.
    pub words: Range<usize>,
}

/// The arguments of a launcher, up to the script that it is to start.
pub struct LauncherArguments<'a> {
    options: Vec<LauncherOption<'a>>,
    /// The first word that is no option and no value.
    pub script: Option<&'a str>,
}

impl LauncherOption<'_> {
    /// Whether it is one of `names`, which are separated by spaces, or a long one cut short.
    fn is(&self, names: &str) -> bool {
        names.split_whitespace().any(|name| name.starts_with(&self.name))
    }
}

impl<'a> LauncherArguments<'a> {
    /// `switches` are the options that take no value, separated by spaces.
    pub fn read(words: &'a [String], switches: &str) -> LauncherArguments<'a> {
        let mut options = Vec::new();
        let mut next = 0;
        while let Some(word) = words.get(next).filter(|word| word.starts_with('-')) {
            let start = next;
            next += 1;
            if word == "--" {
                break;
            }
            let (name, attached) = match (word.split_once('='), word.split_at_checked(2)) {
                (Some((name, value)), _) => (name, Some(value)),
                (_, Some((name, value))) if name != "--" && !value.is_empty() => {
                    (name, Some(value))
                }
                _ => (word.as_str(), None),
            };
            let (name, value) = (name.replace('_', "-"), attached.unwrap_or_default());
            let mut option = LauncherOption { name, value, words: start..next };
            if attached.is_none()
                && !option.is(switches)
                && let Some(value) = words.get(next).filter(|value| !value.starts_with("--"))
            {
                next += 1;
                (option.value, option.words.end) = (value, next);
            }
            options.push(option);
        }
        LauncherArguments { options, script: words.get(next).map(String::as_str) }
    }

    /// Each use of the options `names`, which are separated by spaces.
    pub fn all(&self, names: &str) -> impl Iterator<Item = &LauncherOption<'a>> {
        self.options.iter().filter(move |option| option.is(names))
    }

    /// The value of the last of those.
    pub fn value(&self, names: &str) -> Option<&'a str> {
        self.all(names).last().map(|option| option.value)
    }

    /// Whether there is one of those.
    pub fn has(&self, names: &str) -> bool {
        self.value(names).is_some()
    }

    /// Whether a shell will put more options where the script seems to stand, as for `$OPTIONS`.
    pub fn are_incomplete(&self) -> bool {
        self.script.is_some_and(|script| script.starts_with('$') && !script.ends_with(".py"))
    }
}
