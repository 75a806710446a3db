//! Jobs that run in the background until a test ends them.

use std::collections::BTreeMap;
use std::process::{Child, Stdio};

use gpurun::internal::sys::signals;

use super::{AS_NOBODY, TestEnv, eventually};

/// Each job has a name. It adds that to the file `order` when it starts, and then sleeps.
pub struct Jobs<'a> {
    env: &'a TestEnv,
    children: BTreeMap<String, Child>,
}

impl<'a> Jobs<'a> {
    pub fn new(env: &'a TestEnv) -> Jobs<'a> {
        env.install("named-job.sh", "bin/job");
        env.sh("chmod 1777 .; install -m 666 /dev/null order").ok();
        Jobs { env, children: BTreeMap::new() }
    }

    /// Starts `gpurun OPTIONS job NAME`. A name that starts with `their` is another user's job.
    pub fn submit(&mut self, name: &str, options: &str) {
        let user = if name.starts_with("their") { AS_NOBODY } else { "" };
        self.submit_command(name, &format!("{user} gpurun {options} job {name}"));
    }

    pub fn submit_command(&mut self, name: &str, command: &str) {
        let mut command = self.env.command(&format!("exec {command} 2>{name}.said"));
        self.children.insert(name.into(), command.stdin(Stdio::null()).spawn().unwrap());
    }

    /// Submits a job that starts at once, and returns its GPUs.
    #[track_caller]
    pub fn run(&mut self, name: &str, options: &str) -> String {
        self.submit(name, options);
        self.await_start(name)
    }

    /// Submits a job that has to wait, and returns what it says of that.
    #[track_caller]
    pub fn queue(&mut self, name: &str, options: &str) -> String {
        self.submit(name, &format!("--wait-for-gpu {options}"));
        self.await_note(name)
    }

    #[track_caller]
    pub fn await_note(&self, name: &str) -> String {
        let has_news = || self.said(name).ends_with('\n') || self.has_started(name);
        eventually(&format!("{name} waits"), 60, has_news);
        let said = self.said(name);
        let note = said.lines().next().and_then(|line| line.split_once(" for a GPU: "));
        note.unwrap_or_else(|| panic!("{name} does not wait: {said}")).1.to_owned()
    }

    /// Returns the GPUs of its first rank to start.
    #[track_caller]
    pub fn await_start(&self, name: &str) -> String {
        eventually(&format!("{name} has started"), 30, || self.has_started(name));
        self.env.read(&format!("{name}.gpus")).lines().next().unwrap().to_owned()
    }

    pub fn has_started(&self, name: &str) -> bool {
        self.order().iter().any(|started| started == name)
    }

    pub fn order(&self) -> Vec<String> {
        self.env.read("order").lines().map(str::to_owned).collect()
    }

    /// What gpurun has printed for it.
    pub fn said(&self, name: &str) -> String {
        self.env.read(&format!("{name}.said"))
    }

    pub fn pid(&self, name: &str) -> u32 {
        self.children[name].id()
    }

    pub fn signal(&self, name: &str, signal: i32) {
        signals::send(self.pid(name), signal);
    }

    pub fn kill(&mut self, name: &str) {
        let mut child = self.children.remove(name).unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
    }

    /// Waits for a job to end by itself, and returns its status.
    #[track_caller]
    pub fn await_end(&mut self, name: &str) -> Option<i32> {
        let child = self.children.get_mut(name).unwrap();
        eventually(&format!("{name} has ended"), 60, || child.try_wait().unwrap().is_some());
        self.children.remove(name).unwrap().wait().unwrap().code()
    }
}

impl Drop for Jobs<'_> {
    fn drop(&mut self) {
        for child in self.children.values_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
        for (pid, _) in self.env.running() {
            signals::send(pid, libc::SIGKILL);
        }
    }
}
