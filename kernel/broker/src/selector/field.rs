//! What a selector sees of a message: the JMS header fields as Qpid JMS maps them to AMQP, and
//! the values of application properties.

use alloc::borrow::Cow;
use core::cell::OnceCell;

use crate::message::properties::Operand;
use crate::message::window::{Head, Text};
use crate::message::{PRIORITY_IF_ABSENT, PRIORITY_MAX, Timestamp, Value, id};

/// The message ID and the correlation ID as texts, made once however often they are named.
pub type Spellings<'a> = [OnceCell<Option<Cow<'a, str>>>; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    MessageId,
    CorrelationId,
    DeliveryMode,
    Priority,
    Timestamp,
    Expiration,
    Type,
    Destination,
    ReplyTo,
    Redelivered,
    DeliveryCount,
    UserId,
    GroupId,
    GroupSequence,
    ReplyToGroupId,
}

impl Field {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "JMSMessageID" => Self::MessageId,
            "JMSCorrelationID" => Self::CorrelationId,
            "JMSDeliveryMode" => Self::DeliveryMode,
            "JMSPriority" => Self::Priority,
            "JMSTimestamp" => Self::Timestamp,
            "JMSExpiration" => Self::Expiration,
            "JMSType" => Self::Type,
            "JMSDestination" => Self::Destination,
            "JMSReplyTo" => Self::ReplyTo,
            "JMSRedelivered" => Self::Redelivered,
            "JMSXDeliveryCount" => Self::DeliveryCount,
            "JMSXUserID" => Self::UserId,
            "JMSXGroupID" => Self::GroupId,
            "JMSXGroupSeq" => Self::GroupSequence,
            "JMS_AMQP_REPLY_TO_GROUP_ID" => Self::ReplyToGroupId,
            _ => return None,
        })
    }

    pub fn is_id(self) -> bool {
        matches!(self, Self::MessageId | Self::CorrelationId)
    }

    /// For a field that [`Self::is_id`].
    pub fn id<'a>(self, head: &Head<'a>) -> Value<'a> {
        match self {
            Self::MessageId => head.properties.message_id,
            _ => head.properties.correlation_id,
        }
    }

    pub fn of<'a, 'm>(
        self,
        head: &Head<'m>,
        spellings: &'a Spellings<'m>,
        backout_count: u32,
    ) -> Operand<'a> {
        let Head { header, properties, .. } = head;
        let text =
            |text: Option<&'a str>| text.map_or(Operand::Null, |it| Operand::Text(Text::Held(it)));
        let time = |time: Option<Timestamp>| Operand::Exact(time.unwrap_or_default().0.into());
        let failed_deliveries = i128::from(header.delivery_count) + i128::from(backout_count);
        match self {
            Self::MessageId | Self::CorrelationId => {
                let spell = || id::spelling(self.id(head), self == Self::MessageId);
                text(spellings[usize::from(self == Self::MessageId)].get_or_init(spell).as_deref())
            }
            Self::DeliveryMode if header.durable => text(Some("PERSISTENT")),
            Self::DeliveryMode => text(Some("NON_PERSISTENT")),
            Self::Priority => Operand::Exact(
                header.priority.unwrap_or(PRIORITY_IF_ABSENT).min(PRIORITY_MAX).into(),
            ),
            Self::Timestamp => time(properties.creation_time),
            Self::Expiration => time(properties.absolute_expiry_time),
            Self::Type => text(properties.subject),
            Self::Destination => text(properties.to),
            Self::ReplyTo => text(properties.reply_to),
            Self::Redelivered => Operand::Boolean(failed_deliveries > 0),
            Self::DeliveryCount => Operand::Exact(failed_deliveries + 1),
            Self::UserId => text(properties.user_id.and_then(|bytes| str::from_utf8(bytes).ok())),
            Self::GroupId => text(properties.group_id),
            // JMS has only signed integers, and sends a negative one as its bits.
            Self::GroupSequence => properties
                .group_sequence
                .map_or(Operand::Null, |number| Operand::Exact(number.cast_signed().into())),
            Self::ReplyToGroupId => text(properties.reply_to_group_id),
        }
    }
}
