//! Stopping and restarting the member's etcd. Its pod stays if the container runtime lets it.

use anyhow::Result;
use tracing::warn;

use super::{
    RestartPod, read_files,
    render::{CONFIG, PAUSED},
};
use crate::{
    etcd::disk::Layout,
    host::{HostWriter, PUBLIC},
    reconcile::{Executor, Subject},
    static_pod::{Runner, RunningPod},
};

/// Stops etcd, and keeps kubelet from starting it.
pub async fn pause(writer: &HostWriter, layout: &Layout) -> Result<()> {
    if let Some(pod) = running_pod(writer, layout).await {
        let owned = layout.clone();
        let marked = writer.blocking(move |writer| mark_paused(writer, &owned));
        // A volume that is full or failing must not keep etcd from being stopped.
        if marked.await.unwrap_or(false) {
            return pod.stop().await;
        }
    }
    let pod = layout.pod();
    writer.blocking(move |writer| pod.unlink(writer)).await
}

/// False if the pod would not heed the mark.
fn mark_paused(writer: &HostWriter, layout: &Layout) -> Result<bool> {
    let volume = writer.on(&layout.mount);
    // The agent and an operator's command may both be at this.
    let _lock = volume.lock_directory(&layout.pod_files())?;
    if !read_files(writer.host(), layout)?.pod_can_stay(layout) {
        return Ok(false);
    }
    let path = layout.pod_files().join(CONFIG);
    volume.write(&path, PAUSED.as_bytes(), PUBLIC)?;
    Ok(true)
}

/// etcd stops before the manifest is written, so under a current manifest it has read the current
/// configuration. Its container may still be of the earlier manifest.
pub async fn restart(writer: &HostWriter, layout: &Layout, restart: RestartPod) -> Result<()> {
    if restart.in_place
        && let Some(pod) = running_pod(writer, layout).await
    {
        pod.stop().await?;
        if let Some(config) = &restart.config {
            // The paused pod may have another image than the new data needs.
            pod.write(writer, &restart.manifest).await?;
            writer.execute(config).await?;
        }
        return pod.start(writer, &layout.pod(), &restart.manifest).await;
    }
    let mut edits = Vec::from_iter(restart.config);
    edits.push(restart.manifest);
    let port = restart.client_port;
    layout.pod().replace(writer, &edits, port).await
}

async fn running_pod(writer: &HostWriter, layout: &Layout) -> Option<RunningPod> {
    if layout.runner() == Runner::Agent {
        return None;
    }
    match RunningPod::find(writer, &layout.key.cluster_name()).await {
        Ok(pod) => Some(pod),
        Err(error) => {
            let subject = Subject::Etcd(layout.key.clone());
            warn!("{subject}: the pod cannot stay, which makes kubelet slower: {error:#}");
            None
        }
    }
}
