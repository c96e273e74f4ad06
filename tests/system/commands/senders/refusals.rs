//! What becomes of a message that another Highbar does not take.

use highbar_client::amqp::{Encode, Front, Header, Properties, Section, Timestamp, Value};
use highbar_client::message;
use serde_json::json;

use super::{
    await_depth, await_status, conname, define_route, far_end, first_message, start_route,
};
use crate::connections::connect;
use crate::doctor::{assert_only_finding, findings};
use crate::{assert_fails, assert_shows, get, put, setup};

const DEAD: &str = "SYSTEM.DEAD.LETTER.QUEUE";

#[test]
fn a_far_end_that_comes_back_without_its_queue_pauses_the_channel_and_order_is_kept() {
    let (near, far) = (setup(), far_end("FAR"));
    let (near, far) = (&near.start(), &far.start());
    start_route(near, &conname(far.address), "MRRTY(0) MRTMR(20)");
    await_status(near, &["STATUS(RUNNING)"]);
    far.mqsc("DELETE QLOCAL(Q)");
    near.load("R").send(0..500).assert_exactly(0..500);
    await_status(near, &["STATUS(PAUSED)", "2085", "XQMSGSA(500)"]);
    assert_only_finding(near, &["CHANNEL", "PAUSED", "Define 'Q' at the far end"]);
    far.mqsc("DEFINE QLOCAL(Q)");
    near.load("R").send(500..600).assert_exactly(500..600);
    far.load("Q").receive(600).assert_exactly(0..600);
    await_status(near, &["STATUS(RUNNING)", "DEADMSGS(0)"]);
    assert!(findings(near, &[]).is_empty());
}

#[test]
fn a_reply_to_a_queue_that_has_gone_is_a_dead_letter_that_does_not_expire_or_hold_others_up() {
    let (near, far) = (setup(), far_end("FAR"));
    let (near, far) = (&near.start(), &far.start());
    start_route(near, &conname(far.address), "");
    let mut reply = Header { ttl_ms: Some(900_000), ..Header::default() }.to_bytes();
    let absolute_expiry_time = Some(Timestamp(i64::MAX / 2));
    Properties { absolute_expiry_time, ..Properties::default() }.encode(&mut reply);
    Section::Data(b"late").encode(&mut reply);
    let mut connection = connect(near, "replier");
    let sender = connection.sender("GONE@X").unwrap();
    connection.put(sender, &reply).unwrap();
    put(near, "R", "next\n");
    await_depth(far, "Q", 1);
    assert_eq!(message::header(&first_message(far, DEAD)).unwrap().ttl_ms, None);
    assert_eq!(get(far, DEAD), "late\n");
}

#[test]
fn with_desterr_deadq_what_is_refused_goes_to_either_end_and_is_replayed_by_its_destination() {
    let (near, far) = (setup(), far_end("FAR"));
    let (near, far) = (&near.start(), &far.start());
    define_route(near, &conname(far.address), "USEDLQ(NO)");
    near.mqsc("DEFINE QREMOTE(ASTRAY) RNAME(LATER) RQMNAME(FAR) XMITQ(X)");
    let put_all = |puts: &[(&str, &str)]| puts.iter().for_each(|(to, line)| put(near, to, line));
    put_all(&[("R", "1\n"), ("ASTRAY", "a\n"), ("R", "2\n")]);
    near.mqsc("START CHANNEL(OUT)");
    await_status(near, &["STATUS(PAUSED)", "2085", "XQMSGSA(2)"]);
    near.mqsc("ALTER CHANNEL(OUT) CHLTYPE(SDR) DESTERR(DEADQ)");
    await_status(near, &["STATUS(STOPPED)", "USEDLQ", "2085", "XQMSGSA(2)"]);

    let disable = format!("ALTER QLOCAL({DEAD}) PUT(DISABLED)");
    let enable = disable.replace("DISABLED", "ENABLED");
    far.mqsc(&disable);
    near.mqsc(&format!(
        "{disable}\nALTER CHANNEL(OUT) CHLTYPE(SDR) USEDLQ(YES)\nSTART CHANNEL(OUT)"
    ));
    await_status(near, &["STATUS(STOPPED)", "cannot be used", "XQMSGSA(2)"]);
    near.mqsc(&format!("{enable}\nSTART CHANNEL(OUT)"));
    await_status(near, &["STATUS(RUNNING)", "DEADMSGS(1)", "XQMSGSA(0)"]);
    put_all(&[("OTHER@X", "other\n")]);
    await_status(near, &["DEADMSGS(2)", "XQMSGSA(0)"]);
    far.mqsc(&enable);
    put_all(&[("ASTRAY", "b\n"), ("X", "nowhere\n"), ("R", "3\n")]);
    await_status(near, &["DEADMSGS(4)", "XQMSGSA(0)"]);
    for server in [near, far] {
        let letter = first_message(server, DEAD);
        let front = Front::of(&letter, true).unwrap().unwrap();
        assert_eq!(front.annotation("x-opt-mq-dead-reason"), Some(Value::Uint(2085)));
    }

    far.mqsc("DEFINE QLOCAL(LATER)\nDEFINE QLOCAL(OTHER)");
    for (server, origin) in [(far, "LATER"), (near, "ASTRAY"), (near, "OTHER")] {
        let replayed = server.mqsc(&format!("REPLAY QLOCAL({DEAD}) ORIGIN({origin})"));
        assert!(replayed.contains(" 1 replayed"), "{origin}: {replayed}");
    }
    await_depth(near, "X", 0);
    let got = [get(far, "Q"), get(far, "LATER"), get(far, "OTHER"), get(near, DEAD)];
    assert_eq!(got, ["1\n2\n3\n", "b\na\n", "other\n", "nowhere\n"]);
}

#[test]
fn replay_by_destination_needs_authority_on_the_queue_that_the_letter_goes_to() {
    let setup = setup().plain_user("app", "s3cret").queue("MINE");
    let server = &setup.start();
    define_route(server, "127.0.0.1(1)", "");
    let whose = "PRINCIPAL('app') AUTHADD";
    server.mqsc(&format!(
        "SET AUTHREC OBJTYPE(QMGR) {whose}(CONNECT)\n\
         SET AUTHREC OBJTYPE(QUEUE) PROFILE({DEAD}) {whose}(PUT,GET,CLR)\n\
         SET AUTHREC OBJTYPE(QUEUE) PROFILE(MINE) {whose}(PUT)"
    ));
    let plain = message::nonpersistent(b"made up");
    let annotations = [
        ("x-opt-mq-dead-reason", Value::Uint(2085)),
        ("x-opt-mq-dead-queue", Value::String("X")),
        ("x-opt-mq-remote-queue", Value::String("MINE")),
        ("x-opt-mq-remote-qmgr", Value::String("FAR")),
    ];
    let letter = Front::of(&plain, true).unwrap().unwrap().annotated(&plain, "x-", &annotations);
    let url = format!("amqp://app:s3cret@{}", server.address);
    let mut app = highbar_client::Connection::connect(&url.parse().unwrap()).unwrap();
    let sender = app.sender(DEAD).unwrap();
    app.put(sender, &letter).unwrap();
    let reply = app.command(&format!("REPLAY QLOCAL({DEAD}) ORIGIN(MINE)")).unwrap();
    assert!(reply.contains("lacks PUT authority on QUEUE(X)"), "{reply}");
    assert_eq!([server.depth(DEAD), server.depth("X")], [1, 0]);
}

#[test]
fn maxmsgl_limits_what_a_sender_sends_and_what_comes_in_by_any_other_channel() {
    let far = far_end("FAR").at_start("DEFINE CHANNEL(OUT) CHLTYPE(RCVR) MAXMSGL(200)");
    let near = setup().at_start("ALTER CHANNEL(SYSTEM.DEF.AMQP) CHLTYPE(AMQP) MAXMSGL(400)");
    let (near, far) = (&near.start(), &far.start());
    define_route(near, &conname(far.address), "MAXMSGL(300)");
    assert_shows(near, "DISPLAY CHANNEL(OUT)", json!({"MAXMSGL": 300}));
    let line = |bytes: usize| "x".repeat(bytes) + "\n";
    near.client(&["put", "R"], line(401)).assert_refusal("2218");
    put(near, "R", &[1, 201, 301, 400, 200].map(line).concat());
    near.mqsc("START CHANNEL(OUT)");
    await_status(near, &["DEADMSGS(3)", "2218", "XQMSGSA(0)"]);
    assert_eq!(get(far, "Q"), [1, 200].map(line).concat());
    assert_eq!(get(near, DEAD), [201, 301, 400].map(line).concat());
}

#[test]
fn an_attribute_or_operand_that_asks_for_what_is_not_done_is_refused_by_name() {
    let setup = setup();
    let server = &setup.start();
    let harmless = "CONVERT(NO) PROPCTL(ALL) TRPTYPE(TCP) LOCLADDR(' ') QSGDISP(QMGR)";
    define_route(server, "127.0.0.1(1)", harmless);
    for asked in ["CONVERT(YES)", "PROPCTL(NONE)", "TRPTYPE(LU62)", "LOCLADDR('127.0.0.2')"] {
        let keyword = asked.split_once('(').unwrap().0;
        let alter = format!("ALTER CHANNEL(OUT) CHLTYPE(SDR) {asked}");
        assert_fails(server, &alter, &format!("{keyword} is not offered"));
    }
    assert_fails(server, "DEFINE CHANNEL(IN) CHLTYPE(AMQP) PORT(5673)", "PORT is not offered");
    assert_fails(server, "PING CHANNEL(OUT) DATALEN(100)", "DATALEN is not offered");
    for (verb, state) in [("START", "started"), ("STOP", "stopped")] {
        let strict = format!("{verb} CHANNEL(OUT) IGNSTATE(NO)");
        server.mqsc(&format!("{strict}\n{verb} CHANNEL(OUT)\n{verb} CHANNEL(OUT) IGNSTATE(YES)"));
        assert_fails(server, &strict, &format!("already {state}"));
    }
}

#[test]
fn a_foreign_user_id_pauses_the_channel_until_its_user_has_setid_even_for_a_reply() {
    for address in ["R", "Q@X"] {
        let (near, far) = (setup(), far_end("FAR").plain_user("app", "s3cret"));
        let (near, far) = (&near.start(), &far.start());
        let grant = "SET AUTHREC PROFILE(Q) OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD";
        far.mqsc(&format!(
            "SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('app') AUTHADD(CONNECT)\n{grant}(PUT)"
        ));
        start_route(
            near,
            &conname(far.address),
            "USERID('app') PASSWORD('s3cret') MRRTY(0) MRTMR(20)",
        );
        let mut signed = Properties { user_id: Some(b"other"), ..Properties::default() }.to_bytes();
        Section::Data(b"signed").encode(&mut signed);
        let mut connection = connect(near, "writer");
        let sender = connection.sender(address).unwrap();
        connection.put(sender, &signed).unwrap();
        await_status(near, &["STATUS(PAUSED)", "2035", "XQMSGSA(1)"]);
        far.mqsc(&format!("{grant}(SETID)"));
        await_status(near, &["STATUS(RUNNING)", "DEADMSGS(0)", "XQMSGSA(0)"]);
        assert_eq!(get(far, "Q"), "signed\n");
    }
}
