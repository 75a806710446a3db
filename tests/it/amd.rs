//! AMD's GPUs, on made-up trees of `/sys`. `vendor_apps.rs` has AMD's own software judge the same code.

use crate::doctor::expect;
use crate::support::*;

/// Prints a rank's GPU and its masks.
const SHOW_MASKS: &str = "sh -c 'echo $GPURUN_GPU ${ROCR_VISIBLE_DEVICES-none} $HIP_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES'";

/// In the kernel's order, so GPU 3 is the runtime's 0.
pub fn four_cards() -> TreeNode {
    TreeNode::amd(&[0xc7, 0x83, 0x43, 0x03].map(AmdCard::on_bus))
}

fn partitioned(bus: u32, partitions: u32) -> AmdCard {
    AmdCard { partitions, offered_mib: 16000, ..AmdCard::on_bus(bus) }
}

#[test]
fn gpus_are_listed_in_pci_order_and_named_in_the_kernels() {
    require!(root(), "root");
    let node = four_cards();
    node.write_pci("0000:43:00.0", "mem_info_vram_used", 30000u64 << 20);
    assert_eq!(node.field("pci"), "0000:03:00.0 0000:43:00.0 0000:83:00.0 0000:c7:00.0");
    assert_eq!(node.field("free_mib"), "65510 35520 65510 65510");
    assert_eq!(node.field("vendor"), "amd amd amd amd");
    let output = node.run(&format!("gpurun -q -n 4 --launcher local {SHOW_MASKS} | sort")).ok();
    assert_eq!(output.lines(), ["0 3 0 0", "1 2 0 0", "2 1 0 0", "3 0 0 0"]);
    for name in ["GPU-abc43", "43:00.0", "1"] {
        node.run(&format!("gpurun -q --gpu-ids {name} {SHOW_MASKS}")).ok().prints(&["1 2 0 0"]);
    }
}

#[test]
fn a_mask_that_repeats_the_first_is_repaired() {
    require!(root(), "root");
    let node = four_cards();
    let slurms = "ROCR_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=1 GPU_DEVICE_ORDINAL=1";
    let output = node.run(&format!("{slurms} gpurun {SHOW_MASKS}")).ok();
    assert_eq!(output.says(&["leaves HIP no GPU", "Flags=amd_gpu_env"]).lines(), ["2 1 0 0"]);
    node.run(&format!("{slurms} gpurun -q printenv GPU_DEVICE_ORDINAL")).ok().prints(&["0"]);
    let report = node.run(&format!("{slurms} gpurun doctor --json")).exits(1).json();
    expect(&report, "mask-hides-all", &["gpurun repairs this", "unset CUDA_VISIBLE_DEVICES"]);

    let copied = "ROCR_VISIBLE_DEVICES=0,2,3 HIP_VISIBLE_DEVICES=0,2,3";
    let output = node.run(&format!("{copied} gpurun -g auto {SHOW_MASKS}")).ok();
    assert_eq!(output.says(&["only 2 of 3 GPUs"]).lines(), ["0,1,3 3,2,0 0,1,2 0,1,2"]);
}

#[test]
fn any_other_mask_that_hides_all_is_explained() {
    require!(root(), "root");
    let node = four_cards();
    let stacked = "ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=2";
    node.run(&format!("{stacked} gpurun true")).refuses(125, &["counts from 0 within the 2 GPUs"]);
    node.run("ROCR_VISIBLE_DEVICES=4 gpurun true")
        .refuses(125, &["ROCR_VISIBLE_DEVICES='4' hides all 4"]);
    let report = node.run(&format!("{stacked} gpurun doctor --json")).exits(1).json();
    expect(&report, "mask-hides-all", &["HIP_VISIBLE_DEVICES hides", "leaves as GPUs 0-1"]);
    let on_cpu = node.run("HIP_VISIBLE_DEVICES= gpurun -q --cpu-fallback env").ok();
    on_cpu.prints(&["\nROCR_VISIBLE_DEVICES=\n", "GPURUN_DEVICE=-1"]);
}

#[test]
fn the_second_layer_names_the_gpu_where_the_first_is_not_wanted() {
    require!(root(), "root");
    let node = four_cards();
    let for_ray =
        "ROCR_VISIBLE_DEVICES=2 HIP_VISIBLE_DEVICES=0 gpurun --unset ROCR_VISIBLE_DEVICES";
    assert_eq!(node.run(&format!("{for_ray} {SHOW_MASKS}")).ok().lines(), ["1 none 2 2"]);
    node.script(
        "bin/torchrun",
        "echo $GPURUN_GPU ${ROCR_VISIBLE_DEVICES-none} $HIP_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES",
    );
    let own_choice = "gpurun -q env HIP_VISIBLE_DEVICES=2,3 torchrun --nproc-per-node 2 train.py";
    assert_eq!(node.run(own_choice).ok().lines(), ["0,1 none 2,3 2,3"]);
}

#[test]
fn a_gpurun_inside_a_job_stays_on_the_jobs_gpus() {
    require!(root(), "root");
    let node = four_cards();
    let inside = |change| {
        node.run(&format!("gpurun -q -g 2 --gpu-ids 0,1 env {change} gpurun -g auto {SHOW_MASKS}"))
            .ok()
    };
    let output = inside("-u ROCR_VISIBLE_DEVICES").says(&["was unset inside a job"]);
    assert_eq!(output.lines(), ["0,1 3,2 0,1 0,1"]);
    let output = inside("CUDA_VISIBLE_DEVICES=1").says(&["HIP ignores CUDA_VISIBLE_DEVICES=1"]);
    assert_eq!(output.lines(), ["1 2 0 0"]);
    let output = inside("-u ROCR_VISIBLE_DEVICES -u HIP_VISIBLE_DEVICES");
    assert_eq!(output.says(&["was unset inside a job"]).lines(), ["0,1 3,2 0,1 0,1"]);
    inside("ROCR_VISIBLE_DEVICES=0").says(&["GPU 3, which this job was not given"]);
    assert_eq!(inside("HIP_VISIBLE_DEVICES=1").silent().lines(), ["1 2 0 0"]);
    node.run("gpurun -q --mpi none -n 1 gpurun --unset ROCR_VISIBLE_DEVICES true")
        .exits(2)
        .says(&["would take this rank off the GPU"]);
}

#[test]
fn the_numbers_of_masks_are_told_from_gpuruns_own() {
    require!(root(), "root");
    let node = four_cards();
    let table = node.run("gpurun topo | grep -A4 'In masks' | awk 'NR > 1 { print $1, $NF }'").ok();
    assert_eq!(table.lines(), ["0 3", "1 2", "2 1", "3 0"]);
    node.run("ROCR_VISIBLE_DEVICES=0 gpurun --gpu-ids 0 true")
        .refuses(125, &["the mask leaves only GPU 3"]);
    let passed_on = |name| {
        node.run(&format!(
            "gpurun --gpu-ids 0 env -i ROCR_VISIBLE_DEVICES={{gpurun:{name}}} /usr/bin/env"
        ))
        .ok()
    };
    assert_eq!(passed_on("mask").silent().lines(), ["ROCR_VISIBLE_DEVICES=3"]);
    passed_on("gpu").says(&["use ROCR_VISIBLE_DEVICES={gpurun:mask}"]);
}

#[test]
fn partitions_share_a_uuid_and_are_claimed_apart() {
    require!(root(), "root");
    let node = TreeNode::amd(&[partitioned(0x05, 3)]);
    assert_eq!(node.field("part"), "0 1 2");
    assert_eq!(node.field("total_mib"), "16000 16000 16000");
    node.script("job", "echo $GPURUN_GPU >>held; until [ -e end ]; do sleep 0.1; done");
    let output = node.run(
        "touch held
        for jobs in 1 2 3; do gpurun -q --exclusive-gpu ./job & until [ $(wc -l <held) = $jobs ]; do sleep 0.1; done; done
        gpurun --exclusive-gpu true || echo refused
        gpurun --exclusive-gpu --wait-for-gpu=60s echo admitted &
        until gpurun status | grep -q -i wait; do sleep 0.1; done
        touch end; wait; sort held",
    );
    assert_eq!(output.ok().lines(), ["admitted", "refused", "0", "1", "2"]);
    node.run(&format!("gpurun --gpu-ids 05:00.0/2 {SHOW_MASKS}")).ok().prints(&["2 2 0 0"]);
    node.run(&format!("gpurun --gpu-ids 05:00.1 {SHOW_MASKS}")).ok().prints(&["1 1 0 0"]);
    node.run("gpurun --ids uuid true").refuses(2, &["GPU 0 has no UUID of its own"]);
}

#[test]
fn a_partitions_free_memory_is_the_drivers_or_else_what_its_processes_leave() {
    require!(root(), "root");
    let node = TreeNode::amd(&[partitioned(0x05, 3)]).with_kfd();
    node.write_kfd("topology/nodes/1/available", 5000u64 << 20);
    node.hold_memory(std::process::id(), 2, 1000);
    node.hold_memory(std::process::id(), 3, 0);
    assert_eq!(node.field("free_mib"), "5000 15000 16000");
    let status = node.run("gpurun status --json").ok().json();
    let counts: Vec<usize> =
        (0..3).map(|gpu| status["gpus"][gpu]["processes"].as_array().unwrap().len()).collect();
    assert_eq!(counts, [0, 1, 0]);
    assert_eq!(status["gpus"][1]["processes"][0]["used_mib"], 1000);
    assert_eq!(status["gpus"][1]["utilization_percent"], 5);
}

#[test]
fn an_apu_has_the_memory_that_kfd_offers_as_far_as_main_memory_is_free() {
    require!(root(), "root");
    let strix_halo =
        AmdCard { vram_mib: 512, offered_mib: 110 << 10, numa: -1, ..AmdCard::on_bus(0xc5) };
    assert_eq!(TreeNode::amd(std::slice::from_ref(&strix_halo)).field("total_mib"), "112640");
    let huge =
        TreeNode::amd(&[AmdCard { vram_mib: 0, offered_mib: 64 << 20, ..AmdCard::on_bus(2) }]);
    let free: u64 = huge.field("free_mib").parse().unwrap();
    assert!((1..32 << 20).contains(&free), "{free}");

    let beside_card =
        TreeNode::amd(&[strix_halo, AmdCard { used_mib: 65000, ..AmdCard::on_bus(0xe3) }]);
    let output = beside_card.run(&format!("gpurun -q -n 2 --launcher local {SHOW_MASKS}")).ok();
    assert_eq!(output.lines(), ["1 1 0 0"; 2]);
}

#[test]
fn gpus_that_a_cgroup_hides_are_not_counted() {
    require!(root(), "root");
    let node = TreeNode::amd(&[partitioned(0x05, 2), AmdCard::on_bus(0x03), AmdCard::on_bus(0x43)]);
    node.sh("rm tree/sys/devices/virtual/kfd/kfd/topology/nodes/2/properties tree/dev/dri/renderD1{29,30}").ok();
    assert_eq!(node.field("part"), "0 null");
    node.run(&format!("gpurun --gpu-ids 1 {SHOW_MASKS}")).ok().prints(&["1 1 0 0"]);
}

#[test]
fn ranks_with_devices_of_their_own_each_count_from_0() {
    require!(root(), "root");
    let node = four_cards();
    node.script(
        "confined",
        r#"exec unshare -m sh -c 'mount -t tmpfs none /dev/dri && : >/dev/dri/renderD$((128 + PMI_RANK)) && exec "$@"' sh "$@""#,
    );
    let output =
        node.run(&format!("mpiexec.mpich -n 2 ./confined gpurun -q {SHOW_MASKS} | sort")).ok();
    assert_eq!(output.lines(), ["0 0 0 0", "1 0 0 0"]);
}

#[test]
fn a_saved_node_keeps_the_kernels_order() {
    require!(root(), "root");
    let node = four_cards();
    node.run("gpurun topo --save saved.toml").ok();
    node.sh(&format!("gpurun --topology saved.toml --gpu-ids 0 {SHOW_MASKS}"))
        .ok()
        .prints(&["0 3 0 0"]);
    let lines = node.run("gpurun topo --gres-conf | cut -d' ' -f2-").ok();
    assert_eq!(
        lines.lines()[3],
        "Name=gpu Type=amd_gfx90a File=/dev/dri/renderD131 Cores=0-1 Flags=amd_gpu_env"
    );
}

/// The cores are a made-up machine's, so the plan is made on the saved node.
fn published_plan(node: &TreeNode, cores: &str, options: &str) -> Vec<String> {
    node.run(&format!("HWLOC_SYNTHETIC='{cores}' gpurun topo --save saved.toml")).ok();
    let plan = node.sh(&format!("gpurun plan --json --topology saved.toml {options}")).ok().json();
    let row = |rank: &serde_json::Value| {
        format!("{} {}", rank["gpus"][0], rank["cpus"].as_str().unwrap())
    };
    plan["ranks"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn frontiers_gpus_get_the_cores_of_their_own_cache() {
    require!(root(), "root");
    let card = |(bus, numa): (u32, usize)| AmdCard {
        numa: numa as i32,
        cpus: ["0-15", "16-31", "32-47", "48-63"][numa],
        ..AmdCard::on_bus(bus)
    };
    let buses =
        [(0xc1, 3), (0xc6, 3), (0xc9, 1), (0xce, 1), (0xd1, 0), (0xd6, 0), (0xd9, 2), (0xde, 2)];
    let node = TreeNode::amd(&buses.map(card));
    node.write("tree/sys/class/dmi/id/board_name", "HPE CRAY EX235A\n");
    assert_eq!(
        published_plan(
            &node,
            "package:1 numa:4 l3:2 core:8 pu:1",
            "-n 8 --reserve-cpus first-of-l3"
        ),
        ["0 49-55", "1 57-63", "2 17-23", "3 25-31", "4 1-7", "5 9-15", "6 33-39", "7 41-47"]
    );
}

#[test]
fn tuolumnes_partitions_get_the_cores_of_their_own_apu() {
    require!(root(), "root");
    for partitions in [1, 3, 6] {
        let apu = |number: u32| AmdCard {
            domain: number,
            unique_id: 0,
            numa: number as i32,
            cpus: ["0-23", "24-47", "48-71", "72-95"][number as usize],
            vram_mib: 0,
            ..partitioned(2, partitions)
        };
        let (node, ranks) = (TreeNode::amd(&[0, 1, 2, 3].map(apu)), 4 * partitions);
        let cores = 24 / partitions;
        let expected =
            (0..ranks).map(|gpu| format!("{gpu} {}-{}", gpu * cores, (gpu + 1) * cores - 1));
        let plan =
            published_plan(&node, "package:4 numa:1 l3:3 core:8 pu:1", &format!("-n {ranks}"));
        assert_eq!(plan, expected.collect::<Vec<_>>());
    }
}

#[test]
fn the_check_confirms_the_partition_and_the_values() {
    require!(root(), "root");
    let node = TreeNode::amd(&[partitioned(0x05, 2), AmdCard::on_bus(0x03)]);
    node.run("gpurun check --gpu-ids 0").exits(1).says(&["the test needs HIP", "ROCM_PATH"]);
    let node = node.with_standin_hip("0000:05:00.0,0000:05:00.1,0000:03:00.0");
    let checked = node.run("gpurun check --json").ok().json();
    assert_eq!(checked["ranks"].as_array().unwrap().len(), 3);
    node.run("STANDIN_WRONG_VALUE=1 gpurun check --gpu-ids 0")
        .exits(1)
        .says(&["wrong values: 1 of 16384; value 7"]);
    node.run("STANDIN_HIP_DEVICES=0000:05:00.1,0000:05:00.0 gpurun check --gpu-ids 1")
        .exits(1)
        .says(&["HIP's device 0 is 0000:05:00.0/1, not 0000:05:00.0/0"]);
}

#[test]
fn the_doctor_names_the_group_that_may_use_the_driver() {
    require!(root(), "root");
    let node = four_cards();
    node.sh("chmod -R a+rwX tree/dev; mkdir -m 1777 state").ok();
    for file in ["kfd", "dri/renderD130"] {
        node.sh(&format!("chgrp video tree/dev/{file}; chmod 660 tree/dev/{file}")).ok();
        let report = node.run(&format!("{AS_NOBODY} gpurun doctor --json")).exits(1).json();
        expect(
            &report,
            "device-permissions",
            &[&format!("/dev/{file} has mode 660"), "usermod -aG video nobody"],
        );
        node.run(&format!("{AS_NOBODY} gpurun true"))
            .refuses(125, &[&format!("may not open /dev/{file}")]);
        node.sh(&format!("chmod 666 tree/dev/{file}")).ok();
    }
    let report = node.run("rm /dev/kfd; gpurun doctor --json").exits(1).json();
    expect(&report, "device-files-missing", &["--device /dev/kfd"]);
    let report = node.run("rm /sys/class/kfd/kfd; gpurun doctor --json").exits(1).json();
    expect(&report, "module-not-loaded", &["the PCI bus has 4 AMD GPUs", "modprobe amdgpu"]);
}

#[test]
fn the_doctor_knows_a_build_for_another_vendor() {
    require!(root(), "root");
    let node = four_cards().with_standin_hip("0000:c7:00.0");
    node.write("site/torch.py", include_str!("../programs/fake_torch.py"));
    let examine =
        |build| node.run(&format!("{build} PYTHONPATH=site gpurun doctor --json python3")).json();
    expect(
        &examine("FAKE_CUDA=12.8"),
        "python-wrong-vendor",
        &["is a CUDA build", "are AMD", "whl/rocm"],
    );
    expect(&examine("FAKE_HIP=6.4"), "python", &["HIP 6.4 sees 1 GPU"]);
    expect(&examine(""), "python-cpu-build", &["without HIP", "whl/rocm"]);
    expect(&examine(""), "runtime-differs", &["it shows 1 device, and gpurun expects 4"]);

    node.write("main.c", "int main(void) { return 0; }");
    node.sh("cc -shared -o lib/libcudart.so.12 main.c && cc -o solver main.c -Wl,--no-as-needed -Llib -l:libcudart.so.12").ok();
    let report = node.run("gpurun doctor --json ./solver").json();
    expect(&report, "wrong-vendor", &["built for NVIDIA GPUs", "libcudart.so.12"]);
}

#[test]
fn a_report_has_the_cards_figures_and_the_ranks_memory() {
    require!(root(), "root");
    let node = four_cards();
    node.write_pci("0000:03:00.0", "gpu_busy_percent", 93);
    node.script(
        "job",
        "d=/sys/class/kfd/kfd/proc/$$; mkdir -p $d; echo $((300 << 20)) >$d/vram_1004; sleep 3.5",
    );
    let output = node
        .run("gpurun -q -n 2 --launcher local --gpu-ids 0 --report=run ./job; gpurun report run")
        .ok();
    let output = output.prints(&["In HIP", "ranks shared a GPU"]);
    assert!(!output.stdout.contains("mps") && !output.stdout.contains("CUDA"), "{output}");
    let gpu = &node.read_json("run/report.json")["gpus"][0];
    assert_eq!(
        (&gpu["utilization_percent"], &gpu["power_w"]),
        (&93.0.into(), &42.0.into()),
        "{gpu:#}"
    );
}

#[test]
fn a_partition_is_not_credited_with_its_neighbours_work() {
    require!(root(), "root");
    let node = TreeNode::amd(&[partitioned(0x05, 2)]);
    node.write_pci("0000:05:00.0", "gpu_busy_percent", 97);
    let output = node.run("gpurun -q --report=run sleep 3.5; gpurun report run").ok();
    output.prints(&["the GPU was never used", "its whole card's"]);
}
