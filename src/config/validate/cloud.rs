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
        tables::{clash, metal_volumes},
        values::CloudKind,
    },
    model::join,
};

pub(super) fn cloud(given: &Fragment, problems: &mut Problems) -> Option<Cloud> {
    let unnamed =
        "no cloud is named: pass --cloud aws or --cloud metal, or set `cloud` in the config file";
    Some(match problems.take(given.cloud.ok_or(unnamed))? {
        CloudKind::Aws => {
            problems.require(
                given.volumes.is_none() && given.peers.is_none(),
                "`volumes` and `peers` are for metal; on AWS, tags name them",
            );
            Cloud::Aws {
                filesystem: given.filesystem.unwrap_or_default(),
                pinned_volumes: given
                    .pinned_volumes
                    .clone()
                    .map(|list| list.0)
                    .unwrap_or_default(),
            }
        }
        CloudKind::Metal => metal(given, problems),
    })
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
        "on metal, a master or --dns-api-name needs --cluster-id, or `clusterId` in the config file",
    );
    problems.require(
        volumes.is_empty() || given.master.is_some(),
        "`volumes` are listed, and only a master uses them: set `master: true`, or `master: false` to leave them alone",
    );
    for (index, volume) in volumes.iter().enumerate() {
        problems.0.extend(
            volumes[..index]
                .iter()
                .find_map(|earlier| clash(earlier, volume)),
        );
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
            let unplaced = join(others.filter(|name| !peers.contains_key(name)), ", ");
            problems.require(
                unplaced.is_empty(),
                &format!("{tag}: `peers` gives no address for {unplaced}"),
            );
        }
    }
    Cloud::Metal { volumes, peers }
}
