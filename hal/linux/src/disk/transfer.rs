//! Moves bytes between adjacent records and scattered frames.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use highbar_hal::{FRAME_BYTES, FRAMES_PER_REQUEST_MAX, Frame};
use libc::{c_int, iovec, off_t};

/// Beyond this a longer write gains little, and other workers could share the work.
const JOINED_RECORDS_MAX: u64 = 64;

/// The addresses of a request's frames, which [`super::Drive`] keeps alive and leaves alone until
/// the worker has reported the outcome.
pub struct Transfer {
    record: u64,
    records: u64,
    spans: Vec<iovec>,
}

// SAFETY: the spans are plain bytes that belong to no thread, and stay valid as said above.
unsafe impl Send for Transfer {}

impl Transfer {
    pub fn filling(record: u64, frames: &mut [Frame]) -> Self {
        Self::new(record, frames.iter_mut().map(|frame| frame.as_mut_ptr()))
    }

    /// Only for [`Self::write`]: others may be reading these frames.
    pub fn emptying(record: u64, frames: &[Frame]) -> Self {
        Self::new(record, frames.iter().map(|frame| frame.as_ptr().cast_mut()))
    }

    fn new(record: u64, frames: impl ExactSizeIterator<Item = *mut u8>) -> Self {
        assert!(frames.len() <= FRAMES_PER_REQUEST_MAX);
        let (mut spans, records) = (Vec::<iovec>::new(), frames.len() as u64);
        for start in frames {
            match spans.last_mut() {
                Some(last) if last.iov_base.addr() + last.iov_len == start.addr() => {
                    last.iov_len += FRAME_BYTES;
                }
                _ => spans.push(iovec { iov_base: start.cast(), iov_len: FRAME_BYTES }),
            }
        }
        Self { record, records, spans }
    }

    /// Takes on the other's frames, if their records follow its own.
    pub fn join(&mut self, other: &Self) -> bool {
        let joins = self.record.checked_add(self.records) == Some(other.record)
            && self.records + other.records <= JOINED_RECORDS_MAX;
        if joins {
            self.records += other.records;
            self.spans.extend_from_slice(&other.spans);
        }
        joins
    }

    /// Whatever lies past the end of the file reads as zeros.
    pub fn read(mut self, file: &File) -> io::Result<()> {
        let unread = self.repeat(|spans, offset| {
            let count = spans.len() as c_int;
            // SAFETY: each span is part of a live frame that only this transfer may touch.
            let read = unsafe { libc::preadv(file.as_raw_fd(), spans.as_ptr(), count, offset) };
            match usize::try_from(read).map_err(|_| io::Error::last_os_error()) {
                // Direct I/O may refuse the odd offset that follows a file's ragged end.
                Err(_) if offset as u64 >= file.metadata()?.len() => Ok(0),
                result => result,
            }
        })?;
        for span in unread {
            // SAFETY: as above.
            unsafe { span.iov_base.cast::<u8>().write_bytes(0, span.iov_len) };
        }
        Ok(())
    }

    pub fn write(mut self, file: &File) -> io::Result<()> {
        let unwritten = self.repeat(|spans, offset| {
            let count = spans.len() as c_int;
            // SAFETY: each span is part of a live frame that nobody changes.
            let written = unsafe { libc::pwritev(file.as_raw_fd(), spans.as_ptr(), count, offset) };
            usize::try_from(written).map_err(|_| io::Error::last_os_error())
        })?;
        if unwritten.is_empty() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    /// Calls `step` until it has moved everything, or moves nothing. Returns what is left.
    fn repeat(
        &mut self,
        mut step: impl FnMut(&[iovec], off_t) -> io::Result<usize>,
    ) -> io::Result<&[iovec]> {
        let offset_of = |record: u64| off_t::try_from(record).ok()?.checked_mul(FRAME_BYTES as _);
        let end = offset_of(self.record.saturating_add(self.records));
        let mut offset = end.and(offset_of(self.record)).ok_or(io::ErrorKind::FileTooLarge)?;
        let mut spans = &mut self.spans[..];
        while !spans.is_empty() {
            let mut moved = match step(spans, offset) {
                Ok(0) => break,
                Ok(moved) => moved,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            offset += moved as off_t;
            while moved > 0 {
                let taken = moved.min(spans[0].iov_len);
                moved -= taken;
                spans[0].iov_base = spans[0].iov_base.wrapping_byte_add(taken);
                spans[0].iov_len -= taken;
                if spans[0].iov_len == 0 {
                    spans = &mut spans[1..];
                }
            }
        }
        Ok(spans)
    }
}

#[cfg(test)]
mod tests {
    use highbar_hal::{Arena, Region};

    use super::*;

    #[test]
    fn only_adjacent_records_join_and_only_up_to_the_limit() {
        let frames = [Frame::on_heap()];
        let at = |record| Transfer::emptying(record, &frames);
        let mut joined = at(10);
        assert!(!joined.join(&at(10)) && !joined.join(&at(12)) && !joined.join(&at(9)));
        let count = (11..100).take_while(|record| joined.join(&at(*record))).count();
        assert_eq!((count, joined.records, joined.spans.len()), (63, 64, 64));
    }

    #[test]
    fn short_and_interrupted_calls_resume_where_they_ended() {
        let arena = Arena::new(Region::on_heap(4 * FRAME_BYTES));
        let [first, _gap, second, third] = [(); 4].map(|()| arena.take().unwrap());
        let frames = [first, second, third];
        let address = |index: usize| frames[index].as_ptr().addr();
        let mut results =
            [Ok(100), Err(io::ErrorKind::Interrupted.into()), Ok(8092), Ok(4096)].into_iter();
        let mut calls = Vec::new();
        let mut transfer = Transfer::emptying(2, &frames);
        let left = transfer.repeat(|spans, offset| {
            calls.push((offset, spans[0].iov_base.addr(), spans[0].iov_len, spans.len()));
            results.next().unwrap()
        });
        assert!(left.unwrap().is_empty());
        let resumed = (8292, address(0) + 100, 3996, 2);
        let last = (16384, address(2), 4096, 1);
        assert_eq!(calls, [(8192, address(0), 4096, 2), resumed, resumed, last]);
    }
}
