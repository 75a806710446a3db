//! What the command and its observers tell each other.
//!
//! The task is an argument, and the end of standard input means "stop now". Messages go to standard
//! output in short pieces, since srun mixes longer lines of different nodes.

use std::collections::HashMap;
use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::search::RankNumber;
use super::target::WatchTarget;
use crate::fault::Fault;
use crate::options::Settings;
use crate::sample::recording::Recording;
use crate::sys::process::ProcessId;

/// An observer's role.
pub const OBSERVER: &str = "observer";

const MARK: &str = "GPURUN-WATCH ";
/// At up to 4 bytes each, this many stay below srun's 1024.
const PIECE_CHARACTERS: usize = 220;

#[derive(Serialize, Deserialize)]
pub struct ObserverTask {
    pub target: WatchTarget,
    pub time: Duration,
    pub settings: Settings,
    /// The settings leave this out when they travel.
    pub shim_from: Option<OsString>,
    /// The command, which may be among what is watched.
    pub asker: ProcessId,
    /// Whether the observer has started itself again with the shim's libraries.
    pub is_repaired: bool,
}

/// One node's recording. Its ranks are numbered from 0, in the order in which they were found.
#[derive(Serialize, Deserialize)]
pub struct NodeRecording {
    pub recording: Recording,
    /// What its launcher calls each of those ranks, in the same order.
    pub numbers: Vec<Option<RankNumber>>,
}

#[derive(Serialize, Deserialize)]
pub enum ObserverNews {
    /// It has begun, with this many ranks.
    Begun(usize),
    /// The recording so far. A job that is killed takes its observers with it.
    Recorded(Box<NodeRecording>),
    Failed(Fault),
}

impl ObserverNews {
    pub fn lines(&self, node: &str) -> serde_json::Result<String> {
        let characters: Vec<char> = serde_json::to_string(self)?.chars().collect();
        let node = node.replace(char::is_whitespace, "_");
        let line = |piece: &[char]| format!("{MARK}{node} {}\n", String::from_iter(piece));
        Ok(characters.chunks(PIECE_CHARACTERS).chain([&[][..]]).map(line).collect())
    }
}

/// Puts the pieces together again. An empty one ends a message.
#[derive(Default)]
pub struct NewsReader(HashMap<String, String>);

impl NewsReader {
    /// The node and the message that this line completes, if any.
    pub fn read(&mut self, line: &str) -> Option<(String, ObserverNews)> {
        let (node, piece) = line.split_once(MARK)?.1.split_once(' ')?;
        if !piece.is_empty() {
            self.0.entry(node.to_owned()).or_default().push_str(piece);
            return None;
        }
        let (node, text) = self.0.remove_entry(node)?;
        Some((node, serde_json::from_str(&text).ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_messages_of_two_nodes_survive_being_mixed_and_labelled() {
        let texts = ["\u{1f600} ".repeat(900), format!("{MARK}n1 ").repeat(110)];
        let lines = [0, 1].map(|i| {
            ObserverNews::Failed(Fault::failed(&texts[i])).lines(&format!("n{i}")).unwrap()
        });
        let mut mixed: Vec<_> = lines.iter().flat_map(|text| text.lines().enumerate()).collect();
        mixed.sort_by_key(|&(place, _)| place);
        assert!(mixed.iter().all(|(_, line)| line.len() < 1000));
        let mut reader = NewsReader::default();
        let mut read: Vec<_> =
            mixed.iter().filter_map(|(_, line)| reader.read(&format!("7: {line}"))).collect();
        read.sort_by(|a, b| a.0.cmp(&b.0));
        let message = |(_, news)| {
            if let ObserverNews::Failed(fault) = news { fault.message } else { String::new() }
        };
        assert_eq!(Vec::from_iter(read.into_iter().map(message)), texts);
    }
}
