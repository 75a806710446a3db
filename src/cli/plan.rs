//! `gpurun plan`: where N ranks would go on one node.

use super::args::PlanArgs;
use super::{output, show};
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::nvidia::Purpose;
use crate::options::{Count, Settings};
use crate::plan::{MAX_RANKS, PlanError};
use crate::rank::{self, Planned, PlannerInput, RankRequest};
use crate::site::scheduler::{self, TaskShape};
use crate::site::{Identity, Job};
use crate::sys::Env;

/// What any one rank would bring, if `gpurun -n` were run here and now.
pub struct Preview {
    node_view: NodeView,
    request: RankRequest,
    job: Job,
}

impl Preview {
    /// With `for_run`, this process's `CUDA_VISIBLE_DEVICES` applies to a saved node too.
    pub fn of(
        env: &Env,
        settings: &Settings,
        for_run: bool,
        purpose: Purpose,
    ) -> Result<Preview, Fault> {
        let identity = Identity::alone();
        let mut request = RankRequest::here(env, &identity, settings);
        let mut job = Job { preview: true, launched: true, ..Job::new(env, &identity) };
        if settings.topology.is_some() && !for_run {
            (request.mask, job.shape) = (None, TaskShape::default());
        }
        Ok(Preview {
            node_view: NodeView::read(env, settings, &request.mask(), purpose)?,
            request,
            job,
        })
    }

    /// Under `--cpu-fallback` with no GPU, the node counts as one.
    pub fn usable_gpus(&self) -> Result<usize, Fault> {
        let ranks =
            PlannerInput::new(&self.job, &self.node_view, std::slice::from_ref(&self.request))?
                .ranks;
        Ok(ranks[0].gpus.len().max(1))
    }

    pub fn plan(self, count: usize) -> Result<Planned, Fault> {
        if count > MAX_RANKS {
            return Err(Fault::usage(PlanError::TooManyRanks(count)));
        }
        let requests: Vec<RankRequest> = (0..count)
            .map(|rank| RankRequest { rank, local_rank: rank, ..self.request.clone() })
            .collect();
        let admitted = rank::admit(
            &self.request,
            &requests,
            &self.job,
            &mut || Ok(self.node_view.clone()),
            &mut |_| {},
        )?;
        Ok(admitted.into_planned(&requests))
    }
}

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
    let preview = Preview::of(env, &args.settings, false, Purpose::Look)?;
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
