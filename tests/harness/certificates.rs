//! Certificates for one test, made by the `openssl` program.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Process;

/// Of every PKCS#12 file.
pub const STORE_PASSWORD: &str = "changeit";
/// The quickest to make and to use.
pub const ELLIPTIC: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
/// An emulator's clock lags, and would find a certificate that starts now not yet valid.
const VALID_FROM: &str = "20200101000000Z";
/// For `openssl ca`, the only command of OpenSSL 3.0 that can set a start date.
const SIGNING: &str = "\
[ca]
default_ca = own
[own]
database = issued
new_certs_dir = .
rand_serial = yes
unique_subject = no
default_md = sha256
copy_extensions = copy
policy = names
[names]
organizationName = optional
commonName = supplied
";

/// A certificate authority in a folder. Each file is made when it is first asked for.
pub struct Certificates(PathBuf);

pub struct Credential {
    pub certificate: PathBuf,
    /// PKCS#8, in PEM.
    pub key: PathBuf,
    /// Both, for Java.
    pub pkcs12: PathBuf,
}

impl Certificates {
    pub fn in_folder(folder: &Path) -> Self {
        fs::create_dir_all(folder).unwrap();
        let own = Self(folder.into());
        if !own.ca().exists() {
            fs::write(folder.join("signing.cnf"), SIGNING).unwrap();
            fs::write(folder.join("issued"), "").unwrap();
            let request = request(ELLIPTIC, "/CN=Test-CA");
            own.make(
                "ca.pem",
                "openssl",
                &format!("{request} -x509 -days 2 -keyout ca.key -out ca.pem"),
            );
        }
        own
    }

    pub fn ca(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    /// The authority's certificate, for Java.
    pub fn trust_store(&self) -> PathBuf {
        let import = "-importcert -noprompt -file ca.pem -storetype PKCS12 -keystore ca.p12";
        self.make("ca.p12", "keytool", &format!("{import} -storepass {STORE_PASSWORD}"))
    }

    /// For localhost and 127.0.0.1.
    pub fn server(&self) -> Credential {
        self.issue("server", ELLIPTIC, "/CN=localhost")
    }

    pub fn client(&self, user: &str) -> Credential {
        self.issue(&format!("client-{user}"), ELLIPTIC, &format!("/O=Highbar/CN={user}"))
    }

    /// `algorithm` is for `-newkey`. `subject` has no blanks.
    pub fn issue(&self, file: &str, algorithm: &str, subject: &str) -> Credential {
        let ask = format!(
            "{} -addext basicConstraints=CA:FALSE \
             -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -keyout {file}.key -out {file}.csr",
            request(algorithm, subject)
        );
        self.make(&format!("{file}.csr"), "openssl", &ask);
        let sign = format!(
            "ca -batch -notext -config signing.cnf -cert ca.pem -keyfile ca.key \
             -startdate {VALID_FROM} -days 2 -in {file}.csr -out {file}.pem"
        );
        let export = format!(
            "pkcs12 -export -in {file}.pem -inkey {file}.key -passout pass:{STORE_PASSWORD} \
             -out {file}.p12"
        );
        Credential {
            certificate: self.make(&format!("{file}.pem"), "openssl", &sign),
            key: self.0.join(format!("{file}.key")),
            pkcs12: self.make(&format!("{file}.p12"), "openssl", &export),
        }
    }

    fn make(&self, file: &str, program: &str, arguments: &str) -> PathBuf {
        let path = self.0.join(file);
        if !path.exists() {
            let mut command = Command::new(program);
            command.current_dir(&self.0).args(arguments.split_whitespace());
            Process::run(command, "").assert_success();
        }
        path
    }
}

fn request(algorithm: &str, subject: &str) -> String {
    format!("req -nodes -newkey {algorithm} -subj {subject}")
}
