//! The machine's own accounts: before there is a user, and by the data folder at any time.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use highbar_tests::{Ended, Pair, Process, highbar, skip};
use tempfile::TempDir;

use crate::*;

const NOBODY: u32 = 65_534;
const SERVICE: u32 = 64_100;
const MEMBER: u32 = 64_101;

/// A folder that every account can enter, with a copy of the program.
struct Public(TempDir);

impl Public {
    fn new() -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            skip("only root can run programs as other accounts");
            return None;
        }
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
        // Not by this process, whose other threads' children would hold the file open for writing.
        let mut copy = Command::new("cp");
        copy.arg(highbar().get_program()).arg(folder.path().join("highbar"));
        Process::run(copy, "").assert_success();
        Some(Self(folder))
    }

    fn run_as(&self, user: u32, line: &str, input: &str) -> Ended {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.0.path()).uid(user).gid(user).env_clear();
        Process::run(command, input)
    }

    /// As an account in the group `highbar`, which only a mount namespace of its own knows of.
    fn service(&self) -> Server {
        let file = |name| self.0.path().join(name);
        let accounts = format!("highbar:x:{SERVICE}:{SERVICE}::/:\nann:x:{MEMBER}:{MEMBER}::/:\n");
        fs::write(file("passwd"), accounts).unwrap();
        fs::write(file("group"), format!("highbar:x:{SERVICE}:ann\n")).unwrap();
        fs::create_dir(file("data")).unwrap();
        chown(file("data"), Some(SERVICE), Some(SERVICE)).unwrap();
        let mut command = Command::new("unshare");
        command.current_dir(self.0.path()).args(["--mount", "sh", "-c"]).arg(format!(
            "mount --bind passwd /etc/passwd && mount --bind group /etc/group && exec setpriv \
             --reuid {SERVICE} --regid {SERVICE} --clear-groups --pdeathsig KILL ./highbar run \
             --data data --listen 127.0.0.1:0 --set MQM=8M --set LOG=4M --set VOLUME=64M"
        ));
        Server::start(command)
    }
}

fn by_folder(setup: &Setup, script: &str) -> Ended {
    let mut command = highbar();
    command.args(["mqsc", "--data"]).arg(setup.data()).env("HIGHBAR_URL", "amqp://127.0.0.1:1");
    Process::run(command, script)
}

fn another_account_is_kept_out_until_it_has_a_user(host: Host) {
    let Some(public) = Public::new() else { return };
    let setup = setup(host).argument("--http=127.0.0.1:0");
    let server = setup.start();
    let console = server.process.transcript().join("\n");
    let web = console.split_once("web console at ").unwrap().1.lines().next().unwrap();
    let clear = |user, login: &str| {
        let line = format!("./highbar mqsc --url amqp://{login}{}", server.address);
        public.run_as(user, &line, "CLEAR QLOCAL(Q)")
    };
    let scrape = |user| public.run_as(user, &format!("curl -sSi {web}metrics"), "").output;
    server.client(&["put", "Q"], "order\n").assert_success();
    for login in ["", "mqm:guess@"] {
        clear(NOBODY, login).assert_refusal("account is uid 65534. One of those can DEFINE USER");
    }
    assert_eq!(server.depth("Q"), 1);
    let (refused, answered) = (scrape(NOBODY), scrape(0));
    assert!(refused.starts_with("HTTP/1.1 403") && refused.contains("uid 65534"), "{refused}");
    assert!(answered.starts_with("HTTP/1.1 200"), "{answered}");

    server.mqsc("DEFINE USER('ann') PASSWORD('pw') ROUNDS(1000) GROUPS('mqm')");
    clear(NOBODY, "ann:pw@").assert_success();
    clear(0, "").assert_refusal("password or certificate is required");
    assert!(by_folder(&setup, "DISPLAY QLOCAL(Q) ALL").assert_success().contains("CURDEPTH(0)"));
}

#[test]
fn another_account_is_kept_out_on_linux() {
    another_account_is_kept_out_until_it_has_a_user(Host::Linux);
}

#[test]
fn another_account_is_kept_out_under_qemu() {
    another_account_is_kept_out_until_it_has_a_user(Host::Qemu);
}

#[test]
fn a_service_admits_its_account_root_and_its_group_and_its_folder_only_the_first_two() {
    let Some(public) = Public::new() else { return };
    let server = public.service();
    let by_url = format!("./highbar mqsc --url {}", server.url());
    for (user, expected) in
        [(SERVICE, [true, true]), (0, [true, true]), (MEMBER, [true, false]), (NOBODY, [false; 2])]
    {
        let ended = [&by_url, "./highbar mqsc --data data"]
            .map(|line| public.run_as(user, line, "PING QMGR"));
        assert_eq!(ended.each_ref().map(|it| it.status.success()), expected, "{user}: {ended:?}");
    }
    public.run_as(MEMBER, "./highbar mqsc --data data", "").assert_refusal("read and write");
}

#[test]
fn any_account_gets_in_if_the_operator_allows_anyone() {
    let Some(public) = Public::new() else { return };
    let setup = setup(Host::Linux).argument("--allow-anonymous-remote");
    let server = setup.start();
    let line = format!("./highbar mqsc --url {}", server.url());
    public.run_as(NOBODY, &line, "CLEAR QLOCAL(Q)").assert_success();
}

#[test]
fn no_rule_or_limit_shuts_the_owner_out_of_the_folder() {
    let setup = with_app(Host::Linux).tls_only();
    let server = setup.start();
    by_folder(
        &setup,
        "SET CHLAUTH('SYSTEM.*') TYPE(ADDRESSMAP) ADDRESS('*') USERSRC(NOACCESS)
         SET CHLAUTH('*') TYPE(BLOCKADDR) ADDRLIST('*')
         ALTER CHANNEL(SYSTEM.DEF.AMQP) CHLTYPE(AMQP) MAXINST(0)
         STOP CHANNEL(SYSTEM.DEF.AMQP)",
    )
    .assert_success();
    let long = format!("DISPLAY USER('app'){}HASPWD", " ".repeat(30_000));
    assert!(by_folder(&setup, &long).assert_success().contains("HASPWD(YES)"));
    server.kill();
    by_folder(&setup, "PING QMGR").assert_refusal("none is running there");

    let server = setup.start();
    by_folder(&setup, "STOP QMGR").assert_success();
    server.process.wait().assert_success();
    by_folder(&setup, "PING QMGR").assert_refusal("none is running there");
    let both = highbar_tests::tool(&["mqsc", "--url=amqp://127.0.0.1:1"], &setup.data());
    both.assert_refusal("--data takes no URL");
}

#[test]
fn the_folder_reaches_each_half_of_a_pair_before_and_after_it_steps_down() {
    let mut pair = Pair::new(|| with_app(Host::Linux).option("--ha-mode", "pair"));
    let (active, mut standby) = pair.start();
    let assert_standby = |setup| {
        let shown = by_folder(setup, "DISPLAY QMSTATUS").output;
        assert!(shown.contains("STATUS(STANDBY)"), "{shown}");
    };
    assert_standby(&pair.second);
    by_folder(&pair.first, "SUSPEND HA");
    standby.wait_until_ready();
    active.wait_until_shown("DISPLAY QMSTATUS", "STATUS(STANDBY)");
    assert_standby(&pair.first);
}
