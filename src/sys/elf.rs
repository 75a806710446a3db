//! What an executable links, and where the dynamic loader will find it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use goblin::elf::Elf;

use super::command;

/// The dynamic linking facts of one ELF file.
#[derive(Clone, Debug, Default)]
pub struct Linking {
    /// The dynamic loader; a static program has none.
    pub loader: Option<PathBuf>,
    /// A library's `DT_SONAME`.
    pub soname: Option<String>,
    /// `DT_NEEDED`: the libraries that it names itself.
    pub needed: Vec<String>,
    /// The functions and data that it takes from them.
    pub imports: Vec<String>,
    /// Whether it holds kernels for NVIDIA GPUs.
    pub has_cuda_code: bool,
    /// The folders of `DT_RPATH`, which outrank `LD_LIBRARY_PATH`, with `$ORIGIN` expanded.
    pub rpath: Vec<PathBuf>,
    /// The folders of `DT_RUNPATH`, which come after it.
    pub runpath: Vec<PathBuf>,
}

/// A library that a program loads at its start.
#[derive(Clone, Debug)]
pub struct Library {
    /// Its soname.
    pub name: String,
    /// The file, if the loader finds one.
    pub path: Option<PathBuf>,
}

impl Linking {
    /// Reads an ELF file; `None` for anything else.
    pub fn read(path: &Path) -> Option<Linking> {
        let file = File::open(path).ok()?;
        // SAFETY: the map is only read, here and now. A solver can be gigabytes, of which the
        // headers are a few pages; truncating it meanwhile would break the program too.
        let bytes = unsafe { memmap2::Mmap::map(&file) }.ok()?;
        let elf = Elf::parse(&bytes).ok()?;
        let origin = path.canonicalize().ok()?.parent()?.to_string_lossy().into_owned();
        let folders = |lists: &[&str]| -> Vec<PathBuf> {
            let entries = lists.iter().flat_map(|list| list.split(':'));
            entries
                .map(|dir| dir.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into())
                .collect()
        };
        let imports = elf.dynsyms.iter().filter(|symbol| symbol.st_shndx == 0);
        let imports = imports.filter_map(|symbol| elf.dynstrtab.get_at(symbol.st_name));
        let sections = elf.section_headers.iter();
        let mut sections = sections.filter_map(|section| elf.shdr_strtab.get_at(section.sh_name));
        Some(Linking {
            loader: elf.interpreter.map(PathBuf::from),
            soname: elf.soname.map(str::to_owned),
            needed: elf.libraries.iter().map(|name| name.to_string()).collect(),
            imports: imports.map(str::to_owned).collect(),
            has_cuda_code: sections.any(|name| name == ".nv_fatbin"),
            // The loader ignores DT_RPATH when DT_RUNPATH is present.
            rpath: if elf.runpaths.is_empty() { folders(&elf.rpaths) } else { Vec::new() },
            runpath: folders(&elf.runpaths),
        })
    }

    /// Whether it calls a function that loads or starts other code.
    pub fn runs_other_code(&self) -> bool {
        let starters = ["dlopen", "dlmopen", "exec", "fexec", "posix_spawn", "popen", "system"];
        self.imports.iter().any(|name| starters.iter().any(|start| name.starts_with(start)))
    }

    /// Every library of the program at `path`, direct or not, as its own loader resolves them.
    pub fn libraries(&self, path: &Path) -> Vec<Library> {
        let trace = |loader: &PathBuf| {
            let mut ldd = Command::new(loader);
            // The variable, unlike --list, goes on past a library that is missing.
            ldd.env("LD_TRACE_LOADED_OBJECTS", "1").arg(path.canonicalize().ok()?);
            command::run(&mut ldd, "", Duration::from_secs(30)).ok()
        };
        let listing = self.loader.as_ref().and_then(trace).map(|output| output.stdout);
        let mut libraries: Vec<Library> = (listing.iter().flat_map(|text| text.lines()))
            .filter_map(|line| {
                let (name, place) = line.trim().split_once(" => ")?;
                let path = place.rsplit_once(" (0x").map(|(path, _)| path.into());
                Some(Library { name: name.to_owned(), path })
            })
            .collect();
        if libraries.is_empty() {
            libraries
                .extend(self.needed.iter().map(|name| Library { name: name.clone(), path: None }));
        }
        libraries
    }
}
