//! What HA and DR cost. docs/performance.md has the method.

use std::time::{Duration, Instant};

use highbar_tests::{Host, Load, Pair, Report, Server, Setup, dr_sites, wait_until_in_sync};

const CLIENTS: u64 = 200;
const MESSAGES: u64 = 200_000;
const BACKLOG_MESSAGES: u64 = 3_000_000;
const BACKLOG_BODY_BYTES: u64 = 256;
const ROUNDS: usize = 3;
const FAILOVERS: usize = 5;

pub fn measure(scale: f64) {
    let scaled =
        |count: u64| ((count as f64 * scale) as u64).next_multiple_of(CLIENTS).max(CLIENTS);
    let (messages, backlog) = (scaled(MESSAGES), scaled(BACKLOG_MESSAGES));
    let ms = Duration::from_millis;
    println!("{CLIENTS} clients, {messages} messages a round, scale {scale}\n");
    println!("| | Median, or the one run | Each round | Target |\n|---|---|---|---|");

    let [alone, paired] = alternate(ROUNDS, [&|| beside_another(messages), &|| ha(messages, None)]);
    alone.show("Unreplicated, beside a second: puts a second", None);
    paired.show("HA: puts a second", Some(Target::AtLeast(0.7, &alone)));
    Figures(vec![ha(messages / 4, Some(ms(10)))]).show("HA at 10 ms: puts a second", None);

    let [near, far] = alternate(ROUNDS, [&|| dr(messages, ms(0)), &|| dr(messages, ms(50))]);
    near.show("DR at no latency: puts a second", None);
    far.show("DR at 50 ms: puts a second", Some(Target::AtLeast(0.95, &near)));
    Figures(vec![dr(messages, ms(100))]).show("DR at 100 ms: puts a second", None);

    let [empty, deep] = [0, backlog].map(failovers);
    empty.show("Failover with nothing queued: ms", None);
    deep.show(&format!("Failover with {backlog} queued: ms"), Some(Target::AtMost(1.2, &empty)));
}

struct Figures(Vec<f64>);

/// A ratio to other figures.
enum Target<'a> {
    AtLeast(f64, &'a Figures),
    AtMost(f64, &'a Figures),
}

impl Figures {
    fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[sorted.len() / 2]
    }

    fn show(&self, name: &str, target: Option<Target<'_>>) {
        let verdict = target.map_or_else(String::new, |target| {
            let (Target::AtLeast(bound, other) | Target::AtMost(bound, other)) = target;
            let ratio = self.median() / other.median();
            let (words, is_met) = match target {
                Target::AtLeast(..) => ("at least", ratio >= bound),
                Target::AtMost(..) => ("at most", ratio <= bound),
            };
            let outcome = if is_met { "met" } else { "**missed**" };
            format!("{ratio:.2} times the row above, of {words} {bound}: {outcome}")
        });
        let rounds: Vec<_> = self.0.iter().map(|figure| format!("{figure:.0}")).collect();
        println!("| {name} | {:.0} | {} | {verdict} |", self.median(), rounds.join(", "));
    }
}

/// In turns, so that a slow spell of the disk falls on both.
fn alternate(rounds: usize, trials: [&dyn Fn() -> f64; 2]) -> [Figures; 2] {
    let rounds: Vec<_> = (0..rounds).map(|_| trials.map(|trial| trial())).collect();
    [0, 1].map(|trial| Figures(rounds.iter().map(|round| round[trial]).collect()))
}

fn setup() -> Setup {
    (0..CLIENTS).fold(Setup::new(Host::Linux), |setup, client| setup.queue(&format!("Q{client}")))
}

/// Each waits for its confirmation before it sends again, as a JMS sender does.
fn clients(server: &Server) -> Load {
    server.load("Q").connections(CLIENTS).window(1)
}

fn rate(report: &Report, messages: u64) -> f64 {
    report.assert_exactly(0..messages);
    messages as f64 * 1e9 / report.elapsed_ns as f64
}

fn queued(server: &Server) -> u64 {
    let shown = server.mqsc("DISPLAY QLOCAL(Q*) CURDEPTH");
    let depth = |rest: &str| rest.split_once(')')?.0.parse::<u64>().ok();
    shown.split("CURDEPTH(").filter_map(depth).sum()
}

fn beside_another(messages: u64) -> f64 {
    let setups = [setup(), setup()];
    let servers = setups.each_ref().map(Setup::start);
    let running = servers.each_ref().map(|server| clients(server).start_sending(0..messages));
    running.map(|running| rate(&running.finish(), messages)).iter().sum::<f64>() / 2.0
}

/// The standby must then take over with every message.
fn ha(messages: u64, round_trip: Option<Duration>) -> f64 {
    let halves = [setup(), setup()];
    let mut pair = match round_trip {
        Some(round_trip) => Pair::wired(halves, round_trip),
        None => Pair::of(halves),
    };
    let (active, mut standby) = pair.start();
    let epoch = || active.number("DISPLAY HASTATUS", "EPOCH");
    let before = epoch();
    let rate = rate(&clients(&active).send(0..messages), messages);
    assert_eq!(epoch(), before, "the active half ran alone for a while");
    active.kill();
    standby.wait_until_ready();
    assert_eq!(queued(&standby), messages);
    rate
}

/// The copy must keep up too, so its wait for the last message counts, less the latency itself.
fn dr(messages: u64, round_trip: Duration) -> f64 {
    let ([main], [recovery], _wires) = dr_sites([setup()], [setup()], round_trip);
    let (primary, secondary) = (main.start(), recovery.spawn());
    secondary.wait_for_dr("DRSTATUS(Normal)");
    let mut report = clients(&primary).send(0..messages);
    let (ended, mut lag) = (Instant::now(), Duration::ZERO);
    while queued(&secondary) < messages {
        lag = ended.elapsed();
        assert!(lag < Duration::from_secs(600), "the copy never caught up");
    }
    report.elapsed_ns += lag.saturating_sub(round_trip / 2).as_nanos() as u64;
    rate(&report, messages)
}

/// From `kill -9` until the other half has confirmed a put and delivered the oldest message.
fn failovers(backlog: u64) -> Figures {
    let mut pair = Pair::new(|| Setup::new(Host::Linux).queue("Q"));
    let (mut active, mut standby) = pair.start();
    let load = |server: &Server| server.load("Q").size(BACKLOG_BODY_BYTES);
    if backlog > 0 {
        load(&active).send(0..backlog).assert_exactly(0..backlog);
    }
    let mut times_ms = Vec::new();
    for round in 0..FAILOVERS as u64 {
        wait_until_in_sync([&active, &standby]);
        let (began, newest) = (Instant::now(), backlog + round..backlog + round + 1);
        active.process.signal(rustix::process::Signal::KILL);
        standby.wait_until_ready();
        load(&standby).send(newest.clone()).assert_exactly(newest);
        load(&standby).receive(1).assert_exactly(round..round + 1);
        times_ms.push(began.elapsed().as_secs_f64() * 1e3);
        active.kill();
        (active, standby) = (standby, pair.first.spawn());
        std::mem::swap(&mut pair.first, &mut pair.second);
    }
    Figures(times_ms)
}
