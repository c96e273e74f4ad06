//! The folders that nodes of release 0.1.0 left.

use std::fs;

use highbar_tests::unpack_released;

use super::Node;

/// With their own addresses in place of those that they were made with.
fn released_group() -> [Node; 2] {
    let nodes = [Node::unstarted(), Node::unstarted()];
    for (node, part) in nodes.iter().zip(["node-1", "node-2"]) {
        unpack_released(part, node.folder.path());
        let files = ["group.json", "qmgrs/QM/config.json", "qmgrs/PLAIN/config.json"];
        for path in files.map(|name| node.file(name)).iter().filter(|path| path.exists()) {
            let text = fs::read_to_string(path).unwrap();
            let text = text.replace("127.14.0.1", &nodes[0].host);
            fs::write(path, text.replace("127.14.0.2", &nodes[1].host)).unwrap();
        }
    }
    nodes
}

#[test]
fn a_released_group_runs_its_queue_managers_with_their_messages() {
    let [mut one, mut other] = released_group();
    one.start();
    one.await_output("status PLAIN", &["Status(Running)"]);
    let plain = format!("get Q --url amqp://admin:admin-s3cret@{}:5680", one.host);
    assert_eq!(one.ok(&plain), "3\n4\n");

    // Its pair was made with no mode.
    one.await_status(&["Status(Needs sethagrp --ha-mode or --ha-witness)"]);
    one.refuses("strmqm QM", "give one of these to sethagrp");
    one.refuses("sethagrp --ha-mode manual", "nothing was changed");
    other.start();
    one.ok("sethagrp --ha-mode pair");
    one.await_status(&["Status(Running)", "HA role: Primary HA status: Normal"]);
    one.put("3\n");
    one.kill();
    other.await_status(&["Status(Running)"]);
    assert_eq!(other.browse(), "0\n1\n2\n3\n");
}
