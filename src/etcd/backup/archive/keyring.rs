//! To whom a master encrypts backups, and with what it opens them.
//!
//! Every backup is also encrypted to the masters' own identity, so that they can verify and restore
//! it unattended. That is derived from the key of etcd's CA: all masters share the key, it is in no
//! backup in the clear, and whoever has it can read all of etcd anyway.

use std::{collections::BTreeMap, path::PathBuf};

use age::x25519::Identity;
use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::hmac;
use bech32::{Bech32, Hrp};
use tokio::sync::watch;

use super::cipher::Identities;
use crate::{
    host::read_as_given,
    model::{ClusterKey, Recipient},
    x509::{Signer, Trust},
};

/// Part of the stored format: another text gives another identity.
const DERIVATION_LABEL: &[u8] = b"kubeboot backup identity v1";
const MAX_IDENTITIES: usize = 100;

/// The default encrypts nothing, and opens nothing.
#[derive(Clone, Default)]
pub struct Keyring {
    /// The operator's.
    pub recipients: Vec<Recipient>,
    /// The CAs of this master's clusters. `None` on any other machine.
    pub trusts: Option<watch::Receiver<BTreeMap<ClusterKey, Trust>>>,
    /// From `--identity`. They replace the master's own, so that a drill proves that they work.
    pub given: Vec<Identity>,
}

impl Keyring {
    /// Empty if backups are stored in the clear.
    pub fn recipients(&self, key: &ClusterKey) -> Result<Vec<Recipient>> {
        let mut recipients = self.recipients.clone();
        if !recipients.is_empty() {
            let own = self.own_identity(key).context("cannot encrypt")?;
            recipients.push(Recipient(own.to_public()));
        }
        Ok(recipients)
    }

    pub fn identities(&self, key: &ClusterKey) -> Identities {
        let are_given = !self.given.is_empty();
        let keys = if are_given {
            self.given.clone()
        } else {
            self.own_identities(key)
        };
        Identities { keys, are_given }
    }

    fn trust(&self, key: &ClusterKey) -> Option<Trust> {
        self.trusts.as_ref()?.borrow().get(key).cloned()
    }

    /// Backups outlive a rotation of the CA, so the identities of its other CAs count too.
    fn own_identities(&self, key: &ClusterKey) -> Vec<Identity> {
        let Some(trust) = self.trust(key) else {
            return Vec::new();
        };
        let mut signers = vec![trust.clients];
        signers.extend(trust.relatives.into_iter().map(Signer::Authority));
        let identity = |signer: &Signer| derive(&signer.secret().ok()?).ok();
        signers.iter().filter_map(identity).collect()
    }

    fn own_identity(&self, key: &ClusterKey) -> Result<Identity> {
        let trust = self.trust(key);
        let trust = trust.with_context(|| format!("this node has no CA for etcd cluster {key}"))?;
        derive(&trust.clients.secret()?)
    }
}

fn derive(secret: &[u8]) -> Result<Identity> {
    let scalar = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), DERIVATION_LABEL);
    // age makes an identity only from its text.
    let text = bech32::encode_upper::<Bech32>(Hrp::parse("AGE-SECRET-KEY-")?, scalar.as_ref())?;
    text.parse().map_err(|problem| anyhow!("{problem}"))
}

/// Reads files as `age-keygen` writes them.
pub fn read_identities(paths: &[PathBuf]) -> Result<Vec<Identity>> {
    let mut identities = Vec::new();
    for path in paths {
        let text = read_as_given(path)?;
        identities.extend(parse_identities(&text).with_context(|| path.display().to_string())?);
        ensure!(
            identities.len() <= MAX_IDENTITIES,
            "there are more than the limit of {MAX_IDENTITIES} identities"
        );
    }
    Ok(identities)
}

/// No message quotes a line, since that may be most of a key.
pub(super) fn parse_identities(text: &str) -> Result<Vec<Identity>> {
    let mut identities = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        match line.parse() {
            Ok(identity) => identities.push(identity),
            Err(_) if line.starts_with("age1") => {
                bail!("line {number} is a public key; the private one starts with AGE-SECRET-KEY-1")
            }
            Err(_) => bail!(
                "line {number} is not a whole key that starts with AGE-SECRET-KEY-1; if the file has \
                 a passphrase, pass --identity <(age --decrypt FILE)"
            ),
        }
    }
    ensure!(!identities.is_empty(), "it holds no key");
    Ok(identities)
}

#[cfg(test)]
mod tests {
    use age::secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn an_identity_file_reads_however_it_was_saved_and_a_mistake_is_not_quoted() {
        let identity = derive(b"any").unwrap();
        let key = identity.to_string().expose_secret().to_owned();
        let public = identity.to_public().to_string();
        for text in [
            format!("# public key: {public}\n{key}\n"),
            format!("# a\r\n\r\n  {key} \r\n"),
            key.clone(),
        ] {
            assert_eq!(
                parse_identities(&text).unwrap()[0].to_public().to_string(),
                public
            );
        }
        for (text, cause) in [
            (&key[..70], "line 1 is not a whole key"),
            (&public, "a public key"),
            ("# a\n", "no key"),
        ] {
            let refusal = parse_identities(text).err().unwrap().to_string();
            assert!(
                refusal.contains(cause) && !refusal.contains(&key[16..30]),
                "{refusal}"
            );
        }
    }

    /// A change would lock the masters out of their earlier backups.
    #[test]
    fn the_masters_identity_is_derived_as_it_always_was() {
        assert_eq!(
            derive(b"secret").unwrap().to_public().to_string(),
            "age1txjvgc50f3wa8xu4g5rm2esd33suguh5cy6csuuf2mjfaqjex9aqljqqps"
        );
    }
}
