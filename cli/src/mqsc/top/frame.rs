//! One report of `top`, as lines.

use std::cmp::Reverse;
use std::time::Duration;

use highbar_kernel::admin::{self, Datum, Object};
use highbar_kernel::layout::RECORD_BYTES;
use indicatif::{BinaryBytes, HumanDuration};

use crate::mqsc::display::{aligned, shown};

const BAR_COLUMNS: u64 = 12;
/// A narrow terminal leaves out the last of them.
const HEADINGS: [&str; 9] =
    ["QUEUE", "DEPTH", "PUT/S", "GOT/S", "OUTLOOK", "WHERE", "SIZE", "INPUT", "OUTPUT"];
const TEXT_COLUMNS: [usize; 3] = [0, 4, 5];
const KEYS: &str = "# resident  = checkpointed  . swept    sort: d p g n    quit: q";

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
pub enum Order {
    Depth,
    Puts,
    Gets,
    Name,
}

impl Order {
    pub fn of_key(key: u8) -> Option<Self> {
        let keys =
            [(b'd', Self::Depth), (b'p', Self::Puts), (b'g', Self::Gets), (b'n', Self::Name)];
        keys.into_iter().find(|(its_key, _)| *its_key == key).map(|(_, order)| order)
    }

    fn weight(self, queue: &Object) -> Option<u64> {
        match self {
            Self::Depth => number(queue, "CURDEPTH"),
            Self::Puts => number(queue, "PUTRATE"),
            Self::Gets => number(queue, "GETRATE"),
            Self::Name => None,
        }
    }
}

pub struct Figures {
    /// QMSTATUS and USAGE.
    pub qmgr: Object,
    /// In order of name.
    pub queues: Vec<Object>,
}

pub struct Terminal<'a> {
    pub columns: usize,
    pub rows: usize,
    pub trouble: &'a Option<String>,
}

impl Figures {
    pub fn lines(&self, order: Order, terminal: Option<Terminal<'_>>) -> Vec<String> {
        let mut queues: Vec<_> = self.queues.iter().collect();
        queues.sort_by_cached_key(|queue| Reverse(order.weight(queue)));
        let mut lines = summary(&self.qmgr);
        let Some(Terminal { columns, rows, trouble }) = terminal else {
            lines.push(String::new());
            lines.extend(table(&queues, usize::MAX));
            return lines;
        };
        lines.push(admin::printable(trouble.as_deref().unwrap_or(KEYS)));
        queues.truncate(rows.saturating_sub(lines.len() + 1));
        let mut table = table(&queues, columns);
        table[0] = format!("\x1b[7m{:columns$}\x1b[m", table[0]);
        lines.extend(table);
        lines.truncate(rows);
        lines
    }
}

fn number(object: &Object, keyword: &str) -> Option<u64> {
    match object.get(keyword)? {
        Datum::Number(number) => (*number).try_into().ok(),
        _ => None,
    }
}

#[rustfmt::skip]
fn summary(qmgr: &Object) -> Vec<String> {
    let it = |keyword| shown(qmgr, keyword);
    let size = |keyword| BinaryBytes(number(qmgr, keyword).unwrap_or(0).saturating_mul(RECORD_BYTES as u64));
    let mut state = format!("{}  {}  volume {}  {} connections", it("QMNAME"), it("STATUS"), it("VOLUME"), it("CONNS"));
    for (kind, role, status) in [("HA", "HAROLE", "HASTATUS"), ("DR", "DRROLE", "DRSTATUS")] {
        if !matches!(it(role).as_str(), "" | "None") {
            state += &format!("  {kind} {}, {}", it(role), it(status));
        }
    }
    vec![
        state,
        format!("Messages {}  put {}/s  got {}/s  {}", it("CURDEPTH"), it("PUTRATE"), it("GETRATE"), outlook(qmgr)),
        format!("MQM {} of {}, swept from {}% to {}%", size("MQMINUSE"), size("MQMTOTAL"), it("MQMSWPL"), it("MQMSWPT")),
        format!("Pool {} of {}  log {} of {}", size("POOLUSED"), size("POOLMAX"), size("LOGUSED"), size("LOGTOTAL")),
        format!("Checkpoints {}, the last {} ms, the longest {} ms", it("CHKPTS"), it("CHKPTLST"), it("CHKPTHI")),
    ]
}

fn outlook(subject: &Object) -> String {
    let time = |keyword| number(subject, keyword).map(|it| HumanDuration(Duration::from_secs(it)));
    match (time("FULLIN"), time("EMPTYIN")) {
        (Some(time), _) => format!("full in {time:#}"),
        (_, Some(time)) => format!("drained in {time:#}"),
        _ => "-".into(),
    }
}

fn bar(queue: &Object) -> String {
    let counts = ["RESMSGS", "CHKMSGS", "SWPMSGS"].map(|it| number(queue, it).unwrap_or(0));
    let depth = counts.iter().map(|count| u128::from(*count)).sum::<u128>().max(1);
    let (mut bar, mut counted) = (String::new(), 0);
    for (count, sign) in counts.into_iter().zip(["#", "=", "."]) {
        counted += u128::from(count);
        let end = (counted * u128::from(BAR_COLUMNS) + depth / 2) / depth;
        bar += &sign.repeat(end as usize - bar.len());
    }
    format!("[{bar:width$}]", width = BAR_COLUMNS as usize)
}

fn table(queues: &[&Object], columns_max: usize) -> Vec<String> {
    let cells = |queue: &&Object| {
        let it = |keyword| shown(queue, keyword);
        let size = BinaryBytes(number(queue, "CURBYTES").unwrap_or(0)).to_string();
        let [name, depth, puts, gets] = ["QUEUE", "CURDEPTH", "PUTRATE", "GETRATE"].map(it);
        [name, depth, puts, gets, outlook(queue), bar(queue), size, it("IPPROCS"), it("OPPROCS")]
    };
    aligned(HEADINGS, queues.iter().map(cells), &TEXT_COLUMNS, columns_max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_of_any_length_stays_text() {
        let name = Datum::Text("\x1b".repeat(70_000));
        let lines = table(&[&Object(vec![("QUEUE".into(), name)])], usize::MAX);
        assert!(lines[1].starts_with(&"\u{FFFD}".repeat(70_000)));
    }
}
