//! The elements that apply to addresses by a `match`.

use std::cmp::Reverse;

use crate::import::node::Node;
use crate::import::wildcard::{NO_QUEUE_MATCHES, Pattern, Syntax};

const MANAGEMENT: &str = "activemq.management";

/// From the most specific to the least.
pub struct Matches<'a>(Vec<(Pattern, &'a Node)>);

impl<'a> Matches<'a> {
    /// Reads the elements at `path`, and judges those that match none of `addresses`.
    pub fn read(core: &'a Node, path: &str, addresses: &[&str]) -> anyhow::Result<Self> {
        let (syntax, mut entries) = (syntax(core)?, Vec::new());
        let markers = core.at("literal-match-markers").map_or(Ok(""), Node::text)?;
        for node in core.all_at(path) {
            let text = node.required("match")?;
            let pattern = match between(markers, text) {
                Some(name) => syntax.literal(name),
                None => syntax.pattern(text),
            };
            if pattern.matches_all() || addresses.iter().any(|address| pattern.matches(address)) {
                // Of those with any number of words, Artemis goes by length alone.
                let length = pattern.has_any_words().then_some(Reverse(text.len()));
                entries.push(((length, pattern.vagueness()), (pattern, node)));
            } else if text.starts_with(MANAGEMENT) {
                node.not_needed("Highbar is managed by MQSC, which needs no such address");
            } else {
                node.unsupported(NO_QUEUE_MATCHES);
            }
        }
        entries.sort_by(|left, right| left.0.cmp(&right.0));
        Ok(Self(entries.into_iter().map(|(_, entry)| entry).collect()))
    }

    /// For `None`, those that apply to any address.
    pub fn of(&self, address: Option<&str>) -> Vec<&'a Node> {
        let applies = |it: &Pattern| address.map_or(it.matches_all(), |name| it.matches(name));
        self.0.iter().filter(|(pattern, _)| applies(pattern)).map(|(_, node)| *node).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Node> {
        self.0.iter().map(|(_, node)| *node)
    }
}

fn between<'a>(markers: &str, text: &'a str) -> Option<&'a str> {
    let mut markers = markers.chars();
    text.strip_prefix(markers.next()?)?.strip_suffix(markers.next()?)
}

fn syntax(core: &Node) -> anyhow::Result<Syntax> {
    let character = |name: &str, default: char| {
        let Some(node) = core.at(&format!("wildcard-addresses/{name}")) else { return Ok(default) };
        node.not_needed("The import has read each match by it");
        node.text()?.parse().map_err(|_| node.expected("one character"))
    };
    Ok(Syntax {
        delimiter: character("delimiter", '.')?,
        one_word: character("single-word", '*')?,
        any_words: character("any-words", '#')?,
    })
}
