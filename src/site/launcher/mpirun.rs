//! Finding the mpirun that belongs to a program's MPI. Several launchers go by that name.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::hydra::HostCounts;
use super::mpirun_args::{self, MAX_HOST_LIST};
use super::open_mpi::{self, Runtime};
use super::{hydra, pals};
use crate::fault::Fault;
use crate::site::mpi::{self, Flavour, Mpi, MpiFamily, MpiLibrary, cray, intel, mpich};
use crate::site::start::{Launch, LaunchRequest, Layout};
use crate::sys::command::{self, quote};
use crate::sys::{Env, file_name};

/// Debian installs both families side by side under the longer names.
const NAMES: [&str; 5] = ["mpirun", "mpiexec", "mpirun.openmpi", "mpiexec.mpich", "mpiexec.hydra"];

#[derive(Clone, Copy, PartialEq)]
enum MpirunKind {
    OpenMpi(Runtime),
    Hydra,
    Pals,
    /// Anything else, of which only `-n` is assumed.
    Other,
}

/// An mpirun that is installed here.
pub struct Mpirun {
    pub path: PathBuf,
    kind: MpirunKind,
    /// The MPI that it came with.
    pub implementation: Option<&'static MpiLibrary>,
}

impl MpirunKind {
    /// Running the program takes time, so the name of its real `file` is tried first.
    fn of(path: &Path, file: &Path) -> MpirunKind {
        match file_name(file).as_str() {
            "orterun" => return MpirunKind::OpenMpi(Runtime::Orte),
            "mpiexec.hydra" => return MpirunKind::Hydra,
            _ => {}
        }
        let version = command::stdout(Command::new(path).arg("--version"), Duration::from_secs(20));
        let version = version.unwrap_or_default();
        match Runtime::of_version(&version) {
            Some(runtime) => MpirunKind::OpenMpi(runtime),
            None if hydra::is_its_version(&version) => MpirunKind::Hydra,
            None if pals::is_its_version(&version) => MpirunKind::Pals,
            None => MpirunKind::Other,
        }
    }
}

impl Mpirun {
    fn identify(path: PathBuf) -> Mpirun {
        let file = path.canonicalize().unwrap_or_default();
        let kind = MpirunKind::of(&path, &file);
        let implementation = match kind {
            MpirunKind::OpenMpi(_) => Some(&mpi::open_mpi::LIBRARY),
            MpirunKind::Hydra => file.parent().and_then(mpi::relative_in).or(Some(&mpich::LIBRARY)),
            MpirunKind::Pals | MpirunKind::Other => None,
        };
        Mpirun { path, kind, implementation }
    }

    /// Whether it is the very launcher of that MPI. Cray's comes with PALS, and has no mark.
    fn belongs_to(&self, mpi: &Mpi) -> bool {
        self.implementation.unwrap_or(&cray::LIBRARY) == mpi.implementation
    }

    fn serves(&self, mpi: &Mpi) -> bool {
        let is_of_family = self.implementation.is_some_and(|own| own.family == mpi.family());
        let is_too_new = self.kind == MpirunKind::OpenMpi(Runtime::Prrte) && mpi.uses_orte;
        (is_of_family || self.belongs_to(mpi)) && !is_too_new
    }

    fn all_in(bin: &Path) -> impl Iterator<Item = Mpirun> {
        let paths = NAMES.iter().map(|name| bin.join(name));
        paths.filter(|path| command::is_executable(path)).map(Mpirun::identify)
    }

    /// A folder counts once, though `PATH` may have it twice, or as both `/bin` and `/usr/bin`.
    fn all_on_path(env: &Env) -> impl Iterator<Item = Mpirun> {
        let with_name = |name| {
            let mut folders = HashSet::new();
            env.find_programs(name).filter(move |path| {
                let folder = path.parent().and_then(|folder| folder.metadata().ok());
                folder.is_none_or(|folder| folders.insert((folder.dev(), folder.ino())))
            })
        };
        NAMES.into_iter().flat_map(with_name).map(Mpirun::identify)
    }

    pub fn in_folder(bin: &Path) -> Option<Mpirun> {
        Mpirun::all_in(bin).next()
    }

    /// The one installed with the program's MPI library. Else that MPI's own on `PATH`, or the
    /// first there of its family.
    pub fn find(env: &Env, flavour: &Flavour) -> Option<Mpirun> {
        let Some(mpi) = flavour.mpi() else { return Mpirun::all_on_path(env).next() };
        let mut beside = mpi.bins.iter().flat_map(|bin| Mpirun::all_in(bin));
        if let Some(mpirun) = beside.find(|mpirun| mpirun.serves(mpi)) {
            return Some(mpirun);
        }
        let (mut of_family, mut pals) = (None, None);
        for mpirun in Mpirun::all_on_path(env) {
            // `--mpi mpich` stands for the whole family.
            let is_own = *mpi.implementation == mpich::LIBRARY || mpirun.belongs_to(mpi);
            if mpirun.serves(mpi) && is_own {
                return Some(mpirun);
            } else if mpirun.serves(mpi) {
                of_family.get_or_insert(mpirun);
            } else if mpirun.kind == MpirunKind::Pals && mpi.family() == MpiFamily::Mpich {
                // Some sites build MPICH for PALS, and leave Hydra out.
                pals.get_or_insert(mpirun);
            }
        }
        of_family.or(pals)
    }

    /// Intel's mpirun is a script that passes on no signal, and runs whichever `mpiexec.hydra` is
    /// on `PATH`. It is needed only for the list of hosts that it takes from a scheduler.
    pub fn without_script(self, env: &Env, has_host_list: bool) -> Mpirun {
        let hydra = self.path.with_file_name("mpiexec.hydra");
        let is_needed = has_host_list && env.find_program("mpiexec.hydra").as_ref() == Some(&hydra);
        let is_intels = self.implementation == Some(&intel::LIBRARY);
        if is_intels && !is_needed && command::is_executable(&hydra) {
            return Mpirun { path: hydra, ..self };
        }
        self
    }

    /// The one that the user named, unless it is certainly the wrong one.
    pub fn named(env: &Env, path: PathBuf, flavour: &Flavour) -> Result<Mpirun, Fault> {
        let mpirun = Mpirun::identify(path);
        if let Flavour::Known(mpi) = flavour
            && mpirun.implementation.is_some()
            && !mpirun.serves(mpi)
            && !mpi.has_foreign_client(env)
        {
            return Err(Fault::failed(format!(
                "--launcher {} does not belong to the program's MPI ({}), so the ranks would not form one job; drop the option",
                quote(&mpirun.path),
                mpi.implementation
            )));
        }
        Ok(mpirun)
    }

    fn host_counts(&self) -> HostCounts {
        if self.implementation == Some(&intel::LIBRARY) {
            HostCounts::ByRepeating
        } else {
            HostCounts::InList
        }
    }

    /// Refuses a layout whose hosts it cannot be told.
    pub fn check_hosts(&self, layout: &Layout) -> Result<(), Fault> {
        let mut lists = layout.component_host_lists().unwrap_or_default();
        lists.extend(layout.host_list());
        if self.kind == MpirunKind::Hydra {
            lists = hydra::host_options(layout, self.host_counts());
        }
        let Some(longest) = lists.iter().map(String::len).max() else { return Ok(()) };
        let name = quote(file_name(&self.path));
        let problem = match self.kind {
            MpirunKind::Other => format!("{name} is unknown to gpurun"),
            MpirunKind::Pals if pals::ranks_per_host(layout).is_none() => {
                format!("{name} of PALS starts as many ranks on every host, and in one block")
            }
            _ if longest > MAX_HOST_LIST => {
                format!("the hosts' names take more than the limit of {} KiB", MAX_HOST_LIST >> 10)
            }
            _ => return Ok(()),
        };
        Err(Fault::usage(format!("{problem}, so give only -n, and the hosts with --launcher-arg")))
    }

    /// Its command for some ranks.
    pub fn launch(&self, request: &LaunchRequest) -> Result<Launch, Fault> {
        let layout = request.layout;
        if let Some(nodes @ 2..) = layout.nodes
            && !request.has_other_hosts
        {
            return Err(Fault::usage(format!(
                "-N {nodes}: mpirun knows no other host; name them with --host or --hostfile"
            )));
        }
        self.check_hosts(layout)?;
        let name = self.shortest_name(request.env);
        let mut launch = Launch {
            launcher: vec![name.into()],
            serves: self.implementation,
            ..Launch::default()
        };
        // An mpirun that starts the components itself gives each its MPI_APPNUM.
        let counts = if matches!(self.kind, MpirunKind::Pals | MpirunKind::Other) {
            vec![layout.ranks]
        } else {
            layout.component_ranks()
        };
        launch.add(["-n", &counts[0].to_string()]);
        let later = |count: &usize| [":", "-n", &count.to_string()].map(OsString::from).to_vec();
        launch.component_options = counts[1..].iter().map(later).collect();
        // Without a list of its hosts, a component is spread by giving the ranks to the hosts in turn.
        let in_turn = layout.is_coupled()
            && layout.component_host_lists().is_none()
            && request.has_other_hosts
            && layout.nodes.is_none()
            && !mpirun_args::has_mapping(request.extra);
        if layout.is_coupled() && layout.nodes > Some(1) {
            let warning = "with -N, mpirun fills the nodes one after another, so a component may not reach them all; drop -N";
            launch.warnings.push(warning.into());
        }
        match self.kind {
            MpirunKind::OpenMpi(runtime) => {
                open_mpi::add_options(&mut launch, request, runtime, in_turn)
            }
            MpirunKind::Hydra => {
                hydra::add_options(&mut launch, layout, in_turn, self.host_counts())
            }
            MpirunKind::Pals => pals::add_options(&mut launch, layout),
            MpirunKind::Other if layout.most_per_node().is_some() => {
                return Err(Fault::usage(format!(
                    "{} is unknown to gpurun, so give only -n, and the layout with --launcher-arg",
                    quote(name)
                )));
            }
            MpirunKind::Other => {}
        }
        Ok(launch)
    }

    /// Makes some variables reach other hosts. Only Open MPI has to be told.
    pub fn pass_on(&self, launch: &mut Launch, names: &[String]) {
        if let MpirunKind::OpenMpi(_) = self.kind {
            open_mpi::pass_on(launch, names);
        }
    }

    /// Called by its full path, Open MPI adds its own folders to the ranks' search paths.
    fn shortest_name(&self, env: &Env) -> &OsStr {
        let leads_here = |name: &&OsStr| {
            let found = env.find_program(name);
            found.as_ref() == Some(&self.path)
                || found.and_then(|found| found.canonicalize().ok())
                    == self.path.canonicalize().ok()
        };
        self.path.file_name().filter(leads_here).unwrap_or(self.path.as_os_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::start::{ComponentLayout, HostRanks};

    /// The launcher's words, without the one that only root gets.
    fn command(kind: MpirunKind, layout: Layout, variables: &[(&str, &str)]) -> String {
        let env = &Env::of(variables);
        let request = LaunchRequest {
            env,
            layout: &layout,
            flavour: &Flavour::Unknown,
            extra: &[],
            has_other_hosts: true,
        };
        match (Mpirun { path: "/absent/run".into(), kind, implementation: None }).launch(&request) {
            Ok(launch) => command::quote_all(&launch.launcher).replace(" --allow-run-as-root", ""),
            Err(fault) => fault.message,
        }
    }

    fn on_two_nodes() -> Layout {
        Layout { ranks: 5, nodes: Some(2), ..Layout::default() }
    }

    #[test]
    fn open_mpi_binds_nothing_and_passes_on_the_users_threads_and_paths() {
        let variables = [("OMP_NUM_THREADS", "2"), ("PATH", "/absent")];
        assert_eq!(
            command(
                MpirunKind::OpenMpi(Runtime::Orte),
                Layout { ranks: 3, ..Layout::default() },
                &variables
            ),
            "run -n 3 --bind-to none --oversubscribe --mca odls_base_cutoff 65537 -x OMP_NUM_THREADS -x GPURUN_LAUNCH_PATH"
        );
        assert_eq!(
            command(MpirunKind::OpenMpi(Runtime::Prrte), on_two_nodes(), &[]),
            "run -n 5 --bind-to none --map-by ppr:3:node:oversubscribe --prtemca odls_base_cutoff 65537"
        );
    }

    #[test]
    fn hydra_gets_the_layout_and_an_unknown_launcher_cannot() {
        let host = |name: &str, ranks| HostRanks { name: name.into(), ranks };
        let uneven =
            Layout { ranks: 6, hosts: vec![host("n1", 4), host("n2", 2)], ..Layout::default() };
        assert_eq!(command(MpirunKind::Hydra, on_two_nodes(), &[]), "run -n 5 -ppn 3");
        assert_eq!(command(MpirunKind::Hydra, uneven, &[]), "run -n 6 -hosts n1:4,n2:2");
        assert!(command(MpirunKind::Other, on_two_nodes(), &[]).contains("give only -n"));
    }

    #[test]
    fn a_coupled_job_goes_to_its_hosts_in_each_launchers_own_way() {
        let component = |ranks: [usize; 2]| {
            let hosts = ["n1", "n2"]
                .into_iter()
                .zip(ranks)
                .map(|(name, ranks)| HostRanks { name: name.into(), ranks });
            let layout =
                Layout { ranks: ranks.iter().sum(), hosts: hosts.collect(), ..Layout::default() };
            ComponentLayout { layout, wants_gpus: true }
        };
        let coupled = Layout {
            ranks: 8,
            components: vec![component([1, 1]), component([5, 1])],
            ..Layout::default()
        };
        let with = |kind| command(kind, coupled.clone(), &[]);
        assert_eq!(with(MpirunKind::Hydra), "run -n 2 -hosts n1:3,n2:1");
        for runtime in [Runtime::Orte, Runtime::Prrte] {
            let words = with(MpirunKind::OpenMpi(runtime));
            assert!(words.ends_with("--host n1,n2") && words.contains("--map-by seq"), "{words}");
        }
    }

    #[test]
    fn open_mpis_generation_is_read_from_its_version() {
        assert_eq!(Runtime::of_version("mpirun (Open MPI) 4.1.4"), Some(Runtime::Orte));
        assert_eq!(Runtime::of_version("mpirun (Open MPI) 10.0.1"), Some(Runtime::Prrte));
        assert_eq!(Runtime::of_version("HYDRA build details:"), None);
    }
}
