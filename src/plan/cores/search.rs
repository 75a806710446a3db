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
            pieces.into_iter().for_each(|piece| takers[piece.cell].push((rank, piece.cores)));
        }
    }
    for (cell, mut takers) in packing.cells.iter().zip(takers) {
        takers.sort_unstable();
        let used: usize = takers.iter().map(|(_, cores)| cores).sum();
        let (fast, slow) = cell.cores.split_at(cell.fast);
        // Each rank gets the same proportion of fast cores.
        let fast_among = |first: usize| (first * fast.len().min(used)).div_ceil(used);
        let mut start = 0;
        for (rank, cores) in takers {
            let end = start + cores;
            cores_of[rank].extend(&fast[fast_among(start)..fast_among(end)]);
            cores_of[rank].extend(&slow[start - fast_among(start)..end - fast_among(end)]);
            start = end;
        }
    }
}
