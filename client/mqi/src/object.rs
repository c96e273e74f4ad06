//! What a connection remembers of an open object. A queue is up to three links: for input, output
//! and browsing.

use std::sync::Arc;

use highbar_client::{Access, Queue};

use crate::constants::*;
use crate::extras::Extras;
use crate::failure::{OrFail, Result};
use crate::structures::MQMD;

pub const INPUT: i32 = MQOO_INPUT_AS_Q_DEF | MQOO_INPUT_SHARED | MQOO_INPUT_EXCLUSIVE;

/// The message that was last browsed.
pub struct Cursor {
    pub message: Vec<u8>,
    /// It did not fit, so the next browse with this selector gives it again.
    pub repeats_for: Option<String>,
    /// A reconnection resets the cursor.
    pub reconnections: u64,
}

/// What MQOO_SAVE_ALL_CONTEXT keeps of the last message got.
pub struct Saved {
    pub md: MQMD,
    pub user: Vec<u8>,
    pub extras: Arc<Extras>,
    /// The program was given an MQRFH2.
    pub had_header: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Lifetime {
    #[default]
    Predefined,
    Permanent,
    Temporary,
}

#[derive(Default)]
pub struct Object {
    pub object_type: i32,
    pub name: String,
    pub options: i32,
    pub lifetime: Lifetime,
    pub is_creator: bool,
    /// A queue and its queue manager.
    pub resolved: (String, String),
    pub is_remote: bool,
    pub persistent_by_default: bool,
    /// The option of a get that its PROPCTL stands for.
    pub property_option: i32,
    pub selector: String,
    /// In the order in which they were attached, so a dynamic queue's creator is first.
    pub links: Vec<(Access, Queue)>,
    pub cursor: Option<Cursor>,
    /// The last message got, if its context can be passed on.
    pub context: Option<Saved>,
}

impl Object {
    /// Any of the three kinds of input counts as [`Access::Get`].
    pub fn link(&self, access: Access) -> Result<Queue> {
        let (options, reason) = match access {
            Access::Put => (MQOO_OUTPUT, MQRC_NOT_OPEN_FOR_OUTPUT),
            Access::Browse => (MQOO_BROWSE, MQRC_NOT_OPEN_FOR_BROWSE),
            _ => (INPUT, MQRC_NOT_OPEN_FOR_INPUT),
        };
        let wanted = accesses(self.options & options).next();
        let link = self.links.iter().find(|(access, _)| Some(*access) == wanted);
        link.map(|(_, queue)| *queue).or_fail(reason, "MQOPEN's options do not allow it")
    }
}

pub fn accesses(options: i32) -> impl Iterator<Item = Access> {
    [
        (MQOO_INPUT_AS_Q_DEF, Access::Get),
        (MQOO_INPUT_SHARED, Access::GetShared),
        (MQOO_INPUT_EXCLUSIVE, Access::GetExclusive),
        (MQOO_OUTPUT, Access::Put),
        (MQOO_BROWSE, Access::Browse),
    ]
    .into_iter()
    .filter_map(move |(option, access)| (options & option != 0).then_some(access))
}
