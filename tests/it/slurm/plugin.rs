//! The SPANK plugin, on Slurm 24.11.

use super::*;

const JOB: &str = "-N2 --ntasks-per-node=2 --gres=gpu:2";
/// Prints a rank's GPU, or `none` if gpurun has not placed it.
const GPU: &str = "sh -c 'echo ${GPURUN_GPU:-none}'";

/// `arguments` are the plugin's in `plugstack.conf`.
fn cluster_with_plugin(arguments: &str) -> Cluster {
    let cluster = Slurm::V24_11.up(TestEnv::new(2), "");
    let (headers, source) =
        (repo("target/tools/debian/trixie/usr/include/slurm"), repo("slurm/gpurun-spank.c"));
    let build = format!(
        "mkdir include; ln -s {headers:?} include
        cc -std=c11 -Wall -Wextra -Werror -isystem include -shared -fPIC -o gpurun-spank.so {source:?}"
    );
    cluster.env.sh(&build).ok();
    configure(&cluster, arguments);
    cluster
}

fn configure(cluster: &Cluster, arguments: &str) {
    let line = format!("optional $PWD/gpurun-spank.so {arguments}");
    cluster.env.sh(&format!("echo \"{line}\" >slurm/etc/plugstack.conf")).ok();
}

#[test]
fn the_option_puts_gpurun_in_front() {
    require!(root(), "root");
    let cluster = cluster_with_plugin("");
    let program = mpi_program("world.c", "openmpi");
    let world = ["0 of 4 0", "1 of 4 1", "2 of 4 0", "3 of 4 1"];
    let output = cluster.sh(&format!("srun {JOB} --mpi=pmix --gpurun {program}"));
    assert_eq!(output.silent().lines(), world);
    let script = format!("#SBATCH --gpurun\nsrun --mpi=pmix {program}");
    assert_eq!(cluster.batch(JOB, &script).silent().lines(), world);
    assert_eq!(cluster.sh(&format!("srun {JOB} {GPU}")).silent().lines(), ["none"; 4]);

    let words = "printf '[%s]' 'a b' '' --mps";
    let output = cluster.sh(&format!("srun -n1 --gres=gpu:1 --gpurun {words}")).silent();
    assert_eq!(output.stdout, "[a b][][--mps]");
    cluster.env.write("ranks.conf", "0 printenv GPURUN_RANK\n1 printenv GPURUN_LOCAL_SIZE\n");
    let output = cluster.sh("srun -N1 -n2 --gres=gpu:2 --gpurun --multi-prog ranks.conf").silent();
    assert_eq!(output.lines(), ["0", "2"]);
    cluster.sh("srun -n1 --gres=gpu:1 --gpurun sh -c 'exit 3'").exits(3);
}

#[test]
fn options_come_from_the_site_and_then_the_user() {
    require!(root(), "root");
    let cluster = cluster_with_plugin("path=$PWD/bin/gpurun --set=A=site --set=B=site");
    let show = "/bin/sh -c 'echo $GPURUN_GPU $A $B'";
    let srun = "PATH=/usr/bin srun -n1 --gres=gpu:2";
    let output = cluster.sh(&format!("{srun} --gpurun=' --gpu-ids 1  --set B=user,$x' {show}"));
    assert_eq!(output.ok().stdout, "1 site user,$x\n");
    let script = format!(
        "#SBATCH --gpurun='-q --gpu-ids 1'
        srun {show}; srun --gpurun='-q --gpu-ids 0' {show}; srun --gpurun=off {GPU}"
    );
    let output = cluster.batch("-n1 --gres=gpu:2", &script).silent();
    assert_eq!(output.stdout, "1 site site\n0 site site\nnone\n");
    let wrong = cluster.sh(&format!("{srun} --gpurun=mps echo ran"));
    assert!(wrong.status != 0 && wrong.stdout.is_empty(), "{wrong}");
    assert!(wrong.stderr.contains("--gpurun=mps: give off, or gpurun's options"), "{wrong}");
    cluster.sh(&format!("{srun} --gpurun=--mpss echo")).refuses(2, &["--mpss"]);
}

#[test]
fn on_by_default_it_leaves_alone_what_is_no_rank() {
    require!(root(), "root");
    let cluster = cluster_with_plugin("path=$PWD/bin/gpurun default=on");
    let gpus = |output: Output| output.silent().lines().join(" ");
    assert_eq!(gpus(cluster.sh(&format!("srun {JOB} {GPU}"))), "0 0 1 1");
    assert_eq!(gpus(cluster.sh(&format!("srun {JOB} --gpurun=off {GPU}"))), "none none none none");

    // A batch script, and steps without GPUs.
    assert_eq!(
        gpus(cluster.batch(JOB, &format!("{GPU}; srun -N1 -n1 --gres=none {GPU}"))),
        "none none"
    );
    assert_eq!(gpus(cluster.sh(&format!("srun -n1 {GPU}; srun -n1 --gpurun {GPU}"))), "none none");
    // The daemons of mpirun.
    for mpirun in ["mpirun.openmpi", "mpiexec.mpich"] {
        let output =
            cluster.batch(JOB, &format!("{mpirun} -n 4 {GPU}; {mpirun} -n 4 gpurun {GPU}"));
        assert_eq!(gpus(output), "none none none none 0 0 1 1", "{mpirun}");
    }
    // Commands that are gpurun already keep their options.
    for start in ["gpurun -n 4", "srun gpurun", "srun env $PWD/bin/gpurun"] {
        let output = cluster.allocate(JOB, &format!("{start} --gpu-ids 1 {GPU}"));
        assert_eq!(gpus(output), "1 1 1 1", "{start}");
    }
    // An interactive shell, but not an srun inside it.
    cluster.env.script("typed", &format!("({GPU}; srun --overlap {GPU}) >out 2>&1 </dev/null"));
    cluster.sh("script -qec 'srun -n1 --gres=gpu:1 --pty bash ./typed' /dev/null").ok();
    assert_eq!(cluster.env.read("out"), "none\n0\n");
    let copied =
        cluster.sh("mkdir copies; srun -n1 --gres=gpu:1 --bcast=$PWD/copies/ /bin/echo ran");
    assert_eq!(copied.silent().stdout, "ran\n");

    configure(&cluster, "default=on\r");
    assert_eq!(gpus(cluster.sh(&format!("srun {JOB} {GPU}"))), "0 0 1 1");
    configure(&cluster, "path=/absent/gpurun default=on");
    let without = cluster.sh(&format!("srun -n1 --gres=gpu:1 {GPU}")).ok().prints(&["none"]);
    assert!(without.stderr.contains("/absent/gpurun is not found here"), "{without}");
}
