//! Lane anchors and backout counts in few bytes, alike in memory and on the volume.
//!
//! ```text
//! count of spans u8 | backout spans | anchors...          (nothing at all if there are no lanes)
//! anchor:  a bit for each changed word u32 | for each: a bit for each changed byte u8 | those bytes
//! ```
//!
//! A word is eight bytes. Each changed byte is XORed into the anchor before, or into zeros.

use alloc::rc::Rc;
use alloc::vec;

use static_assertions::const_assert;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::qccr::{BackoutSpan, LANES_MAX, LaneAnchor};
use super::{CUT_SHORT, Flaw, ensure, take};

const WORD_BYTES: usize = 8;
const_assert!(size_of::<LaneAnchor>() <= WORD_BYTES * u32::BITS as usize);

const CHECKED: &str = "they were checked when they were read";

/// Neither a clone nor an empty one allocates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PackedLanes(Option<Rc<[u8]>>);

impl PackedLanes {
    /// Keeps the first 255 of the spans.
    pub fn new(anchors: &[LaneAnchor], backouts: &[BackoutSpan]) -> Self {
        if anchors.is_empty() {
            return Self::default();
        }
        let backouts = &backouts[..backouts.len().min(u8::MAX.into())];
        let mut bytes = vec![backouts.len() as u8];
        bytes.extend_from_slice(backouts.as_bytes());
        let mut before = &LaneAnchor::new_zeroed();
        for anchor in anchors {
            let (start, mut changed_words) = (bytes.len(), 0_u32);
            bytes.extend([0; size_of::<u32>()]);
            let words = [before, anchor].map(|it| it.as_bytes().chunks(WORD_BYTES));
            let [old_words, new_words] = words;
            for (word, (old, new)) in old_words.zip(new_words).enumerate() {
                if old == new {
                    continue;
                }
                changed_words |= 1 << word;
                let mask = bytes.len();
                bytes.push(0);
                for byte in (0..new.len()).filter(|byte| old[*byte] != new[*byte]) {
                    bytes[mask] |= 1 << byte;
                    bytes.push(old[byte] ^ new[byte]);
                }
            }
            bytes[start..][..size_of::<u32>()].copy_from_slice(&changed_words.to_be_bytes());
            before = anchor;
        }
        Self::of(&bytes)
    }

    fn of(bytes: &[u8]) -> Self {
        Self((!bytes.is_empty()).then(|| bytes.into()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn anchors(&self) -> impl Iterator<Item = LaneAnchor> {
        let (mut bytes, mut anchor) =
            (split(self.bytes()).expect(CHECKED).1, LaneAnchor::new_zeroed());
        core::iter::from_fn(move || {
            (!bytes.is_empty()).then(|| advance(&mut anchor, &mut bytes).expect(CHECKED))?;
            Some(anchor)
        })
    }

    pub fn backouts(&self) -> &[BackoutSpan] {
        split(self.bytes()).expect(CHECKED).0
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    /// They must be the persistent lanes of one QCCR.
    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        let ((backouts, mut rest), mut anchor) = (split(bytes)?, LaneAnchor::new_zeroed());
        backouts.iter().try_for_each(|it| it.span.numbers(it.first.get()).map(drop))?;
        for _ in 0..LANES_MAX {
            if !rest.is_empty() {
                advance(&mut anchor, &mut rest)?;
                anchor.check()?;
            }
        }
        ensure(rest.is_empty(), Flaw::Malformed("too many lanes")).map(|()| Self::of(bytes))
    }
}

fn split(bytes: &[u8]) -> Result<(&[BackoutSpan], &[u8]), Flaw> {
    let Some((count, rest)) = bytes.split_first() else { return Ok((&[], &[])) };
    <[BackoutSpan]>::ref_from_prefix_with_elems(rest, (*count).into()).map_err(|_| CUT_SHORT)
}

/// Makes `anchor` the one after it.
fn advance(anchor: &mut LaneAnchor, bytes: &mut &[u8]) -> Result<(), Flaw> {
    for word in set_bits(take::<be::U32>(bytes)?.get()) {
        for byte in set_bits(take::<u8>(bytes)?.into()) {
            let changed = anchor.as_mut_bytes().get_mut(word * WORD_BYTES + byte);
            *changed.ok_or(Flaw::Malformed("too long a lane anchor"))? ^= take::<u8>(bytes)?;
        }
    }
    Ok(())
}

fn set_bits(mut mask: u32) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (mask != 0).then_some(mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lowest)
    })
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn lanes_have_these_bytes_and_any_cut_of_them_is_read_without_a_panic() {
        let lane =
            |lane, end: u64| LaneAnchor { lane, end: end.into(), ..LaneAnchor::new_zeroed() };
        let anchors = [lane(1, 0x0102), lane(3, 0x0102)];
        let packed = PackedLanes::new(&anchors, &[]);
        assert_eq!(packed.bytes(), [0, 0, 0, 0, 3, 1, 1, 0xC0, 1, 2, 0, 0, 0, 1, 1, 2]);
        assert_eq!(Vec::from_iter(packed.anchors()).as_bytes(), anchors.as_bytes());
        let whole = (0..=16).filter(|end| PackedLanes::decode(&packed.bytes()[..*end]).is_ok());
        assert!(whole.eq([0, 1, 10, 16]));
        assert!(PackedLanes::decode(&[0, 0x80, 0, 0, 0, 1, 1]).is_err());
    }
}
