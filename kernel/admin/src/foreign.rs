//! IBM's attributes that nothing here acts on. A value that asks for something is refused, and the
//! rest only tune what is not here.

/// Attributes of IBM's queue manager that have no row in `attributes`, and are not stored. They
/// tune z/OS, linear logs, clusters, topics or IBM's own listeners, all of which fail by name.
const WITHOUT_EFFECT: &str = "ACCTCONO ACTIVREC ACTVCONO ADOPTCHK ADOPTMCA CFCONLOS CHIADAPS \
    CHIDISPS CHISERVP CLWLDATA CLWLLEN CLWLMRUC CLWLUSEQ DEFCLXQ DNSGROUP EXPRYINT GROUPUR \
    IMGINTVL IMGLOGLN IMGRCOVO IMGRCOVQ IMGSCHED IPADDRV LSTRTMR LU62ARM LU62CHL LUGROUP LUNAME \
    MARKINT MONACLS MONCHL MONQ OTELPCTL PSCLUS PSMODE PSNPMSG PSNPRES PSRTYCNT PSSYNCPT RCVTIME \
    RCVTMIN RCVTTYPE REVDNS ROUTEREC SCHINIT SCMDSERV SQQMNAME SSLTASKS STATACLS TCPKEEP TCPNAME \
    TCPSTACK TRAXSTR TRAXTBL TREELIFE";

/// Security rules, each with the value that asks for nothing. Any other value would promise a
/// protection that is not given.
const SECURITY_RULES: &[(&str, &str)] = &[
    ("CERTLABL CERTQSGL CONNAUTH IGQUSER INITKEY KEYRPWD SSLCRLNL SSLCRYP SSLKEYR", ""),
    ("CERTVPOL", "ANY"),
    ("IGQAUT", "DEF"),
    ("SCYCASE", "UPPER"),
    ("SSLFIPS", "NO"),
    ("SSLRKEYC", "0"),
    ("SUITEB", "NONE"),
];

/// Attributes that take only some of their values.
#[derive(Debug, PartialEq, Eq)]
pub struct Restriction {
    /// With a blank between them.
    names: &'static str,
    allowed: &'static [&'static str],
    pub reason: &'static str,
}

const fn only(
    names: &'static str,
    allowed: &'static [&'static str],
    reason: &'static str,
) -> Restriction {
    Restriction { names, allowed, reason }
}

const NO_EVENTS: &str = "there are no event queues; see the console and /metrics";
const NO_SHARING: &str = "there are no queue-sharing groups";

/// For those that have a row in `attributes`, and for the queue manager's where it has no such row.
const OF_ANY_OBJECT: &[Restriction] = &[
    only("CMDSCOPE", &[""], NO_SHARING),
    only("OTELTRAC", &["QMGR", "OFF", "NONE"], "there is no tracing"),
];

const OF_OURS: &[Restriction] = &[
    only("DEFTYPE", &["PERMDYN", "TEMPDYN"], "a model makes dynamic queues"),
    only("MAXFSIZE", &["DEFAULT"], "a queue has no file of its own; bound it by MAXDEPTH"),
    only("QSGDISP", &["QMGR", "PRIVATE"], NO_SHARING),
    only("QSVCIEV", &["NONE"], NO_EVENTS),
    only("SCOPE", &["QMGR"], "there is no cell directory"),
    only("TARGTYPE", &["QUEUE"], "there is no publish and subscribe"),
];

const OF_QUEUE_MANAGER: &[Restriction] = &[
    only(
        "AUTHOREV BRIDGEEV CHADEV CHLEV CMDEV CONFIGEV INHIBTEV LOCALEV LOGGEREV PERFMEV REMOTEEV \
         SSLEV STRSTPEV",
        &["DISABLED"],
        NO_EVENTS,
    ),
    only("ACTCHL TCPCHL", &[], "MAXCHL limits the connections"),
    only("ACTVTRC", &["OFF"], "there is no activity trace"),
    only("CCSID", &["1208"], "the queue manager's text is UTF-8, which is 1208"),
    only("CHAD", &["DISABLED"], "only a command defines a channel"),
    only("CHADEXIT CLWLEXIT", &[""], "there are no exits"),
    only("CUSTOM", &[""], "the queue manager has no custom attributes"),
    only("DNSWLM", &["NO"], NO_SHARING),
    only("EXCLMSG", &[""], "no console message can be left out"),
    only("IGQ", &["DISABLED"], NO_SHARING),
    only("MAXHANDS", &[], "the limit on a connection's handles is fixed"),
    only("MAXPROPL", &["NOLIMIT"], "properties have no limit of their own"),
    only("OPORTMAX OPORTMIN", &["0"], "the system chooses a channel's port"),
    only("PARENT", &[""], "there is no publish and subscribe"),
    only("REPOS REPOSNL", &[""], "there are no clusters"),
    only("STATCHL", &["OFF", "NONE"], "there are no records of channels; see DISPLAY CHSTATUS"),
];

impl Restriction {
    fn find(rows: &'static [Self], name: &str) -> Option<&'static Self> {
        rows.iter().chain(OF_ANY_OBJECT).find(|row| row.names.split(' ').any(|it| it == name))
    }

    /// Of an attribute that has a row in `attributes`.
    pub fn of(name: &str) -> Option<&'static Self> {
        Self::find(OF_OURS, name)
    }

    pub fn allows(&self, value: &str) -> bool {
        self.allowed.iter().any(|word| word.eq_ignore_ascii_case(value))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foreign {
    WithoutEffect,
    Restricted(&'static Restriction),
    SecurityRule { harmless: &'static str },
}

pub fn queue_manager_attribute(keyword: &str) -> Option<Foreign> {
    let is_in = |names: &str| names.split(' ').any(|name| name == keyword);
    if is_in(WITHOUT_EFFECT) {
        return Some(Foreign::WithoutEffect);
    }
    if let Some(restriction) = Restriction::find(OF_QUEUE_MANAGER, keyword) {
        return Some(Foreign::Restricted(restriction));
    }
    let (_, harmless) = SECURITY_RULES.iter().find(|(names, _)| is_in(names))?;
    Some(Foreign::SecurityRule { harmless })
}
