//! Telling the user which other jobs are in the way: in a refusal, or in a warning.

use super::applicant::{Applicant, Contest};
use crate::broker::{Barrier, describe};
use crate::fault::Fault;
use crate::node::GpuIndex;
use crate::plan::{Concern, GpusPerRank, Plan, PlanError};
use crate::units::{counted, rough_time};

impl Contest {
    /// The barriers on the job's own GPUs, or on those that `is_meant` picks among them.
    fn barriers_on(&self, is_meant: impl Fn(GpuIndex) -> bool) -> Vec<(GpuIndex, Barrier)> {
        let may_use = |gpu: GpuIndex| {
            self.ranks.iter().any(|rank| rank.needs.wants_gpu() && rank.choices().contains(&gpu))
        };
        let all = (0..).map(GpuIndex).zip(&self.barriers);
        let barriers = all.filter_map(|(gpu, barrier)| Some((gpu, (*barrier)?)));
        barriers.filter(|&(gpu, _)| is_meant(gpu) && may_use(gpu)).collect()
    }

    /// Who has most of a GPU's memory, if that is known.
    fn memory_blocker(&self, gpu: GpuIndex) -> Option<(GpuIndex, Barrier)> {
        let barrier = self.memory_blockers[gpu.0];
        barrier.blocker().map(|_| (gpu, barrier))
    }
}

/// The plan's concerns and the job's neighbours, as warnings.
pub fn warnings(contest: &Contest, plan: &Plan) -> Vec<String> {
    let mut warnings: Vec<String> =
        plan.concerns.iter().map(|concern| with_blocker(contest, concern)).collect();
    let intruded = contest.barriers_on(|gpu| plan.load(gpu) > 0);
    if !intruded.is_empty() {
        warnings.push(format!(
            "{}, but the job cannot go elsewhere and runs there anyway; \
             add --wait-for-gpu to take your turn",
            describe(&intruded)
        ));
    }
    let passed_over = contest.barriers_on(|gpu| plan.load(gpu) == 0);
    let wants_all = contest.policy.allocated
        || contest.ranks.iter().any(|rank| rank.needs.gpus == GpusPerRank::Auto);
    let most = plan.most_on_one_gpu();
    if !passed_over.is_empty() && (most > 1 || plan.is_on_cpu() || wants_all) {
        let outcome = if most > 1 {
            format!("up to {most} ranks share a GPU")
        } else {
            "the job has fewer GPUs than it could use".into()
        };
        warnings.push(format!(
            "{outcome}, since {}; add --wait-for-gpu to wait for more GPUs",
            describe(&passed_over)
        ));
    }
    warnings
}

fn with_blocker(contest: &Contest, concern: &Concern) -> String {
    let blocker = concern.gpu_short_of_memory().and_then(|gpu| contest.memory_blocker(gpu));
    let has_gpu_mem = contest.ranks.iter().any(|rank| rank.needs.gpu_mem.is_some());
    let fix = match concern {
        Concern::Tight { .. } if has_gpu_mem => Some("add --wait-for-gpu to take your turn".into()),
        _ => concern.fix(),
    };
    match (blocker, fix) {
        (Some(blocker), Some(fix)) => {
            format!("{}: {}; {fix}", concern.cause(), describe(&[blocker]))
        }
        _ => concern.to_string(),
    }
}

/// Why the job cannot start. It advises waiting only where that would work.
pub fn refusal(applicant: &Applicant, contest: &Contest, has_waited: bool) -> Fault {
    let error = contest.plan.as_ref().err();
    let idle = match (applicant.idle_plan(), error) {
        (Ok(idle), _) => idle,
        (Err(never @ PlanError::NoRoom { .. }), _) => {
            let cause = never.cause();
            return Fault::failed(format!(
                "even on the idle node, {cause}; waiting cannot help, so ask for less"
            ));
        }
        (Err(never @ PlanError::TooFewGpus { .. }), _) => {
            // They name any GPU that has been lost.
            let about_node = applicant.node().warnings.iter().map(|text| format!(". Also: {text}"));
            return Fault::failed(format!("{never}{}", String::from_iter(about_node)));
        }
        (Err(never), _) => return Fault::failed(never),
    };

    let mut barriers = contest.barriers_on(|gpu| idle.can_use(gpu));
    let lacks_memory = matches!(error, Some(PlanError::NoRoom { .. }));
    let cause = match error {
        Some(error) if lacks_memory || barriers.is_empty() => error.cause(),
        _ => format!("the job needs {}", counted(gpus_needed(applicant, contest, idle), "GPU")),
    };
    if lacks_memory || error.is_none() {
        let is_short = |gpu: &GpuIndex| {
            idle.can_use(*gpu)
                && contest.barriers[gpu.0].is_none()
                && !contest.headway.has.contains(gpu)
        };
        let short = applicant.node().gpu_indices().filter(is_short);
        barriers.extend(short.filter_map(|gpu| contest.memory_blocker(gpu)));
    }
    let cause = match &barriers[..] {
        [] => cause,
        _ if lacks_memory => format!("{cause}; {}", describe(&barriers)),
        _ => format!("{cause}, but {}", describe(&barriers)),
    };

    let (settings, identity) = (&applicant.own.settings, &applicant.job.identity);
    let is_on_one_node = identity.size <= identity.local_size;
    Fault::failed(match (settings.wait_for_gpu, error) {
        (Some(limit), _) if has_waited => {
            format!("gave up after {}: {cause}; give --wait-for-gpu more time", rough_time(limit))
        }
        (Some(_), _) if lacks_memory => {
            format!("{cause}; a real run would wait, or you can lower --gpu-mem")
        }
        (Some(_), _) if !barriers.is_empty() => format!("{cause}; a real run would wait"),
        (None, _) if lacks_memory && !is_on_one_node => format!("{cause}; lower --gpu-mem"),
        (_, Some(error)) if lacks_memory || barriers.is_empty() => {
            format!("{cause}; {}", error.fix())
        }
        _ if is_on_one_node => format!("{cause}; add --wait-for-gpu to take your turn"),
        _ => format!("{cause}; try again later, or on other nodes"),
    })
}

fn gpus_needed(applicant: &Applicant, contest: &Contest, idle: &Plan) -> usize {
    if applicant.insists_on_spread() || !contest.headway.has_enough_gpus {
        applicant.node().gpu_indices().filter(|&gpu| idle.load(gpu) > 0).count()
    } else if let Err(PlanError::TooFewGpus { wanted, .. }) = contest.plan {
        wanted
    } else {
        1
    }
}
