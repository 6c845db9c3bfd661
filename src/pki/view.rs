//! Everything that one pass plans from.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::observe::{OnVolume, PkiFiles};
use crate::{
    model::{ClusterKey, LocalMember, Mount, Observed, VolumeId},
    x509::{Authority, Fingerprint},
};

pub struct PkiView {
    pub files: PkiFiles,
    pub local_members: BTreeMap<ClusterKey, LocalMember>,
    /// Volumes of this node that are not mounted, and whether each is still on its way.
    pub away: BTreeMap<VolumeId, bool>,
    /// How long a cluster has needed a CA.
    pub waited: Duration,
    /// The state store's URL and its CA.
    pub store: Option<(String, Observed<Authority>)>,
    /// The CA to use if a new one is called for.
    pub spare: Authority,
    pub lifetime: Duration,
    pub now: Timestamp,
}

impl PkiView {
    pub fn readable_volumes(&self) -> impl Iterator<Item = &OnVolume> + Clone {
        self.files.volumes.values().flatten()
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

    pub fn has_member(&self, mount: &Mount) -> bool {
        self.local_members
            .values()
            .any(|local_member| local_member.mount.volume.id == mount.volume.id)
    }
}
