//! What makes queues a broker: who may use them, what their messages mean, and their copies on
//! other machines.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[macro_use(id)]
extern crate highbar_hal;

pub mod channels;
pub mod message;
pub mod offline;
pub mod registry;
pub mod replica;
pub mod security;
pub mod selector;
pub mod services;
pub mod session;
pub mod snapshot;
pub mod system;
