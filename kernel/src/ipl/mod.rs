//! From a volume to a queue manager that serves clients, and on to its stop.
//!
//! A replicated one waits as a copy before it serves, and steps down by going through it all again.

mod options;
mod start;
mod stop;

use alloc::rc::Rc;
use alloc::string::{String, ToString};
use core::cell::{Cell, RefCell};
use core::net::SocketAddr;

use highbar_broker::replica::Recollection;
use highbar_broker::system::System;
use highbar_hal::Platform;
use highbar_queues::Storage;
use highbar_runtime::console::Console;
use highbar_runtime::ecb::{Class, Ecbs};
use highbar_store::ctka::{Ctka, Setting};

pub use highbar_store::OpenError as IplError;
pub use options::{Callers, IplOptions};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    Stopped,
    /// The cause has been written to the console.
    Failed(String),
}

/// Formats a blank volume, or changes the settings that its next IPL will read.
pub fn write_ctka(platform: Rc<dyn Platform>, settings: &[Setting]) -> Result<Ctka, IplError> {
    let (ecbs, settings) = (Ecbs::new(platform), settings.to_vec());
    ecbs.clone().run("CTKA", async move { highbar_store::write_ctka(&ecbs, &settings).await })
}

/// Runs the system until it stops or fails.
pub fn run(platform: Rc<dyn Platform>, options: IplOptions) -> Exit {
    let machine = Machine::ipl(platform, options);
    loop {
        if let Some(exit) = machine.turn() {
            return exit;
        }
    }
}

/// A system that its owner runs turn by turn. Dropping it is a power cut.
pub struct Machine(Rc<Lasting>);

/// What outlives an IPL.
struct Lasting {
    ecbs: Ecbs,
    options: IplOptions,
    /// With the port that the machine picked, if it was asked to.
    listen: Cell<SocketAddr>,
    http: Option<Cell<SocketAddr>>,
    storage: Storage,
    recollection: Rc<Recollection>,
    system: RefCell<Option<System>>,
    ending: Cell<Option<Ending>>,
}

enum Ending {
    Exit(Exit),
    Again,
}

impl Machine {
    pub fn ipl(platform: Rc<dyn Platform>, options: IplOptions) -> Self {
        let (storage, recollection, system, ending) = Default::default();
        let (ecbs, listen) = (Ecbs::new(platform), Cell::new(options.listen));
        let http = options.http.map(Cell::new);
        let lasting =
            Lasting { ecbs, options, listen, http, storage, recollection, system, ending };
        let machine = Self(Rc::new(lasting));
        machine.begin();
        machine
    }

    fn begin(&self) {
        let lasting = self.0.clone();
        let life = async move {
            let ending = lasting.live().await.unwrap_or_else(|cause| {
                Console::new(lasting.ecbs.clone())
                    .say(id!("HBAR0101E"), format_args!("IPL stopped: {cause}"));
                Ending::Exit(Exit::Failed(cause.to_string()))
            });
            lasting.ending.set(Some(ending));
        };
        self.0.ecbs.create(Class::Urgent, "IPL", life).expect("the first ECB");
    }

    pub fn turn(&self) -> Option<Exit> {
        self.0.ecbs.turn();
        if let Ending::Exit(exit) = self.0.ending.take()? {
            return Some(exit);
        }
        self.end();
        self.begin();
        None
    }

    fn end(&self) {
        self.0.ecbs.end_all();
        self.0.system.take();
    }

    /// Once it serves, or waits as a copy.
    pub fn system(&self) -> Option<System> {
        self.0.system.borrow().clone()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.end();
    }
}
