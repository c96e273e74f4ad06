//! A login that is under way while its user is defined again.

use std::pin::pin;
use std::task::{Context, Waker};

use highbar_kernel::security::rules::{Change, User};
use highbar_kernel::system::System;

use crate::site::Site;

/// More than are worked out in one turn.
const ROUNDS: u32 = 4200;

#[test]
fn a_login_is_judged_by_the_password_that_is_set_when_it_ends() {
    for (new_password, should_pass) in [("first", true), ("other", false)] {
        let passes =
            Site::new("MQM=2M LOG=1M").run(async move |System { qmgr, security, .. }| {
                let old = security.hash(b"first", ROUNDS).await;
                let new = security.hash(new_password.as_bytes(), ROUNDS).await;
                let [old, new] = [old, new].map(|hash| {
                    vec![Change::User(
                        "app".into(),
                        Some(User { hash: Some(hash), ..User::default() }),
                    )]
                });
                let turn = qmgr.admin_turn().await;
                security.change(&turn, old).await.unwrap();
                let mut login = pin!(security.log_in("app", b"first", ([127, 0, 0, 1], 1).into()));
                assert!(login.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
                security.change(&turn, new).await.unwrap();
                login.await
            });
        assert_eq!(passes, should_pass, "{new_password}");
    }
}
