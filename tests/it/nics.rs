//! Which network adapter a rank gets, and the variables that say so.

use crate::support::*;

/// Each rank's first adapter in the plan for the fixture's node, which has two adapters next to
/// GPU 0 and one next to GPU 1.
fn planned(env: &TestEnv, variables: &str) -> Vec<String> {
    let table = repo("tests/fixtures/two-sockets.txt");
    let plan = env.sh(&format!("{variables} gpurun plan --nic --json -n 4 --topology {table:?}"));
    let ranks = plan.ok().json()["ranks"].take();
    let name = |rank: &serde_json::Value| rank["nic"].as_str().unwrap_or("none").to_owned();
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
