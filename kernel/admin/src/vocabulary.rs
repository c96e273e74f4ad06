//! The verbs and object types that we offer, and those of IBM MQ that we know and do not offer.

use highbar_queues::Kind;

use super::lexer::Spelling;
use super::reply::View;

/// A keyword, the synonym that MQSC allows for it, and its meaning.
pub struct Word<T>(pub &'static str, pub &'static str, pub T);

/// Each row has the keywords of one meaning, with blanks between them. A synonym follows a slash.
pub type Words<T> = &'static [(&'static str, T)];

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

pub const VERBS: Words<Verb> = &[
    ("ALTER/ALT", Verb::Alter),
    ("CHECKPOINT", Verb::Checkpoint),
    ("CLEAR", Verb::Clear),
    ("DEFINE/DEF", Verb::Define),
    ("DELETE", Verb::Delete),
    ("DISPLAY/DIS", Verb::Display),
    ("DUMP", Verb::Dump),
    ("END EXIT/QUIT", Verb::End),
    ("HELP/?", Verb::Help),
    ("MOVE", Verb::Move),
    ("PING", Verb::Ping),
    ("REFRESH/REF", Verb::Refresh),
    ("REPLAY", Verb::Replay),
    ("RESET", Verb::Reset),
    ("RESOLVE/RES", Verb::Resolve),
    ("RESUME", Verb::Resume),
    ("SET", Verb::Set),
    ("START/STA", Verb::Start),
    ("STOP", Verb::Stop),
    ("SUSPEND", Verb::Suspend),
    ("SWING/SWQ", Verb::Swing),
    ("ARCHIVE/ARC BACKUP MIGRATE PURGE RECOVER/REC RVERIFY/REV TRACE", Verb::Foreign),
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

const TOPIC_NOUNS: &str = "COMMINFO PUBSUB SBSTATUS SUB TOPIC TOPICSTR TPSTATUS/TPS";
const OTHER_NOUNS: &str = "APSTATUS ARCHIVE BUFFPOOL/BP CFSTATUS CFSTRUCT CHINIT/CHI CMDSERV/CS \
    GROUP LOG MAXSMSGS NAMELIST/NL PSID QSTATS STGCLASS/STC SYSTEM THREAD/THD TRACE";

pub const NOUNS: Words<Noun> = &[
    ("QLOCAL/QL", Noun::Object(Kind::LocalQueue)),
    ("QALIAS/QA", Noun::Object(Kind::AliasQueue)),
    ("QMODEL/QM", Noun::Object(Kind::ModelQueue)),
    ("QREMOTE/QR", Noun::Object(Kind::RemoteQueue)),
    ("PROCESS/PRO", Noun::Object(Kind::Process)),
    ("QMGR", Noun::Object(Kind::QueueManager)),
    ("QUEUE/Q", Noun::AnyQueue),
    ("QSTATUS/QS", Noun::QueueStatus),
    ("QMSTATUS", Noun::QueueManagerStatus),
    ("USAGE", Noun::Usage),
    ("HA/HASTATUS", Noun::Ha),
    ("DR/DRSTATUS", Noun::Dr),
    ("CONN", Noun::Diagnostic(View::Connection)),
    ("CHSTATUS/CHS", Noun::Diagnostic(View::ChannelStatus)),
    ("DOCTOR", Noun::Diagnostic(View::Finding)),
    ("USER", Noun::Security(Subject::User)),
    ("CHANNEL/CHL", Noun::Security(Subject::Channel)),
    ("AUTHREC", Noun::Security(Subject::AuthorityRecord)),
    ("ENTAUTH", Noun::Security(Subject::EntityAuthority)),
    ("CHLAUTH", Noun::Security(Subject::ChannelRule)),
    ("SECURITY/SEC", Noun::Security(Subject::Security)),
    ("AUTHINFO", Noun::Foreign("no rule was changed; DEFINE USER makes passwords needed")),
    ("AUTHSERV POLICY", Noun::Foreign("no security rule was set or changed")),
    ("LISTENER/LSTR LSSTATUS", Noun::Foreign("the listening address is the --listen option")),
    (TOPIC_NOUNS, Noun::Foreign("there is no publish and subscribe")),
    ("CLUSQMGR CLUSTER QCLUSTER/QC TCLUSTER", Noun::Foreign("there are no clusters")),
    ("SERVICE SVSTATUS", Noun::Foreign("the queue manager starts no programs")),
    ("MQP", Noun::Foreign("use ALTER QMGR, and ZCTKA ALTER for QMNAME")),
    (OTHER_NOUNS, Noun::Foreign("there is no such object here")),
];

pub fn each<T: Copy>(words: Words<T>) -> impl Iterator<Item = Word<T>> {
    words.iter().flat_map(|&(keywords, meaning)| {
        let spellings = keywords.split(' ').map(|it| it.split_once('/').unwrap_or((it, "")));
        spellings.map(move |(name, synonym)| Word(name, synonym, meaning))
    })
}

/// Every pair that the parser knows, whether or not it is offered.
pub fn verbs_and_nouns() -> impl Iterator<Item = (&'static str, &'static str)> {
    each(VERBS).flat_map(|verb| each(NOUNS).map(move |noun| (verb.0, noun.0)))
}

pub fn find<T: Copy>(words: Words<T>, text: &str) -> Option<Word<T>> {
    each(words).find(|Word(name, synonym, _)| text == *name || text == *synonym)
}

pub fn find_verb(text: &str, spelling: Spelling) -> Option<Word<Verb>> {
    let may_be_short = spelling == Spelling::Tpf && text.len() >= ABBREVIATION_LEAST;
    find(VERBS, text).or_else(|| each(VERBS).find(|verb| may_be_short && verb.0.starts_with(text)))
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
#[rustfmt::skip]
pub const OBJECT_TYPES: [ObjectType; 6] = [
    ObjectType { kind: Kind::QueueManager, keyword: "QMGR",    title: "Queue manager", defaults: None },
    ObjectType { kind: Kind::Process,      keyword: "PROCESS", title: "Process",       defaults: Some("SYSTEM.DEFAULT.PROCESS") },
    ObjectType { kind: Kind::LocalQueue,   keyword: "QLOCAL",  title: "Local queue",   defaults: Some("SYSTEM.DEFAULT.LOCAL.QUEUE") },
    ObjectType { kind: Kind::ModelQueue,   keyword: "QMODEL",  title: "Model queue",   defaults: Some("SYSTEM.DEFAULT.MODEL.QUEUE") },
    ObjectType { kind: Kind::RemoteQueue,  keyword: "QREMOTE", title: "Remote queue",  defaults: Some("SYSTEM.DEFAULT.REMOTE.QUEUE") },
    ObjectType { kind: Kind::AliasQueue,   keyword: "QALIAS",  title: "Alias queue",   defaults: Some("SYSTEM.DEFAULT.ALIAS.QUEUE") },
];

/// These share one set of names.
pub const QUEUE_KINDS: &[Kind] =
    &[Kind::LocalQueue, Kind::AliasQueue, Kind::ModelQueue, Kind::RemoteQueue];

pub fn object_type(kind: Kind) -> &'static ObjectType {
    OBJECT_TYPES.iter().find(|row| row.kind == kind).expect("every kind has a row")
}
