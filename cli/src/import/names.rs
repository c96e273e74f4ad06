//! Gives each of the other broker's names one that Highbar allows, and no two the same.

use std::collections::{BTreeMap, BTreeSet};

use highbar_kernel::layout::definition::{NAME_BYTES_MAX, is_name};

use super::node::Node;

pub const MODEL_PREFIX: &str = "SYSTEM.IMPORT.MODEL.";
/// The queue manager's own queues have these.
const RESERVED: [&str; 4] = [MODEL_PREFIX, "SYSTEM.DEFAULT.", "SYSTEM.PRIVATE.", "SYSTEM.ADMIN."];

#[derive(Default)]
pub struct Names {
    given: BTreeMap<String, String>,
    taken: BTreeSet<String>,
    /// The last number that was added to each name that was taken.
    numbers: BTreeMap<String, usize>,
}

impl Names {
    /// Lets each name that needs no change stay as it is, whatever others are changed to.
    pub fn reserve<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) {
        names.into_iter().filter(|name| is_name(name)).for_each(|name| _ = self.of(name));
    }

    pub fn of(&mut self, source: &str) -> String {
        if let Some(name) = self.given.get(source) {
            return name.clone();
        }
        let is_reserved = RESERVED.iter().any(|prefix| source.starts_with(prefix));
        let prefix = if is_reserved { "_" } else { "" };
        let stem = allowed(&format!("{prefix}{source}"), is_name, NAME_BYTES_MAX);
        let mut name = stem.clone();
        while !self.taken.insert(name.clone()) {
            let number = self.numbers.entry(stem.clone()).or_insert(1);
            *number += 1;
            let suffix = format!("_{number}");
            name = format!("{}{suffix}", &stem[..stem.len().min(NAME_BYTES_MAX - suffix.len())]);
        }
        self.given.insert(source.into(), name.clone());
        name
    }

    pub fn changes(&self) -> impl Iterator<Item = (&String, &String)> {
        self.given.iter().filter(|(old, new)| old != new)
    }
}

/// A prefix or a suffix, which makes the name of a queue's own dead-letter queue from the queue's.
pub fn dead_letter_affix<'a>(node: Option<&'a Node>, default: &'a str) -> anyhow::Result<&'a str> {
    node.inspect(|node| node.mapped("Part of each BOQNAME")).map_or(Ok(default), Node::text)
}

/// Cut to length, with `_` for each character that `is_name` does not allow.
pub fn allowed(name: &str, is_name: fn(&str) -> bool, bytes_max: usize) -> String {
    let keep = |it: char| if is_name(it.encode_utf8(&mut [0; 4])) { it } else { '_' };
    name.chars().map(keep).take(bytes_max).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_names_are_allowed_and_distinct() {
        let mut names = Names::default();
        names.reserve(["a+b", "a_b"]);
        let long = "x".repeat(255);
        let (longer, longest) = (format!("{long}1"), format!("{long}2"));
        let sources = ["a+b", "a_b", "a b", "é'", "SYSTEM.PRIVATE.X", &longer, &longest, "a-b:c"];
        let cut = format!("{}_2", &long[2..]);
        let expected = ["a_b_2", "a_b", "a_b_3", "__", "_SYSTEM.PRIVATE.X", &long, &cut, "a-b:c"];
        assert_eq!(sources.map(|source| names.of(source)), expected);
    }
}
