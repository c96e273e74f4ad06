//! What MQSCO and MQCD say about TLS.

use std::path::PathBuf;

use highbar_client::Tls;

use crate::constants::*;
use crate::environment::variable;
use crate::failure::{Result, failed, require};
use crate::field;
use crate::structures::{MQSCO, Versioned};

const DEFAULT_LABEL: &str = "client";

/// A key repository is a stem: `STEM.pem` holds the authorities to trust, and `STEM.LABEL.pem` a
/// certificate with its key.
pub fn files(sco: Option<&MQSCO>, channel_label: Option<String>) -> Result<Tls> {
    let sco = sco.copied().unwrap_or_else(MQSCO::initial);
    check_offered(&sco)?;
    let given = |field: &[u8]| Some(field::text(field)).filter(|text| !text.is_empty());
    let label = given(&sco.CertificateLabel)
        .or(channel_label.filter(|label| !label.is_empty()))
        .or_else(|| variable("MQCERTLABL"));
    let Some(stem) = given(&sco.KeyRepository).or_else(|| variable("MQSSLKEYR")) else {
        require(label.is_none(), MQRC_KEY_REPOSITORY_ERROR, "a label needs a key repository")?;
        return Ok(Tls::default());
    };
    let stem =
        [".kdb", ".p12", ".pem"].iter().find_map(|it| stem.strip_suffix(it)).unwrap_or(&stem);
    let own = PathBuf::from(format!("{stem}.{}.pem", label.as_deref().unwrap_or(DEFAULT_LABEL)));
    Ok(Tls {
        ca_file: Some(format!("{stem}.pem").into()),
        certificate_file: (label.is_some() || own.exists()).then_some(own),
        ..Tls::default()
    })
}

fn check_offered(sco: &MQSCO) -> Result {
    let policies = [MQ_CERT_VAL_POLICY_ANY, MQ_CERT_VAL_POLICY_RFC5280];
    let asks_for_suite_b = sco.EncryptionPolicySuiteB.iter().any(|it| *it > MQ_SUITE_B_NONE);
    [
        (!field::is_blank(&sco.CryptoHardware), MQRC_CRYPTO_HARDWARE_ERROR, "CryptoHardware"),
        (sco.AuthInfoRecCount != 0, MQRC_AUTH_INFO_REC_COUNT_ERROR, "a check for revocation"),
        (sco.KeyResetCount != 0, MQRC_SSL_KEY_RESET_ERROR, "KeyResetCount"),
        (sco.FipsRequired != MQSSL_FIPS_NO, MQRC_SSL_INITIALIZATION_ERROR, "FipsRequired"),
        (asks_for_suite_b, MQRC_SUITE_B_ERROR, "Suite B"),
        (!policies.contains(&sco.CertificateValPolicy), MQRC_CERT_VAL_POLICY_ERROR, "that policy"),
    ]
    .into_iter()
    .find(|(is_asked, ..)| *is_asked)
    .map_or(Ok(()), |(_, reason, what)| Err(failed(reason, format_args!("{what} is not offered"))))
}
