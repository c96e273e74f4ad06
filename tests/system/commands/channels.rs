//! What diagnostics and limits make of channels and users.

use highbar_client::{Connection, Options};
use highbar_tests::Server;
use serde_json::json;

use crate::connections::{assert_turned_away, column, options};
use crate::doctor::{assert_only_finding, findings};
use crate::{assert_shows, setup};

fn through(server: &Server, channel: &str) -> Options {
    Options { channel: Some(channel.into()), ..options(server, "app") }
}

fn holding_q_as(server: &Server, application: &str, user: &str) -> Connection {
    let url = format!("amqp://{user}:s3cret@{}", server.address);
    let options = Options { application: application.into(), ..url.parse().unwrap() };
    let mut connection = Connection::connect(&options).unwrap();
    connection.sender("Q").unwrap();
    connection
}

#[test]
fn maxinst_and_maxinstc_refuse_by_name_and_only_on_their_channel() {
    for (attribute, limit) in [
        ("MAXINST", "MAXINST(2) of channel APP"),
        ("MAXINSTC", "MAXINSTC(2) of channel APP for 127.0.0.1"),
    ] {
        let setup = setup().queue("Q").at_start("DEFINE CHANNEL(OTHER) CHLTYPE(AMQP)");
        let server = &setup.start();
        server.mqsc(&format!("DEFINE CHANNEL(APP) CHLTYPE(SVRCONN) {attribute}(2)"));
        let connect = |channel| Connection::connect(&through(server, channel)).unwrap();
        let (_other, first) = (connect("OTHER"), connect("APP"));
        assert!(findings(server, &[]).is_empty());
        let _second = connect("APP");
        assert_turned_away(&through(server, "APP"), limit);
        connect("OTHER").sender("Q").unwrap();
        assert_eq!(column(server, "DISPLAY CHSTATUS(APP)", "CHLTYPE"), ["SVRCONN"; 2]);
        let advice = format!("ALTER CHANNEL('APP') CHLTYPE(SVRCONN) {attribute}(n)");
        assert_only_finding(server, &["CRITICAL", limit, &advice]);

        first.close().unwrap();
        let _third = connect("APP");
        server.mqsc(&advice.replace("(n)", "(0)"));
        assert_turned_away(&Options { commands_only: true, ..through(server, "APP") }, "(0) of");
        server.mqsc(&advice.replace("(n)", "(3)"));
        connect("APP").sender("Q").unwrap();
    }
}

#[test]
fn a_pool_that_serves_two_users_is_found_and_a_pool_for_each_is_not() {
    let setup = setup().queue("Q").user("payroll", "s3cret").user("inquiry", "s3cret");
    let server = &setup.start();
    let _apart = [("PAYCF", "payroll"), ("PAYCF", "payroll"), ("INQCF", "inquiry")]
        .map(|(pool, user)| holding_q_as(server, pool, user));
    assert!(findings(server, &[]).is_empty());
    assert_eq!(column(server, "DISPLAY DOCTOR TYPE(HANDLE)", "USERID"), ["inquiry", "payroll"]);
    assert_shows(
        server,
        "DISPLAY QSTATUS(Q) TYPE(HANDLE) WHERE(USERID EQ 'inquiry')",
        json!({"APPLTAG": "INQCF", "CHANNEL": "SYSTEM.DEF.AMQP"}),
    );

    // A full pool gives up one user's connection to make another's.
    holding_q_as(server, "SHAREDCF", "inquiry").close().unwrap();
    let _payroll = holding_q_as(server, "SHAREDCF", "payroll");
    assert_only_finding(server, &["SHAREDPOOL", "'SHAREDCF'", "('inquiry', 'payroll')"]);
}
