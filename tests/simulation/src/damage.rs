//! Doing harm to a volume, and working out from the harm alone what it may cost.

use std::rc::Rc;

use highbar_kernel::layout::geometry::{CTKA_RECORDS, ROOT_RECORDS};
use highbar_kernel::layout::log::LogBlock;
use highbar_kernel::layout::{self, RECORD_BYTES, RecordId};
use highbar_sim::{Contents, Harm, Random, Simulator};

use crate::Body;

const KINDS: [(RecordId, u64); 13] = [
    (RecordId::PAGE, 12),
    (RecordId::INDEX, 4),
    (RecordId::ID_KEYS, 2),
    (RecordId::ID_LIST, 1),
    (RecordId::LOG, 3),
    (RecordId::QCCR, 2),
    (RecordId::QCCR_TABLE, 1),
    (RecordId::KEPT, 1),
    (RecordId::SPILL, 1),
    (RecordId::SLOT_TABLE, 1),
    (RecordId::DIRECTORY, 1),
    (RecordId::ROOT, 1),
    (RecordId::CTKA, 1),
];
/// The first and last message of a page may have too few bytes in it to be known by them.
const UNMARKED_PER_PAGE_MAX: usize = 2;

fn kind(contents: &Contents) -> RecordId {
    layout::header(contents).id
}

/// Flips a bit in one record or makes it unreadable, and now and then in its copy too.
pub fn inflict(simulator: &Simulator, random: &mut Random) {
    let wanted = random.weighted(&KINDS);
    let mut candidates: Vec<(u64, Contents)> = {
        let medium = simulator.medium();
        let of_kind = medium.records().filter(|(_, contents)| kind(contents) == wanted);
        of_kind.map(|(record, contents)| (record, contents.clone())).collect()
    };
    if wanted == RecordId::LOG {
        candidates.sort_by_key(|(_, block)| layout::view::<LogBlock>(block).follows.position);
        candidates.drain(..candidates.len().saturating_sub(random.skewed(1..=256) as usize));
    }
    if candidates.is_empty() {
        return;
    }
    let (chosen, contents) = &candidates[random.index(candidates.len())];
    let with_copy = random.percent(20);
    for (record, other) in &candidates {
        if record == chosen || (with_copy && other == contents) {
            match random.percent(25) {
                true => simulator.make_unreadable(*record),
                false => simulator.flip_bit(*record, random.index(RECORD_BYTES * 8)),
            }
        }
    }
}

/// The losses that the harm done so far accounts for.
pub struct Excuses {
    simulator: Rc<Simulator>,
    unmarked_losses: usize,
    was_severe: bool,
    /// How many of the harms were done to volumes that have since been salvaged.
    salvaged_harms: usize,
    /// What the console said of damage in earlier lives.
    old_reports: Vec<String>,
}

fn reports_damage(line: &str, queue: &str) -> bool {
    line.contains(&format!("of queue {queue}) is damaged"))
}

impl Excuses {
    pub fn new(simulator: Rc<Simulator>) -> Self {
        let (unmarked_losses, was_severe, salvaged_harms, old_reports) = Default::default();
        Self { simulator, unmarked_losses, was_severe, salvaged_harms, old_reports }
    }

    /// Before a restart clears the console.
    pub fn keep_reports(&mut self) {
        let console = self.simulator.console();
        self.old_reports.extend(console.iter().filter(|it| it.contains("is damaged")).cloned());
    }

    pub fn has_old_report(&self, queue: &str) -> bool {
        self.old_reports.iter().any(|line| reports_damage(line, queue))
    }

    pub fn is_harmed(&self) -> bool {
        !self.simulator.harms().is_empty()
    }

    /// Whether a record that is kept twice has ever had no good copy. That may cost whole queues.
    pub fn is_severe(&mut self) -> bool {
        let (harms, medium) =
            (&self.simulator.harms()[self.salvaged_harms..], self.simulator.medium());
        let lasting = || harms.iter().filter(|harm| !harm.overwritten);
        let is_bad = |record: &u64| {
            lasting().any(|harm| harm.record == *record)
                || medium.get(*record).is_none_or(|it| layout::check_whole(it).is_err())
        };
        let has_twin = |harm: &Harm| {
            ![RecordId::PAGE, RecordId::LOG].contains(&kind(&harm.rightful))
                && harms.iter().any(|it| it.record != harm.record && it.rightful == harm.rightful)
        };
        self.was_severe |= harms.iter().any(has_twin)
            || (self.is_harmed()
                && [CTKA_RECORDS, ROOT_RECORDS].iter().any(|it| it.iter().all(is_bad)));
        self.was_severe
    }

    /// Whether a harmed log block has no later one to show that it was flushed. Such damage
    /// cannot be told from a tear, and silently undoes the work in it.
    pub fn hides_in_log_tail(&self) -> bool {
        let (harms, medium) =
            (&self.simulator.harms()[self.salvaged_harms..], self.simulator.medium());
        let lasting = || harms.iter().filter(|harm| !harm.overwritten);
        let is_vouched_for = |block: &LogBlock| {
            medium.records().any(|(record, contents)| {
                let later: &LogBlock = layout::view(contents);
                kind(contents) == RecordId::LOG
                    && later.ipl_nonce == block.ipl_nonce
                    && later.durable_position() > block.follows.position.get()
                    && layout::check_whole(contents).is_ok()
                    && lasting().all(|harm| harm.record != record)
            })
        };
        let mut blocks = lasting().filter(|harm| kind(&harm.rightful) == RecordId::LOG);
        blocks.any(|harm| !is_vouched_for(layout::view(&harm.rightful)))
    }

    /// The volume has been salvaged. Returns whether the record of a removal or of a definition
    /// may have been lost with it.
    pub fn forget_volume(&mut self) -> bool {
        let (is_severe, harms) = (self.is_severe(), self.simulator.harms());
        let in_log =
            harms[self.salvaged_harms..].iter().any(|it| kind(&it.rightful) == RecordId::LOG);
        (self.was_severe, self.salvaged_harms) = (false, harms.len());
        is_severe || in_log
    }

    /// Whether an IPL that stops for this cause is right to.
    pub fn cover_stop(&mut self, cause: &str) -> bool {
        let names = |harm: &Harm| cause.contains(&format!("record {} (log", harm.record));
        let names_log_harm = self.simulator.harms().iter().any(names);
        let is_clear = cause.contains("salvage") || cause.starts_with("the volume cannot be read");
        is_clear && (names_log_harm || self.is_severe())
    }

    /// Whether a message may be missing. If so, the operator must have been told.
    pub fn cover(&mut self, body: Body, queue: &str) -> bool {
        let is_severe = self.is_severe();
        let harms = self.simulator.harms();
        let holds_messages = |(index, harm): &(usize, &Harm)| match kind(&harm.rightful) {
            RecordId::LOG => *index < self.salvaged_harms,
            other => other == RecordId::PAGE,
        };
        let pages = || harms.iter().enumerate().filter(holds_messages).map(|(_, harm)| harm);
        let marker = body.marker();
        let is_marked = pages().any(|page| page.rightful.array_windows().any(|it| *it == marker));
        let is_unmarkable = body.length < marker.len() && pages().next().is_some();
        if !(is_severe || is_marked || is_unmarkable) {
            self.unmarked_losses += 1;
            if self.unmarked_losses > pages().count() * UNMARKED_PER_PAGE_MAX {
                return false;
            }
        }
        let reported = self.simulator.console().iter().any(|line| reports_damage(line, queue));
        assert!(
            reported || is_severe || self.salvaged_harms > 0,
            "report: {body:?} of {queue} is lost without a word"
        );
        true
    }
}
