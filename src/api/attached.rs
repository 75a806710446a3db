//! A process that has its placement: what it holds, and how it gives that back.

use std::fs::File;

use super::binding::SavedBinding;
use super::options::CallOptions;
use super::placement::{CallerRank, Placement};
use super::record::CallRecord;
use super::set_mask::{self, SavedVariables};
use super::shared_gpus::{GpuTurn, SharedGpus};
use crate::fault::Fault;
use crate::protocol::RankPlacement;
use crate::sys::process::ProcessId;
use crate::sys::{self, Env, reason};

pub struct Attached {
    pub record: CallRecord,
    /// The options that it was placed with.
    pub options: CallOptions,
    pub warnings: Vec<String>,
    /// Whether the call made a plan, and so a claim.
    pub is_planned: bool,
    /// Its turn at the GPUs that it shares with its parent's other children.
    pub turn: GpuTurn,
    binding_before: SavedBinding,
    variables_before: Option<SavedVariables>,
    published: Option<File>,
}

impl Attached {
    pub fn new(placement: RankPlacement, caller: CallerRank, before: SavedBinding) -> Attached {
        let (process, cpus_before) = (ProcessId::current(), before.cpus.clone());
        Attached {
            record: CallRecord { process, placement, caller, cpus_before, for_workers: None },
            options: CallOptions::default(),
            warnings: Vec::new(),
            is_planned: false,
            turn: GpuTurn::default(),
            binding_before: before,
            variables_before: None,
            published: None,
        }
    }

    pub fn placement(&self) -> Placement {
        Placement::new(&self.record.placement, self.record.caller, &self.warnings)
    }

    /// Has this process's workers divide its own GPUs.
    pub fn keep_workers_inside(&mut self) {
        let (placement, caller) = (self.record.placement.clone(), self.record.caller);
        self.record.for_workers = Some(SharedGpus { name: sys::random_name(), placement, caller });
    }

    /// Lets workers read the record as it is now.
    pub fn publish(&mut self) {
        match self.record.publish() {
            Ok(file) => self.published = Some(file),
            Err(error) => self.warnings.push(format!(
                "workers that are not forked will not learn of this placement ({})",
                reason(&error)
            )),
        }
    }

    /// Sets the mask, if the call asks for that and no earlier one has done it.
    pub fn set_mask(&mut self, env: &Env, options: &CallOptions) -> Result<(), Fault> {
        if options.sets_mask && self.variables_before.is_none() {
            // SAFETY: whoever gives the option vouches for this, and for the call that undoes it.
            self.variables_before =
                Some(unsafe { set_mask::set(env, &mut self.record.placement) }?);
            self.keep_workers_inside();
            self.publish();
        }
        Ok(())
    }

    /// Undoes the binding and the mask. Returns what could not be undone.
    pub fn undo(self, env: &Env) -> Vec<String> {
        let (placement, before) = (&self.record.placement, &self.binding_before);
        let mut outcomes = Vec::new();
        if placement.bind && placement.cpus != before.cpus {
            outcomes.push(before.restore_cpus());
        }
        if self.is_planned && !placement.memory_nodes.is_empty() {
            outcomes.push(before.restore_memory());
        }
        if let Some(variables) = &self.variables_before {
            // SAFETY: see `set_mask`.
            outcomes.push(unsafe { variables.restore(env) });
        }
        outcomes.into_iter().filter_map(Result::err).map(|fault| fault.message).collect()
    }
}
