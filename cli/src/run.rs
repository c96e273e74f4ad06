//! `highbar run`: a queue manager in this process.

use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Context, Result};
use highbar_kernel::ipl::{self, Exit};
use highbar_linux::Linux;

use crate::log_format::LogOptions;
use crate::options::{Options, Prepared, command_socket};

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    log: LogOptions,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.log.around(|| serve(args))
}

fn serve(args: Args) -> Result<ExitCode> {
    let Prepared { volume, ipl_options, .. } = args.options.prepare()?;
    let linux = Linux::with_operator(&volume, command_socket(&volume))
        .context("cannot start the queue manager")?;
    Ok(match ipl::run(Rc::new(linux), ipl_options) {
        Exit::Stopped => ExitCode::SUCCESS,
        // The console has shown the cause.
        Exit::Failed(_) => ExitCode::FAILURE,
    })
}
