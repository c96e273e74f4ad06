//! The MQI for C programs, over AMQP 1.0. `include/` has the headers, and docs/mqi.md the manual.
//!
//! `calls` copies what a program points to, and the rest of the library works on those copies.
#![deny(unsafe_code)]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("the structures are laid out for 64-bit programs");

mod attributes;
#[allow(unsafe_code)]
mod calls;
mod charset;
mod connect;
mod connection;
mod constants;
mod context;
mod convert;
mod descriptor;
mod environment;
mod extras;
mod failure;
mod field;
mod folders;
mod forwarding;
mod get;
mod handles;
mod ids;
#[allow(unsafe_code)]
mod memory;
mod names;
mod object;
mod open;
mod put;
mod remembered;
mod rfh2;
mod structures;
mod tls;
