//! The folder that all jobs of a node share. Every user can write to it, so nothing in it is
//! trusted: no link is followed, no special file is read, and sizes and waits are bounded.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{self, AtFlags, Dir, FileType, FlockOperation, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

/// Room for the claims of the largest job.
const MAX_FILE: u64 = 16 << 20;
const MAX_ENTRIES: usize = 100_000;
/// A lock is given up on when no job has finished with it for this long...
const LOCK_STALL: Duration = Duration::from_secs(3);
/// ...or, however many others get their turn, after this long.
const LOCK_WAIT: Duration = Duration::from_secs(60);

/// The open folder. If it was locked, it stays so until this is dropped.
pub struct SharedFolder(File);

impl SharedFolder {
    pub fn open(path: &Path) -> io::Result<SharedFolder> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(SharedFolder(fs::open(path, flags, Mode::empty())?.into()))
    }

    pub fn open_or_create(path: &Path) -> io::Result<SharedFolder> {
        match SharedFolder::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create(path).and_then(|()| SharedFolder::open(path))
            }
            opened => opened,
        }
    }

    /// Tells whether it got the lock.
    pub fn lock(&self) -> bool {
        if fs::flock(&self.0, FlockOperation::NonBlockingLockExclusive).is_ok() {
            return true;
        }
        // Hundreds of jobs that polled would leave the holder no CPU, and a blocking call has no time limit.
        let (sender, receiver) = mpsc::sync_channel(0);
        let Ok(folder) = self.0.try_clone() else { return false };
        let block = move || {
            let locked = retry_on_intr(|| fs::flock(&folder, FlockOperation::LockExclusive));
            if sender.send(locked.is_ok()).is_err() {
                let _ = fs::flock(&folder, FlockOperation::Unlock);
            }
        };
        let Ok(thread) = std::thread::Builder::new().spawn(block) else { return false };

        let changed = || self.0.metadata().and_then(|metadata| metadata.modified()).ok();
        let start = Instant::now();
        while start.elapsed() < LOCK_WAIT {
            let before = changed();
            match receiver.recv_timeout(LOCK_STALL) {
                Ok(locked) => return thread.join().is_ok() && locked,
                Err(_) if changed() == before => break,
                Err(_) => {}
            }
        }
        false
    }

    /// The names in it, in order.
    pub fn names(&self) -> Vec<OsString> {
        let entries = Dir::read_from(&self.0).into_iter().flatten().map_while(Result::ok);
        let mut names: Vec<OsString> = entries
            .take(MAX_ENTRIES)
            .map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned())
            .collect();
        names.sort_unstable();
        names
    }

    fn open_entry(&self, name: &OsStr, access: OFlags) -> io::Result<File> {
        let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        match fs::openat(&self.0, name, flags, Mode::RUSR | Mode::WUSR) {
            Err(Errno::LOOP) => Err(io::Error::other("a symbolic link")),
            opened => Ok(opened?.into()),
        }
    }

    pub fn read(&self, name: &OsStr) -> io::Result<(Vec<u8>, Metadata)> {
        let file = self.open_entry(name, OFlags::RDONLY)?;
        let metadata = file.metadata()?;
        // A second link would count one user's claim twice, at another's bidding.
        if !metadata.is_file() || metadata.nlink() > 1 || metadata.len() > MAX_FILE {
            return Err(io::Error::other("not a plain file of at most 16 MiB"));
        }
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        file.take(metadata.len()).read_to_end(&mut bytes)?;
        Ok((bytes, metadata))
    }

    /// When an entry was last changed, to the second.
    pub fn modified(&self, name: &OsStr) -> Option<SystemTime> {
        let seconds = fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW).ok()?.st_mtime;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds.try_into().ok()?))
    }

    /// Makes a new file that everyone can read.
    pub fn write(&self, name: &OsStr, content: &[u8]) -> io::Result<File> {
        let mut file = self.open_entry(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        let written = file
            .write_all(content)
            .and_then(|()| file.set_permissions(Permissions::from_mode(0o644)));
        written.inspect_err(|_| self.remove(name))?;
        Ok(file)
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(&self.0, from, &self.0, to)?)
    }

    /// Removes an entry, if this user may.
    pub fn remove(&self, name: &OsStr) {
        let _ = fs::unlinkat(&self.0, name, AtFlags::empty());
    }

    /// Makes a named pipe that everyone can write to, and opens it.
    pub fn make_pipe(&self, name: &OsStr) -> io::Result<File> {
        fs::mknodat(&self.0, name, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
        let pipe = self.open_pipe(name, OFlags::RDWR)?;
        pipe.set_permissions(Permissions::from_mode(0o666))?;
        Ok(pipe)
    }

    pub fn open_pipe(&self, name: &OsStr, access: OFlags) -> io::Result<File> {
        let pipe = self.open_entry(name, access)?;
        let metadata = pipe.metadata()?;
        if !metadata.file_type().is_fifo() || metadata.nlink() > 1 {
            return Err(io::Error::other("not a named pipe"));
        }
        Ok(pipe)
    }
}

impl Drop for SharedFolder {
    /// Closing would not release the lock if another thread had forked meanwhile.
    fn drop(&mut self) {
        let _ = fs::flock(&self.0, FlockOperation::Unlock);
    }
}

/// Makes the folder writable by all before it appears under its name.
fn create(path: &Path) -> io::Result<()> {
    let parent = path.parent().unwrap_or(".".as_ref());
    std::fs::create_dir_all(parent)?;
    let draft = tempfile::Builder::new().prefix(".gpurun-").tempdir_in(parent)?;
    let draft = draft.path();
    let opened = SharedFolder::open(draft)
        .and_then(|folder| folder.0.set_permissions(Permissions::from_mode(0o1777)));
    // Not every file system can refuse to replace; there, a plain rename is the best there is.
    let renamed = opened.and_then(|()| {
        match fs::renameat_with(fs::CWD, draft, fs::CWD, path, fs::RenameFlags::NOREPLACE) {
            Err(Errno::INVAL) => std::fs::rename(draft, path),
            result => Ok(result?),
        }
    });
    renamed.or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
}
