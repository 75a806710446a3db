//! What gpurun knows about one launcher.

use crate::site::mpi::Mpi;
use crate::sys::Env;
use crate::sys::process::Process;
use crate::sys::signals::Received;

/// A program that starts ranks. Each has a file in this folder that fills this in.
#[derive(Debug)]
pub struct Launcher {
    /// Its part of the rendezvous socket's name and of `GPURUN_PLACED`. Ranks of different
    /// releases must agree on it, so it never changes.
    pub key: &'static str,
    /// The commands with which users start it, if gpurun must not go in front of those.
    pub commands: &'static [&'static str],
    /// Whether an ancestor of a rank is this launcher's process on the node.
    pub is_process: fn(&Env, &Process) -> bool,
    /// Whether a rank can see that process.
    pub visibility: Visibility,
    /// The variable that holds a rank's number on its node.
    pub local_rank_variable: &'static str,
    /// Reads the rest of what it tells a rank; `None` if it has not started this process.
    pub read_numbers: fn(&Env, &Lineage) -> Option<RankNumbers>,
    /// Variables that tell one launch from another, for when its process is hidden.
    pub launch_variables: &'static [&'static str],
    /// An option of that process whose value names the launch on every node, if those variables do not.
    pub launch_option: Option<&'static str>,
    /// Whether that process may serve several launches at once, so that the variables always count.
    pub serves_many_launches: bool,
    /// Whether it can make one world of the ranks of an MPI, given its process on the node.
    pub serves: fn(&Env, &Mpi, Option<&Process>) -> bool,
    /// Ends the whole job. Most launchers do that by themselves when a rank fails.
    pub abort: fn(&Env, &Abort),
    /// Whether its ranks are the scheduler's own tasks, each with resources of its own.
    pub starts_tasks: bool,
    /// Whether programs under it usually take their local rank as their device number.
    pub device_is_local_rank: bool,
    /// For a launcher that signals every process of a job: how a rank tells `gpurun -n` of that.
    pub report_signal: Option<fn(Received)>,
}

impl Launcher {
    /// The values that suit most launchers.
    pub const USUAL: Launcher = Launcher {
        key: "",
        commands: &[],
        is_process: |_, _| false,
        visibility: Visibility::UsersOwn,
        local_rank_variable: "",
        read_numbers: |_, _| None,
        launch_variables: &[],
        launch_option: None,
        serves_many_launches: false,
        serves: |_, _, _| true,
        abort: |_, _| {},
        starts_tasks: false,
        device_is_local_rank: false,
        report_signal: None,
    };
}

impl PartialEq for Launcher {
    fn eq(&self, other: &Launcher) -> bool {
        self.key == other.key
    }
}

/// When a launcher's process can be missing from a rank's `/proc`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Visibility {
    /// Never. If it is not there, its variables are stale.
    Always,
    /// It runs as the user, so only a container hides it.
    UsersOwn,
    /// It runs as root, so `hidepid` hides it too.
    Daemon,
}

/// A rank's process and its launcher's, as far as `/proc` shows them.
#[derive(Clone, Copy, Default)]
pub struct Lineage<'a> {
    pub rank: Option<&'a Process>,
    pub launcher: Option<&'a Process>,
}

/// What a launcher tells a rank, besides its local rank.
pub struct RankNumbers {
    /// Its rank in the job.
    pub rank: Option<usize>,
    /// The number of ranks in the job.
    pub size: Option<usize>,
    /// The number of ranks on its node.
    pub local_size: usize,
}

/// A rank's wish to end its job.
pub struct Abort {
    /// The exit status.
    pub status: u8,
    /// Whether `gpurun -n` started the launcher.
    pub launched: bool,
    /// Whether the launcher has told the rank the job's size.
    pub size_is_known: bool,
}
