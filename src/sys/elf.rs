//! What an ELF file says about its own linking.

use std::fs::File;
use std::path::{Path, PathBuf};

use goblin::elf::Elf;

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
    /// Whether it is glibc's dynamic loader.
    pub is_glibc_loader: bool,
    /// The folders of `DT_RPATH`, which outrank `LD_LIBRARY_PATH`, with `$ORIGIN` expanded.
    pub rpath: Vec<PathBuf>,
    /// The folders of `DT_RUNPATH`, which come after it.
    pub runpath: Vec<PathBuf>,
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
        let exports = elf.dynsyms.iter().filter(|symbol| symbol.st_shndx != 0);
        let mut exports = exports.filter_map(|symbol| elf.dynstrtab.get_at(symbol.st_name));
        let sections = elf.section_headers.iter();
        let mut sections = sections.filter_map(|section| elf.shdr_strtab.get_at(section.sh_name));
        Some(Linking {
            loader: elf.interpreter.map(PathBuf::from),
            soname: elf.soname.map(str::to_owned),
            needed: elf.libraries.iter().map(|name| name.to_string()).collect(),
            imports: imports.map(str::to_owned).collect(),
            has_cuda_code: sections.any(|name| name == ".nv_fatbin"),
            is_glibc_loader: elf.libraries.is_empty() && exports.any(|name| name == "_rtld_global"),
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
}

/// Whether a file can be read and has `text` anywhere in it.
pub fn holds_text(path: &Path, text: &str) -> bool {
    let Ok(file) = File::open(path) else { return false };
    // SAFETY: the map is only read, here and now, and both ranges are passed with their lengths.
    unsafe {
        memmap2::Mmap::map(&file).is_ok_and(|bytes| {
            !libc::memmem(bytes.as_ptr().cast(), bytes.len(), text.as_ptr().cast(), text.len())
                .is_null()
        })
    }
}
