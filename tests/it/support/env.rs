//! A test's own folder, with a stand-in machine and a clean environment.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use gpurun::internal::sys::command::poll;
use gpurun::internal::sys::process::Process;
use gpurun::internal::sys::signals;
use rustix::fs::{FlockOperation, flock};

use super::run::Output;
use super::{FakeGpu, GPURUN, Machine, compiled, example, made_once, repo};

pub const DRIVER: &str = "570.172.08";

pub fn uuid(index: usize) -> String {
    format!("GPU-{:02x}c0ffee-0000-4000-8000-00000000{index:04x}", 0xa0 + index)
}

/// An idle GPU with 80 GiB and no known locality. Its bus is one that no test machine uses.
pub fn fake_gpu(index: usize) -> FakeGpu {
    let (name, minor) = ("Stand-in GPU".into(), index as u32);
    FakeGpu {
        uuid: uuid(index),
        name,
        bus: 0xe0 + minor,
        minor,
        free_mib: 81920,
        total_mib: 81920,
        lanes: 16,
        capability: (8, 0),
        ..FakeGpu::default()
    }
}

pub fn fake_gpus(count: usize) -> Vec<FakeGpu> {
    (0..count).map(fake_gpu).collect()
}

pub struct TestEnv {
    folder: tempfile::TempDir,
    pub machine: Machine,
    /// Every `TestEnv` holds a shared lock on this file.
    cpus: fs::File,
}

impl TestEnv {
    /// A machine with `count` equal GPUs.
    pub fn new(count: usize) -> TestEnv {
        TestEnv::with(fake_gpus(count))
    }

    /// GPUs with 11 and 27 GiB free.
    pub fn reference() -> TestEnv {
        TestEnv::with(vec![
            FakeGpu { free_mib: 11264, ..fake_gpu(0) },
            FakeGpu { free_mib: 27648, ..fake_gpu(1) },
        ])
    }

    pub fn with(gpus: Vec<FakeGpu>) -> TestEnv {
        let folder = tempfile::Builder::new().prefix("gpurun-test-").tempdir_in("/tmp").unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let cpus =
            fs::File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("cpus.lock")).unwrap();
        flock(&cpus, FlockOperation::LockShared).unwrap();
        let mut env = TestEnv {
            folder,
            cpus,
            machine: Machine { module: DRIVER.into(), gpus, ..Machine::default() },
        };
        env.change(|_| {});
        env.install_driver("lib", DRIVER);
        fs::create_dir(env.path("bin")).unwrap();
        // Linked or copied, so that other users can run it wherever the checkout is.
        fs::hard_link(GPURUN, env.path("bin/gpurun"))
            .or_else(|_| fs::copy(GPURUN, env.path("bin/gpurun")).map(drop))
            .unwrap();
        fs::copy(repo("examples/reference-node.toml"), env.path("node.toml")).unwrap();
        env
    }

    /// Waits until no other test runs, and keeps the others waiting. For tests of how CPUs are used.
    pub fn alone(self) -> TestEnv {
        flock(&self.cpus, FlockOperation::LockExclusive).unwrap();
        self
    }

    /// Puts `load.c` on `PATH`, and has NVML list the contexts that it opens.
    pub fn with_load(mut self) -> TestEnv {
        self.sh(&format!(
            "cp {} bin/load",
            compiled("load.c", "load", &["cc", "-ldl", "-pthread"])
        ))
        .ok();
        self.change(|machine| machine.lists_contexts = true);
        self
    }

    #[track_caller]
    pub fn read_json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// The processes that this test started and that still run, each with its command line.
    ///
    /// One more process is started meanwhile and must be among those found, so that an empty
    /// list cannot come from a search that is blind.
    pub fn running(&self) -> Vec<(u32, String)> {
        let mut control = self.command("echo; read");
        let mut control = control.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        control.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let (controls, others): (Vec<_>, Vec<_>) =
            self.processes().partition(|process| process.id.pid == control.id());
        control.wait().unwrap();
        assert_eq!(controls.len(), 1, "the search for leftover processes cannot see the test's");
        others.iter().map(|process| (process.id.pid, process.command_line())).collect()
    }

    /// Only what this test started has the path of this test's machine in its environment.
    fn processes(&self) -> impl Iterator<Item = Process> {
        let machine = self.path("machine").display().to_string();
        Process::all()
            .filter(move |process| process.was_given("STANDIN_MACHINE", &machine) == Some(true))
    }

    #[track_caller]
    pub fn nothing_runs_within(&self, seconds: u64) {
        poll(Duration::from_secs(seconds), || self.running().is_empty().then_some(()));
        assert_eq!(self.running(), []);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Machine)) {
        change(&mut self.machine);
        self.become_machine(&self.machine);
    }

    /// Changes what the driver reports, while jobs borrow this.
    pub fn become_machine(&self, machine: &Machine) {
        self.write("machine.new", serde_json::to_string(machine).unwrap());
        fs::rename(self.path("machine.new"), self.path("machine")).unwrap();
    }

    /// Gives one Slurm node a machine of its own.
    pub fn change_on(&self, host: &str, change: impl FnOnce(&mut Machine)) {
        let mut machine = self.machine.clone();
        change(&mut machine);
        self.write(&format!("machine.{host}"), serde_json::to_string(&machine).unwrap());
    }

    /// Puts both libraries of a driver version in a folder, as a package would.
    pub fn install_driver(&self, folder: &str, version: &str) {
        let built = example("libstandin_driver.so")
            .expect("run all of cargo test, or first cargo build --examples");
        for name in ["libnvidia-ml", "libcuda"] {
            // Separate files, or the loader would take them for one library.
            let strip = |path: &Path| {
                Output::of(Command::new("strip").arg("-o").arg(path).arg(&built)).ok();
                Output::of(
                    Command::new("patchelf")
                        .args(["--set-soname", &format!("{name}.so.1")])
                        .arg(path),
                )
                .ok();
            };
            let (source, file) = (
                made_once(&format!("{name}-{version}-copy"), strip),
                format!("{name}.so.{version}"),
            );
            let folder = self.path(folder);
            fs::create_dir_all(&folder).unwrap();
            let _ = fs::remove_file(folder.join(&file));
            fs::hard_link(&source, folder.join(&file))
                .or_else(|_| fs::copy(&source, folder.join(&file)).map(drop))
                .unwrap();
            for link in [format!("{name}.so.1"), format!("{name}.so")] {
                let _ = fs::remove_file(folder.join(&link));
                symlink(&file, folder.join(link)).unwrap();
            }
        }
    }

    /// Installs the stand-in MPS as Debian does: the control program on `PATH`, and the server not.
    pub fn with_mps(self) -> TestEnv {
        let standins = repo("tests/standins");
        self.sh(&format!(
            "install {standins:?}/mps_control.py bin/nvidia-cuda-mps-control
            install -D {standins:?}/mps_server.py sbin/nvidia-cuda-mps-server"
        ))
        .ok();
        self
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn script(&self, name: &str, body: &str) {
        self.write(&format!("{name}.text"), format!("#!/bin/bash\n{body}\n"));
        // Made by another process: a file that we had open while a test forked could not be run.
        self.sh(&format!("install -m 755 {name}.text {name}")).ok();
    }

    /// Copies a script of `tests/programs` to `name`, where other users and the rigs can run it.
    pub fn install(&self, script: &str, name: &str) {
        let source = repo("tests/programs").join(script);
        self.sh(&format!("install -D -m 755 {source:?} {name}")).ok();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// How many lines of the driver's log hold `event`.
    pub fn logged(&self, event: &str) -> usize {
        self.read("machine.log").lines().filter(|line| line.contains(event)).count()
    }

    /// The long options in a command's help.
    pub fn options_of(&self, command: &str) -> Vec<String> {
        let listed = self
            .sh(&format!(
                "gpurun {command} -h | grep -oE '^ +(-., )?--[a-z-]+' | grep -oE -- '--[a-z-]+'"
            ))
            .ok();
        listed.lines().into_iter().map(str::to_owned).collect()
    }

    pub fn command(&self, script: &str) -> Command {
        // Ignored signals are inherited, and nohup or a script's `&` may have started the suite.
        let mut command = Command::new("/usr/bin/env");
        command.args(["--default-signal", "/bin/bash", "-c", script]);
        command.current_dir(self.folder.path()).env_clear();
        command
            .env("PATH", format!("{}:/usr/bin:/bin:/usr/sbin:/sbin", self.path("bin").display()));
        for (name, file) in [
            ("HOME", "home"),
            ("LD_LIBRARY_PATH", "lib"),
            ("STANDIN_MACHINE", "machine"),
            ("GPURUN_STATE_DIR", "state"),
        ] {
            command.env(name, self.path(file));
        }
        command
            .env("GPURUN_CONFIG", "/dev/null")
            // Without a configuration, Slurm's commands would look for a controller in DNS.
            .env("SLURM_CONF", "/dev/null")
            .env("OMPI_ALLOW_RUN_AS_ROOT", "1")
            .env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
        command
            .env("OMPI_MCA_rmaps_base_oversubscribe", "1")
            .env("OMPI_MCA_odls_base_cutoff", "1000");
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Output {
        Output::of(&mut self.command(script))
    }
}

/// A test that fails does not reach its own clean-up.
impl Drop for TestEnv {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for process in self.processes() {
                signals::send(process.id.pid, libc::SIGKILL);
            }
        }
    }
}
