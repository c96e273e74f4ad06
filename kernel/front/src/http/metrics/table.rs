//! Each metric, and the MQSC keyword that it is read from.

use Reading::{CopyStates, Is, Milliseconds, Number, Percent, Records, States};

pub struct Metric {
    /// After `highbar_`. A counter's ends in `_total`.
    pub name: &'static str,
    /// Neighbours with one name differ in this. It may be empty.
    pub label: &'static str,
    pub keyword: &'static str,
    pub reading: Reading,
    pub help: &'static str,
}

#[derive(Clone, Copy)]
pub enum Reading {
    Number,
    /// Shown in bytes.
    Records,
    /// Shown in seconds.
    Milliseconds,
    /// Shown as a ratio.
    Percent,
    /// 1 if the value is this word.
    Is(&'static str),
    /// A series for each word, under the label `state`, of which one is 1.
    States(&'static [&'static str]),
    /// The same, for those of HA and DR.
    CopyStates,
}

const fn metric(
    name: &'static str,
    keyword: &'static str,
    reading: Reading,
    help: &'static str,
) -> Metric {
    Metric { name, label: "", keyword, reading, help }
}

const fn part(
    name: &'static str,
    label: &'static str,
    keyword: &'static str,
    help: &'static str,
) -> Metric {
    Metric { name, label, keyword, reading: Number, help }
}

#[rustfmt::skip]
pub const QUEUE_MANAGER: &[Metric] = &[
    metric("volume_ok",                   "VOLUME",   Is("OK"),      "Whether the volume works: 0 if it has failed or hangs."),
    metric("serving",                     "STATUS",   Is("RUNNING"), "Whether clients can put and get: 0 on a standby."),
    metric("depth",                       "CURDEPTH", Number,        "Messages on all queues."),
    metric("restart_seconds",             "RSTTIME",  Milliseconds,  "How long the last restart took."),
    metric("connections",                 "CONNS",    Number,        "AMQP connections."),
    metric("ecbs",                        "ECBS",     Number,        "ECBs in use."),
    metric("mqm_size_bytes",              "MQMTOTAL", Records,       "The size of MQM."),
    metric("mqm_used_bytes",              "MQMINUSE", Records,       "MQM in use."),
    metric("mqm_high_water_bytes",        "MQMHW",    Records,       "The most MQM that has been in use."),
    metric("mqm_sweep_level_ratio",       "MQMSWPL",  Percent,       "The use of MQM at which sweeping starts."),
    metric("mqm_sweep_target_ratio",      "MQMSWPT",  Percent,       "The use of MQM at which sweeping stops."),
    metric("swbs_limit",                  "SWBTOTAL", Number,        "SWBs in all."),
    metric("swbs_used",                   "SWBINUSE", Number,        "SWBs in use."),
    metric("log_size_bytes",              "LOGTOTAL", Records,       "The size of the recovery log."),
    metric("log_used_bytes",              "LOGUSED",  Records,       "Recovery log that a restart would replay."),
    metric("pool_size_bytes",             "POOLSIZE", Records,       "The pool as it has grown so far."),
    metric("pool_limit_bytes",            "POOLMAX",  Records,       "The most that the pool can grow to."),
    metric("pool_used_bytes",             "POOLUSED", Records,       "Pool in use."),
    metric("checkpoints_total",           "CHKPTS",   Number,        "Checkpoints that had something to write."),
    metric("checkpoint_last_seconds",     "CHKPTLST", Milliseconds,  "How long the last checkpoint took."),
    metric("checkpoint_longest_seconds",  "CHKPTHI",  Milliseconds,  "How long the longest checkpoint took."),
    metric("volume_read_bytes_total",     "RECREAD",  Records,       "Read from the volume."),
    metric("volume_written_bytes_total",  "RECWRITE", Records,       "Written to the volume."),
    metric("volume_flushes_total",        "FLUSHES",  Number,        "Flushes of the volume."),
    metric("volume_damaged_records_total", "RECBAD",  Number,        "Records that were read and found damaged."),
    metric("volume_ios_in_flight",        "IOACTIVE", Number,        "Reads, writes and flushes that have not ended."),
];

/// Each is read as a number, or as records.
#[rustfmt::skip]
pub const QUEUE: &[Metric] = &[
    metric("queue_depth",              "CURDEPTH", Number,  "Messages on the queue."),
    metric("queue_depth_limit",        "MAXDEPTH", Number,  "The queue's MAXDEPTH."),
    metric("queue_bytes",              "CURBYTES", Number,  "The length of all messages on the queue."),
    part("queue_messages", "place=\"resident\"",     "RESMSGS", "Messages by where they are: memory, memory and pool, or pool."),
    part("queue_messages", "place=\"checkpointed\"", "CHKMSGS", ""),
    part("queue_messages", "place=\"swept\"",        "SWPMSGS", ""),
    metric("queue_delayed",            "DELAYED",  Number,  "Messages that wait for their delivery time."),
    metric("queue_uncommitted",        "UNCOM",    Number,  "Uncommitted puts and unsettled gets."),
    metric("queue_damaged",            "DAMAGED",  Number,  "Messages found in damaged records."),
    metric("queue_unreadable",         "UNREAD",   Number,  "Messages that the disk now fails to read."),
    metric("queue_oldest_age_seconds", "MSGAGE",   Number,  "How long the oldest message has been on the queue."),
    metric("queue_consumers",          "IPPROCS",  Number,  "Handles that are open for input."),
    metric("queue_producers",          "OPPROCS",  Number,  "Handles that are open for output."),
    part("queue_puts_total",      "persistent=\"true\"",  "PMSGS",   "Messages put."),
    part("queue_puts_total",      "persistent=\"false\"", "NPMSGS",  ""),
    part("queue_put_bytes_total", "persistent=\"true\"",  "PBYTES",  "The length of the messages put."),
    part("queue_put_bytes_total", "persistent=\"false\"", "NPBYTES", ""),
    metric("queue_gets_total",         "GETS",     Number,  "Messages removed by gets."),
    metric("queue_expired_total",      "EXPIRED",  Number,  "Messages that expired."),
    metric("queue_dead_letters_total", "DEADMSGS", Number,  "Messages moved off the queue to a backout or dead-letter queue."),
    metric("queue_duplicates_total",   "DUPMSGS",  Number,  "Numbered messages that were dropped as duplicates."),
    metric("queue_poison_messages",    "POISON",   Number,  "Messages that consumers keep failing on."),
    metric("queue_mqm_bytes",          "MQMS",     Records, "MQM that the queue holds."),
    metric("queue_pool_bytes",         "POOLS",    Records, "Pool that the queue holds."),
    metric("queue_sweeps_total",       "SWEEPS",   Number,  "Sweeps of the queue."),
    part("queue_unsweeps_total", "kind=\"proactive\"", "PROUNSWP", "Unsweeps: ahead of a getter, or with a getter waiting."),
    part("queue_unsweeps_total", "kind=\"reactive\"",  "REAUNSWP", ""),
];

#[rustfmt::skip]
pub const HA: &[Metric] = &[
    metric("ha_active",            "HAROLE",    Is("Primary"), "Whether this is the active half of its pair."),
    metric("ha_state",             "HASTATUS",  CopyStates, "The state of the pair."),
    metric("ha_out_of_sync_bytes", "OUTOFSYNC", Number, "Logged work that the standby lacks."),
    metric("ha_links_up",          "LINKSUP",   Number, "Links on which the partner answers."),
    metric("ha_witness_lost",      "WITNESS",   Is("Unavailable"), "Whether there is a witness that does not answer."),
    metric("ha_epoch",             "EPOCH",     Number, "It rises with each takeover, and each spell without the standby."),
];

#[rustfmt::skip]
pub const DR: &[Metric] = &[
    metric("dr_primary",           "DRROLE",    Is("Primary"), "Whether this is the primary site."),
    metric("dr_state",             "DRSTATUS",  CopyStates, "The state of disaster recovery."),
    metric("dr_out_of_sync_bytes", "OUTOFSYNC", Number, "Logged work that the secondary lacks."),
];

#[rustfmt::skip]
pub const SENDER: &[Metric] = &[
    metric("channel_state",          "STATUS",  States(SENDING), "The state of a sender channel."),
    metric("channel_backlog",        "XQMSGSA", Number, "Messages on its transmission queue."),
    metric("channel_messages_total", "MSGS",    Number, "Messages that it has sent."),
];

const SENDING: &[&str] =
    &["INACTIVE", "BINDING", "RUNNING", "PAUSED", "RETRYING", "STOPPING", "STOPPED"];
