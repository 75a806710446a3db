//! Grouping that keeps order, so that the same input always gives the same plan.

use std::collections::HashMap;
use std::hash::Hash;

/// Numbers the different keys in the order of first appearance. Returns the number of each item,
/// and the key of each number.
pub fn number_alike<K: Clone + Eq + Hash>(
    items: impl IntoIterator<Item = K>,
) -> (Vec<usize>, Vec<K>) {
    let (mut numbers, mut keys) = (Vec::new(), Vec::new());
    let mut known = HashMap::new();
    let mut last = 0;
    for key in items {
        // Neighbours nearly always match, which saves hashing the key.
        if keys.get(last) != Some(&key) {
            last = *known.entry(key.clone()).or_insert(keys.len());
            if last == keys.len() {
                keys.push(key);
            }
        }
        numbers.push(last);
    }
    (numbers, keys)
}

/// Sorts items into groups with equal keys. Groups and members keep the order of first appearance.
pub fn group_by<K: Clone + Eq + Hash, T>(
    items: impl IntoIterator<Item = (K, T)>,
) -> Vec<(K, Vec<T>)> {
    let (keys, members): (Vec<K>, Vec<T>) = items.into_iter().unzip();
    let (numbers, keys) = number_alike(keys);
    let mut groups: Vec<(K, Vec<T>)> = keys.into_iter().map(|key| (key, Vec::new())).collect();
    for (number, member) in numbers.into_iter().zip(members) {
        groups[number].1.push(member);
    }
    groups
}
