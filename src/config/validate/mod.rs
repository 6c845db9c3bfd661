//! Defaults, and the checks that span several settings.

mod cloud;
mod etcd;

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::Path,
    str::FromStr,
    time::Duration,
};

use cloud::cloud;
use etcd::etcd;
pub use etcd::{no_ports, well_known};

use super::{
    Fragment,
    authorized_keys::authorized_keys,
    periods::Period,
    settings::*,
    values::{DnsKind, List, LogFormat, Switch},
};
use crate::model::{BucketUrl, Encryption, HostPath, SUPER_ADMIN_KUBECONFIG, StoreUrl};

const USUAL_KUBECONFIGS: [&str; 3] = [
    "/etc/kubernetes/admin.conf",
    "/var/lib/kops/kubeconfig",
    "/root/.kube/config",
];
const DEFAULT_TAINTS: &str = "node-role.kubernetes.io/control-plane:NoSchedule";
const DEFAULT_LABELS: &str = "node-role.kubernetes.io/control-plane,\
                              kops.k8s.io/kops-controller-pki,\
                              node.kubernetes.io/exclude-from-external-load-balancers";
const STATUS_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 3985);
const MINUTE: Duration = Duration::from_secs(60);
/// Leaves time to pull etcd's image and to receive a snapshot.
const POD_TIMEOUT: Duration = Duration::from_secs(180);
const CHANGE_INTERVAL: Duration = Duration::from_secs(10);
const MAX_RECIPIENTS: usize = 16;
const DAY: Duration = Duration::from_secs(86_400);

/// All that is wrong so far. A check that fails leaves some value in its place, so that the others
/// still run.
#[derive(Default)]
struct Problems(Vec<String>);

impl Problems {
    fn add(&mut self, problem: impl Into<String>) {
        self.0.push(problem.into());
    }

    fn require(&mut self, condition: bool, problem: &str) {
        if !condition {
            self.add(problem);
        }
    }

    /// The value, or `None` once the error is noted.
    fn take<T>(&mut self, checked: Result<T, impl Into<String>>) -> Option<T> {
        match checked {
            Ok(value) => Some(value),
            Err(problem) => {
                self.add(problem);
                None
            }
        }
    }
}

fn is_on(switch: Option<Switch>) -> bool {
    switch.is_some_and(|switch| switch.0)
}

fn period(setting: Option<Period>, default: Duration) -> Duration {
    setting.map_or(default, |period| period.0)
}

fn list<T: FromStr<Err: fmt::Display>>(
    setting: Option<List<T>>,
    default: &str,
) -> Result<Vec<T>, String> {
    let List(items) = match setting {
        Some(list) => list,
        None => default.parse()?,
    };
    Ok(items)
}

/// Fills in the defaults, or returns every problem that there is.
pub fn settings(
    given: Fragment,
    kubeconfig_variable: Option<String>,
) -> Result<Settings, Vec<String>> {
    let mut problems = Problems::default();
    let root = super::root(&given);
    let cloud = cloud(&given, &mut problems);
    let etcd = etcd(&given, &mut problems);
    let backups = backups(&given, &mut problems);
    let certificates = certificates(&given, &mut problems);
    let dns = dns(&given, &mut problems);
    check_control_plane(&given, &root, &mut problems);
    let authorized_keys = problems.take(authorized_keys(&given)).flatten();
    let kubeconfigs = problems
        .take(kubeconfigs(&given, kubeconfig_variable))
        .unwrap_or_default();
    let taints = problems
        .take(list(given.taints, DEFAULT_TAINTS))
        .unwrap_or_default();
    let labels = problems
        .take(list(given.node_labels, DEFAULT_LABELS))
        .unwrap_or_default();
    let cloud = match cloud {
        Some(cloud) if problems.0.is_empty() => cloud,
        _ => return Err(problems.0),
    };
    let applies_taints = given.apply_taints.is_none_or(|switch| switch.0);
    Ok(Settings {
        root,
        cloud,
        credentials_file: given.credentials_file,
        master: is_on(given.master),
        internal_ip: given.internal_ip.map(|address| address.0),
        sync_interval: period(given.sync_interval, MINUTE),
        verbosity: given.v.map_or(0, |level| level.0),
        log_format: given.log_format.unwrap_or(LogFormat::Text),
        status_address: given
            .status_address
            .map_or(Some(STATUS_ADDRESS), |address| address.0),
        start_kubelet: given.start_kubelet.is_none_or(|switch| switch.0),
        control_plane: given.control_plane,
        etcd,
        backups,
        certificates,
        dns,
        kubeconfigs,
        taints: if applies_taints { taints } else { Vec::new() },
        labels,
        channels: given.channels.map(|list| list.0).unwrap_or_default(),
        addon_auto_rollback: given.addon_auto_rollback.is_some_and(|switch| switch.0),
        authorized_keys,
        cluster_id: given.cluster_id,
        node_name: given.node_name,
    })
}

fn check_control_plane(given: &Fragment, root: &Root, problems: &mut Problems) {
    if given.control_plane.is_none() {
        return;
    }
    problems.require(
        !is_on(given.etcd_plain_http),
        "controlPlane contradicts --etcd-plain-http: the masters share the cluster's keys over TLS",
    );
    problems.require(
        root.containerized || root.path == Path::new("/"),
        "controlPlane needs --containerized beside --rootfs, or kubeadm would write outside the rootfs",
    );
}

fn backups(given: &Fragment, problems: &mut Problems) -> BackupSettings {
    let recipients = given.etcd_backup_recipients.clone();
    let recipients = recipients.map(|list| list.0).unwrap_or_default();
    if recipients.len() > MAX_RECIPIENTS {
        problems.add(format!(
            "--etcd-backup-recipients has more than the limit of {MAX_RECIPIENTS} keys"
        ));
    }
    problems.require(
        recipients.is_empty() || !is_on(given.etcd_plain_http),
        "--etcd-backup-recipients contradicts --etcd-plain-http: the masters' own key to the backups comes from etcd's CA",
    );
    let is_s3 = |url: &BucketUrl| url.takes_encryption_setting();
    problems.require(
        given.etcd_backup_encryption.is_none_or(|it| it == Encryption::Bucket)
            || !matches!(&given.etcd_backup_store, Some(StoreUrl::Bucket(url)) if !is_s3(url)),
        "--etcd-backup-encryption is only for an s3:// store; any other encrypts as its bucket is set up to",
    );
    BackupSettings {
        store: given.etcd_backup_store.clone(),
        interval: given
            .etcd_backup_interval
            .map_or(15 * MINUTE, |interval| interval.0),
        verify_interval: period(given.etcd_backup_verify_interval, DAY),
        retention: given
            .etcd_backup_retention
            .map_or(90 * DAY, |retention| retention.0),
        hourly_retention: 7 * DAY,
        change_interval: given
            .etcd_backup_change_interval
            .map_or(Some(CHANGE_INTERVAL), |interval| interval.0),
        change_retention: given
            .etcd_backup_change_retention
            .map_or(DAY, |retention| retention.0),
        recipients,
        encryption: given.etcd_backup_encryption.unwrap_or(Encryption::Bucket),
    }
}

/// The three `--<stem>-*` files, which are given all together or not at all.
fn supplied_files(
    stem: &str,
    ca: &Option<HostPath>,
    certificate: &Option<HostPath>,
    key: &Option<HostPath>,
) -> Result<Option<SuppliedFiles>, String> {
    match (ca.clone(), certificate.clone(), key.clone()) {
        (Some(ca), Some(certificate), Some(key)) => Ok(Some(SuppliedFiles {
            ca,
            certificate,
            key,
        })),
        (None, None, None) => Ok(None),
        _ => Err(format!(
            "--{stem}-ca, --{stem}-cert and --{stem}-key go together"
        )),
    }
}

fn certificates(given: &Fragment, problems: &mut Problems) -> CertificateSettings {
    let clients = supplied_files("tls", &given.tls_ca, &given.tls_cert, &given.tls_key);
    let peers = supplied_files("peer", &given.peer_ca, &given.peer_cert, &given.peer_key);
    let has_clients = !matches!(clients, Ok(None));
    let clients = problems.take(clients).flatten();
    let peers = problems.take(peers).flatten();
    problems.require(
        has_clients || peers.is_none(),
        "the --peer-* files need the --tls-* files too",
    );
    problems.require(
        !(has_clients && is_on(given.etcd_plain_http)),
        "--etcd-plain-http contradicts the --tls-* files",
    );
    let lifetime = period(given.certificate_lifetime, 365 * DAY);
    problems.require(
        lifetime >= Duration::from_secs(10),
        "--certificate-lifetime must be at least 10s",
    );
    let supplied = clients.map(|clients| [clients.clone(), peers.unwrap_or(clients)]);
    CertificateSettings {
        state_store: given.state_store.clone(),
        lifetime,
        supplied,
    }
}

fn dns(given: &Fragment, problems: &mut Problems) -> DnsSettings {
    let zone_name = given.dns_zone_name.clone();
    let zone_id = given
        .dns_zone_id
        .as_ref()
        .map(|id| id.trim().trim_start_matches("/hostedzone/").to_owned());
    let implied = if zone_name.is_some() || zone_id.is_some() {
        DnsKind::Route53
    } else {
        DnsKind::Hosts
    };
    let provider = match given.dns.unwrap_or(implied) {
        DnsKind::Hosts => DnsProvider::Hosts,
        DnsKind::None => DnsProvider::None,
        DnsKind::Route53 => DnsProvider::Route53 { zone_name, zone_id },
        DnsKind::Rfc2136 => {
            let server = problems.take(given.dns_server.ok_or("--dns rfc2136 needs --dns-server"));
            let key_file = given.dns_tsig_key_file.clone();
            let key_file = problems.take(key_file.ok_or("--dns rfc2136 needs --dns-tsig-key-file"));
            match (server, key_file) {
                (Some(server), Some(key_file)) => DnsProvider::Rfc2136 {
                    zone_name,
                    server: server.0,
                    key_file,
                },
                _ => DnsProvider::None,
            }
        }
    };
    DnsSettings {
        provider,
        suffix: given.dns_internal_suffix.clone(),
        api_name: given.dns_api_name.clone(),
    }
}

/// The setting, else the paths in the KUBECONFIG `variable`, else the usual places.
fn kubeconfigs(given: &Fragment, variable: Option<String>) -> Result<Vec<HostPath>, String> {
    if let Some(choice) = &given.kubeconfig {
        return Ok(choice.0.iter().cloned().collect());
    }
    let variable = variable.unwrap_or_default();
    if variable.is_empty() && given.control_plane.is_some() && is_on(given.master) {
        return Ok(vec![HostPath::new(SUPER_ADMIN_KUBECONFIG)]);
    }
    if variable.is_empty() {
        return Ok(USUAL_KUBECONFIGS.map(HostPath::new).into());
    }
    let paths = variable.split(':').filter(|path| !path.is_empty());
    let parsed: Result<_, String> = paths.map(str::parse).collect();
    parsed.map_err(|problem| format!("KUBECONFIG: {problem}"))
}
