//! The operator's console and commands, and the script that runs at start-up.

use std::fs;

use highbar_tests::Process;
use serde_json::json;

use crate::{assert_fails, assert_shows, setup};

#[test]
fn zmqsc_on_the_console_answers_in_the_layout_of_z_tpf() {
    let setup = setup();
    let mut console = setup.start().process;
    for (command, shown) in [
        ("ZMQSC DEFINE QL-'Q64_TST' 64BIT-YES +", &[][..]),
        ("  DESCR-'For testing'", &["CSMP0097I", "MQSC8006I"]),
        ("ZMQSC DIS QL-Q64_TST", &["MQSC0282I", "Queue Name", "- For testing", "END OF DISPLAY+"]),
        (
            "ZMQSC DIS QL-Q64_TST STATS",
            &["MQSC0285I", "Current Depth", "Num of MQMs in use", "Reactive UnSwp"],
        ),
        ("ZMQSC DIS QL-* GETDIAG", &["MQSC0278I", "LAST PROG", "Q64_TST", "END OF DISPLAY+"]),
        ("ZMQSC DIS QMGR", &["MQSC0283I", "DLQ64", "HW In Use Count MQM", "MQMSWPT(%)"]),
        ("ZDSYS", &["THE SYSTEM IS IN NORM STATE"]),
        ("dis ql(q64_tst) descr", &["DESCR(For testing)"]),
        ("ZMQSC DEF QL-A B", &["line 1, column 16"]),
        ("help", &["ZCTKA DISPLAY"]),
    ] {
        console.type_line(command);
        shown.iter().for_each(|text| drop(console.wait_for(text)));
    }
    console.type_line("ZMQSC STOP QMGR");
    console.wait().assert_success();
}

#[test]
fn stop_through_mqsc_is_answered_and_clean() {
    let setup = setup();
    let server = setup.start();
    assert!(server.mqsc("STOP QMGR").contains("stopping"));
    server.process.wait().assert_success();
}

#[test]
fn keypoint_changes_are_checked_and_last() {
    let setup = setup();
    let server = setup.start();
    assert_fails(&server, "ZCTKA ALTER MQM-10T", "MQM");
    assert_fails(&server, "ZCTKA ALTER MQMSWPT-85", "below MQMSWPL");
    server.mqsc("ZCTKA ALTER MQMSWPL-90 MQMSWPT-85 QMNAME-'qm.1'");
    assert_shows(&server, "ZCTKA DISPLAY", json!({"MQMSWPT": 85, "QMNAME": "qm.1", "MQM": "8M"}));
    server.kill();
    assert_shows(
        &setup.start(),
        "DIS QMGR",
        json!({"MQMSWPL": 90, "MQMSWPT": 85, "QMNAME": "qm.1"}),
    );
}

#[test]
fn in_1052_state_commands_work_and_applications_do_not() {
    let setup = setup().queue("Q");
    let server = setup.start();
    server.load("Q").send(0..3).assert_exactly(0..3);
    server.mqsc("ZCYCL 1052");
    assert_shows(&server, "ZDSYS", json!({"STATE": "1052"}));
    assert!(server.load("Q").send(3..4).error.contains("2161"));
    server.mqsc("ZCYCL NORM");
    server.load("Q").drain().assert_exactly(0..3);
}

#[test]
fn a_start_up_script_may_fail_on_the_second_start() {
    let setup = setup().at_start("DEFINE QL(Q) MAXDEPTH(5)").at_start("ALTER QL(Q) DEFPRTY(2)");
    let server = setup.start();
    server.mqsc("ALTER QL(Q) MAXDEPTH(6) DEFPRTY(1)");
    assert!(!server.stop().contains("failed"));
    let server = setup.start();
    assert_shows(&server, "DIS QL(Q)", json!({"MAXDEPTH": 6, "DEFPRTY": 2}));
    let console = server.stop();
    assert!(console.contains("at line 1 failed") && console.contains("AMQ8150E"), "{console}");
}

#[test]
fn a_start_up_file_that_is_not_text_stops_ipl() {
    let setup = setup();
    let file = setup.folder().join("binary.mqsc");
    fs::write(&file, b"DEFINE QL(Q)\n\x7FELF\x02").unwrap();
    let mut command = setup.command();
    command.arg("--mqsc").arg(file);
    let ended = Process::run(command, "");
    ended.assert_refusal("line 2");
    assert!(!ended.output.contains("READY"));
}
