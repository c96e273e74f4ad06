//! A row for everything in the file.

use std::io::{self, Write};

use serde::Serialize;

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
    Rule { names, outcome: Outcome::Mapped, detail }
}

pub const fn not_needed(names: &'static str, detail: &'static str) -> Rule {
    Rule { names, outcome: Outcome::NotNeeded, detail }
}

pub const fn unsupported(names: &'static str, detail: &'static str) -> Rule {
    Rule { names, outcome: Outcome::Unsupported, detail }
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

/// In the order of the file.
pub fn rows(root: &Node, rules: &[Rule]) -> Vec<Row> {
    let mut rows = Vec::new();
    add_rows(root, &Context { path: "", is_keyed: false, verdict: None }, rules, &mut rows);
    rows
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
    let is_mapped = own.as_ref().is_some_and(|it| it.outcome == Outcome::Mapped);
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
        (true, _) => Some(Outcome::NotNeeded.with(USUAL)),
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
    let verdict = verdict.cloned().unwrap_or_else(|| Outcome::Unsupported.with(UNKNOWN));
    Row { file: node.file.clone(), line: node.line, property: path.into(), value, verdict }
}

pub fn write_json(rows: &[Row], output: &mut impl Write) -> io::Result<()> {
    rows.iter().try_for_each(|row| writeln!(output, "{}", serde_json::json!(row)))
}

/// What is unsupported comes last, where a terminal leaves it in view.
pub fn write_table(rows: &[Row], output: &mut impl Write) -> io::Result<()> {
    let mut counts = Vec::new();
    for outcome in [Outcome::Mapped, Outcome::NotNeeded, Outcome::Unsupported] {
        let group = || rows.iter().filter(|row| row.verdict.outcome == outcome);
        let outcome: &str = outcome.into();
        for Row { file, line, property, value, verdict: Verdict { detail, .. } } in group() {
            let equals = if value.is_empty() { "" } else { " = " };
            let place = if *line == 0 { "by default".into() } else { format!("{file}:{line:<4}") };
            let text = format!("{outcome:11} {place} {property}{equals}{value} -> {detail}");
            writeln!(output, "{}", printable(&text))?;
        }
        counts.push(format!("{} {outcome}", group().count()));
    }
    writeln!(output, "\n{}.", counts.join(", "))
}

/// On one line, and unable to drive a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
