//! Installing a CUDA build of a Python framework.

use std::path::Path;

use crate::gpu::diagnosis::{FrameworkBuild, Machine};
use crate::sys::command::quote;

/// The command that installs a build for this driver, with the tool that installed the present one.
/// pip would leave a conda package's libraries in place, beside its own.
pub fn reinstall(python: &Path, build: &FrameworkBuild, machine: &Machine) -> String {
    let module = build.module;
    let major = machine.cuda.map_or(12, |version| version.major);
    if let Some(prefix) = build.conda_prefix {
        let package = match module {
            "torch" => format!("'pytorch=*=cuda{major}*'"),
            "jax" => format!("jax 'jaxlib=*=cuda{major}*'"),
            other => format!("{other} cuda-version={major}"),
        };
        let prefix = quote(prefix);
        // Without the variable, conda offers no CUDA build on a login node.
        return format!(
            "CONDA_OVERRIDE_CUDA={major} conda install -p {prefix} -c conda-forge {package}"
        );
    }
    let package = match (module, major) {
        ("torch", 11) => "torch --index-url https://download.pytorch.org/whl/cu118".into(),
        ("torch", 12) => "torch --index-url https://download.pytorch.org/whl/cu126".into(),
        ("torch", _) => format!("torch --index-url https://download.pytorch.org/whl/cu{major}0"),
        ("jax", _) => format!("'jax[cuda{major}]'"),
        ("cupy", _) => format!("cupy-cuda{major}x"),
        (other, _) => other.into(),
    };
    format!("{} -m pip install --force-reinstall {package}", quote(python))
}
