//! Keeping the sampler's work within a share of one core.

use std::time::{Duration, Instant};

use super::series::Span;

/// The shortest time between two looks at the ranks or the GPUs.
pub const TICK: Duration = Duration::from_millis(250);

/// The CPU time that some work may take beyond its share, in a whole run. Without it, one turn
/// of 10 ms would be followed by a rest of 3 s, and a short run would hardly be seen.
const ALLOWANCE: Duration = Duration::from_millis(25);

pub fn cpu_time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one timespec.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Spaces out the turns of some work, so that it takes no more than a share of one core.
pub struct Pace {
    share: f64,
    /// What is left of [`ALLOWANCE`].
    allowance: Duration,
    start: Instant,
    /// When the last turn began, and when the next may.
    last: Duration,
    due: Duration,
}

impl Pace {
    pub fn new(share: f64, start: Instant) -> Pace {
        Pace { share, allowance: ALLOWANCE, start, last: Duration::ZERO, due: Duration::ZERO }
    }

    pub fn time_left(&self) -> Duration {
        self.due.saturating_sub(self.start.elapsed())
    }

    /// Does one turn, which is given the time since the last. The next is at least `gap` away.
    pub fn turn<T>(&mut self, gap: Duration, work: impl FnOnce(Span) -> T) -> T {
        let (now, before) = (self.start.elapsed(), cpu_time(libc::CLOCK_THREAD_CPUTIME_ID));
        let result = work(Span { from: self.last.as_secs_f64(), to: now.as_secs_f64() });
        let cost = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID).saturating_sub(before);
        // The first turn finds things out that later ones remember, so it says little of their cost.
        let rest = if self.last.is_zero() { gap } else { self.rest_after(cost, gap) };
        (self.last, self.due) = (now, now + rest);
        result
    }

    fn rest_after(&mut self, cost: Duration, gap: Duration) -> Duration {
        let excess = cost.saturating_sub(gap.mul_f64(self.share));
        let allowed = excess.min(self.allowance);
        self.allowance -= allowed;
        gap + (excess - allowed).div_f64(self.share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_costly_turn_causes_no_long_rest_but_many_do() {
        let mut pace = Pace::new(0.004, Instant::now());
        let mut rest_after = |cost_ms| {
            pace.rest_after(Duration::from_millis(cost_ms), Duration::from_millis(250)).as_millis()
        };
        assert_eq!([21, 1, 0].map(&mut rest_after), [250, 250, 250]);
        assert_eq!([21, 21, 1].map(&mut rest_after), [4000, 5250, 250]);
    }
}
