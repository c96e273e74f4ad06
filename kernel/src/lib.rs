//! The Highbar queue manager. Each module imports only those listed after it.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod text;
