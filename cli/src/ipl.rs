//! `highbar ipl`: a queue manager on an emulated s390x, with this terminal as its console.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use highbar_emu::hercules::{self, Dasd};
use highbar_emu::{Guest, Image, Listener, qemu};
use highbar_kernel::ipl::{Callers, IplOptions};

use crate::log_format::LogOptions;
use crate::offline::convert;
use crate::options::{Options, Prepared, command_socket};

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    log: LogOptions,

    /// The emulator
    #[arg(long, value_name = "EMULATOR", default_value = "qemu")]
    on: Emulator,

    /// On Hercules, the volume's kind of disk; by default whichever it is, and FBA for a new one
    #[arg(long, value_name = "KIND")]
    dasd: Option<Disk>,

    /// The boot image; by default the installed one, or else one that is built
    #[arg(long, value_name = "FILE", env = "HIGHBAR_IMAGE")]
    image: Option<PathBuf>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Emulator {
    Qemu,
    Hercules,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Disk {
    /// A 9336, from the same file that Linux and QEMU use
    Fba,
    /// A 3390; see highbar convert
    Eckd,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.log.around(|| serve(args))
}

fn serve(args: Args) -> Result<ExitCode> {
    let on_hercules = args.on == Emulator::Hercules;
    ensure!(on_hercules || args.dasd.is_none(), "--dasd needs --on hercules");
    let image = args.image.as_deref().map_or_else(Image::find, Image::read)?;
    let Prepared { volume, ctka, mut ipl_options, files } = match (args.on, args.dasd) {
        (Emulator::Qemu, _) | (_, Some(Disk::Fba)) => args.options.prepare()?,
        (Emulator::Hercules, dasd) => args.options.prepare_with(|data, settings| {
            convert::prepare_for_hercules(data, settings, dasd == Some(Disk::Eckd))
        })?,
    };
    ctka.check_log_is_in_volume()?;
    let (mut listeners, command_socket) =
        (bind_listeners(&mut ipl_options)?, command_socket(&volume));
    if let Some(socket) = &command_socket {
        listeners.push(Listener::Commands(socket.listener()?));
    }
    let guest = Guest {
        image,
        data: &args.options.data,
        volume: volume.file(),
        volume_bytes: ctka.volume_bytes,
        mqm_bytes: ctka.mqm_bytes,
        listeners,
        parameters: highbar_emu::parameters(
            ipl_options.encode(),
            ipl_options.startup_commands,
            files,
        ),
    };
    match args.on {
        Emulator::Qemu => qemu::run(guest),
        Emulator::Hercules if volume.is_eckd() => hercules::run(guest, Dasd::Eckd),
        Emulator::Hercules => hercules::run(guest, Dasd::Fba),
    }
}

/// Listens wherever the guest is to, and replaces each port 0 by the one that it has got. Whether an
/// address is allowed is the guest's to say.
fn bind_listeners(options: &mut IplOptions) -> Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for (_, callers, address) in options.listeners_mut() {
        let listener =
            TcpListener::bind(*address).with_context(|| format!("cannot listen on {address}"))?;
        *address = listener.local_addr()?;
        listeners.push(match callers {
            Callers::Clients => Listener::Clients(listener),
            Callers::Partners => Listener::Partners(listener),
        });
    }
    Ok(listeners)
}
