//! `highbar disk`: one file that is a whole KVM guest.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use highbar_emu::{Image, boot_disk};
use highbar_kernel::ctka::Size;
use highbar_kernel::ipl::IplOptions;
use highbar_kernel::stream::PASSWORD_KEY_FILE;
use highbar_linux::Volume;
use highbar_s390x::parameters::Parameters;
use highbar_s390x::storage::storage_bytes_for;
use highbar_s390x::tcp::{Addressing, Subnet, direct_address};
use tempfile::{NamedTempFile, TempDir};

use super::new_volume::{NewVolume, sync_folders_above};
use super::say;
use crate::options::{Options, Prepared};
use crate::password_key;

/// A guest cannot grow its disk, so `VOLUME=AUTO` needs a size to start with.
const AUTO_VOLUME_BYTES: u64 = 8 << 30;
/// What `--data` shows and holds when it is not given.
const NO_FOLDER: &str = "(a new volume)";

#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// Write a disk that holds the image, its parameters and a volume
    #[command(
        mut_arg("data", |arg| arg.default_value(NO_FOLDER).help("A stopped volume to copy")),
        mut_arg("listen", |arg| arg.default_value("0.0.0.0:5672").help("The guest's AMQP port"))
    )]
    Make(Box<Make>),
    /// Copy the volume out of a stopped guest's disk
    Extract {
        file: PathBuf,
        /// Where the copy goes; it must not have a volume yet
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
    },
}

#[derive(clap::Args, Debug)]
pub struct Make {
    /// The raw disk to write; it must not exist
    file: PathBuf,

    #[command(flatten)]
    options: Options,

    /// The guest's IPv4 address, such as 192.0.2.7/24; by default DHCP gives it
    #[arg(long, value_name = "ADDRESS/BITS", value_parser = with_prefix)]
    address: Option<(Ipv4Addr, u8)>,

    /// The router to other networks
    #[arg(long, value_name = "ADDRESS", requires = "address")]
    gateway: Option<Ipv4Addr>,

    /// The boot image; by default the installed one, or else one that is built
    #[arg(long, value_name = "FILE", env = "HIGHBAR_IMAGE")]
    image: Option<PathBuf>,
}

fn with_prefix(text: &str) -> Result<(Ipv4Addr, u8), &'static str> {
    let parse = |(address, bits): (&str, &str)| Some((address.parse().ok()?, bits.parse().ok()?));
    text.split_once('/').and_then(parse).ok_or("expected an address such as 192.0.2.7/24")
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Make(args) => make(*args),
        Command::Extract { file, data } => {
            extract(&file, &data).with_context(|| format!("cannot take the volume out of {file:?}"))
        }
    }
}

fn make(Make { file, mut options, address, gateway, image }: Make) -> Result<()> {
    ensure!(file.symlink_metadata().is_err(), "{file:?} exists, and may hold messages");
    let addressing = match address {
        Some((address, bits)) => Subnet::new(address, bits, gateway)
            .map(Addressing::Static)
            .map_err(|cause| anyhow!("--address {address}/{bits} is impossible: {cause}"))?,
        None => Addressing::Dhcp,
    };
    let image = image.as_deref().map_or_else(Image::find, Image::read)?;

    let failure = || format!("cannot write {file:?}");
    let path = std::path::absolute(&file)?;
    let folder = path.parent().with_context(failure)?;
    let scratch = TempDir::new_in(folder).with_context(failure)?;
    if options.data == Path::new(NO_FOLDER) {
        options.data = scratch.path().into();
    } else {
        // A mistyped folder must not pass for a blank volume.
        Volume::open_read_only(&options.data)?;
    }
    let Prepared { volume, ctka, mut ipl_options, files } = options.prepare()?;
    check_addresses(&mut ipl_options)?;
    ctka.check_log_is_in_volume()?;
    let keys = files[PASSWORD_KEY_FILE].clone();
    let usual = highbar_emu::parameters(ipl_options.encode(), ipl_options.startup_commands, files);
    let parameters = Parameters { addressing, ..usual };
    let volume_bytes =
        ctka.volume_bytes.unwrap_or(AUTO_VOLUME_BYTES.max(2 * ctka.least_volume_bytes()));

    // Only its owner can read it, as it may hold a private key and secrets.
    let disk = NamedTempFile::new_in(scratch.path()).with_context(failure)?;
    boot_disk::make(disk.as_file(), &image, parameters, volume.file(), volume_bytes, &keys)
        .with_context(failure)?;
    disk.persist_noclobber(&path).with_context(failure)?;
    sync_folders_above(&path)?;
    let storage = Size(storage_bytes_for(ctka.mqm_bytes).next_multiple_of(1 << 30));
    say(format!("{file:?} is ready to IPL; give the guest {storage} of memory"))
}

/// Finds now what would otherwise show only on the guest's console.
fn check_addresses(options: &mut IplOptions) -> Result<()> {
    let mut ports = BTreeSet::new();
    for (option, _, address) in options.listeners_mut() {
        // The guest's network may be any, so the core must treat its clients as remote.
        ensure!(
            address.ip() == Ipv4Addr::UNSPECIFIED && address.port() != 0,
            "a guest listens on its own address: give {option} as 0.0.0.0:PORT, and see --address"
        );
        ensure!(ports.insert(address.port()), "{option} {address} needs a port of its own");
    }
    for peer in options.peers() {
        direct_address(peer).map_err(|cause| anyhow!("{peer} cannot be reached: {cause}"))?;
    }
    Ok(())
}

fn extract(file: &Path, data: &Path) -> Result<()> {
    let disk = File::open(file)?;
    ensure!(!boot_disk::is_in_use(&disk), "a guest is using it");
    let new = NewVolume::create(data)?;
    let keys = boot_disk::extract(&disk, new.file())?;
    password_key::add(data, &keys)?;
    new.publish()
}
