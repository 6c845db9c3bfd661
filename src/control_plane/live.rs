//! Asking the running control plane: this node's pods, and the API.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use tokio::time::timeout;

use super::{
    cluster_record::{ClusterRecord, NAME, NAMESPACE},
    paths::Component,
    view::{ClusterState, ComponentState},
};
use crate::{
    cri::Runtime,
    host::{Host, blocking},
    kubernetes::{ApiAccess, check_anonymously, secure_port},
    model::KubernetesVersion,
    static_pod::PodLog,
};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The state of each component that has a manifest. `address` is this machine's.
pub async fn components(
    host: &Host,
    api: &ApiAccess,
    address: IpAddr,
    manifests: &BTreeMap<Component, String>,
) -> BTreeMap<Component, ComponentState> {
    let runtime = Runtime::find(host).await;
    let mut states = BTreeMap::new();
    for (&component, manifest) in manifests {
        let mut state = match &runtime {
            Ok(runtime) => running(host, runtime, component).await,
            Err(error) => ComponentState::down(format!("{error:#}")),
        };
        if state.container.is_some() {
            let port = secure_port(manifest).unwrap_or(component.usual_port());
            state.health = match component {
                Component::ApiServer => api.check((address, port).into()).await,
                _ => check_anonymously((Ipv4Addr::LOCALHOST, port).into(), "/healthz").await,
            };
        }
        states.insert(component, state);
    }
    states
}

/// What the runtime says of a component. Its health is still to be asked.
async fn running(host: &Host, runtime: &Runtime, component: Component) -> ComponentState {
    let pods = runtime.static_pods("component", component.name()).await;
    let pod = match pods.map(|mut pods| pods.pop()) {
        Ok(Some(pod)) => pod,
        Ok(None) => return ComponentState::down("kubelet has not set up its pod"),
        Err(error) => return ComponentState::down(format!("{error:#}")),
    };
    let mut state = ComponentState::down("kubelet has not started it; can it pull the image?");
    state.pod = Some(pod.uid);
    match pod.containers.last() {
        Some(newest) if newest.is_running => state.container = Some(newest.clone()),
        Some(newest) if newest.has_exited => state.health = Err(exit_reason(host, component).await),
        _ => {}
    }
    state
}

async fn exit_reason(host: &Host, component: Component) -> String {
    let host = host.clone();
    let name = component.name();
    let log = blocking(move || Ok(PodLog::read(&host, NAMESPACE, name, name))).await;
    let line = match log {
        Ok(Some(log)) => log.fatal_line().or(log.last_line()),
        _ => None,
    };
    format!("it has exited: {}", line.unwrap_or_default())
}

/// Reads what the cluster has stored, through the API server at this address.
pub async fn cluster(api: &ApiAccess, via: SocketAddr, with_version: bool) -> Result<ClusterState> {
    let maps = config_maps(api, via).await?;
    let record = match read(&maps, NAME).await? {
        Some(map) => ClusterRecord::read(map)?,
        None => ClusterRecord::default(),
    };
    let mut version = None;
    if with_version {
        version = read(&maps, "kubeadm-config").await?.and_then(version_in);
    }
    Ok(ClusterState {
        record,
        version,
        via,
    })
}

pub async fn config_maps(api: &ApiAccess, via: SocketAddr) -> Result<Api<ConfigMap>> {
    let connection = api.connect_to(via).await?;
    Ok(Api::namespaced(connection.client, NAMESPACE))
}

async fn read(maps: &Api<ConfigMap>, name: &str) -> Result<Option<ConfigMap>> {
    let answer = timeout(REQUEST_TIMEOUT, maps.get_opt(name)).await;
    answer.context("no answer")?.map_err(|error| match error {
        kube::Error::Api(status) => anyhow!("{}", status.message),
        other => anyhow!("{}", anyhow::Error::from(other).root_cause()),
    })
}

fn version_in(kubeadm_config: ConfigMap) -> Option<KubernetesVersion> {
    let text = kubeadm_config.data?.remove("ClusterConfiguration")?;
    let document: serde_json::Value = serde_saphyr::from_str(&text).ok()?;
    document.get("kubernetesVersion")?.as_str()?.parse().ok()
}
