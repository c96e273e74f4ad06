//! How two ends prove that they have one secret, and come by the keys of one connection.
//!
//! Each sends a greeting that it has never sent before. The dialer then sends a digest of both,
//! and the acceptor answers with another, or with zeros if the dialer's was wrong. So a stranger
//! who dials gets nothing to try guesses against. Greetings need only be unique, which lets a
//! machine without entropy take part; the price is that the secret opens recorded traffic.

use highbar_hal::NetError;
use highbar_runtime::ecb::{Ecbs, Socket};
use highbar_seal::Digest;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, Unaligned};

use super::key::Key;

/// It rises with the volume's format, since partners send each other log records.
const VERSION: u16 = 2;
const MAGIC: [u8; 6] = *b"HBLINK";
const REFUSAL: Digest = [0; 32];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("{0}")]
    Net(#[from] NetError),
    #[error("the other end is not a Highbar replication link")]
    NotALink,
    /// The other end's, which is not ours.
    #[error("the other end has version {0} of the link, and this has {VERSION}")]
    Version(u16),
    /// Both ends hold clones of one [`Key`].
    #[error("the address leads back to this queue manager")]
    Itself,
    #[error("the two ends have different secrets")]
    WrongSecret,
    #[error("a message was damaged or forged on its way")]
    Forged,
}

#[derive(Clone, Copy)]
pub enum End {
    Dialer,
    Acceptor,
}

/// Every version begins with the first two fields.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Greeting {
    magic: [u8; 6],
    version: be::U16,
    holder: be::U64,
    unique: [be::U64; 4],
}

impl Greeting {
    fn new(ecbs: &Ecbs, key: &Key) -> Self {
        let nonce = || ecbs.platform().nonce();
        Self {
            magic: MAGIC,
            version: VERSION.into(),
            holder: key.holder(nonce()).into(),
            unique: [nonce(), nonce(), ecbs.wall().millis(), ecbs.now().nanos()].map(Into::into),
        }
    }

    /// Field by field, as another protocol or version may send less than this one would wait for.
    async fn receive(socket: &Socket) -> Result<Self, LinkError> {
        let mut greeting = Self::new_zeroed();
        socket.receive_exactly(&mut greeting.magic).await?;
        if greeting.magic != MAGIC {
            return Err(LinkError::NotALink);
        }
        socket.receive_exactly(greeting.version.as_mut_bytes()).await?;
        if greeting.version.get() != VERSION {
            return Err(LinkError::Version(greeting.version.get()));
        }
        let rest = &mut greeting.as_mut_bytes()[core::mem::offset_of!(Self, holder)..];
        socket.receive_exactly(rest).await?;
        Ok(greeting)
    }
}

/// Returns the keys for sending and for receiving.
pub async fn shake(
    ecbs: &Ecbs,
    socket: &Socket,
    key: &Key,
    end: End,
) -> Result<[Digest; 2], LinkError> {
    let ours = Greeting::new(ecbs, key);
    socket.send_all(ours.as_bytes()).await?;
    let theirs = Greeting::receive(socket).await?;
    if theirs.holder == ours.holder {
        return Err(LinkError::Itself);
    }
    // The name of an end comes first, so nothing that one end sends is of use to the other.
    let (our_name, their_name, dialer, acceptor) = match end {
        End::Dialer => ("dialer", "acceptor", ours.as_bytes(), theirs.as_bytes()),
        End::Acceptor => ("acceptor", "dialer", theirs.as_bytes(), ours.as_bytes()),
    };
    let parts = |name: &'static str, what: &'static str| {
        [name.as_bytes(), what.as_bytes(), dialer, acceptor]
    };
    let (our_proof, mut their_proof) = (key.digest(&parts(our_name, "proof")), REFUSAL);

    if let End::Dialer = end {
        socket.send_all(&our_proof).await?;
    }
    socket.receive_exactly(&mut their_proof).await?;
    let is_proved = key.is_digest(&their_proof, &parts(their_name, "proof"));
    let answered = match end {
        End::Dialer => Ok(()),
        End::Acceptor => socket.send_all(if is_proved { &our_proof } else { &REFUSAL }).await,
    };
    if !is_proved {
        return Err(LinkError::WrongSecret);
    }
    answered?;
    Ok([our_name, their_name].map(|name| key.digest(&parts(name, "key"))))
}
