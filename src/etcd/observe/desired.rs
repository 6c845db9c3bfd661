//! What the settings ask of one member.

use anyhow::{Context, Result};

use super::ObserverInputs;
use crate::{
    config::{ClusterSettings, no_ports},
    etcd::state::{Addressing, Desired, Pins, Pod},
    model::{ClusterKey, Image},
    x509::{Trust, sha256},
};

/// For new clusters only: the newest patch of the release line that the lab runs.
const DEFAULT_IMAGE: &str = "gcr.io/etcd-development/etcd:v3.5.33";

pub fn desired(
    inputs: &ObserverInputs,
    key: &ClusterKey,
    trust: Option<&Trust>,
) -> Result<Desired> {
    let settings = &inputs.settings;
    let own = settings.clusters.get(key).with_context(|| no_ports(key))?;
    let image = image_for_new_cluster(own)?;
    Ok(Desired {
        cluster: inputs.cluster.clone(),
        addressing: Addressing {
            key: key.clone(),
            tls: !settings.plain_http,
            suffix: inputs.suffix.clone(),
            client_port: own.ports.client,
            peer_port: own.ports.peer,
            metrics_port: own.ports.metrics,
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
    })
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
