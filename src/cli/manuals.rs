//! Man pages and shell completions, made at install time from the definition that parses the
//! arguments, so that they cannot drift from it.

use std::io;
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::args::Cli;

/// Writes them in their usual places under a `share` folder.
pub fn write(share: &Path) -> io::Result<()> {
    let folder = |name: &str| std::fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(Cli::command(), folder("man/man1")?)?;
    let completions = [
        (Shell::Bash, "bash-completion/completions", "gpurun"),
        (Shell::Zsh, "zsh/site-functions", "_gpurun"),
        (Shell::Fish, "fish/vendor_completions.d", "gpurun.fish"),
    ];
    for (shell, place, name) in completions {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "gpurun", &mut script);
        std::fs::write(folder(place)?.join(name), script)?;
    }
    Ok(())
}
