//! Reading CAs, pins and the API server's client certificate.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::{
    config::SuppliedFiles,
    host::Host,
    model::{ClusterKey, HostPath, Mount, VolumeId, yaml},
    x509::{Authority, Bundle, Fingerprint, Signer, Trust},
};

pub const HOST_CA: &str = "/etc/kubernetes/pki/etcd/ca";
pub const API_CLIENT: &str = "/etc/kubernetes/pki/apiserver-etcd-client";
/// Where kops' nodeup puts the API server's client certificate.
pub const KOPS_API_CLIENT: &str = "/srv/kubernetes/kube-apiserver/etcd-client.crt";
pub const KOPS_CLIENTS_CA: &str = "etcd-clients-ca";
pub const KOPS_PEERS_CA: &str = "etcd-peers-ca";
pub const VOLUME_CA: &str = "kubeboot/pki/ca.pem";
pub const VOLUME_NOTE: &str = "kubeboot/pki/provisional.yaml";

/// The texts of `<stem>.crt` and `<stem>.key`.
#[derive(Default)]
pub struct PemPair {
    pub certificate: Option<String>,
    pub key: Option<String>,
}

impl PemPair {
    pub fn paths(stem: &str) -> [HostPath; 2] {
        ["crt", "key"].map(|ending| HostPath::new(&format!("{stem}.{ending}")))
    }

    pub fn read(host: &Host, stem: &str) -> Result<Self> {
        let [certificate, key] = Self::paths(stem);
        Ok(Self {
            certificate: host.read_text(&certificate)?,
            key: host.read_text(&key)?,
        })
    }

    pub fn authority(&self) -> Result<Option<Authority>> {
        match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => Authority::parse(certificate, key).map(Some),
            (None, None) => Ok(None),
            (Some(_), None) => bail!("its key is missing"),
            (None, Some(_)) => bail!("its certificate is missing"),
        }
    }

    pub fn fingerprints(&self) -> Vec<Fingerprint> {
        let bundle = self
            .certificate
            .as_deref()
            .and_then(|text| Bundle::parse(text).ok());
        bundle.map(|bundle| bundle.fingerprints).unwrap_or_default()
    }
}

/// Says that a CA was made while some volumes were away, and yields to one that they turn out to hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Provisional {
    pub format_version: u32,
    pub fingerprint: Fingerprint,
}

pub struct OnVolume {
    pub mount: Mount,
    pub ca: Option<Authority>,
    pub provisional: Option<Provisional>,
    /// The CAs that its etcd members were set up with.
    pub pins: Vec<Fingerprint>,
}

pub struct PkiFiles {
    pub host_ca: PemPair,
    pub api_client: PemPair,
    pub kops_api_client: Option<String>,
    /// Clusters that bring CAs or certificates of their own.
    pub separate: BTreeMap<ClusterKey, Result<Trust, String>>,
    pub volumes: BTreeMap<VolumeId, Result<OnVolume, String>>,
}

/// Reads the CA fingerprints that a volume's members recorded.
pub type PinReader = fn(&Host, &Mount) -> Result<Vec<Fingerprint>>;

pub fn observe(
    host: &Host,
    mounts: Vec<Mount>,
    keys: Vec<ClusterKey>,
    supplied: Option<&[SuppliedFiles; 2]>,
    pins: PinReader,
) -> Result<PkiFiles> {
    let in_words = |error: anyhow::Error| format!("{error:#}");
    let separate = |key: ClusterKey| {
        let trust = supplied.map_or_else(
            || kops_trust(host, &key),
            |files| supplied_trust(host, files).map(Some),
        );
        Some((key, trust.map_err(in_words).transpose()?))
    };
    Ok(PkiFiles {
        host_ca: PemPair::read(host, HOST_CA)?,
        api_client: PemPair::read(host, API_CLIENT)?,
        kops_api_client: host
            .read_text(&HostPath::new(KOPS_API_CLIENT))
            .ok()
            .flatten(),
        separate: keys.into_iter().filter_map(separate).collect(),
        volumes: mounts
            .into_iter()
            .map(|mount| {
                (
                    mount.volume.id.clone(),
                    on_volume(host, mount, pins).map_err(in_words),
                )
            })
            .collect(),
    })
}

fn on_volume(host: &Host, mount: Mount, pins: PinReader) -> Result<OnVolume> {
    let (ca_path, note_path) = (mount.path.join(VOLUME_CA), mount.path.join(VOLUME_NOTE));
    let ca = host
        .read_text(&ca_path)?
        .map(|text| Authority::parse(&text, &text).with_context(|| ca_path.to_string()));
    let provisional = host
        .read_text(&note_path)?
        .map(|text| yaml::parse_versioned(&note_path, &text, 1));
    Ok(OnVolume {
        ca: ca.transpose()?,
        provisional: provisional.transpose()?,
        pins: pins(host, &mount)?,
        mount,
    })
}

/// The stem of the two files of one of kops' CAs.
pub fn kops_ca(key: &ClusterKey, name: &str) -> String {
    format!("/etc/kubernetes/pki/etcd-manager-{key}/{name}")
}

fn kops_trust(host: &Host, key: &ClusterKey) -> Result<Option<Trust>> {
    let read = |name: &str| {
        let stem = kops_ca(key, name);
        PemPair::read(host, &stem)?
            .authority()
            .with_context(|| format!("{stem}.{{crt,key}}"))
    };
    match (read(KOPS_CLIENTS_CA)?, read(KOPS_PEERS_CA)?) {
        (Some(clients), Some(peers)) => Ok(Some(Trust {
            clients: Signer::Authority(clients),
            peers: Signer::Authority(peers),
            replaces: None,
        })),
        (None, None) => Ok(None),
        _ => bail!(
            "/etc/kubernetes/pki/etcd-manager-{key} has only one of etcd-clients-ca and etcd-peers-ca"
        ),
    }
}

fn supplied_trust(host: &Host, [clients, peers]: &[SuppliedFiles; 2]) -> Result<Trust> {
    let read = |path: &HostPath| {
        host.read_text(path)?
            .with_context(|| format!("{path} does not exist"))
    };
    let signer = |SuppliedFiles {
                      ca,
                      certificate,
                      key,
                  }: &SuppliedFiles| {
        Signer::supplied(&read(ca)?, &read(certificate)?, &read(key)?)
            .with_context(|| format!("{ca}, {certificate} and {key}"))
    };
    Ok(Trust {
        clients: signer(clients)?,
        peers: signer(peers)?,
        replaces: None,
    })
}
