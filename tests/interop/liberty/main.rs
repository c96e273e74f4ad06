//! A real message-driven bean answers requests. `tests/interop/liberty/run` supplies the arguments.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use clap::Parser;
use highbar_tests::{Host, Process, Setup, java, repository};
use rustix::process::Signal;

const REQUESTS: u32 = 1000;
const SERVER_IS_READY: &str = "CWWKF0011I";

#[derive(Parser)]
struct Parts {
    liberty: PathBuf,
    adapter: PathBuf,
    bean: PathBuf,
}

fn main() {
    let parts = Parts::parse();
    let setup = Setup::new(Host::Linux).set("MQM=64M").queue("REQUESTS");
    let server = setup.start();

    let home = setup.folder().join("servers/responder");
    fs::create_dir_all(&home).unwrap();
    fs::copy(repository().join("tests/interop/liberty/server.xml"), home.join("server.xml"))
        .unwrap();
    let mut command = Command::new(parts.liberty.join("bin/server"));
    command.args(["run", "responder"]).env("WLP_USER_DIR", setup.folder());
    command.env("JVM_ARGS", "-XX:TieredStopAtLevel=1").env("HIGHBAR_URL", server.url());
    command.env("AMQP_ADAPTER", parts.adapter).env("RESPONDER", parts.bean);
    let mut liberty = Process::spawn(command);
    liberty.wait_for(SERVER_IS_READY);

    let mut requester = java("tests/interop/jms", "Requester");
    requester.args(["REQUESTS", &REQUESTS.to_string()]).env("HIGHBAR_URL", server.url());
    Process::run(requester, "").assert_success();
    print!("{}", server.mqsc("DISPLAY CONN(*) APPLTAG"));

    liberty.signal(Signal::TERM);
    liberty.wait();
    assert_eq!(server.depth("REQUESTS"), 0);
    println!("the bean answered each of {REQUESTS} requests once");
}
