//! What becomes of each property of ActiveMQ that is not translated.

use crate::import::report::{Rule, UNKNOWN, mapped, not_needed, unsupported};
use crate::import::shared_store::{JDBC_STORE, SHARED_JOURNAL};

/// What ActiveMQ does when its file says nothing, where Highbar would do otherwise.
pub const DEFAULTS: &[Rule] = &[
    mapped("queues on demand=on", "A QMODEL with ONDEMAND('**')"),
    mapped("prioritizedMessages=false", "MSGDLVSQ(FIFO)"),
    mapped("deadLetterStrategy=shared", "BOQNAME('ActiveMQ.DLQ')"),
    mapped("maximumRedeliveries=6, in its clients", "BOTHRESH(7)"),
    mapped("processExpired=true", "EXPIRYQ, which names the queue for its dead letters"),
    unsupported("processNonPersistent=false", "Nonpersistent messages become dead letters too"),
    mapped("messageGroupMapFactory=cached", "MSGGROUP(ENABLED), which has 32,767 buckets"),
    unsupported(
        "enableAudit=true",
        "Duplicates are not found by message ID; producers can number their messages instead",
    ),
    unsupported("useVirtualTopics=true", "Nothing feeds a Consumer.*.VirtualTopic.> queue"),
    unsupported("wildcard and composite destinations=on", "An address names one queue"),
    unsupported("advisorySupport=true", "There are no advisory topics; see /metrics"),
    unsupported("sendFailIfNoSpace=false", "A put to a full volume is rejected, not held"),
    mapped("memoryUsage=1 gb", "MQM is 512M unless it is set"),
    unsupported("storeUsage=100 gb", "The volume may fill its disk; set VOLUME"),
    unsupported(
        "authorizationPlugin=none",
        "A client of ActiveMQ may do anything. Here each needs a user, and authority by SET AUTHREC",
    ),
];

pub const RULES: &[Rule] = &[
    // The store
    unsupported(
        "jdbcPersistenceAdapter journalPersistenceAdapterFactory journalPersistenceAdapter
        persistenceFactory",
        JDBC_STORE,
    ),
    unsupported("locker lockKeepAlivePeriod=0 databaseLockedWaitDelay", SHARED_JOURNAL),
    unsupported("useLock=true", "A volume is always locked"),
    unsupported(
        "mKahaDB levelDB replicatedLevelDB amqPersistenceAdapter",
        "Only the settings of a single KahaDB are read; one volume serves every queue",
    ),
    unsupported(
        "persistent=true memoryPersistenceAdapter",
        "Durable messages are always logged; send them as not durable instead",
    ),
    unsupported("deleteAllMessagesOnStartup=false", "Use CLEAR QLOCAL in the --mqsc file"),
    not_needed(
        "cleanupInterval cleanupOnStop compactAcksAfterNoGC compactAcksIgnoresStoreGrowth
        enableAckCompaction",
        "The log is a ring that checkpoints free, so it is never cleaned or compacted",
    ),
    not_needed("preallocationScope", "The whole log is always allocated at the start"),
    not_needed(
        "concurrentStoreAndDispatchQueues concurrentStoreAndDispatchTopics",
        "A message is delivered only once it is flushed, and flushes are shared",
    ),
    unsupported(
        "journalDiskSyncInterval",
        "What is not flushed at once is flushed by the next checkpoint",
    ),
    not_needed(
        "indexDirectory indexCacheSize indexWriteBatchSize enableIndexWriteAsync
        enableIndexDiskSyncs enableIndexPageCaching enableIndexRecoveryFile useIndexLFRUEviction
        indexLFUEvictionFactor forceRecoverIndex archiveCorruptedIndex",
        "Each queue's index is in the volume, is written by checkpoints, and is never rebuilt",
    ),
    unsupported(
        "archiveDataLogs=false directoryArchive",
        "The log is used again, not archived; see highbar backup",
    ),
    not_needed(
        "checksumJournalFiles checkForCorruptJournalFiles",
        "Every record has a checksum that is always checked; see highbar verify",
    ),
    unsupported(
        "ignoreMissingJournalfiles=false",
        "Damage is never passed over; see highbar salvage",
    ),
    not_needed("storeOpenWireVersion", "Messages are stored as AMQP"),
    // Memory and the disk
    unsupported("percentOfJvmHeap", "There is no Java heap; set MQM to a size"),
    unsupported(
        "tempUsage tmpDataDirectory",
        "Nonpersistent messages are paged to the same volume",
    ),
    unsupported(
        "sendFailIfNoSpace=true sendFailIfNoSpaceAfterTimeout",
        "A put to a full volume is always rejected",
    ),
    not_needed(
        "storeCursor fileQueueCursor useCache maxPageSize maxBrowsePageSize
        cursorMemoryHighWaterMark lazyDispatch optimizedDispatch queuePrefetch
        queueBrowserPrefetch reduceMemoryFootprint",
        "Messages are read ahead at the consumer's rate, and sent as its credit allows",
    ),
    // Queues
    unsupported(
        "topic virtualDestinationInterceptor destinationInterceptors= useVirtualTopics=false
        useMirroredQueues=false",
        "There are no topics or composite queues; a QALIAS gives one queue a second name",
    ),
    unsupported(
        "schedulerSupport=false jobSchedulerUsage jobSchedulerStore",
        "The AMQ_SCHEDULED properties are not read; use JMS's delivery delay",
    ),
    unsupported("processNonPersistent=true", "Nonpersistent messages become dead letters too"),
    unsupported(
        "discarding discardingDLQBrokerPlugin",
        "Dead letters are kept; CLEAR QLOCAL removes them",
    ),
    unsupported(
        "useQueueForQueueMessages=true useQueueForTopicMessages=true topicPrefix topicSuffix",
        "Dead letters always go to a queue",
    ),
    not_needed("expireMessagesPeriod", "Expired messages are found each second, with no scan"),
    unsupported(
        "gcInactiveDestinations=false schedulePeriodForDestinationPurge=0 inactiveTimeoutBeforeGC
        inactiveTimoutBeforeGC",
        "Only a command deletes a queue, unless it is a temporary one",
    ),
    not_needed("messageGroupMapFactory", "Each queue hashes its groups to 32,767 buckets"),
    unsupported(
        "slowConsumerStrategy",
        "highbar doctor finds stalled consumers, and STOP CONN ends one",
    ),
    unsupported(
        "enableAudit=false maxProducersToAudit maxAuditDepth maxFailoverProducersToTrack
        failoverProducersAuditDepth",
        "Producers can number their messages, to have duplicates dropped",
    ),
    // Other brokers, and security
    unsupported(
        "networkConnectors= jmsBridgeConnectors=",
        "Define a remote queue and a sender channel",
    ),
    unsupported(
        "simpleAuthenticationPlugin jaasAuthenticationPlugin jaasCertificateAuthenticationPlugin
        jaasDualAuthenticationPlugin",
        "Users and groups are the queue manager's own: see DEFINE USER",
    ),
    unsupported("sslContext", "Convert the key store to PEM, for --tls-cert and --tls-key"),
    unsupported("wireFormat.maxFrameSize", "Limit messages by MAXMSGL"),
    // The process
    unsupported(
        "managementContext useJmx=false enableStatistics statisticsBrokerPlugin loggingBrokerPlugin",
        "MQSC, the web console and /metrics take its place",
    ),
    unsupported("advisorySupport=false", "There are no advisory topics; see /metrics"),
    not_needed(
        "bean id shutdownHooks useShutdownHook start startAsync restartAllowed",
        "It is Spring's wiring; give any ${...} a value with --define",
    ),
    unsupported("destinations= plugins= transportConnectors= policyEntries= kahaDB=", UNKNOWN),
];
