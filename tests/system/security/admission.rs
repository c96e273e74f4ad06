//! Who gets in, by which channel, and as whom.

use std::net::{SocketAddr, TcpStream};

use highbar_tests::Process;

use crate::*;

fn on(channel: &str, options: Options) -> Options {
    Options { channel: Some(channel.into()), ..options }
}

#[test]
fn the_owner_needs_no_credentials_until_a_user_is_defined() {
    let setup = setup(Host::Linux);
    let mut server = setup.start();
    let mut first = connect(&anonymous(&server));
    assert_eq!(as_seen(&mut first, &login(&server, "mqm", "unchecked"))["USERID"], "anonymous");
    server.process.wait_for("gave a name and password, which prove nothing");
    run(&mut first, "DEFINE USER('ann') PASSWORD('pw') ROUNDS(1000) GROUPS('mqm')");
    assert!(refusal(&anonymous(&server)).contains("2035 MQRC_NOT_AUTHORIZED"));
    assert_eq!(as_seen(&mut first, &login(&server, "ann", "pw"))["USERID"], "ann");
    run(&mut first, "DELETE USER('ann')");
    connect(&anonymous(&server));
}

#[test]
fn a_channels_user_is_only_for_a_client_that_has_not_signed_in() {
    let setup = with_app(Host::Linux).plain_user("ann", PASSWORD).at_start(
        "DEFINE CHANNEL(APPS) CHLTYPE(SVRCONN) MCAUSER('app') MAXINST(1)
         DEFINE CHANNEL(ADMINS) CHLTYPE(AMQP) MCAUSER('mqm')
         SET CHLAUTH(APPS) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(CHANNEL) CHCKCLNT(OPTIONAL)",
    );
    let server = setup.start();
    let (mut admin, ann) = (administrator(&server), login(&server, "ann", PASSWORD));
    for channel in ["SYSTEM.DEF.AMQP", "APPS", "ADMINS"] {
        let refused = refusal(&on(channel, ann.clone()));
        assert!(refused.contains("2035 MQRC_NOT_AUTHORIZED: user ann lacks CONNECT"), "{refused}");
    }
    let seen = as_seen(&mut admin, &on("APPS", anonymous(&server)));
    assert_eq!([&seen["USERID"], &seen["CHANNEL"]], ["app", "APPS"]);
    let _only = connect(&on("APPS", anonymous(&server)));
    assert!(refusal(&on("APPS", anonymous(&server))).contains("MAXINST"));
    assert!(refusal(&on("ADMINS", anonymous(&server))).contains("password or certificate"));
    for unknown in ["NONE", "SYSTEM.DEF.SVRCONN"] {
        assert!(refusal(&on(unknown, ann.clone())).contains("2540"), "{unknown}");
    }
}

#[test]
fn the_most_specific_rule_decides() {
    let setup = with_app(Host::Linux).plain_user("ann", PASSWORD);
    let setup = setup.at_start("DEFINE CHANNEL(APP.IN) CHLTYPE(AMQP)");
    let server = setup.start();
    let mut admin = administrator(&server);
    let (ann, nobody) =
        (on("APP.IN", login(&server, "ann", PASSWORD)), on("APP.IN", anonymous(&server)));
    let address_map = "CHLAUTH(APP.*) TYPE(ADDRESSMAP) ACTION(REPLACE)";
    for (rule, client, expected) in [
        ("CHLAUTH(*) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS)", &ann, Err("CHLAUTH(*)")),
        ("@ ADDRESS('10.*') MCAUSER('app')", &ann, Err("CHLAUTH(*)")),
        ("@ ADDRESS('127.*') MCAUSER('app')", &ann, Ok("app")),
        ("@ ADDRESS('127.0.0.0/24') MCAUSER('mqm')", &ann, Ok("mqm")),
        ("CHLAUTH(*) TYPE(BLOCKUSER) USERLIST(*MQADMIN)", &ann, Err("TYPE(BLOCKUSER)")),
        ("CHLAUTH(APP.IN) TYPE(BLOCKUSER) USERLIST('nobody')", &ann, Ok("mqm")),
        ("CHLAUTH(APP.*) TYPE(USERMAP) CLNTUSER('ann') MCAUSER('app')", &ann, Ok("app")),
        ("CHLAUTH(APP.IN) TYPE(BLOCKUSER) USERLIST('app')", &ann, Err("TYPE(BLOCKUSER)")),
        ("CHLAUTH(APP.IN) TYPE(BLOCKUSER) USERLIST('app') ACTION(REMOVE)", &ann, Ok("app")),
        ("@ ADDRESS('127.0.0.1') USERSRC(NOACCESS) WARN(YES)", &nobody, Err("password or")),
        ("@ ADDRESS('127.0.0.1') MCAUSER('mqm') CHCKCLNT(OPTIONAL)", &nobody, Err("password or")),
        ("@ ADDRESS('127.0.0.1') MCAUSER('app') CHCKCLNT(OPTIONAL)", &nobody, Ok("app")),
        ("@ ADDRESS('127.0.0.1') MCAUSER('app') CHCKCLNT(REQUIRED)", &nobody, Err("and password")),
    ] {
        run(&mut admin, &format!("SET {}", rule.replace('@', address_map)));
        match expected {
            Ok(user) => assert_eq!(as_seen(&mut admin, client)["USERID"], user, "{rule}"),
            Err(cause) => assert!(refusal(client).contains(cause), "{rule}: {}", refusal(client)),
        }
    }
    let asked = "DISPLAY CHLAUTH(APP.IN) MATCH(RUNCHECK) ADDRESS('192.0.2.1') CLNTUSER";
    assert!(run(&mut admin, &format!("{asked}('ann')")).to_string().contains("MCAUSER(app)"));
    assert!(run(&mut admin, &format!("{asked}('app')")).to_string().contains("refused"));
}

#[test]
fn a_run_check_knows_of_blocked_addresses_and_of_connect_authority() {
    let setup = with_app(Host::Linux).plain_user("ann", PASSWORD);
    let server = setup.start();
    let mut admin = administrator(&server);
    run(&mut admin, "SET CHLAUTH(*) TYPE(BLOCKADDR) ADDRLIST('192.0.2.1')");
    for (client, expected) in [
        ("ADDRESS('192.0.2.2') CLNTUSER('app')", "will run using MCAUSER(app)"),
        ("ADDRESS('192.0.2.1') CLNTUSER('app')", "refused: blocked by CHLAUTH(*) TYPE(BLOCKADDR)"),
        ("ADDRESS('192.0.2.2') CLNTUSER('ann')", "refused: MCAUSER(ann) lacks CONNECT"),
    ] {
        let command = format!("DISPLAY CHLAUTH(SYSTEM.DEF.AMQP) MATCH(RUNCHECK) {client}");
        let reply = run(&mut admin, &command).to_string();
        assert!(reply.contains(expected), "{reply}");
    }
}

#[test]
fn a_trial_addition_to_a_list_does_not_let_in_those_already_on_it() {
    let block = "SET CHLAUTH(*) TYPE(BLOCKUSER) USERLIST";
    let setup = with_app(Host::Linux).at_start(&format!("{block}('app')"));
    let server = setup.start();
    let reply = ask(&mut administrator(&server), &format!("{block}('ann') WARN(YES)"));
    assert!(reply["outcome"] == "failed" && reply.to_string().contains("WARN(NO)"), "{reply}");
    assert!(refusal(&login(&server, "app", PASSWORD)).contains("TYPE(BLOCKUSER)"));
}

#[test]
fn an_application_cannot_take_the_places_that_are_kept_for_operators() {
    let setup = with_app(Host::Linux).at_start("ALTER QMGR MAXCHL(1)");
    let server = setup.start();
    let _only = app(&server);
    let for_commands =
        |user, password| Options { commands_only: true, ..login(&server, user, password) };
    assert!(refusal(&for_commands("app", PASSWORD)).contains("MAXCHL(1)"));
    connect(&for_commands(ADMINISTRATOR.0, ADMINISTRATOR.1));
}

/// All of 127.0.0.0/8 is loopback, so a client can come from an address of its own.
fn answers_from(source: &str, server: SocketAddr) -> bool {
    use rustix::net::{AddressFamily, SocketType, bind, connect, socket};
    use std::io::{Read, Write};
    let socket = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&socket, &SocketAddr::new(source.parse().unwrap(), 0)).unwrap();
    connect(&socket, &server).unwrap();
    let mut stream = TcpStream::from(socket);
    stream.write_all(b"AMQP\0\x01\0\0").and_then(|()| stream.read_exact(&mut [0; 8])).is_ok()
}

pub fn a_blocked_address_is_kept_out_until_the_console_lets_it_in(server: &mut Server) {
    server.mqsc("SET CHLAUTH(*) TYPE(BLOCKADDR) ADDRLIST('127.0.0.5-9')");
    assert!(
        answers_from("127.0.0.4", server.address) && !answers_from("127.0.0.7", server.address)
    );
    let logged = server.process.wait_for("refused by CHLAUTH(*) TYPE(BLOCKADDR)");
    assert!(logged.contains("client 127.0.0.7:"), "{logged}");
    server.process.type_line("ALTER QMGR CHLAUTH(DISABLED)");
    server.process.wait_for("AMQ8005I");
    assert!(answers_from("127.0.0.7", server.address));
}

#[test]
fn an_address_is_blocked_on_linux() {
    let setup = with_app(Host::Linux);
    a_blocked_address_is_kept_out_until_the_console_lets_it_in(&mut setup.start());
}

/// In a network namespace of its own, which has no way out.
#[test]
fn another_address_needs_a_user_and_stays_shut_when_the_last_is_deleted() {
    let setup = setup(Host::Linux).argument("--listen=0.0.0.0:0");
    let isolated = |setup: &Setup| {
        let (mut command, inner) = (std::process::Command::new("unshare"), setup.command());
        command.args(["--user", "--map-root-user", "--net"]);
        command.arg(inner.get_program()).args(inner.get_args());
        command
    };
    Process::run(isolated(&setup), "").assert_refusal("no user is defined");
    let setup = setup.at_start("DEFINE USER(U) REPLACE");
    let mut server = Server::start(isolated(&setup));
    server.process.type_line("DELETE USER(U)");
    server
        .process
        .type_line("DISPLAY CHLAUTH(SYSTEM.DEF.AMQP) MATCH(RUNCHECK) ADDRESS('127.0.0.1')");
    assert!(server.process.wait_for("MQSC9041I").contains("would be refused"));
}

#[test]
fn a_protection_that_would_do_nothing_is_refused_by_name() {
    let setup = setup(Host::Linux);
    let server = setup.start();
    for (attributes, cause) in [
        ("CHLTYPE(AMQP) SSLCAUTH(REQUIRED)", "needs SSLCIPH"),
        ("CHLTYPE(SDR) CONNAME('localhost') XMITQ(Q) PASSWORD('pw')", "needs a USERID"),
    ] {
        server.client(&["mqsc"], format!("DEFINE CHANNEL(C) {attributes}")).assert_refusal(cause);
    }
    let given = server.mqsc("SET AUTHREC PROFILE(C) OBJTYPE(CHANNEL) GROUP('g') AUTHADD(CTRLX)");
    assert!(!given.contains("MQSC9002W"), "{given}");
}
