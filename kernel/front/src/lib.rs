//! The protocols by which clients come in.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod amqp;
pub mod http;
