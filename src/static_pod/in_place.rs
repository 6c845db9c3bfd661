//! Restarting a static pod's process while the pod stays.
//!
//! When a static pod goes, kubelet deletes its mirror pod, and does nothing else until the API
//! server answers. If that pod was the API server's etcd, this takes minutes. A manifest that keeps
//! the pod's UID is only an update.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    StaticPod,
    link::{pods_of, runtime_beside_kubelet},
};
use crate::{
    cri::RuntimeWriter,
    host::{FileEdit, HostWriter},
    reconcile::Executor,
};

/// A change to it makes kubelet look at the pod at once.
const RESTART_ANNOTATION: &str = "kubeboot/restarted-at";
/// etcd waits seconds for its clients' watches to end, which they never do. It loses no write that
/// it has acknowledged by being killed.
const GRACE: Duration = Duration::from_secs(1);
/// kubelet lists the containers once a second, and acts on its last list.
const KUBELET_RELIST: Duration = Duration::from_secs(1);
const MAX_PROMPTS: usize = 5;
const POLL: Duration = Duration::from_millis(100);

/// A static pod that kubelet has set up, with the means to stop its containers.
pub struct RunningPod {
    runtime: RuntimeWriter,
    uid: String,
}

impl RunningPod {
    /// The pod whose [`APP_LABEL`] is `name`. An error says why there is none.
    pub async fn find(writer: &HostWriter, name: &str) -> Result<Self> {
        let runtime = runtime_beside_kubelet(writer).await?;
        let pods = pods_of(&runtime, name).await?;
        let [pod] = &pods[..] else {
            bail!("the container runtime has {} such pods", pods.len());
        };
        let uid = pod.uid.clone();
        Ok(Self { runtime, uid })
    }

    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// The manifest, under this pod's UID.
    pub fn as_update(&self, manifest: &str) -> Result<String> {
        as_update(manifest, &self.uid, Timestamp::now())
    }

    /// Ends every container. One that kubelet starts afterwards mounts its directories afresh.
    pub async fn stop(&self) -> Result<()> {
        let containers = self.runtime.reader.containers_of(&self.uid).await?;
        self.runtime.discard(&containers, GRACE).await
    }

    /// Writes the manifest under this pod's UID. kubelet reads it within 20 s.
    pub async fn write(&self, writer: &HostWriter, manifest: &FileEdit) -> Result<()> {
        let text = self.as_update(manifest.content())?;
        writer.execute(&manifest.with_content(text)).await?;
        Ok(())
    }

    /// Writes the manifest, and prompts kubelet until it makes a container.
    pub async fn start(&self, writer: &HostWriter, pod: &StaticPod, edit: &FileEdit) -> Result<()> {
        for _ in 0..MAX_PROMPTS {
            self.write(writer, edit).await?;
            let pod = pod.clone();
            writer.blocking(move |writer| pod.link(writer)).await?;
            if self.has_container_within(KUBELET_RELIST).await? {
                break;
            }
        }
        Ok(())
    }

    /// Whether the newest container has a mount at this path. `None` if there is none yet.
    pub async fn has_mount(&self, path: &str) -> Result<Option<bool>> {
        let runtime = &self.runtime.reader;
        match runtime.containers_of(&self.uid).await?.last() {
            Some(container) => runtime.has_mount(container, path).await.map(Some),
            None => Ok(None),
        }
    }

    async fn has_container_within(&self, limit: Duration) -> Result<bool> {
        let deadline = Instant::now() + limit;
        while Instant::now() < deadline {
            sleep(POLL).await;
            let containers = self.runtime.reader.containers_of(&self.uid).await?;
            if !containers.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn as_update(manifest: &str, uid: &str, now: Timestamp) -> Result<String> {
    let mut pod: Value = serde_saphyr::from_str(manifest)?;
    pod["metadata"]["uid"] = uid.into();
    pod["metadata"]["annotations"][RESTART_ANNOTATION] = now.to_string().into();
    Ok(serde_saphyr::to_string(&pod)?)
}
