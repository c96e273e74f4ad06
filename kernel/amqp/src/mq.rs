//! What the MQI and the queue manager must agree on about a message.

/// The highest MAXMSGL.
pub const DATA_BYTES_MAX: u32 = 100 << 20;
/// Of the application properties in which the MQI keeps its descriptor.
pub const DESCRIPTOR_PREFIX: &str = "JMS_IBM_MQMD_";
/// Qpid JMS puts it on every message, and leaves the header out to mean NON_PERSISTENT.
pub const JMS_TYPE_ANNOTATION: &str = "x-opt-jms-msg-type";
/// On a message with a `reply-to`: the name of the queue manager that it first left. It stays.
pub const ORIGIN_ANNOTATION: &str = "x-opt-mq-reply-to-qmgr";
