//! Knows a message that the program got when the program puts it again, on whatever connection,
//! so that its [`Extras`] go with it.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use crate::constants::*;
use crate::extras::Extras;
use crate::ids;
use crate::remembered::Remembered;
use crate::structures::MQMD;

const REMEMBERED_BYTES_LEAST: usize = 8 << 20;
/// Begins an accounting token that only tells two such messages apart. It never travels.
const MARK: &[u8] = b"\xFFHighbar";

static GOT: Remembered<u64, Arc<Extras>> = Remembered::new(REMEMBERED_BYTES_LEAST);

/// Its data with its MsgId, and with its origin, which is for a descriptor that has no MsgId.
/// A reply that echoes its request is another message.
fn keys(md: &MQMD, data: &[u8]) -> [u64; 2] {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let content = HASHER.hash_one((data, matches!(md.MsgType, MQMT_REPLY | MQMT_REPORT)));
    let by_origin =
        HASHER.hash_one((content, md.PutApplType, md.PutDate, md.PutTime, md.AccountingToken));
    let has_id = md.MsgId != ids::NONE;
    [if has_id { HASHER.hash_one((content, md.MsgId)) } else { by_origin }, by_origin]
}

/// `md` and `data` are as the program has them. If another message would be taken for this one,
/// `md` is marked, or the one could be forwarded with the other's properties.
pub fn remember(md: &mut MQMD, data: &[u8], extras: &Arc<Extras>) {
    static MARKED: AtomicU64 = AtomicU64::new(0);
    let has_twin = || GOT.get(&keys(md, data)[1]).is_some_and(|other| other != *extras);
    if !GOT.is_empty() && md.AccountingToken == [0; _] && has_twin() {
        let mark = [MARK, &MARKED.fetch_add(1, Ordering::Relaxed).to_be_bytes()].concat();
        md.AccountingToken[..mark.len()].copy_from_slice(&mark);
    }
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

pub fn unmark(md: &mut MQMD) {
    if md.AccountingToken.starts_with(MARK) {
        md.AccountingToken = [0; _];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_that_differ_only_in_their_properties_keep_their_own() {
        let got = ["one", "two", "three"].map(|subject| {
            let mut md = <MQMD as zerocopy::FromZeros>::new_zeroed();
            let extras = Arc::new(Extras { subject: Some(subject.into()), ..Extras::default() });
            remember(&mut md, b"refresh", &extras);
            (md, extras)
        });
        for (mut md, extras) in got {
            assert!(recall(&md, b"refresh") == Some(extras));
            unmark(&mut md);
            assert_eq!(md.AccountingToken, [0; 32]);
        }
    }
}
