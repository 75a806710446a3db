//! Intel's GPUs, on made-up trees of `/sys`. `vendor_apps.rs` has Intel's own driver judge the same code.

use crate::doctor::expect;
use crate::support::*;

/// Prints a rank's GPU, its mask, the hierarchy and its device.
const SHOW_MASK: &str =
    "sh -c 'echo $GPURUN_GPU $ZE_AFFINITY_MASK $ZE_FLAT_DEVICE_HIERARCHY $GPURUN_DEVICE'";
const COMPOSITE: &str = "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE";

/// Tile 2 has the most memory free. The kernel claims that all of tile 3's is.
const TILES: &str =
    "18 0 65536 20000 0\n18 1 65536 30000 0\n42 0 65536 65500 40\n42 1 65536 65536 0\n";

pub fn two_cards() -> TreeNode {
    TreeNode::intel(&[0x18, 0x42].map(IntelCard::on_bus)).with_standin_level_zero(TILES)
}

#[test]
fn sysman_gives_each_tiles_free_memory_and_load() {
    require!(root(), "root");
    let mut node = two_cards();
    node.setup += "export ZES_ENABLE_SYSMAN=1 ZE_AFFINITY_MASK=0,2\n";
    assert_eq!(node.field("part"), "0 1 0 1");
    assert_eq!(node.field("free_mib"), "20000 30000 65500 null");
    assert_eq!(node.run("gpurun status --json").ok().json()["gpus"][2]["utilization_percent"], 40);
    assert_eq!(node.run(&format!("gpurun {SHOW_MASK}")).ok().silent().lines(), ["2 2 FLAT 0"]);
    node.run("gpurun --max-busy 10 printenv GPURUN_GPU").ok().prints(&["0"]);
}

#[test]
fn without_sysman_claims_count_against_the_total() {
    require!(root(), "root");
    let node = two_cards();
    node.write("tiles", "");
    assert_eq!(node.field("free_mib"), "null null null null");
    assert_eq!(node.field("total_mib"), "65536 65536 65536 65536");
    node.run("gpurun --max-busy 10 true")
        .ok()
        .says(&["the load of GPUs 0-3 is unknown, so --max-busy"]);
    let job = "gpurun --gpu-ids 1 --honor-claims --gpu-mem 40G";
    let output = node.run(&format!(
        "{job} sh -c 'touch ready; until [ -e end ]; do sleep 0.1; done' &
        until [ -e ready ]; do sleep 0.1; done
        {job} true; echo status $?; touch end; wait"
    ));
    assert!(
        output.stderr.contains("--gpu-mem counts only what gpurun's jobs have claimed"),
        "{output}"
    );
    assert_eq!(output.lines(), ["status 125"], "{output}");
}

#[test]
fn auroras_ranks_get_its_published_tiles_and_cores() {
    require!(root(), "root");
    let card = |(number, bus): (usize, u32)| IntelCard {
        numa: number as i32 / 3,
        cpus: ["0-51", "52-103"][number / 3],
        ..IntelCard::on_bus(bus)
    };
    let cards: Vec<IntelCard> =
        [0x18, 0x42, 0x6c, 0x98, 0xc2, 0xec].into_iter().enumerate().map(card).collect();
    let node = TreeNode::intel(&cards);
    node.run("HWLOC_SYNTHETIC='package:2 numa:1 core:52 pu:1' gpurun topo --save saved.toml").ok();
    let bound = "1-8:9-16:17-24:25-32:33-40:41-48:53-60:61-68:69-76:77-84:85-92:93-100".split(':');
    let expected: Vec<String> =
        bound.enumerate().map(|(r, cpus)| format!("{r} {}.{} {cpus}", r / 2, r % 2)).collect();
    for file in ["saved.toml".into(), repo("examples/sites/aurora.toml")] {
        let output = node.sh(&format!(
            "{COMPOSITE} gpurun -n 12 --launcher local --reserve-cpus first-of-socket --smt off --topology {file:?} \
             sh -c 'echo $GPURUN_RANK $ZE_AFFINITY_MASK $GPURUN_CPUS' | sort -n"
        ));
        assert_eq!(output.ok().stdout.lines().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_mask_for_the_other_hierarchy_is_translated() {
    require!(root(), "root");
    let node = two_cards();
    let wrappers = "ZE_FLAT_DEVICE_HIERARCHY=FLAT ZE_AFFINITY_MASK=0.1";
    let output = node.run(&format!("{wrappers} gpurun {SHOW_MASK}")).ok();
    assert_eq!(output.says(&["names tiles within cards"]).lines(), ["1 1 FLAT 0"]);
    let report = node.run(&format!("{wrappers} gpurun doctor --json")).exits(1).json();
    expect(&report, "mask-hides-all", &["export ZE_AFFINITY_MASK=1"]);

    let slurms = "SLURM_JOB_ID=1 SLURM_GPUS_ON_NODE=1 SLURM_JOB_GPUS=1 ZE_AFFINITY_MASK=1";
    let output = node.run(&format!("{slurms} gpurun -g auto {SHOW_MASK}")).ok();
    assert_eq!(output.says(&["Slurm's list of cards"]).lines(), ["2,3 2,3 FLAT 0"]);
    let nested =
        node.run(&format!("{slurms} gpurun -q --gpu-ids 2 gpurun {SHOW_MASK}")).ok().silent();
    assert_eq!(nested.lines(), ["2 2 FLAT 0"]);
    let report = node.run(&format!("{slurms} gpurun doctor --json")).json();
    expect(&report, "mask-cut-short", &["Slurm's list of cards"]);
    node.run(&format!("{slurms} ZE_AFFINITY_MASK=3 gpurun true")).ok().silent();
    node.run(&format!("{slurms} ZE_AFFINITY_MASK=0 gpurun true"))
        .says(&["GPU 0, which this job was not given"]);
    // Outside Slurm it is tile 1, and valid, though one MPICH fails on it.
    let output = node.run(&format!("ZE_AFFINITY_MASK=1 gpurun {SHOW_MASK}")).ok().silent();
    assert_eq!(output.lines(), ["1 1 FLAT 0"]);
    node.run("ZE_AFFINITY_MASK=1 gpurun doctor").ok().prints(&["No fault"]);
}

#[test]
fn the_mask_cannot_reorder() {
    require!(root(), "root");
    let node = two_cards();
    node.run("gpurun --expose first true").refuses(2, &["cannot change the order", "--expose all"]);
    node.run("gpurun --ids uuid true").refuses(2, &["takes only numbers"]);
    let output = node.run(&format!("gpurun --gpu-ids 0-2 --expose all {SHOW_MASK}")).ok();
    assert_eq!(output.lines(), ["2 0,1,2 FLAT 2"]);
    let unmasked =
        node.run("gpurun --gpu-ids 2 --unset ZE_AFFINITY_MASK printenv GPURUN_DEVICE").ok();
    assert_eq!(unmasked.lines(), ["2"]);
    let ranks =
        "gpurun -n 2 --torch --bind none sh -c 'echo $LOCAL_RANK $GPURUN_DEVICE $ZE_AFFINITY_MASK'";
    assert_eq!(
        node.run(&format!("ZE_AFFINITY_MASK=0,1,2 {ranks}")).ok().silent().lines(),
        ["0 0 1,2", "1 1 1,2"]
    );
    let output =
        node.run(&format!("gpurun -n 2 --torch --bind none --map-gpu 2,1 {SHOW_MASK}")).ok();
    output.says(&["cannot put each rank's GPU at the number of its local rank"]);
}

#[test]
fn an_integrated_gpu_is_counted_and_used_only_if_asked_for() {
    require!(root(), "root");
    let integrated = IntelCard { address: "0000:00:02.0".into(), ..IntelCard::on_bus(0) };
    let node = TreeNode::intel(&[integrated]);
    node.run("gpurun true").refuses(125, &["no GPU"]);
    expect(&node.run("gpurun doctor --json").json(), "other-vendor", &["--vendor intel"]);
    assert_eq!(node.run(&format!("gpurun --vendor intel {SHOW_MASK}")).ok().lines(), ["0 0 0"]);
    node.add_intel(&IntelCard { tiles: 1, ..IntelCard::on_bus(3) });
    assert_eq!(node.run(&format!("gpurun {SHOW_MASK}")).ok().silent().lines(), ["1 0 0"]);
    let output = node.run(&format!("ZE_ENABLE_PCI_ID_DEVICE_ORDER=1 gpurun {SHOW_MASK}")).ok();
    assert_eq!(output.lines(), ["1 1 0"]);
    node.run("rm /dev/dri/renderD129; gpurun true")
        .refuses(125, &["/dev/dri/renderD129 is missing"]);
}

#[test]
fn captured_arc_cards_have_one_tile_each() {
    require!(root(), "root");
    let archive = require!(corpus(), "GPURUN_CORPUS").join("sysfs/drm-radeon-arc.tar.gz");
    for (capture, expected) in [
        ("a380-i915/card1", "Intel Arc 56a5 0000:0b:00.0 null"),
        ("a380-xe/card0", "Intel Arc 56a5 0000:08:00.0 null"),
        ("b580-6.16/card1", "Intel Arc e20b 0000:0b:00.0 null"),
    ] {
        let node = TreeNode::empty();
        node.sh(&format!("tar -xzf {archive:?}")).ok();
        node.add_captured_card(&node.path("amd/rx7900xtx/card0"));
        node.add_captured_card(&node.path("intel").join(capture));
        assert_eq!(["name", "pci", "part"].map(|name| node.field(name)).join(" "), expected);
    }
}

#[test]
fn the_check_confirms_the_tile_and_the_values() {
    require!(root(), "root");
    let node = two_cards();
    assert_eq!(node.run("gpurun check --json").ok().json()["ranks"].as_array().unwrap().len(), 4);
    node.run("STANDIN_WRONG_VALUE=1 gpurun check --gpu-ids 0")
        .exits(1)
        .says(&["wrong values: 1 of 16384; value 7"]);
    node.write("tiles", "18 1 65536 65000 0\n18 0 65536 65000 0\n");
    node.run("gpurun check --gpu-ids 0")
        .exits(1)
        .says(&["Level Zero's device 0 is 0000:18:00.0/1, not 0000:18:00.0/0"]);
}

#[test]
fn slurm_gets_one_line_for_each_card() {
    require!(root(), "root");
    let lines = two_cards().run("gpurun topo --gres-conf | cut -d' ' -f4,6").ok();
    assert_eq!(
        lines.lines(),
        [
            "File=/dev/dri/renderD128 Flags=intel_gpu_env",
            "File=/dev/dri/renderD129 Flags=intel_gpu_env"
        ]
    );
}

#[test]
fn a_report_has_the_tiles_load_and_says_what_is_missing() {
    require!(root(), "root");
    let node = two_cards();
    let output = node.run("gpurun -q --gpu-ids 2 --report=run sleep 3.5; gpurun report run").ok();
    output.prints(&["In Level Zero", "the driver does not give"]);
    let gpu = &node.read_json("run/report.json")["gpus"][0];
    assert!((gpu["utilization_percent"].as_f64().unwrap() - 40.0).abs() < 1.0, "{gpu:#}");
    assert!(gpu["uuid"].is_null(), "{gpu:#}");
}
