//! The ways in which NVML is known to surprise its callers.

use serde_json::json;

use crate::support::*;

#[test]
fn process_lists_are_right_on_drivers_whose_third_version_overruns() {
    let processes: Vec<(u32, u64)> = (1..=200).map(|n| (4_000_000 + n, n.into())).collect();
    let mut env = TestEnv::with(vec![FakeGpu { processes, ..fake_gpu(0) }]);
    env.install_driver("lib", "535.54.03");
    env.change(|machine| machine.module = "535.54.03".into());
    let listed = env.sh("gpurun status --json").ok().json()["gpus"][0]["processes"].take();
    assert_eq!(listed.as_array().unwrap().len(), 200);
    assert_eq!((&listed[199]["pid"], &listed[199]["used_mib"]), (&json!(4_000_200), &json!(200)));
}

#[test]
fn ranks_get_their_gpu_where_nvml_does_not_list_in_pci_order() {
    let linked = |i, nvlinks| FakeGpu { nvlinks, ..fake_gpu(i) };
    let env =
        TestEnv::with(vec![linked(2, vec![Some(1)]), linked(0, vec![Some(0)]), linked(1, vec![])]);
    let run = |start: &str| env.sh(&format!("{start} {}", device_program())).ok();
    assert_eq!(run("gpurun -n 3 --mpi none").column(1), bare_uuids(&[0, 1, 2]));
    assert_eq!(run("gpurun --gpu-ids 2 --expose all").column(1), bare_uuids(&[2]));
    assert_eq!(run("CUDA_VISIBLE_DEVICES=1 gpurun --check -q").column(1), bare_uuids(&[1]));
    let links = env.sh("gpurun topo --json").ok().json()["links"].take();
    assert_eq!(links[0], json!(["X", "NODE", "NV1"]));
}

#[test]
fn without_pci_addresses_gpus_are_named_by_uuid() {
    let mut env = TestEnv::with(vec![fake_gpu(1), fake_gpu(0)]);
    env.change(|machine| machine.errors = [("nvmlDeviceGetPciInfo_v3".into(), 3)].into());
    let output = env.sh(&format!("gpurun --gpu-ids {} {}", uuid(0), device_program())).silent();
    assert_eq!(output.column(1), bare_uuids(&[0]));
}

#[test]
fn a_process_list_that_fails_is_unknown_and_not_empty() {
    let exclusive = |i, free_mib| FakeGpu { mode: 3, free_mib, reserved_mib: 920, ..fake_gpu(i) };
    let mut env = TestEnv::with(vec![exclusive(0, 80_600), exclusive(1, 81_000)]);
    env.change(|machine| {
        machine.errors = [("nvmlDeviceGetComputeRunningProcesses_v2".into(), 4)].into()
    });
    assert_eq!(env.sh("gpurun status --json").ok().json()["gpus"][0]["processes"], json!(null));
    assert_eq!(env.sh(&format!("gpurun {SHOW}")).silent().column(1), ["1"]);
    env.sh("gpurun --gpu-ids 0 echo").refuses(125, &["GPU 0 is in exclusive mode and held"]);
    env.sh("gpurun topo --save saved.toml; gpurun --topology saved.toml --gpu-ids 0 echo")
        .refuses(125, &["GPU 0 is in exclusive mode and held"]);
}

#[test]
fn memory_that_a_neighbour_takes_while_gpurun_reads_is_not_missed() {
    let mut env = TestEnv::new(1);
    env.change(|machine| machine.sudden_mib = 80_000);
    env.sh("gpurun --gpu-mem 10G echo").refuses(125, &["has 1.8 GiB free"]);
}

#[test]
fn a_reports_memory_leaves_out_the_drivers_reserve() {
    let env = TestEnv::with(vec![FakeGpu { free_mib: 80_000, reserved_mib: 1020, ..fake_gpu(0) }]);
    env.sh("gpurun -q --report=out sleep 0.6").ok();
    assert_eq!(env.read_json("out/report.json")["gpus"][0]["peak_mib"], 900);
}

#[test]
fn slow_pcie_counters_are_read_in_turn_on_many_gpus() {
    let busy = |i| FakeGpu { traffic: [1_000_000, 2_000_000], ..fake_gpu(i) };
    let mut env = TestEnv::with((0..8).map(busy).collect());
    let (power, pcie) = ("nvmlDeviceGetPowerUsage", "nvmlDeviceGetPcieThroughput");
    env.change(|machine| machine.logs = vec![power.into(), pcie.into()]);
    env.sh("gpurun -q -n 8 --mpi none --report=out sleep 3").ok();
    for gpu in env.read_json("out/report.json")["gpus"].as_array().unwrap() {
        assert_eq!((&gpu["from_gpu_mbs"], &gpu["to_gpu_mbs"]), (&json!(1000.0), &json!(2000.0)));
    }
    let (looks, pcie_calls) = (env.logged(power) / 8, env.logged(pcie));
    assert!(pcie_calls <= 4 * (looks + 1), "{pcie_calls} calls of 20 ms in {looks} looks");
}

/// A machine like a DGX, whose driver logs every call.
fn eight_gpus_on_a_switch() -> TestEnv {
    let on_switch = |i| FakeGpu { nvlinks: vec![None; 18], ..fake_gpu(i) };
    let mut env = TestEnv::with((0..8).map(on_switch).collect());
    env.change(|machine| machine.logs = vec!["*".into()]);
    env
}

#[test]
fn a_launch_asks_the_driver_once_for_each_fact() {
    let env = eight_gpus_on_a_switch();
    env.sh("gpurun -q -n 8 --mpi none true").ok();
    assert_eq!((env.logged("nvmlInit_v2"), env.logged("NvLink")), (1, 0));
    assert_eq!(env.logged("nvmlDeviceGet"), 1 + 8 * 15);
}

#[test]
fn links_are_read_only_for_a_job_that_may_use_several_gpus() {
    let env = eight_gpus_on_a_switch();
    env.sh("gpurun true").ok();
    assert_eq!(env.logged("FieldValues") + env.logged("CommonAncestor"), 0);
    env.sh("gpurun -g 2 true").ok();
    assert_eq!(env.logged("FieldValues"), 8);
}

#[test]
fn a_driver_that_does_not_count_links_to_a_switch_is_asked_about_each() {
    let mut env = eight_gpus_on_a_switch();
    env.change(|machine| machine.errors = [("nvmlDeviceGetFieldValues".into(), 3)].into());
    assert_eq!(env.sh("gpurun topo --json").ok().json()["links"][0][7], "NV18");
}

#[test]
fn the_driver_starts_while_many_ranks_arrive_and_the_gpus_are_read_after_that() {
    let env = TestEnv::new(3);
    let mut later = env.machine.clone();
    later.gpus[0].free_mib = 100;
    env.write("later", serde_json::to_string(&later).unwrap());
    env.install("wait-until.sh", "wait-until");
    let wait = "./wait-until grep -qs nvmlInit machine.log && sleep 0.2 && mv later machine";
    env.script("second", &format!("{wait} && exec gpurun {SHOW}"));
    let output = env.sh(&format!("mpiexec.mpich -n 9 gpurun {SHOW} : -n 1 ./second")).ok();
    assert!(!output.column(1).contains(&"0"), "{output}");
    assert_eq!((output.tally(1), env.logged("nvmlInit")), (vec![5, 5], 1));
}

#[test]
fn a_driver_that_was_started_ahead_is_held_to_the_time_limit() {
    for call in ["nvmlInit_v2", "nvmlDeviceGetCount_v2", "nvmlShutdown"] {
        let mut env = TestEnv::new(2);
        env.change(|machine| machine.hangs = vec![call.into()]);
        env.sh("timeout 60 mpiexec.mpich -n 10 gpurun --driver-timeout 0.3 echo")
            .refuses(125, &["did not answer", "--driver-timeout"]);
        assert_eq!(env.running(), [], "{call}");
    }
}

#[test]
fn a_job_that_fails_before_its_gpus_are_read_does_not_wait_for_the_driver() {
    let env = TestEnv::new(2);
    env.install("wait-until.sh", "wait-until");
    env.script("last", "./wait-until grep -qs nvmlInit machine.log && exec gpurun ./absent");
    env.sh("timeout 60 mpiexec.mpich -n 9 gpurun echo : -n 1 ./last").refuses(127, &["absent"]);
    assert_eq!(env.running(), []);
}
