//! A stream of text as UTF-8, whichever way it was saved.

use alloc::collections::VecDeque;
use alloc::string::String;
use std::io::{self, BufRead, ErrorKind, Read};

use crate::{Decoder, Fault};

/// A [`Fault`] comes as an error, after all the text before it.
pub struct Decoded<R> {
    input: R,
    decoder: Decoder,
    ready: VecDeque<u8>,
    end: Option<Result<(), Fault>>,
}

impl<R> Decoded<R> {
    pub fn new(input: R) -> Self {
        Self { input, decoder: Decoder::default(), ready: VecDeque::new(), end: None }
    }
}

impl<R: BufRead> Read for Decoded<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.ready.is_empty() {
            if let Some(end) = self.end {
                return end.map(|()| 0).map_err(|it| io::Error::new(ErrorKind::InvalidData, it));
            }
            let (bytes, mut text) = (self.input.fill_buf()?, String::new());
            let (count, is_last) = (bytes.len(), bytes.is_empty());
            let pushed = self.decoder.push(bytes, is_last, &mut text);
            self.input.consume(count);
            self.ready = text.into_bytes().into();
            self.end = (is_last || pushed.is_err()).then_some(pushed);
        }
        self.ready.read(out)
    }
}
