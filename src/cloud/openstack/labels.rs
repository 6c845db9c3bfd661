//! The metadata that kops puts on OpenStack's volumes and servers, and its terms in messages.

use crate::cloud::{
    labels::{Claims, Labels, claims_by_prefix, listed_claim},
    wording::Wording,
};

pub const CLUSTER: &str = "KubernetesCluster";
const CLAIM_PREFIX: &str = "k8s.io/etcd/";

pub fn claims(metadata: &Labels) -> Claims {
    claims_by_prefix(metadata, CLAIM_PREFIX, listed_claim)
}

pub static WORDING: Wording = Wording {
    service: "OpenStack",
    sharing_feature: "multiattach",
    claim_label: "k8s.io/etcd/<key>",
    required_labels: |cluster| format!("{CLUSTER}={cluster} and {CLAIM_PREFIX}<key>"),
    bad_claim_remedy: "replace that property with one such as k8s.io/etcd/<key>=a/a,b,c: \
                       this volume's member, then all members",
    attach_remedy: "give the user or application credential the project's member role; \
                    if the server has no room for another volume, detach one",
    mark_remedy: "give the user or application credential the project's member role",
    disown_remedy: "unset the property KubernetesCluster",
    detach_command: |volume, from| format!("openstack server remove volume {} {volume}", from.id),
    set_claim_command: |volume, key, spec| {
        format!("openstack volume set --property {CLAIM_PREFIX}{key}={spec} {volume}")
    },
    remove_claim_command: |volume, key| {
        format!("openstack volume unset --property {CLAIM_PREFIX}{key} {volume}")
    },
};
