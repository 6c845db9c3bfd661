//! AWS's terms and commands in messages.

use super::labels;
use crate::model::{CloudWording, ClusterKey, DnsName, Instance, Marker, MemberSpec, VolumeId};

/// Its commands are those of the AWS CLI.
#[derive(Debug)]
pub struct AwsWording;

impl CloudWording for AwsWording {
    fn service(&self) -> &'static str {
        "EC2"
    }

    fn sharing_feature(&self) -> &'static str {
        "Multi-Attach"
    }

    fn claim_label(&self) -> &'static str {
        "k8s.io/etcd/<key>"
    }

    fn required_labels(&self, cluster: &DnsName) -> String {
        format!("kubernetes.io/cluster/{cluster}, k8s.io/role/control-plane and k8s.io/etcd/<key>")
    }

    fn marker_label(&self, marker: &Marker) -> String {
        labels::marker_key(marker)
    }

    fn bad_claim_remedy(&self) -> &'static str {
        "replace that tag with one such as k8s.io/etcd/main = a/a,b,c: \
         this volume's member, then all members"
    }

    fn attach_remedy(&self) -> &'static str {
        "allow the instance's role ec2:AttachVolume, and the use of the volume's KMS key; \
         if the instance has no room for another volume, detach one"
    }

    fn mark_remedy(&self) -> &'static str {
        "allow the instance's role ec2:CreateTags on the cluster's volumes"
    }

    fn disown_remedy(&self) -> &'static str {
        "delete the kubernetes.io/cluster and KubernetesCluster tags"
    }

    fn detach_command(&self, volume: &VolumeId, from: &Instance) -> String {
        let Instance { id, region, .. } = from;
        format!("aws ec2 detach-volume --volume-id {volume} --instance-id {id} --region {region}")
    }

    fn force_detach_command(&self, volume: &VolumeId, from: &Instance) -> String {
        format!("{} --force", self.detach_command(volume, from))
    }

    fn set_claim_command(&self, volume: &VolumeId, key: &ClusterKey, spec: &MemberSpec) -> String {
        // As JSON, since the short notation would split the value at its commas.
        let tags = format!(r#"[{{"Key":"k8s.io/etcd/{key}","Value":"{spec}"}}]"#);
        format!("aws ec2 create-tags --resources {volume} --tags '{tags}'")
    }

    fn remove_claim_command(&self, volume: &VolumeId, key: &ClusterKey) -> String {
        format!("aws ec2 delete-tags --resources {volume} --tags Key=k8s.io/etcd/{key}")
    }
}
