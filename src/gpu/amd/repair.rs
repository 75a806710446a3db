//! Masks that AMD's runtime would read otherwise than they were meant.

use super::mask::{second_layer, through_first, visible};
use crate::gpu::DeviceView;
use crate::gpu::mask::{CUDA, HIP, Mask, MaskRepair, ROCR};
use crate::sys::command::quote;

/// The mask that was meant, if that is another.
pub fn repair(view: DeviceView, mask: &Mask) -> Option<MaskRepair> {
    if mask.others.programs_own.is_some() {
        return None;
    }
    let inside_job = || {
        // The second layer is still the one that the outer gpurun wrote.
        let outer = |name| Some(mask.others.outer.as_ref()?.get(name)?.as_str());
        if outer(HIP)? != second_layer(mask)?.1 {
            return None;
        }
        lost_first_layer(mask, outer(ROCR)).or_else(|| overruled_choice(view, mask))
    };
    repeated_layer(view, mask).or_else(inside_job)
}

/// Slurm gives every vendor's variable the same value unless `gres.conf` names the vendor, and job
/// scripts copy one to the other. Both mean the GPUs of the first layer.
fn repeated_layer(view: DeviceView, mask: &Mask) -> Option<MaskRepair> {
    let (name, value) = second_layer(mask)?;
    if mask.get(ROCR) != Some(value) {
        return None;
    }
    let (meant, shown) = (through_first(view, mask).len(), visible(view, mask).len());
    if shown == meant {
        return None;
    }
    let mut repaired = mask.clone();
    repaired.set(HIP, None);
    repaired.set(CUDA, None);
    let harm = match shown {
        0 => "no GPU".into(),
        _ => format!("only {shown} of {meant} GPUs"),
    };
    let fix = match name {
        CUDA => format!("unset {CUDA}, or ask for Flags=amd_gpu_env in Slurm's gres.conf"),
        _ if mask.get(CUDA).is_some() => format!("unset {HIP} {CUDA}"),
        _ => format!("unset {HIP}"),
    };
    Some(MaskRepair {
        mask: repaired,
        trouble: format!("{name} repeats {ROCR}={}, which leaves HIP {harm}", quote(value)),
        fix,
    })
}

/// Without the first layer, the second counts the whole node and leads to other jobs' GPUs.
fn lost_first_layer(mask: &Mask, written: Option<&str>) -> Option<MaskRepair> {
    let (value, (name, second)) = (written?, second_layer(mask)?);
    if mask.get(ROCR).is_some() {
        return None;
    }
    let mut repaired = mask.clone();
    repaired.set(ROCR, Some(value));
    Some(MaskRepair {
        mask: repaired,
        trouble: format!(
            "{ROCR} was unset inside a job, so {name}={} now counts all of the node's GPUs",
            quote(second)
        ),
        fix: format!("give the outer gpurun --unset {ROCR} instead"),
    })
}

/// A script that was written for CUDA chooses among its job's GPUs, and HIP's variable outranks that.
fn overruled_choice(view: DeviceView, mask: &Mask) -> Option<MaskRepair> {
    let (value, _) = mask.get(CUDA).zip(mask.get(HIP))?;
    let mut repaired = mask.clone();
    repaired.set(HIP, None);
    (visible(view, &repaired) != visible(view, mask)).then(|| MaskRepair {
        mask: repaired,
        trouble: format!("HIP ignores {CUDA}={} beside the {HIP} of an outer gpurun", quote(value)),
        fix: format!("set {HIP} to the same"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::test_node::{AMD_GPUS, TestNode, indices, masks_of};

    #[test]
    fn only_a_copy_that_loses_gpus_is_repaired() {
        let node = TestNode::new(AMD_GPUS);
        let repaired = |variables| {
            let repair = repair(node.view(), &masks_of(variables))?;
            Some(visible(node.view(), &repair.mask))
        };
        assert_eq!(repaired("ROCR_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=1"), Some(indices(&[2])));
        assert_eq!(
            repaired("ROCR_VISIBLE_DEVICES=0,3 HIP_VISIBLE_DEVICES=0,3"),
            Some(indices(&[3, 1]))
        );
        assert_eq!(repaired("ROCR_VISIBLE_DEVICES=1,0 HIP_VISIBLE_DEVICES=1,0"), None);
        assert_eq!(repaired("ROCR_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=-1"), None);
    }

    #[test]
    fn a_change_inside_a_job_stays_within_its_gpus() {
        let node = TestNode::new(AMD_GPUS);
        let outer = "ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=0,1 CUDA_VISIBLE_DEVICES=0,1";
        let repaired = |name, value| {
            let mut mask = masks_of(outer);
            let written = outer.split(' ').filter_map(|word| word.split_once('='));
            mask.others.outer =
                Some(written.map(|(name, value)| (name.into(), value.into())).collect());
            mask.set(name, value);
            Some(visible(node.view(), &repair(node.view(), &mask)?.mask))
        };
        assert_eq!(repaired(ROCR, None), Some(indices(&[0, 1])));
        assert_eq!(repaired(CUDA, Some("1")), Some(indices(&[1])));
        assert_eq!(repaired(HIP, Some("1")), None);
        assert_eq!(repaired(CUDA, None), None);
    }
}
