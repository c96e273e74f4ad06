use std::io::{self, Write};
use std::os::fd::RawFd;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use highbar_emu::hercules::bridge;

#[derive(Parser)]
#[command(name = "highbar", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a queue manager on Linux, in the foreground
    Run(highbar::run::Args),
    /// IPL the s390x image in an emulator, with this terminal as its console
    Ipl(highbar::ipl::Args),
    /// Make one file that is a whole KVM guest, or take the volume out of one
    #[command(subcommand)]
    Disk(highbar::offline::disk::Command),
    /// Run MQSC or ZMQSC commands from standard input
    Mqsc(highbar::mqsc::Args),
    /// Show who holds which queue, and advise on what looks wrong
    Doctor(highbar::mqsc::doctor::Args),
    /// Watch depths, rates and memory in the terminal
    Top(highbar::mqsc::top::Args),
    /// Put messages on a queue: one for each line of standard input, or for each file
    Put(highbar::messages::put::Args),
    /// Take messages off a queue, and write them as lines or as files
    Get(highbar::messages::get::Args),
    /// Write a queue's messages as lines or as files, and leave them on it
    Browse(highbar::messages::get::Args),
    /// Copy or move a queue's messages, whole, to one file
    Unload(highbar::messages::get::UnloadArgs),
    /// Put the messages of a file that unload wrote
    Reload(highbar::messages::put::ReloadArgs),
    /// Turn Artemis's or ActiveMQ's settings into ours, or move the messages of any broker's queue
    Import(highbar::import::Args),
    /// Check every record of a stopped volume; exit 0 only if it is whole
    Verify(highbar::offline::Stopped),
    /// Copy every undamaged message and definition of a stopped volume to a new one
    Salvage(highbar::offline::salvage::Args),
    /// Show the fields of a stopped volume's records, a map of it, or a guest's failure
    Dump(highbar::offline::dump::Args),
    /// Write a running queue manager's definitions and persistent messages to a file
    Backup(highbar::offline::backup::Args),
    /// Make a new volume from a backup
    Restore(highbar::offline::restore::Args),
    /// Change a stopped volume's format, for a host with another kind of disk
    Convert(highbar::offline::convert::Args),
    /// Pile up a backlog far larger than memory, kill -9, restart, and check every message
    Demo(highbar::demo::Args),
    /// Measure 31-bit queues beside 64-bit ones, in the four experiments that IBM published
    Bench(highbar::bench::Args),
    #[command(flatten)]
    Node(highbar::node::Command),
    /// Print the script with which a shell completes these commands
    Completions(highbar::manual::CompletionsArgs),
    /// Write a man page for each command
    Manual(highbar::manual::ManualArgs),
    #[command(name = bridge::SUBCOMMAND, hide = true)]
    Bridge { tun: RawFd },
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    let done = match command {
        Command::Run(args) => return highbar::run::run(args),
        Command::Ipl(args) => return highbar::ipl::run(args),
        Command::Disk(command) => highbar::offline::disk::run(command),
        Command::Mqsc(args) => return Ok(highbar::mqsc::run(args)),
        Command::Doctor(args) => return Ok(highbar::mqsc::doctor::run(args)),
        Command::Top(args) => highbar::mqsc::top::run(args),
        Command::Put(args) => highbar::messages::put::run(args),
        Command::Get(args) => highbar::messages::get::get(args),
        Command::Browse(args) => highbar::messages::get::browse(args),
        Command::Unload(args) => highbar::messages::get::unload(args),
        Command::Reload(args) => highbar::messages::put::reload(args),
        Command::Import(args) => highbar::import::run(args),
        Command::Verify(args) => return highbar::offline::verify::run(args),
        Command::Salvage(args) => highbar::offline::salvage::run(args),
        Command::Dump(args) => highbar::offline::dump::run(args),
        Command::Backup(args) => highbar::offline::backup::run(args),
        Command::Restore(args) => highbar::offline::restore::run(args),
        Command::Convert(args) => highbar::offline::convert::run(args),
        Command::Completions(args) => highbar::manual::completions(args, Cli::command()),
        Command::Manual(args) => highbar::manual::manual(args, Cli::command()),
        Command::Bridge { tun } => Ok(bridge::run(tun)?),
        Command::Node(command) => return highbar::node::run(command),
        Command::Demo(args) => highbar::demo::run(args),
        Command::Bench(args) => highbar::bench::run(args),
    };
    done.map(|()| ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let cli = Cli::try_parse_from(highbar::node::arguments());
    dispatch(cli.unwrap_or_else(highbar::mqsc::exit_on_usage).command).unwrap_or_else(|error| {
        // `eprintln!` would panic on a closed pipe.
        let _ = writeln!(io::stderr(), "highbar: {error:#}");
        ExitCode::FAILURE
    })
}
