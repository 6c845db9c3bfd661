//! Starting, stopping and restarting a static pod, by a symlink to its manifest.

use std::{collections::HashMap, net::Ipv4Addr, time::Duration};

use anyhow::{Result, ensure};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tracing::debug;

use crate::{
    cri::{Pod, RuntimeWriter},
    host::{FileEdit, HostWriter, PUBLIC},
    model::HostPath,
    reconcile::Executor,
};

/// The directory that kubelet watches.
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
/// For pods that come and go. No such namespace exists, so they get no mirror pod, and their end
/// never makes kubelet wait for the API server.
pub const SCRATCH_NAMESPACE: &str = "kubeboot-scratch";
/// The label by which the runtime's containers are found.
pub const APP_LABEL: &str = "k8s-app";
const KUBELET_HEALTH_PORT: u16 = 10248;
const KUBELET_PORT: u16 = 10250;
pub const NO_KUBELET: &str = "kubelet listens on neither of its usual ports";
const STOP_GRACE: Duration = Duration::from_secs(10);
/// A pod that returns before kubelet has cleared the old one away starts up to 15 s later.
pub const KUBELET_CLEAN_UP: Duration = Duration::from_secs(4);
/// The pod's grace period, after which kubelet kills it, and a little more.
const STOP_TIMEOUT: Duration = Duration::from_secs(35);
const STOP_POLL: Duration = Duration::from_millis(200);

/// Who runs a pod while it is linked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runner {
    Kubelet,
    /// The agent, as a child process. It leaves nothing to clear away.
    Agent,
}

/// A pod whose manifest is kept outside kubelet's directory. It runs while it is linked.
#[derive(Clone)]
pub struct StaticPod {
    /// Its program, for messages.
    pub program: &'static str,
    /// The value of its [`APP_LABEL`].
    pub app: String,
    pub manifest: HostPath,
    /// For kubelet, in [`MANIFESTS`].
    pub link: HostPath,
    /// A file in /run whose time says when the pod was last linked since the boot.
    pub stamp: Option<HostPath>,
    pub runner: Runner,
}

impl StaticPod {
    /// Lets kubelet start it.
    pub fn link(&self, writer: &HostWriter) -> Result<()> {
        writer.link(&self.link, &self.manifest)?;
        match &self.stamp {
            Some(stamp) => writer.write(stamp, b"", PUBLIC),
            None => Ok(()),
        }
    }

    /// Makes kubelet stop it.
    pub fn unlink(&self, writer: &HostWriter) -> Result<()> {
        writer.remove(&self.link)
    }

    /// Unlinks it, and stops its containers if the runtime can be reached. A kubelet that has not
    /// heard from its API server since it started would leave them running.
    pub async fn remove(&self, writer: &HostWriter) -> Result<()> {
        self.remove_within(writer, STOP_GRACE).await
    }

    /// Like `remove`, for a pod that has nothing to save.
    pub async fn kill(&self, writer: &HostWriter) -> Result<()> {
        self.remove_within(writer, Duration::ZERO).await
    }

    async fn remove_within(&self, writer: &HostWriter, grace: Duration) -> Result<()> {
        let pod = self.clone();
        writer.blocking(move |writer| pod.unlink(writer)).await?;
        if self.runner == Runner::Kubelet
            && let Err(error) = self.stop_containers(writer, grace).await
        {
            debug!("it is left to kubelet to stop {}: {error:#}", self.app);
        }
        Ok(())
    }

    async fn stop_containers(&self, writer: &HostWriter, grace: Duration) -> Result<()> {
        let runtime = runtime_beside_kubelet(writer).await?;
        for pod in pods_of(&runtime, &self.app).await? {
            for container in pod.containers.iter().filter(|it| it.is_running) {
                runtime.stop(container, grace).await?;
            }
        }
        Ok(())
    }

    /// Removes the pod that listens on `port`, makes the edits, and has kubelet make a new pod.
    ///
    /// kubelet takes up to 31 s to notice an edited manifest, but notices a link at once.
    pub async fn replace(&self, writer: &HostWriter, edits: &[FileEdit], port: u16) -> Result<()> {
        // kubelet must stop it itself, or it would start no pod of that name with another UID.
        let pod = self.clone();
        writer.blocking(move |writer| pod.unlink(writer)).await?;
        let replaced = self.edit_once_stopped(writer, edits, port).await;
        // The pod is linked again even after a failure, so that it does not stay down.
        let pod = self.clone();
        writer.blocking(move |writer| pod.link(writer)).await?;
        replaced
    }

    async fn edit_once_stopped(
        &self,
        writer: &HostWriter,
        edits: &[FileEdit],
        port: u16,
    ) -> Result<()> {
        ensure!(
            has_stopped_within(STOP_TIMEOUT, port).await,
            "{} did not stop; is kubelet running?",
            self.program
        );
        if self.runner == Runner::Kubelet {
            sleep(KUBELET_CLEAN_UP).await;
        }
        for edit in edits {
            writer.execute(edit).await?;
        }
        Ok(())
    }
}

/// A pod's [`APP_LABEL`]. One that was adopted in place keeps kubeadm's labels until the next boot,
/// and kubeadm has no such label.
pub fn app_of(labels: &HashMap<String, String>) -> Option<&str> {
    let label = labels.get(APP_LABEL).or(labels.get("component"));
    label.map(String::as_str)
}

pub(super) async fn pods_of(runtime: &RuntimeWriter, app: &str) -> Result<Vec<Pod>> {
    runtime
        .reader
        .static_pods_where(|labels| app_of(labels) == Some(app))
        .await
}

/// Fails unless kubelet runs too, since nothing else would start a container that is stopped.
pub(super) async fn runtime_beside_kubelet(writer: &HostWriter) -> Result<RuntimeWriter> {
    ensure!(has_kubelet().await, NO_KUBELET);
    RuntimeWriter::find(writer).await
}

/// Whether kubelet runs on this node.
pub async fn has_kubelet() -> bool {
    is_listening(KUBELET_HEALTH_PORT).await || is_listening(KUBELET_PORT).await
}

/// Whether anything accepts connections on this port of the loopback address.
pub async fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .await
        .is_ok()
}

/// Waits until nothing listens on `port`. False if that takes longer than `limit`.
pub async fn has_stopped_within(limit: Duration, port: u16) -> bool {
    let stopped = async {
        while is_listening(port).await {
            sleep(STOP_POLL).await;
        }
    };
    timeout(limit, stopped).await.is_ok()
}
