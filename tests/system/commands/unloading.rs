//! `highbar unload` and `reload`.

use std::fs;

use highbar_tests::{Server, Setup};

use crate::{get, put, setup};

fn with_file(lines: &str) -> (Setup, Server, String) {
    let setup = setup().queue("A").queue("B");
    let server = setup.start();
    put(&server, "A", lines);
    let file = setup.folder().join("A.unloaded").to_str().unwrap().to_owned();
    server.client(&["unload", "A", &file], "").assert_success();
    (setup, server, file)
}

#[test]
fn a_swept_queue_comes_back_from_a_file_in_order() {
    let setup = setup().queue("A").queue("B");
    let (server, file) = (setup.start(), setup.folder().join("file"));
    let file = file.to_str().unwrap();
    server.load("A").size(7168).send(0..3000).assert_exactly(0..3000);
    let unloaded = server.client(&["unload", "A", file, "--remove"], "");
    assert!(unloaded.assert_success().contains("3000 messages unloaded"));
    assert_eq!(server.depth("A"), 0);

    server.client(&["reload", "B", file], "").assert_success();
    server.kill();
    setup.start().load("B").size(7168).drain().assert_exactly(0..3000);
}

#[test]
fn an_unload_leaves_the_queue_and_never_overwrites_a_file() {
    let (_setup, server, file) = with_file("1\n2\n3\n");
    server.client(&["unload", "A", &file, "--remove"], "").assert_refusal("File exists");
    assert_eq!(server.depth("A"), 3);
    server.client(&["reload", "B", &file, "--skip", "1"], "").assert_success();
    assert_eq!(get(&server, "B"), "2\n3\n");
}

#[test]
fn a_bad_file_puts_nothing_unless_its_good_part_is_asked_for() {
    let (_setup, server, file) = with_file("one\ntwo\nthree\n");
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.windows(3).position(|bytes| bytes == b"two").unwrap()] ^= 1;
    for (bytes, cause, good_part) in [
        (&whole[..whole.len() - 13], "cut short after 2 messages", "one\ntwo\n"),
        (&flipped[..], "message 2 is damaged", "one\n"),
    ] {
        fs::write(&file, bytes).unwrap();
        server.client(&["reload", "B", &file], "").assert_refusal(cause);
        assert_eq!(server.depth("B"), 0);
        server.client(&["reload", "B", &file, "--partial"], "").assert_success();
        assert_eq!(get(&server, "B"), good_part);
    }
    fs::write(&file, "one\n").unwrap();
    server.client(&["reload", "B", &file], "").assert_refusal("highbar unload did not write it");
}

#[test]
fn an_unload_says_when_a_consumer_has_kept_messages_from_it() {
    let (_setup, server, file) = with_file("1\n2\n");
    let mut consumer = highbar_client::Connection::open(&server.url().parse().unwrap()).unwrap();
    let receiver = consumer.receiver("A").unwrap();
    assert_eq!(consumer.fetch(receiver, 1).unwrap().len(), 1);
    let ended = server.client(&["unload", "A", &format!("{file}.2")], "");
    assert!(!ended.status.success() && ended.output.contains("may lack messages"), "{ended:#?}");
}
