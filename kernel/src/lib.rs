//! The Highbar queue manager.
//!
//! Imports point one way, in the order that `docs/architecture.md` gives.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod admin;
pub mod carried;
pub mod channel;
pub mod console;
pub mod ctka;
pub mod ecb;
pub mod ipl;
pub mod layout;
pub mod memory;
pub mod offline;
pub mod qmgr;
pub mod registry;
pub mod replica;
pub mod security;
pub mod selector;
pub mod sender;
pub mod services;
pub mod store;
pub mod stream;
pub mod system;
pub mod web;

pub use highbar_text as text;
