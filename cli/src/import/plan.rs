//! The settings and definitions that an import makes, and their files.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use anyhow::Context;
use highbar_kernel::ctka::{self, Ctka, Size};
use highbar_kernel::security::rules::ADMINISTRATORS;

use super::names::{self, Names};
use super::node::Node;
use super::report::printable;

const K: u64 = 1 << 10;
const M: u64 = 1 << 20;
const G: u64 = 1 << 30;
pub const MQM_BYTES: RangeInclusive<u64> = 2 * M..=9 * K * G;
/// A smaller log is possible, but would refuse the 4 MB messages that MQ programs expect to put.
const LOG_BYTES: RangeInclusive<u64> = 32 * M..=64 * G;
const VOLUME_BYTES_MAX: u64 = 10 * K * G;
const BATCH_BYTES: RangeInclusive<u64> = 4 * K..=4 * M;
const IO_DEPTH: RangeInclusive<u64> = 1..=4096;
const INTERVAL_MS: RangeInclusive<u64> = 100..=3_600_000;
const CONNECTIONS: RangeInclusive<u64> = 1..=4096;
const ATTRIBUTE_MAX: u64 = 999_999_999;
/// Neither broker limits the length of a message by default.
const MAXMSGL: &str = "MAXMSGL(104857600)";
const DESCR_BYTES: usize = 64;
const GROUP_BYTES: usize = 64;
const OBJECTS_MAX: usize = 16_128;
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
    pub is_fifo: bool,
    pub is_exclusive: bool,
    pub refuses_puts: bool,
}

#[derive(Default)]
pub struct Plan {
    pub names: Names,
    /// For queues that are defined later, as the other broker would have made them on demand.
    pub defaults: Attributes,
    pub dead_letter_queue: Option<String>,
    settings: BTreeMap<&'static str, String>,
    log_bytes: Option<u64>,
    connections_max: Option<u64>,
    queues: BTreeMap<String, Attributes>,
    aliases: BTreeMap<String, String>,
    /// By object and group.
    grants: BTreeMap<(String, String), BTreeSet<&'static str>>,
}

impl Attributes {
    pub fn limit_memory(&mut self, node: &Node) -> anyhow::Result<()> {
        match node.bytes()? {
            None => node.usual(),
            Some(bytes) => {
                self.memory_kb = bytes.div_ceil(K).clamp(1, ATTRIBUTE_MAX);
                node.mapped(format!("MAXMEM({}), in KB", self.memory_kb));
            }
        }
        Ok(())
    }

    pub fn limit_depth(&mut self, node: &Node, count: u64) {
        let count = count.min(ATTRIBUTE_MAX);
        self.depth_max = Some(count);
        node.mapped(format!("MAXDEPTH({count}); a put beyond it is rejected"));
    }

    fn keywords(&self) -> [String; 8] {
        let choose =
            |condition: bool, yes: &str, no: &str| String::from(if condition { yes } else { no });
        [
            format!("MAXDEPTH({})", self.depth_max.unwrap_or(ATTRIBUTE_MAX)),
            format!("MAXMEM({})", self.memory_kb),
            format!("FULLPOL({})", self.full_policy.unwrap_or("QMGR")),
            format!("BOTHRESH({})", self.backout_threshold.min(ATTRIBUTE_MAX)),
            format!("BOQNAME('{}')", self.backout_queue),
            choose(self.is_fifo, "MSGDLVSQ(FIFO)", "MSGDLVSQ(PRIORITY)"),
            choose(self.is_exclusive, "NOSHARE", "SHARE"),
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

    pub fn set_name(&mut self, node: &Node) -> anyhow::Result<()> {
        match names::allowed(node.text()?) {
            name if name.is_empty() => node.usual(),
            name if name == node.value => self.set(node, "QMNAME", &name, ""),
            name => self.set(node, "QMNAME", &name, CLAMPED),
        }
        Ok(())
    }

    pub fn set_log(&mut self, node: &Node, bytes: u64) {
        let remark = "; the log is a ring, and a message may take a quarter of it";
        self.log_bytes = Some(self.set_size(node, "LOG", bytes, LOG_BYTES, remark));
    }

    /// After [`Self::set_log`], since it must hold the log.
    pub fn set_volume(&mut self, node: &Node, bytes: u64) {
        let least = 4 * self.log_bytes.unwrap_or(*LOG_BYTES.start());
        self.set_size(node, "VOLUME", bytes, least..=VOLUME_BYTES_MAX, "");
    }

    pub fn set_batch(&mut self, node: &Node) -> anyhow::Result<()> {
        let bytes = node.bytes()?.ok_or_else(|| node.expected("a size"))?;
        self.set_size(node, "BATCHSIZE", bytes, BATCH_BYTES, "; AUTO is usually faster");
        Ok(())
    }

    pub fn set_io_depth(&mut self, node: &Node) -> anyhow::Result<()> {
        match node.number()? {
            Some(count @ 2..) => self.set_within(node, "IODEPTH", (count, ""), IO_DEPTH, ""),
            _ => node.not_needed("Only Java's NIO needs writes to go one at a time"),
        }
        Ok(())
    }

    pub fn set_interval(&mut self, node: &Node, key: &'static str) -> anyhow::Result<()> {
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

    /// `roles` lists groups, with commas between them.
    pub fn grant(
        &mut self,
        roles: &Node,
        sources: &[&str],
        authorities: &[&'static str],
    ) -> anyhow::Result<()> {
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || "._-@/%".contains(it);
        for group in roles.text()?.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            if group.len() > GROUP_BYTES || !group.chars().all(is_allowed) {
                roles.unsupported(format!("{group:?} cannot be a group's name, and is left out"));
                continue;
            }
            if group == ADMINISTRATORS {
                roles.unsupported(format!("The group {group} may do anything, so it is left out"));
                continue;
            }
            for source in sources {
                let granted = self.grants.entry((self.names.of(source), group.into()));
                granted.or_default().extend(authorities);
            }
        }
        let list = authorities.join(",");
        roles.mapped(format!("AUTHADD({list}) for each role as a group; DEFINE USER its members"));
        Ok(())
    }

    pub fn ctka(&self) -> anyhow::Result<String> {
        let mut text = String::from("# Made by highbar import\n");
        for (key, value) in &self.settings {
            text += &format!("{key} = {value}\n");
        }
        let check = |text: &str| Ctka::new(&ctka::parse_file(text.as_bytes())?);
        let impossible = "these settings would not start a queue manager";
        // The last eighth of the objects is not for dynamic queues.
        let objects = (self.queues.len() + self.aliases.len() + SPARE_OBJECTS) * 8 / 7;
        if objects > check(&text).context(impossible)?.objects_max as usize {
            anyhow::ensure!(
                objects <= OBJECTS_MAX,
                "there are too many queues for one queue manager"
            );
            text += &format!("MAXQ = {}\n", (2 * objects).min(OBJECTS_MAX));
            check(&text).context(impossible)?;
        }
        Ok(text)
    }

    pub fn mqsc(&self) -> String {
        let defaults = self.defaults.beyond(&Attributes::default());
        let mut lines = vec![
            "* Made by highbar import".to_owned(),
            format!("ALTER QMGR {MAXMSGL}"),
            format!("ALTER QLOCAL(SYSTEM.DEFAULT.LOCAL.QUEUE) {MAXMSGL}{defaults}"),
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
            lines.push(format!(
                "DEFINE QALIAS('{name}') TARGET('{target}'){} REPLACE",
                described(name)
            ));
        }
        lines.extend(
            self.dead_letter_queue.iter().map(|name| format!("ALTER QMGR DEADQ('{name}')")),
        );
        lines.extend(self.connections_max.map(|count| format!("ALTER QMGR MAXCHL({count})")));
        for group in BTreeSet::from_iter(self.grants.keys().map(|(_, group)| group)) {
            lines.push(format!("SET AUTHREC OBJTYPE(QMGR) GROUP('{group}') AUTHADD(CONNECT)"));
        }
        for ((name, group), authorities) in &self.grants {
            let list = Vec::from_iter(authorities.iter().copied()).join(",");
            lines.push(format!(
                "SET AUTHREC PROFILE('{name}') OBJTYPE(QUEUE) GROUP('{group}') AUTHADD({list})"
            ));
        }
        lines.join("\n") + "\n"
    }
}

fn description(old_name: &str) -> String {
    let text = printable(&format!("Was {old_name}"));
    format!(" DESCR('{}')", text[..text.floor_char_boundary(DESCR_BYTES)].replace('\'', "''"))
}
