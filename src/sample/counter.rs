//! How much a sum over a rank's processes has grown, such as their CPU time.
//!
//! When a child ends, its count leaves the sum, and comes back once its parent has waited for it.
//! That must not be taken for new work: it may be the count of days.

/// No more losses than this are remembered. Those of children that nobody waits for never return.
const MAX_LOSSES: usize = 64;

#[derive(Default)]
pub struct SummedCounter {
    /// What each process had at the last look.
    parts: Vec<(u32, f64)>,
    /// The counts of processes that have gone, the largest first.
    losses: Vec<f64>,
}

impl SummedCounter {
    /// Takes each process's count by its pid, and returns the growth since the last call.
    pub fn advance(&mut self, mut parts: Vec<(u32, f64)>) -> f64 {
        parts.sort_by_key(|&(pid, _)| pid);
        let before = std::mem::replace(&mut self.parts, parts);
        let count_in = |parts: &[(u32, f64)], pid| {
            parts.binary_search_by_key(&pid, |&(pid, _)| pid).ok().map(|place| parts[place].1)
        };
        let gone = before.iter().filter(|&&(pid, _)| count_in(&self.parts, pid).is_none());
        self.losses.extend(gone.map(|&(_, count)| count));
        self.losses.sort_by(|a, b| b.total_cmp(a));

        let grown =
            |&(pid, count): &(u32, f64)| (count - count_in(&before, pid).unwrap_or(0.0)).max(0.0);
        let mut growth: f64 = self.parts.iter().map(grown).sum();
        self.losses.retain(|&loss| {
            // Clock ticks are rounded in the child and in its parent.
            let has_returned = growth >= loss * 0.99;
            if has_returned {
                growth = (growth - loss).max(0.0);
            }
            !has_returned
        });
        self.losses.truncate(MAX_LOSSES);
        growth
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_childs_count_is_not_new_work_whenever_its_parent_waits_for_it() {
        let mut counter = SummedCounter::default();
        counter.advance(vec![(1, 10.0), (2, 90_000.0), (3, 50_000.0)]);
        assert_eq!(counter.advance(vec![(1, 11.0), (2, 90_001.0), (3, 50_000.0)]), 2.0);
        // Both end. The parent waits for one at once, and for the other later.
        assert_eq!(counter.advance(vec![(1, 50_012.0)]), 1.0);
        assert_eq!(counter.advance(vec![(1, 50_013.0), (4, 0.5)]), 1.5);
        assert_eq!(counter.advance(vec![(1, 140_015.0), (4, 0.5)]), 1.0);
    }
}
