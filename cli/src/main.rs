use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "highbar", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Pile up a backlog far larger than memory, kill -9, restart, and check every message
    Demo(highbar::demo::Args),
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo(args) => highbar::demo::run(args),
    }
}

fn main() -> ExitCode {
    dispatch(Cli::parse().command).unwrap_or_else(|error| {
        // `eprintln!` would panic on a closed pipe.
        let _ = writeln!(io::stderr(), "highbar: {error:#}");
        ExitCode::FAILURE
    })
}
