//! Where a process's placement comes from: its parent, an outer gpurun, or a plan of its own.

use super::attached::Attached;
use super::binding::{SavedBinding, bind_process};
use super::files::FileOptions;
use super::options::{CallOptions, GPUS};
use super::own_plan;
use super::placement::CallerRank;
use super::record::CallRecord;
use super::shared_gpus::{GpuTurn, SharedGpus, gpu_ids, move_near};
use super::state::EarlierCall;
use super::worker::{self, Kinship};
use crate::container;
use crate::fault::Fault;
use crate::node::Uuid;
use crate::options::Settings;
use crate::plan::GpusPerRank;
use crate::protocol::OuterPlacement;
use crate::rank::{self, Placed};
use crate::site::Identity;
use crate::sys::{Env, affinity};
use crate::units::{counted, listed};

/// The options that keep other jobs off a GPU. They need a claim.
const KEEPING: [&str; 2] = ["exclusive-gpu", "jobs-per-gpu"];
/// The options that only a plan can follow.
const CHOOSING: [&str; 6] = ["gpu-ids", "gpu-mem", "cores", "bind", "prefer", "membind"];

/// One call of a process that has no placement yet.
pub struct FirstCall<'a> {
    pub env: &'a Env,
    /// This process under its launcher.
    pub launch: &'a Identity,
    /// Its place among the ranks that call.
    pub identity: &'a Identity,
    pub options: &'a CallOptions,
}

impl FirstCall<'_> {
    /// `before_fork` is the call that this process remembers of its parent. With
    /// `has_left_command`, an outer gpurun's placement no longer counts.
    pub fn place(
        &self,
        before_fork: Option<&EarlierCall>,
        has_left_command: bool,
    ) -> Result<Attached, Fault> {
        let kinship = Kinship::of_this_process();
        let parent = match before_fork {
            Some(earlier) => Some(earlier.record.clone()),
            None => worker::originals(self.launch).iter().find_map(CallRecord::of),
        };
        // A worker that has set a mask of its own has left its parent's GPUs.
        let close_parent =
            parent.as_ref().filter(|parent| parent.placement.exposure.is_in_force(self.env));
        let shared = match close_parent {
            Some(parent) if kinship == Kinship::Assistant => {
                let (placement, before) = (parent.placement.clone(), SavedBinding::read(self.env));
                let mut attached = Attached::new(placement, parent.caller, before);
                attached.record = CallRecord { process: attached.record.process, ..parent.clone() };
                return Ok(attached);
            }
            Some(parent) => parent.for_workers.clone(),
            None if has_left_command => None,
            None => self.given_by_command(),
        };
        if let Some(shared) = shared {
            return self.inside(shared, kinship);
        }

        // The cores next to the parent's GPU would draw all its workers to that side of the node.
        if let Some(parent) = &parent
            && parent.placement.bind
            && parent.placement.cpus == affinity::cpus_of_all_threads()
        {
            bind_process(&parent.cpus_before)?;
        }
        match before_fork {
            Some(earlier) if close_parent.is_some() => {
                self.on_its_own(self.options.with_defaults(&earlier.options))
            }
            _ => self.on_its_own(self.options.clone()),
        }
    }

    /// What an outer gpurun has given this rank.
    fn given_by_command(&self) -> Option<SharedGpus> {
        let placement = Placed::by_outer_gpurun(self.env, self.launch)?.placement;
        let outside = container::placed_identity(self.env, self.identity);
        let caller = CallerRank::of(outside.as_ref().unwrap_or(self.identity));
        // Where the launcher is hidden, ranks of different jobs can have the same token.
        let name = OuterPlacement::read(self.env)?.owner + &gpu_ids(&placement.gpus);
        Some(SharedGpus { name, placement, caller })
    }

    /// A job of its own, or a rank of one.
    fn on_its_own(&self, mut options: CallOptions) -> Result<Attached, Fault> {
        if let Some(gpu) = self.gpu_of_local_rank() {
            options.given.push(("gpu-ids".into(), Some(gpu)));
        }
        let files = FileOptions::read(self.env, self.identity, &options);
        let mut attached = own_plan::place(self.env, self.identity, &files, &options)?;
        let has_reserved = match attached.record.placement.gpus.len() {
            0 => false,
            1 => options.gpus.is_some() || options.gives_any(&KEEPING),
            _ => true,
        };
        // The node's other GPUs are those of the other ranks.
        if has_reserved || self.launch.local_size > 1 {
            attached.keep_workers_inside();
        }
        Ok(attached)
    }

    /// Under `gpurun -g 4 torchrun`, the GPU that `set_device(LOCAL_RANK)` leads to.
    fn gpu_of_local_rank(&self) -> Option<String> {
        let settings = self.options.over(Settings::default()).ok()?;
        if !self.launch.launcher?.device_is_local_rank
            || self.options.gives_any(&["gpu-ids", "map-gpu"])
            || settings.gpus_per_rank.unwrap_or_default() != GpusPerRank::Exactly(1)
        {
            return None;
        }
        let outer = OuterPlacement::read(self.env)?.placement;
        let gpu = outer.gpus.get(self.launch.local_rank.checked_rem(outer.gpus.len())?)?;
        let is_slice = gpu.uuid.as_ref().is_some_and(Uuid::is_slice);
        (outer.exposure.shows_only_own() && !is_slice).then(|| gpu_ids([gpu]))
    }

    /// A process that runs inside a placement which was made for it or for an ancestor.
    fn inside(&self, shared: SharedGpus, kinship: Kinship) -> Result<Attached, Fault> {
        let settings = self.options.over(Settings::default())?;
        let count = match self.options.gpu_count(&settings) {
            Some(count) if count > shared.count() && shared.count() > 0 => {
                return Err(Fault::usage(format!(
                    "gpus={count}, but this process runs in a job that has {}; ask for more \
                     where that job starts",
                    counted(shared.count(), "GPU")
                )));
            }
            Some(count) => count.min(shared.count()),
            None if kinship == Kinship::Worker && self.options.gpus.is_none() => {
                shared.count().min(1)
            }
            None => shared.count(),
        };
        let is_part = count < shared.count();
        let is_first = kinship == Kinship::Assistant
            || (kinship == Kinship::Program && rank::is_placed_program(self.env));
        let needs_plan = self.options.gives_any(&KEEPING)
            || self.options.gives_any(&["max-busy"])
            || (is_part && self.options.gives_any(&CHOOSING));
        if needs_plan && !is_first && count > 0 {
            return self.planned_inside(&shared, &settings, count);
        }

        let turn = if is_first || shared.count() < 2 {
            GpuTurn::given(0)
        } else if let Some(number) = worker::local_rank_from_parent(self.env) {
            GpuTurn::given(number % shared.count())
        } else {
            shared.take_turn()?
        };
        let start = if is_part { turn.number * count } else { turn.number };
        let (mut part, before) = (shared.part(start, count), SavedBinding::read(self.env));
        let mut warnings = Vec::new();
        if is_part && count > 0 && part.bind {
            warnings = move_near(self.env, &mut part)?;
        } else {
            part.bind = false;
        }
        let mut attached = Attached::new(part, shared.caller, before);
        (attached.turn, attached.warnings) = (turn, warnings);
        if is_part {
            attached.keep_workers_inside();
        } else {
            attached.record.for_workers = Some(shared);
        }
        Ok(attached)
    }

    /// Plans and claims among the GPUs of `shared`, as a gpurun command inside it would. The
    /// configuration files have had their say where the job started.
    fn planned_inside(
        &self,
        shared: &SharedGpus,
        settings: &Settings,
        count: usize,
    ) -> Result<Attached, Fault> {
        let mut gpus = shared.placement.gpus.clone();
        if let Some(list) = settings.gpu_ids() {
            gpus.retain(|gpu| gpu.is_in(list));
            if gpus.is_empty() {
                let all = shared.placement.gpus.iter().map(|gpu| gpu.index.0).collect();
                return Err(Fault::usage(format!(
                    "--gpu-ids {list}: this process runs in a job that has only {}; choose there",
                    listed("GPU", &all)
                )));
            }
        }
        let mut options = self.options.clone();
        options.given.push(("gpu-ids".into(), Some(gpu_ids(&gpus))));
        let vendor = shared.placement.exposure.vendor;
        options.given.push(("vendor".into(), Some(vendor.option_value().into())));
        options.given.push((GPUS.into(), Some(count.to_string())));
        options.gpus = None;
        if !shared.placement.bind && !options.gives_any(&["bind", "cores"]) {
            options.given.push(("bind".into(), Some("none".into())));
        }
        let files = FileOptions::default();
        let mut attached = own_plan::place(self.env, &Identity::alone(), &files, &options)?;
        attached.record.caller = shared.caller;
        attached.keep_workers_inside();
        Ok(attached)
    }
}
