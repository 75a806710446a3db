//! The options that the user gives srun with `--launcher-arg`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

// With these the user takes a decision out of gpurun's hands.
pub const CHOOSES_NODES: &str = "-w --nodelist -F --nodefile -x --exclude -N --nodes -n --ntasks \
    --ntasks-per-node -m --distribution -r --relative --het-group";
pub const CHOOSES_GPUS: &str = "--gres -G --gpus --gpus-per-node --gpus-per-task --gpus-per-socket \
    --tres-per-task --ntasks-per-gpu --cpus-per-gpu --mem-per-gpu --het-group";
pub const CHOOSES_BINDING: &str = "--gpu-bind --tres-bind";
pub const CHOOSES_ENDING: &str = "-K --kill-on-bad-exit";

/// Whether `args` hold one of `options`, which are separated by spaces.
pub fn names_any(args: &[OsString], options: &str) -> bool {
    let is_named = |arg: &str| {
        let name = if arg.starts_with("--") { arg.split('=').next() } else { arg.get(..2) };
        options.split_whitespace().any(|option| Some(option) == name)
    };
    args.iter().any(|arg| is_named(&arg.to_string_lossy()))
}

/// The folder that `--chdir` has the ranks start in.
pub fn working_folder(args: &[OsString]) -> Option<&Path> {
    let mut folder = None;
    for (i, arg) in args.iter().enumerate() {
        let bytes = arg.as_bytes();
        if arg == "--chdir" || arg == "-D" {
            folder = args.get(i + 1).map(Path::new);
        } else if let Some(value) = bytes.strip_prefix(b"--chdir=").or(bytes.strip_prefix(b"-D")) {
            folder = Some(Path::new(OsStr::from_bytes(value)));
        }
    }
    folder
}
