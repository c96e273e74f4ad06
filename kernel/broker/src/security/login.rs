//! Checks passwords, slowly for a guesser and quickly for an application that knows one.
//!
//! - One hash is worked out at a time, in the order of asking.
//! - A password that has passed is known again at once, so a pool of connections costs one hash.
//! - Any other try holds up the next for that name from that address by a second. It does so from
//!   its start, so hanging up on a slow answer gains nothing.
//! - A name that is no user's takes the same steps and the same time as a wrong password.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use core::cell::{Cell, RefCell};
use core::net::{IpAddr, SocketAddr};
use core::task::Poll;

use highbar_runtime::ecb::{Duration, Instant, WaitList, wait_for};

use super::Security;
use super::password::{Fingerprint, Hash, ROUNDS_LEAST};

const PENALTY: Duration = Duration::from_secs(1);
const PENALTIES_MAX: usize = 4096;
/// Of one login, if the password keeps being set.
const CHECKS_MAX: usize = 3;

#[derive(Default)]
pub struct Logins {
    /// By user. It is of no use once the password has changed.
    passed: RefCell<BTreeMap<String, Fingerprint>>,
    /// When each address may next try each name.
    penalties: RefCell<BTreeMap<(IpAddr, String), Instant>>,
    pardons: WaitList,
    /// A connection or a command has at most one place.
    line: RefCell<BTreeSet<u64>>,
    next_place: Cell<u64>,
    in_line: WaitList,
}

/// A place in the line for hashing, which is given up when it is dropped.
struct Place<'a>(&'a Logins, u64);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut line = self.0.line.borrow_mut();
        if line.first() == Some(&self.1) {
            self.0.in_line.wake_all();
        }
        line.remove(&self.1);
    }
}

impl Logins {
    async fn turn(&self) -> Place<'_> {
        let place = Place(self, self.next_place.replace(self.next_place.get() + 1));
        self.line.borrow_mut().insert(place.1);
        self.in_line.until(|| (self.line.borrow().first() == Some(&place.1)).then_some(())).await;
        place
    }

    pub fn forget(&self, user: &str) {
        self.passed.borrow_mut().remove(user);
    }
}

impl Security {
    pub async fn hash(&self, password: &[u8], rounds: u32) -> Hash {
        let _turn = self.0.logins.turn().await;
        Hash::of(password, rounds, &self.0.ecbs).await
    }

    pub async fn is_hash_of(&self, hash: &Hash, password: &[u8]) -> bool {
        let _turn = self.0.logins.turn().await;
        hash.is_of(password, hash.rounds, &self.0.ecbs).await
    }

    pub async fn log_in(&self, name: &str, password: &[u8], client: SocketAddr) -> bool {
        let (ecbs, logins) = (&self.0.ecbs, &self.0.logins);
        let key = (client.ip(), String::from(name));
        let may_be_penalised = self.sit_out_penalty(&key).await;
        if may_be_penalised && self.has_passed(name, password) {
            return true;
        }
        let answer_at = ecbs.now() + PENALTY;
        if may_be_penalised {
            logins.penalties.borrow_mut().insert(key.clone(), answer_at);
        }
        if self.check_slowly(name, password).await {
            logins.penalties.borrow_mut().remove(&key);
            logins.pardons.wake_all();
            return true;
        }
        // A name that is no user's may be a password in the wrong field.
        let shown = if self.rules().users.contains_key(name) { name } else { "an unknown user" };
        self.log(id!("SECU0001W"), format_args!("login failed for {shown} from {client}"));
        ecbs.sleep_until(answer_at).await;
        false
    }

    /// Returns whether there is room to remember another penalty.
    async fn sit_out_penalty(&self, key: &(IpAddr, String)) -> bool {
        let (ecbs, Logins { penalties, pardons, .. }) = (&self.0.ecbs, &self.0.logins);
        let penalty = || penalties.borrow().get(key).copied().filter(|end| *end > ecbs.now());
        while let Some(end) = penalty() {
            let sleep = ecbs.sleep_until(end);
            wait_for(|waker| {
                pardons.add(waker);
                if penalty() == Some(end) { sleep.poll_elapsed(waker) } else { Poll::Ready(()) }
            })
            .await;
        }
        let (mut penalties, now) = (penalties.borrow_mut(), ecbs.now());
        if penalties.len() >= PENALTIES_MAX {
            penalties.retain(|_, end| *end > now);
        }
        penalties.len() < PENALTIES_MAX
    }

    fn hash_of(&self, name: &str) -> Option<Hash> {
        self.rules().users.get(name)?.hash.clone()
    }

    fn has_passed(&self, name: &str, password: &[u8]) -> bool {
        let fingerprint = self.hash_of(name).unwrap_or_default().fingerprint(password);
        self.0.logins.passed.borrow().get(name) == Some(&fingerprint)
    }

    async fn check_slowly(&self, name: &str, password: &[u8]) -> bool {
        let has_to_wait = !self.0.logins.line.borrow().is_empty();
        let _turn = self.0.logins.turn().await;
        if has_to_wait && self.has_passed(name, password) {
            return true;
        }
        for _ in 0..CHECKS_MAX {
            let rounds =
                self.rules().users.values().flat_map(|it| &it.hash).map(|it| it.rounds).max();
            let hash = self.hash_of(name);
            let tried = hash.clone().unwrap_or_default();
            let is_right =
                tried.is_of(password, rounds.unwrap_or(ROUNDS_LEAST), &self.0.ecbs).await;
            // It may have been set meanwhile: to another password, or to the same with a new salt.
            if hash != self.hash_of(name) {
                continue;
            }
            let passes = is_right && hash.is_some();
            if passes {
                self.0.logins.passed.borrow_mut().insert(name.into(), tried.fingerprint(password));
            }
            return passes;
        }
        false
    }
}
