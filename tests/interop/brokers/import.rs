//! `highbar import` from other brokers.

use std::fs;

use highbar_tests::{Host, MIB, Process, Setup, highbar};

use crate::brokers::ALL;

const COUNT: u64 = 5000;

fn every_message_moves_once_and_in_order(key: &str, address: &str) {
    let broker = ALL.iter().find(|broker| broker.key == key).unwrap().start(&["A".into()], None);
    let mut setup = Setup::new(Host::Linux);
    if key == "artemis" {
        // Its queue comes from the file that `artemis create` wrote.
        let mut import = highbar();
        import.arg("import").arg(broker.folder().join("artemis/etc/broker.xml"));
        import.current_dir(setup.folder());
        let report = Process::run(import, "").assert_success().to_owned();
        assert!(!report.contains("no such setting"), "{report}");
        let ctka = format!("--ctka={}", setup.folder().join("broker.ctka").display());
        let script = fs::read_to_string(setup.folder().join("broker.mqsc")).unwrap();
        setup = setup.argument(&ctka).set("DISKMAX=100").at_start(&script);
    } else {
        setup = setup.queue("A");
    }
    let server = setup.start();
    let from = format!("--from=amqp://bench:bench@127.0.0.1:{}", broker.port);
    let import = |more: &[&str], count: u64| {
        let ended = server.client(&[&["import", address, &from][..], more].concat(), "");
        assert!(
            ended.assert_success().ends_with(&format!("{count} messages imported\n")),
            "{ended:?}"
        );
    };

    // Artemis makes the queue, and RabbitMQ refuses the link.
    let misspelt = address.replace('A', "MISSPELT");
    server.client(&["import", &misspelt, &from, "--queue=A"], "").assert_refusal(&misspelt);
    import(&["--may-be-empty"], 0);

    broker.load("A").send(0..COUNT).assert_exactly(0..COUNT);
    import(&["--count=1000"], 1000);
    import(&[], COUNT - 1000);
    server.load("A").drain().assert_exactly(0..COUNT);

    // One that is refused goes back, and comes whole once there is room for it.
    server.mqsc("ALTER QLOCAL(A) MAXDEPTH(2)");
    broker.load("A").size(MIB).send(0..4).assert_exactly(0..4);
    let refused = server.client(&["import", address, &from], "");
    refused.assert_refusal("2 messages imported, and the rest are still at the source");
    server.mqsc("ALTER QLOCAL(A) MAXDEPTH(4)");
    import(&[], 2);
    server.load("A").size(MIB).drain().assert_exactly(0..4);
}

#[test]
fn artemis_hands_over_its_settings_and_messages() {
    every_message_moves_once_and_in_order("artemis", "A::A");
}

#[test]
fn a_rabbitmq_quorum_queue_hands_over_its_messages() {
    every_message_moves_once_and_in_order("quorum", "/queues/A");
}
