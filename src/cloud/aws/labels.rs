//! The tags that kops puts on volumes and instances, and the markers that kubeboot adds.
//!
//! Nothing here does I/O or knows the SDK.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use crate::model::{ClusterKey, DnsName, Marker, MemberClaim, claims_from_tags, join};

/// A resource's tags, by key.
type Tags = BTreeMap<String, String>;

/// kops wrote only the first until 1.18, and writes both since.
pub const ROLE_TAGS: [&str; 2] = ["k8s.io/role/master", "k8s.io/role/control-plane"];
const OWNER_PREFIX: &str = "kubernetes.io/cluster/";
const OLD_OWNER: &str = "KubernetesCluster";

const FORMATTED: &str = "kubeboot/formatted";
const FOUNDED_PREFIX: &str = "kubeboot/founded/";
/// The version of the markers' format. Only a marker's presence counts when it is read.
pub const MARKER_VALUE: &str = "v1";

/// The key of the tag that stands for `marker`.
pub fn marker_key(marker: &Marker) -> String {
    match marker {
        Marker::Formatted => FORMATTED.to_owned(),
        Marker::Founded(key) => format!("{FOUNDED_PREFIX}{key}"),
    }
}

pub fn markers(tags: &Tags) -> BTreeSet<Marker> {
    tags.keys().filter_map(|key| marker(key)).collect()
}

fn marker(tag_key: &str) -> Option<Marker> {
    if tag_key == FORMATTED {
        return Some(Marker::Formatted);
    }
    let key = tag_key.strip_prefix(FOUNDED_PREFIX)?.parse().ok()?;
    Some(Marker::Founded(key))
}

/// On AWS every claim lists its cluster's members.
pub fn claims(tags: &Tags) -> Result<BTreeMap<ClusterKey, MemberClaim>, String> {
    let specs = claims_from_tags(tags)?.into_iter();
    Ok(specs.map(|(key, spec)| (key, spec.into())).collect())
}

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

/// The one cluster that an instance's tags name.
pub fn cluster_of_instance(instance: &str, tags: &Tags) -> Result<DnsName> {
    let mut owners = owners(tags);
    match owners.pop_first() {
        Some(cluster) if owners.is_empty() => Ok(cluster),
        Some(first) => bail!(
            "the tags of instance {instance} name the clusters {first}, {}; set --cluster-id",
            join(owners, ", ")
        ),
        None => bail!(
            "instance {instance} has no tag {OLD_OWNER} or {OWNER_PREFIX}<name>; \
             tag it, or set --cluster-id"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::MemberSpec;

    fn tags(pairs: &[(&str, &str)]) -> Tags {
        let owned = |(key, value): &(&str, &str)| (key.to_string(), value.to_string());
        pairs.iter().map(owned).collect()
    }

    #[test]
    fn claims_and_markers_read_back_as_they_were_written() {
        let key: ClusterKey = "events".parse().unwrap();
        let spec: MemberSpec = "b/a,b,c".parse().unwrap();
        let written = BTreeSet::from([Marker::Formatted, Marker::Founded(key.clone())]);
        let mut tags = tags(&[("k8s.io/etcd/events", &spec.to_string()), ("Name", "b")]);
        for marker in &written {
            tags.insert(marker_key(marker), MARKER_VALUE.to_owned());
        }

        assert_eq!(markers(&tags), written);
        assert_eq!(claims(&tags), Ok([(key, spec.into())].into()));
        let keys = join(written.iter().map(marker_key), " ");
        assert_eq!(keys, "kubeboot/formatted kubeboot/founded/events");
    }

    #[test]
    fn an_instance_must_name_exactly_one_cluster() {
        let cluster = |pairs| cluster_of_instance("i-1", &tags(pairs)).ok();
        let old = ("KubernetesCluster", "a.example");
        let same = [old, ("kubernetes.io/cluster/a.example", "owned")];
        let other = [old, ("kubernetes.io/cluster/b.example", "owned")];
        assert_eq!(cluster(&same), "a.example".parse().ok());
        assert_eq!(cluster(&other), None);
        assert_eq!(cluster(&[]), None);
    }
}
