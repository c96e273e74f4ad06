//! Name resolution: from an address in any broker's spelling, through aliases and a remote queue,
//! to the local queue with the messages. `QUEUE@QMGR` names a queue manager too, as an MQOD can.

use alloc::borrow::Cow;
use alloc::rc::Rc;
use alloc::vec::Vec;

use bitflags::bitflags;
use highbar_store::ctka::DEFAULT_QMNAME;
use highbar_store::layout::ObjectId;
use highbar_store::layout::definition::{Kind, is_name};
use highbar_store::layout::template::SharedDefinition;
use percent_encoding::percent_decode_str;

use crate::catalog::attribute::{DEFXMITQ, RNAME, RQMNAME, TARGET, XMITQ};
use crate::catalog::{Catalog, Life, Object};
use crate::{Qmgr, Reason, is_private};

/// Another broker's address may be a URL, or a percent-encoded name of 255 bytes.
pub const ADDRESS_BYTES_MAX: usize = 1024;
/// What a request gives as its origin to a queue manager that has the same name as that origin.
pub const NAMESAKE: &str = "NAMESAKE";

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct OpenOptions: u8 {
        const INPUT = 1;
        const OUTPUT = 2;
        /// Gets leave the messages where they are.
        const BROWSE = 4;
        /// With `INPUT`, these two overrule DEFSOPT.
        const SHARED = 8;
        const EXCLUSIVE = 16;
        /// For the queue manager itself: it finds private queues, and works in any state.
        const PRIVATE = 128;
    }
}

/// Where a message on a transmission queue is bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub queue: Rc<str>,
    pub qmgr: Rc<str>,
    /// The application named the queue, as for a reply, and no definition vouches for it.
    pub is_ad_hoc: bool,
}

/// Fixed when the queue is opened.
pub struct Route {
    pub queue: ObjectId,
    /// Any of a queue manager alias, an alias and a remote queue, in that order. The first supplies
    /// a put's defaults.
    pub through: heapless::Vec<ObjectId, 3>,
    pub destination: Option<Destination>,
}

struct Resolver<'a> {
    catalog: &'a Catalog,
    qmname: &'a str,
    options: OpenOptions,
    through: heapless::Vec<ObjectId, 3>,
    /// Each name that has been looked up, whether or not it was found, on which authority is needed.
    guarded: heapless::Vec<&'a str, 4>,
}

impl Route {
    pub fn resolve(
        catalog: &Catalog,
        qmname: &str,
        name: &str,
        options: OpenOptions,
    ) -> Result<Self, Reason> {
        let mut resolver = Resolver::new(catalog, qmname, options);
        let (queue, destination) = resolver.address(name)?;
        match queue.definition.kind {
            Kind::LocalQueue => {
                Ok(Self { queue: queue.id, through: resolver.through, destination })
            }
            _ => Err(Reason::ObjectTypeError),
        }
    }

    /// The aliases and the remote queue, if they are still defined.
    pub fn steps<'a>(&self, catalog: &'a Catalog) -> impl Iterator<Item = &'a Object> {
        self.through.iter().filter_map(|id| catalog.object(*id))
    }
}

impl Qmgr {
    /// Whether a queue of any kind has this name.
    pub fn has_queue(&self, name: &str) -> bool {
        self.0.catalog.borrow().find(Kind::LocalQueue, name).is_some()
    }

    /// The queue need not exist. One whose name is the whole address comes before any spelling.
    pub fn queue_name<'a>(&self, address: &'a str) -> Cow<'a, str> {
        if self.has_queue(address) {
            return address.into();
        }
        Self::name_after_prefix(address)
            .unwrap_or_else(|| self.qualified_queue(address).unwrap_or(address).into())
    }

    /// The queue in an address of RabbitMQ 4 or of ActiveMQ, or in a URL.
    pub fn name_after_prefix(address: &str) -> Option<Cow<'_, str>> {
        match address.strip_prefix("/queues/") {
            Some(encoded) => Some(percent_decode_str(encoded).decode_utf8_lossy()),
            None => {
                address.strip_prefix("queue://").or_else(|| path_of_url(address)).map(Cow::from)
            }
        }
    }

    /// Artemis's `ADDRESS::QUEUE`. An address with another name than its queue is an alias here or,
    /// if it has several queues, nothing.
    fn qualified_queue<'a>(&self, text: &'a str) -> Option<&'a str> {
        let catalog = self.0.catalog.borrow();
        let (address, queue) = text.split_once("::")?;
        let target = || catalog.find(Kind::AliasQueue, address)?.definition.text(TARGET);
        let is_bare = || !address.is_empty() && !self.has_queue(address) && self.has_queue(queue);
        (address == queue || target() == Some(queue) || is_bare()).then_some(queue)
    }

    /// The names on which authority is needed to open this one: itself, and each queue here that it
    /// stands for. Authority on a transmission queue allows any destination, so it is needed only
    /// where no definition has chosen that queue.
    pub fn guarded_names(&self, name: &str) -> Vec<Rc<str>> {
        let catalog = self.0.catalog.borrow();
        let mut resolver = Resolver::new(&catalog, &self.ctka().qmname, OpenOptions::OUTPUT);
        // The open itself says why a name leads nowhere.
        let _ = resolver.address(name);
        resolver.guarded.into_iter().map(Into::into).collect()
    }

    /// Whether it is a remote queue with no RNAME.
    pub fn is_qmgr_alias(&self, name: &str) -> bool {
        self.0.catalog.borrow().find(Kind::LocalQueue, name).is_some_and(is_qmgr_alias)
    }
}

fn is_qmgr_alias(object: &Object) -> bool {
    object.definition.kind == Kind::RemoteQueue && object.definition.text(RNAME).is_none()
}

/// Azure's clients give the whole URL of a queue.
fn path_of_url(address: &str) -> Option<&str> {
    let rest = address.strip_prefix("amqp://").or_else(|| address.strip_prefix("amqps://"))?;
    Some(rest.split_once('/')?.1)
}

type Resolved<'a> = Result<(&'a Object, Option<Destination>), Reason>;

impl<'a> Resolver<'a> {
    fn new(catalog: &'a Catalog, qmname: &'a str, options: OpenOptions) -> Self {
        let (through, guarded) = Default::default();
        Self { catalog, qmname, options, through, guarded }
    }

    fn find(&self, name: Option<&str>) -> Option<&'a Object> {
        let name = name.filter(|it| !is_private(it) || self.options.contains(OpenOptions::PRIVATE));
        self.catalog.find(Kind::LocalQueue, name?).filter(|queue| queue.life == Life::Defined)
    }

    fn guard(&mut self, name: &'a str) -> Option<&'a Object> {
        self.guarded.push(name).expect("there are three steps at most, and then a queue");
        self.find(Some(name))
    }

    fn pass(&mut self, object: &Object) {
        self.through.push(object.id).expect("there are three steps at most");
    }

    fn address(&mut self, address: &'a str) -> Resolved<'a> {
        let Some((queue, name)) = address.rsplit_once('@') else { return self.queue(address) };
        let is_remote = |queue: &Object| queue.definition.kind == Kind::RemoteQueue;
        if name == self.qmname
            || (name == NAMESAKE && self.find(Some(queue)).is_some_and(is_remote))
        {
            return self.queue(queue);
        }
        if !(1..=ADDRESS_BYTES_MAX).contains(&queue.len()) || !is_name(name) {
            return Err(Reason::UnknownObjectName);
        }
        let (xmitq, qmgr) = match self.find(Some(name)).filter(|it| is_qmgr_alias(it)) {
            Some(alias) => {
                self.guard(name);
                self.pass(alias);
                let Some(way) = self.way_out(&alias.definition)? else { return self.queue(queue) };
                way
            }
            None => {
                let xmitq = self.transmission_queue(None, name)?;
                self.guard(&xmitq.name);
                (xmitq, name)
            }
        };
        if self.options != OpenOptions::OUTPUT {
            return Err(Reason::RemoteQueueHasNoMessages);
        }
        Ok((xmitq, Some(Destination { queue: queue.into(), qmgr: qmgr.into(), is_ad_hoc: true })))
    }

    fn queue(&mut self, name: &'a str) -> Resolved<'a> {
        let mut object = self.guard(name).ok_or(Reason::UnknownObjectName)?;
        if object.definition.kind == Kind::AliasQueue {
            self.pass(object);
            let target = object.definition.text(TARGET).and_then(|target| self.guard(target));
            object = target.ok_or(Reason::UnknownAliasBase)?;
            if !matches!(object.definition.kind, Kind::LocalQueue | Kind::RemoteQueue) {
                return Err(Reason::AliasBaseType);
            }
        }
        if object.definition.kind != Kind::RemoteQueue {
            return Ok((object, None));
        }
        if self.options != OpenOptions::OUTPUT {
            return Err(Reason::RemoteQueueHasNoMessages);
        }
        self.pass(object);
        let queue = object.definition.text(RNAME).ok_or(Reason::RemoteNameMissing)?;
        match self.way_out(&object.definition)? {
            Some((xmitq, qmgr)) => {
                let (queue, qmgr) = (queue.into(), qmgr.into());
                Ok((xmitq, Some(Destination { queue, qmgr, is_ad_hoc: false })))
            }
            None => Ok((self.guard(queue).ok_or(Reason::UnknownObjectName)?, None)),
        }
    }

    /// A remote definition's transmission queue and queue manager. `None` if it means this one.
    fn way_out(
        &self,
        remote: &'a SharedDefinition,
    ) -> Result<Option<(&'a Object, &'a str)>, Reason> {
        let (qmgr, xmitq) = (remote.text(RQMNAME).unwrap_or(self.qmname), remote.text(XMITQ));
        if qmgr == self.qmname && xmitq.is_none() && !self.means_namesake(remote)? {
            return Ok(None);
        }
        Ok(Some((self.transmission_queue(xmitq, qmgr)?, qmgr)))
    }

    /// Every queue manager that was given no name has the same one, so an RQMNAME that is ours may
    /// well be meant for a partner.
    fn means_namesake(&self, remote: &SharedDefinition) -> Result<bool, Reason> {
        let transmits = |queue: &Object| queue.settings.is_transmission_queue;
        if remote.text(RQMNAME) != Some(DEFAULT_QMNAME) || remote.text(RNAME).is_none() {
            return Ok(false);
        }
        if self.find(Some(DEFAULT_QMNAME)).is_some_and(transmits) {
            return Ok(true);
        }
        match self.catalog.lookups.transmission_queues > 0 {
            true => Err(Reason::AmbiguousRemoteQmgr),
            false => Ok(false),
        }
    }

    fn transmission_queue(&self, xmitq: Option<&str>, qmgr: &str) -> Result<&'a Object, Reason> {
        let by_default = || self.find(self.catalog.qmgr().definition.text(DEFXMITQ));
        let queue = match xmitq {
            Some(_) => self.find(xmitq).ok_or(Reason::UnknownTransmissionQueue)?,
            None => self.find(Some(qmgr)).or_else(by_default).ok_or(Reason::UnknownRemoteQmgr)?,
        };
        queue.settings.is_transmission_queue.then_some(queue).ok_or(Reason::NotATransmissionQueue)
    }
}
