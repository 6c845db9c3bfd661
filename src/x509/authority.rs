//! A CA: reading one, and making one.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::{Bundle, Fingerprint, belongs_to, key_in, new_key, parse};

const CA_LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
/// The start of 2026. A clock that says less is wrong, as on a machine that has not reached a time
/// server yet.
const EARLIEST_TRUE_TIME: Timestamp = Timestamp::constant(1_767_225_600, 0);
/// Certificates start early, in case a peer's clock is behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// A CA with its key, and whatever other CAs its bundle holds. It has no `Debug`, for the key's
/// sake.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Authority {
    pub bundle: Bundle,
    pub fingerprint: Fingerprint,
    pub starts: Timestamp,
    pub expires: Timestamp,
    /// Its key can sign a new certificate for it.
    pub is_self_signed: bool,
    pub key_pem: String,
    /// The certificate in the bundle that the key belongs to.
    pub(super) certificate: Vec<u8>,
}

impl Authority {
    /// Takes two PEM texts, which may be the same one. Of several certificates for the key, the one
    /// that lasts longest signs.
    pub fn parse(certificates: &str, key: &str) -> Result<Self> {
        let bundle = Bundle::parse(certificates)?;
        let (key, key_pem) = key_in(key)?;
        let parsed = bundle
            .certificates
            .iter()
            .filter_map(|der| Some((der, parse(der).ok()?)));
        let own = parsed
            .filter(|(_, found)| belongs_to(found, &key))
            .max_by_key(|(_, found)| found.validity().not_after);
        let (der, found) = own.context("the key belongs to none of the certificates")?;
        ensure!(
            found.is_ca() || found.version().0 == 0,
            "the certificate is not a CA's"
        );
        let fingerprint = Fingerprint::of(&found);
        let certificate = der.clone();
        let expires = Timestamp::from_second(found.validity().not_after.timestamp())
            .unwrap_or(Timestamp::MAX);
        let starts = Timestamp::from_second(found.validity().not_before.timestamp())
            .unwrap_or(Timestamp::MIN);
        let is_self_signed = found.subject() == found.issuer();
        Ok(Self {
            bundle,
            fingerprint,
            starts,
            expires,
            is_self_signed,
            key_pem,
            certificate,
        })
    }

    /// A new self-signed CA, which lasts ten years even if the clock is far behind.
    pub fn generate(now: Timestamp) -> Result<Self> {
        let clock_lag =
            Duration::try_from(EARLIEST_TRUE_TIME.duration_since(now)).unwrap_or_default();
        let mut params = params("etcd-ca", now, CA_LIFETIME + clock_lag)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![
            KeyUsagePurpose::KeyCertSign,
            KeyUsagePurpose::CrlSign,
            KeyUsagePurpose::DigitalSignature,
        ];
        let key = new_key()?;
        Self::parse(&params.self_signed(&key)?.pem(), &key.serialize_pem())
    }

    /// The certificates and the key in one text, which is written all at once or not at all.
    pub fn combined_pem(&self) -> String {
        self.bundle.pem() + &self.key_pem
    }

    pub(super) fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        Ok(Issuer::from_ca_cert_der(
            &self.certificate.as_slice().into(),
            key_in(&self.key_pem)?.0,
        )?)
    }
}

impl From<Authority> for String {
    fn from(authority: Authority) -> Self {
        authority.combined_pem()
    }
}

impl TryFrom<String> for Authority {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text, &text)
    }
}

/// Marks the certificates that kubeboot issued, and so renews.
pub(super) const OUR_UNIT: &str = "kubeboot";

/// What CAs and leaves have in common.
pub(super) fn params(
    common_name: &str,
    now: Timestamp,
    lifetime: Duration,
) -> Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::OrganizationalUnitName, OUR_UNIT);
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    let now = OffsetDateTime::from_unix_timestamp(now.as_second())?;
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now + lifetime;
    // rcgen would derive it from the key, which a renewal may keep.
    params.serial_number = Some(fastrand::u64(1..).into());
    Ok(params)
}
