//! What the page leads with, and what it folds away.

use serde_json::{Value, json};

use super::made_up::MadeUpRun;
use crate::support::*;

const RUN: MadeUpRun = MadeUpRun { nodes: 20, gpus: 2, ranks: 2, steps: 4 };
/// The node that each finding is about. It is `n19`, and has ranks 36 and 37.
const ODD: usize = 18;

fn page_of(run: MadeUpRun, change: impl Fn(usize, &mut Value)) -> (Value, String) {
    let env = TestEnv::new(0);
    run.write(&env.path("out"), change);
    (env.sh("gpurun report --json out").ok().json(), env.read("out/report.html"))
}

/// The text of some HTML, with one space for each run of tags.
fn text(html: &str) -> String {
    let tags = regex_lite::Regex::new(r"(?s)\s*(<style>.*?</style>\s*|<[^>]*>\s*)+").unwrap();
    tags.replace_all(html, " ").into_owned()
}

fn proof(page: &str) -> &str {
    let rest = page.split_once(r#"<section class="card proof">"#).expect("there is a proof").1;
    rest.split_once("</section>").unwrap().0
}

/// A verdict, what brings it about on the odd node, and what its charts must say.
struct Case {
    id: &'static str,
    /// Whether all GPUs are mostly idle.
    is_idle: bool,
    change: fn(&mut Value),
    shown: &'static [&'static str],
}

fn user(owner: Value) -> Value {
    let mut user = json!({"pid": 99, "graphics": false, "seconds": 32.0, "peak_mib": 900});
    user.as_object_mut().unwrap().extend(owner.as_object().unwrap().clone());
    user
}

const CASES: [Case; 16] = [
    Case {
        id: "loader-waits",
        is_idle: true,
        change: |node| {
            node["ranks"][1]["loader"] = json!({"started": 4, "most_workers": 4, "trainers": 1,
                "workers": RUN.series(4.0), "cores": RUN.series(0.2), "starved": RUN.series(0.9)});
        },
        shown: &[
            "waiting for data",
            "Rank 37 on n19: mean 88%",
            "Running: mean 0.2",
            "All: mean 3.9",
        ],
    },
    Case {
        id: "one-thread",
        is_idle: true,
        change: |node| node["ranks"][1]["busiest"] = RUN.series(1.0),
        shown: &["Busiest thread", "Rank 37 on n19: mean 98%", "GPU 1 of n19: mean 10%"],
    },
    Case {
        id: "cpu-bound",
        is_idle: true,
        change: |node| {
            node["ranks"][1]["busiest"] = RUN.series(1.0);
            node["ranks"][1]["cores"] = RUN.series(2.0);
        },
        shown: &["Cores used", "Rank 37 on n19: mean 2 ", "CPUs allowed: 2"],
    },
    Case {
        id: "crowded",
        is_idle: true,
        change: |node| node["ranks"][1]["queued"] = RUN.series(3.0),
        shown: &["Rank 37 on n19: threads", "Waiting for a core: mean 2.9"],
    },
    Case {
        id: "io",
        is_idle: true,
        change: |node| node["ranks"][1]["blocked"] = RUN.series(0.5),
        shown: &["waiting for storage", "Rank 37 on n19: mean 49%"],
    },
    Case {
        id: "io",
        is_idle: true,
        change: |node| node["ranks"][1]["io_mbs"] = RUN.series(2000.0),
        shown: &["Reading and writing", "Rank 37 on n19: mean 2 GB/s"],
    },
    Case {
        id: "transfers",
        is_idle: true,
        change: |node| node["gpus"][1]["to_gpu_mbs"] = RUN.series(20000.0),
        shown: &["To GPU 1 of n19: mean 19.7 GB/s", "limit: 31.5 GB/s"],
    },
    Case {
        id: "mpi-wait",
        is_idle: true,
        change: |node| {
            node["ranks"][1]["busiest"] = RUN.series(1.0);
            node["ranks"][1]["whereabouts"] = json!({"mpi": 900, "cuda": 0, "libc": 0, "own": 0});
        },
        shown: &["Time inside MPI (8 of 40) Rank 37 on n19 98%"],
    },
    Case {
        id: "uneven",
        is_idle: false,
        change: |node| node["gpus"][1]["busy"] = RUN.series(20.0),
        shown: &["GPU 1 of n19: mean 20%", "(8 of 40) GPU 1 of n19 20%"],
    },
    Case {
        id: "throttled",
        is_idle: false,
        change: |node| {
            node["gpus"][1]["throttled"] = RUN.series(1.0);
            node["gpus"][1]["clock_mhz"] = RUN.series(800.0);
        },
        shown: &["GPU 1 of n19: mean 786 MHz", "Maximum: 1410 MHz", "Time throttled"],
    },
    Case {
        id: "memory-full",
        is_idle: false,
        change: |node| {
            node["gpus"][1]["peak_mib"] = json!(80896);
            node["gpus"][1]["memory_mib"] = RUN.series(80896.0);
        },
        shown: &["GPU 1 of n19: up to 79 GiB", "Capacity: 80 GiB"],
    },
    Case {
        id: "gpu-mem-low",
        is_idle: false,
        change: |node| node["ranks"][1]["gpu_mem_mib"] = json!(1024),
        shown: &["--gpu-mem 1 GiB", "Rank 37 on n19, at its peak 3.9 GiB"],
    },
    Case {
        id: "stranger",
        is_idle: false,
        change: |node| {
            let other = user(json!({"owner": "other", "user": "u1", "program": "train"}));
            node["gpus"][1]["users"].as_array_mut().unwrap().push(other);
        },
        shown: &["Time on GPU 1 of n19, by process train of u1 32.0 s"],
    },
    Case {
        id: "wrong-gpu",
        is_idle: false,
        change: |node| {
            let intruder = user(json!({"owner": "rank", "rank": 36}));
            node["gpus"][1]["users"].as_array_mut().unwrap().push(intruder);
        },
        shown: &["Time on GPU 1 of n19, by process Rank 36 32.0 s"],
    },
    Case {
        id: "rank-without-gpu",
        is_idle: false,
        change: |node| node["gpus"][1]["users"] = json!([]),
        shown: &["Rank 37 on n19 never"],
    },
    Case {
        id: "time-sliced",
        is_idle: false,
        change: |node| {
            node["ranks"][0]["gpus"] = json!([1]);
            let moved = std::mem::replace(&mut node["gpus"][0]["users"], json!([]));
            node["gpus"][1]["users"].as_array_mut().unwrap().push(moved[0].clone());
        },
        shown: &["Time on GPU 1 of n19, by process Rank 37", "Rank 36"],
    },
];

#[test]
fn each_verdict_is_proved_on_the_node_that_it_is_about() {
    for Case { id, is_idle, change, shown } in CASES {
        let (report, page) = page_of(RUN, |node, recording| {
            if is_idle {
                (0..RUN.gpus).for_each(|gpu| recording["gpus"][gpu]["busy"] = RUN.series(10.0));
            }
            if node == ODD {
                change(recording);
            }
        });
        assert_eq!(report["verdict"], id);
        let charts = text(proof(&page)).replace(" :", ":");
        assert!(shown.iter().all(|words| charts.contains(words)), "{id}: {charts}");
        assert!((1..=2).contains(&proof(&page).matches("<figure").count()), "{id}");
        assert_eq!(page.find("<h3>Node n19<"), page.find("<h3>Node "), "{id}");
    }
}

#[test]
fn the_page_leads_with_its_verdict_and_a_few_figures_in_human_units() {
    let run = MadeUpRun { nodes: 1, gpus: 1, ranks: 1, steps: 100 };
    let (_, page) = page_of(run, |_, node| node["ranks"][0]["exit"] = json!({"status": 3}));
    assert_eq!(page.matches("the program failed").count(), 1);
    let unfolded = page.split_once("<details").unwrap().0;
    assert_eq!(unfolded.matches("<figure").count(), 2);
    let words = text(unfolded);
    for expected in [
        "Job 7.0 n1 25 Dec 2026, 09:51 UTC ./solver",
        "GPU busy 93%",
        "Peak GPU memory 22.9 GiB of 80 GiB",
        "Run time 26 min 40 s",
        "Exit status 3",
        "0% 25% 50% 75% 100% 0 5 min 10 min 15 min 20 min 25 min",
        "0 GiB 20 GiB 40 GiB 60 GiB 80 GiB",
    ] {
        assert!(words.contains(expected), "{expected}: {words}");
    }
    assert!(!page.contains("<details open") && !text(&page).contains("31504"));
}

#[test]
fn the_page_of_many_nodes_shows_the_idle_gpu_and_does_not_grow() {
    let [smaller, larger] = [130, 390].map(|nodes| {
        let run = MadeUpRun { nodes, gpus: 1, ranks: 1, steps: 2 };
        let (_, page) = page_of(run, |node, recording| {
            if node == 100 {
                recording["gpus"][0]["busy"] = run.series(0.0);
            }
        });
        let map = page.split_once(r#"class="heat""#).unwrap().1.split_once("</figure>").unwrap().0;
        let idle_row = if nodes == 130 { 50 } else { 25 };
        assert!(map.contains(&format!(r#"class="h0" d="M0 {idle_row}.5h2""#)), "{map}");
        assert!(text(map).contains("n101 GPU 0"), "{map}");
        page.len()
    });
    assert!(larger < smaller * 21 / 20, "{smaller} {larger}");
}

#[test]
fn of_many_nodes_those_that_matter_are_in_the_tables_and_on_the_page() {
    let (env, run) = (TestEnv::new(0), MadeUpRun { nodes: 40, gpus: 1, ranks: 1, steps: 2 });
    run.write(&env.path("out"), |node, recording| match node {
        20 => recording["gpus"][0]["busy"] = run.series(100.0),
        30 => recording["gpus"][0]["busy"] = run.series(10.0),
        35 => recording["ranks"][0]["exit"] = json!({"signal": 11}),
        _ => {}
    });
    env.sh("gpurun report out").ok().prints(&["\n0 of n31 ", "\n30 ", "\n35 ", "and 24 more"]);
    let page = env.read("out/report.html");
    assert!(["n21", "n31", "n36"].iter().all(|host| page.contains(&format!("<h3>Node {host}<"))));
}
