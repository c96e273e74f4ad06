//! MQ's reason codes.

macro_rules! reasons {
    ($($variant:ident = $code:literal, $name:literal, $meaning:literal;)*) => {
        /// Why a call failed. Several may share one MQ code; the text tells them apart.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
        pub enum Reason {
            $(#[doc = $meaning] #[error("{} {}: {}", $code, $name, $meaning)] $variant,)*
        }

        impl Reason {
            pub fn code(self) -> u32 {
                match self { $(Self::$variant => $code,)* }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

reasons! {
    AliasBaseType = 2001, "MQRC_ALIAS_BASE_Q_TYPE_ERROR", "an alias must name a local or remote queue";
    DefinitionTooLong = 2010, "MQRC_DATA_LENGTH_ERROR",
        "the name and attributes take more than 1504 bytes; shorten a name or a text";
    DelayPastExpiry = 2013, "MQRC_EXPIRY_ERROR", "the delivery delay is longer than CAPEXPRY";
    GetInhibited = 2016, "MQRC_GET_INHIBITED", "the queue has GET(DISABLED)";
    SyncpointLimitReached = 2024, "MQRC_SYNCPOINT_LIMIT_REACHED",
        "a unit of work may hold MAXUMSGS messages, and a quarter of MQM or of the log";
    MessageTooBigForQueue = 2030, "MQRC_MSG_TOO_BIG_FOR_Q",
        "the message is longer than the queue's MAXMSGL";
    MessageTooBigForQmgr = 2031, "MQRC_MSG_TOO_BIG_FOR_Q_MGR",
        "the message is longer than the queue manager's MAXMSGL, or a quarter of MQM or of the log";
    MessageGone = 2033, "MQRC_NO_MSG_AVAILABLE", "the message was removed while it was being read";
    NotAuthorized = 2035, "MQRC_NOT_AUTHORIZED", "the user lacks authority; the console says which";
    NotOpenForInput = 2037, "MQRC_NOT_OPEN_FOR_INPUT", "the queue is not open for input";
    NotOpenForOutput = 2039, "MQRC_NOT_OPEN_FOR_OUTPUT", "the queue is not open for output";
    ObjectInUse = 2042, "MQRC_OBJECT_IN_USE", "the queue is open, or has uncommitted messages";
    InputIsExclusive = 2042, "MQRC_OBJECT_IN_USE",
        "the queue is already open for input, and that cannot be shared";
    ObjectTypeError = 2043, "MQRC_OBJECT_TYPE_ERROR", "the name belongs to another type of object";
    StreamIsChained = 2043, "MQRC_OBJECT_TYPE_ERROR", "a stream queue cannot have a STREAMQ of its own";
    RemoteQueueHasNoMessages = 2045, "MQRC_OPTION_NOT_VALID_FOR_TYPE", "a remote queue can only be put to";
    PersistentNotAllowed = 2048, "MQRC_PERSISTENT_NOT_ALLOWED",
        "a persistent message cannot be moved to a temporary queue";
    PutInhibited = 2051, "MQRC_PUT_INHIBITED", "the queue has PUT(DISABLED)";
    QueueDeleted = 2052, "MQRC_Q_DELETED", "the queue has been deleted";
    QueueFull = 2053, "MQRC_Q_FULL", "the queue has reached MAXDEPTH";
    QueueMemoryFull = 2053, "MQRC_Q_FULL",
        "the queue's messages have reached its MAXMEM, or QMAXMEM, and its policy is FAIL";
    QueueNotEmpty = 2055, "MQRC_Q_NOT_EMPTY", "the queue holds messages";
    TooMuchUncommitted = 2071, "MQRC_STORAGE_NOT_AVAILABLE",
        "other units of work hold as many gets, queues or spills as they may between them; commit sooner";
    SpillLost = 2071, "MQRC_STORAGE_NOT_AVAILABLE",
        "uncommitted messages that were spilled to the volume cannot be read back; put them again";
    StreamIsBusy = 2071, "MQRC_STORAGE_NOT_AVAILABLE",
        "the copy would have had to wait for a checkpoint or a sweep";
    UnknownAliasBase = 2082, "MQRC_UNKNOWN_ALIAS_BASE_Q", "the alias's TARGET does not exist";
    UnknownObjectName = 2085, "MQRC_UNKNOWN_OBJECT_NAME", "no object has that name";
    UnknownRemoteQmgr = 2087, "MQRC_UNKNOWN_REMOTE_Q_MGR",
        "no XMITQ is given, no queue is named like the remote queue manager, and there is no DEFXMITQ";
    AmbiguousRemoteQmgr = 2087, "MQRC_UNKNOWN_REMOTE_Q_MGR",
        "RQMNAME(HIGHBAR) may mean this queue manager or a partner; give an XMITQ, or a blank RQMNAME";
    NotATransmissionQueue = 2092, "MQRC_XMIT_Q_USAGE_ERROR", "the transmission queue lacks USAGE(XMITQ)";
    ObjectAlreadyExists = 2100, "MQRC_OBJECT_ALREADY_EXISTS", "a queue already has the dynamic queue's name";
    ObjectDamaged = 2101, "MQRC_OBJECT_DAMAGED", "a pool record of the message is damaged";
    VolumeFailed = 2102, "MQRC_RESOURCE_PROBLEM",
        "a write to the volume has failed or hung, so nothing more can be confirmed";
    TooManyObjects = 2102, "MQRC_RESOURCE_PROBLEM",
        "there are as many objects as CTKA's MAXQ allows; ZCTKA ALTER MAXQ-n raises it at once";
    TooManyDynamicQueues = 2102, "MQRC_RESOURCE_PROBLEM",
        "the last eighth of CTKA's MAXQ is kept from dynamic queues";
    TableFull = 2102, "MQRC_RESOURCE_PROBLEM",
        "users, channels, rules, ledgers and series may take 64 MB in all";
    NoEcb = 2102, "MQRC_RESOURCE_PROBLEM", "no ECB is free";
    ObjectNameError = 2152, "MQRC_OBJECT_NAME_ERROR", "a name is 1 to 255 letters, digits or . / _ % - :";
    Quiescing = 2161, "MQRC_Q_MGR_QUIESCING", "the system is not in NORM state";
    RemoteNameMissing = 2184, "MQRC_REMOTE_Q_NAME_ERROR", "the remote queue has no RNAME";
    MessageTooBigForChannel = 2218, "MQRC_MSG_TOO_BIG_FOR_CHANNEL",
        "the message is longer than the channel's MAXMSGL";
    StorageMediumFull = 2192, "MQRC_STORAGE_MEDIUM_FULL",
        "the volume is full: it has reached VOLUME, or the disk under it has no space";
    DiskCeiling = 2192, "MQRC_STORAGE_MEDIUM_FULL",
        "the disk under the volume is as full as DISKMAX allows; get messages, or free space";
    UnknownTransmissionQueue = 2196, "MQRC_UNKNOWN_XMIT_Q", "the remote queue's XMITQ does not exist";
    NoDestination = 2260, "MQRC_XQH_ERROR",
        "the message was put straight on a transmission queue, and not through a remote queue";
    Standby = 2543, "MQRC_STANDBY_Q_MGR", "this is a copy, which only its partner can change";
    Resyncing = 2543, "MQRC_STANDBY_Q_MGR", "this copy is being resynchronized";
}
