//! TLS and client certificates, on Linux and on bare metal.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use highbar_client::message;
use highbar_tests::{Certificates, ELLIPTIC, Process, reserved_address};

use crate::*;

fn secured(host: Host) -> Setup {
    with_app(host).at_start(
        "SET AUTHREC PROFILE(Q) OBJTYPE(QUEUE) PRINCIPAL('app') AUTHADD(PUT,GET)
         DEFINE CHANNEL(MUTUAL) CHLTYPE(AMQP) SSLCIPH(ANY_TLS13) SSLPEER('O=Highbar')
         SET CHLAUTH(*) TYPE(SSLPEERMAP) SSLPEER('CN=fleet-*,O=Highbar') MCAUSER('app')",
    )
}

fn certificates_decide_who_a_client_is(setup: &Setup, server: &mut Server) {
    let (authority, mut admin) = (setup.certificates(), administrator(server));
    let with = |own: &Credential| over_tls(setup, server, Some(own));
    let seen = as_seen(&mut admin, &with(&authority.client("app")));
    assert_eq!(seen["USERID"], "app");
    assert_eq!(as_seen(&mut admin, &with(&authority.client("fleet-7")))["USERID"], "app");
    refusal(&with(&authority.client("mqm")));
    refusal(&with(&authority.issue("elsewhere", ELLIPTIC, "/O=Other/CN=fleet-7")));

    let credentials = login(server, "app", PASSWORD).credentials;
    let by_password = Options { credentials: credentials.clone(), ..over_tls(setup, server, None) };
    let mutual = |options| Options { channel: Some("MUTUAL".into()), ..options };
    assert!(refusal(&mutual(login(server, "app", PASSWORD))).contains("needs TLS"));
    assert!(refusal(&mutual(by_password.clone())).contains("SSLCAUTH(REQUIRED)"));
    connect(&mutual(Options { credentials, ..with(&authority.client("stranger")) }));

    // Many records each way, and more than a socket's buffer takes at once.
    let bodies: Vec<Vec<u8>> = [0, 1, 16_384, 700_001]
        .map(|length| (0..length).map(|index: u32| (index % 251) as u8).collect())
        .into();
    let mut connection = connect(&by_password);
    let (sender, receiver) = (connection.sender("Q").unwrap(), connection.receiver("Q").unwrap());
    bodies.iter().for_each(|body| connection.put(sender, &message::persistent(body)).unwrap());
    for (delivery, body) in connection.fetch(receiver, 4).unwrap().iter().zip(&bodies) {
        assert!(message::body(&delivery.message).unwrap() == *body);
        connection.accept(delivery.id);
    }
    connection.close().unwrap();
    assert_eq!(server.depth("Q"), 0);

    let forged = Certificates::in_folder(&setup.folder().join("forger")).client("app");
    let forged = with(&forged);
    for _ in 0..3 {
        refusal(&forged);
        assert!(server.process.wait_for("TLS: invalid peer certificate").contains("SECU0005W"));
    }
}

/// OpenSSL shares no code with us. Returns its account of the handshake.
fn openssl_connects(setup: &Setup, server: &Server, version: &str) -> String {
    let (mut command, own) = (Command::new("openssl"), setup.certificates().client("app"));
    command.args(["s_client", "-brief", "-verify_return_error", version, "-connect"]);
    command.arg(server.address.to_string()).arg("-CAfile").arg(setup.certificates().ca());
    command.arg("-cert").arg(own.certificate).arg("-key").arg(own.key);
    Process::run(command, "").output
}

#[test]
fn certificates_work_on_linux() {
    let setup = secured(Host::Linux).tls();
    certificates_decide_who_a_client_is(&setup, &mut setup.start());
}

/// One IPL for it all, as an IPL takes a while. The key is RSA, which other tests do not use.
#[test]
fn certificates_rules_and_passwords_work_on_bare_metal() {
    let setup = secured(Host::Qemu);
    setup.certificates().issue("server", "rsa:2048", "/CN=localhost");
    let setup = setup.tls();
    let mut server = setup.start();
    assert!(server.process.transcript().iter().any(|line| line.contains("true random number")));
    certificates_decide_who_a_client_is(&setup, &mut server);
    assert!(openssl_connects(&setup, &server, "-tls1_2").contains("Protocol version: TLSv1.2"));
    admission::a_blocked_address_is_kept_out_until_the_console_lets_it_in(&mut server);
    logins::clients_are_served_while_a_password_is_hashed(&mut server);
}

#[test]
fn only_tls_is_served_unless_it_is_optional() {
    let setup = setup(Host::Linux).tls_only();
    let mut server = setup.start();
    let ready = server.process.transcript().last().unwrap();
    assert!(ready.ends_with(&format!("with TLS only: amqps://{}", server.address)), "{ready}");
    refusal(&anonymous(&server));
    server.process.wait_for("it did not use TLS");
    run(&mut connect(&over_tls(&setup, &server, None)), "PING QMGR");
    for (option, version) in [("-tls1_2", "TLSv1.2"), ("-tls1_3", "TLSv1.3")] {
        let account = openssl_connects(&setup, &server, option);
        assert!(account.contains(&format!("Protocol version: {version}")), "{account}");
    }
}

#[test]
fn files_that_cannot_be_used_are_refused_without_being_shown() {
    let setup = setup(Host::Linux);
    let (own, other) = (setup.certificates().server(), setup.certificates().client("other"));
    for (certificate, key, cause) in [
        (&own.certificate, &other.key, "does not belong to the first certificate"),
        (&own.key, &own.key, "certificate file holds no certificate"),
        (&own.certificate, &own.pkcs12, "holds no unencrypted private key"),
        (&own.certificate, &setup.folder().join("none"), "cannot read the --tls-key file"),
    ] {
        let mut command = setup.command();
        command.arg("--tls-cert").arg(certificate).arg("--tls-key").arg(key);
        let ended = Process::run(command, "");
        ended.assert_refusal(cause);
        assert_eq!(ended.output.lines().count(), 1, "{}", ended.output);
    }
}

#[test]
fn a_connection_out_checks_the_servers_certificate_and_shows_our_own() {
    let far = setup(Host::Linux).user("app", PASSWORD).tls_only();
    let (ca, own) = (far.certificates().ca(), far.certificates().client("app"));
    let other_ca = Certificates::in_folder(&far.folder().join("other")).ca();
    let server = far.certificates().server();
    let misnamed = setup(Host::Linux).option("--listen", reserved_address());
    let misnamed = misnamed.option("--tls-cert", server.certificate.display());
    let misnamed = misnamed.option("--tls-key", server.key.display());
    let (far_server, misnamed_server) = (far.start(), misnamed.start());

    let trusting = |ca: &Path| setup(Host::Linux).option("--tls-trust", ca.display());
    let with_certificate = setup(Host::Linux)
        .option("--tls-cert", own.certificate.display())
        .option("--tls-key", own.key.display())
        .option("--tls-client-ca", ca.display())
        .argument("--tls-optional");
    for (near, target, outcome) in [
        (with_certificate, &far_server, "(Highbar) answers"),
        (trusting(&ca), &far_server, "certificate is required"),
        (trusting(&ca), &misnamed_server, "not valid for name"),
        (trusting(&other_ca), &far_server, "invalid peer certificate"),
        (setup(Host::Linux), &far_server, "--tls-trust"),
    ] {
        let (host, port) = (target.address.ip(), target.address.port());
        let script = format!(
            "DEFINE QLOCAL(X) USAGE(XMITQ)\n\
             DEFINE CHANNEL(C) CHLTYPE(SDR) XMITQ(X) CONNAME('{host}({port})') SSLCIPH(ANY)\n\
             PING CHANNEL(C)"
        );
        let shown = near.start().client(&["mqsc"], script).output;
        assert!(shown.contains(outcome), "no {outcome:?} in {shown}");
    }
}

/// Runs the real QEMU on a CPU without PRNO, with `device` in place of the entropy device.
fn on_older_machine(setup: &Setup, device: &str) -> Command {
    let (path, wrapper) = (env::var("PATH").unwrap(), setup.folder().join("qemu-system-s390x"));
    let script = format!(
        "#!/bin/bash\nPATH='{path}'\n\
         exec qemu-system-s390x -cpu qemu,msa5=off \"${{@/virtio-rng-ccw/{device}}}\"\n"
    );
    fs::write(&wrapper, script).unwrap();
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = setup.command();
    command.env("PATH", format!("{}:{path}", setup.folder().display()));
    command
}

#[test]
fn bare_metal_takes_entropy_from_a_device_and_refuses_tls_without_any() {
    let setup = setup(Host::Qemu).tls_only();
    Process::run(on_older_machine(&setup, "virtio-balloon-ccw"), "")
        .assert_refusal("TLS is refused, as there is no source of entropy");
    let server = Server::start(on_older_machine(&setup, "virtio-rng-ccw"));
    assert!(server.process.transcript().iter().any(|line| line.contains("virtio entropy device")));
    run(&mut connect(&over_tls(&setup, &server, None)), "PING QMGR");
}
