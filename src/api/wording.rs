//! gpurun's messages name the command's options. A caller of the library has other names for some
//! of them, and lacks the rest.

use super::options::GPUS;
use crate::fault::Fault;
use crate::options::{OptionSpec, library_options};

/// Advice that needs more than a new name, because it has a value or not every language can follow it.
const PHRASES: [(&str, &str); 10] = [
    ("start every rank through gpurun", "make the call in every rank"),
    ("--bind deal", "bind=deal"),
    ("--bind none", "bind=none"),
    ("--shim off", "shim=off"),
    ("add --mps to start MPS inside", "let the gpurun command start MPS inside"),
    ("add --mps", "start the program under the gpurun command with MPS"),
    ("add `--shim-from", "start the program under `gpurun --shim-from"),
    ("add --gpus-per-rank auto", "ask for fewer GPUs"),
    ("gpurun --ranks-per-gpu or ", ""),
    (" (--driver-timeout)", ""),
];

/// A message in the words of the library: `gpu_mem` for `--gpu-mem`.
pub fn reword(message: &str) -> String {
    let message =
        PHRASES.iter().fold(message.to_owned(), |text, (theirs, ours)| text.replace(theirs, ours));
    let is_boundary = |c: char| !c.is_ascii_alphanumeric() && c != '-';
    let mut result = String::new();
    for piece in message.split_inclusive(is_boundary) {
        let word = piece.trim_end_matches(is_boundary);
        match library_option(word) {
            // A whole gpurun command stays as it is to be typed.
            Some(spec) if !result.ends_with("gpurun ") => {
                let name = if spec.name == GPUS { "gpus" } else { spec.name };
                result += &(name.replace('-', "_") + &piece[word.len()..]);
            }
            _ => result += piece,
        }
    }
    result
}

/// The option that a word such as `--cores` or `-c` is, if the library has it.
fn library_option(word: &str) -> Option<&'static OptionSpec> {
    let name = word.strip_prefix('-')?;
    library_options()
        .find(|spec| name.strip_prefix('-') == Some(spec.name) || word == spec.to_string())
}

pub fn reword_fault(fault: Fault) -> Fault {
    Fault::new(fault.kind, reword(&fault.message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::nvidia::DriverError;
    use crate::plan::{Concern, Hindrance, PlanError};

    #[test]
    fn advice_names_no_option_of_the_command() {
        let idle = || "1".parse().unwrap();
        for message in [
            PlanError::Exclusive { ranks: 4, gpus: 2, fits: 2 }.to_string(),
            DriverError::TimedOut(std::time::Duration::from_secs(1)).to_string(),
            Concern::OnCpu(idle()).to_string(),
            Concern::Narrow { wanted: 4, cores: 2, pinned: false }.to_string(),
            Concern::Far { ranks: 2, out_of: 2, partly: false, hindrance: Hindrance::Binding }
                .to_string()
                .replace("mpirun --bind-to", ""),
            Concern::Idle { gpus: idle(), ranks_elsewhere: 0, is_wanted: true }.to_string(),
            Concern::Idle { gpus: idle(), ranks_elsewhere: 2, is_wanted: true }
                .to_string()
                .replace("srun --ntasks-per-gpu", ""),
        ] {
            let reworded = reword(&message);
            assert!(!reworded.contains("--") && !reworded.contains("-c "), "{reworded}");
        }
        assert_eq!(
            reword(
                "--exclusive-gpu, --jobs-per-gpu, --max-busy, --honor-claims, --gpus-per-rank 2"
            ),
            "exclusive_gpu, jobs_per_gpu, max_busy, honor_claims, gpus 2"
        );
        assert_eq!(
            reword("gpurun --cpu-fallback X (--gpu-mem)"),
            "gpurun --cpu-fallback X (gpu_mem)"
        );
    }
}
