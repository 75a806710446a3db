//! The sidecar that owns the daemon: it starts it, and stops it when the last rank has ended.

use std::io;
use std::time::Duration;

use super::daemon::{Daemon, KeeperTask};
use crate::sys::Env;
use crate::sys::sidecar::SidecarServer;

/// Its role's name.
pub const KEEPER: &str = "mps-keeper";

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// The keeper's work.
pub fn keep(env: &Env) -> io::Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let (mut sidecar, task): (SidecarServer, KeeperTask) = SidecarServer::start()?;
    // A daemon that failed is cleared away before this returns, so the answer comes after that.
    let daemon = Daemon::start(env, &task, &sidecar.signals, || sidecar.is_released());
    sidecar.answer(daemon.as_ref().map(|daemon| daemon.folder.path.as_path()))?;
    while daemon.is_ok() && sidecar.is_needed() {
        sidecar.rest(WATCH_INTERVAL);
        sidecar.admit(|late: KeeperTask| late.gpus.iter().all(|gpu| task.gpus.contains(gpu)));
    }
    // A rank may be a script that died of a signal, while its program still saves from the GPU.
    drop(sidecar);
    if let Ok(daemon) = &daemon {
        daemon.await_clients(task.limit);
    }
    Ok(())
}
