//! etcd-manager's command line, as kops writes it.

use std::{net::IpAddr, num::NonZeroU16};

use clap::Parser;

use crate::{
    config::{
        Period,
        periods::BackupInterval,
        values::{List, Network, Switch},
    },
    model::{DnsName, HostPath},
};

/// Stand in for kops' etcd-manager, with its flags and variables. etcd runs as a child process.
///
/// The manual's page on migrating says how a kops cluster moves to this, and back.
#[derive(Parser, Clone, Debug)]
#[command(
    name = "kubeboot etcd-manager",
    version,
    args_override_self = true,
    max_term_width = 120
)]
pub struct ManagerFlags {
    /// etcd, or etcd-KEY
    #[arg(long, value_name = "NAME")]
    pub(super) cluster_name: String,
    /// This one cluster's backups and control files, in an object store or at file:///PATH
    #[arg(long, value_name = "URL")]
    pub(super) backup_store: String,
    /// How often to take a backup [default: 15m]
    #[arg(long, value_name = "TIME")]
    pub(super) backup_interval: Option<BackupInterval>,
    /// What follows a member's name
    #[arg(long, value_name = "SUFFIX")]
    pub(super) dns_suffix: DnsName,
    /// https://__name__:PORT
    #[arg(long, value_name = "URL")]
    pub(super) peer_urls: String,
    /// https://__name__:PORT, or with another host name
    #[arg(long, value_name = "URL")]
    pub(super) client_urls: String,
    /// https://__name__:PORT. Agents ask each other on that port
    #[arg(long, value_name = "URL")]
    pub(super) quarantine_client_urls: String,
    /// The port by which a real etcd-manager is recognised on another master
    #[arg(long, value_name = "PORT", default_value = "8000")]
    pub(super) grpc_port: NonZeroU16,
    /// aws, azure, do, gce, hetzner or openstack. With none, give --address and --data-dir
    #[arg(long, value_name = "CLOUD")]
    pub(super) volume_provider: Option<String>,
    /// A tag of the cluster's volumes. One of them names the cluster
    #[arg(long, value_name = "KEY[=VALUE]")]
    pub(super) volume_tag: Vec<String>,
    /// k8s.io/etcd/KEY, or what kops has in its place on another cloud
    #[arg(long, value_name = "KEY")]
    pub(super) volume_name_tag: Option<String>,
    /// On OpenStack, the networks in which masters reach each other
    #[arg(long, value_name = "CIDRS")]
    pub(super) network_cidr: Option<List<Network>>,
    /// This machine's address [default: from the cloud]
    #[arg(long, value_name = "IP")]
    pub(super) address: Option<IpAddr>,
    /// A mounted volume whose file `myid` names the member
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<HostPath>,
    /// How often to look at the cloud and the control files [default: 1m]
    #[arg(long, value_name = "TIME")]
    pub(super) discovery_poll_interval: Option<Period>,
    /// Where etcd-clients-ca and etcd-peers-ca are
    #[arg(
        long,
        value_name = "DIR",
        default_value = "/etc/kubernetes/pki/etcd-manager"
    )]
    pub(super) pki_dir: HostPath,
    /// The host's / is at /rootfs
    #[arg(long, value_name = "BOOL")]
    pub(super) containerized: Option<Switch>,
    /// Run etcd without TLS
    #[arg(long, value_name = "BOOL")]
    pub(super) etcd_insecure: Option<Switch>,
    /// Further URLs for etcd's metrics
    #[arg(long, value_name = "URLS")]
    pub(super) listen_metrics_urls: Option<String>,
    /// Serve the agent's /metrics and /status on this port of every address
    #[arg(long, value_name = "PORT", default_value = "0")]
    pub(super) etcd_manager_metrics_port: u16,
    /// From 8 on, log debug lines
    #[arg(long, value_name = "LEVEL", default_value = "0")]
    pub(super) v: u32,
    /// Only check the flags and the variables
    #[arg(long)]
    pub check: bool,

    #[arg(long, hide = true)]
    pub(super) static_config: Option<String>,
    #[arg(long, hide = true)]
    pub(super) env_file: Option<String>,
    #[arg(long, hide = true)]
    pub(super) etcd_address: Option<IpAddr>,
    /// The first is for the managers' own protocol, and the rest for Go's logger.
    #[arg(long, hide = true, aliases = ["logtostderr", "alsologtostderr"])]
    insecure: Option<Switch>,
}
