//! The GPUs that the driver lists: their modes, their health, and the mask that hides them.

use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note, Warning};
use crate::gpu::diagnosis::{Machine, health, mask_finding};
use crate::gpu::{DeviceView, Mask};
use crate::node::{ComputeMode, Gpu};
use crate::sys::IdSet;
use crate::units::{counted, listed};

pub fn examine(view: DeviceView, own_mask: &Mask, machine: &Machine) -> Vec<Finding> {
    let mut findings = Vec::from_iter(mask(view, own_mask));
    findings.push(summary(view, machine));
    findings.extend(modes(view));
    findings.extend(health(view));
    findings
}

fn mask(view: DeviceView, own_mask: &Mask) -> Option<Finding> {
    let (name, visible) = (crate::gpu::mask::CUDA, view.visible(own_mask).len());
    mask_finding(view, name, own_mask.value.as_ref()?, view.openable().len(), visible)
}

fn summary(view: DeviceView, machine: &Machine) -> Finding {
    let gpus = counted(view.node.gpus.len(), "GPU");
    let driver = machine.driver.as_deref().unwrap_or("unknown");
    let cuda = machine.cuda.map_or("unknown".into(), |version| version.to_string());
    Note.of("gpus", format!("{gpus}, driver {driver}, CUDA {cuda}"))
}

fn modes(view: DeviceView) -> Vec<Finding> {
    let node = view.node;
    let those = |test: &dyn Fn(&Gpu) -> bool| {
        let matching = node.gpu_indices().filter(|&gpu| test(node.gpu(gpu)));
        Some(matching.map(|gpu| gpu.0).collect::<IdSet>()).filter(|set| !set.is_empty())
    };
    let mut findings = Vec::new();
    if let Some(set) = those(&|gpu| gpu.mode == ComputeMode::Prohibited) {
        let severity = if set.len() == node.gpus.len() { Fault } else { Warning };
        let title = sentence(&set, "admits no process", "admit no process");
        let finding =
            severity.of("compute-prohibited", title).seen("the compute mode is Prohibited");
        findings.push(finding.fix("ask an administrator for: nvidia-smi -c DEFAULT"));
    }
    if let Some(set) = those(&|gpu| gpu.mode == ComputeMode::Exclusive) {
        let title =
            sentence(&set, "admits one process at a time", "each admit one process at a time");
        let finding =
            Warning.of("compute-exclusive", title).seen("the compute mode is Exclusive_Process");
        findings.push(finding.fix("gpurun --mps ...  # for several ranks per GPU"));
    }
    if let Some(set) = those(&|gpu| view.health(gpu).persistent == Some(false)) {
        let title =
            sentence(&set, "is", "are") + " initialised again for each job, which takes seconds";
        let finding = Warning.of("persistence-off", title).seen("persistence mode is off");
        findings.push(
            finding.fix("ask an administrator for: systemctl enable --now nvidia-persistenced"),
        );
    }
    if let Some(set) = those(&|gpu| gpu.slice.is_some()) {
        let title = sentence(&set, "is a MIG slice", "are MIG slices")
            + "; only its UUID names a slice, and a process can use one";
        let finding = Note.of("mig", title).seen("MIG mode is on");
        findings.push(finding.fix("gpurun PROGRAM  # sets the UUID"));
    }
    findings
}

/// `GPU 3 is`, `GPUs 0-7 are`.
fn sentence(gpus: &IdSet, of_one: &str, of_several: &str) -> String {
    format!("{} {}", listed("GPU", gpus), if gpus.len() == 1 { of_one } else { of_several })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Health;
    use crate::gpu::test_node::{THREE_GPUS, TWO_SLICES, TestNode, mask_of};

    fn titles(node: &TestNode) -> Vec<String> {
        let findings = examine(node.view(), &Mask::default(), &Machine::default());
        findings
            .iter()
            .map(|finding| format!("{:?}: {}", finding.severity, finding.title))
            .collect()
    }

    #[test]
    fn each_mode_names_its_gpus() {
        let mut node = TestNode::new(THREE_GPUS);
        node.node.gpus[0].mode = ComputeMode::Prohibited;
        node.node.gpus[1].mode = ComputeMode::Exclusive;
        node.node.gpus[2].mode = ComputeMode::Exclusive;
        let health = Health { lanes: Some((8, 16)), ecc_errors: Some(0), persistent: Some(false) };
        let key = node.node.gpus[2].key().unwrap();
        node.inventory().health = vec![(key, health)];
        assert_eq!(
            titles(&node),
            [
                "Note: 3 GPUs, driver unknown, CUDA unknown",
                "Warning: GPU 0 admits no process",
                "Warning: GPUs 1-2 each admit one process at a time",
                "Warning: GPU 2 is initialised again for each job, which takes seconds",
                "Warning: GPU 2 is in poor health",
            ]
        );
        node.node.gpus.iter_mut().for_each(|gpu| gpu.mode = ComputeMode::Prohibited);
        assert_eq!(titles(&node)[1], "Fault: GPUs 0-2 admit no process");
        assert_eq!(
            titles(&TestNode::new(TWO_SLICES))[1],
            "Note: GPUs 0-1 are MIG slices; only its UUID names a slice, and a process can use one"
        );
    }

    #[test]
    fn a_mask_is_a_finding_only_if_an_entry_is_lost() {
        let node = TestNode::new(THREE_GPUS);
        let finding = |value| mask(node.view(), &mask_of(value));
        assert!(finding("2,0").is_none());
        assert_eq!(finding("0,7,1").unwrap().id, "mask-cut-short");
        assert_eq!(
            finding("3").unwrap().to_string(),
            "CUDA_VISIBLE_DEVICES hides every GPU (it is 3, and this process can open GPUs 0-2); unset CUDA_VISIBLE_DEVICES"
        );
    }
}
