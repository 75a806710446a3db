//! The plan that `gpurun -n` would get here and now. It takes the leader's own way to it.

use super::admission::admit;
use super::node_source::NodeSource;
use super::notice::Planned;
use super::planner_input::PlannerInput;
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::Purpose;
use crate::options::Settings;
use crate::plan::{MAX_RANKS, PlanError};
use crate::protocol::RankRequest;
use crate::site::scheduler::TaskShape;
use crate::site::{Identity, Job};
use crate::sys::Env;

/// A node, and the request that any one rank of a launch would make on it.
pub struct Preview {
    job: Job,
    node_view: NodeView,
    request: RankRequest,
}

impl Preview {
    /// For a launch from this process, whose mask and job apply to a saved node too.
    pub fn of_launch(env: &Env, settings: &Settings, purpose: Purpose) -> Result<Preview, Fault> {
        let job = Job { preview: true, launched: true, ..Job::new(env, &Identity::alone()) };
        let request = RankRequest::new(env, &job.identity, settings);
        let node_view = NodeView::read(env, settings, &request.mask(), purpose)?;
        Ok(Preview { job, node_view, request })
    }

    /// For `gpurun plan`, to which a saved node is another machine than this.
    pub fn of_node(env: &Env, settings: &Settings) -> Result<Preview, Fault> {
        let mut preview = Preview::of_launch(env, settings, Purpose::Look)?;
        if preview.node_view.is_saved() {
            preview.request.mask = None;
            preview.job.shape = TaskShape::default();
        }
        Ok(preview)
    }

    /// Under `--cpu-fallback` with no GPU, the node counts as one.
    pub fn usable_gpus(&self) -> Result<usize, Fault> {
        let requests = std::slice::from_ref(&self.request);
        let input = PlannerInput::new(&self.job, &self.node_view, requests)?;
        Ok(input.ranks[0].gpus.len().max(1))
    }

    /// Plans for `count` ranks.
    pub fn plan(self, count: usize) -> Result<Planned, Fault> {
        if count > MAX_RANKS {
            return Err(Fault::usage(PlanError::TooManyRanks(count)));
        }
        let request = |rank| RankRequest { rank, local_rank: rank, ..self.request.clone() };
        let requests: Vec<RankRequest> = (0..count).map(request).collect();
        let mut source = NodeSource::Known(&self.node_view);
        let admitted = admit(&self.job, &self.request, &requests, &mut source, &mut |_| {})?;
        Ok(admitted.into_planned(&requests))
    }
}
