//! A queue manager never serves with less protection than its start-up script asks for.

use highbar_tests::Pair;

use crate::*;

const MISTYPED: &str = "SET CHLAUTH('*') TYPE(BLOCKADDR) ADRLIST('127.0.0.9')";
const NO_ACCESS: &str = "SET CHLAUTH(APP) TYPE(ADDRESSMAP) ADDRESS('*') USERSRC(NOACCESS)";

#[test]
fn a_syntax_error_stops_the_start_before_any_command_runs() {
    for line in [MISTYPED, "DEFINE QLOCAL(A) MAXDEPHT(1)"] {
        let setup = setup(Host::Linux).at_start(line);
        setup.assert_refused("at line 2 has a syntax error");
        let bare = Setup::new(Host::Linux);
        std::fs::rename(setup.data(), bare.data()).unwrap();
        bare.start().client(&["mqsc"], "DISPLAY QLOCAL(Q)").assert_refusal("AMQ8147E");
    }
}

#[test]
fn a_rule_that_does_not_take_effect_stops_the_start() {
    for (lines, number) in [
        ("SET CHLAUTH('*') TYPE(QMGRMAP) QMNAME('*') USERSRC(NOACCESS)", 2),
        ("ALTER QMGR CONNAUTH(STRICT)", 2),
        ("DEF CHL(C) CHLTYPE(AMQP) SSLCIPH(TLS_AES_256_GCM_SHA384)", 2),
        ("DEFINE CHANNEL(SYSTEM.DEF.AMQP) CHLTYPE(AMQP) SSLCIPH(ANY)", 2),
        ("DEF CHL(C) CHLTYPE(AMQP)\nDEF CHL(C) CHLTYPE(AMQP) MCAUSER('few')", 3),
        ("ALTER CHANNEL(ABSENT) CHLTYPE(AMQP) SSLCIPH(ANY)", 2),
        ("ZMQSC ALTER USER-'absent' GROUPS-'few'", 2),
        (&format!("{}\n{NO_ACCESS}", NO_ACCESS.replace("NOACCESS", "CHANNEL")), 3),
    ] {
        let cause = format!("at line {number} did not take effect");
        setup(Host::Linux).at_start(lines).assert_refused(&cause);
    }
}

#[test]
fn a_script_whose_work_is_done_runs_again() {
    let setup = setup(Host::Linux).at_start(NO_ACCESS).at_start(
        "DEFINE USER('ann') PASSWORD('pw') ROUNDS(1000) GROUPS('mqm')
         DEFINE CHANNEL(APP) CHLTYPE(AMQP)
         DELETE USER('gone')
         DELETE CHANNEL(GONE)
         DELETE AUTHREC OBJTYPE(QMGR) PRINCIPAL('gone')
         SET CHLAUTH(*) TYPE(BLOCKUSER) USERLIST('gone') ACTION(REMOVE)
         DEFINE LISTENER(L) TRPTYPE(TCP)",
    );
    for _ in 0..2 {
        let server = setup.start();
        let ann = login(&server, "ann", "pw");
        connect(&ann);
        assert!(refusal(&Options { channel: Some("APP".into()), ..ann }).contains("CHLAUTH(APP)"));
        server.stop();
    }
}

#[test]
fn a_half_of_a_pair_checks_its_script_before_it_waits() {
    let pair = Pair::new(|| setup(Host::Linux).option("--ha-mode", "pair").at_start(MISTYPED));
    pair.second.assert_refused("at line 2 has a syntax error");
}

#[test]
fn a_rule_that_is_set_while_rules_are_off_says_so() {
    let setup = setup(Host::Linux).at_start("ALTER QMGR CHLAUTH(DISABLED)");
    assert!(setup.start().mqsc(NO_ACCESS).contains("until ALTER QMGR CHLAUTH(ENABLED)"));
}

#[test]
fn a_script_with_channel_rules_stops_the_start_if_they_were_left_off() {
    let setup = setup(Host::Linux).at_start(NO_ACCESS);
    let server = setup.start();
    server.mqsc("ALTER QMGR CHLAUTH(DISABLED)");
    server.stop();
    setup.assert_refused("at line 2 did not take effect");
    setup.at_start("ALTER QMGR CHLAUTH(ENABLED)").start().stop();
}
