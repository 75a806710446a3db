//! Grouping that keeps order, so that the same input always gives the same plan.

/// Sorts items into groups with equal keys. Groups and members keep the order of first appearance.
pub fn group_by<K: Clone + Eq + std::hash::Hash, T>(
    items: impl IntoIterator<Item = (K, T)>,
) -> Vec<(K, Vec<T>)> {
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    let mut places = std::collections::HashMap::new();
    let mut last = 0;
    for (key, item) in items {
        // Neighbours nearly always match, which saves hashing the key.
        if groups.get(last).is_none_or(|(known, _)| *known != key) {
            last = *places.entry(key.clone()).or_insert(groups.len());
            if last == groups.len() {
                groups.push((key, Vec::new()));
            }
        }
        groups[last].1.push(item);
    }
    groups
}
