//! Passwords, right and wrong.

use std::thread;
use std::time::{Duration, Instant};

use crate::*;

const PENALTY: Duration = Duration::from_secs(1);

#[test]
fn a_wrong_user_and_a_wrong_password_get_the_same_slow_answer() {
    let setup = with_app(Host::Linux).at_start("DEFINE USER('keyless')");
    let server = setup.start();
    app(&server);
    let answers = thread::scope(|scope| {
        let tries = [("app", "guess-1"), ("guess-2", PASSWORD), ("keyless", "guess-3")];
        let tries = tries.map(|(user, password)| login(&server, user, password));
        let timed = |options| (Instant::now(), refusal(&options));
        let threads = tries.map(|options| {
            scope.spawn(move || {
                let (started, answer) = timed(options);
                assert!(started.elapsed() >= PENALTY);
                answer
            })
        });
        threads.map(|thread| thread.join().unwrap())
    });
    assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
    let console = server.stop();
    for who in ["app", "an unknown user", "keyless"] {
        assert!(console.contains(&format!("login failed for {who} from 127.0.0.1:")), "{console}");
    }
    assert!(!console.contains("guess") && !console.contains(PASSWORD), "{console}");
}

#[test]
fn guesses_made_together_are_answered_a_second_apart() {
    let setup = with_app(Host::Linux);
    let server = setup.start();
    let (started, guess) = (Instant::now(), login(&server, "app", "guess"));
    thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| refusal(&guess))));
    assert!(started.elapsed() >= 3 * PENALTY);
    app(&server);
}

#[test]
fn a_changed_password_is_in_force_at_once() {
    let setup = with_app(Host::Linux);
    let server = setup.start();
    app(&server);
    server.mqsc("ALTER USER('app') PASSWORD('it''s né w') ROUNDS(1000)");
    connect(&login(&server, "app", "it's né w"));
    refusal(&login(&server, "app", PASSWORD));
}

/// The hash would take minutes on bare metal, and is never finished.
pub fn clients_are_served_while_a_password_is_hashed(server: &mut Server) {
    let mut admin = administrator(server);
    server.process.type_line("PING QMGR\nDEFINE USER(SLOW) PASSWORD('x') ROUNDS(10000000)");
    server.process.wait_for("AMQ8415I");
    server.load("Q").window(1).send(0..20).assert_exactly(0..20);
    assert_eq!(ask(&mut admin, "DISPLAY USER(SLOW)")["outcome"], "failed", "it was hashed first");
}

#[test]
fn a_slow_hash_does_not_stall_linux() {
    let setup = with_app(Host::Linux);
    clients_are_served_while_a_password_is_hashed(&mut setup.start());
}
