//! What a long queue costs, and how soon it moves, with the stand-in driver.

#![allow(clippy::print_stdout)]

#[path = "../tests/it/support/mod.rs"]
#[allow(unused)]
mod support;

use std::thread::sleep;
use std::time::{Duration, Instant};

use support::{Jobs, TestEnv, eventually};

const WAITERS: usize = 500;
const MEASURING_TIME: Duration = Duration::from_secs(60);

/// The CPU time of a process and all its threads. `/proc` would round it to 10 ms.
fn cpu_time(pid: u32) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes the one value that it is given.
    unsafe {
        assert_eq!(libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock), 0);
        assert_eq!(libc::clock_gettime(clock, &mut time), 0);
    }
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Fills a node of 8 GPUs with `running` jobs, and lines the waiters up behind them.
fn long_queue(title: &str, running: usize, options: &str) {
    let env = TestEnv::new(8);
    let mut jobs = Jobs::new(&env);
    for number in 0..running {
        jobs.run(&format!("running{number}"), options);
    }
    let names: Vec<String> = (0..WAITERS).map(|number| format!("waiter{number}")).collect();
    names.iter().for_each(|name| _ = jobs.queue(name, options));

    let total = || names.iter().map(|name| cpu_time(jobs.pid(name))).sum::<Duration>();
    let (cpu_before, starts_before) = (total(), env.logged("nvmlInit"));
    sleep(MEASURING_TIME);
    let share = (total() - cpu_before).div_duration_f64(MEASURING_TIME);
    let starts = env.logged("nvmlInit") - starts_before;

    let mut slowest = Duration::ZERO;
    let mut to_end: Vec<String> = (0..running).map(|number| format!("running{number}")).collect();
    for (name, pause) in names.iter().zip(0..20) {
        sleep(Duration::from_millis(1000 + 37 * pause));
        jobs.kill(&to_end.pop().unwrap());
        let start = Instant::now();
        jobs.await_start(name);
        slowest = slowest.max(start.elapsed());
        to_end.push(name.clone());
    }
    println!("| {title} | {:.1}% | {starts} | {:.2} s |", 100.0 * share, slowest.as_secs_f64());
}

/// Starts 500 jobs at once on a node that has room for 320.
fn stampede(options: &str) {
    let env = TestEnv::new(8);
    let mut jobs = Jobs::new(&env);
    let names: Vec<String> = (0..WAITERS).map(|number| number.to_string()).collect();
    let start = Instant::now();
    names.iter().for_each(|name| jobs.submit(name, &format!("-q {options}")));
    let decided = || {
        let waiting = env.sh("ls -A state | grep -c '[.]bell$'").stdout.trim().parse().unwrap_or(0);
        let refused = names.iter().filter(|name| !jobs.said(name).is_empty()).count();
        jobs.order().len() + waiting + refused
    };
    eventually("all have their answer", 120, || decided() == WAITERS);
    let seconds = start.elapsed().as_secs_f64();
    sleep(Duration::from_secs(2));
    println!("| `{options}` | {} | {seconds:.1} s |", jobs.order().len());
}

fn main() {
    println!(
        "| Running jobs | Share of one core | Starts of NVML | Slowest start |\n|---|---|---|---|"
    );
    long_queue("8, with `--exclusive-gpu`", 8, "--exclusive-gpu");
    long_queue("1, and all want its GPU", 1, "--exclusive-gpu --gpu-ids 0");
    long_queue("320, with `--gpu-mem 2G`", 320, "--gpu-mem 2G");
    println!("\n| 500 jobs at once, with | Admitted | Time |\n|---|---|---|");
    stampede("--gpu-mem 2G");
    stampede("--gpu-mem 2G --wait-for-gpu");
}
