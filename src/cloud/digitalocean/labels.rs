//! The tags that kops puts on DigitalOcean's volumes and droplets, and its terms in messages.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    cloud::{
        labels::{Claims, claim_without_list, dashed, markers},
        wording::Wording,
    },
    model::{DnsName, Marker, MemberName},
};

const CLAIM_PREFIX: &str = "etcdcluster-";
const INDEX_PREFIX: &str = "k8s-index:";

/// In lower case, since the first spelling of a tag in an account fixes its case.
pub struct Tags(BTreeSet<String>);

impl Tags {
    pub fn new<T: AsRef<str>>(tags: impl IntoIterator<Item = T>) -> Self {
        let in_lower_case = |tag: T| tag.as_ref().trim().to_lowercase();
        Self(tags.into_iter().map(in_lower_case).collect())
    }

    pub fn belong_to(&self, cluster: &DnsName) -> bool {
        let tag = format!("kubernetescluster:{}", dashed(cluster));
        self.0.contains(&tag)
    }

    pub fn markers(&self) -> BTreeSet<Marker> {
        markers(&self.0)
    }

    /// The member is the tag's, unless it is to be called `as_is`.
    pub fn claims(&self, as_is: Option<&str>) -> Claims {
        let mut claims = BTreeMap::new();
        for tag in &self.0 {
            let Some(claim) = tag.strip_prefix(CLAIM_PREFIX) else {
                continue;
            };
            let named = |problem: String| format!("tag {tag:?}: {problem}");
            let (key, member) = claim.split_once(':').unwrap_or((claim, ""));
            let member = match as_is {
                Some(whole) => MemberName::as_is(whole)?,
                None => member.parse().map_err(named)?,
            };
            let key = key.parse().map_err(named)?;
            if claims.insert(key, claim_without_list(member)).is_some() {
                return Err(named("another tag names the same etcd cluster".to_owned()));
            }
        }
        Ok(claims)
    }

    /// A volume with an index is only for the droplets that have the same.
    pub fn are_for(&self, droplet: &Self) -> bool {
        let mut indexes = self.0.iter().filter(|tag| tag.starts_with(INDEX_PREFIX));
        indexes.all(|index| droplet.0.contains(index))
    }
}

pub static WORDING: Wording = Wording {
    service: "DigitalOcean",
    sharing_feature: "sharing",
    claim_label: "etcdCluster-<key>:<member>",
    required_labels: |cluster| {
        format!(
            "KubernetesCluster:{} and etcdCluster-<key>:<member>, and this droplet's k8s-index",
            dashed(cluster)
        )
    },
    bad_claim_remedy: "replace that tag with one such as etcdCluster-<key>:etcd-1",
    attach_remedy: "give DIGITALOCEAN_ACCESS_TOKEN the scopes block_storage_action:create and \
                    block_storage_action:read; if the droplet has no room for another volume, \
                    detach one",
    mark_remedy: "give DIGITALOCEAN_ACCESS_TOKEN the scopes tag:create and block_storage:update",
    disown_remedy: "remove the tag KubernetesCluster:<cluster>",
    detach_command: |volume, from| {
        format!("doctl compute volume-action detach {volume} {}", from.id)
    },
    set_claim_command: |volume, key, spec| {
        format!(
            "replace the tag etcdCluster-{key}:… of volume {volume} with etcdCluster-{key}:{}",
            spec.member
        )
    },
    remove_claim_command: |volume, key| {
        format!("remove the tag etcdCluster-{key}:… from volume {volume}")
    },
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kops_tags_are_read_in_any_case() {
        let tags = Tags::new([
            "KUBERNETESCLUSTER:a-example",
            "etcdCluster-cilium:etcd-1",
            "k8s-index:etcd-1",
        ]);
        assert!(tags.belong_to(&"a.example".parse().unwrap()));
        assert!(!tags.belong_to(&"example".parse().unwrap()));
        let claim = claim_without_list("etcd-1".parse().unwrap());
        assert_eq!(
            tags.claims(None),
            Ok([("cilium".parse().unwrap(), claim)].into())
        );
        assert!(tags.are_for(&Tags::new(["K8S-index:etcd-1"])));
        assert!(!tags.are_for(&Tags::new(["k8s-index:etcd-10"])));
    }

    #[test]
    fn two_members_of_one_cluster_are_an_error() {
        let tags = Tags::new(["etcdCluster-main:a", "etcdCluster-main:b"]);
        assert!(tags.claims(None).unwrap_err().contains("another tag"));
    }
}
