//! `gpurun plan`: where N ranks would go on one node.

use super::args::PlanArgs;
use super::{output, show};
use crate::fault::Fault;
use crate::launch::Count;
use crate::plan::{self, MAX_RANKS, Neighbours, PlanError, Policy, Rank};
use crate::rank::{Arrival, Identity, Job, Planned, Settings, Survey};
use crate::sys::number_var;

/// What any one rank would bring, if `gpurun -n` were run here and now.
pub struct Preview {
    survey: Survey,
    rank: Rank,
    policy: Policy,
    warnings: Vec<String>,
}

impl Preview {
    /// With `for_run`, this process's `CUDA_VISIBLE_DEVICES` applies to a saved node too.
    pub fn of(settings: &Settings, for_run: bool) -> Result<Preview, Fault> {
        let identity = Identity::alone();
        let mut arrival = Arrival::here(&identity, settings);
        let mut job = Job::here(&identity, true);
        if settings.topology.is_some() && !for_run {
            (arrival.mask, job.cpus_per_task, job.gpus_per_task) = (None, None, None);
        }
        let survey = Survey::for_one(&arrival)?;
        let (mut ranks, policy, blind) = survey.request(&[arrival], &job)?;
        let warnings = survey.node.warnings.iter().cloned().chain(blind).collect();
        Ok(Preview { survey, rank: ranks.remove(0), policy, warnings })
    }

    pub fn usable_gpus(&self) -> usize {
        self.rank.gpus.len().max(1)
    }

    pub fn plan(mut self, count: usize) -> Result<Planned, Fault> {
        if count > MAX_RANKS {
            return Err(Fault::usage(PlanError::TooManyRanks(count)));
        }
        let ranks = vec![self.rank; count];
        let plan = plan::plan(&self.survey.node, &ranks, &self.policy, &Neighbours::default())
            .map_err(Fault::failed)?;
        self.warnings.extend(plan.concerns.iter().map(ToString::to_string));
        Ok(Planned {
            node: self.survey.node,
            plan,
            local_ranks: (0..count).collect(),
            warnings: self.warnings,
        })
    }
}

pub fn run(args: &PlanArgs) -> Result<u8, Fault> {
    let launch = &args.launch;
    let no_count = || {
        Fault::usage("plan needs the number of ranks on the node; give -n N or --ranks-per-gpu K")
    };
    let total = match launch.ntasks {
        Some(Count::Exactly(count)) => Some(count),
        Some(Count::Auto) => Some(number_var("SLURM_NTASKS").ok_or_else(no_count)?),
        None => None,
    };
    let count =
        launch.ntasks_per_node.or(total.map(|total| total.div_ceil(launch.nodes.unwrap_or(1))));
    count.or(launch.ranks_per_gpu).ok_or_else(no_count)?;
    let preview = Preview::of(&args.settings, false)?;
    let count = count.unwrap_or(launch.ranks_per_gpu.unwrap_or(1) * preview.usable_gpus());
    let planned = preview.plan(count)?;

    if let Some(path) = &args.svg {
        output::save("--svg", path, &show::picture::svg(&planned))?;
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
