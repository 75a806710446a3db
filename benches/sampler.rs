//! What the sampler of `--report` takes, by its own count, with the stand-in driver.

#![allow(clippy::print_stdout)]

#[path = "../tests/it/support/mod.rs"]
#[allow(unused)]
mod support;

use support::TestEnv;

fn main() {
    println!("| Job | Share of one core | Memory |\n|---|---|---|");
    for (ranks, load, seconds) in [
        (2, "spin", 30),
        (40, "threads", 30),
        (40, "sleep", 30),
        (40, "sleep", 240),
        (400, "sleep", 60),
    ] {
        let env = TestEnv::new(2).with_load();
        let job = format!(
            "gpurun -q -n {ranks} --mpi none --gpu-mem 100M --report load {load} {seconds}"
        );
        let recording = env.sh(&format!("{job} && cat gpurun-report/nodes/*")).ok().json();
        let [cpu, time, memory] = ["sampler_cpu_s", "seconds", "sampler_mib"]
            .map(|name| recording[name].as_f64().unwrap());
        println!(
            "| {ranks} ranks, `load {load}`, {seconds} s | {:.2}% | {memory:.1} MiB |",
            100.0 * cpu / time
        );
    }
}
