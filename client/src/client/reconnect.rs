//! Notices a lost connection, replaces it, and attaches the links again.

use std::thread;
use std::time::{Duration, Instant};

use super::{CLOSED, Client, Opened, Queue};
use crate::failover::{PAUSE_FIRST, QUIESCING, retry};
use crate::protocol::LinkId;
use crate::{Access, Connection, Dynamic, Error, Opening, Options};

/// A connection that lasts this long has ended the outage, even if no call finished on it.
const SETTLED_AFTER: Duration = Duration::from_secs(10);
/// How long the server gets to notice that the old connection, which holds our queues, is dead.
const GHOST_PATIENCE: Duration = Duration::from_secs(5);

const OBJECT_IN_USE: u32 = 2042;
const OBJECT_ALREADY_EXISTS: u32 = 2100;

pub fn connect(options: &Options) -> Result<Connection, Error> {
    let mut connection = Connection::connect(options)?;
    connection.set_timeout(Duration::MAX);
    Ok(connection)
}

impl Client {
    /// `None` if the connection was lost during `step`, and has been replaced.
    pub(super) fn attempt<T>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.broken.clone().map_or(Ok(()), Err)?;
        match step(self) {
            Err(error) if self.connection.has_ended() => {
                self.reconnect(error).inspect_err(|error| self.broken = Some(error.clone()))?;
                Ok(None)
            }
            result => {
                self.outage_began = None;
                result.map(Some)
            }
        }
    }

    /// For a step that can be repeated.
    pub(super) fn persist<T>(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            if let Some(result) = self.attempt(&mut step)? {
                return Ok(result);
            }
        }
    }

    /// For a step that cannot.
    pub(super) fn once<T>(
        &mut self,
        what: &'static str,
        step: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.broken.clone().map_or(Ok(()), Err)?;
        match self.attempt(step) {
            Ok(Some(result)) => Ok(result),
            Err(error) if self.broken.is_none() => Err(error),
            _ => Err(Error::InDoubt(what)),
        }
    }

    fn reconnect(&mut self, cause: Error) -> Result<(), Error> {
        let Some(limit) = self.options.reconnect_for else { return Err(cause) };
        self.unit_is_lost |= self.connection.is_in_unit();
        if self.connected_at.elapsed() > SETTLED_AFTER {
            self.outage_began = None;
        }
        let began = *self.outage_began.get_or_insert_with(Instant::now);
        self.connection.leave(&mut self.options, &cause);
        retry(cause, limit.saturating_sub(began.elapsed()), || {
            self.connection.cut();
            connect(&self.options).and_then(|connection| self.restore(connection))
        })
    }

    fn restore(&mut self, connection: Connection) -> Result<(), Error> {
        (self.connection, self.connected_at) = (connection, Instant::now());
        self.reconnections += 1;
        for opened in self.queues.values_mut() {
            opened.link = None;
            opened.must_be_made = opened.opening.dynamic.as_ref().is_some_and(|it| it.is_temporary);
        }
        for queue in self.queues.keys().copied().collect::<Vec<_>>() {
            // Any other refusal is reported when the queue is next used.
            while let Err(error) = self.link(queue) {
                let Error::Refused(refusal) = error else { return Err(error) };
                let may_clear = matches!(
                    refusal.reason(),
                    Some(OBJECT_IN_USE | OBJECT_ALREADY_EXISTS | QUIESCING)
                );
                if !may_clear || self.connected_at.elapsed() > GHOST_PATIENCE {
                    break;
                }
                thread::sleep(PAUSE_FIRST);
            }
        }
        Ok(())
    }

    /// Attaches it again if its connection was lost, or if the server has detached it.
    pub(super) fn link(&mut self, queue: Queue) -> Result<LinkId, Error> {
        let known = self.queues.get(&queue).ok_or(CLOSED)?.link;
        if let Some(link) = known.filter(|link| self.connection.is_attached(*link)) {
            return Ok(link);
        }
        let mut opened = self.queues.remove(&queue).ok_or(CLOSED)?;
        if let Some(link) = opened.link.take() {
            // Attaching again will meet the same refusal, if it still holds.
            let _ = self.connection.close_link(link);
        }
        let (name, opening) = (opened.name.clone(), opened.opening.clone());
        let opening = match opened.must_be_made {
            true => Opening { dynamic: Some(Dynamic { name, is_temporary: true }), ..opening },
            false => Opening { queue: name, dynamic: None, ..opening },
        };
        let link = self.attach_as(&mut opened, opening);
        self.queues.insert(queue, opened);
        link
    }

    pub(super) fn attach_as(
        &mut self,
        opened: &mut Opened,
        mut opening: Opening,
    ) -> Result<LinkId, Error> {
        opened.is_numbered = self.options.reconnect_for.is_some()
            && (opening.access, &opening.dynamic) == (Access::Put, &None)
            && !opening.queue.contains('?')
            && self.connection.offers(highbar_amqp::extension::DUPLICATE_DETECTION);
        let suffix = if opened.is_numbered { self.series.address_suffix() } else { String::new() };
        opening.queue += &suffix;
        let (link, address) = self.connection.open_link(&opening)?;
        opened.name = address.strip_suffix(&suffix).unwrap_or(&address).into();
        (opened.link, opened.must_be_made, opened.selector) = (Some(link), false, String::new());
        Ok(link)
    }
}
