//! The `gpurun` command.

fn main() -> std::process::ExitCode {
    gpurun::cli::main().into()
}
