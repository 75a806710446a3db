//! The CUDA toolkits within reach, and whether the one that would be used can build for this GPU.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::Machine;
use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note, Warning};
use crate::gpu::nvidia::CudaVersion;
use crate::sys::command::{self, quote};
use crate::sys::{self, Env, list_dir};

const LIMIT: Duration = Duration::from_secs(120);
const HEADER: &str = "cuda_runtime.h";

struct Toolkit {
    nvcc: PathBuf,
    /// How it was found.
    via: &'static str,
    version: Option<CudaVersion>,
    has_headers: bool,
}

impl Toolkit {
    fn at(env: &Env, nvcc: PathBuf, via: &'static str) -> Toolkit {
        let banner =
            command::stdout(Command::new(&nvcc).arg("--version"), LIMIT).unwrap_or_default();
        let version = banner
            .split_once("release ")
            .and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
        let roots = [Some(nvcc.clone()), nvcc.canonicalize().ok()]
            .into_iter()
            .flatten()
            .filter_map(|path| Some(path.parent()?.parent()?.to_owned()));
        let own = roots
            .flat_map(|root| list_dir(root.join("targets")).into_iter().chain([root]))
            .map(|folder| folder.join("include"));
        let mut folders = own.chain(
            ["CPATH", "CPLUS_INCLUDE_PATH"].into_iter().flat_map(|name| env.search_path(name)),
        );
        Toolkit {
            has_headers: folders.any(|folder| folder.join(HEADER).is_file()),
            nvcc,
            via,
            version,
        }
    }

    fn root(&self) -> &Path {
        self.nvcc.ancestors().nth(2).unwrap_or(Path::new("/"))
    }

    fn describe(&self) -> String {
        let version =
            self.version.map_or("of unknown version".into(), |version| format!("CUDA {version}"));
        format!(
            "{} ({}) is {version}{}",
            quote(&self.nvcc),
            self.via,
            if self.has_headers { "" } else { ", without headers" }
        )
    }

    fn select(&self) -> String {
        format!("export CUDA_HOME={0} PATH={0}/bin:\"$PATH\"", quote(self.root()))
    }

    fn architectures(&self) -> Vec<String> {
        let listing = command::stdout(Command::new(&self.nvcc).arg("--list-gpu-code"), LIMIT)
            .unwrap_or_default();
        listing.split_whitespace().map(str::to_owned).collect()
    }

    /// The compiler's first complaint about a tiny kernel, if it has any.
    fn compile(&self, env: &Env, architecture: Option<&str>) -> Result<(), String> {
        let folder = env
            .path("TMPDIR")
            .unwrap_or("/tmp".as_ref())
            .join(format!("gpurun-doctor-{}", sys::random_name()));
        let attempt = || {
            std::fs::create_dir(&folder)?;
            std::fs::write(
                folder.join("tiny.cu"),
                format!(
                    "#include <{HEADER}>\n__global__ void tiny(int *x) {{ x[threadIdx.x] = 1; }}\n"
                ),
            )?;
            let mut nvcc = Command::new(std::path::absolute(&self.nvcc)?);
            nvcc.current_dir(&folder)
                .env("TMPDIR", &folder)
                .args(["-c", "tiny.cu"])
                .args(architecture.map(|name| format!("-arch={name}")));
            command::run(&mut nvcc, "", LIMIT)
        };
        let output = attempt().map_err(|error| {
            format!("the test in {} could not run: {}", quote(&folder), sys::reason(&error))
        });
        let _ = std::fs::remove_dir_all(&folder);
        let command::Output { status, stderr, .. } = output?;
        let complaint = stderr
            .lines()
            .find(|line| line.contains("error") || line.contains("fatal"))
            .or(stderr.lines().last());
        if status.success() {
            Ok(())
        } else {
            Err(complaint.map_or(status.to_string(), |line| line.trim().to_owned()))
        }
    }
}

/// The first is the one that a build would use.
fn find(env: &Env) -> Vec<Toolkit> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(|name| Some((Path::new(env.raw(name)?).join("bin/nvcc"), name)));
    let mut found: Vec<Toolkit> = Vec::new();
    for (nvcc, via) in env
        .find_programs("nvcc")
        .map(|nvcc| (nvcc, "PATH"))
        .chain(named)
        .filter(|(nvcc, _)| command::is_executable(nvcc))
    {
        if found.iter().all(|known| known.nvcc.canonicalize().ok() != nvcc.canonicalize().ok()) {
            found.push(Toolkit::at(env, nvcc, via));
        }
    }
    found
}

/// How to get a complete toolkit that passes `fits`: one that is here already, or else `version`.
fn obtain(
    env: &Env,
    toolkits: &[Toolkit],
    version: Option<CudaVersion>,
    fits: impl Fn(CudaVersion) -> bool,
) -> String {
    let at_hand = toolkits
        .iter()
        .skip(1)
        .find(|toolkit| toolkit.has_headers && toolkit.version.is_some_and(&fits));
    match (at_hand, version) {
        (Some(toolkit), _) => toolkit.select(),
        (None, Some(version)) if !env.has("CONDA_PREFIX") && env.has("MODULEPATH") => {
            format!("module avail cuda/{version}  # and load one")
        }
        // conda-forge's compiler packages begin with CUDA 12.
        (None, Some(CudaVersion { major: 11, minor })) => {
            format!("conda install -c nvidia/label/cuda-11.{}.0 cuda-toolkit", minor.unwrap_or(8))
        }
        (None, Some(version)) => {
            format!("conda install -c conda-forge cuda-nvcc cuda-cudart-dev cuda-version={version}")
        }
        (None, None) => "conda install -c conda-forge cuda-nvcc cuda-cudart-dev".into(),
    }
}

pub fn examine(env: &Env, needed: Option<CudaVersion>, machine: &Machine) -> Vec<Finding> {
    let toolkits = find(env);
    let mut findings: Vec<Finding> =
        toolkits.iter().map(|toolkit| Note.of("toolkit", toolkit.describe())).collect();
    if let Some(finding) =
        needed.and_then(|needed| machine.too_old_for("driver-too-old", "the code", needed))
    {
        findings.push(finding.fix("ask an administrator for a newer driver"));
    }
    let meets_need = |version: CudaVersion| needed.is_none_or(|needed| needed.admits(version));
    let Some(used) = toolkits.first() else {
        let missing = |needed| {
            Fault
                .of("no-toolkit", format!("the code needs CUDA {needed}, and there is no nvcc"))
                .seen("none is on PATH, in CUDA_HOME or in CONDA_PREFIX")
        };
        findings.extend(
            needed.map(|version| missing(version).fix(obtain(env, &toolkits, needed, meets_need))),
        );
        return findings;
    };
    let architecture = machine
        .gpus
        .iter()
        .find_map(|gpu| gpu.capability)
        .map(|(major, minor)| format!("sm_{major}{minor}"));
    let known = used.architectures();
    let beyond = architecture.as_ref().filter(|name| !known.is_empty() && !known.contains(name));
    let compiled = used.compile(env, architecture.as_deref().filter(|_| beyond.is_none()));

    // Headers may come from a place that we do not know of, which the compiler settles.
    let lacks_headers = !used.has_headers && compiled.is_err();
    let wrong = used.version.zip(needed).filter(|(version, _)| !meets_need(*version));
    let wrong =
        wrong.map(|(version, needed)| format!("is CUDA {version} where the code needs {needed}"));
    let faults: Vec<String> = wrong
        .clone()
        .into_iter()
        .chain(lacks_headers.then(|| format!("has no {HEADER}")))
        .collect();
    if !faults.is_empty() {
        let mut finding = Fault.of(
            if wrong.is_some() { "toolkit-version" } else { "toolkit-headers" },
            format!("nvcc {}", faults.join(", and ")),
        );
        finding.evidence.extend([used.describe()].into_iter().chain(compiled.clone().err()));
        findings.push(finding.fix(obtain(
            env,
            &toolkits,
            needed.filter(|_| wrong.is_some()).or(used.version),
            meets_need,
        )));
    } else if let Err(complaint) = &compiled {
        let about_host =
            ["gcc", "g++", "GNU", "host compiler"].iter().any(|word| complaint.contains(word));
        let fix = if about_host {
            "nvcc -ccbin PATH_OF_A_SUPPORTED_G++".into()
        } else {
            obtain(env, &toolkits, used.version, meets_need)
        };
        findings.push(
            Fault
                .of("toolkit-compile", "nvcc cannot compile a tiny kernel")
                .seen(used.describe())
                .seen(complaint)
                .fix(fix),
        );
    } else {
        findings.push(
            Note.of("toolkit-compiles", format!("{} compiles a tiny kernel", quote(&used.nvcc))),
        );
    }
    if let Some(name) = beyond {
        let finding = Fault
            .of("toolkit-architecture", format!("nvcc cannot target this GPU, which is {name}"))
            .seen(format!("it knows {}", known.join(" ")));
        // The last toolkits that know Kepler and Volta are 11 and 12.
        let last = machine
            .gpus
            .iter()
            .find_map(|gpu| gpu.capability)
            .filter(|&capability| capability < (7, 5));
        let version = last
            .map(|(major, _)| CudaVersion { major: if major < 5 { 11 } else { 12 }, minor: None })
            .or(machine.cuda);
        findings.push(finding.fix(obtain(env, &toolkits, version, |other| {
            version.is_some_and(|version| version.admits(other))
        })));
    }
    findings.extend(against_driver(env, &toolkits, machine));
    findings.extend(mixed(&toolkits));
    findings
}

fn against_driver(env: &Env, toolkits: &[Toolkit], machine: &Machine) -> Option<Finding> {
    let (version, limit) =
        toolkits[0].version.zip(machine.cuda).filter(|(version, limit)| version > limit)?;
    let only_ptx = || {
        let title = format!(
            "nvcc is CUDA {version}, newer than the driver's {limit}, so the driver cannot compile its PTX"
        );
        Warning
            .of("toolkit-newer", title)
            .seen(toolkits[0].describe())
            .fix("nvcc -arch=native ...  # machine code needs no compiling")
    };
    let fatal = machine.too_old_for("toolkit-newer", "nvcc", version);
    Some(fatal.map_or_else(only_ptx, |finding| {
        finding.fix(obtain(env, toolkits, Some(limit), |other| other.major <= limit.major))
    }))
}

fn mixed(toolkits: &[Toolkit]) -> Option<Finding> {
    let major = |toolkit: &Toolkit| toolkit.version.map(|version| version.major);
    let other = toolkits
        .iter()
        .find(|toolkit| major(toolkit).is_some() && major(toolkit) != major(&toolkits[0]))?;
    let finding = Warning.of(
        "toolkits-mixed",
        "toolkits of different major versions are within reach, and a build may mix them",
    );
    Some(
        finding
            .seen(toolkits[0].describe())
            .seen(other.describe())
            .fix(format!("{}  # or the other's", toolkits[0].select())),
    )
}
