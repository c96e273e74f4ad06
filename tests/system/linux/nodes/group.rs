//! Two nodes, and the HA queue managers between them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{Node, SECRET, SMALL};

const PRIMARY: [&str; 2] = ["Status(Running)", "HA role: Primary HA status: Normal"];

#[test]
fn a_group_needs_the_secret_and_is_dissolved_from_one_side() {
    let [one, other] = [Node::new(), Node::new()];
    let join =
        |secret: &str| format!("crthagrp -s {secret} -a {} --listen {}", one.host, other.host);
    other.refuses(&join(SECRET), "cannot be reached");
    one.ok(&format!("prepareha -s {SECRET} -a {} --listen {}", other.host, one.host));
    other.refuses(&join(&format!("{SECRET}?")), "different secrets");
    one.refuses("dsphagrp", "in no HA group");
    other.ok(&join(SECRET));
    assert_eq!(one.ok("dsphagrp").matches(": Online").count(), 2);
    assert_ne!(fs::read_to_string(one.file("group.secret")).unwrap(), SECRET);

    other.ok(&format!("crtmqm {SMALL} QM"));
    let pair = format!("crtmqm -sx {SMALL} QM");
    one.refuses(&pair, "needs --ha-witness or --ha-mode, because");
    other.refuses("sethagrp -i QM", "give one of these to sethagrp");
    one.refuses(&format!("{pair} --ha-mode pair"), "the other node: QM exists already");
    assert_eq!([&one, &other].map(|node| node.ok("dspmq").lines().count()), [0, 1]);
    one.ok("dlthagrp");
    other.refuses("dsphagrp", "in no HA group");
}

#[test]
fn a_group_is_told_its_mode_once_and_a_pair_keeps_the_one_that_it_was_made_with() {
    let [one, other] = Node::group();
    one.refuses("sethagrp", "needs -s, -r, -i, -e, --ha-witness or --ha-mode");
    one.refuses("sethagrp -s --ha-mode manual", "go alone");
    one.refuses("sethagrp --ha-mode witness", "needs --ha-witness");
    other.ok("sethagrp --ha-mode manual");
    assert!(one.ok("dsphagrp").contains("New pairs have: --ha-mode=manual"));
    one.ok(&format!("crtmqm -sx {SMALL} QM"));
    one.ok("sethagrp --ha-mode pair");
    one.ok("endmqm QM");
    one.ok("strmqm QM");
    for node in [&one, &other] {
        node.await_status(&["HA status: Normal", "HA mode: manual"]);
    }
}

#[test]
fn a_node_that_is_given_its_own_address_for_the_other_deletes_nothing() {
    let [mut one, other] = Node::group();
    one.ok(&format!("crtmqm {SMALL} QM"));
    one.kill();
    let (path, [own, others]) =
        (one.file("group.json"), [&one, &other].map(|it| it.host.clone() + ":"));
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(&others, &own)).unwrap();
    one.start();
    one.refuses("sethagrp -i QM", "leads back to this node");
    assert!(one.file("qmgrs/QM/data/volume").exists());
    one.ok("dlthagrp");
}

#[test]
fn a_pair_moves_when_it_is_told_to_and_when_a_node_dies() {
    let [mut one, other] = Node::pair("pair");
    other.ok(&format!("crtmqm -sx {SMALL} SECOND"));
    one.await_output("dspmq", &["(QM) STATUS(Running) ", "(SECOND) STATUS(Running elsewhere)"]);
    let secret = one.file("qmgrs/QM/ha.secret");
    assert_eq!(secret.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let arguments = fs::read_to_string(format!("/proc/{}/cmdline", one.report()["process_id"]));
    assert!(!arguments.unwrap().contains(&fs::read_to_string(secret).unwrap()));
    one.refuses("dlthagrp", "still an HA queue manager");
    one.ok("endmqm SECOND");
    one.ok("dltmqm SECOND");
    assert!(!other.ok("dspmq").contains("SECOND"));

    one.put("1\n");
    one.ok("sethagrp -s");
    other.await_status(&["Status(Running)", "HA status: Remote suspended"]);
    assert!(other.ok("dsphagrp").contains(": Standby\n"));
    other.put("2\n");
    one.ok("sethagrp -r");
    one.await_status(&PRIMARY);
    other.ok("sethapreferred QM");
    other.await_status(&[PRIMARY[0], PRIMARY[1], "location: This appliance"]);
    other.ok("clearhapreferred QM");
    one.await_status(&["Running elsewhere", "location: None"]);
    other.ok("endmqm -s QM");
    one.await_status(&["Status(Running)", "HA status: Remote unavailable"]);
    one.refuses(&format!("doctor --url {}", one.url()), "only one copy");
    other.ok("strmqm QM");
    one.await_status(&PRIMARY);

    one.put("3\n");
    one.kill();
    other.await_status(&["Status(Running)"]);
    assert!(other.ok("dsphagrp").contains("Offline"));
    assert_eq!(other.browse(), "1\n2\n3\n");
}

#[test]
fn a_queue_manager_joins_and_leaves_with_its_messages() {
    let [one, other] = Node::group();
    one.ok(&format!("crtmqm {SMALL} QM"));
    one.ok("strmqm QM");
    one.mqsc("DEFINE QLOCAL(Q)");
    one.put("before\n");
    one.ok("sethagrp -i QM");
    one.await_status(&PRIMARY);
    other.refuses("sethagrp -e QM", "run this on the primary");
    other.ok("sethapreferred QM");
    other.await_status(&PRIMARY);
    one.ok("endmqm QM");
    one.refuses("sethagrp -e QM", "run this on the primary");
    other.ok("sethagrp -e QM");
    other.ok("strmqm QM");
    assert_eq!([one.ok("dspmq"), other.browse()], ["", "before\n"]);
}

#[test]
fn a_split_shows_on_both_sides_until_a_winner_is_named() {
    let [mut one, other] = Node::pair("manual");
    one.put("both\n");
    other.ok("endmqm -s QM");
    one.put("one\n");
    one.ok("endmqm -s QM");
    one.kill();
    other.ok("makehaprimary QM");
    other.await_status(&["Status(Running)"]);
    other.put("other\n");
    one.start();
    one.ok("strmqm QM");
    for node in [&one, &other] {
        node.await_status(&["HA status: Partitioned", "only on this side", "on the other side"]);
        node.refuses(&format!("doctor --url {}", node.url()), "CRITICAL HA");
    }
    one.refuses("sethagrp -e QM", "may have messages");
    assert_eq!(one.browse(), "both\none\n");
    other.ok("makehaprimary QM");
    one.await_status(&["HA status: Normal"]);
    one.await_output(&format!("browse Q --url {}", one.url()), &["both other"]);
}
