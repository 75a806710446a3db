//! All that the choice of GPUs depends on.

use super::cost::{Cost, Rule, RuleOrder};
use super::kinds::RankKind;
use super::linked::LinkTable;
use crate::plan::capacity::{GpuCapacity, JobLoad};
use crate::plan::input::Bind;
use crate::plan::pool::Pool;
use crate::units::Mib;

pub struct Problem<'a> {
    pub pool: &'a Pool<'a>,
    pub capacities: &'a [GpuCapacity],
    pub kinds: &'a [RankKind],
    /// Each rank's number of cores.
    pub widths: &'a [usize],
    pub bind: Bind,
    pub order: RuleOrder,
    pub links: LinkTable,
}

impl Problem<'_> {
    /// What the last rank of a GPU's load costs, if that rank needs `need`.
    pub fn last_rank(&self, gpu: usize, load: JobLoad, need: Option<Mib>) -> Cost {
        let capacity = &self.capacities[gpu];
        self.order.cost(Rule::Fits, capacity.misfit(load, need))
            + self.order.cost(Rule::Even, load.ranks as i64)
            + self.order.cost(Rule::Freest, capacity.scarcity(load.ranks))
    }

    /// Whether any rank gets more than one GPU.
    pub fn has_several_per_rank(&self) -> bool {
        self.kinds.iter().any(|kind| kind.each > 1)
    }

    /// How many components are spread by themselves.
    pub fn components(&self) -> usize {
        self.kinds.iter().filter_map(|kind| kind.component).max().map_or(0, |last| last + 1)
    }
}
