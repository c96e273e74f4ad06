//! Every command and every verb is refused when it lacks just one authority that it needs, though
//! it has all others, and allowed when it has only those that it needs.

use std::collections::BTreeSet;

use highbar_client::amqp::{Encode, Properties, Section};
use highbar_client::{Access, Client, Connection, Error, Opening, Options, message};
use highbar_kernel::admin;
use highbar_tests::{Host, Server};

use crate::*;

/// In place of authorities: it is only for the group mqm.
const MQM: &str = "mqm";

/// Each need is a type, a name unless the type is QMGR, and an authority. In this order, every
/// command succeeds. `{victim}` is a connection's ID.
#[rustfmt::skip]
const COMMANDS: &[(&str, &[&str])] = &[
    ("HELP", &[]),
    ("END", &[]),
    ("EXIT", &[]),
    ("DEFINE QLOCAL(L)", &["QUEUE L CRT"]),
    ("DEFINE QLOCAL(L) REPLACE", &["QUEUE L CHG"]),
    ("DEFINE QLOCAL(L2) LIKE(L)", &["QUEUE L2 CRT", "QUEUE L DSP"]),
    ("DEFINE QALIAS(A) TARGET(L)", &["QUEUE A CRT", "QUEUE L PUT"]),
    ("ALTER QALIAS(A) TARGET(L2)", &["QUEUE A CHG", "QUEUE L2 PUT"]),
    ("DEFINE QMODEL(M) BOQNAME(L)", &["QUEUE M CRT", "QUEUE L PUT"]),
    ("DEFINE QLOCAL(S) STREAMQ(L)", &["QUEUE S CRT", "QUEUE S BROWSE", "QUEUE L CHG", "QUEUE L PUT"]),
    ("DEFINE QLOCAL(E) EXPIRYQ(L)", &["QUEUE E CRT", "QUEUE E GET", "QUEUE L PUT"]),
    ("DEFINE QMODEL(MS) STREAMQ(L)", &[MQM]),
    ("DEFINE QMODEL(ME) EXPIRYQ(L)", &[MQM]),
    ("DEFINE QMODEL(M2) LIKE(M)", &["QUEUE M2 CRT", "QUEUE M DSP", "QUEUE L PUT"]),
    ("DEFINE QREMOTE(R) RNAME(L)", &["QUEUE R CRT", "QMGR CHG"]),
    ("DEFINE PROCESS(P)", &["PROCESS P CRT"]),
    ("ALTER QLOCAL(L2) PROCESS(P)", &["QUEUE L2 CHG", "PROCESS P INQ"]),
    ("DEFINE QLOCAL(L3) LIKE(L2)", &["QUEUE L3 CRT", "QUEUE L2 DSP", "PROCESS P INQ"]),
    ("ALTER QLOCAL(L) INITQ(L2)", &["QUEUE L CHG", "QUEUE L2 PUT"]),
    ("ZMQSC ALTER QL-L MAXDEPTH-9", &["QUEUE L CHG"]),
    ("ALTER QALIAS(A) DESCR(X)", &["QUEUE A CHG"]),
    ("ALTER QMODEL(M) DESCR(X)", &["QUEUE M CHG"]),
    ("ALTER QREMOTE(R) DESCR(X)", &["QUEUE R CHG", "QMGR CHG"]),
    ("ALTER PROCESS(P) DESCR(X)", &["PROCESS P CHG"]),
    ("ALTER QMGR DEADQ(L)", &["QMGR CHG", "QUEUE L PUT"]),
    ("ALTER QMGR EXPIRYQ(L)", &["QMGR CHG", "QUEUE L PUT"]),
    ("ALTER QMGR CHLAUTH(ENABLED)", &[MQM]),
    ("DISPLAY QLOCAL(L)", &["QUEUE L DSP"]),
    ("DISPLAY QLOCAL(L) GETDIAG", &["QUEUE L DSP"]),
    ("DISPLAY QALIAS(A)", &["QUEUE A DSP"]),
    ("DISPLAY QMODEL(M)", &["QUEUE M DSP"]),
    ("DISPLAY QREMOTE(R)", &["QUEUE R DSP"]),
    ("DISPLAY QUEUE(L)", &["QUEUE L DSP"]),
    ("DISPLAY QUEUE(*)", &["QMGR DSP"]),
    ("DISPLAY QSTATUS(L)", &["QUEUE L DSP"]),
    ("DISPLAY QSTATUS(L) TYPE(HANDLE)", &["QMGR DSP"]),
    ("DISPLAY PROCESS(P)", &["PROCESS P DSP"]),
    ("DISPLAY QMGR", &["QMGR DSP"]),
    ("DISPLAY QMSTATUS", &["QMGR DSP"]),
    ("DISPLAY USAGE", &["QMGR DSP"]),
    ("DISPLAY CONN(*)", &["QMGR DSP"]),
    ("DISPLAY CHSTATUS(*)", &["QMGR DSP"]),
    ("DISPLAY DOCTOR", &["QMGR DSP"]),
    (r#"{"connect":{}}"#, &[]),
    (r#"{"inquire":{"queue":"L"}}"#, &["QUEUE L INQ"]),
    (r#"{"inquire_process":{"process":"P"}}"#, &["PROCESS P INQ"]),
    (r#"{"inquire_qmgr":{}}"#, &["QMGR INQ"]),
    (r#"{"open":{"queue":"L"}}"#, &["QUEUE L ALLMQI"]),
    (r#"{"withheld":{"queue":"L"}}"#, &["QUEUE L ALLMQI"]),
    (r#"{"set":{"queue":"L","attributes":{"TRIGDPTH":2}}}"#, &["QUEUE L SET"]),
    (r#"{"delete":{"queue":"LASTING","purge":true}}"#, &["QUEUE LASTING DLT"]),
    ("MOVE QLOCAL(L) TOQLOCAL(L2)", &["QUEUE L GET", "QUEUE L CLR", "QUEUE L2 PUT"]),
    ("REPLAY QLOCAL(L) TOQLOCAL(L2)", &["QUEUE L GET", "QUEUE L CLR", "QUEUE L2 PUT"]),
    ("REPLAY QLOCAL(L) ORIGIN(L2)", &["QUEUE L GET", "QUEUE L CLR", "QUEUE L2 PUT"]),
    ("REPLAY QLOCAL(L)", &[MQM]),
    ("CLEAR QLOCAL(L)", &["QUEUE L CLR"]),
    ("DELETE QLOCAL(L2)", &["QUEUE L2 DLT"]),
    ("DELETE QALIAS(A)", &["QUEUE A DLT"]),
    ("DELETE QMODEL(M)", &["QUEUE M DLT"]),
    ("DELETE QREMOTE(R)", &["QUEUE R DLT"]),
    ("DELETE PROCESS(P)", &["PROCESS P DLT"]),
    ("DUMP", &[MQM]),
    ("DEFINE USER(U)", &[MQM]),
    ("ALTER USER(U) GROUPS('mqm')", &[MQM]),
    ("DISPLAY USER(U)", &[MQM]),
    ("DEFINE CHANNEL(C) CHLTYPE(AMQP)", &[MQM]),
    ("ALTER CHANNEL(C) CHLTYPE(AMQP) MCAUSER('mqm')", &[MQM]),
    ("DISPLAY CHANNEL(C)", &["CHANNEL C DSP"]),
    ("DISPLAY CHANNEL(*)", &["QMGR DSP"]),
    ("DEFINE QLOCAL(X) USAGE(XMITQ)", &["QUEUE X CRT"]),
    ("DEFINE QLOCAL(Y) USAGE(XMITQ)", &["QUEUE Y CRT"]),
    ("DEFINE CHANNEL(S) CHLTYPE(SDR) XMITQ(X) CONNAME('{conname}') {login}", &[MQM]),
    ("PING CHANNEL(S)", &["CHANNEL S CTRL"]),
    ("START CHANNEL(S)", &["CHANNEL S CTRL"]),
    ("STOP CHANNEL(S)", &["CHANNEL S CTRL"]),
    ("RESET CHANNEL(S)", &["CHANNEL S CTRLX"]),
    ("RESOLVE CHANNEL(S) ACTION(BACKOUT)", &["CHANNEL S CTRLX"]),
    ("SWING QLOCAL(X) TOQLOCAL(Y)", &["QUEUE X CHG", "QUEUE X GET", "QUEUE Y PUT"]),
    ("ALTER QLOCAL(X) SWINGTO(Y)", &["QUEUE X CHG", "QUEUE X GET", "QUEUE Y PUT"]),
    ("SET AUTHREC OBJTYPE(QMGR) PRINCIPAL(U) AUTHADD(ALL)", &[MQM]),
    ("DISPLAY AUTHREC", &[MQM]),
    ("DISPLAY ENTAUTH OBJTYPE(QMGR) PRINCIPAL(U)", &[MQM]),
    ("DELETE AUTHREC OBJTYPE(QMGR) PRINCIPAL(U)", &[MQM]),
    ("SET CHLAUTH(C) TYPE(BLOCKUSER) USERLIST(U)", &[MQM]),
    ("DISPLAY CHLAUTH(C)", &[MQM]),
    ("DELETE CHANNEL(C)", &[MQM]),
    ("DELETE USER(U)", &[MQM]),
    ("REFRESH SECURITY", &[MQM]),
    ("RESET SECURITY", &[MQM]),
    ("PING QMGR", &["QMGR DSP"]),
    ("ZDSYS", &["QMGR DSP"]),
    ("ZSTAT", &["QMGR DSP"]),
    ("ZCTKA DISPLAY", &["QMGR DSP"]),
    ("ZCTKA ALTER MQMSWPL-85", &["QMGR CHG"]),
    ("ZCTKA DEFINE BIG MQM-16M SWB-65536", &["QMGR CHG"]),
    ("ZCTKA COPY BIG TWIN", &["QMGR CHG"]),
    ("ZCTKA PREFER TWIN", &["QMGR CHG"]),
    ("ZCTKA DELETE BIG", &["QMGR CHG"]),
    ("CHECKPOINT QMGR", &["QMGR CTRL"]),
    ("RESET QMGR TYPE(STATISTICS)", &["QMGR CTRL"]),
    ("RESET QMGR TYPE(UNREADABLE)", &["QMGR CTRL"]),
    ("STOP CONN({victim})", &["QMGR CTRL"]),
    ("DISPLAY HASTATUS", &["QMGR DSP"]),
    ("DISPLAY DRSTATUS", &["QMGR DSP"]),
    ("SUSPEND HA", &["QMGR CTRL"]),
    ("RESUME HA", &["QMGR CTRL"]),
    ("SET HA ROLE(PRIMARY)", &["QMGR CTRL"]),
    ("SET DR ROLE(PRIMARY)", &["QMGR CTRL"]),
    ("ZCYCL 1052", &["QMGR CTRL"]),
    ("START QMGR", &["QMGR CTRL"]),
    ("STOP QMGR", &["QMGR CTRL"]),
];
/// The first succeeds only on damaged records, when no client can connect, and the rest only with
/// replication.
const FAIL_ANYWAY: [&str; 5] =
    ["RESET SECURITY", "SUSPEND HA", "RESUME HA", "SET HA ROLE(PRIMARY)", "SET DR ROLE(PRIMARY)"];

fn record(need: &str, change: &str) -> String {
    let (object, authority) = need.rsplit_once(' ').unwrap();
    let (kind, name) = object.split_once(' ').unwrap_or((object, "self"));
    format!("SET AUTHREC OBJTYPE({kind}) PROFILE({name}) PRINCIPAL('app') {change}({authority})\n")
}

/// Gives `attempt` each way of just lacking the needs, and then just having them.
fn prove(
    admin: &mut Connection,
    (what, needs): (&str, &[&str]),
    password: &str,
    mut attempt: impl FnMut() -> bool,
) {
    let afresh = format!("DELETE USER('app')\nDEFINE USER('app') {password}\n{CONNECT}\n");
    let on = |object: &str| record(&format!("{object} ALL,CRT,BACKUP"), "AUTHADD");
    let everything = ["QMGR", "QUEUE **", "PROCESS **", "CHANNEL **"].map(on).concat();
    for need in needs {
        let all_but =
            need.rsplit_once(' ').map(|(object, _)| on(object) + &record(need, "AUTHRMV"));
        run(admin, &format!("{afresh}{everything}{}", all_but.unwrap_or_default()));
        assert!(!attempt(), "{what} was allowed without {need}");
    }
    let grant = |need: &&str| match *need {
        MQM => "ALTER USER('app') GROUPS('mqm')\n".into(),
        _ => record(need, "AUTHADD"),
    };
    run(admin, &(afresh + &needs.iter().map(grant).collect::<String>()));
    assert!(attempt(), "{what} was refused with {needs:?}");
}

fn make_from(server: &Server, options: &Options, model: &str, name: &str) -> Result<(), Error> {
    let dynamic = Some(highbar_client::Dynamic { name: name.into(), is_temporary: false });
    let credentials = options.credentials.clone();
    let mut client = Client::connect(Options { credentials, ..anonymous(server) })?;
    client.open_with(Opening { dynamic, ..Opening::new(model, Access::Get) })?;
    client.close()
}

#[test]
fn every_command_needs_its_authority_and_no_more() {
    let setup = with_app(Host::Linux).at_start("DEFINE QMODEL(PERMANENT) DEFTYPE(PERMDYN)");
    let server = setup.start();
    let (mut admin, mut app) = (administrator(&server), app(&server));
    let privileged = login(&server, ADMINISTRATOR.0, ADMINISTRATOR.1);
    make_from(&server, &privileged, "PERMANENT", "LASTING").unwrap();
    let _victim = connect(&Options { application: "victim".into(), ..privileged });
    let victim = run(&mut admin, "DISPLAY CONN(*) WHERE(APPLTAG EQ 'victim')");
    for (command, needs) in COMMANDS {
        let command = command.replace("{victim}", victim["objects"][0]["CONN"].as_str().unwrap());
        let own_login = format!("USERID('{}') PASSWORD('{}')", ADMINISTRATOR.0, ADMINISTRATOR.1);
        let conname = format!("{}({})", server.address.ip(), server.address.port());
        let command = command.replace("{conname}", &conname).replace("{login}", &own_login);
        // The connection is already made, so the password need not be hashed again.
        prove(&mut admin, (&command, needs), "", || {
            let reply = ask(&mut app, &command);
            let is_allowed = reply["reason"] != NOT_AUTHORIZED;
            assert_eq!(
                reply["outcome"] == "ok",
                is_allowed && !FAIL_ANYWAY.contains(&&*command),
                "{reply}"
            );
            is_allowed
        });
    }
    let console = server.process.wait();
    let logged = "SECU0003W";
    let mut logged = console.assert_success().lines().filter(|line| line.starts_with(logged));
    let first = logged.next().unwrap();
    assert!(first.contains("2035 MQRC_NOT_AUTHORIZED: user app at 127.0.0.1:"), "{first}");
    assert!(first.ends_with("on SYSTEM.DEF.AMQP lacks CRT authority on QUEUE(L)"), "{first}");
}

#[test]
fn the_matrix_has_every_command_that_is_offered() {
    let check = |text: &str| admin::check(&admin::split(text).next().unwrap());
    let mut starts = BTreeSet::new();
    for (verb, noun) in admin::verbs_and_nouns() {
        let text =
            check(&format!("{verb} {noun}")).map(|reply| reply.to_json()).unwrap_or_default();
        if check(verb).is_none_or(|reply| reply.is_ok()) {
            starts.insert(verb.to_owned());
        } else if !text.contains("is not offered")
            && !text.contains(&format!("after {verb}, found"))
        {
            starts.insert(format!("{verb} {noun}"));
        }
    }
    let help = check("HELP").unwrap().lines;
    let first_words = |line: &String| line.split(' ').take(2).collect::<Vec<_>>().join(" ");
    let operators = help.iter().filter(|line| line.starts_with('Z')).map(first_words);
    starts.extend(operators.map(|words| words.trim_end().to_owned()));

    let setup = setup(Host::Linux);
    let server = setup.start();
    let unknown = ask(&mut connect(&anonymous(&server)), r#"{"?":{}}"#).to_string();
    let requests = unknown.split_once("expected one of").unwrap().1.split('`').skip(1).step_by(2);
    starts.extend(requests.map(|request| format!("{{\"{request}\"")));

    assert!(starts.len() > 60, "{starts:?}");
    starts.retain(|start| !COMMANDS.iter().any(|(command, _)| command.starts_with(start)));
    assert!(starts.is_empty(), "add these to COMMANDS: {starts:?}");
}

#[test]
fn every_verb_needs_its_authority_and_no_more() {
    let setup = with_app(Host::Linux).at_start("DEFINE QMODEL(M)\nDEFINE QALIAS(A) TARGET(Q)");
    let setup = setup.at_start("DEFINE QREMOTE(R) RNAME(Q)\nDEFINE QALIAS(AR) TARGET(R)");
    let server = setup.start();
    let (mut admin, options) = (administrator(&server), login(&server, "app", PASSWORD));
    let open = |name: &'static str, access| {
        let options = options.clone();
        Box::new(move || Client::connect(options.clone())?.open(name, access).map(drop))
    };
    let in_unit = || {
        let mut connection = Connection::connect(&options)?;
        connection.begin()?;
        let sender = connection.sender("Q")?;
        connection.put(sender, &message::persistent(b"x"))?;
        connection.commit()
    };
    let relay = || {
        let mut connection = Connection::connect(&options)?;
        let to = Properties { to: Some("Q"), ..Properties::default() }.to_bytes();
        let sender = connection.sender("")?;
        connection.put(sender, &[to, Section::Data(b"x").to_bytes()].concat())
    };
    let temporary = || Client::connect(options.clone())?.open_with(Opening::temporary()).map(drop);
    type Verb<'a> = Box<dyn Fn() -> Result<(), Error> + 'a>;
    let verbs: [(&str, &[&str], Verb<'_>); 14] = [
        ("connect", &["QMGR CONNECT"], Box::new(|| Connection::connect(&options).map(drop))),
        ("put", &["QUEUE Q PUT"], open("Q", Access::Put)),
        ("get", &["QUEUE Q GET"], open("Q", Access::Get)),
        ("exclusive get", &["QUEUE Q GET"], open("Q", Access::GetExclusive)),
        ("browse", &["QUEUE Q BROWSE"], open("Q", Access::Browse)),
        ("put in a unit of work", &["QUEUE Q PUT"], Box::new(in_unit)),
        ("anonymous relay", &["QUEUE Q PUT"], Box::new(relay)),
        ("get by alias", &["QUEUE A GET", "QUEUE Q GET"], open("A", Access::GetShared)),
        ("put by remote", &["QUEUE R PUT", "QUEUE Q PUT"], open("R", Access::Put)),
        ("put by both", &["QUEUE AR PUT", "QUEUE R PUT", "QUEUE Q PUT"], open("AR", Access::Put)),
        ("model", &["QUEUE M PUT"], open("M", Access::Put)),
        ("temporary queue", &["QUEUE SYSTEM.DEFAULT.MODEL.QUEUE GET"], Box::new(temporary)),
        ("named dynamic queue", &["QUEUE M GET", "QUEUE D CRT"], {
            Box::new(|| make_from(&server, &options, "M", "D"))
        }),
        ("backup", &["QMGR BACKUP"], {
            Box::new(|| Connection::connect(&options)?.receiver("$backup").map(drop))
        }),
    ];
    for (what, needs, verb) in verbs {
        prove(&mut admin, (what, needs), &format!("PASSWORD('{PASSWORD}') ROUNDS(1000)"), || {
            let outcome = verb();
            // The last attempt's exclusive handle may not have been closed yet.
            let reason = outcome.as_ref().err().map(reason).filter(|it| *it != Some(2042));
            assert!(matches!(reason, None | Some(Some(NOT_AUTHORIZED))), "{what}: {outcome:?}");
            reason.is_none()
        });
    }
}
