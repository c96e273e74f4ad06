//! Gets by message ID and correlation ID, asked for as a JMS selector.
//!
//! An ID that is not a string is spelt as Qpid JMS shows it, such as `ID:AMQP_ULONG:7`.

use alloc::string::String;
use alloc::vec::Vec;
use core::task::{Poll, ready};

use highbar_amqp::{Map, SELECTOR_FILTER, Value, condition};

use super::context::Context;
use super::refusal::{Quoted, Refusal};
use crate::qmgr::{Got, Handle, Lease, Reason, Selection};
use crate::services::envelope::{self, Start};

const SELECTOR_BYTES_MAX: usize = 1024;
const DESCRIPTORS: [Value<'_>; 2] =
    [Value::Ulong(SELECTOR_FILTER), Value::Symbol("apache.org:selector-filter:string")];

#[derive(Clone, Debug, PartialEq, Eq)]
enum Id {
    Ulong(u64),
    Uuid([u8; 16]),
    Binary(Vec<u8>),
    String(String),
}

impl Id {
    fn parse(text: &str) -> Self {
        let typed =
            text.strip_prefix("ID:AMQP_").and_then(|typed| match typed.split_once(':')? {
                ("ULONG", digits) => digits.parse().ok().map(Self::Ulong),
                ("UUID", digits) => {
                    from_hex(&digits.replace('-', ""))?.try_into().ok().map(Self::Uuid)
                }
                ("BINARY", digits) => from_hex(digits).map(Self::Binary),
                ("STRING" | "NO_PREFIX", text) => Some(Self::String(text.into())),
                _ => None,
            });
        typed.unwrap_or_else(|| Self::String(text.into()))
    }

    fn value(&self) -> Value<'_> {
        match self {
            Self::Ulong(number) => Value::Ulong(*number),
            Self::Uuid(bytes) => Value::Uuid(*bytes),
            Self::Binary(bytes) => Value::Binary(bytes),
            Self::String(text) => Value::String(text),
        }
    }
}

fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let (pairs, []) = digits.as_bytes().as_chunks::<2>() else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    pairs.iter().map(|[high, low]| Some((digit(*high)? << 4 | digit(*low)?) as u8)).collect()
}

#[derive(Default)]
pub struct Selector {
    message_id: Option<Id>,
    correlation_id: Option<Id>,
    /// A message whose hashes match, while its IDs are being read.
    offered: Option<(Lease, Start)>,
}

impl Selector {
    /// `None` if the filters ask for nothing.
    pub fn of(filters: Option<Map<'_>>) -> Result<Option<Self>, Refusal> {
        let malformed =
            |fault| Refusal::new(condition::DECODE_ERROR, fault).and("in source.filter");
        let mut selector = Self::default();
        for filter in filters.into_iter().flatten() {
            let (key, filter) = filter.map_err(malformed)?;
            let text = match filter {
                Value::Null => continue,
                Value::Described(filter)
                    if DESCRIPTORS.contains(&filter.descriptor().map_err(malformed)?) =>
                {
                    filter.value().map_err(malformed)?
                }
                _ => Value::Null,
            };
            let Value::String(text) = text else {
                let name = if let Value::Symbol(key) | Value::String(key) = key { key } else { "" };
                return Err(Refusal::not_offered("filters other than selectors").and(Quoted(name)));
            };
            selector.add_terms(text).ok_or_else(|| {
                Refusal::not_offered("selectors other than JMSMessageID = '...' and JMSCorrelationID = '...', alone or joined by AND,")
                    .and(Quoted(text))
            })?;
        }
        Ok((selector.message_id.is_some() || selector.correlation_id.is_some()).then_some(selector))
    }

    /// With only AND between the terms, parentheses need only balance.
    fn add_terms(&mut self, text: &str) -> Option<()> {
        let mut rest = (text.len() <= SELECTOR_BYTES_MAX).then_some(text.trim())?;
        let mut depth = 0_usize;
        while !rest.is_empty() {
            while let Some(inner) = rest.strip_prefix('(') {
                (rest, depth) = (inner.trim_start(), depth + 1);
            }
            let (name, literal) = rest.split_once('=')?;
            let slot = match name.trim_end() {
                "JMSMessageID" => &mut self.message_id,
                "JMSCorrelationID" => &mut self.correlation_id,
                _ => return None,
            };
            let (id, after) = string_literal(literal.trim_start())?;
            slot.replace(Id::parse(&id)).is_none().then_some(())?;
            rest = after.trim_start();
            while let Some(outer) = rest.strip_prefix(')') {
                (rest, depth) = (outer.trim_start(), depth.checked_sub(1)?);
            }
            if !rest.is_empty() {
                let (and, next) = rest.split_at_checked(3)?;
                let is_joined = and.eq_ignore_ascii_case("AND")
                    && next.starts_with(|c: char| c == '(' || c.is_whitespace());
                rest = is_joined.then_some(next.trim_start())?;
            }
        }
        (depth == 0).then_some(())
    }

    pub fn selection(&self) -> Selection {
        let hash = |id: &Option<Id>| id.as_ref().map(|id| envelope::hash(id.value()));
        Selection { message_id: hash(&self.message_id), correlation_id: hash(&self.correlation_id) }
    }

    /// The next message that really has the IDs, locked if `takes`.
    pub fn get(
        &mut self,
        queue: &Handle,
        takes: bool,
        context: &mut Context,
    ) -> Poll<Result<Got, Reason>> {
        while context.steps_left > 0 {
            context.spend(1);
            let (qmgr, waker) = (&context.system.qmgr, &context.waker);
            let (lease, start) = match &mut self.offered {
                Some(offered) => offered,
                None => match qmgr.get(queue, waker)? {
                    Got::Message(lease) => self.offered.insert((lease, Start::default())),
                    nothing => return Poll::Ready(Ok(nothing)),
                },
            };
            match ready!(start.poll_read(qmgr, lease, waker)) {
                Ok(()) | Err(Reason::MessageGone | Reason::ObjectDamaged) => {}
                Err(reason) => return Poll::Ready(Err(reason)),
            }
            let is =
                |wanted: &Option<Id>, id| wanted.as_ref().is_none_or(|wanted| wanted.value() == id);
            let matches = start.front(lease).is_some_and(|front| {
                is(&self.message_id, front.message_id)
                    && is(&self.correlation_id, front.correlation_id)
            });
            let is_ours = matches && (!takes || ready!(qmgr.lock(lease, waker)));
            if let Some((lease, _)) = self.offered.take().filter(|_| is_ours) {
                return Poll::Ready(Ok(Got::Message(lease)));
            }
        }
        context.waker.wake_by_ref();
        Poll::Pending
    }
}

/// An SQL string at the start of `text`, and what follows it.
fn string_literal(text: &str) -> Option<(String, &str)> {
    let (mut value, mut rest) = (String::new(), text.strip_prefix('\'')?);
    loop {
        let (part, after) = rest.split_once('\'')?;
        value += part;
        let Some(after_quote) = after.strip_prefix('\'') else { return Some((value, after)) };
        value.push('\'');
        rest = after_quote;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<(Option<Id>, Option<Id>)> {
        let mut selector = Selector::default();
        selector.add_terms(text).map(|()| (selector.message_id, selector.correlation_id))
    }

    #[test]
    fn ids_of_every_type_can_be_asked_for() {
        let string = |text: &str| Some(Id::String(text.into()));
        assert_eq!(parse("JMSCorrelationID='it''s = x'"), Some((None, string("it's = x"))));
        assert_eq!(
            parse(
                " (JMSMessageID = 'ID:AMQP_ULONG:7') and(JMSCorrelationID = 'ID:AMQP_BINARY:0aFF') "
            ),
            Some((Some(Id::Ulong(7)), Some(Id::Binary([10, 255].into()))))
        );
        assert_eq!(Some(Id::parse("ID:AMQP_NO_PREFIX:a:b")), string("a:b"));
        assert_eq!(
            Id::parse("ID:AMQP_UUID:01010101-0101-0101-0101-010101010101"),
            Id::Uuid([1; 16])
        );
        assert_eq!(parse(""), Some((None, None)));
    }

    #[test]
    fn any_other_selector_is_refused_rather_than_misread() {
        for text in [
            "colour = 'red'",
            "JMSMessageID <> 'a'",
            "JMSMessageID = 'a' OR JMSMessageID = 'b'",
            "JMSMessageID = 'a' AND JMSMessageID = 'b'",
            "JMSMessageID = 'a' AND ",
            "JMSMessageID = 'a' ANDJMSCorrelationID = 'b'",
            "(JMSMessageID = 'a'",
            "JMSMessageID = 'a')",
            "JMSMessageID = 'a",
            "JMSMessageID = 'a' éé",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
