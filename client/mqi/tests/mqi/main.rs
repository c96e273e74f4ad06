//! C programs against a real queue manager. Their checks are in tests/c.

mod amqp;
mod program;
#[path = "../../../tests/reconnect/proxy.rs"]
#[allow(dead_code, reason = "the Rust client's tests use the rest")]
mod proxy;

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};

use highbar_tests::{Host, Process, Server, Setup, java};
use program::{Linking, case};
use proxy::Proxy;

const OBJECTS: &str = "ALTER QMGR MAXUMSGS(20)
DEFINE QLOCAL(Q) REPLACE
DEFINE QLOCAL(R) REPLACE
DEFINE QLOCAL(SHOWN) PROPCTL(ALL) REPLACE
DEFINE QMODEL(MAKER) DEFTYPE(PERMDYN) ONDEMAND('made-*') REPLACE
DEFINE QLOCAL(TINY) MAXDEPTH(1) MAXMSGL(10) DEFSOPT(EXCL) REPLACE
DEFINE QALIAS(URGENT) TARGET(Q) DEFPRTY(8) DEFPSIST(YES) REPLACE
DEFINE QMODEL(LASTING) DEFTYPE(PERMDYN) REPLACE
DEFINE QLOCAL(QM2) USAGE(XMITQ) REPLACE
DEFINE QREMOTE(FAR) RNAME(THEIRS) RQMNAME(QM2) REPLACE
DEFINE PROCESS(SERVE) APPLICID('serve') REPLACE
DEFINE QLOCAL(TRIGGERED) TRIGGER INITQ(R) PROCESS(SERVE) REPLACE";

fn setup() -> Setup {
    Setup::new(Host::Linux).set("QMNAME=QM1").set("VOLUME=256M").at_start(OBJECTS)
}

fn conname(address: SocketAddr) -> String {
    format!("{}({})", address.ip(), address.port())
}

/// Runs a case whose arguments are the server's CONNAME, and one that refuses connections.
fn run(name: &str, server: &Server) {
    // A client's port is ours for as long as it is connected, and nothing listens on it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let deaf = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut command = case(name, server);
    command.args([server.address, deaf.local_addr().unwrap()].map(conname));
    Process::run(command, "").assert_success();
}

macro_rules! cases {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            let setup = setup();
            run(stringify!($name), &setup.start());
        }
    )*};
}

cases! {
    a_descriptor_comes_back_as_it_was_put
    the_queue_supplies_defaults_and_the_library_context
    context_is_passed_only_as_the_handles_allow
    a_unit_of_work_happens_whole_or_not_at_all
    each_backout_is_counted_and_the_message_is_there_at_once
    one_handle_finds_messages_by_either_id
    a_selection_string_narrows_every_get
    a_browse_has_a_cursor_and_takes_nothing
    a_message_that_does_not_fit_stays_unless_accepted
    text_is_converted_only_when_asked
    a_trigger_message_is_an_mqtm_in_the_getters_byte_order

    input_is_shared_or_exclusive_as_asked
    a_handle_keeps_its_lock_and_its_cursor_while_gets_are_inhibited
    names_are_resolved_or_refused
    a_temporary_queue_takes_replies_and_goes_with_its_creator
    a_permanent_dynamic_queue_is_deleted_only_when_asked
    more_queues_can_be_opened_in_turn_than_at_once
    attributes_are_read_in_the_order_asked
    attributes_are_set_together_or_not_at_all

    connect_and_work_with_every_version_of_every_structure
    bad_pointers_and_structures_get_reasons
    stale_and_foreign_handles_get_reasons
    what_is_not_offered_is_refused

    connect_by_definition_or_environment
    connect_with_a_limit_on_the_length_of_messages
    connect_once_for_many_threads
    a_forked_child_cannot_use_its_parents_connection
}

#[test]
fn a_put_takes_the_queues_defaults_of_the_moment() {
    let setup = setup();
    let server = setup.start();
    let mut program = Process::spawn(case("put_with_the_defaults_of_the_moment", &server));
    program.wait_for("OPEN");
    server.mqsc(
        "ALTER QALIAS(URGENT) DEFPRTY(0) DEFPSIST(NO)\nALTER QLOCAL(Q) DEFPRTY(3) DEFPSIST(YES)",
    );
    program.type_line("");
    program.wait().assert_success();
}

#[test]
fn a_program_that_dies_in_a_unit_of_work_raises_the_backout_count() {
    let setup = setup();
    let server = setup.start();
    run("die_inside_a_unit_of_work", &server);
    run("find_both_backed_out_once", &server);
}

#[test]
fn context_is_passed_or_set_only_with_authority() {
    let setup = setup().plain_user("application-one", "secret").at_start(
        "SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('application-one') AUTHADD(CONNECT)
SET AUTHREC PROFILE(Q) OBJTYPE(QUEUE) PRINCIPAL('application-one') AUTHADD(PUT,PASSID)
SET AUTHREC PROFILE(R) OBJTYPE(QUEUE) PRINCIPAL('application-one') AUTHADD(PUT,GET,SETID)",
    );
    let server = setup.start();
    let mut command = case("claim_only_the_identity_that_authority_allows", &server);
    command.env("HIGHBAR_URL", format!("amqp://application-one:secret@{}", server.address));
    Process::run(command, "").assert_success();
}

#[test]
fn connect_by_a_table() {
    let setup = setup();
    let (server, table) = (setup.start(), setup.folder().join("ccdt.json"));
    let channel = |name: &str| {
        let (host, port) = (server.address.ip(), server.address.port());
        let client = format!(
            r#""queueManager": "{name}", "connection": [{{"host": "{host}", "port": {port}}}]"#
        );
        format!(r#"{{"name": "SYSTEM.DEF.AMQP", "clientConnection": {{{client}}}}}"#)
    };
    fs::write(&table, format!(r#"{{"channel": [{}, {}]}}"#, channel("QM1"), channel("ANY")))
        .unwrap();
    let mut command = case("connect_by_a_table", &server);
    command.arg(format!("file://{}", table.display()));
    Process::run(command, "").assert_success();
}

#[test]
fn mqi_and_jms_programs_answer_each_other() {
    let setup = setup();
    let server = setup.start();
    let mut jms = java("client/mqi/tests/jms", "Exchange");
    jms.arg(server.url());
    let mut jms = Process::spawn(jms);
    jms.wait_for("CONNECTED");
    run("answer_requests", &server);
    jms.wait_for("REQUESTED");
    run("make_requests", &server);
    jms.wait().assert_success();
}

#[test]
fn connect_again_when_the_queue_manager_moves() {
    let setup = setup();
    let server = setup.start();
    let (first, second) = (Proxy::new(Some(server.address)), Proxy::new(None));
    let mut command = case("connect_again_when_the_queue_manager_moves", &server);
    command.env("HIGHBAR_URL", format!("{},{}", first.url(), second.url()));
    let mut program = Process::spawn(command);
    program.wait_for("MOVE");
    first.switch_to(None);
    server.kill();
    program.type_line("");
    let server = setup.start();
    second.switch_to(Some(server.address));
    program.wait().assert_success();
}

#[test]
fn the_example_runs_with_the_static_library() {
    let setup = setup();
    let server = setup.start();
    let mut command = program::command(&program::build("examples/c", Linking::Static), &server);
    command.arg("Q");
    assert!(Process::run(command, "").assert_success().contains("one tea"));
    assert_eq!(server.depth("Q"), 0);
}

#[test]
fn connect_with_tls_and_only_the_authority_granted() {
    let setup = setup().tls().plain_user("app", "open sesame").at_start(
        "DEFINE CHANNEL(APP.SVRCONN) CHLTYPE(SVRCONN)
SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('app') AUTHADD(CONNECT)
SET AUTHREC PROFILE(Q) OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(PUT,GET)
SET AUTHREC PROFILE(R) OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(INQ)
SET AUTHREC PROFILE(TINY) OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(SET)",
    );
    let (certificates, stem) = (setup.certificates(), setup.folder().join("key"));
    let own = certificates.client("app");
    let own = [own.certificate, own.key].map(|file| fs::read(file).unwrap()).concat();
    fs::write(stem.with_extension("app.pem"), own).unwrap();
    fs::copy(certificates.ca(), stem.with_extension("pem")).unwrap();
    let server = setup.start();
    let mut command = case("connect_with_tls_and_only_the_authority_granted", &server);
    command.arg(conname(server.address)).arg(stem);
    let ended = Process::run(command, "");
    assert!(!ended.assert_success().contains("sesame"));
}
