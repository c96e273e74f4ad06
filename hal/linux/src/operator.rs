//! What the operator can do to the process: type lines, and send signals.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use highbar_hal::console::Message;
use highbar_hal::id;
use highbar_hal::lines::Lines;
use mio::net::UnixStream;
use mio::{Interest, Registry};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::bell::Bell;
use crate::console::Screen;
use crate::keyboard::follow_keyboard;

const LINES_WAITING_MAX: usize = 4;

pub struct Operator {
    pub lines: Receiver<String>,
    /// Never read: each signal's byte raises an edge, and the handler does not wait for room.
    _stop_signals: UnixStream,
}

impl Operator {
    pub fn attach(registry: &Registry, bell: &Arc<Bell>, screen: Arc<Screen>) -> io::Result<Self> {
        let (mut stop_signals, handlers_end) = UnixStream::pair()?;
        registry.register(&mut stop_signals, crate::STOP_SIGNAL, Interest::READABLE)?;
        let handlers_end = std::os::unix::net::UnixStream::from(handlers_end);
        for signal in [SIGTERM, SIGINT] {
            signal_hook::low_level::pipe::register(signal, handlers_end.try_clone()?)?;
        }

        let (sender, lines) = mpsc::sync_channel(LINES_WAITING_MAX);
        let bell = bell.clone();
        let mut typed = Lines::default();
        follow_keyboard(move |bytes| {
            for line in bytes.iter().filter_map(|&byte| typed.push(byte)) {
                match line {
                    Ok(line) => {
                        sender.send(line).map(|()| bell.ring()).map_err(io::Error::other)?
                    }
                    Err(fault) => {
                        let news = format!("line ignored: {fault}");
                        screen.write(Message::new(id!("LNUX0002E"), &news));
                    }
                }
            }
            Ok(())
        })?;
        Ok(Self { lines, _stop_signals: stop_signals })
    }
}
