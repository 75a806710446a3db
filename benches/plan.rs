//! The planner: usual jobs, against hwloc's load of a large machine file, and then the hardest
//! inputs that are known, each at two sizes.

#![allow(missing_docs, clippy::print_stdout)]

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use gpurun::CpuSet;
use gpurun::internal::Mib;
use gpurun::internal::node::{Core, Gpu, GpuIndex, Node};
use gpurun::internal::plan::{Bind, GpusPerRank, Neighbours, Policy, RankResources, plan};

struct Job {
    node: Node,
    ranks: Vec<RankResources>,
    policy: Policy,
    neighbours: Neighbours,
}

/// The same number for the same seed, without a pattern.
fn scatter(seed: usize) -> usize {
    let mixed = (seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 33) as usize
}

impl Job {
    /// Two sockets, caches of 8 cores, and a NUMA node for each GPU. The GPUs are linked in pairs,
    /// and differ in free memory.
    fn new(cores: usize, gpus: usize, ranks: usize) -> Job {
        let core = |cpu: usize| Core {
            cpus: CpuSet::from_iter([cpu]),
            socket: Some((2 * cpu / cores) as u32),
            numa: Some((gpus * cpu / cores) as u32),
            l3: Some(cpu as u32 / 8),
            slow: false,
        };
        let gpu = |i: usize| Gpu {
            cpus: Some((0..cores).filter(|cpu| gpus * cpu / cores == i).collect()),
            numa: Some(i as u32),
            free: Some(Mib((4000 + scatter(i) as u64 % 4000) << 10)),
            ..Gpu::default()
        };
        let mut node = Node {
            cores: (0..cores).map(core).collect(),
            gpus: (0..gpus).map(gpu).collect(),
            ..Node::default()
        };
        let devices = node.devices();
        for a in 0..gpus {
            for b in 0..a {
                let link = if a / 2 == b / 2 { "NV4" } else { "SYS" };
                node.links.set(devices[a], devices[b], link.parse().unwrap());
            }
        }
        let ranks = vec![RankResources::anywhere(&node); ranks];
        Job { node, ranks, policy: Policy::default(), neighbours: Neighbours::default() }
    }

    fn each(mut self, change: impl Fn(usize, &mut RankResources)) -> Job {
        self.ranks.iter_mut().enumerate().for_each(|(number, rank)| change(number, rank));
        self
    }

    /// Binds each rank to some CPUs, given by the first and their number.
    fn bound(mut self, mask: impl Fn(usize) -> (usize, usize)) -> Job {
        self.policy.bind = Bind::Narrow;
        let last_cpu = self.node.cores.len() - 1;
        self.each(|number, rank| {
            let (first, count) = mask(number);
            rank.cpus = format!("{first}-{}", last_cpu.min(first + count - 1)).parse().unwrap();
        })
    }

    fn wide(self, cores: usize) -> Job {
        self.each(|_, rank| rank.needs.cores = Some(cores))
    }

    fn with_gpus(self, each: usize) -> Job {
        self.each(|_, rank| rank.needs.gpus = GpusPerRank::Exactly(each))
    }

    fn time(&self) -> Duration {
        median(|| {
            _ = black_box(
                plan(&self.node, black_box(&self.ranks), &self.policy, &self.neighbours).unwrap(),
            )
        })
    }
}

/// Of the runs that fit in half a second, and at least three.
fn median(work: impl Fn()) -> Duration {
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.len() < 3 || start.elapsed() < Duration::from_millis(500) {
        let before = Instant::now();
        work();
        times.push(before.elapsed());
    }
    times.sort();
    times[times.len() / 2]
}

fn milliseconds(time: Duration) -> String {
    format!("{:9.2} ms", time.as_secs_f64() * 1e3)
}

/// Times a job of some size, and of ten times that.
fn compare(title: &str, size: usize, job: impl Fn(usize) -> Job) {
    let (small, large) = (job(size).time(), job(10 * size).time());
    let ratio = large.as_secs_f64() / small.as_secs_f64();
    println!("{title:62} {size:5} {} {} {ratio:5.1}x", milliseconds(small), milliseconds(large));
}

fn on_eight_gpus() {
    let full = |ranks| Job::new(ranks, 8, ranks);
    compare("N ranks on N cores and 8 GPUs", 288, full);
    compare("  pinned to a core each", 288, |n| full(n).bound(|rank| (rank, 1)));
    compare("  in masks of 4 cores that overlap", 288, |n| full(n).bound(|rank| (rank, 4)));
    compare("  in masks of 16 cores that overlap", 288, |n| full(n).bound(|rank| (rank, 16)));
    compare("  in masks of half the node that overlap", 288, |n| {
        full(n).bound(|rank| (rank / 2, n / 2))
    });
    compare("  in nested masks", 288, |n| full(n).bound(|rank| (0, rank + 1)));
    compare("  in scattered masks", 288, |n| {
        full(n).bound(|rank| (scatter(rank) % n, 1 + scatter(rank + n) % 12))
    });
    compare("  half pinned, and half unbound", 288, |n| {
        full(n).bound(|rank| if rank % 2 == 0 { (rank, 1) } else { (0, n) })
    });
    compare("8 ranks of 5/48 of N cores", 288, |n| Job::new(n, 8, 8).wide(5 * n / 48));
    compare("N/6 ranks of 5 cores", 288, |n| Job::new(n, 8, n / 6).wide(5));
}

/// Jobs for a node of these cores and GPUs. The largest is at the limits: 8,192 CPUs, 256 GPUs and 65,536 ranks.
fn hard_jobs(size: usize, node: impl Fn(usize) -> (usize, usize)) {
    let case = |title: &str, job: &dyn Fn(usize, usize) -> Job| {
        compare(title, size, |n| job(node(n).0, node(n).1));
    };
    let crowded = |cores: usize, gpus| Job::new(cores, gpus, 8 * cores);
    case("  a rank for every second GPU", &|cores, gpus| Job::new(cores, gpus, gpus / 2));
    case("    pinned to one socket", &|cores, gpus| {
        Job::new(cores, gpus, gpus / 2).bound(|rank| (rank, 1))
    });
    case("    half as wide again as a NUMA node", &|cores, gpus| {
        Job::new(cores, gpus, gpus / 2).wide(3 * cores / gpus / 2)
    });
    case("  2 GPUs per rank, on half of the GPUs", &|cores, gpus| {
        Job::new(cores, gpus, gpus / 4).with_gpus(2)
    });
    case("  3 ranks with half of the GPUs each", &|cores, gpus| {
        Job::new(cores, gpus, 3).with_gpus(gpus / 2)
    });
    case("  a pinned rank on most cores", &|cores, gpus| {
        Job::new(cores, gpus, cores * 9 / 10).bound(|rank| (rank, 1))
    });
    case("  beside another job", &|cores, gpus| {
        let cpus = (0..cores / 4).map(|rank| CpuSet::from_iter([scatter(rank) % cores])).collect();
        let neighbours = Neighbours { cpus, ..Neighbours::default() };
        Job { neighbours, ..Job::new(cores, gpus, cores / 4) }
    });
    case("  8 ranks for each core", &crowded);
    case("    of 32 cores", &|cores, gpus| crowded(cores, gpus).wide(32));
    case("    with 8 GPUs", &|cores, gpus| crowded(cores, gpus).with_gpus(8));
    case("    with half of the GPUs", &|cores, gpus| crowded(cores, gpus).with_gpus(gpus / 2));
    case("    pinned", &|cores, gpus| crowded(cores, gpus).bound(|rank| (rank % cores, 1)));
    case("    in scattered masks", &|cores, gpus| {
        crowded(cores, gpus)
            .bound(|rank| (scatter(rank) % cores, 1 + scatter(rank + cores) % cores))
    });
    case("    with 1,024 different memory needs", &|cores, gpus| {
        crowded(cores, gpus)
            .each(|number, rank| rank.needs.gpu_mem = Some(Mib(1 + number as u64 % 1024)))
    });
    case("    pinned, with 1,024 sets of visible GPUs", &|cores, gpus| {
        let is_visible = |number: usize, gpu: &GpuIndex| {
            !scatter(number % 1024 * gpus + gpu.0).is_multiple_of(4)
        };
        let pinned = crowded(cores, gpus).bound(|rank| (scatter(rank) % cores, 1));
        pinned.each(|number, rank| rank.gpus.retain(|gpu| is_visible(number, gpu)))
    });
}

/// Runs where `GPURUN_CORPUS` has the file.
fn hwloc_load() {
    use hwlocality::topology::builder::TypeFilter;
    let Some(corpus) = std::env::var_os("GPURUN_CORPUS") else { return };
    let path = Path::new(&corpus).join("hwloc/prrte-turin-4gpu-nvml.xml");
    // One topology stays open, so that hwloc's plugins are loaded once and not timed.
    let _plugins = hwlocality::Topology::builder();
    let builder =
        || hwlocality::Topology::builder().with_io_type_filter(TypeFilter::KeepImportant).unwrap();
    let time = median(|| _ = black_box(builder().from_xml_file(&path).unwrap().build().unwrap()));
    println!("{:68} {}", "hwloc loads the Turin file", milliseconds(time));
}

fn main() {
    println!("{:62} {:>5} {:>12} {:>12}", "Job", "N", "At N", "At 10 N");
    on_eight_gpus();
    println!("256 GPUs and N cores");
    hard_jobs(819, |cores| (cores, 256));
    println!("N GPUs and 8,192 cores");
    hard_jobs(25, |gpus| (8192, gpus));
    hwloc_load();
}
