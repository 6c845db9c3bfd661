//! The certificates that a CA signs: issuing them, and telling when to replace them.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyUsagePurpose};
use x509_parser::prelude::{GeneralName, X509Certificate};

use super::{
    Authority,
    authority::{OUR_UNIT, params},
    belongs_to, certificates_in, generate_key, key_in, parse, usable_key,
};

/// What a certificate must say. One with no names is for a client only.
#[derive(Clone)]
pub struct LeafSpec {
    pub common_name: String,
    /// DNS names and IP addresses.
    pub names: BTreeSet<String>,
    pub lifetime: Duration,
}

/// What decides whether, and when, kubeboot renews a certificate.
pub struct Validity {
    pub expires: Timestamp,
    pub issued_by_kubeboot: bool,
}

impl Validity {
    /// Of the first certificate in a PEM text.
    pub fn of(certificate: &str) -> Result<Self> {
        let chain = certificates_in(certificate)?;
        let leaf = parse(&chain[0])?;
        Ok(Self {
            expires: Timestamp::from_second(leaf.validity().not_after.timestamp())
                .unwrap_or(Timestamp::MAX),
            issued_by_kubeboot: leaf
                .subject()
                .iter_organizational_unit()
                .any(|unit| unit.as_str() == Ok(OUR_UNIT)),
        })
    }
}

/// Checks that the certificate and the key in `identity` belong together.
pub(super) fn check_pair(identity: &str) -> Result<()> {
    let chain = certificates_in(identity)?;
    let leaf = parse(&chain[0])?;
    let (key, _) = key_in(identity)?;
    ensure!(
        belongs_to(&leaf, &key),
        "its key belongs to another certificate"
    );
    Ok(())
}

impl Authority {
    /// A certificate and its key. The key in `earlier` is kept if it is usable.
    pub fn issue(
        &self,
        spec: &LeafSpec,
        earlier: Option<&str>,
        now: Timestamp,
    ) -> Result<(String, String)> {
        let key = match earlier.and_then(usable_key) {
            Some(kept) => kept,
            None => generate_key()?,
        };
        Ok((self.certify(spec, &key, now)?, key))
    }

    /// A certificate for the key in the PEM text `key`.
    pub fn certify(&self, spec: &LeafSpec, key: &str, now: Timestamp) -> Result<String> {
        let (key, _) = key_in(key)?;
        let mut params = params(&spec.common_name, now, spec.lifetime)?;
        params.subject_alt_names =
            CertificateParams::new(Vec::from_iter(spec.names.clone()))?.subject_alt_names;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if !spec.names.is_empty() {
            params
                .extended_key_usages
                .push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        Ok(params.signed_by(&key, &self.issuer()?)?.pem())
    }

    /// When the certificate in `identity` is due for renewal, or why it needs replacing now.
    pub fn review(
        &self,
        identity: Option<&str>,
        spec: &LeafSpec,
        now: Timestamp,
    ) -> Result<Timestamp, String> {
        let identity = identity.ok_or("it does not exist")?;
        self.verify(identity, now, Some(spec))
            .map_err(|flaw| flaw.to_string())?;
        let expires = Validity::of(identity)
            .map_err(|flaw| flaw.to_string())?
            .expires;
        let due = expires
            .checked_sub(spec.lifetime / 3)
            .unwrap_or(Timestamp::MIN);
        if now < due {
            Ok(due)
        } else {
            Err(format!("it expires at {expires}"))
        }
    }

    /// Whether this CA's own key has signed the first certificate in a PEM text.
    pub fn has_signed(&self, certificate: &str) -> bool {
        let check = || -> Result<()> {
            let chain = certificates_in(certificate)?;
            let ca = parse(&self.certificate)?;
            Ok(parse(&chain[0])?.verify_signature(Some(ca.public_key()))?)
        };
        check().is_ok()
    }

    /// Checks that `identity` works now. With a spec it must also be from the signing CA and have
    /// just those names.
    pub fn verify(&self, identity: &str, now: Timestamp, spec: Option<&LeafSpec>) -> Result<()> {
        check_pair(identity)?;
        let chain = certificates_in(identity)?;
        let leaf = parse(&chain[0])?;
        let top = parse(&chain[chain.len() - 1])?;
        let signers = if spec.is_some() {
            std::slice::from_ref(&self.certificate)
        } else {
            &self.bundle.certificates
        };
        let signed = |der: &Vec<u8>| {
            parse(der).is_ok_and(|ca| top.verify_signature(Some(ca.public_key())).is_ok())
        };
        ensure!(signers.iter().any(signed), "another CA signed it");
        ensure!(
            leaf.validity().not_before.timestamp() <= now.as_second(),
            "it is not valid yet"
        );
        ensure!(
            leaf.validity().not_after.timestamp() > now.as_second(),
            "it has expired"
        );
        ensure!(
            spec.is_none_or(|spec| spec.names == names(&leaf)),
            "its names or addresses are out of date"
        );
        Ok(())
    }
}

fn names(certificate: &X509Certificate) -> BTreeSet<String> {
    let extension = certificate.subject_alternative_name().ok().flatten();
    extension
        .iter()
        .flat_map(|extension| &extension.value.general_names)
        .filter_map(name_text)
        .collect()
}

fn name_text(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            v4.or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from))
                .ok()
                .map(|ip| ip.to_string())
        }
        _ => None,
    }
}
