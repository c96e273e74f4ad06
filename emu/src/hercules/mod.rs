//! Starts Hercules, and stays with it to the end.

mod boot_volume;
pub mod bridge;
mod console;
mod tun;

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, ensure};
use console::Console;
use highbar_s390x::relayed::Relayed;
use highbar_s390x::tcp::GATEWAY;
use highbar_s390x::{line_mode, storage};
use rustix::fs::{SeekFrom, seek};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::getpriority_process;

use crate::ckd::{self, CkdFile};
use crate::outbound::Outbound;
use crate::process::{Emulator, Supervisor, memory_file};
use crate::terminal::Terminal;
use crate::{Guest, disk};

const PROGRAM: &str = "hercules";
const BOOT_DEVICE: u16 = 0x100;
const VOLUME_DEVICE: u16 = 0x120;
const TAPE_DEVICE: u16 = 0x180;
/// The link writes on the next.
const READ_DEVICE: u16 = 0xe20;
const GUEST_ADDRESS: Ipv4Addr = highbar_s390x::tcp::ADDRESS;
/// The guest itself answers, and the host repeats a request that is lost.
const CONNECT_ATTEMPT: Duration = Duration::from_secs(30);

/// Hercules reads an FBA file in groups of blocks, and past 2 GB it cannot read part of a group.
const GROUP_BYTES: u64 = 120 * 512;
const PARTIAL_GROUPS_END: u64 = 1 << 31;
/// It counts blocks in a signed 32-bit number.
const FBA_BYTES_MAX: u64 = (1 << 40) / GROUP_BYTES * GROUP_BYTES;

/// The kind of disk that the volume's file is given to the guest as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dasd {
    /// A 9336, from a file as any other host has it.
    Fba,
    /// A 3390, from a [`CkdFile`].
    Eckd,
}

/// What the bridge is started from, and what it is given.
struct Network {
    program: OwnedFd,
    tun: OwnedFd,
}

impl Network {
    fn new() -> anyhow::Result<Self> {
        let high = |file: File| fcntl_dupfd_cloexec(file, bridge::DESCRIPTOR_MIN);
        let tun = high(tun::isolate(GATEWAY, GUEST_ADDRESS)?)?;
        Ok(Self { program: high(File::open("/proc/self/exe")?)?, tun })
    }

    /// Joins the link's two devices and starts the bridge. This must be Hercules's first command:
    /// only then is the list of arguments that it gives the bridge terminated.
    fn join_command(&self) -> String {
        let (program, tun) = (path(&self.program), self.tun.as_raw_fd());
        let (write, subcommand) = (READ_DEVICE + 1, bridge::SUBCOMMAND);
        format!("devinit {write:X} {READ_DEVICE:X} {GUEST_ADDRESS} {program} {subcommand} {tun}")
    }
}

/// IPLs the guest and returns when it has ended. For the rest of the process's life, standard
/// input and output are its console, SIGTERM and SIGINT ask it to stop, and the calling thread
/// may be in a network namespace that leads nowhere else.
pub fn run(mut guest: Guest<'_>, dasd: Dasd) -> anyhow::Result<ExitCode> {
    let supervisor = Supervisor::new()?;
    let mut relay = guest.expect_relay()?;
    guest.parameters.usable_records =
        prepare_volume(&guest, dasd).context("cannot use the volume")?;
    // First, so that it stays in the host's namespace.
    let outbound = Outbound::start(&relay)?;
    let network = Network::new().inspect_err(say_why_unreachable).ok();
    if network.is_some() {
        let port = outbound.serve(TcpListener::bind((GATEWAY, 0))?)?;
        guest.parameters.relayed = Some(guest.relayed(port)?);
    }
    guest.parameters.volume_device = Some(VOLUME_DEVICE);
    guest.parameters.sync_device = Some(TAPE_DEVICE);

    let ((their_commands, commands), (log, their_log)) = (io::pipe()?, io::pipe()?);
    let mut emulator = start(&guest, dasd, network.as_ref(), (their_commands, their_log))?;

    // With no network there are no ports, and the listeners close.
    let ports = guest.parameters.relayed.iter().flat_map(Relayed::guest_ports);
    for (listener, (_, port)) in guest.listeners.into_iter().zip(ports) {
        relay.forward(listener, (GUEST_ADDRESS, port).into(), CONNECT_ATTEMPT)?;
    }
    let (near, far) = UnixStream::pair()?;
    let terminal = Terminal::attach(near, guest.data, relay.console_watcher())?;
    let (console, quiesce) = Console::new(commands, far, network.is_some())?;

    let code = supervisor.run(|| console.follow(log), || _ = quiesce.send(()));
    emulator.child.end()?;
    terminal.finish();
    relay.finish();
    emulator.conclude(code?, guest.volume)
}

fn say_why_unreachable(cause: &anyhow::Error) {
    let _ = writeln!(
        io::stderr(),
        "highbar: no client can connect, but the console works: {cause:#}\n\
         highbar: a network for Hercules needs root, or CAP_SYS_ADMIN and CAP_NET_ADMIN"
    );
}

/// Returns how many records the guest may use.
fn prepare_volume(guest: &Guest<'_>, dasd: Dasd) -> anyhow::Result<u64> {
    let (file, found_bytes) = (guest.volume, guest.volume.metadata()?.len());
    if dasd == Dasd::Eckd {
        let cylinders = CkdFile::open(file)?.cylinders()?;
        ensure!(
            found_bytes == ckd::file_bytes(cylinders),
            "its last cylinder is cut short; highbar convert --to flat keeps what there is"
        );
        return Ok(cylinders * ckd::RECORDS_PER_CYLINDER);
    }
    if found_bytes > FBA_BYTES_MAX {
        // Most likely QEMU's runner has lengthened it, with a hole.
        let unused = seek(file, SeekFrom::Data(FBA_BYTES_MAX)) == Err(Errno::NXIO);
        ensure!(unused, "it is larger than Hercules's largest FBA disk, of 1 TB");
        file.set_len(FBA_BYTES_MAX)?;
    }
    let limit_bytes = guest.volume_bytes.unwrap_or(u64::MAX).min(FBA_BYTES_MAX);
    let records = disk::prepare(file, Some(limit_bytes))?;
    let bytes = file.metadata()?.len();
    if bytes > PARTIAL_GROUPS_END {
        file.set_len(bytes.next_multiple_of(GROUP_BYTES))?;
    }
    Ok(records)
}

fn path(descriptor: &dyn AsRawFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

fn start(
    guest: &Guest<'_>,
    dasd: Dasd,
    network: Option<&Network>,
    (commands, log): (PipeReader, PipeWriter),
) -> anyhow::Result<Emulator> {
    let boot = memory_file("boot", &boot_volume::build(&guest.image.flatten(&guest.parameters)?)?)?;
    let configuration = configuration(guest, dasd, &boot, network.is_some())?;
    let configuration = memory_file("configuration", configuration.as_bytes())?;
    // A host does not kill a program that has capabilities of its own when its parent dies. So
    // Hercules also quits at the end of its commands.
    let (join, input) =
        (network.map(Network::join_command).unwrap_or_default(), path(&io::stdin()));
    let script = format!("{join}\nipl {BOOT_DEVICE:X}\nscript {input}\nquit\n");
    let script = memory_file("script", script.as_bytes())?;

    let mut inherited =
        [&boot, &configuration, &script, guest.volume].map(File::as_raw_fd).to_vec();
    inherited.extend(network.iter().flat_map(|it| [&it.program, &it.tun]).map(OwnedFd::as_raw_fd));
    let mut command = Command::new(PROGRAM);
    command.args(["-d", "-f", &path(&configuration)]);
    command.env("HERCULES_RC", path(&script)).env("LC_ALL", "C");
    command.stdin(commands).stdout(log.try_clone()?).stderr(log);
    Emulator::spawn(command, inherited, PROGRAM)
}

/// The choices that are not plain:
/// - `TIMERINT`: by default Hercules would wake every 50 microseconds, to look at the clock.
/// - The priorities: by default it would put its CPU last on the host, and its timer first.
/// - `nosyncio`: the CPU goes on while a 3390 works.
/// - The tape is the volume's own file. The guest only ever has it synced.
fn configuration(
    guest: &Guest<'_>,
    dasd: Dasd,
    boot: &File,
    has_network: bool,
) -> io::Result<String> {
    let storage_mb = storage::storage_bytes_for(guest.mqm_bytes) >> 20;
    let (priority, relay) = (getpriority_process(None)?, line_mode::RELAY);
    let (boot, volume) = (path(boot), path(guest.volume));
    let disk = match dasd {
        Dasd::Fba => format!("9336 {volume}"),
        Dasd::Eckd => format!("3390 {volume} nosyncio"),
    };
    let mut text = format!(
        "ARCHMODE z/Arch\nMAINSIZE {storage_mb}\nNUMCPU 1\nMAXCPU 1\nTIMERINT 2000
         HERCPRIO {priority}\nCPUPRIO {priority}\nDEVPRIO {priority}\nTODPRIO {priority}
         LOADPARM {relay}\nCODEPAGE 819/037\nOSTAILOR QUIET\nSHCMDOPT DISABLE
         {BOOT_DEVICE:04X} 9336 {boot}
         {VOLUME_DEVICE:04X} {disk}
         {TAPE_DEVICE:04X} 3480 {volume}\n"
    );
    if has_network {
        // Each names a partner that does not exist, so neither starts the bridge yet.
        text += &format!("{READ_DEVICE:04X}.2 VMNET FFFF none none\n");
    }
    Ok(text)
}
