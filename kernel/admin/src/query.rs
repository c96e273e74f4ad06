//! What a display asks for: names, keywords and a WHERE condition.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::fmt;

use highbar_queues::Kind;

use super::lexer::{Parameter, SyntaxError};
use super::reply::{Datum, Object, View};

#[derive(Debug, PartialEq)]
pub struct Query {
    pub view: View,
    /// Empty when the view is of the whole system.
    pub kinds: Vec<Kind>,
    pub pattern: Pattern,
    pub filter: Option<Filter>,
    /// Asked for by name.
    pub keywords: Vec<String>,
    pub all: bool,
    /// Only later names are shown.
    pub after: Option<String>,
    pub without_effect: Vec<String>,
    /// The command with no AFTER, from which the one for the next page is made.
    pub stem: String,
}

impl Query {
    pub fn everything(view: View) -> Self {
        Self {
            view,
            kinds: Vec::new(),
            pattern: Pattern::any(),
            filter: None,
            keywords: Vec::new(),
            all: true,
            after: None,
            without_effect: Vec::new(),
            stem: String::new(),
        }
    }

    /// Whether the command mentions the keyword, if only in its condition.
    pub fn names(&self, keyword: &str) -> bool {
        self.keywords.iter().any(|asked| asked == keyword)
            || self.filter.as_ref().is_some_and(|filter| filter.keyword == keyword)
    }
}

/// A whole name, or the start of one and a star.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub stem: String,
    pub is_generic: bool,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let stem = text.strip_suffix('*');
        Self { stem: stem.unwrap_or(text).into(), is_generic: stem.is_some() }
    }

    pub fn any() -> Self {
        Self::new("*")
    }

    pub fn matches(&self, text: &str) -> bool {
        if self.is_generic { text.starts_with(&self.stem) } else { text == self.stem }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.stem, if self.is_generic { "*" } else { "" })
    }
}

/// What a keyword's values are, as far as comparing them goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Number,
    Text,
    OneOf(&'static [&'static str]),
    /// Some of these, with commas between them.
    List(&'static [&'static str]),
}

#[derive(Debug, PartialEq)]
pub struct Filter {
    pub keyword: String,
    test: Test,
}

#[derive(Debug, PartialEq)]
enum Test {
    Number(&'static [Ordering], i64),
    Text(&'static [Ordering], String),
    Like { pattern: Pattern, wanted: bool },
    Contains { item: &'static str, wanted: bool },
}

const COMPARISONS: [(&str, &[Ordering]); 6] = [
    ("EQ", &[Ordering::Equal]),
    ("NE", &[Ordering::Less, Ordering::Greater]),
    ("LT", &[Ordering::Less]),
    ("LE", &[Ordering::Less, Ordering::Equal]),
    ("GT", &[Ordering::Greater]),
    ("GE", &[Ordering::Greater, Ordering::Equal]),
];

impl Filter {
    pub fn parse(
        parameter: &Parameter,
        sort_of: impl Fn(&str) -> Option<Sort>,
    ) -> Result<Self, SyntaxError> {
        let [keyword, operator, value] = parameter.values.as_slice() else {
            let culprit = parameter.values.get(3).or(parameter.values.last());
            return Err(culprit
                .unwrap_or(&parameter.keyword)
                .unexpected("WHERE(keyword operator value)"));
        };
        let sort = sort_of(&keyword.text)
            .ok_or_else(|| keyword.unexpected("a keyword that this display shows"))?;
        let comparison = COMPARISONS.iter().find(|(name, _)| *name == operator.text);
        let test = match (sort, comparison, operator.text.as_str()) {
            (Sort::Number, Some((_, orders)), _) => {
                Test::Number(orders, value.text.parse().map_err(|_| value.unexpected("a number"))?)
            }
            (Sort::Number, None, _) => return Err(operator.unexpected("EQ, NE, LT, LE, GT or GE")),
            (Sort::OneOf(words), Some((_, orders)), "EQ" | "NE") => {
                Test::Text(orders, words[value.one_of(words)?].into())
            }
            (Sort::OneOf(_), ..) => return Err(operator.unexpected("EQ or NE")),
            (Sort::List(items), _, has @ ("CT" | "EX")) => {
                Test::Contains { item: items[value.one_of(items)?], wanted: has == "CT" }
            }
            (Sort::List(_), ..) => return Err(operator.unexpected("CT or EX")),
            (Sort::Text, Some((_, orders)), _) => Test::Text(orders, value.text.clone()),
            (Sort::Text, None, like @ ("LK" | "NL")) => {
                let pattern = Pattern::new(&value.text);
                if pattern.stem.contains('*') {
                    return Err(value.unexpected("text with a star only at its end"));
                }
                Test::Like { pattern, wanted: like == "LK" }
            }
            (Sort::Text, None, _) => {
                return Err(operator.unexpected("EQ, NE, LT, LE, GT, GE, LK or NL"));
            }
        };
        Ok(Self { keyword: keyword.text.clone(), test })
    }

    /// An object that lacks the keyword never passes.
    pub fn passes(&self, object: &Object) -> bool {
        match (&self.test, object.get(&self.keyword)) {
            (Test::Number(orders, limit), Some(Datum::Number(number))) => {
                orders.contains(&number.cmp(limit))
            }
            (Test::Text(orders, limit), Some(datum)) => {
                orders.contains(&datum.to_string().cmp(limit))
            }
            (Test::Like { pattern, wanted }, Some(datum)) => {
                pattern.matches(&datum.to_string()) == *wanted
            }
            (Test::Contains { item, wanted }, Some(Datum::Text(items))) => {
                items.split(',').any(|listed| listed == *item) == *wanted
            }
            _ => false,
        }
    }
}
