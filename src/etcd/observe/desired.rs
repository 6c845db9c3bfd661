//! What the settings ask of one member.

use anyhow::{Context, Result};

use super::ObserverInputs;
use crate::{
    config::{ClusterSettings, KopsSettings, no_ports},
    etcd::state::{Addressing, Desired, Kops, ManagerUrls, Pins, Pod},
    model::{ClusterKey, DnsName, Image, KopsSpec, LocalMember, MemberName},
    x509::{Trust, sha256},
};

/// For new clusters only: the newest patch of the release line that the lab runs.
const DEFAULT_IMAGE: &str = "gcr.io/etcd-development/etcd:v3.5.33";

pub fn desired(
    inputs: &ObserverInputs,
    key: &ClusterKey,
    local: &LocalMember,
    trust: Option<&Trust>,
) -> Result<Desired> {
    let settings = &inputs.settings;
    let own = settings.clusters.get(key).with_context(|| no_ports(key))?;
    let image = image_for_new_cluster(own)?;
    let mut desired = Desired {
        cluster: inputs.cluster.clone(),
        addressing: Addressing {
            key: key.clone(),
            tls: !settings.plain_http,
            suffix: inputs.suffix.clone(),
            client_port: own.ports.client,
            peer_port: own.ports.peer,
            metrics_port: own.ports.metrics,
            members: [].into(),
        },
        pod: Pod {
            image,
            heartbeat_ms: settings.heartbeat_ms,
            election_ms: settings.election_ms,
            quota_bytes: own.quota_bytes,
            auto_compaction: own.auto_compaction,
            extra_config: own.extra_config.clone(),
            inherited: false,
            trust: trust.map(digest),
        },
        image_is_set: own.image.is_some(),
        ca: trust.map(|trust| Pins {
            clients: trust.clients.pin(),
            peers: trust.peers.pin(),
        }),
        learner_timeout: settings.learner_timeout,
        restart_timeout: settings.restart_timeout,
        inherited: None,
        list_is_remembered: local.mount.volume.keys_without_list().any(|it| it == key),
        kops: None,
    };
    if let Some(kops) = &settings.kops {
        let spec = inputs.kops_spec.borrow().clone();
        follow_kops(&mut desired, kops, spec, &local.spec.member);
    }
    Ok(desired)
}

/// In kops' pod, the size and the version come from its cluster spec.
fn follow_kops(
    desired: &mut Desired,
    settings: &KopsSettings,
    spec: Result<KopsSpec, String>,
    member: &MemberName,
) {
    if let Ok(KopsSpec {
        image: Some(image), ..
    }) = &spec
    {
        desired.pod.image = image.clone();
        desired.image_is_set = true;
    }
    desired.kops = Some(Kops {
        urls: manager_urls(settings, &desired.addressing, member),
        member_count: match spec {
            Ok(KopsSpec { image: None, .. }) => {
                Err("this pod lacks its version of etcd".to_owned())
            }
            spec => spec.map(|spec| spec.member_count),
        },
    });
}

fn manager_urls(
    settings: &KopsSettings,
    addressing: &Addressing,
    member: &MemberName,
) -> ManagerUrls {
    let scheme = addressing.scheme();
    let host = addressing.host(member);
    let client_host = settings
        .client_host
        .as_ref()
        .map_or(host.clone(), DnsName::to_string);
    ManagerUrls {
        client: format!("{scheme}://{client_host}:{}", addressing.client_port),
        quarantine: format!("{scheme}://{host}:{}", settings.quarantine_port),
    }
}

/// The setting, or else the default.
pub fn image_for_new_cluster(settings: &ClusterSettings) -> Result<Image> {
    match &settings.image {
        Some(image) => Ok(image.clone()),
        None => DEFAULT_IMAGE.parse().map_err(anyhow::Error::msg),
    }
}

/// The names that clients dial, beyond the member's own. Cilium dials the API's name.
pub fn extra_names(inputs: &ObserverInputs, key: &ClusterKey) -> Vec<String> {
    let settings = inputs.settings.clusters.get(key);
    match settings.and_then(|own| own.extra_names.clone()) {
        Some(names) => names,
        None if key.is_cilium() => vec![format!("api.internal.{}", inputs.cluster)],
        None => Vec::new(),
    }
}

/// It changes whenever the trusted CAs do.
fn digest(trust: &Trust) -> String {
    let pem = trust.clients.bundle().pem() + &trust.peers.bundle().pem();
    format!("sha256:{:.32}", sha256(pem.as_bytes()))
}
