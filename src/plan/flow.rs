//! Least-cost flow where each further unit on an edge may cost more than the one before.
//!
//! The caller gives a feasible flow. It is improved by pushing units round cycles of negative cost
//! until none is left, which proves it optimal. Units move in large steps first and single ones
//! last, so the work grows with the logarithm of their number.

use std::collections::VecDeque;
use std::ops::{Add, Neg};

/// What a flow's cost must be able to do. Its default is zero.
pub trait FlowCost: Copy + Default + Ord + Add<Output = Self> + Neg<Output = Self> {}

impl<C: Copy + Default + Ord + Add<Output = C> + Neg<Output = C>> FlowCost for C {}

/// What the units on an edge cost.
pub enum Price<'a, C> {
    /// Each the same.
    Flat(C),
    /// The cost of the n-th, from 1. It must never fall as n grows.
    Rising(Box<dyn Fn(usize) -> C + 'a>),
}

struct Edge<'a, C> {
    from: usize,
    to: usize,
    capacity: usize,
    flow: usize,
    price: Price<'a, C>,
}

/// A way to move one step of units: along edge `i` at index `2 * i`, or back at `2 * i + 1`.
#[derive(Clone, Copy)]
struct Move<C> {
    from: usize,
    to: usize,
    cost: Option<C>,
}

#[derive(Default)]
pub struct Network<'a, C> {
    edges: Vec<Edge<'a, C>>,
    /// For each vertex, the moves that start there.
    leaving: Vec<Vec<usize>>,
}

impl<C: FlowCost> Edge<'_, C> {
    /// The cost of the unit in the middle of the step above `base`; exact for a step of one.
    fn step_cost(&self, base: usize, step: usize) -> C {
        match &self.price {
            Price::Flat(cost) => *cost,
            Price::Rising(nth) => nth(base + step.div_ceil(2)),
        }
    }

    fn moves(&self, step: usize) -> [Move<C>; 2] {
        let along = (step <= self.capacity - self.flow).then(|| self.step_cost(self.flow, step));
        let back = (step <= self.flow).then(|| -self.step_cost(self.flow - step, step));
        [
            Move { from: self.from, to: self.to, cost: along },
            Move { from: self.to, to: self.from, cost: back },
        ]
    }
}

impl<'a, C: FlowCost> Network<'a, C> {
    /// Adds a vertex and returns its number.
    pub fn vertex(&mut self) -> usize {
        self.leaving.push(Vec::new());
        self.leaving.len() - 1
    }

    /// Adds an empty edge and returns its number.
    pub fn connect(
        &mut self,
        from: usize,
        to: usize,
        capacity: usize,
        price: Price<'a, C>,
    ) -> usize {
        let edge = self.edges.len();
        self.leaving[from].push(2 * edge);
        self.leaving[to].push(2 * edge + 1);
        self.edges.push(Edge { from, to, capacity, flow: 0, price });
        edge
    }

    /// Puts more units on an edge, as part of the flow to start from.
    pub fn carry(&mut self, edge: usize, units: usize) {
        self.edges[edge].flow += units;
    }

    pub fn flow(&self, edge: usize) -> usize {
        self.edges[edge].flow
    }

    /// Moves the flow to where it costs least, or as far as it gets after looking at `budget`
    /// moves. Returns how many it has looked at.
    pub fn minimise(&mut self, budget: usize) -> usize {
        let has_price = |edge: &&Edge<C>| matches!(edge.price, Price::Rising(_));
        let most = self.edges.iter().filter(has_price).map(|edge| edge.flow).max().unwrap_or(0);
        let mut spent = 0;
        // Steps of 1, 8, 64 and so on. The last needs most of the work, so half is kept for it.
        for shift in (1..=most.max(1).ilog(8)).rev() {
            spent += self.cancel_cycles(1 << (3 * shift), (budget / 2).saturating_sub(spent));
        }
        spent + self.cancel_cycles(1, budget.saturating_sub(spent))
    }

    /// Bellman-Ford from all vertices at once. A cycle among its parent pointers has negative cost.
    fn cancel_cycles(&mut self, step: usize, budget: usize) -> usize {
        let vertices = self.leaving.len();
        let mut moves: Vec<Move<C>> = self.edges.iter().flat_map(|edge| edge.moves(step)).collect();
        let mut distance = vec![C::default(); vertices];
        let mut parent: Vec<Option<usize>> = vec![None; vertices];
        let mut queue = WorkList::of_all(vertices);
        let (mut spent, mut next_look) = (0, vertices);
        while spent < budget
            && let Some(vertex) = queue.pop()
        {
            for &i in &self.leaving[vertex] {
                let Move { to, cost: Some(cost), .. } = moves[i] else { continue };
                if distance[vertex] + cost < distance[to] {
                    (distance[to], parent[to]) = (distance[vertex] + cost, Some(i));
                    queue.push(to);
                }
            }
            spent += self.leaving[vertex].len() + 1;
            if spent < next_look {
                continue;
            }
            next_look = spent + vertices;
            for i in cycles(&parent, &moves) {
                let Move { from, to, .. } = moves[i];
                let edge = &mut self.edges[i / 2];
                edge.flow = if i % 2 == 0 { edge.flow + step } else { edge.flow - step };
                moves[i & !1..=i | 1].copy_from_slice(&edge.moves(step));
                parent[to] = None;
                queue.push(from);
            }
        }
        spent
    }
}

/// A queue that holds each vertex at most once.
struct WorkList {
    queue: VecDeque<usize>,
    is_queued: Vec<bool>,
}

impl WorkList {
    fn of_all(vertices: usize) -> WorkList {
        WorkList { queue: (0..vertices).collect(), is_queued: vec![true; vertices] }
    }

    fn push(&mut self, vertex: usize) {
        if !std::mem::replace(&mut self.is_queued[vertex], true) {
            self.queue.push_back(vertex);
        }
    }

    fn pop(&mut self) -> Option<usize> {
        self.queue.pop_front().inspect(|&vertex| self.is_queued[vertex] = false)
    }
}

/// The moves of every cycle among the parent pointers. No two such cycles share a vertex.
fn cycles<C>(parent: &[Option<usize>], moves: &[Move<C>]) -> Vec<usize> {
    let mut found = Vec::new();
    let mut reached_from = vec![None; parent.len()];
    for start in 0..parent.len() {
        let mut vertex = start;
        while let (None, Some(i)) = (reached_from[vertex], parent[vertex]) {
            reached_from[vertex] = Some(start);
            vertex = moves[i].from;
        }
        if reached_from[vertex] == Some(start) {
            let first = vertex;
            while let Some(i) = parent[vertex] {
                found.push(i);
                vertex = moves[i].from;
                if vertex == first {
                    break;
                }
            }
        }
    }
    found
}
