//! Which MIG slices CUDA can show to one process together.

use crate::gpu::nvidia::driver::branch;
use crate::node::{GpuIndex, Node};
use crate::plan::Plan;

/// From this driver on, a process sees one slice of each GPU instance. Before, it sees one in all.
const SEVERAL_SLICES: u32 = 570;

/// Why CUDA would hide some of the GPUs that a plan gives one rank.
pub fn hidden(node: &Node, driver: Option<&str>, plan: &Plan) -> Option<String> {
    let instance = |&gpu: &GpuIndex| {
        let slice = node.gpu(gpu).slice.as_ref()?;
        Some((&slice.parent, slice.instances.map(|(gpu_instance, _)| gpu_instance)))
    };
    let old_driver = driver.filter(|driver| branch(driver) < Some(SEVERAL_SLICES));
    for assignment in plan.assignments.iter().filter(|assignment| assignment.gpus.len() > 1) {
        let mut instances: Vec<_> = assignment.gpus.iter().filter_map(instance).collect();
        if let Some(driver) = old_driver
            && !instances.is_empty()
        {
            return Some(format!(
                "under driver {driver}, CUDA shows a process one MIG slice and no other GPU (drivers from {SEVERAL_SLICES} on show more)"
            ));
        }
        instances.sort();
        if instances.windows(2).any(|pair| pair[0] == pair[1] && pair[0].1.is_some()) {
            return Some("CUDA shows a process only one MIG slice of each GPU instance".into());
        }
    }
    None
}
