//! Which network adapter a rank gets, and the variables that say so.

use serde_json::{Value, json};

use crate::support::*;

/// Each rank's first adapter in the plan for the fixture's node, which has two adapters next to
/// GPU 0 and one next to GPU 1.
fn planned(env: &TestEnv, variables: &str) -> Vec<String> {
    let table = repo("tests/fixtures/two-sockets.txt");
    let plan = env.sh(&format!("{variables} gpurun plan --nic --json -n 4 --topology {table:?}"));
    let ranks = plan.ok().json()["ranks"].take();
    let name = |rank: &Value| rank["nic"].as_str().unwrap_or("none").to_owned();
    ranks.as_array().unwrap().iter().map(name).collect()
}

#[test]
fn the_users_variables_rule_adapters_out() {
    let env = TestEnv::new(0);
    assert_eq!(planned(&env, ""), ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_2"]);
    for variables in [
        "UCX_NET_DEVICES=mlx5_1:1,mlx5_2:1",
        "UCX_NET_DEVICES=^mlx5_0:1",
        "UCX_NET_DEVICES=all NCCL_IB_HCA=^=mlx5_0",
        "FI_VERBS_DEVICE_NAME=mlx5_1,mlx5_2",
    ] {
        assert_eq!(planned(&env, variables), ["mlx5_1", "mlx5_1", "mlx5_2", "mlx5_2"]);
    }
    assert_eq!(planned(&env, "UCX_NET_DEVICES=eth0"), ["none"; 4]);
}

#[test]
fn the_libraries_configuration_files_count_unless_a_variable_overrides_them() {
    let env = TestEnv::new(0);
    env.write("site/ucx.conf", "# UCX_NET_DEVICES=all\nUCX_NET_DEVICES = mlx5_1:1,mlx5_2:1\n");
    env.write("site/nccl.conf", "NCCL_IB_HCA=^=mlx5_2\n");
    let files = "UCX_CONFIG_DIR=site NCCL_CONF_FILE=site/nccl.conf";
    assert_eq!(planned(&env, files), ["mlx5_1"; 4]);
    assert_eq!(planned(&env, &format!("{files} NCCL_IB_HCA=mlx5"))[3], "mlx5_2");
}

/// Saves `node.toml`: two NUMA nodes with a GPU each. An adapter is its name, its NUMA node and its
/// other keys, separated by spaces.
fn with_node(nics: &[&str]) -> TestEnv {
    const CPUS: [&str; 2] = ["0-7", "8-15"];
    let mut text =
        format!("[[gpu]]\ncpus='{}'\nnuma=0\n[[gpu]]\ncpus='{}'\nnuma=1\n", CPUS[0], CPUS[1]);
    for nic in nics {
        let words: Vec<&str> = nic.split(' ').collect();
        let cpus = CPUS[words[1].parse::<usize>().unwrap()];
        text +=
            &format!("[[nic]]\nname='{}'\ncpus='{cpus}'\n{}\n", words[0], words[2..].join("\n"));
    }
    let env = TestEnv::new(0);
    env.write("node.toml", text);
    env
}

/// Each rank's adapters, joined by commas.
fn lists(env: &TestEnv, options: &str) -> Vec<String> {
    let ranks = env.sh(&format!("gpurun plan --json {options}")).ok().json()["ranks"].take();
    let names = |rank: &Value| serde_json::from_value::<Vec<String>>(rank["nics"].clone()).unwrap();
    ranks.as_array().unwrap().iter().map(|rank| names(rank).join(",")).collect()
}

/// Runs two ranks on `node.toml`, each of which prints its number and then `shown`.
fn run(env: &TestEnv, variables: &str, options: &str, shown: &str) -> Output {
    // The script keeps the variables' names out of the command, where gpurun would read them.
    env.write("shown", format!("echo $GPURUN_RANK {shown}"));
    let command = format!("gpurun -n 2 --nic {options} --topology node.toml sh -c '. ./shown'");
    rehearse(env, &format!("{variables} {command}"))
}

/// Runs a command, and drops the two lines that any launch of a script on a saved node prints.
fn rehearse(env: &TestEnv, command: &str) -> Output {
    let mut output = env.sh(command).ok();
    let is_usual = |line: &str| line.contains("rehearsal on") || line.contains("MPI is a guess");
    output.stderr = output.stderr.split_inclusive('\n').filter(|line| !is_usual(line)).collect();
    output
}

const TWO_FABRICS: [&str; 4] = [
    "mlx5_0 0 fabric='ethernet' port_gbps=200",
    "mlx5_1 1 fabric='infiniband' port_gbps=200",
    "mlx5_2 1 fabric='infiniband' port_gbps=200",
    "mlx5_3 0 fabric='infiniband' down=true",
];
const VERBS: &str = "$UCX_NET_DEVICES $NCCL_IB_HCA";
const CRAY: &str =
    "$MPICH_OFI_NIC_POLICY $MPICH_OFI_NIC_MAPPING $FI_CXI_DEVICE_NAME $UCX_NET_DEVICES";

#[test]
fn one_network_serves_any_number_of_ranks() {
    let (ib, eth) = ("fabric='infiniband'", "fabric='ethernet'");
    for (loser, winner) in [
        (eth.to_owned(), ib.to_owned()),
        (format!("{eth} pcie_gbps=504"), format!("{ib} pcie_gbps=252")),
        (format!("{ib} port_gbps=56"), format!("{eth} port_gbps=400")),
        (format!("{ib} port_gbps=100"), format!("{ib} port_gbps=200")),
        (format!("{ib} port_gbps=400 pcie_gbps=126"), format!("{ib} port_gbps=200 pcie_gbps=252")),
        (format!("{eth} pcie_gbps=63"), format!("{eth} pcie_gbps=504")),
        (format!("{ib} subnet='fe80:2'"), format!("{ib} subnet='fe80:1'")),
        (format!("{ib} denied=true"), eth.to_owned()),
        ("fabric='other'".to_owned(), eth.to_owned()),
    ] {
        let env = with_node(&[&format!("a 0 {loser}"), &format!("b 1 {winner}")]);
        for count in [1, 2, 5] {
            let found = lists(&env, &format!("-n {count} --topology node.toml"));
            assert_eq!(found, vec!["b"; count], "{loser} against {winner}");
        }
    }
}

#[test]
fn a_rank_gets_all_its_nearest_adapters_while_there_are_more_than_ranks() {
    let env = with_node(&["a 0", "b 0", "c 1", "d 1"]);
    let plan = |options: &str| lists(&env, &format!("{options} --topology node.toml"));
    assert_eq!(plan("-n 2"), ["a,b", "c,d"]);
    assert_eq!(plan("-n 3"), ["a,b", "b,a", "c,d"]);
    assert_eq!(plan("-n 4"), ["a", "b", "c", "d"]);
    assert_eq!(plan("-n 1 --gpus-per-rank 2"), ["a,b,c,d"]);
}

#[test]
fn a_rank_without_a_gpu_gets_an_adapter_near_its_cores() {
    let env = TestEnv::new(0);
    let cpus = "format=1\n[[cpu]]\ncpus='0-3'\nnuma=0\n[[cpu]]\ncpus='4-7'\nnuma=1\n";
    let nic = |name, cpus| format!("[[nic]]\nname='{name}'\ncpus='{cpus}'\n");
    env.write(
        "node.toml",
        [cpus, &nic("ibp1", "4-7"), &nic("ibp2", "0-3"), &nic("rocep3", "0-3")].concat(),
    );
    let found = lists(&env, "-n 4 --cpu-fallback --topology node.toml");
    assert_eq!(found, ["ibp2", "ibp2", "ibp1", "ibp1"]);
}

#[test]
fn nccl_gets_one_value_for_the_whole_fabric_and_never_loses_the_users() {
    let env = with_node(&TWO_FABRICS);
    let env_with_spare =
        with_node(&[&TWO_FABRICS[..3], &["mlx5_3 0 fabric='infiniband' port_gbps=200"]].concat());
    assert_eq!(
        run(&env_with_spare, "", "", VERBS).silent().lines(),
        [
            "0 mlx5_3:1 =mlx5_1:1,mlx5_2:1,mlx5_3:1",
            "1 mlx5_1:1,mlx5_2:1 =mlx5_1:1,mlx5_2:1,mlx5_3:1"
        ]
    );
    let spread = ["0 mlx5_1:1 =mlx5_1:1,mlx5_2:1", "1 mlx5_2:1 =mlx5_1:1,mlx5_2:1"];
    assert_eq!(run(&env, "", "", VERBS).silent().lines(), spread);
    assert_eq!(
        run(&env, "NCCL_IB_HCA=^mlx5_1", "", VERBS).silent().lines(),
        ["0 mlx5_2:1 ^mlx5_1", "1 mlx5_2:1 ^mlx5_1"]
    );
    assert_eq!(
        run(&env, "UCX_NET_DEVICES=mlx5_0:1,eth0", "", VERBS).silent().lines(),
        ["0 mlx5_0:1,eth0", "1 mlx5_0:1,eth0"]
    );
}

#[test]
fn what_gpurun_cannot_improve_it_leaves_and_says_so() {
    let env = with_node(&TWO_FABRICS[1..]);
    let over_tcp = run(&env, "UCX_TLS=tcp,sm", "", VERBS).says(&["UCX_TLS=tcp,sm has no RDMA"]);
    assert_eq!(over_tcp.lines(), ["0", "1"]);
    let none = run(&env, "UCX_NET_DEVICES=eth0", "", VERBS).says(&["allowed", "UCX_NET_DEVICES"]);
    assert_eq!(none.lines(), ["0 eth0", "1 eth0"]);

    let two_speeds = with_node(&["ibp0 0 port_gbps=100", "ibp1 1 port_gbps=200"]);
    run(&two_speeds, "", "", VERBS).says(&["no rank gets ibp0"]);
    run(&with_node(&["mlx5_0 0", "mlx5_1 1"]), "", "", VERBS).says(&["fabric is unknown"]);
    assert_eq!(
        run(&with_node(&["hfi1_0 0"]), "", "", VERBS).says(&["Omni-Path"]).lines(),
        ["0", "1"]
    );
}

#[test]
fn cray_mpich_gets_a_mapping_on_one_node_and_a_policy_on_several() {
    let env = with_node(&["cxi0 1", "cxi1 0"]);
    assert_eq!(run(&env, "", "", CRAY).silent().lines(), ["0 USER 0:1;1:0", "1 USER 0:1;1:0"]);
    let sites = run(&env, "MPICH_OFI_NIC_POLICY=NUMA", "", CRAY).says(&["POLICY=NUMA chooses"]);
    assert_eq!(sites.lines(), ["0 NUMA", "1 NUMA"]);
    // With cxi0 hidden, Cray MPICH would call cxi1 adapter 0.
    let narrowed = run(&env, "FI_CXI_DEVICE_NAME=cxi1", "", CRAY).says(&["keeps its default"]);
    assert_eq!(narrowed.lines(), ["0 cxi1", "1 cxi1"]);

    let on_one_of_two_nodes = |variables: &str, options: &str| {
        let gpus = if options.contains("--gpus-per-rank 2") { "0,1" } else { "0" };
        let rank = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 \
            OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=1";
        let rank = format!("{rank} CUDA_VISIBLE_DEVICES={gpus}");
        env.write("shown", format!("echo {CRAY}"));
        rehearse(
            &env,
            &format!("{rank} {variables} gpurun {options} --topology node.toml sh shown"),
        )
    };
    assert_eq!(
        on_one_of_two_nodes("MPICH_GPU_SUPPORT_ENABLED=1", "--nic").silent().stdout,
        "GPU\n"
    );
    assert_eq!(on_one_of_two_nodes("", "--nic").says(&["SUPPORT_ENABLED=1"]).stdout, "\n");
    on_one_of_two_nodes("MPICH_OFI_NIC_POLICY=NUMA", "--gpus-per-rank 2").says(&["span NUMA"]);
    on_one_of_two_nodes("MPICH_OFI_NIC_POLICY=NUMA", "").silent();
}

#[test]
fn libfabric_is_narrowed_unless_nccl_may_need_it() {
    let env = with_node(&["rdmap0 0", "rdmap1 0", "rdmap2 1", "rdmap3 1"]);
    let shown = &format!("$FI_EFA_IFACE {VERBS}");
    assert_eq!(run(&env, "", "", shown).silent().lines(), ["0 rdmap0,rdmap1", "1 rdmap2,rdmap3"]);
    let users = run(&env, "FI_EFA_IFACE=rdmap1,rdmap2 UCX_NET_DEVICES=eth0", "", shown);
    assert_eq!(users.silent().lines(), ["0 rdmap1 eth0", "1 rdmap2 eth0"]);
    let tuned = run(&env, "NCCL_DEBUG=INFO", "", "$FI_EFA_IFACE/$GPURUN_NICS");
    assert_eq!(
        tuned.says(&["NCCL_DEBUG is set"]).lines(),
        ["0 /rdmap0,rdmap1", "1 /rdmap2,rdmap3"]
    );
    env.write("train.py", "import os; print(os.environ.get('FI_EFA_IFACE'))");
    let python = rehearse(&env, "gpurun --nic --topology node.toml python3 train.py");
    assert_eq!(python.says(&["the command has python3"]).stdout, "None\n");
    env.sh("cp lib/libcuda.so.1 lib/libnccl-net.so").ok();
    assert_eq!(run(&env, "", "", shown).says(&["libnccl-net.so"]).lines(), ["0", "1"]);
    // A program that links an MPI and no NCCL has no use for the plugin.
    let solver = mpi_program("world.c", "openmpi");
    let dry = rehearse(&env, &format!("gpurun --nic --dry-run --topology node.toml {solver}"));
    dry.silent().prints(&["FI_EFA_IFACE=rdmap0,rdmap1"]);

    let slingshot = with_node(&["cxi0 1", "cxi1 0"]);
    let dry =
        rehearse(&slingshot, &format!("gpurun --nic --dry-run --topology node.toml {solver}"));
    assert!(!dry.silent().prints(&["FI_CXI_DEVICE_NAME=cxi1"]).stdout.contains("MPICH_OFI"));
}

/// Of `gpurun topo --json`, the given fields of each adapter.
fn described(topo: &Value, fields: &[&str]) -> Value {
    let row = |nic: &Value| fields.iter().map(|&field| nic[field].clone()).collect::<Value>();
    topo["nics"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn sysfs_gives_each_adapters_fabric_and_speed_and_toml_keeps_them() {
    require!(root(), "root");
    let env = TestEnv::new(1);
    let adapter = |folder: &str, files: &[(&str, &str)]| {
        let usual =
            [("device/current_link_speed", "16.0 GT/s PCIe"), ("device/current_link_width", "16")];
        for (name, value) in usual.iter().chain(files) {
            env.write(&format!("class/{folder}/{name}"), format!("{value}\n"));
        }
    };
    let active = ("ports/1/state", "4: ACTIVE");
    let (ethernet, infiniband) =
        (("ports/1/link_layer", "Ethernet"), ("ports/1/link_layer", "InfiniBand"));
    adapter(
        "infiniband/mlx4_0",
        &[
            active,
            ethernet,
            ("ports/1/rate", "100 Gb/sec (4X EDR)"),
            ("ports/2/state", "4: ACTIVE"),
            ("ports/2/link_layer", "InfiniBand"),
            ("ports/2/rate", "56 Gb/sec (4X FDR)"),
            ("ports/2/gids/0", "fe80:0000:0000:0007:0002:c903:0000:0001"),
            ("device/local_cpulist", "0"),
        ],
    );
    adapter(
        "infiniband/mlx5_0",
        &[("ports/1/state", "1: DOWN"), infiniband, ("ports/1/rate", "10 Gb/sec")],
    );
    adapter(
        "infiniband/mlx5_1",
        &[active, ethernet, ("device/infiniband_verbs/uverbs999/dev", "")],
    );
    adapter(
        "infiniband/aws0",
        &[active, ("device/vendor", "0x1d0f"), ("device/current_link_speed", "Unknown")],
    );
    adapter("infiniband/irdma0", &[active, ethernet, ("node_type", "4: RNIC")]);
    adapter("infiniband/omni0", &[active, infiniband, ("device/class", "0x020800")]);
    adapter(
        "cxi/cxi0",
        &[("device/net/hsn1/operstate", "up"), ("device/net/hsn1/speed", "200000")],
    );
    adapter("cxi/cxi1", &[("device/net/hsn0/operstate", "down"), ("device/net/hsn0/speed", "-1")]);

    let live = "mount --bind class /sys/class && gpurun topo --save node.toml >/dev/null && gpurun topo --json";
    let topo = env.sh(&format!("unshare -m sh -c '{live}'")).ok().json();
    assert_eq!(
        described(&topo, &["name", "fabric", "port_gbps", "pcie_gbps", "down", "denied"]),
        json!([
            ["aws0", "efa", null, null, false, false],
            ["cxi0", "slingshot", 200, 252, false, false],
            ["cxi1", "slingshot", null, 252, true, false],
            ["omni0", "omnipath", null, 252, false, false],
            ["irdma0", "other", null, 252, false, false],
            ["mlx4_0", "infiniband", 56, 252, false, false],
            ["mlx5_0", "infiniband", null, 252, true, false],
            ["mlx5_1", "ethernet", null, 252, false, true],
        ])
    );
    assert_eq!(described(&topo, &["subnet", "cpus"])[5], json!(["fe80:0000:0000:0007", "0"]));
    assert_eq!(env.sh("gpurun topo --json --topology node.toml").ok().json()["nics"], topo["nics"]);
    let run = "gpurun --nic --topology node.toml printenv UCX_NET_DEVICES";
    let hidden = "FI_EFA_IFACE=none FI_CXI_DEVICE_NAME=cxi9";
    env.sh("sed -i 's/\"omnipath\"/\"other\"/' node.toml").ok();
    assert_eq!(env.sh(&format!("{hidden} {run}")).ok().stdout, "mlx4_0:2\n");
}

#[test]
fn real_machines_get_the_adapters_that_their_sites_use() {
    let (corpus, env) = (require!(corpus(), "GPURUN_CORPUS"), TestEnv::new(0));
    let plan = |file: &str, count: usize| {
        lists(&env, &format!("-n {count} --topology {:?}", corpus.join(file)))
    };
    assert_eq!(plan("field/jusuf.xml", 1), ["mlx5_1"]);
    assert_eq!(plan("field/jusuf.xml", 4), ["mlx5_1"; 4]);
    assert_eq!(plan("field/juwels-booster.xml", 4), ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"]);
    assert_eq!(plan("field/flux-tuolumne-spx.xml", 4), ["cxi0", "cxi1", "cxi2", "cxi3"]);
    assert_eq!(plan("hwloc/mpibind-coral-lassen.xml", 4), ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"]);
    let tioga = plan("hwloc/mpibind-eas-tioga.xml", 8);
    assert_eq!(tioga, ["cxi0", "cxi0", "cxi1", "cxi1", "cxi2", "cxi2", "cxi3", "cxi3"]);
    let p5 = plan("hwloc/nixl-p5.48xl.xml", 8).join(",");
    assert!(p5.starts_with("rdmap79s0,rdmap80s0,rdmap81s0,rdmap82s0,rdmap96s0"), "{p5}");
    assert_eq!(p5.split(',').collect::<std::collections::BTreeSet<_>>().len(), 32);

    let topo = |file: &str| {
        env.sh(&format!("gpurun topo --json --topology {:?}", corpus.join(file))).json()
    };
    assert_eq!(
        described(&topo("field/jusuf.xml"), &["fabric", "pcie_gbps"]),
        json!([["ethernet", 252], ["infiniband", 252]])
    );
    assert_eq!(described(&topo("hwloc/mpibind-g4dnmetal.xml"), &["fabric"]), json!([["efa"]]));
}
