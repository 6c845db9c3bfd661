//! Values for tests.

use std::collections::BTreeMap;

use crate::model::{ClusterKey, Filesystem, HostPath, LocalVolume, Mount, Ports, Source};

pub fn key(name: &str) -> ClusterKey {
    name.parse().unwrap()
}

pub fn known() -> BTreeMap<ClusterKey, Ports> {
    Ports::WELL_KNOWN
        .into_iter()
        .map(|(name, ports)| (key(name), ports))
        .collect()
}

/// A volume that is tagged for the single member `a` of one cluster.
pub fn mount(id: &str, cluster: &str) -> Mount {
    let volume = LocalVolume {
        id: id.parse().unwrap(),
        source: Source::Device(HostPath::new("/dev").join(id)),
        filesystem: Filesystem::Ext4,
        claims: [(key(cluster), "a/a".parse().unwrap())].into(),
    };
    Mount {
        volume,
        path: HostPath::new(&format!("/mnt/master-{id}")),
        device: 1,
    }
}
