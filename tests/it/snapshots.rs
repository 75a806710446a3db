//! The tables, JSON documents and messages, word for word, in `tests/it/snapshots`.
//!
//! The input is saved nodes, stored recordings and the stand-in driver, so no figure comes from a
//! GPU. What differs between machines or runs is masked as `[...]`. After a change that is meant, run
//! these tests with `INSTA_UPDATE=always` and read the diff. A JSON field may be added, but not changed.

use gpurun::internal::Mib;
use gpurun::internal::node::{GpuIndex, file};
use gpurun::internal::plan::{GpusPerRank, MAX_RANKS};
use gpurun::internal::sys::{file_name, list_dir};
use regex_lite::Regex;

use crate::planner::PlannerJob;
use crate::support::*;

const MASK: &str = "[...]";

#[track_caller]
fn snapshot(name: &str, text: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, text));
}

fn replace(text: &str, pattern: &str, with: &str) -> String {
    Regex::new(pattern).unwrap().replace_all(text, with).into_owned()
}

/// JSON with the strings and numbers of some fields masked. A `null` stays.
fn mask_fields(json: &str, fields: &[&str]) -> String {
    let pattern =
        format!(r#"("(?:{})": ?)(?:"(?:[^"\\]|\\.)*"|[0-9][0-9.e+-]*)"#, fields.join("|"));
    replace(json, &pattern, &format!("${{1}}{MASK}"))
}

/// A table with some columns masked. Their widths vary too, so bars stand between the cells.
fn mask_columns(table: &str, masked: &[&str]) -> String {
    let gap = Regex::new(" {2,}").unwrap();
    let mut rows = table.lines().map(|row| gap.split(row).collect::<Vec<_>>());
    let titles = rows.next().unwrap();
    let mut text = titles.join(" | ") + "\n";
    for mut row in rows {
        for (cell, title) in row.iter_mut().zip(&titles) {
            if masked.contains(title) {
                *cell = MASK;
            }
        }
        text += &(row.join(" | ") + "\n");
    }
    text
}

/// An environment with the saved nodes `node.toml`, `table.txt` and `hwloc.xml`.
fn with_saved_nodes() -> TestEnv {
    let env = TestEnv::new(0);
    env.write("table.txt", include_str!("../fixtures/two-sockets.txt"));
    env.write("hwloc.xml", include_str!("../fixtures/mixed-vendors.xml"));
    env
}

#[test]
fn topo() {
    let env = with_saved_nodes();
    let topo = |options| env.sh(&format!("gpurun topo {options}")).ok().stdout;
    snapshot("topo-of-table", &topo("--topology table.txt"));
    snapshot("topo-of-hwloc", &topo("--topology hwloc.xml"));
    snapshot("topo-json", &topo("--topology hwloc.xml --json"));
}

#[test]
fn plans() {
    let env = with_saved_nodes();
    let plan = |options| env.sh(&format!("gpurun plan {options}")).ok().stdout;
    snapshot("plan-of-one-rank", &plan("--topology node.toml -n 1"));
    snapshot("plan-of-many-ranks", &plan("--topology node.toml -n 40"));
    snapshot("plan-with-nics", &plan("--topology table.txt -n 3"));
    snapshot("plan-json", &plan("--topology table.txt -n 2 --json"));
}

#[test]
fn a_picture() {
    let env = TestEnv::new(0);
    env.write("small.toml", "gpu = [{ name = 'A <&> B', cpus = '0-1', free = '8G' }]");
    snapshot("plan-svg", &env.sh("gpurun plan --topology small.toml -n 1 --svg -").ok().stdout);
}

#[test]
fn the_placement_under_verbose() {
    let env = TestEnv::new(0);
    let placement = |options| env.sh(&format!("gpurun --topology node.toml {options} true")).ok();
    snapshot("verbose", &placement("-v").stderr);
    snapshot("verbose-json", &placement("-v --json").stderr);
}

#[test]
fn dry_runs() {
    let env = TestEnv::new(0);
    let dry_run = |options| {
        let output = env.sh(&format!("gpurun --dry-run --topology node.toml {options} true")).ok();
        let text = replace(&output.stdout, r#"/[^" ]*/gpurun-test-\w+"#, MASK);
        let text = replace(&text, "(GPURUN_PLACED=)'[^']*'", "${1}[...]");
        mask_fields(&text, &["GPURUN_PLACED"])
    };
    snapshot("dry-run-of-launch", &dry_run("-n 2 --mpi none"));
    snapshot("dry-run-of-launch-json", &dry_run("-n 2 --mpi none --json"));
    snapshot("dry-run-of-rank", &dry_run(""));
    snapshot("dry-run-of-rank-json", &dry_run("--json"));
}

#[test]
fn show_config() {
    let env = TestEnv::new(0);
    env.write(
        "site.toml",
        "shim = false\n[partition.gpu]\ndriver-timeout = '5m'\n[node.'none[1-4]']",
    );
    let variables = "GPURUN_CONFIG=site.toml XDG_CONFIG_HOME=mine SLURM_JOB_PARTITION=gpu";
    // The options of status, so that a new option of a run changes nothing here.
    let show =
        |options| env.sh(&format!("{variables} gpurun status --show-config {options}")).silent();
    snapshot("show-config", &replace(&show("-v").stdout, "^Node [^,]*", "Node [...]"));
    snapshot("show-config-json", &mask_fields(&show("--json").stdout, &["node"]));
}

#[test]
fn status() {
    // No process can have this id, so its user and program are unknown everywhere.
    let processes = vec![(5_000_000, 9216)];
    let used = FakeGpu { free_mib: 72704, busy: 35, processes, ..fake_gpu(0) };
    let env = TestEnv::with(vec![used, fake_gpu(1)]);
    let status = |options| env.sh(&format!("gpurun --gpu-mem 2G gpurun status {options}")).ok();
    let text = status("").stdout;
    let (gpus, users) = text.split_once("\n\n").unwrap();
    snapshot("status", &format!("{gpus}\n\n{}", mask_columns(users, &["PID", "User", "Age"])));
    snapshot(
        "status-json",
        &mask_fields(&status("--json").stdout, &["node", "pid", "uid", "user", "age_seconds"]),
    );
}

#[test]
fn check() {
    let env = TestEnv::with(vec![fake_gpu(0), FakeGpu { miscomputes: true, ..fake_gpu(1) }]);
    let table = env.sh("gpurun check -n 4 --mpi none").exits(1).stdout;
    snapshot(
        "check",
        &mask_columns(&table, &["Host", "CPUs", "Kernel time", "To GPU", "From GPU"]),
    );
    let json = env.sh("gpurun check --gpu-ids 0 --json").ok().stdout;
    let varying = ["host", "cpus", "kernel_ms", "to_device_gbs", "to_host_gbs"];
    snapshot("check-json", &mask_fields(&json, &varying));
}

/// The findings depend on what is installed, so this shows the form of one.
#[test]
fn doctor() {
    let env = TestEnv::with(vec![FakeGpu { mode: 2, ..fake_gpu(0) }]);
    let text = env.sh("gpurun doctor -q").exits(1).stdout;
    snapshot("doctor", &replace(&text, r"(?m)^( *\w+: +).*$", "${1}[...]"));
    let json = mask_fields(&env.sh("gpurun doctor --json").stdout, &["host", "title", "cure"]);
    let (up_to_first_finding, _) = json.split_once("\n    },").unwrap();
    snapshot("doctor-json", &replace(up_to_first_finding, r#"(?m)^( {8})".*""#, "${1}[...]"));
}

#[test]
fn shim() {
    snapshot("shim-json", &TestEnv::new(1).sh("gpurun shim --json").ok().stdout);
}

#[test]
fn report() {
    let env = TestEnv::new(0);
    env.sh(&format!("cp -r {:?} out", repo("tests/fixtures/report-format-1"))).ok();
    snapshot("report", &env.sh("gpurun report out").ok().stdout);
    snapshot("report-json", &env.sh("gpurun report out --json").ok().stdout);
}

#[test]
fn the_reports_messages() {
    let env = TestEnv::new(0);
    env.sh(&format!("cp -r {:?} verdicts", repo("tests/fixtures/verdicts"))).ok();
    let mut folders = list_dir(env.path("verdicts"));
    folders.retain(|folder| folder.is_dir());
    folders.sort();
    let mut text = String::new();
    for folder in folders {
        let printed = env.sh(&format!("gpurun report {folder:?}")).ok().stdout;
        let (_tables, findings) = printed.rsplit_once("\n\n").unwrap();
        text += &format!("# {}\n{findings}\n", file_name(&folder));
    }
    snapshot("report-messages", &text);
}

#[test]
fn farm() {
    let env = TestEnv::new(1);
    env.write("tasks", "true\necho no such data; exit 3\n");
    let farm = |options| env.sh(&format!("gpurun farm --resume {options} tasks"));
    let output = farm("").exits(1);
    snapshot("farm", &replace(&(output.stderr + &output.stdout), "took .*", "took [...]"));
    let json = farm("--json").exits(1);
    crate::docs::assert_described("farm", &json.json());
    snapshot("farm-json", &mask_fields(&json.stdout, &["seconds"]));
    let json = farm("--json --dry-run").ok();
    crate::docs::assert_described("dry-run-of-a-farm", &json.json());
    snapshot("farm-dry-run-json", &json.stdout);
}

#[test]
fn tune() {
    let env = TestEnv::new(1);
    env.install("solver-with-fixed-costs.sh", "solver");
    let tune = |options| {
        env.sh(&format!("gpurun tune --minimize 'cost (.*)' {options} ./solver")).ok().stdout
    };
    // A run may end before the sampler has seen its GPU.
    let text = tune("--vary BATCH=16,32,64,128 --with-cpu --repeats 2 --warmup 0");
    let (table, conclusion) = text.split_once("\n\n").unwrap();
    snapshot(
        "tune",
        &format!("{}\n{conclusion}", mask_columns(table, &["GPU busy", "Peak memory"])),
    );
    let json = tune("--vary BATCH=32,128 --repeats 1 --warmup 0 --json");
    let json =
        replace(&json, r#"("(?:utilization_percent|verdict|peak_\w+)": )[^,]*"#, "${1}[...]");
    snapshot("tune-json", &mask_fields(&json, &["seconds", "host"]));
    snapshot("tune-dry-run", &tune("--vary BATCH=16,32 --with-cpu --dry-run"));
}

/// All that the planner says of some ranks on a node, under a title.
fn planner_says(
    title: &str,
    node: &str,
    ranks: usize,
    change: impl FnOnce(&mut PlannerJob),
) -> String {
    let node = file::parse(node).unwrap();
    let mut case = PlannerJob::anywhere(&node, ranks);
    change(&mut case);
    let mut text = format!("# {title}\n");
    match case.plan(&node) {
        Ok(plan) => {
            let verdicts = plan.verdicts.iter().enumerate();
            text.extend(verdicts.map(|(gpu, verdict)| format!("GPU {gpu}: {verdict}\n")));
            text.extend(plan.concerns.iter().map(|concern| format!("warning: {concern}\n")));
        }
        Err(error) => text += &format!("error: {error}\n"),
    }
    text + "\n"
}

const REFERENCE: &str = include_str!("../../examples/reference-node.toml");
const THREE_EQUAL: &str = "gpu = [{ free = '4G' }, { free = '4G' }, { free = '4G' }]";
const NEARLY_FULL: &str = "gpu = [{ free = '1G', total = '80G' }]";

#[test]
fn the_planners_errors() {
    let exclusive = "gpu = [{ mode = 'exclusive' }]";
    let prohibited = "gpu = [{ mode = 'prohibited' }, { mode = 'prohibited' }, {}]";
    let errors = [
        planner_says("too many ranks", THREE_EQUAL, MAX_RANKS + 1, |_| {}),
        planner_says("no usable GPU", prohibited, 1, |case| _ = case.ranks[0].gpus.pop()),
        planner_says("too few GPUs", REFERENCE, 1, |case| {
            case.each(|rank| rank.gpus = GpusPerRank::Exactly(3));
        }),
        planner_says("no room for one rank", THREE_EQUAL, 1, |case| {
            case.each(|rank| rank.gpu_mem = Some(Mib(5120)));
        }),
        planner_says("no room for all ranks", REFERENCE, 8, |case| {
            case.each(|rank| rank.gpu_mem = Some(Mib(5120)));
        }),
        planner_says("an exclusive GPU", exclusive, 2, |_| {}),
    ];
    snapshot("planner-errors", &errors.concat());
}

#[test]
fn the_planners_warnings_about_gpus() {
    let fall_back = |case: &mut PlannerJob| {
        case.policy.cpu_fallback = true;
        case.each(|rank| rank.gpu_mem = Some(Mib(5120)));
    };
    let one_nearly_full = "gpu = [{ free = '1G', total = '80G' }, { free = '40G' }]";
    let warnings = [
        planner_says("one rank on the CPU", NEARLY_FULL, 1, fall_back),
        planner_says("ranks on the CPU", NEARLY_FULL, 3, fall_back),
        planner_says("one rank on a nearly full GPU", NEARLY_FULL, 1, |_| {}),
        planner_says("ranks on a nearly full GPU", NEARLY_FULL, 3, |_| {}),
        planner_says("a nearly full GPU is passed over", one_nearly_full, 2, |_| {}),
        planner_says("a GPU is out of reach", "gpu = [{ mode = 'prohibited' }, {}]", 2, |_| {}),
        planner_says("masks force uneven loads", REFERENCE, 4, |case| {
            case.ranks[..3].iter_mut().for_each(|rank| rank.gpus = vec![GpuIndex(0)]);
        }),
        planner_says("the launcher bound the rank next to a full GPU", REFERENCE, 1, |case| {
            case.pin(&["0"])
        }),
        planner_says(
            "the freest GPU is busy",
            "gpu = [{ free = '60G', busy = 95 }, { free = '40G' }]",
            1,
            |_| {},
        ),
        planner_says("a display card", "gpu = [{ total = '2G' }, { total = '16G' }]", 1, |_| {}),
        planner_says("idle GPUs", THREE_EQUAL, 1, |case| case.policy.allocated = true),
        planner_says("an idle GPU, and ranks elsewhere", THREE_EQUAL, 2, |case| {
            (case.policy.allocated, case.policy.ranks_elsewhere) = (true, 4);
        }),
    ];
    snapshot("planner-warnings-about-gpus", &warnings.concat());
}

#[test]
fn the_planners_warnings_about_cores() {
    let warnings = [
        planner_says("the only rank is far", REFERENCE, 1, |case| {
            case.pin(&["0-19"]);
            case.policy.has_launcher = false;
            case.policy.only = Some(vec![GpuIndex(1)]);
        }),
        planner_says("ranks are far", REFERENCE, 22, |case| {
            case.policy.only = Some(vec![GpuIndex(1)]);
        }),
        planner_says("the launcher bound a rank far away", REFERENCE, 2, |case| {
            case.pin(&["0", "1"]);
        }),
        planner_says("ranks share cores", "gpu = [{ cpus = '0' }]", 2, |_| {}),
        planner_says("a rank is wider than its GPU's NUMA node", REFERENCE, 1, |case| {
            case.each(|rank| rank.cores = Some(24));
        }),
        planner_says("many cores are idle", REFERENCE, 22, |_| {}),
        planner_says("another job has most cores", REFERENCE, 2, |case| {
            case.neighbours.cpus = vec!["0-15,20-35".parse().unwrap()];
        }),
        planner_says("another job has all cores", REFERENCE, 2, |case| {
            case.each(|rank| rank.cores = Some(4));
            case.neighbours.cpus = vec!["0-39".parse().unwrap()];
        }),
        planner_says("too few cores", "gpu = [{ cpus = '0-3' }]", 1, |case| {
            case.each(|rank| rank.cores = Some(8));
        }),
        planner_says("too many threads", "gpu = [{ cpus = '0-3' }]", 1, |case| {
            case.each(|rank| rank.threads = Some(8));
        }),
    ];
    snapshot("planner-warnings-about-cores", &warnings.concat());
}
