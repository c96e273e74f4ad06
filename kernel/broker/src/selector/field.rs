//! What a selector sees of a message: the JMS header fields as Qpid JMS maps them to AMQP, and
//! the values of application properties.

use alloc::borrow::Cow;
use core::cell::OnceCell;

use super::Expression;
use crate::message::properties::Operand;
use crate::message::window::{Head, Text};
use crate::message::{PRIORITY_IF_ABSENT, PRIORITY_MAX, Timestamp, Value, id};

/// The message ID and the correlation ID as texts, made once however often they are named.
pub type Spellings<'a> = [OnceCell<Option<Cow<'a, str>>>; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdField {
    Message,
    Correlation,
}

/// Reads any other header field.
pub type Field = for<'a> fn(&Head<'a>) -> Operand<'a>;

/// `None` for the name of an application property.
pub(super) fn named(name: &str) -> Option<Expression> {
    Some(Expression::Field(match name {
        "JMSMessageID" => return Some(Expression::Id(IdField::Message)),
        "JMSCorrelationID" => return Some(Expression::Id(IdField::Correlation)),
        "JMSDeliveryMode" => {
            |it| text(Some(if it.header.durable { "PERSISTENT" } else { "NON_PERSISTENT" }))
        }
        "JMSPriority" => |it| {
            let priority = it.header.priority.unwrap_or(PRIORITY_IF_ABSENT);
            Operand::Exact(priority.min(PRIORITY_MAX).into())
        },
        "JMSTimestamp" => |it| time(it.properties.creation_time),
        "JMSExpiration" => |it| time(it.properties.absolute_expiry_time),
        "JMSType" => |it| text(it.properties.subject),
        "JMSDestination" => |it| text(it.properties.to),
        "JMSReplyTo" => |it| text(it.properties.reply_to),
        "JMSRedelivered" => |it| Operand::Boolean(it.failed_deliveries > 0),
        "JMSXDeliveryCount" => |it| Operand::Exact(it.failed_deliveries + 1),
        "JMSXUserID" => |it| text(it.properties.user_id.and_then(|id| str::from_utf8(id).ok())),
        "JMSXGroupID" => |it| text(it.properties.group_id),
        "JMSXGroupSeq" => |it| {
            // JMS has only signed integers, and sends a negative one as its bits.
            let number = it.properties.group_sequence.map(u32::cast_signed);
            number.map_or(Operand::Null, |number| Operand::Exact(number.into()))
        },
        "JMS_AMQP_REPLY_TO_GROUP_ID" => |it| text(it.properties.reply_to_group_id),
        _ => return None,
    }))
}

fn text(text: Option<&str>) -> Operand<'_> {
    text.map_or(Operand::Null, |it| Operand::Text(Text::Held(it)))
}

fn time(time: Option<Timestamp>) -> Operand<'static> {
    Operand::Exact(time.unwrap_or_default().0.into())
}

impl IdField {
    pub fn of<'a>(self, head: &Head<'a>) -> Value<'a> {
        match self {
            Self::Message => head.properties.message_id,
            Self::Correlation => head.properties.correlation_id,
        }
    }

    pub fn spelt<'a, 'm>(self, head: &Head<'m>, spellings: &'a Spellings<'m>) -> Operand<'a> {
        let spell = || id::spelling(self.of(head), self == Self::Message);
        text(spellings[self as usize].get_or_init(spell).as_deref())
    }
}
