//! What is known of a client before it names a channel, over AMQP and HTTP alike.

use alloc::rc::Rc;
use alloc::string::String;
use core::net::{Ipv4Addr, SocketAddr};

use highbar_hal::{Account, NetError, TlsFacts};
use highbar_runtime::ecb::{Duration, Socket};
use highbar_runtime::stream::{Entrance, Stream};

use super::subject::Subject;
use super::{Security, WithoutUsers};

pub const PASSWORD_NEEDS_TLS: &str = "a password from another machine needs TLS, unless the queue \
                                      manager is started with --allow-plaintext-passwords";
/// How often the console says that passwords are not being checked.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub struct Applicant {
    pub address: SocketAddr,
    /// It is looked up only while no user is defined.
    pub account: Account,
    pub tls: Option<TlsFacts>,
    /// The user whose password it has given.
    pub logged_in_as: Option<Rc<str>>,
}

impl Applicant {
    /// Of a connection that this program feeds itself, with no socket.
    pub fn in_process() -> Self {
        let address = (Ipv4Addr::LOCALHOST, 0).into();
        Self { address, account: Account::Owner, tls: None, logged_in_as: None }
    }

    pub fn subject(&self) -> Option<&Subject> {
        self.tls.as_ref()?.subject.as_deref()
    }
}

impl Security {
    /// Everything that comes before a client's own protocol. `peer` becomes the client's true
    /// address as soon as that is known. `refresh` is how a copy's rules are brought up to date.
    /// `None` if the client gets no further.
    pub async fn meet(
        &self,
        entrance: &Entrance,
        socket: Socket,
        peer: &mut SocketAddr,
        refresh: impl Future<Output = ()>,
    ) -> Option<(Stream, Applicant)> {
        let log = |peer, error: &NetError| {
            if let NetError::Failed(cause) = error {
                self.log_failed_handshake(peer, cause);
            }
        };
        let (address, account) =
            entrance.client(&socket, *peer).await.inspect_err(|it| log(*peer, it)).ok()?;
        *peer = address;
        refresh.await;
        self.admits_address(address).then_some(())?;
        let stream = entrance.accept(socket, self.0.ecbs.wall()).await;
        let stream = stream.inspect_err(|it| log(address, it)).ok()?;
        let mut applicant =
            Applicant { address, account, tls: stream.tls_facts(), logged_in_as: None };
        self.find_account(&mut applicant, &stream);
        Some((stream, applicant))
    }

    /// Asks the machine, if the answer would count and is not yet known.
    pub fn find_account(&self, applicant: &mut Applicant, stream: &Stream) {
        if applicant.account == Account::Unknown && !self.has_users() {
            applicant.account = stream.peer_account();
        }
    }

    /// Whether it needs no credentials.
    pub fn trusts(&self, applicant: &Applicant) -> bool {
        !self.has_users()
            && match self.0.policy.borrow().without_users {
                WithoutUsers::Nobody => false,
                WithoutUsers::Owners => applicant.account == Account::Owner,
                WithoutUsers::Anyone => true,
            }
    }

    /// What a client is told if it has proved nothing and is not trusted.
    pub(super) fn want_of_proof(&self, applicant: &Applicant) -> String {
        let is_for_owners = self.0.policy.borrow().without_users == WithoutUsers::Owners;
        if is_for_owners && !self.has_users() {
            let who = match applicant.account {
                Account::Other(user) => format!("this client's account is uid {user}"),
                _ => "this client's account could not be found".into(),
            };
            return format!(
                "no user is defined, so only the queue manager's own account, root and its \
                 service's group get in, and {who}. One of those can DEFINE USER, with highbar mqsc"
            );
        }
        self.with_password_advice("a user's password or certificate is required", applicant)
    }

    pub(super) fn with_password_advice(&self, cause: &str, applicant: &Applicant) -> String {
        match self.takes_password_from(applicant) {
            true => cause.into(),
            false => format!("{cause}, and {PASSWORD_NEEDS_TLS}"),
        }
    }

    pub fn takes_password_from(&self, applicant: &Applicant) -> bool {
        applicant.tls.is_some()
            || applicant.address.ip().to_canonical().is_loopback()
            || self.allows_plaintext_passwords()
    }

    pub fn allows_plaintext_passwords(&self) -> bool {
        self.0.policy.borrow().allows_plaintext_passwords
    }

    /// For a password that comes while there is no user to check it against.
    pub fn pass_over_password(&self, Applicant { address, .. }: &Applicant) {
        let now = self.0.ecbs.now();
        if now >= self.0.next_reminder.get() {
            self.0.next_reminder.set(now + REMINDER_INTERVAL);
            let text = format_args!(
                "client {address} gave a name and password, which prove nothing, as no user is \
                 defined. It is judged as if it had given none; see DEFINE USER"
            );
            self.console().say(id!("SECU0006W"), text);
        }
    }
}
