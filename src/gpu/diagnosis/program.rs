//! The GPU libraries that a program loads.

use super::machine::Machine;
use crate::finding::Finding;
use crate::finding::Severity::{Fault, Warning};
use crate::node::Vendor;
use crate::sys::command::quote;
use crate::sys::elf::Linking;
use crate::sys::libraries::Library;
use crate::units::counted;

/// How the name of a library begins that shows a program to be built for a vendor.
const RUNTIMES: [(&str, Vendor); 5] = [
    ("libcudart.", Vendor::Nvidia),
    ("libcuda.", Vendor::Nvidia),
    ("libamdhip64.", Vendor::Amd),
    ("libhsa-runtime64.", Vendor::Amd),
    ("libze_loader.", Vendor::Intel),
];

/// The libraries that fail when ranks share a GPU, each with its name.
pub const COLLECTIVES: [(&str, &str); 2] = [("libnccl.", "NCCL"), ("librccl.", "RCCL")];

/// An executable with its libraries.
pub struct ProgramFiles<'a> {
    /// Its path, quoted for a shell.
    pub name: String,
    /// What it says of itself.
    pub linking: &'a Linking,
    /// All that it loads.
    pub libraries: Vec<Library>,
}

impl ProgramFiles<'_> {
    /// The first library whose name starts so.
    pub fn linked(&self, stem: &str) -> Option<&Library> {
        self.libraries.iter().find(|library| library.name.starts_with(stem))
    }

    /// A fault if it links only another vendor's runtime than that of the machine's GPUs. An MPI
    /// library may bring any runtime along, so only the program's own list counts against it.
    pub fn other_vendor(&self, machine: &Machine) -> Option<Finding> {
        let is_ours = |&(stem, vendor): &_| vendor == machine.vendor && self.linked(stem).is_some();
        if machine.gpus.is_empty() || RUNTIMES.iter().any(is_ours) {
            return None;
        }
        let (library, vendor) = RUNTIMES.iter().find_map(|(stem, vendor)| {
            Some((self.linking.needed.iter().find(|name| name.starts_with(stem))?, vendor))
        })?;
        let title = format!(
            "{} is built for {vendor} GPUs, and this node's are {}",
            self.name, machine.vendor
        );
        let finding = Fault.of("wrong-vendor", title).seen(format!("it links {library}"));
        Some(finding.fix(format!("build it for {}", machine.vendor.runtime())))
    }

    /// A warning if it cannot run with more `ranks` than `gpus`.
    pub fn cannot_share(&self, ranks: usize, gpus: usize) -> Option<Finding> {
        let (library, kind) =
            COLLECTIVES.iter().find_map(|(stem, kind)| Some((self.linked(stem)?, kind)))?;
        let name = &self.name;
        let title = format!("{name} links {kind}, which fails when ranks share a GPU");
        let evidence = format!("{}, and {ranks} ranks for {}", library.name, counted(gpus, "GPU"));
        let fix = format!("gpurun --ranks-per-gpu 1 {name}");
        Some(Warning.of("nccl-shared", title).seen(evidence).fix(fix))
    }

    /// libtorch has a GPU only if `libtorch_HALF` is loaded, which nothing but the link makes
    /// happen. `build` is what PyTorch calls a build that has it.
    pub fn cpu_only_libtorch(&self, half: &str, build: &str) -> Option<Finding> {
        let cpu_half = self.linked("libtorch_cpu.so")?.path.as_ref()?;
        if self.linked(&format!("libtorch_{half}")).is_some() {
            return None;
        }
        let gpu_half = format!("libtorch_{half}.so");
        let finding = Fault
            .of("libtorch-cpu", format!("{} is linked only to the CPU part of libtorch", self.name))
            .seen(format!("it loads {}, and no {gpu_half}", quote(cpu_half)));
        Some(if cpu_half.with_file_name(&gpu_half).exists() {
            finding
                .seen(format!("{gpu_half} is in that folder, so the linker has dropped it"))
                .fix(format!("link again with -Wl,--no-as-needed -ltorch_{half}"))
        } else {
            finding.fix(format!(
                "build it, and FTorch if it uses that, against a {build} build of libtorch"
            ))
        })
    }
}
