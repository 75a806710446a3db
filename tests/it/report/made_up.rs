//! Recordings of runs that are too large or too odd to make, in the layout that a sampler writes.

use std::path::Path;

use serde_json::{Value, json};

pub const STARTED: f64 = 1_798_192_267.0;

/// A healthy run of one step of a job, on nodes named `n1`, `n2`...
#[derive(Clone, Copy)]
pub struct MadeUpRun {
    pub nodes: usize,
    /// On each node.
    pub gpus: usize,
    pub ranks: usize,
    /// The points of each timeline, which are 16 s apart. A sampler keeps at most 200.
    pub steps: usize,
}

impl MadeUpRun {
    /// A timeline that wavers just below `level`.
    pub fn series(&self, level: f64) -> Value {
        let value = |i: usize| (level * (100 - i * 7 % 5) as f64).round() / 100.0;
        json!({"step_s": 16.0, "values": Vec::from_iter((0..self.steps).map(value))})
    }

    pub fn recording(&self, node: usize) -> Value {
        let (seconds, first) = (16.0 * self.steps as f64, node * self.ranks);
        let gpu_of = |local: usize| local * self.gpus / self.ranks;
        let gpu = |index: usize| {
            let users = (0..self.ranks).filter(|&local| gpu_of(local) == index).map(|local| {
                json!({"owner": "rank", "rank": first + local, "pid": 4000 + local,
                    "graphics": false, "seconds": seconds, "peak_mib": 4000})
            });
            json!({
                "index": index, "uuid": format!("GPU-{node:08x}-0000-4000-8000-{index:012x}"),
                "name": "NVIDIA A100-SXM4-80GB", "total_mib": 81920, "peak_mib": 24000,
                "job_peak_mib": 23500, "power_limit_w": 400.0, "max_clock_mhz": 1410.0,
                "link_mbs": 31504.0, "busy": self.series(95.0), "memory_mib": self.series(24000.0),
                "power_w": self.series(333.3), "clock_mhz": self.series(1410.0),
                "to_gpu_mbs": self.series(912.3), "from_gpu_mbs": self.series(345.6),
                "throttled": self.series(0.0), "throttled_by": [], "listed_s": seconds,
                "users": Vec::from_iter(users),
            })
        };
        let rank = |local: usize| {
            let thread = |i: usize| {
                let name = if i < 6 { "solver" } else { "cuda-EvtHandlr" };
                json!({"id": 4000 + 8 * local + i, "name": name, "cpu_s": seconds / 7.0, "queued_s": 0.123})
            };
            let cpus = format!("{0},{1}", local, local + 64);
            json!({
                "rank": first + local, "gpus": [gpu_of(local)], "planned_cpus": cpus, "cpus": cpus,
                "seconds": seconds, "cores": self.series(0.4), "kernel": self.series(0.05),
                "busiest": self.series(0.2), "queued": self.series(0.01),
                "blocked": self.series(0.0), "io_mbs": self.series(1.5),
                "memory_mib": self.series(9000.5), "threads": Vec::from_iter((0..8).map(thread)),
                "whereabouts": {"mpi": 10, "cuda": 10, "libc": 10, "own": 9000},
            })
        };
        let cards =
            "[[gpu]]\nname = \"NVIDIA A100-SXM4-80GB\"\ncpus = \"0-127\"\ntotal = \"80G\"\n";
        json!({
            "format": 1,
            "job": {"id": "7.0", "command": ["./solver"], "ranks": self.nodes * self.ranks},
            "host": format!("n{}", node + 1), "started": STARTED, "seconds": seconds,
            "finished": true,
            "node": format!("[[cpu]]\nnuma = 0\ncpus = \"0-127\"\n{}", cards.repeat(self.gpus)),
            "mps": self.ranks > self.gpus, "driver_fault": null,
            "gpus": Vec::from_iter((0..self.gpus).map(gpu)),
            "ranks": Vec::from_iter((0..self.ranks).map(rank)),
            "sampler_cpu_s": 1.0, "sampler_mib": 16.0,
        })
    }

    /// Writes each node's recording into a report's folder, after `change` has seen it.
    pub fn write(&self, folder: &Path, change: impl Fn(usize, &mut Value)) {
        std::fs::create_dir_all(folder.join("nodes")).unwrap();
        for node in 0..self.nodes {
            let mut recording = self.recording(node);
            change(node, &mut recording);
            let started = recording["started"].as_f64().unwrap() as u64;
            let name = format!("nodes/{started}-rank{}-n{}-1.json", node * self.ranks, node + 1);
            std::fs::write(folder.join(name), recording.to_string()).unwrap();
        }
    }
}
