//! Finding a lane's next message, leasing it and reading it.

use highbar_store::layout::Position;
use highbar_store::layout::page::{IdHash, MESSAGE_HEADER_BYTES, MessageHeader};

use super::Lane;
use super::finds::Need;
use super::run::Phase;

/// At `Swept` there may be a message, and unsweep must find out.
pub enum Next {
    Message {
        number: u64,
        header: MessageHeader,
    },
    Swept(Position),
    Loading,
    /// Only for a search by ID.
    Sought(Need),
    End,
}

impl Next {
    pub fn swept_position(&self) -> Option<Position> {
        if let Self::Swept(position) = self { Some(*position) } else { None }
    }
}

/// What came of reading at a position.
pub enum Part {
    Copied(usize),
    Swept,
    Loading,
    Gone,
    Damaged,
}

impl Lane {
    /// The first number from `from` on that is not known, without any read, to be gone or damaged.
    pub(super) fn skip_known_absent(&self, from: u64) -> u64 {
        let sets = [&self.index.gaps, &self.quarantined, &self.swbs.claimed];
        let sets = sets.into_iter().chain(self.index.unfiled_removals());
        let mut number = from.max(self.floor);
        loop {
            match sets.clone().fold(number, |number, set| set.skip(number)) {
                further if further > number => number = further,
                _ => return number,
            }
        }
    }

    /// The first number from `from` on that is not known to be leased, gone or damaged.
    pub fn skip_taken(&self, from: u64) -> u64 {
        let unpassed = self.reader.skip(from);
        // What is in SWBs counts as absent from the runs.
        let in_swbs = self.swbs.first(unpassed, None).map_or(u64::MAX, |(number, _)| number);
        self.skip_known_absent(unpassed).min(in_swbs)
    }

    /// The first message from `from` on, leased or not, with the number at which the search ended.
    /// With an ID it may pass over messages that do not have it.
    pub(super) fn seek(&mut self, from: u64, id: Option<[IdHash; 2]>) -> (u64, Next) {
        let with = |id| self.swbs.first(from, id);
        let in_swbs = match id {
            None => with(None),
            Some(ids) => ids.into_iter().filter_map(|id| with(Some(id))).min_by_key(|it| it.0),
        };
        let limit = in_swbs.map_or(self.end, |(number, _)| number);
        let mut number = from;
        while number < limit {
            let position = Position::start_of(number);
            let run = self.pages.run_at(position);
            // A resident run knows best, and asking only it keeps a busy queue's gets short.
            if run.is_none() || !self.quarantined.is_empty() || number < self.floor {
                let further = self.skip_known_absent(number);
                if further > number {
                    number = further;
                    continue;
                }
            }
            match run {
                Some(run) if run.is_removed(number) => number += 1,
                Some(run) if run.phase == Phase::Loading => return (number, Next::Loading),
                Some(run) => match run.header_of(number) {
                    Some(header) => return (number, Next::Message { number, header }),
                    None => self.quarantined.insert(number..number + 1),
                },
                None if self.index.reaches(position) => {
                    let message = |header| Next::Message { number, header };
                    return (number, self.header_at(number).map_or(Next::Swept(position), message));
                }
                None => number = self.pages.next_number(position).unwrap_or(self.end),
            }
        }
        (limit, in_swbs.map_or(Next::End, |(number, header)| Next::Message { number, header }))
    }

    /// The first message, leased or not.
    pub fn first(&mut self) -> Next {
        self.seek(0, None).1
    }

    /// The first message from `from` on that nobody has leased.
    pub fn next_available(&mut self, from: u64, id: Option<[IdHash; 2]>) -> Next {
        let mut unpassed = self.reader.skip(from);
        let at_head = from == 0 && id.is_none();
        loop {
            let (reached, next) = self.seek(unpassed, id);
            if at_head && reached > unpassed {
                self.reader.pass(unpassed..reached);
            }
            if reached == unpassed || self.reader.skip(reached) == reached {
                return next;
            }
            unpassed = self.reader.skip(reached);
        }
    }

    /// The message regains its place.
    pub fn release(&mut self, number: u64) {
        self.reader.release(number);
        self.expiries.note_release();
    }

    /// Hands `sink` up to `max` bytes from `position`, as many as one run has.
    pub fn read(&self, position: Position, max: usize, sink: impl FnMut(&[u8])) -> Part {
        if self.quarantined.contains(position.number) {
            return Part::Damaged;
        }
        if let Some(message) = self.swbs.get(position.number) {
            let offset = position.offset as usize - MESSAGE_HEADER_BYTES;
            return copy(message.body_from(offset), max, sink);
        }
        match self.pages.run_at(position) {
            Some(run) if run.is_removed(position.number) => Part::Gone,
            Some(run) if run.phase == Phase::Loading => Part::Loading,
            Some(run) => copy(run.bytes_from(position), max, sink),
            None if self.skip_known_absent(position.number) > position.number => Part::Gone,
            None if self.index.reaches(position) => {
                let rest =
                    self.excerpt(position.number).and_then(|it| it.get(position.offset as usize..));
                rest.filter(|rest| !rest.is_empty())
                    .map_or(Part::Swept, |rest| copy([rest].into_iter(), max, sink))
            }
            None => Part::Gone,
        }
    }
}

fn copy<'a>(
    parts: impl Iterator<Item = &'a [u8]>,
    max: usize,
    mut sink: impl FnMut(&[u8]),
) -> Part {
    let mut copied = 0;
    for bytes in parts {
        let part = &bytes[..bytes.len().min(max - copied)];
        sink(part);
        copied += part.len();
        if copied == max {
            break;
        }
    }
    if copied == 0 { Part::Damaged } else { Part::Copied(copied) }
}
