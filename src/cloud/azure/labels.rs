//! The tags that kops puts on Azure's disks, and Azure's terms in messages.

use crate::{
    cloud::{
        labels::{Claims, Labels, claims_by_prefix, listed_claim},
        wording::Wording,
    },
    model::DnsName,
};

const OWNER_PREFIX: &str = "kubernetes.io_cluster_";
/// On a scale set. It is in lower case, as all keys are here.
pub const INSTANCES_CLUSTER: &str = "kubernetescluster";
const CLAIM_PREFIX: &str = "k8s.io_etcd_";

/// Azure ignores the case of a key.
pub fn in_lower_case(tags: impl IntoIterator<Item = (String, String)>) -> Labels {
    let lower = |(key, value): (String, String)| (key.to_lowercase(), value);
    tags.into_iter().map(lower).collect()
}

pub fn belongs_to(tags: &Labels, cluster: &DnsName) -> bool {
    tags.contains_key(&format!("{OWNER_PREFIX}{cluster}"))
}

pub fn claims(tags: &Labels) -> Claims {
    claims_by_prefix(tags, CLAIM_PREFIX, listed_claim)
}

pub static WORDING: Wording = Wording {
    service: "Azure",
    sharing_feature: "sharing (maxShares)",
    claim_label: "k8s.io_etcd_<key>",
    required_labels: |cluster| format!("{OWNER_PREFIX}{cluster} and {CLAIM_PREFIX}<key>"),
    bad_claim_remedy: "replace that tag with one such as k8s.io_etcd_<key> = a/a,b,c: \
                       this disk's member, then all members",
    attach_remedy: "allow the scale set's identity disks/write and \
                    virtualMachineScaleSets/virtualMachines/attachDetachDataDisks/action; \
                    if the instance has no room for another disk, detach one",
    mark_remedy: "allow the scale set's identity Microsoft.Resources/tags/write",
    disown_remedy: "delete the tag kubernetes.io_cluster_<cluster>",
    // Azure detaches by LUN, which a later disk may have taken. So this names the disk instead.
    detach_command: |disk, from| {
        let (set, number) = from.id.rsplit_once('_').unwrap_or_default();
        let instance = format!("-g {} --instance-id {number}", from.region);
        let lun = format!("storageProfile.dataDisks[?name=='{disk}'].lun");
        format!(
            "az vmss disk detach {instance} --vmss-name {set} \
             --lun \"$(az vmss show {instance} -n {set} -o tsv --query \"{lun}\")\""
        )
    },
    set_claim_command: |disk, key, spec| {
        format!("set the tag {CLAIM_PREFIX}{key} of disk {disk} to {spec}")
    },
    remove_claim_command: |disk, key| format!("delete the tag {CLAIM_PREFIX}{key} of disk {disk}"),
};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::labels::sample;

    #[test]
    fn kops_tags_are_read_in_any_case() {
        let tags = in_lower_case(sample(&[
            ("Kubernetes.io_cluster_a.example", "owned"),
            ("K8s.io_etcd_main", "b/a,b,c"),
        ]));
        assert!(belongs_to(&tags, &"a.example".parse().unwrap()));
        assert!(!belongs_to(&tags, &"a".parse().unwrap()));
        let claim = listed_claim("b/a,b,c").unwrap();
        assert_eq!(claims(&tags), Ok([("main".parse().unwrap(), claim)].into()));
    }
}
