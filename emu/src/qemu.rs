//! Starts QEMU, and stays with it to the end.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::{Context, anyhow, bail};
use highbar_s390x::parameters::Parameters;
use highbar_s390x::{storage, tcp, wait_code};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use serde_json::Value;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::monitor::{Buttons, Monitor};
use crate::relay::{self, Relay};
use crate::terminal::Terminal;
use crate::{Ending, Guest, disk};

const PROGRAM: &str = "qemu-system-s390x";
/// With less than this free, a failure is likely to have come from a full file system.
const NEARLY_FULL_BYTES: u64 = 4 << 20;

enum News {
    Signal(i32),
    Monitor(Value),
    EmulatorEnded,
}

/// Killed when dropped.
struct Emulator(Child);

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// IPLs the guest and returns when it has ended. For the rest of the process's life, standard
/// input and output are its console, and SIGTERM and SIGINT ask it to stop.
pub fn run(guest: Guest<'_>) -> anyhow::Result<Ending> {
    let (reporter, news) = mpsc::channel();
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    forward("signals", reporter.clone(), move || signals.forever().next().map(News::Signal))?;
    relay::raise_descriptor_limit();

    let (console, their_console) = UnixStream::pair()?;
    let (monitor, their_monitor) = UnixStream::pair()?;
    let mut emulator = start(&guest, their_console, their_monitor)?;
    let (monitor, forwarded) = Monitor::open(monitor)
        .and_then(|mut monitor| monitor.forwarded_address().map(|address| (monitor, address)))
        .with_context(|| format!("{PROGRAM} did not start"))?;

    let (readiness, ready) = mpsc::channel();
    let relay = Relay::start(guest.listener, forwarded, ready)?;
    let terminal = Terminal::attach(console, move || _ = readiness.send(()))?;
    let (buttons, messages) = monitor.listen()?;
    let mut messages = messages.map(News::Monitor).chain([News::EmulatorEnded]);
    forward("monitor", reporter, move || messages.next())?;

    let code = supervise(&buttons, &news);
    // It has ended or is about to, unless the operator would not wait.
    let _ = emulator.0.kill();
    let status = emulator.0.wait()?;
    terminal.finish();
    relay.finish();
    match code? {
        Some(wait_code::STOPPED) => Ok(Ending::Stopped),
        Some(_) if disk::free_bytes(guest.volume)? < NEARLY_FULL_BYTES => {
            bail!("the file system that holds the volume is full; make room and IPL again")
        }
        Some(wait_code::FAILED | wait_code::CRASHED) => Ok(Ending::Failed),
        Some(code) => bail!("the machine stopped at address {code:#x}"),
        None => bail!("{PROGRAM} ended while the queue manager was running ({status})"),
    }
}

fn forward(
    name: &str,
    reporter: Sender<News>,
    next: impl FnMut() -> Option<News> + Send + 'static,
) -> io::Result<()> {
    crate::spawn(name, move || _ = std::iter::from_fn(next).try_for_each(|n| reporter.send(n)))
}

/// Starts the CPU. Returns the guest's wait code, or `None` if the emulator ended under it.
fn supervise(buttons: &Buttons, news: &Receiver<News>) -> anyhow::Result<Option<u64>> {
    // A button that fails means that the emulator has ended, and that news follows.
    let _ = buttons.press("cont");
    let (mut code, mut interrupted) = (None, false);
    for item in news {
        match item {
            News::Signal(SIGINT) if interrupted => {
                bail!("interrupted twice; the next IPL will recover from the log")
            }
            News::Signal(signal) => {
                interrupted |= signal == SIGINT;
                // The guest sees the service processor's quiesce signal.
                let _ = buttons.press("system_powerdown");
            }
            News::Monitor(message) => match message["event"].as_str() {
                Some("GUEST_PANICKED") => code = message["data"]["info"]["psw-addr"].as_u64(),
                // QEMU exits with status 0 after a signal too, so only this means a clean stop.
                Some("SHUTDOWN") if message["data"]["reason"] == "guest-shutdown" => {
                    code = Some(wait_code::STOPPED);
                }
                _ => {}
            },
            News::EmulatorEnded => break,
        }
    }
    Ok(code)
}

fn memory_file(name: &str, bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    Ok(file)
}

/// Everything reaches QEMU as a descriptor, so no path needs quoting and nothing needs removing.
fn start(guest: &Guest<'_>, console: UnixStream, monitor: UnixStream) -> anyhow::Result<Emulator> {
    let parameters = Parameters {
        listen: guest.listener.local_addr()?,
        allow_anonymous_remote: guest.allow_anonymous_remote,
        startup_commands: guest.startup_commands.clone(),
        usable_records: disk::prepare(guest.volume, guest.volume_bytes)
            .context("cannot size the volume")?,
        seed: RandomState::new().hash_one(()),
    };
    let encoded = parameters.encode().context("the start-up commands are too long")?;
    let (encoded, elf) =
        (memory_file("parameters", &encoded)?, memory_file("image", &guest.image.elf)?);
    let inherited =
        [&elf as &dyn AsRawFd, &encoded, guest.volume, &console, &monitor].map(AsRawFd::as_raw_fd);

    let mut command = Command::new(PROGRAM);
    command.args(arguments(guest, parameters.listen.port(), inherited).split_whitespace());
    // Its own process group keeps the terminal's Ctrl-C from it.
    command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
    let parent = getpid();
    let prepare_child = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(parent) {
            return Err(ErrorKind::Interrupted.into());
        }
        for descriptor in inherited {
            // SAFETY: their owners stay open until `spawn` has returned.
            fcntl_setfd(unsafe { BorrowedFd::borrow_raw(descriptor) }, FdFlags::empty())?;
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare_child) };
    command.spawn().map(Emulator).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => anyhow!(
            "{PROGRAM} is not on PATH; run emu/ipl, or install Debian's qemu-system-misc \
             (qemu-system-s390x after Debian 12)"
        ),
        _ => anyhow!("cannot start {PROGRAM}: {cause}"),
    })
}

/// The choices that are not plain:
/// - `reserve=off`: the host gives storage only as the guest touches it.
/// - `cache=writeback`: each of the guest's flushes is an `fdatasync`.
/// - `werror=report`: by default QEMU would pause the guest when the host is full.
/// - `locking=off`: QEMU has inherited our own lock.
/// - `restrict=on`: the guest can reach nothing; it only answers forwarded connections.
fn arguments(guest: &Guest<'_>, port: u16, inherited: [RawFd; 5]) -> String {
    let [image, parameters, volume, console, monitor] = inherited;
    let storage_mb = storage::storage_bytes_for(guest.mqm_bytes) >> 20;
    let (parameters_address, address) = (guest.image.parameters_address, tcp::ADDRESS);
    format!(
        "-S -nodefaults -no-user-config -no-reboot -display none -accel tcg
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
         -netdev user,id=network,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:0-{address}:{port}
         -device virtio-net-ccw,netdev=network,devno=fe.0.0e20,rx_queue_size=1024"
    )
}
