//! `gpurun plan`: where N ranks would go on one node.

use super::args::PlanArgs;
use super::output;
use super::show::picture::{self, Scene};
use super::show::plan::PlanDocument;
use crate::fault::Fault;
use crate::leader::{ComponentRanks, Preview};
use crate::options::{Count, LaunchOptions};
use crate::site::scheduler;
use crate::sys::Env;

/// The options of the whole job are the same in each of its `components`.
#[cold]
pub fn run(env: &Env, components: &[PlanArgs]) -> Result<u8, Fault> {
    let args = &components[0];
    let counts: Vec<Option<usize>> =
        components.iter().map(|args| stated_count(env, &args.launch)).collect::<Result<_, _>>()?;
    let preview = Preview::of_node(env, &args.settings)?;
    let mut ranks = Vec::new();
    for (PlanArgs { launch, settings, .. }, count) in components.iter().zip(counts) {
        let count = match count {
            Some(count) => count,
            None => launch.ranks_per_gpu.unwrap_or(1) * preview.usable_gpus(settings)?,
        };
        ranks.push(ComponentRanks { settings, count });
    }
    let mut planned = preview.plan(&ranks)?;
    let LaunchOptions { host, hostfile, ntasks, nodes, .. } = &args.launch;
    if (host.is_some() || hostfile.is_some()) && ntasks.is_some() && nodes.is_none() {
        let warning = "plan reads no list of hosts, so all the ranks are on this node; add -N with the number of hosts";
        planned.warnings.push(warning.into());
    }

    if let Some(path) = &args.svg {
        output::save("--svg", path, &picture::svg(&Scene::of_plan(&planned, &ranks)))?;
    }
    let picture_is_result = args.svg.as_ref().is_some_and(|path| path.as_os_str() == "-");
    if !picture_is_result {
        output::result(&PlanDocument::new(&planned), &args.common)?;
    } else if !args.common.quiet {
        output::warn(&planned.warnings);
    }
    Ok(0)
}

/// The ranks on one node; `None` if that depends on its GPUs.
fn stated_count(env: &Env, launch: &LaunchOptions) -> Result<Option<usize>, Fault> {
    let no_count = || {
        Fault::usage("plan needs the number of ranks on the node; give -n N or --ranks-per-gpu K")
    };
    let total = match launch.ntasks {
        Some(Count::Exactly(count)) => Some(count),
        Some(Count::Auto) => Some(scheduler::task_shape(env).tasks.ok_or_else(no_count)?),
        None => None,
    };
    let per_node = total.map(|total| total.div_ceil(launch.nodes.unwrap_or(1)));
    let count = launch.ntasks_per_node.or(per_node);
    if count.is_none() && launch.ranks_per_gpu.is_none() {
        return Err(no_count());
    }
    Ok(count)
}
