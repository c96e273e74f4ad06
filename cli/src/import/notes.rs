//! Rows of the report for what no single property of the file stands for.

use super::node::{Node, Outcome, Verdict};
use super::report::{Row, Rule};

#[derive(Default)]
pub struct Notes(Vec<Row>);

impl Notes {
    /// Unlike a verdict on the element, this is not handed down to what it holds.
    pub fn unsupported(&mut self, element: &Node, advice: &str) {
        let key = element.children.iter().find(|child| child.is_key);
        let property = format!("{}[{}]", element.name, key.map_or("", |key| &key.value));
        let (file, verdict) = (element.file.clone(), Outcome::Unsupported.with(advice));
        self.0.push(Row { file, line: element.line, property, value: String::new(), verdict });
    }

    /// `setting` is `property=value`.
    pub fn by_default(&mut self, setting: &str, verdict: Verdict) {
        let (property, value) = setting.split_once('=').expect("a default has a value");
        let (property, value) = (property.into(), value.into());
        self.0.push(Row { file: String::new(), line: 0, property, value, verdict });
    }

    /// A default counts unless the file replaces it for every queue.
    pub fn defaults(&mut self, defaults: &[Rule], is_replaced: impl Fn(&str) -> bool) {
        for rule in
            defaults.iter().filter(|it| !it.names.split('=').next().is_some_and(&is_replaced))
        {
            self.by_default(rule.names, rule.outcome.with(rule.detail));
        }
    }

    /// The defaults belong to the file that `root` is in.
    pub fn into_rows(mut self, root: &Node) -> Vec<Row> {
        self.0.iter_mut().filter(|row| row.line == 0).for_each(|row| row.file = root.file.clone());
        self.0
    }
}
