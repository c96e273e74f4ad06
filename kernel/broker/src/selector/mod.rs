//! JMS message selectors: a subset of SQL-92's conditions, over a message's header fields and
//! application properties.
//!
//! Length and nesting are bounded when a selector is parsed. A match takes as many turns as it
//! needs, and holds no more of a message than its first bytes and two windows.

mod evaluate;
mod field;
mod lexer;
mod like;
mod parser;
#[cfg(test)]
mod tests;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use highbar_queues::Reason;

use evaluate::Evaluation;
use field::{Field, IdField};
use like::Pattern;

use crate::message::id::Id;
use crate::message::window::Message;
use crate::message::{Value, properties};

pub const SELECTOR_BYTES_MAX: usize = 10 << 10;
/// Parentheses, `NOT`s and signs inside one another.
pub const NESTING_MAX: usize = 32;
/// What a token takes once parsed, near enough, apart from its text.
const TOKEN_BYTES: usize = 64;

pub struct Selector {
    condition: Expression,
    /// The application properties that it names, each with its [`Expression::Property`] number.
    properties: BTreeMap<Box<str>, usize>,
    heap_bytes: usize,
}

/// Operators of one precedence make one node, so only nesting makes the tree deep.
enum Expression {
    Boolean(bool),
    Exact(i64),
    Approximate(f64),
    Text(Box<str>),
    Field(Field),
    Id(IdField),
    Property(usize),
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
    Compare(Comparison, Box<[Self; 2]>),
    /// A value and its bounds.
    Between {
        is_negated: bool,
        operands: Box<[Self; 3]>,
    },
    Test {
        is_negated: bool,
        value: Box<Self>,
        test: TextTest,
    },
    IsNull(Box<Self>),
    /// A message ID or a correlation ID is one of these.
    HasId(IdField, Vec<Id>),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
}

enum TextTest {
    In(Vec<Box<str>>),
    Like(Pattern),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at character {position}, {cause}")]
pub struct SyntaxError {
    /// In characters, from 1. One past the last means the end.
    pub position: usize,
    pub cause: &'static str,
}

/// A byte offset and a cause.
type Flaw = (usize, &'static str);

impl Selector {
    /// `None` if the text is blank, which selects everything.
    pub fn parse(text: &str) -> Result<Option<Self>, SyntaxError> {
        let parsed = match text.len() {
            _ if text.trim().is_empty() => return Ok(None),
            ..=SELECTOR_BYTES_MAX => parser::parse(text),
            _ => Err((SELECTOR_BYTES_MAX, "a selector may have at most 10,240 bytes")),
        };
        parsed.map(Some).map_err(|(offset, cause)| {
            let position = text[..text.floor_char_boundary(offset)].chars().count() + 1;
            SyntaxError { position, cause }
        })
    }

    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    /// The message IDs and the correlation IDs of which a message must have one. Empty for any.
    pub fn required_ids(&self) -> [Vec<Value<'_>>; 2] {
        let ids = |field| self.condition.required_ids(field).unwrap_or_default();
        [IdField::Message, IdField::Correlation].map(|it| ids(it).iter().map(Id::value).collect())
    }

    /// Only a condition that is true selects: one that is unknown does not.
    pub async fn judge(&self, message: &Message<'_>) -> Result<bool, Reason> {
        message.spend(message.start.len()).await;
        let Some(head) = message.head() else { return Ok(false) };
        let properties =
            properties::find(&self.properties, head.application_properties_at, message).await?;
        let evaluation = Evaluation { message, head, spellings: Default::default(), properties };
        Ok(evaluation.truth(&self.condition).await? == Some(true))
    }
}

impl Expression {
    fn required_ids(&self, wanted: IdField) -> Option<&[Id]> {
        match self {
            Self::HasId(field, ids) if *field == wanted => Some(ids),
            Self::And(terms) => terms.iter().find_map(|term| term.required_ids(wanted)),
            _ => None,
        }
    }
}
