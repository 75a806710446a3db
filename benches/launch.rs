//! What gpurun adds to a job's start, against the wrappers that it replaces, with the stand-in driver.
//!
//! Every round runs each command once, in a shuffled order, since a command pays for the kernel's
//! cleaning up after the one before. A ratio is the median of the rounds' own ratios, so that a
//! machine whose speed drifts moves both sides alike.

#![allow(clippy::print_stdout)]

#[path = "../tests/it/support/mod.rs"]
#[allow(unused)]
mod support;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::process::{Command, Stdio};
use std::time::Instant;

use support::{FakeGpu, TestEnv, compiled, fake_gpu};

/// The median, with its 95% confidence interval from the order statistics.
fn median(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    let (middle, reach) = (values.len() / 2, (0.98 * (values.len() as f64).sqrt()).ceil() as usize);
    [middle, middle.saturating_sub(reach), (middle + reach).min(values.len() - 1)]
        .map(|at| values[at])
}

/// The milliseconds of each command line in each round, in the environment of `shell`.
fn race(shell: &Command, rounds: usize, lines: &[String]) -> Vec<Vec<f64>> {
    let time = |line: &String| {
        let words: Vec<&str> = line.split(' ').collect();
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .env_clear()
            .envs(shell.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let start = Instant::now();
        let status = command.stdin(Stdio::null()).stderr(Stdio::null()).status().unwrap();
        assert!(status.success(), "{line}: {status}");
        start.elapsed().as_secs_f64() * 1e3
    };
    lines.iter().for_each(|line| _ = time(line));
    let mut times = vec![Vec::new(); lines.len()];
    for round in 0..rounds {
        let mut order = Vec::from_iter(0..lines.len());
        order.sort_by_key(|i| BuildHasherDefault::<DefaultHasher>::default().hash_one((round, *i)));
        order.into_iter().for_each(|i| times[i].push(time(&lines[i])));
    }
    times
}

fn show(title: &str, ours: &[f64], theirs: &[f64]) {
    let [ratio, low, high] = median(ours.iter().zip(theirs).map(|(a, b)| a / b).collect());
    let [ours, theirs] = [ours, theirs].map(|times| median(times.to_vec())[0]);
    println!("| {title} | {ours:.0} ms | {theirs:.0} ms | {ratio:.2} ({low:.2} to {high:.2}) |");
}

/// Counts the calls to NVML that a launch makes on a node with eight GPUs.
fn show_driver_calls() {
    println!("\n| Node | `gpurun -n 40` | One process |\n|---|---|---|");
    for (node, nvlinks) in [("NVSwitch, 18 links each", vec![None; 18]), ("PCIe only", Vec::new())]
    {
        let gpu = |i| FakeGpu { nvlinks: nvlinks.clone(), ..fake_gpu(i) };
        let mut env = TestEnv::with((0..8).map(gpu).collect());
        env.change(|machine| machine.logs = vec!["*".into()]);
        let [many, one] = ["gpurun -n 40 --mpi mpich true", "gpurun true"].map(|launch| {
            env.sh(&format!("rm -f machine.log; {launch}")).ok();
            // The stand-in has one more line for a start.
            env.logged("nvml") - env.logged("nvmlInit_v2")
        });
        println!("| {node} | {many} | {one} |");
    }
}

fn main() {
    // The benchmarks' own build has the features of the dev-dependencies, which make it larger
    // and spoil its link order. This puts the one that users get in its place.
    let build = ["build", "--release", "--locked", "--bin", "gpurun"];
    assert!(Command::new(env!("CARGO")).args(build).status().unwrap().success());
    let env = TestEnv::reference();
    // A copy, as every installation makes. Linux caches the linker's own output in smaller pieces.
    env.sh("cp bin/gpurun copy && mv copy bin/gpurun").ok();
    let mask =
        "export CUDA_VISIBLE_DEVICES=$((${MPI_LOCALRANKID:-$OMPI_COMM_WORLD_LOCAL_RANK} % 2))";
    let cpus = gpurun::internal::sys::affinity::cpus().unwrap().len();
    env.script("bin/mask", &format!("{mask}\nexec \"$@\""));
    env.script(
        "bin/mask-numactl",
        &format!("{mask}\nexec numactl --physcpubind=+$((MPI_LOCALRANKID % {cpus})) \"$@\""),
    );
    env.script(
        "bin/mask-hwloc",
        &format!("{mask}\nexec hwloc-bind pu:$((MPI_LOCALRANKID % {cpus})) -- \"$@\""),
    );
    let [floor, peak] = ["floor", "peak"]
        .map(|name| compiled(&format!("../../benches/{name}.c"), name, &["cc", "-O2", "-static"]));
    let barrier = compiled("../../benches/barrier.c", "barrier", &["cc", "-O2"]);
    let mpich =
        |ranks: usize, wrapper: &str| format!("mpiexec.mpich -n {ranks} {wrapper} /bin/true");

    let shell = env.command("");
    println!("| Comparison | First | Second | Ratio (95% interval) |\n|---|---|---|---|");
    let mut lines =
        ["gpurun", "mask", &floor, "mask-numactl"].map(|wrapper| mpich(40, wrapper)).to_vec();
    lines.extend(["gpurun -n 40 --mpi mpich /bin/true".into(), mpich(40, "gpurun --gpu-mem 100M")]);
    env.write("gpurun.toml", "gpu-mem = \"100M\"\n");
    let config = format!("-genv GPURUN_CONFIG {} gpurun", env.path("gpurun.toml").display());
    lines.extend([mpich(40, &config), mpich(40, &barrier)]);
    let times = race(&shell, 201, &lines);
    show("`mpiexec.mpich -n 40 gpurun`, to the bash wrapper", &times[0], &times[1]);
    show("The same, to bash with `numactl`", &times[0], &times[3]);
    let slow = race(&shell, 31, &[mpich(40, "gpurun"), mpich(40, "mask-hwloc")]);
    show("The same, to bash with `hwloc-bind`", &slow[0], &slow[1]);
    show("With an option, to the bash wrapper", &times[5], &times[1]);
    show("With a configuration file, to the bash wrapper", &times[6], &times[1]);
    show("`gpurun -n 40`, to MPICH with the bash wrapper", &times[4], &times[1]);
    show("A static `exec` wrapper, to the bash wrapper", &times[2], &times[1]);
    show("A C program that only meets and binds, to the bash wrapper", &times[7], &times[1]);
    let forms = [1, 0, 6, 4].map(|at| lines[at].clone());
    let times = race(env.command("").env("LANG", "C.UTF-8"), 201, &forms);
    show("With a locale: `mpiexec.mpich -n 40 gpurun`, to the bash wrapper", &times[1], &times[0]);
    show("With a locale and a configuration file, to the same", &times[2], &times[0]);
    show("With a locale: `gpurun -n 40`, to the same", &times[3], &times[0]);
    let open_mpi = |wrapper| format!("mpirun.openmpi -n 40 --bind-to none {wrapper} /bin/true");
    let lines =
        ["gpurun -n 40 --mpi openmpi /bin/true".into(), open_mpi("mask"), open_mpi(&barrier)];
    let times = race(&shell, 51, &lines);
    show("`gpurun -n 40`, to Open MPI with the bash wrapper", &times[0], &times[1]);
    show("The C program, to the same", &times[2], &times[1]);
    let times = race(
        &shell,
        31,
        &[mpich(400, "gpurun"), mpich(40, "gpurun"), mpich(400, "mask"), mpich(40, "mask")],
    );
    show("400 ranks to 40, with gpurun", &times[0], &times[1]);
    show("400 ranks to 40, with the bash wrapper", &times[2], &times[3]);

    let output = env.sh(&format!("mpiexec.mpich -n 400 prlimit --nofile=256 gpurun {peak}")).ok();
    let sizes: Vec<f64> =
        output.lines().iter().map(|line| line.parse::<f64>().unwrap() / 1024.0).collect();
    let (count, most) = (sizes.len(), sizes[sizes.len() - 1]);
    println!(
        "\n{count} ranks with `ulimit -n 256` peak at {:.1} MiB each, and the planning rank at {most:.1} MiB.",
        median(sizes)[0]
    );
    show_driver_calls();
}
