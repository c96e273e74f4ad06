//! The verbs and object types that we offer, and those of IBM MQ that we know and do not offer.

use highbar_queues::Kind;

use super::lexer::Spelling;
use super::reply::View;

/// A keyword, the synonym that MQSC allows for it, and its meaning.
pub struct Word<T>(pub &'static str, pub &'static str, pub T);

/// ZMQSC takes any abbreviation of a verb down to this length.
const ABBREVIATION_LEAST: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Alter,
    Checkpoint,
    Clear,
    Define,
    Delete,
    Display,
    Dump,
    End,
    Help,
    Move,
    Ping,
    Refresh,
    Replay,
    Reset,
    Resume,
    Resolve,
    Set,
    Start,
    Stop,
    Suspend,
    Swing,
    /// IBM has it, and we have it for no object.
    Foreign,
}

pub const VERBS: &[Word<Verb>] = &[
    Word("ALTER", "ALT", Verb::Alter),
    Word("CHECKPOINT", "", Verb::Checkpoint),
    Word("CLEAR", "", Verb::Clear),
    Word("DEFINE", "DEF", Verb::Define),
    Word("DELETE", "", Verb::Delete),
    Word("DISPLAY", "DIS", Verb::Display),
    Word("DUMP", "", Verb::Dump),
    Word("END", "", Verb::End),
    Word("EXIT", "QUIT", Verb::End),
    Word("HELP", "?", Verb::Help),
    Word("MOVE", "", Verb::Move),
    Word("PING", "", Verb::Ping),
    Word("REFRESH", "REF", Verb::Refresh),
    Word("REPLAY", "", Verb::Replay),
    Word("RESET", "", Verb::Reset),
    Word("RESOLVE", "RES", Verb::Resolve),
    Word("RESUME", "", Verb::Resume),
    Word("SET", "", Verb::Set),
    Word("START", "STA", Verb::Start),
    Word("STOP", "", Verb::Stop),
    Word("SUSPEND", "", Verb::Suspend),
    Word("SWING", "SWQ", Verb::Swing),
    Word("ARCHIVE", "ARC", Verb::Foreign),
    Word("BACKUP", "", Verb::Foreign),
    Word("MIGRATE", "", Verb::Foreign),
    Word("PURGE", "", Verb::Foreign),
    Word("RECOVER", "REC", Verb::Foreign),
    Word("RVERIFY", "REV", Verb::Foreign),
    Word("TRACE", "", Verb::Foreign),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Noun {
    Object(Kind),
    AnyQueue,
    QueueStatus,
    QueueManagerStatus,
    Usage,
    Ha,
    Dr,
    Diagnostic(View),
    Security(Subject),
    /// IBM has it and we do not. The text says what that means for the user.
    Foreign(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    User,
    Channel,
    AuthorityRecord,
    EntityAuthority,
    ChannelRule,
    Security,
}

const SECURITY: Noun = Noun::Foreign("no security rule was set or changed");
const LISTENERS: Noun = Noun::Foreign("the listening address is the --listen option");
const TOPICS: Noun = Noun::Foreign("there is no publish and subscribe");
const CLUSTERS: Noun = Noun::Foreign("there are no clusters");
const SERVICES: Noun = Noun::Foreign("the queue manager starts no programs");
const OTHER: Noun = Noun::Foreign("there is no such object here");

pub const NOUNS: &[Word<Noun>] = &[
    Word("QLOCAL", "QL", Noun::Object(Kind::LocalQueue)),
    Word("QALIAS", "QA", Noun::Object(Kind::AliasQueue)),
    Word("QMODEL", "QM", Noun::Object(Kind::ModelQueue)),
    Word("QREMOTE", "QR", Noun::Object(Kind::RemoteQueue)),
    Word("PROCESS", "PRO", Noun::Object(Kind::Process)),
    Word("QMGR", "", Noun::Object(Kind::QueueManager)),
    Word("QUEUE", "Q", Noun::AnyQueue),
    Word("QSTATUS", "QS", Noun::QueueStatus),
    Word("QMSTATUS", "", Noun::QueueManagerStatus),
    Word("USAGE", "", Noun::Usage),
    Word("HA", "HASTATUS", Noun::Ha),
    Word("DR", "DRSTATUS", Noun::Dr),
    Word("CONN", "", Noun::Diagnostic(View::Connection)),
    Word("CHSTATUS", "CHS", Noun::Diagnostic(View::ChannelStatus)),
    Word("DOCTOR", "", Noun::Diagnostic(View::Finding)),
    Word("USER", "", Noun::Security(Subject::User)),
    Word("CHANNEL", "CHL", Noun::Security(Subject::Channel)),
    Word("AUTHREC", "", Noun::Security(Subject::AuthorityRecord)),
    Word("ENTAUTH", "", Noun::Security(Subject::EntityAuthority)),
    Word("CHLAUTH", "", Noun::Security(Subject::ChannelRule)),
    Word("SECURITY", "SEC", Noun::Security(Subject::Security)),
    Word("AUTHINFO", "", Noun::Foreign("no rule was changed; DEFINE USER makes passwords needed")),
    Word("AUTHSERV", "", SECURITY),
    Word("POLICY", "", SECURITY),
    Word("CHINIT", "CHI", OTHER),
    Word("LISTENER", "LSTR", LISTENERS),
    Word("LSSTATUS", "", LISTENERS),
    Word("COMMINFO", "", TOPICS),
    Word("PUBSUB", "", TOPICS),
    Word("SBSTATUS", "", TOPICS),
    Word("SUB", "", TOPICS),
    Word("TOPIC", "", TOPICS),
    Word("TOPICSTR", "", TOPICS),
    Word("TPSTATUS", "TPS", TOPICS),
    Word("CLUSQMGR", "", CLUSTERS),
    Word("CLUSTER", "", CLUSTERS),
    Word("QCLUSTER", "QC", CLUSTERS),
    Word("TCLUSTER", "", CLUSTERS),
    Word("SERVICE", "", SERVICES),
    Word("SVSTATUS", "", SERVICES),
    Word("MQP", "", Noun::Foreign("use ALTER QMGR, and ZCTKA ALTER for QMNAME")),
    Word("APSTATUS", "", OTHER),
    Word("ARCHIVE", "", OTHER),
    Word("BUFFPOOL", "BP", OTHER),
    Word("CFSTATUS", "", OTHER),
    Word("CFSTRUCT", "", OTHER),
    Word("CMDSERV", "CS", OTHER),
    Word("GROUP", "", OTHER),
    Word("LOG", "", OTHER),
    Word("MAXSMSGS", "", OTHER),
    Word("NAMELIST", "NL", OTHER),
    Word("PSID", "", OTHER),
    Word("QSTATS", "", OTHER),
    Word("STGCLASS", "STC", OTHER),
    Word("SYSTEM", "", OTHER),
    Word("THREAD", "THD", OTHER),
    Word("TRACE", "", OTHER),
];

/// Every pair that the parser knows, whether or not it is offered.
pub fn verbs_and_nouns() -> impl Iterator<Item = (&'static str, &'static str)> {
    VERBS.iter().flat_map(|verb| NOUNS.iter().map(|noun| (verb.0, noun.0)))
}

pub fn find<T>(words: &'static [Word<T>], text: &str) -> Option<&'static Word<T>> {
    words.iter().find(|Word(name, synonym, _)| text == *name || text == *synonym)
}

pub fn find_verb(text: &str, spelling: Spelling) -> Option<&'static Word<Verb>> {
    let may_be_short = spelling == Spelling::Tpf && text.len() >= ABBREVIATION_LEAST;
    find(VERBS, text).or_else(|| VERBS.iter().find(|verb| may_be_short && verb.0.starts_with(text)))
}

/// How commands and replies speak of one kind of object.
pub struct ObjectType {
    pub kind: Kind,
    pub keyword: &'static str,
    pub title: &'static str,
    /// The object whose attributes a new one starts from.
    pub defaults: Option<&'static str>,
}

/// In the order of a dump.
pub const OBJECT_TYPES: [ObjectType; 6] = {
    const fn row(
        kind: Kind,
        keyword: &'static str,
        title: &'static str,
        defaults: &'static str,
    ) -> ObjectType {
        ObjectType {
            kind,
            keyword,
            title,
            defaults: if defaults.is_empty() { None } else { Some(defaults) },
        }
    }
    [
        row(Kind::QueueManager, "QMGR", "Queue manager", ""),
        row(Kind::Process, "PROCESS", "Process", "SYSTEM.DEFAULT.PROCESS"),
        row(Kind::LocalQueue, "QLOCAL", "Local queue", "SYSTEM.DEFAULT.LOCAL.QUEUE"),
        row(Kind::ModelQueue, "QMODEL", "Model queue", "SYSTEM.DEFAULT.MODEL.QUEUE"),
        row(Kind::RemoteQueue, "QREMOTE", "Remote queue", "SYSTEM.DEFAULT.REMOTE.QUEUE"),
        row(Kind::AliasQueue, "QALIAS", "Alias queue", "SYSTEM.DEFAULT.ALIAS.QUEUE"),
    ]
};

/// These share one set of names.
pub const QUEUE_KINDS: &[Kind] =
    &[Kind::LocalQueue, Kind::AliasQueue, Kind::ModelQueue, Kind::RemoteQueue];

pub fn object_type(kind: Kind) -> &'static ObjectType {
    let types: &'static [ObjectType] = &OBJECT_TYPES;
    types.iter().find(|row| row.kind == kind).expect("every kind has a row")
}
