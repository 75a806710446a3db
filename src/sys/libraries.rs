//! Which files the dynamic loader will load for a program. The program itself is never run.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::elf::Linking;
use super::{Env, OWN_EXECUTABLE, command, file_name, read_value};

/// A library that a program loads at its start.
#[derive(Clone, Debug)]
pub struct Library {
    /// Its soname.
    pub name: String,
    /// The file, if the loader finds one.
    pub path: Option<PathBuf>,
}

impl Linking {
    /// Every library of the program or shared object at `path`, direct or not.
    pub fn libraries(&self, env: &Env, path: &Path) -> Vec<Library> {
        let own_loader = || Linking::read(OWN_EXECUTABLE.as_ref())?.loader;
        let loader = self.loader.clone().or_else(own_loader).unwrap_or_default();
        // Only glibc's loader can be told to list libraries. musl's would run the program.
        let is_glibc = Linking::read(&loader).is_some_and(|loader| loader.is_glibc_loader);
        let listed = if is_glibc && !self.needed.is_empty() { ask(&loader, path) } else { None };
        listed.filter(|listed| !listed.is_empty()).unwrap_or_else(|| self.search(env, &loader))
    }

    /// Looks where musl's loader does.
    fn search(&self, env: &Env, loader: &Path) -> Vec<Library> {
        let (first, last) = (env.search_path("LD_LIBRARY_PATH"), system_folders(loader));
        let mut libraries: Vec<Library> = Vec::new();
        let mut queue = VecDeque::from([(self.clone(), Vec::new())]);
        while let Some((user, inherited)) = queue.pop_front() {
            let own = [user.rpath, user.runpath, inherited].concat();
            for name in user.needed {
                if libraries.iter().any(|known| known.name == name) {
                    continue;
                }
                let files = first.iter().chain(&own).chain(&last).map(|folder| folder.join(&name));
                // musl's C library is the loader itself.
                let is_libc = name == "libc.so" || name.starts_with("libc.musl-");
                let mut files = is_libc.then(|| loader.to_owned()).into_iter().chain(files);
                let path = files.find(|file| file.is_file());
                queue.extend(path.as_deref().and_then(Linking::read).map(|l| (l, own.clone())));
                libraries.push(Library { name, path });
            }
        }
        libraries
    }
}

fn ask(loader: &Path, program: &Path) -> Option<Vec<Library>> {
    let mut ldd = Command::new(loader);
    // The variable, unlike --list, goes on past a library that is missing. With LD_WARN the
    // loader would also relocate, which runs the program's IFUNC resolvers.
    ldd.env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_WARN").arg(program.canonicalize().ok()?);
    let listing = command::run(&mut ldd, "", Duration::from_secs(30)).ok()?.stdout;
    let library = |line: &str| {
        let (name, place) = line.trim().split_once(" => ")?;
        let path = place.rsplit_once(" (0x").map(|(path, _)| path.into());
        Some(Library { name: name.to_owned(), path })
    };
    Some(listing.lines().filter_map(library).collect())
}

/// `/lib/ld-musl-ARCH.so.1` takes its folders from `/etc/ld-musl-ARCH.path`.
fn system_folders(loader: &Path) -> Vec<PathBuf> {
    let name = file_name(loader).replace(".so.1", ".path");
    let file = loader.ancestors().nth(2).unwrap_or(Path::new("/")).join("etc").join(name);
    let list = read_value(file).unwrap_or("/lib:/usr/local/lib:/usr/lib".into());
    list.split([':', '\n']).map(PathBuf::from).collect()
}
