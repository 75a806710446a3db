//! GPU numbers through masks, mixed models, MIG and a driver that misbehaves. `device.c` asks the
//! stand-in CUDA which GPU a rank's number really leads to.

use serde_json::json;

use crate::support::*;

#[test]
fn ordinals_count_within_the_inherited_mask() {
    let env = TestEnv::new(8);
    let run = |program: &str| {
        env.sh(&format!("CUDA_VISIBLE_DEVICES=0,1,2,3,4,6 gpurun -n 6 --expose all {program}")).ok()
    };
    assert_eq!(run(SHOW).column(3), ["0", "1", "2", "3", "4", "5"]);
    assert_eq!(run(&device_program()).column(1), bare_uuids(&[0, 1, 2, 3, 4, 6]));
}

#[test]
fn every_way_to_expose_leads_to_the_planned_gpu() {
    let env = TestEnv::new(4);
    for (options, visible) in [
        ("", "1"),
        ("--expose first", "3"),
        ("--expose all", "3"),
        ("--expose all --ids uuid", "3"),
    ] {
        let output = env
            .sh(&format!(
                "CUDA_VISIBLE_DEVICES=3,0,2 gpurun -n 3 {options} {} {{gpurun:device}}",
                device_program()
            ))
            .ok();
        assert_eq!(output.column(1), bare_uuids(&[0, 2, 3]), "{options}");
        assert_eq!(output.column(2), [visible; 3]);
    }
    assert_eq!(
        env.sh(&format!("gpurun -n 2 --expose first {SHOW}")).lines(),
        ["0 0 0,1,2,3 0", "1 1 1,0,2,3 0"]
    );
}

#[test]
fn with_mixed_models_an_inherited_index_is_in_cudas_order() {
    let slow = FakeGpu { name: "RTX 3090".into(), free_mib: 24000, ..fake_gpu(0) };
    let env = TestEnv::with(vec![
        slow,
        FakeGpu { name: "RTX 4090".into(), speed: 9, free_mib: 12000, ..fake_gpu(1) },
    ]);
    let chosen = |setup: &str, flags: &str| {
        env.sh(&format!("{setup} gpurun {flags} {}", device_program())).silent().column(1)[0]
            .to_owned()
    };
    assert_eq!(env.sh(&format!("gpurun {SHOW}")).column(2), [uuid(0)]);
    let picks = [
        chosen("", ""),
        chosen("", "--ids index"),
        chosen("CUDA_VISIBLE_DEVICES=0", ""),
        chosen("CUDA_VISIBLE_DEVICES=0 CUDA_DEVICE_ORDER=PCI_BUS_ID", ""),
    ];
    assert_eq!(picks.to_vec(), bare_uuids(&[0, 0, 1, 0]));
}

#[test]
fn a_mask_of_uuids_is_believed_over_the_schedulers_numbers() {
    let mask = format!("SLURM_JOB_GPUS=2,3 CUDA_VISIBLE_DEVICES={},{}", uuid(0), &uuid(3)[..7]);
    assert_eq!(
        TestEnv::new(4).sh(&format!("{mask} gpurun -n 2 {SHOW}")).silent().lines(),
        ["0 0 0 0", "1 3 3 0"]
    );
}

pub fn mig_env(slices: usize) -> TestEnv {
    let slice = |i| FakeGpu {
        uuid: uuid(8 + i).replace("GPU", "MIG"),
        free_mib: 9000 + 1000 * i as u64,
        total_mib: 10240,
        ..fake_gpu(0)
    };
    TestEnv::with(vec![FakeGpu { slices: (0..slices).map(slice).collect(), ..fake_gpu(0) }])
}

#[test]
fn mig_slices_are_devices_with_memory_of_their_own() {
    let env = mig_env(2);
    let topo = env.sh("gpurun topo --json").ok().json();
    assert_eq!(
        (&topo["gpus"][0]["free_mib"], &topo["gpus"][1]["free_mib"]),
        (&json!(9000), &json!(10000))
    );
    assert_eq!(
        env.sh(&format!("gpurun -n 2 --mpi none {}", device_program())).silent().column(1),
        bare_uuids(&[8, 9])
    );
    for mask in [uuid(8).replace("GPU", "MIG"), format!("MIG-{}/1/0", uuid(0))] {
        assert_eq!(
            env.sh(&format!("CUDA_VISIBLE_DEVICES={mask} gpurun {}", device_program())).column(1),
            bare_uuids(&[8])
        );
    }
    env.sh("gpurun --ids index echo").refuses(2, &["MIG", "--ids uuid"]);
    assert_eq!(mig_env(1).sh(&format!("gpurun --ids index {SHOW}")).silent().stdout, "0 0 0 0\n");
}

#[test]
fn a_rank_gets_several_slices_only_where_cuda_shows_them() {
    let mut env = mig_env(2);
    let run = |env: &TestEnv, count| {
        env.sh(&format!("gpurun --gpus-per-rank {count} {}", device_program()))
    };
    assert_eq!(run(&env, "2").silent().column(2), ["2"]);
    env.install_driver("lib", "550.163.01");
    env.change(|machine| machine.module = "550.163.01".into());
    run(&env, "2").refuses(125, &["--gpus-per-rank 2", "550.163.01", "one MIG slice"]);
    assert_eq!(run(&env, "auto").ok().says(&["each rank gets one"]).column(2), ["1"]);

    let slice = |compute| {
        format!(
            "[[gpu]]\nuuid = 'MIG-{compute}'\nslice = {{ parent = 'GPU-a', instances = [1, {compute}] }}\n"
        )
    };
    env.write("halves.toml", slice(0) + &slice(1));
    env.sh("gpurun plan --topology halves.toml -n 1 --gpus-per-rank 2")
        .refuses(125, &["one MIG slice of each GPU instance"]);
}

#[test]
fn several_gpus_per_rank() {
    let env = TestEnv::new(8);
    assert_eq!(
        env.sh(&format!("gpurun -n 2 --gpus-per-rank auto {SHOW}")).silent().column(2),
        ["0,1,2,3", "4,5,6,7"]
    );
    assert_eq!(
        env.sh("SLURM_GPUS_PER_TASK=a100:2 gpurun printenv JAX_LOCAL_DEVICE_IDS").silent().stdout,
        "0,1\n"
    );
}

#[test]
fn without_a_gpu_the_cause_is_named() {
    let mut env = TestEnv::new(2);
    if !std::path::Path::new("/proc/driver/nvidia").exists() {
        env.sh("LD_LIBRARY_PATH= gpurun echo")
            .refuses(125, &["no NVIDIA driver", "--cpu-fallback"]);
    }
    TestEnv::new(0).sh("gpurun plan -n 2").refuses(125, &["no GPU", "--topology FILE"]);
    env.sh("lstopo-no-graphics -i 'core:2 pu:1' bare.xml").ok();
    env.sh("gpurun plan -n 2 --topology bare.xml")
        .refuses(125, &["lists none; give a file that lists the GPUs, or add --cpu-fallback"]);
    env.sh("CUDA_VISIBLE_DEVICES=7 gpurun echo").refuses(125, &["CUDA_VISIBLE_DEVICES='7'"]);
    env.sh("CUDA_VISIBLE_DEVICES=0 gpurun --gpu-ids 1 echo").refuses(125, &["GPU 1 is hidden"]);
    assert_eq!(
        env.sh(&format!("CUDA_VISIBLE_DEVICES= gpurun --cpu-fallback {SHOW}"))
            .ok()
            .says(&["CPU"])
            .stdout,
        "0 -1\n"
    );
    env.change(|machine| {
        (machine.gpus[0].mode, machine.gpus[1].mode, machine.gpus[1].processes) =
            (2, 3, vec![(1, 300)])
    });
    env.sh("gpurun echo")
        .refuses(125, &["GPU 0 is in compute mode Prohibited", "GPU 1 is in exclusive mode"]);
    env.change(|machine| {
        machine.errors = [("nvmlInit_v2".into(), 9), ("cuInit".into(), 100)].into()
    });
    env.sh("gpurun echo").refuses(125, &["kernel module is not loaded"]);
}

#[test]
fn a_failed_query_makes_one_value_unknown() {
    let mut env = TestEnv::reference();
    let queries = [
        "MemoryInfo",
        "MemoryInfo_v2",
        "Name",
        "PciInfo_v3",
        "ComputeMode",
        "MinorNumber",
        "TopologyCommonAncestor",
    ];
    env.change(|machine| {
        machine.errors = queries.map(|query| (format!("nvmlDeviceGet{query}"), 3)).into()
    });
    let gpu = &env.sh("gpurun topo --json").ok().json()["gpus"][1];
    assert_eq!(
        [&gpu["uuid"], &gpu["free_mib"], &gpu["pci"], &gpu["numa"]],
        [&json!(uuid(1)), &json!(null), &json!(null), &json!(null)]
    );
    assert_eq!(env.sh(&format!("gpurun -n 2 {SHOW}")).silent().column(1), ["0", "1"]);
}

#[test]
fn an_old_library_without_newer_symbols_still_gives_free_memory() {
    let env = TestEnv::reference();
    let library = format!("lib/libnvidia-ml.so.{DRIVER}");
    env.sh(&format!("LC_ALL=C sed -i 's/GetMemoryInfo_v2/GetMemoryInfo_xx/g; s/nvmlShutdown/nvmlShutdowx/g' {library}")).ok();
    assert_eq!(env.sh("gpurun topo --json").ok().json()["gpus"][1]["free_mib"], 27648);
}

#[test]
fn a_lost_gpu_is_left_out_and_the_rest_are_named_by_uuid() {
    let env = TestEnv::with(vec![FakeGpu { lost: true, ..fake_gpu(0) }, fake_gpu(1)]);
    assert_eq!(env.sh(&format!("gpurun {SHOW}")).ok().says(&["left out"]).column(2), [uuid(1)]);
}

#[test]
fn cuda_lists_the_gpus_where_nvml_is_beyond_repair() {
    let mut env = TestEnv::new(2);
    env.change(|machine| machine.errors = [("nvmlInit_v2".into(), 999)].into());
    let output = env
        .sh(&format!("gpurun -n 2 --mpi none {}", device_program()))
        .ok()
        .says(&["listed by CUDA"]);
    assert_eq!(output.column(1), bare_uuids(&[0, 1]));
}

#[test]
fn cuda_then_tells_the_free_memory_of_the_gpus_that_the_job_may_use() {
    let with_free = |(i, free_mib)| FakeGpu { free_mib, ..fake_gpu(i) };
    let mut env =
        TestEnv::with([11264, 27648, 81920].into_iter().enumerate().map(with_free).collect());
    env.change(|machine| machine.errors = [("nvmlInit_v2".into(), 999)].into());
    let start = "CUDA_VISIBLE_DEVICES=0,1 gpurun";
    let output =
        env.sh(&format!("{start} {SHOW}")).ok().says(&["listed by CUDA", "processes are unknown"]);
    assert_eq!(output.column(1), ["1"]);
    env.sh(&format!("{start} -q --gpu-mem 30G echo")).refuses(125, &["27 GiB free"]);
    assert_eq!(env.logged(&format!("context {}", uuid(2))), 0);
    env.change(|machine| (machine.gpus[1].mode, machine.gpus[1].processes) = (3, vec![(1, 300)]));
    assert_eq!(env.sh(&format!("{start} {SHOW}")).ok().column(1), ["0"]);
    env.change(|machine| machine.gpus[2].mode = 3);
    env.sh("gpurun status").ok();
    assert_eq!(
        env.logged(&format!("context {}", uuid(2))),
        0,
        "an exclusive GPU is not taken to look at it"
    );
}

#[test]
fn the_cpu_fallback_applies_where_nvml_works_and_cuda_does_not_start() {
    let mut env = TestEnv::new(2);
    let run = |env: &TestEnv| env.sh(&format!("gpurun --cpu-fallback {SHOW}")).ok();
    assert_eq!(run(&env).silent().stdout, "0 0 0 0\n");
    env.change(|machine| machine.errors = [("cuInit".into(), 999)].into());
    let output = run(&env);
    assert!(output.stdout == "0 -1\n" && output.stderr.contains("modprobe nvidia_uvm"), "{output}");
    env.sh("rm lib/libcuda*").ok();
    assert_eq!(run(&env).stdout, "0 -1\n");
}

#[test]
fn a_driver_that_hangs_ends_the_job() {
    let mut env = TestEnv::new(2);
    env.change(|machine| machine.hangs = vec!["nvmlInit_v2".into()]);
    env.sh("mpiexec.mpich -n 4 gpurun --driver-timeout 0.3 --cpu-fallback echo")
        .refuses(125, &["did not answer", "--driver-timeout"]);
}

#[test]
fn nvlinks_are_counted_directly_and_through_switches() {
    let linked = |i, nvlinks| FakeGpu { nvlinks, ..fake_gpu(i) };
    let env = TestEnv::with(vec![
        linked(0, vec![Some(1); 4]),
        linked(1, vec![Some(0); 4]),
        linked(2, vec![None; 18]),
        linked(3, vec![None; 18]),
    ]);
    let links = env.sh("gpurun topo --json").ok().json()["links"].take();
    assert_eq!((&links[0], &links[3][2]), (&json!(["X", "NV4", "NODE", "NODE"]), &json!("NV18")));
    assert_eq!(env.sh(&format!("gpurun -n 2 {SHOW}")).column(1), ["2", "3"]);
}

#[test]
fn the_live_node_is_saved_whole() {
    let env = TestEnv::with(vec![
        FakeGpu { cpus: vec![0], mode: 3, processes: vec![(7, 300)], ..fake_gpu(0) },
        fake_gpu(1),
    ]);
    let saved =
        env.sh("gpurun topo --save saved.toml && gpurun topo --topology saved.toml --json").ok();
    assert_eq!(saved.json(), env.sh("gpurun topo --json").json());
}
