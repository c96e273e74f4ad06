//! Which messages may have been sent to a consumer, so that after a crash or a takeover they come
//! back as redelivered.
//!
//! The log holds one number for each persistent lane: no message from it on has been sent. It is
//! raised ahead of the consumers, so that a busy one does not wait for the log, and lowered when
//! the last consumer leaves. A crash can therefore mark a message that was only about to be sent,
//! but never miss one that was.

use crate::ticket::Ticket;

/// Each `_end` is the number after the last message that it covers.
#[derive(Default)]
pub struct Offers {
    /// As the log has it, and so what a checkpoint stores.
    pub logged_end: u64,
    /// What may be sent without waiting for the log.
    pub safe_end: u64,
    pub raising: Option<(u64, Ticket)>,
    pub sent_end: u64,
    /// What an earlier IPL, or a partner, may have sent.
    inherited_end: u64,
    /// What has been sent and may have been seen, but has had no outcome.
    pub doubtful_end: u64,
}

impl Offers {
    pub(super) const WORDS: usize = 6;

    pub fn logged_to(logged_end: u64) -> Self {
        Self { logged_end, ..Self::default() }
    }

    /// All but `logged_end`, for a lane that sleeps.
    pub(super) fn to_words(&self) -> [u64; Self::WORDS] {
        let Self { logged_end: _, safe_end, raising, sent_end, inherited_end, doubtful_end } =
            *self;
        let (raised_end, Ticket(ticket)) = raising.unwrap_or_default();
        [safe_end, raised_end, ticket, sent_end, inherited_end, doubtful_end]
    }

    pub(super) fn from_words(logged_end: u64, words: [u64; Self::WORDS]) -> Self {
        let [safe_end, raised_end, ticket, sent_end, inherited_end, doubtful_end] = words;
        let raising = (raised_end > 0).then_some((raised_end, Ticket(ticket)));
        Self { logged_end, safe_end, raising, sent_end, inherited_end, doubtful_end }
    }

    /// When the queue manager begins to serve.
    pub fn inherit(&mut self, lane_end: u64) {
        let end = self.logged_end.min(lane_end);
        *self = Self { safe_end: end, sent_end: end, inherited_end: end, ..Self::logged_to(end) };
    }

    /// The last consumer leaves. Returns the lower number to log, if there is one.
    pub fn withdraw(&mut self, is_persistent: bool) -> Option<u64> {
        let end = self.inherited_end.max(self.doubtful_end);
        if !is_persistent {
            self.logged_end = end;
        } else if self.raising.take().is_some() || self.safe_end > end {
            self.safe_end = end;
            return Some(end);
        }
        None
    }

    pub fn is_inherited(&self, number: u64) -> bool {
        number < self.inherited_end
    }
}
