//! `highbar manual` and `highbar completions`, both from the definitions of the command line.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

#[derive(clap::Args, Debug)]
pub struct ManualArgs {
    /// Where the pages go, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

#[derive(clap::Args, Debug)]
pub struct CompletionsArgs {
    /// The shell that is to read the script
    shell: Shell,
}

pub fn manual(ManualArgs { folder }: ManualArgs, cli: clap::Command) -> Result<()> {
    let written = fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(cli, &folder));
    written.with_context(|| format!("cannot write to {folder:?}"))
}

pub fn completions(args: CompletionsArgs, mut cli: clap::Command) -> Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "highbar", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
