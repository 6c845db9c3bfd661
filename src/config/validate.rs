//! Defaults, and the checks that span several settings.

use std::{
    collections::BTreeMap,
    num::{NonZeroU16, NonZeroU64},
    time::Duration,
};

use super::{
    Fragment,
    settings::*,
    tables::metal_volumes,
    values::{CloudKind, DnsKind, List, LogFormat, Period, Switch},
};
use crate::{
    host::Host,
    model::{ClusterKey, Encryption, HostPath, Ports, StoreUrl},
};

const USUAL_KUBECONFIGS: [&str; 3] = ["/etc/kubernetes/admin.conf", "/var/lib/kops/kubeconfig", "/root/.kube/config"];
const DEFAULT_TAINTS: &str = "node-role.kubernetes.io/control-plane:NoSchedule";
const DEFAULT_LABELS: &str = "node-role.kubernetes.io/control-plane,kops.k8s.io/kops-controller-pki,\
                              node.kubernetes.io/exclude-from-external-load-balancers";
const MINUTE: Duration = Duration::from_secs(60);
/// Leaves time to pull etcd's image and to receive a snapshot.
const POD_PATIENCE: Duration = Duration::from_secs(180);
const DAY: Duration = Duration::from_secs(86_400);

type Checked<T> = Result<T, String>;

fn is_on(switch: Option<Switch>) -> bool {
    switch.is_some_and(|switch| switch.0)
}

fn period(setting: Option<Period>, default: Duration) -> Duration {
    setting.map_or(default, |period| period.0)
}

fn require(condition: bool, problem: &str) -> Checked<()> {
    if condition { Ok(()) } else { Err(problem.to_owned()) }
}

fn require_aws_build(what: &str) -> Checked<()> {
    require(cfg!(feature = "aws"), &format!("{what} needs the `aws` cargo feature, which this build lacks"))
}

pub fn settings(given: Fragment, host: Host, kubeconfig_variable: Option<String>) -> Checked<Settings> {
    let etcd = etcd(&given)?;
    let taints = given.taints.clone().map_or_else(|| DEFAULT_TAINTS.parse::<List<_>>(), Ok)?.0;
    Ok(Settings {
        host,
        cloud: cloud(&given, &etcd)?,
        master: is_on(given.master),
        internal_ip: given.internal_ip.map(|address| address.0),
        sync_interval: period(given.sync_interval, MINUTE),
        verbosity: given.v.unwrap_or(0),
        log_format: given.log_format.unwrap_or(LogFormat::Text),
        status_address: given.status_address.map_or(Some(([127, 0, 0, 1], 3985).into()), |address| address.0),
        start_kubelet: given.start_kubelet.is_none_or(|switch| switch.0),
        etcd,
        backups: backups(&given)?,
        certificates: certificates(&given)?,
        dns: dns(&given)?,
        kubeconfigs: kubeconfigs(&given, kubeconfig_variable)?,
        taints: if given.apply_taints.is_none_or(|switch| switch.0) { taints } else { Vec::new() },
        labels: given.node_labels.map_or_else(|| DEFAULT_LABELS.parse::<List<_>>(), Ok)?.0,
        channels: given.channels.map(|list| list.0).unwrap_or_default(),
        cluster_id: given.cluster_id,
        node_name: given.node_name,
    })
}

fn cloud(given: &Fragment, etcd: &EtcdSettings) -> Checked<Cloud> {
    let filesystem = given.filesystem.unwrap_or_default();
    match given
        .cloud
        .ok_or("no cloud is named: pass --cloud aws or --cloud metal, or set `cloud` in the config file")?
    {
        CloudKind::Aws => {
            require_aws_build("--cloud aws")?;
            require(
                given.volumes.is_none() && given.peers.is_none(),
                "`volumes` and `peers` are for metal; on AWS, tags name them",
            )?;
            Ok(Cloud::Aws {
                filesystem,
                pinned_volumes: given.pinned_volumes.clone().map(|list| list.0).unwrap_or_default(),
            })
        }
        CloudKind::Metal => {
            let volumes = metal_volumes(given.volumes.clone().unwrap_or_default(), filesystem)?;
            let peers: BTreeMap<_, _> =
                given.peers.iter().flat_map(|peers| &peers.0).map(|(name, ip)| (name.clone(), ip.0)).collect();
            if is_on(given.master) || given.dns_api_name.is_some() {
                require(
                    given.cluster_id.is_some(),
                    "on metal, a master or --dns-api-name needs --cluster-id, or `clusterId` in the config file",
                )?;
            }
            for (volume, (key, spec)) in
                volumes.iter().flat_map(|volume| volume.claims.iter().map(move |claim| (volume, claim)))
            {
                let tag = format!("volume {}: tag k8s.io/etcd/{key}", volume.id);
                require(etcd.clusters.contains_key(key), &format!("{tag}: {}", no_ports(key)))?;
                if let Some(member) =
                    spec.members.iter().find(|name| **name != spec.member && !peers.contains_key(name))
                {
                    return Err(format!("{tag} lists member {member}, but `peers` gives no address for it"));
                }
            }
            Ok(Cloud::Metal { volumes, peers })
        }
    }
}

pub fn no_ports(key: &ClusterKey) -> String {
    format!(
        "etcd cluster {key} has no well-known ports: set clientPort, peerPort and metricsPort under etcdClusters.{key}"
    )
}

fn etcd(given: &Fragment) -> Checked<EtcdSettings> {
    let mut entries = given.etcd_clusters.clone().unwrap_or_default().0;
    for (key, _) in Ports::WELL_KNOWN {
        entries.entry(key.parse()?).or_default();
    }
    let peer_port = given.peer_port.map_or(3984, NonZeroU16::get);
    let mut taken = BTreeMap::from([(peer_port, "--peer-port".to_owned())]);
    let mut clusters = BTreeMap::new();
    for (key, entry) in entries {
        let known = Ports::WELL_KNOWN.iter().find(|(name, _)| *name == key.as_str()).map(|(_, ports)| ports);
        let mut port = |name: &str, set: Option<NonZeroU16>, default: Option<u16>| {
            let number = set.map(NonZeroU16::get).or(default).ok_or_else(|| no_ports(&key))?;
            match taken.insert(number, format!("etcdClusters.{key}.{name}")) {
                Some(other) => Err(format!("etcdClusters.{key}.{name} and {other} are both port {number}")),
                None => Ok(number),
            }
        };
        let ports = Ports {
            client: port("clientPort", entry.client_port, known.map(|ports| ports.client))?,
            peer: port("peerPort", entry.peer_port, known.map(|ports| ports.peer))?,
            metrics: port("metricsPort", entry.metrics_port, known.map(|ports| ports.metrics))?,
        };
        let image = entry.image.or_else(|| given.etcd_image.clone());
        clusters.insert(key, ClusterSettings { ports, image, quota_bytes: entry.quota_bytes.map(NonZeroU64::get) });
    }
    let heartbeat_ms = given.etcd_heartbeat_interval.map_or(100, NonZeroU16::get);
    let election_ms = given.etcd_election_timeout.map_or(1000, NonZeroU16::get);
    require(
        election_ms / 5 >= heartbeat_ms && election_ms <= 50_000,
        "etcd needs --etcd-election-timeout to be at least five heartbeat intervals, and at most 50000",
    )?;
    Ok(EtcdSettings {
        clusters,
        heartbeat_ms,
        election_ms,
        learner_timeout: period(given.etcd_learner_timeout, POD_PATIENCE),
        restart_timeout: period(given.etcd_restart_timeout, POD_PATIENCE),
        plain_http: is_on(given.etcd_plain_http),
        peer_port,
    })
}

fn backups(given: &Fragment) -> Checked<BackupSettings> {
    if matches!(given.etcd_backup_store, Some(StoreUrl::S3(_))) {
        require_aws_build("an s3:// backup store")?;
    }
    Ok(BackupSettings {
        store: given.etcd_backup_store.clone(),
        interval: period(given.etcd_backup_interval, 15 * MINUTE),
        verify_interval: period(given.etcd_backup_verify_interval, DAY),
        retention: period(given.etcd_backup_retention, 90 * DAY),
        encryption: given.etcd_backup_encryption.unwrap_or(Encryption::Aes256),
    })
}

fn certificates(given: &Fragment) -> Checked<CertificateSettings> {
    let files = |ca: &Option<HostPath>, certificate: &Option<HostPath>, key: &Option<HostPath>, stem: &str| match (
        ca.clone(),
        certificate.clone(),
        key.clone(),
    ) {
        (Some(ca), Some(certificate), Some(key)) => Ok(Some(SuppliedFiles { ca, certificate, key })),
        (None, None, None) => Ok(None),
        _ => Err(format!("--{stem}-ca, --{stem}-cert and --{stem}-key go together")),
    };
    let clients = files(&given.tls_ca, &given.tls_cert, &given.tls_key, "tls")?;
    let peers = files(&given.peer_ca, &given.peer_cert, &given.peer_key, "peer")?;
    require(clients.is_some() || peers.is_none(), "the --peer-* files need the --tls-* files too")?;
    require(clients.is_none() || !is_on(given.etcd_plain_http), "--etcd-plain-http contradicts the --tls-* files")?;
    if given.state_store.is_some() {
        require_aws_build("--state-store")?;
    }
    let lifetime = period(given.certificate_lifetime, 365 * DAY);
    require(lifetime >= Duration::from_secs(10), "--certificate-lifetime must be at least 10s")?;
    let supplied = clients.map(|clients| [clients.clone(), peers.unwrap_or(clients)]);
    Ok(CertificateSettings { state_store: given.state_store.clone(), lifetime, supplied })
}

fn dns(given: &Fragment) -> Checked<DnsSettings> {
    let zone_name = given.dns_zone_name.clone();
    let zone_id = given.dns_zone_id.as_ref().map(|id| id.trim().trim_start_matches("/hostedzone/").to_owned());
    let implied = if zone_name.is_some() || zone_id.is_some() { DnsKind::Route53 } else { DnsKind::Hosts };
    let provider = match given.dns.unwrap_or(implied) {
        DnsKind::Hosts => DnsProvider::Hosts,
        DnsKind::None => DnsProvider::None,
        DnsKind::Route53 => {
            require_aws_build("--dns aws-route53")?;
            DnsProvider::Route53 { zone_name, zone_id }
        }
        DnsKind::Rfc2136 => DnsProvider::Rfc2136 {
            zone_name,
            server: given.dns_server.ok_or("--dns rfc2136 needs --dns-server")?.0,
            key_file: given.dns_tsig_key_file.clone().ok_or("--dns rfc2136 needs --dns-tsig-key-file")?,
        },
    };
    Ok(DnsSettings { provider, suffix: given.dns_internal_suffix.clone(), api_name: given.dns_api_name.clone() })
}

fn kubeconfigs(given: &Fragment, variable: Option<String>) -> Checked<Vec<HostPath>> {
    match (&given.kubeconfig, variable.filter(|list| !list.is_empty())) {
        (Some(choice), _) => Ok(choice.0.iter().cloned().collect()),
        (None, Some(list)) => {
            let paths = list.split(':').filter(|path| !path.is_empty());
            paths.map(|path| path.parse().map_err(|problem| format!("KUBECONFIG: {problem}"))).collect()
        }
        (None, None) => Ok(USUAL_KUBECONFIGS.map(HostPath::new).into()),
    }
}
