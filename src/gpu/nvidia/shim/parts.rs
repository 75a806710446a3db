//! The parts of a driver that a job needs, which distributions put in separate packages.

/// One library or program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DriverPart {
    /// A program's name, or a library's up to `.so`.
    pub name: &'static str,
    /// The packages that hold it in Debian, in Ubuntu, and in NVIDIA's RPM repositories.
    pub packages: &'static str,
}

pub const CUDA: DriverPart = DriverPart {
    name: "libcuda",
    packages: "libcuda1, libnvidia-compute or nvidia-driver-cuda-libs",
};
pub const NVML: DriverPart = DriverPart {
    name: "libnvidia-ml",
    packages: "libnvidia-ml1, libnvidia-compute or libnvidia-ml",
};
/// It compiles PTX, as for `gpurun check`.
pub const COMPILER: DriverPart = DriverPart {
    name: "libnvidia-ptxjitcompiler",
    packages: "libnvidia-ptxjitcompiler1, libnvidia-compute or nvidia-driver-cuda-libs",
};
pub const SMI: DriverPart =
    DriverPart { name: "nvidia-smi", packages: "nvidia-smi, nvidia-utils or nvidia-driver-cuda" };
pub const MPS: DriverPart = DriverPart {
    name: "nvidia-cuda-mps-control",
    packages: "nvidia-cuda-mps, nvidia-compute-utils or nvidia-driver-cuda",
};

pub const ALL: [DriverPart; 5] = [CUDA, NVML, COMPILER, SMI, MPS];
