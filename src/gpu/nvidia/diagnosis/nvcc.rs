//! Finding the CUDA toolkits within reach, and trying their compilers.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::gpu::nvidia::CudaVersion;
use crate::sys::command::{self, quote};
use crate::sys::{Env, list_dir, reason};

const LIMIT: Duration = Duration::from_secs(120);
pub const HEADER: &str = "cuda_runtime.h";

pub struct Toolkit {
    pub nvcc: PathBuf,
    /// How it was found.
    via: &'static str,
    pub version: Option<CudaVersion>,
    pub has_headers: bool,
}

impl Toolkit {
    fn at(env: &Env, nvcc: PathBuf, via: &'static str) -> Toolkit {
        let banner = command::stdout(Command::new(&nvcc).arg("--version"), LIMIT);
        let version = banner.as_deref().and_then(version_in);
        let has_headers =
            include_folders(env, &nvcc).iter().any(|folder| folder.join(HEADER).is_file());
        Toolkit { nvcc, via, version, has_headers }
    }

    fn root(&self) -> &Path {
        self.nvcc.ancestors().nth(2).unwrap_or(Path::new("/"))
    }

    pub fn describe(&self) -> String {
        let version =
            self.version.map_or("of unknown version".into(), |version| format!("CUDA {version}"));
        format!(
            "{} ({}) is {version}{}",
            quote(&self.nvcc),
            self.via,
            if self.has_headers { "" } else { ", without headers" }
        )
    }

    pub fn select(&self) -> String {
        format!("export CUDA_HOME={0} PATH={0}/bin:\"$PATH\"", quote(self.root()))
    }

    pub fn architectures(&self) -> Vec<String> {
        let listing = command::stdout(Command::new(&self.nvcc).arg("--list-gpu-code"), LIMIT)
            .unwrap_or_default();
        listing.split_whitespace().map(str::to_owned).collect()
    }

    /// Compiles a tiny kernel.
    pub fn compile(&self, env: &Env, architecture: Option<&str>) -> Result<(), CompileError> {
        let parent = env.path("TMPDIR").unwrap_or("/tmp".as_ref());
        let output = self
            .run_on_tiny_kernel(parent, architecture)
            .map_err(|error| CompileError::NotRun { folder: parent.to_owned(), error })?;
        if output.status.success() {
            return Ok(());
        }
        let is_error = |line: &&str| line.contains("error") || line.contains("fatal");
        let line = output.stderr.lines().find(is_error).or(output.stderr.lines().last());
        Err(CompileError::Rejected(
            line.map_or(output.status.to_string(), |line| line.trim().to_owned()),
        ))
    }

    fn run_on_tiny_kernel(
        &self,
        parent: &Path,
        architecture: Option<&str>,
    ) -> io::Result<command::Output> {
        let folder = tempfile::Builder::new().prefix("gpurun-doctor-").tempdir_in(parent)?;
        let source = format!(
            "#include <{HEADER}>\n__global__ void tiny(int *x) {{ x[threadIdx.x] = 1; }}\n"
        );
        std::fs::write(folder.path().join("tiny.cu"), source)?;
        let mut nvcc = Command::new(std::path::absolute(&self.nvcc)?);
        nvcc.current_dir(folder.path()).env("TMPDIR", folder.path());
        nvcc.args(["-c", "tiny.cu"]).args(architecture.map(|name| format!("-arch={name}")));
        command::run(&mut nvcc, "", LIMIT)
    }
}

/// Why the tiny kernel was not compiled.
#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("the test in {} could not run: {}", quote(folder), reason(error))]
    NotRun { folder: PathBuf, error: io::Error },
    /// The compiler's first complaint, in its own words.
    #[error("{0}")]
    Rejected(String),
}

impl CompileError {
    pub fn is_about_host_compiler(&self) -> bool {
        let CompileError::Rejected(complaint) = self else { return false };
        ["gcc", "g++", "GNU", "host compiler"].iter().any(|word| complaint.contains(word))
    }
}

/// The 12.8 of `Cuda compilation tools, release 12.8, V12.8.93`.
fn version_in(banner: &str) -> Option<CudaVersion> {
    let (_, rest) = banner.split_once("release ")?;
    rest.split(',').next()?.parse().ok()
}

/// Where a compiler looks for headers. It may be a link into another toolkit's folder.
fn include_folders(env: &Env, nvcc: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for program in [nvcc.to_owned()].into_iter().chain(nvcc.canonicalize().ok()) {
        let Some(root) = program.ancestors().nth(2) else { continue };
        folders.extend(list_dir(root.join("targets")).iter().map(|target| target.join("include")));
        folders.push(root.join("include"));
    }
    folders.extend(env.search_path("CPATH"));
    folders.extend(env.search_path("CPLUS_INCLUDE_PATH"));
    folders
}

/// The toolkits within reach. The first is the one that a build would use.
pub fn find(env: &Env) -> Vec<Toolkit> {
    let on_path = env.find_programs("nvcc").map(|nvcc| (nvcc, "PATH"));
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(|name| Some((env.path(name)?.join("bin/nvcc"), name)));
    let mut found: Vec<Toolkit> = Vec::new();
    for (nvcc, via) in on_path.chain(named) {
        let is_same = |known: &Toolkit| known.nvcc.canonicalize().ok() == nvcc.canonicalize().ok();
        if command::is_executable(&nvcc) && !found.iter().any(is_same) {
            found.push(Toolkit::at(env, nvcc, via));
        }
    }
    found
}
