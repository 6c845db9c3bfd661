//! Validated settings: all that the rest of the program sees of flags, variables and the file.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use channels::ChannelLocation;
use ipnet::IpNet;
use serde::Deserialize;

use crate::model::{
    BucketUrl, ClusterKey, Compaction, DnsName, Encryption, ExtraConfig, Filesystem, HostPath,
    Image, KubernetesVersion, Label, LocalVolume, MemberName, Ports, Recipient, StoreUrl, Taint,
    VolumeId,
};

/// Every setting, with its default filled in. `fragment.rs` describes each.
#[derive(Debug)]
pub struct Settings {
    pub root: Root,
    pub cloud: Cloud,
    /// `None` stands for the default, which need not exist.
    pub credentials_file: Option<HostPath>,
    pub master: bool,
    pub cluster_id: Option<DnsName>,
    pub node_name: Option<DnsName>,
    pub internal_ip: Option<IpAddr>,
    pub sync_interval: Duration,
    pub verbosity: u8,
    pub log_format: super::LogFormat,
    /// `None` turns the status endpoint off.
    pub status_address: Option<SocketAddr>,
    pub start_kubelet: bool,
    /// `None` if the API server is someone else's.
    pub control_plane: Option<ControlPlaneSettings>,
    pub etcd: EtcdSettings,
    pub backups: BackupSettings,
    pub certificates: CertificateSettings,
    pub dns: DnsSettings,
    /// Where to look for a kubeconfig. Empty turns taints and addons off.
    pub kubeconfigs: Vec<HostPath>,
    /// Empty if `--apply-taints` is false.
    pub taints: Vec<Taint>,
    pub labels: Vec<Label>,
    pub channels: Vec<ChannelLocation>,
    pub addon_auto_rollback: bool,
    /// `None` leaves every user's SSH keys alone.
    pub authorized_keys: Option<AuthorizedKeysSettings>,
}

impl Settings {
    /// The one cluster of an agent that stands in for etcd-manager.
    pub fn only_key(&self) -> Option<&ClusterKey> {
        self.etcd.kops.as_ref().map(|kops| &kops.key)
    }

    /// `None` on metal.
    pub fn hosted(&self) -> Option<&CloudSettings> {
        match &self.cloud {
            Cloud::Hosted(settings) => Some(settings),
            Cloud::Metal { .. } => None,
        }
    }

    /// The backup store, the state store and the list of SSH keys, where they are in object stores.
    pub fn buckets(&self) -> Vec<&BucketUrl> {
        let mut buckets = Vec::from_iter(&self.certificates.state_store);
        let keys = self.authorized_keys.as_ref().map(|keys| &keys.from);
        for store in self.backups.store.iter().chain(keys) {
            if let StoreUrl::Bucket(url) = store {
                buckets.push(url);
            }
        }
        buckets
    }
}

/// Where the host's files are.
#[derive(Debug)]
pub struct Root {
    pub path: PathBuf,
    /// The agent runs in a container, and must enter the host's mount namespace to mount.
    pub containerized: bool,
}

/// Where this node runs, with the settings that apply only there.
#[derive(Debug)]
pub enum Cloud {
    Hosted(CloudSettings),
    Metal {
        volumes: Vec<LocalVolume>,
        peers: BTreeMap<MemberName, IpAddr>,
    },
}

/// What applies in a cloud, whose API lists the volumes.
#[derive(Debug)]
pub struct CloudSettings {
    pub provider: Provider,
    pub filesystem: Filesystem,
    pub pinned_volumes: Vec<VolumeId>,
    pub writes_tags: bool,
    /// Of every etcd cluster whose labels list none.
    pub members: Option<BTreeSet<MemberName>>,
    /// Where the masters' addresses are. Empty stands for anywhere.
    #[allow(
        dead_code,
        reason = "only one adapter reads it, and a build may lack that"
    )]
    pub networks: Vec<IpNet>,
}

/// A cloud that kubeboot has an adapter for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Aws,
    Azure,
    DigitalOcean,
    Gce,
    Hetzner,
    OpenStack,
}

/// As `--cloud` takes it.
impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Aws => "aws",
            Self::Azure => "azure",
            Self::DigitalOcean => "digitalocean",
            Self::Gce => "gce",
            Self::Hetzner => "hetzner",
            Self::OpenStack => "openstack",
        })
    }
}

/// The config file's `controlPlane`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "keys and values, or {} for the defaults"
)]
pub struct ControlPlaneSettings {
    /// `None` keeps what the cluster runs. A new cluster gets that of the host's kubeadm.
    pub kubernetes_version: Option<KubernetesVersion>,
    pub kubeadm_config: Option<HostPath>,
}

/// Whose SSH keys are kept in step, and with what.
#[derive(Clone, Debug)]
pub struct AuthorizedKeysSettings {
    pub user: String,
    /// One file or one object.
    pub from: StoreUrl,
}

/// What applies to all etcd clusters, and the settings of each.
#[derive(Clone, Debug)]
pub struct EtcdSettings {
    /// Every cluster key that has ports.
    pub clusters: BTreeMap<ClusterKey, ClusterSettings>,
    pub heartbeat_ms: u16,
    pub election_ms: u16,
    pub hash_interval: Duration,
    pub learner_timeout: Duration,
    pub restart_timeout: Duration,
    pub plain_http: bool,
    /// The port on which agents ask each other, which is not etcd's peer port.
    pub peer_port: u16,
    /// Set where the agent stands in for etcd-manager, in kops' pod.
    pub kops: Option<KopsSettings>,
}

/// What etcd-manager's flags say beyond kubeboot's own settings.
#[derive(Clone, Debug)]
pub struct KopsSettings {
    /// The one cluster that this agent runs.
    pub key: ClusterKey,
    /// Where a real etcd-manager listens. kubeboot never does.
    pub grpc_port: u16,
    pub quarantine_port: u16,
    /// The host in the client URL, if that is not the member's own name.
    pub client_host: Option<DnsName>,
    /// The cluster's directory in the backup store.
    pub backup_directory: String,
    /// Where the CAs are, in the container.
    pub pki_directory: HostPath,
    /// The volume, where no provider finds one.
    pub data_directory: Option<HostPath>,
    /// The pod's variables for etcd itself.
    pub variables: BTreeMap<String, String>,
}

/// The settings of one etcd cluster.
#[derive(Clone, Debug)]
pub struct ClusterSettings {
    pub ports: Ports,
    /// `None` leaves the choice to what the volume records.
    pub image: Option<Image>,
    /// `None` leaves the default quota.
    pub quota_bytes: Option<u64>,
    pub extra_config: ExtraConfig,
    /// For the certificate that clients see. `None` leaves the default.
    pub extra_names: Option<Vec<String>>,
    pub auto_compaction: Option<Compaction>,
}

/// Where etcd's backups go, how often, and for how long.
#[derive(Clone, Debug)]
pub struct BackupSettings {
    /// `None` turns backups off.
    pub store: Option<StoreUrl>,
    pub interval: Duration,
    pub verify_interval: Duration,
    pub retention: Duration,
    /// How long one backup of each hour is kept.
    pub hourly_retention: Duration,
    /// How often the changes between backups are stored. `None` turns that off.
    pub change_interval: Option<Duration>,
    pub change_retention: Duration,
    /// Empty leaves backups in the clear.
    pub recipients: Vec<Recipient>,
    pub encryption: Encryption,
}

/// Where etcd's certificates come from.
#[derive(Clone, Debug)]
pub struct CertificateSettings {
    pub state_store: Option<BucketUrl>,
    pub lifetime: Duration,
    /// Ready-made certificates for clients and for peers, in that order.
    pub supplied: Option<[SuppliedFiles; 2]>,
}

/// A certificate that the operator supplies, with its key and its CA.
#[derive(Clone, Debug)]
pub struct SuppliedFiles {
    pub ca: HostPath,
    pub certificate: HostPath,
    pub key: HostPath,
}

/// Which names are published, and where.
#[derive(Clone, Debug)]
pub struct DnsSettings {
    pub provider: DnsProvider,
    /// What follows a member's name. `None` stands for `.internal.<cluster-id>`.
    pub suffix: Option<DnsName>,
    pub api_name: Option<DnsName>,
}

/// Where names are published.
#[derive(Clone, Debug)]
pub enum DnsProvider {
    /// The host's `/etc/hosts`.
    Hosts,
    Route53 {
        zone_name: Option<DnsName>,
        zone_id: Option<String>,
    },
    Rfc2136 {
        zone_name: Option<DnsName>,
        server: SocketAddr,
        key_file: HostPath,
    },
    None,
}
