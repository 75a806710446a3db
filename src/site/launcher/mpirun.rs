//! Finding the mpirun that belongs to a program's MPI, and its options.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::search_paths;
use crate::fault::Fault;
use crate::launch::flavour::Flavour;
use crate::launch::{Launch, Layout, has_hosts, words};
use crate::site::mpi::{Implementation, Mpi};
use crate::sys::command::{self, quote};
use crate::sys::{self, Env, file_name};

/// Debian installs both families side by side under the longer names.
const NAMES: [&str; 5] = ["mpirun", "mpiexec", "mpirun.openmpi", "mpiexec.mpich", "mpiexec.hydra"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Open MPI up to version 4.
    Orte,
    /// Open MPI from version 5.
    Prrte,
    Hydra,
    /// Anything else, of which only `-n` is assumed.
    Other,
}

pub struct Mpirun {
    pub path: PathBuf,
    kind: Kind,
}

pub fn missing(flavour: &Flavour) -> Fault {
    let wanted = if let Some(mpi) = flavour.mpi() {
        format!("the mpirun of {}", mpi.implementation)
    } else {
        "mpirun".into()
    };
    Fault::failed(format!(
        "{wanted} is not on PATH; load the module that the program was built with, or give --launcher PATH"
    ))
}

impl Mpirun {
    fn identify(path: PathBuf) -> Mpirun {
        let by_version = || {
            let version =
                command::stdout(Command::new(&path).arg("--version"), Duration::from_secs(20))
                    .unwrap_or_default();
            match version.split_once("(Open MPI) ").or(version.split_once("(OpenRTE) ")) {
                Some((_, number))
                    if number.starts_with(['1', '2', '3', '4']) && number[1..].starts_with('.') =>
                {
                    Kind::Orte
                }
                Some(_) => Kind::Prrte,
                None if version.contains("HYDRA") || version.contains("Intel(R) MPI") => {
                    Kind::Hydra
                }
                None => Kind::Other,
            }
        };
        let kind = match file_name(&path.canonicalize().unwrap_or_default()).as_str() {
            "orterun" => Kind::Orte,
            "mpiexec.hydra" => Kind::Hydra,
            _ => by_version(),
        };
        Mpirun { path, kind }
    }

    pub fn implementation(&self) -> Option<Implementation> {
        match self.kind {
            Kind::Orte | Kind::Prrte => Some(Implementation::OpenMpi),
            Kind::Hydra => {
                let file = self.path.canonicalize().unwrap_or_default();
                file.parent().and_then(Implementation::relative_in).or(Some(Implementation::Mpich))
            }
            Kind::Other => None,
        }
    }

    /// Whether it is the very launcher of that MPI. Cray's comes with PALS, and has no mark.
    fn belongs_to(&self, mpi: &Mpi) -> bool {
        self.implementation().unwrap_or(Implementation::Cray) == mpi.implementation
    }

    fn serves(&self, mpi: &Mpi) -> bool {
        let is_of_family = self.implementation().is_some_and(|own| own.family() == mpi.family());
        (is_of_family || self.belongs_to(mpi)) && !(self.kind == Kind::Prrte && mpi.uses_orte)
    }

    fn all_in(bin: &Path) -> impl Iterator<Item = Mpirun> {
        let paths = NAMES.iter().map(|name| bin.join(name));
        paths.filter(|path| command::is_executable(path)).map(Mpirun::identify)
    }

    pub fn in_folder(bin: &Path) -> Option<Mpirun> {
        Mpirun::all_in(bin).next()
    }

    /// The one installed with the program's MPI library. Else that MPI's own on `PATH`, or the
    /// first there of its family.
    pub fn find(env: &Env, flavour: &Flavour) -> Option<Mpirun> {
        let on_path =
            || NAMES.iter().flat_map(|name| env.find_programs(name)).map(Mpirun::identify);
        let Some(mpi) = flavour.mpi() else {
            return on_path().next().map(|found| found.without_script(env));
        };
        let mut beside = mpi.bins.iter().flat_map(|bin| Mpirun::all_in(bin));
        // `--mpi mpich` stands for the whole family.
        let is_own =
            |mpirun: &Mpirun| mpi.implementation == Implementation::Mpich || mpirun.belongs_to(mpi);
        beside
            .find(|mpirun| mpirun.serves(mpi))
            .or_else(|| on_path().find(|mpirun| mpirun.serves(mpi) && is_own(mpirun)))
            .or_else(|| on_path().find(|mpirun| mpirun.serves(mpi)))
            .map(|found| found.without_script(env))
    }

    /// Intel's mpirun is a script that passes on no signal, and runs whichever `mpiexec.hydra` is
    /// on `PATH`. It is needed only for the list of hosts that it takes from a scheduler.
    fn without_script(self, env: &Env) -> Mpirun {
        let hydra = self.path.with_file_name("mpiexec.hydra");
        let is_needed =
            has_hosts(env, &[]) && env.find_program("mpiexec.hydra").as_ref() == Some(&hydra);
        let is_intels = self.implementation() == Some(Implementation::Intel);
        if is_intels && !is_needed && command::is_executable(&hydra) {
            return Mpirun { path: hydra, ..self };
        }
        self
    }

    pub fn required(env: &Env, flavour: &Flavour) -> Result<Mpirun, Fault> {
        Mpirun::find(env, flavour).ok_or_else(|| missing(flavour))
    }

    /// The one that the user named, unless it is certainly the wrong one.
    pub fn named(env: &Env, path: PathBuf, flavour: &Flavour) -> Result<Mpirun, Fault> {
        let mpirun = Mpirun::identify(path);
        match flavour {
            Flavour::Known(mpi)
                if mpirun.kind != Kind::Other
                    && !mpirun.serves(mpi)
                    && !mpi.has_foreign_client(env) =>
            {
                Err(Fault::failed(format!(
                    "--launcher {} is not of the program's {}, so the ranks would not form one job; drop the option",
                    quote(&mpirun.path),
                    mpi.implementation
                )))
            }
            _ => Ok(mpirun),
        }
    }

    pub fn command(self, env: &Env, layout: &Layout, extra: &[OsString]) -> Result<Launch, Fault> {
        if let Some(nodes) = layout.nodes.filter(|&nodes| nodes > 1 && !has_hosts(env, extra)) {
            return Err(Fault::usage(format!(
                "-N {nodes}: mpirun knows no other host; name them with --launcher-arg"
            )));
        }
        // Called by its full path, Open MPI adds its own folders to the ranks' search paths.
        let name = self.path.file_name().filter(|name| {
            env.find_program(name).and_then(|found| found.canonicalize().ok())
                == self.path.canonicalize().ok()
        });
        let mut args = vec![name.unwrap_or(self.path.as_os_str()).to_owned()];
        let mut variables = Vec::new();
        args.extend(words([&"-n", &layout.ranks]));
        let per_node = layout.per_node.or(layout.nodes.map(|nodes| layout.ranks.div_ceil(nodes)));
        let hosts: Vec<String> =
            layout.hosts.iter().map(|(host, ranks)| format!("{host}:{ranks}")).collect();
        let hosts = Some(hosts.join(",")).filter(|hosts| !hosts.is_empty());
        match self.kind {
            Kind::Orte | Kind::Prrte => {
                // Open MPI's own binding would escape the CPU mask that we were given.
                args.extend(words([&"--bind-to", &"none"]));
                match per_node {
                    Some(count) => args
                        .extend(words([&"--map-by", &format!("ppr:{count}:node:oversubscribe")])),
                    None => args.push("--oversubscribe".into()),
                }
                // Its threaded start of many ranks can hang when they all exit at once.
                let setting = if self.kind == Kind::Orte { "--mca" } else { "--prtemca" };
                args.extend(words([&setting, &"odls_base_cutoff", &(crate::plan::MAX_RANKS + 1)]));
                args.extend(hosts.iter().flat_map(|hosts| words([&"--host", hosts])));
                args.extend((sys::uid() == 0).then(|| "--allow-run-as-root".into()));
                // Over ssh it passes on only the variables that it is told to.
                let passed =
                    ["OMP_NUM_THREADS", "GPURUN_THREADS"].into_iter().filter(|name| env.has(name));
                args.extend(passed.flat_map(|name| words([&"-x", &name])));
                variables = search_paths::saved(env, extra);
                args.extend(variables.iter().flat_map(|(name, _)| words([&"-x", name])));
            }
            Kind::Hydra => {
                args.extend(per_node.iter().flat_map(|count| words([&"-ppn", count])));
                args.extend(hosts.iter().flat_map(|hosts| words([&"-hosts", hosts])));
            }
            Kind::Other if per_node.is_some() || hosts.is_some() => {
                return Err(Fault::usage(format!(
                    "{} is unknown to gpurun, so give only -n, and the layout with --launcher-arg",
                    quote(&args[0])
                )));
            }
            Kind::Other => {}
        }
        Ok(Launch { launcher: args, variables, serves: self.implementation(), ..Launch::default() })
    }
}
