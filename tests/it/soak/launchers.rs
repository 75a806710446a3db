//! Jobs that share one node, under several launchers.

use std::collections::BTreeMap;

use gpurun::internal::sys::command::quote;
use proptest::prelude::*;

use super::{
    Outcomes, await_no_process, demand, draw, find_leftovers, is_even, launches, run_rounds,
    saved_output,
};
use crate::support::*;

const GPUS: usize = 3;
const LIMIT_SECONDS: u32 = 90;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Start {
    Gpurun,
    OpenMpi,
    Mpich,
    /// A launcher that ends no rank when another fails, as a plain srun does.
    Careless,
}

/// What befalls one job. Rank 0 gets a head start, so that it is the leader.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    None,
    /// This rank is killed after so many milliseconds.
    Killed(usize, u32),
    /// This rank comes after the rendezvous's time limit.
    Late(usize),
}

/// What is wrong with the node.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    None,
    NvmlHangs(&'static str),
    GpuLost(usize),
    StateFull,
}

#[derive(Clone, Debug)]
struct Job {
    start: Start,
    ranks: usize,
    options: &'static str,
    mishap: Mishap,
}

#[derive(Clone, Debug)]
struct Round {
    trouble: Trouble,
    jobs: Vec<Job>,
}

fn job() -> impl Strategy<Value = Job> {
    let start = proptest::sample::select(
        &[Start::Gpurun, Start::OpenMpi, Start::Mpich, Start::Careless][..],
    );
    let options =
        proptest::sample::select(&["", "", "--gpu-mem 1G", "--mps", "--report=report"][..]);
    (start, 2..9usize, options).prop_flat_map(|(start, ranks, options)| {
        let mishap = prop_oneof![
            3 => Just(Mishap::None),
            2 => (0..90u32).prop_map(|time| Mishap::Killed(0, time)),
            2 => (1..ranks, 0..60u32).prop_map(|(rank, time)| Mishap::Killed(rank, time)),
            1 => (0..ranks).prop_map(Mishap::Late),
        ];
        mishap.prop_map(move |mishap| Job { start, ranks, options, mishap })
    })
}

fn round() -> impl Strategy<Value = Round> {
    let calls =
        &["nvmlInit_v2", "nvmlDeviceGetCount_v2", "nvmlDeviceGetMemoryInfo_v2", "nvmlShutdown"][..];
    let trouble = prop_oneof![
        5 => Just(Trouble::None),
        1 => proptest::sample::select(calls).prop_map(Trouble::NvmlHangs),
        1 => (0..GPUS).prop_map(Trouble::GpuLost),
        1 => Just(Trouble::StateFull),
    ];
    (trouble, proptest::collection::vec(job(), 1..4))
        .prop_map(|(trouble, jobs)| Round { trouble, jobs })
}

impl Job {
    fn script(&self, number: usize, trouble: Trouble) -> String {
        let Job { ranks, options, .. } = self;
        let mishap = match self.mishap {
            Mishap::None => String::new(),
            Mishap::Killed(rank, time) => format!("VICTIM={rank} AFTER=0.{time:03}"),
            Mishap::Late(rank) => format!("LATE={rank}"),
        };
        let timeout = if matches!(trouble, Trouble::NvmlHangs(_)) { "0.5" } else { "60" };
        let gpurun = format!("gpurun --meet-timeout 1 --driver-timeout {timeout} {options}");
        let launch = match self.start {
            Start::Gpurun if self.mishap == Mishap::None => {
                format!("{gpurun} -n {ranks} --mpi none ./rank env")
            }
            // Under `gpurun -n` nothing of ours runs before the placement, where a mishap must start.
            Start::Gpurun | Start::Careless => format!("./launcher {ranks} ./rank {gpurun}"),
            Start::OpenMpi => format!("mpirun.openmpi -n {ranks} ./rank {gpurun}"),
            Start::Mpich => format!("mpiexec.mpich -n {ranks} ./rank {gpurun}"),
        };
        // Open MPI's launchers race for one folder otherwise.
        let own = format!("mkdir tmp{number}; TMPDIR=$PWD/tmp{number}");
        // A background job keeps the open input of `Output::of` only if it names it.
        format!(
            "{{ {own} {mishap} timeout -k 5 {LIMIT_SECONDS} {launch} >out{number} 2>err{number}; echo $? >status{number}; }} <&0 &\n"
        )
    }

    /// Checks how it ended, and names that.
    fn judge(&self, output: &Output, trouble: Trouble) -> Result<&'static str, String> {
        let demand = |holds, what| demand(holds, what, output);
        demand(output.status != 124 && !output.stderr.contains("panicked"), "it hung or panicked")?;
        let is_killed = matches!(self.mishap, Mishap::Killed(..));
        let mut loads = BTreeMap::new();
        let mut ranks = Vec::new();
        // Launchers put notices on standard output too, and a dying job's CUDA may have no answer.
        for words in output.stdout.lines().map(|line| line.split(' ').collect::<Vec<_>>()) {
            let [rank, found, "1", mps, planned] = words[..] else { continue };
            demand(planned[4..] == *found, "a rank has another GPU than planned")?;
            demand(
                !matches!(trouble, Trouble::GpuLost(lost) if uuid(lost) == planned),
                "a rank has the lost GPU",
            )?;
            demand(is_killed || (mps == "1") == (self.options == "--mps"), "MPS is not as asked")?;
            *loads.entry(planned).or_insert(0usize) += 1;
            ranks.push(rank);
        }
        let errors: Vec<&str> = output
            .messages()
            .into_iter()
            .filter(|line| {
                line.contains("did not answer") || line.contains("ended before it could answer")
            })
            .collect();
        if let Trouble::NvmlHangs(_) = trouble {
            demand(ranks.is_empty() && output.status != 0, "it ran without a driver")?;
            return demand(is_killed || !errors.is_empty(), "it failed and did not say why")
                .map(|()| "driver hang reported");
        }
        if is_killed {
            demand(output.status != 0, "a rank's death went unnoticed")?;
            // The other launchers end the job themselves, and say so.
            let is_explained = !errors.is_empty()
                || ranks.len() + 1 >= self.ranks
                || matches!(self.start, Start::OpenMpi | Start::Mpich);
            demand(is_explained, "ranks ended in silence")?;
            return Ok(if errors.is_empty() {
                "killed; the launcher reports it"
            } else {
                "leader's death reported"
            });
        }
        demand(output.status == 0 && ranks.len() == self.ranks, "not every rank ran")?;
        demand(
            trouble != Trouble::StateFull || output.stderr.contains("takes no claim"),
            "the full folder went unmentioned",
        )?;
        if output.stderr.contains("did not arrive") {
            return Ok("placed, with absent ranks named");
        }

        let usable = GPUS - usize::from(matches!(trouble, Trouble::GpuLost(_)));
        demand(is_even(&loads, usable), "the ranks are not spread evenly").map(|()| "placed")
    }
}

impl Round {
    fn run(&self) -> Outcomes {
        let mut env = TestEnv::new(GPUS).with_mps();
        env.change(|machine| match self.trouble {
            Trouble::NvmlHangs(call) => machine.hangs = vec![call.into()],
            Trouble::GpuLost(gpu) => machine.gpus[gpu].lost = true,
            Trouble::None | Trouble::StateFull => {}
        });
        env.install("soak-rank.sh", "rank");
        env.install("pals-launcher.sh", "launcher");
        let fill = "mount -t tmpfs -o size=4k none state; head -c 4096 /dev/zero >state/.ballast";
        let jobs: String = self
            .jobs
            .iter()
            .enumerate()
            .map(|(number, job)| job.script(number, self.trouble))
            .collect();
        // A /dev/shm of its own shows which MPS folders are this round's.
        let script = format!(
            "cp {} device; mkdir state shm; mount --bind shm /dev/shm; {}\n{jobs}wait",
            device_program(),
            if self.trouble == Trouble::StateFull { fill } else { "" }
        );
        env.sh(&format!("unshare -m bash -c {}", quote(script)));
        let judge = |(number, job): (usize, &Job)| {
            let output = saved_output(&env, &number.to_string())?;
            job.judge(&output, self.trouble).map_err(|fault| format!("job {number}: {fault}"))
        };
        let outcomes = self.jobs.iter().enumerate().map(judge).collect::<Result<_, _>>()?;

        await_no_process(&env)?;
        env.change(|machine| machine.hangs.clear());
        let left = env.sh(&find_leftovers("state shm")).ok().stdout;
        demand(left.is_empty(), "these are left", &left).map(|()| outcomes)
    }
}

#[test]
fn every_launch_ends_in_a_placement_or_a_clear_error() {
    require!(root(), "root");
    let rounds = draw(launches().unwrap_or(40), round(), |round| &mut round.jobs);
    run_rounds("launchers on one node", &rounds, 4, |_, round| round.run());
}
