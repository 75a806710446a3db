//! What a job's records add up to.

use std::collections::BTreeMap;

use super::{Measured, Record};
use crate::protocol::PlacedGpu;
use crate::sys::IdSet;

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
        let failed: Vec<(usize, &String)> =
            self.records.iter().filter_map(|r| Some((r.rank, r.outcome.as_ref().err()?))).collect();
        // The details differ from rank to rank; what comes before them is the kind of failure.
        let same_kind = |a: &(usize, &String), b: &(usize, &String)| {
            a.1.split(':').next() == b.1.split(':').next()
        };
        let line = |alike: &[(usize, &String)]| {
            let ranks: Vec<usize> = alike.iter().map(|(rank, _)| *rank).collect();
            format!(
                "{}: rank {}, {}: {}",
                self.host,
                IdSet::from_iter(ranks),
                self.label(),
                alike[0].1
            )
        };
        failed.chunk_by(same_kind).map(line).collect()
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
            .filter(|&(own, usual)| own > usual * SLOW && own > usual + KERNEL_NOISE_MS)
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
