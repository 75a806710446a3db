//! The step that `gpurun -n` asks for: its nodes, its GPUs and its PMI.

use super::*;

on_each_slurm!(
    a_step_gets_every_gpu_of_its_job,
    so_do_the_daemons_of_mpirun,
    ranks_are_spread_over_the_gpus_of_all_nodes,
    each_component_of_a_coupled_job_is_spread_over_the_nodes,
    launches_side_by_side_spread_over_the_gpus,
    a_request_for_each_task_holds_only_for_the_jobs_tasks,
    shares_of_a_gpu_count_as_that_gpu,
    ranks_see_the_jobs_variables,
    the_users_own_srun_options_stand,
    the_sites_pmi_stands,
    a_heterogeneous_job_is_not_taken_for_its_first_part,
);

const ALL_FOUR: [&str; 4] = ["n1/0", "n1/1", "n2/0", "n2/1"];

/// Each rank's host and GPU, in their own order.
fn places(output: &Output) -> Vec<&str> {
    let mut places = output.column(1);
    places.sort();
    places
}

fn a_step_gets_every_gpu_of_its_job(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), &format!("{CGROUPS} {MEMORY}"));
    let launch = format!("gpurun -q -n auto {WHERE}");
    for request in [
        "--gpus=4 --mem-per-cpu=10",
        "--gpus=4 --cpus-per-gpu=2 --mem-per-gpu=100",
        "--gpus-per-node=2 --exclusive --mem=0",
        "--gpus-per-socket=1 --sockets-per-node=2 --mem=100",
    ] {
        let output = cluster.allocate(&format!("-N2 --ntasks-per-node=2 {request}"), &launch);
        assert_eq!(places(&output.silent()), ALL_FOUR, "{request}");
    }
    let on_one_socket = job_on_one_socket(&cluster);
    assert_eq!(cluster.allocate(on_one_socket, &launch).silent().tally(1), [2, 2]);
    let checked = cluster.allocate(on_one_socket, "gpurun check -n auto | grep -c ok$");
    assert_eq!(untroubled(checked).stdout, "2\n");
    // Other steps neither wait for ours nor make it wait.
    cluster.env.install("touch-and-wait.sh", "hold");
    cluster.env.install("wait-until.sh", "bin/wait-until");
    let beside = "gpurun -q -n 4 ./hold a b & wait-until test -e a
        srun -n1 --exact --gres=gpu:1 ./hold b c &";
    let output =
        cluster.allocate(on_one_socket, &format!("{beside} ./hold d b; {launch}; touch c; wait"));
    assert_eq!(output.silent().tally(1), [2, 2]);
}

fn so_do_the_daemons_of_mpirun(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), CGROUPS);
    for mpirun in ["mpirun.openmpi", "mpiexec.mpich"] {
        for request in ["--gpus=4", "--gpus-per-task=1"] {
            let job = format!("-N2 --ntasks-per-node=2 {request}");
            let output = cluster.batch(&job, &format!("gpurun -n 4 --launcher {mpirun} {WHERE}"));
            assert_eq!(places(&output.silent()), ALL_FOUR, "{mpirun} {request}");
        }
    }
}

/// As on most clusters, memory is scheduled too.
const MEMORY: &str = "SELECT=CR_Core_Memory";

fn ranks_are_spread_over_the_gpus_of_all_nodes(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    let tally = |job: &str, launch: &str| {
        cluster.allocate(job, &format!("gpurun -q {launch} {WHERE}")).ok().tally(1)
    };
    // This job has three CPUs on one node, and one on the other.
    let lopsided = "-N2 -n4 --gres=gpu:2";
    assert_eq!(tally(lopsided, "-n auto"), [2, 1, 1]);
    assert_eq!(tally(lopsided, "--ranks-per-gpu 1"), [1; 4]);
    assert_eq!(tally(lopsided, "--ntasks-per-node 2"), [1; 4]);
    assert_eq!(tally(lopsided, "-n 12"), [3; 4]);
    assert_eq!(tally(lopsided, "-n 4 -N 1"), [2; 2]);
    let cyclic = "-N2 --ntasks-per-node=2 --gres=gpu:2 -m cyclic";
    let output = cluster.allocate(cyclic, &format!("gpurun -n auto {WHERE}")).silent();
    assert_eq!(output.column(1), ["n1/0", "n2/0", "n1/1", "n2/1"]);
    drop(cluster);

    let cluster = slurm.up(TestEnv::new(3), "GPUS='3 1'");
    for (job, launch, each) in
        [("-n4", "-n auto", 1), ("-n4 --exclusive", "-n auto", 1), ("-n4", "-n 8", 2)]
    {
        let output =
            cluster.allocate(&format!("-N2 --gpus=4 {job}"), &format!("gpurun {launch} {WHERE}"));
        assert_eq!(untroubled(output).tally(1), [each; 4], "{job} {launch}");
    }
    let one = cluster.allocate("-N2 --gpus=4 --exclusive", &format!("gpurun -q -n 3 -N 1 {WHERE}"));
    assert_eq!(one.ok().column(1), ["n1/0", "n1/1", "n1/2"]);
    // This job has one CPU per node.
    assert_eq!(loads_of_launches(&cluster, "-N2 --gpus=4", &["-n 2"; 2], 4), [1; 4]);
    drop(cluster);

    // A third rank on n1 would have a GPU there, but not its four CPUs.
    let cluster = slurm.up(TestEnv::new(3), "GPUS='3 1' CORES=4");
    let output = cluster.allocate("-N2 -n4 -c4 --gpus=4", &format!("gpurun -q -n auto {WHERE}"));
    assert_eq!(output.ok().column(1), ["n1/0", "n1/1", "n2/0", "n2/0"]);
}

/// The load of each GPU, once launches that have `ranks` in all have started at the same time.
fn loads_of_launches(cluster: &Cluster, job: &str, launches: &[&str], ranks: usize) -> Vec<usize> {
    cluster.env.install("rank-that-waits-for-all.sh", "meet");
    let start = |launch| format!("gpurun -q {launch} ./meet {ranks} & ");
    let body: String = launches.iter().map(start).collect();
    cluster.allocate(job, &format!("{body} wait")).ok().tally(1)
}

fn each_component_of_a_coupled_job_is_spread_over_the_nodes(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), CGROUPS);
    let job = "-N2 --ntasks-per-node=3 --gres=gpu:2";
    let both = |atm: &str, ocean: &str| format!("-q -n 4 {atm} : -n 2 -g 0 {ocean}");
    let plain = cluster.allocate(job, &format!("gpurun {}", both(WHERE, WHERE))).silent();
    assert_eq!(plain.column(1), ["n1/0", "n1/1", "n2/0", "n2/1", "n1/", "n2/"]);
    // The MPIs are built against the installed Slurm.
    if slurm == Slurm::V24_11 {
        return;
    }
    for mpi in ["openmpi", "mpich"] {
        let model = mpi_program("component.c", mpi);
        for launcher in ["srun", "mpirun"] {
            let line = both(&format!("{model} atm"), &format!("{model} ocean"));
            let output =
                cluster.allocate(job, &format!("gpurun --launcher {launcher} {line}")).ok();
            let mut places = output.column(4);
            places[..4].sort();
            places[4..].sort();
            assert_eq!(
                places,
                [&ALL_FOUR[..], &["n1/none", "n2/none"]].concat(),
                "{mpi} {launcher}"
            );
            assert_eq!(output.column(1), ["atm", "atm", "atm", "atm", "ocean", "ocean"]);
            assert_eq!(output.column(3), ["6"; 6]);

            let singles = vec![format!("-n 1 {model} one"); 4].join(" : ");
            let output =
                cluster.allocate(job, &format!("gpurun -q --launcher {launcher} {singles}")).ok();
            let mut places = output.column(4);
            places.sort();
            assert_eq!(places, ALL_FOUR, "{mpi} {launcher}");

            // The job has 5 CPUs on n1 and 1 on n2.
            let output = cluster
                .allocate("-N2 -n6 --gres=gpu:2", &format!("gpurun --launcher {launcher} {line}"))
                .ok();
            let on_n2 = output.column(4).iter().filter(|place| place.starts_with("n2")).count();
            assert_eq!((on_n2, output.column(3)), (1, vec!["6"; 6]), "{mpi} {launcher}");
        }
    }
}

fn launches_side_by_side_spread_over_the_gpus(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    for (tasks, launches, ranks) in [
        ("--ntasks-per-node=2", &["-n 1"; 4][..], 4),
        ("--ntasks-per-node=2", &["-n 1"; 8], 8),
        ("-n4", &["-n 1"; 4], 4),
        ("-n4", &["-N 1 --ranks-per-gpu 1"; 2], 4),
    ] {
        let loads =
            loads_of_launches(&cluster, &format!("-N2 --gres=gpu:2 {tasks}"), launches, ranks);
        assert_eq!(loads, [ranks / 4; 4], "{tasks}: {launches:?}");
    }
}

fn a_request_for_each_task_holds_only_for_the_jobs_tasks(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    let count = "--mpi none sh -c 'IFS=,; set $CUDA_VISIBLE_DEVICES; echo $#'";
    for start in ["gpurun -n auto", "gpurun -n 1", "srun gpurun"] {
        let output = cluster.allocate("-n1 -c2 --gpus-per-task=2", &format!("{start} {count}"));
        assert_eq!(output.silent().stdout, "2\n", "{start}");
    }
    let output = cluster.sh(&format!("srun -n2 --gpus-per-task=2 gpurun {count}"));
    assert_eq!(output.silent().lines(), ["2", "2"]);
    for (job, launch, loads) in [
        ("-n2 --gpus-per-task=1", "-n 4", &[2, 2][..]),
        ("-n2 --gpus-per-task=1 -c2", "-n 6", &[3, 3]),
        ("-n1 --gpus-per-task=2", "-n 2", &[1, 1]),
        ("-n4 --gres=gpu:2 --gpu-bind=single:2", "-n 2", &[1, 1]),
        ("-n4 --gres=gpu:2 --gpu-bind=single:2", "-n auto", &[2, 2]),
        ("-n2 --gres=gpu:2 --gpu-bind=single:2", "--ranks-per-gpu 1", &[1, 1]),
        ("-n2 --gres=gpu:2 --gpu-bind=map_gpu:1", "-n auto", &[2]),
        ("--gpus=2 --ntasks-per-gpu=3", "--ranks-per-gpu 2", &[2, 2]),
        ("--gpus=2 --ntasks-per-gpu=3", "-n auto", &[3, 3]),
        ("-n6 --ntasks-per-gpu=3", "--ranks-per-gpu 2", &[2, 2]),
    ] {
        let output = cluster.allocate(&format!("-N1 {job}"), &format!("gpurun {launch} {WHERE}"));
        assert_eq!(untroubled(output).tally(1), loads, "{job} {launch}");
    }
}

fn shares_of_a_gpu_count_as_that_gpu(slurm: Slurm) {
    for (kind, count) in [("shard", 4), ("mps", 50)] {
        let cluster = slurm.up(TestEnv::new(2), &format!("SHARE={kind}"));
        let launch = format!("gpurun --ranks-per-gpu 2 {WHERE}");
        let output = cluster.allocate(&format!("-N2 --gres={kind}:{count}"), &launch);
        assert_eq!(output.silent().column(1), ["n1/0", "n1/0", "n2/0", "n2/0"], "{kind}");
    }
}

fn ranks_see_the_jobs_variables(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "GRES=licence:4");
    let shown = "env | grep -E '^(GPURUN_LAUNCH|SLURM_(GPUS|TRES|DISTRIBUTION|NTASKS|CPUS_PER))'";
    let show = format!("sh -c \"[ \\$SLURM_PROCID != 0 ] || {shown}\"");
    for job in ["-N2 -n4 --gpus-per-node=2", "-N1 -n2 -c2 --gpus-per-task=1", "-N1 --gpus=2 -n2"] {
        let plain = cluster.allocate(job, &format!("srun {show}")).ok();
        let ours = cluster.allocate(job, &format!("gpurun -q -n auto {show}")).ok();
        assert_eq!(ours.lines(), plain.lines(), "{job}");
    }
    let step = "gpurun -q -n 1 sh -c 'scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID'";
    cluster.allocate("--gres=gpu:2,licence:3", step).ok().prints(&["licence:3"]);
}

fn the_users_own_srun_options_stand(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    let launch = |options: &str| {
        let job = "-N2 --ntasks-per-node=2 --gres=gpu:2";
        cluster.allocate(job, &format!("gpurun {options} {WHERE}")).ok()
    };
    assert_eq!(launch("-n 2 -N 1 --launcher-arg=--nodelist=n2").column(1), ["n2/0", "n2/1"]);
    assert_eq!(launch("-q -n 1 --launcher-arg=-xn1").column(1), ["n2/0"]);
    let cyclic = launch("-n 4 --launcher-arg=-m --launcher-arg=cyclic");
    assert_eq!(cyclic.column(1), ["n1/0", "n2/0", "n1/1", "n2/1"]);
    let one = launch("-n 2 -N 1 --launcher-arg=--gres=gpu:1").says(&["1 of the job's 2 GPUs"]);
    assert_eq!(one.tally(1), [2]);
    assert_eq!(places(&launch("-n 4 --launcher-arg=--exclusive")), ALL_FOUR);
    launch("-n 4 --launcher-arg=--bcast=$PWD/copies/ --dry-run").says(&["--bcast", "sbcast"]);
    cluster.env.script("folder/here", "basename $PWD");
    let elsewhere = "gpurun -q -n 1 --launcher-arg=--chdir=$PWD/folder ./here";
    assert_eq!(cluster.allocate("--gres=gpu:1", elsewhere).ok().stdout, "folder\n");
}

fn the_sites_pmi_stands(slurm: Slurm) {
    let (open, mpich) = (mpi_program("world.c", "openmpi"), mpi_program("world.c", "mpich"));
    let plugin = |cluster: &Cluster, variable: &str, program: &str| {
        let show = format!("{variable} gpurun -n 2 --dry-run {program} | grep -o -- '--mpi=[^ ]*'");
        cluster.allocate("-n2 --gres=gpu:2", &show)
    };
    let cluster = slurm.up(TestEnv::new(2), "");
    let left = plugin(&cluster, "SLURM_MPI_TYPE=cray_shasta", &mpich);
    assert_eq!(left.says(&["cray_shasta", "--launcher-arg=--mpi=pmi2"]).stdout, "");
    assert_eq!(plugin(&cluster, "SLURM_MPI_TYPE=pmix_v4", &open).stdout, "");
    // These cannot serve the program.
    assert_eq!(plugin(&cluster, "SLURM_MPI_TYPE=pmix", &mpich).silent().stdout, "--mpi=pmi2\n");
    assert_eq!(plugin(&cluster, "SLURM_MPI_TYPE=pmi2", &open).silent().stdout, "--mpi=pmix\n");
    drop(cluster);

    let cluster = slurm.up(TestEnv::new(2), "MPI_DEFAULT=cray_shasta");
    assert_eq!(plugin(&cluster, "", &mpich).says(&["cray_shasta"]).stdout, "");
    assert_eq!(plugin(&cluster, "", &open).silent().stdout, "--mpi=pmix\n");
    assert_eq!(plugin(&cluster, "SLURM_MPI_TYPE=none", &mpich).silent().stdout, "--mpi=pmi2\n");
}

fn a_heterogeneous_job_is_not_taken_for_its_first_part(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    cluster.env.install("heterogeneous-job.sh", "job.sh");
    let output = cluster.submit(&format!("-n2 --gres=gpu:2 : -n1 --gres=gpu:1 job.sh {WHERE}"));
    let output = output.ok().says(&["warning", "only the first of the job's 2 components"]);
    assert_eq!(output.column(1), ["n1/0", "n1/1", "n2/0"]);
    let refusals = cluster.env.read("refusals");
    assert_eq!(
        refusals.matches("srun --het-group=0-1 gpurun PROGRAM\n2\n").count(),
        2,
        "{refusals}"
    );
}
