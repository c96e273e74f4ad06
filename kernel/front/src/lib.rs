//! The protocols by which clients come in.
#![no_std]
#![forbid(unsafe_code)]

#[macro_use(format)]
extern crate alloc;
#[macro_use(id)]
extern crate highbar_hal;

pub mod amqp;
pub mod http;
