//! A node: a folder of queue managers, a supervisor that runs them, and the MQ Appliance's commands.
//!
//! A command is a series of small requests (`protocol`) to this node's supervisor, which passes on
//! those that are for the other node of its HA group.

mod addresses;
mod commands;
mod config;
mod folder;
mod protocol;
mod session;
mod supervisor;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Subcommand;
use highbar_kernel::replica::DrRole::{Primary, Secondary};

use commands::{Named, NamedByOption, create, display, group, managers, recovery};
use folder::Folder;
use session::Session;

const SYSTEM_FOLDER: &str = "/var/lib/highbar/node";

#[derive(Subcommand)]
pub enum Command {
    /// Run the queue managers of a node, in the foreground, and restart any that fails
    Node(On<Supervise>),
    /// Create a queue manager on a node; with -sx, on both nodes of its HA group
    Crtmqm(On<create::Crtmqm>),
    /// Start a node's queue manager, and keep it running
    Strmqm(On<managers::Strmqm>),
    /// End a node's queue manager
    Endmqm(On<managers::Endmqm>),
    /// List a node's queue managers
    Dspmq(On<display::Dspmq>),
    /// Delete a node's queue manager and its messages
    Dltmqm(On<managers::Dltmqm>),
    /// Run MQSC commands on a node's queue manager, with the console's authority
    Runmqsc(On<managers::Runmqsc>),
    /// Show a node's queue managers, with their HA and DR status
    Status(On<display::Status>),
    /// Make this node ready for crthagrp on another
    Prepareha(On<group::Prepareha>),
    /// Form an HA group with a node on which prepareha has been run
    Crthagrp(On<group::Crthagrp>),
    /// Show both nodes of the HA group
    Dsphagrp(On<group::Nothing>),
    /// Dissolve an HA group that has no HA queue managers
    Dlthagrp(On<group::Nothing>),
    /// Suspend or resume this node, set its HA group's mode, or take a queue manager in or out
    Sethagrp(On<group::Sethagrp>),
    /// Run an HA queue manager on this node whenever that is possible
    Sethapreferred(On<Named>),
    /// Leave an HA queue manager wherever it is running
    Clearhapreferred(On<Named>),
    /// Take over an HA queue manager, or make this node the winner of its split
    Makehaprimary(On<Named>),
    /// Give a queue manager disaster recovery, and print the command for the recovery node
    Crtdrprimary(On<recovery::Crtdrprimary>),
    /// Create a queue manager's copy on a recovery node
    Crtdrsecondary(On<recovery::Crtdrsecondary>),
    /// Make this site's copy of a queue manager the one that serves
    Makedrprimary(On<NamedByOption>),
    /// Make this site's copy of a queue manager follow the other site's
    Makedrsecondary(On<NamedByOption>),
    /// Take disaster recovery from a DR primary, and keep the queue manager
    Dltdrprimary(On<NamedByOption>),
    /// Delete a DR secondary and its copy of the messages
    Dltdrsecondary(On<NamedByOption>),
}

#[derive(clap::Args, Debug)]
pub struct On<T: clap::Args> {
    #[command(flatten)]
    args: T,

    /// The node's folder [default: /var/lib/highbar/node if it exists, or else ./highbar-node]
    #[arg(long, value_name = "DIR", env = "HIGHBAR_NODE")]
    node: Option<PathBuf>,
}

#[derive(clap::Args, Debug)]
pub struct Supervise {
    /// Stop the node's supervisor and its queue managers; they will start again with it
    #[arg(long)]
    stop: bool,

    /// Print the names under which a link to this program runs a node's command
    #[arg(long, conflicts_with = "stop")]
    list_commands: bool,
}

impl<T: clap::Args> On<T> {
    fn folder(&self) -> anyhow::Result<Folder> {
        let system = Some(Path::new(SYSTEM_FOLDER)).filter(|path| path.exists());
        Folder::at(self.node.as_deref().or(system).unwrap_or("highbar-node".as_ref()))
    }

    fn change(self, command: fn(&Session, T) -> anyhow::Result<()>) -> anyhow::Result<()> {
        command(&Session::for_changes(self.folder()?)?, self.args)
    }

    fn look(self, command: fn(&Session, T) -> anyhow::Result<()>) -> anyhow::Result<()> {
        command(&Session::for_looking(self.folder()?), self.args)
    }
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let done = match command {
        Command::Node(on) if on.args.list_commands => {
            // Too common a word to claim on everyone's PATH.
            let names = names().into_iter().filter(|name| name != "status");
            say(names.collect::<Vec<_>>().join("\n"))
        }
        Command::Node(on) if on.args.stop => Session::for_looking(on.folder()?).stop_supervisor(),
        Command::Node(on) => supervisor::run(on.folder()?),
        Command::Crtmqm(on) => on.change(create::crtmqm),
        Command::Strmqm(on) => on.change(managers::strmqm),
        Command::Endmqm(on) => on.change(managers::endmqm),
        Command::Dspmq(on) => on.look(display::dspmq),
        Command::Dltmqm(on) => on.change(managers::dltmqm),
        Command::Runmqsc(on) => {
            return Ok(managers::runmqsc(Session::for_looking(on.folder()?), on.args));
        }
        Command::Status(on) => on.look(display::status),
        Command::Prepareha(on) => on.change(group::prepareha),
        Command::Crthagrp(on) => on.change(group::crthagrp),
        Command::Dsphagrp(on) => on.look(group::dsphagrp),
        Command::Dlthagrp(on) => on.change(group::dlthagrp),
        Command::Sethagrp(on) => on.change(group::sethagrp),
        Command::Sethapreferred(on) => on.change(group::sethapreferred),
        Command::Clearhapreferred(on) => on.change(group::clearhapreferred),
        Command::Makehaprimary(on) => on.change(group::makehaprimary),
        Command::Crtdrprimary(on) => on.change(recovery::crtdrprimary),
        Command::Crtdrsecondary(on) => on.change(recovery::crtdrsecondary),
        Command::Makedrprimary(on) => on.change(|it, named| recovery::set_role(it, named, Primary)),
        Command::Makedrsecondary(on) => {
            on.change(|it, named| recovery::set_role(it, named, Secondary))
        }
        Command::Dltdrprimary(on) => on.change(recovery::dltdrprimary),
        Command::Dltdrsecondary(on) => on.change(recovery::dltdrsecondary),
    };
    done.map(|()| ExitCode::SUCCESS)
}

fn names() -> Vec<String> {
    let all = Command::augment_subcommands(clap::Command::new("highbar"));
    let names = all.get_subcommands().map(|command| command.get_name().to_owned());
    names.filter(|name| name != "node").collect()
}

/// The command whose name this program was run by, through a link.
fn link_name() -> Option<String> {
    let program = PathBuf::from(env::args_os().next()?);
    let name = program.file_name().filter(|name| *name != "highbar")?;
    names().into_iter().find(|known| name == known.as_str())
}

/// The program's arguments, with a link's name made into a subcommand.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = env::args_os().collect();
    if let Some(name) = link_name() {
        arguments.splice(..1, ["highbar".into(), name.into()]);
    }
    arguments
}

/// The text may hold another node's words.
fn say(text: impl AsRef<str>) -> anyhow::Result<()> {
    let mut lines = text.as_ref().lines().map(highbar_kernel::admin::printable);
    Ok(lines.try_for_each(|line| writeln!(io::stdout(), "{line}"))?)
}
