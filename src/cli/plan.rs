//! `gpurun plan`: where N ranks would go on one node.

use super::args::PlanArgs;
use super::output;
use super::show::picture::{self, Scene};
use super::show::plan::PlanDocument;
use crate::fault::Fault;
use crate::leader::{ComponentRanks, Preview};
use crate::options::Count;
use crate::site::scheduler;
use crate::sys::Env;

pub fn run(env: &Env, args: &PlanArgs) -> Result<u8, Fault> {
    let launch = &args.launch;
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
    let preview = Preview::of_node(env, &args.settings)?;
    let count =
        count.unwrap_or(launch.ranks_per_gpu.unwrap_or(1) * preview.usable_gpus(&args.settings)?);
    let planned = preview.plan(&[ComponentRanks { settings: &args.settings, count }])?;

    if let Some(path) = &args.svg {
        output::save("--svg", path, &picture::svg(&Scene::from(&planned)))?;
    }
    let picture_is_result = args.svg.as_ref().is_some_and(|path| path.as_os_str() == "-");
    if !picture_is_result {
        output::result(&PlanDocument::new(&planned), &args.common)?;
    } else if !args.common.quiet {
        output::warn(&planned.warnings);
    }
    Ok(0)
}
