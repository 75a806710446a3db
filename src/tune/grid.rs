//! The combinations that a sweep tries.

use crate::fault::Fault;
use crate::gpu::stack;
use crate::node::Vendor;
use crate::options::parse::choice;
use crate::options::{MpsChoice, Needs, OptionSpec, check_value, spec_of};
use crate::runs::{Axis, Flag, combination, count_combinations};

const MAX_SETTINGS: usize = 1000;

/// One combination.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// Its value on each axis; `None` where that has no meaning for it.
    pub values: Vec<Option<String>>,
    pub on_cpu: bool,
    /// All its options, those that every setting has included.
    pub flags: Vec<Flag>,
}

impl Setting {
    /// With `hidden`, it is the setting that runs on the CPU, without that vendor's GPUs.
    fn of(axes: &[Axis], fixed: &[Flag], values: Vec<&String>, hidden: Option<Vendor>) -> Setting {
        let on_cpu = hidden.is_some();
        let varied: Vec<Flag> =
            axes.iter().zip(&values).map(|(axis, value)| axis.flag(value)).collect();
        let is_off = |text: &String| choice(text.as_ref()) == Ok(MpsChoice::Off);
        let turns_mps_off =
            |flag: &Flag| flag.name == "mps" && flag.value.as_ref().is_some_and(is_off);
        let no_mps = on_cpu || varied.iter().any(turns_mps_off);
        let applies = |flag: &Flag| match spec_of(&flag.name).map(|spec| spec.needs) {
            Some(Needs::Mps) => !no_mps,
            Some(Needs::Gpu) => !on_cpu,
            Some(Needs::Nothing) | None => true,
        };
        let values = varied
            .iter()
            .zip(values)
            .map(|(flag, value)| applies(flag).then(|| value.clone()))
            .collect();
        let mut flags: Vec<Flag> =
            fixed.iter().chain(&varied).filter(|flag| applies(flag)).cloned().collect();
        if let Some(vendor) = hidden {
            let empty_mask = format!("{}={}", vendor.mask_variable(), stack(vendor).empty_mask());
            flags.extend([
                Flag::new("set", Some(&empty_mask)),
                Flag::new("cpu-fallback", None),
                Flag::new("mps", Some("off")),
            ]);
        }
        Setting { values, on_cpu, flags }
    }
}

/// The axis for an option that was given a list or a range; `None` for a single value.
pub fn option_axis(spec: &OptionSpec, list: &str) -> Result<Option<Axis>, Fault> {
    let (mut values, mut has_range) = (Vec::new(), false);
    for item in list.split(',').map(str::trim) {
        match range_ends(item) {
            Some((first, last)) if spec.choices.is_none() => {
                values.extend(range(spec, item, first, last)?.map(|number| number.to_string()));
                has_range = true;
            }
            _ => values.push(item.to_owned()),
        }
        if has_range && values.len() > MAX_SETTINGS {
            return Err(Fault::usage(format!(
                "--{} {list} has more values than the limit of {MAX_SETTINGS}; list fewer, such as 1,2,4,8",
                spec.name
            )));
        }
    }
    Ok((has_range || values.len() > 1).then(|| Axis::new(spec.name, false, &values.join(","))))
}

/// The two numbers of `1-4`, or of `10-50%`.
fn range_ends(item: &str) -> Option<(&str, &str)> {
    let is_number = |end: &str| {
        let digits = end.trim_end_matches('%');
        !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
    };
    item.split_once('-').filter(|(first, last)| is_number(first) && is_number(last))
}

/// The numbers of a range, but only one more than a sweep may have.
fn range(
    spec: &OptionSpec,
    item: &str,
    first: &str,
    last: &str,
) -> Result<impl Iterator<Item = usize>, Fault> {
    let refuse = |fix: String| Fault::usage(format!("--{} {item}: {fix}", spec.name));
    let number = |end: &str| {
        check_value(spec.name, end.as_ref())
            .map_err(|error| refuse(format!("the range cannot have {end}; {error}")))?;
        end.trim_end_matches('%').parse::<usize>().map_err(|error| refuse(error.to_string()))
    };
    let numbers = number(first)?..=number(last)?;
    if numbers.is_empty() {
        return Err(refuse(format!("a range starts with its lower end; write {last}-{first}")));
    }
    Ok(numbers.take(MAX_SETTINGS + 1))
}

/// Every combination of the axes' values; with `with_cpu`, also one without a GPU, which has the
/// most ranks and otherwise the first values.
pub fn settings(
    axes: &[Axis],
    fixed: &[Flag],
    with_cpu: Option<Vendor>,
) -> Result<Vec<Setting>, Fault> {
    let count = count_combinations(axes);
    if count > MAX_SETTINGS {
        return Err(Fault::usage(format!(
            "{count} combinations are more than the limit of {MAX_SETTINGS}; try fewer values"
        )));
    }
    let mut settings: Vec<Setting> = Vec::new();
    for number in 0..count {
        let setting = Setting::of(axes, fixed, combination(axes, number), None);
        if !settings.contains(&setting) {
            settings.push(setting);
        }
    }
    if with_cpu.is_some() {
        let values = axes.iter().map(|axis| {
            let counts_ranks =
                !axis.is_variable && spec_of(&axis.name).is_some_and(|spec| spec.counts_ranks);
            match axis.values.iter().max_by_key(|value| value.parse().unwrap_or(usize::MAX)) {
                Some(most) if counts_ranks => most,
                _ => &axis.values[0],
            }
        });
        settings.push(Setting::of(axes, fixed, values.collect(), with_cpu));
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_numbers_may_hold_ranges() {
        let values = |name, list| match option_axis(spec_of(name).unwrap(), list) {
            Ok(axis) => axis.map_or("single".into(), |axis| axis.values.join(" ")),
            Err(fault) => fault.message,
        };
        assert_eq!(values("ntasks", "1-4, 8,3,auto"), "1 2 3 4 8 auto");
        assert_eq!(values("ntasks", "2-2"), "2");
        assert_eq!(values("ntasks", "2"), "single");
        assert_eq!(values("gpus-per-rank", "0-2"), "0 1 2");
        assert_eq!(values("mps-threads", "49-50%"), "49 50");
        assert_eq!(values("expose", "local-rank"), "single");
        assert_eq!(values("ntasks", "1-1000").split(' ').count(), 1000);
        for (list, words) in [
            ("4-1", "--ntasks 4-1: a range starts with its lower end; write 1-4"),
            ("8,0-3", "--ntasks 0-3: the range cannot have 0; give a whole number from 1"),
            ("1-16000000", "limit of 1000"),
            ("1-99999999999999999999999", "cannot have 99999999999999999999999"),
        ] {
            assert!(values("ntasks", list).contains(words), "{}", values("ntasks", list));
        }
    }

    #[test]
    fn limits_of_mps_are_tried_only_with_it() {
        let axes = [
            Axis::new("ranks-per-gpu", false, "2,10,2"),
            Axis::new("mps", false, "on,off"),
            Axis::new("mps-threads", false, "50,auto"),
        ];
        let all =
            settings(&axes, &[Flag::new("gpu-mem", Some("1G"))], Some(Vendor::Nvidia)).unwrap();
        let words = |i: usize| all[i].flags.iter().map(Flag::word).collect::<Vec<_>>().join(" ");
        assert_eq!(all.len(), 7);
        assert_eq!(words(1), "--gpu-mem=1G --ranks-per-gpu=2 --mps=on --mps-threads=auto");
        assert_eq!(words(2), "--gpu-mem=1G --ranks-per-gpu=2 --mps=off");
        assert_eq!(
            words(6),
            "--ranks-per-gpu=10 --set=CUDA_VISIBLE_DEVICES= --cpu-fallback --mps=off"
        );
    }
}
