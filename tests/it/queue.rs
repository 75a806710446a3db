//! The queue, and the options with which jobs keep each other off a GPU.

use std::thread::sleep;
use std::time::Duration;

use gpurun::internal::sys::process;
use serde_json::json;

use crate::support::*;

/// Longer than the first waiter takes between two looks at the node.
const ONE_LOOK: Duration = Duration::from_millis(900);

#[test]
fn waiters_of_two_users_start_in_the_order_of_their_arrival() {
    require!(root(), "root");
    let env = TestEnv::new(1);
    let mut jobs = Jobs::new(&env);
    jobs.run("first", "--gpu-mem 80G");
    let names: Vec<String> =
        (1..=24).map(|n| format!("{}{n}", if n % 2 == 0 { "their" } else { "mine" })).collect();
    for (name, place) in names.iter().zip(1..) {
        let user = if place % 2 == 0 { AS_NOBODY } else { "" };
        jobs.submit_command(
            name,
            &format!("{user} gpurun --wait-for-gpu --gpu-mem 50G job {name} 0"),
        );
        let note = jobs.await_note(name);
        assert!(
            note.starts_with(&place.to_string()) && note.contains(" in line; waiting "),
            "{note}"
        );
    }
    jobs.kill("first");
    for name in &names {
        assert_eq!(jobs.await_end(name), Some(0));
    }
    assert_eq!(jobs.order()[1..], names);
    assert_eq!(env.sh("ls -A state | grep -c wait").stdout, "0\n");
}

#[test]
fn a_large_job_collects_its_gpus_while_small_ones_use_the_rest() {
    require!(root(), "root");
    let env = TestEnv::new(4);
    let mut jobs = Jobs::new(&env);
    for gpu in 1..4 {
        jobs.run(&format!("their{gpu}"), &format!("--gpu-ids {gpu} --gpu-mem {}G", 10 + gpu));
    }
    let awaited = format!("pid {} of nobody on GPU 1", jobs.pid("their1"));
    let note = jobs.queue("large", "-g 2 --gpu-mem 75G");
    assert_eq!(note, format!("1st in line; has GPU 0; waiting for {awaited}"));

    // GPU 0 is the emptiest, but it is spoken for. Of the others, the fuller is filled first.
    assert_eq!(jobs.run("their-small", "--wait-for-gpu --gpu-mem 30G"), "3");
    assert_eq!(jobs.run("small", "--gpu-mem 30G"), "3");
    assert_eq!(jobs.run("plain", ""), "2");
    assert!(!jobs.said("plain").contains("in line"), "{}", jobs.said("plain"));
    let note = jobs.queue("pinned", "--gpu-ids 0 --gpu-mem 1G");
    assert_eq!(note, format!("2nd in line; waiting behind pid {} of root", jobs.pid("large")));

    jobs.kill("their1");
    assert_eq!(jobs.await_start("large"), "0,1");
    assert_eq!(jobs.await_start("pinned"), "0");
    assert_eq!(jobs.order()[6..], ["large", "pinned"]);
}

#[test]
fn a_waiter_does_not_sit_out_a_long_job_while_short_ones_come_and_go() {
    let env = TestEnv::new(2);
    let mut jobs = Jobs::new(&env);
    jobs.run("long", "--gpu-ids 0");
    jobs.run("short1", "--gpu-ids 1");
    jobs.run("short2", "--gpu-ids 1");
    assert!(jobs.queue("alone", "--exclusive-gpu").ends_with("on GPU 0"));
    jobs.run("short3", "--gpu-ids 1 --wait-for-gpu");
    jobs.run("short4", "--gpu-ids 1 --wait-for-gpu");
    jobs.kill("short1");
    jobs.kill("short2");
    assert!(jobs.queue("short5", "--gpu-ids 1").starts_with("2nd in line; waiting behind"));
    jobs.kill("short3");
    jobs.kill("short4");
    assert_eq!(jobs.await_start("alone"), "1");
}

#[test]
fn a_waiter_keeps_its_gpu_when_another_is_only_as_near_to_empty() {
    let env = TestEnv::new(2);
    let mut jobs = Jobs::new(&env);
    for (name, gpu) in [("a", 0), ("b", 0), ("c", 1)] {
        jobs.run(name, &format!("--gpu-ids {gpu} --gpu-mem 30G"));
    }
    assert!(jobs.queue("large", "--gpu-mem 70G").ends_with("on GPU 1"));
    jobs.queue("later", "--gpu-mem 40G");
    jobs.kill("b");
    assert_eq!(jobs.await_start("later"), "0");
    jobs.kill("c");
    assert_eq!(jobs.await_start("large"), "1");
}

#[test]
fn a_waiter_whose_launcher_is_stopped_or_killed_holds_nobody_up() {
    for mpi in ["openmpi", "mpich", "none"] {
        let env = TestEnv::new(2);
        let mut jobs = Jobs::new(&env);
        jobs.run("holder", "--exclusive-gpu --gpu-ids 0");
        for name in ["killed", "stopped"] {
            jobs.queue(name, &format!("-n 2 --mpi {mpi} --exclusive-gpu"));
        }
        jobs.queue("small", "--exclusive-gpu");
        jobs.kill("killed");
        jobs.signal("stopped", libc::SIGSTOP);
        assert_eq!(jobs.await_start("small"), "1", "{mpi}");

        jobs.kill("holder");
        jobs.kill("small");
        sleep(ONE_LOOK);
        assert_eq!(jobs.order(), ["holder", "small"], "{mpi}");
        jobs.signal("stopped", libc::SIGCONT);
        jobs.await_start("stopped");
    }
}

#[test]
fn a_job_of_several_ranks_is_named_once() {
    let env = TestEnv::new(2);
    let mut jobs = Jobs::new(&env);
    jobs.run("ranks", "-n 2 --mpi none --exclusive-gpu");
    let job = &env.sh("gpurun status --json").json()["jobs"][0];
    let (pid, user) = (&job["pid"], job["user"].as_str().unwrap());
    let note = jobs.queue("next", "-g 2");
    assert_eq!(note, format!("1st in line; waiting for pid {pid} of {user} on GPUs 0,1"));
}

#[test]
fn memory_that_is_claimed_inside_a_claim_counts_once() {
    let env = TestEnv::new(1);
    let mut jobs = Jobs::new(&env);
    env.script("middle", "gpurun --gpu-mem 30G job inner; true");
    jobs.submit_command(
        "outer",
        "gpurun --gpu-mem 40G sh -c 'gpurun --gpu-mem 35G ./middle; true'",
    );
    jobs.await_start("inner");
    let status = env.sh("gpurun status --json").json();
    assert_eq!(status["gpus"][0]["unclaimed_mib"], 40960);
    assert_eq!(status["jobs"][0]["inside_pid"], json!(null));
    assert_eq!(status["jobs"][1]["inside_pid"], jobs.pid("outer"));
    assert_eq!(status["jobs"][2]["inside_pid"], status["jobs"][1]["pid"]);
    env.sh("gpurun --honor-claims --gpu-mem 40G true").ok();
    env.sh("gpurun --honor-claims --gpu-mem 41G true").refuses(125, &["has 40 GiB free"]);
}

#[test]
fn a_later_waiter_starts_on_a_gpu_that_the_first_cannot_use() {
    let mut env = TestEnv::new(2);
    env.change(|machine| machine.gpus.iter_mut().for_each(|gpu| gpu.free_mib = 10240));
    let mut machine = env.machine.clone();
    let mut jobs = Jobs::new(&env);
    for (name, gpu) in [("a", 0), ("b", 0), ("c", 0), ("d", 1)] {
        jobs.queue(name, &format!("--gpu-ids {gpu} --gpu-mem 20G"));
    }
    assert_eq!(jobs.await_note("d"), "4th in line; waiting for memory on GPU 1");
    sleep(ONE_LOOK);
    let starts = env.logged("nvmlInit");
    sleep(ONE_LOOK);
    assert_eq!(env.logged("nvmlInit"), starts, "waiters do not keep starting NVML");

    machine.gpus[1].free_mib = 81920;
    env.become_machine(&machine);
    assert_eq!(jobs.await_start("d"), "1");
    assert_eq!(jobs.order(), ["d"]);
}

#[test]
fn a_killed_or_stopped_waiter_holds_nobody_up() {
    require!(root(), "root");
    let env = TestEnv::new(2);
    let mut jobs = Jobs::new(&env);
    jobs.run("holder", "--exclusive-gpu --gpu-ids 0");
    for name in ["their-killed", "their-stopped"] {
        jobs.queue(name, "-g 2 --exclusive-gpu");
    }
    jobs.queue("small", "--exclusive-gpu");
    jobs.kill("their-killed");
    jobs.signal("their-stopped", libc::SIGSTOP);
    assert_eq!(jobs.await_start("small"), "1");

    // It has its old place again when it goes on.
    assert!(jobs.queue("later", "-g 2 --exclusive-gpu").starts_with("1st in line"));
    jobs.signal("their-stopped", libc::SIGCONT);
    jobs.kill("holder");
    jobs.kill("small");
    assert_eq!(jobs.await_start("their-stopped"), "0,1");
    assert!(!jobs.has_started("later"));
}

#[test]
fn a_waiter_keeps_its_place_when_the_folder_is_cleared() {
    let env = TestEnv::with(vec![FakeGpu { free_mib: 10240, ..fake_gpu(0) }]);
    let mut jobs = Jobs::new(&env);
    jobs.queue("first", "--gpu-mem 20G");
    env.sh("mv state gone; rm -r gone").ok();
    eventually("it is back", 10, || env.sh("ls -A state").stdout.contains(".bell"));
    assert!(jobs.queue("second", "--gpu-mem 1G").starts_with("2nd in line"));
}

#[test]
fn a_request_that_the_idle_node_cannot_meet_is_refused_at_once() {
    let idle = FakeGpu { free_mib: 81000, ..fake_gpu(0) };
    let in_use =
        FakeGpu { free_mib: 1000, reserved_mib: 920, processes: vec![(1, 80000)], ..fake_gpu(0) };
    for gpu in [idle, in_use] {
        let env = TestEnv::with(vec![gpu]);
        env.sh("gpurun --gpu-mem 80G --wait-for-gpu echo")
            .refuses(125, &["even on the idle node", "79.1 GiB", "waiting cannot help"]);
        env.sh("gpurun -g 2 --exclusive-gpu --wait-for-gpu echo").refuses(125, &["only 1 GPU"]);
    }
}

#[test]
fn a_waiter_ends_when_a_gpu_that_it_needs_is_lost() {
    let env = TestEnv::new(2);
    let mut machine = env.machine.clone();
    let mut jobs = Jobs::new(&env);
    jobs.run("holder", "--exclusive-gpu --gpu-ids 0");
    jobs.queue("both", "-g 2");
    machine.gpus[1].lost = true;
    env.become_machine(&machine);
    assert_eq!(jobs.await_end("both"), Some(125));
    assert!(jobs.said("both").contains("fallen off the bus"), "{}", jobs.said("both"));
}

#[test]
fn a_reserved_gpu_is_avoided_or_waited_for_or_named_in_a_warning() {
    require!(root(), "root");
    let env = TestEnv::new(2);
    let mut jobs = Jobs::new(&env);
    assert_eq!(jobs.run("theirs", "--exclusive-gpu -c 1"), "0");
    let reserved = format!("pid {} of nobody has reserved GPU 0", jobs.pid("theirs"));

    assert_eq!(env.sh(&format!("gpurun -c 1 {SHOW}")).silent().column(1), ["1"]);
    assert_eq!(env.sh(&format!("gpurun -c 1 -g auto {SHOW}")).says(&[&reserved]).column(1), ["1"]);
    let squeezed =
        env.sh(&format!("gpurun -n 2 --mpi none {SHOW}")).says(&[&reserved, "2 ranks share a GPU"]);
    assert_eq!(squeezed.column(1), ["1", "1"]);
    let intruding = env.sh(&format!("gpurun -g 2 {SHOW}")).says(&["warning", &reserved, "anyway"]);
    assert_eq!(intruding.ok().column(1), ["0,1"]);

    env.write("site.toml", "honor-claims = true");
    for options in
        ["--config site.toml -g 2", "--exclusive-gpu -g 2", "--exclusive-gpu -n 2 --mpi none"]
    {
        env.sh(&format!("gpurun {options} echo"))
            .refuses(125, &["needs 2 GPUs", &reserved, "add --wait-for-gpu"]);
    }
    let gave_up = env.sh("gpurun -g 2 --wait-for-gpu=0.2s echo").exits(125);
    assert!(
        gave_up
            .stderr
            .contains(&format!("gave up after 200 ms: the job needs 2 GPUs, but {reserved}"))
    );
    env.sh("gpurun plan -g 2 -n 1 --wait-for-gpu")
        .refuses(125, &[&reserved, "a real run would wait"]);

    jobs.queue("both", "-n 2 --mpi none");
    jobs.kill("theirs");
    eventually("both ranks run", 30, || jobs.order().len() == 3);
    assert_eq!(env.sh("sort both.gpus").stdout, "0\n1\n");
}

#[test]
fn an_exclusive_job_counts_processes_that_gpurun_did_not_start() {
    let mut env = TestEnv::new(2);
    env.change(|machine| machine.gpus[0].processes = vec![(std::process::id(), 400)]);
    let mut machine = env.machine.clone();
    let mut jobs = Jobs::new(&env);
    assert_eq!(jobs.run("first", "--exclusive-gpu"), "1");
    let stranger = format!("pid {} of ", std::process::id());
    env.sh("gpurun --exclusive-gpu echo").refuses(125, &[&stranger, "is on GPU 0"]);
    assert_eq!(env.sh(&format!("gpurun --jobs-per-gpu 1 {SHOW}")).ok().column(1), ["0"]);

    assert!(jobs.queue("second", "--exclusive-gpu --gpu-ids 0").contains(&stranger));
    machine.gpus[0].processes.clear();
    env.become_machine(&machine);
    assert_eq!(jobs.await_start("second"), "0");
}

#[test]
fn a_limit_on_jobs_counts_launches_and_holds_against_later_jobs() {
    let env = TestEnv::new(1);
    let mut jobs = Jobs::new(&env);
    jobs.run("ranks", "-n 3 --mpi none --jobs-per-gpu 2");
    jobs.run("second", "--jobs-per-gpu 5");
    env.sh("gpurun --jobs-per-gpu 5 echo").refuses(125, &["allows only 2 jobs on GPU 0"]);
    jobs.queue("third", "");
    jobs.kill("second");
    jobs.await_start("third");
}

#[test]
fn jobs_inside_a_reservation_use_its_gpus_and_queue_only_among_themselves() {
    require!(root(), "root");
    let env = TestEnv::new(2);
    env.install("reservation.sh", "reservation");
    let mut jobs = Jobs::new(&env);
    jobs.submit_command("shell", "gpurun -g 2 --exclusive-gpu ./reservation");
    assert_eq!(jobs.await_start("shell"), "0,1");
    jobs.queue("theirs", "-g 2");

    env.write("go", "");
    assert_eq!([jobs.await_start("child"), jobs.await_start("detached")], ["0", "1"]);
    assert!(jobs.await_note("third").starts_with("1st in line; waiting for pid"));
    env.write("make-room", "");
    assert_eq!(jobs.await_start("third"), "0");
    assert!(!jobs.has_started("theirs"));

    assert_eq!(jobs.await_end("shell"), Some(0));
    sleep(ONE_LOOK);
    assert!(!jobs.has_started("theirs"), "the detached job still has its GPU");
    let (detached, _) = env.running().into_iter().find(|(_, line)| line == "sleep 300").unwrap();
    env.sh(&format!("kill {detached}")).ok();
    assert_eq!(jobs.await_start("theirs"), "0,1");
}

#[test]
fn jobs_that_start_together_inside_a_reservation_are_rivals() {
    let env = TestEnv::new(4);
    let mut jobs = Jobs::new(&env);
    // With --label a job stays gpurun, and so keeps the variables of the reservation.
    env.script(
        "inside",
        "for job in a b c d; do (gpurun --exclusive-gpu --label job $job &); done; sleep 300",
    );
    jobs.submit_command("shell", "gpurun -g 4 --exclusive-gpu ./inside");
    let mut gpus = ["a", "b", "c", "d"].map(|name| jobs.await_start(name));
    gpus.sort();
    assert_eq!(gpus, ["0", "1", "2", "3"]);
}

#[test]
fn a_late_rank_is_let_onto_its_own_jobs_reserved_gpu() {
    let env = TestEnv::new(1);
    env.script("rank", "sleep $PMI_RANK; exec gpurun --exclusive-gpu --meet-timeout 0.2s sh -c 'echo ran; sleep 2'");
    let output = env.sh("mpiexec.mpich -n 2 ./rank").ok();
    assert_eq!(output.stdout, "ran\nran\n");
    assert!(!output.stderr.contains("reserved"), "{output}");
}

#[test]
fn busy_gpus_are_passed_over_on_request() {
    let gpus = [(90, 81920), (40, 60000), (10, 30000), (0, 1000)].into_iter().enumerate();
    let env = TestEnv::with(
        gpus.map(|(index, (busy, free_mib))| FakeGpu { busy, free_mib, ..fake_gpu(index) })
            .collect(),
    );
    let gpu_with = |options: &str| {
        env.sh(&format!("gpurun {options} {SHOW}")).silent().column(1)[0].to_owned()
    };
    assert_eq!(gpu_with("--prefer idle"), "2");
    assert_eq!(gpu_with("--prefer idle --gpu-mem 500M"), "3");
    assert_eq!(gpu_with("--prefer idle --gpu-mem 40G"), "1");
    assert_eq!(gpu_with("--max-busy 40%"), "1");
    env.sh("gpurun --max-busy 20 --gpu-ids 0,1 echo")
        .refuses(125, &["GPU 0 is 90% busy, and GPU 1 is 40% busy", "add --wait-for-gpu"]);
    env.sh("gpurun --max-busy 101 echo").refuses(2, &["'101'", "from 0 to 100"]);

    let mut machine = env.machine.clone();
    let mut jobs = Jobs::new(&env);
    let note = jobs.queue("calm", "--max-busy 20 --gpu-ids 0,1");
    assert_eq!(note, "1st in line; waiting for GPU 1 to be less busy");
    machine.gpus[0].busy = 5;
    env.become_machine(&machine);
    jobs.await_start("calm");
}

#[test]
fn jobs_that_prefer_idle_gpus_and_start_together_do_not_all_take_one() {
    let env = TestEnv::with(vec![FakeGpu { busy: 20, ..fake_gpu(0) }, fake_gpu(1)]);
    let mut jobs = Jobs::new(&env);
    assert_eq!([jobs.run("a", "--prefer idle"), jobs.run("b", "--prefer idle")], ["1", "0"]);
}

#[test]
fn messages_name_the_claim_and_its_owner() {
    require!(root(), "root");
    let env = TestEnv::new(1);
    let mut jobs = Jobs::new(&env);
    jobs.run("theirs", "--gpu-mem 75G -c 1");
    let claim = format!("pid {} of nobody has claimed 75 GiB on GPU 0", jobs.pid("theirs"));
    env.sh("gpurun -c 1 --gpu-mem 10G true").ok().says(&["warning", "has only 5 GiB free", &claim]);
    env.sh("gpurun --gpu-mem 10G --honor-claims echo").refuses(125, &["has 5 GiB free", &claim]);
}

#[test]
fn a_claim_or_ticket_counts_only_for_a_process_of_its_files_owner() {
    require!(root(), "root");
    let env = TestEnv::new(1);
    let mut jobs = Jobs::new(&env);
    jobs.run("mine", "--gpu-mem 70G");
    jobs.queue("waiter", "--gpu-mem 70G");
    jobs.signal("waiter", libc::SIGSTOP);
    let [first, mine] = [1, jobs.pid("mine")].map(|pid| process::Process::read(pid).unwrap().id);
    let mut ticket = env.read_json(env.sh("ls state/.wait-*.json").ok().stdout.trim());
    ticket["demand"]["process"] = json!(mine);
    env.write("state/.wait-00000000000000000001-forged.json", ticket.to_string());
    env.sh("gpurun --gpu-mem 1G --honor-claims echo").refuses(125, &["waits in line for GPU 0"]);
    let claim = json!({"process": first, "namespace": process::namespace(), "gpus": [uuid(0)]});
    env.write("state/forged.json", json!({"format": 1, "claims": [claim]}).to_string());
    assert_eq!(crate::broker::claims(&env), 2);

    env.sh("chown nobody state/forged.json state/.wait-*forged.json").ok();
    assert_eq!(crate::broker::claims(&env), 1);
    env.sh("gpurun --gpu-mem 1G --honor-claims true").ok();
}

/// Without the lock, jobs notice each other's claims afterwards and try again.
#[test]
fn jobs_that_cannot_have_the_lock_still_do_not_overcommit() {
    let env = TestEnv::new(1);
    let mut jobs = Jobs::new(&env);
    jobs.submit_command("lock", "bash -c 'mkdir state; exec 5<state; flock 5; exec job lock'");
    jobs.await_start("lock");
    let names = ["a", "b", "c", "d", "e", "f"];
    for name in names {
        jobs.submit(name, "--gpu-mem 40G --wait-for-gpu");
    }
    let has_settled = |name: &&str| jobs.has_started(name) || jobs.said(name).contains("in line");
    eventually("two run and the others wait", 60, || {
        names.iter().all(has_settled) && jobs.order().len() >= 3
    });
    assert_eq!(jobs.order().len(), 3, "{:?}", jobs.order());
}
