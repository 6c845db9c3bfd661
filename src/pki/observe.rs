//! Reading CAs, pins and the API server's client certificate.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::rotation::Rotation;
use crate::{
    config::SuppliedFiles,
    etcd,
    etcd::AdoptionNote,
    host::Host,
    model::{ClusterKey, HostPath, Mount, VolumeId, yaml},
    x509::{Authority, Bundle, Fingerprint, Signer, Trust},
};

/// The shared CA on the host. This and the next are the stems of a `.crt` and a `.key` file.
pub const HOST_CA: &str = "/etc/kubernetes/pki/etcd/ca";
pub const API_CLIENT: &str = "/etc/kubernetes/pki/apiserver-etcd-client";
/// Where kops' nodeup puts the API server's client certificate.
pub const KOPS_API_CLIENT: &str = "/srv/kubernetes/kube-apiserver/etcd-client.crt";
pub const KOPS_CLIENTS_CA: &str = "etcd-clients-ca";
pub const KOPS_PEERS_CA: &str = "etcd-peers-ca";
/// The shared CA with its key, below a volume's mount point.
pub const VOLUME_CA: &str = "kubeboot/pki/ca.pem";
/// Holds a [`Provisional`].
pub const VOLUME_NOTE: &str = "kubeboot/pki/provisional.yaml";
const NOTE_FORMAT_VERSION: u32 = 1;

/// The texts of `<stem>.crt` and `<stem>.key`.
#[derive(Default)]
pub struct PemPair {
    pub certificate: Option<String>,
    pub key: Option<String>,
}

impl PemPair {
    pub fn certificate_path(stem: &str) -> HostPath {
        HostPath::new(&format!("{stem}.crt"))
    }

    pub fn key_path(stem: &str) -> HostPath {
        HostPath::new(&format!("{stem}.key"))
    }

    pub fn read(host: &Host, stem: &str) -> Result<Self> {
        Ok(Self {
            certificate: host.read_text(&Self::certificate_path(stem))?,
            key: host.read_text(&Self::key_path(stem))?,
        })
    }

    /// Both texts in one, if both files exist.
    pub fn identity(&self) -> Option<String> {
        let certificate = self.certificate.as_ref()?;
        let key = self.key.as_ref()?;
        Some(format!("{certificate}\n{key}"))
    }

    /// `None` only if neither file exists.
    pub fn authority(&self) -> Result<Option<Authority>> {
        match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => Authority::parse(certificate, key).map(Some),
            (None, None) => Ok(None),
            (Some(_), None) => bail!("its key is missing"),
            (None, Some(_)) => bail!("its certificate is missing"),
        }
    }

    /// Of the certificates. There are none if their file is missing or damaged.
    pub fn fingerprints(&self) -> Vec<Fingerprint> {
        let bundle = self
            .certificate
            .as_deref()
            .and_then(|text| Bundle::parse(text).ok());
        bundle.map(|bundle| bundle.fingerprints).unwrap_or_default()
    }
}

/// Says that a CA was made while some volumes were away, and yields to one that they turn out to
/// hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Provisional {
    pub format_version: u32,
    pub fingerprint: Fingerprint,
}

impl Provisional {
    pub fn new(fingerprint: Fingerprint) -> Self {
        Self {
            format_version: NOTE_FORMAT_VERSION,
            fingerprint,
        }
    }
}

/// What one mounted volume says about CAs.
pub struct OnVolume {
    pub mount: Mount,
    pub ca: Option<Authority>,
    pub provisional: Option<Provisional>,
    pub rotation: Option<Rotation>,
    /// The CAs that its etcd members were set up with.
    pub pins: Vec<Fingerprint>,
}

/// The CAs and certificates on the host and its volumes.
pub struct PkiFiles {
    pub host_ca: PemPair,
    pub api_client: PemPair,
    pub kops_api_client: Option<String>,
    /// kubeadm issued `api_client`, and no longer renews it.
    pub api_client_is_orphaned: bool,
    /// Clusters that bring CAs or certificates of their own.
    pub separate: BTreeMap<ClusterKey, Result<Trust, String>>,
    pub volumes: BTreeMap<VolumeId, Result<OnVolume, String>>,
}

/// Blocks. A volume or a cluster whose files cannot be read hides no other.
pub fn observe(
    host: &Host,
    mounts: Vec<Mount>,
    keys: Vec<ClusterKey>,
    supplied: Option<&[SuppliedFiles; 2]>,
    pod_directory: Option<&HostPath>,
) -> Result<PkiFiles> {
    let kops_api_client = HostPath::new(KOPS_API_CLIENT);
    let mut files = PkiFiles {
        host_ca: PemPair::read(host, HOST_CA)?,
        api_client: PemPair::read(host, API_CLIENT)?,
        kops_api_client: host.read_text(&kops_api_client).ok().flatten(),
        api_client_is_orphaned: AdoptionNote::is_adopted(host),
        separate: BTreeMap::new(),
        volumes: BTreeMap::new(),
    };
    for key in keys {
        let trust = match (supplied, pod_directory) {
            (Some(supplied), _) => supplied_trust(host, supplied).map(Some),
            (None, Some(directory)) => kops_trust(host, directory)
                .and_then(|trust| trust.with_context(|| format!("{directory} holds no CA")))
                .map(Some),
            (None, None) => kops_trust(host, &kops_directory(&key)),
        };
        if let Some(trust) = trust.map_err(error_text).transpose() {
            files.separate.insert(key, trust);
        }
    }
    for mount in mounts {
        let id = mount.volume.id.clone();
        let volume = on_volume(host, mount).map_err(error_text);
        files.volumes.insert(id, volume);
    }
    Ok(files)
}

fn error_text(error: anyhow::Error) -> String {
    format!("{error:#}")
}

fn on_volume(host: &Host, mount: Mount) -> Result<OnVolume> {
    let ca_path = mount.path.join(VOLUME_CA);
    let note_path = mount.path.join(VOLUME_NOTE);
    let ca = host
        .read_text(&ca_path)?
        .map(|text| Authority::parse(&text, &text).with_context(|| ca_path.to_string()));
    let provisional = host
        .read_text(&note_path)?
        .map(|text| yaml::parse_versioned(&note_path, &text, NOTE_FORMAT_VERSION));
    Ok(OnVolume {
        ca: ca.transpose()?,
        provisional: provisional.transpose()?,
        rotation: Rotation::read(host, &mount)?,
        pins: etcd::pins(host, &mount)?,
        mount,
    })
}

/// The stem of the two files of one of kops' CAs.
pub fn kops_ca(key: &ClusterKey, name: &str) -> String {
    kops_directory(key).join(name).to_string()
}

fn kops_directory(key: &ClusterKey) -> HostPath {
    HostPath::new(&format!("/etc/kubernetes/pki/etcd-manager-{key}"))
}

fn kops_trust(host: &Host, directory: &HostPath) -> Result<Option<Trust>> {
    let read = |name: &str| {
        let stem = directory.join(name).to_string();
        PemPair::read(host, &stem)?
            .authority()
            .with_context(|| format!("{stem}.{{crt,key}}"))
    };
    match (read(KOPS_CLIENTS_CA)?, read(KOPS_PEERS_CA)?) {
        (Some(clients), Some(peers)) => Ok(Some(Trust {
            clients: Signer::Authority(clients),
            peers: Signer::Authority(peers),
            replaces: None,
            relatives: Vec::new(),
        })),
        (None, None) => Ok(None),
        _ => bail!("{directory} has only one of etcd-clients-ca and etcd-peers-ca"),
    }
}

fn supplied_trust(host: &Host, [clients, peers]: &[SuppliedFiles; 2]) -> Result<Trust> {
    Ok(Trust {
        clients: supplied_signer(host, clients)?,
        peers: supplied_signer(host, peers)?,
        replaces: None,
        relatives: Vec::new(),
    })
}

fn supplied_signer(host: &Host, files: &SuppliedFiles) -> Result<Signer> {
    let SuppliedFiles {
        ca,
        certificate,
        key,
    } = files;
    let read = |path: &HostPath| {
        host.read_text(path)?
            .with_context(|| format!("{path} does not exist"))
    };
    Signer::supplied(&read(ca)?, &read(certificate)?, &read(key)?)
        .with_context(|| format!("{ca}, {certificate} and {key}"))
}
