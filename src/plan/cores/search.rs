//! The search for the most compact packing, and the cores that it gives each rank.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::cells::Packing;
use super::pack::{PackStyle, Packed, Piece, fewest_spans, pack};

/// Tries packings until one cannot be beaten or `budget` cells have been looked at.
///
/// It varies one choice of the best packing that it has not varied yet, so it improves like a
/// local search, and on a small node it ends up trying everything.
pub fn best(packing: &Packing, budget: usize) -> Option<Packed> {
    let mut best = pack(packing, PackStyle::Spread, &[])?;
    let fewest = fewest_spans(packing);
    let is_perfect = |packed: &Packed| {
        packed.score.spans == fewest && packed.score.penalty == packing.least_penalty
    };
    if is_perfect(&best) {
        return Some(best);
    }
    let work = best.steps * (packing.cells.len() + 4);
    let mut attempts = budget / work;
    let mut unvaried =
        BinaryHeap::from([Reverse((best.score, PackStyle::Spread, Vec::new(), best.steps))]);
    let tight = pack(packing, PackStyle::Tight, &[])?;
    unvaried.push(Reverse((tight.score, PackStyle::Tight, Vec::new(), tight.steps)));
    if tight.score < best.score {
        best = tight;
    }
    while let Some(Reverse((_, style, mut choices, steps))) = unvaried.pop() {
        for step in choices.len()..steps {
            choices.push(0);
            loop {
                if attempts == 0 {
                    return Some(best);
                }
                attempts -= 1;
                choices[step] += 1;
                let Some(packed) = pack(packing, style, &choices) else { break };
                unvaried.push(Reverse((packed.score, style, choices.clone(), packed.steps)));
                if packed.score < best.score {
                    best = packed;
                }
            }
            choices[step] = 0;
        }
    }
    Some(best)
}

/// Fills in the ranks' cores. Earlier ranks get the nearer shapes, and then the earlier cores.
pub fn hand_out(packing: &Packing, packed: Packed, cores_of: &mut [Vec<usize>]) {
    let mut takers = vec![Vec::new(); packing.cells.len()];
    for (squad, mut shapes) in packing.squads.iter().zip(packed.shapes) {
        let penalty = |piece: &Piece| {
            squad.distances[packing.cells[piece.cell].zone].penalty() * piece.cores as i64
        };
        shapes.iter_mut().for_each(|pieces| pieces.sort_unstable());
        shapes.sort_by_cached_key(|pieces| {
            (
                pieces.iter().map(penalty).sum::<i64>(),
                pieces.iter().map(|piece| piece.cell).collect::<Vec<_>>(),
            )
        });
        for (&rank, pieces) in squad.ranks.iter().zip(shapes) {
            pieces.into_iter().for_each(|piece| {
                takers[piece.cell].push(CellUser {
                    lacks_gpu: !squad.has_gpu,
                    rank,
                    cores: piece.cores,
                })
            });
        }
    }
    for (cell, mut takers) in packing.cells.iter().zip(takers) {
        takers.sort_unstable();
        let (mut fast, mut slow) = cell.cores.split_at(cell.fast);
        // The ranks with a GPU choose first, and each of them gets the same proportion of fast cores.
        for alike in takers.chunk_by(|a, b| a.lacks_gpu == b.lacks_gpu) {
            let used: usize = alike.iter().map(|taker| taker.cores).sum();
            let all_fast = fast.len().min(used);
            let fast_among = |first: usize| (first * all_fast).div_ceil(used);
            let mut start = 0;
            for taker in alike {
                let own_fast = fast_among(start + taker.cores) - fast_among(start);
                cores_of[taker.rank].extend(fast.split_off(..own_fast).into_iter().flatten());
                cores_of[taker.rank]
                    .extend(slow.split_off(..taker.cores - own_fast).into_iter().flatten());
                start += taker.cores;
            }
        }
    }
}

/// A rank that has a piece of a cell.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct CellUser {
    lacks_gpu: bool,
    rank: usize,
    cores: usize,
}
