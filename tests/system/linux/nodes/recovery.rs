//! Disaster recovery between nodes.

use std::fs;

use serde_json::Value;

use super::{Node, SMALL};

/// Runs crtdrprimary on `main`, and what it prints on the first node of the other site.
fn protect(main: &Node, name: &str, port: u16, site: &[&Node], more: &str) {
    let hosts = site.iter().map(|node| &*node.host).collect::<Vec<_>>().join(",");
    let printed = main.ok(&format!("crtdrprimary -m {name} -i {hosts} -p {port} -l {}", main.host));
    let pasted = printed.lines().find_map(|line| line.strip_prefix("highbar ")).unwrap();
    site[0].ok(&format!("{pasted} {more}"));
}

#[test]
fn recovery_follows_a_pair_takes_over_from_it_and_gives_the_work_back() {
    let ([mut one, mut other], recovery) = (Node::pair("pair"), Node::new());
    one.put("1\n");
    protect(&one, "QM", 6000, &[&recovery], &format!("--listen {}:5672", recovery.host));
    let copied = |lines: &str| {
        recovery.await_output(&format!("browse Q --url {}", recovery.url()), &[lines]);
    };
    copied("1");
    recovery.refuses(&format!("get Q --url {}", recovery.url()), "is a DR secondary");
    one.ok("endmqm -s QM");
    other.await_status(&["Status(Running)"]);
    other.put("2\n");
    copied("1 2");
    one.ok("strmqm QM");
    one.await_status(&["Status(Running)", "HA status: Normal", "DR status: Normal"]);

    other.kill();
    one.kill();
    recovery.await_status(&["DR role: Secondary DR status: Remote unavailable"]);
    recovery.refuses("dltdrprimary -m QM", "is the DR secondary");
    recovery.ok("makedrprimary -m QM");
    recovery.put("3\n");

    one.start();
    other.start();
    one.ok("makedrsecondary -m QM");
    recovery.ok("makedrprimary -m QM");
    recovery.await_status(&["DR role: Primary DR status: Normal", "DR out of sync data: 0 B"]);
    recovery.ok("makedrsecondary -m QM");
    other.ok("makedrprimary -m QM");
    one.await_status(&["Status(Running)", "DR role: Primary DR status: Normal"]);
    assert_eq!(one.browse(), "1\n2\n3\n");

    one.refuses("sethagrp -e QM", "use dltdrprimary first");
    one.refuses("dltdrsecondary -m QM", "is the DR primary");
    one.ok("dltdrprimary -m QM");
    recovery.ok("dltdrsecondary -m QM");
    assert!(recovery.ok("dspmq").is_empty() && !other.ok("status QM").contains("DR role"));
}

#[test]
fn one_recovery_site_serves_two_and_may_be_a_pair() {
    let ([mut first, second], mains) = (Node::group(), [Node::new(), Node::new()]);
    for (main, name) in mains.iter().zip(["QM", "FAR"]) {
        main.ok(&format!("crtmqm {SMALL} --listen {}:5672 {name}", main.host));
        main.ok(&format!("strmqm {name}"));
    }
    protect(&mains[0], "QM", 6000, &[&first, &second], "");
    protect(&mains[1], "FAR", 6001, &[&first], "");
    mains[0].mqsc("DEFINE QLOCAL(Q)");
    mains[0].put("far away\n");
    first.await_output("status FAR", &["DR role: Secondary DR status: Normal"]);
    second.await_output(&format!("browse Q --url {}", second.url()), &["far away"]);

    mains[0].ok("endmqm QM");
    second.ok("makedrprimary -m QM");
    first.await_status(&["Status(Running)", "HA status: Normal"]);
    first.put("recovered\n");
    first.kill();
    second.await_status(&["Status(Running)", "DR role: Primary"]);
    assert_eq!(second.browse(), "far away\nrecovered\n");

    mains[0].ok("makedrsecondary -m QM");
    mains[0].await_output(&format!("browse Q --url {}", mains[0].url()), &["recovered"]);
}

#[test]
fn a_lost_node_is_replaced_though_its_pair_has_recovery() {
    let ([mut lost, survivor], [recovery, new]) =
        (Node::pair("manual"), [Node::new(), Node::new()]);
    let listen = format!("--listen {}:5672", recovery.host);
    protect(&lost, "QM", 6000, &[&recovery], &listen);
    lost.put("1\n");
    lost.await_status(&["HA status: Normal"]);
    lost.kill();
    for command in ["makehaprimary QM", "dltdrprimary -m QM", "sethagrp -e QM --force", "dlthagrp"]
    {
        survivor.ok(command);
    }
    survivor.join(&new);
    survivor.ok("sethagrp -i QM");
    recovery.ok("dltdrsecondary -m QM");
    protect(&survivor, "QM", 6000, &[&recovery], &listen);
    survivor.put("2\n");
    for copy in [&new, &recovery] {
        copy.await_output(&format!("browse Q --url {}", copy.url()), &["1 2"]);
    }
}

#[test]
fn deleting_a_stale_secondary_spares_the_half_that_has_taken_over() {
    let ([mut stale, mut serving], main) = (Node::group(), Node::new());
    main.ok(&format!("crtmqm {SMALL} --listen {}:5672 QM", main.host));
    main.ok("strmqm QM");
    protect(&main, "QM", 6000, &[&stale, &serving], "");
    stale.await_status(&["DR role: Secondary"]);
    stale.ok("endmqm QM");
    stale.kill();
    // As makedrprimary and dltdrprimary leave it.
    serving.kill();
    let path = serving.file("qmgrs/QM/config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config["dr"] = Value::Null;
    fs::write(path, config.to_string()).unwrap();
    serving.start();
    stale.start();
    stale.refuses("dltdrsecondary -m QM", "is no DR secondary");
    assert!(serving.file("qmgrs/QM/data/volume").exists());
}
