//! Many launches, each with a fault or none, several at once. Every one must end in a correct
//! placement or a clear error, in time, and leave nothing behind.
//!
//! `GPURUN_SOAK_LAUNCHES` says how many there are on one node, and `GPURUN_SOAK_SEED` which.

mod farm;
mod launchers;
mod queue;
mod srun;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use gpurun::internal::sys::Env;
use gpurun::internal::sys::command::poll;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

/// How each launch of a round has ended, or what was wrong.
type Outcomes = Result<Vec<&'static str>, String>;

fn launches() -> Option<usize> {
    Env::capture().number("GPURUN_SOAK_LAUNCHES")
}

fn seed() -> u64 {
    Env::capture().number("GPURUN_SOAK_SEED").unwrap_or(1) as u64
}

fn seeded_runner() -> TestRunner {
    TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed()), ..Config::default() })
}

/// Draws rounds until they have `count` launches in all. `launches_of` gives those of one.
fn draw<Round: Debug, Launch>(
    count: usize,
    strategy: impl Strategy<Value = Round>,
    launches_of: impl Fn(&mut Round) -> &mut Vec<Launch>,
) -> Vec<Round> {
    let (mut runner, mut rounds, mut left) = (seeded_runner(), Vec::new(), count);
    while left > 0 {
        let mut round = strategy.new_tree(&mut runner).unwrap().current();
        launches_of(&mut round).truncate(left);
        left -= launches_of(&mut round).len();
        rounds.push(round);
    }
    rounds
}

/// Runs rounds with their numbers, and prints how their launches have ended. They mostly wait, so
/// `at_once` run at a time.
fn run_rounds<Round: Debug + Sync>(
    title: &str,
    rounds: &[Round],
    at_once: usize,
    run: impl Fn(usize, &Round) -> Outcomes + Sync,
) {
    let (queue, start) = (Mutex::new(rounds.iter().enumerate()), Instant::now());
    let (tally, faults) = (Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some((number, round)) = next() {
            match run(number, round) {
                Ok(outcomes) => outcomes
                    .into_iter()
                    .for_each(|outcome| *tally.lock().unwrap().entry(outcome).or_insert(0) += 1),
                Err(fault) => faults.lock().unwrap().push(format!("{round:?}\n{fault}")),
            }
        }
    };
    std::thread::scope(|scope| (0..at_once).for_each(|_| drop(scope.spawn(work))));
    let (time, tally) = (start.elapsed(), tally.into_inner().unwrap());
    let _ = writeln!(std::io::stderr(), "{title} with seed {}, in {time:.0?}: {tally:?}", seed());
    let faults = faults.into_inner().unwrap();
    assert!(faults.is_empty(), "{} rounds failed:\n{}", faults.len(), faults.join("\n"));
}

/// A check of a round, whose failure shows `evidence`.
fn demand(holds: bool, what: &str, evidence: &impl std::fmt::Display) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("{what}\n{evidence}")) }
}

/// What a script has saved of a launch, in the files `status`, `out` and `err` with some ending.
fn saved_output(env: &TestEnv, ending: &str) -> Result<Output, String> {
    let read = |name: &str| env.read(&format!("{name}{ending}"));
    let status = read("status").trim().parse().map_err(|_| "it has no status")?;
    Ok(Output { status, stdout: read("out"), stderr: read("err") })
}

/// Whether some ranks' GPUs, with the number of ranks on each, are an even spread over `usable` GPUs.
fn is_even(loads: &BTreeMap<&str, usize>, usable: usize) -> bool {
    let ranks: usize = loads.values().sum();
    loads.len() == usable.min(ranks) && loads.values().all(|&load| load <= ranks.div_ceil(usable))
}

/// Waits until none of a test's processes is left, other than a rig's own.
fn await_no_process(env: &TestEnv) -> Result<(), String> {
    let of_rig = ["sleep infinity", "munged", "slurmctld", "slurmd", "slurmscriptd"];
    let left = || {
        let mut left = env.running();
        left.retain(|(_, command)| !of_rig.iter().any(|name| command.contains(name)));
        left
    };
    poll(Duration::from_secs(20), || left().is_empty().then_some(()))
        .ok_or_else(|| format!("these still run: {:?}", left()))
}

/// A command that lists the claims and MPS folders that are left on a node. The next job removes
/// the claims of processes that have ended, and the next look removes its own.
fn find_leftovers(folders: &str) -> String {
    let list = format!("find {folders} -mindepth 1 -name '*gpurun*' -o -name '*.json'");
    format!("gpurun true && gpurun status >/dev/null && {list}")
}

/// After all jobs of a cluster, no process, claim or MPS folder may be left on its nodes.
fn assert_is_clean(cluster: &Cluster) {
    await_no_process(&cluster.env).unwrap();
    for host in ["n1", "n2"] {
        assert_eq!(cluster.on(host, &find_leftovers("state /dev/shm")).ok().stdout, "", "{host}");
    }
}
