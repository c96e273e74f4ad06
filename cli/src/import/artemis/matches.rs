//! The elements that apply to addresses by a `match`.

use std::cmp::Reverse;

use anyhow::Result;

use crate::import::node::Node;
use crate::import::plan::Plan;
use crate::import::wildcard::{NO_QUEUE_MATCHES, Pattern, Syntax};

pub const MANAGEMENT: &str = "activemq.management";

pub struct Matches<'a> {
    syntax: Syntax,
    /// From the most specific to the least.
    entries: Vec<(Pattern, &'a Node)>,
}

impl<'a> Matches<'a> {
    /// Reads the elements at `path`, and judges those that can apply only to `addresses`, or to
    /// nothing.
    pub fn read(core: &'a Node, path: &str, addresses: &[&str], plan: &mut Plan) -> Result<Self> {
        let (syntax, mut entries) = (syntax(core)?, Vec::new());
        let markers = core.at("literal-match-markers").map_or(Ok(""), Node::text)?;
        for node in core.all_at(path) {
            let text = node.required("match")?;
            let pattern = match between(markers, text) {
                Some(name) => syntax.literal(name),
                None => syntax.pattern(text),
            };
            let is_used = addresses.iter().any(|address| pattern.matches(address));
            match (is_used, pattern.generic_name()) {
                (false, _) if text.starts_with(MANAGEMENT) => {
                    node.not_needed("Highbar is managed by MQSC, which needs no such address")
                }
                (false, None) => node.unsupported(NO_QUEUE_MATCHES),
                (true, None) if pattern.has_wildcards() => {
                    let detail = "It cannot be a generic name here, so it applies only to the \
                        queues in the file; name others with --add-queue";
                    plan.notes.unsupported(node, detail);
                }
                _ => {}
            }
            // Of those with any number of words, Artemis goes by length alone.
            let length = pattern.has_any_words().then_some(Reverse(text.len()));
            entries.push(((length, pattern.vagueness()), (pattern, node)));
        }
        entries.sort_by(|left, right| left.0.cmp(&right.0));
        Ok(Self { syntax, entries: entries.into_iter().map(|(_, entry)| entry).collect() })
    }

    pub fn of(&self, address: &str) -> Vec<&'a Node> {
        self.covering(&self.syntax.literal(address))
    }

    pub fn first(&self, address: &str) -> Option<&'a Node> {
        self.of(address).first().copied()
    }

    /// Those that apply to every address that `pattern` matches.
    pub fn covering(&self, pattern: &Pattern) -> Vec<&'a Node> {
        self.entries.iter().filter(|it| it.0.covers(pattern)).map(|(_, node)| *node).collect()
    }

    pub fn any_address(&self) -> Pattern {
        self.syntax.pattern(&self.syntax.any_words.to_string())
    }

    pub fn join(&self, words: &str, word: &str) -> String {
        format!("{words}{}{word}", self.syntax.delimiter)
    }

    /// All but those for the management address.
    pub fn patterns(&self) -> impl Iterator<Item = (&Pattern, &'a Node)> {
        let is_management =
            |node: &Node| node.all("match").any(|it| it.value.starts_with(MANAGEMENT));
        self.entries.iter().filter(move |it| !is_management(it.1)).map(|it| (&it.0, it.1))
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Node> {
        self.entries.iter().map(|(_, node)| *node)
    }
}

fn between<'a>(markers: &str, text: &'a str) -> Option<&'a str> {
    let mut markers = markers.chars();
    text.strip_prefix(markers.next()?)?.strip_suffix(markers.next()?)
}

fn syntax(core: &Node) -> Result<Syntax> {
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
