//! The folder of claims. Every user can write to it, so nothing in it is trusted: no link is
//! followed, no special file is read, and sizes and waits are bounded.

use std::ffi::CStr;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, Dir, FlockOperation, Mode, OFlags};

use super::claim::{Claim, ClaimFile, FORMAT, Held};
use crate::sys::command::{poll, quote};
use crate::sys::{self, Env, reason};

/// Room for the claims of the largest job.
const MAX_FILE: u64 = 16 << 20;
const READING_TIME: Duration = Duration::from_secs(2);
/// A lock is given up on when no job has finished with it for this long...
const LOCK_STALL: Duration = Duration::from_secs(3);
/// ...or, however many others get their turn, after this long.
const LOCK_WAIT: Duration = Duration::from_secs(15);

/// Where claims are kept.
pub fn folder(env: &Env) -> &Path {
    env.path("GPURUN_STATE_DIR").unwrap_or("/dev/shm/gpurun".as_ref())
}

/// The open folder. If it was locked, it stays so until this is dropped.
pub struct Store {
    path: PathBuf,
    folder: Option<File>,
    is_locked: bool,
    /// What went wrong so far.
    pub warnings: Vec<String>,
}

fn open_folder(path: &Path) -> io::Result<File> {
    Ok(fs::open(
        path,
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )?
    .into())
}

/// Makes the folder writable by all before it appears under its name.
fn create_folder(path: &Path) -> io::Result<()> {
    let parent = path.parent().unwrap_or(".".as_ref());
    std::fs::create_dir_all(parent)?;
    let draft = tempfile::Builder::new().prefix(".gpurun-").tempdir_in(parent)?;
    let draft = draft.path();
    let opened = open_folder(draft)
        .and_then(|folder| folder.set_permissions(Permissions::from_mode(0o1777)));
    // Not every file system can refuse to replace; there, a plain rename is the best there is.
    let renamed = opened.and_then(|()| {
        match fs::renameat_with(fs::CWD, draft, fs::CWD, path, fs::RenameFlags::NOREPLACE) {
            Err(rustix::io::Errno::INVAL) => std::fs::rename(draft, path),
            result => Ok(result?),
        }
    });
    renamed.or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
}

impl Store {
    /// Opens the folder to look at it.
    pub fn open(env: &Env) -> Store {
        let path = folder(env);
        match open_folder(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Store::new(path, Ok(None)),
            opened => Store::new(path, opened.map(Some)),
        }
    }

    /// Opens the folder to choose and claim, while no other job does.
    pub fn lock(env: &Env) -> Store {
        let path = folder(env);
        let opened = match open_folder(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create_folder(path).and_then(|()| open_folder(path))
            }
            result => result,
        };
        let mut store = Store::new(path, opened.map(Some));
        store.is_locked = store.folder.as_ref().is_some_and(take_lock);
        if store.folder.is_some() && !store.is_locked {
            store.warn("is kept locked by some process, so jobs that start together may choose the same GPU");
        }
        store
    }

    fn new(path: &Path, opened: io::Result<Option<File>>) -> Store {
        let mut store =
            Store { path: path.to_owned(), folder: None, is_locked: false, warnings: Vec::new() };
        match opened {
            Ok(folder) => store.folder = folder,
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

    /// The claims that are in force. This user's files that hold none are removed.
    pub fn claims(&mut self) -> Vec<Held> {
        let Some(folder) = &self.folder else { return Vec::new() };
        let (mut claims, mut bad, mut cut_short) = (Vec::new(), Vec::new(), false);
        let deadline = Instant::now() + READING_TIME;
        let entries = Dir::read_from(folder).into_iter().flatten().map_while(Result::ok);
        let own_draft = format!(".{}-", sys::uid());
        for entry in entries {
            let name = entry.file_name().to_bytes();
            // Drafts are written under the lock, so one that we see now is of a job that was killed at it.
            if self.is_locked && name.starts_with(own_draft.as_bytes()) {
                let _ = fs::unlinkat(folder, entry.file_name(), AtFlags::empty());
            }
            if name.starts_with(b".") {
                continue;
            }
            cut_short = Instant::now() > deadline;
            if cut_short {
                break;
            }
            match read_file(folder, entry.file_name(), deadline) {
                Ok(held) => claims.extend(held),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => bad.push(format!(
                    "{} ({})",
                    quote(&*entry.file_name().to_string_lossy()),
                    reason(&error)
                )),
            }
        }
        if let Some(first) = bad.first() {
            let more =
                if bad.len() > 1 { format!(" and {} more", bad.len() - 1) } else { String::new() };
            self.warn(&format!("holds {first}{more}, ignored until its owner removes it"));
        }
        if cut_short {
            self.warn("holds too much to read, so some claims are not counted");
        }
        claims
    }

    /// Ends the claims of the calling process, and releases the lock.
    pub fn release(mut self) -> Vec<String> {
        if let Some(folder) = &self.folder
            && let Err(error) = drop_own_claims(folder)
        {
            let cause = reason(&error);
            self.warn(&format!(
                "cannot be changed ({cause}), so the claim lasts until the process ends"
            ));
        }
        self.warnings
    }

    /// Records a job's claims, and releases the lock.
    pub fn record(mut self, claims: Vec<Claim>) -> Vec<String> {
        if let Some(folder) = &self.folder
            && !claims.is_empty()
            && let Err(error) = write_file(folder, claims)
        {
            self.warn(&format!(
                "takes no claim ({}), so other jobs will not know of this one",
                reason(&error)
            ));
        }
        self.warnings
    }
}

fn take_lock(folder: &File) -> bool {
    let changed = || folder.metadata().and_then(|metadata| metadata.modified()).ok();
    let mut progress = (changed(), Instant::now());
    let attempt = || {
        if changed() != progress.0 {
            progress = (changed(), Instant::now());
        }
        let locked = fs::flock(folder, FlockOperation::NonBlockingLockExclusive).is_ok();
        (locked || progress.1.elapsed() > LOCK_STALL).then_some(locked)
    };
    poll(LOCK_WAIT, attempt).unwrap_or(false)
}

fn read_file(folder: &File, name: &CStr, deadline: Instant) -> io::Result<Vec<Held>> {
    let flags =
        OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file =
        File::from(fs::openat(folder, name, flags, Mode::empty()).map_err(
            |error| match error {
                rustix::io::Errno::LOOP => io::Error::other("a symbolic link"),
                other => other.into(),
            },
        )?);
    let metadata = file.metadata()?;
    // A second link would count one user's claim twice, at another's bidding.
    if !metadata.is_file() || metadata.nlink() > 1 || metadata.len() > MAX_FILE {
        return Err(io::Error::other("not a plain file of at most 16 MiB"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_FILE).read_to_end(&mut bytes)?;
    let parsed =
        serde_json::from_slice::<ClaimFile>(&bytes).ok().filter(|file| file.format == FORMAT);
    let claims =
        parsed.ok_or_else(|| io::Error::other(format!("not a claim of format {FORMAT}")))?.claims;
    // A time in the future would make a claim last for ever.
    let age = metadata.modified()?.elapsed().unwrap_or_else(|ahead| ahead.duration());
    let in_time = claims.into_iter().take_while(|_| Instant::now() <= deadline);
    let held: Vec<Held> = in_time.filter_map(|claim| claim.held(metadata.uid(), age)).collect();
    if held.is_empty() && metadata.uid() == sys::uid() && Instant::now() <= deadline {
        let _ = fs::unlinkat(folder, name, AtFlags::empty());
    }
    Ok(held)
}

fn drop_own_claims(folder: &File) -> io::Result<()> {
    let (me, own_prefix) = (sys::process::ProcessId::current(), format!("{}-", sys::uid()));
    let entries: Vec<_> = Dir::read_from(folder)?.map_while(Result::ok).collect();
    for name in entries.iter().map(|entry| entry.file_name()) {
        if !name.to_bytes().starts_with(own_prefix.as_bytes()) {
            continue;
        }
        let held = read_file(folder, name, Instant::now() + READING_TIME).unwrap_or_default();
        let (mine, rest): (Vec<_>, Vec<_>) =
            held.into_iter().map(|held| held.claim).partition(|claim| claim.process == me);
        if !mine.is_empty() {
            if !rest.is_empty() {
                write_file(folder, rest)?;
            }
            fs::unlinkat(folder, name, AtFlags::empty())?;
        }
    }
    Ok(())
}

fn write_file(folder: &File, claims: Vec<Claim>) -> io::Result<()> {
    let name = format!("{}-{}.json", sys::uid(), sys::random_name());
    let draft = format!(".{name}");
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(folder, &draft, flags, Mode::RUSR | Mode::WUSR)?);
    let written = (|| {
        file.write_all(&serde_json::to_vec(&ClaimFile { format: FORMAT, claims })?)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        Ok(fs::renameat(folder, &draft, folder, &name)?)
    })();
    written.inspect_err(|_| _ = fs::unlinkat(folder, &draft, AtFlags::empty()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::process::{self, ProcessId};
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
        assert_eq!(Store::lock(&env).record(vec![claim(me), claim(ended)]), [""; 0]);

        let held = Store::open(&env).claims();
        assert_eq!(Vec::from_iter(held.iter().map(|held| held.claim.process)), [me]);
        assert_eq!(folder(&env).metadata().unwrap().mode() & 0o7777, 0o1777);
    }

    #[test]
    fn a_stray_file_is_named_and_ignored() {
        let scratch = tempfile::tempdir().unwrap();
        std::fs::write(scratch.path().join("notes.txt"), "hello").unwrap();
        let mut store = Store::open(&in_folder(scratch.path()));
        assert!(store.claims().is_empty());
        assert!(store.warnings[0].contains("notes.txt (not a claim of format 1)"));
    }
}
