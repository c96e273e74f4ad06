//! The programs in `examples/` do what its README says.

use std::process::Command;

use highbar_tests::{Host, Process, Setup, java, python};

use crate::node;

fn puts_and_gets_an_order(example: impl Fn() -> Command) {
    let setup = Setup::new(Host::Linux).set("MQM=8M").queue("TEAS");
    let server = setup.start();
    let run = |queue: &str| {
        let mut command = example();
        command.arg(queue).env("HIGHBAR_URL", server.url());
        Process::run(command, "")
    };
    let ended = run("TEAS");
    assert!(ended.assert_success().ends_with("one tea for table 4\n"), "{}", ended.output);
    assert_eq!(server.depth("TEAS"), 0);
    run("MISSPELT").assert_refusal("2085");
}

#[test]
fn the_python_example_works() {
    puts_and_gets_an_order(|| python("examples/python/orders.py"));
}

#[test]
fn the_java_example_works() {
    puts_and_gets_an_order(|| java("examples/java", "Orders"));
}

#[test]
fn the_javascript_example_works() {
    puts_and_gets_an_order(|| node("examples/javascript/orders.js"));
}
