//! How authority records combine, and the ways round them that must not work.

use highbar_client::{Access, Client, Dynamic, Opening, message};

use crate::*;

const STORE: &str = "SYSTEM.PRIVATE.TABLE";

#[test]
fn the_most_specific_profile_of_each_holder_counts() {
    let setup = with_app(Host::Linux).queue("DEV.A").queue("DEV.PAY.IN").queue("DEV.PAY.OUT");
    let server = setup.start();
    let (mut admin, mut app) = (administrator(&server), app(&server));
    run(
        &mut admin,
        "SET AUTHREC PROFILE('DEV.**') OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(PUT,GET,DSP)
         SET AUTHREC PROFILE('DEV.PAY.*') OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(NONE)
         SET AUTHREC PROFILE('*.*.?UT') OBJTYPE(QUEUE) GROUP('readers') AUTHADD(GET)
         SET AUTHREC OBJTYPE(QMGR) GROUP('readers') AUTHADD(DSP)
         ALTER USER('app') GROUPS('readers')",
    );
    app.sender("DEV.A").unwrap();
    app.receiver("DEV.PAY.OUT").unwrap();
    assert_denied(app.sender("DEV.PAY.OUT"), "user app lacks PUT authority on QUEUE(DEV.PAY.OUT)");
    assert_denied(app.receiver("DEV.PAY.IN"), "lacks GET");
    assert_denied(app.receiver("NO.SUCH.QUEUE"), "lacks GET");
    let shown = run(&mut app, "DISPLAY QUEUE(*)");
    assert_eq!(shown["objects"], serde_json::json!([{"QUEUE": "DEV.A", "TYPE": "QLOCAL"}]));
    let held =
        run(&mut admin, "DISPLAY ENTAUTH OBJTYPE(QUEUE) OBJNAME(DEV.PAY.OUT) PRINCIPAL('app')");
    assert_eq!(held["objects"][0]["AUTHLIST"], "GET");
}

#[test]
fn authority_does_not_outlive_its_queue_or_its_user() {
    let setup = with_app(Host::Linux).queue("KEPT");
    let server = setup.start();
    let mut admin = administrator(&server);
    let left = run(
        &mut admin,
        "SET AUTHREC PROFILE(Q) OBJTYPE(QUEUE) GROUP(G) AUTHADD(PUT)
         SET AUTHREC PROFILE(KEPT) OBJTYPE(QUEUE) GROUP(G) AUTHADD(PUT)
         DELETE QLOCAL(Q)
         DELETE QLOCAL(KEPT) AUTHREC(NO)
         DELETE USER('app')
         DISPLAY AUTHREC",
    );
    assert_eq!(left["objects"].as_array().unwrap().len(), 1, "{left}");
    assert_eq!(left["objects"][0]["PROFILE"], "KEPT");
}

#[test]
fn a_dynamic_queue_belongs_to_its_maker_alone() {
    let setup = with_app(Host::Linux).plain_user("other", PASSWORD).at_start(
        "SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('other') AUTHADD(CONNECT)
         SET AUTHREC PROFILE(SYSTEM.DEFAULT.MODEL.QUEUE) OBJTYPE(QUEUE) +
             PRINCIPAL('app','other') AUTHADD(GET)",
    );
    let server = setup.start();
    let mut maker = Client::connect(login(&server, "app", PASSWORD)).unwrap();
    let queue = maker.open_with(Opening::temporary()).unwrap();
    let name = maker.name(queue).unwrap();
    app(&server).sender(name).unwrap();
    assert_denied(connect(&login(&server, "other", PASSWORD)).browser(name), "lacks BROWSE");
}

#[test]
fn not_even_an_administrator_can_reach_the_stored_records() {
    let setup = with_app(Host::Linux);
    let server = setup.start();
    let mut admin = administrator(&server);
    run(&mut admin, &format!("DEFINE QALIAS(A) TARGET({STORE})\nDEFINE QREMOTE(R) RNAME({STORE})"));
    for name in [STORE, "A", "R"] {
        assert!(admin.sender(name).is_err() && admin.receiver(name).is_err(), "{name}");
        assert!(admin.browser(name).is_err(), "{name}");
    }
    for command in [
        "DEFINE QLOCAL(@) REPLACE",
        "ALTER QLOCAL(@) GET(DISABLED)",
        "DEFINE QLOCAL(COPY) LIKE(@)",
        "CLEAR QLOCAL(@)",
        "DELETE QLOCAL(@) PURGE",
        "MOVE QLOCAL(@) TOQLOCAL(Q)",
        "MOVE QLOCAL(Q) TOQLOCAL(@) TYPE(ADD)",
        "REPLAY QLOCAL(@) TOQLOCAL(Q)",
        "DISPLAY QUEUE(SYSTEM.PRIVATE.*)",
    ] {
        assert_eq!(ask(&mut admin, &command.replace('@', STORE))["outcome"], "failed", "{command}");
    }
    let dynamic = Some(Dynamic { name: "SYSTEM.PRIVATE.MINE".into(), is_temporary: true });
    let mut client = Client::connect(login(&server, ADMINISTRATOR.0, ADMINISTRATOR.1)).unwrap();
    let opening = Opening::new("SYSTEM.DEFAULT.MODEL.QUEUE", Access::Put);
    assert_eq!(reason(&client.open_with(Opening { dynamic, ..opening }).unwrap_err()), Some(2152));
}

#[test]
fn a_condition_tells_nothing_of_a_queue_that_may_not_be_displayed() {
    let setup = with_app(Host::Linux).at_start(
        "ALTER QLOCAL(Q) DESCR('secret')
         SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('app') AUTHADD(DSP)",
    );
    let server = setup.start();
    let mut app = app(&server);
    let [right, wrong] = ["secret", "other"]
        .map(|guess| ask(&mut app, &format!("DISPLAY QLOCAL(Q*) WHERE(DESCR EQ '{guess}')")));
    assert_eq!(right, wrong);
}

#[test]
fn a_later_user_of_the_same_name_does_not_own_a_deleted_users_queue() {
    let setup = with_app(Host::Linux).at_start(
        "DEFINE QMODEL(M) DEFTYPE(PERMDYN)
         SET AUTHREC PROFILE(M) OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(PUT)",
    );
    let server = setup.start();
    let mut maker = Client::connect(login(&server, "app", PASSWORD)).unwrap();
    let dynamic = Some(Dynamic { name: "KEPT.*".into(), is_temporary: false });
    let queue = maker.open_with(Opening { dynamic, ..Opening::new("M", Access::Put) }).unwrap();
    let name = maker.name(queue).unwrap();
    app(&server).browser(name).unwrap();
    let again = format!("DEFINE USER('app') PASSWORD('{PASSWORD}') ROUNDS(1000)");
    run(&mut administrator(&server), &format!("DELETE USER('app')\n{again}\n{CONNECT}"));
    assert_denied(app(&server).browser(name), "lacks BROWSE");
}

/// Matching all of it against each profile would hold the dispatcher up.
#[test]
fn the_end_of_a_name_that_no_object_could_have_is_not_looked_at() {
    let setup = with_app(Host::Linux)
        .at_start("SET AUTHREC PROFILE('**.END') OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(INQ)");
    let server = setup.start();
    let mut app = app(&server);
    let reasons = [1, 10_000].map(|qualifiers| {
        let name = "A.".repeat(qualifiers) + "END";
        ask(&mut app, &format!(r#"{{"inquire":{{"queue":"{name}"}}}}"#))["reason"].take()
    });
    assert_eq!(reasons, [2085, NOT_AUTHORIZED]);
}

#[test]
fn access_can_be_taken_away_on_a_full_volume() {
    let setup = with_app(Host::Linux).queue("EMPTY");
    let server = setup.start();
    let mut admin = administrator(&server);
    run(&mut admin, "SET AUTHREC PROFILE(EMPTY) OBJTYPE(QUEUE) GROUP(G) AUTHADD(PUT)");
    run(&mut admin, "SET AUTHREC PROFILE(Q) OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(PUT)");
    let sender = admin.sender("Q").unwrap();
    for bytes in [1 << 19, 1 << 12, 1] {
        let message = message::persistent(&vec![0; bytes]);
        let full = std::iter::repeat_with(|| admin.put(sender, &message)).find_map(Result::err);
        assert_eq!(reason(&full.unwrap()), Some(2192));
    }
    let reply = run(&mut admin, "DELETE QLOCAL(EMPTY)").to_string();
    assert!(reply.contains("AMQ8007I") && !reply.contains("MQSC9049W"), "{reply}");
    run(&mut admin, "SET AUTHREC PROFILE(Q) OBJTYPE(QUEUE) PRINCIPAL('app') AUTHRMV(PUT)");
    assert_denied(app(&server).sender("Q"), "lacks PUT");
    run(&mut admin, "ALTER USER('app') PASSWORD('another') ROUNDS(1000)");
    connect(&login(&server, "app", "another"));
    run(&mut admin, "DELETE USER('app')");
    assert!(Connection::connect(&login(&server, "app", "another")).is_err());
}

#[test]
fn a_user_id_is_the_senders_own_unless_it_may_set_identity() {
    use highbar_client::amqp::{Encode, Properties};
    let from = |user: &str| {
        let properties = Properties { user_id: Some(user.as_bytes()), ..Properties::default() };
        [properties.to_bytes(), highbar_client::amqp::Section::Data(b"order").to_bytes()].concat()
    };
    let grant = "SET AUTHREC PROFILE(Q) OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD";
    let setup = with_app(Host::Linux).at_start(&format!("{grant}(PUT)"));
    let server = setup.start();
    let (mut admin, mut app) = (administrator(&server), app(&server));
    let sender = app.sender("Q").unwrap();
    app.put(sender, &from("app")).unwrap();
    assert_denied(app.put(sender, &from("boss")), "user-id");
    run(&mut admin, &format!("{grant}(SETID)"));
    app.put(sender, &from("boss")).unwrap();
}
