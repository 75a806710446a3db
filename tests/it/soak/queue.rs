//! Jobs of two users go through the queue, while some are killed or stopped. By the jobs' own log,
//! no GPU is ever overcommitted, and every job that is not killed runs once.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::Duration;

use proptest::prelude::*;
use proptest::strategy::ValueTree;

use super::{await_no_process, launches, seeded_runner};
use crate::support::*;

const GPUS: usize = 4;
const GIB_PER_GPU: u64 = 80;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Runs,
    /// It is killed when this many later jobs have been submitted.
    Killed(usize),
    /// It is stopped then, and goes on when five more have been submitted.
    Stopped(usize),
}

#[derive(Clone, Debug)]
struct SoakJob {
    is_theirs: bool,
    gpus: usize,
    gib: u64,
    jobs_per_gpu: Option<usize>,
    millis: u64,
    fate: Fate,
}

fn job() -> impl Strategy<Value = SoakJob> {
    let gpus = prop_oneof![6 => Just(1), 2 => Just(2), 1 => Just(GPUS)];
    let limit = prop_oneof![3 => Just(None), 1 => Just(Some(1)), 1 => Just(Some(2))];
    let fate = prop_oneof![
        7 => Just(Fate::Runs),
        2 => (0..12usize).prop_map(Fate::Killed),
        1 => (0..12usize).prop_map(Fate::Stopped),
    ];
    (any::<bool>(), gpus, 5..60u64, limit, 0..200u64, fate).prop_map(
        |(is_theirs, gpus, gib, jobs_per_gpu, millis, fate)| SoakJob {
            is_theirs,
            gpus,
            gib,
            jobs_per_gpu,
            millis,
            fate,
        },
    )
}

impl SoakJob {
    fn command(&self, number: usize) -> String {
        let user = if self.is_theirs { AS_NOBODY } else { "" };
        let limit = match self.jobs_per_gpu {
            None => String::new(),
            Some(1) => "--exclusive-gpu".into(),
            Some(most) => format!("--jobs-per-gpu {most}"),
        };
        let (gpus, gib, seconds) = (self.gpus, self.gib, self.millis as f64 / 1e3);
        format!(
            "{user} gpurun --wait-for-gpu -g {gpus} --gpu-mem {gib}G {limit} ./soak-job {number} {seconds}"
        )
    }
}

/// Replays the log. Returns how often each job has started, and the most jobs that ran at once.
fn check_log(log: &str, jobs: &[SoakJob]) -> (Vec<usize>, usize) {
    let (mut starts, mut most_at_once) = (vec![0; jobs.len()], 0);
    let (mut running, mut ended) = (BTreeMap::<usize, Vec<&str>>::new(), BTreeSet::new());
    for line in log.lines() {
        let words: Vec<&str> = line.split([' ', ',']).collect();
        let number: usize = words[1].parse().unwrap();
        if words[0] == "end" {
            running.remove(&number);
            ended.insert(number);
            continue;
        }
        starts[number] += 1;
        assert_eq!(words[2..].len(), jobs[number].gpus, "{line}");
        // A job that is being killed may still log its start.
        if !ended.contains(&number) {
            running.insert(number, words[2..].to_vec());
        }
        most_at_once = most_at_once.max(running.len());
        for gpu in &words[2..] {
            let on_it = running.iter().filter(|(_, gpus)| gpus.contains(gpu));
            let on_it: Vec<&SoakJob> = on_it.map(|(number, _)| &jobs[*number]).collect();
            let has_memory = on_it.iter().map(|job| job.gib).sum::<u64>() <= GIB_PER_GPU;
            let is_allowed =
                |job: &&SoakJob| job.jobs_per_gpu.is_none_or(|most| on_it.len() <= most);
            assert!(
                has_memory && on_it.iter().all(is_allowed),
                "GPU {gpu} at '{line}': {on_it:#?}"
            );
        }
    }
    (starts, most_at_once)
}

/// CUDA must have shown each job just its GPUs. Returns how many jobs have asked it.
fn check_devices(log: &str, jobs: &[SoakJob]) -> usize {
    for line in log.lines() {
        let words: Vec<&str> = line.split(' ').collect();
        let [number, planned, _rank, found, visible, _mps] = words[..] else { panic!("{line}") };
        let first = planned.split(',').next().unwrap().parse().unwrap();
        assert_eq!(found, bare_uuids(&[first])[0], "{line}");
        assert_eq!(visible, jobs[number.parse::<usize>().unwrap()].gpus.to_string(), "{line}");
    }
    log.lines().count()
}

#[test]
fn nothing_is_overcommitted_and_no_waiter_is_lost() {
    require!(root(), "root");
    let count = launches().unwrap_or(80);
    let plan = proptest::collection::vec(job(), count).new_tree(&mut seeded_runner()).unwrap();
    let plan = plan.current();
    let env = TestEnv::new(GPUS);
    env.install("queue-soak-job.sh", "soak-job");
    let logs = "install -m 666 /dev/null events; install -m 666 /dev/null devices";
    env.sh(&format!("cp {} device; {logs}", device_program())).ok();
    let mut log = std::fs::File::options().append(true).open(env.path("events")).unwrap();
    let mut jobs = Jobs::new(&env);

    for step in 0..count + 20 {
        if let Some(job) = plan.get(step) {
            jobs.submit_command(&step.to_string(), &job.command(step));
        }
        std::thread::sleep(Duration::from_millis(20));
        for (number, job) in plan.iter().enumerate().take(step + 1) {
            let (name, since) = (number.to_string(), step - number);
            match job.fate {
                Fate::Killed(after) if since == after => {
                    log.write_all(format!("end {number}\n").as_bytes()).unwrap();
                    jobs.kill(&name);
                }
                Fate::Stopped(after) if since == after => jobs.signal(&name, libc::SIGSTOP),
                Fate::Stopped(after) if since == after + 5 => jobs.signal(&name, libc::SIGCONT),
                _ => {}
            }
        }
    }

    let survivors = || (0..count).filter(|&number| !matches!(plan[number].fate, Fate::Killed(_)));
    for name in survivors().map(|number| number.to_string()) {
        assert_eq!(jobs.await_end(&name), Some(0), "job {name}: {}", jobs.said(&name));
    }
    let (starts, most_at_once) = check_log(&env.read("events"), &plan);
    assert!(survivors().all(|number| starts[number] == 1), "{starts:?}");
    let waited = survivors().filter(|number| jobs.said(&number.to_string()).contains("in line"));
    assert!(most_at_once > 1 && waited.count() > count / 4, "the node was shared, and full");
    assert!(check_devices(&env.read("devices"), &plan) >= survivors().count());
    await_no_process(&env).unwrap();
    env.sh(&format!("gpurun status && {AS_NOBODY} gpurun status")).silent();
    assert_eq!(env.sh("ls state").stdout, "");
}
