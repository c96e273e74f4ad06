//! The records last as messages do, and keep everyone out if they do not.

use std::fs;
use std::path::Path;

use highbar_tests::{Process, highbar};

use crate::*;

const RULES: &str =
    "DEFINE CHANNEL('it/1') CHLTYPE(SVRCONN) DESCR('it''s') MAXINSTC(3) SSLPEER('O=A')
ALTER CHANNEL(SYSTEM.DEF.AMQP) CHLTYPE(AMQP) MAXINST(50)
SET AUTHREC PROFILE('A.**') OBJTYPE(QUEUE) GROUP('g','h') AUTHADD(ALLMQI,CRT) AUTHRMV(CLR)
SET AUTHREC OBJTYPE(QMGR) GROUP('g') AUTHADD(NONE)
SET CHLAUTH(*) TYPE(BLOCKADDR) ADDRLIST('192.0.2.*','2001:db8::/32') WARN(YES)
SET CHLAUTH('it*') TYPE(SSLPEERMAP) SSLPEER('CN=x') ADDRESS('10.*') MCAUSER('app')
SET CHLAUTH('it*') TYPE(USERMAP) CLNTUSER('x') USERSRC(CHANNEL) CHCKCLNT(REQDADM)";

fn dump(server: &Server) -> String {
    server.client(&["mqsc", "--dump"], "").assert_success().into()
}

fn tool(name: &str, first: &[&Path], data: &Path) {
    let mut command = highbar();
    command.arg(name).args(first).arg("--data").arg(data);
    Process::run(command, "").assert_success();
}

/// On whatever volume is there, with no start-up commands.
fn start_bare(setup: &Setup) -> Server {
    Server { login: Some(ADMINISTRATOR), ..setup.start() }
}

fn salvaged(from: &Path) -> Setup {
    let new = Setup::new(Host::Linux);
    tool("salvage", &["--to".as_ref(), &new.data()], from);
    new
}

#[test]
fn the_records_survive_a_crash_a_backup_a_salvage_and_a_dump() {
    let original = with_app(Host::Linux);
    let (server, backup) = (original.start(), original.folder().join("backup"));
    let mut admin = administrator(&server);
    run(&mut admin, RULES);
    // The log then holds many old forms of one record, of which salvage must take none.
    for count in 0..150 {
        run(&mut admin, &format!("ALTER USER('app') DESCR('{count}')"));
    }
    run(&mut admin, "ZCYCL 1052\nALTER USER('app') DESCR('last')\nZCYCL NORM");
    let before = dump(&server);
    assert!(before.contains("DESCR('last')") && before.contains("ADDRLIST("), "{before}");
    server.client(&["backup", backup.to_str().unwrap()], "").assert_success();
    server.kill();

    let [restored, crashed] = [(); 2].map(|()| Setup::new(Host::Linux));
    tool("restore", &[&backup], &restored.data());
    let salvaged = salvaged(&original.data());
    fs::rename(original.data(), crashed.data()).unwrap();
    for setup in [crashed, restored, salvaged] {
        let server = start_bare(&setup);
        assert_eq!(dump(&server), before);
        assert_denied(app(&server).sender("Q"), "lacks PUT");
    }
    let copy = with_app(Host::Linux).at_start("ALTER USER('app') DESCR('last')").at_start(&before);
    assert_eq!(dump(&copy.start()), before);
}

#[test]
fn damaged_records_keep_everyone_out_until_the_console_resets_them() {
    let original = with_app(Host::Linux);
    let server = original.start();
    server.mqsc("SET CHLAUTH(*) TYPE(BLOCKUSER) USERLIST(MARKER)");
    server.stop();
    let damaged = Setup::new(Host::Linux);
    fs::rename(original.data(), damaged.data()).unwrap();
    let path = damaged.data().join("volume");
    let mut volume = fs::read(&path).unwrap();
    let places = volume.windows(6).enumerate().filter(|(_, bytes)| bytes == b"MARKER");
    let places: Vec<_> = places.map(|(place, _)| place).collect();
    places.iter().for_each(|place| volume[*place] ^= 1);
    fs::write(&path, volume).unwrap();

    for setup in [salvaged(&damaged.data()), damaged] {
        let mut server = setup.start();
        assert!(server.process.transcript().iter().any(|line| line.starts_with("SECU0010E")));
        assert!(refusal(&anonymous(&server)).contains("the security records are damaged"));
        server.process.type_line("RESET SECURITY\nDEFINE USER('mqm') PASSWORD('new') ROUNDS(1000)");
        server.process.wait_for("User created");
        server.kill();
        connect(&login(&setup.start(), "mqm", "new"));
    }
}
