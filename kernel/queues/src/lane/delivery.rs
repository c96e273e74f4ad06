//! Finding a lane's next message, leasing it and reading it.

use highbar_store::layout::Position;
use highbar_store::layout::page::{IdHash, MESSAGE_HEADER_BYTES, MessageHeader};

use super::Lane;
use super::run::{Phase, Run};

pub enum Next {
    Message {
        number: u64,
        header: MessageHeader,
    },
    /// There may be one here, and unsweep must find out.
    Swept(Position),
    Loading,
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
    pub(super) fn run_at(&self, position: Position) -> Option<&Run> {
        // A getter is nearly always in the first.
        let first = self.runs.first_key_value().filter(|(_, run)| position < run.end);
        let (start, run) = first.or_else(|| self.runs.range(..=position).next_back())?;
        (*start..run.end).contains(&position).then_some(run)
    }

    pub(super) fn index_reaches(&self, position: Position) -> bool {
        self.index.is_some_and(|index| position < index.end.get())
    }

    /// The first number from `from` on that is not known, without any read, to be gone or damaged.
    pub(super) fn skip_known_absent(&self, from: u64) -> u64 {
        let sets = [&self.gaps, &self.quarantined, &self.removals, &self.below.claimed]
            .into_iter()
            .chain(self.filing.as_deref());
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
        let unpassed = self.passed.skip(from);
        // What is in SWBs counts as absent from the runs.
        let below = self.below.first(unpassed, None).map_or(u64::MAX, |(number, _)| number);
        self.skip_known_absent(unpassed).min(below)
    }

    /// The first message from `from` on, leased or not, with the number at which the search ended.
    /// With an ID it may pass over messages that do not have it.
    fn seek(&mut self, from: u64, id: Option<[IdHash; 2]>) -> (u64, Next) {
        let with = |id| self.below.first(from, id);
        let below = match id {
            None => with(None),
            Some(ids) => ids.into_iter().filter_map(|id| with(Some(id))).min_by_key(|it| it.0),
        };
        let limit = below.map_or(self.end, |(number, _)| number);
        let mut number = from;
        while number < limit {
            let position = Position::start_of(number);
            let run = self.run_at(position);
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
                None if self.index_reaches(position) => return (number, Next::Swept(position)),
                None => number = self.next_resident_number(position),
            }
        }
        (limit, below.map_or(Next::End, |(number, header)| Next::Message { number, header }))
    }

    /// The first message that starts in a resident run after `position`.
    pub(super) fn next_resident_number(&self, position: Position) -> u64 {
        self.runs.range(position..).next().map_or(self.end, |(start, _)| start.next_start())
    }

    /// The first message, leased or not.
    pub fn first(&mut self) -> Next {
        self.seek(0, None).1
    }

    /// The first message from `from` on that nobody has leased.
    pub fn next_available(&mut self, from: u64, id: Option<[IdHash; 2]>) -> Next {
        let mut unpassed = self.passed.skip(from);
        let at_head = from == 0 && id.is_none();
        loop {
            let (reached, next) = self.seek(unpassed, id);
            if at_head && reached > unpassed {
                self.passed.insert(unpassed..reached);
                self.frontier = self.frontier.max(reached);
            }
            if reached == unpassed || !self.passed.contains(reached) {
                return next;
            }
            unpassed = self.passed.skip(reached);
        }
    }

    pub fn lease(&mut self, number: u64) {
        self.passed.insert(number..number + 1);
        self.frontier = self.frontier.max(self.passed.skip(0));
    }

    /// The message regains its place.
    pub fn release(&mut self, number: u64) {
        self.passed.remove(number..number + 1);
        self.note_new_head();
    }

    /// Notes where the reader is. Returns whether it has come to a new run.
    pub fn reader_reaches(&mut self, position: Position) -> bool {
        self.reader_at = position;
        if self.run_at(position).is_none_or(|run| run.phase == Phase::Read) {
            return false;
        }
        let run = self.runs.range_mut(..=position).next_back().map(|(_, run)| run);
        let run = run.filter(|run| position < run.end && matches!(run.phase, Phase::Unread { .. }));
        run.map(|run| run.phase = Phase::Read).is_some()
    }

    /// Hands `sink` up to `max` bytes from `position`, as many as one run has.
    pub fn read(&self, position: Position, max: usize, sink: impl FnMut(&[u8])) -> Part {
        if self.quarantined.contains(position.number) {
            return Part::Damaged;
        }
        if let Some(message) = self.below.get(position.number) {
            let offset = position.offset as usize - MESSAGE_HEADER_BYTES;
            return copy(message.body_from(offset), max, sink);
        }
        match self.run_at(position) {
            Some(run) if run.is_removed(position.number) => Part::Gone,
            Some(run) if run.phase == Phase::Loading => Part::Loading,
            Some(run) => copy(run.bytes_from(position), max, sink),
            None if self.skip_known_absent(position.number) > position.number => Part::Gone,
            None if self.index_reaches(position) => Part::Swept,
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
