//! The keys that a restored cluster needs beside etcd's data. They are stored only encrypted.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::{
    BackupName, BackupStore, Checksum, KEYS,
    cipher::Sealer,
    details::{self, Encrypted},
};
use crate::{
    host::Host,
    model::{ClusterKey, HostPath, Recipient},
    static_pod::ApiServerPod,
};

const FORMAT_VERSION: u32 = 1;
const PKI: &str = "/etc/kubernetes/pki";
/// Each pair's public and private file, below [`PKI`].
const PAIRS: [[&str; 2]; 4] = [
    ["etcd/ca.crt", "etcd/ca.key"],
    ["ca.crt", "ca.key"],
    ["front-proxy-ca.crt", "front-proxy-ca.key"],
    ["sa.pub", "sa.key"],
];
const KOPS_CAS: [&str; 2] = ["etcd-clients-ca", "etcd-peers-ca"];
/// Room for every file at its own limit.
const MAX_BYTES: usize = 32 << 20;

/// The texts of the files, by their paths on the host. It has no `Debug`, for the keys' sake.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterKeys {
    format_version: u32,
    pub files: BTreeMap<HostPath, String>,
    /// Which of them configures the API server's encryption at rest.
    pub encryption_config: Option<HostPath>,
    /// What is on the host and could not be read. It keeps no other file out of a backup.
    #[serde(skip)]
    pub problems: Vec<String>,
}

impl ClusterKeys {
    /// The public and the private file of each pair that a backup of `key` may hold.
    pub fn pairs(key: &ClusterKey) -> Vec<[HostPath; 2]> {
        let pki = HostPath::new(PKI);
        let mut pairs = Vec::from(PAIRS.map(|pair| pair.map(|file| pki.join(file))));
        for name in KOPS_CAS {
            pairs.push(
                ["crt", "key"].map(|end| pki.join(format!("etcd-manager-{key}/{name}.{end}"))),
            );
        }
        pairs
    }

    /// Those that this host has. It blocks.
    pub fn read(host: &Host, key: &ClusterKey) -> Self {
        let mut keys = Self {
            format_version: FORMAT_VERSION,
            ..Self::default()
        };
        for path in Self::pairs(key).concat() {
            match host.read_text(&path) {
                Ok(text) => keys.files.extend(text.map(|text| (path, text))),
                Err(error) => keys.problems.push(format!("{error:#}")),
            }
        }
        if let Err(error) = keys.add_encryption_config(host) {
            keys.problems.push(format!("{error:#}"));
        }
        keys
    }

    fn add_encryption_config(&mut self, host: &Host) -> Result<()> {
        let Some(pod) = ApiServerPod::read(host)? else {
            return Ok(());
        };
        let Some(path) = pod.encryption_config()? else {
            return Ok(());
        };
        let text = host.read_text(&path)?;
        let text = text.with_context(|| format!("the API server's {path} does not exist"))?;
        self.files.insert(path.clone(), text);
        self.encryption_config = Some(path);
        Ok(())
    }

    pub fn encryption_config_text(&self) -> Option<&String> {
        self.files.get(self.encryption_config.as_ref()?)
    }

    /// What a backup's record says of its encryption. It gives no key away.
    pub fn describe(&self, recipients: &[Recipient]) -> Encrypted {
        let recipients = Vec::from_iter(recipients.iter().map(Recipient::to_string));
        let all = serde_json::json!([recipients, self.files]);
        Encrypted {
            fingerprint: Checksum::of(all.to_string().as_bytes()),
            key_files: self.files.keys().cloned().collect(),
            recipients,
        }
    }

    pub(super) fn seal(&self, recipients: &[Recipient]) -> Result<Vec<u8>> {
        ensure!(!recipients.is_empty(), "keys are never stored in the clear");
        let mut sealer = Sealer::new(recipients, Vec::new())?;
        sealer.write_all(&serde_json::to_vec_pretty(self)?)?;
        Ok(sealer.finish()?)
    }
}

impl BackupStore {
    /// The keys in an encrypted backup.
    pub async fn cluster_keys(&self, backup: BackupName) -> Result<ClusterKeys> {
        let path = format!("{backup}/{KEYS}");
        let url = format!("{self}/{path}");
        let read = async {
            let sealed = self.download(&path, MAX_BYTES).await?;
            let mut text = String::new();
            self.identities()
                .decrypt(&sealed[..])?
                .read_to_string(&mut text)
                .context("it is damaged")?;
            anyhow::Ok(text)
        };
        let text = read.await.with_context(|| url.clone())?;
        if let Some(refusal) = details::refusal_if_later(&url, &text, FORMAT_VERSION) {
            return Err(refusal);
        }
        // The parser's own message could quote a key.
        serde_json::from_str(&text).map_err(|_| anyhow!("{url} is damaged"))
    }
}
