//! What every other part of the core runs on: the dispatcher, the console and connections' bytes.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod console;
pub mod ecb;
pub mod stream;
