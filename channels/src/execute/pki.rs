//! The CA that `needsPKI` asks for.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};

/// As long as kops makes them. Nothing renews this CA.
const LIFETIME_YEARS: i32 = 10;

/// The `stringData` of a TLS Secret.
pub(super) fn new_ca(addon: &str) -> Result<Value> {
    let today = jiff::Timestamp::now()
        .to_zoned(jiff::tz::TimeZone::UTC)
        .date();
    // From two days ago, for clocks that lag.
    let first = today.yesterday()?.yesterday()?;
    let last = today.checked_add(jiff::Span::new().years(LIFETIME_YEARS))?;
    let midnight = |date: jiff::civil::Date| {
        rcgen::date_time_ymd(
            date.year().into(),
            date.month().unsigned_abs(),
            date.day().unsigned_abs(),
        )
    };

    let mut params = CertificateParams::new([addon.to_owned()])?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, addon);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params.not_before = midnight(first);
    params.not_after = midnight(last);
    let key = KeyPair::generate()?;
    Ok(json!({"tls.crt": params.self_signed(&key)?.pem(), "tls.key": key.serialize_pem()}))
}
