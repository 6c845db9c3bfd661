//! Everything that one pass plans from.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    observe::{OnVolume, PkiFiles},
    rotation::Rotation,
};
use crate::{
    model::{ClusterKey, LocalMember, Observed, VolumeId},
    x509::{Authority, Fingerprint},
};

/// Why a volume of this node is not mounted.
#[derive(Clone, Copy, PartialEq)]
pub enum Absence {
    /// It is still on its way.
    Coming,
    /// Nothing suggests that it will be mounted soon.
    Stuck,
}

/// The node, its volumes and the state store, at one moment.
pub struct PkiView {
    pub files: PkiFiles,
    pub local_members: BTreeMap<ClusterKey, LocalMember>,
    /// Volumes of this node that are not mounted.
    pub away: BTreeMap<VolumeId, Absence>,
    /// How long a cluster has needed a CA.
    pub waited: Duration,
    /// The URL of the state store's CA, and the CA. `None` if there is no store, or it is not read.
    pub store: Option<(String, Observed<Authority>)>,
    /// Of the API server's client certificate.
    pub lifetime: Duration,
    pub now: Timestamp,
}

impl PkiView {
    pub fn readable_volumes(&self) -> impl Iterator<Item = &OnVolume> + Clone {
        self.files.volumes.values().flatten()
    }

    /// The latest that a volume holds, whether or not it is complete.
    pub fn rotation(&self) -> Option<Rotation> {
        let held = self.readable_volumes().flat_map(|it| &it.rotation);
        let held = Rotation::latest(held)?;
        // Volumes that were rolled back must not take the host back to a retired key.
        let on_host = self.files.host_ca.authority().ok().flatten();
        let reached = on_host.and_then(|ca| held.step_of(&ca));
        Some(held.at(reached.map_or(held.step, |step| step.max(held.step))))
    }

    /// The volumes that are away or unreadable, and so may hold any CA.
    pub fn unread_volumes(&self) -> Vec<VolumeId> {
        let unreadable = self
            .files
            .volumes
            .iter()
            .filter(|(_, read)| read.is_err())
            .map(|(id, _)| id);
        self.away.keys().chain(unreadable).cloned().collect()
    }

    /// A volume that was set up with a CA which is neither among `known` nor some cluster's own.
    pub fn pinned_to_another(&self, known: &[Fingerprint]) -> Option<(VolumeId, Fingerprint)> {
        let mut known = known.to_vec();
        for trust in self.files.separate.values().flatten() {
            known.extend_from_slice(&trust.clients.bundle().fingerprints);
            known.extend_from_slice(&trust.peers.bundle().fingerprints);
        }
        self.readable_volumes().find_map(|volume| {
            let pin = volume.pins.iter().find(|pin| !known.contains(pin))?;
            Some((volume.mount.volume.id.clone(), pin.clone()))
        })
    }

    /// The volumes that are still on their way.
    pub fn coming_volumes(&self) -> Vec<VolumeId> {
        self.away
            .iter()
            .filter(|(_, absence)| **absence == Absence::Coming)
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// The readable volumes that hold an etcd member.
    pub fn member_volumes(&self) -> impl Iterator<Item = &OnVolume> {
        self.readable_volumes().filter(|volume| {
            let mut members = self.local_members.values();
            members.any(|member| member.mount.volume.id == volume.mount.volume.id)
        })
    }

    /// The clusters that have no CAs of their own.
    pub fn sharing_clusters(&self) -> impl Iterator<Item = &ClusterKey> {
        let keys = self.local_members.keys();
        keys.filter(|key| !self.files.separate.contains_key(key))
    }

    /// Whether any of this node's clusters has a member elsewhere.
    pub fn has_other_masters(&self) -> bool {
        let mut members = self.local_members.values();
        members.any(|member| member.spec.members.len() > 1)
    }
}
