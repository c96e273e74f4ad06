//! The one way in which a client opens a queue: for a link, for a relayed message, or from a model.
//!
//! Each entry turns the address into a queue's name first, so authority is checked on that name.

use alloc::string::String;
use core::pin::pin;
use core::task::{Poll, ready};

use highbar_queues::{Handle, Kind, OpenOptions, Reason};
use highbar_runtime::ecb::Class;

use super::{Quoted, Refusal, Session};
use crate::registry::{Call, OpenQueue};
use crate::security::{Authority, Denial, ObjectType};
use crate::services::dynamic::{self, DEFAULT_PATTERN};

/// The dynamic queue that was made for a link, with its name, if the link asked for one.
pub type Made = Option<Result<(String, Handle), Refusal>>;

/// Authority is checked first, so that a caller without any learns nothing of the queue.
pub type Opened = Result<Result<OpenQueue, Reason>, Denial>;

impl From<Denial> for Reason {
    fn from(_: Denial) -> Self {
        Self::NotAuthorized
    }
}

impl Session {
    fn check_address(&self, name: &str) -> Result<(), Refusal> {
        self.check_may_open()?;
        let is_topic = name.starts_with("topic://") && !self.system.qmgr.has_queue(name);
        if is_topic { Err(no_topics()) } else { Ok(()) }
    }

    /// For a queue that is yet to be made. For a dynamic one, `name` is the model's.
    fn check_open(&self, name: &str, options: OpenOptions) -> Result<(), Refusal> {
        self.check_address(name)?;
        Ok(self.system.security.check_open(&self.caller, name, options)?)
    }

    /// To choose all of a new queue's name could be to catch messages that are meant for others.
    fn check_create(&self, name: &str) -> Result<(), Refusal> {
        Ok(self.system.security.check(&self.caller, ObjectType::Queue, name, Authority::CRT)?)
    }

    /// Makes a dynamic queue if the address names a model, or else the queue itself if it is one
    /// to be made on demand. The open must be given the result.
    pub fn make_for_link(
        &mut self,
        address: &str,
        pattern: Option<&str>,
        options: OpenOptions,
    ) -> Poll<Made> {
        if self.shares.links.room() == 0 {
            return Poll::Ready(None);
        }
        let name = self.system.qmgr.queue_name(address);
        let model = self.system.qmgr.definition(Kind::ModelQueue, &name);
        let Some(model) = model.filter(|_| options != OpenOptions::BROWSE) else {
            let numbered = self.split_series(address).ok();
            let queue = numbered.filter(|_| options == OpenOptions::OUTPUT).map(|it| it.0);
            return self.make_on_demand(queue.unwrap_or(address), options);
        };
        self.make(&name, |session| {
            session.check_open(&name, options)?;
            if let Some(chosen) = pattern.filter(|it| !it.ends_with('*')) {
                session.check_create(chosen)?;
            }
            let (model, name) = (session.caller.own(model), pattern.unwrap_or(DEFAULT_PATTERN));
            Ok(Some(dynamic::make(session.system.clone(), model, name.into(), options)))
        })
    }

    /// Whoever comes first gains no authority over the queue, which is for many clients.
    pub(super) fn make_on_demand(&mut self, address: &str, options: OpenOptions) -> Poll<Made> {
        let name = self.system.qmgr.queue_name(address);
        self.make(&name, |session| {
            let Some(model) = dynamic::model_on_demand(&session.system, &name) else {
                return Ok(None);
            };
            session.check_open(&name, options)?;
            session.check_create(&name)?;
            Ok(Some(dynamic::make_on_demand(session.system.clone(), model, (*name).into())))
        })
    }

    /// `start` is called only for the first of the tries that it takes. The work gets an ECB of its
    /// own, which no client can hold up.
    fn make<F: Future<Output = dynamic::Opened> + 'static>(
        &mut self,
        name: &str,
        start: impl FnOnce(&Self) -> Result<Option<F>, Refusal>,
    ) -> Poll<Made> {
        // A relay's link may have ended while its message waited.
        if self.opening.as_ref().is_none_or(|(asked, _)| **asked != *name) {
            let job = start(self)?.map(|work| {
                let (registry, user) = (self.system.registry.clone(), self.caller.user.clone());
                let work =
                    async move { registry.waits().watch(Call::Open, &user, pin!(work)).await };
                self.system.ecbs.spawn(Class::Client, "MODEL", work)
            });
            let job = job.transpose().map_err(|_| not_opened(name, Reason::NoEcb))?;
            self.opening = job.map(|job| (name.into(), job));
        }
        let Some((_, job)) = &self.opening else { return Poll::Ready(None) };
        let made = ready!(job.poll(&self.waker));
        self.opening = None;
        Poll::Ready(made.map_err(|reason| not_opened(name, reason)).transpose())
    }

    pub(super) fn open(
        &self,
        address: &str,
        options: OpenOptions,
        made: Made,
    ) -> Result<OpenQueue, Refusal> {
        let name = &*self.system.qmgr.queue_name(address);
        match made {
            Some(made) => Ok(self.track(name, made?.1)),
            None => {
                self.check_address(name)?;
                self.open_named(name, options)?.map_err(|reason| not_opened(name, reason))
            }
        }
    }

    pub(super) fn open_named(&self, name: &str, options: OpenOptions) -> Opened {
        self.system.security.check_open(&self.caller, name, options)?;
        Ok(self.system.qmgr.open(name, options).map(|queue| self.track(name, queue)))
    }

    fn track(&self, name: &str, mut queue: Handle) -> OpenQueue {
        queue.set_program(self.program.clone());
        self.conn.track(name, queue)
    }
}

fn not_opened(name: &str, reason: Reason) -> Refusal {
    Refusal::from(reason).and(Quoted(name))
}

pub fn no_topics() -> Refusal {
    Refusal::not_offered("topics").and("an address must name a queue")
}
