//! Finds the address that serves, at first and after a connection is lost.

use std::hash::{BuildHasher, RandomState};
use std::thread;
use std::time::{Duration, Instant};

use highbar_amqp::condition;

use crate::connection::Patience;
use crate::{Connection, Error, Options, Url};

pub const PAUSE_FIRST: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(2);
/// A host that has failed or hangs says nothing, and the next in the list may be serving.
const ONE_OF_SEVERAL_PATIENCE: Duration = Duration::from_secs(4);
/// A list that is this long takes no more from servers.
const URLS_LEARNT_MAX: usize = 16;

const CONNECTION_BROKEN: u32 = 2009;
pub const QUIESCING: u32 = 2161;

impl Connection {
    /// Connects to the first address that serves and lets this client in.
    pub fn connect(options: &Options) -> Result<Self, Error> {
        let uses_tls = options.urls.iter().any(|url| url.uses_tls);
        if uses_tls && options.needs_certificate && options.tls.certificate_file.is_none() {
            let cause = "the channel has a certificateLabel, but no client certificate is given";
            return Err(Error::Settings(cause.into()));
        }
        let first = match options.urls.len() {
            0 | 1 => options.timeout,
            _ => options.timeout.min(ONE_OF_SEVERAL_PATIENCE),
        };
        let mut patience = Patience { dial: first, answer: first };
        loop {
            match Self::try_each(options, patience) {
                // It may only be busy.
                Err(failures) if patience.answer < options.timeout && is_only_slow(&failures) => {
                    patience.answer = options.timeout.min(patience.answer.saturating_mul(4));
                }
                result => return result.map_err(most_telling),
            }
        }
    }

    fn try_each(options: &Options, patience: Patience) -> Result<Self, Vec<Error>> {
        let (mut failures, mut standby) = (Vec::new(), None);
        for url in &options.urls {
            match Self::start(url, options, options.settings(url), patience) {
                Ok(connection) => match (connection.queue_manager(), &options.queue_manager) {
                    (name, Some(wanted)) if *wanted != name => {
                        failures.push(Error::WrongQueueManager(name));
                    }
                    _ if connection.is_standby() => standby = standby.or(Some(connection)),
                    _ => return Ok(connection),
                },
                // Its certificate may lack that name, which is no reason to give the others up.
                Err(error @ Error::Tls(_)) if options.learnt.contains(url) => {
                    failures.push(Error::Network(format!("{url}: {error}")));
                }
                Err(error) => failures.push(error),
            }
        }
        standby.ok_or(failures)
    }

    /// A new connection in place of this one, which `cause` has ended. It tries for
    /// [`Options::reconnect_for`], and adds to `options` the addresses that the server gave.
    pub fn replace(&self, options: &mut Options, cause: Error) -> Result<Self, Error> {
        self.leave(options, &cause);
        retry(cause, options.reconnect_for.unwrap_or_default(), || Self::connect(options))
    }

    pub(crate) fn leave(&self, options: &mut Options, cause: &Error) {
        // A silent server must see the old socket closed before it will give up our queues.
        self.cut();
        let channel = options.channels.get(&self.url().to_string()).cloned();
        for url in self.failover_urls() {
            let is_same = |known: &Url| known.to_string() == url.to_string();
            if options.urls.len() < URLS_LEARNT_MAX && !options.urls.iter().any(is_same) {
                options.channels.extend(channel.clone().map(|channel| (url.to_string(), channel)));
                options.learnt.push(url.clone());
                options.urls.push(url);
            }
        }
        // One that fell silent would only cost another time-out, so it goes last.
        if matches!(cause, Error::TimedOut { .. }) {
            options.urls.sort_by_key(|url| url == self.url());
        }
    }
}

fn is_only_slow(failures: &[Error]) -> bool {
    failures.iter().all(may_pass) && failures.iter().any(|it| matches!(it, Error::TimedOut { .. }))
}

/// A lasting refusal says more than a passing one, and that more than an address that is down.
fn most_telling(failures: Vec<Error>) -> Error {
    if failures.iter().all(|error| matches!(error, Error::Network(_))) && !failures.is_empty() {
        let causes: Vec<_> = failures.iter().map(Error::to_string).collect();
        return Error::Network(causes.join("; "));
    }
    let rank = |error: &Error| (may_pass(error), matches!(error, Error::Network(_)));
    failures.into_iter().min_by_key(rank).unwrap_or(Error::Url("there is no address"))
}

/// Goes on for as long as `limit` allows, and as the last failure is one that may pass.
pub fn retry<T>(
    mut cause: Error,
    limit: Duration,
    mut attempt: impl FnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    let (began, mut pause) = (Instant::now(), PAUSE_FIRST);
    while may_pass(&cause) && began.elapsed() < limit {
        // At random, so that a server's clients do not all come back at once.
        let share = (RandomState::new().hash_one(()) % 512) as u32;
        thread::sleep(pause / 2 + pause * share / 1024);
        pause = (pause * 2).min(PAUSE_MAX);
        match attempt() {
            Ok(result) => return Ok(result),
            Err(error) => cause = error,
        }
    }
    Err(cause)
}

/// Whether it could pass by itself. An operator's STOP CONN, which gives 2009, is meant to last.
fn may_pass(error: &Error) -> bool {
    match error {
        Error::Network(_) | Error::TimedOut { .. } | Error::WrongQueueManager(_) => true,
        Error::Closed(None) => true,
        Error::Closed(Some(refusal)) if refusal.reason() == Some(QUIESCING) => true,
        Error::Closed(Some(refusal)) => {
            let passing = [
                condition::CONNECTION_FORCED,
                condition::RESOURCE_LIMIT_EXCEEDED,
                condition::INTERNAL_ERROR,
            ];
            passing.contains(&&*refusal.condition) && refusal.reason() != Some(CONNECTION_BROKEN)
        }
        _ => false,
    }
}
