//! How well a GPU is.

/// Signs of wear or of a bad set-up.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Health {
    /// The PCIe lanes in use, and those possible. The generation says nothing: it drops at idle.
    pub lanes: Option<(u32, u32)>,
    /// Uncorrected memory errors since the driver was loaded.
    pub ecc_errors: Option<u64>,
    /// Whether the driver stays initialised between jobs.
    pub persistent: Option<bool>,
}

impl Health {
    /// What is wrong, each as the rest of a sentence about the GPU.
    pub fn complaints(&self) -> Vec<String> {
        let narrow = self.lanes.filter(|&(used, possible)| used < possible && used > 0);
        let link = narrow
            .map(|(used, possible)| format!("has a degraded PCIe link: x{used} of x{possible}"));
        let memory = self
            .ecc_errors
            .filter(|&count| count > 0)
            .map(|count| format!("has had uncorrected ECC errors: {count}"));
        link.into_iter().chain(memory).collect()
    }
}
