//! What a job's records add up to.

use std::collections::BTreeMap;

use super::{Measured, Record};
use crate::protocol::PlacedGpu;
use crate::sys::IdSet;
use crate::units::listed;

/// A GPU is called slow when its peers are this many times faster.
const SLOW: f64 = 3.0;
/// A smaller difference in the kernel's time is the noise of launching it.
const KERNEL_NOISE_MS: f64 = 0.05;

/// The records of one GPU, or of one node's ranks that have none.
pub struct Tested<'a> {
    /// The node.
    pub host: &'a str,
    /// The GPU.
    pub gpu: Option<&'a PlacedGpu>,
    /// Its ranks' records.
    pub records: Vec<&'a Record>,
    /// The best of each figure, which is the one least disturbed by other work.
    pub best: Option<Measured>,
}

/// The verdict on a job.
pub struct Review<'a> {
    /// By node and index.
    pub gpus: Vec<Tested<'a>>,
    /// Tests that failed, so that the program must not start.
    pub failures: Vec<String>,
    /// Signs of trouble in GPUs that computed correctly.
    pub flags: Vec<String>,
}

impl Tested<'_> {
    fn label(&self) -> String {
        self.gpu.map_or("no GPU".into(), |gpu| format!("GPU {}", gpu.index))
    }

    fn failures(&self) -> Vec<String> {
        let failed: Vec<&Record> =
            self.records.iter().copied().filter(|record| record.outcome.is_err()).collect();
        let line = |alike: &[&Record]| {
            let ranks: IdSet = alike.iter().map(|record| record.rank).collect();
            let message = alike[0].outcome.as_ref().err()?;
            Some(format!("{}: {}, {}: {message}", self.host, listed("rank", &ranks), self.label()))
        };
        failed.chunk_by(|a, b| a.fails_like(b)).filter_map(line).collect()
    }

    fn flags(&self, all: &[Tested]) -> Vec<String> {
        let Some(gpu) = self.gpu else { return Vec::new() };
        let mut flags = gpu.health.complaints();
        let peers = all.iter().filter(|other| {
            !std::ptr::eq(*other, self) && other.gpu.is_some_and(|other| other.name == gpu.name)
        });
        let peers: Vec<Measured> = peers.filter_map(|peer| peer.best).collect();
        let median = |figure: fn(&Measured) -> f64| {
            let mut values: Vec<f64> = peers.iter().map(figure).collect();
            values.sort_by(f64::total_cmp);
            Some((figure(self.best.as_ref()?), *values.get(values.len() / 2)?))
        };
        if let Some((own, usual)) = median(|m| m.kernel_ms)
            && own > usual * SLOW
            && own > usual + KERNEL_NOISE_MS
        {
            flags.push(format!(
                "is far slower than its peers: the kernel took {own:.3} ms against {usual:.3}"
            ));
        }
        let copies = [median(|m| m.to_device_gbs), median(|m| m.to_host_gbs)];
        if let Some((own, usual)) =
            copies.into_iter().flatten().find(|&(own, usual)| own * SLOW < usual)
        {
            flags.push(format!(
                "copies far slower than its peers: {own:.1} GB/s against {usual:.1}"
            ));
        }
        flags.into_iter().map(|flag| format!("{}: {} {flag}", self.host, self.label())).collect()
    }
}

/// Groups records by GPU, and judges them.
pub fn review(records: &[Record]) -> Review<'_> {
    let mut groups: BTreeMap<_, Vec<&Record>> = BTreeMap::new();
    for record in records {
        groups
            .entry((record.host.as_str(), record.gpu.as_ref().map(|gpu| gpu.index)))
            .or_default()
            .push(record);
    }
    let better = |a: Measured, b: Measured| Measured {
        kernel_ms: a.kernel_ms.min(b.kernel_ms),
        to_device_gbs: a.to_device_gbs.max(b.to_device_gbs),
        to_host_gbs: a.to_host_gbs.max(b.to_host_gbs),
    };
    let mut gpus = Vec::new();
    for ((host, _), mut records) in groups {
        records.sort_by_key(|record| record.rank);
        let best = records.iter().filter_map(|record| record.outcome.clone().ok()).reduce(better);
        gpus.push(Tested { host, gpu: records[0].gpu.as_ref(), records, best });
    }
    Review {
        failures: gpus.iter().flat_map(Tested::failures).collect(),
        flags: gpus.iter().flat_map(|gpu| gpu.flags(&gpus)).collect(),
        gpus,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::SelfTestError;

    #[test]
    fn ranks_that_fail_in_the_same_way_share_a_line() {
        let wrong =
            |index| SelfTestError::WrongValues { count: 1, total: 8, index, found: 0, expected: 1 };
        let errors = [wrong(3), wrong(5), SelfTestError::NotMpsClient];
        let record = |(rank, error)| Record {
            host: "n1".into(),
            ..Record::new(rank, &IdSet::default(), None, Err(error))
        };
        let records: Vec<Record> = errors.into_iter().enumerate().map(record).collect();
        assert_eq!(
            review(&records).failures,
            [
                "n1: ranks 0-1, no GPU: wrong values: 1 of 8; value 3 is 0x00000000, not 0x00000001",
                "n1: rank 2, no GPU: CUDA did not join the MPS daemon",
            ]
        );
    }

    #[test]
    fn the_first_releases_records_are_read() {
        let record = |rank| {
            let text = format!(
                r#"{{"host":"n1","rank":{rank},"cpus":"0","gpu":null,"outcome":{{"Err":"it hung"}}}}"#
            );
            serde_json::from_str(&text).unwrap()
        };
        assert_eq!(review(&[0, 1].map(record)).failures, ["n1: ranks 0-1, no GPU: it hung"]);
    }
}
