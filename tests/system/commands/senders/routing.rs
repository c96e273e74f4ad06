//! Which queue manager a message goes to, by name and by ID.

use highbar_client::amqp::{Encode, Front, Properties, Section, Value};
use highbar_client::{Connection, Options};
use highbar_tests::Server;
use serde_json::json;

use super::{await_depth, await_status, conname, far_end, first_message, start_route};
use crate::connections::connect;
use crate::{assert_shows, get, put, setup};

/// With a transmission queue of the same name.
fn start_channel(from: &Server, name: &str, to: &Server) {
    from.mqsc(&format!(
        "DEFINE QLOCAL({name}) USAGE(XMITQ)\n\
         DEFINE CHANNEL({name}) CHLTYPE(SDR) CONNAME('{}') XMITQ({name})\nSTART CHANNEL({name})",
        conname(to.address)
    ));
}

fn annotation(server: &Server, queue: &str, key: &str) -> Option<String> {
    let message = first_message(server, queue);
    let Value::String(text) = Front::of(&message, true).unwrap().unwrap().annotation(key)? else {
        panic!("{key} is not a string");
    };
    Some(text.into())
}

#[test]
fn a_request_names_its_origin_across_a_hub_and_the_reply_finds_it() {
    let setups = ["NEAR", "HUB", "FAR"].map(|name| far_end(name).queue("REPLY"));
    let [near, hub, far] = &setups.each_ref().map(|setup| setup.start());
    for (from, name, to) in
        [(near, "FAR", hub), (hub, "FAR", far), (far, "HUB", hub), (hub, "NEAR", near)]
    {
        start_channel(from, name, to);
    }
    far.mqsc("ALTER QMGR DEFXMITQ(HUB)");
    let mut request = Properties { reply_to: Some("REPLY"), ..Properties::default() }.to_bytes();
    Section::Data(b"request").encode(&mut request);
    let mut connection = connect(near, "asker");
    let sender = connection.sender("Q@FAR").unwrap();
    connection.put(sender, &request).unwrap();
    await_depth(far, "Q", 1);
    assert_eq!(annotation(far, "Q", "x-opt-mq-reply-to-qmgr").unwrap(), "NEAR");
    assert!(first_message(far, "Q").ends_with(&request));

    put(far, "REPLY@NEAR", "reply\n");
    await_depth(near, "REPLY", 1);
    assert_eq!(annotation(near, "REPLY", "x-opt-mq-reply-to-qmgr"), None);
    assert_eq!([hub.depth("REPLY"), far.depth("REPLY")], [0, 0]);
}

#[test]
fn an_address_with_a_queue_manager_is_resolved_in_mqs_order() {
    let setup = far_end("HERE");
    let server = &setup.start();
    server.mqsc(
        "DEFINE QLOCAL(FAR) USAGE(XMITQ)\nDEFINE QLOCAL(X) USAGE(XMITQ)\n\
         DEFINE QREMOTE(ME) RQMNAME(HERE)\nDEFINE QREMOTE(OLD) RQMNAME(NEW) XMITQ(X)",
    );
    for (address, reason) in [("Q@NONE", "2087"), ("Q@Q", "2092"), ("@FAR", "2085"), ("Q@", "2085")]
    {
        server.client(&["put", address], "x\n").assert_refusal(reason);
    }
    server.client(&["get", "Q@FAR"], "").assert_refusal("2045");
    put(server, "Q@HERE", "own\n");
    put(server, "Q@ME", "alias\n");
    assert_eq!(get(server, "Q@HERE"), "own\nalias\n");

    server.mqsc("ALTER QMGR DEFXMITQ(X)");
    for (address, xmitq, qmgr) in
        [("a@b@FAR", "FAR", "FAR"), ("a@b@OLD", "X", "NEW"), ("a@b@NONE", "X", "NONE")]
    {
        put(server, address, "x\n");
        let bound = ["queue", "qmgr"]
            .map(|part| annotation(server, xmitq, &format!("x-opt-mq-remote-{part}")).unwrap());
        assert_eq!(bound, ["a@b", qmgr]);
        get(server, xmitq);
    }
}

#[test]
fn authority_is_needed_on_what_an_address_with_a_queue_manager_resolves_to() {
    let setup = far_end("HERE").plain_user("app", "s3cret");
    let server = &setup.start();
    let grant = |profile| {
        let whose = "OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(PUT)";
        server.mqsc(&format!("SET AUTHREC PROFILE('{profile}') {whose}"));
    };
    server.mqsc(
        "SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('app') AUTHADD(CONNECT)\n\
         DEFINE QLOCAL(FAR) USAGE(XMITQ)\nDEFINE QLOCAL(X) USAGE(XMITQ)\nALTER QMGR DEFXMITQ(X)\n\
         DEFINE QREMOTE(ME)\nDEFINE QREMOTE(OLD) RQMNAME(NEW) XMITQ(X)",
    );
    grant("MINE*");
    let options: Options = format!("amqp://app:s3cret@{}", server.address).parse().unwrap();
    let mut app = Connection::connect(&options).unwrap();
    for (address, lacking) in [
        ("Q@HERE", "Q"),
        ("Q@ME", "ME"),
        ("MINE@FAR", "FAR"),
        ("MINE@OLD", "OLD"),
        ("MINE@NONE", "X"),
    ] {
        let refusal = app.sender(address).unwrap_err().to_string();
        assert!(refusal.contains(&format!("lacks PUT authority on QUEUE({lacking})")), "{refusal}");
        grant(lacking);
        app.sender(address).unwrap();
    }
}

#[test]
fn a_receiver_follows_a_queue_manager_alias_and_ends_a_circle() {
    let (near, far) = (far_end("NEAR").queue("DEAD"), far_end("FAR").queue("DEAD"));
    let (near, far) = (&near.start(), &far.start());
    start_channel(near, "NOWHERE", far);
    start_channel(far, "NOWHERE", near);
    near.mqsc("ALTER QMGR DEFXMITQ(NOWHERE) DEADQ(DEAD)");
    far.mqsc("DEFINE QREMOTE(BACK) RQMNAME(NEAR) XMITQ(NOWHERE)");
    put(near, "Q@BACK", "there and back\n");
    await_depth(near, "Q", 1);
    put(near, "Q@NOWHERE", "round and round\n");
    await_depth(near, "DEAD", 1);
    assert!(annotation(near, "DEAD", "x-opt-mq-dead-reason-text").unwrap().contains("16 channels"));
}

#[test]
fn queue_managers_with_the_default_name_are_not_taken_for_each_other() {
    let setups = [setup().queue("Q"), setup().queue("Q"), far_end("FAR")];
    let [near, hub, far] = &setups.each_ref().map(|setup| setup.start());
    near.mqsc("DEFINE QREMOTE(NAMESAKE) RNAME(Q) RQMNAME(HIGHBAR)");
    put(near, "NAMESAKE", "it has no partner\n");
    start_route(near, &conname(hub.address), "");
    near.client(&["put", "NAMESAKE"], "x\n").assert_refusal("give an XMITQ");
    start_channel(near, "HIGHBAR", hub);
    start_channel(hub, "FAR", far);
    put(near, "NAMESAKE", "to the hub\n");
    put(near, "R", "by the hub\n");
    await_depth(hub, "Q", 1);
    await_depth(far, "Q", 1);
    let got = [near, hub, far].map(|server| get(server, "Q"));
    assert_eq!(got, ["it has no partner\n", "to the hub\n", "by the hub\n"]);

    start_channel(near, "SELF", near);
    put(near, "Q@SELF", "looped back\n");
    await_depth(near, "Q", 1);
}

#[test]
fn what_is_in_doubt_waits_for_its_own_partner_and_not_for_one_of_the_same_name() {
    let (near_setup, far_setup, twin) = (setup(), far_end("FAR"), far_end("FAR"));
    let (near, far, twin) = (near_setup.start(), far_setup.start(), twin.start());
    start_route(&near, &format!("{},{}", conname(far.address), conname(twin.address)), "");
    await_status(&near, &["STATUS(RUNNING)"]);
    far.mqsc("ALTER QMGR DESCR('it keeps its ID')");
    far.process.signal(rustix::process::Signal::STOP);
    put(&near, "R", "doubtful\n");
    await_status(&near, &["INDOUBT(YES)"]);
    near.kill();
    far.kill();
    let near = near_setup.start();
    await_status(&near, &["STATUS(RETRYING)", "this is another FAR", "CURMSGS(1)"]);
    let far = far_setup.start();
    await_depth(&near, "X", 0);
    assert_eq!([get(&far, "Q"), get(&twin, "Q")], ["doubtful\n", ""]);
    assert_shows(&near, "DISPLAY CHSTATUS(OUT) ALL", json!({"INDOUBT": "NO"}));
}

#[test]
fn what_is_in_doubt_waits_while_the_partner_takes_the_sender_for_another_user() {
    let (near, far_setup) = (setup(), far_end("FAR").user("one", "s3cret").user("two", "s3cret"));
    let (near, far) = (near.start(), far_setup.start());
    start_route(&near, &conname(far.address), "USERID('one') PASSWORD('s3cret')");
    await_status(&near, &["STATUS(RUNNING)"]);
    far.process.signal(rustix::process::Signal::STOP);
    put(&near, "R", "doubtful\n");
    await_status(&near, &["INDOUBT(YES)"]);
    far.kill();
    let sign_in = |user| {
        near.mqsc(&format!("ALTER CHANNEL(OUT) CHLTYPE(SDR) USERID('{user}') PASSWORD('s3cret')"))
    };
    sign_in("two");
    let far = far_setup.start();
    await_status(&near, &["STATUS(RETRYING)", "takes us for another user", "CURMSGS(1)"]);
    sign_in("one");
    await_depth(&near, "X", 0);
    assert_eq!(get(&far, "Q"), "doubtful\n");
}

#[test]
fn a_reply_to_a_queue_manager_of_the_same_name_does_not_stay_at_home() {
    let setups = [far_end("TWIN"), far_end("TWIN")];
    let [near, far] = &setups.each_ref().map(|setup| setup.start());
    start_channel(near, "OTHER", far);
    start_channel(far, "BACK", near);
    [near, far].iter().for_each(|server| drop(server.mqsc("DEFINE QLOCAL(ANSWERS)")));
    let mut request = Properties { reply_to: Some("ANSWERS"), ..Properties::default() }.to_bytes();
    Section::Data(b"request").encode(&mut request);
    let mut connection = connect(near, "asker");
    let sender = connection.sender("Q@OTHER").unwrap();
    connection.put(sender, &request).unwrap();
    await_depth(far, "Q", 1);
    let address = format!("ANSWERS@{}", annotation(far, "Q", "x-opt-mq-reply-to-qmgr").unwrap());
    far.client(&["put", &address], "reply\n").assert_refusal("2087");
    far.mqsc("ALTER QMGR DEFXMITQ(BACK)");
    put(far, &address, "reply\n");
    await_depth(near, "ANSWERS", 1);
    assert_eq!(far.depth("ANSWERS"), 0);
}

#[test]
fn a_reply_does_not_bounce_between_namesakes_that_each_have_a_way_to_the_other() {
    let setups = [far_end("TWIN"), far_end("TWIN")];
    let [near, far] = &setups.each_ref().map(|setup| setup.start());
    start_channel(near, "NAMESAKE", far);
    start_channel(far, "NAMESAKE", near);
    put(far, "Q@NAMESAKE", "reply\n");
    await_depth(near, "Q", 1);
}

#[test]
fn a_circle_of_queue_manager_aliases_or_of_remote_queues_ends() {
    let setups = ["NEAR", "FAR"].map(|name| far_end(name).queue("DEAD"));
    let [near, far] = &setups.each_ref().map(|setup| setup.start());
    for (from, to) in [(near, far), (far, near)] {
        start_channel(from, "X", to);
        from.mqsc(
            "ALTER QMGR DEADQ(DEAD)\nDEFINE QREMOTE(AWAY) RQMNAME(AWAY) XMITQ(X)\n\
             DEFINE QREMOTE(ROUND) RNAME(ROUND) RQMNAME(OTHER) XMITQ(X)",
        );
    }
    for address in ["Q@AWAY", "ROUND"] {
        put(near, address, "round and round\n");
        await_depth(near, "DEAD", 1);
        let cause = annotation(near, "DEAD", "x-opt-mq-dead-reason-text").unwrap();
        assert!(cause.contains("16 channels"), "{cause}");
        assert_eq!(get(near, "DEAD"), "round and round\n");
    }
}

#[test]
fn past_an_alias_at_a_hub_a_missing_queue_pauses_the_channel_unless_it_is_a_replys() {
    let setups = ["NEAR", "HUB", "FAR"].map(far_end);
    let [near, hub, far] = &setups.each_ref().map(|setup| setup.start());
    start_route(hub, &conname(far.address), "MRTMR(20)");
    hub.mqsc("DEFINE QREMOTE(AWAY) RQMNAME(FAR) XMITQ(X)");
    start_channel(near, "AWAY", hub);
    near.mqsc("DEFINE QREMOTE(R) RNAME(LATER) RQMNAME(AWAY)");
    put(near, "GONE@AWAY", "reply\n");
    put(near, "R", "1\n2\n");
    await_status(hub, &["STATUS(PAUSED)", "DEADMSGS(1)", "XQMSGSA(2)"]);
    far.mqsc("DEFINE QLOCAL(LATER)");
    await_depth(far, "LATER", 2);
    assert_eq!(get(far, "SYSTEM.DEAD.LETTER.QUEUE"), "reply\n");
}
