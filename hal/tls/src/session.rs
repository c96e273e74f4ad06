//! Drives rustls's state machine for one connection.

use alloc::format;
use alloc::vec::Vec;
use core::fmt::Display;
use core::ops::Deref;

use highbar_hal::{NetError, TlsBuffers, TlsFacts, TlsSession};
use rustls::ProtocolVersion;
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedConnectionCommon,
    UnbufferedStatus, WriteTraffic,
};

use crate::subject;

/// rustls gives clients and servers the same method, but no trait.
pub trait Side: Deref<Target = UnbufferedConnectionCommon<Self::Data>> {
    type Data;

    fn process<'c, 'i>(&'c mut self, bytes: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;
}

impl Side for UnbufferedServerConnection {
    type Data = ServerConnectionData;

    fn process<'c, 'i>(&'c mut self, bytes: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(bytes)
    }
}

impl Side for UnbufferedClientConnection {
    type Data = ClientConnectionData;

    fn process<'c, 'i>(&'c mut self, bytes: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(bytes)
    }
}

pub struct Session<S> {
    connection: S,
    peer_has_closed: bool,
    has_failed: bool,
}

#[derive(Clone, Copy)]
enum Sending<'a> {
    Nothing,
    Data(&'a [u8]),
    Close,
}

pub fn failure(cause: impl Display) -> NetError {
    NetError::Failed(format!("TLS: {cause}"))
}

impl<S: Side> Session<S> {
    pub fn new(connection: S) -> Self {
        Self { connection, peer_has_closed: false, has_failed: false }
    }

    fn run(&mut self, sending: Sending<'_>, buffers: &mut TlsBuffers) -> Result<(), NetError> {
        if self.has_failed {
            return Err(NetError::Closed);
        }
        let mut used = 0;
        let outcome = loop {
            match self.step(sending, buffers, &mut used) {
                Ok(true) => {}
                end => break end.map(drop),
            }
        };
        self.has_failed = outcome.is_err();
        // The alert that tells the peer why.
        while self.has_failed && self.connection.wants_write() {
            if self.step(Sending::Nothing, buffers, &mut used).is_err() {
                break;
            }
        }
        buffers.incoming.drain(..used);
        outcome
    }

    /// Returns whether there is more to do. `used` counts what is finished with in `incoming`.
    fn step(
        &mut self,
        sending: Sending<'_>,
        TlsBuffers { incoming, plain, outgoing }: &mut TlsBuffers,
        used: &mut usize,
    ) -> Result<bool, NetError> {
        let UnbufferedStatus { discard, state } = self.connection.process(&mut incoming[*used..]);
        *used += discard;
        match (state.map_err(failure)?, sending) {
            (ConnectionState::ReadTraffic(mut traffic), _) => {
                while let Some(record) = traffic.next_record() {
                    let record = record.map_err(failure)?;
                    *used += record.discard;
                    plain.extend_from_slice(record.payload);
                }
            }
            (ConnectionState::EncodeTlsData(record), _) => encode(record, outgoing)?,
            (ConnectionState::TransmitTlsData(encoded), _) => encoded.done(),
            (ConnectionState::PeerClosed, _) => self.peer_has_closed = true,
            (ConnectionState::WriteTraffic(traffic), _) => {
                return seal(traffic, sending, outgoing).map(|()| false);
            }
            (ConnectionState::BlockedHandshake, Sending::Nothing) => return Ok(false),
            _ => return Err(NetError::Closed),
        }
        Ok(true)
    }
}

/// rustls says how much room it needs when it is given none.
fn encode<Data>(
    mut record: EncodeTlsData<'_, Data>,
    outgoing: &mut Vec<u8>,
) -> Result<(), NetError> {
    match record.encode(&mut []) {
        Err(EncodeError::InsufficientSize(lack)) => {
            record.encode(extend(outgoing, lack.required_size))
        }
        other => other,
    }
    .map(drop)
    .map_err(failure)
}

fn seal<Data>(
    mut traffic: WriteTraffic<'_, Data>,
    sending: Sending<'_>,
    outgoing: &mut Vec<u8>,
) -> Result<(), NetError> {
    let mut write = |room: &mut [u8]| match sending {
        Sending::Nothing => Ok(0),
        Sending::Data(data) => traffic.encrypt(data, room),
        Sending::Close => traffic.queue_close_notify(room),
    };
    let start = outgoing.len();
    let written = match write(&mut []) {
        Err(EncryptError::InsufficientSize(lack)) => write(extend(outgoing, lack.required_size)),
        other => other,
    };
    outgoing.truncate(start + written.as_ref().map_or(0, |bytes| *bytes));
    written.map(drop).map_err(failure)
}

fn extend(buffer: &mut Vec<u8>, bytes: usize) -> &mut [u8] {
    let start = buffer.len();
    buffer.resize(start + bytes, 0);
    &mut buffer[start..]
}

impl<S: Side> TlsSession for Session<S> {
    fn decrypt(&mut self, buffers: &mut TlsBuffers) -> Result<(), NetError> {
        self.run(Sending::Nothing, buffers)?;
        if self.peer_has_closed { Err(NetError::Closed) } else { Ok(()) }
    }

    fn encrypt(&mut self, data: &[u8], buffers: &mut TlsBuffers) -> Result<(), NetError> {
        self.run(Sending::Data(data), buffers)
    }

    fn close(&mut self, buffers: &mut TlsBuffers) {
        // If the session is past saying it, the end of the stream must do.
        let _ = self.run(Sending::Close, buffers);
    }

    fn facts(&self) -> Option<TlsFacts> {
        let connection = Some(&self.connection).filter(|it| !it.is_handshaking())?;
        let suite = connection.negotiated_cipher_suite()?.suite();
        let certificate = connection.peer_certificates().and_then(<[_]>::first);
        Some(TlsFacts {
            is_version_1_3: connection.protocol_version() == Some(ProtocolVersion::TLSv1_3),
            cipher: suite.as_str().unwrap_or_default().replace("TLS13_", "TLS_"),
            subject: certificate.and_then(subject::of),
        })
    }
}
