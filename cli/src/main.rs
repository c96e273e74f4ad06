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
enum Command {}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {}
}

fn main() -> ExitCode {
    let outcome = Cli::try_parse().map_or_else(|usage| usage.exit(), |cli| dispatch(cli.command));
    outcome.unwrap_or_else(|error| {
        // `eprintln!` would panic on a closed pipe.
        let _ = writeln!(io::stderr(), "highbar: {error:#}");
        ExitCode::FAILURE
    })
}
