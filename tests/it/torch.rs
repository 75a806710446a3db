//! PyTorch's launchers, `--torch` and JAX's memory. `apps.rs` runs the real programs.

use std::collections::BTreeSet;
use std::net::TcpListener;

use crate::doctor::expect;
use crate::support::*;

/// A machine whose launchers only print their mask, their threads and their arguments.
fn with_launchers(env: TestEnv) -> TestEnv {
    env.script("bin/torchrun", "echo $CUDA_VISIBLE_DEVICES ${OMP_NUM_THREADS:--} \"$@\"");
    env.sh("cd bin; for name in accelerate deepspeed python; do ln -s torchrun $name; done").ok();
    env
}

/// Runs `command` while another job has claimed GPU 0.
pub fn beside_claim(env: &TestEnv, command: &str) -> Output {
    env.install("beside-claim.sh", "beside-claim");
    env.sh(&format!("./beside-claim {}", gpurun::internal::sys::command::quote(command)))
}

#[test]
fn a_launcher_gets_a_free_gpu_for_each_worker() {
    let env = with_launchers(TestEnv::new(3));
    env.script("train.sh", "torchrun \\\n  --nproc_per_node=2 train.py");
    let commands = [
        "-g 2 torchrun --nproc-per-node gpu train.py",
        "torchrun --standalone --nproc-per-node 2 train.py",
        "--set N=2 torchrun --nproc-per-node {gpurun:N} train.py",
        "--set PET_NPROC_PER_NODE=2 torchrun train.py",
        "env python -m torch.distributed.run --nproc_per_node 2 train.py",
        "./train.sh",
        "accelerate launch --num_processes 2 train.py",
        "-g 2 accelerate launch train.py",
        "deepspeed --num_gpus 2 train.py",
        "-g 2 deepspeed train.py",
    ];
    let script = commands.map(|command| format!("gpurun {command}")).join(" && ");
    assert_eq!(beside_claim(&env, &script).silent().column(0), ["1,2"; 10]);
}

#[test]
fn a_launcher_does_not_settle_for_fewer_gpus_because_of_other_jobs() {
    let env = with_launchers(TestEnv::new(3));
    let launch =
        |workers| format!("gpurun --exclusive-gpu torchrun --nproc-per-node {workers} t.py");
    beside_claim(&env, &launch(3)).refuses(125, &["GPU 0"]);
    let reserved =
        beside_claim(&env, &format!("echo {} | gpurun -g 2 --exclusive-gpu bash", launch(2)));
    assert_eq!(reserved.silent().column(0), ["1,2"]);
}

#[test]
fn workers_share_the_cores_and_get_no_device_of_one_process() {
    let env = with_launchers(TestEnv::reference());
    let run = |words: &str| env.sh(&format!("gpurun -q --topology node.toml {words}")).ok();
    let threads = |words: &str| run(words).column(1).concat();
    assert_eq!(threads("-c 12 torchrun --nproc-per-node 2 t.py"), "6");
    assert_eq!(threads("-c 12 -g 2 accelerate launch t.py"), "6");
    assert_eq!(threads("-c 2 torchrun --nproc-per-node 4 t.py"), "1");
    assert_eq!(threads("--omp-threads 5 -g 2 deepspeed t.py"), "5");
    assert_eq!(threads("--set OMP_NUM_THREADS=3 -g 2 deepspeed t.py"), "3");

    env.script(
        "bin/torchrun",
        "echo ${GPURUN_DEVICE:--}${GPURUN_RANK:--}${JAX_LOCAL_DEVICE_IDS:--}${KOKKOS_DEVICE_ID:--}",
    );
    assert_eq!(run("torchrun t.py").stdout, "0000\n");
    assert_eq!(run("gpurun -q torchrun --nproc-per-node 2 t.py").stdout, "----\n");
    assert_eq!(run("sh -c 'torchrun --nproc 2 --node-rank $GPURUN_RANK t.py'").stdout, "-0--\n");
}

#[test]
fn workers_that_do_not_suit_their_gpus_are_announced() {
    let env = with_launchers(TestEnv::new(3));
    for (words, warning) in [
        ("-g 2 torchrun t.py", "1 worker on 2 GPUs, so some stay idle"),
        ("-g 2 torchrun --nproc-per-node 3 t.py", "3 workers on 2 GPUs, so set_device"),
        ("torchrun --nproc-per-node 4 t.py", "4 workers on 3 GPUs"),
        ("accelerate launch t.py", "one worker per GPU, and gets one GPU by default"),
        ("sh -c 'torchrun $OPTIONS t.py'", "may start several workers"),
        ("-n 2 torchrun t.py", "each of this node's 2 ranks starts its own torchrun"),
        ("-g 3 deepspeed --num_gpus 2 t.py", "2 GPUs, which overrides -g 3"),
        ("-g 2 deepspeed t.py {gpurun:device}", "have the script read LOCAL_RANK"),
        ("--set OMP_PROC_BIND=true -g 2 deepspeed t.py", "pin their threads to the same cores"),
    ] {
        env.sh(&format!("gpurun {words}")).ok().says(&[warning]);
    }
    env.sh("gpurun -g 0 torchrun --nproc-per-node 2 t.py").silent();
    env.sh("gpurun --torch torchrun t.py").refuses(2, &["--torch takes the place of torchrun"]);
}

#[test]
fn a_launchers_own_choice_of_gpus_is_the_one_that_is_claimed() {
    let env = with_launchers(TestEnv::new(4));
    env.write("saved.json", r#"{"gpu_ids": "1,3", "num_processes": 2}"#);
    for (words, mask, setting) in [
        ("deepspeed --include localhost:2,3 t.py", "2,3", "--include localhost:2,3"),
        ("sh -c 'deepspeed --num_gpus=2 t.py'", "0,1", "--num_gpus 2"),
        ("sh -c 'export CUDA_VISIBLE_DEVICES=3; torchrun t.py'", "3", "CUDA_VISIBLE_DEVICES=3"),
        ("-g 2 accelerate launch --gpu_ids 0,3 t.py", "0,3", "--gpu_ids 0,3"),
        ("accelerate launch --config_file saved.json t.py", "1,3", "gpu_ids 1,3 in saved.json"),
    ] {
        let output = env.sh(&format!("gpurun {words}")).ok().says(&[setting, "let gpurun choose"]);
        assert_eq!(output.column(0), [mask]);
    }
    env.sh("gpurun -g 3 deepspeed --exclude localhost:0 t.py")
        .ok()
        .says(&["other GPUs than gpurun claims"]);
}

#[test]
fn accelerates_saved_configuration_counts_unless_the_command_overrides_it() {
    let env = with_launchers(TestEnv::new(4));
    let save =
        |text: &str| env.write("home/.cache/huggingface/accelerate/default_config.yaml", text);
    let launch = |options: &str| env.sh(&format!("gpurun accelerate launch {options} t.py")).ok();
    save(
        "\u{feff}num_processes: 6 # in all\r\ndistributed_type: MULTI_GPU\r\ngpu_ids: all\r\nnum_machines: 2",
    );
    assert_eq!(launch("").silent().column(0), ["0,1,2"]);
    assert_eq!(launch("--num_processes 4").silent().column(0), ["0,1"]);
    save("distributed_type: 'NO'\ngpu_ids: '3'\nnum_processes: 2\n");
    assert_eq!(launch("").says(&["default_config.yaml", "--gpu_ids all"]).column(0), ["3"]);
    assert_eq!(launch("--gpu_ids all --multi_gpu").silent().column(0), ["0,1"]);
}

#[test]
fn deepspeed_gets_gpu_numbers_a_free_port_and_no_option_that_undoes_the_mask() {
    let mixed = vec![fake_gpu(0), FakeGpu { name: "Another GPU".into(), ..fake_gpu(1) }];
    let env = with_launchers(TestEnv::with(mixed).with_mps());
    assert_eq!(env.sh("gpurun -g 2 torchrun t.py").column(0), [format!("{},{}", uuid(0), uuid(1))]);
    let output = env.sh("gpurun deepspeed --num_nodes=1 --num_gpus 2 t.py --num_gpus 2").silent();
    let words: Vec<&str> = output.stdout.split_whitespace().collect();
    assert_eq!((words[0], &words[3..]), ("0,1", &["t.py", "--num_gpus", "2"][..]));
    assert_ne!(words[2].strip_prefix("--master_port=").unwrap(), "29500");
    env.sh("gpurun -g 2 deepspeed --master_port 7 t.py")
        .silent()
        .prints(&[" --master_port 7 t.py"]);
    env.sh("gpurun -g 2 --mps deepspeed t.py").refuses(125, &["GPUs under MPS", "--torch"]);
}

#[test]
fn tune_and_the_doctor_take_a_launcher() {
    let env = with_launchers(TestEnv::new(2));
    let sweep = "gpurun tune -g 1,2 --repeats 1 --warmup 0 --output sweep torchrun --nproc-per-node gpu t.py";
    env.sh(sweep).ok();
    assert_eq!(env.sh("cat sweep/*/*.log | cut -d' ' -f1 | sort -u").ok().stdout, "0\n0,1\n");
    let report = env
        .sh("gpurun doctor --json accelerate launch --num_processes 3 --gpu_ids 0,1 t.py")
        .json();
    expect(&report, "too-many-workers", &["3 workers, and 2 usable GPUs"]);
    expect(&report, "launcher-chooses-gpus", &["--gpu_ids 0,1", "--gpu_ids all"]);
    let report = env.sh("gpurun doctor --json -g 1 torchrun --nproc-per-node 2 t.py").json();
    expect(&report, "too-many-workers", &["2 workers, and 1 usable GPU"]);
    let dry_run = env.sh("gpurun --dry-run torchrun --nproc-per-node 2 t.py").ok();
    assert!(!dry_run.stdout.contains("GPURUN_DEVICE"), "{dry_run}");
}

#[test]
fn torchruns_ranks_have_a_gpu_each_even_beside_a_reservation() {
    let env = TestEnv::new(2);
    env.install("fake_torchrun.py", "torchrun.py");
    let mut jobs = Jobs::new(&env);
    jobs.run("holder", "--exclusive-gpu");
    let launch = |options: &str| {
        env.sh(&format!("python3 torchrun.py 2 gpurun {options} printenv CUDA_VISIBLE_DEVICES"))
    };
    let output = launch("").ok().says(&["has reserved GPU 0", "anyway"]);
    assert_eq!(output.tally(0), [2], "{output}");
    let refused = launch("--honor-claims");
    assert!(refused.stdout.is_empty() && refused.stderr.contains("needs 2 GPUs"), "{refused}");
}

/// Prints what a rank gives to `init_process_group`, and its mask.
const TORCH: &str = "sh -c 'echo $RANK $WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE \
    $MASTER_ADDR $CUDA_VISIBLE_DEVICES $MASTER_PORT'";

/// The lines of `TORCH` without the port, which must be the same in all.
#[track_caller]
fn torch_lines(output: &Output) -> Vec<&str> {
    assert_eq!(output.tally(6).len(), 1, "{output}");
    assert!(output.column(6)[0].parse::<u16>().is_ok(), "{output}");
    output.lines().into_iter().filter_map(|line| Some(line.rsplit_once(' ')?.0)).collect()
}

#[test]
fn torch_ranks_get_one_mask_and_one_port_under_any_launcher() {
    let env = TestEnv::new(3);
    for start in ["gpurun -n 2", "mpiexec.mpich -n 2 gpurun", "gpurun -n 2 --launcher mpirun"] {
        let output = beside_claim(&env, &format!("{start} --torch {TORCH}")).silent();
        assert_eq!(
            torch_lines(&output),
            ["0 2 0/2 0/1 127.0.0.1 1,2", "1 2 1/2 0/1 127.0.0.1 1,2"]
        );
    }
    let alone = env.sh(&format!("gpurun --torch {TORCH}")).silent();
    assert_eq!(torch_lines(&alone), ["0 1 0/1 0/1 127.0.0.1 0"]);
    env.sh("gpurun -g 2 --torch true").ok().says(&["one rank", "-n 2"]);
    let launch = env.sh("gpurun -n 2 --torch --dry-run python3 train.py").silent();
    assert!(!launch.stdout.contains("mpi"), "{launch}");
}

#[test]
fn jobs_at_the_same_time_get_different_ports_and_the_users_port_is_checked() {
    let env = TestEnv::new(2);
    let ports = env.sh(&side_by_side(&env, 8, "gpurun -q -n 2 --torch printenv MASTER_PORT")).ok();
    assert_eq!(ports.tally(0), [2; 8]);

    let nested =
        "gpurun --torch sh -c 'echo $MASTER_PORT; gpurun -n 2 --torch printenv MASTER_PORT'";
    assert_eq!(BTreeSet::from_iter(env.sh(nested).ok().tally(0)), [1, 2].into());

    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    let run =
        |port: &str| env.sh(&format!("MASTER_PORT={port} gpurun --torch printenv MASTER_PORT"));
    run(&port).refuses(125, &[&format!("cannot listen on port {port}"), "unset MASTER_PORT"]);
    run("70000").refuses(2, &["MASTER_PORT=70000 is no port"]);
    drop(server);
    assert_eq!(run(&port).silent().lines(), [port]);
}

#[test]
fn a_late_torch_rank_gets_the_others_port() {
    let env = TestEnv::new(2);
    let first = "[ $PMI_RANK = 1 ] || exec gpurun -q --torch --meet-timeout 0.1s sh -c \"printenv MASTER_PORT | tee first\"";
    let late = "until [ -s first ]; do sleep 0.05; done; gpurun -q --torch printenv MASTER_PORT";
    assert_eq!(env.sh(&format!("mpiexec.mpich -n 2 sh -c '{first}; {late}'")).ok().tally(0), [2]);
}

#[test]
fn a_torch_rank_is_not_taken_for_one_of_torchruns() {
    // With a label, the rank's gpurun stays as a parent that lacks LOCAL_RANK, as torchrun does.
    let output = TestEnv::new(2).sh("gpurun -n 2 --torch --label gpurun printenv GPURUN_DEVICE");
    assert_eq!(output.silent().column(1), ["0", "1"]);
}

#[test]
fn a_guess_about_pythons_mpi_names_the_torch_option() {
    let env = TestEnv::new(2);
    env.write("train.py", "");
    env.sh("gpurun -n 2 python3 train.py").ok().says(&["is a guess", "say --torch"]);
    env.script("tool.py", "");
    env.sh("PATH=$PWD/bin gpurun -n 2 ./tool.py").ok().says(&["no mpirun", "say --torch"]);
    env.script("run.sh", "$SOLVER");
    assert!(!env.sh("gpurun -n 2 ./run.sh").says(&["is a guess"]).stderr.contains("--torch"));
}

#[test]
fn torch_ranks_on_two_slurm_nodes_agree_on_where_to_meet() {
    require!(root(), "root");
    for slurm in [Slurm::V22_05, Slurm::V24_11] {
        agree_under_slurm(&slurm.up(with_launchers(TestEnv::new(2)), ""));
    }
}

fn agree_under_slurm(cluster: &Cluster) {
    let expected =
        ["0 4 0/2 0/2 n1 0,1", "1 4 1/2 0/2 n1 0,1", "2 4 0/2 1/2 n1 0,1", "3 4 1/2 1/2 n1 0,1"];
    let mut ports = BTreeSet::new();
    for (job, start) in [
        ("--gres=gpu:2", "srun gpurun"),
        ("--gres=gpu:2", "gpurun -n 4"),
        ("--gpus-per-task=1", "gpurun -n auto"),
    ] {
        let job = format!("-N2 --ntasks-per-node=2 {job}");
        let output = cluster.allocate(&job, &format!("{start} --torch {TORCH}")).silent();
        assert_eq!(torch_lines(&output), expected, "{job} {start}");
        assert!(ports.insert(output.column(6)[0].to_owned()));
    }
    let uneven =
        cluster.allocate("-N2 -n3 --gres=gpu:2", &format!("gpurun -q -n 3 --torch {TORCH}"));
    assert_eq!(
        torch_lines(&uneven.ok()),
        ["0 3 0/2 0/2 n1 0,1", "1 3 1/2 0/2 n1 0,1", "2 3 0/1 1/2 n1 0"]
    );
    let per_node = "gpurun -N 2 torchrun --nnodes 2 --nproc-per-node 2 t.py";
    assert_eq!(cluster.allocate("-N2 --gres=gpu:2", per_node).silent().column(0), ["0,1"; 2]);
    cluster.allocate("-N2", "gpurun -N 2 -g 0 --torch true").silent();
    cluster
        .sh("srun -N1 -n2 --gpus-per-task=1 gpurun --torch true")
        .ok()
        .says(&["--gpu-bind=none"]);
}

#[test]
fn torch_ranks_on_listed_hosts_agree_on_where_to_meet() {
    require!(root(), "root");
    let cluster = Cluster::without_slurm(TestEnv::new(2), "");
    let output = cluster
        .on("n1", &format!("gpurun -q --host n2:1,localhost:2 -n 3 --torch {TORCH}"))
        .silent();
    assert_eq!(
        torch_lines(&output),
        ["0 3 0/1 0/2 n2 0", "1 3 0/2 1/2 n2 0,1", "2 3 1/2 1/2 n2 0,1"]
    );
    let by_hand = "mpiexec.mpich -hosts n1,n2 -n 2 gpurun --torch";
    let refused = cluster.on("n1", &format!("{by_hand} true")).exits(2);
    assert!(refused.stderr.contains("add --set MASTER_ADDR=ITS_HOST"), "{refused}");
    let told =
        cluster.on("n1", &format!("{by_hand} --set MASTER_ADDR=n1 --set MASTER_PORT=2000 {TORCH}"));
    assert_eq!(torch_lines(&told.ok()), ["0 2 0/1 / n1 0", "1 2 0/1 / n1 0"]);
}

#[test]
fn gpu_mem_is_jaxs_fraction_unless_the_user_has_one() {
    let env = with_launchers(TestEnv::new(2));
    env.script(
        "bin/show",
        "echo ${XLA_PYTHON_CLIENT_MEM_FRACTION:--} ${XLA_CLIENT_MEM_FRACTION:--}",
    );
    env.write(
        "own.py",
        "import os\nos.environ['XLA_CLIENT_MEM_FRACTION'] = '.5'\nos.system('show')",
    );
    for (command, expected) in [
        ("gpurun show", "- -"),
        ("gpurun --gpu-mem 20G show", "0.25 -"),
        ("gpurun --gpu-mem 1000M -g 2 show", "0.012207 -"),
        ("gpurun --gpu-mem 20G gpurun --gpu-mem 10G show", "0.125 -"),
        ("XLA_PYTHON_CLIENT_MEM_FRACTION=.9 gpurun --gpu-mem 20G show", ".9 -"),
        ("XLA_CLIENT_MEM_FRACTION=.9 gpurun --gpu-mem 20G show", "- .9"),
        ("gpurun --gpu-mem 20G --set XLA_CLIENT_MEM_FRACTION=.1{gpurun:device} show", "- .10"),
        ("gpurun --gpu-mem 20G gpurun --set XLA_CLIENT_MEM_FRACTION=.9 show", "- .9"),
        ("gpurun --gpu-mem 20G python3 own.py", "- .5"),
        ("gpurun --gpu-mem 20G --unset XLA_PYTHON_CLIENT_MEM_FRACTION show", "- -"),
    ] {
        assert_eq!(env.sh(command).silent().stdout.trim(), expected, "{command}");
    }
}
