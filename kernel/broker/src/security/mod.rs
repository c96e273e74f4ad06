//! Who may connect, and what each may do.
//!
//! - A client is judged once, when it opens (`admission`). Its authority is looked up afresh for
//!   each queue that it opens and each command that it gives (`check`), and never for a message.
//! - The rules in memory change only after the change is flushed (`stored`).
//! - If any of the stored rules is missing, no client is admitted.

mod address;
mod admission;
mod applicant;
mod authority;
mod check;
pub mod generic;
mod login;
pub(crate) mod migration;
pub mod password;
pub mod rules;
mod sealed;
mod stored;
pub mod subject;

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, Ref, RefCell};
use core::fmt::Display;

pub use address::AddressPattern;
pub use admission::{ANY_ADMINISTRATOR, Admission, CIPHERS, check_partner};
pub use applicant::{Applicant, PASSWORD_NEEDS_TLS};
pub use authority::{Authority, Grant, Holder, ObjectType};
pub use check::{Caller, Denial};
use highbar_hal::SECOND_NS;
use highbar_hal::console::MessageId;
use highbar_queues::{AdminTurn, AttributeId, Qmgr, Reason};
use highbar_runtime::console::Console;
use highbar_runtime::ecb::{Duration, Ecbs, Instant};
pub use rules::DEFAULT_CHANNEL;
use rules::{Change, Rules};
pub use sealed::PasswordKeys;

/// Of the queue manager: 0 if channel rules are switched off.
pub const CHLAUTH: AttributeId = AttributeId(72);
pub const NAME_BYTES_MAX: usize = 64;
pub const RECORDS_MAX: usize = 65_536;
/// So that clients cannot flood the console. What is left out is counted.
const REFUSALS_LOGGED_PER_S_MAX: u32 = 50;
const BRIEF_REFRESH_TIME: Duration = Duration::from_secs(2);

/// What a machine's options say. The rest is on the volume.
#[derive(Default)]
pub struct Policy {
    pub without_users: WithoutUsers,
    pub allows_plaintext_passwords: bool,
    pub password_keys: PasswordKeys,
}

/// Who gets in, with every authority, while no user is defined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WithoutUsers {
    Nobody,
    /// See [`highbar_hal::Account::Owner`].
    #[default]
    Owners,
    Anyone,
}

/// Clones share one set of rules.
#[derive(Clone)]
pub struct Security(Rc<Shared>);

struct Shared {
    ecbs: Ecbs,
    qmgr: Qmgr,
    rules: RefCell<Rules>,
    /// The digest that the table had when the rules were last read from it.
    digest: Cell<Option<u64>>,
    is_damaged: Cell<bool>,
    policy: RefCell<Policy>,
    next_reminder: Cell<Instant>,
    logins: login::Logins,
    /// A second of the clock, and the refusals in it.
    refusals: Cell<(u64, u32)>,
}

impl Security {
    /// It has no rules until [`Self::load`].
    pub fn new(ecbs: &Ecbs, qmgr: &Qmgr) -> Self {
        Self(Rc::new(Shared {
            ecbs: ecbs.clone(),
            qmgr: qmgr.clone(),
            rules: RefCell::default(),
            digest: Cell::default(),
            is_damaged: Cell::new(false),
            policy: RefCell::default(),
            next_reminder: Cell::new(Instant::PAST),
            logins: login::Logins::default(),
            refusals: Cell::default(),
        }))
    }

    pub async fn load(&self, policy: Policy) -> Result<(), Reason> {
        self.0.policy.replace(policy);
        let rules = self.read().await?;
        self.adopt(rules);
        if self.is_damaged() {
            self.console().say(
                id!("SECU0010E"),
                "the security records are damaged, so no client can connect. Restore a backup, or \
                 enter RESET SECURITY here and define the users and rules again",
            );
        }
        Ok(())
    }

    /// On a standby or a DR secondary, takes up the changes that replication has brought. It must
    /// come before a client or a command is judged.
    pub async fn refresh(&self) {
        let qmgr = &self.0.qmgr;
        // Half-way through a resync nothing can be read, and the operator most wants to look.
        let is_readable_copy = || qmgr.is_copy() && !qmgr.is_resyncing();
        let is_fresh = !migration::has_old_rules(qmgr)
            && qmgr.security_digest().is_some_and(|digest| self.0.digest.get() == Some(digest));
        if is_readable_copy() && !is_fresh {
            let rules = self.read().await.unwrap_or_default();
            // After a promotion, what was read may be out of date.
            if is_readable_copy() {
                self.adopt(rules);
            }
        }
    }

    /// There are no rules if any part of them is missing.
    async fn read(&self) -> Result<Option<Rules>, Reason> {
        let old_rules = migration::old_rules(&self.0.qmgr).await?;
        Ok(old_rules.unwrap_or_else(|| stored::read(&self.0.qmgr)))
    }

    fn adopt(&self, rules: Option<Rules>) {
        let qmgr = &self.0.qmgr;
        self.0.digest.set(qmgr.security_digest().filter(|_| !migration::has_old_rules(qmgr)));
        self.0.is_damaged.set(rules.is_none());
        self.0.rules.replace(rules.unwrap_or_default());
    }

    /// For operators, who must be answered even if the volume hangs. The known rules then stay.
    pub async fn refresh_briefly(&self) {
        self.0.ecbs.within(BRIEF_REFRESH_TIME, self.refresh()).await;
    }

    /// Must not be held across an `await`.
    pub fn rules(&self) -> Ref<'_, Rules> {
        self.0.rules.borrow()
    }

    pub fn is_damaged(&self) -> bool {
        self.0.is_damaged.get()
    }

    /// Whether there are users, or may be.
    pub fn has_users(&self) -> bool {
        self.is_damaged() || !self.rules().users.is_empty()
    }

    /// Makes all of the changes durable and then current, or none.
    pub async fn change(&self, turn: &AdminTurn, mut changes: Vec<Change>) -> Result<(), Reason> {
        assert!(!self.is_damaged());
        changes.retain(|change| !self.rules().already_has(change));
        if changes.is_empty() {
            return Ok(());
        }
        if !migration::move_rules(&self.0.qmgr, turn, &changes).await? {
            self.0.qmgr.change_table(changes.iter().map(stored::to_record).collect()).await?;
        }
        let mut deleted_users = Vec::new();
        for change in changes {
            if let Change::User(name, None) = &change {
                self.0.logins.forget(name);
                deleted_users.push(name.clone());
            }
            self.0.rules.borrow_mut().apply(change);
        }
        for name in deleted_users {
            self.disown(&name).await?;
        }
        Ok(())
    }

    /// Gives up damaged records, and starts again with none.
    pub async fn reset(&self, turn: &AdminTurn) -> Result<(), Reason> {
        assert!(self.is_damaged());
        migration::move_rules(&self.0.qmgr, turn, &[]).await?;
        stored::reset(&self.0.qmgr).await?;
        self.0.is_damaged.set(false);
        Ok(())
    }

    fn console(&self) -> Console {
        Console::new(self.0.ecbs.clone())
    }

    fn log(&self, id: MessageId, refusal: impl Display) {
        let (now_s, (second, mut count)) =
            (self.0.ecbs.now().nanos() / SECOND_NS, self.0.refusals.get());
        if second != now_s {
            let left_out = core::mem::take(&mut count).saturating_sub(REFUSALS_LOGGED_PER_S_MAX);
            if left_out > 0 {
                let text = format_args!("{left_out} earlier refusals were not shown");
                self.console().say(id!("SECU0004W"), text);
            }
        }
        self.0.refusals.set((now_s, count.saturating_add(1)));
        if count < REFUSALS_LOGGED_PER_S_MAX {
            self.console().say(id, refusal);
        }
    }
}

/// Of a user or a group.
pub fn is_name(text: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&text.len())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "._-@/%".contains(it))
}
