//! `gpurun -n` in jobs of a real Slurm, which share two nodes.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;

use super::{Outcomes, assert_is_clean, demand, draw, is_even, launches, run_rounds, saved_output};
use crate::support::*;

/// What befalls one launch. A time is in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Upset {
    None,
    /// This rank's program fails, while the others would go on.
    Fails(usize),
    /// This rank is killed so long after its start, which may be before its placement.
    Killed(usize, u32),
    /// This rank comes after the rendezvous's time limit.
    Late(usize),
    /// The gpurun in front of srun gets this signal so long after its start.
    Signalled(&'static str, u32),
}

#[derive(Clone, Debug)]
struct Step {
    ranks: usize,
    options: &'static str,
    upset: Upset,
}

/// One job, and its launches one after the other.
#[derive(Clone, Debug)]
struct SlurmJob {
    nodes: usize,
    gpus_per_node: usize,
    steps: Vec<Step>,
}

fn step() -> impl Strategy<Value = Step> {
    let options = select(&["", "", "--gpu-mem 1G", "--mps", "--report=report"][..]);
    (2..7usize, options).prop_flat_map(|(ranks, options)| {
        let signal = select(&["TERM", "KILL"][..]);
        let upset = prop_oneof![
            8 => Just(Upset::None),
            2 => (0..ranks).prop_map(Upset::Fails),
            3 => (0..ranks, 0..90u32).prop_map(|(rank, time)| Upset::Killed(rank, time)),
            1 => (0..ranks).prop_map(Upset::Late),
            2 => (signal, 0..500u32).prop_map(|(name, time)| Upset::Signalled(name, time)),
        ];
        upset.prop_map(move |upset| Step { ranks, options, upset })
    })
}

fn job() -> impl Strategy<Value = SlurmJob> {
    let gpus_per_node = prop_oneof![2 => Just(1), 1 => Just(2usize)];
    (1..3usize, gpus_per_node, proptest::collection::vec(step(), 3..8))
        .prop_map(|(nodes, gpus_per_node, steps)| SlurmJob { nodes, gpus_per_node, steps })
}

impl Step {
    fn command(&self, name: &str) -> String {
        let variables = match self.upset {
            Upset::None => String::new(),
            Upset::Fails(rank) => format!("FAILS={rank} STAY=1"),
            Upset::Killed(rank, time) => format!("VICTIM={rank} AFTER=0.{time:03} STAY=1"),
            Upset::Late(rank) => format!("LATE={rank}"),
            Upset::Signalled(name, time) => format!("SIGNAL={name} AFTER=0.{time:03} STAY=1"),
        };
        let options = self.options.replace("=report", &format!("=report{name}"));
        format!("{variables} ./step {name} -n {} {options}\n", self.ranks)
    }

    /// Checks how it ended, and names that. `granted` are the UUIDs of the job's GPUs.
    fn judge(&self, output: &Output, granted: &[String]) -> Result<&'static str, String> {
        let demand = |holds, what| demand(holds, what, output);
        demand(!output.stderr.contains("panicked"), "it panicked")?;
        demand(!output.stderr.contains("soak: "), "it, or its step, did not end")?;
        let is_healthy = matches!(self.upset, Upset::None | Upset::Late(_));
        let mut loads = BTreeMap::new();
        for words in output.stdout.lines().map(|line| line.split(' ').collect::<Vec<_>>()) {
            let [_rank, found, "1", mps, planned] = words[..] else { continue };
            demand(planned[4..] == *found, "a rank has another GPU than planned")?;
            demand(granted.iter().any(|gpu| gpu == planned), "a rank has another job's GPU")?;
            demand(
                !is_healthy || (mps == "1") == (self.options == "--mps"),
                "MPS is not as asked",
            )?;
            *loads.entry(planned).or_insert(0) += 1;
        }
        match self.upset {
            Upset::Fails(_) => {
                demand(output.status == 3, "the rank's status was lost").map(|()| "a rank failed")
            }
            Upset::Killed(..) => demand(output.status != 0, "a rank's death went unnoticed")
                .map(|()| "a rank was killed"),
            Upset::Signalled(..) => {
                demand(output.status != 0, "the signal went unnoticed").map(|()| "signalled")
            }
            Upset::None | Upset::Late(_) => {
                let placed: usize = loads.values().sum();
                demand(output.status == 0 && placed == self.ranks, "not every rank ran")?;
                if output.stderr.contains("did not arrive") {
                    return Ok("placed, with absent ranks named");
                }
                demand(is_even(&loads, granted.len()), "the ranks are not spread evenly")
                    .map(|()| "placed")
            }
        }
    }
}

impl SlurmJob {
    fn run(&self, cluster: &Cluster, number: usize) -> Outcomes {
        let name = |step: usize| format!(".{number}.{step}");
        let steps = self.steps.iter().enumerate().map(|(i, step)| step.command(&name(i)));
        let body = format!("scontrol -d show job $SLURM_JOB_ID\n{}", steps.collect::<String>());
        let (nodes, gpus) = (self.nodes, self.gpus_per_node);
        let request = format!("-N{nodes} --mincpus=6 --mem=100 --gres=gpu:{gpus}");
        let output = cluster.allocate(&request, &body);
        let granted = granted_gpus(&output.stdout);
        demand(output.status == 0 && granted.len() == nodes * gpus, "the job failed", &output)?;
        let judge = |(i, step): (usize, &Step)| {
            let outcome = step.judge(&saved_output(&cluster.env, &name(i))?, &granted);
            outcome.map_err(|fault| format!("launch {i}: {fault}"))
        };
        self.steps.iter().enumerate().map(judge).collect()
    }
}

/// Reads lines such as `Nodes=n[1-2] CPU_IDs=0-5 Mem=100 GRES=gpu:2(IDX:0-1)`.
fn granted_gpus(job: &str) -> Vec<String> {
    let mut granted = Vec::new();
    for (nodes, rest) in job.lines().filter_map(|line| line.split_once(" CPU_IDs=")) {
        let (_, indices) = rest.split_once("IDX:").unwrap();
        for (node, first) in [('1', 0), ('2', 16)] {
            let has = |index: &usize| nodes.contains(node) && indices.contains(&index.to_string());
            granted.extend((0..2).filter(has).map(|index| uuid(first + index)));
        }
    }
    granted
}

#[test]
fn every_step_ends_in_a_placement_or_a_clear_error() {
    require!(root(), "root");
    let env = TestEnv::new(2).with_mps();
    env.install("soak-step.sh", "step");
    env.install("soak-step-prolog.sh", "prolog");
    env.sh(&format!("cp {} device", device_program())).ok();
    let cluster = Cluster::up(env, "TASKPLUGIN=task/cgroup PROCTRACK=cgroup");
    // A step takes several times as long as a launch on one node.
    let count = launches().map_or(10, |count| count.div_ceil(4));
    let jobs = draw(count, job(), |job| &mut job.steps);
    run_rounds("gpurun -n under srun", &jobs, 4, |number, job| job.run(&cluster, number));
    assert_is_clean(&cluster);
}
