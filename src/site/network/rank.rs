//! What each library's rule is given, and what it answers.

use super::settings::NetworkSettings;
use crate::node::Nic;

/// A rank that has been given adapters.
pub struct NicRank<'a> {
    pub local_rank: usize,
    pub settings: &'a NetworkSettings,
    /// Its adapters, the main one first.
    pub nics: Vec<&'a Nic>,
    /// Whether it has a GPU, and that is the one which its runtime starts on.
    pub has_device_zero: bool,
}

/// A variable to set.
#[derive(Clone, Debug, PartialEq)]
pub struct NicVariable {
    pub name: &'static str,
    pub value: String,
}

/// Why a library is left to choose for itself, as a sentence for the user.
#[derive(Clone, Debug, PartialEq)]
pub struct LeftAlone(pub String);
