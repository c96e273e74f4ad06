//! Runs `client/interoperation_test.py`.

use highbar_tests::{Process, python};

use crate::setup;

#[test]
fn faults_that_stock_clients_met_with_other_brokers_do_not_happen() {
    let queues = ["SWEPT.0", "SWEPT.1", "SWEPT.1000"];
    let setup = queues.iter().fold(setup(), |setup, queue| setup.queue(queue));
    let server = setup.start();
    for queue in queues {
        server.load(queue).size(2048).send(0..1000).assert_exactly(0..1000);
    }
    server.stop();
    let server = setup.start();
    let mut script = python("tests/interop/python/interoperation_test.py");
    script.env("HIGHBAR_URL", server.url());
    Process::run(script, "").assert_success();
}
