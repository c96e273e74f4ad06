//! An AMQP 1.0 client, in three layers.
//!
//! | Layer | Is |
//! |---|---|
//! | [`Client`] | Queues, puts, gets and units of work, with reconnection over a list of addresses |
//! | [`Connection`] | One blocking connection, on which the caller manages credit and outcomes |
//! | [`protocol`] | The same connection without any I/O |
//!
//! [`Options`] holds the addresses, the sign-in and [`Tls`]. No error or `Debug` output shows a
//! password.
//!
//! ```no_run
//! use std::time::Duration;
//! use highbar_client::{Access, Client, Options, Search, Unit, message};
//!
//! let addresses: Options = "amqps://one.example,amqps://two.example".parse()?;
//! let reconnect_for = Some(Duration::from_secs(300));
//! let mut client = Client::connect(Options { reconnect_for, ..addresses.with_environment()? })?;
//! let (orders, bills) = (client.open("ORDERS", Access::Get)?, client.open("BILLS", Access::Put)?);
//! while let Some(order) = client.get(orders, Search::default())? {
//!     client.accept(&order, Unit::Inside)?;
//!     client.put(bills, &message::persistent(&message::body(&order.message)?), Unit::Inside)?;
//!     client.commit()?;
//! }
//! # Ok::<(), highbar_client::Error>(())
//! ```
//!
//! A [`Connection`] can have many messages on their way in both directions:
//!
//! ```no_run
//! use highbar_client::{Connection, message};
//!
//! let mut connection = Connection::open(&"amqp://127.0.0.1:5672".parse()?)?;
//! let sender = connection.sender("ORDERS")?;
//! connection.put(sender, &message::persistent(b"one tea"))?;
//!
//! let receiver = connection.receiver("ORDERS")?;
//! for delivery in connection.fetch(receiver, 10)? {
//!     println!("{:?}", message::body(&delivery.message)?);
//!     connection.accept(delivery.id);
//! }
//! connection.close()?;
//! # Ok::<(), highbar_client::Error>(())
//! ```
#![forbid(unsafe_code)]

mod client;
mod connection;
mod failover;
pub mod message;
mod options;
mod stream;
mod table;
mod tls;
mod url;
mod wire;

pub use client::{Client, Queue, Received, Unit};
pub use connection::{Connection, DEFAULT_TIMEOUT, Receiver, Sender};
pub use highbar_amqp as amqp;
pub use highbar_amqp::client::{Access, Dynamic, Error, Opening, Refusal, Search, protocol};
pub use options::{DEFAULT_URL, Options, RECONNECT_FOR};
pub use protocol::{Delivery, DeliveryId, Outcome, Settlement};
pub use table::Table;
pub use tls::{Tls, cipher_suites};
pub use url::{Credentials, Url};
