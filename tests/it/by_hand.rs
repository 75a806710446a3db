//! `--reserve-cpus`, `--smt`, `--map-gpu` and `--map-cpu`.

use crate::support::*;

fn plan(env: &TestEnv, node: &str, options: &str) -> Output {
    let file = repo(&format!("tests/fixtures/nodes/{node}.toml"));
    env.sh(&format!("gpurun plan --topology {file:?} {options}"))
}

/// Each rank's GPUs and CPUs, and the warnings.
fn places(env: &TestEnv, node: &str, options: &str) -> (String, String) {
    let plan = plan(env, node, &format!("--json {options}")).ok().json();
    let place =
        |rank: &serde_json::Value| format!("{}{}", rank["gpus"], rank["cpus"].as_str().unwrap());
    let places: Vec<String> = plan["ranks"].as_array().unwrap().iter().map(place).collect();
    (places.join(" "), plan["warnings"].to_string())
}

#[test]
fn reserved_cpus_are_named_by_number_cache_or_socket() {
    let env = TestEnv::new(0);
    let with = |node, options| places(&env, node, options).0;
    assert_eq!(
        with("gpus-on-one-socket", "-n 2 -c 15 --reserve-cpus first-of-socket"),
        "[0]1-15 [1]17-31"
    );
    assert_eq!(
        with("dgx-a100", "-n 1 --smt off --reserve-cpus first-of-l3"),
        "[0]49-51,53-55,57-59,61-63"
    );
    assert_eq!(with("dgx-a100", "-n 1 --reserve-cpus 176"), "[0]49-63,177-191");
    plan(&env, "nvlink-pairs", "-n 1 --reserve-cpus first-of-l3")
        .refuses(2, &["L3 caches are unknown"]);
    plan(&env, "nvlink-pairs", "-n 1 --reserve-cpus 16")
        .refuses(2, &["--reserve-cpus 16", "CPUs 0-15"]);
    plan(&env, "nvlink-pairs", "-n 1 --reserve-cpus 0-15")
        .refuses(125, &["no core", "reserve fewer"]);
    plan(&env, "nvlink-pairs", "-n 1 --reserve-cpus 0 --bind none")
        .ok()
        .says(&["ignores --reserve-cpus"]);
}

#[test]
fn maps_are_followed_exactly_and_checked() {
    let env = TestEnv::new(0);
    let with = |options| places(&env, "many-l3", options);
    assert_eq!(with("-n 2 -c 2 --map-gpu 3,0"), ("[3]64-65 [0]0-1".into(), "[]".into()));
    assert_eq!(with("-n 2 --map-cpu 70-71:3,5"), ("[2]70-71 [0]3,5".into(), "[]".into()));
    assert_eq!(with("-n 2 -c 1 --map-gpu 2+3,1").0, "[2,3]64 [1]0");
    let (far, warnings) = with("-n 2 --map-gpu 0,1 --map-cpu 0:64");
    assert!(
        far == "[0]0 [1]64"
            && warnings.contains("1 rank on CPUs far")
            && warnings.contains("--map-cpu")
    );
    assert!(with("-n 2 --map-cpu 0-1:1").1.contains("2 ranks share cores"));

    let refuses = |options, parts: &[&str]| plan(&env, "many-l3", options).refuses(2, parts);
    refuses("-n 3 --map-gpu 0,1", &["--map-gpu", "none for local rank 2"]);
    refuses("-n 2 --map-cpu 0,1", &["--map-cpu", "none for local rank 1"]);
    refuses("-n 1 --map-gpu 4", &["GPU 4", "GPUs 0-3"]);
    refuses("-n 1 --map-gpu 1 --gpu-ids 0", &["GPU 1", "only GPU 0"]);
    refuses("-n 1 --map-gpu 1 -g 2", &["--gpus-per-rank is 2", "0+1"]);
    refuses("-n 1 --map-cpu 128", &["CPU 128", "CPUs 0-127"]);
    refuses("-n 1 --map-cpu 0-3 --reserve-cpus first-of-l3", &["--reserve-cpus keeps CPU 0 free"]);
}

#[test]
fn a_map_in_a_configuration_file_reaches_real_ranks_over_the_launchers_binding() {
    let env = TestEnv::new(2);
    let cpus: Vec<u32> = gpurun::internal::sys::affinity::cpus().unwrap().iter().collect();
    let (first, last) = (cpus[0], cpus[cpus.len() - 1]);
    env.write("site.toml", format!("map-gpu = [1, 0]\nmap-cpu = ['{last}', '{first}']\n"));
    let rank = "sh -c 'echo $GPURUN_RANK $GPURUN_GPU $(taskset -cp $$ | cut -d: -f2)'";
    for launcher in ["gpurun -n 2", "mpiexec.mpich -n 2 -bind-to hwthread gpurun"] {
        let output = env.sh(&format!("{launcher} -q --config site.toml {rank}")).ok();
        assert_eq!(output.lines(), [format!("0 1 {last}"), format!("1 0 {first}")]);
    }
}

#[test]
fn a_display_card_is_not_counted_but_is_checked() {
    let display = FakeGpu { total_mib: 2048, free_mib: 2048, ..fake_gpu(0) };
    let env = TestEnv::with(vec![display, fake_gpu(1), fake_gpu(2)]);
    let output = env.sh("gpurun --ranks-per-gpu 1 printenv GPURUN_GPU").ok();
    assert_eq!(output.says(&["passed over GPU 0", "--gpu-ids"]).lines(), ["1", "2"]);
    assert_eq!(
        env.sh("gpurun --gpu-ids 0-2 -g auto printenv GPURUN_GPU").silent().lines(),
        ["0,1,2"]
    );
    assert_eq!(env.sh("gpurun check --json").ok().json()["ranks"].as_array().unwrap().len(), 3);
}
