//! A cloud's terms and commands, as a table.

use super::labels;
use crate::model::{CloudWording, ClusterKey, DnsName, Instance, Marker, MemberSpec, VolumeId};

/// [`CloudWording`] describes each field.
#[derive(Debug)]
pub struct Wording {
    pub service: &'static str,
    pub sharing_feature: &'static str,
    pub claim_label: &'static str,
    pub required_labels: fn(&DnsName) -> String,
    pub bad_claim_remedy: &'static str,
    pub attach_remedy: &'static str,
    pub mark_remedy: &'static str,
    pub disown_remedy: &'static str,
    /// It also serves for an attachment that is stuck.
    pub detach_command: fn(&VolumeId, &Instance) -> String,
    pub set_claim_command: fn(&VolumeId, &ClusterKey, &MemberSpec) -> String,
    pub remove_claim_command: fn(&VolumeId, &ClusterKey) -> String,
}

impl CloudWording for Wording {
    fn service(&self) -> &'static str {
        self.service
    }

    fn sharing_feature(&self) -> &'static str {
        self.sharing_feature
    }

    fn claim_label(&self) -> &'static str {
        self.claim_label
    }

    fn required_labels(&self, cluster: &DnsName) -> String {
        (self.required_labels)(cluster)
    }

    fn marker_label(&self, marker: &Marker) -> String {
        labels::marker_key(marker)
    }

    fn bad_claim_remedy(&self) -> &'static str {
        self.bad_claim_remedy
    }

    fn attach_remedy(&self) -> &'static str {
        self.attach_remedy
    }

    fn mark_remedy(&self) -> &'static str {
        self.mark_remedy
    }

    fn disown_remedy(&self) -> &'static str {
        self.disown_remedy
    }

    fn detach_command(&self, volume: &VolumeId, from: &Instance) -> String {
        (self.detach_command)(volume, from)
    }

    fn force_detach_command(&self, volume: &VolumeId, from: &Instance) -> String {
        self.detach_command(volume, from)
    }

    fn set_claim_command(&self, volume: &VolumeId, key: &ClusterKey, spec: &MemberSpec) -> String {
        (self.set_claim_command)(volume, key, spec)
    }

    fn remove_claim_command(&self, volume: &VolumeId, key: &ClusterKey) -> String {
        (self.remove_claim_command)(volume, key)
    }
}
