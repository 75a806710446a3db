//! What `--torch` adds to a launch. The ranks set their own variables (`site/torch.rs`).

use std::collections::HashSet;

use super::nodes::JobNodes;
use crate::fault::Fault;
use crate::site::hosts::spread;
use crate::site::launcher::srun;
use crate::site::start::{Launch, Layout};
use crate::site::torch;
use crate::sys::file_name;

/// The user's own arguments for the launcher come after this, and so win.
pub fn adapt(launch: &mut Launch, job: &JobNodes, layout: &Layout) -> Result<(), Fault> {
    let Some(launcher) = launch.launcher.first() else { return Ok(()) };
    if file_name(launcher.as_ref()) == srun::COMMAND {
        // Under the binding that `--gpus-per-task` implies, the ranks could not have one mask.
        launch.launcher.retain(|word| !word.to_string_lossy().starts_with("--gpu-bind="));
        launch.add(["--gpu-bind=none"]);
    } else if let Some(list) = &job.list {
        let layout = spread(list, layout)?;
        let of_components = layout.components.iter().flat_map(|component| &component.layout.hosts);
        let names = layout.hosts.iter().chain(of_components).map(|host| host.name.as_str());
        let mut seen = HashSet::new();
        let hosts: Vec<&str> = names.filter(|name| seen.insert(*name)).collect();
        if hosts.len() > 1 {
            launch.rank_options.extend(torch::options_for_ranks(&hosts)?);
        }
    }
    Ok(())
}
