//! `completions`: prints a script that teaches a shell the commands and their flags.

use crate::{Result, output};
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to write the script for
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &Args, all: &clap::Command) -> Result<()> {
    // The generator would offer hidden commands too.
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("nvstore").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    // Into memory, since the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "nvstore", &mut script);
    output::emit(&String::from_utf8_lossy(&script))
}
