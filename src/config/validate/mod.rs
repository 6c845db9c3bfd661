//! Defaults, and the checks that span several settings.

mod cloud;
mod etcd;

use std::{fmt, str::FromStr, time::Duration};

use cloud::cloud;
use etcd::etcd;
pub use etcd::no_ports;

use super::{
    Fragment,
    periods::Period,
    settings::*,
    values::{DnsKind, List, LogFormat, Switch},
};
use crate::model::{Encryption, HostPath};

const USUAL_KUBECONFIGS: [&str; 3] = [
    "/etc/kubernetes/admin.conf",
    "/var/lib/kops/kubeconfig",
    "/root/.kube/config",
];
const DEFAULT_TAINTS: &str = "node-role.kubernetes.io/control-plane:NoSchedule";
const DEFAULT_LABELS: &str = "node-role.kubernetes.io/control-plane,kops.k8s.io/kops-controller-pki,\
                              node.kubernetes.io/exclude-from-external-load-balancers";
const MINUTE: Duration = Duration::from_secs(60);
/// Leaves time to pull etcd's image and to receive a snapshot.
const POD_TIMEOUT: Duration = Duration::from_secs(180);
const DAY: Duration = Duration::from_secs(86_400);

/// All that is wrong so far. A check that fails leaves some value in its place, so that the others still run.
#[derive(Default)]
struct Problems(Vec<String>);

impl Problems {
    fn require(&mut self, condition: bool, problem: &str) {
        self.0.extend((!condition).then(|| problem.to_owned()));
    }

    fn take<T>(&mut self, checked: Result<T, impl Into<String>>) -> Option<T> {
        checked.map_err(|problem| self.0.push(problem.into())).ok()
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
    setting
        .map_or_else(|| default.parse(), Ok)
        .map(|list| list.0)
}

pub fn settings(
    given: Fragment,
    kubeconfig_variable: Option<String>,
) -> Result<Settings, Vec<String>> {
    let mut problems = Problems::default();
    let root = super::root(&given);
    let cloud = cloud(&given, &mut problems);
    let (etcd, backups) = (etcd(&given, &mut problems), backups(&given));
    let (certificates, dns) = (
        certificates(&given, &mut problems),
        dns(&given, &mut problems),
    );
    let kubeconfigs = problems
        .take(kubeconfigs(&given, kubeconfig_variable))
        .unwrap_or_default();
    let taints = problems
        .take(list(given.taints, DEFAULT_TAINTS))
        .unwrap_or_default();
    let labels = problems
        .take(list(given.node_labels, DEFAULT_LABELS))
        .unwrap_or_default();
    let Some(cloud) = cloud.filter(|_| problems.0.is_empty()) else {
        return Err(problems.0);
    };
    Ok(Settings {
        root,
        cloud,
        master: is_on(given.master),
        internal_ip: given.internal_ip.map(|address| address.0),
        sync_interval: period(given.sync_interval, MINUTE),
        verbosity: given.v.map_or(0, |level| level.0),
        log_format: given.log_format.unwrap_or(LogFormat::Text),
        status_address: given
            .status_address
            .map_or(Some(([127, 0, 0, 1], 3985).into()), |address| address.0),
        start_kubelet: given.start_kubelet.is_none_or(|switch| switch.0),
        etcd,
        backups,
        certificates,
        dns,
        kubeconfigs,
        taints: if given.apply_taints.is_none_or(|switch| switch.0) {
            taints
        } else {
            Vec::new()
        },
        labels,
        channels: given.channels.map(|list| list.0).unwrap_or_default(),
        cluster_id: given.cluster_id,
        node_name: given.node_name,
    })
}

fn backups(given: &Fragment) -> BackupSettings {
    BackupSettings {
        store: given.etcd_backup_store.clone(),
        interval: given
            .etcd_backup_interval
            .map_or(15 * MINUTE, |interval| interval.0),
        verify_interval: period(given.etcd_backup_verify_interval, DAY),
        retention: given
            .etcd_backup_retention
            .map_or(90 * DAY, |retention| retention.0),
        encryption: given.etcd_backup_encryption.unwrap_or(Encryption::Bucket),
    }
}

fn certificates(given: &Fragment, problems: &mut Problems) -> CertificateSettings {
    let files = |paths: [&Option<HostPath>; 3], stem: &str| match paths.map(Clone::clone) {
        [Some(ca), Some(certificate), Some(key)] => Ok(Some(SuppliedFiles {
            ca,
            certificate,
            key,
        })),
        [None, None, None] => Ok(None),
        _ => Err(format!(
            "--{stem}-ca, --{stem}-cert and --{stem}-key go together"
        )),
    };
    let clients = files([&given.tls_ca, &given.tls_cert, &given.tls_key], "tls");
    let has_clients = !matches!(clients, Ok(None));
    let clients = problems.take(clients).flatten();
    let peers = problems
        .take(files(
            [&given.peer_ca, &given.peer_cert, &given.peer_key],
            "peer",
        ))
        .flatten();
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
            let key_file = problems.take(
                given
                    .dns_tsig_key_file
                    .clone()
                    .ok_or("--dns rfc2136 needs --dns-tsig-key-file"),
            );
            server
                .zip(key_file)
                .map_or(DnsProvider::None, |(server, key_file)| {
                    DnsProvider::Rfc2136 {
                        zone_name,
                        server: server.0,
                        key_file,
                    }
                })
        }
    };
    DnsSettings {
        provider,
        suffix: given.dns_internal_suffix.clone(),
        api_name: given.dns_api_name.clone(),
    }
}

fn kubeconfigs(given: &Fragment, variable: Option<String>) -> Result<Vec<HostPath>, String> {
    match (&given.kubeconfig, variable.filter(|list| !list.is_empty())) {
        (Some(choice), _) => Ok(choice.0.iter().cloned().collect()),
        (None, Some(list)) => {
            let paths = list.split(':').filter(|path| !path.is_empty());
            paths
                .map(|path| {
                    path.parse()
                        .map_err(|problem| format!("KUBECONFIG: {problem}"))
                })
                .collect()
        }
        (None, None) => Ok(USUAL_KUBECONFIGS.map(HostPath::new).into()),
    }
}
