//! Asking the running control plane: this node's pods, and the API.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use tokio::time::{Instant, timeout};

use super::{
    cluster_record::{ClusterRecord, NAME, NAMESPACE},
    paths::Component,
    plan,
    view::{ClusterState, ComponentState, View},
};
use crate::{
    cri::Runtime,
    etcd::Cluster,
    host::{Host, blocking},
    kubernetes::{ApiAccess, check_anonymously, secure_port},
    model::{KubernetesVersion, MemberName},
    static_pod::{PodLog, has_kubelet},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Asks, and remembers for how long the answers have been the same.
pub struct Live {
    host: Host,
    pub api: ApiAccess,
    /// This machine's.
    address: IpAddr,
    api_down_since: Option<Instant>,
    /// The resource version of the cluster's record, and when that was first seen.
    last_record: Option<(Option<String>, Instant)>,
}

impl Live {
    pub fn new(host: Host, api: ApiAccess, address: IpAddr) -> Self {
        Self {
            host,
            api,
            address,
            api_down_since: None,
            last_record: None,
        }
    }

    /// Adds this node's pods to `view`, and the cluster's record through any API server that is
    /// ready. Fails only if the container runtime does not answer.
    pub async fn observe(&mut self, main: &Cluster, view: &mut View) -> Result<()> {
        let port = view.config.port();
        let manifests = &view.files.manifests;
        view.components = components(&self.host, &self.api, self.address, manifests).await?;
        let progress = view.files.progress.as_ref();
        let is_in_rollout = progress.is_some_and(|it| it.rollout.is_some());
        if is_in_rollout {
            view.has_kubelet = has_kubelet().await;
        }

        let own = view.components.get(&Component::ApiServer);
        let mut via = match own.map(|state| state.health.clone()) {
            Some(Ok(())) => Ok(SocketAddr::new(self.address, port)),
            Some(Err(why)) => Err(why),
            None => Err("this node has none".to_owned()),
        };
        let wants_change = plan::wants_change(view);
        if wants_change {
            for (member, readiness) in self.ask_others(main, port).await {
                if let (Err(_), Ok(address)) = (&via, &readiness) {
                    via = Ok(*address);
                }
                view.others.insert(member, readiness.map(drop));
            }
        }
        match via {
            Ok(via) => self.read_record(via, wants_change, view).await,
            // The others are asked only for a change, so only then is it known that none is ready.
            Err(why) if wants_change => {
                view.api_down = self.api_down_since.get_or_insert(Instant::now()).elapsed();
                view.cluster = Err(why);
                return Ok(());
            }
            Err(why) => view.cluster = Err(why),
        }
        self.api_down_since = None;
        if !is_in_rollout && let Ok(cluster) = &view.cluster {
            let reads = read_again(&self.api, cluster.via, main.members().len());
            view.reads = match timeout(REQUEST_TIMEOUT, reads).await {
                Ok(result) => result.map_err(|error| format!("{error:#}")),
                Err(_) => Err("no answer".to_owned()),
            };
        }
        Ok(())
    }

    async fn read_record(&mut self, via: SocketAddr, with_version: bool, view: &mut View) {
        let read = cluster(&self.api, via, with_version).await;
        view.cluster = read.map_err(|error| format!("{error:#}"));
        let Ok(cluster) = &view.cluster else {
            return;
        };
        let version = &cluster.record.resource_version;
        match &self.last_record {
            Some((last, since)) if last == version => view.record_unchanged = since.elapsed(),
            _ => self.last_record = Some((version.clone(), Instant::now())),
        }
    }

    /// The address of each other master's API server, or why that is not ready.
    async fn ask_others(
        &self,
        main: &Cluster,
        port: u16,
    ) -> Vec<(MemberName, Result<SocketAddr, String>)> {
        let check = async |member: &MemberName| {
            let address = main.address_of(member).ok_or("its address is unknown")?;
            let address = SocketAddr::new(address, port);
            self.api.check(address).await.map(|()| address)
        };
        let others = Vec::from_iter(main.members().iter().filter(|it| *it != main.me()));
        let answers = join_all(others.iter().map(|member| check(member))).await;
        others.into_iter().cloned().zip(answers).collect()
    }
}

/// The state of each component that has a manifest. `address` is this machine's.
///
/// Fails if the runtime does not answer, since that does not mean that nothing runs.
async fn components(
    host: &Host,
    api: &ApiAccess,
    address: IpAddr,
    manifests: &BTreeMap<Component, String>,
) -> Result<BTreeMap<Component, ComponentState>> {
    let runtime = Runtime::find(host).await?;
    let mut states = BTreeMap::new();
    for (&component, manifest) in manifests {
        let pod = runtime
            .static_pods("component", component.name())
            .await?
            .pop();
        let newest = pod.as_ref().and_then(|pod| pod.containers.last().cloned());
        let port = secure_port(manifest).unwrap_or(component.usual_port());
        let health = match &newest {
            Some(it) if it.is_running && component == Component::ApiServer => {
                api.check((address, port).into()).await
            }
            Some(it) if it.is_running => {
                check_anonymously((Ipv4Addr::LOCALHOST, port).into(), "/healthz").await
            }
            Some(it) if it.has_exited => Err(exit_reason(host, component).await),
            _ if pod.is_some() => Err("kubelet has yet to pull and start it".to_owned()),
            _ => Err("kubelet has not set up its pod".to_owned()),
        };
        let state = ComponentState {
            pod: pod.map(|pod| pod.uid),
            container: newest.filter(|container| container.is_running),
            health,
        };
        states.insert(component, state);
    }
    Ok(states)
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
async fn cluster(api: &ApiAccess, via: SocketAddr, with_version: bool) -> Result<ClusterState> {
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

/// An API server asks etcd's members in turn, so one answer, like one passed check, vouches for
/// one member only. These reads follow that of the record, and so reach the others, unless another
/// client's call comes between them.
async fn read_again(api: &ApiAccess, via: SocketAddr, members: usize) -> Result<()> {
    let maps = config_maps(api, via).await?;
    for _ in 1..members {
        read(&maps, NAME).await?;
    }
    Ok(())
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
