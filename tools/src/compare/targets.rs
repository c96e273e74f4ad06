//! What each row's figures should come to.

use highbar::bench::report::Target;
use highbar::bench::table::figure;

use crate::brokers::{ALL, Role};
use crate::deep::SPACE_LEFT_MAX;
use crate::figures::*;
use crate::rows::Row;
use crate::workloads::Sizes;

/// MQM, and the fixed allowance.
const RESIDENT_MIB_MAX: f64 = 64.0 + 64.0;

impl Row {
    pub fn targets(self, sizes: Sizes, figures: &Figures) -> Vec<Target> {
        use Bound::{AtLeast, AtMost};
        let ours = |name| figures.median(ALL[0].name, name);
        let to_disk = |name| ours(name) / figures.median(DISK, name);
        let rivals = |goal, name, bound| against_rivals(figures, goal, name, bound);
        let many = |goal, name| times(goal, ours(name) / ours(ONE_QUEUE_RATE), AtLeast(0.5));
        let growth = |name| {
            let tenth = figures.median(&at_a_tenth(ALL[0].name), name);
            times(&format!("{name}: within twice that at a tenth"), ours(name) / tenth, AtMost(2.0))
        };
        let at_most = |name, most: f64| {
            let (goal, value) = (format!("{name}: at most {}", figure(most)), ours(name));
            Target::new(&goal, figure(value), value.is_finite().then_some(value <= most))
        };
        let half = |name, plain| {
            times(&format!("{name}: half the plain rate"), ours(name) / ours(plain), AtLeast(0.5))
        };
        let backlog = |[put, get, resident, restart]: Backlog| {
            let rates = [half(put, PLAIN_PUT_RATE), half(get, PLAIN_GET_RATE)];
            rates.into_iter().chain([at_most(resident, RESIDENT_MIB_MAX), growth(restart)])
        };
        match self {
            Self::Pipelined => vec![
                rivals("4 times the better rival's rate", PUT_RATE, AtLeast(4.0)),
                rivals("A tenth of its CPU per message", PUT_CPU, AtMost(0.1)),
            ],
            Self::Single => {
                vec![times(
                    "Within 1.3 times a flush and a round trip",
                    to_disk(LATENCY),
                    AtMost(1.3),
                )]
            }
            Self::Fill => vec![
                times("80% of the disk's sequential rate", to_disk(WRITE_RATE), AtLeast(0.8)),
                times("At most 2.2 bytes written per body byte", ours(WRITTEN), AtMost(2.2)),
                times("Each body written once: at most 1.2", ours(WRITTEN), AtMost(1.2)),
            ],
            Self::Drain => {
                vec![rivals("3 times the better rival's rate", DRAIN_RATE, AtLeast(3.0))]
            }
            Self::Restart => vec![
                rivals("A fiftieth of the better rival's time", DEEP_RESTART, AtMost(0.02)),
                times(
                    "Within twice our time at a hundredth of the depth",
                    ours(DEEP_RESTART) / ours(SHALLOW_RESTART),
                    AtMost(2.0),
                ),
            ],
            Self::SecondQueue => {
                let (to_idle, to_disk) = (ours(BUSY_P99) / ours(IDLE_P99), to_disk(BUSY_P99));
                vec![Target::new(
                    "p99 within 3 times idle, or the disk's own",
                    format!("{} times idle, {} times the disk's", figure(to_idle), figure(to_disk)),
                    to_idle.is_finite().then_some(to_idle <= 3.0 || to_disk <= 1.0),
                )]
            }
            Self::ManyQueues => vec![
                many("Half the one-queue rate, 1 unsettled on each", MANY_NARROW_RATE),
                many("Half the one-queue rate, 100 unsettled on each", MANY_WIDE_RATE),
            ],
            Self::ById => vec![
                at_most(BURIED_CPU, 1000.0),
                at_most(BURIED_READ, 256.0),
                at_most(REPLY_CPU, 1000.0),
                at_most(REPLY_READ, 256.0),
            ],
            Self::Delays => backlog(ONE_TIME).chain(backlog(ANY_TIME)).collect(),
            Self::Groups => backlog(GROUPED).collect(),
            Self::IdleQueues => vec![
                at_most(RESIDENT, RESIDENT_MIB_MAX + sizes.idle_queues as f64 / 1024.0),
                at_most(IDLE_RESTART, 1000.0),
                growth(DISPLAY_TIME),
                growth(SCRAPE_TIME),
            ],
            Self::Survivors => vec![times(
                "At most a tenth of the space is left after a minute",
                ours(SPACE_LEFT) / ours(SPACE_FULL),
                AtMost(SPACE_LEFT_MAX),
            )],
        }
    }
}

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

fn times(goal: &str, ratio: f64, bound: Bound) -> Target {
    let met = match bound {
        Bound::AtLeast(least) => ratio >= least,
        Bound::AtMost(most) => ratio <= most,
    };
    Target::new(goal, format!("{} times", figure(ratio)), ratio.is_finite().then_some(met))
}

/// One rival is enough to miss a target against, but it takes both to meet it.
fn against_rivals(figures: &Figures, goal: &str, name: Figure, bound: Bound) -> Target {
    let rivals = ALL.iter().filter(|broker| broker.role == Role::Rival);
    let (mut known, missing): (Vec<_>, Vec<_>) = rivals
        .map(|rival| (rival.name, figures.median(rival.name, name)))
        .partition(|(_, value)| value.is_finite());
    known.sort_by(|left, right| left.1.total_cmp(&right.1));
    let better = if let Bound::AtLeast(_) = bound { known.last() } else { known.first() };
    let Some((rival, theirs)) = better else {
        return Target::new(goal, "no rival was measured".into(), None);
    };
    let mut target = times(goal, figures.median(ALL[0].name, name) / theirs, bound);
    target.measured += &format!(" that of {rival}");
    for (rival, _) in missing {
        target.measured += &format!("; no figure for {rival}");
        target.met = target.met.filter(|met| !met);
    }
    target
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(rates_and_cpu: &[(usize, f64, f64)]) -> Vec<Option<bool>> {
        let mut figures = Figures::default();
        for &(broker, rate, cpu) in rates_and_cpu {
            figures.record(ALL[broker].name, PUT_RATE, rate);
            figures.record(ALL[broker].name, PUT_CPU, cpu);
        }
        let sizes = Sizes::at("1".parse().unwrap());
        Row::Pipelined.targets(sizes, &figures).iter().map(|target| target.met).collect()
    }

    #[test]
    fn each_target_is_set_against_the_better_of_the_two_that_flush() {
        let (ours, unflushed) = ((0, 400.0, 1.0), (4, 999.0, 0.1));
        assert_eq!(
            verdicts(&[ours, (1, 100.0, 20.0), (2, 50.0, 10.0), unflushed]),
            [Some(true); 2]
        );
        assert_eq!(verdicts(&[ours, (1, 101.0, 20.0), (2, 50.0, 9.0)]), [Some(false); 2]);
        assert_eq!(verdicts(&[ours, (1, 101.0, 20.0)]), [Some(false), None]);
        assert_eq!(verdicts(&[(1, 100.0, 20.0), (2, 50.0, 10.0)]), [None; 2]);
    }
}
