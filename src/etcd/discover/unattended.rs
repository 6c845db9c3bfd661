//! Members that kubelet still runs from a volume that is no longer among this node's.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::{
    etcd::disk::{RECORDS, kubeadm_manifest},
    host::{Entry, Host},
    model::{ClusterKey, HostPath, Inventory, VolumeId, VolumeState},
    static_pod::MANIFESTS,
};

/// A link in kubelet's directory, and the volume that it leads to.
pub struct Unattended {
    pub key: ClusterKey,
    pub link: HostPath,
    pub volume: HostPath,
}

/// Where this node's volumes are. `None` while one is not mounted, since any link may lead to that
/// one.
pub fn all_mount_points(
    inventory: &Inventory,
    states: &BTreeMap<VolumeId, VolumeState>,
) -> Option<Vec<HostPath>> {
    let mut paths = Vec::new();
    for (id, volume) in &inventory.held {
        match states.get(id)? {
            VolumeState::Mounted(mount) => paths.push(mount.path.clone()),
            // Someone else's disk may never be mounted, so it is not waited for.
            VolumeState::Stuck | VolumeState::Foreign if volume.is_untagged() => {
                paths.extend(volume.mount_places());
            }
            _ => return None,
        }
    }
    inventory.awaited.is_empty().then_some(paths)
}

/// The links that lead to a member with a record of kubeboot's, on none of the `attended` volumes.
pub fn find(host: &Host, attended: &[HostPath]) -> Result<Vec<Unattended>> {
    let directory = HostPath::new(MANIFESTS);
    let mut found = Vec::new();
    for name in host.list(&directory)?.unwrap_or_default() {
        let link = directory.join(&name);
        if let Some(Entry::Symlink(target)) = host.entry(&link)?
            && let Some((key, volume)) = parse_link(&link, &target)
            && !attended.contains(&volume)
            && host.exists(&volume.join(RECORDS).join(&key))?
        {
            found.push(Unattended { key, link, volume });
        }
    }
    Ok(found)
}

/// The cluster and the volume of a link such as kubeboot makes.
pub fn parse_link(link: &HostPath, target: &str) -> Option<(ClusterKey, HostPath)> {
    let (_, name) = link.split()?;
    // A member that was adopted from kubeadm keeps the name of its file.
    let name = if *link == kubeadm_manifest() {
        "etcd.manifest"
    } else {
        name
    };
    let key = ClusterKey::of_cluster_name(name.strip_suffix(".manifest")?)?;
    let volume = target.strip_suffix(&format!("/k8s.io/manifests/{name}"))?;
    Some((key, HostPath::new(volume)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CloudDisk, LocalVolume, Source};

    #[test]
    fn only_a_volume_that_may_be_someone_elses_is_not_waited_for() {
        let id: VolumeId = "v".parse().unwrap();
        let known = |source: &Source, state: Option<VolumeState>| {
            let volume = LocalVolume {
                id: id.clone(),
                source: source.clone(),
                filesystem: Default::default(),
                claims: [].into(),
            };
            let inventory = Inventory {
                held: [(id.clone(), volume)].into(),
                awaited: Vec::new(),
            };
            all_mount_points(
                &inventory,
                &state.map(|state| (id.clone(), state)).into_iter().collect(),
            )
        };
        let ebs = Source::Cloud(CloudDisk::sample());
        assert_eq!(
            known(&ebs, Some(VolumeState::Stuck)),
            Some(
                ["/mnt/master-v", "/mnt/disks/master-v"]
                    .map(HostPath::new)
                    .into()
            )
        );
        assert_eq!(
            [known(&ebs, Some(VolumeState::Coming)), known(&ebs, None)],
            [None, None]
        );
        assert_eq!(
            known(
                &Source::Device(HostPath::new("/dev/x")),
                Some(VolumeState::Stuck)
            ),
            None
        );
        let unattached = Inventory {
            held: [].into(),
            awaited: vec![id.clone()],
        };
        assert_eq!(all_mount_points(&unattached, &[].into()), None);
    }
}
