//! TLS, logins, authority and channel rules, as their users and those they keep out meet them.

mod addresses;
mod admission;
mod detours;
mod durability;
mod logins;
mod matrix;
mod owners;
mod passwords;
mod real_scripts;
mod secrets;
mod start_up;
mod tls;

use std::fmt::Debug;

use highbar_client::{Connection, Credentials, Error, Options, Tls, Url};
use highbar_tests::{ADMINISTRATOR, Credential, Host, Server, Setup};
use serde_json::Value;

const PASSWORD: &str = "app-s3cret";
const NOT_AUTHORIZED: u32 = 2035;
const CONNECT: &str = "SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('app') AUTHADD(CONNECT)";

fn setup(host: Host) -> Setup {
    Setup::new(host).set("MQM=8M").set("LOG=4M").set("VOLUME=64M").queue("Q")
}

/// The user `app` may connect, and do nothing else.
fn with_app(host: Host) -> Setup {
    setup(host).plain_user("app", PASSWORD).at_start(CONNECT)
}

fn anonymous(server: &Server) -> Options {
    Options::new(vec![Url::from(server.address)])
}

fn login(server: &Server, user: &str, password: &str) -> Options {
    let credentials = Some(Credentials { user: user.into(), password: password.into() });
    Options { credentials, ..anonymous(server) }
}

fn over_tls(setup: &Setup, server: &Server, own: Option<&Credential>) -> Options {
    let tls = Tls {
        ca_file: Some(setup.certificates().ca()),
        certificate_file: own.map(|own| own.certificate.clone()),
        key_file: own.map(|own| own.key.clone()),
        server_name: None,
    };
    Options { tls, ..format!("amqps://{}", server.address).parse().unwrap() }
}

#[track_caller]
fn connect(options: &Options) -> Connection {
    Connection::connect(options).unwrap()
}

fn app(server: &Server) -> Connection {
    connect(&login(server, "app", PASSWORD))
}

fn administrator(server: &Server) -> Connection {
    connect(&login(server, ADMINISTRATOR.0, ADMINISTRATOR.1))
}

#[track_caller]
fn ask(connection: &mut Connection, command: &str) -> Value {
    serde_json::from_str(&connection.command(command).unwrap()).unwrap()
}

/// Runs a command on each line. All must succeed; the last reply is returned.
#[track_caller]
fn run(connection: &mut Connection, commands: &str) -> Value {
    let mut reply = Value::Null;
    for command in commands.lines() {
        reply = ask(connection, command);
        assert_eq!(reply["outcome"], "ok", "{command}: {reply}");
    }
    reply
}

fn reason(error: &Error) -> Option<u32> {
    match error {
        Error::Refused(refusal) | Error::Closed(Some(refusal)) => refusal.reason(),
        _ => None,
    }
}

/// What a connection is told if it is refused.
#[track_caller]
fn refusal(options: &Options) -> String {
    Connection::connect(options).err().expect("it was let in").to_string()
}

#[track_caller]
fn assert_denied<T: Debug>(result: Result<T, Error>, cause: &str) {
    let error = result.expect_err(cause);
    assert!(reason(&error) == Some(NOT_AUTHORIZED) && error.to_string().contains(cause), "{error}");
}

/// DISPLAY CONN's account of a new connection with these options.
#[track_caller]
fn as_seen(observer: &mut Connection, options: &Options) -> Value {
    let connection = connect(&Options { application: "seen".into(), ..options.clone() });
    let mut reply = run(observer, "DISPLAY CONN(*) ALL WHERE(APPLTAG EQ 'seen')");
    connection.close().unwrap();
    reply["objects"][0].take()
}
