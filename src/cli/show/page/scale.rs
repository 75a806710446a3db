//! Round ticks and human units for the axes of charts.

use crate::units::{Mib, percent};

/// What a stored figure is in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quantity {
    Percent,
    /// From 0 to 1. It is shown in percent.
    Share,
    Mebibytes,
    Watts,
    Megahertz,
    MegabytesPerSecond,
    /// Cores, threads or workers.
    Count,
}

/// An axis from zero.
pub struct Scale {
    /// The stored value at its end.
    pub top: f64,
    pub ticks: Vec<Tick>,
}

pub struct Tick {
    /// How far along the axis it is, from 0 to 1.
    pub at: f64,
    pub label: String,
}

/// The unit to show, and how many of the stored unit make one of it.
struct ShownUnit {
    size: f64,
    suffix: &'static str,
}

impl Quantity {
    fn unit_for(self, value: f64) -> ShownUnit {
        let (size, suffix) = match self {
            Quantity::Percent => (1.0, "%"),
            Quantity::Share => (0.01, "%"),
            Quantity::Mebibytes if value >= 1024.0 => (1024.0, " GiB"),
            Quantity::Mebibytes => (1.0, " MiB"),
            Quantity::Watts => (1.0, " W"),
            Quantity::Megahertz => (1.0, " MHz"),
            Quantity::MegabytesPerSecond if value >= 1000.0 => (1000.0, " GB/s"),
            Quantity::MegabytesPerSecond => (1.0, " MB/s"),
            Quantity::Count => (1.0, ""),
        };
        ShownUnit { size, suffix }
    }

    /// One value, as in a legend: `3%`, `1.4 GiB`, `31.5 GB/s`.
    pub fn show(self, value: f64) -> String {
        let ShownUnit { size, suffix } = self.unit_for(value);
        match self {
            Quantity::Percent => percent(value / 100.0),
            Quantity::Share => percent(value),
            Quantity::Mebibytes => Mib(value as u64).to_string(),
            Quantity::Count if value < 1.0 => format!("{}", (value * 100.0).round() / 100.0),
            _ if value / size >= 100.0 => format!("{:.0}{suffix}", value / size),
            _ => format!("{}{suffix}", (value / size * 10.0).round() / 10.0),
        }
    }
}

impl Scale {
    /// An axis that reaches `highest`, and ends on a round value.
    pub fn of(quantity: Quantity, highest: f64) -> Scale {
        let ShownUnit { size, suffix } = quantity.unit_for(highest);
        // A share of 1.004 is a matter of timing, and no reason for a tick at 150%.
        let reach = (highest / size * 0.98).clamp(0.5, 1e12);
        let step = round_step(reach / 4.0);
        let count = (reach / step).ceil();
        let tick = |i: u32| Tick {
            at: f64::from(i) / count,
            label: format!("{}{suffix}", (f64::from(i) * step * 100.0).round() / 100.0),
        };
        Scale { top: count * step * size, ticks: (0..=count as u32).map(tick).collect() }
    }

    /// An axis that ends with a run of `seconds`, and has ticks at round times within it.
    pub fn of_time(seconds: f64) -> Scale {
        const MOST_STEPS: f64 = 5.5;
        const UNITS: [(f64, &str, &[f64]); 4] = [
            (1.0, "s", &[0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 15.0, 30.0]),
            (60.0, "min", &[1.0, 2.0, 5.0, 10.0, 15.0, 30.0]),
            (3600.0, "h", &[1.0, 2.0, 3.0, 6.0, 12.0]),
            (86_400.0, "d", &[1.0, 2.0, 5.0]),
        ];
        let top = seconds.clamp(0.1, 1e12);
        let steps = UNITS
            .iter()
            .flat_map(|&(size, name, steps)| steps.iter().map(move |&step| (size, name, step)));
        let (size, name, step) = steps
            .into_iter()
            .find(|(size, _, step)| top <= size * step * MOST_STEPS)
            .unwrap_or((86_400.0, "d", round_step(top / 86_400.0 / MOST_STEPS)));
        let tick = |i: u32| {
            let value = (f64::from(i) * step * 10.0).round() / 10.0;
            let label = if i == 0 { "0".into() } else { format!("{value} {name}") };
            Tick { at: value * size / top, label }
        };
        Scale { top, ticks: (0..=(top / size / step) as u32).map(tick).collect() }
    }
}

/// The first of 0.1, 0.2, 0.25, 0.5, 1, 2, 5, 10, 20, 25... that is at least `least`.
fn round_step(least: f64) -> f64 {
    let powers = std::iter::successors(Some(1.0), |power: &f64| Some(power * 10.0));
    let steps = powers.flat_map(|power| [1.0, 2.0, 2.5, 5.0].map(|step| step * power / 10.0));
    steps.filter(|&step| step != 2.5).find(|&step| step >= least).unwrap_or(least)
}

/// `25 Dec 2026, 09:51 UTC`; `None` for a time that no clock shows.
pub fn date(seconds_since_1970: f64) -> Option<String> {
    const MONTHS: [&str; 12] =
        ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    let time = seconds_since_1970 as _;
    // SAFETY: zeros are a valid `tm`, and both pointers are to live values.
    let parts = unsafe {
        let mut parts: libc::tm = std::mem::zeroed();
        libc::gmtime_r(&time, &mut parts).as_ref().copied()?
    };
    let (month, year) = (MONTHS.get(parts.tm_mon as usize)?, i64::from(parts.tm_year) + 1900);
    Some(format!("{} {month} {year}, {:02}:{:02} UTC", parts.tm_mday, parts.tm_hour, parts.tm_min))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: Scale) -> String {
        scale.ticks.iter().map(|tick| tick.label.as_str()).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn ticks_are_round_and_in_human_units() {
        for (quantity, highest, expected) in [
            (Quantity::Mebibytes, 81920.0, "0 GiB, 20 GiB, 40 GiB, 60 GiB, 80 GiB"),
            (Quantity::Mebibytes, 19.0, "0 MiB, 5 MiB, 10 MiB, 15 MiB, 20 MiB"),
            (Quantity::MegabytesPerSecond, 31504.0, "0 GB/s, 10 GB/s, 20 GB/s, 30 GB/s, 40 GB/s"),
            (Quantity::Share, 1.01, "0%, 25%, 50%, 75%, 100%"),
            (Quantity::Megahertz, 1410.0, "0 MHz, 500 MHz, 1000 MHz, 1500 MHz"),
            (Quantity::Count, 2.0, "0, 0.5, 1, 1.5, 2"),
        ] {
            assert_eq!(labels(Scale::of(quantity, highest)), expected);
        }
    }

    #[test]
    fn times_are_round_at_any_length() {
        for (seconds, expected) in [
            (4.02, "0, 1 s, 2 s, 3 s, 4 s"),
            (1234.0, "0, 5 min, 10 min, 15 min, 20 min"),
            (86_000.0, "0, 6 h, 12 h, 18 h"),
            (2.6e6, "0, 10 d, 20 d, 30 d"),
        ] {
            assert_eq!(labels(Scale::of_time(seconds)), expected);
        }
        assert!([0.0, -1.0, 1e300].iter().all(|&odd| Scale::of_time(odd).ticks.len() < 8));
    }

    #[test]
    fn dates_are_in_utc() {
        assert_eq!(date(1_798_192_267.2).unwrap(), "25 Dec 2026, 09:51 UTC");
        assert_eq!(date(1e300), None);
    }
}
