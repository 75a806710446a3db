//! `accelerate launch`, which takes what its command leaves open from a saved configuration.

use std::path::{Path, PathBuf};

use super::arguments::LauncherArguments;
use super::team::{OwnGpus, WorkerCount, Workers};
use crate::sys::command::quote;
use crate::sys::{Env, read_value};

pub const SWITCHES: &str = "-h --help -q --quiet -m --module --no-python --debug --cpu --multi-gpu \
    --tpu --use-deepspeed --use-fsdp --use-megatron-lm --use-parallelism-config --same-network \
    --enable-cpu-affinity --dynamo-use-fullgraph --dynamo-use-dynamic \
    --dynamo-use-regional-compilation --tpu-cluster --no-tpu-cluster --tpu-use-sudo \
    --downcast-bf16 --fp8-use-autocast-during-eval";

/// With one of these it starts several workers, whatever is saved.
const DISTRIBUTED: &str = "--multi-gpu --use-deepspeed --use-fsdp --use-megatron-lm";

/// A larger file is no configuration.
const MAX_BYTES: u64 = 1 << 20;

/// The file that `accelerate config` writes.
struct SavedConfig {
    path: PathBuf,
    text: String,
}

impl SavedConfig {
    fn read(path: &Path) -> Option<SavedConfig> {
        path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_BYTES)?;
        let text = read_value(path)?.trim_start_matches('\u{feff}').to_owned();
        Some(SavedConfig { path: path.into(), text })
    }

    fn of_user(env: &Env) -> Option<SavedConfig> {
        let cache = env.raw("XDG_CACHE_HOME").unwrap_or("~/.cache".as_ref());
        let folder = env.path("HF_HOME").map_or(Path::new(cache).join("huggingface"), Into::into);
        let folder = PathBuf::from(env.expand_home(folder.into()));
        SavedConfig::read(&folder.join("accelerate/default_config.yaml"))
    }

    /// The value of a key at the top level, in JSON or in YAML's usual layout.
    fn value(&self, key: &str) -> Option<String> {
        let text = match serde_json::from_str::<serde_json::Value>(&self.text) {
            Ok(json) => json.get(key)?.to_string(),
            Err(_) => {
                let mut lines = self.text.lines();
                let rest = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
                rest.split(" #").next()?.to_owned()
            }
        };
        let value = text.trim().trim_matches(['"', '\'']);
        (value != "null").then(|| value.to_owned())
    }
}

pub fn workers(env: &Env, arguments: &LauncherArguments) -> Workers {
    let file = arguments.value("--config-file");
    let saved = match file {
        Some(file) => SavedConfig::read(file.as_ref()),
        None => SavedConfig::of_user(env),
    };
    let is_hidden = arguments.are_incomplete() || (file.is_some() && saved.is_none());
    let setting = |option: &str, key: &str| {
        arguments.value(option).map(str::to_owned).or_else(|| saved.as_ref()?.value(key))
    };
    let kind = saved.as_ref().and_then(|saved| saved.value("distributed_type"));
    let is_single =
        matches!(kind.as_deref(), Some("NO" | "MULTI_CPU")) && !arguments.has(DISTRIBUTED);
    let machines = setting("--num-machines", "num_machines").unwrap_or("1".into());
    let processes = setting("--num-processes", "num_processes");
    let count = match (processes.as_deref().map(WorkerCount::parse), WorkerCount::parse(&machines))
    {
        _ if is_single || arguments.has("--cpu") => WorkerCount::Exactly(1),
        (Some(WorkerCount::Exactly(all)), WorkerCount::Exactly(machines)) => {
            WorkerCount::Exactly((all / machines).max(1))
        }
        (None, _) if !is_hidden => WorkerCount::PerGpu,
        _ => WorkerCount::Unknown,
    };
    let options = if is_single { "--multi_gpu and " } else { "" };
    Workers {
        launcher: "accelerate".into(),
        count,
        count_advice: format!("give it {options}as many --num_processes as there are GPUs"),
        own_gpus: own_gpus(arguments, saved.as_ref()),
        ..Workers::default()
    }
}

fn own_gpus(arguments: &LauncherArguments, saved: Option<&SavedConfig>) -> Option<OwnGpus> {
    let (ids, setting) = match arguments.value("--gpu-ids") {
        Some(ids) => (ids.to_owned(), format!("--gpu_ids {}", quote(ids))),
        None => {
            let ids = saved?.value("gpu_ids")?;
            let setting = format!("gpu_ids {} in {}", quote(&ids), quote(&saved?.path));
            (ids, setting)
        }
    };
    let fix = "give it --gpu_ids all to let gpurun choose";
    (ids != "all").then(|| OwnGpus::listed(setting, &ids, fix))
}
