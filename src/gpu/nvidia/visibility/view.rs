//! The GPUs of a node as one process sees them. A device cgroup can show each rank others.

use super::mask::{self, Mask};
use crate::gpu::nvidia::driver::DriverError;
use crate::gpu::nvidia::mps::{NO_MPS, PIPE_VARIABLE};
use crate::gpu::nvidia::nvml::Health;
use crate::gpu::nvidia::scan::{GpuScan, Inventory, MpsCaveat};
use crate::gpu::nvidia::shim::Shim;
use crate::node::{Gpu, GpuIndex, Node, Uuid};
use crate::sys::IdSet;
use crate::units::listed;

/// A node, with what the driver showed one process of it.
#[derive(Clone, Copy)]
pub struct DeviceView<'a> {
    /// The node.
    pub node: &'a Node,
    /// What the driver showed. A saved node has none, and every process sees all of it.
    pub scan: Option<&'a GpuScan>,
}

/// Why a process sees no GPU at all.
pub struct NoGpu {
    /// The cause and the fix.
    pub message: String,
    /// The cause alone, where a scheduler may know more about it.
    pub suspicion: Option<Suspicion>,
}

/// Trouble that may be the doing of a scheduler or of a broken node, with the driver's words for it.
pub enum Suspicion {
    /// The driver runs, and shows this process nothing.
    NotGranted(String),
    /// The driver does not run.
    DriverDown(String),
}

impl<'a> DeviceView<'a> {
    /// Whether the node came from a file.
    pub fn is_saved(self) -> bool {
        self.scan.is_none()
    }

    /// What the driver listed.
    pub fn inventory(self) -> Option<&'a Inventory> {
        self.scan?.as_ref().ok()
    }

    /// Why it listed nothing.
    pub fn error(self) -> Option<&'a DriverError> {
        self.scan?.as_ref().err()
    }

    /// Whether the driver did not answer in time.
    pub fn is_hung(self) -> bool {
        matches!(self.error(), Some(DriverError::TimedOut(_)))
    }

    /// The driver's version.
    pub fn driver(self) -> Option<&'a str> {
        self.inventory()?.driver.as_deref()
    }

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

    /// Which GPUs a running MPS daemon serves, if that is not all of them.
    pub fn served_part(self) -> Option<String> {
        self.inventory()?.served.as_ref()?;
        let served: IdSet = self.visible(&Mask::default()).iter().map(|gpu| gpu.0).collect();
        if served.len() >= self.openable().len() {
            return None;
        }
        Some(format!(
            "the running MPS daemon serves only {}, and CUDA_VISIBLE_DEVICES counts those from 0",
            listed("GPU", &served)
        ))
    }

    /// A GPU's health; all unknown unless the scan was for a check.
    pub fn health(self, gpu: &Gpu) -> Health {
        let mut known = self.inventory().into_iter().flat_map(|inventory| &inventory.health);
        let found = known.find(|(board, _)| Some(board) == gpu.board());
        found.map(|(_, health)| *health).unwrap_or_default()
    }

    /// The GPUs that the process can open, in PCI order.
    pub fn openable(self) -> Vec<GpuIndex> {
        match self.scan {
            Some(Ok(inventory)) => inventory.indices_in(self.node),
            Some(Err(_)) => Vec::new(),
            None => self.node.gpu_indices().collect(),
        }
    }

    /// The GPUs that CUDA would show under a mask, by ordinal.
    pub fn visible(self, mask: &Mask) -> Vec<GpuIndex> {
        // Only a variable keeps CUDA from that daemon.
        if mask.is_fixed && self.unusable_daemon().is_some() {
            return Vec::new();
        }
        let order = self.in_cuda_order(mask.pci_order);
        let visible = mask::through_mask(self.node, &order, mask.value.as_deref());
        // Unless the mask is rewritten, CUDA gives a process the first MIG slice and nothing else.
        match visible.iter().find(|&&gpu| self.node.gpu(gpu).slice.is_some()) {
            Some(&slice) if mask.is_fixed => vec![slice],
            _ => visible,
        }
    }

    /// The GPUs that CUDA would show without a mask.
    fn in_cuda_order(self, pci_order: bool) -> Vec<GpuIndex> {
        let mut gpus = self.openable();
        let Some(inventory) = self.inventory() else { return gpus };
        let place_in = |uuids: &[Uuid], gpu: GpuIndex| {
            let own = self.node.gpu(gpu).uuid.as_ref()?;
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

    /// Why a process with this mask sees no GPU; `None` if it does see one.
    pub fn why_no_gpu(self, mask: &Mask) -> Option<NoGpu> {
        if !self.visible(mask).is_empty() {
            return None;
        }
        if let Some(error) = self.error() {
            return Some(NoGpu::from(error));
        }
        let openable = self.openable().len();
        let message = match (&mask.value, self.unusable_daemon(), self.served_part()) {
            (_, Some(why), _) if mask.is_fixed => format!(
                "{why}; start the program with the gpurun command, or set {PIPE_VARIABLE}={NO_MPS}"
            ),
            (Some(value), _, Some(part)) => {
                format!("{part}; correct or unset CUDA_VISIBLE_DEVICES='{value}'")
            }
            (Some(value), ..) if openable == 1 => format!(
                "CUDA_VISIBLE_DEVICES='{value}' hides the only GPU, which is number 0 here; unset or correct it"
            ),
            (Some(value), ..) if openable > 1 => format!(
                "CUDA_VISIBLE_DEVICES='{value}' hides all {openable} GPUs, which are numbered from 0 here; unset or correct it"
            ),
            _ => "the node file lists none; give a file that lists the GPUs".into(),
        };
        Some(NoGpu { message, suspicion: None })
    }
}

impl From<&DriverError> for NoGpu {
    fn from(error: &DriverError) -> NoGpu {
        let cause = error.to_string();
        let is_complete = error.fix().is_some() || matches!(error, DriverError::Other(_));
        NoGpu {
            message: if is_complete {
                cause.clone()
            } else {
                format!("{cause}; gpurun doctor says more")
            },
            suspicion: match error {
                DriverError::NoDevice | DriverError::NoPermission => {
                    Some(Suspicion::NotGranted(cause))
                }
                DriverError::NotLoaded => Some(Suspicion::DriverDown(cause)),
                _ => None,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::nvidia::test_node::{
        THREE_GPUS, TWO_SLICES, TestNode, indices, mask_of, uuids,
    };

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
