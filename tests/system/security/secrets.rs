//! No password is repeated, and no hash is shown.

use std::fs;
use std::process::Command;

use highbar_tests::{Process, highbar};

use crate::*;

const SCRIPT: &str = "DEFINE USER('a') PASSWORD('hunter2') ROUNDS(1000) REPLACE
DEFINE USER('b') ROUNDS(1000) REPLACE PASS+
   WORD('hun+
   ter2')
ZMQSC ALTER USER-'a' PASSWORD-'hunter2' ROUNDS-1000
* DEFINE USER('c') PASSWORD('hunter2')
DEFINE USER('d') PASWORD('hunter2')
DEFINE USER('e') PASSWORD(hunter2)
DEFINE USER('f') PASSWORD('hunter2
DEFINE USER('g') PASSWORD 'hunter2'
DEFINE USER('h') PASSWORD('x' 'hunter2')
DEFINE USER('i' PASSWORD('hunter2')
PASSWORD('hunter2')
DEFINE AUTHINFO(L) AUTHTYPE(IDPWLDAP) LDAPPWD('hunter2')
DISPLAY USER(*) ALL
DUMP
";

#[test]
fn a_password_is_never_repeated_however_its_command_is_given() {
    let mut shown = String::new();
    for line in SCRIPT.lines().skip(6).take(8) {
        let ended = Process::run(setup(Host::Linux).at_start(line).command(), "");
        ended.assert_refusal("at line 2");
        shown += &ended.output;
    }
    let setup = with_app(Host::Linux);
    let mut server = setup.start();
    for arguments in [&["mqsc"][..], &["mqsc", "--json"], &["mqsc", "--check"]] {
        let unfinished = format!("{SCRIPT}DEFINE USER('j') PASSWORD('hunter2') +");
        shown += &server.client(arguments, unfinished).output;
    }
    assert!(shown.contains("2 : DEFINE USER('b') ********"), "{shown}");
    assert!(shown.contains("HASPWD(YES)") && shown.contains("* DEFINE USER('a')"), "{shown}");
    server.process.type_line(&format!("{SCRIPT}PING QMGR"));
    server.process.wait_for("AMQ8415I");
    assert!(refusal(&login(&server, "b", "hunter2")).contains("lacks CONNECT"));
    server.login = Some(("a", "hunter2-wrong"));
    shown += &server.client(&["put", "Q"], "").output;
    shown += &server.stop();
    let volume = fs::read(setup.data().join("volume")).unwrap();
    assert!(!volume.windows(7).any(|bytes| bytes == b"hunter2"));
    let hash_at = volume.windows(7).position(|bytes| bytes == b"derived").unwrap();
    let mut dump = highbar();
    dump.args(["dump", "--hex", &(hash_at / 4096).to_string(), "--data"]).arg(setup.data());
    assert!(Process::run(dump, "").assert_success().contains("its bytes are not shown"));
    let leaks = |text: &str| ["ter2", "TER2", "derived", "salt"].iter().any(|it| text.contains(it));
    assert_eq!(shown.lines().find(|line| leaks(line)), None);
}

#[test]
fn a_password_typed_at_a_terminal_stays_out_of_the_history() {
    let setup = setup(Host::Linux);
    let mut terminal = Command::new("script");
    let mqsc = format!("'{}' mqsc --check", highbar().get_program().display());
    terminal.args(["--quiet", "--command", &mqsc, "/dev/null"]);
    // A dumb terminal gets no line editor, which would drop what is typed ahead.
    terminal.env("HOME", setup.folder()).env("TERM", "dumb");
    Process::run(terminal, format!("{SCRIPT}END\n"));
    let history = fs::read_to_string(setup.folder().join(".highbar_mqsc_history")).unwrap();
    assert!(history.contains("DISPLAY USER(*) ALL") && !history.contains("ter2"), "{history}");
}
