//! The GPUs that CUDA shows a process, which an MPS daemon and MIG have a say in too.

use super::mask::through_mask;
use crate::gpu::inventory::MpsCaveat;
use crate::gpu::mask::{self, Mask};
use crate::gpu::nvidia::mps::{NO_MPS, PIPE_VARIABLE};
use crate::gpu::nvidia::shim::Shim;
use crate::gpu::view::DeviceView;
use crate::node::{GpuIndex, Uuid};
use crate::sys::IdSet;
use crate::units::listed;

/// What only NVIDIA's GPUs have. For another vendor the answer is always that there is none.
impl<'a> DeviceView<'a> {
    /// The repair that the driver needs.
    pub fn shim(self) -> Option<&'a Shim> {
        self.inventory()?.shim.as_ref()
    }

    /// What the user should know about an MPS daemon that is running already.
    pub fn mps_caveat(self) -> Option<&'a MpsCaveat> {
        self.inventory()?.mps_caveat.as_ref()
    }

    /// Whether the device numbers are a guess, which a scan for a launch would settle.
    pub fn has_guessed_ordinals(self) -> bool {
        matches!(self.mps_caveat(), Some(MpsCaveat::Unasked(_)))
    }

    /// Why the process must be kept from the MPS daemon that its CUDA would join.
    pub fn unusable_daemon(self) -> Option<&'a str> {
        match self.mps_caveat()? {
            MpsCaveat::Unusable(why) => Some(why),
            MpsCaveat::Unasked(_) => None,
        }
    }

    /// The GPUs that the process can open, and that a running MPS daemon keeps from its CUDA.
    pub fn unserved(self) -> Vec<GpuIndex> {
        if self.inventory().is_none_or(|inventory| inventory.served.is_none()) {
            return Vec::new();
        }
        let served = visible(self, &Mask::default());
        self.openable().into_iter().filter(|gpu| !served.contains(gpu)).collect()
    }

    /// Which GPUs a running MPS daemon serves, if that is not all of them.
    pub fn served_part(self) -> Option<String> {
        if self.unserved().is_empty() {
            return None;
        }
        let served: IdSet = visible(self, &Mask::default()).iter().map(|gpu| gpu.0).collect();
        Some(format!("the running MPS daemon serves only {}", listed("GPU", &served)))
    }

    /// The same, with what it means for a mask.
    pub fn served_part_in_mask(self) -> Option<String> {
        Some(format!("{}, and CUDA_VISIBLE_DEVICES counts those from 0", self.served_part()?))
    }
}

/// The GPUs that CUDA would show under a mask, by ordinal.
pub fn visible(view: DeviceView, mask: &Mask) -> Vec<GpuIndex> {
    // Only a variable keeps CUDA from that daemon.
    if mask.is_fixed && view.unusable_daemon().is_some() {
        return Vec::new();
    }
    let order = in_cuda_order(view, mask.pci_order);
    let visible = through_mask(view.node, &order, mask.value.as_deref());
    // Unless the mask is rewritten, CUDA gives a process the first MIG slice and nothing else.
    match visible.iter().find(|&&gpu| view.node.gpu(gpu).slice.is_some()) {
        Some(&slice) if mask.is_fixed => vec![slice],
        _ => visible,
    }
}

/// The GPUs that CUDA would show without a mask.
fn in_cuda_order(view: DeviceView, pci_order: bool) -> Vec<GpuIndex> {
    let mut gpus = view.openable();
    let Some(inventory) = view.inventory() else { return gpus };
    let place_in = |uuids: &[Uuid], gpu: GpuIndex| {
        let own = view.node.gpu(gpu).uuid.as_ref()?;
        uuids.iter().position(|uuid| own.same_device(uuid))
    };
    if let Some(served) = &inventory.served {
        gpus.retain(|&gpu| place_in(served, gpu).is_some());
        gpus.sort_by_key(|&gpu| place_in(served, gpu));
    } else if !pci_order && let Some(fastest_first) = &inventory.fastest_first {
        gpus.sort_by_key(|&gpu| place_in(fastest_first, gpu).unwrap_or(usize::MAX));
    }
    gpus
}

/// Why CUDA shows none of the GPUs that can be opened.
pub fn why_hidden(view: DeviceView, mask: &Mask) -> String {
    let value = mask.value.as_deref().unwrap_or_default();
    match (view.unusable_daemon(), view.served_part_in_mask()) {
        (Some(why), _) if mask.is_fixed => format!(
            "{why}; start the program with the gpurun command, or set {PIPE_VARIABLE}={NO_MPS}"
        ),
        (_, Some(part)) => format!("{part}; correct or unset CUDA_VISIBLE_DEVICES='{value}'"),
        _ => mask::hides_all(mask::CUDA, value, view.openable().len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Suspicion;
    use crate::gpu::error::NoGpu;
    use crate::gpu::nvidia::DriverError;
    use crate::gpu::test_node::{THREE_GPUS, TWO_SLICES, TestNode, indices, mask_of, uuids};

    fn why(node: &TestNode, mask: &Mask) -> String {
        node.view().why_no_gpu(mask).unwrap().message
    }

    #[test]
    fn numbers_count_the_gpus_that_a_cgroup_leaves() {
        let mut node = TestNode::new(THREE_GPUS);
        node.inventory().gpus.remove(0);
        assert_eq!(node.view().visible(&Mask::default()), indices(&[1, 2]));
        assert_eq!(node.view().visible(&mask_of("1")), indices(&[2]));
        assert!(node.view().why_no_gpu(&mask_of("1")).is_none());
        assert_eq!(
            why(&node, &mask_of("2")),
            "CUDA_VISIBLE_DEVICES='2' hides all 2 GPUs, which are numbered from 0 here; unset or correct it"
        );
        node.inventory().gpus.remove(0);
        assert_eq!(
            why(&node, &mask_of("2")),
            "CUDA_VISIBLE_DEVICES='2' hides the only GPU, which is number 0 here; unset or correct it"
        );
    }

    #[test]
    fn numbers_count_the_fastest_first_unless_the_pci_order_is_set() {
        let mut node = TestNode::new(THREE_GPUS);
        node.inventory().fastest_first = Some(uuids(&["GPU-cc", "GPU-aa", "GPU-bb"]));
        assert_eq!(node.view().visible(&mask_of("0,1")), indices(&[2, 0]));
        assert_eq!(
            node.view().visible(&Mask { pci_order: true, ..mask_of("0,1") }),
            indices(&[0, 1])
        );
    }

    #[test]
    fn a_running_program_sees_only_its_first_slice() {
        let node = TestNode::new(TWO_SLICES);
        assert_eq!(node.view().visible(&mask_of("0")), indices(&[0, 1]));
        assert_eq!(node.view().visible(&Mask { is_fixed: true, ..mask_of("0") }), indices(&[0]));
    }

    #[test]
    fn numbers_count_within_a_running_daemons_gpus() {
        let mut node = TestNode::new(THREE_GPUS);
        node.inventory().served = Some(uuids(&["GPU-cc", "GPU-bb"]));
        assert_eq!(node.view().visible(&mask_of("0")), indices(&[2]));
        assert_eq!(
            why(&node, &mask_of("2")),
            "the running MPS daemon serves only GPUs 1-2, and CUDA_VISIBLE_DEVICES counts those from 0; \
             correct or unset CUDA_VISIBLE_DEVICES='2'"
        );
    }

    #[test]
    fn an_unusable_daemon_hides_the_gpus_only_from_a_running_program() {
        let mut node = TestNode::new(THREE_GPUS);
        node.inventory().mps_caveat = Some(MpsCaveat::Unusable("it is Ann's".into()));
        assert_eq!(node.view().visible(&Mask::default()), indices(&[0, 1, 2]));
        assert_eq!(
            why(&node, &Mask { is_fixed: true, ..Mask::default() }),
            "it is Ann's; start the program with the gpurun command, or set CUDA_MPS_PIPE_DIRECTORY=/dev/null"
        );
    }

    #[test]
    fn a_drivers_error_without_a_fix_points_to_the_doctor() {
        let node = TestNode::failing(DriverError::NoDevice);
        let NoGpu { message, suspicion } = node.view().why_no_gpu(&Mask::default()).unwrap();
        assert_eq!(message, "the NVIDIA driver shows no GPU; gpurun doctor says more");
        assert!(matches!(suspicion, Some(Suspicion::NotGranted(_))));
        assert_eq!(
            why(&TestNode::failing(DriverError::Truncated("/x".into())), &Mask::default()),
            "the file /x is cut short; ask an administrator to install the driver's packages again"
        );
    }
}
