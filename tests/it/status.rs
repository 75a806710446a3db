//! `gpurun status`, as text, as JSON, and live in a real terminal.

use serde_json::json;

use crate::docs::assert_described;
use crate::support::*;

/// A tmux of the test's own, with one shell.
struct Terminal<'a>(&'a TestEnv);

impl<'a> Terminal<'a> {
    fn open(env: &'a TestEnv, width: usize) -> Terminal<'a> {
        let terminal = Terminal(env);
        terminal.tmux(&format!("new-session -d -x {width} -y 12 'bash --norc'"));
        terminal
    }

    fn tmux(&self, command: &str) -> String {
        self.0
            .sh(&format!("LANG=C.UTF-8 tmux -u -f /dev/null -S tmux.socket {command}"))
            .ok()
            .stdout
    }

    fn keys(&self, keys: &str) {
        self.tmux(&format!("send-keys {keys}"));
    }

    /// The screen, once it shows `text`.
    #[track_caller]
    fn await_text(&self, text: &str) -> String {
        let screen = || self.tmux("capture-pane -p");
        gpurun::internal::sys::command::poll(std::time::Duration::from_secs(30), || {
            Some(screen()).filter(|screen| screen.contains(text))
        })
        .unwrap_or_else(|| panic!("the terminal does not show {text:?}:\n{}", screen()))
    }

    fn has_colour(&self) -> bool {
        self.tmux("capture-pane -p -e").contains("\x1b[38;5;")
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.0.sh("tmux -S tmux.socket kill-server");
    }
}

#[test]
fn each_job_and_waiter_has_a_row() {
    require!(root(), "root");
    let env = TestEnv::new(3);
    let mut machine = env.machine.clone();
    let mut jobs = Jobs::new(&env);
    jobs.run("theirs", "--exclusive-gpu --gpu-ids 0 --gpu-mem 30G");
    jobs.run("ranks", "-n 4 --mpi none --label -q --gpu-ids 1,2 --gpu-mem 10G");
    jobs.submit_command("stranger", "python3 -c 'import time; time.sleep(300)' $'a b\\e[2J'");
    machine.gpus[0].processes = vec![(jobs.pid("theirs"), 10240), (jobs.pid("stranger"), 1024)];
    machine.gpus[0].free_mib = 81920 - 11264;
    machine.gpus[1].processes = vec![(jobs.pid("stranger"), 1024)];
    env.become_machine(&machine);
    jobs.queue("waiter", "-g 3 --gpu-mem 5G");
    eventually("all ranks run", 30, || jobs.order().len() == 5);

    let status = env.sh("gpurun status --json").silent().json();
    assert_described("status", &status);
    let column = |list: &str, field: &str| {
        json!(status[list].as_array().unwrap().iter().map(|row| &row[field]).collect::<Vec<_>>())
    };
    assert_eq!(column("gpus", "unclaimed_mib"), json!([50176, 61440, 61440]));
    assert_eq!(column("jobs", "user"), json!(["nobody", "root", "root"]));
    assert_eq!(column("jobs", "gpus"), json!([[0], [0, 1], [1, 2]]));
    assert_eq!(column("jobs", "ranks"), json!([1, 1, 4]));
    assert_eq!(column("jobs", "used_mib"), json!([10240, 2048, null]));
    assert_eq!(column("jobs", "claimed_mib"), json!([30720, null, 40960]));
    assert_eq!(column("jobs", "jobs_per_gpu"), json!([1, null, null]));
    let stranger = r"python3 -c 'import time; time.sleep(300)' $'a b\x1b[2J'";
    assert_eq!(column("jobs", "command"), json!(["sleep 300", stranger, "job ranks"]));
    assert!(status["jobs"][1]["age_seconds"].as_u64().unwrap() < 120);
    assert_eq!(column("waiters", "command"), json!(["job waiter"]));
    assert_eq!(column("waiters", "collected_gpus"), json!([[1, 2]]));
    assert_eq!(column("waiters", "awaited_gpus"), json!([[0]]));

    let progress =
        format!("has GPUs 1,2; waiting for pid {} of nobody on GPU 0", jobs.pid("theirs"));
    let text = env.sh(&format!("{AS_NOBODY} gpurun status")).silent().prints(&[
        "30 GiB, exclusive  sleep 300",
        "no claim",
        "[4 ranks] job ranks",
        "3 GPUs, 5 GiB  job waiter",
        &progress,
    ]);
    assert!(!text.stdout.contains(['\x1b', '█']), "{text}");
}

#[test]
fn a_terminal_gets_bars_and_colours_unless_no_color_is_set() {
    let env = TestEnv::with(vec![FakeGpu { free_mib: 40960, busy: 50, ..fake_gpu(0) }]);
    let terminal = Terminal::open(&env, 80);
    terminal.keys("'gpurun --gpu-mem 20G gpurun status' Enter");
    let screen = terminal.await_text("not yet");
    let gpu = "0    Stand-in GPU  ███████▒▒▒▒···  40 GiB  20 GiB     80 GiB  50%   ███···  1\n";
    assert!(screen.contains(gpu) && terminal.has_colour(), "{screen}");

    terminal.keys("'clear; NO_COLOR=1 gpurun status; echo ended $?' Enter");
    let screen = terminal.await_text("ended 0");
    assert!(screen.contains("███····") && !terminal.has_colour(), "{screen}");
}

#[test]
fn the_live_view_follows_the_node_at_any_width_and_restores_the_terminal() {
    let env = TestEnv::new(2);
    let mut machine = env.machine.clone();
    let mut jobs = Jobs::new(&env);
    let terminal = Terminal::open(&env, 80);
    env.script(
        "watch",
        "stty -g >before; gpurun status --watch=200ms; echo ended $?; stty -g >after",
    );
    terminal.keys("./watch Enter");
    terminal.await_text("0 jobs, 0 waiting, every 200 ms; q quits");

    let name = format!("job-with-a-{}-name", "long".repeat(12));
    jobs.run("holder", "-g 2 --exclusive-gpu");
    for waiter in [&name, "b", "c", "d", "last"] {
        jobs.queue(waiter, "--exclusive-gpu");
    }
    machine.gpus[1].busy = 77;
    env.become_machine(&machine);
    terminal.await_text("77%");
    let narrow = terminal.await_text("1 job, 5 waiting");
    assert!(narrow.contains("…\n") && !narrow.contains("job last"), "{narrow}");
    terminal.keys("End");
    terminal.await_text("job last");
    terminal.tmux("resize-window -x 200 -y 30");
    let wide = terminal.await_text(&name);
    assert!(wide.contains("77%   ███████████████·····"), "{wide}");

    terminal.keys("q");
    assert!(!terminal.await_text("ended 0").contains("Unclaimed"));
    eventually("the modes are as before", 10, || env.read("after") == env.read("before"));

    terminal.keys("'rm after; ./watch' Enter");
    terminal.await_text("q quits");
    let (pid, _) = env.running().into_iter().find(|(_, line)| line.contains("--watch")).unwrap();
    env.sh(&format!("kill {pid}")).ok();
    terminal.await_text("ended 143");
    eventually("the modes are as before", 10, || env.read("after") == env.read("before"));
}

#[test]
fn without_a_terminal_the_live_view_is_json_lines() {
    let env = TestEnv::new(1);
    env.sh("gpurun status --watch").refuses(2, &["needs a terminal", "--json"]);
    env.sh("gpurun status --json --watch=1ms").refuses(2, &["1 ms", "100ms or more"]);
    let output = env.sh("set -o pipefail; gpurun status --json --watch 100ms | head -5").silent();
    for line in output.lines() {
        assert_eq!(serde_json::from_str::<serde_json::Value>(line).unwrap()["waiters"], json!([]));
    }
    assert_eq!((output.lines().len(), env.logged("nvmlInit")), (5, 2));
}
