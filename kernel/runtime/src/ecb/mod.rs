//! Entry control blocks: futures on one dispatcher.
//!
//! A turn takes the machine's events, then runs each class of ECB up to its budget. Every class
//! has a share of every turn, so none can starve another. The order depends on nothing but the
//! order of events, which lets the simulator replay a seed.

mod disk;
mod job;
mod ready;
mod socket;
mod time;
mod timer;
mod wait_list;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::Rc;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::task::Wake;
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell, RefCell};
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use highbar_hal::console::Message;
use highbar_hal::{Arena, Event, Platform, SWB_BYTES, SocketId, Swb};
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub use disk::DiskIo;
/// `race` and `join` run two pieces of work in one ECB, and poll the first one first, so it wins a
/// tie. `defer` lets other ECBs run.
pub use futures_lite::future::{or as race, yield_now as defer, zip as join};
pub use job::Job;
use ready::{ReadyList, Signal};
pub use socket::Socket;
pub use time::{Duration, Instant, WallTime, millis, nanos};
pub use timer::Sleep;
pub use wait_list::{WaitList, wait_for};

pub const ECBS_MAX: usize = 16_384;
/// Lines typed ahead of the console ECB. Far more than a pasted script has.
const CONSOLE_LINES_MAX: usize = 16_384;

/// The order within a turn. The log runs again after clients, to start what they just committed.
const TURN: [(Class, usize); 4] =
    [(Class::Urgent, 16), (Class::Client, 64), (Class::Urgent, 16), (Class::Background, 16)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The log and the clock: short work that everything else waits for.
    Urgent,
    Client,
    /// Checkpoint, sweep and unsweep.
    Background,
}

/// Every ECB, or every SWB that could hold one, is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no ECB is free: there are at most {ECBS_MAX}, and each needs an SWB")]
pub struct EcbLimit;

/// What an ECB keeps in its SWB.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct ControlBlock {
    created_ns: be::U64,
    dispatches: be::U64,
}

struct Ecb {
    program: &'static str,
    class: Class,
    swb: Swb,
    is_pooled: bool,
    signal: Arc<Signal>,
    /// Absent while it runs, and once it has ended.
    work: Option<(Waker, Program)>,
}

type Program = Pin<Box<dyn Future<Output = ()>>>;

impl Ecb {
    fn control_block(&mut self) -> &mut ControlBlock {
        ControlBlock::mut_from_prefix(&mut self.swb[..]).expect("an SWB is larger").0
    }
}

/// The live ECBs of one program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProgramUse {
    pub program: &'static str,
    pub class: Class,
    pub ecbs: usize,
    pub dispatches: u64,
    pub oldest_age: Duration,
}

struct Dispatcher {
    platform: Rc<dyn Platform>,
    swbs: OnceCell<Arena<SWB_BYTES>>,
    table: RefCell<Vec<Option<Ecb>>>,
    vacant: RefCell<Vec<u32>>,
    ready: [Arc<ReadyList>; 3],
    events: Cell<Vec<Event>>,
    timers: timer::Timers,
    disk: disk::Requests,
    sockets: RefCell<BTreeMap<SocketId, Waker>>,
    console_lines: RefCell<VecDeque<String>>,
    console_readers: WaitList,
    stop_requested: Cell<bool>,
    stop_watchers: WaitList,
}

/// The dispatcher. Clones share it.
#[derive(Clone)]
pub struct Ecbs(Rc<Dispatcher>);

impl Ecbs {
    pub fn new(platform: Rc<dyn Platform>) -> Self {
        Self(Rc::new(Dispatcher {
            platform,
            swbs: OnceCell::new(),
            table: RefCell::default(),
            vacant: RefCell::default(),
            ready: core::array::from_fn(|_| Arc::new(ReadyList::new(ECBS_MAX))),
            events: Cell::default(),
            timers: timer::Timers::default(),
            disk: disk::Requests::default(),
            sockets: RefCell::default(),
            console_lines: RefCell::default(),
            console_readers: WaitList::default(),
            stop_requested: Cell::new(false),
            stop_watchers: WaitList::default(),
        }))
    }

    pub fn platform(&self) -> &dyn Platform {
        &*self.0.platform
    }

    pub fn now(&self) -> Instant {
        Instant::from_nanos(self.0.platform.monotonic_ns())
    }

    pub fn wall(&self) -> WallTime {
        WallTime::from_millis(self.0.platform.wall_ms())
    }

    /// From now on each new ECB takes one of these. The ECB that reads CTKA has to do without.
    pub fn use_swbs(&self, swbs: Arena<SWB_BYTES>) {
        assert!(self.0.swbs.set(swbs).is_ok(), "storage is carved once");
    }

    /// How many SWBs of the pool the ECBs hold.
    pub fn pooled_swbs(&self) -> usize {
        self.0.table.borrow().iter().flatten().filter(|ecb| ecb.is_pooled).count()
    }

    pub fn create(
        &self,
        class: Class,
        program: &'static str,
        work: impl Future<Output = ()> + 'static,
    ) -> Result<(), EcbLimit> {
        let swb = self.0.swbs.get().map_or_else(|| Some(Swb::on_heap()), Arena::take);
        let swb = swb.ok_or(EcbLimit)?;
        let slot = self.vacant_slot().ok_or(EcbLimit)?;
        let signal = Arc::new(Signal::new(slot, self.0.ready[class as usize].clone()));
        let waker = Waker::from(signal.clone());
        waker.wake_by_ref();
        let is_pooled = self.0.swbs.get().is_some();
        let mut ecb =
            Ecb { program, class, swb, is_pooled, signal, work: Some((waker, Box::pin(work))) };
        *ecb.control_block() =
            ControlBlock { created_ns: self.now().nanos().into(), dispatches: 0.into() };
        self.0.table.borrow_mut()[slot as usize] = Some(ecb);
        Ok(())
    }

    fn vacant_slot(&self) -> Option<u32> {
        self.0.vacant.borrow_mut().pop().or_else(|| {
            let mut table = self.0.table.borrow_mut();
            (table.len() < ECBS_MAX).then(|| {
                table.push(None);
                table.len() as u32 - 1
            })
        })
    }

    /// Waits for something to do, then does a bounded amount of it.
    pub fn turn(&self) {
        let idle = self.0.ready.iter().all(|list| list.len() == 0);
        let deadline = if idle { self.0.timers.next_deadline() } else { Instant::PAST };
        let mut events = self.0.events.take();
        self.0.platform.wait(deadline.nanos(), &mut events);
        events.drain(..).for_each(|event| self.deliver(event));
        self.0.events.set(events);
        self.0.timers.fire(self.now());

        for (class, budget) in TURN {
            let ready = &self.0.ready[class as usize];
            for _ in 0..ready.len().min(budget) {
                self.dispatch(ready.pop());
            }
        }
    }

    fn deliver(&self, event: Event) {
        match event {
            Event::DiskDone { tag, result } => self.0.disk.complete(tag, result),
            Event::SocketReady(socket) => {
                if let Some(waker) = self.0.sockets.borrow().get(&socket) {
                    waker.wake_by_ref();
                }
            }
            Event::ConsoleLine(line) => {
                let mut lines = self.0.console_lines.borrow_mut();
                if lines.len() < CONSOLE_LINES_MAX {
                    lines.push_back(line);
                } else {
                    let text = "a console line was dropped: too many are waiting";
                    self.0.platform.write_message(Message::new(id!("HBAR0140W"), text));
                }
                self.0.console_readers.wake_all();
            }
            Event::StopRequested => self.request_stop(),
        }
    }

    fn dispatch(&self, slot: u32) {
        let work = self.with_ecb(slot, |ecb| {
            ecb.control_block().dispatches += 1;
            ecb.work.take().inspect(|_| ecb.signal.rearm())
        });
        if let Some((waker, mut work)) = work {
            if work.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
                return self.with_ecb(slot, |ecb| ecb.work = Some((waker, work)));
            }
            drop(work);
            // One that woke itself as it ended is on a ready list, and keeps its slot until then.
            if self.with_ecb(slot, |ecb| ecb.signal.silence()) {
                return;
            }
        }
        self.0.table.borrow_mut()[slot as usize] = None;
        self.0.vacant.borrow_mut().push(slot);
    }

    fn with_ecb<T>(&self, slot: u32, act: impl FnOnce(&mut Ecb) -> T) -> T {
        act(self.0.table.borrow_mut()[slot as usize].as_mut().expect("a ready ECB has a slot"))
    }

    /// Runs the dispatcher until `work` is done, then ends every other ECB.
    pub fn run<T: 'static>(
        self,
        program: &'static str,
        work: impl Future<Output = T> + 'static,
    ) -> T {
        let job = self.spawn(Class::Urgent, program, work).expect("the first ECB");
        loop {
            self.turn();
            if let Poll::Ready(outcome) = job.poll(Waker::noop()) {
                self.end_all();
                return outcome;
            }
        }
    }

    /// Drops every ECB where it stands. They hold the dispatcher, so nothing else would free it.
    /// New ones may then be created. Disk requests go on.
    pub fn end_all(&self) {
        let table = self.0.table.take();
        table.iter().flatten().for_each(|ecb| _ = ecb.signal.silence());
        drop(table);
        self.0.vacant.take();
        for ready in &self.0.ready {
            (0..ready.len()).for_each(|_| _ = ready.pop());
        }
    }

    /// For a change that any ECB may be waiting on. Each looks again at what it waits for.
    pub fn wake_all(&self) {
        self.0.table.borrow().iter().flatten().for_each(|ecb| Wake::wake_by_ref(&ecb.signal));
    }

    /// Drops every ECB but the one that calls it.
    pub fn end_others(&self) {
        // They are dropped once the table is no longer borrowed.
        let mut dropped = Vec::new();
        for (waker, work) in
            self.0.table.borrow_mut().iter_mut().flatten().flat_map(|it| &mut it.work)
        {
            dropped.push(core::mem::replace(work, Box::pin(async {})));
            waker.wake_by_ref();
        }
    }

    pub async fn console_line(&self) -> String {
        self.0.console_readers.until(|| self.0.console_lines.borrow_mut().pop_front()).await
    }

    pub fn request_stop(&self) {
        self.0.stop_requested.set(true);
        self.0.stop_watchers.wake_all();
    }

    pub fn poll_stopping(&self, waker: &Waker) -> Poll<()> {
        if self.0.stop_requested.get() { Poll::Ready(()) } else { self.0.stop_watchers.wait(waker) }
    }

    /// Live ECBs by program, in order of name.
    pub fn programs(&self) -> Vec<ProgramUse> {
        let now = self.now();
        let mut programs = BTreeMap::new();
        for ecb in self.0.table.borrow_mut().iter_mut().flatten() {
            let (program, class) = (ecb.program, ecb.class);
            let oldest_age = now - Instant::from_nanos(ecb.control_block().created_ns.get());
            let unused = ProgramUse { program, class, ecbs: 0, dispatches: 0, oldest_age };
            let total = programs.entry(program).or_insert(unused);
            total.ecbs += 1;
            total.dispatches += ecb.control_block().dispatches.get();
            total.oldest_age = total.oldest_age.max(oldest_age);
        }
        programs.into_values().collect()
    }
}
