//! Knows a message that the program got when the program puts it again, on whatever connection,
//! so that its [`Extras`] go with it.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

use crate::constants::*;
use crate::extras::Extras;
use crate::ids;
use crate::remembered::Remembered;
use crate::structures::MQMD;

const REMEMBERED_BYTES_LEAST: usize = 8 << 20;

static GOT: Remembered<u64, Arc<Extras>> = Remembered::new(REMEMBERED_BYTES_LEAST);

/// Its data with its MsgId, and with its origin, which is for a descriptor that has no MsgId.
/// A reply that echoes its request is another message.
fn keys(md: &MQMD, data: &[u8]) -> [u64; 2] {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let content = HASHER.hash_one((data, matches!(md.MsgType, MQMT_REPLY | MQMT_REPORT)));
    let by_origin = HASHER.hash_one((content, md.PutApplType, md.PutDate, md.PutTime));
    let has_id = md.MsgId != ids::NONE;
    [if has_id { HASHER.hash_one((content, md.MsgId)) } else { by_origin }, by_origin]
}

/// `md` and `data` are as the program has them.
pub fn remember(md: &MQMD, data: &[u8], extras: &Arc<Extras>) {
    if **extras != Extras::default() {
        let [by_id, by_origin] = keys(md, data);
        GOT.insert(by_origin, extras.clone(), 0);
        GOT.insert(by_id, extras.clone(), extras.heap_bytes());
    } else if !GOT.is_empty() {
        keys(md, data).iter().for_each(|key| GOT.remove(key));
    }
}

pub fn recall(md: &MQMD, data: &[u8]) -> Option<Arc<Extras>> {
    if GOT.is_empty() { None } else { GOT.get(&keys(md, data)[0]) }
}
