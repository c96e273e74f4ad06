//! Starts QEMU, and stays with it to the end.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::Context;
use highbar_hal::tls_file;
use highbar_s390x::relayed::Relayed;
use highbar_s390x::{storage, tcp, wait_code};
use serde_json::Value;

use crate::monitor::Monitor;
use crate::outbound::Outbound;
use crate::process::{Emulator, Supervisor, memory_file};
use crate::terminal::Terminal;
use crate::{Guest, disk};

const PROGRAM: &str = "qemu-system-s390x";
const PACKAGE: &str = "qemu-system-misc (qemu-system-s390x after Debian 12)";
/// On loopback a connection is made at once, or else the backlog was full and it never will be.
const CONNECT_ATTEMPT: Duration = Duration::from_millis(2);

/// IPLs the guest and returns when it has ended. For the rest of the process's life, standard
/// input and output are its console, and SIGTERM and SIGINT ask it to stop.
pub fn run(mut guest: Guest<'_>) -> anyhow::Result<ExitCode> {
    let supervisor = Supervisor::new()?;
    let mut relay = guest.expect_relay()?;
    // The guest's gateway is the host's loopback.
    let requests = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let relayed = guest.relayed(Outbound::start(&relay)?.serve(requests)?)?;

    let (console, their_console) = UnixStream::pair()?;
    let (monitor, their_monitor) = UnixStream::pair()?;
    let mut emulator = start(&mut guest, &relayed, their_console, their_monitor)?;
    let no_start = || format!("{PROGRAM} did not start");
    let mut monitor = Monitor::open(monitor).with_context(no_start)?;
    for (listener, (_, port)) in guest.listeners.into_iter().zip(relayed.guest_ports()) {
        let forwarded = monitor.forwarded_address(port).with_context(no_start)?;
        relay.forward(listener, forwarded, CONNECT_ATTEMPT)?;
    }
    let manner = if monitor.uses_kvm()? { "under KVM" } else { "by emulation" };
    let _ = writeln!(io::stderr(), "CIPL0010I QEMU runs the guest {manner}");

    let terminal = Terminal::attach(console, guest.data, relay.console_watcher())?;
    let (execute, messages) = monitor.listen()?;

    execute("cont");
    let code = supervisor.run(|| Ok(last_wait_code(messages)), || execute("system_powerdown"));
    // It has ended or is about to, unless the operator would not wait.
    emulator.child.end()?;
    terminal.finish();
    relay.finish();
    emulator.conclude(code?, guest.volume)
}

/// Reads the monitor's messages until QEMU ends.
fn last_wait_code(messages: impl Iterator<Item = Value>) -> Option<u64> {
    let code = |message: Value| match message["event"].as_str()? {
        "GUEST_PANICKED" => message["data"]["info"]["psw-addr"].as_u64(),
        // QEMU exits with status 0 after a signal too, so only this means a clean stop.
        "SHUTDOWN" if message["data"]["reason"] == "guest-shutdown" => Some(wait_code::STOPPED),
        _ => None,
    };
    messages.filter_map(code).last()
}

/// Everything reaches QEMU as a descriptor, so no path needs quoting and nothing needs removing.
fn start(
    guest: &mut Guest<'_>,
    relayed: &Relayed,
    console: UnixStream,
    monitor: UnixStream,
) -> anyhow::Result<Emulator> {
    let records = disk::prepare(guest.volume, guest.volume_bytes);
    guest.parameters.usable_records = records.context("cannot size the volume")?;
    guest.parameters.relayed = Some(relayed.clone());
    let encoded = guest.parameters.encode().context("the IPL parameters are too long")?;
    let (encoded, elf) =
        (memory_file("parameters", &encoded)?, memory_file("image", &guest.image.elf)?);
    let inherited =
        [&elf as &dyn AsRawFd, &encoded, guest.volume, &console, &monitor].map(AsRawFd::as_raw_fd);

    let mut command = Command::new(PROGRAM);
    command.args(arguments(guest, relayed, inherited).split_whitespace());
    if tls_file::NEEDING_ENTROPY.iter().any(|name| guest.parameters.files.contains_key(*name)) {
        command.args(["-device", "virtio-rng-ccw,devno=fe.0.0f00"]);
    }
    command.stdin(Stdio::null()).stdout(Stdio::null());
    Emulator::spawn(command, inherited.into(), PACKAGE)
}

/// KVM is tried wherever it might work. QEMU says why if it does not, and emulates.
fn accelerators() -> &'static str {
    let opens = || File::options().read(true).write(true).open("/dev/kvm").is_ok();
    if cfg!(target_arch = "s390x") && opens() { "-accel kvm -accel tcg" } else { "-accel tcg" }
}

/// The choices that are not plain:
/// - `reserve=off`: the host gives storage only as the guest touches it.
/// - `cache=writeback`: each of the guest's flushes is an `fdatasync`.
/// - `werror=report`: by default QEMU would pause the guest when the host is full.
/// - `locking=off`: QEMU has inherited our own lock.
/// - No `restrict=on`: that would keep the guest from the relay, through which it connects out.
fn arguments(guest: &Guest<'_>, relayed: &Relayed, inherited: [RawFd; 5]) -> String {
    let [image, parameters, volume, console, monitor] = inherited;
    let accelerators = accelerators();
    let storage_mb = storage::storage_bytes_for(guest.mqm_bytes) >> 20;
    let (parameters_address, address) = (guest.image.parameters_address, tcp::ADDRESS);
    let forward = |(_, port)| format!(",hostfwd=tcp:127.0.0.1:0-{address}:{port}");
    let forwards: String = relayed.guest_ports().map(forward).collect();
    format!(
        "-S -nodefaults -no-user-config -no-reboot -display none {accelerators}
         -machine s390-ccw-virtio,memory-backend=storage,dump-guest-core=off -m {storage_mb}M
         -object memory-backend-ram,id=storage,size={storage_mb}M,reserve=off
         -kernel /proc/self/fd/{image}
         -device loader,file=/proc/self/fd/{parameters},addr={parameters_address},force-raw=on
         -chardev socket,id=monitor,fd={monitor} -mon chardev=monitor,mode=control
         -chardev socket,id=console,fd={console} -device sclpconsole,chardev=console
         -drive id=volume,if=none,format=raw,cache=writeback,file=/proc/self/fd/{volume},\
                file.locking=off
         -device virtio-blk-ccw,drive=volume,devno=fe.0.0120,queue-size=1024,\
                 werror=report,rerror=report
         -netdev user,id=network,ipv6=off{forwards}
         -device virtio-net-ccw,netdev=network,devno=fe.0.0e20,rx_queue_size=1024"
    )
}
