//! Qpid JMS.

use std::path::PathBuf;

use highbar_tests::{Host, Process, STORE_PASSWORD, Server, Setup, highbar, java};

use crate::access::{Access, USER, passes_with_every_access};

const FOLDER: &str = "tests/interop/jms";

fn qpid_jms(host: Host) {
    passes_with_every_access(host, "MQM=8M", |access| {
        let mut junit = java(FOLDER, "org.junit.runner.JUnitCore");
        // After the login, a certificate is no different from a password.
        let is_repeat = matches!(access, Access::Certificate(_));
        junit.arg(if is_repeat { "RequestReplyTest" } else { "AllTests" });
        junit.env("HIGHBAR_JMS_OPTIONS", uri_options(access));
        junit
    });
}

fn uri_options(access: Access) -> String {
    let store = |kind: &str, file: PathBuf| {
        let option = format!("&transport.{kind}Store");
        format!("{option}Location={}{option}Password={STORE_PASSWORD}", file.display())
    };
    match access {
        Access::Open => String::new(),
        Access::Password(it) => store("trust", it.trust_store()),
        Access::Certificate(it) => {
            store("trust", it.trust_store()) + &store("key", it.client(USER).pkcs12)
        }
    }
}

#[test]
fn qpid_jms_works_on_linux() {
    qpid_jms(Host::Linux);
}

#[test]
fn qpid_jms_works_on_bare_metal() {
    qpid_jms(Host::Qemu);
}

#[test]
fn qpid_jms_fails_over_with_no_message_lost_or_repeated() {
    // No other test listens on these addresses, so the client's retries can find only us.
    let setup = Setup::new(Host::Linux).set("MQM=8M").queue("ORDERS").queue("WORK");
    let start_at = |address: String| {
        let mut command = highbar();
        command.args(["run", "--listen", &address, "--data"]).arg(setup.data());
        Server::start(command)
    };
    setup.start().stop();
    let first = start_at("127.0.6.1:0".into());
    let second_address = format!("127.0.6.2:{}", first.address.port());
    let mut command = java(FOLDER, "Failover");
    let options = "failover.maxReconnectDelay=200";
    command.arg(format!("failover:({},amqp://{second_address})?{options}", first.url()));
    let mut client = Process::spawn(command);
    client.wait_for("sending");
    first.kill();
    let second = start_at(second_address);
    client.wait().assert_success();
    assert_eq!([second.depth("ORDERS"), second.depth("WORK")], [0, 0]);
}

#[test]
fn qpid_jms_learns_the_standbys_address_from_the_active() {
    let half = |own: u8, other: u8| {
        let setup = Setup::new(Host::Linux).set("MQM=8M").queue("ORDERS").queue("WORK");
        let (secret, site) = (setup.folder().join("secret"), std::process::id() % 256);
        std::fs::write(&secret, "0123456789abcdef".repeat(2)).unwrap();
        let mut command = setup.command();
        command.args(["--ha-mode", "pair", "--ha-listen", &format!("127.6.{site}.{own}:5701")]);
        command.args(["--ha-peer", &format!("127.6.{site}.{other}:5701")]);
        command.arg("--ha-secret-file").arg(secret).args((own == 1).then_some("--ha-preferred"));
        (Process::spawn(command), setup)
    };
    let ((first, _first_setup), (second, _second_setup)) = (half(1, 2), half(2, 1));
    let first = Server::when_ready(first);
    let mut command = java(FOLDER, "Failover");
    command.arg(format!("failover:({})?failover.maxReconnectDelay=200", first.url()));
    let mut client = Process::spawn(command);
    client.wait_for("sending");
    first.kill();
    let second = Server::when_ready(second);
    client.wait().assert_success();
    assert_eq!([second.depth("ORDERS"), second.depth("WORK")], [0, 0]);
}
