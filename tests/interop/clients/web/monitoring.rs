//! Metrics, health checks, alert rules and `top`.

use std::process::Command;

use highbar_tests::{Host, Pair, Process, Server, dr_sites, highbar, repository};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::{AS_ADMINISTRATOR, Web, setup};

fn promtool(arguments: &[&str], input: &str) -> String {
    let mut command = Command::new(repository().join("tests/harness/bin/promtool"));
    command.args(arguments).current_dir(repository());
    Process::run(command, input).assert_success().into()
}

struct Metrics(String);

impl Metrics {
    fn checked(web: Web, headers: &str) -> Self {
        let answer = web.get("/metrics", headers);
        answer.assert(200, "highbar_info{");
        promtool(&["check", "metrics"], &answer.body);
        Self(answer.body)
    }

    #[track_caller]
    fn value(&self, series: &str) -> u64 {
        let start = format!("highbar_{series} ");
        let found = self.0.lines().find_map(|line| line.strip_prefix(&start));
        found.unwrap_or_else(|| panic!("no {series} in {}", self.0)).parse().unwrap()
    }

    fn places(&self, queue: &str) -> [u64; 3] {
        ["resident", "checkpointed", "swept"].map(|place| {
            self.value(&format!("queue_messages{{queue=\"{queue}\",place=\"{place}\"}}"))
        })
    }
}

fn metrics_follow_a_backlog(host: Host) {
    let setup = setup(host).queue("Q").queue("a/b%").queue("LOOSE").user("other", "pw");
    let server = setup.start();
    let metrics = || Metrics::checked(Web::of(&server), AS_ADMINISTRATOR);
    server.load("Q").size(7168).send(0..2000).assert_exactly(0..2000);
    server.load("Q").size(7168).receive(5).assert_exactly(0..5);
    server.mqsc("CHECKPOINT QMGR");
    server.load("LOOSE").nonpersistent().send(0..3).assert_exactly(0..3);

    let seen = metrics();
    assert_eq!(seen.value("queue_depth{queue=\"Q\"}"), 1995);
    assert_eq!(seen.value("queue_depth{queue=\"a/b%\"}"), 0);
    assert_eq!(seen.value("queue_puts_total{queue=\"Q\",persistent=\"true\"}"), 2000);
    assert_eq!(seen.value("queue_gets_total{queue=\"Q\"}"), 5);
    assert_eq!([seen.value("depth"), seen.value("mqm_size_bytes")], [1998, 8 << 20]);
    assert_eq!(seen.places("LOOSE"), [3, 0, 0]);
    let [resident, checkpointed, swept] = seen.places("Q");
    assert_eq!([resident, checkpointed + swept], [0, 1995]);
    // Each message in memory takes nearly two entries, and the first run has five that are gone.
    let entries = seen.value("queue_mqm_bytes{queue=\"Q\"}") / 4096;
    assert!(
        swept > 800 && (entries * 4 / 7).abs_diff(checkpointed) < 20 + entries / 20,
        "{}",
        seen.0
    );
}

#[test]
fn metrics_follow_a_backlog_on_linux() {
    metrics_follow_a_backlog(Host::Linux);
}

#[test]
fn metrics_follow_a_backlog_on_bare_metal() {
    metrics_follow_a_backlog(Host::Qemu);
}

#[test]
fn the_alert_rules_work_and_name_only_metrics_that_a_replicated_sender_has() {
    const RULES: &str = "examples/prometheus/alerts.yml";
    promtool(&["check", "rules", RULES], "");
    promtool(&["test", "rules", "tests/interop/prometheus/alerts_test.yml"], "");

    let halves = [setup(Host::Linux), setup(Host::Linux)];
    let (halves, [_recovery_site], _wires) =
        dr_sites(halves, [setup(Host::Linux)], Default::default());
    let mut pair = Pair::of(halves);
    let (active, mut standby) = pair.start();
    let (host, port) = (standby.address.ip(), standby.address.port());
    active.mqsc(&format!(
        "DEFINE QLOCAL(OUT) USAGE(XMITQ)
         DEFINE CHANNEL(AWAY) CHLTYPE(SDR) CONNAME('{host}({port})') XMITQ(OUT)"
    ));
    let seen = Metrics::checked(Web::of(&active), "");
    let rules = std::fs::read_to_string(repository().join(RULES)).unwrap();
    let words = rules.split(|it: char| !it.is_ascii_lowercase() && it != '_');
    for name in words.filter(|word| word.starts_with("highbar_")) {
        assert!(seen.0.contains(&format!("\n{name}")), "{name}");
    }
    let series = ["serving", "ha_active", "ha_state{state=\"normal\"}", "dr_primary"];
    assert_eq!(series.map(|it| seen.value(it)), [1; 4]);

    standby.process.wait_for("web console at");
    let web = Web::of(&standby);
    assert_eq!(series.map(|it| Metrics::checked(web, "").value(it)), [0, 0, 1, 1]);
    web.get("/healthz", "").assert(200, "STANDBY");
    web.get("/readyz", "").assert(503, "STANDBY");
    // The first user shuts the standby's door too.
    active.mqsc("DEFINE USER('a') PASSWORD('b') ROUNDS(1000)");
    let is_shut = |_| {
        std::thread::sleep(std::time::Duration::from_millis(100));
        web.get("/metrics", "").status == 401
    };
    assert!((0..600).any(is_shut));
}

#[test]
fn a_failed_volume_fails_the_health_check_and_can_still_be_looked_at() {
    let setup = setup(Host::Linux).queue("Q");
    let (start, mut shell) = (setup.command(), Command::new("sh"));
    shell.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]);
    shell.arg(start.get_program()).args(start.get_args());
    let mut server = Server::start(shell);
    let web = Web::of(&server);
    server.mqsc("ZCYCL 1052");
    web.get("/healthz", "").assert(200, "QUIESCING");
    web.get("/readyz", "").assert(503, "QUIESCING");

    let nothing = Rlimit { current: Some(0), maximum: Some(0) };
    prlimit(Pid::from_raw(server.process.id() as i32), Resource::Fsize, nothing).unwrap();
    assert_eq!(web.mqsc("", "DEFINE QLOCAL(LATE)").json()[0]["outcome"], "failed");
    server.process.wait_for("the volume has stopped");
    web.get("/healthz", "").assert(503, "FAILED");
    web.get("/metrics", "").assert(200, "\nhighbar_volume_ok 0\n");
}

#[test]
fn top_prints_plain_lines_to_a_pipe_and_gives_a_terminal_back() {
    let setup = setup(Host::Linux).queue("A").queue("B");
    let server = setup.start();
    server.load("B").nonpersistent().send(0..7).assert_exactly(0..7);
    let plain = server.client(&["top"], "");
    let lines: Vec<_> = plain.assert_success().lines().collect();
    assert!(lines[1].starts_with("Messages 7 ") && !plain.output.contains('\x1b'), "{lines:#?}");
    let first: Vec<_> = lines[7].split_whitespace().collect();
    assert!(first[..2] == ["B", "7"] && first.contains(&"[############]"), "{lines:#?}");

    let mut terminal = Command::new("script");
    let top = format!("{:?} top --url {}; stty -a", highbar().get_program(), server.url());
    terminal.args(["--quiet", "--command", &top, "/dev/null"]);
    let mut terminal = Process::spawn(terminal);
    terminal.wait_for("quit: q");
    server.kill();
    terminal.wait_for("No answer; trying again");
    terminal.type_line("q");
    let output = terminal.wait().output;
    assert!(output.contains("\x1b[?1049l") && output.contains(" icanon "), "{output}");
}
