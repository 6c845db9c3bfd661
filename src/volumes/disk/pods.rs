//! The static pods that run from a volume.

use anyhow::Result;

use crate::{
    host::{Entry, Host},
    model::HostPath,
};

const MANIFESTS: &str = "/etc/kubernetes/manifests";
const MEMBER_MANIFEST_PREFIX: &str = "k8s.io/manifests/etcd";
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
