//! Queue managers that replicate: an HA pair, and the two sites of DR.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use crate::{Etcd, Server, Setup, Wire};

/// Long enough not to be stretched, which is slow in a debug build.
pub const SECRET: &str = "the secret that both sides of a test share";

/// A loopback address that can be named before anything listens on it, and that nothing else will
/// take meanwhile: the host is this process's own, and the port is below those the system picks.
pub fn reserved_address() -> SocketAddr {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    (Ipv4Addr::new(127, 64 + high, middle, low), NEXT_PORT.fetch_add(1, Ordering::Relaxed)).into()
}

impl Setup {
    /// Puts `secret` in a file that `option` names. A second call only rewrites the file.
    pub fn secret_file(self, option: &str, secret: &str) -> Self {
        let file = self.folder().join(option.trim_start_matches('-'));
        let is_named = file.exists();
        fs::write(&file, format!("{secret}\n")).unwrap();
        if is_named { self } else { self.option(option, file.display()) }
    }

    pub fn witness(self, etcd: &Etcd) -> Self {
        self.option("--ha-witness", etcd.address)
    }

    /// One more HA link. The mode is `pair` unless one has been given.
    pub fn ha_link(self, listen: SocketAddr, peer: SocketAddr) -> Self {
        let has_mode = self.has_option("--ha-mode") || self.has_option("--ha-witness");
        let setup = if has_mode { self } else { self.option("--ha-mode", "pair") };
        let setup = setup.with_fixed_address().secret_file("--ha-secret-file", SECRET);
        setup.option("--ha-listen", listen).option("--ha-peer", peer)
    }

    fn with_fixed_address(self) -> Self {
        if self.has_option("--listen") { self } else { self.option("--listen", reserved_address()) }
    }
}

impl Server {
    #[track_caller]
    pub fn wait_for_ha(&self, text: &str) -> String {
        self.wait_until_shown("DISPLAY HASTATUS", text)
    }

    #[track_caller]
    pub fn wait_for_dr(&self, text: &str) -> String {
        self.wait_until_shown("DISPLAY DRSTATUS", text)
    }
}

/// Waits until each of them could take over from the other.
#[track_caller]
pub fn wait_until_in_sync(halves: [&Server; 2]) {
    for half in halves {
        half.wait_for_ha("HASTATUS(Normal)");
    }
}

pub struct Pair {
    /// After [`Pair::start`], the half that became active.
    pub first: Setup,
    pub second: Setup,
    /// What each half dials, if the pair is wired.
    pub wires: Vec<Wire>,
}

impl Pair {
    pub fn new(half: impl Fn() -> Setup) -> Self {
        Self::of([half(), half()])
    }

    pub fn of(halves: [Setup; 2]) -> Self {
        let listens = [reserved_address(), reserved_address()];
        Self::linked(halves, listens, listens, Vec::new())
    }

    /// Linked through wires, so that it can be cut in two.
    pub fn wired(halves: [Setup; 2], round_trip: Duration) -> Self {
        let listens = [reserved_address(), reserved_address()];
        let wires = listens.map(|listen| Wire::to(listen, round_trip));
        Self::linked(halves, listens, wires.each_ref().map(|wire| wire.address), wires.into())
    }

    fn linked(
        [first, second]: [Setup; 2],
        listens: [SocketAddr; 2],
        dialled: [SocketAddr; 2],
        wires: Vec<Wire>,
    ) -> Self {
        let first = first.ha_link(listens[0], dialled[1]);
        Self { first, second: second.ha_link(listens[1], dialled[0]), wires }
    }

    /// The active half, which has said READY, and the standby.
    #[track_caller]
    pub fn start(&mut self) -> (Server, Server) {
        let (mut active, standby) = self.start_in_sync();
        active.wait_until_ready();
        (active, standby)
    }

    /// For a pair that will not say READY, as it is a DR secondary.
    #[track_caller]
    pub fn start_in_sync(&mut self) -> (Server, Server) {
        let (first, second) = (self.first.spawn(), self.second.spawn());
        wait_until_in_sync([&first, &second]);
        if first.wait_for_ha("HASTATUS(Normal)").contains("HAROLE(Primary)") {
            return (first, second);
        }
        std::mem::swap(&mut self.first, &mut self.second);
        (second, first)
    }

    pub fn cut(&self) {
        assert!(!self.wires.is_empty(), "the pair is not wired");
        self.wires.iter().for_each(Wire::cut);
    }

    pub fn mend(&self) {
        self.wires.iter().for_each(Wire::mend);
    }
}

/// Makes each site the other's partner in DR. A site is one queue manager or the halves of a pair,
/// and each is reached through one of the wires.
pub fn dr_sites<const P: usize, const S: usize>(
    primary: [Setup; P],
    secondary: [Setup; S],
    round_trip: Duration,
) -> ([Setup; P], [Setup; S], Vec<Wire>) {
    let mut wires = Vec::new();
    let mut listen = |setup: Setup| {
        let address = reserved_address();
        wires.push(Wire::to(address, round_trip));
        let setup = setup.with_fixed_address().secret_file("--dr-secret-file", SECRET);
        setup.option("--dr-listen", address)
    };
    let (primary, secondary) = (primary.map(&mut listen), secondary.map(&mut listen));
    let addresses: Vec<_> = wires.iter().map(|wire| wire.address.to_string()).collect();
    let (to_primary, to_secondary) = (addresses[..P].join(","), addresses[P..].join(","));
    (
        primary.map(|setup| setup.option("--dr-peer", &to_secondary)),
        secondary.map(|setup| setup.option("--dr-peer", &to_primary).argument("--dr-secondary")),
        wires,
    )
}
