//! Binding as a real kernel with 2 sockets of 20 cores reports it. GPU 0 is next to CPUs 0-19 and
//! GPU 1 next to 20-39. The guest boots once, and `in-guest.sh` runs every case.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use gpurun::CpuSet;

use crate::support::*;

#[derive(Debug, Default)]
struct Case {
    /// Each rank's GPU or -1, its CPUs and memory policy, in order.
    ranks: Vec<(i32, CpuSet, String)>,
    messages: Vec<String>,
}

static CASES: LazyLock<BTreeMap<String, Case>> = LazyLock::new(|| {
    let env = guest_env();
    env.change_on("off-bus", |machine| {
        machine.gpus = vec![
            FakeGpu { cpus: (20..40).collect(), ..fake_gpu(0) },
            FakeGpu { numa: Some(0), ..fake_gpu(1) },
        ]
    });
    let output = env.sh(&in_guest("tests/programs/in-guest.sh", 690)).ok();
    let case = |text: &str| {
        let (name, rest) = text.split_once('\n').unwrap();
        let mut case = Case::default();
        for line in rest.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [gpu @ ("-1" | "0" | "1"), cpus, policy] => {
                    case.ranks.push((gpu.parse().unwrap(), cpus.parse().unwrap(), policy.into()))
                }
                _ => case.messages.push(line.into()),
            }
        }
        case.ranks.sort();
        (name.to_owned(), case)
    };
    output.stdout.split("## ").skip(1).map(case).collect()
});

/// A case's ranks as `GPU:CPUS`, once its only message has been found to hold `parts`.
#[track_caller]
fn assignments(name: &str, parts: &[&str]) -> Vec<String> {
    let case = &CASES[name];
    assert!(
        case.messages.len() == parts.len().min(1)
            && parts.iter().all(|part| case.messages[0].contains(part)),
        "{name}: {case:?}"
    );
    case.ranks.iter().map(|(gpu, cpus, _)| format!("{gpu}:{cpus}")).collect()
}

fn policies(name: &str) -> Vec<&'static str> {
    CASES[name].ranks.iter().map(|(.., policy)| policy.as_str()).collect()
}

/// One test, because several would each hold one of the harness's threads while the guest runs.
#[test]
fn every_case() {
    require!(guest_kernel(), "a Debian kernel package for x86-64");
    forty_ranks_each_get_a_core_next_to_their_gpu_under_every_launcher();
    one_process_gets_the_freest_gpu_and_its_cpus();
    memory_is_bound_only_on_request_and_only_where_allowed();
    no_rank_leaves_a_cpuset();
    threads_get_cores_or_a_warning_with_the_fix();
    a_launchers_binding_stands_unless_told_otherwise();
    where_sysfs_has_no_locality_nvml_gives_it();
    coupled_jobs_and_placement_by_hand();
    a_second_job_takes_the_free_cores_and_their_gpu();
    openmp_uses_every_core_of_a_rank_within_its_quota();
}

fn forty_ranks_each_get_a_core_next_to_their_gpu_under_every_launcher() {
    let expected: Vec<String> = (0..40).map(|cpu| format!("{}:{cpu}", cpu / 20)).collect();
    for name in ["launch", "openmpi", "by-core", "mpich"] {
        assert_eq!(assignments(name, &[]), expected, "{name}");
    }
}

fn one_process_gets_the_freest_gpu_and_its_cpus() {
    assert_eq!(assignments("alone", &[]), ["1:20-39"]);
}

fn memory_is_bound_only_on_request_and_only_where_allowed() {
    assert_eq!(policies("alone"), ["default"]);
    assert_eq!(policies("strict"), ["bind:0", "bind:1"]);
    assert_eq!(policies("interleave"), ["interleave:0-1"]);
    assert_eq!(policies("preferred"), ["prefer:0", "prefer:1"]);
    assert_eq!(assignments("no-memory", &["NUMA node 1 has no memory"]), ["1:20-39"]);
    assert_eq!(policies("no-memory"), ["default"]);
}

fn no_rank_leaves_a_cpuset() {
    assert_eq!(
        assignments("cpuset", &[]),
        ["0:4", "0:5", "0:6", "0:7", "1:30", "1:31", "1:32", "1:33"]
    );
    assert_eq!(assignments("far", &["1 rank on CPUs far"]), ["0:0-3", "1:4-7"]);
}

fn threads_get_cores_or_a_warning_with_the_fix() {
    assert_eq!(assignments("threads", &[]), ["0:0-19", "1:20-39"]);
    assert_eq!(
        assignments("pinned-threads", &["16 threads on 1 CPU", "--bind deal"]),
        ["0:0", "1:1"]
    );
}

fn a_launchers_binding_stands_unless_told_otherwise() {
    assert_eq!(
        assignments("one-socket", &["2 ranks on CPUs far", "gpurun -n", "--bind deal"]),
        ["0:0", "0:1", "1:2", "1:3"]
    );
    assert_eq!(assignments("locality", &[]), ["0:0", "0:1", "0:2", "0:3"]);
    assert_eq!(assignments("deal", &[]), ["0:0-9", "0:10-19", "1:20-29", "1:30-39"]);
    assert_eq!(
        assignments("bound-by-default", &["over GPU 1 (27 GiB free", "--bind deal"]),
        ["0:0"]
    );
    assert_eq!(assignments("unbound", &[]), ["0:0-39", "1:0-39"]);
}

fn where_sysfs_has_no_locality_nvml_gives_it() {
    assert_eq!(assignments("nvml-locality", &[]), ["0:20-39", "1:0-19"]);
}

fn coupled_jobs_and_placement_by_hand() {
    for name in ["coupled", "coupled-wrapped"] {
        assert_eq!(assignments(name, &[]), ["-1:4-19", "-1:24-39", "0:0-3", "1:20-23"], "{name}");
    }
    assert_eq!(assignments("reserved", &[]), ["0:1-19", "1:21-39"]);
    assert_eq!(assignments("mapped", &[]), ["0:4,6", "1:30-31"]);
}

fn a_second_job_takes_the_free_cores_and_their_gpu() {
    assert_eq!(assignments("second-job", &[]), ["0:0-19"]);
}

/// In a second guest, with 2 x 4 cores of two hardware threads each.
fn openmp_uses_every_core_of_a_rank_within_its_quota() {
    let env = guest_env();
    let program = compiled("threads.c", "threads", &["cc", "-Wall", "-Werror", "-fopenmp"]);
    let guest = in_guest_with("--cores 4 --threads 2", "tests/programs/in-smt-guest.sh", 300);
    let output = env
        .sh(&format!("cp {program} threads; cp {} attach; {guest}", crate::api::openmp_program()))
        .ok();
    let expected = [
        "by-thread 1 8 8,9,10,11,12,13,14,15",
        "cpu-list 1 4 8,10,12,14",
        "library 1 8-15 default",
        "proc-bind 1 4 8,9,10,11,12,13,14,15",
        "quota 1 2 8,9,10,11,12,13,14,15",
        "shared-quota 0 2 0,1,2,3,4,5,6,7",
        "shared-quota 1 2 8,9,10,11,12,13,14,15",
        "smt-off 1 4 8,10,12,14",
    ];
    assert_eq!(output.lines(), expected);
}
