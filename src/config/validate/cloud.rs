//! The settings of the cloud, and metal's volumes and peers.

use std::collections::BTreeMap;

use super::{
    Problems,
    etcd::{no_ports, well_known},
    is_on,
};
use crate::{
    config::{
        Cloud, Fragment,
        values::CloudKind,
        volumes::{clash, metal_volumes},
    },
    model::join,
};

/// `None` if no cloud is named.
pub(super) fn cloud(given: &Fragment, problems: &mut Problems) -> Option<Cloud> {
    match given.cloud {
        Some(CloudKind::Aws) => Some(aws(given, problems)),
        Some(CloudKind::Metal) => Some(metal(given, problems)),
        None => {
            problems.add(
                "no cloud is named: pass --cloud aws or --cloud metal, or set `cloud` \
                 in the config file",
            );
            None
        }
    }
}

fn aws(given: &Fragment, problems: &mut Problems) -> Cloud {
    problems.require(
        given.volumes.is_none() && given.peers.is_none(),
        "`volumes` and `peers` are for metal; on AWS, tags name them",
    );
    let pinned = given.pinned_volumes.clone();
    Cloud::Aws {
        filesystem: given.filesystem.unwrap_or_default(),
        pinned_volumes: pinned.map(|list| list.0).unwrap_or_default(),
        writes_tags: given.volume_tags.is_none_or(|switch| switch.0),
    }
}

fn metal(given: &Fragment, problems: &mut Problems) -> Cloud {
    let volumes = metal_volumes(
        given.volumes.clone().unwrap_or_default(),
        given.filesystem.unwrap_or_default(),
    );
    let peers: BTreeMap<_, _> = given
        .peers
        .iter()
        .flat_map(|peers| &peers.0)
        .map(|(name, ip)| (name.clone(), ip.0))
        .collect();
    problems.require(
        given.cluster_id.is_some() || !(is_on(given.master) || given.dns_api_name.is_some()),
        "on metal, a master or --dns-api-name needs --cluster-id, or `clusterId` in the config \
         file",
    );
    problems.require(
        volumes.is_empty() || given.master.is_some(),
        "`volumes` are listed, and only a master uses them: set `master: true`, or `master: \
         false` to leave them alone",
    );
    for (index, volume) in volumes.iter().enumerate() {
        let earlier = &volumes[..index];
        if let Some(problem) = earlier.iter().find_map(|other| clash(other, volume)) {
            problems.add(problem);
        }
        for (key, spec) in &volume.claims {
            let tag = format!("volume {}: tag k8s.io/etcd/{key}", volume.id);
            let has_entry = given
                .etcd_clusters
                .as_ref()
                .is_some_and(|entries| entries.0.contains_key(key));
            problems.require(
                has_entry || well_known(key).is_some(),
                &format!("{tag}: {}", no_ports(key)),
            );
            let others = spec.members.iter().filter(|name| **name != spec.member);
            let without_address = join(others.filter(|name| !peers.contains_key(name)), ", ");
            problems.require(
                without_address.is_empty(),
                &format!("{tag}: `peers` gives no address for {without_address}"),
            );
        }
    }
    Cloud::Metal { volumes, peers }
}
