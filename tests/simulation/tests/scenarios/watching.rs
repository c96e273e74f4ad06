//! What an operator sees, in the cases that take a simulated disk or clock to bring about.

use highbar_kernel::ecb::Duration;
use highbar_kernel::front::http;
use highbar_kernel::qmgr::Census;
use highbar_sim::{ClientSocket, Mishap, Outage, SECOND_NS};

use crate::site::{K, M, Site};

const HTTP_PORT: u16 = 8080;

pub fn serve_http(site: &Site) {
    site.run(async |system| {
        let (id, address) =
            system.ecbs.platform().listen(([127, 0, 0, 1], HTTP_PORT).into()).unwrap();
        http::start(&system, (system.ecbs.socket(id), address), Default::default()).unwrap();
    });
}

fn send(site: &Site, request: &str) -> ClientSocket {
    let socket = site.rig.simulator.connect_to_port(HTTP_PORT, Default::default()).unwrap();
    assert_eq!(socket.send(request.as_bytes()), Ok(request.len()));
    socket
}

/// All that comes until the server hangs up.
fn answer(site: &Site, socket: &ClientSocket) -> String {
    let (mut received, mut buffer) = (Vec::new(), [0; 4096]);
    let ended = site.rig.run_until("the answer", || {
        loop {
            match socket.receive(&mut buffer) {
                Ok(bytes) => received.extend(&buffer[..bytes]),
                Err(highbar_hal::NetError::WouldBlock) => return None,
                Err(_) => return Some(()),
            }
        }
    });
    ended.unwrap();
    String::from_utf8(received).unwrap()
}

pub fn get(site: &Site, path: &str) -> String {
    answer(site, &send(site, &format!("GET {path} HTTP/1.0\r\n\r\n")))
}

#[test]
fn a_volume_that_hangs_holds_up_commands_but_no_health_check_or_metric() {
    let mut site = Site::new("MQM=8M");
    site.put("A", 0..100, K);
    site.checkpoint();
    site.restart(Outage::PowerCut);
    serve_http(&site);
    site.rig.simulator.plan_mishap(Mishap::Hang { duration_ns: 20 * SECOND_NS }, 0);
    let define = |number| {
        let body = format!(r#"{{"script": "DEFINE QLOCAL(NEW{number})"}}"#);
        let framing = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        send(&site, &format!("POST /api/mqsc HTTP/1.0\r\n{framing}\r\n\r\n{body}"))
    };
    let waiting: Vec<_> = (0..8).map(define).collect();
    site.run(async |system| system.ecbs.sleep_for(Duration::from_secs(5)).await);

    assert!(answer(&site, &define(8)).contains("8 commands or browses are running"));
    let health = get(&site, "/healthz");
    assert!(health.starts_with("HTTP/1.1 503") && health.ends_with("HUNG\n"), "{health}");
    let metrics = get(&site, "/metrics");
    assert!(metrics.contains("\nhighbar_volume_ok 0\n"));
    assert!(metrics.contains("\nhighbar_queue_depth{queue=\"A\"} 100\n"));

    // A command outlives its client.
    waiting[..7].iter().for_each(ClientSocket::reset);
    assert!(answer(&site, &waiting[7]).contains("AMQ8006I"));
    site.run(async |system| system.ecbs.sleep_for(Duration::from_secs(1)).await);
    assert!((0..8).all(|number| site.qmgr.queue_status(&format!("NEW{number}")).is_some()));
    assert!(get(&site, "/healthz").starts_with("HTTP/1.1 200"));
}

#[test]
fn a_slow_request_and_a_silent_connection_are_given_up() {
    let site = Site::new("MQM=8M");
    serve_http(&site);
    let started_ns = site.rig.simulator.now_ns();
    let seconds = || (site.rig.simulator.now_ns() - started_ns) / SECOND_NS;
    let slow = send(&site, "GET /healthz HTTP/1.1\r\nHo");
    let kept = send(&site, "GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n");
    assert!(answer(&site, &slow).starts_with("HTTP/1.1 408"));
    assert_eq!(seconds(), 11);
    assert!(answer(&site, &kept).ends_with("RUNNING\n"));
    assert_eq!(seconds(), 75);
}

#[test]
fn each_message_is_counted_once_wherever_it_is_and_however_long() {
    let mut site = Site::new("MQM=64M");
    let census = |site: &Site| {
        let Census { resident, checkpointed, swept } = site.qmgr.census("A");
        [resident, checkpointed, swept]
    };
    site.put("A", 0..10, K);
    assert_eq!(census(&site), [10, 0, 0]);
    site.put("A", 10..13, M);
    site.checkpoint();
    site.put("A", 13..15, K);
    assert_eq!(census(&site), [2, 13, 0]);
    site.restart(Outage::PowerCut);
    assert_eq!(census(&site), [2, 0, 13]);
}
