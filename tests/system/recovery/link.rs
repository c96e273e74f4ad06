//! The handshake of a replication link, over real sockets.

use std::future::poll_fn;

use highbar_kernel::ecb::{Ecbs, Socket, join};
use highbar_kernel::replica::link::{Key, Link, LinkError, MESSAGE_BYTES_MAX};
use highbar_tests::SECRET;

use crate::on_dispatcher;

/// The dialling end and the accepted end of one connection.
async fn connection<T>(
    ecbs: &Ecbs,
    dial: impl AsyncFnOnce(&highbar_hal::Endpoint) -> T,
    key: &Key,
) -> (T, Result<Link, LinkError>) {
    let (listener, address) = ecbs.platform().listen("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = ecbs.socket(listener);
    let accept = async {
        let (socket, _) = poll_fn(|context| listener.poll_accept(context.waker())).await.unwrap();
        Link::accept(ecbs, socket, key).await
    };
    join(dial(&address.into()), accept).await
}

fn key(purpose: &str) -> Key {
    Key::derive(SECRET.as_bytes(), purpose)
}

#[test]
fn ends_with_one_secret_pass_messages_both_ways() {
    on_dispatcher(async |ecbs| {
        let dial = async |to: &_| Link::dial(&ecbs, to, &key("ha")).await.unwrap();
        let (near, far) = connection(&ecbs, dial, &key("ha")).await;
        let far = far.unwrap();
        for (from, to) in [(&near, &far), (&far, &near)] {
            let message = |number: u8| vec![number; MESSAGE_BYTES_MAX >> (number % 20)];
            (0..100).for_each(|number| from.queue(&[&message(number)]));
            let receive = async {
                for number in 0..100 {
                    assert!(poll_fn(|it| to.poll_receive(it.waker())).await == Ok(message(number)));
                }
            };
            assert_eq!(join(poll_fn(|it| from.poll_flush(it.waker())), receive).await.0, Ok(()));
            assert_eq!(from.unsent_bytes(), 0);
        }
    });
}

#[test]
fn both_ends_learn_why_they_cannot_be_linked() {
    on_dispatcher(async |ecbs| {
        let own = key("ha");
        for (other, error) in
            [(key("dr"), LinkError::WrongSecret), (own.clone(), LinkError::Itself)]
        {
            let dial = async |to: &_| Link::dial(&ecbs, to, &other).await;
            let (near, far) = connection(&ecbs, dial, &own).await;
            assert_eq!([near.err(), far.err()], [Some(error.clone()), Some(error)]);
        }
        for (greeting, error) in
            [(b"AMQP\0\x01\0\0", LinkError::NotALink), (b"HBLINK\0\x09", LinkError::Version(9))]
        {
            let dial = async |to: &_| -> Socket {
                let socket = ecbs.connect(to).unwrap();
                socket.send_all(greeting).await.unwrap();
                socket
            };
            assert_eq!(connection(&ecbs, dial, &own).await.1.err(), Some(error));
        }
    });
}
