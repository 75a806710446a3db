//! Least-cost flow where each further unit on an edge may cost more than the one before.
//!
//! A feasible flow is improved by pushing units round cycles of negative cost until none is
//! left, which proves it optimal. Units move in large steps first and single ones last, so the
//! work grows with the logarithm of the number of ranks.

use super::cost::Cost;

/// What the units on an edge cost.
pub enum Price<'a> {
    /// Each the same.
    Flat(Cost),
    /// The cost of the n-th, from 1. It must never fall as n grows.
    Rising(Box<dyn Fn(usize) -> Cost + 'a>),
}

struct Edge<'a> {
    from: usize,
    to: usize,
    capacity: usize,
    flow: usize,
    price: Price<'a>,
}

/// A way to move one step of units: along edge `i` at index `2 * i`, or back at `2 * i + 1`.
#[derive(Clone, Copy)]
struct Move {
    from: usize,
    to: usize,
    cost: Option<Cost>,
}

#[derive(Default)]
pub struct Network<'a> {
    edges: Vec<Edge<'a>>,
    nodes: usize,
}

impl Edge<'_> {
    /// The cost of the unit in the middle of the step above `base`; exact for a step of one.
    fn step_cost(&self, base: usize, step: usize) -> Cost {
        match &self.price {
            Price::Flat(cost) => *cost,
            Price::Rising(nth) => nth(base + step.div_ceil(2)),
        }
    }

    fn moves(&self, step: usize) -> [Move; 2] {
        let along = (step <= self.capacity - self.flow).then(|| self.step_cost(self.flow, step));
        let back = (step <= self.flow).then(|| -self.step_cost(self.flow - step, step));
        [
            Move { from: self.from, to: self.to, cost: along },
            Move { from: self.to, to: self.from, cost: back },
        ]
    }
}

impl<'a> Network<'a> {
    /// Adds an empty edge and returns its number.
    pub fn connect(&mut self, from: usize, to: usize, capacity: usize, price: Price<'a>) -> usize {
        self.nodes = self.nodes.max(from.max(to) + 1);
        self.edges.push(Edge { from, to, capacity, flow: 0, price });
        self.edges.len() - 1
    }

    /// Starts `units` at `from`, on an edge to `sink` that is dearer than any real path.
    pub fn supply(&mut self, from: usize, sink: usize, units: usize) {
        let edge = self.connect(from, sink, units, Price::Flat(Cost::UNPLACED));
        self.edges[edge].flow = units;
    }

    pub fn flow(&self, edge: usize) -> usize {
        self.edges[edge].flow
    }

    pub fn total_cost(&self) -> Cost {
        let total = |edge: &Edge| match &edge.price {
            Price::Flat(cost) => *cost * edge.flow,
            Price::Rising(nth) => (1..=edge.flow).map(nth).sum(),
        };
        self.edges.iter().map(total).sum()
    }

    /// Moves the flow to where it costs least.
    pub fn minimise(&mut self) {
        let most = self.edges.iter().map(|edge| edge.flow).max().unwrap_or(0);
        for shift in (0..=most.max(1).ilog2()).rev() {
            self.cancel_cycles(1 << shift);
        }
    }

    /// Bellman-Ford from all nodes at once. A cycle among its parent pointers has negative cost.
    fn cancel_cycles(&mut self, step: usize) {
        let mut moves: Vec<Move> = self.edges.iter().flat_map(|edge| edge.moves(step)).collect();
        let mut distance = vec![Cost::ZERO; self.nodes];
        let mut parent: Vec<Option<usize>> = vec![None; self.nodes];
        loop {
            let mut settled = true;
            // Edges are added from the sources towards the sink, so a pass follows them that way
            // and then back, and finds most cycles at once.
            for i in (0..moves.len()).step_by(2).chain((1..moves.len()).rev().step_by(2)) {
                let Move { from, to, cost: Some(cost) } = moves[i] else { continue };
                if distance[from] + cost < distance[to] {
                    (distance[to], parent[to], settled) = (distance[from] + cost, Some(i), false);
                }
            }
            if settled {
                return;
            }
            let cycles = cycles(&parent, &moves);
            for &i in &cycles {
                let edge = &mut self.edges[i / 2];
                edge.flow = if i % 2 == 0 { edge.flow + step } else { edge.flow - step };
                moves[i & !1..=i | 1].copy_from_slice(&edge.moves(step));
            }
            if !cycles.is_empty() {
                parent.fill(None);
            }
        }
    }
}

/// The moves of every cycle among the parent pointers. No two such cycles share a node.
fn cycles(parent: &[Option<usize>], moves: &[Move]) -> Vec<usize> {
    let mut found = Vec::new();
    let mut reached_from = vec![None; parent.len()];
    for start in 0..parent.len() {
        let mut node = start;
        while let (None, Some(i)) = (reached_from[node], parent[node]) {
            reached_from[node] = Some(start);
            node = moves[i].from;
        }
        if reached_from[node] == Some(start) {
            let first = node;
            while let Some(i) = parent[node] {
                found.push(i);
                node = moves[i].from;
                if node == first {
                    break;
                }
            }
        }
    }
    found
}
