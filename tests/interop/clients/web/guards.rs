//! Who is let in, and what becomes of requests that are wrong.

use std::io::{Read, Write};

use highbar_tests::{Host, Process, Setup};
use serde_json::json;

use super::{AS_ADMINISTRATOR, Web, setup};

/// clerk:pw and clerk:no
const AS_CLERK: &str = "Authorization: Basic Y2xlcms6cHc=\r\n";
const WRONG_PASSWORD: &str = "Authorization: Basic Y2xlcms6bm8=\r\n";

#[test]
fn a_bad_request_is_told_what_is_wrong_and_the_next_is_served() {
    let setup = setup(Host::Linux);
    let server = setup.start();
    let web = Web::of(&server);
    let post = |rest: &str| format!("POST /api/mqsc HTTP/1.0\r\n{rest}");
    let json = "Content-Type: application/json\r\n";
    for (request, status, cause) in [
        ("AMQP\0\x01\0\0".into(), 400, "not an HTTP/1.1 request"),
        ("GET / HTTP/1.1\r\n\r\n".into(), 400, "Host header is missing"),
        ("GET / HTTP/1.1\r\nHost: a\r\nhost: b\r\n\r\n".into(), 400, "twice"),
        ("GET * HTTP/1.0\r\n\r\n".into(), 400, "path or a URL"),
        ("GET /../Cargo.toml HTTP/1.0\r\n\r\n".into(), 404, "no such page"),
        ("GET /api/mqsc HTTP/1.0\r\n\r\n".into(), 405, "takes POST"),
        ("OPTIONS /api/overview HTTP/1.0\r\n\r\n".into(), 405, "takes GET"),
        (format!("GET /{} HTTP/1.0\r\n\r\n", "a".repeat(20_000)), 431, "16384 bytes"),
        (format!("GET / HTTP/1.0\r\n{}\r\n", "a: b\r\n".repeat(101)), 431, "100 headers"),
        (post("Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n"), 411, "Content-Length"),
        (post("Content-Length: +1\r\n\r\nx"), 400, "not a number"),
        (post("Content-Length: 99999999999999999999999\r\n\r\n"), 413, "131072 bytes"),
        (post("Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx"), 400, "twice"),
        (post("Content-Type: text/plain;application/json\r\n\r\n"), 415, "application/json"),
        (post("Content-Type: application/json,text/plain\r\n\r\n"), 415, "application/json"),
        (post(&format!("{json}Content-Length: 2\r\n\r\n{{}}")), 400, "missing field `script`"),
    ] {
        web.exchange(request.as_bytes()).assert(status, cause);
    }
    let browse = |wish| web.post("/api/browse", "", wish);
    browse(json!({"queue": "NONE"})).assert(404, "2085");
    browse(json!({"queue": "SYSTEM.PRIVATE.TABLE"})).assert(404, "2085");
    browse(json!({"queue": "Q", "skip": u64::MAX})).assert(400, "at most 10000");

    let ahead = "HEAD /healthz HTTP/1.1\r\nHost: a\r\n\r\n\
                 GET http://a/readyz HTTP/1.1\r\nHost: b\r\nConnection: close\r\n\r\n";
    let both = web.exchange(ahead.as_bytes());
    assert!(both.body.starts_with("HTTP/1.1 200") && both.body.ends_with("\r\n\r\nRUNNING\n"));
    for header in ["default-src 'none'", "frame-ancestors 'none'", "nosniff"] {
        assert!(web.get("/", "").head.contains(header));
    }
}

#[test]
fn another_site_can_neither_give_commands_nor_read_by_rebinding_its_name() {
    let setup = setup(Host::Linux).queue("Q");
    let server = setup.start();
    let (web, own) = (Web::of(&server), "Host: localhost:1\r\n");
    for foreign in [
        "Origin: http://site.test\r\n",
        "Origin: http://localhost:2\r\n",
        "Origin: null\r\n",
        "Sec-Fetch-Site: same-site\r\n",
        "Sec-Fetch-Site: cross-site\r\nSec-Fetch-Mode: navigate\r\n",
    ] {
        web.mqsc(&format!("{own}{foreign}"), "DELETE QLOCAL(Q)").assert(403, "another site");
    }
    // A password that nothing checks proves nothing.
    let rebound = format!("Host: site.test\r\nOrigin: http://site.test\r\n{AS_CLERK}");
    web.mqsc(&rebound, "DELETE QLOCAL(Q)").assert(421, "by its address");
    web.get("/metrics", &rebound).assert(421, "or DEFINE USER and sign in");
    web.get("/healthz", &rebound).assert(200, "RUNNING");
    let ours = web.mqsc(&format!("{own}Origin: http://localhost:1\r\n"), "DELETE QLOCAL(Q)");
    assert_eq!(ours.json()[0]["outcome"], "ok");
}

#[test]
fn users_have_the_authority_and_meet_the_channel_rules_that_they_do_over_amqp() {
    let setup = setup(Host::Linux).queue("MINE").queue("THEIRS").plain_user("clerk", "pw");
    let mut server = setup.start();
    let web = Web::of(&server);
    let grant = |what: &str| server.mqsc(&format!("SET AUTHREC {what} PRINCIPAL('clerk')"));
    assert!(web.get("/metrics", "").head.contains("WWW-Authenticate: Basic"));
    web.get("/api/overview", "").assert(401, "password or certificate is required");
    web.get("/metrics", WRONG_PASSWORD).assert(401, "wrong");
    web.get("/metrics", AS_CLERK).assert(403, "CONNECT");
    grant("OBJTYPE(QMGR) AUTHADD(CONNECT)");
    web.get("/metrics", AS_CLERK).assert(403, "DSP");
    grant("OBJTYPE(QMGR) AUTHADD(DSP)");
    grant("PROFILE(MINE) OBJTYPE(QUEUE) AUTHADD(DSP)");
    for path in ["/metrics", "/api/overview"] {
        let seen = web.get(path, &format!("Host: mq.test\r\n{AS_CLERK}"));
        assert!(seen.body.contains("MINE") && !seen.body.contains("THEIRS"), "{seen:#?}");
    }
    web.post("/api/browse", AS_CLERK, json!({"queue": "MINE"})).assert(403, "BROWSE");
    assert_eq!(web.mqsc(AS_CLERK, "CLEAR QLOCAL(MINE)").json()[0]["reason"], 2035);
    let changed = web.mqsc(AS_ADMINISTRATOR, "ALTER USER('clerk') PASSWORD('hush') ROUNDS(1000)");
    assert!(changed.json()[0]["outcome"] == "ok" && !changed.body.contains("hush"));
    web.get("/metrics", AS_CLERK).assert(401, "wrong");

    server.mqsc(
        "DEFINE CHANNEL(OPS) CHLTYPE(AMQP)
         SET CHLAUTH(SYSTEM.DEF.AMQP) TYPE(BLOCKUSER) USERLIST('*MQADMIN')",
    );
    web.get("/metrics", AS_ADMINISTRATOR).assert(403, "BLOCKUSER");
    let closed = "DEFINE CHANNEL(SHUT) CHLTYPE(AMQP) MAXINST(0)\nSTOP CHANNEL(OPS)";
    web.post("/api/mqsc?channel=OPS", AS_ADMINISTRATOR, json!({"script": closed})).json();
    web.post("/api/browse?channel=OPS", AS_ADMINISTRATOR, json!({"queue": "MINE"}))
        .assert(403, "is stopped");
    web.get("/metrics?channel=SHUT", AS_ADMINISTRATOR).assert(403, "2537");
    web.get("/metrics?channel=NONE", AS_ADMINISTRATOR).assert(403, "2540");
    let block = "SET CHLAUTH('*') TYPE(BLOCKADDR) ADDRLIST('127.*')";
    let body = json!({"script": block}).to_string();
    let on_one_connection = format!(
        "POST /api/mqsc?channel=OPS HTTP/1.1\r\nHost: a\r\n{AS_ADMINISTRATOR}\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}\
         GET /metrics?channel=OPS HTTP/1.0\r\n{AS_ADMINISTRATOR}\r\n",
        body.len()
    );
    let both = web.exchange(on_one_connection.as_bytes());
    both.assert(200, "HTTP/1.1 403");
    assert!(both.body.ends_with("blocked by CHLAUTH(*) TYPE(BLOCKADDR)\n"), "{both:#?}");
    assert_eq!(web.connect().read(&mut [0]).unwrap(), 0);
    server.process.wait_for("login failed for clerk");
    server.process.wait_for("refused by CHLAUTH(*) TYPE(BLOCKADDR)");
}

#[test]
fn an_address_beyond_loopback_needs_a_user_and_tls_only_covers_http_too() {
    let open = Setup::new(Host::Linux).set("MQM=8M").argument("--http=0.0.0.0:0");
    Process::run(open.command(), "").assert_refusal("0.0.0.0:0 is not a loopback address");
    let secure = setup(Host::Linux).tls_only();
    let server = secure.start();
    Web::of(&server).get("/metrics", "").assert(400, "use https://");
}

#[test]
fn silent_clients_keep_out_neither_a_health_check_nor_a_stop() {
    let setup = setup(Host::Linux);
    let server = setup.start();
    let web = Web::of(&server);
    let mut silent: Vec<_> = (0..100).map(|_| web.connect()).collect();
    silent.last_mut().unwrap().write_all(b"GET / HT").unwrap();
    web.get("/healthz", "").assert(200, "RUNNING");
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    assert!(server.number("DISPLAY USAGE", "CLNTECBS") < 80);
    assert_eq!(web.mqsc("", "STOP QMGR").json()[0]["outcome"], "ok");
    server.process.wait().assert_success();
}
