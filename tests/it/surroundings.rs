//! Jobs in awkward places: without root, among other users, with odd names, and under the newest MPIs.

use gpurun::internal::sys::command::quote;

use crate::support::*;

const STARTS: [&str; 5] = [
    "gpurun -n 4 --mpi none",
    "gpurun -n 4 --mpi openmpi",
    "gpurun -n 4 --mpi mpich",
    "mpirun.openmpi -n 4 gpurun",
    "mpiexec.mpich -n 4 gpurun",
];

fn env_of_nobody() -> TestEnv {
    let env = TestEnv::new(2).with_mps();
    env.sh(&format!(
        "cp {} device; touch machine.log; chown 65534 . machine.log",
        device_program()
    ))
    .ok();
    env
}

#[test]
fn a_user_who_is_not_root_and_sees_only_their_own_processes() {
    require!(root(), "root");
    let mut env = env_of_nobody();
    // Another user's process, which hidepid hides.
    env.change(|machine| machine.gpus[0].processes = vec![(std::process::id(), 500)]);
    for hidepid in [0, 2] {
        for start in STARTS {
            let job = format!(
                "mount -t proc -o hidepid={hidepid} proc /proc; {AS_NOBODY} {start} --mps --report ./device"
            );
            let output = env.sh(&format!("unshare -m sh -ec {}", quote(job))).ok();
            assert_eq!(
                (output.tally(1), output.column(3)),
                (vec![2, 2], vec!["1"; 4]),
                "{start}: {output}"
            );
            assert_eq!(
                env.read_json("gpurun-report/report.json")["complete"],
                true,
                "{start}: {output}"
            );
            assert_eq!(env.running(), []);
        }
    }
}

#[test]
fn under_hidepid_a_launcher_of_roots_is_known_by_its_variables() {
    require!(root(), "root");
    let cluster = Cluster::up(TestEnv::new(2), "");
    cluster.env.sh(&format!("cp {} device", device_program())).ok();
    let rank = format!(
        "unshare -m sh -c 'mount -t proc -o hidepid=2 proc /proc; GPURUN_STATE_DIR=/dev/shm/state; mount -t tmpfs none /dev/shm; exec {AS_NOBODY} gpurun ./device'"
    );
    assert_eq!(cluster.sh(&format!("srun -N 1 -n 4 --gres=gpu:2 {rank}")).ok().tally(1), [2, 2]);
}

#[test]
fn ranks_in_pid_namespaces_of_their_own_run_without_a_report_and_refuse_mps() {
    require!(root(), "root");
    let (env, start) =
        (TestEnv::new(2).with_mps(), "mpiexec.mpich -n 2 unshare -fp --mount-proc gpurun");
    let output = env
        .sh(&format!("{start} --report {SHOW}"))
        .ok()
        .says(&["PID namespaces", "without a report"]);
    assert_eq!(output.column(1), ["0", "1"]);
    env.sh(&format!("{start} --mps echo")).refuses(125, &["PID namespaces"]);
}

#[test]
fn another_user_can_neither_join_a_rendezvous_nor_keep_it_from_happening() {
    require!(root(), "root");
    let env = TestEnv::new(2);
    env.install("intruder.py", "intruder.py");
    env.install("rendezvous-with-intruder.sh", "jobs");
    let output = env.sh(&format!("AS_OTHER_USER='{AS_NOBODY}' timeout 50 ./jobs {SHOW}")).silent();
    assert_eq!(output.column(1), ["0", "0", "1", "1"]);
}

/// Arguments that a careless launcher or shell would split, expand or take for its own.
const ODD: &str = r#"'' 'a b' "it's" '"' $'x\ny' $'\xff' % '$HOME' '*'"#;
/// What an mpirun of the user's would take for its own too.
const OPTIONS: &str = ": --mca a b -np 3";

/// A folder with an odd name, which is the working folder and holds gpurun and the program.
fn odd_place(env: &TestEnv) -> &'static str {
    env.script("show", r#"echo $(printf '%s|' "$@" "$ODD" "$PWD" | od -An -tx1)"#);
    env.sh(r#"dir=$'a "b\'\n\xff'; mkdir "$dir"; cp bin/gpurun "$dir"; cp show "$dir/$dir"; echo 'gpu-mem = "1G"' >"$dir/$dir.toml""#).ok();
    r#"dir=$'a "b\'\n\xff'; cd "$dir"; PATH=$PWD:$PATH; export ODD=$'"\n\xfe';"#
}

#[track_caller]
fn carries_odd_words(enter: &str, start: &str, run: impl Fn(&str) -> Output) {
    let words =
        format!(r#""./$dir" {ODD} {}"#, if start.starts_with("gpurun") { OPTIONS } else { "" });
    let expected = run(&format!("{enter} {words}")).ok().stdout;
    let job = format!(
        r#"{enter} rm -rf "$dir.out"; {start} -q --config "$dir.toml" --report="$dir.out" {words} && test -s "$dir.out/report.html""#
    );
    assert_eq!(run(&job).silent().stdout, expected.repeat(4), "{start}");
}

#[test]
fn odd_arguments_and_paths_survive_every_launcher() {
    let env = TestEnv::new(2);
    let enter = odd_place(&env);
    STARTS.iter().for_each(|start| carries_odd_words(enter, start, |script| env.sh(script)));
    require!(root(), "root");
    let cluster = Cluster::up(env, "");
    let in_job = |script: &str| {
        cluster.sh(&format!("salloc -Q -N 2 -n 4 --gres=gpu:2 bash -c {}", quote(script)))
    };
    ["gpurun -n 4", "srun gpurun"].iter().for_each(|start| carries_odd_words(enter, start, in_job));
}

#[test]
fn open_mpi_5_and_mpich_5() {
    let env = TestEnv::new(2);
    let enter = odd_place(&env);
    for (name, family, compiler, other) in [
        ("openmpi5", "openmpi", "OMPI_CC=cc", "mpiexec.mpich"),
        ("mpich5", "mpich", "MPICH_CC=cc", "mpirun.openmpi"),
    ] {
        let bin = require!(
            tool(&format!("{name}/bin")),
            "Open MPI 5 and MPICH 5, which make test installs with micromamba"
        );
        let source = repo("tests/programs/world.c");
        env.sh(&format!("{compiler} {bin:?}/mpicc {source:?} -Wl,-rpath,{bin:?}/../lib -o {name}"))
            .ok();
        let with_module = format!(
            "export PATH={bin:?}:$PATH PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe PRTE_MCA_odls_base_cutoff=1000;"
        );
        // Without its module loaded, the program's own mpirun is still the one that is found.
        for start in [
            "gpurun -n 4".into(),
            format!("{with_module} gpurun --ntasks-per-node 4"),
            format!("{with_module} mpiexec -n 4 gpurun"),
        ] {
            let output = env.sh(&format!("{start} ./{name}")).ok();
            assert_eq!(
                (output.column(2), output.tally(3)),
                (vec!["4"; 4], vec![2, 2]),
                "{start} {name}"
            );
        }
        env.sh(&format!("{other} -n 2 gpurun ./{name}")).exits(125).says(&["gpurun -n"]);
        let faulty =
            format!("{with_module} timeout 60 mpiexec -n 2 ./{name} : -n 1 gpurun ./absent");
        env.sh(&faulty).exits(127).says(&["./absent"]);
        for start in [&format!("gpurun -n 4 --mpi {family}"), "mpiexec -n 4 gpurun"] {
            carries_odd_words(&format!("{with_module} {enter}"), start, |script| env.sh(script));
        }
    }
}

#[test]
fn a_program_behind_a_closed_folder_is_not_called_missing() {
    require!(root(), "root");
    let env = TestEnv::new(1);
    env.sh("install -d -m 700 closed; cp /bin/true closed; ln -s closed/true link").ok();
    env.sh(&format!("{AS_NOBODY} gpurun ./link")).refuses(126, &["./link: permission denied"]);
}
