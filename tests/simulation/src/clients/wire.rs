//! The client library's protocol, on a simulated socket.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use highbar_client::Refusal;
use highbar_client::amqp::condition;
use highbar_client::protocol::{Protocol, Settings, SignIn};
use highbar_hal::NetError;
use highbar_sim::{ClientSocket, MILLISECOND_NS, Random, Simulator, WireTraits};

use crate::world::World;

/// What a client that keeps to the protocol may be told.
const FAIR_CONDITIONS: [&str; 7] = [
    condition::CONNECTION_FORCED,
    condition::INTERNAL_ERROR,
    condition::MESSAGE_SIZE_EXCEEDED,
    condition::NOT_ALLOWED,
    condition::NOT_FOUND,
    condition::RESOURCE_LIMIT_EXCEEDED,
    condition::TRANSACTION_ROLLBACK,
];
/// So that a life's messages cross in a bounded number of turns.
const PIECES_PER_LIFE_MAX: u64 = 1000;

/// The connection is over, cleanly or not.
pub struct Broken;

pub struct Wire {
    pub protocol: Protocol,
    socket: ClientSocket,
    simulator: Rc<Simulator>,
    buffer: Vec<u8>,
}

impl Wire {
    pub fn connect(world: &World, random: &mut Random) -> Option<Self> {
        Self::dial(&world.simulator, world.plan.life_bytes / PIECES_PER_LIFE_MAX, 25, random)
    }

    pub fn dial(
        simulator: &Rc<Simulator>,
        piece_bytes_least: u64,
        breaking_percent: u64,
        random: &mut Random,
    ) -> Option<Self> {
        let mut size = || random.skewed(piece_bytes_least..=256 << 10);
        let (buffer_bytes, piece_bytes_max) = (size() as usize, size() as usize);
        let latency_ns = random.skewed(1000..=2 * MILLISECOND_NS);
        let breaks_after_bytes =
            if random.percent(breaking_percent) { random.skewed(1..=1 << 20) } else { u64::MAX };
        let traits = WireTraits { latency_ns, buffer_bytes, piece_bytes_max, breaks_after_bytes };
        let settings = Settings {
            sign_in: if random.percent(50) { SignIn::NoSasl } else { SignIn::Anonymous },
            frame_bytes_max: random.skewed(512..=1 << 20) as u32,
            idle_time_out_ms: 0,
            ..Settings::default()
        };
        let simulator = simulator.clone();
        Some(Self {
            socket: simulator.connect(traits)?,
            protocol: Protocol::new(settings, simulator.now_ns() / MILLISECOND_NS),
            buffer: vec![0; buffer_bytes.min(16 << 10)],
            simulator,
        })
    }

    /// Takes what has arrived, and sends what fits.
    pub fn exchange(&mut self) -> Result<(), Broken> {
        let now_ms = self.simulator.now_ns() / MILLISECOND_NS;
        loop {
            match self.socket.receive(&mut self.buffer) {
                Ok(count) => {
                    let received = self.protocol.receive(&self.buffer[..count], now_ms);
                    received.unwrap_or_else(|error| panic!("protocol: {error}"));
                }
                Err(NetError::WouldBlock) => break,
                Err(_) => return Err(Broken),
            }
        }
        self.simulator.wake_at(self.protocol.keep_alive(now_ms).saturating_mul(MILLISECOND_NS));
        while let output @ [_, ..] = self.protocol.output()
            && let Ok(count) = self.socket.send(output)
        {
            self.protocol.wrote(count, now_ms);
        }
        Ok(())
    }

    pub async fn next_turn(&self, latest_ns: u64) {
        self.simulator.wake_at(latest_ns);
        next_turn().await;
    }

    pub fn judge(&self, refusal: &Refusal) {
        self.simulator.trace(format_args!("client: {refusal}"));
        assert!(FAIR_CONDITIONS.contains(&&*refusal.condition), "refusal: {refusal}");
    }

    pub async fn hang_up(&self) {
        self.socket.reset();
        while !self.socket.server_has_closed() {
            next_turn().await;
        }
    }
}

async fn next_turn() {
    let mut has_waited = false;
    poll_fn(
        |_| if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending },
    )
    .await;
}

/// Neither reads nor writes until then.
pub async fn pause(simulator: &Simulator, end_ns: u64) {
    while simulator.now_ns() < end_ns {
        simulator.wake_at(end_ns);
        next_turn().await;
    }
}
