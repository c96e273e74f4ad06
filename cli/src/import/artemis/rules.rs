//! What becomes of each property of Artemis that is not translated.

use crate::import::report::{Rule, UNKNOWN, mapped, not_needed, unsupported};
use crate::import::shared_store::{JDBC_STORE, SHARED_JOURNAL};

/// What Artemis does when its file says nothing, where Highbar would do otherwise.
pub const DEFAULTS: &[Rule] = &[
    mapped("auto-create-queues=true", "A QMODEL with ONDEMAND('**')"),
    unsupported("auto-delete-queues=true", "A queue made on demand stays until DELETE"),
    unsupported(
        "default-address-routing-type=MULTICAST",
        "An unknown address becomes a queue, and its consumers share the messages",
    ),
    unsupported("wildcard-addresses=on", "A consumer names one queue, not a pattern"),
    mapped("default-group-buckets=-1", "MSGGROUP(ENABLED), which has 32,767 buckets"),
    unsupported(
        "dead-letter-address=none",
        "Artemis drops a message that is rejected, or fails too often. Here the first goes to the \
         dead-letter queue, and the second stays on its queue",
    ),
    mapped("max-delivery-attempts=10", "BOTHRESH(10) where there is a dead-letter address"),
    unsupported(
        "id-cache-size=20000",
        "_AMQ_DUPL_ID is not read; producers can number their messages instead",
    ),
    unsupported(
        "scheduled delivery=on",
        "_AMQ_SCHED_DELIVERY is not read; use JMS's delivery delay, or x-opt-delivery-time",
    ),
    unsupported(
        "transaction-timeout=300000",
        "There is no XA, and a unit of work lasts until its connection ends",
    ),
    unsupported(
        "connection-ttl-override=60 s of silence",
        "A connection is closed after 120 s of silence",
    ),
    unsupported("max-disk-usage=90", "The volume may fill its disk; set DISKMAX"),
    mapped("global-max-size=half the heap", "MQM is 512M unless it is set"),
];

pub const RULES: &[Rule] = &[
    // The store
    unsupported("database-store", JDBC_STORE),
    unsupported("shared-store node-manager-lock-directory", SHARED_JOURNAL),
    unsupported("journal-lock-acquisition-timeout", "A second user of a volume is refused at once"),
    not_needed("file-store", "Highbar always has a volume"),
    unsupported(
        "persistence-enabled=true",
        "Durable messages are always logged; send them as not durable instead",
    ),
    not_needed(
        "journal-type journal-device-block-size",
        "Highbar always writes 4 KB records, by direct I/O where it can",
    ),
    not_needed(
        "journal-compact-min-files journal-compact-percentage",
        "The log is a ring that checkpoints free, so it is never compacted",
    ),
    unsupported(
        "create-bindings-dir=true create-journal-dir=true",
        "Highbar makes its folders when it first starts",
    ),
    not_needed("journal-file-open-timeout", "The volume is opened once, at the start"),
    unsupported(
        "journal-retention-directory journal-retention",
        "No history is kept; see highbar backup",
    ),
    not_needed(
        "large-message-sync amqpMinLargeMessageSize",
        "Large messages are stored, and flushed, as any others are",
    ),
    not_needed("max-redelivery-records", "A backout count is not a record of its own"),
    unsupported(
        "persist-delivery-count-before-delivery=false",
        "A backout is counted when it happens, so a crash adds none",
    ),
    // Memory and paging
    not_needed(
        "page-max-concurrent-io page-sync-timeout read-whole-page page-size-bytes
        page-max-cache-size max-read-page-messages max-read-page-bytes prefetch-page-messages
        prefetch-page-bytes initial-queue-buffer-size",
        "There are no page files: checkpointed messages are dropped from memory, and read ahead \
        at the consumer's rate",
    ),
    unsupported(
        "global-max-messages=-1",
        "Messages on disk take no memory, so MQM alone bounds it",
    ),
    unsupported(
        "global-max-size-percent-of-jvm-max-memory",
        "There is no Java heap; set MQM to a size",
    ),
    unsupported("min-disk-free=-1", "Set DISKMAX, a percentage, or VOLUME"),
    unsupported(
        "page-limit-bytes=-1 max-size-bytes-reject-threshold=-1",
        "Bound a queue by MAXDEPTH, or them all by VOLUME",
    ),
    unsupported(
        "page-full-policy=FAIL",
        "Highbar drops no message in silence; a put to a full queue is rejected",
    ),
    // Queues
    unsupported(
        "auto-create-jms-queues auto-create-jms-topics=false",
        "Only auto-create-queues and auto-create-addresses are read, and there are no topics",
    ),
    unsupported(
        "auto-delete-queues=false auto-delete-addresses=false auto-delete-created-queues=false
        auto-delete-jms-queues=false auto-delete-jms-topics=false auto-delete=false
        config-delete-queues=OFF config-delete-addresses=OFF config-delete-diverts=OFF
        purge-on-no-consumers=false default-purge-on-no-consumers=false",
        "Only a command deletes or clears a queue, unless it is a temporary one",
    ),
    unsupported(
        "auto-delete-queues-delay auto-delete-queues-message-count auto-delete-addresses-delay
        auto-delete-queues-skip-usage-check auto-delete-addresses-skip-usage-check
        address-queue-scan-period",
        "Queues are not deleted automatically",
    ),
    unsupported(
        "durable=true",
        "Every definition is kept, and each message says whether it is durable",
    ),
    unsupported(
        "default-queue-routing-type=ANYCAST default-address-routing-type=ANYCAST",
        "Every address is a queue",
    ),
    unsupported(
        "filter",
        "A queue takes all that is put to it; give its consumers this as a selector",
    ),
    unsupported(
        "topic diverts= wild-card-routing-enabled=false routing-enabled=false
        retroactive-message-count=0",
        "There are no topics or diverts; a QALIAS gives one queue a second name",
    ),
    unsupported(
        "expiry-delay=-1",
        "CAPEXPRY gives a time to live to messages that have none, but also shortens longer ones",
    ),
    unsupported("min-expiry-delay=-1 no-expiry=false", "A time to live is never made longer"),
    not_needed(
        "message-expiry-scan-period message-expiry-thread-priority",
        "Expired messages are found each second, with no scan",
    ),
    unsupported(
        "redelivery-collision-avoidance-factor=0.0",
        "The pause before a redelivery has no random part",
    ),
    unsupported("send-to-dla-on-no-route=false", "A put to an unknown queue is refused"),
    unsupported(
        "last-value=false last-value-key= last-value-queue=false default-last-value-queue=false
        default-last-value-key= ring-size=-1 default-ring-size=-1 non-destructive=false
        default-non-destructive=false",
        "A message leaves its queue when it is consumed or expires, and only then",
    ),
    unsupported(
        "group-rebalance=false group-rebalance-pause-dispatch=false default-group-rebalance=false
        default-group-rebalance-pause-dispatch=false",
        "A new consumer gets new groups, and takes none from the others",
    ),
    unsupported(
        "group-first-key= default-group-first-key=",
        "A group's first message is not marked",
    ),
    not_needed("grouping-handler", "A queue is on one queue manager, which keeps its groups"),
    unsupported(
        "consumers-before-dispatch=0 delay-before-dispatch=-1 default-consumers-before-dispatch=0
        default-delay-before-dispatch=-1",
        "The first consumer is served at once",
    ),
    unsupported(
        "slow-consumer-threshold=-1 slow-consumer-threshold-measurement-unit slow-consumer-policy
        slow-consumer-check-period",
        "highbar doctor finds stalled consumers, and STOP CONN ends one",
    ),
    unsupported(
        "id-cache-size=0 persist-id-cache amqpDuplicateDetection=false",
        "_AMQ_DUPL_ID is not read; producers can number their messages instead",
    ),
    unsupported(
        "transaction-timeout transaction-timeout-scan-period",
        "There is no XA, and a unit of work lasts until its connection ends",
    ),
    unsupported("anycastPrefix=queue:// multicastPrefix=", "The only such prefix is queue://"),
    // Other brokers
    unsupported(
        "replication check-for-active-server network-check-list= network-check-URL-list=
        network-check-period network-check-timeout network-check-NIC network-check-ping-command
        network-check-ping6-command",
        "Set up an HA pair, with a witness against splits: see --ha-peer and --ha-witness",
    ),
    not_needed("primary-only live-only", "A queue manager is alone unless it is given a partner"),
    unsupported(
        "bridges= federations= broker-connections=",
        "Define a remote queue and a sender channel; for a mirror, use DR",
    ),
    unsupported(
        "cluster-connections= broadcast-groups= discovery-groups= connectors= connection-routers=
        cluster-user cluster-password redistribution-delay=-1",
        "There are no clusters; channels join queue managers, and clients take a list of \
        addresses",
    ),
    // Security
    unsupported(
        "security-enabled=true",
        "Once a user is defined, every client is checked; see CHCKCLNT(OPTIONAL)",
    ),
    not_needed(
        "security-invalidation-interval authentication-cache-size authorization-cache-size",
        "A change of authority is in force at once",
    ),
    not_needed("mask-password password-codec", "Passwords are kept as hashes, in the volume"),
    unsupported(
        "security-setting-plugin role-mapping",
        "Users and groups are the queue manager's own: see DEFINE USER",
    ),
    unsupported(
        "resource-limit-settings=",
        "Limit connections by a channel's MAXINST and MAXINSTC",
    ),
    unsupported("needClientAuth=false", "Require certificates by a channel's SSLCIPH and SSLCAUTH"),
    not_needed(
        "keyStorePassword keyStoreType keyStoreProvider trustStorePassword trustStoreType
        trustStoreProvider sslProvider",
        "Keys and certificates are PEM files",
    ),
    unsupported(
        "populate-validated-user=false enable-ingress-timestamp=false",
        "Messages are delivered as they were put",
    ),
    // The process
    not_needed(
        "tcpSendBufferSize tcpReceiveBufferSize tcpNoDelay useEpoll useKQueue amqpCredits
        amqpLowCredits directDeliver batchDelay remotingThreads nioRemotingThreads
        default-consumer-window-size",
        "Highbar sizes its own buffers and credit",
    ),
    unsupported("supportAdvisory=false", "There are no advisory topics; see /metrics"),
    not_needed("suppressInternalManagementObjects", "It is for OpenWire"),
    not_needed(
        "thread-pool-max-size scheduled-thread-pool-max-size async-connection-execution-enabled
        memory-warning-threshold memory-measure-interval
        server-dump-interval system-property-prefix resolve-protocols",
        "It tunes or watches Java's threads and heap",
    ),
    unsupported(
        "critical-analyzer=false critical-analyzer-timeout critical-analyzer-check-period
        critical-analyzer-policy",
        "A hung disk does not end the process; /healthz shows it",
    ),
    unsupported(
        "graceful-shutdown-enabled=false graceful-shutdown-timeout=-1",
        "A stop confirms what it has taken, but does not wait for clients to leave",
    ),
    unsupported(
        "configuration-file-refresh-period=-1",
        "No file is read again; commands change a running queue manager",
    ),
    unsupported("connection-ttl-override", "A connection is closed after 120 s of silence"),
    not_needed("connection-ttl-check-interval", "Each connection has a timer of its own"),
    unsupported(
        "jmx-management-enabled=false jmx-domain jmx-use-broker-name management-address
        management-notification-address management-browse-page-size
        management-message-attribute-size-limit message-counter-enabled=false
        message-counter-sample-period message-counter-max-day-history
        message-counter-history-day-limit=0 log-journal-write-rate=false metrics metrics-plugin
        enable-metrics=false",
        "MQSC, the web console and /metrics take its place",
    ),
    unsupported(
        "broker-plugins= remoting-incoming-interceptors= remoting-outgoing-interceptors=
        connector-services=",
        "Highbar runs no Java code",
    ),
    not_needed("literal-match-markers", "The import has read each match by it"),
    unsupported(
        "acceptors= addresses= address-settings= address-setting= security-settings= queues=
        ha-policy= store=",
        UNKNOWN,
    ),
];
