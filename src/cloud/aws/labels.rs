//! The tags that kops puts on volumes and instances, and the two that kubeboot adds.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use crate::model::{ClusterKey, DnsName, join};

type Tags = BTreeMap<String, String>;

const OWNER_PREFIX: &str = "kubernetes.io/cluster/";
const OLD_OWNER: &str = "KubernetesCluster";

/// Says that the volume has held a filesystem. Only its presence counts.
pub const FORMATTED: &str = "kubeboot/formatted";
/// The version of both tags' format.
pub const MARK_VALUE: &str = "v1";

/// Says that the volume has held a member of this etcd cluster. Only its presence counts.
pub fn founded(key: &ClusterKey) -> String {
    format!("{FOUNDED_PREFIX}{key}")
}
pub const FOUNDED_PREFIX: &str = "kubeboot/founded/";

fn owners(tags: &Tags) -> BTreeSet<DnsName> {
    let names = tags.iter().filter_map(|(key, value)| {
        if key == OLD_OWNER {
            Some(value.as_str())
        } else {
            key.strip_prefix(OWNER_PREFIX)
        }
    });
    names.filter_map(|name| name.parse().ok()).collect()
}

pub fn belongs_to(tags: &Tags, cluster: &DnsName) -> bool {
    owners(tags).contains(cluster)
}

pub fn cluster_of_instance(instance: &str, tags: &Tags) -> Result<DnsName> {
    let mut owners = owners(tags);
    match owners.pop_first() {
        Some(cluster) if owners.is_empty() => Ok(cluster),
        Some(first) => {
            bail!(
                "the tags of instance {instance} name the clusters {first}, {}; set --cluster-id",
                join(owners, ", ")
            )
        }
        None => {
            bail!(
                "instance {instance} has no tag {OLD_OWNER} or {OWNER_PREFIX}<name>; tag it, or set --cluster-id"
            )
        }
    }
}
