//! The plan that `gpurun -n` would get here and now. It takes the leader's own way to it.

use super::admission::admit;
use super::node_source::NodeSource;
use super::notice::Planned;
use super::planner_input::PlannerInput;
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::{Mask, Purpose};
use crate::options::{GpuRanks, RankMap, Settings};
use crate::plan::{MAX_RANKS, PlanError, weak_gpus};
use crate::protocol::RankRequest;
use crate::site::scheduler::TaskShape;
use crate::site::{Identity, Job};
use crate::sys::Env;

/// The ranks that one component of a job has on the node.
pub struct ComponentRanks<'a> {
    /// Their options.
    pub settings: &'a Settings,
    /// How many they are.
    pub count: usize,
}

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
            preview.request.set_mask(Mask::default());
            // Like OMP_NUM_THREADS, the CPUs per task are a wish and say nothing of this machine.
            preview.job.shape = TaskShape {
                cpus_per_task: preview.job.shape.cpus_per_task,
                ..TaskShape::default()
            };
        }
        Ok(preview)
    }

    /// The same for a process that a launcher has started, which knows what the job has on this node.
    pub fn under_launcher(mut self, identity: &Identity) -> Preview {
        self.job.identity.launcher_pid = identity.launcher_pid;
        self
    }

    /// How many GPUs ranks with these options would use. Under `--cpu-fallback` with no GPU, the node counts as one.
    pub fn usable_gpus(&self, settings: &Settings) -> Result<usize, Fault> {
        // Whatever the options say about single ranks, it is the node's GPUs that are counted.
        let settings = Settings {
            gpus_per_rank: None,
            gpu_ranks: GpuRanks::All,
            map_gpu: RankMap::default(),
            ..settings.clone()
        };
        let input = PlannerInput::new(&self.job, &self.node_view, &[self.request_with(&settings)])?;
        let rank = &input.ranks[0];
        let weak = if rank.needs.has_named_gpus {
            0
        } else {
            weak_gpus(&self.node_view.node, &rank.gpus).len()
        };
        Ok((rank.gpus.len() - weak).max(1))
    }

    fn request_with(&self, settings: &Settings) -> RankRequest {
        let mut request = RankRequest::new(&self.job.env, &self.job.identity, settings);
        request.set_mask(self.request.mask());
        request
    }

    /// Plans for the ranks of a job's components, in order.
    pub fn plan(self, components: &[ComponentRanks]) -> Result<Planned, Fault> {
        let count = components.iter().map(|component| component.count).sum();
        if count > MAX_RANKS {
            return Err(Fault::usage(PlanError::TooManyRanks(count)));
        }
        let mut requests = Vec::new();
        for (component, ranks) in (0..).zip(components) {
            let model = RankRequest { component, ..self.request_with(ranks.settings) };
            let numbers = requests.len()..requests.len() + ranks.count;
            requests.extend(numbers.map(|rank| RankRequest {
                rank,
                local_rank: rank,
                ..model.clone()
            }));
        }
        let mut source = NodeSource::Known(&self.node_view);
        let admitted = admit(&self.job, &self.request, &requests, &mut source, &mut |_| {})?;
        Ok(admitted.into_planned(&requests))
    }
}
