//! An element, an attribute or a parameter of a URL, and what became of it.

use std::cell::RefCell;

use anyhow::{Result, anyhow, bail};
use highbar_kernel::ctka::Size;
use serde::Serialize;

pub const USUAL: &str = "Highbar behaves so without being told";

/// From the best news to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    #[serde(rename = "not needed")]
    NotNeeded,
    Mapped,
    Unsupported,
}

impl Outcome {
    pub fn with(self, detail: impl Into<String>) -> Verdict {
        Verdict { outcome: self, detail: detail.into() }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub detail: String,
}

#[derive(Debug, Default)]
pub struct Node {
    pub name: String,
    pub file: String,
    pub line: usize,
    /// Trimmed, and with each `${...}` that has a value replaced.
    pub value: String,
    /// The value as the file has it, if a `${...}` was replaced.
    pub written: Option<String>,
    /// The first `${...}` that has no value.
    pub undefined: Option<String>,
    /// It is the attribute that tells its element from others, as `name` does.
    pub is_key: bool,
    pub children: Vec<Node>,
    pub verdict: RefCell<Option<Verdict>>,
}

impl Node {
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Node> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// Every node at the end of a path such as `addresses/address`.
    pub fn all_at(&self, path: &str) -> Vec<&Node> {
        path.split('/').fold(vec![self], |nodes, name| {
            let children = nodes.into_iter().flat_map(|node| &node.children);
            children.filter(|child| child.name == name).collect()
        })
    }

    /// At any depth.
    pub fn holds(&self, name: &str) -> bool {
        self.children.iter().any(|child| child.name == name || child.holds(name))
    }

    /// For what may be given only once.
    pub fn at(&self, path: &str) -> Option<&Node> {
        let mut found = self.all_at(path).into_iter();
        let first = found.next();
        found.for_each(|again| again.unsupported("It is given twice, and only the first counts"));
        first
    }

    pub fn itself_or_child(&self, name: &str) -> Option<&Node> {
        if self.name == name { Some(self) } else { self.at(name) }
    }

    /// The text of an attribute that the element must have.
    pub fn required(&self, name: &str) -> Result<&str> {
        match self.at(name).map(Node::text).transpose()? {
            None | Some("") => bail!("{}: <{}> has no {name}", self.place(), self.name),
            Some(text) => Ok(text),
        }
    }

    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }

    pub fn text(&self) -> Result<&str> {
        let Some(variable) = &self.undefined else { return Ok(&self.value) };
        let (place, name, variable) = (self.place(), &self.name, variable.escape_debug());
        bail!("{place}: {name} needs ${{{variable}}}; give it with --define {variable}=VALUE")
    }

    pub fn expected(&self, what: &str) -> anyhow::Error {
        anyhow!("{}: {} is {:?}, but must be {what}", self.place(), self.name, self.value)
    }

    /// One of `words`, in any case.
    pub fn choice(&self, words: &[&'static str]) -> Result<&'static str> {
        let text = self.text()?;
        let found = words.iter().find(|word| word.eq_ignore_ascii_case(text));
        found.copied().ok_or_else(|| self.expected(&words.join(" or ")))
    }

    pub fn flag(&self) -> Result<bool> {
        Ok(self.choice(&["true", "false"])? == "true")
    }

    /// `None` for a negative one, which to both brokers means that there is no limit.
    pub fn number(&self) -> Result<Option<u64>> {
        let number: i64 = self.text()?.parse().map_err(|_| self.expected("a whole number"))?;
        Ok(number.try_into().ok())
    }

    pub fn factor(&self) -> Result<f64> {
        let factor = self.text()?.parse().ok().filter(|it: &f64| it.is_finite());
        factor.ok_or_else(|| self.expected("a number, such as 1.5"))
    }

    /// As [`Self::number`]. Both brokers count K, M and G in powers of 1,024, however spelt.
    pub fn bytes(&self) -> Result<Option<u64>> {
        if self.text()?.starts_with('-') {
            return self.number();
        }
        let size = Size::parse(&self.value).map(|size| Some(size.0));
        size.ok_or_else(|| self.expected("a size, such as 1048576, 10M or 2 gb"))
    }

    pub fn is_judged(&self) -> bool {
        self.verdict.borrow().is_some()
    }

    pub fn mapped(&self, detail: impl Into<String>) {
        self.judge(Outcome::Mapped, detail.into());
    }

    /// This and [`Self::unsupported`] also go for everything within it.
    pub fn not_needed(&self, reason: impl Into<String>) {
        self.judge(Outcome::NotNeeded, reason.into());
    }

    /// For a value such as "off" or "no limit".
    pub fn usual(&self) {
        self.not_needed(USUAL);
    }

    pub fn unsupported(&self, advice: impl Into<String>) {
        self.judge(Outcome::Unsupported, advice.into());
    }

    /// A setting for many queues may fare differently on each. The worst is what the user needs.
    fn judge(&self, outcome: Outcome, detail: String) {
        let mut verdict = self.verdict.borrow_mut();
        if verdict.as_ref().is_none_or(|earlier| earlier.outcome < outcome) {
            *verdict = Some(Verdict { outcome, detail });
        }
    }
}
