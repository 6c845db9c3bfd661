//! Settings as one source gives them. Each is a flag, a `KUBEBOOT_…` variable and a key of the
//! file.

use std::{fmt, num::NonZeroU16, path::PathBuf, str::FromStr};

use channels::ChannelLocation;
use clap::{Arg, Args, builder::ValueParser};
use serde::{Deserialize, Deserializer};

use super::{
    ControlPlaneSettings,
    authorized_keys::{AuthorizedKeysEntry, KeySource, UserName},
    etcd_cluster::EtcdClusterEntry,
    numbers::Number,
    periods::{BackupInterval, ChangeInterval, Period, Retention},
    values::{
        Address, CloudKind, DnsKind, KubeconfigChoice, List, ListenAddress, LogFormat, NameServer,
        Network, Switch,
    },
    volumes::VolumeEntry,
};
use crate::model::{
    BucketUrl, ClusterKey, DnsName, Encryption, Filesystem, HostPath, Image, Label, MemberName,
    Recipient, StoreUrl, Taint, VolumeId, yaml::UniqueMap,
};

/// Declares each setting once, for clap, for serde and for merging.
macro_rules! settings {
    (
        $($heading:literal { $($(#[$doc:meta])* $name:ident: $type:ty = $shown:literal,)+ })+
        file only { $($(#[$rule:meta])* $table:ident: $table_type:ty,)+ }
    ) => {
        /// The settings that one source gives. `None` is a setting that it leaves open.
        #[derive(Args, Clone, Debug, Default, Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "keys and values")]
        pub struct Fragment {
            $($(
                $(#[$doc])*
                #[arg(long, global = true, value_name = $shown)]
                #[arg(help_heading = $heading, hide_env = true)]
                #[arg(value_parser = trimmed::<$type>)]
                #[arg(env = format!("KUBEBOOT_{}", stringify!($name).to_uppercase()))]
                pub(super) $name: Option<$type>,
            )+)+
            $(#[arg(skip)] $(#[$rule])* pub(super) $table: Option<$table_type>,)+
        }

        impl Fragment {
            /// Fills what this fragment leaves open from `weaker`.
            pub(super) fn or(self, weaker: Self) -> Self {
                Self {
                    $($($name: self.$name.or(weaker.$name),)+)+
                    $($table: self.$table.or(weaker.$table),)+
                }
            }
        }
    };
}

/// Ignores spaces around a value, as the config file does. A variable from a file with CRLF line
/// endings ends in a CR.
fn trimmed<T: FromStr<Err: fmt::Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|problem| format!("{problem}"))
}

/// Whoever comments out the last key under `controlPlane` still wants a control plane.
fn present_even_if_empty<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<ControlPlaneSettings>, D::Error> {
    Ok(Some(Option::deserialize(input)?.unwrap_or_default()))
}

/// Lets a switch stand alone, or take `=true` or `=false`.
pub fn allow_bare_switch(argument: Arg) -> Arg {
    let switch: ValueParser = clap::value_parser!(Switch).into();
    if argument.get_value_parser().type_id() == switch.type_id() {
        argument
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
    } else {
        argument
    }
}

settings! {
    "Node" {
        /// aws, azure, digitalocean, gce, hetzner, openstack or metal. Nothing probes a metadata service unasked
        cloud: CloudKind = "CLOUD",
        /// A root-only file of NAME=value lines, with the tokens of clouds and stores [default: /etc/kubeboot/credentials]
        credentials_file: HostPath = "PATH",
        /// On OpenStack, the networks in which masters reach each other [default: any]
        network_cidr: List<Network> = "CIDRS",
        /// Run volumes, etcd and taints [default: false]
        master: Switch = "BOOL",
        /// The cluster's name [default: the instance's tag]
        cluster_id: DnsName = "NAME",
        /// This machine's Node [default: from the cloud, else the host name]
        node_name: DnsName = "NAME",
        /// The address at which other masters reach this one [default: from the cloud, else the host]
        internal_ip: Address = "IP",
        /// Prefix of every host path [default: /, or /rootfs when containerized]
        rootfs: PathBuf = "DIR",
        /// Mount, and run disk tools, in the host's mount namespace [default: false]
        containerized: Switch = "BOOL",
        /// How often an idle loop looks again [default: 1m]
        sync_interval: Period = "TIME",
        /// Log more: 4 adds debug lines. RUST_LOG overrides it [default: 0]
        v: Number<u8> = "LEVEL",
        /// The format of logs [default: text]
        log_format: LogFormat = "text|json",
        /// Where /healthz, /readyz, /metrics and /status are served [default: 127.0.0.1:3985]
        status_address: ListenAddress = "IP:PORT|none",
        /// Where systemd runs, start kubelet.service once the volumes are mounted [default: true]
        start_kubelet: Switch = "BOOL",
    }
    "Volumes" {
        /// What to format blank volumes with [default: ext4]
        filesystem: Filesystem = "ext4|xfs",
        /// The cloud's volumes to use where several claim one member
        pinned_volumes: List<VolumeId> = "IDS",
        /// Tag volumes as formatted and founded, which guards them [default: true]
        volume_tags: Switch = "BOOL",
    }
    "etcd" {
        /// Every member, where the cloud's labels list none [default: by kops' etcd-cluster-spec]
        etcd_members: List<MemberName> = "NAMES",
        /// etcd's image [default: what the volume records, or etcd 3.5 for a new cluster]
        etcd_image: Image = "IMAGE",
        /// etcd's heartbeat interval in milliseconds [default: 100]
        etcd_heartbeat_interval: Number<NonZeroU16> = "MS",
        /// etcd's election timeout in milliseconds [default: 1000]
        etcd_election_timeout: Number<NonZeroU16> = "MS",
        /// How long a learner may make no progress before it is evicted [default: 3m]
        etcd_learner_timeout: Period = "TIME",
        /// How long a changed pod has to become healthy [default: 3m]
        etcd_restart_timeout: Period = "TIME",
        /// How often the members' hashes are compared [default: 10m]
        etcd_hash_interval: Period = "TIME",
        /// Found clusters, and talk to peers, without TLS or authentication [default: false]
        etcd_plain_http: Switch = "BOOL",
        /// The port on which agents ask each other [default: 3984]
        peer_port: Number<NonZeroU16> = "PORT",
    }
    "Backups" {
        /// Where backups go, as s3://BUCKET/PREFIX, gs://…, azureblob://…, swift://… or file:///PATH; each cluster under /<key>
        etcd_backup_store: StoreUrl = "URL",
        /// How often to take one [default: 15m]
        etcd_backup_interval: BackupInterval = "TIME",
        /// How often to prove that the newest restores [default: 24h]
        etcd_backup_verify_interval: Period = "TIME",
        /// How long to keep daily backups [default: 90d]
        etcd_backup_retention: Retention = "TIME",
        /// How often the changes between backups are stored, for every cluster but events [default: 10s]
        etcd_backup_change_interval: ChangeInterval = "TIME|none",
        /// How long to keep those changes [default: 1d]
        etcd_backup_change_retention: Retention = "TIME",
        /// Encrypt backups to these age public keys, comma-separated, and store the cluster's keys with them
        etcd_backup_recipients: List<Recipient> = "KEYS",
        /// How S3 encrypts them; aes256 and kms override the bucket's own key [default: bucket]
        etcd_backup_encryption: Encryption = "aes256|kms|bucket",
    }
    "Certificates" {
        /// A place in an object store through which masters share the CA
        state_store: BucketUrl = "URL",
        /// How long issued certificates last; they are renewed after two thirds [default: 365d]
        certificate_lifetime: Period = "TIME",
        /// The CA of etcd's clients, to use with --tls-cert instead of issuing certificates
        tls_ca: HostPath = "PATH",
        /// etcd's certificate for its clients
        tls_cert: HostPath = "PATH",
        /// The key of --tls-cert
        tls_key: HostPath = "PATH",
        /// The CA of etcd's peers [default: --tls-ca]
        peer_ca: HostPath = "PATH",
        /// etcd's certificate for its peers [default: --tls-cert]
        peer_cert: HostPath = "PATH",
        /// The key of --peer-cert [default: --tls-key]
        peer_key: HostPath = "PATH",
    }
    "DNS" {
        /// hosts, aws-route53, rfc2136 or none [default: aws-route53 if a zone is named, else hosts]
        dns: DnsKind = "PROVIDER",
        /// What follows a member's name [default: .internal.<cluster-id>]
        dns_internal_suffix: DnsName = "SUFFIX",
        /// The zone to write to [default: the longest that matches]
        dns_zone_name: DnsName = "ZONE",
        /// The Route 53 hosted zone to write to
        dns_zone_id: String = "ID",
        /// The server that takes RFC 2136 updates
        dns_server: NameServer = "IP[:PORT]",
        /// The key that signs RFC 2136 updates, as tsig-keygen writes it
        dns_tsig_key_file: HostPath = "PATH",
        /// A name to keep pointing at the masters [default with controlPlane: api.internal.<cluster-id>]
        dns_api_name: DnsName = "NAME",
    }
    "Kubernetes" {
        /// Credentials for taints and addons; none turns both off [default: KUBECONFIG, then the usual places]
        kubeconfig: KubeconfigChoice = "PATH|none",
        /// Taint this master's Node [default: true]
        apply_taints: Switch = "BOOL",
        /// KEY[=VALUE]:EFFECT, comma-separated [default: node-role.kubernetes.io/control-plane:NoSchedule]
        taints: List<Taint> = "TAINTS",
        /// KEY[=VALUE], comma-separated [default: kops' three control-plane labels]
        node_labels: List<Label> = "LABELS",
        /// Addon channels to install: comma-separated paths or URLs
        channels: List<ChannelLocation> = "URLS",
        /// Go back by itself when a healthy release of an addon is followed by one that fails [default: false]
        addon_auto_rollback: Switch = "BOOL",
    }
    "SSH" {
        /// The user whose ~/.ssh/authorized_keys is kept in step; in the file, authorizedKeys: {user, from}
        #[serde(skip)]
        authorized_keys_user: UserName = "USER",
        /// That user's public keys: a path, or an object such as s3://BUCKET/admins.pub
        #[serde(skip)]
        authorized_keys_from: KeySource = "PATH|URL",
    }
    file only {
        authorized_keys: AuthorizedKeysEntry,
        volumes: Vec<VolumeEntry>,
        peers: UniqueMap<MemberName, Address>,
        etcd_clusters: UniqueMap<ClusterKey, EtcdClusterEntry>,
        #[serde(default, deserialize_with = "present_even_if_empty")]
        control_plane: ControlPlaneSettings,
    }
}
