//! Several memory configurations in keypoint A.

use highbar_tests::{Host, Setup};

fn three() -> Setup {
    let setup = Setup::new(Host::Linux).set("VOLUME=64M").set("MQM=8M");
    setup.set("MQM.MEDIUM=16M").set("MQM.HUGE=9T")
}

#[track_caller]
fn assert_chosen(setup: &Setup, expected: &[&str]) {
    let console = setup.start().stop();
    assert!(expected.iter().all(|text| console.contains(text)), "{console}");
}

#[test]
fn a_start_takes_the_preferred_configuration_else_the_best_fit_and_says_why() {
    let setup = three();
    assert_chosen(&setup, &["configuration MEDIUM: it is the largest that fits", "MQM 16M at"]);
    let setup = setup.set("PREFER=BASE");
    assert_chosen(&setup, &["configuration BASE: it is preferred", "MQM 8M at"]);
    let setup = setup.set("PREFER=HUGE");
    assert_chosen(&setup, &["HUGE is preferred, but 9437376 MB are needed", "MQM 16M at"]);
}

#[test]
fn zctka_manages_the_configurations_for_the_next_start() {
    let setup = Setup::new(Host::Linux).set("VOLUME=64M").set("MQM=8M");
    let server = setup.start();
    server.mqsc("ZCTKA DEFINE DAY MQM-32M\nZCTKA COPY DAY NIGHT\nZCTKA ALTER NIGHT MQM-12M");
    server.mqsc("ZCTKA PREFER NIGHT\nZCTKA DELETE DAY");
    for (command, cause) in [
        ("ZCTKA DEFINE NIGHT MQM-8M", "NIGHT is already a memory configuration"),
        ("ZCTKA DEFINE DAWN", "a setting such as MQM-64M"),
        ("ZCTKA ALTER DAY MQM-8M", "DAY is not among the memory configurations, BASE, NIGHT"),
        ("ZCTKA ALTER NIGHT LOG-8M", "\"LOG.NIGHT\" is not a CTKA field"),
        ("ZCTKA DELETE NIGHT", "PREFER=NIGHT is impossible"),
        ("ZCTKA DELETE BASE", "BASE always exists"),
    ] {
        server.client(&["mqsc"], command).assert_refusal(cause);
    }
    server.stop();

    let server = setup.start();
    assert!(server.process.transcript().iter().any(|line| line.contains("MQM 12M at")));
    let shown = server.client(&["mqsc", "--json"], "ZCTKA DISPLAY").output.replace(' ', "");
    for field in [r#""INUSE":"NIGHT""#, r#""MQM.NIGHT":"12M""#, r#""MQM":"8M""#] {
        assert!(shown.contains(field) && !shown.contains("DAY"), "{shown}");
    }
}

#[test]
fn a_backup_keeps_the_configurations() {
    let (original, copy) = (three().set("PREFER=MEDIUM"), Setup::new(Host::Linux));
    let file = original.folder().join("backup");
    original.start().client(&["backup", file.to_str().unwrap()], "").assert_success();
    let mut restore = highbar_tests::highbar();
    restore.arg("restore").arg(&file).arg("--data").arg(copy.data());
    highbar_tests::Process::run(restore, "").assert_success();
    assert_chosen(&copy, &["configuration MEDIUM: it is preferred", "MQM 16M at"]);
}
