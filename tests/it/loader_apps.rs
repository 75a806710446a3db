//! Verdicts on real PyTorch DataLoaders. The GPU is the stand-in, which says that it is 5% busy.

use serde_json::json;

use crate::support::*;

/// An environment in which `train PHASE...` runs `loader.py`.
fn env() -> Option<TestEnv> {
    let python = app("torch/bin/python")?;
    let env = TestEnv::with([0, 1].map(|index| FakeGpu { busy: 5, ..fake_gpu(index) }).into());
    env.script(
        "bin/train",
        &format!("exec {python:?} {:?} \"$@\"", repo("tests/programs/loader.py")),
    );
    Some(env.with_load().alone())
}

/// One Python goes through all the cases, since PyTorch takes seconds to load.
#[test]
#[ignore = "make test-apps"]
fn each_kind_of_loader_gets_its_own_verdict() {
    let env = require!(env(), "PyTorch from conda-forge");
    let cases = [
        ("workers=0,work=0.02", "loader-none", "set num_workers="),
        ("workers=1,work=0.02", "loader-few", "raise num_workers from 1 to "),
        ("workers=2,wait=0.1,start=forkserver", "loader-waits", "raise num_workers from 2 to 8"),
        ("workers=3,work=0.02,cpus=1", "loader-crowded", "at least 4 cores (-c 4"),
        ("workers=2,compute=0.05", "one-thread", "the DataLoader is not the limit"),
        ("workers=2,step=0.05", "small-work", "the DataLoader is not the limit"),
        ("workers=2,epoch=8", "loader-restarts", "set persistent_workers=True"),
    ];
    let phases = cases.map(|(phase, ..)| phase).join(" ");
    let mut trainer = env.command(&format!("exec train {phases}")).spawn().unwrap();
    for (number, (phase, verdict, advice)) in cases.into_iter().enumerate() {
        let ready = env.path(&format!("ready.{number}"));
        eventually("the phase has begun", 120, || ready.exists());
        let output =
            env.sh(&format!("gpurun report --pid {} --for 3s --output out", trainer.id())).ok();
        std::fs::remove_file(ready).unwrap();
        assert_eq!(env.read_json("out/report.json")["verdict"], verdict, "{phase}\n{output}");
        assert!(!output.prints(&[advice]).stdout.contains("fewer ranks"), "{phase}");
    }
    assert!(trainer.wait().unwrap().success());
}

#[test]
#[ignore = "make test-apps"]
fn the_rank_whose_spawned_workers_are_slow_is_named_in_a_whole_run() {
    let env = require!(env(), "PyTorch from conda-forge");
    env.script("rank", "[ $GPURUN_RANK = 1 ] && slow=wait=0.1,start=spawn; exec train workers=1,seconds=5,${slow:-step=0.05}");
    let output = env.sh("gpurun -n 2 --mpi none --report ./rank").ok();
    let report = env.read_json("gpurun-report/report.json");
    assert_eq!(report["verdict"], "loader-waits", "{output}");
    assert!(
        output.stderr.contains("the loader worker of rank 1 worked")
            && !output.stderr.contains("rank 0"),
        "{output}"
    );
    let loader = &report["ranks"][1]["loader"];
    assert_eq!((&loader["workers"], &loader["started"]), (&json!(1), &json!(1)));
    crate::docs::assert_described("report", &report);
}
