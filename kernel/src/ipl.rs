//! From a volume to a queue manager that serves clients, and on to its stop.
//!
//! A replicated one waits as a copy before it serves, and steps down by going through it all again.

use alloc::boxed::Box;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::net::SocketAddr;
use core::task::{Poll, Waker};

use highbar_broker::channels;
use highbar_broker::replica::{self, Recollection, Replica};
use highbar_broker::security::{PasswordKeys, Policy, WithoutUsers};
use highbar_broker::services;
use highbar_broker::system::System;
use highbar_front::amqp;
use highbar_front::http;
use highbar_hal::Platform;
use highbar_queues::{FAILED_IO_NS, Qmgr, Storage};
use highbar_runtime::console::Console;
use highbar_runtime::ecb::{Class, Ecbs, Socket, race, wait_for};
use highbar_runtime::stream::Entrance;
use highbar_store::Fault;
use highbar_store::ctka::configurations::Choice;
use highbar_store::ctka::{Ctka, Setting, Size};
use highbar_store::layout::RECORD_BYTES;
use serde::{Deserialize, Serialize};

pub use highbar_store::OpenError as IplError;

/// How long a clean stop waits for client ECBs to end.
const CLIENT_GRACE_NS: u64 = 3_000_000_000;
const CLIENT_CHECK_NS: u64 = 5_000_000;
/// How long the status of a failed volume can be seen before the system ends.
const FAULT_LINGER_NS: u64 = 10_000_000_000;

/// A guest is given these as JSON; see [`crate::carried`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IplOptions {
    pub listen: SocketAddr,
    /// For the web console, metrics and health checks.
    pub http: Option<SocketAddr>,
    /// An MQSC script to run before serving, as it was in its file.
    #[serde(skip)]
    pub startup_commands: Vec<u8>,
    pub allow_anonymous_remote: bool,
    #[serde(skip)]
    pub entrance: Entrance,
    pub replication: replica::Options,
}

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
        let machine = Self(Rc::new(Lasting {
            ecbs,
            options,
            listen,
            http,
            storage,
            recollection,
            system,
            ending,
        }));
        machine.begin();
        machine
    }

    fn begin(&self) {
        let lasting = self.0.clone();
        let life = async move {
            let ending = lasting.live().await.unwrap_or_else(|cause| {
                Console::new(lasting.ecbs.clone())
                    .say(id!("HBAR0101E"), format!("IPL stopped: {cause}"));
                Ending::Exit(Exit::Failed(cause))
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

impl Lasting {
    async fn live(&self) -> Result<Ending, String> {
        let Self { ecbs, options, .. } = self;
        let script = highbar_text::decode(&options.startup_commands)
            .map_err(|error| format!("the start-up commands (--mqsc) cannot be read: {error}"))?;
        highbar_admin::check_start_up_script(&script)?;
        self.wait_for_old_ios().await?;
        let (listener, address) = self.listen(&self.listen)?;
        let http = self.http.as_ref().map(|http| self.listen(http)).transpose()?;
        let qmgr = Qmgr::start_in(ecbs, &self.storage, options.replication.topology()).await;
        let qmgr = qmgr.map_err(|error| error.to_string())?;
        let system = System::new(ecbs, qmgr.clone());
        let ending = self.live_as(system.clone(), &script, (listener, address), http).await;
        match ending {
            Ok(Ending::Exit(Exit::Stopped)) => Ok(Ending::Exit(end_stop(ecbs, &qmgr).await)),
            // A start that is refused must not cost what the last stop kept.
            Err(_) => {
                qmgr.set_serving(false);
                channels::store_doubts_for_stop(&system).await;
                _ = qmgr.keep_nonpersistent().await;
                ending
            }
            Ok(Ending::Again) => {
                qmgr.drop_nonpersistent();
                ending
            }
            Ok(Ending::Exit(Exit::Failed(_))) => ending,
        }
    }

    async fn live_as(
        &self,
        mut system: System,
        script: &str,
        (listener, address): (Socket, SocketAddr),
        http: Option<(Socket, SocketAddr)>,
    ) -> Result<Ending, String> {
        let Self { ecbs, options, .. } = self;
        announce(&system);
        self.load_security(&system).await?;
        let recollection = self.recollection.clone();
        system.replica =
            Replica::start(ecbs, &system.qmgr, &options.replication, address, recollection).await?;
        if !system.replica.is_replicated() {
            self.activate(&system, script).await?;
            self.let_in(&system, listener, http)?;
            self.say_ready(&system, address);
            return Ok(Ending::Exit(serve(&system).await));
        }
        self.let_in(&system, listener, http)?;
        race(self.live_replicated(&system, script, address), async {
            system.replica.demotion().await;
            let is_stopping = system.poll_stopping(Waker::noop()).is_ready();
            Ok(if is_stopping { Ending::Exit(Exit::Stopped) } else { Ending::Again })
        })
        .await
    }

    async fn live_replicated(
        &self,
        system: &System,
        script: &str,
        address: SocketAddr,
    ) -> Result<Ending, String> {
        let promotion = async {
            system.replica.promotion().await;
            self.load_security(system).await?;
            system.qmgr.accept_changes();
            self.activate(system, script).await?;
            system.replica.open_doors();
            if system.replica.is_serving() {
                self.say_ready(system, address);
            }
            Ok::<(), String>(())
        };
        let ended = async {
            ends_cleanly(system).await;
            Ok(())
        };
        race(ended, promotion).await?;
        Ok(Ending::Exit(serve(system).await))
    }

    /// A write that the last IPL began must not land on what this one has read, or written.
    async fn wait_for_old_ios(&self) -> Result<(), String> {
        while self.ecbs.ios_in_flight() > 0 {
            if self.ecbs.oldest_io_age_ns() >= FAILED_IO_NS {
                return Err("the volume is not answering".into());
            }
            self.ecbs.sleep_for(CLIENT_CHECK_NS).await;
        }
        Ok(())
    }

    /// Comes first, so that a port in use is found before a long recovery and not after it.
    fn listen(&self, kept: &Cell<SocketAddr>) -> Result<(Socket, SocketAddr), String> {
        let wanted = kept.get();
        let listening = self.ecbs.platform().listen(wanted);
        let (id, address) =
            listening.map_err(|error| format!("cannot listen on {wanted}: {error}"))?;
        if wanted.port() == 0 {
            kept.set(SocketAddr::new(wanted.ip(), address.port()));
        }
        Ok((self.ecbs.socket(id), address))
    }

    /// One on which clients could come from other machines.
    fn remote_address(&self) -> Option<SocketAddr> {
        let mut addresses = [self.options.listen].into_iter().chain(self.options.http);
        addresses.find(|address| !address.ip().to_canonical().is_loopback())
    }

    fn without_users(&self) -> WithoutUsers {
        match (self.options.allow_anonymous_remote, self.remote_address()) {
            (true, _) => WithoutUsers::Anyone,
            (false, None) => WithoutUsers::Owners,
            // It is meant for other machines, so a proxy of root's may stand in front of it.
            (false, Some(_)) => WithoutUsers::Nobody,
        }
    }

    async fn load_security(&self, system: &System) -> Result<(), String> {
        let policy = Policy {
            without_users: self.without_users(),
            allows_plaintext_passwords: self.options.entrance.allows_plaintext_passwords,
            password_keys: PasswordKeys::read(&self.options.entrance.password_keys),
        };
        let loaded = race(system.security.load(policy), system.qmgr.give_up_unattended()).await;
        loaded.map_err(|reason| format!("the security records cannot be read: {reason}"))
    }

    /// Starts all that changes the queues.
    async fn activate(&self, system: &System, script: &str) -> Result<(), String> {
        services::dynamic::delete_leftovers(system).await.map_err(|reason| reason.to_string())?;
        highbar_broker::dead_letter::start(system).map_err(|limit| limit.to_string())?;
        services::start(system).map_err(|limit| limit.to_string())?;
        system.security.seal_passwords().await;
        channels::start(system, &self.options.entrance).map_err(|limit| limit.to_string())?;
        highbar_admin::run_start_up_script(system, script).await?;
        if !system.security.has_users() && self.without_users() == WithoutUsers::Nobody {
            return Err(format!(
                "{} is not a loopback address, and no user is defined: no client could be \
                 admitted. Put DEFINE USER in the --mqsc file or, to give full control to anyone \
                 who can reach it, pass --allow-anonymous-remote",
                self.remote_address().unwrap_or(self.options.listen)
            ));
        }
        Ok(())
    }

    /// Starts the console and the listeners. A copy has them too, for its administrators.
    fn let_in(
        &self,
        system: &System,
        listener: Socket,
        http: Option<(Socket, SocketAddr)>,
    ) -> Result<(), String> {
        let console = highbar_admin::serve_console(system.clone());
        self.ecbs.create(Class::Urgent, "console", console).map_err(|limit| limit.to_string())?;
        let commands = self.ecbs.platform().listen_for_commands();
        if let Some(id) =
            commands.map_err(|error| format!("cannot listen for commands: {error}"))?
        {
            let (socket, entrance) = (self.ecbs.socket(id), self.options.entrance.clone());
            let commands = highbar_admin::serve_command_socket(system.clone(), socket, entrance);
            self.ecbs
                .create(Class::Client, "command listener", commands)
                .map_err(|it| it.to_string())?;
        }
        let interpreter: amqp::Interpreter = |system, caller, command| {
            Box::pin(async move { highbar_admin::answer(&system, &caller, &command).await })
        };
        let channel =
            amqp::serve(system.clone(), listener, self.options.entrance.clone(), interpreter);
        self.ecbs.create(Class::Client, "listener", channel).map_err(|limit| limit.to_string())?;
        if let Some(http) = http {
            http::start(system, http, self.options.entrance.clone())
                .map_err(|it| it.to_string())?;
        }
        self.system.replace(Some(system.clone()));
        Ok(())
    }

    fn say_ready(&self, system: &System, address: SocketAddr) {
        let entrance = &self.options.entrance;
        let ready = match (entrance.offers_tls(), entrance.needs_tls()) {
            (false, _) => format!("READY amqp://{address}"),
            (true, false) => format!("READY amqp://{address} and amqps://{address}"),
            (true, true) => format!("READY amqp://{address} with TLS only: amqps://{address}"),
        };
        system.console.say(id!("HBAR0100I"), ready);
    }
}

fn announce(system: &System) {
    let (ctka, status) = (system.qmgr.ctka(), system.qmgr.status());
    let kilobytes = |records: u64| records * RECORD_BYTES as u64 / 1024;
    let memory = format!(
        "queue manager {}: MQM {} at {:#x}, {} SWBs at {:#x}, log {}",
        ctka.qmname,
        Size(ctka.mqm_bytes),
        status.mqm.base_address,
        ctka.swb_count,
        status.swbs.base_address,
        Size(ctka.log_bytes()),
    );
    let restart = format!(
        "restart took {} ms: read {} KB, replayed {} KB of log",
        status.restart.duration_ns / 1_000_000,
        kilobytes(status.restart.records_read),
        kilobytes(status.restart.log_blocks_replayed),
    );
    if let Some(Choice { name, reason, is_as_wished, .. }) = &ctka.choice {
        let id = if *is_as_wished { id!("HBAR0120I") } else { id!("HBAR0121W") };
        system.console.say(id, format!("memory configuration {name}: {reason}"));
    }
    system.console.say(id!("HBAR0104I"), memory);
    system.console.say(id!("HBAR0105I"), restart);
}

/// Waits for a request to stop, or for the volume to fail.
async fn ends_cleanly(system: &System) -> bool {
    wait_for(|waker| match system.qmgr.poll_fault(waker) {
        Poll::Ready(_) => Poll::Ready(false),
        Poll::Pending => system.poll_stopping(waker).map(|()| true),
    })
    .await
}

async fn serve(system: &System) -> Exit {
    let System { ecbs, qmgr, console, replica, .. } = system;
    if ends_cleanly(system).await {
        let deadline_ns = ecbs.now_ns() + CLIENT_GRACE_NS;
        while ecbs.now_ns() < deadline_ns
            && ecbs.programs().iter().any(|used| used.class == Class::Client)
        {
            ecbs.sleep_for(CLIENT_CHECK_NS).await;
        }
        qmgr.set_serving(false);
        channels::store_doubts_for_stop(system).await;
        if !replica.can_commit().await || qmgr.checkpoint().await.is_ok() {
            replica.leave().await;
            return Exit::Stopped;
        }
    }
    let cause = announce_fault(console, wait_for(|waker| qmgr.poll_fault(waker)).await);
    replica.leave().await;
    let linger = ecbs.sleep_for(FAULT_LINGER_NS);
    wait_for(|waker| match system.poll_stopping(waker) {
        Poll::Pending => linger.poll_elapsed(waker),
        stopping => stopping,
    })
    .await;
    Exit::Failed(cause)
}

async fn end_stop(ecbs: &Ecbs, qmgr: &Qmgr) -> Exit {
    let console = Console::new(ecbs.clone());
    if let Err(fault) = qmgr.keep_nonpersistent().await {
        return Exit::Failed(announce_fault(&console, fault));
    }
    console.say(id!("HBAR0106I"), "queue manager stopped");
    Exit::Stopped
}

fn announce_fault(console: &Console, fault: Fault) -> String {
    let cause = format!("the volume has stopped: {fault}");
    let text = format!("{cause}. Nothing more is confirmed; what was confirmed is safe");
    console.say(id!("HBAR0300E"), text);
    cause
}
