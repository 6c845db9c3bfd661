//! One plain public key, as a line of text.

use aws_lc_rs::{
    digest::{SHA256, digest},
    signature::{
        ECDSA_P256_SHA256_ASN1, ECDSA_P384_SHA384_ASN1, ECDSA_P521_SHA512_ASN1, ParsedPublicKey,
    },
};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use ssh_key::{Algorithm, EcdsaCurve, PublicKey};

/// An RSA key of 16,384 bits, the longest that sshd takes, has under 3 KiB.
const MAX_LINE_BYTES: usize = 8 << 10;
/// The base64 of every key starts so, since its first field is the short length of its type.
const KEY_START: &str = "AAAA";

/// Why a line is refused. No message quotes the line, which may be a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("is longer than the limit of 8 KiB")]
    TooLong,
    #[error("belongs to a private key")]
    Private,
    #[error("has a control character, such as a lone CR")]
    Control,
    #[error("is a certificate")]
    Certificate,
    #[error("has options, or other text, before its key")]
    Options,
    #[error("is in PEM's or PuTTY's format, which `ssh-keygen -i` converts")]
    OtherFormat,
    #[error("has a key that is cut short, damaged, or not of the type that it names")]
    Damaged,
    #[error("has a second key in its comment: a line break is missing")]
    TwoKeys,
    #[error("has one of kubeboot's own markers")]
    Marker,
    #[error("is not TYPE KEY [COMMENT], with a known type such as ssh-ed25519")]
    NoKey,
}

/// A key that grants a login and does nothing else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    algorithm: Algorithm,
    blob: Vec<u8>,
    comment: String,
}

impl Key {
    pub fn parse(line: &str) -> Result<Self, Flaw> {
        if line.len() > MAX_LINE_BYTES {
            return Err(Flaw::TooLong);
        }
        if line.contains("PRIVATE KEY") || line.starts_with("PuTTY-User-Key-File") {
            return Err(Flaw::Private);
        }
        if line.contains(|c: char| c.is_control() && c != '\t') {
            return Err(Flaw::Control);
        }
        let mut words = line.split_whitespace();
        let first = words.next().unwrap_or_default();
        let algorithm = key_type(first).ok_or_else(|| why_no_type(line, first))?;
        let blob = BASE64_STANDARD.decode(words.next().unwrap_or_default());
        let blob = blob.map_err(|_| Flaw::Damaged)?;
        if !is_key_of(&algorithm, &blob) {
            return Err(Flaw::Damaged);
        }
        let comment: Vec<_> = words.collect();
        if comment
            .iter()
            .any(|word| word.starts_with(KEY_START) && word.len() > 60)
        {
            return Err(Flaw::TwoKeys);
        }
        Ok(Self {
            algorithm,
            blob,
            comment: comment.join(" "),
        })
    }

    /// As sshd reads it. It is built from the checked parts, so nothing else of a line gets through.
    pub fn line(&self) -> String {
        let key = BASE64_STANDARD.encode(&self.blob);
        let line = format!("{} {key} {}", self.algorithm, self.comment);
        line.trim_end().to_owned()
    }

    /// As `ssh-keygen -l` and sshd's log show it.
    pub fn fingerprint(&self) -> String {
        let hash = digest(&SHA256, &self.blob);
        format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(hash))
    }

    /// Its fingerprint, and the start of its comment.
    pub fn label(&self) -> String {
        let label = format!("{} {:.60}", self.fingerprint(), self.comment);
        label.trim_end().to_owned()
    }
}

fn key_type(word: &str) -> Option<Algorithm> {
    match Algorithm::new(word).ok()? {
        algorithm @ (Algorithm::Dsa
        | Algorithm::Ecdsa { .. }
        | Algorithm::Ed25519
        | Algorithm::Rsa { hash: None }
        | Algorithm::SkEcdsaSha2NistP256
        | Algorithm::SkEd25519) => Some(algorithm),
        _ => None,
    }
}

fn why_no_type(line: &str, first_word: &str) -> Flaw {
    if first_word.ends_with("-cert-v01@openssh.com") {
        Flaw::Certificate
    } else if line.starts_with("----") {
        Flaw::OtherFormat
    } else if line.split_whitespace().any(|word| key_type(word).is_some()) {
        Flaw::Options
    } else {
        Flaw::NoKey
    }
}

fn is_key_of(algorithm: &Algorithm, blob: &[u8]) -> bool {
    let Some(fields) = fields(blob) else {
        return false;
    };
    if fields.first() != Some(&algorithm.as_str().as_bytes()) {
        return false;
    }
    match (algorithm, &fields[1..]) {
        (Algorithm::Ecdsa { curve }, [name, point]) => is_point(*curve, name, point),
        (Algorithm::SkEcdsaSha2NistP256, [name, point, _application]) => {
            is_point(EcdsaCurve::NistP256, name, point)
        }
        (Algorithm::Ecdsa { .. } | Algorithm::SkEcdsaSha2NistP256, _) => false,
        _ => PublicKey::from_bytes(blob).is_ok(),
    }
}

/// Every key is a row of fields, each after its length.
fn fields(mut blob: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !blob.is_empty() {
        let (length, rest) = blob.split_first_chunk()?;
        let (field, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        fields.push(field);
        blob = rest;
    }
    Some(fields)
}

/// sshd checks that the point is on its curve, which takes more than `ssh-key` does.
fn is_point(curve: EcdsaCurve, name: &[u8], point: &[u8]) -> bool {
    const UNCOMPRESSED: u8 = 4;
    let algorithm = match curve {
        EcdsaCurve::NistP256 => &ECDSA_P256_SHA256_ASN1,
        EcdsaCurve::NistP384 => &ECDSA_P384_SHA384_ASN1,
        EcdsaCurve::NistP521 => &ECDSA_P521_SHA512_ASN1,
    };
    name == curve.as_str().as_bytes()
        && point.first() == Some(&UNCOMPRESSED)
        && ParsedPublicKey::new(algorithm, point).is_ok()
}
