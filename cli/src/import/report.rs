//! A row for everything in the file.

use std::io::{self, Write};

use serde::Serialize;

use super::node::Outcome::{Mapped, NotNeeded, Unsupported};
use super::node::{Node, Outcome, USUAL, Verdict};

/// The same verdict for properties that need no translation, with white space between their names.
/// One that is written `name=value` is switched off by that value, and is then not needed.
///
/// Among a broker's defaults, a rule is about one property, and gives its default value that way.
pub struct Rule {
    pub names: &'static str,
    pub outcome: Outcome,
    pub detail: &'static str,
}

pub const UNKNOWN: &str = "Highbar has no such setting";
/// They hold everything, so would say nothing in a property's name.
const OUTERMOST: [&str; 4] = ["configuration", "core", "beans", "broker"];
const SECRET_WORDS: [&str; 4] = ["password", "passwd", "pwd", "secret"];

pub const fn mapped(names: &'static str, detail: &'static str) -> Rule {
    Rule { names, outcome: Mapped, detail }
}

pub const fn not_needed(names: &'static str, detail: &'static str) -> Rule {
    Rule { names, outcome: NotNeeded, detail }
}

pub const fn unsupported(names: &'static str, detail: &'static str) -> Rule {
    Rule { names, outcome: Unsupported, detail }
}

#[derive(Serialize)]
pub struct Row {
    pub file: String,
    /// Zero for a default that the file does not spell out.
    pub line: usize,
    pub property: String,
    pub value: String,
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// Rows for what no single property of the file stands for.
#[derive(Default)]
pub struct Notes(Vec<Row>);

impl Notes {
    /// Unlike a verdict on the element, this is not handed down to what it holds.
    pub fn unsupported(&mut self, element: &Node, advice: &str) {
        let key = element.children.iter().find(|child| child.is_key);
        let property = format!("{}[{}]", element.name, key.map_or("", |key| &key.value));
        let (file, verdict) = (element.file.clone(), Unsupported.with(advice));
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
        let counts = |rule: &&Rule| !rule.names.split('=').next().is_some_and(&is_replaced);
        for rule in defaults.iter().filter(counts) {
            self.by_default(rule.names, rule.outcome.with(rule.detail));
        }
    }
}

/// In the order of the file, and then the notes. The defaults belong to the file that `root` is in.
pub fn rows(root: &Node, rules: &[Rule], Notes(mut notes): Notes) -> Vec<Row> {
    let mut rows = Vec::new();
    add_rows(root, &Context { path: "", is_keyed: false, verdict: None }, rules, &mut rows);
    notes.iter_mut().filter(|row| row.line == 0).for_each(|row| row.file = root.file.clone());
    rows.into_iter().chain(notes).collect()
}

struct Context<'a> {
    path: &'a str,
    is_keyed: bool,
    verdict: Option<&'a Verdict>,
}

fn add_rows(node: &Node, outer: &Context<'_>, rules: &[Rule], rows: &mut Vec<Row>) {
    let is_outermost = outer.path.is_empty() && OUTERMOST.contains(&&*node.name);
    let key = node.children.iter().find(|child| child.is_key && !is_outermost);
    let path = match key {
        // A name says which one it is better than the elements around it do.
        Some(key) if !outer.is_keyed => format!("{}[{}]", node.name, key.value),
        Some(key) => format!("{}/{}[{}]", outer.path, node.name, key.value),
        None if outer.path.is_empty() => node.name.clone(),
        None if outer.path.rsplit('/').next() == Some(&node.name) => outer.path.into(),
        None => format!("{}/{}", outer.path, node.name),
    };
    let own = node.verdict.borrow().clone();
    let is_mapped = own.as_ref().is_some_and(|it| it.outcome == Mapped);
    let verdict = own.or_else(|| outer.verdict.cloned()).or_else(|| look_up(node, rules));
    let within = node.children.iter().filter(|child| !child.is_key || key.is_none());
    let is_bare = within.clone().next().is_none() && !is_outermost;
    if is_bare || is_mapped || !node.value.is_empty() || (key.is_some() && verdict.is_some()) {
        rows.push(row(node, &path, verdict.as_ref()));
    }
    let context = Context {
        path: if is_outermost { "" } else { &path },
        is_keyed: outer.is_keyed || key.is_some(),
        verdict: verdict.as_ref().filter(|_| !is_mapped),
    };
    within.for_each(|child| add_rows(child, &context, rules, rows));
}

fn look_up(node: &Node, rules: &[Rule]) -> Option<Verdict> {
    let entries =
        rules.iter().flat_map(|it| it.names.split_whitespace().map(move |name| (name, it)));
    let (off, rule) = entries.into_iter().find_map(|(entry, rule)| {
        let (name, off) = entry.split_once('=').map_or((entry, None), |(it, off)| (it, Some(off)));
        (name == node.name).then_some((off, rule))
    })?;
    let is_off =
        node.children.is_empty() && off.is_some_and(|it| it.eq_ignore_ascii_case(&node.value));
    match (is_off, rule.detail) {
        (true, _) => Some(NotNeeded.with(USUAL)),
        // Such a list has no verdict of its own to hand down.
        (false, UNKNOWN) => None,
        (false, detail) => Some(rule.outcome.with(detail)),
    }
}

fn row(node: &Node, path: &str, verdict: Option<&Verdict>) -> Row {
    let mut value = match &node.written {
        Some(written) => format!("{} (from {written})", node.value),
        None => node.value.clone(),
    };
    let whole = format!("{path} {value}").to_lowercase();
    let is_secret = value.contains('@') || SECRET_WORDS.iter().any(|word| whole.contains(word));
    if is_secret && !value.is_empty() {
        value = "(hidden)".into();
    }
    let verdict = verdict.cloned().unwrap_or_else(|| Unsupported.with(UNKNOWN));
    Row { file: node.file.clone(), line: node.line, property: path.into(), value, verdict }
}

pub fn write_json(rows: &[Row], output: &mut impl Write) -> io::Result<()> {
    rows.iter().try_for_each(|row| writeln!(output, "{}", serde_json::json!(row)))
}

/// What is unsupported comes last, where a terminal leaves it in view.
pub fn write_table(rows: &[Row], output: &mut impl Write) -> io::Result<()> {
    let mut counts = Vec::new();
    let words = [(Mapped, "mapped"), (NotNeeded, "not needed"), (Unsupported, "unsupported")];
    for (outcome, word) in words {
        let group = || rows.iter().filter(|row| row.verdict.outcome == outcome);
        for Row { file, line, property, value, verdict: Verdict { detail, .. } } in group() {
            let equals = if value.is_empty() { "" } else { " = " };
            let place = if *line == 0 { "by default".into() } else { format!("{file}:{line:<4}") };
            let text = format!("{word:11} {place} {property}{equals}{value} -> {detail}");
            writeln!(output, "{}", printable(&text))?;
        }
        counts.push(format!("{} {word}", group().count()));
    }
    writeln!(output, "\n{}.", counts.join(", "))
}

/// On one line, and unable to drive a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
