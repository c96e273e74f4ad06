//! What Artemis does when its file says nothing, where Highbar would do otherwise.

use crate::import::node::Outcome::{Mapped, Unsupported};
use crate::import::notes::Usual;

pub const DEFAULTS: &[Usual] = &[
    Usual("auto-create-queues", "true", Mapped, "A QMODEL with ONDEMAND('**')"),
    Usual("auto-delete-queues", "true", Unsupported, "A queue made on demand stays until DELETE"),
    Usual(
        "default-address-routing-type",
        "MULTICAST",
        Unsupported,
        "An unknown address becomes a queue, and its consumers share the messages",
    ),
    Usual("wildcard-addresses", "on", Unsupported, "A consumer names one queue, not a pattern"),
    Usual(
        "default-group-buckets",
        "-1",
        Unsupported,
        "Artemis keeps a group's messages to one consumer, and Highbar does not; use one \
         consumer, or a selector on JMSXGroupID",
    ),
    Usual(
        "dead-letter-address",
        "none",
        Unsupported,
        "Artemis drops a message that is rejected, or fails too often. Here the first goes to the \
         dead-letter queue, and the second stays on its queue",
    ),
    Usual(
        "max-delivery-attempts",
        "10",
        Mapped,
        "BOTHRESH(10) where there is a dead-letter address",
    ),
    Usual(
        "id-cache-size",
        "20000",
        Unsupported,
        "_AMQ_DUPL_ID is not read; producers can number their messages instead",
    ),
    Usual("scheduled delivery", "on", Unsupported, "Messages cannot be delayed"),
    Usual(
        "transaction-timeout",
        "300000",
        Unsupported,
        "There is no XA, and a unit of work lasts until its connection ends",
    ),
    Usual(
        "connection-ttl-override",
        "60 s of silence",
        Unsupported,
        "A connection is closed after 120 s of silence",
    ),
    Usual("max-disk-usage", "90", Unsupported, "The volume may fill its disk; set DISKMAX"),
    Usual("global-max-size", "half the heap", Mapped, "MQM is 512M unless it is set"),
];
