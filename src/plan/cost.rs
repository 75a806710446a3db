//! The placement rules as one ordered cost.

use std::ops::{Add, Mul, Neg};

use super::input::Prefer;

/// A placement rule. No amount of a later one makes up for a unit of an earlier one.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Fits,
    Even,
    OwnCores,
    Near,
    Freest,
    Linked,
}

/// One amount for each rule, compared in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost([i64; 6]);

impl Cost {
    pub const ZERO: Cost = Cost([0; 6]);
    /// Dearer than any placement.
    pub const UNPLACED: Cost = Cost([1 << 30, 0, 0, 0, 0, 0]);

    /// `amount` against `rule`, ranked as `prefer` ranks the rules.
    pub fn of(rule: Rule, amount: i64, prefer: Prefer) -> Cost {
        use Rule::*;
        // Even concerns only GPUs and OwnCores only cores, so their mutual order never matters.
        // That lets Near go before Even without ever going before OwnCores.
        let order = match prefer {
            Prefer::Balance => [Fits, OwnCores, Even, Near, Freest, Linked],
            Prefer::Locality => [Fits, OwnCores, Near, Even, Freest, Linked],
            Prefer::Memory => [Fits, OwnCores, Even, Freest, Near, Linked],
        };
        Cost(order.map(|other| if other == rule { amount } else { 0 }))
    }
}

impl Add for Cost {
    type Output = Cost;

    fn add(self, other: Cost) -> Cost {
        Cost(std::array::from_fn(|i| self.0[i] + other.0[i]))
    }
}

impl Mul<usize> for Cost {
    type Output = Cost;

    fn mul(self, times: usize) -> Cost {
        Cost(self.0.map(|amount| amount * times as i64))
    }
}

impl Neg for Cost {
    type Output = Cost;

    fn neg(self) -> Cost {
        Cost(self.0.map(|amount| -amount))
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Cost>>(costs: I) -> Cost {
        costs.fold(Cost::ZERO, Add::add)
    }
}
