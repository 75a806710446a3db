//! The makers of GPUs, and what messages call their software.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The maker of a GPU. NVIDIA is assumed where a source does not name one.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::EnumMessage,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Vendor {
    /// NVIDIA's GPUs, through CUDA
    #[default]
    #[serde(alias = "NVIDIA", alias = "Nvidia")]
    Nvidia,
    /// AMD's GPUs, through HIP
    #[serde(alias = "AMD", alias = "Amd")]
    Amd,
    /// Intel's GPUs, through Level Zero
    #[serde(alias = "INTEL", alias = "Intel")]
    Intel,
}

impl Vendor {
    /// Whether it is NVIDIA.
    pub fn is_nvidia(&self) -> bool {
        *self == Vendor::Nvidia
    }

    /// The value of `--vendor` that chooses it.
    pub fn option_value(self) -> &'static str {
        self.into()
    }

    /// The library through which programs use its GPUs.
    pub fn runtime(self) -> &'static str {
        match self {
            Vendor::Nvidia => "CUDA",
            Vendor::Amd => "HIP",
            Vendor::Intel => "Level Zero",
        }
    }

    /// The variable in which gpurun names a rank's GPUs.
    pub const fn mask_variable(self) -> &'static str {
        match self {
            Vendor::Nvidia => "CUDA_VISIBLE_DEVICES",
            Vendor::Amd => "ROCR_VISIBLE_DEVICES",
            Vendor::Intel => "ZE_AFFINITY_MASK",
        }
    }
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Vendor::Nvidia => "NVIDIA",
            Vendor::Amd => "AMD",
            Vendor::Intel => "Intel",
        })
    }
}
