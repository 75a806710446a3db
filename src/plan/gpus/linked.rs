//! How well sets of GPUs are connected.

use std::cmp::Reverse;

use crate::node::{Device, GpuIndex, Link, Node};

/// The strength of the link between any two GPUs.
pub struct LinkTable {
    count: usize,
    strengths: Vec<u32>,
}

/// The links within a set of GPUs, added up.
#[derive(Clone, Copy, Default)]
pub struct LinkSum {
    /// Those that are NVLink or the like.
    pub fabric: i64,
    /// Those that go over PCIe.
    pub pcie: i64,
}

impl LinkTable {
    pub fn of(node: &Node) -> LinkTable {
        let count = node.gpus.len();
        let mut strengths = vec![0; count * count];
        for a in 0..count {
            for b in 0..a {
                // AMD calls the link inside a card XGMI too.
                let strength =
                    if node.gpus[b].pci.is_some() && node.gpus[b].is_continued_by(&node.gpus[a]) {
                        Link::Same.strength()
                    } else {
                        node.links.strength(Device::Gpu(GpuIndex(a)), Device::Gpu(GpuIndex(b)))
                    };
                (strengths[a * count + b], strengths[b * count + a]) = (strength, strength);
            }
        }
        LinkTable { count, strengths }
    }

    /// A GPU's link to each GPU.
    fn row(&self, gpu: usize) -> &[u32] {
        &self.strengths[gpu * self.count..][..self.count]
    }

    /// Whether any two of these GPUs are linked better than any other two.
    pub fn tells_apart(&self, gpus: &[usize]) -> bool {
        let mut pairs = (0..gpus.len())
            .flat_map(|i| gpus[..i].iter().map(move |&other| self.row(gpus[i])[other]));
        pairs.next().is_some_and(|first| pairs.any(|other| other != first))
    }

    /// The links from one GPU to some others.
    pub fn to_set(&self, gpu: usize, set: &[GpuIndex]) -> LinkSum {
        let (mut sum, row) = (LinkSum::default(), self.row(gpu));
        for other in set {
            let part =
                if row[other.0] > Link::Pix.strength() { &mut sum.fabric } else { &mut sum.pcie };
            *part += i64::from(row[other.0]);
        }
        sum
    }

    pub fn within(&self, set: &[GpuIndex]) -> LinkSum {
        let sums = (0..set.len()).map(|i| self.to_set(set[i].0, &set[..i]));
        sums.fold(LinkSum::default(), |a, b| LinkSum {
            fabric: a.fabric + b.fabric,
            pcie: a.pcie + b.pcie,
        })
    }

    /// Adds to `set`, until it has `size` members, the candidate that is best connected to its
    /// first `core` members; the lowest of equals.
    pub fn grow(&self, set: &mut Vec<usize>, mut candidates: Vec<usize>, size: usize, core: usize) {
        let mut attraction = vec![0; self.count];
        let mut counted = 0;
        while set.len() < size && !candidates.is_empty() {
            for &member in &set[counted..set.len().min(core)] {
                attraction.iter_mut().zip(self.row(member)).for_each(|(sum, link)| *sum += link);
                counted += 1;
            }
            let best = (0..candidates.len()).min_by_key(|&i| Reverse(attraction[candidates[i]]));
            set.extend(best.map(|i| candidates.remove(i)));
        }
    }

    /// Divides units, given as a GPU and a number, into sets of `each` different GPUs, connected ones together.
    pub fn bundle(&self, mut left: Vec<(usize, usize)>, each: usize) -> Vec<Vec<GpuIndex>> {
        let mut waiting = left.iter().map(|(_, units)| units).sum::<usize>() / each;
        let mut sets = Vec::new();
        while waiting > 0 {
            left.retain(|&(_, units)| units > 0);
            // A GPU with a unit for every waiting rank cannot be put off.
            let gpus = |is_due: bool| {
                left.iter()
                    .filter(|&&(_, units)| (units == waiting) == is_due)
                    .map(|&(gpu, _)| gpu)
                    .collect()
            };
            let mut set: Vec<usize> = gpus(true);
            self.grow(&mut set, gpus(false), each, each);
            set.sort_unstable();
            let is_member = |gpu: usize| set.binary_search(&gpu).is_ok();
            let limits = left
                .iter()
                .map(|&(gpu, units)| if is_member(gpu) { units } else { waiting - units });
            let times = limits.min().unwrap_or(waiting);
            left.iter_mut()
                .filter(|(gpu, _)| is_member(*gpu))
                .for_each(|(_, units)| *units -= times);
            sets.extend(std::iter::repeat_n(set.into_iter().map(GpuIndex).collect(), times));
            waiting -= times;
        }
        sets
    }
}

impl LinkSum {
    pub fn total(self) -> i64 {
        self.fabric + self.pcie
    }
}
