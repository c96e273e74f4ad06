//! Whatever a client waits for, a display names it, and the doctor does once it has lasted.

use highbar_client::{Access, Opening};
use highbar_kernel::admin;
use highbar_kernel::ecb::Class;
use highbar_sim::{Mishap, Outage, ReadErrors, SECOND_NS};

use crate::scene::{ENOUGH_MS, Scene, message, store};
use crate::site::K;

fn findings(scene: &Scene) -> Vec<String> {
    scene.column("DISPLAY DOCTOR WHERE(FINDING EQ WAIT)", "TEXT")
}

#[track_caller]
fn assert_named(scene: &Scene, words: &[&str]) {
    let findings = findings(scene);
    assert!(findings.iter().any(|text| words.iter().all(|it| text.contains(it))), "{findings:?}");
}

fn producer(scene: &mut Scene) -> usize {
    scene.attach(&Opening::new("A", Access::Put))
}

/// As many as it has credit for.
fn send(scene: &mut Scene, number: usize, count: u32, length: usize) {
    for id in 0..count {
        let client = &mut scene.clients[number];
        if client.protocol.can_send(client.link.unwrap()) {
            client
                .protocol
                .send(client.link.unwrap(), &message(id, None, None, length), None)
                .unwrap();
        }
        scene.wait(1);
    }
}

fn hang_disk(scene: &Scene) {
    scene.site.rig.simulator.plan_mishap(Mishap::Hang { duration_ns: 20 * SECOND_NS }, 0);
}

#[test]
fn puts_and_commands_behind_a_disk_that_hangs() {
    let mut scene = Scene::new("");
    let putter = producer(&mut scene);
    scene.consumer("A", "", 0);
    scene.site.checkpoint();
    assert!(scene.waits().is_empty());
    hang_disk(&scene);
    send(&mut scene, putter, 8, 200 * K);
    scene.site.run(async |system| {
        for command in ["DEFINE QLOCAL(D)", "DEFINE QLOCAL(E)"] {
            let own = system.clone();
            let work = async move { assert!(admin::execute(&own, command).await.is_ok()) };
            system.ecbs.create(Class::Client, "command", work).unwrap();
        }
    });
    scene.wait(1000);
    assert!(findings(&scene).is_empty());
    scene.wait(5000);
    assert_eq!(scene.waits(), ["CONFIRM LOG", "PUT LOG", "COMMAND LOG", "COMMAND COMMAND"]);
    assert_named(&scene, &["PUT on A by connection", "the recovery log"]);
    assert_named(&scene, &["COMMAND", "another change"]);
    scene.wait(20_000);
    assert!(scene.waits().is_empty());
}

#[test]
fn a_get_of_a_swept_message_that_the_disk_does_not_return() {
    let mut scene = Scene::new("");
    store(&scene.site, (0..2000).map(|id| message(id, None, None, K)).collect(), false);
    scene.site.checkpoint();
    scene.clients.clear();
    scene.site.restart(Outage::PowerCut);
    let errors = ReadErrors { after_reads: 0, duration_ns: 8 * SECOND_NS, percent: 100 };
    scene.site.rig.simulator.plan_read_errors(Some(errors));
    let getter = scene.consumer("A", "", 1);
    scene.wait(6000);
    assert_named(&scene, &["GET on A", "(UNSWEEP)"]);
    scene.wait(5000);
    assert_eq!((scene.held(getter), scene.waits()), (vec![0], vec![]));
}

#[test]
fn a_producer_without_credit_until_a_consumer_makes_room() {
    let mut scene = Scene::new("MAXMEM(1024) FULLPOL(BLOCK)");
    let putter = producer(&mut scene);
    send(&mut scene, putter, 12, 200 * K);
    scene.wait(6000);
    assert_eq!(scene.waits(), ["PUT MAXMEM"]);
    assert_named(&scene, &["PUT on A", "policy BLOCK"]);
    let getter = scene.consumer("A", "", 100);
    scene.accept(getter);
    assert!(scene.waits().is_empty());
}

#[test]
fn a_consumer_that_holds_as_many_as_it_may() {
    let mut scene = Scene::new("");
    scene.put(0..16_385, "");
    let getter = scene.consumer("A", "", 20_000);
    scene.wait(6000);
    assert_named(&scene, &["GET on A", "(UNSETTLED)"]);
    assert_eq!(scene.accept(getter).len(), 16_384);
    assert!(scene.waits().is_empty());
}

#[test]
fn a_standby_is_no_finding_until_its_predecessors_work_holds_it_up() {
    let mut scene = Scene::new("ACTCONS(SINGLE)");
    let [first, _standby] = [1, 1].map(|credit| scene.consumer("A", "", credit));
    scene.put(0..2, "");
    scene.wait(6000);
    assert_eq!((scene.waits(), findings(&scene)), (vec!["GET STANDBY".into()], vec![]));
    let end_work = scene.leave_work_open(first);
    scene.wait(6000);
    assert_named(&scene, &["GET on A", "(PREDECESSOR)"]);
    end_work(&mut scene, false);
    scene.wait(ENOUGH_MS);
    assert!(scene.waits().is_empty());
}

#[test]
fn a_client_that_reads_nothing() {
    let mut scene = Scene::new("");
    let getter = scene.consumer("A", "", 1000);
    let _deaf = scene.clients.remove(getter);
    store(&scene.site, (0..200).map(|id| message(id, None, None, 20 * K)).collect(), false);
    scene.wait(6000);
    assert_named(&scene, &["TRANSFER by connection", "(CLIENT)"]);
}
