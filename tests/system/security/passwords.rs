//! A password is in the clear neither on a disk nor on a network.

use std::fs;
use std::path::Path;
use std::process::Command;

use highbar_tests::{Ended, Namespace, Pair, Process, dr_sites, skip, tool};

use crate::*;

const KEY_FILE: &str = "password.key";
/// Not loopback, though only the test's own namespace has it.
const ELSEWHERE: &str = "10.7.0.1";

fn holds(file: &Path, text: &str) -> bool {
    fs::read(file).unwrap().windows(text.len()).any(|bytes| bytes == text.as_bytes())
}

/// The channel OUT signs in at `far` as `app`.
fn define_sender(near: &Server, far: &Server) {
    near.mqsc(&format!(
        "DEFINE QLOCAL(X) USAGE(XMITQ) REPLACE
         DEFINE CHANNEL(OUT) CHLTYPE(SDR) CONNAME('{}({})') XMITQ(X) USERID('app') PASSWORD('{PASSWORD}')",
        far.address.ip(),
        far.address.port()
    ));
}

fn ping(near: &Server) -> Ended {
    near.client(&["mqsc"], "PING CHANNEL(OUT)")
}

#[test]
fn a_senders_password_is_in_no_volume_or_backup_and_opens_only_with_its_key() {
    let (near_setup, far_setup) = (setup(Host::Linux), with_app(Host::Linux));
    let (near, far) = (near_setup.start(), far_setup.start());
    define_sender(&near, &far);
    let backup = near_setup.folder().join("backup");
    near.client(&["backup", backup.to_str().unwrap()], "").assert_success();
    near.kill();
    assert!(!holds(&backup, PASSWORD) && !holds(&near_setup.data().join("volume"), PASSWORD));
    ping(&near_setup.start()).assert_success();

    let [restored, salvaged] = [(); 2].map(|()| Setup::new(Host::Linux));
    tool(&["salvage", "--to", salvaged.data().to_str().unwrap()], &near_setup.data())
        .assert_success();
    ping(&salvaged.start()).assert_success();
    tool(&["restore", backup.to_str().unwrap()], &restored.data()).assert_success();
    let keyless = restored.start();
    ping(&keyless).assert_refusal("sealed with a key that this machine lacks");
    assert!(keyless.stop().contains("channel OUT cannot sign in"));
    fs::write(restored.data().join(KEY_FILE), "not a key").unwrap();
    restored.assert_refused("hexadecimal digits");
    fs::copy(near_setup.data().join(KEY_FILE), restored.data().join(KEY_FILE)).unwrap();
    ping(&restored.start()).assert_success();
}

#[test]
fn the_key_goes_with_a_volume_to_a_guest_under_qemu_and_through_a_guests_disk() {
    let (near, far_setup) = (setup(Host::Qemu), with_app(Host::Linux));
    let (guest, far) = (near.start(), far_setup.start());
    define_sender(&guest, &far);
    ping(&guest).assert_success();
    guest.stop();
    let (disk, extracted) = (near.folder().join("guest.img"), Setup::new(Host::Linux));
    tool(&["disk", "make", disk.to_str().unwrap()], &near.data()).assert_success();
    tool(&["disk", "extract", disk.to_str().unwrap()], &extracted.data()).assert_success();
    ping(&extracted.start()).assert_success();
}

#[test]
fn a_standby_and_a_recovery_site_open_a_password_that_was_set_before_they_existed() {
    let (first, far_setup) = (setup(Host::Linux), with_app(Host::Linux));
    let (alone, far) = (first.start(), far_setup.start());
    define_sender(&alone, &far);
    alone.stop();
    let halves = [first, setup(Host::Linux)].map(|it| it.option("--ha-mode", "pair"));
    let (halves, [site], _wires) = dr_sites(halves, [setup(Host::Linux)], Default::default());
    let (mut pair, mut recovery) = (Pair::of(halves), site.spawn());
    let (active, mut standby) = pair.start();
    active.wait_for_dr("DRSTATUS(Normal)");
    active.client(&["put", "Q"], "later than the seals\n").assert_success();
    recovery.wait_until_shown("DISPLAY QLOCAL(Q) CURDEPTH", "CURDEPTH(1)");
    active.kill();
    standby.wait_until_ready();
    ping(&standby).assert_success();
    standby.kill();
    recovery.wait_until_shown("SET DR ROLE(PRIMARY)", "MQSC9062I");
    recovery.wait_until_ready();
    ping(&recovery).assert_success();
    for setup in [&pair.first, &pair.second, &site] {
        assert!(!holds(&setup.data().join("volume"), PASSWORD));
    }
}

#[test]
fn a_password_that_the_release_stored_is_sealed_at_the_first_start() {
    let setup = Setup::released("sender");
    assert!(holds(&setup.data().join("volume"), "link-s3cret"));
    let (server, backup) = (setup.start(), setup.folder().join("sealed"));
    server.client(&["backup", backup.to_str().unwrap()], "").assert_success();
    assert!(server.stop().contains("channel OUT is now sealed") && !holds(&backup, "link-s3cret"));
    assert!(!setup.start().stop().contains("sealed"));

    let halves = [setup, crate::setup(Host::Linux).set("QMNAME=NEAR")]
        .map(|it| it.option("--ha-mode", "pair"));
    let mut pair = Pair::of(halves);
    let _running = pair.start();
    assert!(!holds(&pair.second.data().join("volume"), "link-s3cret"));
}

#[test]
fn off_loopback_a_password_needs_tls_unless_the_operator_says_otherwise() {
    if !rustix::process::geteuid().is_root() {
        return skip("only root can make a network namespace");
    }
    let namespace = Namespace::create();
    namespace.ip(&format!("address add {ELSEWHERE}/32 dev lo"));
    let far = || {
        let setup = with_app(Host::Linux).option("--listen", format!("{ELSEWHERE}:5672"));
        setup.option("--http", format!("{ELSEWHERE}:8080"))
    };
    let scrape = |options: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args(["-sSik", "--noproxy", "*"]).args(options);
        Process::run(curl, "").output
    };
    let as_administrator = format!("-u{}:{}", ADMINISTRATOR.0, ADMINISTRATOR.1);
    let [http, https] = ["http", "https"].map(|it| format!("{it}://{ELSEWHERE}:8080/metrics"));
    namespace.inside(|| {
        let strict = far().tls();
        let server = strict.start();
        assert!(refusal(&login(&server, "app", PASSWORD)).contains("no password was sent"));
        assert!(refusal(&anonymous(&server)).contains("--allow-plaintext-passwords"));
        let mut secured = over_tls(&strict, &server, None);
        secured.tls.server_name = Some("localhost".into());
        connect(&Options { credentials: login(&server, "app", PASSWORD).credentials, ..secured });
        for shown in [scrape(&[&as_administrator, &http]), scrape(&[&http])] {
            assert!(shown.starts_with("HTTP/1.1 403") && shown.contains("needs TLS"), "{shown}");
        }
        assert!(scrape(&[&as_administrator, &https]).starts_with("HTTP/1.1 200"));
        server.stop();

        let (lax, near_setup) = (far().argument("--allow-plaintext-passwords"), setup(Host::Linux));
        let (server, near) = (lax.start(), near_setup.start());
        app(&server);
        assert!(scrape(&[&as_administrator, &http]).starts_with("HTTP/1.1 200"));
        define_sender(&near, &server);
        ping(&near).assert_refusal("needs SSLCIPH");
        near.stop();
        ping(&near_setup.argument("--allow-plaintext-passwords").start()).assert_success();
    });
}
