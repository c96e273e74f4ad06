//! What a seed decides before it starts. Each seed leaves most features out, since bugs hide from
//! a run in which everything happens a little.

use highbar_hal::Proportions;
use highbar_kernel::ctka::Size;
use highbar_kernel::layout::PAYLOAD_BYTES;
use highbar_kernel::layout::page::MESSAGE_HEADER_BYTES;
use highbar_sim::{DiskTraits, MILLISECOND_NS, Random};

use crate::Body;

pub const K: u64 = 1 << 10;
pub const M: u64 = 1 << 20;
pub const MQM_BYTES_MAX: u64 = 6 * M;
pub const LOG_BYTES_MAX: u64 = 4 * M;
/// How many different group IDs there are, and correlation IDs.
pub const GROUPS: u8 = 8;
pub const CORRELATIONS: u8 = 8;
const QUEUES_MAX: u64 = 5;
/// With its annotations, it can be moved whatever MQM and LOG have become.
const MOVABLE_BYTES_MAX: usize = 200 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Mixed,
    /// Producers outrun consumers, until MQM or the volume is full.
    Backlog,
    /// Many small checkpoints, each a run, so that indexes grow tall.
    Tall,
}

#[derive(Clone, Copy, Debug)]
enum Sizes {
    Tiny,
    Small,
    /// Ending close to the end of a page.
    PageEdge,
    Pages,
    /// Up to several runs, and sometimes too long to be taken.
    Large,
}

/// BODELAY, BOMULT and BOMAXDLY.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub first_ms: u64,
    pub percent: u64,
    pub longest_ms: u64,
}

impl Pause {
    pub fn after_ns(self, backouts: u32) -> u64 {
        let longest_ns = self.longest_ms * MILLISECOND_NS;
        let grow = |pause_ns: u64, _| (pause_ns * self.percent / 100).min(longest_ns);
        (1..backouts.min(20)).fold(self.first_ms * MILLISECOND_NS, grow)
    }
}

/// STREAMQ and STRMQOS.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub queue: usize,
    pub is_required: bool,
}

/// A queue keeps these for the whole seed, so that the model always knows a message's place.
#[derive(Clone, Debug)]
pub struct QueuePlan {
    pub name: String,
    pub fifo: bool,
    pub default_priority: u8,
    pub persistent_by_default: bool,
    /// NPMCLASS(HIGH).
    pub keeps_nonpersistent: bool,
    pub has_single_consumer: bool,
    pub pause: Option<Pause>,
    /// CAPEXPRY.
    pub life_ms_max: Option<u64>,
    pub expiry_queue: Option<usize>,
    pub stream: Option<Stream>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// `None` for a volume of full size.
    pub proportions: Option<Proportions>,
    pub shape: Shape,
    pub lives: u64,
    pub queues: Vec<QueuePlan>,
    /// Whether there are AMQP clients, and so whether every body is an AMQP message.
    pub amqp: bool,
    pub administered: bool,
    pub damaging: bool,
    /// Of the lives, how many end in a request to stop.
    pub stopping_percent: u64,
    /// Whether reads fail now and then, for a while.
    pub misreading: bool,
    pub resizing: bool,
    /// Of definitions. One that changes a queue's kind migrates it.
    pub below_bar_percent: u64,
    pub persistent_percent: u64,
    pub expiring_percent: u64,
    pub delayed_percent: u64,
    /// A delay is one of these, or with `scatters_delays` anything up to it.
    delays_ms: Vec<u64>,
    scatters_delays: bool,
    pub grouped_percent: u64,
    pub correlated_percent: u64,
    /// Whether consumers have different priorities.
    ranks_consumers: bool,
    /// Whether a client may have several units of work open, which is what makes them spill.
    pub parks_units: bool,
    pub priorities: Vec<u8>,
    sizes: Vec<(Sizes, u64)>,
    /// What all clients together may put in one life.
    pub life_bytes: u64,
    pub life_messages: u64,
    pub client_steps_max: u64,
    pub disk: DiskTraits,
}

impl Plan {
    pub fn new(proportions: Option<Proportions>, random: &mut Random) -> Self {
        let [mixed, backlog, tall] = if proportions.is_some() { [20, 70, 10] } else { [70, 25, 5] };
        let shape = random.weighted(&[
            (Shape::Mixed, mixed),
            (Shape::Backlog, backlog),
            (Shape::Tall, tall),
        ]);
        let queues = queues(if shape == Shape::Tall { 1 } else { QUEUES_MAX }, random);
        let keeps_expired = queues.iter().any(|queue| queue.expiry_queue.is_some());
        let priority_count = if shape == Shape::Tall { 1 } else { random.pick(&[1, 1, 2, 3, 10]) };
        let scale = if random.percent(if shape == Shape::Tall { 10 } else { 2 }) { 10 } else { 1 };
        let mut plan = Self {
            proportions,
            shape,
            lives: random.within(1..=4),
            queues,
            amqp: random.percent(30),
            administered: random.percent(match shape {
                _ if proportions.is_some() => 50,
                Shape::Tall => 10,
                Shape::Mixed | Shape::Backlog => 35,
            }),
            damaging: random.percent(20),
            stopping_percent: random.pick(&[0, 10, 10, 80]),
            misreading: random.percent(30),
            resizing: random.percent(30),
            below_bar_percent: random.pick(&[0, 0, 0, 50, 50, 100]),
            persistent_percent: random.pick(&[100, 100, 90, 50, 50, 10]),
            expiring_percent: random.pick(if keeps_expired {
                &[5, 50, 50]
            } else {
                &[0, 0, 0, 5, 50]
            }),
            delayed_percent: random.pick(&[0, 0, 0, 0, 0, 10, 50, 100]),
            delays_ms: (0..random.skewed(1..=5)).map(|_| random.skewed(20..=60_000)).collect(),
            scatters_delays: random.percent(50),
            grouped_percent: random.pick(&[0, 0, 0, 0, 60, 100]),
            correlated_percent: random.pick(&[70, 70, 97]),
            ranks_consumers: random.percent(20),
            parks_units: shape != Shape::Tall && random.percent(30),
            priorities: (0..priority_count).map(|_| random.below(10) as u8).collect(),
            sizes: sizes(shape, random),
            life_bytes: match shape {
                Shape::Backlog | Shape::Tall => random.within(M..=4 * M),
                Shape::Mixed => random.skewed(64 * K..=2 * M),
            } * scale,
            life_messages: random.pick(&[100, 300, 1000]) * scale,
            client_steps_max: if shape == Shape::Tall { 250 * scale } else { 60 * scale },
            disk: DiskTraits {
                latency_ns: random.skewed(20_000..=20 * MILLISECOND_NS),
                slow_percent: random.pick(&[0, 0, 2, 20]),
                capacity_records: u64::MAX,
            },
        };
        // With fewer keys to a page, one checkpoint may merge hundreds of segments, for hours.
        let is_slow = plan.disk.latency_ns * (1 + plan.disk.slow_percent) > 50 * MILLISECOND_NS;
        if let Some(proportions) = plan.proportions.as_mut().filter(|_| is_slow) {
            proportions.id_page_keys = proportions.id_page_keys.max(8);
        }
        plan
    }

    /// Backup and salvage are rare, but less so where they may meet a deep index.
    pub fn tool_percent(&self, usual: u64) -> u64 {
        if self.proportions.is_some() { usual + 20 } else { usual }
    }

    pub fn has_expiry(&self) -> bool {
        self.expiring_percent > 0 || self.queues.iter().any(|queue| queue.life_ms_max.is_some())
    }

    /// Whether it matters which of a queue's consumers asks for a message.
    pub fn is_shared(&self, queue: usize) -> bool {
        self.grouped_percent > 0 || self.ranks_consumers || self.queues[queue].has_single_consumer
    }

    pub fn consumer_priority(&self, random: &mut Random) -> i32 {
        if self.ranks_consumers { random.pick(&[-1, 0, 5]) } else { 0 }
    }

    /// One that no CAPEXPRY on its way refuses.
    pub fn delay_ms(&self, queue: usize, random: &mut Random) -> u64 {
        let way = self.queues[queue].stream.map(|it| it.queue).into_iter().chain([queue]);
        let caps = way.filter_map(|queue| self.queues[queue].life_ms_max);
        let most = caps.fold(random.pick(&self.delays_ms), u64::min);
        if self.scatters_delays { random.within(1..=most) } else { most }
    }

    pub fn data_bytes(&self, random: &mut Random) -> usize {
        let any = |has: fn(&QueuePlan) -> bool| self.queues.iter().any(has);
        // A shorter message is known by its expiry, which a cap or a copy would change.
        let is_named = self.amqp || any(|it| it.life_ms_max.is_some() || it.stream.is_some());
        let must_move =
            any(|it| it.expiry_queue.is_some()) || (self.delayed_percent > 0 && self.resizing);
        let least = if is_named { Body::NAMED_BYTES_MIN } else { 0 };
        let most = if must_move { MOVABLE_BYTES_MAX } else { usize::MAX };
        let page = PAYLOAD_BYTES as u64;
        let bytes = match random.weighted(&self.sizes) {
            Sizes::Tiny => random.skewed(0..=64),
            Sizes::Small => random.within(64..=1500),
            Sizes::PageEdge => {
                random.skewed(1..=4) * page - random.within(0..=3 * MESSAGE_HEADER_BYTES as u64)
            }
            Sizes::Pages => random.within(page..=10 * page),
            Sizes::Large => random.skewed(64 * K..=600 * K),
        };
        (bytes as usize).clamp(least, most)
    }
}

/// The last may be the others' stream queue and expiry queue. Clients use those as any other.
fn queues(count_max: u64, random: &mut Random) -> Vec<QueuePlan> {
    let [streams, keeps_expired] = [(); 2].map(|()| count_max > 1 && random.percent(20));
    let targets = usize::from(streams) + usize::from(keeps_expired);
    let sources = random.skewed(1..=count_max - targets as u64) as usize;
    let expiry_queue = keeps_expired.then_some(sources + targets - 1);
    let [single_percent, pause_percent, cap_percent] =
        [(); 3].map(|()| random.pick(&[0, 0, 0, 0, 70]));
    let queue = |index| {
        let (is_source, is_expiry_queue) = (index < sources, Some(index) == expiry_queue);
        let (first_ms, percent) = (random.skewed(5..=500), random.pick(&[100, 150, 200]));
        let pause = Pause { first_ms, percent, longest_ms: first_ms * random.within(1..=4) };
        QueuePlan {
            name: format!("Q{index}"),
            fifo: random.percent(15),
            default_priority: random.below(10) as u8,
            persistent_by_default: random.percent(50),
            // Nobody knows whether a message was moved before a stop or after it.
            keeps_nonpersistent: random.percent(75) || is_expiry_queue,
            has_single_consumer: random.percent(single_percent),
            pause: random.percent(pause_percent).then_some(pause),
            life_ms_max: (random.percent(cap_percent / 2) && !is_expiry_queue)
                .then(|| 100 * random.skewed(4..=1000)),
            expiry_queue: expiry_queue.filter(|_| is_source),
            stream: (streams && is_source)
                .then(|| Stream { queue: sources, is_required: random.percent(50) }),
        }
    };
    (0..sources + targets).map(queue).collect()
}

fn sizes(shape: Shape, random: &mut Random) -> Vec<(Sizes, u64)> {
    let all = [Sizes::Tiny, Sizes::Small, Sizes::PageEdge, Sizes::Pages, Sizes::Large];
    let (main, others) = match shape {
        Shape::Mixed => (random.pick(&all), &all[..]),
        Shape::Backlog => (random.pick(&all[2..]), &all[..]),
        Shape::Tall => (random.pick(&all[..3]), &all[..3]),
    };
    let others = others.iter().map(|sizes| (*sizes, random.pick(&[0, 0, 1, 10])));
    others.chain([(main, 20)]).collect()
}

/// Settings for a format.
pub fn first_settings(random: &mut Random) -> String {
    let log_bytes = log_bytes(random);
    let volume = match random.percent(50) {
        true => Size((log_bytes + random.skewed(1400 * K..=6 * M)).max(4 * M)).to_string(),
        false => "AUTO".into(),
    };
    let (memory, controls) = (memory_settings(random), controls(random));
    format!("MAXQ=16 LOG={} VOLUME={volume} {memory} {controls}", Size(log_bytes))
}

/// Those that change no promise. Most seeds have none.
fn controls(random: &mut Random) -> String {
    let mut chosen = Vec::from([
        format!("BATCHWAIT={}us", random.skewed(1..=5000)),
        format!("BATCHSIZE={}", random.skewed(4 * K..=256 * K)),
        format!("IODEPTH={}", random.skewed(1..=8)),
        format!("CKPTINT={}ms", random.skewed(100..=10_000)),
        format!("QMAXMEM={}", random.skewed(64 * K..=M)),
        "LOGPREALLOC=ZEROS".into(),
    ]);
    let percent = random.pick(&[0, 0, 0, 50]);
    chosen.retain(|_| random.percent(percent));
    chosen.join(" ")
}

/// Settings for a volume in use. They may be impossible.
pub fn later_settings(random: &mut Random) -> String {
    match random.below(3) {
        0 => memory_settings(random),
        1 => format!("LOG={}", Size(log_bytes(random))),
        _ => format!("VOLUME={}", Size(random.skewed(4 * M..=16 * M))),
    }
}

fn log_bytes(random: &mut Random) -> u64 {
    if random.percent(50) { M } else { random.within(M..=LOG_BYTES_MAX) }
}

fn memory_settings(random: &mut Random) -> String {
    let bytes = if random.percent(70) { 2 * M } else { random.within(2 * M..=MQM_BYTES_MAX) };
    let level = if random.percent(50) { random.within(70..=100) } else { random.skewed(2..=100) };
    let (target, swbs) = (random.within(1..=level - 1), random.skewed(256..=2048));
    format!("MQM={} MQMSWPL={level} MQMSWPT={target} SWB={swbs}", Size(bytes))
}
