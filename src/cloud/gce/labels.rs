//! The labels that kops puts on GCE's disks, and GCE's terms in messages.

use crate::{
    cloud::{
        labels::{Claims, Labels, claims_by_prefix, dashed, listed_claim},
        wording::Wording,
    },
    model::MemberClaim,
};

pub const CLUSTER: &str = "k8s-io-cluster-name";
const CLAIM_PREFIX: &str = "k8s-io-etcd-";

pub fn claims(labels: &Labels) -> Claims {
    claims_by_prefix(labels, CLAIM_PREFIX, claim)
}

/// Since 1.36, kops lists only the disk's own member, whatever the cluster's size. So a list of one
/// is no list.
fn claim(value: &str) -> Result<MemberClaim, String> {
    let text = decode(value).ok_or("each '-' must be followed by two hex digits")?;
    let mut claim = listed_claim(&text)?;
    claim.members.take_if(|members| members.len() == 1);
    Ok(claim)
}

/// Each byte outside `a-z0-9` is written as `-` and two hex digits.
fn decode(value: &str) -> Option<String> {
    let mut parts = value.split('-');
    let mut text = parts.next()?.to_owned();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        text.push(u8::from_str_radix(digits, 16).ok()?.into());
        text.push_str(rest);
    }
    Some(text)
}

fn encode(text: &str) -> String {
    let mut value = String::new();
    for byte in text.bytes() {
        if byte.is_ascii_lowercase() || byte.is_ascii_digit() {
            value.push(byte.into());
        } else {
            value.push_str(&format!("-{byte:02x}"));
        }
    }
    value
}

pub static WORDING: Wording = Wording {
    service: "Compute Engine",
    sharing_feature: "multi-writer or regional replication",
    claim_label: "k8s-io-etcd-<key>",
    required_labels: |cluster| format!("{CLUSTER}={} and {CLAIM_PREFIX}<key>", dashed(cluster)),
    bad_claim_remedy: "replace that label with one such as k8s-io-etcd-<key>=a-2fa, for member a",
    attach_remedy: "allow the instance's service account compute.instances.attachDisk, \
                    compute.disks.use, compute.zoneOperations.get and iam.serviceAccounts.actAs; \
                    if the instance has no room for another disk, detach one",
    mark_remedy: "allow the instance's service account compute.disks.get and \
                  compute.disks.setLabels",
    disown_remedy: "remove the label k8s-io-cluster-name",
    detach_command: |disk, from| {
        let zone = &from.zone;
        let name = super::last_segment(&from.id);
        format!("gcloud compute instances detach-disk {name} --disk {disk} --zone {zone}")
    },
    set_claim_command: |disk, key, spec| {
        let value = encode(&format!("{0}/{0}", spec.member));
        format!("gcloud compute disks add-labels {disk} --labels {CLAIM_PREFIX}{key}={value}")
    },
    remove_claim_command: |disk, key| {
        format!("gcloud compute disks remove-labels {disk} --labels {CLAIM_PREFIX}{key}")
    },
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_label_of_several_members_is_a_list() {
        let own = claim("us-2dtest1-2da-2fus-2dtest1-2da").unwrap();
        assert_eq!(
            (own.member.to_string(), own.members),
            ("us-test1-a".into(), None)
        );
        let old = claim(&encode("b/a,b,c")).unwrap();
        assert_eq!(old.spec(), "b/a,b,c".parse().ok());
    }

    #[test]
    fn a_label_that_cannot_be_decoded_is_an_error() {
        for value in ["", "a", "a-2", "a-zz", "a-é1", "a-2fb", "-2e-2e-2f-2e-2e"] {
            assert!(claim(value).is_err(), "{value}");
        }
    }
}
