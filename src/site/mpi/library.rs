//! What gpurun knows about one MPI library.

use std::fmt;

use crate::options::MpiChoice;
use crate::sys::Env;
use crate::sys::command::Variable;

/// An implementation of MPI. Each has a file in this folder that fills this in.
#[derive(Debug)]
pub struct MpiLibrary {
    /// What messages call it.
    pub name: &'static str,
    /// Its value of `--mpi`.
    pub choice: MpiChoice,
    /// The launchers that it works with.
    pub family: MpiFamily,
    /// Whether a shared library's name shows that it is one of this MPI's.
    pub owns: fn(&Soname) -> bool,
    /// For a relative whose libraries are named like MPICH's: files that give it away, counted
    /// from its `bin` folder.
    pub marks: &'static [&'static str],
    /// The variables that stop it from pinning ranks.
    pub pinning_off: &'static [(&'static str, &'static str)],
    /// The variable with which the user makes it load another PMI library.
    pub pmi_variable: Option<&'static str>,
    /// The variables that it needs under srun, with its own PMI library.
    pub under_srun: &'static [(&'static str, &'static str)],
    /// Whether it is built for whichever `--mpi` plugin its site's srun has.
    pub uses_sites_plugin: bool,
}

/// The two families of MPI. Each one's programs form a world only under its own launchers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MpiFamily {
    OpenMpi,
    Mpich,
}

/// The parts of a name like `libmpi_gnu_123.so.12`.
pub struct Soname<'a> {
    /// `libmpi`.
    pub base: &'a str,
    /// `gnu`.
    pub variant: Option<&'a str>,
    /// `.12`.
    pub version: &'a str,
}

impl Soname<'_> {
    pub fn parse(name: &str) -> Option<Soname<'_>> {
        let (stem, version) = name.split_once(".so")?;
        let mut parts = stem.split('_');
        Some(Soname { base: parts.next()?, variant: parts.next(), version })
    }
}

impl MpiLibrary {
    /// The values that suit most libraries.
    pub const USUAL: MpiLibrary = MpiLibrary {
        name: "",
        choice: MpiChoice::Mpich,
        family: MpiFamily::Mpich,
        owns: |_| false,
        marks: &[],
        pinning_off: &[],
        pmi_variable: None,
        under_srun: &[],
        uses_sites_plugin: false,
    };

    /// The PMI library that the user has told it to load.
    pub fn users_pmi<'a>(&self, env: &'a Env) -> Option<&'a str> {
        env.text(self.pmi_variable?)
    }

    /// The changes that leave the pinning to gpurun.
    pub fn variables_without_pinning(&self, env: &Env) -> Vec<Variable> {
        unless_set(env, self.pinning_off)
    }

    /// The changes for an srun that starts its ranks.
    pub fn variables_for_srun(&self, env: &Env) -> Vec<Variable> {
        if self.users_pmi(env).is_some() { Vec::new() } else { unless_set(env, self.under_srun) }
    }
}

/// The user's own values win.
fn unless_set(env: &Env, variables: &[(&str, &str)]) -> Vec<Variable> {
    let open = variables.iter().filter(|(name, _)| !env.has(name));
    open.map(|&(name, value)| (name.into(), Some(value.into()))).collect()
}

impl PartialEq for MpiLibrary {
    fn eq(&self, other: &MpiLibrary) -> bool {
        self.choice == other.choice
    }
}

impl fmt::Display for MpiLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
