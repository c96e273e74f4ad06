//! The command language, through `highbar mqsc`, the console and `--mqsc`.

mod channels;
mod connections;
mod console;
mod doctor;
mod importing;
mod interoperation;
mod kinds;
mod mock_broker;
mod objects;
mod queueing;
mod real_scripts;
mod records;
mod scripts;
mod senders;
mod text_files;
mod unloading;

use highbar_tests::{Host, Server, Setup};
use serde_json::Value;

fn setup() -> Setup {
    Setup::new(Host::Linux).set("MQM=8M")
}

/// The JSON reply to one command.
#[track_caller]
fn reply(server: &Server, command: &str) -> Value {
    let ended = server.client(&["mqsc", "--json"], command);
    serde_json::from_str(&ended.output).unwrap_or_else(|cause| panic!("{cause}: {ended:#?}"))
}

/// The one object that a display shows has all that `expected` has.
#[track_caller]
fn assert_shows(server: &Server, command: &str, expected: Value) {
    let reply = reply(server, command);
    assert_eq!(reply["objects"].as_array().unwrap().len(), 1, "{reply}");
    for (keyword, value) in expected.as_object().unwrap() {
        assert_eq!(&reply["objects"][0][keyword], value, "{keyword} in {reply}");
    }
}

#[track_caller]
fn assert_fails(server: &Server, command: &str, cause: &str) {
    let ended = server.client(&["mqsc", "--no-echo"], command);
    assert!(ended.status.code() == Some(10) && ended.output.contains(cause), "{ended:#?}");
}

fn queue_names(server: &Server, command: &str) -> Vec<String> {
    let name = |object: &Value| object["QUEUE"].as_str().unwrap().to_owned();
    reply(server, command)["objects"].as_array().unwrap().iter().map(name).collect()
}

fn put(server: &Server, queue: &str, lines: &str) {
    server.client(&["put", queue], lines).assert_success();
}

fn get(server: &Server, queue: &str) -> String {
    server.client(&["get", queue], "").assert_success().into()
}

fn dump(server: &Server) -> String {
    server.client(&["mqsc", "--dump"], "").assert_success().into()
}
