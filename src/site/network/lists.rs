//! Lists of adapters. Each library has its own way to write one.

use crate::node::Nic;

/// A list with or without the `^` that turns it into its opposite.
struct SignedList<'a> {
    excludes: bool,
    entries: &'a str,
}

impl SignedList<'_> {
    fn of(list: &str) -> SignedList<'_> {
        let rest = list.strip_prefix('^');
        SignedList { excludes: rest.is_some(), entries: rest.unwrap_or(list) }
    }
}

/// `UCX_NET_DEVICES`: whole names, with or without the port, or `all`.
pub fn ucx_allows(list: &str, nic: &Nic) -> bool {
    let SignedList { excludes, entries } = SignedList::of(list);
    let with_port = nic.name_and_port();
    let names = |entry| entry == "all" || in_range(entry, &nic.name) || in_range(entry, &with_port);
    entries.split(',').any(names) != excludes
}

/// Whether `entry` is `name`, or a range such as `mlx5_[0-3]:1` that holds it.
fn in_range(entry: &str, name: &str) -> bool {
    let holds = || {
        let (prefix, rest) = entry.split_once('[')?;
        let (range, suffix) = rest.split_once(']')?;
        let (low, high) = range.split_once('-')?;
        let number: u32 = name.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()?;
        Some((low.parse().ok()?..=high.parse().ok()?).contains(&number))
    };
    entry == name || holds() == Some(true)
}

/// `NCCL_IB_HCA`: the starts of names, or whole names after `=`, each with or without a port.
pub fn nccl_allows(list: &str, nic: &Nic) -> bool {
    let SignedList { excludes, entries } = SignedList::of(list);
    let exact = entries.strip_prefix('=');
    let names = |entry: &str| {
        let mut fields = entry.split(':');
        let name = fields.next().unwrap_or_default();
        let port = fields.next().and_then(|port| port.parse::<u32>().ok());
        let has_name = if exact.is_some() { nic.name == name } else { nic.name.starts_with(name) };
        has_name && port.is_none_or(|port| port == nic.port_or_first())
    };
    let entries: Vec<&str> =
        exact.unwrap_or(entries).split(',').filter(|entry| !entry.is_empty()).collect();
    // To NCCL, an empty list names every adapter.
    (entries.is_empty() || entries.into_iter().any(names)) != excludes
}

/// `FI_VERBS_DEVICE_NAME`: the starts of names, in either case.
pub fn verbs_allows(list: &str, nic: &Nic) -> bool {
    let name = nic.name.to_ascii_lowercase();
    list.to_ascii_lowercase().split(',').any(|entry| name.starts_with(entry))
}

/// The lists of libfabric's other providers: whole names, or `all`.
pub fn names_allow(list: &str, nic: &Nic) -> bool {
    list == "all" || list.split(',').any(|entry| entry == nic.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of `mlx5_0`, `mlx5_1` and `mlx5_10` a list allows. The last is active on port 2.
    fn allowed(allows: fn(&str, &Nic) -> bool, list: &str) -> Vec<u32> {
        let nic = |number: u32| Nic {
            name: format!("mlx5_{number}"),
            port: Some(if number == 10 { 2 } else { 1 }),
            ..Nic::default()
        };
        [0, 1, 10].into_iter().filter(|&number| allows(list, &nic(number))).collect()
    }

    #[test]
    fn ucx_takes_whole_names() {
        for (list, expected) in [
            ("all", &[0, 1, 10][..]),
            ("eth0,all", &[0, 1, 10]),
            ("mlx5_1", &[1]),
            ("mlx5_0:1,mlx5_10:1", &[0]),
            ("^mlx5_0:1,mlx5_1", &[10]),
            ("mlx5_[1-10]", &[1, 10]),
            ("^mlx5_[1-10]:1", &[0, 10]),
            ("mlx5", &[]),
            ("", &[]),
        ] {
            assert_eq!(allowed(ucx_allows, list), expected, "{list}");
        }
    }

    #[test]
    fn nccl_takes_prefixes_unless_told_otherwise() {
        for (list, expected) in [
            ("mlx5", &[0, 1, 10][..]),
            ("mlx5_1", &[1, 10]),
            ("=mlx5_1", &[1]),
            ("^mlx5_1", &[0]),
            ("^=mlx5_1,", &[0, 10]),
            ("mlx5:2", &[10]),
            ("=mlx5_0:1,mlx5_10:1", &[0]),
            ("", &[0, 1, 10]),
        ] {
            assert_eq!(allowed(nccl_allows, list), expected, "{list}");
        }
    }

    #[test]
    fn libfabrics_verbs_provider_takes_prefixes() {
        assert_eq!(allowed(verbs_allows, "MLX5_1,mlx4"), [1, 10]);
    }
}
