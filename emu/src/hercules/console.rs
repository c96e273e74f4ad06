//! Hercules's panel, over pipes: commands go in, and its log comes out. The guest's console is a
//! stream of bytes in the frames of [`line_mode`], among Hercules's own messages.

use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, bail, ensure};
use highbar_s390x::line_mode::{self, FRAME_START};

use crate::terminal::is_ready;

/// Escaped, these fit in the 123 characters of a command.
const BYTES_PER_FRAME_MAX: usize = 40;
const DISABLED_WAIT: &str = "HHCCP011I";
/// A check stop, and the failures of an IPL. Hercules stays up, with its CPU stopped.
const DEAD_ENDS: [&str; 4] = ["HHCCP018I", "HHCCP027E", "HHCCP029E", "HHCCP030E"];
/// The host has refused it main storage, or the keys for that.
const NO_STORAGE: [&str; 2] = ["HHCCF031S", "HHCCF032S"];

struct Panel {
    commands: PipeWriter,
    /// Set by the guest's first frame. Hercules drops what is sent before the guest listens.
    listening: OnceLock<()>,
}

impl Panel {
    fn enter(&self, command: &[u8]) -> io::Result<()> {
        self.listening.wait();
        // The hyphen keeps it out of the log, where a password should not be.
        (&self.commands).write_all(&[b"-", command, b"\n"].concat())
    }

    fn type_all(&self, mut keyboard: UnixStream, taken: &Receiver<()>) -> Option<()> {
        let mut buffer = [0; BYTES_PER_FRAME_MAX];
        loop {
            let count = keyboard.read(&mut buffer).ok().filter(|&count| count > 0)?;
            let mut command = vec![b'.', FRAME_START];
            command.extend(buffer[..count].iter().flat_map(line_mode::escape));
            self.enter(&command).ok()?;
            taken.recv().ok()?;
        }
    }
}

pub struct Console {
    panel: Arc<Panel>,
    screen: UnixStream,
    taken: Sender<()>,
    /// Without a network, READY would name an address that nobody can reach.
    has_network: bool,
}

impl Console {
    /// `terminal` is the far end of the terminal's socket. A message to the sender that is
    /// returned gives the guest the quiesce signal.
    pub fn new(
        commands: PipeWriter,
        terminal: UnixStream,
        has_network: bool,
    ) -> io::Result<(Self, Sender<()>)> {
        let panel = Arc::new(Panel { commands, listening: OnceLock::new() });
        let ((taken, answers), (quiesce, requests)) = (mpsc::channel(), mpsc::channel());
        let (typist, operator, keyboard) = (panel.clone(), panel.clone(), terminal.try_clone()?);
        crate::spawn("panel-keys", move || _ = typist.type_all(keyboard, &answers))?;
        crate::spawn("panel-stop", move || {
            let _ = requests.iter().try_for_each(|()| operator.enter(b"ssd"));
        })?;
        Ok((Self { panel, screen: terminal, taken, has_network }, quiesce))
    }

    /// Shows the guest's lines and Hercules's errors until the CPU stops for good. Returns the
    /// guest's wait code, or `None` if Hercules ended under the running guest.
    pub fn follow(self, log: impl Read) -> anyhow::Result<Option<u64>> {
        let code = self.read_log(log);
        let _ = self.screen.shutdown(std::net::Shutdown::Both);
        code
    }

    fn read_log(&self, log: impl Read) -> anyhow::Result<Option<u64>> {
        let (mut line, mut last_error, mut stopping) = (Vec::new(), String::new(), false);
        for entry in BufReader::new(log).split(b'\n').map_while(Result::ok) {
            let entry = String::from_utf8_lossy(&entry);
            // Hercules removes this colour tag itself, unless its buffer wraps inside the line.
            let untagged = entry.strip_prefix("<pnl").and_then(|rest| rest.split_once('>'));
            let entry = untagged.map_or(&entry[..], |(_, text)| text).trim();
            let id = entry.split(' ').next().filter(|id| id.starts_with("HHC")).unwrap_or("");
            if let Some(bytes) = line_mode::unframe(entry.as_bytes()) {
                self.panel.listening.get_or_init(|| ());
                let before = line.len();
                line.extend(bytes);
                if line.len() == before {
                    let _ = self.taken.send(());
                } else if line.ends_with(b"\n") {
                    self.show(&String::from_utf8_lossy(&std::mem::take(&mut line)));
                }
            } else if stopping && entry.contains("PSW=") {
                let address = entry.rsplit(' ').next().unwrap_or_default();
                return Ok(u64::from_str_radix(address, 16).ok());
            } else if (id.ends_with(['E', 'S']) || DEAD_ENDS.contains(&id)) && entry != last_error {
                last_error = entry.into();
                let entry = entry.replace(char::is_control, " ");
                self.show(&format!("CIPL0025E Hercules: {entry}\n"));
            }
            stopping |= id == DISABLED_WAIT;
            ensure!(!DEAD_ENDS.contains(&id), "Hercules has stopped its CPU, with {id}");
            if NO_STORAGE.contains(&id) {
                bail!(
                    "the host cannot give Hercules the guest's storage, which is about 3 GB more \
                     than MQM; IPL with a smaller --set MQM, or with --on qemu"
                );
            }
        }
        self.panel.listening.get().context("hercules ended before the guest had started")?;
        Ok(None)
    }

    fn show(&self, line: &str) {
        let line = match !self.has_network && is_ready(line) {
            true => "CIPL0026I the queue manager is up, for the console only\n",
            false => line,
        };
        // The terminal reads for as long as we live.
        let _ = (&self.screen).write_all(line.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(log: &str, has_network: bool) -> (Result<Option<u64>, String>, String) {
        let ((_commands, writer), (ours, theirs)) =
            (io::pipe().unwrap(), UnixStream::pair().unwrap());
        let code = Console::new(writer, theirs, has_network).unwrap().0.follow(log.as_bytes());
        (code.map_err(|cause| cause.to_string()), io::read_to_string(ours).unwrap())
    }

    #[test]
    fn the_guests_lines_are_kept_whole_and_are_never_taken_for_the_emulators() {
        let log = "HHCDA067I boot origin=0\n\
                   :Z%C3\n\
                   HHCDA070E error writing blkgrp 3\n\
                   :\n\
                   HHCDA070E error writing blkgrp 3\n\
                   <pnl,color(green,black)>:%BCrich%0A\n\
                   :HHCCP011I%20PSW%3D1%0A\n\
                   HHCCP011I CPU0000: Disabled wait state\n          \
                   PSW=00020001 80000000 0000000000000FFF\n";
        let shown =
            "CIPL0025E Hercules: HHCDA070E error writing blkgrp 3\nZürich\nHHCCP011I PSW=1\n";
        assert_eq!(follow(log, true), (Ok(Some(0xfff)), shown.into()));
    }

    #[test]
    fn a_failed_ipl_ends_the_run() {
        let failure = "HHCCP029E ESA/390 mode IPL failed: CSW status=0E00";
        let (code, shown) = follow(&format!("{failure}\n:later%0A\n"), true);
        assert_eq!(code.unwrap_err(), "Hercules has stopped its CPU, with HHCCP029E");
        assert_eq!(shown, format!("CIPL0025E Hercules: {failure}\n"));
    }

    #[test]
    fn only_a_guest_that_has_spoken_was_running_when_hercules_ended() {
        let ending = |log| follow(log, true).0;
        assert_eq!(ending(":CIPL0001I%0A\n"), Ok(None));
        assert!(ending("HHCCF013S Error in line 2\n").unwrap_err().contains("before the guest"));
    }

    #[test]
    fn without_a_network_the_ready_line_is_replaced_and_no_other() {
        let log = ":DESCR(READY amqp://x)%0A\n:HBAR0100I 10.15.02 READY amqp://x%0A\n";
        let shown =
            "DESCR(READY amqp://x)\nCIPL0026I the queue manager is up, for the console only\n";
        assert_eq!(follow(log, false).1, shown);
    }
}
