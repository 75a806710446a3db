//! How many tasks run at a time, on which nodes, and with how many cores. This is a pure function.
//!
//! A slot is the room for one task. It names no GPU and no core: the task finds those itself, among
//! the other jobs on its nodes.

use std::cmp::Reverse;

use super::nodes::FarmNode;
use crate::fault::Fault;
use crate::options::Settings;
use crate::plan::GpusPerRank;
use crate::site::launcher::srun::{NodeCapacity, spread};
use crate::site::start::{HostRanks, Layout};
use crate::units::{Mib, counted};

/// The most tasks on a GPU where only `--gpu-mem` limits them.
const MOST_BY_MEMORY: usize = 32;

/// The ranks of each task.
pub struct TaskRanks<'a> {
    /// How many they are, and on how many nodes if the user has said so.
    pub layout: Layout,
    pub settings: &'a Settings,
    /// The GPUs of each.
    pub gpus: GpusPerRank,
    /// The threads of each, if the user has given a number.
    pub threads: Option<usize>,
}

/// The room for one task.
#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    /// Its nodes, each with its ranks.
    pub hosts: Vec<HostRanks>,
    /// Each rank's share of the cores.
    pub cores: usize,
}

/// One node's part in some equal slots.
struct NodePart<'a> {
    node: &'a FarmNode,
    ranks: usize,
}

impl TaskRanks<'_> {
    /// The slots for a number of tasks, in the order in which to fill them, and a warning if GPUs
    /// are left over.
    pub fn slots(
        &self,
        nodes: &[FarmNode],
        tasks: usize,
    ) -> Result<(Vec<Slot>, Option<String>), Fault> {
        let groups: Vec<Vec<NodePart>> =
            self.groups(nodes)?.iter().map(|group| self.parts(group)).collect();
        let least = |parts: &[NodePart], count: &dyn Fn(&NodePart) -> usize| {
            parts.iter().map(count).min().unwrap_or(0)
        };
        let room: Vec<usize> =
            groups.iter().map(|parts| least(parts, &|part| self.room(part))).collect();
        // Each group gets one before any gets a second.
        let rounds = 0..room.iter().copied().max().unwrap_or(0);
        let room = &room;
        let order = rounds.flat_map(|round| (0..room.len()).filter(move |&i| room[i] > round));
        let order: Vec<usize> = order.take(tasks).collect();
        if order.is_empty() {
            return Err(self.lack_of_memory(&groups[0]));
        }

        let mut used = vec![0; groups.len()];
        order.iter().for_each(|&i| used[i] += 1);
        let slot = |&i: &usize| Slot {
            hosts: (groups[i].iter())
                .map(|part| HostRanks { name: part.node.name.clone(), ranks: part.ranks })
                .collect(),
            cores: least(&groups[i], &|part| self.share_of_cores(part, used[i])),
        };
        let gpus_used = groups.iter().zip(&used).flat_map(|(parts, &count)| {
            parts.iter().map(move |part| part.node.gpus.len().min(count * self.gpus_of(part)))
        });
        let idle =
            nodes.iter().map(|node| node.gpus.len()).sum::<usize>() - gpus_used.sum::<usize>();
        let warning = (idle > 0 && order.len() < tasks).then(|| {
            format!(
                "no more tasks fit at a time, which leaves {} idle; change -n, -g, -c or --gpu-mem",
                counted(idle, "GPU")
            )
        });
        Ok((order.iter().map(slot).collect(), warning))
    }

    /// The GPUs that a rank needs at least.
    fn least_gpus(&self) -> usize {
        match self.gpus {
            GpusPerRank::Exactly(count) => count,
            GpusPerRank::UpTo(_) | GpusPerRank::Auto => 1,
        }
    }

    /// The GPUs that each of a node's ranks gets.
    fn gpus_per_rank(&self, node: &FarmNode, ranks: usize) -> usize {
        match self.gpus {
            GpusPerRank::Exactly(count) => count,
            GpusPerRank::UpTo(count) => count.min(node.gpus.len()),
            GpusPerRank::Auto => (node.gpus.len() / ranks).max(1),
        }
    }

    /// The cores that a rank without a GPU needs.
    fn width(&self) -> usize {
        self.settings.cores.or(self.threads).unwrap_or(1).max(1)
    }

    /// How many of a node's first `ranks` get a GPU.
    fn with_gpu(&self, ranks: usize) -> usize {
        (0..ranks).filter(|&rank| self.settings.gives_gpu_to(rank)).count().max(1)
    }

    /// How many ranks can have a node's GPUs, or else its cores, without sharing any.
    fn places(&self, node: &FarmNode) -> usize {
        if !self.settings.wants_gpus() {
            return (node.cores / self.width()).max(1);
        }
        node.gpus.len() / self.gpus_per_rank(node, node.gpus.len().max(1)).max(1)
    }

    /// Sets of nodes, each for some of the slots. A task spans as few nodes as give every rank a
    /// place of its own, or else all.
    fn groups<'n>(&self, nodes: &'n [FarmNode]) -> Result<Vec<Vec<&'n FarmNode>>, Fault> {
        let Layout { ranks, per_node, .. } = self.layout;
        let mut usable: Vec<&FarmNode> =
            nodes.iter().filter(|node| self.places(node) > 0).collect();
        usable.sort_by_key(|node| Reverse(self.places(node)));
        if usable.is_empty() {
            let most = nodes.iter().map(|node| node.gpus.len()).max().unwrap_or(0);
            return Err(Fault::failed(format!(
                "--gpus-per-rank {}: a task can use only {} on a node; lower it",
                self.least_gpus(),
                counted(most, "GPU")
            )));
        }
        if let Some(count) = self.layout.nodes.or(per_node.map(|each| ranks.div_ceil(each))) {
            if count > usable.len() {
                return Err(Fault::usage(format!(
                    "each task would need {count} nodes, and the farm has {}; lower -N or -n",
                    usable.len()
                )));
            }
            return Ok(usable.chunks_exact(count).map(<[_]>::to_vec).collect());
        }
        let wanted = if self.settings.wants_gpus() { self.with_gpu(ranks) } else { ranks };
        let wanted = wanted.min(usable.iter().map(|node| self.places(node)).sum());
        let (mut groups, mut group, mut places) = (Vec::new(), Vec::new(), 0);
        for node in usable {
            group.push(node);
            places += self.places(node);
            if places >= wanted {
                groups.push(std::mem::take(&mut group));
                places = 0;
            }
        }
        Ok(groups)
    }

    /// Spreads a task's ranks over a group.
    fn parts<'n>(&self, group: &[&'n FarmNode]) -> Vec<NodePart<'n>> {
        let capacity = |node: &&FarmNode| NodeCapacity {
            gpus: self.places(node),
            slots: usize::MAX,
            taken: 0,
        };
        let layout = Layout { nodes: Some(group.len()), ..self.layout.clone() };
        let counts = spread(&Vec::from_iter(group.iter().map(capacity)), &layout);
        group.iter().zip(counts).map(|(node, ranks)| NodePart { node, ranks }).collect()
    }

    /// How many times a task's ranks on a node take a GPU, counting a shared one for each of them.
    fn gpu_uses(&self, part: &NodePart) -> usize {
        let ranks = self.with_gpu(part.ranks);
        ranks * self.gpus_per_rank(part.node, ranks)
    }

    /// The GPUs that a task has on a node.
    fn gpus_of(&self, part: &NodePart) -> usize {
        self.gpu_uses(part).min(part.node.gpus.len())
    }

    /// How many tasks fit on a node.
    fn room(&self, part: &NodePart) -> usize {
        let settings = self.settings;
        let mut by_cores = (part.node.cores / (part.ranks * self.width())).max(1);
        if settings.map_cpu.is_given() || settings.map_gpu.is_given() {
            // Every task would want the same ones.
            by_cores = 1;
        } else if settings.wants_gpus() && settings.cores.is_none() {
            by_cores = usize::MAX;
        }
        if !settings.wants_gpus() {
            return by_cores;
        }
        let per_gpu = self.jobs_per_gpu().unwrap_or(MOST_BY_MEMORY);
        let by_jobs = part.node.gpus.len() * per_gpu / self.gpus_of(part);
        by_cores.min(by_jobs).min(self.room_in_memory(part))
    }

    fn memory_need(&self) -> Option<Mib> {
        self.settings.gpu_mem.filter(|need| need.0 > 0)
    }

    /// The tasks that may be on a GPU; `None` for as many as its memory holds.
    pub fn jobs_per_gpu(&self) -> Option<usize> {
        match self.settings.most_jobs_per_gpu() {
            None if self.memory_need().is_none() => Some(1),
            given => given,
        }
    }

    fn room_in_memory(&self, part: &NodePart) -> usize {
        let Some(need) = self.memory_need() else { return usize::MAX };
        let ranks_on = |free: &Option<Mib>| free.map_or(1, |free| (free.0 / need.0) as usize);
        part.node.gpus.iter().map(ranks_on).sum::<usize>() / self.gpu_uses(part)
    }

    fn lack_of_memory(&self, group: &[NodePart]) -> Fault {
        let part = group.iter().min_by_key(|part| self.room_in_memory(part)).unwrap_or(&group[0]);
        let largest = part.node.gpus.iter().flatten().max().copied().unwrap_or_default();
        Fault::failed(format!(
            "--gpu-mem {}: a task with {} does not fit on {} with at most {largest} free when idle; ask for less",
            self.memory_need().unwrap_or_default().exact(),
            counted(part.ranks, "rank"),
            counted(part.node.gpus.len(), "GPU"),
        ))
    }

    /// A rank's cores on a node with `tasks`. A task never gets more than its GPUs' share, since
    /// other people may use the rest.
    fn share_of_cores(&self, part: &NodePart, tasks: usize) -> usize {
        let by_gpus = part.node.gpus.len().checked_div(self.gpus_of(part)).unwrap_or(0);
        (part.node.cores / (tasks.max(by_gpus) * part.ranks)).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::OptionGroup;

    /// The slots as `n1:2+n2:2/8`, with the cores last, for nodes with 32 cores and 80 GiB GPUs.
    fn slots(gpus: &[usize], words: &str, tasks: usize) -> String {
        let (mut settings, mut layout) =
            (Settings::default(), Layout { ranks: 1, ..Layout::default() });
        for (name, value) in words.split(' ').filter_map(|word| word.split_once('=')) {
            match name {
                "n" => layout.ranks = value.parse().unwrap(),
                "N" => layout.nodes = value.parse().ok(),
                _ => settings.set(name, value.as_ref()).unwrap().unwrap(),
            }
        }
        let node = |(number, &count)| FarmNode {
            name: format!("n{number}"),
            cores: 32,
            gpus: vec![Some(Mib(81920)); count],
        };
        let nodes: Vec<FarmNode> = (1..).zip(gpus).map(node).collect();
        let gpus = settings.gpus_per_rank.unwrap_or_default();
        let ranks = TaskRanks { layout, settings: &settings, gpus, threads: None };
        let describe = |slot: &Slot| {
            let hosts = slot.hosts.iter().map(|host| format!("{}:{}", host.name, host.ranks));
            format!("{}/{}", Vec::from_iter(hosts).join("+"), slot.cores)
        };
        match ranks.slots(&nodes, tasks) {
            Ok((slots, warning)) => {
                let idle = warning.map(|_| "idle".to_owned());
                Vec::from_iter(slots.iter().map(describe).chain(idle)).join(" ")
            }
            Err(fault) => fault.message,
        }
    }

    #[test]
    fn the_gpus_say_how_many_run_and_the_cores_are_divided() {
        for (words, count, each) in [
            ("", 4, "n1:1/8"),
            ("jobs-per-gpu=2", 8, "n1:1/4"),
            ("gpu-mem=30G", 8, "n1:1/4"),
            ("gpu-mem=1M", 128, "n1:1/1"),
            ("gpu-mem=10G jobs-per-gpu=2", 8, "n1:1/4"),
            ("gpu-mem=10G exclusive-gpu=", 4, "n1:1/8"),
            ("gpus-per-rank=2", 2, "n1:1/16"),
            ("gpus-per-rank=auto n=2", 1, "n1:2/16"),
            ("n=2", 2, "n1:2/8"),
            ("n=8", 1, "n1:8/4"),
            ("n=8 gpu-ranks=0", 4, "n1:8/1"),
        ] {
            assert_eq!(slots(&[4], words, 999), vec![each; count].join(" "), "{words}");
        }
    }

    #[test]
    fn tasks_without_a_gpu_go_by_the_cores() {
        assert_eq!(slots(&[0], "gpus-per-rank=0", 999), ["n1:1/1"; 32].join(" "));
        assert_eq!(slots(&[0], "gpus-per-rank=0 cores=4 n=4", 999), "n1:4/4 n1:4/4");
        assert_eq!(slots(&[0, 0], "gpus-per-rank=0 n=64", 999), "n1:32+n2:32/1");
    }

    #[test]
    fn few_tasks_get_more_cores_but_not_those_of_other_gpus() {
        assert_eq!(slots(&[0], "gpus-per-rank=0", 2), "n1:1/16 n1:1/16");
        assert_eq!(slots(&[4], "gpu-mem=1G", 2), "n1:1/8 n1:1/8");
    }

    #[test]
    fn a_task_spans_as_few_nodes_as_have_its_gpus() {
        assert_eq!(slots(&[1, 2], "", 99), "n2:1/16 n1:1/32 n2:1/16");
        assert_eq!(slots(&[2, 4, 2], "n=4", 99), "n2:4/8 n1:2+n3:2/16");
        assert_eq!(slots(&[3, 1], "n=8", 99), "n1:6+n2:2/5");
        assert_eq!(slots(&[2, 2], "n=4 N=1", 99), "n1:4/8 n2:4/8");
        assert_eq!(slots(&[2, 2], "n=2 N=2", 99), "n1:1+n2:1/16 n1:1+n2:1/16");
    }

    #[test]
    fn gpus_that_are_left_over_are_told_of() {
        assert_eq!(slots(&[4], "n=3", 99), "n1:3/10 idle");
        assert_eq!(slots(&[4], "cores=16", 99), "n1:1/8 n1:1/8 idle");
        assert_eq!(slots(&[3, 1], "gpus-per-rank=2", 99), "n1:1/32 idle");
    }

    #[test]
    fn a_task_that_can_never_fit_is_refused() {
        assert!(slots(&[2, 2], "gpus-per-rank=3", 9).contains("only 2 GPUs on a node"));
        assert!(
            slots(&[2], "gpu-mem=81G", 9).contains("does not fit on 2 GPUs with at most 80 GiB")
        );
        assert!(slots(&[2], "gpu-mem=50G n=3", 9).contains("3 ranks does not fit"));
        assert!(slots(&[2], "n=2 N=2", 9).contains("need 2 nodes, and the farm has 1"));
    }
}
