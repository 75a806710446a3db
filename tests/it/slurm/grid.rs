//! `gpurun -n auto` against plain srun, over a seeded sample of job requests.

use std::collections::{BTreeMap, BTreeSet};

use gpurun::internal::sys::Env;
use proptest::sample::subsequence;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

on_each_slurm!(on_equal_nodes, on_unequal_nodes);

fn on_equal_nodes(slurm: Slurm) {
    compare(&slurm.up(TestEnv::new(2), CGROUPS));
}

fn on_unequal_nodes(slurm: Slurm) {
    compare(&slurm.up(TestEnv::new(3), "GPUS='3 1'"));
}

/// Every combination, of which Slurm refuses many.
fn requests() -> Vec<String> {
    let axes: [&[&str]; 5] = [
        &["-N1", "-N2"],
        &["", "-n1", "-n2", "-n3", "-n4", "-n7", "--ntasks-per-node=2"],
        &[
            "--gres=gpu:1",
            "--gres=gpu:2",
            "--gpus=2",
            "--gpus=3",
            "--gpus=4",
            "--gpus-per-node=1",
            "--gpus-per-node=2",
            "--gpus-per-task=1",
            "--gpus-per-task=2",
        ],
        &["", "-c2", "-c8"],
        &["", "--exclusive", "--ntasks-per-socket=7"],
    ];
    let mut requests = vec![String::new()];
    for options in axes {
        let extend = |request: &String| {
            options.iter().map(|option| format!("{request} {option}")).collect::<Vec<_>>()
        };
        requests = requests.iter().flat_map(extend).collect();
    }
    requests
}

/// What one launch did.
#[derive(Debug, Default)]
struct Outcome {
    status: String,
    /// For each node, its ranks' GPUs as Slurm numbers them.
    ranks: BTreeMap<String, Vec<String>>,
}

impl Outcome {
    fn read(output: &str) -> Outcome {
        let mut outcome = Outcome::default();
        for line in output.lines() {
            match line.split_once(' ') {
                Some(("status", status)) => outcome.status = status.into(),
                Some((host, gpus)) => {
                    outcome.ranks.entry(host.into()).or_default().push(gpus.into())
                }
                None => panic!("unexpected line {line:?}"),
            }
        }
        outcome
    }

    fn size(&self) -> usize {
        self.ranks.values().map(Vec::len).sum()
    }
}

/// The GPUs of each node, from lines like `Nodes=n[1-2] ... GRES=gpu:2(IDX:0-1)`.
fn granted(job: &str) -> BTreeMap<String, BTreeSet<u32>> {
    let mut granted = BTreeMap::new();
    for line in job.lines().filter(|line| line.contains("CPU_IDs=")) {
        let indices = line.split_once("(IDX:").unwrap().1.trim_end_matches(')');
        let gpus: BTreeSet<u32> = indices.parse::<gpurun::CpuSet>().unwrap().iter().collect();
        let nodes = line.split_whitespace().next().unwrap();
        for number in ["1", "2"].into_iter().filter(|number| nodes.contains(number)) {
            granted.insert(format!("n{number}"), gpus.clone());
        }
    }
    granted
}

fn compare(cluster: &Cluster) {
    let seed = Env::capture().number("GPURUN_GRID_SEED").unwrap_or(1) as u64;
    let count = Env::capture().number("GPURUN_GRID_JOBS").unwrap_or(40);
    let mut runner =
        TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    let sample = subsequence(requests(), count).new_tree(&mut runner).unwrap().current();
    cluster.env.install("grid-rank.sh", "rank");
    cluster.env.install("grid-job.sh", "both-launches");
    let mut compared = 0;
    for request in &sample {
        let output = cluster.allocate(request, "./both-launches");
        let plain = Outcome::read(&cluster.env.read("plain"));
        if output.status != 0 || plain.size() == 0 {
            continue;
        }
        let (ours, job) = (Outcome::read(&cluster.env.read("ours")), cluster.env.read("job.txt"));
        let context = format!("{request}\n{plain:?}\n{ours:?}\n{job}\n{output}");
        assert_eq!((ours.size(), &ours.status), (plain.size(), &plain.status), "{context}");
        let each = if request.contains("--gpus-per-task=2") { 2 } else { 1 };
        let (mut in_use, mut possible_with_srun) = (0, 0);
        for (host, granted) in granted(&job) {
            let ranks = ours.ranks.get(&host).cloned().unwrap_or_default();
            let numbers = ranks.iter().flat_map(|gpus| gpus.split(','));
            let used: BTreeSet<u32> = numbers.map(|gpu| gpu.parse().unwrap()).collect();
            assert!(used.is_subset(&granted), "{context}");
            assert_eq!(used.len(), granted.len().min(ranks.len() * each), "{context}");
            in_use += used.len();
            possible_with_srun +=
                granted.len().min(plain.ranks.get(&host).map_or(0, Vec::len) * each);
        }
        assert!(in_use >= possible_with_srun, "{context}");
        compared += 1;
    }
    assert!(compared * 4 >= count, "srun ran only {compared} of {count} requests");
}
