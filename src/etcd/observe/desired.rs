//! What the settings ask of one member.

use anyhow::{Context, Result};

use super::ObserverInputs;
use crate::{
    config::no_ports,
    etcd::state::{Addressing, Desired, Pins, Pod},
    model::ClusterKey,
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
    let image = match &own.image {
        Some(image) => image.clone(),
        None => DEFAULT_IMAGE.parse().map_err(anyhow::Error::msg)?,
    };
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

/// It changes whenever the trusted CAs do.
fn digest(trust: &Trust) -> String {
    let pem = trust.clients.bundle().pem() + &trust.peers.bundle().pem();
    format!("sha256:{:.32}", sha256(pem.as_bytes()))
}
