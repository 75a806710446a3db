//! The claims and tickets in the shared folder.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::claim::{Claim, ClaimFile, ClaimedJob, FORMAT, Terms};
use super::folder::SharedFolder;
use super::ticket::Waiter;
use crate::sys::command::quote;
use crate::sys::process::ProcessId;
use crate::sys::{self, Env, reason};

/// How many bytes of claims are read. A limit on time would lose claims on a node that is overloaded.
const READING_BUDGET: usize = 32 << 20;

/// Where claims are kept.
pub fn folder(env: &Env) -> &Path {
    env.path("GPURUN_STATE_DIR").unwrap_or("/dev/shm/gpurun".as_ref())
}

/// The folder as it was when it was opened. If it was locked, it stays so until this is dropped.
#[derive(Default)]
pub struct Store {
    path: PathBuf,
    folder: Option<SharedFolder>,
    names: Vec<OsString>,
    is_locked: bool,
    /// The file that [`Store::record`] has written.
    own_file: Option<OsString>,
    /// What went wrong so far.
    pub warnings: Vec<String>,
}

/// Releases skip the names that start with a dot, and warn of any other that is not a claim.
fn is_claim(name: &OsStr) -> bool {
    !name.as_bytes().starts_with(b".")
}

impl Store {
    /// Opens the folder to look at it.
    pub fn open(env: &Env) -> Store {
        let path = folder(env);
        match SharedFolder::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Store::default(),
            opened => Store::new(path, opened),
        }
    }

    /// Opens the folder to choose and claim, while no other job does.
    pub fn lock(env: &Env) -> Store {
        let path = folder(env);
        let opened = SharedFolder::open_or_create(path);
        let is_locked = opened.as_ref().is_ok_and(SharedFolder::lock);
        let mut store = Store { is_locked, ..Store::new(path, opened) };
        match &store.folder {
            Some(folder) if is_locked => {
                // These drafts are written under the lock, so one that is here now is of a job that was killed at it.
                let own_draft = format!(".{}-", sys::uid());
                let is_draft = |name: &&OsString| name.as_bytes().starts_with(own_draft.as_bytes());
                store.names.iter().filter(is_draft).for_each(|name| folder.remove(name));
            }
            Some(_) => store.warn(
                "is kept locked by some process, so jobs that start together may choose the same GPU",
            ),
            None => {}
        }
        store
    }

    fn new(path: &Path, opened: io::Result<SharedFolder>) -> Store {
        let mut store = Store { path: path.to_owned(), ..Store::default() };
        match opened {
            Ok(folder) => (store.names, store.folder) = (folder.names(), Some(folder)),
            Err(error) => {
                let cause =
                    if path.is_symlink() { "it is a symbolic link".into() } else { reason(&error) };
                store.warn(&format!("cannot be used ({cause}), so other jobs' claims are unknown"));
            }
        }
        store
    }

    fn warn(&mut self, trouble: &str) {
        self.warnings.push(format!(
            "the claims folder {} {trouble}; GPURUN_STATE_DIR names another",
            quote(&self.path)
        ));
    }

    /// The jobs whose claims are in force. This user's files that hold none are removed.
    pub fn jobs(&mut self) -> Vec<ClaimedJob> {
        let Some(folder) = &self.folder else { return Vec::new() };
        let (mut jobs, mut bad, mut budget) = (Vec::new(), Vec::new(), READING_BUDGET);
        for name in self.names.iter().filter(|name| is_claim(name)) {
            if budget == 0 {
                break;
            }
            match read_job(folder, name, &mut budget) {
                Ok(job) if !job.claims.is_empty() => jobs.push(job),
                Ok(job) if job.uid == sys::uid() => folder.remove(name),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => bad.push(format!("{} ({})", quote(name), reason(&error))),
            }
        }
        if let Some(first) = bad.first() {
            let more =
                if bad.len() > 1 { format!(" and {} more", bad.len() - 1) } else { String::new() };
            self.warn(&format!("holds {first}{more}, ignored until its owner removes it"));
        }
        if budget == 0 {
            self.warn("holds too much to read, so some claims are not counted");
        }
        jobs
    }

    /// The jobs that wait, first in line first. Each ticket is read only when it is asked for.
    pub fn waiters(&self) -> impl Iterator<Item = Waiter> {
        self.names.iter().filter_map(|name| Waiter::read(self.folder.as_ref()?, name))
    }

    /// Wakes a waiter, so that it looks at the node.
    pub fn wake(&self, waiter: &Waiter) {
        self.folder.iter().for_each(|folder| waiter.wake(folder));
    }

    /// Records a job's claims.
    pub fn record(&mut self, claims: Vec<Claim>, terms: Terms) {
        let Some(folder) = &self.folder else { return };
        match self.write_job(folder, claims, terms) {
            Ok(name) => self.own_file = Some(name),
            Err(error) => self.warn(&format!(
                "takes no claim ({}), so other jobs will not know of this one",
                reason(&error)
            )),
        }
    }

    /// Takes the recorded claims back if another job has claimed since the folder was opened, and
    /// tells whether it did. That happens only when one of the two has given up on the lock.
    pub fn withdraw_if_overtaken(&self) -> bool {
        let (Some(folder), Some(own)) = (&self.folder, &self.own_file) else { return false };
        let is_new = |name: &OsString| name != own && self.names.binary_search(name).is_err();
        let is_overtaken = folder.names().iter().any(|name| is_claim(name) && is_new(name));
        if is_overtaken {
            folder.remove(own);
        }
        is_overtaken
    }

    /// Ends the claims of the calling process, and releases the lock.
    pub fn release(mut self) -> Vec<String> {
        if let Err(error) = self.remove_claims_of(ProcessId::current()) {
            self.warn(&format!(
                "cannot be changed ({}), so the claim lasts until the process ends",
                reason(&error)
            ));
        }
        self.warnings
    }

    fn remove_claims_of(&self, process: ProcessId) -> io::Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let mut budget = READING_BUDGET;
        let own = format!("{}-", sys::uid());
        for name in self.names.iter().filter(|name| name.as_bytes().starts_with(own.as_bytes())) {
            let Ok(job) = read_job(folder, name, &mut budget) else { continue };
            let (ended, rest): (Vec<Claim>, Vec<Claim>) = job
                .claims
                .into_iter()
                .partition(|claim| claim.process == process && claim.can_be_seen());
            if ended.is_empty() {
                continue;
            }
            if !rest.is_empty() {
                self.write_job(folder, rest, job.terms)?;
            }
            folder.remove(name);
        }
        Ok(())
    }

    /// Returns the new file's name.
    fn write_job(
        &self,
        folder: &SharedFolder,
        claims: Vec<Claim>,
        terms: Terms,
    ) -> io::Result<OsString> {
        let name = format!("{}-{}.json", sys::uid(), sys::random_name());
        // The holder of the lock would take the usual name for a leftover.
        let prefix = if self.is_locked { "." } else { ".unlocked-" };
        let (draft, name) = (OsString::from(format!("{prefix}{name}")), OsString::from(name));
        folder.write(&draft, &serde_json::to_vec(&ClaimFile { format: FORMAT, claims, terms })?)?;
        folder.rename(&draft, &name).inspect_err(|_| folder.remove(&draft))?;
        Ok(name)
    }
}

fn read_job(folder: &SharedFolder, name: &OsStr, budget: &mut usize) -> io::Result<ClaimedJob> {
    let (bytes, metadata) = folder.read(name)?;
    *budget = budget.saturating_sub(bytes.len());
    let file =
        serde_json::from_slice::<ClaimFile>(&bytes).ok().filter(|file| file.format == FORMAT);
    let file = file.ok_or_else(|| io::Error::other(format!("not a claim of format {FORMAT}")))?;
    Ok(file.in_force(metadata.uid(), metadata.modified()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::process;
    use crate::units::Mib;

    fn claim(process: ProcessId) -> Claim {
        let namespace = process::namespace();
        Claim { process, namespace, gpus: Vec::new(), need_mib: Some(Mib(512)), cpus: None }
    }

    fn in_folder(path: &Path) -> Env {
        Env::of(&[("GPURUN_STATE_DIR", path.to_str().unwrap())])
    }

    #[test]
    fn a_claim_lasts_as_long_as_its_process() {
        let scratch = tempfile::tempdir().unwrap();
        let env = in_folder(&scratch.path().join("new/claims"));
        let me = ProcessId::current();
        let ended = ProcessId { start: me.start + 1, ..me };
        Store::lock(&env).record(vec![claim(me), claim(ended)], Terms::default());

        let jobs = Store::open(&env).jobs();
        assert_eq!(Vec::from_iter(jobs[0].claims.iter().map(|claim| claim.process)), [me]);
        assert_eq!(folder(&env).metadata().unwrap().mode() & 0o7777, 0o1777);
    }

    #[test]
    fn of_two_jobs_that_claim_without_the_lock_the_later_withdraws() {
        let scratch = tempfile::tempdir().unwrap();
        let env = in_folder(scratch.path());
        let withdrew = [Store::open(&env), Store::open(&env)].map(|mut store| {
            store.record(vec![claim(ProcessId::current())], Terms::default());
            store.withdraw_if_overtaken()
        });
        assert_eq!(withdrew, [false, true]);
        assert_eq!(Store::open(&env).jobs().len(), 1);
    }

    #[test]
    fn a_stray_file_is_named_and_ignored() {
        let scratch = tempfile::tempdir().unwrap();
        std::fs::write(scratch.path().join("notes.txt"), "hello").unwrap();
        let mut store = Store::open(&in_folder(scratch.path()));
        assert!(store.jobs().is_empty());
        assert!(store.warnings[0].contains("notes.txt (not a claim of format 1)"));
    }
}
