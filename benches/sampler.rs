//! What the sampler of `--report` and of `gpurun report --pid` takes, by its own count, with the stand-in driver.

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
        print_row(&format!("{ranks} ranks, `load {load}`, {seconds} s"), &recording);
    }
    let watch = "gpurun -q -n 40 --mpi none --gpu-mem 100M load sleep 40 & sleep 5
        gpurun report -q --pid $! --output out >/dev/null && cat out/nodes/*; wait";
    let recording = TestEnv::new(2).with_load().sh(watch).ok().json();
    print_row("40 ranks, `load sleep`, watched with `--pid` for 30 s", &recording);
}

fn print_row(job: &str, recording: &serde_json::Value) {
    let [cpu, time, memory] =
        ["sampler_cpu_s", "seconds", "sampler_mib"].map(|name| recording[name].as_f64().unwrap());
    println!("| {job} | {:.2}% | {memory:.1} MiB |", 100.0 * cpu / time);
}
