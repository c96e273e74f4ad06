//! Finding the application properties that a selector names. A text is left where it is.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_amqp::{Form, OUTLINE_BYTES_MAX, Outline, Reader, Value};
use highbar_queues::Reason;

use super::window::{Message, STEP_WORK, Text, WINDOW_BYTES, Window};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Operand<'a> {
    /// Also the truth value "unknown".
    #[default]
    Null,
    Boolean(bool),
    /// Wide enough for both a long and a ulong.
    Exact(i128),
    Approximate(f64),
    Text(Text<'a>),
    /// It is there, but of a type that a selector cannot compare.
    Opaque,
}

impl Operand<'_> {
    /// For a value of a type with a fixed width.
    fn of_fixed(value: Value<'_>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Boolean(truth) => Self::Boolean(truth),
            Value::Timestamp(ms) => Self::Exact(ms.into()),
            Value::Float(number) => Self::Approximate(number.into()),
            Value::Double(number) => Self::Approximate(number),
            other => other.integer().map_or(Self::Opaque, Self::Exact),
        }
    }
}

/// By their numbers in `names`. `map_at` is where the section's value starts.
pub async fn find(
    names: &BTreeMap<Box<str>, usize>,
    map_at: Option<usize>,
    message: &Message<'_>,
) -> Result<Vec<Operand<'static>>, Reason> {
    let mut found = vec![Operand::Null; names.len()];
    let Some(at) = map_at.filter(|_| !names.is_empty()) else { return Ok(found) };
    let mut walk = Walk { message, window: Window::on(message), at };
    let Some((Form::Map, entries)) = walk.step().await? else { return Ok(found) };
    walk.at = entries.start;
    while walk.at < entries.end
        && let Some(key) = walk.value().await?
    {
        let number = match key {
            Operand::Text(Text::Stored(name)) if name.len() <= WINDOW_BYTES => {
                let name = &walk.window.from(name.start, name.len()).await?[..name.len()];
                str::from_utf8(name).ok().and_then(|name| names.get(name).copied())
            }
            _ => None,
        };
        let Some(value) = walk.value().await? else { break };
        if let Some(number) = number {
            found[number] = value;
        }
    }
    Ok(found)
}

struct Walk<'a> {
    message: &'a Message<'a>,
    window: Window<'a>,
    at: usize,
}

impl Walk<'_> {
    /// Passes one outline and its content. `None` if they are malformed, as no client's can be.
    async fn step(&mut self) -> Result<Option<(Form, Range<usize>)>, Reason> {
        self.message.spend(STEP_WORK).await;
        let outline = Outline::of(self.window.from(self.at, OUTLINE_BYTES_MAX).await?).ok();
        let (start, room) = (self.at, u64::from(self.message.length) - self.at as u64);
        Ok(outline.filter(|it| it.content.end <= room).map(|Outline { form, content }| {
            self.at += content.end as usize;
            (form, start + content.start as usize..self.at)
        }))
    }

    async fn value(&mut self) -> Result<Option<Operand<'static>>, Reason> {
        let start = self.at;
        let Some((form, content)) = self.step().await? else { return Ok(None) };
        let mut values_left = match form {
            Form::Text => return Ok(Some(Operand::Text(Text::Stored(content)))),
            Form::Fixed => {
                let bytes = self.window.from(start, OUTLINE_BYTES_MAX).await?;
                return Ok(Reader::new(bytes).value().ok().map(Operand::of_fixed));
            }
            Form::Described => 2_usize,
            Form::Map | Form::Other => 0,
        };
        while values_left > 0 {
            match self.step().await? {
                Some((Form::Described, _)) => values_left += 1,
                Some(_) => values_left -= 1,
                None => return Ok(None),
            }
        }
        Ok(Some(Operand::Opaque))
    }
}
