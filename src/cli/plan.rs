//! `gpurun plan`: where N ranks would go on one node.

use super::args::PlanArgs;
use super::{output, show};
use crate::fault::Fault;
use crate::leader::Preview;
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
    let count =
        launch.ntasks_per_node.or(total.map(|total| total.div_ceil(launch.nodes.unwrap_or(1))));
    count.or(launch.ranks_per_gpu).ok_or_else(no_count)?;
    let preview = Preview::of_node(env, &args.settings)?;
    let count = count.unwrap_or(launch.ranks_per_gpu.unwrap_or(1) * preview.usable_gpus()?);
    let planned = preview.plan(count)?;

    if let Some(path) = &args.svg {
        output::save("--svg", path, &show::picture::svg(&(&planned).into()))?;
    }
    match args.svg.as_ref().is_some_and(|path| path.as_os_str() == "-") {
        false if args.common.json => return output::json(&show::plan::json(&planned)).map(|()| 0),
        false => output::out(&show::plan::table(&planned))?,
        true => {}
    }
    if !args.common.quiet {
        output::warn(&planned.warnings);
    }
    Ok(0)
}
