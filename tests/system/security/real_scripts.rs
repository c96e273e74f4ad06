//! The security lines of other people's scripts, from the folder that HIGHBAR_SHARED names.

use std::fs;

use highbar_tests::shared_folder;

use crate::*;

const SECURITY_WORDS: [&str; 6] = ["AUTH", "CHANNEL(", "CHL(", "SECURITY", "MCAUSER", "SSL"];
/// A line that fails must have one of these, and the failure must name it.
const NOT_OFFERED: [&str; 6] = ["AUTHINFO", "CONNAUTH", "TOPIC", "CLUSRCVR", "CLUSSDR", "CHCKCLNT"];

#[test]
fn each_security_line_takes_effect_or_fails_by_name() {
    let Some(shared) = shared_folder() else { return };
    let (mut effective, mut refused) = (0, 0);
    for path in fs::read_dir(shared.join("mqsc")).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_none_or(|extension| extension != "mqsc") {
            continue;
        }
        let setup = setup(Host::Linux);
        let server = setup.start();
        let mut connection = connect(&anonymous(&server));
        for line in fs::read_to_string(&path).unwrap().lines().filter(|it| !it.starts_with('*')) {
            let upper = line.to_uppercase();
            if !SECURITY_WORDS.iter().any(|word| upper.contains(word)) {
                continue;
            }
            let (before, reply) = (ask(&mut connection, "DUMP"), ask(&mut connection, line));
            let (has_changed, text) = (ask(&mut connection, "DUMP") != before, reply.to_string());
            if reply["outcome"] == "ok" {
                let asks_nothing = upper.starts_with("REFRESH")
                    || upper.starts_with("START")
                    || text.contains("no effect");
                assert!(has_changed || asks_nothing, "{path:?}: {line}");
                effective += 1;
            } else {
                let is_named = |word: &&str| upper.contains(word) && text.contains(word);
                assert!(!has_changed && NOT_OFFERED.iter().any(is_named), "{line}: {text}");
                refused += 1;
            }
        }
    }
    assert!(effective >= 35 && refused >= 10, "{effective} took effect, {refused} were refused");
}

#[test]
fn a_developer_script_admits_just_whom_it_means_to() {
    let Some(shared) = shared_folder() else { return };
    let script = fs::read_to_string(shared.join("mqsc/20-mq-ansible.mqsc")).unwrap();
    let setup = setup(Host::Linux).plain_user("app", PASSWORD).plain_user("admin", PASSWORD);
    let server = setup.start();
    // At the start, its AUTHINFO would stop the queue manager.
    server.client(&["mqsc"], script).assert_refusal("AUTHINFO is not offered");
    let on = |channel: &str, options| Options { channel: Some(channel.into()), ..options };
    let [app, admin] = ["app", "admin"].map(|user| login(&server, user, PASSWORD));
    assert!(refusal(&app).contains("CHLAUTH(*)"));
    assert!(refusal(&on("DEV.ADMIN.SVRCONN", app.clone())).contains("CHLAUTH(*)"));
    assert!(refusal(&on("DEV.APP.SVRCONN", anonymous(&server))).contains("password"));
    run(&mut connect(&on("DEV.ADMIN.SVRCONN", admin)), "DEFINE QLOCAL(DEV.NEW)");
    let mut app = connect(&on("DEV.APP.SVRCONN", app));
    app.sender("DEV.NEW").unwrap();
    assert_denied(app.sender("Q"), "lacks PUT");
}
