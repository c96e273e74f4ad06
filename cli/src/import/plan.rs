//! The settings and definitions that an import makes, and their files.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use highbar_kernel::ctka::{self, Ctka, Size};
use highbar_kernel::layout::keypoint::QMNAME_BYTES;
use highbar_kernel::services::dynamic::DEFAULT_MODEL;

use super::grants::Grants;
use super::names::{self, MODEL_PREFIX, Names};
use super::node::{Node, Outcome};
use super::report::{Notes, printable};

const K: u64 = 1 << 10;
const M: u64 = 1 << 20;
/// Another broker's journal grows as it must. Our log is fixed, and a message may take a quarter
/// of it, so it is never made smaller than AUTO would be.
const LOG_BYTES: RangeInclusive<u64> = 512 * M..=*ctka::LOG_BYTES.end();
const VOLUME_BYTES_LEAST: u64 = 128 * M;
const BATCH_BYTES: RangeInclusive<u64> = 4 * K..=4 * M;
const IO_DEPTH: RangeInclusive<u64> = 1..=4096;
const INTERVAL_MS: RangeInclusive<u64> = 100..=3_600_000;
const CONNECTIONS: RangeInclusive<u64> = 1..=4096;
const ATTRIBUTE_MAX: u64 = 999_999_999;
/// Neither broker limits the length of a message by default.
const MESSAGE_BYTES_MAX: u64 = highbar_client::amqp::mq::DATA_BYTES_MAX as u64;
const DESCR_BYTES: usize = 64;
const OBJECTS_MAX: usize = *ctka::MAXQ.end() as usize;
/// The queue manager's own, and some to come.
const SPARE_OBJECTS: usize = 32;
const CLAMPED: &str = ", the nearest that will do";

/// The default is what a queue has when nothing is said.
#[derive(Clone, Default)]
pub struct Attributes {
    pub depth_max: Option<u64>,
    pub memory_kb: u64,
    pub full_policy: Option<&'static str>,
    pub backout_threshold: u64,
    pub backout_queue: String,
    pub pause: Option<Pause>,
    pub expiry_queue: String,
    pub life_tenths_max: Option<u64>,
    pub is_fifo: bool,
    pub is_exclusive: bool,
    pub has_single_consumer: bool,
    pub ignores_groups: bool,
    pub refuses_puts: bool,
}

/// Before a message that was backed out comes again.
#[derive(Clone, Copy)]
pub struct Pause {
    first_ms: u64,
    growth_percent: u64,
    /// 0 for ten times the first.
    longest_ms: u64,
}

impl Pause {
    const NONE: Self = Self { first_ms: 0, growth_percent: 200, longest_ms: 0 };

    pub fn new(first_ms: u64, growth: f64, longest_ms: u64) -> Self {
        let [first_ms, longest_ms] = [first_ms, longest_ms].map(|ms| ms.min(ATTRIBUTE_MAX));
        let growth_percent = ((growth * 100.0).round() as u64).clamp(100, 100_000);
        Self { first_ms, growth_percent, longest_ms }
    }

    pub fn keywords(self) -> String {
        let Self { first_ms, growth_percent, longest_ms } = self;
        format!("BODELAY({first_ms}) BOMULT({growth_percent}) BOMAXDLY({longest_ms})")
    }
}

#[derive(Default)]
pub struct Plan {
    pub names: Names,
    pub grants: Grants,
    pub notes: Notes,
    /// For queues that an operator defines later.
    pub defaults: Attributes,
    pub dead_letter_queue: Option<String>,
    settings: BTreeMap<&'static str, String>,
    log_bytes: Option<u64>,
    connections_max: Option<u64>,
    queues: BTreeMap<String, Attributes>,
    aliases: BTreeMap<String, String>,
    /// By generic name. `None` where the other broker would make no queue.
    on_demand: BTreeMap<String, Option<Attributes>>,
}

impl Attributes {
    pub fn limit_memory(&mut self, node: &Node) -> Result<()> {
        match node.bytes()? {
            None => node.usual(),
            Some(bytes) => {
                self.memory_kb = bytes.div_ceil(K).clamp(1, ATTRIBUTE_MAX);
                node.mapped(format!("MAXMEM({}), in KB", self.memory_kb));
            }
        }
        Ok(())
    }

    pub fn choose_active_consumers(&mut self, node: &Node) -> Result<()> {
        self.has_single_consumer = node.flag()?;
        node.mapped(if self.has_single_consumer { "ACTCONS(SINGLE)" } else { "ACTCONS(ALL)" });
        Ok(())
    }

    pub fn limit_depth(&mut self, node: &Node, count: u64) {
        let count = count.min(ATTRIBUTE_MAX);
        self.depth_max = Some(count);
        node.mapped(format!("MAXDEPTH({count}); a put beyond it is rejected"));
    }

    pub fn limit_life(&mut self, node: &Node, time_ms: u64) {
        let tenths = time_ms.div_ceil(100).clamp(1, ATTRIBUTE_MAX);
        self.life_tenths_max = Some(tenths);
        node.mapped(format!("CAPEXPRY({tenths}), in tenths of a second"));
    }

    fn keywords(&self) -> [String; 13] {
        let choose =
            |condition: bool, yes: &str, no: &str| String::from(if condition { yes } else { no });
        [
            format!("MAXDEPTH({})", self.depth_max.unwrap_or(ATTRIBUTE_MAX)),
            format!("MAXMEM({})", self.memory_kb),
            format!("FULLPOL({})", self.full_policy.unwrap_or("QMGR")),
            format!("BOTHRESH({})", self.backout_threshold.min(ATTRIBUTE_MAX)),
            format!("BOQNAME('{}')", self.backout_queue),
            self.pause.unwrap_or(Pause::NONE).keywords(),
            format!("EXPIRYQ('{}')", self.expiry_queue),
            self.life_tenths_max.map_or("CAPEXPRY(NOLIMIT)".into(), |it| format!("CAPEXPRY({it})")),
            choose(self.is_fifo, "MSGDLVSQ(FIFO)", "MSGDLVSQ(PRIORITY)"),
            choose(self.is_exclusive, "NOSHARE", "SHARE"),
            choose(self.has_single_consumer, "ACTCONS(SINGLE)", "ACTCONS(ALL)"),
            choose(self.ignores_groups, "MSGGROUP(DISABLED)", "MSGGROUP(ENABLED)"),
            choose(self.refuses_puts, "PUT(DISABLED)", "PUT(ENABLED)"),
        ]
    }

    /// Each keyword that differs from `base`'s, after a space.
    fn beyond(&self, base: &Self) -> String {
        let pairs = self.keywords().into_iter().zip(base.keywords());
        pairs.filter(|(own, base)| own != base).map(|(own, _)| format!(" {own}")).collect()
    }
}

impl Plan {
    /// `remark` follows the setting in the report.
    pub fn set(&mut self, node: &Node, key: &'static str, value: &str, remark: &str) {
        node.mapped(format!("{key}={value}{remark}"));
        self.settings.insert(key, value.into());
    }

    pub fn set_within(
        &mut self,
        node: &Node,
        key: &'static str,
        (number, unit): (u64, &str),
        range: RangeInclusive<u64>,
        remark: &str,
    ) {
        let fitted = number.clamp(*range.start(), *range.end());
        let clamped = if fitted == number { "" } else { CLAMPED };
        self.set(node, key, &format!("{fitted}{unit}"), &format!("{clamped}{remark}"));
    }

    /// Rounded up to whole records. Returns what was set.
    pub fn set_size(
        &mut self,
        node: &Node,
        key: &'static str,
        bytes: u64,
        range: RangeInclusive<u64>,
        remark: &str,
    ) -> u64 {
        let fitted = bytes.clamp(*range.start(), *range.end()).next_multiple_of(4 * K);
        let clamped = if range.contains(&bytes) { "" } else { CLAMPED };
        self.set(node, key, &Size(fitted).to_string(), &format!("{clamped}{remark}"));
        fitted
    }

    pub fn set_name(&mut self, node: Option<&Node>) -> Result<()> {
        let Some(node) = node else { return Ok(()) };
        match names::allowed(node.text()?, ctka::is_name, QMNAME_BYTES) {
            name if name.is_empty() => node.usual(),
            name if name == node.value => self.set(node, "QMNAME", &name, ""),
            name => self.set(node, "QMNAME", &name, CLAMPED),
        }
        Ok(())
    }

    pub fn set_log(&mut self, node: &Node, bytes: u64) {
        if bytes <= *LOG_BYTES.start() {
            return self.set(node, "LOG", "AUTO", "; a smaller log would refuse long messages");
        }
        self.log_bytes = Some(self.set_size(node, "LOG", bytes, LOG_BYTES, ""));
    }

    /// After [`Self::set_log`], since it must hold the log.
    pub fn set_volume(&mut self, node: &Node, bytes: u64) {
        let least = self.log_bytes.map_or(VOLUME_BYTES_LEAST, |bytes| 4 * bytes);
        self.set_size(node, "VOLUME", bytes, least..=*ctka::VOLUME_BYTES.end(), "");
    }

    pub fn set_batch(&mut self, node: Option<&Node>) -> Result<()> {
        let Some(node) = node else { return Ok(()) };
        let bytes = node.bytes()?.ok_or_else(|| node.expected("a size"))?;
        self.set_size(node, "BATCHSIZE", bytes, BATCH_BYTES, "; AUTO is usually faster");
        Ok(())
    }

    pub fn set_io_depth(&mut self, node: Option<&Node>) -> Result<()> {
        let Some(node) = node else { return Ok(()) };
        match node.number()? {
            Some(count @ 2..) => self.set_within(node, "IODEPTH", (count, ""), IO_DEPTH, ""),
            _ => node.not_needed("Only Java's NIO needs writes to go one at a time"),
        }
        Ok(())
    }

    pub fn set_interval(&mut self, node: Option<&Node>, key: &'static str) -> Result<()> {
        let Some(node) = node else { return Ok(()) };
        // Both brokers take 0 for never.
        let time_ms = node.number()?.filter(|time_ms| *time_ms > 0).unwrap_or(u64::MAX);
        self.set_within(node, key, (time_ms, "ms"), INTERVAL_MS, "");
        Ok(())
    }

    pub fn set_sync(&mut self, node: &Node, key: &'static str, is_on: bool) {
        match is_on {
            true => self.set(node, key, "YES", ""),
            false => self.set(node, key, "NO", "; A POWER CUT CAN LOSE CONFIRMED MESSAGES"),
        }
    }

    pub fn limit_connections(&mut self, node: &Node, count: u64) {
        let fitted = count.clamp(*CONNECTIONS.start(), *CONNECTIONS.end());
        node.mapped(format!("MAXCHL({fitted}){}", if fitted == count { "" } else { CLAMPED }));
        self.connections_max = Some(fitted);
    }

    /// Returns its name here.
    pub fn define(&mut self, source: &str, attributes: Attributes) -> String {
        let name = self.names.of(source);
        self.queues.insert(name.clone(), attributes);
        name
    }

    /// A queue that only takes dead letters, unless it is defined in its own right.
    pub fn ensure_queue(&mut self, source: &str) -> String {
        let name = self.names.of(source);
        if let Some(target) = self.aliases.get(&name) {
            return target.clone();
        }
        self.queues.entry(name.clone()).or_default();
        name
    }

    /// Returns the names of both.
    pub fn define_alias(&mut self, source: &str, target: &str) -> (String, String) {
        let (name, target) = (self.names.of(source), self.names.of(target));
        self.aliases.insert(name.clone(), target.clone());
        (name, target)
    }

    /// The first to be given for a pattern stays.
    pub fn make_on_demand(&mut self, generic_name: &str, attributes: Option<Attributes>) {
        self.on_demand.entry(generic_name.into()).or_insert(attributes);
    }

    /// What Artemis and ActiveMQ have in common. Last, as it depends on the settings.
    pub fn note_common_defaults(&mut self) -> Result<()> {
        let ctka = checked(&self.ctka()?)?;
        // A page has a header, so a little less than a quarter.
        let fitting_bytes = ctka.mqm_bytes.min(ctka.log_bytes()) / 4 / 100 * 98;
        let limit = match fitting_bytes < MESSAGE_BYTES_MAX {
            true => format!("about {}K, a quarter of MQM or of the log", fitting_bytes / K),
            false => Size(MESSAGE_BYTES_MAX).to_string(),
        };
        let longest = format!("A message may be at most {limit}");
        self.notes.by_default("message length=any", Outcome::Unsupported.with(longest));
        let kept = "They outlive a clean stop, unless their queue has NPMCLASS(NORMAL)";
        self.notes
            .by_default("nonpersistent messages=lost at a stop", Outcome::Unsupported.with(kept));
        Ok(())
    }

    pub fn ctka(&self) -> Result<String> {
        let mut text = String::from("# Made by highbar import\n");
        for (key, value) in &self.settings {
            text += &format!("{key} = {value}\n");
        }
        // The last eighth of the objects is not for dynamic queues.
        let objects = self.queues.len() + self.aliases.len() + self.on_demand.len();
        let objects = (objects + SPARE_OBJECTS) * 8 / 7;
        if objects > checked(&text)?.objects_max as usize {
            ensure!(objects <= OBJECTS_MAX, "there are too many queues for one queue manager");
            text += &format!("MAXQ = {}\n", (2 * objects).min(OBJECTS_MAX));
            checked(&text)?;
        }
        Ok(text)
    }

    pub fn mqsc(&self) -> String {
        let defaults = self.defaults.beyond(&Attributes::default());
        let length = format!("MAXMSGL({MESSAGE_BYTES_MAX})");
        let mut lines = vec![
            "* Made by highbar import".to_owned(),
            format!("ALTER QMGR {length}"),
            format!("ALTER QLOCAL(SYSTEM.DEFAULT.LOCAL.QUEUE) {length}{defaults}"),
            format!("ALTER QMODEL({DEFAULT_MODEL}) {length}"),
        ];
        let descriptions: BTreeMap<_, _> =
            self.names.changes().map(|(old, new)| (new, description(old))).collect();
        let described = |name: &String| descriptions.get(name).map_or("", String::as_str);
        for (name, mut attributes) in self.queues.clone() {
            if attributes.backout_queue == name {
                (attributes.backout_threshold, attributes.backout_queue) = (0, String::new());
            }
            let (attributes, description) = (attributes.beyond(&self.defaults), described(&name));
            lines.push(format!("DEFINE QLOCAL('{name}'){attributes}{description} REPLACE"));
        }
        for (name, target) in &self.aliases {
            let description = described(name);
            lines.push(format!("DEFINE QALIAS('{name}') TARGET('{target}'){description} REPLACE"));
        }
        let dead_letter_queue = self.dead_letter_queue.as_ref();
        lines.extend(dead_letter_queue.map(|name| format!("ALTER QMGR DEADQ('{name}')")));
        lines.extend(self.connections_max.map(|count| format!("ALTER QMGR MAXCHL({count})")));
        lines.extend(self.models());
        lines.extend(self.grants.commands());
        lines.join("\n") + "\n"
    }

    fn models(&self) -> Vec<String> {
        let makes_any = self.on_demand.values().any(Option::is_some);
        let model = |(number, (pattern, attributes)): (u32, (&String, &Option<Attributes>))| {
            let attributes = match attributes {
                Some(attributes) => attributes.beyond(&Attributes::default()),
                None => " PUT(DISABLED) GET(DISABLED)".into(),
            };
            let name = format!("{MODEL_PREFIX}{number}");
            format!("DEFINE QMODEL({name}) ONDEMAND('{pattern}'){attributes} REPLACE")
        };
        (1..).zip(&self.on_demand).filter(|_| makes_any).map(model).collect()
    }
}

fn checked(settings: &str) -> Result<Ctka> {
    let ctka = ctka::parse_file(settings.as_bytes()).and_then(|settings| Ctka::new(&settings));
    ctka.context("these settings would not start a queue manager")
}

fn description(old_name: &str) -> String {
    let text = printable(&format!("Was {old_name}"));
    format!(" DESCR('{}')", text[..text.floor_char_boundary(DESCR_BYTES)].replace('\'', "''"))
}
