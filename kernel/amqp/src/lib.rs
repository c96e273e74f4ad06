//! The AMQP 1.0 wire format.
//!
//! Decoded values borrow from the input, and a list, map or array is opened only when it is
//! iterated. So decoding never allocates or recurses, whatever the input claims. The one deep
//! check, [`Scanner`], keeps its own bounded stack.
#![no_std]
#![forbid(unsafe_code)]

#[macro_use(format)]
extern crate alloc;

#[macro_use]
mod composite;

mod application;
pub mod client;
pub mod condition;
mod decode;
mod encode;
mod error;
pub mod extension;
mod format;
pub mod frame;
mod front;
pub mod id;
mod message;
mod messaging;
pub mod mq;
mod outline;
mod sasl;
mod scanner;
mod transport;
mod value;

pub use application::ApplicationProperties;
pub use decode::{Decode, Reader};
pub use encode::{Compound, Encode};
pub use error::{DecodeError, Fault};
pub use format::{DESCRIBED, NESTING_MAX, ZERO_WIDTH_ELEMENTS_MAX};
pub use front::{Edit, Front};
pub use message::{HEADER_BYTES_MAX, Header, Properties, Section, Sections};
pub use messaging::*;
pub use outline::{Form, OUTLINE_BYTES_MAX, Outline};
pub use sasl::{Sasl, SaslChallenge, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse};
pub use scanner::Scanner;
pub use transport::*;
pub use value::{Array, Described, List, Map, Symbol, Symbols, Timestamp, Value};
