//! The rules for the choice of GPUs, as one ordered cost.

use std::ops::{Add, Neg};

use crate::plan::input::Prefer;

/// A placement rule. No amount of a later one makes up for a unit of an earlier one.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Fits,
    Even,
    /// Each component of a coupled job is even by itself too.
    EvenComponents,
    /// NVLink or the like among one rank's GPUs.
    RankFabric,
    Near,
    /// PCIe paths among one rank's GPUs.
    RankPcie,
    Freest,
    /// Links among all the job's GPUs.
    JobLinks,
}

const RULES: usize = 8;

/// One amount for each rule, compared in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost([i64; RULES]);

/// Each rule's place in the order that `--prefer` asks for.
#[derive(Clone, Copy)]
pub struct RuleOrder([usize; RULES]);

impl RuleOrder {
    pub fn new(prefer: Prefer) -> RuleOrder {
        use Rule::*;
        let order = match prefer {
            Prefer::Balance => {
                [Fits, Even, EvenComponents, RankFabric, Near, RankPcie, Freest, JobLinks]
            }
            Prefer::Locality => {
                [Fits, Near, Even, EvenComponents, RankFabric, RankPcie, Freest, JobLinks]
            }
            Prefer::Memory | Prefer::Idle => {
                [Fits, Even, EvenComponents, Freest, RankFabric, Near, RankPcie, JobLinks]
            }
        };
        let mut places = [0; RULES];
        order.into_iter().enumerate().for_each(|(place, rule)| places[rule as usize] = place);
        RuleOrder(places)
    }

    /// `amount` against `rule`.
    pub fn cost(&self, rule: Rule, amount: i64) -> Cost {
        let mut cost = Cost::default();
        cost.0[self.0[rule as usize]] = amount;
        cost
    }
}

impl Add for Cost {
    type Output = Cost;

    fn add(mut self, other: Cost) -> Cost {
        for i in 0..RULES {
            self.0[i] += other.0[i];
        }
        self
    }
}

impl Neg for Cost {
    type Output = Cost;

    fn neg(mut self) -> Cost {
        for amount in &mut self.0 {
            *amount = -*amount;
        }
        self
    }
}
