//! What ActiveMQ does when its file says nothing, where Highbar would do otherwise.

use crate::import::node::Outcome::{Mapped, Unsupported};
use crate::import::notes::Usual;

pub const DEFAULTS: &[Usual] = &[
    Usual("queues on demand", "on", Mapped, "A QMODEL with ONDEMAND('**')"),
    Usual("prioritizedMessages", "false", Mapped, "MSGDLVSQ(FIFO)"),
    Usual("deadLetterStrategy", "shared", Mapped, "BOQNAME('ActiveMQ.DLQ')"),
    Usual("maximumRedeliveries", "6, in its clients", Mapped, "BOTHRESH(7)"),
    Usual(
        "processExpired",
        "true",
        Unsupported,
        "ActiveMQ keeps an expired persistent message as a dead letter. Here it is dropped, and \
         counted in EXPIRED",
    ),
    Usual(
        "processNonPersistent",
        "false",
        Unsupported,
        "Nonpersistent messages become dead letters too",
    ),
    Usual(
        "messageGroupMapFactory",
        "cached",
        Unsupported,
        "ActiveMQ keeps a group's messages to one consumer, and Highbar does not; use one \
         consumer, or a selector on JMSXGroupID",
    ),
    Usual(
        "enableAudit",
        "true",
        Unsupported,
        "Duplicates are not found by message ID; producers can number their messages instead",
    ),
    Usual(
        "useVirtualTopics",
        "true",
        Unsupported,
        "Nothing feeds a Consumer.*.VirtualTopic.> queue",
    ),
    Usual("wildcard and composite destinations", "on", Unsupported, "An address names one queue"),
    Usual("advisorySupport", "true", Unsupported, "There are no advisory topics; see /metrics"),
    Usual(
        "sendFailIfNoSpace",
        "false",
        Unsupported,
        "A put to a full volume is rejected, not held",
    ),
    Usual("memoryUsage", "1 gb", Mapped, "MQM is 512M unless it is set"),
    Usual("storeUsage", "100 gb", Unsupported, "The volume may fill its disk; set VOLUME"),
    Usual(
        "authorizationPlugin",
        "none",
        Unsupported,
        "A client of ActiveMQ may do anything. Here each needs a user, and authority by SET AUTHREC",
    ),
];
