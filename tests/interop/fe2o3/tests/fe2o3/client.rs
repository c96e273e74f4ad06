//! A session with the queue manager at HIGHBAR_URL, and the steps that tests share.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{env, fs, process};

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::{AmqpValue, DistributionMode, Header, Message, Source, Target};
use fe2o3_amqp::{Connection, Delivery, Receiver, Sender, Session};
use tokio_native_tls::native_tls::{Certificate, Identity, TlsConnector};

/// Only there to turn a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);
const END: &str = "end";

pub struct Client {
    pub session: SessionHandle<()>,
    pub connection: ConnectionHandle<()>,
}

pub fn unique_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("FE2O3.{}.{}", process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

pub fn durable(text: &str) -> Message<AmqpValue<String>> {
    Message::builder().header(Header::builder().durable(true).build()).value(text.into()).build()
}

pub async fn next(receiver: &mut Receiver) -> Delivery<String> {
    tokio::time::timeout(PATIENCE, receiver.recv()).await.expect("a message").unwrap()
}

fn file_named_by(variable: &str) -> Option<Vec<u8>> {
    env::var_os(variable).map(|path| fs::read(path).unwrap())
}

impl Client {
    pub async fn connect() -> Self {
        let mut tls = TlsConnector::builder();
        let mut sasl = SaslProfile::Anonymous;
        if let Some(authority) = file_named_by("HIGHBAR_TLS_CA") {
            tls.add_root_certificate(Certificate::from_pem(&authority).unwrap());
        }
        let own = file_named_by("HIGHBAR_TLS_CERT").zip(file_named_by("HIGHBAR_TLS_KEY"));
        if let Some((certificate, key)) = own {
            tls.identity(Identity::from_pkcs8(&certificate, &key).unwrap());
            sasl = SaslProfile::External;
        }
        // A login in the URL replaces the profile.
        let mut connection = Connection::builder()
            .container_id(unique_name())
            .sasl_profile(sasl)
            .native_tls_connector(tls.build().unwrap().into())
            .alt_tls_establishment(true)
            .open(env::var("HIGHBAR_URL").unwrap().as_str())
            .await
            .unwrap();
        Self { session: Session::begin(&mut connection).await.unwrap(), connection }
    }

    pub async fn sender(&mut self, target: impl Into<Target>) -> Sender {
        let builder = Sender::builder().name(unique_name()).target(target.into());
        builder.attach(&mut self.session).await.unwrap()
    }

    /// It has no credit yet.
    pub async fn receiver(&mut self, source: impl Into<Source>) -> Receiver {
        let builder = Receiver::builder().name(unique_name()).source(source);
        builder.credit_mode(CreditMode::Manual).attach(&mut self.session).await.unwrap()
    }

    /// A new queue that holds `texts`.
    pub async fn queue(&mut self, attributes: &str, texts: &[&str]) -> String {
        let name = unique_name();
        let mut replies = self.receiver("$admin").await;
        replies.set_credit(1).await.unwrap();
        self.put("$admin", &[&format!("DEFINE QLOCAL({name}) {attributes}")]).await;
        let reply = next(&mut replies).await.into_body();
        assert!(reply.contains(r#""outcome":"ok""#), "{reply}");
        replies.close().await.unwrap();
        self.put(&name, texts).await;
        name
    }

    pub async fn put(&mut self, address: &str, texts: &[&str]) {
        let mut sender = self.sender(address).await;
        for text in texts {
            assert!(sender.send(durable(text)).await.unwrap().is_accepted());
        }
        sender.close().await.unwrap();
    }

    /// Each message as `text:delivery-count`. The client does not tell when a drain has ended, so
    /// this leaves a marker at the end of the queue.
    pub async fn browse(&mut self, queue: &str) -> Vec<String> {
        self.put(queue, &[END]).await;
        let source = Source::builder().address(queue).distribution_mode(DistributionMode::Copy);
        let mut browser = self.receiver(source.build()).await;
        browser.set_credit(100).await.unwrap();
        let mut seen = Vec::new();
        loop {
            let message = next(&mut browser).await.into_message();
            if message.body == END {
                browser.close().await.unwrap();
                return seen;
            }
            seen.push(format!("{}:{}", message.body, message.header.unwrap().delivery_count));
        }
    }

    pub async fn close(mut self) {
        self.session.end().await.unwrap();
        self.connection.close().await.unwrap();
    }
}
