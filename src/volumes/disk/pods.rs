//! The static pods that run from a volume.

use anyhow::Result;

use crate::{
    cri::{PodContainer, Runtime},
    host::{Entry, Host},
    model::HostPath,
    static_pod::{MANIFESTS, SCRATCH_NAMESPACE, app_of},
};

const MEMBER_MANIFEST_PREFIX: &str = "k8s.io/manifests/etcd";
/// Each of our pods mounts something from below this directory of its volume.
const POD_FILES: &str = "kubeboot/etcd";
/// The pod of a restore or a verification has its manifest here, and its data on the volume.
const SCRATCH_MANIFEST_PREFIX: &str = "/run/kubeboot/scratch-";

/// Our links in kubelet's directory whose pods use the filesystem at `mount`. That filesystem is
/// not read.
pub fn links_into(host: &Host, mount: &HostPath) -> Result<Vec<HostPath>> {
    let directory = HostPath::new(MANIFESTS);
    let inside = format!("{mount}/");
    let mut links = Vec::new();
    for name in host.list(&directory)?.unwrap_or_default() {
        let link = directory.join(name);
        let Some(Entry::Symlink(target)) = host.entry(&link)? else {
            continue;
        };
        let uses_volume = if target.starts_with(SCRATCH_MANIFEST_PREFIX) {
            host.read_text(&link)?
                .is_some_and(|manifest| manifest.contains(&format!("\"{inside}")))
        } else {
            target.starts_with(&format!("{inside}{MEMBER_MANIFEST_PREFIX}"))
        };
        if uses_volume {
            links.push(link);
        }
    }
    Ok(links)
}

/// The running containers of our pods that use the filesystem at `mount`, or the one that was there.
pub async fn containers_using(host: &Host, mount: &HostPath) -> Result<Vec<PodContainer>> {
    let runtime = Runtime::find(host).await?;
    let pods = runtime.static_pods_where(|labels| app_of(labels).is_some_and(is_ours));
    let files = mount.join(POD_FILES);
    let mut found = Vec::new();
    for container in pods.await?.into_iter().flat_map(|pod| pod.containers) {
        if container.is_running && runtime.mounts_from(&container, &files).await? {
            found.push(container);
        }
    }
    Ok(found)
}

fn is_ours(app: &str) -> bool {
    app == "etcd" || app.starts_with("etcd-") || app.starts_with(SCRATCH_NAMESPACE)
}
