//! What makes queues a broker: who may use them, what their messages mean, and their copies on
//! other machines.
#![no_std]
#![forbid(unsafe_code)]

#[macro_use(format, vec)]
extern crate alloc;
#[macro_use(id)]
extern crate highbar_hal;

pub mod channels;
pub mod dead_letter;
#[allow(clippy::disallowed_methods, reason = "it reads messages that its callers have got")]
pub mod message;
pub mod migration;
#[allow(clippy::disallowed_methods, reason = "it has no clients")]
pub mod offline;
#[allow(clippy::disallowed_methods, reason = "they are the queue manager's own messages")]
pub mod records;
pub mod registry;
pub mod replica;
pub mod security;
pub mod selector;
#[allow(clippy::disallowed_methods, reason = "they work on the queue manager's own account")]
pub mod services;
#[allow(clippy::disallowed_methods, reason = "it is the way in")]
pub mod session;
pub mod snapshot;
pub mod system;
