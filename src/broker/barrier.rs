//! What keeps a job off a GPU, and how the user is told.

use std::fmt;

use crate::node::GpuIndex;
use crate::sys::user_name;
use crate::units::Mib;

/// A message names this many blockers at most.
pub const MOST_NAMED: usize = 4;

/// A process that has a GPU, or waits for one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blocker {
    /// Its pid.
    pub pid: u32,
    /// Its user, if that can be seen.
    pub uid: Option<u32>,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid {}", self.pid)?;
        self.uid.map_or(Ok(()), |uid| write!(f, " of {}", user_name(uid)))
    }
}

/// Why a GPU is not to be had now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Barrier {
    /// A job on it allows only this many jobs there, and they are there.
    Reserved(Blocker, usize),
    /// It has more company than this job allows. The driver may not say whose.
    InUse(Option<Blocker>),
    /// An earlier waiter has collected it.
    Collected(Blocker),
    /// It is this busy, which is more than `--max-busy`.
    Busy(u32),
    /// Memory is short, and the largest part is this claim's.
    MemoryClaimed(Blocker, Mib),
    /// Memory is short, and the largest part is held by this process without a claim.
    MemoryUsed(Blocker, Mib),
    /// Only this much memory is free, and the driver does not say who has the rest.
    MemoryShort(Mib),
}

impl Barrier {
    /// Who is in the way.
    pub fn blocker(self) -> Option<Blocker> {
        match self {
            Barrier::Reserved(blocker, _)
            | Barrier::Collected(blocker)
            | Barrier::MemoryClaimed(blocker, _)
            | Barrier::MemoryUsed(blocker, _) => Some(blocker),
            Barrier::InUse(blocker) => blocker,
            Barrier::Busy(_) | Barrier::MemoryShort(_) => None,
        }
    }

    /// `pid 812 of bob has reserved GPU 6`.
    fn as_fact(self, gpus: &[GpuIndex]) -> String {
        let (is, has) = if gpus.len() == 1 { ("is", "has") } else { ("are", "have") };
        let gpus = named(gpus);
        match self {
            Barrier::Reserved(blocker, 1) => format!("{blocker} has reserved {gpus}"),
            Barrier::Reserved(blocker, most) => {
                format!("{blocker} allows only {most} jobs on {gpus}")
            }
            Barrier::InUse(Some(blocker)) => format!("{blocker} is on {gpus}"),
            Barrier::InUse(None) => format!("a process that cannot be seen is on {gpus}"),
            Barrier::Collected(blocker) => format!("{blocker} waits in line for {gpus}"),
            Barrier::Busy(percent) => format!("{gpus} {is} {percent}% busy"),
            Barrier::MemoryClaimed(blocker, size) => {
                format!("{blocker} has claimed {size} on {gpus}")
            }
            Barrier::MemoryUsed(blocker, size) => format!("{blocker} uses {size} on {gpus}"),
            Barrier::MemoryShort(free) => format!("{gpus} {has} {free} free"),
        }
    }

    /// What follows "waiting": `for pid 812 of bob on GPU 6`.
    fn as_awaited(self, gpus: &[GpuIndex]) -> String {
        let gpus = named(gpus);
        match (self, self.blocker()) {
            (Barrier::Collected(blocker), _) => format!("behind {blocker}"),
            (_, Some(blocker)) => format!("for {blocker} on {gpus}"),
            (Barrier::Busy(_), _) => format!("for {gpus} to be less busy"),
            (Barrier::MemoryShort(_), _) => format!("for memory on {gpus}"),
            (_, None) => format!("for a process that cannot be seen on {gpus}"),
        }
    }
}

/// `GPU 6`, `GPUs 4,5`.
pub fn named(gpus: &[GpuIndex]) -> String {
    let numbers: Vec<String> = gpus.iter().map(ToString::to_string).collect();
    format!("GPU{} {}", if gpus.len() == 1 { "" } else { "s" }, numbers.join(","))
}

/// `pid 812 of bob has reserved GPUs 0,1, and GPU 2 is 90% busy`.
pub fn describe(barriers: &[(GpuIndex, Barrier)]) -> String {
    in_words(barriers, Barrier::as_fact, MOST_NAMED)
}

/// `for pid 812 of bob on GPU 6, and behind pid 900 of eve`.
pub fn describe_awaited(barriers: &[(GpuIndex, Barrier)], most_named: usize) -> String {
    in_words(barriers, Barrier::as_awaited, most_named)
}

fn in_words(
    barriers: &[(GpuIndex, Barrier)],
    say: fn(Barrier, &[GpuIndex]) -> String,
    most: usize,
) -> String {
    // GPUs of which the same would be said share a clause.
    let mut groups: Vec<(String, Barrier, Vec<GpuIndex>)> = Vec::new();
    for &(gpu, barrier) in barriers {
        let words = say(barrier, &[]);
        match groups.iter_mut().find(|(known, ..)| *known == words) {
            Some((.., gpus)) => gpus.push(gpu),
            None => groups.push((words, barrier, vec![gpu])),
        }
    }
    let mut clauses: Vec<String> =
        groups.iter().take(most).map(|(_, barrier, gpus)| say(*barrier, gpus)).collect();
    if groups.len() > most {
        clauses.push(format!("{} more (see gpurun status)", groups.len() - most));
    }
    match clauses.split_last() {
        Some((last, rest @ [_, ..])) => format!("{}, and {last}", rest.join(", ")),
        _ => clauses.concat(),
    }
}
