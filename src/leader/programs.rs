//! What the leader reads from the ranks' executables.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::admission::Admitted;
use crate::fault::Fault;
use crate::gpu::diagnosis::program::COLLECTIVES;
use crate::launch;
use crate::options::MpiChoice;
use crate::protocol::RankRequest;
use crate::site::{Identity, Job};
use crate::sys::Env;
use crate::sys::command::quote;
use crate::sys::elf::Linking;

/// One of the different programs that a node's ranks run.
pub struct ExaminedProgram {
    path: PathBuf,
    /// Its `--mpi`.
    mpi: Option<MpiChoice>,
    /// Why this launcher would not make one job of its ranks.
    pub refusal: Option<Fault>,
    /// NCCL or its like, if it links that and shares the node with other ranks.
    collectives: Option<&'static str>,
}

fn program_of(request: &RankRequest) -> Option<(&Path, Option<MpiChoice>)> {
    let settings = &request.settings;
    let mpi = settings.mpi.or(settings.torch.then_some(MpiChoice::None));
    Some((Path::new(request.program.as_ref()?), mpi))
}

/// Reads programs. Unlike a [`Job`], it can be used on another thread.
pub struct Examiner<'a> {
    env: &'a Env,
    identity: &'a Identity,
    /// Whether `gpurun -n` has chosen the launcher, which then needs no check.
    launched: bool,
}

impl Examiner<'_> {
    pub fn of(job: &Job) -> Examiner<'_> {
        Examiner { env: &job.env, identity: &job.identity, launched: job.launched }
    }

    /// The program of one rank. If that has libraries, this waits for the dynamic loader.
    pub fn examine(&self, request: &RankRequest) -> Option<ExaminedProgram> {
        program_of(request).map(|(path, mpi)| self.read(path, mpi))
    }

    /// The programs of all `requests`. One of them may be `known` already.
    pub fn examine_all(
        &self,
        requests: &[RankRequest],
        mut known: Option<ExaminedProgram>,
    ) -> Vec<ExaminedProgram> {
        let different: BTreeSet<_> = requests.iter().filter_map(program_of).collect();
        let examine = |(path, mpi)| {
            let known = known.take_if(|known| (known.path.as_path(), known.mpi) == (path, mpi));
            known.unwrap_or_else(|| self.read(path, mpi))
        };
        different.into_iter().map(examine).collect()
    }

    fn read(&self, path: &Path, mpi: Option<MpiChoice>) -> ExaminedProgram {
        let mut program =
            ExaminedProgram { path: path.to_owned(), mpi, refusal: None, collectives: None };
        if self.identity.size > 1 && !self.launched {
            program.refusal = launch::check_one_world(self.env, self.identity, path, mpi).err();
        }
        if self.identity.local_size > 1 {
            program.collectives = linked_collectives(path);
        }
        program
    }
}

impl ExaminedProgram {
    /// What will go wrong for it under this plan.
    pub fn warnings(&self, admitted: &Admitted) -> Vec<String> {
        let shim = admitted.node_view.own().shim();
        let mut warnings = Vec::from_iter(shim.and_then(|shim| shim.defeated_by(&self.path)));
        if admitted.plan.most_on_one_gpu() > 1
            && let Some(library) = self.collectives
        {
            warnings.push(format!(
                "{} links {library}, which fails when ranks share a GPU; use --ranks-per-gpu 1",
                quote(&self.path)
            ));
        }
        warnings
    }
}

fn linked_collectives(program: &Path) -> Option<&'static str> {
    let needed = Linking::read(program)?.needed;
    let is_linked = |(stem, _): &(&str, &str)| needed.iter().any(|name| name.starts_with(stem));
    COLLECTIVES.into_iter().find(is_linked).map(|(_, library)| library)
}
