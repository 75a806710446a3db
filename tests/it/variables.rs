//! The variables that gpurun sets for programs give way to the user and to the program's options.

use crate::support::*;

/// The value of one variable in the program, or "unset".
fn value(env: &TestEnv, name: &str, command: &str) -> String {
    let output = env.sh(command).ok();
    let found = output.stdout.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    found.unwrap_or("unset").to_owned()
}

/// The reference node, with programs of these names that only print their environment.
fn env_with_programs() -> TestEnv {
    let env = TestEnv::reference();
    for name in ["gmx", "gmx_mpi", "lmp", "solver"] {
        env.script(&format!("bin/{name}"), "env");
    }
    env
}

#[test]
fn a_device_variable_is_set_unless_the_mask_or_the_programs_options_say_it() {
    let env = env_with_programs();
    env.script("run.sh", "gmx mdrun \\\n  -nb cpu");
    for (name, command, expected) in [
        ("GMX_GPU_ID", "gpurun gmx mdrun", "unset"),
        ("GMX_GPU_ID", "GMX_GPU_ID=1 gpurun gmx mdrun", "unset"),
        ("GMX_GPU_ID", "gpurun --gpus-per-rank 2 gmx mdrun", "unset"),
        ("GMX_GPU_ID", "gpurun --expose first gmx mdrun", "0"),
        ("GMX_GPU_ID", "gpurun --expose all gmx mdrun -nb gpu", "1"),
        ("GMX_GPU_ID", "gpurun --expose all gmx mdrun -gpu_id {gpurun:device}", "unset"),
        ("GMX_GPU_ID", "gpurun --expose all time gmx mdrun -gputasks 00", "unset"),
        ("GMX_GPU_ID", "gpurun --expose all ./run.sh", "unset"),
        ("GMX_GPU_ID", "S=./run.sh gpurun -n 1 --expose all sh -c 'gpurun $S'", "unset"),
        ("KOKKOS_DEVICE_ID", "gpurun solver", "0"),
        ("KOKKOS_DEVICE_ID", "gpurun solver --kokkos-device-id=0", "unset"),
    ] {
        assert_eq!(value(&env, name, command), expected, "{command}");
    }
}

#[test]
fn a_program_that_names_other_gpus_can_see_them() {
    let env = env_with_programs();
    for command in ["gmx mdrun -gpu_id 1", "gmx mdrun -gputasks 01", "lmp -k on g 2 -sf kk"] {
        let output = env.sh(&format!("gpurun {command}")).ok().says(&["chooses its GPUs"]);
        output.prints(&["CUDA_VISIBLE_DEVICES=0,1\n"]);
    }
    for command in ["gmx mdrun -gpu_id 0", "lmp -k on g 1", "--expose own gmx mdrun -gpu_id 1"] {
        env.sh(&format!("gpurun {command}")).silent().prints(&["CUDA_VISIBLE_DEVICES=1\n"]);
    }
}

#[test]
fn a_gcc_build_without_offload_runs_on_any_device_number() {
    let mut env = TestEnv::new(4);
    env.change(|machine| machine.gpus[..3].iter_mut().for_each(|gpu| gpu.free_mib = 20000));
    for (flag, variable) in [("-fopenmp", "OMP_DEFAULT_DEVICE"), ("-fopenacc", "ACC_DEVICE_NUM")] {
        let program = compiled("offload.c", &format!("offload{flag}"), &["cc", "-Wall", flag]);
        assert_ne!(env.sh(&format!("{variable}=3 {program}")).status, 0);
        for command in [program.clone(), format!("sh -c 'cd /; {program}'")] {
            env.sh(&format!("gpurun --expose all {command}")).silent();
        }
        assert_eq!(value(&env, variable, "gpurun --expose all env"), "3");
        let source = repo("tests/programs/offload.c");
        env.sh(&format!("cc {flag} -shared -fPIC {source:?} -o lib/libmain.so && cc -Llib -lmain"))
            .ok();
        env.sh("gpurun --expose all ./a.out").silent();
    }
}

#[test]
fn the_thread_count_is_the_users_or_the_programs_before_it_is_gpuruns() {
    let env = env_with_programs();
    for (before, options, expected) in [
        ("", "solver", "20"),
        ("", "gmx_mpi mdrun", "20"),
        ("", "gmx_mpi mdrun -ntomp 4", "unset"),
        ("", "gmx mdrun", "unset"),
        ("", "--omp-threads 3 gmx mdrun", "3"),
        ("", "--omp-threads 3 gmx mdrun -ntomp 2", "unset"),
        ("", "sh -c 'gmx_mpi mdrun -ntomp $OMP_NUM_THREADS'", "20"),
        ("", "--omp-threads keep solver", "unset"),
        ("OMP_NUM_THREADS=5", "solver", "5"),
        ("OMP_NUM_THREADS=5", "gmx mdrun -ntomp 5", "5"),
        ("OMP_NUM_THREADS=5", "--omp-threads keep solver", "5"),
        ("OMP_NUM_THREADS=5", "--omp-threads 3 solver", "3"),
        ("", "--set OMP_NUM_THREADS=7 --omp-threads 3 solver", "7"),
        ("gpurun --topology node.toml", "gmx_mpi mdrun -ntomp 4", "unset"),
    ] {
        let command = format!("{before} gpurun --topology node.toml {options}");
        assert_eq!(value(&env, "OMP_NUM_THREADS", &command), expected, "{command}");
    }
    for options in ["--omp-threads 30 solver", "gmx mdrun -ntmpi 2 -ntomp 15"] {
        let command = format!("gpurun --topology node.toml {options}");
        assert_eq!(value(&env, "GPURUN_CPUS", &command), "0-9,20-39", "{options}");
    }
    env.sh("gpurun --omp-threads many true").refuses(2, &["many", "auto or keep"]);
}

#[test]
fn a_program_that_counts_cpus_outside_its_mask_is_warned_of() {
    let env = env_with_programs();
    let run = |command: &str| env.sh(&format!("gpurun --topology node.toml {command}")).ok();
    let warning = "threads for CPUs outside the rank's cores";
    for command in [
        "gmx mdrun",
        "gmx mdrun -nt 0",
        "gmx mdrun -ntmpi 1",
        "gmx mdrun -ntomp 1",
        "--omp-threads 1 gmx mdrun",
        "--omp-threads 2 gmx mdrun -ntmpi 2",
        "sh -c 'gmx mdrun'",
    ] {
        let output = run(command);
        assert!(output.stderr.contains(warning), "{command}: {output}");
        assert!(output.stderr.contains("-nt with at most 20"), "{command}: {output}");
    }
    for command in [
        "gmx mdrun -nt 4",
        "sh -c 'gmx mdrun -nt $N'",
        "gmx mdrun -ntmpi 2 -ntomp 2",
        "--set OMP_NUM_THREADS=2 gmx mdrun -ntmpi 2",
        "--bind none gmx mdrun",
        "gmx grompp",
        "gmx_mpi mdrun",
    ] {
        let output = run(command);
        assert!(!output.stderr.contains(warning), "{command}: {output}");
    }
}

#[test]
fn set_and_unset_win_over_gpurun_and_the_later_over_the_earlier() {
    let env = TestEnv::reference();
    env.write("job.toml", "unset = ['KOKKOS_DEVICE_ID', 'A']\nset = ['B=1']");
    for (name, options, expected) in [
        ("KOKKOS_DEVICE_ID", "--set KOKKOS_DEVICE_ID=5", "5"),
        ("KOKKOS_VISIBLE_DEVICES", "--set KOKKOS_VISIBLE_DEVICES=0", "0"),
        ("GMX_GPU_ID", "--set GMX_GPU_ID=0", "0"),
        ("CUDA_VISIBLE_DEVICES", "--unset CUDA_VISIBLE_DEVICES", "unset"),
        ("OMP_NUM_THREADS", "--unset OMP_NUM_THREADS", "unset"),
        ("HOME", "--unset HOME", "unset"),
        ("KOKKOS_DEVICE_ID", "--config job.toml", "unset"),
        ("A", "--config job.toml --set A=2", "2"),
        ("B", "--config job.toml --unset B", "unset"),
        // As released, this one says which GPUs the job may use.
        ("CUDA_VISIBLE_DEVICES", "--set CUDA_VISIBLE_DEVICES=0,1", "1"),
    ] {
        for launch in ["", "-n 1 --mpi openmpi"] {
            let command = format!("gpurun {launch} {options} env");
            assert_eq!(value(&env, name, &command), expected, "{command}");
        }
    }
    env.sh("gpurun --unset A=1 true").refuses(2, &["A=1", "name"]);
    let shown = env.sh("gpurun --dry-run --unset HOME printenv HOME").ok().stdout;
    env.sh(&shown).exits(1);
}

#[test]
fn openmp_threads_stay_on_their_ranks_cores() {
    let env = TestEnv::new(2);
    let program = compiled("threads.c", "threads", &["cc", "-Wall", "-Werror", "-fopenmp"]);
    let run = |setting: &str, options: &str| {
        env.sh(&format!("{setting} taskset -c 0,1 gpurun -n 2 --mpi none {options} {program}")).ok()
    };
    for setting in ["GOMP_CPU_AFFINITY=0-1", "GOMP_CPU_AFFINITY=0", "OMP_PLACES='{0},{1}'"] {
        let output = run(setting, "").says(&[setting, "its own cores"]);
        assert_eq!((output.lines(), output.stderr.lines().count()), (vec!["0 1 0", "1 1 1"], 1));
    }
    run("OMP_PROC_BIND=spread OMP_PLACES=cores KMP_AFFINITY=scatter", "").silent();
    run("GOMP_CPU_AFFINITY=0-1", "--bind none").silent();
    run("GOMP_CPU_AFFINITY=0-1", "--unset GOMP_CPU_AFFINITY").silent();
    for (setting, options) in [
        ("KMP_AFFINITY='explicit,proclist=[0,1]'", ""),
        ("KMP_AFFINITY=norespect,compact", ""),
        ("MP_BLIST=0,1", ""),
        ("", "--set GOMP_CPU_AFFINITY=0-1"),
        ("GOMP_CPU_AFFINITY=0-1", "--omp-threads keep"),
    ] {
        run(setting, options).says(&[setting, "can move threads off"]);
    }
}

#[test]
fn threads_stay_within_a_cgroup_v1_quota() {
    let group =
        require!(tempfile::tempdir_in("/sys/fs/cgroup/cpu").ok(), "root and cgroup v1").keep();
    std::fs::write(group.join("cpu.cfs_quota_us"), "200000").unwrap();
    let command = format!("echo $$ >{group:?}/cgroup.procs; gpurun --topology node.toml env");
    let threads = value(&TestEnv::new(0), "OMP_NUM_THREADS", &command);
    std::fs::remove_dir(group).unwrap();
    assert_eq!(threads, "2");
}

#[test]
fn a_script_that_starts_ranks_itself_is_told_where_gpurun_belongs() {
    let env = TestEnv::reference();
    env.script("outer.sh", "mpiexec.mpich -n 1 env");
    let output = env.sh("gpurun ./outer.sh").ok().says(&["mpiexec.mpich [its options] gpurun"]);
    assert!(!output.stdout.contains("OMP_NUM_THREADS"), "{output}");
    env.script("inner.sh", "mpiexec.mpich -n 1 gpurun env");
    env.sh("gpurun ./inner.sh").silent();
}
