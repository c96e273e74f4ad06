//! The last resort for a message that will never be taken.

use alloc::format;
use alloc::string::{String, ToString};

use highbar_amqp::client::Refusal;
use highbar_queues::Lease;

use super::{End, outlook};
use crate::dead_letter::{self, DeadLetter};
use crate::message::Parcel;
use crate::session::{LocalSession, Mover};
use crate::system::System;

const TEXT_BYTES_MAX: usize = 400;

/// Why a message is a dead letter.
#[derive(Clone)]
pub struct Letter {
    pub code: u32,
    pub text: String,
}

impl Letter {
    pub fn of(refusal: &Refusal) -> Self {
        let mut text = refusal.to_string();
        text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX));
        Self { code: outlook::reason(refusal), text }
    }

    /// Moves a message to our own dead-letter queue, and returns that queue's name. It keeps its
    /// destination, so REPLAY sends it on its way again.
    pub async fn post(&self, system: &System, xmitq: &str, lease: Lease) -> Result<String, End> {
        let stuck =
            |cause: &str| End::Stuck(format!("{cause}, for a message refused with {}", self.text));
        let name = system.qmgr.dead_letter_queue();
        if name == xmitq {
            return Err(stuck("its XMITQ is the dead-letter queue"));
        }
        let unusable = |reason| stuck(&format!("{name} cannot be used ({reason})"));
        let mut mover = Mover::new(LocalSession::own(system));
        let target = dead_letter::open(system, &mover, &name).await.map_err(unusable)?;
        let added = dead_letter::annotations(system, (self.code, &self.text), xmitq, &lease);
        let mut parcel = Parcel::open(&system.qmgr, lease).await?;
        DeadLetter::mark(&mut parcel, &added);
        mover.add(parcel, &target).await.map_err(|(reason, _)| unusable(reason))?;
        mover.commit().await?;
        system.qmgr.count_dead_letter(xmitq);
        Ok(name)
    }
}
