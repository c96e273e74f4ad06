//! The steps of one IPL, in their order.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use core::cell::Cell;
use core::net::SocketAddr;
use core::task::Waker;

use highbar_admin::ScriptError;
use highbar_broker::replica::Replica;
use highbar_broker::security::{PasswordKeys, Policy, WithoutUsers};
use highbar_broker::system::System;
use highbar_broker::{channels, migration, services};
use highbar_front::{amqp, http};
use highbar_hal::NetError;
use highbar_queues::{FAILED_IO_AGE, Qmgr, Reason};
use highbar_runtime::ecb::{Class, EcbLimit, Socket, race};
use highbar_store::OpenError;
use highbar_store::ctka::Size;
use highbar_store::ctka::configurations::Choice;
use highbar_store::layout::RECORD_BYTES;
use highbar_text::TextError;

use super::stop::{CLIENT_CHECK, end_stop, ends_cleanly, serve};
use super::{Ending, Exit, Lasting};

#[derive(Debug, thiserror::Error)]
pub(super) enum StartError {
    #[error("the start-up commands (--mqsc) cannot be read: {0}")]
    ScriptText(#[from] TextError),
    #[error("the start-up command (--mqsc) {0}")]
    Script(#[from] Box<ScriptError>),
    #[error("the volume is not answering")]
    Hung,
    #[error("cannot listen on {0}: {1}")]
    Listener(SocketAddr, NetError),
    #[error("cannot listen for commands: {0}")]
    CommandSocket(NetError),
    #[error(transparent)]
    Restart(#[from] OpenError),
    #[error("the security records cannot be read: {0}")]
    Security(Reason),
    #[error("the volume cannot be brought to format 2: {0}")]
    Migration(Reason),
    #[error("{0}")]
    Replication(String),
    #[error(transparent)]
    Queues(#[from] Reason),
    #[error(transparent)]
    NoEcb(#[from] EcbLimit),
    #[error(
        "{0} is not a loopback address, and no user is defined: no client could be admitted. Put \
         DEFINE USER in the --mqsc file or, to give full control to anyone who can reach it, pass \
         --allow-anonymous-remote"
    )]
    NoUsers(SocketAddr),
}

impl Lasting {
    pub(super) async fn live(&self) -> Result<Ending, StartError> {
        let Self { ecbs, options, .. } = self;
        let script = highbar_text::decode(&options.startup_commands)?;
        highbar_admin::check_start_up_script(&script).map_err(Box::new)?;
        self.wait_for_old_ios().await?;
        let (listener, address) = self.listen(&self.listen)?;
        let http = self.http.as_ref().map(|http| self.listen(http)).transpose()?;
        let qmgr = Qmgr::start_in(ecbs, &self.storage, options.replication.topology()).await?;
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
    ) -> Result<Ending, StartError> {
        let Self { ecbs, options, .. } = self;
        announce(&system);
        self.load_security(&system).await?;
        let recollection = self.recollection.clone();
        system.replica =
            Replica::start(ecbs, &system.qmgr, &options.replication, address, recollection)
                .await
                .map_err(|cause| StartError::Replication(cause.to_string()))?;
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
    ) -> Result<Ending, StartError> {
        let promotion = async {
            system.replica.promotion().await;
            self.load_security(system).await?;
            system.qmgr.accept_changes();
            self.activate(system, script).await?;
            system.replica.open_doors();
            if system.replica.is_serving() {
                self.say_ready(system, address);
            }
            Ok::<(), StartError>(())
        };
        let ended = async {
            ends_cleanly(system).await;
            Ok(())
        };
        race(ended, promotion).await?;
        Ok(Ending::Exit(serve(system).await))
    }

    /// A write that the last IPL began must not land on what this one has read, or written.
    async fn wait_for_old_ios(&self) -> Result<(), StartError> {
        while self.ecbs.ios_in_flight() > 0 {
            if self.ecbs.oldest_io_age() >= FAILED_IO_AGE {
                return Err(StartError::Hung);
            }
            self.ecbs.sleep_for(CLIENT_CHECK).await;
        }
        Ok(())
    }

    /// Comes first, so that a port in use is found before a long recovery and not after it.
    fn listen(&self, kept: &Cell<SocketAddr>) -> Result<(Socket, SocketAddr), StartError> {
        let wanted = kept.get();
        let listening = self.ecbs.platform().listen(wanted);
        let (id, address) = listening.map_err(|error| StartError::Listener(wanted, error))?;
        if wanted.port() == 0 {
            kept.set(SocketAddr::new(wanted.ip(), address.port()));
        }
        Ok((self.ecbs.socket(id), address))
    }

    async fn load_security(&self, system: &System) -> Result<(), StartError> {
        let policy = Policy {
            without_users: self.options.without_users(),
            allows_plaintext_passwords: self.options.entrance.allows_plaintext_passwords,
            password_keys: PasswordKeys::read(&self.options.entrance.password_keys),
        };
        let loaded = race(system.security.load(policy), system.qmgr.give_up_unattended()).await;
        loaded.map_err(StartError::Security)
    }

    /// Starts all that changes the queues.
    async fn activate(&self, system: &System, script: &str) -> Result<(), StartError> {
        services::dynamic::delete_leftovers(system).await?;
        highbar_broker::dead_letter::start(system)?;
        highbar_broker::records::start(system)?;
        services::start(system)?;
        migration::run(system).await.map_err(StartError::Migration)?;
        system.security.seal_passwords().await;
        channels::start(system, &self.options.entrance)?;
        highbar_admin::run_start_up_script(system, script).await.map_err(Box::new)?;
        if !system.security.has_users() && self.options.without_users() == WithoutUsers::Nobody {
            let address = self.options.remote_address().unwrap_or(self.options.listen);
            return Err(StartError::NoUsers(address));
        }
        Ok(())
    }

    /// Starts the console and the listeners. A copy has them too, for its administrators.
    fn let_in(
        &self,
        system: &System,
        listener: Socket,
        http: Option<(Socket, SocketAddr)>,
    ) -> Result<(), StartError> {
        let console = highbar_admin::serve_console(system.clone());
        self.ecbs.create(Class::Urgent, "console", console)?;
        let commands = self.ecbs.platform().listen_for_commands();
        if let Some(id) = commands.map_err(StartError::CommandSocket)? {
            let (socket, entrance) = (self.ecbs.socket(id), self.options.entrance.clone());
            let commands = highbar_admin::serve_command_socket(system.clone(), socket, entrance);
            self.ecbs.create(Class::Client, "command listener", commands)?;
        }
        let interpreter: amqp::Interpreter = |system, caller, command| {
            Box::pin(async move { highbar_admin::answer(&system, &caller, &command).await })
        };
        let channel =
            amqp::serve(system.clone(), listener, self.options.entrance.clone(), interpreter);
        self.ecbs.create(Class::Client, "listener", channel)?;
        if let Some(http) = http {
            http::start(system, http, self.options.entrance.clone())?;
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
        status.restart.duration.as_millis(),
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
