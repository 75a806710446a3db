//! Tests against messages that a release has sent, which are in `tests/fixtures/protocol`.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::rendezvous::{Ticket, socket_stem};
use super::{RankPlacement, RankRequest, ViewRequest};
use crate::fault::Fault;
use crate::site::Identity;

/// Checks that we can read a message, and that we would send all of its fields with the same values.
#[track_caller]
fn assert_understood<T: Serialize + DeserializeOwned>(sample: &str) {
    let message: T = serde_json::from_str(sample).unwrap();
    let ours = serde_json::to_value(message).unwrap();
    assert!(holds(&ours, &serde_json::from_str(sample).unwrap()), "{ours:#}");
}

fn holds(ours: &Value, theirs: &Value) -> bool {
    match theirs.as_object() {
        Some(fields) => {
            fields.iter().all(|(name, value)| ours.get(name).is_some_and(|own| holds(own, value)))
        }
        None => ours == theirs,
    }
}

#[test]
fn a_releases_messages_are_read_and_written_alike() {
    assert_understood::<RankRequest>(include_str!("../../tests/fixtures/protocol/request.json"));
    assert_understood::<Ticket>(include_str!("../../tests/fixtures/protocol/ticket.json"));
    assert_understood::<Result<RankPlacement, Fault>>(include_str!(
        "../../tests/fixtures/protocol/answer.json"
    ));
    assert_understood::<ViewRequest>(r#"{"ReadGpus": {"need_order": true}}"#);
}

#[test]
fn ranks_look_for_each_other_under_the_name_that_a_release_uses() {
    let identity = Identity { launch: "Pals/a".into(), local_size: 2, ..Identity::alone() };
    let expected = format!("gpurun-0.1.0/{}/c0d1cf23e2f930c4/plan", crate::sys::uid());
    assert_eq!(socket_stem(&identity, "plan"), expected);
}
