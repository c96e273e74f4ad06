//! After an import each role may do what it could before, and no more.

use std::fs;

use highbar_client::{Connection, Credentials, Options, Url};
use highbar_tests::{Host, Server, Setup};

use super::settings::{Report, start};

/// With a user for each role, named after it.
fn import(xml: &str, roles: &[&str]) -> (Setup, Server, Report) {
    let setup = Setup::new(Host::Linux).set("LOG=32M");
    let setup = roles.iter().fold(setup, |setup, role| setup.plain_user(role, "secret"));
    let file = setup.folder().join("roles.xml");
    fs::write(&file, xml).unwrap();
    let report = Report::of(&file, setup.folder(), &[]);
    let (setup, server) = start(setup, "roles");
    for role in roles {
        server.mqsc(&format!("ALTER USER('{role}') GROUPS('{role}')"));
    }
    (setup, server, report)
}

fn connect(server: &Server, user: &str) -> Connection {
    let credentials = Some(Credentials { user: user.into(), password: "secret".into() });
    let options = Options { credentials, ..Options::new(vec![Url::from(server.address)]) };
    Connection::connect(&options).unwrap()
}

/// Each is a role, an address, and whether the role may send to it and receive from it.
#[track_caller]
fn assert_may(server: &Server, expected: &[(&str, &str, [bool; 2])]) {
    for (role, address, allowed) in expected {
        let mut connection = connect(server, role);
        let found = [connection.sender(address).is_ok(), connection.receiver(address).is_ok()];
        assert_eq!(found, *allowed, "{role} on {address}");
    }
}

const MODEL: &str = "SYSTEM.DEFAULT.MODEL.QUEUE";

#[test]
fn the_most_specific_artemis_setting_decides_for_old_queues_and_new() {
    let xml = "<core><security-settings>
        <security-setting match='#'>
          <permission type='send' roles='staff,tills,mqm'/><permission type='consume' roles='staff'/>
          <permission type='createDurableQueue' roles='staff'/>
          <permission type='createNonDurableQueue' roles='staff'/>
          <permission type='manage' roles='ops'/>
        </security-setting>
        <security-setting match='hr.#'>
          <permission type='send' roles='clerks'/>
          <permission type='createDurableQueue' roles='clerks'/>
        </security-setting>
        <security-setting match='pay::pay'><permission type='consume' roles='clerks'/>
        </security-setting></security-settings>
        <addresses><address name='pay'/><address name='tea'/></addresses></core>";
    let (_setup, server, report) = import(xml, &["staff", "tills", "clerks", "ops"]);
    report.assert_has(&[
        ("[#]/permission[send]/roles", "unsupported", "mqm may do anything"),
        ("[createNonDurableQueue]/roles", "mapped", MODEL),
    ]);
    assert_may(
        &server,
        &[
            ("staff", "tea", [true, true]),
            ("staff", "pay", [true, false]),
            ("clerks", "pay", [false, true]),
            ("tills", "new", [false, false]),
            ("staff", "new", [true, true]),
            ("tills", "new", [true, false]),
            ("clerks", "hr.new", [true, false]),
            ("staff", "hr.new", [false, false]),
            ("staff", MODEL, [true, true]),
            ("tills", MODEL, [false, false]),
            ("staff", "SYSTEM.DEFAULT.LOCAL.QUEUE", [false, false]),
            ("ops", "tea", [false, false]),
        ],
    );
    for (role, outcome) in [("ops", r#""ok""#), ("staff", "2035")] {
        assert!(connect(&server, role).command("CLEAR QLOCAL('tea')").unwrap().contains(outcome));
    }
}

#[test]
fn nobody_gains_authority_where_artemis_ranks_two_patterns_otherwise() {
    let xml = "<core><security-settings>
        <security-setting match='a.#'><permission type='consume' roles='staff'/></security-setting>
        <security-setting match='#.secret'><permission type='consume' roles='spies'/>
        </security-setting></security-settings></core>";
    let (_setup, server, report) = import(xml, &["staff"]);
    report.assert_has(&[("security-setting[a.#]", "unsupported", "overlap")]);
    server.mqsc("DEFINE QLOCAL('a.secret')");
    assert_may(&server, &[("staff", "a.secret", [false, false])]);
}

#[test]
fn activemq_entries_add_up_for_old_queues_and_new() {
    let xml = "<broker><plugins><authorizationPlugin><map><authorizationMap><authorizationEntries>
        <authorizationEntry queue='>' read='audit'/>
        <authorizationEntry queue='stock.>' write='buyers' admin='buyers'/>
        </authorizationEntries></authorizationMap></map></authorizationPlugin></plugins></broker>";
    let (_setup, server, _) = import(xml, &["audit", "buyers"]);
    assert_may(
        &server,
        &[
            ("audit", "stock.new", [false, false]),
            ("buyers", "queue://stock.new", [true, false]),
            ("audit", "stock.new", [false, true]),
            ("buyers", "other", [false, false]),
            ("buyers", MODEL, [true, true]),
        ],
    );
}
