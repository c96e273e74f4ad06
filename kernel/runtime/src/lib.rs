//! What every other part of the core runs on: the dispatcher, the console and connections' bytes.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[macro_use(id)]
extern crate highbar_hal;

pub mod console;
pub mod ecb;
pub mod stream;
