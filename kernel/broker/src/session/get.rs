//! A get: which message a getter has next, when that may be sent, and what holds it afterwards.

use alloc::boxed::Box;
use core::task::{Poll, ready};

use highbar_queues::{Claim, Got, OpenOptions, PlaceInLine, Reason, Wait};
use highbar_runtime::ecb::Instant;

use super::{Action, Delivery, Made, Outbound, Refusal, Search, Session};
use crate::registry::OpenQueue;

/// A queue that is open for input or for browsing.
pub struct Getter {
    pub queue: OpenQueue,
    search: Option<Box<Search>>,
    /// False for a browser.
    pub takes: bool,
    /// What becomes of a message that gets no outcome. `None` if sending it is final.
    default_action: Option<Action>,
    pub(super) declines: u32,
    /// While it wants a message, and waits for its queue or for the log.
    pub place_in_line: Option<PlaceInLine>,
    /// How many more it may take in this turn, once that is known.
    turn_share: Option<u64>,
    /// When what it holds back may be sent.
    pub wake_at: Instant,
}

impl Getter {
    pub fn open(
        (address, options, made): (&str, OpenOptions, Made),
        search: Option<Search>,
        default_action: Option<Action>,
        priority: i32,
        session: &Session,
    ) -> Result<Self, Refusal> {
        let mut queue = session.open(address, options, made)?;
        search.iter().for_each(|search| queue.select(search.selection()));
        let takes = options != OpenOptions::BROWSE;
        if takes {
            queue.enrol(priority).set_claim(search.as_ref().map_or(Claim::Whole, |it| it.claim));
        }
        Ok(Self {
            queue,
            search: search.map(Box::new),
            takes,
            default_action,
            declines: 0,
            place_in_line: None,
            turn_share: None,
            wake_at: Instant::NEVER,
        })
    }

    pub fn search_for(&mut self, search: Option<Search>) {
        self.search = search.map(Box::new);
        self.queue.reselect(self.search.as_ref().map(|search| search.selection()));
        self.take_singly();
    }

    /// It may never ask again, so it keeps a group only while it holds one of the group's messages.
    pub fn take_singly(&self) {
        self.queue.taker().inspect(|taker| taker.set_claim(Claim::Brief));
    }

    pub fn buffer_bytes(&self) -> usize {
        self.search.as_ref().map_or(0, |search| search.buffer_bytes())
    }

    pub fn begin_turn(&mut self) {
        (self.turn_share, self.wake_at) = (None, Instant::NEVER);
    }

    fn join_line<T>(&mut self, session: &Session) -> Poll<T> {
        let is_active = self.queue.taker().is_some_and(|taker| !taker.standing().is_standby);
        if is_active && self.search.is_none() {
            self.place_in_line = session.system.qmgr.join_line(&self.queue);
        }
        Poll::Pending
    }
}

impl Session {
    /// Getters of a lower priority leave messages to one that has credit, and room to use it.
    #[inline]
    pub fn note_credit(&self, getter: &Getter, credit: u32) {
        let has_room = getter.default_action.is_none() || self.shares.unsettled.room() > 0;
        getter.queue.taker().inspect(|taker| taker.note_credit(credit > 0 && has_room));
    }

    /// A getter that `drains` gets `None` from an empty queue. Any other waits.
    #[inline]
    pub fn get(
        &mut self,
        getter: &mut Getter,
        drains: bool,
    ) -> Poll<Result<Option<Outbound>, Reason>> {
        let Getter { queue, takes, turn_share, .. } = getter;
        if *takes {
            getter.place_in_line = None;
            let share =
                turn_share.get_or_insert_with(|| self.system.qmgr.share(queue).unwrap_or(u64::MAX));
            if *share == 0 {
                // The others have been woken, so they come first.
                self.waker.wake_by_ref();
                return Poll::Pending;
            }
            *share -= 1;
            if getter.default_action.is_some() && self.shares.unsettled.room() == 0 {
                let is_own = self.shares.unsettled.is_at_own_limit();
                let cause = if is_own { Wait::Unsettled } else { Wait::SharedUnsettled };
                return self.system.qmgr.because(cause, Poll::Pending);
            }
        }
        let got = match &mut getter.search {
            Some(search) => {
                let got = search.get(queue, self);
                if matches!(got, Poll::Pending | Poll::Ready(Ok(Got::NotYet))) {
                    // Each read of a long search is short, so it is the search that takes the time.
                    let cause = self.system.qmgr.take_wait().filter(|it| *it != Wait::Unsweep);
                    self.system.qmgr.note_wait(cause.unwrap_or(Wait::Search));
                }
                ready!(got)
            }
            None => self.system.qmgr.get(queue, &self.waker),
        };
        match got? {
            Got::Message(lease) => {
                let caution = takes.then(|| self.system.qmgr.caution(&lease));
                Poll::Ready(Ok(Some(Outbound::of_message(lease, caution))))
            }
            Got::Empty if drains => {
                self.system.qmgr.note_turned_away(queue);
                Poll::Ready(Ok(None))
            }
            Got::Empty | Got::NotYet => getter.join_line(self),
        }
    }

    /// Ready once the message may be read and sent. The getter has asked for `wanted` more.
    #[inline]
    pub fn prepare(
        &mut self,
        getter: &mut Getter,
        message: &mut Outbound,
        (wanted, drains): (u32, bool),
        is_first_frame: bool,
    ) -> Poll<Result<(), Reason>> {
        // Until then anything may make it wait, even its first read.
        let unsent = message.lease.as_ref().filter(|_| is_first_frame && getter.takes);
        if unsent.is_some_and(|lease| self.system.qmgr.would_overtake(lease)) {
            return Poll::Ready(Err(Reason::MessageGone));
        }
        if let Outbound { lease: Some(lease), caution: Some(caution), suspect, .. } = message {
            let Self { system, shares, probation, waker, now, .. } = self;
            let until = Some(caution.due).filter(|due| due > now).or_else(|| {
                // One that drains has asked for whatever there is.
                let is_exempt = getter.default_action.is_none() || drains;
                let (held, slot) = (shares.unsettled.held(), &shares.suspect_slot);
                (!is_exempt).then(|| probation.holds_back(*suspect, held, slot, *now))?
            });
            if let Some(until) = until {
                getter.wake_at = until;
                let cause = if caution.due > *now { Wait::Backout } else { Wait::Suspect };
                return system.qmgr.because(cause, Poll::Pending);
            }
            if system.qmgr.poll_offer(lease, wanted, waker)?.is_pending() {
                return getter.join_line(self);
            }
            (getter.place_in_line, message.caution) = (None, None);
            if let Some(lease) = message.lease.take_if(|lease| system.qmgr.has_expired(lease)) {
                system.qmgr.expire(lease);
                return Poll::Ready(Err(Reason::MessageGone));
            }
        }
        message.renew_header(self)
    }

    /// Once all of the message has been sent. Returns it if it awaits the client's outcome.
    #[inline]
    pub fn hand_over(
        &mut self,
        getter: &Getter,
        handle: u32,
        message: Outbound,
    ) -> Option<Delivery> {
        let lease = message.lease?;
        getter.queue.count_delivery(lease.length() as usize, self.now);
        match getter.default_action {
            _ if !getter.takes => {}
            None => self.apply(Action::Remove, lease),
            Some(default_action) => {
                let Self { shares, probation, now, .. } = self;
                shares.unsettled.add(1);
                if let Some(suspect) = message.suspect {
                    probation.begin(suspect, shares.unsettled.held(), &shares.suspect_slot, *now);
                }
                return Some(Delivery::new(handle, lease, default_action));
            }
        }
        None
    }

    pub fn close(&mut self, getter: Getter) {
        if getter.takes {
            self.draw(self.system.qmgr.withdraw_offers(&getter.queue));
        }
    }
}
