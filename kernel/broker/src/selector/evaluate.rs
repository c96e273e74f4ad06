//! A selector's value for one message, in three-valued logic. `None` is "unknown".

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::slice;

use highbar_queues::Reason;

use super::field::Spellings;
use super::{Comparison, Expression, Operator, TextTest};
use crate::message::Value;
use crate::message::properties::Operand;
use crate::message::window::{Head, Message, STEP_WORK, Text};

pub struct Evaluation<'a> {
    pub message: &'a Message<'a>,
    pub head: Head<'a>,
    pub spellings: Spellings<'a>,
    /// By their numbers in the selector.
    pub properties: Vec<Operand<'static>>,
}

type Truth = Result<Option<bool>, Reason>;

impl Evaluation<'_> {
    /// Recursion takes a box, so the first three levels of `AND` and `OR` are written out.
    pub async fn truth(&self, expression: &Expression) -> Truth {
        let third = |term| self.logic(term, |term| self.predicate(term));
        self.logic(expression, |term| self.logic(term, third)).await
    }

    /// Any `NOT`s, and the `AND` or `OR` under them. Anything else is its own only term.
    async fn logic<'a, F: Future<Output = Truth>>(
        &self,
        mut expression: &'a Expression,
        truth_of: impl Fn(&'a Expression) -> F,
    ) -> Truth {
        let (mut is_negated, mut nodes) = (false, 0);
        while let Expression::Not(condition) = expression {
            (expression, is_negated, nodes) = (condition, !is_negated, nodes + 1);
        }
        let (terms, decisive, nodes) = match expression {
            Expression::And(terms) => (&terms[..], false, nodes + 1),
            Expression::Or(terms) => (&terms[..], true, nodes + 1),
            term => (slice::from_ref(term), false, nodes),
        };
        let mut outcome = Some(!decisive);
        for term in terms {
            outcome = join(outcome, truth_of(term).await?, decisive);
            if outcome == Some(decisive) {
                break;
            }
        }
        self.message.spend(nodes * STEP_WORK).await;
        Ok(outcome.map(|truth| truth != is_negated))
    }

    async fn value<'a>(&'a self, expression: &'a Expression) -> Result<Operand<'a>, Reason> {
        let value = match expression {
            Expression::Boolean(truth) => Operand::Boolean(*truth),
            Expression::Exact(number) => Operand::Exact((*number).into()),
            Expression::Approximate(number) => Operand::Approximate(*number),
            Expression::Text(text) => Operand::Text(Text::Held(text)),
            Expression::Property(number) => self.properties[*number].clone(),
            Expression::Field(field) => self.charged(field(&self.head)).await,
            Expression::Id(field) => self.charged(field.spelt(&self.head, &self.spellings)).await,
            Expression::Arithmetic(first, rest) => Box::pin(self.arithmetic(first, rest)).await?,
            condition => {
                let truth = Box::pin(self.truth(condition)).await?;
                return Ok(truth.map_or(Operand::Null, Operand::Boolean));
            }
        };
        self.message.spend(STEP_WORK).await;
        Ok(value)
    }

    async fn charged<'a>(&self, value: Operand<'a>) -> Operand<'a> {
        if let Operand::Text(text) = &value {
            self.message.spend(text.len()).await;
        }
        value
    }

    async fn arithmetic(
        &self,
        first: &Expression,
        rest: &[(Operator, Expression)],
    ) -> Result<Operand<'static>, Reason> {
        let (first, mut result) = (self.value(first).await?, None);
        for (operator, right) in rest {
            let left = result.as_ref().unwrap_or(&first);
            result = Some(operator.apply(left, &self.value(right).await?).unwrap_or_default());
        }
        Ok(result.unwrap_or_default())
    }

    async fn predicate(&self, expression: &Expression) -> Truth {
        let truth = match expression {
            Expression::Compare(comparison, sides) => {
                match (self.value(&sides[0]).await?, self.value(&sides[1]).await?) {
                    (Operand::Text(left), Operand::Text(right)) => {
                        Some(comparison.of_unordered(left.equals(&right, self.message).await?))
                    }
                    (left, right) => comparison.of(&left, &right),
                }
            }
            Expression::Between { is_negated, operands } => {
                let [value, least, most] = &**operands;
                let (tests, decisive) = match is_negated {
                    false => ([(Comparison::AtLeast, least), (Comparison::AtMost, most)], false),
                    true => ([(Comparison::Less, least), (Comparison::Greater, most)], true),
                };
                let (value, mut outcome) = (self.value(value).await?, Some(!decisive));
                for (test, bound) in tests {
                    outcome = join(outcome, test.of(&value, &self.value(bound).await?), decisive);
                }
                outcome
            }
            Expression::Test { is_negated, value, test } => match self.value(value).await? {
                Operand::Null => None,
                Operand::Text(text) => Some(self.passes(&text, test).await? != *is_negated),
                // As with `<>`, a value of another type fails the negated test too.
                _ => Some(false),
            },
            Expression::IsNull(value) => Some(self.value(value).await? == Operand::Null),
            Expression::HasId(field, ids) => {
                self.message.spend(ids.len() * STEP_WORK).await;
                let id = field.of(&self.head);
                matches!(id, Value::Ulong(_) | Value::Uuid(_) | Value::Binary(_) | Value::String(_))
                    .then(|| ids.iter().any(|wanted| wanted.value() == id))
            }
            Expression::Not(_) | Expression::And(_) | Expression::Or(_) => {
                return Box::pin(self.truth(expression)).await;
            }
            _ => {
                let value = self.value(expression).await?;
                return Ok(if let Operand::Boolean(truth) = value { Some(truth) } else { None });
            }
        };
        self.message.spend(STEP_WORK).await;
        Ok(truth)
    }

    async fn passes(&self, text: &Text<'_>, test: &TextTest) -> Result<bool, Reason> {
        let texts = match test {
            TextTest::Like(pattern) => return pattern.matches(text, self.message).await,
            TextTest::In(texts) => texts,
        };
        self.message.spend(texts.len()).await;
        for listed in texts {
            if text.equals(&Text::Held(listed), self.message).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// `OR` if true is `decisive`, and `AND` if false is.
fn join(left: Option<bool>, right: Option<bool>, decisive: bool) -> Option<bool> {
    if [left, right].contains(&Some(decisive)) { Some(decisive) } else { left.and(right) }
}

impl Operand<'_> {
    fn approximately(&self) -> Option<f64> {
        match *self {
            Self::Exact(number) => Some(number as f64),
            Self::Approximate(number) => Some(number),
            _ => None,
        }
    }
}

impl Operator {
    /// `None` unless both are numbers and there is a result.
    fn apply(self, left: &Operand<'_>, right: &Operand<'_>) -> Option<Operand<'static>> {
        if let (&Operand::Exact(left), &Operand::Exact(right)) = (left, right) {
            let result = match self {
                Self::Add => left.checked_add(right),
                Self::Subtract => left.checked_sub(right),
                Self::Multiply => left.checked_mul(right),
                Self::Divide => left.checked_div(right),
                Self::Remainder => left.checked_rem(right),
            };
            return result.map(Operand::Exact);
        }
        let (left, right) = (left.approximately()?, right.approximately()?);
        Some(Operand::Approximate(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        }))
    }
}

impl Comparison {
    fn of_unordered(self, is_equal: bool) -> bool {
        self == if is_equal { Self::Equal } else { Self::NotEqual }
    }

    /// Values of unlike types make every comparison false, even `<>`. It does not read texts.
    fn of(self, left: &Operand<'_>, right: &Operand<'_>) -> Option<bool> {
        let order = match (left, right) {
            (Operand::Null, _) | (_, Operand::Null) => return None,
            (Operand::Boolean(left), Operand::Boolean(right)) => {
                return Some(self.of_unordered(left == right));
            }
            (Operand::Exact(left), Operand::Exact(right)) => Some(left.cmp(right)),
            _ => match left.approximately().zip(right.approximately()) {
                Some((left, right)) => left.partial_cmp(&right),
                None => return Some(false),
            },
        };
        Some(match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::NotEqual => order.is_none_or(Ordering::is_ne),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::AtMost => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::AtLeast => order.is_some_and(Ordering::is_ge),
        })
    }
}
