//! The values of `{gpurun:NAME}` for one rank.

use std::ffi::{OsStr, OsString};

use super::variables::own_values;
use crate::options::variables::{
    PLACEMENT_NAMES, RANK_NAMES, SetVariable, is_built_in, placeholders, substitute,
};
use crate::protocol::RankPlacement;
use crate::site::Identity;
use crate::sys::host_name;

/// What a rank's placeholders stand for, as far as that is known yet.
pub struct Placeholders {
    /// gpurun's own values, and then the user's, which win.
    values: Vec<SetVariable>,
    /// The variables of `--set`, filled in.
    pub variables: Vec<SetVariable>,
    /// The names of those that are left out because they need the placement.
    pub waiting: Vec<String>,
    /// The names that a `--set` uses before they have a value.
    too_early: Vec<String>,
}

impl Placeholders {
    /// Those that are known from the start, so that they can steer the placement.
    pub fn before_placement(identity: &Identity, set: &[SetVariable]) -> Placeholders {
        Placeholders::new(rank_values(identity), set)
    }

    /// All of them. What the placement does not have, such as a NIC, is empty.
    #[cold]
    pub fn of(identity: &Identity, placement: &RankPlacement, set: &[SetVariable]) -> Placeholders {
        let mut values = rank_values(identity);
        let known = own_values(identity, placement);
        for name in PLACEMENT_NAMES.into_iter().filter(|&name| name != "mask") {
            let variable = format!("GPURUN_{}", name.to_ascii_uppercase());
            let value = known.iter().find(|(known, _)| *known == variable);
            let value = value.and_then(|(_, value)| value.clone()).unwrap_or_default();
            values.push(SetVariable { name: name.into(), value });
        }
        values
            .push(SetVariable { name: "mask".into(), value: placement.exposure.own_mask().into() });
        Placeholders::new(values, set)
    }

    /// A `--set` with placeholders can use every `--set` without any, and those before it.
    fn new(values: Vec<SetVariable>, set: &[SetVariable]) -> Placeholders {
        let is_last =
            |place: usize| set[place + 1..].iter().all(|later| later.name != set[place].name);
        let mut in_force: Vec<&SetVariable> =
            (0..set.len()).filter(|&place| is_last(place)).map(|place| &set[place]).collect();
        in_force.sort_by_key(|variable| !placeholders(variable.value.as_ref()).is_empty());

        let mut filled = Placeholders {
            values,
            variables: Vec::new(),
            waiting: Vec::new(),
            too_early: Vec::new(),
        };
        for SetVariable { name, value } in in_force {
            let needed = placeholders(value.as_ref());
            let unknown = needed.iter().filter(|name| !filled.is_known(name));
            filled.too_early.extend(unknown.cloned().collect::<Vec<_>>());
            if needed.iter().any(|name| filled.is_waiting(name)) {
                filled.waiting.push(name.clone());
                continue;
            }
            let value = filled.fill(value.as_ref()).to_string_lossy().into_owned();
            let variable = SetVariable { name: name.clone(), value };
            filled.values.push(variable.clone());
            filled.variables.push(variable);
        }
        filled
    }

    fn value(&self, name: &str) -> Option<&str> {
        self.values.iter().rfind(|known| known.name == name).map(|known| known.value.as_str())
    }

    fn is_waiting(&self, name: &str) -> bool {
        self.waiting.iter().any(|waiting| waiting == name)
            || (is_built_in(name) && self.value(name).is_none())
    }

    fn is_known(&self, name: &str) -> bool {
        self.value(name).is_some() || self.is_waiting(name)
    }

    /// A word with its placeholders replaced. An unknown one stays as it is.
    pub fn fill(&self, word: &OsStr) -> OsString {
        substitute(word, &self.values)
    }

    /// A warning for each of `names` that will never have a value.
    pub fn about_unknown(&self, names: &[String]) -> Vec<String> {
        let known = [&RANK_NAMES[..], &PLACEMENT_NAMES].concat().join(", ");
        let warning = |name: &String| {
            let fix = if !self.is_known(name) {
                format!("the names are {known}, and those of --set")
            } else if self.too_early.contains(name) {
                format!("--set {name} must come before the --set that uses it")
            } else {
                return None;
            };
            Some(format!(
                "{{gpurun:{name}}} has no value, so it stays as it is in every rank; {fix}"
            ))
        };
        names.iter().filter_map(warning).collect()
    }

    /// A warning for each of `names` that is empty because gpurun does not know its value.
    pub fn about_empty(&self, names: &[String], placement: &RankPlacement) -> Vec<String> {
        let is_missing = |name: &&String| {
            let is_meant = ((name.starts_with("gpu") || *name == "mask")
                && placement.gpus.is_empty())
                || self.variables.iter().any(|variable| variable.name == **name);
            self.value(name) == Some("") && !is_meant
        };
        let warning = |name: &String| {
            format!("{{gpurun:{name}}} is empty, because that is not known here; see gpurun topo")
        };
        names.iter().filter(is_missing).map(warning).collect()
    }
}

fn rank_values(identity: &Identity) -> Vec<SetVariable> {
    let values = [identity.rank.to_string(), identity.local_rank.to_string(), host_name()];
    let named = RANK_NAMES.into_iter().zip(values);
    named.map(|(name, value)| SetVariable { name: name.into(), value }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(assignments: &[&str]) -> Vec<SetVariable> {
        assignments.iter().map(|text| text.parse().unwrap()).collect()
    }

    fn rank_five() -> Identity {
        Identity { rank: 5, local_rank: 1, ..Identity::alone() }
    }

    #[test]
    fn a_variable_waits_for_the_placement_only_if_it_needs_that() {
        let given = set(&["A={gpurun:B}-{gpurun:rank}", "C={gpurun:cpus}", "D={gpurun:C}!", "B=1"]);
        let early = Placeholders::before_placement(&rank_five(), &given);
        assert_eq!(early.variables, set(&["B=1", "A=1-5"]));
        assert_eq!(early.waiting, ["C", "D"]);
        let placement = RankPlacement { cpus: "2-3".parse().unwrap(), ..RankPlacement::default() };
        let all = Placeholders::of(&rank_five(), &placement, &given);
        assert_eq!(all.variables, set(&["B=1", "A=1-5", "C=2-3", "D=2-3!"]));
    }

    #[test]
    fn the_users_value_wins_and_the_last_of_a_name_counts() {
        let given =
            set(&["gpu={gpurun:cpus}", "gpu=a100", "rank=r{gpurun:rank}", "X={gpurun:gpu}"]);
        let early = Placeholders::before_placement(&rank_five(), &given);
        assert_eq!(
            early.fill("{gpurun:X} {gpurun:rank} {gpurun:local_rank}".as_ref()),
            "a100 r5 1"
        );
    }
}
