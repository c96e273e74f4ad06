//! Rows of the report for what no single property of the file stands for.

use super::node::{Node, Outcome, Verdict};

/// A default of the other broker: its property, its value, and what becomes of it.
pub struct Usual(pub &'static str, pub &'static str, pub Outcome, pub &'static str);

pub struct Note {
    /// The file and line, unless it is about a default.
    pub place: Option<(String, usize)>,
    pub property: String,
    pub value: String,
    pub verdict: Verdict,
}

#[derive(Default)]
pub struct Notes(pub Vec<Note>);

impl Notes {
    /// Unlike a verdict on the element, this is not handed down to what it holds.
    pub fn about(&mut self, element: &Node, outcome: Outcome, detail: &str) {
        let key = element.children.iter().find(|child| child.is_key);
        self.0.push(Note {
            place: Some((element.file.clone(), element.line)),
            property: format!("{}[{}]", element.name, key.map_or("", |key| &key.value)),
            value: String::new(),
            verdict: Verdict { outcome, detail: detail.into() },
        });
    }

    pub fn usual(&mut self, property: &str, value: &str, outcome: Outcome, detail: &str) {
        let verdict = Verdict { outcome, detail: detail.into() };
        self.0.push(Note { place: None, property: property.into(), value: value.into(), verdict });
    }

    /// A default counts unless the file replaces it for every queue.
    pub fn defaults(&mut self, defaults: &[Usual], is_replaced: impl Fn(&str) -> bool) {
        for Usual(property, value, outcome, detail) in defaults {
            if !is_replaced(property) {
                self.usual(property, value, *outcome, detail);
            }
        }
    }
}
