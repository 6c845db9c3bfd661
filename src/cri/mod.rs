//! The container runtime, over the socket that kubelet uses too.
//!
//! kubelet makes every container. kubeboot only looks at them, stops them and pulls images.

mod messages;
mod writer;

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, anyhow};
use hyper::http::uri::PathAndQuery;
use messages::*;
use prost::Message;
use serde::Deserialize;
use tokio::time::timeout;
use tonic::{
    client::Grpc,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;
pub use writer::RuntimeWriter;

use crate::{
    host::{Host, blocking},
    model::{HostPath, Image},
};

const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// A host with Docker also has containerd's socket, so cri-dockerd's comes first.
const USUAL_SOCKETS: [&str; 3] = [
    "/run/cri-dockerd.sock",
    "/run/crio/crio.sock",
    "/run/containerd/containerd.sock",
];
const TERMINATION_MESSAGE_PATH: &str = "io.kubernetes.container.terminationMessagePath";
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The reading side of the runtime.
#[derive(Clone)]
pub struct Runtime(Channel);

/// A static pod that kubelet has set up.
pub struct Pod {
    pub uid: String,
    /// The newest comes last.
    pub containers: Vec<PodContainer>,
}

/// One run of a pod's container.
#[derive(Clone, Debug, PartialEq)]
pub struct PodContainer {
    pub id: String,
    pub is_running: bool,
    pub has_exited: bool,
    /// That field of the spec from which kubelet made it.
    pub termination_message_path: Option<String>,
}

/// How a container ended.
pub struct Exit {
    pub code: i32,
    /// The runtime's explanation, if it could not even start the program.
    pub message: String,
}

impl Runtime {
    /// Connects to the first socket at which a runtime answers.
    pub async fn find(host: &Host) -> Result<Self> {
        let host = host.clone();
        let sockets = blocking(move || sockets(&host)).await?;
        let mut problem = anyhow!("no container runtime's socket exists");
        for (path, reachable_at) in sockets {
            match Self::connect(&reachable_at).await {
                Ok(runtime) => return Ok(runtime),
                Err(error) => problem = anyhow!("{path}: {}", error.root_cause()),
            }
        }
        Err(problem)
    }

    async fn connect(socket: &str) -> Result<Self> {
        let endpoint = Endpoint::try_from(format!("unix://{socket}"))?;
        let runtime = Self(timeout(CALL_TIMEOUT, endpoint.connect()).await??);
        let Empty {} = runtime.ask("RuntimeService/Version", Empty {}).await?;
        Ok(runtime)
    }

    /// The static pods that have this label, the newest last. A kubelet that has just started keeps
    /// old pods until it has heard from the API server.
    pub async fn static_pods(&self, label: &str, value: &str) -> Result<Vec<Pod>> {
        self.static_pods_where(|labels| labels.get(label).is_some_and(|it| it == value))
            .await
    }

    /// Like `static_pods`, for those whose labels pass a test.
    pub async fn static_pods_where(
        &self,
        is_wanted: impl Fn(&HashMap<String, String>) -> bool,
    ) -> Result<Vec<Pod>> {
        let ListPodSandboxResponse { mut items } =
            self.ask("RuntimeService/ListPodSandbox", Empty {}).await?;
        items.sort_by_key(|sandbox| sandbox.created_at);
        let mut pods = Vec::new();
        for sandbox in items {
            let source = sandbox.annotations.get("kubernetes.io/config.source");
            let is_static = source.is_some_and(|source| source == "file");
            if sandbox.state == SANDBOX_READY && is_static && is_wanted(&sandbox.labels) {
                let uid = sandbox.metadata.uid;
                let containers = self.containers_of(&uid).await?;
                pods.push(Pod { uid, containers });
            }
        }
        Ok(pods)
    }

    /// The containers of the pod with this UID, the newest last.
    pub async fn containers_of(&self, uid: &str) -> Result<Vec<PodContainer>> {
        self.containers_where("io.kubernetes.pod.uid", |owner| owner == uid)
            .await
    }

    /// The runtime's explanation, if it could not start a container of the static pod of this name.
    pub async fn failure_to_start(&self, pod: &str) -> Result<Option<String>> {
        // kubelet adds the node's name.
        let prefix = format!("{pod}-");
        let containers = self
            .containers_where("io.kubernetes.pod.name", |name| name.starts_with(&prefix))
            .await?;
        let Some(container) = containers.last().filter(|it| it.has_exited) else {
            return Ok(None);
        };
        let exit = self.exit_of(container).await?;
        let has_failed = exit.code != 0 && !exit.message.is_empty();
        Ok(has_failed.then_some(exit.message))
    }

    async fn containers_where(
        &self,
        label: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<PodContainer>> {
        let ListContainersResponse { mut containers } =
            self.ask("RuntimeService/ListContainers", Empty {}).await?;
        containers.retain(|container| container.labels.get(label).is_some_and(|it| is_wanted(it)));
        containers.sort_by_key(|container| container.created_at);
        let describe = |mut container: Container| PodContainer {
            id: container.id,
            is_running: container.state == CONTAINER_RUNNING,
            has_exited: container.state == CONTAINER_EXITED,
            termination_message_path: container.annotations.remove(TERMINATION_MESSAGE_PATH),
        };
        Ok(containers.into_iter().map(describe).collect())
    }

    pub async fn exit_of(&self, container: &PodContainer) -> Result<Exit> {
        let status = self.status_of(container).await?;
        Ok(Exit {
            code: status.exit_code,
            message: status.message,
        })
    }

    /// Whether something is mounted at this path in the container.
    pub async fn has_mount(&self, container: &PodContainer, path: &str) -> Result<bool> {
        let mounts = self.status_of(container).await?.mounts;
        Ok(mounts.iter().any(|mount| mount.container_path == path))
    }

    /// Whether the container has mounted anything from below this directory of the host.
    pub async fn mounts_from(
        &self,
        container: &PodContainer,
        directory: &HostPath,
    ) -> Result<bool> {
        let inside = format!("{directory}/");
        let mounts = self.status_of(container).await?.mounts;
        Ok(mounts
            .iter()
            .any(|mount| mount.host_path.starts_with(&inside)))
    }

    async fn status_of(&self, container: &PodContainer) -> Result<ContainerStatus> {
        let container_id = container.id.clone();
        let request = ContainerRequest { container_id };
        let ContainerStatusResponse { status } =
            self.ask("RuntimeService/ContainerStatus", request).await?;
        Ok(status)
    }

    pub async fn has_image(&self, image: &Image) -> Result<bool> {
        let answer: ImageStatusResponse = self
            .ask("ImageService/ImageStatus", image_request(image))
            .await?;
        Ok(answer.image.is_some())
    }

    async fn ask<A: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<A> {
        let answer = timeout(CALL_TIMEOUT, self.call(method, request)).await;
        let answer = answer.context("the container runtime does not answer")?;
        answer.map_err(|status| anyhow!("the container runtime says: {}", status.message()))
    }

    async fn call<A: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<A, tonic::Status> {
        let path = PathAndQuery::try_from(format!("/runtime.v1.{method}"))
            .map_err(|error| tonic::Status::from_error(error.into()))?;
        let mut client = Grpc::new(self.0.clone());
        let ready = client.ready().await;
        ready.map_err(|error| tonic::Status::from_error(error.into()))?;
        let request = tonic::Request::new(request);
        let answer = client.unary(request, path, ProstCodec::default()).await?;
        Ok(answer.into_inner())
    }
}

fn image_request(image: &Image) -> ImageRequest {
    let image = image.to_string();
    ImageRequest {
        image: ImageSpec { image },
    }
}

/// The sockets that exist: the one that kubelet's file names, and then the usual ones. Each comes
/// with the path at which this process reaches it.
fn sockets(host: &Host) -> Result<Vec<(HostPath, String)>> {
    let mut found = Vec::new();
    let usual = USUAL_SOCKETS.map(HostPath::new);
    for path in kubelets_socket(host).into_iter().chain(usual) {
        if host.exists(&path)? {
            let reachable_at = host.own_path(&path)?;
            found.push((path, reachable_at));
        }
    }
    Ok(found)
}

fn kubelets_socket(host: &Host) -> Option<HostPath> {
    /// The one key of kubelet's file that matters here.
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct KubeletConfig {
        container_runtime_endpoint: String,
    }

    let text = host.read_text(&HostPath::new(KUBELET_CONFIG)).ok()??;
    let config: KubeletConfig = serde_saphyr::from_str(&text).ok()?;
    let path = config.container_runtime_endpoint.strip_prefix("unix://")?;
    path.parse().ok()
}
