//! Which machines there are, and what each is told of the others.

use std::net::SocketAddr;
use std::ops::Range;

use highbar_hal::{Endpoint, Proportions};
use highbar_kernel::replica::{DrOptions, HaOptions, Mode, Options, Peering};
use highbar_sim::{DiskTraits, MILLISECOND_NS, Random, WireTraits};

use crate::Cluster;

const HA_PORT: u16 = 7000;
const DR_PORT: u16 = 7001;
/// Long enough not to be stretched.
const SECRET_BYTES: usize = 32;

/// The machines of the main site come first, then those of the recovery site, then the witness.
#[derive(Clone, Debug)]
pub struct Layout {
    pub mode: Mode,
    /// How many machines the main site and the recovery site have.
    pub sizes: [usize; 2],
    /// Otherwise both sites start as DR secondaries.
    pub has_primary: bool,
    pub links: usize,
    pub preferred: Option<usize>,
    pub detection_ms: u64,
    pub settings: String,
    /// `None` for volumes of full size.
    pub proportions: Option<Proportions>,
    pub disk: DiskTraits,
    pub wire: WireTraits,
    /// Of definitions. One that changes a queue's kind migrates it.
    pub below_bar_percent: u64,
    /// Of puts: nonpersistent or expiring, and so not in the history.
    pub fleeting_percent: u64,
}

impl Layout {
    pub fn new(mode: Mode, sizes: [usize; 2]) -> Self {
        Self {
            mode,
            sizes,
            has_primary: true,
            links: 2,
            preferred: None,
            detection_ms: 300,
            settings: "MAXQ=16 LOG=1M MQM=2M SWB=512".into(),
            proportions: None,
            disk: DiskTraits::default(),
            wire: WireTraits::default(),
            below_bar_percent: 0,
            fleeting_percent: 0,
        }
    }

    pub(super) fn draw(mode: Option<Mode>, random: &mut Random) -> Self {
        let alone = if mode.is_some() { 0 } else { 10 };
        let sizes = random.weighted(&[
            ([2, 0], 60),
            ([2, 1], 22),
            ([2, 2], 8),
            ([1, 1], alone),
            ([1, 2], alone / 5),
        ]);
        let modes = [(Mode::Witness, 4), (Mode::Pair, 4), (Mode::Manual, 1)];
        let (level, swbs) = (random.pick(&[5, 30, 90]), random.pick(&[256, 512, 2048]));
        Self {
            links: random.pick(&[1, 1, 2]),
            preferred: random.percent(30).then(|| random.index(sizes[0])),
            detection_ms: random.pick(&[200, 300, 1000]),
            settings: format!(
                "MAXQ=16 LOG=1M MQM=2M SWB={swbs} MQMSWPL={level} MQMSWPT={}",
                level / 2
            ),
            disk: DiskTraits {
                latency_ns: random.skewed(20_000..=5 * MILLISECOND_NS),
                slow_percent: random.pick(&[0, 0, 0, 2]),
                ..DiskTraits::default()
            },
            wire: WireTraits {
                latency_ns: random.skewed(10_000..=3 * MILLISECOND_NS),
                buffer_bytes: random.skewed(16 << 10..=256 << 10) as usize,
                piece_bytes_max: random.skewed(8 << 10..=64 << 10) as usize,
                ..WireTraits::default()
            },
            below_bar_percent: random.pick(&[0, 0, 50, 100]),
            fleeting_percent: random.pick(&[0, 0, 20]),
            ..Self::new(mode.unwrap_or(random.weighted(&modes)), sizes)
        }
    }

    pub fn detection_ns(&self) -> u64 {
        self.detection_ms * MILLISECOND_NS
    }

    /// The machines that run a core.
    pub fn nodes(&self) -> Range<usize> {
        0..self.witness()
    }

    pub fn witness(&self) -> usize {
        self.sizes[0] + self.sizes[1]
    }

    pub fn has_dr(&self) -> bool {
        self.sizes[1] > 0
    }

    pub fn site_of(&self, node: usize) -> usize {
        usize::from(node >= self.sizes[0])
    }

    pub fn site(&self, site: usize) -> Range<usize> {
        if site == 0 { 0..self.sizes[0] } else { self.sizes[0]..self.witness() }
    }

    pub fn partner(&self, node: usize) -> Option<usize> {
        self.site(self.site_of(node)).find(|other| *other != node)
    }

    /// Each site has an etcd of its own, with two members.
    pub(super) fn etcd_members(&self, cluster: &Cluster, site: usize) -> [SocketAddr; 2] {
        let witness = cluster.simulator(self.witness());
        [0, 1].map(|link| witness.address(link, 2379 + site as u16))
    }

    pub(super) fn options(&self, cluster: &Cluster, node: usize) -> Options {
        let address = |machine, link, port| cluster.simulator(machine).address(link, port);
        let site = self.site_of(node);
        let witnesses = self.etcd_members(cluster, site).map(Endpoint::from);
        let ha = self.partner(node).map(|partner| HaOptions {
            peering: Peering {
                listen: (0..self.links).map(|link| address(node, link, HA_PORT)).collect(),
                peers: (0..self.links).map(|link| address(partner, link, HA_PORT).into()).collect(),
                secret: vec![site as u8; SECRET_BYTES],
            },
            mode: self.mode,
            is_preferred: self.preferred == Some(node),
            witnesses: if self.mode == Mode::Witness { witnesses.into() } else { Vec::new() },
            detection_ms: self.detection_ms,
            advertised: None,
        });
        let dr = self.has_dr().then(|| DrOptions {
            peering: Peering {
                listen: vec![address(node, 0, DR_PORT)],
                peers: self.site(1 - site).map(|other| address(other, 0, DR_PORT).into()).collect(),
                secret: vec![b'd'; SECRET_BYTES],
            },
            starts_as_secondary: site == 1 || !self.has_primary,
        });
        Options { ha, dr }
    }
}
