//! What every command's result has in common.
//!
//! The JSON is a promise to scripts: a field keeps its name, its type and its place, and one that
//! is unknown is `null`. The order of a struct's fields is their order in the JSON.

use serde::Serialize;

/// The version of the JSON documents, and the first field of each.
pub const FORMAT: u32 = 1;

/// A command's result, which can be shown as text or as JSON.
pub trait Document: Serialize {
    /// Whether its JSON is one line even on standard output, because several ranks may print one.
    const IS_ONE_LINE: bool = false;

    /// The result for people.
    fn text(&self) -> String;

    /// The same, for standard error, beside a program's output.
    fn text_aside(&self) -> String {
        self.text()
    }

    /// Warnings that are in the JSON, and that follow the text on standard error.
    fn warnings(&self) -> &[String] {
        &[]
    }
}

/// A value as indented JSON, with a line break at its end.
pub fn indented_json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("every key is a string") + "\n"
}

/// A value as one line of JSON, with its line break.
pub fn json_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every key is a string") + "\n"
}
