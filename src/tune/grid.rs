//! The combinations that a sweep tries.

use crate::fault::Fault;
use crate::gpu::stack;
use crate::node::Vendor;
use crate::options::parse::choice;
use crate::options::{MpsChoice, Needs, spec_of};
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
