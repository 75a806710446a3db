//! The time and the peak memory of `gpurun report --json` on the recordings of a very large run.
//! A rank does the same at the end of a run. It may take 200 MiB.
//!
//! `cargo bench --bench merge -- NODES` takes fewer nodes. 8,000 need 4 GB in the temporary folder.

#![allow(clippy::print_stdout)]

#[path = "../tests/it/report/made_up.rs"]
#[allow(unused)]
mod made_up;

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use made_up::MadeUpRun;

const MOST_MIB: f64 = 200.0;

/// Making each node's JSON afresh would take longer than the merge, so one is filled in.
fn write(run: &MadeUpRun, folder: &Path) {
    const MARK: &str = "\"rank\":";
    let template = run.recording(0).to_string();
    std::fs::create_dir(folder.join("nodes")).unwrap();
    for node in 0..run.nodes {
        let (first, mut parts) = (node * run.ranks, template.split(MARK));
        let mut text = parts.next().unwrap().replace("\"n1\"", &format!("\"n{}\"", node + 1));
        for part in parts {
            let (local, rest) = part.split_once(',').unwrap();
            text += &format!("{MARK}{},{rest}", first + local.parse::<usize>().unwrap());
        }
        let name = format!("nodes/{}-rank{first}-n{}-1.json", made_up::STARTED, node + 1);
        std::fs::write(folder.join(name), text).unwrap();
    }
}

fn main() -> ExitCode {
    let nodes = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(8000);
    println!("| Nodes | GPUs per node | Ranks per node | Time | Peak memory | Page |");
    println!("|---|---|---|---|---|---|");
    let mut is_met = true;
    for (gpus, ranks) in [(4, 4), (8, 8), (4, 40)] {
        let folder = tempfile::tempdir().unwrap();
        write(&MadeUpRun { nodes, gpus, ranks, steps: 200 }, folder.path());
        // GNU time starts gpurun, since a child of ours would count our memory.
        let mut command = Command::new("/usr/bin/time");
        command.args(["-f", "%M", env!("CARGO_BIN_EXE_gpurun"), "report", "--json"]);
        let start = Instant::now();
        let output = command.arg(folder.path()).stdout(Stdio::null()).output().unwrap();
        let seconds = start.elapsed().as_secs_f64();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !stderr.contains("left out"), "{stderr}");
        let mib = stderr.lines().last().unwrap().parse::<f64>().unwrap() / 1024.0;
        let page = folder.path().join("report.html").metadata().unwrap().len() / 1000;
        println!("| {nodes} | {gpus} | {ranks} | {seconds:.1} s | {mib:.0} MiB | {page} kB |");
        is_met &= mib < MOST_MIB;
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
