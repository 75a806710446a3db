//! What was written against a release keeps working, and what it stored keeps opening.
//!
//! `tests/fixtures/releases` has a folder for each release, named after its commit. To add one, set
//! `STORE_RELEASE` to that commit and run the test `a_release_is_stored`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gpurun::internal::sys::{file_name, list_dir};
use serde_json::Value;

use crate::install::{in_checkout, prefix};
use crate::support::*;

fn releases() -> Vec<PathBuf> {
    let folders = list_dir(repo("tests/fixtures/releases"));
    assert!(!folders.is_empty());
    folders
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The commit of a release, if the checkout has it.
fn commit_of(release: &Path) -> Option<String> {
    let commit = file_name(release);
    let known = in_checkout(&format!("git cat-file -t {commit} || true"));
    (known.stdout == "commit\n").then_some(commit)
}

/// Builds a release from the project's history. Returns the folder with its command and library.
fn build(commit: &str) -> PathBuf {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    // The test of `cargo install` compiles the same dependencies there.
    let (target, built) = (scratch.join("git-install"), scratch.join(format!("release-{commit}")));
    in_checkout(&format!("tests/programs/build-release.sh {commit} {built:?} {target:?}"));
    built
}

fn record_interface(env: &TestEnv) {
    env.sh(&format!("{:?} now", repo("tests/programs/record-interface.sh"))).ok();
}

#[test]
#[ignore = "it writes fixtures"]
fn a_release_is_stored() {
    let commit = std::env::var("STORE_RELEASE").expect("STORE_RELEASE names the commit");
    let (env, built) = (TestEnv::reference().with_load(), build(&commit));
    env.sh(&format!("rm bin/gpurun; cp {built:?}/gpurun bin")).ok();
    record_interface(&env);
    let folder = repo("tests/fixtures/releases").join(commit);
    let api = built.join("source/src/api");
    env.sh(&format!("mkdir -p {folder:?}; cp -r now/. {api:?}/gpurun.{{h,f90}} {folder:?}")).ok();
}

/// The path and type of each value in a document. A `null` has only its path.
fn fields(value: &Value, path: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::from([path.to_owned()]);
    match value {
        Value::Object(map) => found
            .extend(map.iter().flat_map(|(key, inner)| fields(inner, &format!("{path}.{key}")))),
        Value::Array(items) => {
            found.extend(items.iter().flat_map(|item| fields(item, &format!("{path}[]"))))
        }
        Value::String(_) => _ = found.insert(format!("{path}: string")),
        Value::Number(_) => _ = found.insert(format!("{path}: number")),
        Value::Bool(_) => _ = found.insert(format!("{path}: bool")),
        Value::Null => {}
    }
    found
}

/// Whether `new` holds everything in `old`, with the same values.
fn holds(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| holds(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn options_variables_statuses_and_json_fields_stay() {
    let env = TestEnv::reference().with_load();
    record_interface(&env);
    for release in releases() {
        for list in ["options", "variables", "statuses"] {
            let (old, new) = (
                std::fs::read_to_string(release.join(list)).unwrap(),
                env.read(&format!("now/{list}")),
            );
            let lost: Vec<&str> =
                old.lines().filter(|line| !new.lines().any(|l| l == *line)).collect();
            assert!(old.lines().count() > 5 && lost.is_empty(), "{release:?} had {lost:?}");
        }
        for document in list_dir(release.join("json")) {
            let new = fields(&env.read_json(&format!("now/json/{}", file_name(&document))), "");
            // Whether a figure could be measured in one short run varies, so null is no loss there.
            let is_measured = file_name(&document) == "report.json";
            let mut lost = fields(&read_json(&document), "");
            lost.retain(|field| !(new.contains(field) || is_measured && field.contains(": ")));
            assert!(lost.is_empty(), "{document:?} had {lost:?}");
        }
    }
}

#[test]
fn a_recording_that_has_the_name_of_a_report_is_read_and_kept() {
    for release in releases() {
        let env = TestEnv::new(0);
        env.sh(&format!("cp -r {release:?} old; mkdir sent")).ok();
        env.sh("cp old/report/nodes/*.json sent/report.json").ok();
        for path in ["sent", "sent/report.json"] {
            let output = env.sh(&format!("gpurun report --json {path}")).ok();
            assert_eq!(output.json()["job"], env.read_json("old/json/report.json")["job"]);
            assert!(output.stderr.contains("sent/report.json is a recording"), "{output}");
            env.sh("cmp old/report/nodes/*.json sent/report.json && rm sent/report.html").ok();
        }
    }
}

#[test]
fn stored_files_open_whole() {
    for release in releases() {
        let env = TestEnv::reference().with_mps();
        env.sh(&format!("cp -r {release:?} old")).ok();
        let topo = env.sh("gpurun topo --json --topology old/node.toml").silent().json();
        assert!(holds(&topo, &env.read_json("old/json/topo.json")), "{topo:#}");

        let (report, old) = (
            env.sh("gpurun report -q --json old/report").silent().json(),
            env.read_json("old/json/report.json"),
        );
        for part in
            ["job", "started", "seconds", "complete", "utilization_percent", "gpus", "ranks"]
        {
            assert!(holds(&report[part], &old[part]), "{part}: {report:#}");
        }

        env.sh("gpurun --config old/best.toml printenv A").silent().prints(&["1\n"]);
        let configured =
            env.sh("gpurun --config old/config.toml sh -c 'echo $A $GPURUN_GPU $GPURUN_DEVICE'");
        assert_eq!(configured.ok().lines(), ["x 1 0", "x 1 0"]);

        env.install("status-with-claim.sh", "status-with-claim");
        let status = env.sh("./status-with-claim old/claims/claim.json");
        assert_eq!(status.silent().json()["gpus"][1]["claims"][0]["need_mib"], 10240);
    }
}

#[test]
fn programs_built_against_a_release_run_with_this_library() {
    for release in releases() {
        let env = TestEnv::reference();
        let link = format!("-L{0:?} -Wl,-rpath,{0:?} -lgpurun", prefix().join("lib"));
        let [c, fortran] = ["api.c", "api.f90"].map(|name| repo("tests/programs").join(name));
        env.sh(&format!("cc -Wall -Werror -I{release:?} {c:?} {link} -pthread -ldl -o api")).ok();
        let output = env.sh("mpiexec.mpich -n 2 ./api 0,1 1G").ok();
        assert_eq!(output.column(1), bare_uuids(&[0, 1]));
        env.sh(&format!("gfortran {release:?}/gpurun.f90 {fortran:?} {link} && ./a.out"))
            .ok()
            .prints(&[&format!("0 11264 2 {}", uuid(1))]);
    }
}

#[test]
fn a_command_and_a_library_of_different_releases_work_together() {
    for release in releases() {
        let commit = require!(commit_of(&release), "the project's git history");
        let (old, new) = (build(&commit), prefix());
        let old = (old.join("gpurun"), old.join("libgpurun.so.1"));
        let new = (new.join("bin/gpurun"), new.join("lib/libgpurun.so.1"));
        for (command, library) in [(&old.0, &new.1), (&new.0, &old.1)] {
            work_together(&release, command, library);
        }
    }
}

#[test]
fn a_release_and_this_version_share_a_claims_folder() {
    for release in releases() {
        let commit = require!(commit_of(&release), "the project's git history");
        let env = TestEnv::new(2);
        env.sh(&format!("cp {:?} bin/released", build(&commit).join("gpurun"))).ok();
        let mut jobs = Jobs::new(&env);
        let start_released = |jobs: &mut Jobs, name: &str, options: &str| {
            jobs.submit_command(name, &format!("released {options} job {name}"))
        };

        assert_eq!(jobs.run("new", "-c 1 --exclusive-gpu --gpu-mem 60G"), "0");
        start_released(&mut jobs, "old", "-c 1 --gpu-mem 60G");
        assert_eq!(jobs.await_start("old"), "1");
        let note = jobs.queue("new-waiter", "-c 1 --gpu-mem 60G --gpu-ids 1");
        assert!(note.contains(&format!("waiting for pid {} ", jobs.pid("old"))), "{note}");
        start_released(&mut jobs, "old-waiter", "-c 1 --gpu-mem 60G --gpu-ids 0 --wait-for-gpu");
        jobs.await_note("old-waiter");
        for command in ["released", "gpurun"] {
            env.sh(&format!("{command} status")).silent().prints(&["sleep"]);
        }

        jobs.kill("old");
        assert_eq!(jobs.await_start("new-waiter"), "1");
        jobs.kill("new");
        assert_eq!(jobs.await_start("old-waiter"), "0");
        for name in jobs.order() {
            assert!(!jobs.said(&name).contains("claims folder"), "{name}: {}", jobs.said(&name));
        }
    }
}

fn work_together(release: &Path, command: &Path, library: &Path) {
    let env = TestEnv::with(vec![
        FakeGpu { free_mib: 11264, ..fake_gpu(0) },
        FakeGpu { name: "Faster".into(), speed: 9, ..fake_gpu(1) },
    ]);
    env.sh(&format!(
        "rm bin/gpurun; cp {command:?} bin; cp {library:?} lib
        cc -I{release:?} {:?} lib/libgpurun.so.1 -pthread -ldl -o api",
        repo("tests/programs/api.c")
    ))
    .ok();
    let case = format!("{command:?} with {library:?}");

    // GPURUN_PLACED: the library makes no second plan.
    let placed = env.sh("GOMP_CPU_AFFINITY=0-1 gpurun -q -n 2 --mpi none --expose all ./api").ok();
    assert_eq!(placed.column(1), bare_uuids(&[0, 1]), "{case}");
    assert_eq!(env.logged("nvmlInit"), 1, "{case}");

    // The helper: only CUDA knows that it numbers the faster GPU first.
    assert_eq!(env.sh("./api 1").ok().column(2), ["0"], "{case}");

    // The rendezvous, with either side as the leader.
    for delays in [["0", "0.5"], ["0.5", "0"]] {
        env.script("first", &format!("sleep {}; exec gpurun ./api", delays[0]));
        env.script("second", &format!("sleep {}; exec ./api", delays[1]));
        let met = env.sh("mpiexec.mpich -n 1 ./first : -n 1 ./second").silent();
        assert_eq!(met.column(1), bare_uuids(&[0, 1]), "{case}");
    }
}
