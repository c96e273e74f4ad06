//! The ways in which a client gets in.

use std::process::Command;

use highbar_tests::{Certificates, Host, Process, Server, Setup};

pub const USER: &str = "app";
const PASSWORD: &str = "s3cret";

#[derive(Clone, Copy)]
pub enum Access<'a> {
    /// No TLS and no login.
    Open,
    /// TLS and SASL PLAIN.
    Password(&'a Certificates),
    /// TLS and SASL EXTERNAL.
    Certificate(&'a Certificates),
}

impl Access<'_> {
    /// Clients read the same variables as `highbar put` does.
    fn grant(self, server: &Server, client: &mut Command) {
        let address = server.address;
        let url = match self {
            Self::Open => format!("amqp://{address}"),
            Self::Password(_) => format!("amqps://{USER}:{PASSWORD}@{address}"),
            Self::Certificate(_) => format!("amqps://{address}"),
        };
        client.env("HIGHBAR_URL", url).env_remove("HIGHBAR_TLS_CERT").env_remove("HIGHBAR_TLS_KEY");
        if let Self::Password(certificates) | Self::Certificate(certificates) = self {
            client.env("HIGHBAR_TLS_CA", certificates.ca());
        }
        if let Self::Certificate(certificates) = self {
            let own = certificates.client(USER);
            client.env("HIGHBAR_TLS_CERT", own.certificate).env("HIGHBAR_TLS_KEY", own.key);
        }
    }
}

/// Runs a client's cases against an open queue manager, then against one that admits nobody
/// without TLS and a login.
pub fn passes_with_every_access(host: Host, memory: &str, client: impl Fn(Access) -> Command) {
    let run = |setup: &Setup, accesses: &[Access]| {
        let server = setup.start();
        for &access in accesses {
            let mut command = client(access);
            access.grant(&server, &mut command);
            Process::run(command, "").assert_success();
        }
        server.stop();
    };
    let open = || Setup::new(host).set(memory).set("VOLUME=256M");
    run(&open(), &[Access::Open]);
    let guarded = open().tls_only().user(USER, PASSWORD);
    let certificates = guarded.certificates();
    run(&guarded, &[Access::Password(&certificates), Access::Certificate(&certificates)]);
}
