//! Authority follows the queue, however its address is spelt and whoever made it.

use highbar_tests::Host;

use crate::{NOT_AUTHORIZED, app, ask, assert_denied, with_app};

fn grant(profile: &str, authority: &str) -> String {
    format!("SET AUTHREC PROFILE('{profile}') OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD({authority})")
}

#[test]
fn authority_is_checked_on_the_whole_name_that_an_address_stands_for() {
    let stem = "x".repeat(200);
    let (open, shut) = (format!("{stem}-open"), format!("{stem}-shut"));
    let setup = with_app(Host::Linux)
        .queue(&open)
        .queue(&shut)
        .at_start(&grant("**", "PUT,CRT"))
        .at_start(&grant("Q", "INQ"))
        .at_start(&grant(&shut, "INQ"));
    let server = setup.start();
    let mut app = app(&server);
    app.sender(&format!("queue://{open}")).unwrap();
    for address in ["queue://Q", "/queues/%51", "Q::Q", "amqp://host/Q", &shut] {
        assert_denied(app.sender(address), "lacks PUT");
    }
    for command in ["DEFINE QLOCAL('queue://Q')", "DEFINE QMODEL(M) ONDEMAND('**')"] {
        assert_eq!(ask(&mut app, command)["reason"], NOT_AUTHORIZED, "{command}");
    }
}

#[test]
fn a_queue_is_made_on_demand_only_for_one_who_may_create_and_use_it() {
    let setup = with_app(Host::Linux)
        .at_start("DEFINE QMODEL(M) ONDEMAND('**')")
        .at_start(&grant("both.*", "PUT,CRT"))
        .at_start(&grant("put.*", "PUT"))
        .at_start(&grant("create.*", "CRT,DSP"));
    let server = setup.start();
    let mut app = app(&server);
    assert_denied(app.sender("put.a"), "lacks CRT");
    assert_denied(app.sender("create.a"), "lacks PUT");
    assert_eq!(ask(&mut app, "DISPLAY QLOCAL('create.a')")["reason"], 2085);
    app.sender("both.a").unwrap();
    assert_denied(app.receiver("both.a"), "lacks GET");
}
