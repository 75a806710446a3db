//! Real programs give the same status, world and results with gpurun as without it.
//!
//! `make test-apps` installs them and runs these tests. They compute on the CPU, since the GPUs
//! are stand-ins.

use std::path::{Path, PathBuf};

use gpurun::internal::sys::Env;

use crate::doctor::expect;
use crate::support::*;
use crate::torch::beside_claim;

/// Runs `command` after `plain` and after each of `starts`, and compares the statuses and what
/// `results` prints afterwards. Returns that.
#[track_caller]
fn same_outcome(
    run: &dyn Fn(&str) -> Output,
    plain: &str,
    starts: &[&str],
    command: &str,
    results: &str,
) -> String {
    let outcome = |start: &str| {
        run(&format!("rm -f out*; {start} {command} >output; echo status $?; {results}"))
    };
    let expected = outcome(plain);
    for start in starts {
        let found = outcome(start);
        assert_eq!(found.stdout, expected.stdout, "{start} {command}\n{found}");
    }
    expected.stdout
}

/// Two ranks in a Slurm job of two nodes: under srun alone, `srun gpurun` and `gpurun -n`.
#[track_caller]
fn same_under_slurm(
    cluster: &Cluster,
    setup: &str,
    pmi: &str,
    command: &str,
    results: &str,
) -> String {
    let job = |script: &str| cluster.batch("-N2 -n2 --gres=gpu:1", &format!("{setup}\n{script}"));
    let srun = format!("srun --mpi={pmi}");
    same_outcome(&job, &srun, &[&format!("{srun} gpurun"), "gpurun -n 2"], command, results)
}

/// Makes `water.tpr`: a box of water, for 20 steps.
fn prepare_water(env: &TestEnv, gmx: &str) {
    env.write("water.top", "#include \"oplsaa.ff/forcefield.itp\"\n#include \"oplsaa.ff/spce.itp\"\n[ system ]\nwater\n[ molecules ]\n");
    env.write(
        "water.mdp",
        "nsteps = 20\ndt = 0.001\ncoulombtype = PME\nrcoulomb = 0.9\nrvdw = 0.9\n",
    );
    env.sh(&format!(
        "{gmx} solvate -cs spc216 -box 3 3 3 -o water.gro -p water.top &&
        {gmx} grompp -f water.mdp -c water.gro -p water.top -o water.tpr"
    ))
    .ok();
}

const MDRUN: &str = "mdrun -s water.tpr -deffnm out -reprod";
/// The numbers of ranks and threads, and the final positions and velocities.
const WATER_RESULTS: &str = "grep -hE '^Using [0-9]+ (MPI|OpenMP)' out.log; md5sum out.gro";

#[test]
#[ignore = "make test-apps"]
fn gromacs_with_thread_mpi() {
    let gmx = require!(app("gromacs/bin/gmx"), "GROMACS from conda-forge").display().to_string();
    let env = TestEnv::reference();
    prepare_water(&env, &gmx);
    let starts = ["gpurun", "gpurun -n 1", "gpurun --expose all", "gpurun -q --report"];
    for options in ["", "-nb cpu", "-ntmpi 1 -ntomp 1", "-ntmpi 2", "-nt 1", "-ntmpi 1 -ntomp 3"] {
        let command = format!("{gmx} {MDRUN} {options}");
        let found = same_outcome(&|script| env.sh(script), "", &starts, &command, WATER_RESULTS);
        assert!(found.starts_with("status 0\nUsing"), "{options}: {found}");
    }
    env.script("run.sh", &format!("{gmx} {MDRUN} \\\n  -ntmpi 1 -ntomp 1 -nb cpu"));
    let found = same_outcome(&|script| env.sh(script), "", &starts, "./run.sh", WATER_RESULTS);
    assert!(found.starts_with("status 0\nUsing"), "{found}");

    // On one core of several, it starts more than one thread unless it gets the warning's option.
    let on_one_core = |options: &str| {
        let output = env.sh(&format!("gpurun -c 1 {gmx} {MDRUN} -nsteps 2 {options}")).ok();
        let has_one_thread = ["1 MPI thread", "1 OpenMP thread"]
            .iter()
            .all(|count| env.read("out.log").contains(&format!("Using {count}")));
        (output.stderr.contains("-nt with at most"), has_one_thread)
    };
    for options in ["", "-ntmpi 1", "-ntomp 1"] {
        assert_eq!(on_one_core(options), (true, false), "{options}");
    }
    assert_eq!(on_one_core("-nt 1"), (false, true));

    // There is no real GPU, so these fail either way, but for GROMACS's own reason.
    for options in ["-gpu_id 1", "-ntmpi 1 -nb gpu -gputasks 0"] {
        let command = format!("{gmx} {MDRUN} {options} 2>out.err");
        let reason = "sed -n '/^Program:/,/^For more/p' out.err";
        let found = same_outcome(&|script| env.sh(script), "", &starts, &command, reason);
        assert!(found.starts_with("status 1\n") && found.lines().count() > 2, "{options}: {found}");
    }
}

#[test]
#[ignore = "make test-apps"]
fn gromacs_with_mpi() {
    require!(Env::capture().find_program("gmx_mpi"), "Debian's GROMACS");
    let env = TestEnv::reference();
    prepare_water(&env, "gmx_mpi");
    let starts = ["mpirun.openmpi -n 2 gpurun", "gpurun -n 2", "gpurun -n 2 --expose all"];
    let two_ranks = "status 0\nUsing 2 MPI processes";
    for options in ["-ntomp 1", "-ntomp 2 -nb cpu"] {
        let (run, command) = (|script: &str| env.sh(script), format!("gmx_mpi {MDRUN} {options}"));
        let found = same_outcome(&run, "mpirun.openmpi -n 2", &starts, &command, WATER_RESULTS);
        assert!(found.starts_with(two_ranks), "{options}: {found}");
    }
    require!(root(), "root");
    let (cluster, command) = (Cluster::up(env, ""), format!("gmx_mpi {MDRUN} -ntomp 1"));
    let found = same_under_slurm(&cluster, "", "pmix", &command, WATER_RESULTS);
    assert!(found.starts_with(two_ranks), "{found}");
}

#[test]
#[ignore = "make test-apps"]
fn lammps() {
    require!(Env::capture().find_program("lmp"), "Debian's LAMMPS");
    let env = TestEnv::reference().with_mps();
    let command = format!("lmp -in {:?} -log out.log", repo("tests/programs/argon.lmp"));
    let results = "grep -hE '^RESULT|MPI processor grid' out.log";
    let is_right = |found: &str| {
        found.starts_with("status 0\n  1 by 1 by 2 MPI") && found.contains("RESULT -")
    };
    let starts = ["mpirun.openmpi -n 2 gpurun", "gpurun -n 2", "gpurun -n 2 --mps --report"];
    let run = |script: &str| env.sh(script);
    let found = same_outcome(&run, "mpirun.openmpi -n 2", &starts, &command, results);
    assert!(is_right(&found), "{found}");
    let failed = same_outcome(&run, "mpirun.openmpi -n 2", &starts, "lmp -in absent", "");
    assert_eq!(failed, "status 1\n");
    require!(root(), "root");
    let found = same_under_slurm(&Cluster::up(env, ""), "", "pmix", &command, results);
    assert!(is_right(&found), "{found}");
}

/// Each rank's number and the size of its world, as `world.c` and `world.py` print them.
const WORLD: &str = "cut -d' ' -f1-3 output | sort";
const ONE_WORLD: &str = "status 0\n0 of 2\n1 of 2\n";

#[test]
#[ignore = "make test-apps"]
fn mpi4py_with_the_mpi_of_its_own_environment() {
    let intel = require!(app("intel/bin"), "Intel MPI and mpi4py from PyPI").display().to_string();
    let env = TestEnv::reference();
    let run = |script: &str| env.sh(&format!("export FI_PROVIDER=tcp; {script}"));
    for (bin, mpirun) in [("/usr/bin", "mpirun.openmpi"), (&intel, "mpiexec")] {
        let command = format!("{bin}/python3 {:?}", repo("tests/programs/world.py"));
        let plain = format!("{bin}/{mpirun} -n 2");
        let starts = [&format!("{plain} gpurun"), "gpurun -n 2"];
        assert_eq!(same_outcome(&run, &plain, &starts, &command, WORLD), ONE_WORLD);
        run(&format!("gpurun -n 2 {command}")).silent();
    }
}

/// Builds `world.c` with the library in `prefix`, whose mpirun is not on `PATH`, and runs it every way.
fn relative_of_mpich(prefix: PathBuf, include: &str, name: &str) -> TestEnv {
    let (env, setup) = (TestEnv::reference(), "export FI_PROVIDER=tcp");
    let lib = prefix.join("lib");
    let source = repo("tests/programs/world.c");
    env.sh(&format!("cc {source:?} {include} -L{lib:?} -Wl,-rpath,{lib:?} -lmpi -o world")).ok();
    env.script("run.sh", "exec ./world");
    let run = |script: &str| env.sh(&format!("{setup}; {script}"));
    let plain = format!("{:?} -n 2", prefix.join("bin/mpiexec"));
    let starts = [&format!("{plain} gpurun"), "gpurun -n 2"];
    for command in ["./world", "./run.sh"] {
        assert_eq!(same_outcome(&run, &plain, &starts, command, WORLD), ONE_WORLD);
    }
    run("gpurun -n 2 --dry-run ./world").silent().prints(&[&prefix.display().to_string()]);
    run("I_MPI_PMI_LIBRARY=libpmi2.so.0 mpirun.openmpi -n 2 gpurun ./world")
        .refuses(125, &[&format!("uses {name},")]);
    if root().is_some() {
        let cluster = Cluster::up(TestEnv::reference(), "");
        let world = format!("{:?}", env.path("world"));
        assert_eq!(same_under_slurm(&cluster, setup, "pmi2", &world, WORLD), ONE_WORLD);
        for cluster in [cluster, Slurm::V24_11.up(TestEnv::reference(), "")] {
            // Slurm puts three of these tasks on one node, and one on the other.
            let uneven =
                cluster.allocate("-N2 -n4 --gres=gpu:2", &format!("{setup}; gpurun -n 4 {world}"));
            assert_eq!(uneven.ok().column(2), ["4"; 4]);
        }
    } else {
        skip("root");
    }
    env
}

#[test]
#[ignore = "make test-apps"]
fn intel_mpi() {
    let prefix = require!(app("intel"), "Intel MPI from PyPI");
    let env = relative_of_mpich(prefix.clone(), "$(pkg-config --cflags mpich)", "Intel MPI");
    // Left on, Intel's pinning would give each of the two ranks one CPU.
    let unbound = "taskset -c 0,1 gpurun -n 2 --mpi intel --bind none env -i nproc";
    let output = env.sh(&format!("PATH=$PATH:{:?} {unbound}", prefix.join("bin")));
    assert_eq!(output.silent().lines(), ["2", "2"]);
    let pinned = env.sh(&format!("I_MPI_PIN=on PATH=$PATH:{:?} {unbound}", prefix.join("bin")));
    assert_eq!(pinned.silent().lines(), ["1", "1"]);
}

#[test]
#[ignore = "make test-apps"]
fn mvapich() {
    let prefix = require!(app("mvapich"), "MVAPICH from conda-forge");
    let include = format!("-I{:?}", prefix.join("include"));
    relative_of_mpich(prefix, &include, "MVAPICH");
}

/// The command that runs `train.py`, given the folder of PyTorch's programs.
fn training(bin: &Path) -> String {
    format!("{}/python {:?}", bin.display(), repo("tests/programs/train.py"))
}

const GLOO: &str = "export GLOO_SOCKET_IFNAME=lo";

#[track_caller]
fn assert_two_have_trained(outcome: &str) {
    assert!(
        outcome.starts_with("status 0\n0 of 2 loss ") && outcome.contains("1 of 2"),
        "{outcome}"
    );
}

#[test]
#[ignore = "make test-apps"]
fn pytorch_alone_and_twice_at_once() {
    let command = training(&require!(app("torch/bin"), "PyTorch from conda-forge"));
    let env = TestEnv::reference();
    let run = |script: &str| env.sh(&format!("{GLOO}; {script}"));
    let alone = same_outcome(&run, "", &["gpurun", "gpurun -q --report"], &command, "cat output");
    assert!(alone.starts_with("status 0\n0 of 1 loss "), "{alone}");

    let at_once = run(&side_by_side(&env, 2, &format!("gpurun -q -n 2 --torch {command}"))).ok();
    assert_eq!((at_once.tally(4), env.read("statuses")), (vec![2, 2], "0 0 ".into()));
}

#[test]
#[ignore = "make test-apps"]
fn pytorch_under_torchrun() {
    let bin = require!(app("torch/bin"), "PyTorch from conda-forge");
    let env = TestEnv::reference();
    let run = |script: &str| env.sh(&format!("{GLOO}; {script}"));
    let options = "--standalone --local-addr 127.0.0.1 --nproc-per-node 2 --no-python";
    let torchrun = format!("{}/torchrun {options}", bin.display());
    let wrapped = format!("{torchrun} gpurun");
    let starts = [&wrapped, &format!("gpurun -g 2 {torchrun}"), "gpurun -n 2 --torch"];
    assert_two_have_trained(&same_outcome(
        &run,
        &torchrun,
        &starts,
        &training(&bin),
        "sort output",
    ));
    assert_eq!(same_outcome(&run, &torchrun, &starts, "false", ""), "status 1\n");
}

#[test]
#[ignore = "make test-apps"]
fn pytorch_under_slurm() {
    let bin = require!(app("torch/bin"), "PyTorch from conda-forge");
    require!(root(), "root");
    let cluster = Cluster::up(TestEnv::reference(), "");
    let job = |script: &str| cluster.batch("-N1 -n2 --gres=gpu:2", &format!("{GLOO}\n{script}"));
    let (starts, command) =
        (["srun gpurun", "gpurun -n 2 --mpi none"], training(&bin) + " out.store");
    assert_two_have_trained(&same_outcome(&job, "srun", &starts, &command, "sort output"));
}

/// Three GPUs, and the variables with which PyTorch's programs run in a test.
fn for_pytorch(bin: &Path) -> (TestEnv, String) {
    let env = TestEnv::new(3);
    env.install("show-worker.sh", "bin/show-worker");
    for script in ["train.py", "train_lightning.py", "train_accelerate.py"] {
        env.install(script, script);
    }
    (env, format!("export GLOO_SOCKET_IFNAME=lo PATH={bin:?}:$PATH;"))
}

/// The workers of `launch`, which starts `show-worker`, have GPUs 1 and 2 since GPU 0 is claimed.
/// `devices` are those that gpurun tells each.
#[track_caller]
fn assert_on_free_gpus(env: &TestEnv, launch: &str, devices: [&str; 2]) {
    let output =
        beside_claim(env, &format!("set -o pipefail; {launch} show-worker | grep '^[01] '"));
    let output = output.silent();
    assert_eq!(output.lines(), [0, 1].map(|rank| format!("{rank} 1,2 1 {}", devices[rank])));
}

#[test]
#[ignore = "make test-apps"]
fn torchrun_keeps_off_a_colleagues_gpu() {
    let (env, setup) = for_pytorch(&require!(app("torch/bin"), "PyTorch from conda-forge"));
    let options = "--standalone --local-addr 127.0.0.1 --nproc-per-node 2 --no-python";
    for launcher in ["torchrun", "python -m torch.distributed.run"] {
        assert_on_free_gpus(&env, &format!("{setup} gpurun -c 2 {launcher} {options}"), ["--"; 2]);
    }
    let wrapped = format!("{setup} torchrun {options} gpurun");
    assert_on_free_gpus(&env, &wrapped, ["00", "11"]);
    let asks_cuda = format!("{wrapped} sh -c '{} $LOCAL_RANK'", device_program());
    assert_eq!(beside_claim(&env, &asks_cuda).ok().column(1), bare_uuids(&[1, 2]));

    let sweep = format!(
        "{setup} gpurun tune -c 1,2 --repeats 1 --warmup 0 --output sweep torchrun {options} show-worker"
    );
    env.sh(&sweep).ok();
    let report = env.sh(&format!("{setup} gpurun doctor --json torchrun train.py")).exits(1).json();
    expect(&report, "python-cpu-build", &["PyTorch 2"]);
}

/// All `ranks` have taken their share of 16 steps, and have the same weights.
#[track_caller]
fn assert_one_model(output: Output, ranks: usize) {
    let output = output.silent();
    let weights = output.column(6)[0];
    let line = |rank| format!("{rank} of {ranks} steps {} weights {weights}", 16 / ranks);
    assert_eq!(output.lines(), (0..ranks).map(line).collect::<Vec<_>>(), "{output}");
}

#[test]
#[ignore = "make test-apps"]
fn lightning() {
    require!(app("torch/bin/fabric"), "Lightning from PyPI");
    let (env, setup) = for_pytorch(&repo("target/apps/torch/bin"));
    let train = "python train_lightning.py";
    let separate = env.sh(&format!("{setup} gpurun -n 2 {train}")).ok().says(&["say --torch"]);
    assert_eq!((separate.column(2), separate.tally(6)), (vec!["1", "1"], vec![1, 1]));
    assert_one_model(env.sh(&format!("{setup} gpurun -n 2 --torch {train}")), 2);

    require!(root(), "root");
    let (cluster, setup) = (Cluster::up(env, ""), format!("{setup} unset GLOO_SOCKET_IFNAME;"));
    let job = |options, start| cluster.batch(options, &format!("{setup} {start} --torch {train}"));
    // Lightning's own reading of Slurm's variables would refuse this job, for its -n.
    assert_one_model(job("-N2 -n4 --gres=gpu:2", "gpurun --ranks-per-gpu 1"), 4);
    assert_one_model(job("-N2 --ntasks-per-node=1 --gres=gpu:1", "srun gpurun"), 2);
}

#[test]
#[ignore = "make test-apps"]
fn accelerate() {
    require!(app("torch/bin/accelerate"), "accelerate from PyPI");
    let (env, setup) = for_pytorch(&repo("target/apps/torch/bin"));
    let launch = format!("{setup} gpurun -c 2 accelerate launch --multi_gpu --num_processes 2");
    assert_on_free_gpus(&env, &format!("{launch} --no_python"), ["--"; 2]);
    assert_one_model(env.sh(&format!("{launch} train_accelerate.py")), 2);
    assert_one_model(env.sh(&format!("{setup} gpurun -n 2 --torch python train_accelerate.py")), 2);

    // A configuration as accelerate itself saves it.
    let save = "from accelerate.commands.config.config_args import *; \
        ClusterConfig('LOCAL_MACHINE', 'MULTI_GPU', 'no', False, False, 2, gpu_ids='0,2').to_yaml_file(default_yaml_config_file)";
    let saved = env.sh(&format!(
        "{setup} mkdir -p ~/.cache/huggingface/accelerate; python -c \"{save}\" &&
        gpurun accelerate launch --no_python printenv GPURUN_GPU"
    ));
    assert_eq!(saved.ok().says(&["gpu_ids 0,2 in "]).lines(), ["0,2"; 2]);
}

#[test]
#[ignore = "make test-apps"]
fn deepspeeds_launcher() {
    require!(app("torch/bin/deepspeed"), "DeepSpeed from PyPI");
    let (env, setup) = for_pytorch(&repo("target/apps/torch/bin"));
    // Without a GPU, DeepSpeed counts as many devices as this variable says.
    let setup = format!("{setup} export LOCAL_SIZE=3;");
    let launcher = "deepspeed --num_gpus 2 --no_local_rank";
    assert_on_free_gpus(&env, &format!("{setup} gpurun -c 2 {launcher} --no_python"), ["--"; 2]);
    let trained = env.sh(&format!("{setup} gpurun {launcher} train.py | grep ' loss '")).silent();
    assert_eq!(trained.column(2), ["2", "2"]);
    // In a script the option stays, and DeepSpeed then takes the GPUs that gpurun expects it to.
    env.script(
        "job.sh",
        &format!("{launcher} --no_python printenv GPURUN_GPU CUDA_VISIBLE_DEVICES"),
    );
    let own_choice = beside_claim(&env, &format!("{setup} gpurun -q ./job.sh | grep '^[0-9],'"));
    assert_eq!(own_choice.ok().lines(), ["0,1"; 4]);
}

#[test]
#[ignore = "make test-apps"]
fn jax_reads_its_memory_fraction() {
    let python = require!(app("python/bin/python"), "JAX and CuPy from PyPI");
    let show = "from jaxlib import xla_client; print(xla_client.generate_pjrt_gpu_plugin_options()['memory_fraction'])";
    let env = TestEnv::new(1);
    let fraction =
        |users| env.sh(&format!("{users} gpurun --gpu-mem 20G {python:?} -c \"{show}\"")).silent();
    assert_eq!(fraction("").lines(), ["0.25"]);
    assert_eq!(fraction("XLA_CLIENT_MEM_FRACTION=0.5").lines(), ["0.5"]);
}

#[test]
#[ignore = "make test-apps"]
fn the_doctor_on_real_jax_and_cupy() {
    let python = require!(app("python/bin/python"), "JAX and CuPy from PyPI");
    let report =
        TestEnv::new(0).sh(&format!("rm lib/*; gpurun doctor --json {python:?}")).exits(1).json();
    expect(&report, "python-cpu-build", &["JAX 0.10.2", "pip install", "jax[cuda12]"]);
    expect(&report, "python-no-gpu", &["CuPy 14.3.0, CUDA 12.9", "cudaErrorInsufficientDriver"]);
}

#[test]
#[ignore = "make test-apps"]
fn the_doctors_fix_for_condas_cpu_pytorch_can_be_carried_out() {
    let python = require!(app("torch/bin/python"), "PyTorch from conda-forge");
    let report = TestEnv::new(1).sh(&format!("gpurun doctor --json {python:?}")).exits(1).json();
    expect(&report, "python-cpu-build", &["PyTorch 2", "conda install"]);
    let fix = report["findings"][0]["cure"].as_str().unwrap();
    let rehearsal = fix.replace("conda install", "micromamba install --dry-run -y");
    let solved = Output::of(std::process::Command::new("bash").args(["-c", &rehearsal])).ok();
    let adds_cuda_build = |line: &str| line.contains("+ pytorch ") && line.contains(" cuda12");
    assert!(solved.stdout.lines().any(adds_cuda_build), "{solved}");
}

#[test]
#[ignore = "make test-apps"]
fn the_doctor_on_a_program_linked_to_the_real_cpu_libtorch() {
    let lib = require!(app("torch/lib"), "PyTorch from conda-forge");
    let env = TestEnv::new(1);
    let link =
        format!("-L{lib:?} -Wl,-rpath,{lib:?},--no-as-needed,--allow-shlib-undefined -ltorch");
    env.sh(&format!(
        "echo 'int main(void) {{ return 0; }}' | cc -xc - -o solver {link} && ./solver"
    ))
    .ok();
    let report = env.sh("gpurun doctor --json ./solver").exits(1).json();
    expect(&report, "libtorch-cpu", &["fault", "libtorch_cpu.so", "a CUDA build of libtorch"]);
}
