//! A rank as an MPS client: the variables that lead it to its daemon and limit it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::choice::MpsSource;
use super::control::thread_ceiling;
use super::variables::{
    MEMORY_VARIABLE, NO_MPS, PIPE_VARIABLE, PROTOCOL_VARIABLE, THREADS_VARIABLE,
};
use crate::options::{Settings, ThreadShare};
use crate::plan::Plan;
use crate::sys::Env;
use crate::sys::command::Variable;

/// A rank as an MPS client.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MpsClient {
    /// The folder of the job's own daemon; `None` for one that CUDA finds by itself.
    pub folder: Option<PathBuf>,
}

impl ThreadShare {
    fn percent(self, sharers: usize) -> usize {
        match self {
            ThreadShare::Percent(percent) => percent,
            ThreadShare::Auto => 100usize.div_ceil(sharers.max(1)),
        }
    }
}

impl MpsClient {
    /// The variables for a rank with these `gpus`, each a UUID or else an ordinal, of which the
    /// busiest has `sharers` ranks.
    #[cold]
    pub fn variables(
        &self,
        env: &Env,
        settings: &Settings,
        gpus: &[String],
        sharers: usize,
    ) -> Vec<Variable> {
        let mut variables = Vec::new();
        if let Some(folder) = &self.folder {
            variables.extend([(PIPE_VARIABLE, Some(folder.into())), (PROTOCOL_VARIABLE, None)]);
        }
        if let Some(share) = settings.mps_threads {
            let mut percent = share.percent(sharers);
            if self.folder.is_none() {
                percent = percent.min(granted_share(env).unwrap_or(100));
            }
            variables.push((THREADS_VARIABLE, Some(percent.to_string().into())));
        }
        if let Some(size) = settings.mps_mem {
            let limits: Vec<String> =
                gpus.iter().map(|gpu| format!("{gpu}={}MB", size.0)).collect();
            variables.push((MEMORY_VARIABLE, Some(limits.join(",").into())));
        }
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}

/// The variable that keeps CUDA from any daemon.
pub fn bypass() -> Variable {
    (PIPE_VARIABLE.into(), Some(NO_MPS.into()))
}

/// The share that the owner of a running daemon has granted this job, as Slurm's gres/mps does.
fn granted_share(env: &Env) -> Option<usize> {
    Some(env.text(THREADS_VARIABLE)?.trim().parse::<f64>().ok()? as usize)
        .filter(|&percent| percent > 0)
}

/// Warnings where `--mps-threads` or `--mps-mem` will not do what was asked.
pub fn about_limits(env: &Env, settings: &Settings, source: MpsSource, plan: &Plan) -> Vec<String> {
    let has_limit = settings.mps_threads.is_some() || settings.mps_mem.is_some();
    if !has_limit || plan.most_on_one_gpu() == 0 {
        return Vec::new();
    }
    if source == MpsSource::Nowhere {
        return vec!["the job runs without MPS, so --mps-threads and --mps-mem limit nothing; use --mps to insist on it".into()];
    }
    let mut warnings = Vec::new();
    if source == MpsSource::Existing
        && let Some(share) = settings.mps_threads
    {
        let wanted = share.percent(plan.most_on_one_gpu());
        let ceiling = granted_share(env).into_iter().chain(thread_ceiling(env)).min();
        if let Some(ceiling) = ceiling.filter(|&ceiling| ceiling < wanted) {
            warnings.push(format!(
                "--mps-threads asks for {wanted}%, and each rank gets the {ceiling}% that the running MPS daemon grants ({THREADS_VARIABLE})"
            ));
        }
    }
    if let (Some(cap), Some(need)) = (settings.mps_mem, settings.gpu_mem)
        && cap < need
    {
        warnings.push(format!("--mps-mem limits each rank to {cap}, and --gpu-mem says that it needs {need}; raise --mps-mem"));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::command::quote_variables;
    use crate::units::Mib;

    /// The variables of one of three ranks on two GPUs, where the environment grants 20%.
    fn shell_words(folder: Option<&str>, settings: &Settings) -> String {
        let client = MpsClient { folder: folder.map(PathBuf::from) };
        let env = Env::of(&[(THREADS_VARIABLE, "20.0")]);
        let variables = client.variables(&env, settings, &["GPU-aa".into(), "GPU-bb".into()], 3);
        quote_variables(&variables).trim().to_owned()
    }

    #[test]
    fn only_the_jobs_own_daemon_has_to_be_named() {
        assert_eq!(shell_words(None, &Settings::default()), "");
        assert_eq!(
            shell_words(Some("/mps"), &Settings::default()),
            "env -u CUDA_MPS_PROTOCOL_VERSION CUDA_MPS_PIPE_DIRECTORY=/mps"
        );
    }

    #[test]
    fn a_share_of_threads_is_rounded_up_and_stays_within_a_running_daemons_grant() {
        let settings = Settings { mps_threads: Some(ThreadShare::Auto), ..Settings::default() };
        assert_eq!(
            shell_words(Some("/mps"), &settings),
            "env -u CUDA_MPS_PROTOCOL_VERSION CUDA_MPS_PIPE_DIRECTORY=/mps CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=34"
        );
        assert_eq!(shell_words(None, &settings), "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=20");
    }

    #[test]
    fn the_memory_limit_names_each_gpu() {
        let settings = Settings { mps_mem: Some(Mib(2048)), ..Settings::default() };
        assert_eq!(
            shell_words(None, &settings),
            "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=GPU-aa=2048MB,GPU-bb=2048MB"
        );
    }
}
