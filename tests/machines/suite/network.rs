//! A guest among other machines: as half of a pair, as a DR site, and as a channel's sender.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::time::Duration;

use highbar_tests::{Host, Pair, Server, Setup, dr_sites, reserved_address, wait_until_in_sync};

use crate::runner::Runner;

/// An emulator on a busy host can be silent for seconds, and that must not pass for a failure.
const DETECTION_MS: u64 = 4000;
/// Each round's messages are numbered from a multiple of this.
const ROUND: u64 = 1_000_000;

fn on_linux() -> Setup {
    Setup::new(Host::Linux).set("MQM=8M").set("VOLUME=64M").queue("Q")
}

fn put(server: &Server, queue: &str, numbers: Range<u64>) {
    server.load(queue).send(numbers.clone()).assert_exactly(numbers);
}

fn await_depth(server: &Server, condition: &str) {
    server.wait_until_shown(&format!("DISPLAY QLOCAL(Q) WHERE(CURDEPTH {condition})"), "CURDEPTH(");
}

#[track_caller]
fn assert_page(address: SocketAddr, path: &str, status: u16, text: &str) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.contains(&format!(" {status} ")) && answer.contains(text), "{answer}");
}

/// Kills the active half under load. The standby must then have all that was confirmed.
fn fail_over(active: Server, standby: &mut Server, first: u64) {
    let sending = active.load("Q").pause_us(2000).start_sending(first..first + ROUND);
    await_depth(&active, "GT 100");
    active.kill();
    let confirmed = sending.finish();
    assert!(matches!(&confirmed.runs[..], [run] if run.start == first), "{confirmed:?}");
    standby.wait_until_ready();
    let found = standby.load("Q").drain();
    found.assert_exactly(first..first + found.count());
    assert!(found.count() >= confirmed.count(), "{found:?} of {confirmed:?}");
}

/// With a Linux process: each takes over from the other, and the guest steps down in place.
pub fn pair(runner: &Runner) {
    let [web, near, far] = [(); 3].map(|()| reserved_address());
    let half = |setup: Setup| setup.option("--ha-detection-ms", DETECTION_MS);
    let guest_setup = half(runner.setup()).option("--http", web);
    let guest_setup = guest_setup.ha_link(near, far).ha_link(beside(near), beside(far));
    let linux_setup = half(on_linux()).ha_link(far, near).ha_link(beside(far), beside(near));
    let mut pair = Pair { first: guest_setup, second: linux_setup, wires: Vec::new() };
    let guest_address = pair.first.address();

    let (mut active, mut standby) = pair.start();
    active.wait_for_ha("LINKSUP(2)");
    for round in 0..2 {
        fail_over(active, &mut standby, round * ROUND);
        (active, standby) = (standby, pair.first.spawn());
        std::mem::swap(&mut pair.first, &mut pair.second);
        wait_until_in_sync([&active, &standby]);
    }

    put(&active, "Q", 0..50);
    for _ in 0..2 {
        assert_page(web, "/healthz", 200, "");
        assert_page(web, "/readyz", if active.address == guest_address { 200 } else { 503 }, "");
        active.mqsc("SUSPEND HA");
        standby.wait_until_ready();
        active.wait_for_ha("HASTATUS(Suspended)");
        active.mqsc("RESUME HA");
        (active, standby) = (standby, active);
        wait_until_in_sync([&active, &standby]);
        assert_page(web, "/metrics", 200, "highbar_queue_depth{queue=\"Q\"} 50\n");
    }
    active.load("Q").drain().assert_exactly(0..50);
}

/// The same port on another of this process's own loopback addresses, as on a second network.
fn beside(address: SocketAddr) -> SocketAddr {
    let std::net::IpAddr::V4(host) = address.ip() else { unreachable!("it is IPv4") };
    let [first, second, third, fourth] = host.octets();
    ([first, second + 64, third, fourth], address.port()).into()
}

/// It follows a Linux process, and takes over when that is lost.
pub fn recovery_site(runner: &Runner) {
    let ([primary], [secondary], _wires) = dr_sites([on_linux()], [runner.setup()], Duration::ZERO);
    let (primary, mut secondary) = (primary.start(), secondary.spawn());
    put(&primary, "Q", 0..500);
    await_depth(&secondary, "EQ 500");
    primary.kill();
    secondary.wait_for_dr("DRSTATUS(Remote unavailable)");
    secondary.mqsc("SET DR ROLE(PRIMARY)");
    secondary.wait_until_ready();
    secondary.load("Q").drain().assert_exactly(0..500);
}

/// It is told why the host could not connect, and then reaches the far end by name.
pub fn sender(runner: &Runner) {
    let (mut near, far) = (runner.blank(), on_linux().tls());
    // Hercules has no entropy.
    let uses_tls = runner.emulator != Some("hercules");
    if uses_tls {
        near = near.option("--tls-trust", far.certificates().ca().display());
    }
    let (far, near, nobody) = (far.start(), near.start(), reserved_address());
    near.mqsc(&format!(
        "DEFINE QLOCAL(X) USAGE(XMITQ)\nDEFINE QREMOTE(R) RNAME(Q) RQMNAME(FAR) XMITQ(X)\n\
         DEFINE CHANNEL(OUT) CHLTYPE(SDR) CONNAME('{}({})') XMITQ(X)\nSTART CHANNEL(OUT)",
        nobody.ip(),
        nobody.port()
    ));
    put(&near, "R", 0..500);
    near.wait_until_shown("DISPLAY CHSTATUS(OUT) ALL", "Connection refused");
    let (port, cipher) = (far.address.port(), if uses_tls { "SSLCIPH(ANY)" } else { "" });
    near.mqsc(&format!("ALTER CHANNEL(OUT) CHLTYPE(SDR) CONNAME('localhost({port})') {cipher}"));
    await_depth(&far, "EQ 500");
    far.load("Q").drain().assert_exactly(0..500);
}
