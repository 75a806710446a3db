//! Trivial tasks under `gpurun farm` and under GNU parallel, with the stand-in driver.
//!
//! Both run the same file of shell lines, as many at a time as there are CPUs. Each round
//! runs every command once, so that a machine whose speed drifts moves all of them alike.

#![allow(clippy::print_stdout)]

#[path = "../tests/it/support/mod.rs"]
#[allow(unused)]
mod support;

use std::time::Instant;

use support::TestEnv;

const TASKS: usize = 10_000;
const ROUNDS: usize = 3;

/// A line that the farm runs without a shell, and one that needs a shell.
const LINES: [&str; 2] = ["/bin/true", "/bin/true $HOME"];

const FARM: &str = "gpurun farm -q --output out tasks";

/// Runs a command on a file of tasks. Returns the milliseconds per task, and the peak MiB of its
/// largest process.
fn measure(env: &TestEnv, command: &str, line: &str, tasks: usize) -> (f64, f64) {
    let lines: String = (1..=tasks).map(|number| format!("{line} {number}\n")).collect();
    env.write("tasks", lines);
    env.sh("rm -rf out joblog").ok();
    let start = Instant::now();
    env.sh(&format!("PARALLEL_SHELL=/bin/bash /usr/bin/time -f %M -o peak {command}")).ok();
    let kib: f64 = env.read("peak").trim().parse().unwrap();
    (start.elapsed().as_secs_f64() * 1e3 / tasks as f64, kib / 1024.0)
}

fn compare(env: &TestEnv, commands: &[String], line: &str) {
    let mut results = vec![Vec::new(); commands.len()];
    for round in 0..ROUNDS {
        for i in (0..commands.len()).map(|i| (i + round) % commands.len()) {
            results[i].push(measure(env, &commands[i], line, TASKS));
        }
    }
    println!(
        "\n| {TASKS} times `{line} N` | Time per task | Range | Peak memory |\n|---|---|---|---|"
    );
    for (command, runs) in commands.iter().zip(&mut results) {
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let ((least, _), (median, peak), (most, _)) = (runs[0], runs[ROUNDS / 2], runs[ROUNDS - 1]);
        println!("| `{command}` | {median:.2} ms | {least:.2} to {most:.2} ms | {peak:.1} MiB |");
    }
}

fn main() {
    let cpus = gpurun::internal::sys::affinity::cpus().unwrap().len();
    let env = TestEnv::new(cpus);
    let parallel = format!("parallel -j {cpus}");
    let commands = [
        FARM.to_owned(),
        format!("{parallel} --joblog joblog --results 'out/{{#}}' :::: tasks"),
        format!("{parallel} :::: tasks"),
    ];
    LINES.iter().for_each(|line| compare(&env, &commands, line));

    // The last task reads the farm's own peak, which a task's gpurun would otherwise hide.
    println!("\n| Tasks | Peak memory of the farm's own process |\n|---|---|");
    let last = "grep VmHWM /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/status >own";
    env.write("last", last);
    for tasks in [TASKS / 100, TASKS / 10, TASKS] {
        measure(&env, &format!("sh -c 'cat last >>tasks; {FARM}'"), LINES[0], tasks);
        let kib: f64 = env.read("own").split_whitespace().nth(1).unwrap().parse().unwrap();
        println!("| {tasks} | {:.1} MiB |", kib / 1024.0);
    }
}
