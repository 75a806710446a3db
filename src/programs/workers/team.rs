//! What a launcher's command says about its workers.

use serde::{Deserialize, Serialize};

use crate::units::counted;

/// The workers that a launcher will start on this node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workers {
    /// The launcher's name.
    pub launcher: String,
    /// How many they are.
    pub count: WorkerCount,
    /// What to give the launcher so that it starts one for each GPU.
    pub count_advice: String,
    /// Whether the launcher fails on a UUID in the mask.
    pub needs_indices: bool,
    /// Whether it will replace the mask.
    pub own_gpus: Option<OwnGpus>,
    /// Whether the count is also a number of GPUs that the launcher insists on.
    pub count_is_binding: bool,
    /// Where its arguments start in the command; `None` if a script runs it.
    #[serde(skip)]
    pub place: Option<usize>,
}

/// A number of workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum WorkerCount {
    /// This many, at least one.
    Exactly(usize),
    /// One for each GPU in the mask.
    PerGpu,
    /// It cannot be read from the command.
    #[default]
    Unknown,
}

/// A setting with which a launcher ignores the mask that it is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnGpus {
    /// The setting, as the user wrote it.
    pub setting: String,
    /// The mask that its workers will get, if that can be told.
    pub mask: Option<String>,
    /// The variable that it goes in, unless that is `CUDA_VISIBLE_DEVICES`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variable: Option<String>,
    /// How to let gpurun choose.
    pub fix: String,
}

impl WorkerCount {
    /// Reads a number. The launcher will report a wrong one itself.
    pub fn parse(text: &str) -> WorkerCount {
        match text.parse() {
            Ok(count @ 1..) => WorkerCount::Exactly(count),
            _ => WorkerCount::Unknown,
        }
    }
}

impl OwnGpus {
    /// For a setting whose `value` becomes the mask.
    pub fn listed(setting: String, value: &str, fix: &str) -> OwnGpus {
        let is_gpu = |entry: &str| {
            entry.parse::<u32>().is_ok() || entry.starts_with("GPU-") || entry.starts_with("MIG-")
        };
        let mask = value.split(',').all(is_gpu).then(|| value.to_owned());
        OwnGpus { setting, mask, variable: None, fix: fix.into() }
    }
}

impl Workers {
    /// Whether the launcher is torchrun, whose workers never form an MPI job.
    pub fn is_torchrun(&self) -> bool {
        self.launcher == "torchrun"
    }

    /// The mask that the launcher will give its workers in place of gpurun's.
    pub fn own_mask(&self) -> Option<&str> {
        self.own_gpus.as_ref()?.mask.as_deref()
    }

    /// The variable that it will put that in.
    pub fn own_mask_variable(&self) -> &str {
        self.own_gpus
            .as_ref()
            .and_then(|own| own.variable.as_deref())
            .unwrap_or(crate::gpu::mask::CUDA)
    }

    /// How many GPUs the launcher will use, whatever it is given.
    pub fn fixed_gpus(&self) -> Option<usize> {
        match (self.own_mask(), self.count) {
            (Some(mask), _) => Some(mask.split(',').count()),
            (None, WorkerCount::Exactly(count)) if self.count_is_binding => Some(count),
            (None, _) => None,
        }
    }

    /// How many there probably are, if the launcher gets so many GPUs.
    pub fn number(&self, gpus: usize) -> usize {
        match self.count {
            WorkerCount::Exactly(count) => count,
            WorkerCount::PerGpu | WorkerCount::Unknown => gpus.max(1),
        }
    }

    /// A warning if gpurun cannot choose their GPUs.
    pub fn about_own_gpus(&self) -> Option<String> {
        let OwnGpus { setting, mask, fix, .. } = self.own_gpus.as_ref()?;
        let outcome = match mask {
            Some(_) => "the job gets those, even if others are freer",
            None => "its workers may use other GPUs than gpurun claims",
        };
        Some(format!("{} chooses its GPUs with {setting}, so {outcome}; {fix}", self.launcher))
    }

    /// A warning if so many GPUs, at least one, do not suit their number.
    pub fn about_count(&self, gpus: usize) -> Option<String> {
        let WorkerCount::Exactly(count) = self.count else { return None };
        let (workers, has) = (counted(count, "worker"), counted(gpus, "GPU"));
        let starts = format!("{} starts {workers} on {has}", self.launcher);
        let advice = &self.count_advice;
        match count.cmp(&gpus) {
            std::cmp::Ordering::Equal => None,
            std::cmp::Ordering::Less => Some(format!(
                "{starts}, so some stay idle unless a worker uses several; {advice}, or use -g {count}"
            )),
            std::cmp::Ordering::Greater => Some(format!(
                "{starts}, so set_device(LOCAL_RANK) would fail; {advice}, or use more GPUs, with -g {count}"
            )),
        }
    }
}
