//! Which recordings are of one run. A job's id does not tell, since a job may be requeued or make
//! several runs. Time does not tell either, since a node's clock may be wrong by years.
//!
//! So the recordings that start with one rank are put in order, and matched with those of another.

use super::saved::RecordingHead;

/// How far apart the nodes of one run may seem, with the end that a killed sampler has not saved.
pub const SLACK: f64 = 35.0;

/// The one of `others` that is of the run of `own`. They all start with one rank, and `peers` are
/// all that start with the same rank as `own`, which is among them.
pub fn partner<'a>(
    own: &RecordingHead,
    peers: &[RecordingHead],
    others: &'a [RecordingHead],
) -> Option<&'a RecordingHead> {
    let (mut peers, mut others) = (candidates(own, peers), candidates(own, others));
    // The components of one run have different commands, but another run's command is not one.
    if others.iter().any(|other| other.command == own.command) {
        peers.retain(|peer| peer.command == own.command);
        others.retain(|other| other.command == own.command);
    } else {
        others.retain(|other| peers.iter().all(|peer| peer.command != other.command));
    }
    // A clock that is wrong still puts its own node's runs in the right order.
    let has_one_clock = |heads: &[&RecordingHead]| heads.iter().all(|it| it.host == heads[0].host);
    if has_one_clock(&peers)
        && has_one_clock(&others)
        && let Some(other) = by_order(own, &peers, &others)
    {
        return Some(other);
    }
    if let Some(other) = by_time(own, &peers, &others) {
        return Some(other);
    }
    let peers_left = unmatched(&peers, &others);
    by_order(own, &peers_left, &unmatched(&others, &peers))
}

/// Those that nothing but time or order tells from the run of `own`, the earliest first.
fn candidates<'a>(own: &RecordingHead, heads: &'a [RecordingHead]) -> Vec<&'a RecordingHead> {
    let fits = |head: &&RecordingHead| {
        let launches = own.launch.as_ref().zip(head.launch.as_ref());
        (&own.job_id, own.ranks) == (&head.job_id, head.ranks)
            && launches.is_none_or(|(a, b)| a == b)
    };
    let mut found: Vec<&RecordingHead> = heads.iter().filter(fits).collect();
    found.sort_by(|a, b| a.started.total_cmp(&b.started));
    found
}

/// The n-th goes with the n-th, if there are as many of each and they name the same run.
fn by_order<'a>(
    own: &RecordingHead,
    peers: &[&RecordingHead],
    others: &[&'a RecordingHead],
) -> Option<&'a RecordingHead> {
    if peers.len() != others.len() {
        return None;
    }
    let other = others[peers.iter().position(|peer| peer.path == own.path)?];
    let has_same_launch = own.launch.is_some() && other.launch.is_some();
    let is_step = own.job_id.as_ref().is_some_and(|id| id.contains('.'));
    let has_same_job = is_step || (own.job_id.is_some() && own.command == other.command);
    (has_same_launch || (has_same_job && own.host != other.host)).then_some(other)
}

/// The one that ran at the same time as `own`, unless it is nearer to another of the `peers`.
fn by_time<'a>(
    own: &RecordingHead,
    peers: &[&RecordingHead],
    others: &[&'a RecordingHead],
) -> Option<&'a RecordingHead> {
    let other = nearest(own, others)?;
    (nearest(other, peers)?.path == own.path).then_some(other)
}

fn nearest<'a>(to: &RecordingHead, heads: &[&'a RecordingHead]) -> Option<&'a RecordingHead> {
    let gap = |head: &RecordingHead| (head.started - to.started).abs();
    let together = heads.iter().copied().filter(|head| head.overlaps(to, SLACK));
    together.min_by(|a, b| gap(a).total_cmp(&gap(b)))
}

/// Those of `heads` that time matches with none of `others`.
fn unmatched<'a>(heads: &[&'a RecordingHead], others: &[&RecordingHead]) -> Vec<&'a RecordingHead> {
    heads.iter().copied().filter(|head| by_time(head, heads, others).is_none()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: f64 = 3.2e7;

    /// A recording of 10 s in step 7.0, named by its host and start.
    fn head(host: &str, started: f64) -> RecordingHead {
        RecordingHead {
            path: format!("{host}@{started}").into(),
            job_id: Some("7.0".into()),
            ranks: 2,
            host: host.into(),
            started,
            seconds: 10.0,
            ..RecordingHead::default()
        }
    }

    /// The start of each peer's partner.
    fn partners(peers: &[RecordingHead], others: &[RecordingHead]) -> Vec<Option<f64>> {
        peers.iter().map(|own| Some(partner(own, peers, others)?.started)).collect()
    }

    #[test]
    fn runs_with_one_id_stay_apart_however_wrong_a_clock_is() {
        for error in [0.0, 100.0, -100.0, 300.0, -7200.0, YEAR, -50.0 * YEAR] {
            let peers = [head("a", 0.0), head("a", 100.0), head("a", 200.0)];
            let others = [200.0, 0.0, 100.0].map(|start| head("b", start + error));
            assert_eq!(partners(&peers, &others), [0.0, 100.0, 200.0].map(|it| Some(it + error)));
        }
    }

    #[test]
    fn a_job_that_is_requeued_to_a_node_with_a_wrong_clock_keeps_both_its_runs() {
        let peers = [head("a", 0.0), head("a", 900.0)];
        let others = [head("b", 1.0), head("c", -YEAR)];
        assert_eq!(partners(&peers, &others), [Some(1.0), Some(-YEAR)]);
    }

    #[test]
    fn a_run_that_lacks_a_node_borrows_none() {
        for later in [12.0, 3600.0] {
            let peers = [head("a", 0.0), head("a", later)];
            assert_eq!(partners(&peers, &[head("b", 0.5)]), [Some(0.5), None]);
        }
    }

    #[test]
    fn runs_at_the_same_time_are_told_apart_by_launch_or_by_command() {
        let launch = |host, started, name: &str| RecordingHead {
            launch: Some(name.into()),
            ..head(host, started)
        };
        let peers = [launch("a", 0.0, "x"), launch("a", 0.1, "y")];
        let others = [launch("b", 0.0, "y"), launch("b", 0.1, "x")];
        assert_eq!(partners(&peers, &others), [Some(0.1), Some(0.0)]);

        let running =
            |host, started, command| RecordingHead { command, job_id: None, ..head(host, started) };
        let peers = [running("a", 0.0, 1), running("a", 0.1, 2)];
        assert_eq!(partners(&peers, &[running("b", 0.0, 2)]), [None, Some(0.0)]);
    }

    #[test]
    fn without_a_name_for_the_run_only_time_can_tell() {
        let nameless = |host, started| RecordingHead { job_id: None, ..head(host, started) };
        assert_eq!(partners(&[nameless("a", 0.0)], &[nameless("b", 5.0)]), [Some(5.0)]);
        assert_eq!(partners(&[nameless("a", 0.0)], &[nameless("b", 3600.0)]), [None]);
    }
}
