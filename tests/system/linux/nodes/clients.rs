//! Our own clients beside a standby, and across a failover.

use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use highbar_client::{Access, Client, Error, Options, Search, Unit, message};
use highbar_tests::Process;

use super::{Node, PATIENCE, SECRET, SMALL};

#[test]
fn a_standby_turns_applications_away_and_admits_tools_under_the_replicated_users() {
    let [active, standby] = Node::pair("manual");
    active.put("one\n");
    let at_standby = format!("--url {}", standby.url());
    let notice = format!(
        "MQRC_STANDBY_Q_MGR: this queue manager is a standby, and the active is at {}",
        active.host
    );
    standby.refuses(&format!("put Q {at_standby}"), &notice);
    standby.await_output(&format!("browse Q {at_standby}"), &["one"]);
    let (unloaded, backup) = (standby.file("unloaded"), standby.file("backup"));
    standby.refuses(&format!("unload Q {} --remove {at_standby}", unloaded.display()), "2543");
    assert!(standby.ok(&format!("unload Q {} {at_standby}", unloaded.display())).contains("1 m"));
    assert!(standby.ok(&format!("backup {} {at_standby}", backup.display())).contains("messages"));
    let mqsc = |url: &str, command: &str| standby.run(&format!("mqsc --url {url}"), command);
    assert!(mqsc(&standby.url(), "DIS QMSTATUS").assert_success().contains("STATUS(STANDBY)"));
    mqsc(&standby.url(), "DEFINE QLOCAL(NEW)").assert_refusal("2543");
    mqsc(&format!("{},{}", standby.url(), active.url()), "DEFINE QLOCAL(NEW)").assert_success();

    active.mqsc(
        "DEFINE USER('ann') PASSWORD('right') ROUNDS(1000)\n\
         SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('ann') AUTHADD(CONNECT, DSP)",
    );
    let as_ann = |password: &str| standby.url().replace("//", &format!("//ann:{password}@"));
    standby.await_output(&format!("browse Q --url {}", as_ann("right")), &["lacks BROWSE"]);
    assert!(mqsc(&as_ann("right"), "DIS HASTATUS").assert_success().contains("HAROLE(Secondary)"));
    mqsc(&as_ann("right"), "SET HA ROLE(PRIMARY)").assert_refusal("lacks CTRL");
    mqsc(&as_ann("wrong"), "PING QMGR").assert_refusal("refused the credentials");
    mqsc(&standby.url(), "PING QMGR").assert_refusal("password or certificate is required");
    let stranger = standby.run(&format!("put Q {at_standby}"), "");
    assert!(stranger.output.contains("2543") && !stranger.output.contains(&active.host));
}

#[test]
fn a_standby_that_has_no_users_yet_admits_nobody_unless_it_is_on_loopback() {
    let node = Node::unstarted();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    fs::write(node.file("secret"), SECRET).unwrap();
    let host = &node.host;
    let ha = format!("--ha-listen {host}:5701 --ha-peer {host}:5702 --ha-secret-file secret");
    for (listen, answer) in [("0.0.0.0", "2035"), (host, "STATUS(STANDBY)")] {
        let mut command =
            node.command(&format!("run {SMALL} {ha} --ha-mode pair --listen {listen}:{port}"));
        command.current_dir(node.folder.path());
        let mut standby = Process::spawn(command);
        standby.type_line("PING QMGR");
        standby.wait_for("AMQ8415I");
        let shown =
            node.run(&format!("mqsc --url amqp://{host}:{port}"), "DISPLAY QMSTATUS").output;
        assert!(shown.contains(answer), "{shown}");
    }
}

#[test]
fn clients_that_know_one_address_go_on_at_the_other_and_nothing_is_doubled() {
    let [mut active, standby] = Node::pair("manual");
    active.mqsc("DEFINE QLOCAL(WORK)\nDEFINE QLOCAL(LATE)");
    fs::write(active.file("table"), format!("OTHER amqp://127.0.0.1:1\nQM {}", active.url()))
        .unwrap();
    let table = format!("file://{}#QM", active.file("table").display());
    let options = Options { reconnect_for: Some(PATIENCE), ..table.parse().unwrap() };
    let mut client = Client::connect(options).unwrap();
    let [work, cursor] = [Access::Put, Access::Browse].map(|it| client.open("WORK", it).unwrap());
    let next = |client: &mut Client| {
        let got = client.get(cursor, Search::default()).unwrap();
        got.map(|got| message::body(&got.message).unwrap().to_vec())
    };
    client.put(work, &message::persistent(b"kept"), Unit::Outside).unwrap();
    client.put(work, &message::persistent(b"backed out"), Unit::Inside).unwrap();
    assert_eq!(next(&mut client).unwrap(), b"kept");

    let get = format!("get LATE --count 2 --wait {} --url {table}", PATIENCE.as_secs());
    let mut getter = Process::spawn(active.command(&get));
    active.await_output(&format!("doctor --url {}", active.url()), &["LATE"]);
    let mut putter = Process::spawn(active.command(&format!("put Q --url {}", active.url())));
    let lines: Vec<_> = (0..3000).map(|number| number.to_string()).collect();
    putter.type_line(&lines[..1000].join("\n"));
    active.await_output(&format!("browse Q --url {}", active.url()), &["999"]);
    putter.type_line(&lines[1000..2000].join("\n"));
    std::thread::sleep(Duration::from_millis(5));
    active.kill();
    standby.ok("makehaprimary QM");
    putter.type_line(&lines[2000..].join("\n"));
    putter.close_input();
    putter.wait().assert_success();
    assert_eq!(standby.browse(), lines.join("\n") + "\n");

    assert_eq!(client.commit(), Err(Error::RolledBack));
    assert_eq!([next(&mut client), next(&mut client)], [Some(b"kept".into()), None]);
    getter.wait_for("reconnected");
    standby.run(&format!("put LATE --url {}", standby.url()), "a\nb\n").assert_success();
    assert!(getter.wait().assert_success().ends_with("a\nb\n"));
}
