//! The planner against hwloc's load of a large machine file, and against itself at ten times the size.

#![allow(missing_docs)]

use std::hint::black_box;
use std::path::Path;

use criterion::{Criterion, criterion_group, criterion_main};
use gpurun::CpuSet;
use gpurun::internal::node::{Node, file};
use gpurun::internal::plan::{Bind, Neighbours, Policy, RankResources, plan};

/// Eight GPUs, each next to an eighth of the cores.
fn node(cores: usize) -> Node {
    let gpu = |i| {
        format!(
            "[[gpu]]\ncpus = '{}-{}'\nnuma = {i}\nfree = '{}G'\n",
            i * cores / 8,
            (i + 1) * cores / 8 - 1,
            400 + 40 * i
        )
    };
    file::parse(&(0..8).map(gpu).collect::<String>()).unwrap()
}

fn planning(c: &mut Criterion) {
    for count in [288, 2880] {
        let node = node(count);
        let ranks = vec![RankResources::anywhere(&node); count];
        c.bench_function(&format!("plan {count} ranks"), |b| {
            b.iter(|| {
                plan(&node, black_box(&ranks), &Policy::default(), &Neighbours::default()).unwrap()
            });
        });
    }
    let node = node(288);
    let pinned: Vec<RankResources> = (0..288u32)
        .map(|cpu| RankResources {
            cpus: CpuSet::from_iter([cpu]),
            ..RankResources::anywhere(&node)
        })
        .collect();
    let narrow = Policy { bind: Bind::Narrow, ..Policy::default() };
    c.bench_function("plan 288 pinned ranks", |b| {
        b.iter(|| plan(&node, black_box(&pinned), &narrow, &Neighbours::default()).unwrap())
    });
}

/// Runs where `GPURUN_CORPUS` has the file.
fn hwloc_load(c: &mut Criterion) {
    use hwlocality::topology::builder::TypeFilter;
    let Some(corpus) = std::env::var_os("GPURUN_CORPUS") else { return };
    let path = Path::new(&corpus).join("hwloc/prrte-turin-4gpu-nvml.xml");
    // One topology stays open, so that hwloc's plugins are loaded once and not timed.
    let _plugins = hwlocality::Topology::builder();
    let builder =
        || hwlocality::Topology::builder().with_io_type_filter(TypeFilter::KeepImportant).unwrap();
    c.bench_function("hwloc loads the Turin file", |b| {
        b.iter(|| builder().from_xml_file(&path).unwrap().build().unwrap())
    });
}

criterion_group!(benches, planning, hwloc_load);
criterion_main!(benches);
