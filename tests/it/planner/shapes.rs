//! Wide ranks, ranks that differ, linked GPUs and other jobs, on nodes like real ones.

use gpurun::internal::Mib;
use gpurun::internal::node::{Gpu, GpuIndex, Node, file};
use gpurun::internal::plan::{Claimed, GpusPerRank, Plan, PlanError, Prefer};

use super::jobs::*;

fn wide(node: &Node, ranks: usize, cores: usize) -> Plan {
    dealt(node, ranks, |job| job.each(|rank| rank.cores = Some(cores)))
}

fn threaded(node: &Node, ranks: usize, threads: usize) -> Plan {
    dealt(node, ranks, |job| job.each(|rank| rank.threads = Some(threads)))
}

fn first_threads(node: &Node, ranks: usize, cores: usize) -> String {
    assignments(&dealt(node, ranks, |job| {
        job.each(|rank| rank.cores = Some(cores));
        job.policy.one_thread_per_core = true;
    }))
}

#[test]
fn ranks_as_wide_as_a_numa_node_get_one_each_however_the_width_is_given() {
    let dgx = fixture("dgx-a100");
    assert_eq!(
        first_threads(&dgx, 8, 16),
        "0:48-63 1:0-15 2:16-31 3:32-47 4:112-127 5:64-79 6:80-95 7:96-111"
    );
    let by_option = wide(&dgx, 8, 16);
    assert_eq!(threaded(&dgx, 8, 16), by_option);
    assert_eq!(dealt(&dgx, 8, |job| job.policy.cpus_per_task = Some(32)), by_option);
    assert!(warnings(&by_option).starts_with("the job has 4 ranks on CPUs far from their GPUs"));
    assert_eq!(assignments(&threaded(&fixture("gpus-on-one-socket"), 2, 16)), "0:0-15 1:16-31");
}

#[test]
fn wide_ranks_take_gpus_that_have_cores_for_them() {
    let dgx = fixture("dgx-a100");
    assert_eq!(first_threads(&dgx, 2, 16), "0:48-63 2:16-31");
    let sockets: Vec<_> =
        wide(&dgx, 2, 40).assignments.iter().map(|rank| rank.gpus[0].0 / 4).collect();
    assert_eq!(sockets, [0, 1]);
}

#[test]
fn ranks_spread_over_idle_caches() {
    assert_eq!(assignments(&wide(&fixture("many-l3"), 4, 4)), "0:0-3 1:8-11 2:64-67 3:72-75");
}

#[test]
fn fast_cores_come_first_and_are_shared_fairly() {
    let hybrid = fixture("p-and-e-cores");
    assert_eq!(assignments(&dealt(&hybrid, 2, |_| {})), "0:0-7,16-23 1:8-15,24-31");
    assert_eq!(assignments(&wide(&hybrid, 2, 4)), "0:0-7 1:8-15");
    assert_eq!(assignments(&wide(&hybrid, 4, 3)), "0:0-3,16 0:4-7,17 1:8-11,18 1:12-15,19");
}

#[test]
fn slow_cores_are_known_without_hardware_threads_too() {
    let cores: String =
        (0..8).map(|cpu| format!("<object type='Core' cpuset='{:#x}'/>", 1 << cpu)).collect();
    let kind = |cpus, name| {
        format!("<cpukind cpuset='{cpus}'><info name='CoreType' value='{name}'/></cpukind>")
    };
    let mut hybrid = node(&format!(
        "<topology><object type='Machine' cpuset='0xff'>{cores}</object>{}{}</topology>",
        kind("0x3c", "IntelAtom"),
        kind("0xc3", "IntelCore")
    ));
    hybrid.gpus.push(Gpu::default());
    assert_eq!(node(&file::to_toml(&hybrid).unwrap()), hybrid);
    assert_eq!(assignments(&wide(&hybrid, 2, 3)), "0:0-2 0:3,6-7");
}

#[test]
fn wide_ranks_in_ragged_masks_share_no_core() {
    let plan =
        pinned(&reference(), &["0-5", "0-2", "3-8"], |job| job.each(|rank| rank.cores = Some(3)));
    let cpus: Vec<String> = plan.assignments.iter().map(|rank| rank.cpus.to_string()).collect();
    assert_eq!(cpus, ["3-5", "0-2", "6-8"]);
}

#[test]
fn hundreds_of_nested_masks_still_give_each_rank_a_near_core_of_its_own() {
    let node = node("gpu = [{ cpus = '200-399' }, { cpus = '0-199' }]");
    let masks: Vec<String> = (0..400).rev().map(|last| format!("0-{last}")).collect();
    let plan = pinned(&node, &masks.iter().map(String::as_str).collect::<Vec<_>>(), |_| {});
    let expected: Vec<String> =
        (0..400).rev().map(|cpu| format!("{}:{cpu}", 1 - cpu / 200)).collect();
    assert_eq!(assignments(&plan), expected.join(" "));
}

#[test]
fn a_job_keeps_off_the_cores_of_another() {
    let after = |first: Plan, ranks: usize| {
        let claims = first.assignments.into_iter().map(|rank| rank.cpus).collect();
        dealt(&reference(), ranks, |job| job.neighbours.cpus = claims)
    };
    let second = after(dealt(&reference(), 22, |_| {}), 22);
    let all = gpurun::CpuSet::union(second.assignments.iter().map(|rank| &rank.cpus));
    assert_eq!(all.len(), 22);
    assert!(warnings(&second).starts_with("4 ranks share cores with another job"));
    assert_eq!(assignments(&after(wide(&reference(), 2, 8), 2)), "0:8-19 1:28-39");
    // With no core free, the job is as wide as it would be alone.
    assert_eq!(assignments(&after(dealt(&reference(), 2, |_| {}), 2)), "0:0-19 1:20-39");
}

#[test]
fn free_cores_choose_among_like_gpus_and_never_a_much_fuller_one() {
    let second_job = |free_on_0: &str| {
        let node = node(&format!(
            "gpu = [{{ cpus = '0-7', free = '{free_on_0}' }}, {{ cpus = '8-15', free = '80G' }}, {{ cpus = '8-15', free = '80G' }}]"
        ));
        assignments(&dealt(&node, 1, |job| {
            job.neighbours.cpus = vec!["8-15".parse().unwrap()];
            job.neighbours.gpus = vec![
                Claimed::default(),
                Claimed { own_ranks: 1, pending: 1, ..Claimed::default() },
            ];
        }))
    };
    assert_eq!(second_job("70G"), "0:0-7");
    assert_eq!(second_job("12G"), "2:0-7");
}

#[test]
fn ranks_without_a_gpu_are_no_load_and_leave_the_near_cores() {
    let coupled = dealt(&fixture("gpus-on-one-socket"), 6, |job| {
        job.some(0..4, |rank| (rank.gpus, rank.cores) = (GpusPerRank::Exactly(0), Some(4)));
    });
    assert_eq!(assignments(&coupled), ":16-19 :20-23 :24-27 :28-31 0:0-7 1:8-15");
    assert_eq!(warnings(&coupled), "");
}

#[test]
fn ranks_with_a_gpu_get_the_fast_cores_and_are_the_last_to_share() {
    let coupled = |node: &Node, cores: usize, others: usize| {
        let plan = dealt(node, 2 + others, |job| {
            job.some(0..2, |rank| rank.cores = Some(cores));
            job.some(2..2 + others, |rank| rank.gpus = GpusPerRank::Exactly(0));
        });
        let (with_gpu, without) = plan.assignments.split_at(2);
        [with_gpu, without]
            .map(|ranks| gpurun::CpuSet::union(ranks.iter().map(|rank| &rank.cpus)).to_string())
    };
    assert_eq!(coupled(&fixture("p-and-e-cores"), 4, 16), ["0-15", "16-31"]);
    for others in [21, 30] {
        assert_eq!(coupled(&reference(), 10, others), ["0-9,20-29", "10-19,30-39"]);
    }
}

#[test]
fn each_component_is_spread_over_the_gpus() {
    let coupled = |job: &mut PlannerJob| job.some(2..4, |rank| rank.component = 1);
    assert_eq!(gpus_of(&dealt(&reference(), 4, coupled)), "0 1 0 1");
    assert_eq!(gpus_of(&pinned(&reference(), &["0", "1", "20", "21"], coupled)), "0 1 0 1");
}

#[test]
fn different_memory_needs_are_packed_or_refused_with_the_figures() {
    let node = node("gpu = [{ free = '6G' }, { free = '6G' }]");
    let mut job = PlannerJob::anywhere(&node, 5);
    job.some(0..2, |rank| rank.gpu_mem = Some(Mib(3072)));
    job.some(2..5, |rank| rank.gpu_mem = Some(Mib(2048)));
    let gpus = gpus_of(&job.plan(&node).unwrap());
    assert!(gpus == "0 0 1 1 1" || gpus == "1 1 0 0 0", "{gpus}");
    job.some(0..2, |rank| rank.gpu_mem = Some(Mib(4096)));
    let refusal = job.plan(&node).unwrap_err().cause();
    assert!(
        refusal.starts_with(
            "2 ranks need 4 GiB each, 3 ranks need 2 GiB each, and there is room for 4"
        ),
        "{refusal}"
    );
}

#[test]
fn a_ranks_gpus_are_linked_before_they_are_freest() {
    let two_each = |job: &mut PlannerJob| job.each(|rank| rank.gpus = GpusPerRank::Exactly(2));
    let pairs = fixture("nvlink-pairs");
    assert_eq!(gpus_of(&dealt(&pairs, 1, two_each)), "0+1");
    assert_eq!(
        gpus_of(&dealt(&fixture("nvlink-pairs-crossed"), 5, two_each)),
        "0+3 0+3 0+3 1+2 1+2"
    );
    let with = |change: fn(&mut PlannerJob)| {
        gpus_of(&dealt(&pairs, 1, |job| {
            two_each(job);
            change(job);
        }))
    };
    assert_eq!(with(|job| job.policy.prefer = Prefer::Memory), "0+2");
    assert_eq!(with(|job| job.each(|rank| rank.gpu_mem = Some(Mib(76 << 10)))), "0+2");
}

#[test]
fn a_display_card_is_passed_over_unless_it_is_asked_for() {
    let node = node("gpu = [{ total = '2G' }, { total = '16G' }, { total = '16G' }]");
    let plain = dealt(&node, 3, |_| {});
    assert_eq!(loads(&plain), [0, 2, 1]);
    assert!(
        warnings(&plain)
            .starts_with("passed over GPU 0, which is far smaller than the others (2 GiB)")
    );
    assert_eq!(
        gpus_of(&dealt(&node, 1, |job| job.each(|rank| rank.gpus = GpusPerRank::Auto))),
        "1+2"
    );
    assert_eq!(
        gpus_of(&dealt(&node, 1, |job| job.each(|rank| rank.gpus = GpusPerRank::Exactly(3)))),
        "0+1+2"
    );
    assert_eq!(
        loads(&dealt(&node, 3, |job| job.each(|rank| rank.has_named_gpus = true))),
        [1, 1, 1]
    );
    assert_eq!(gpus_of(&dealt(&node, 1, |job| job.ranks[0].gpus = vec![GpuIndex(0)])), "0");
    let one_large = self::node("gpu = [{ total = '8G' }, { total = '8G' }, { total = '80G' }]");
    assert_eq!(loads(&dealt(&one_large, 3, |_| {})), [1, 1, 1]);
}

#[test]
fn reserved_cores_go_to_no_rank() {
    let hybrid = fixture("p-and-e-cores");
    let reserve = |job: &mut PlannerJob| job.policy.reserved = "1,31".parse().unwrap();
    assert_eq!(assignments(&dealt(&hybrid, 1, reserve)), "0:2-30");
    let mut job = PlannerJob::anywhere(&hybrid, 2);
    job.pin(&["0", "2"]);
    reserve(&mut job);
    assert_eq!(
        job.plan(&hybrid),
        Err(PlanError::AllReserved { cpus: "0".parse().unwrap(), is_pinned: true })
    );
}
