//! What a finding or an action is about.

use std::{cmp::Ordering, fmt};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::{ClusterKey, VolumeId};

/// One row of `kubeboot status`, and the name of a loop. Programs rely on its text.
#[derive(Clone, Debug)]
pub enum Subject {
    /// Which machine this is, and which cluster it belongs to.
    Identity,
    /// The listener for `/status`.
    StatusAddress,
    /// The listener for other agents.
    PeerPort,
    /// The cloud's list of volumes.
    Volumes,
    Volume(VolumeId),
    /// Where the cloud says that the other masters are.
    Peers,
    Kubelet,
    /// The etcd specs on the mounted volumes.
    Specs,
    /// etcd's CAs.
    Pki,
    /// The API server's client certificate.
    PkiApiServer,
    /// The CA in the state store.
    PkiStore,
    /// The copy of the CA on one volume.
    PkiVolume(VolumeId),
    /// The CAs that one cluster has to itself.
    PkiCluster(ClusterKey),
    Dns,
    Etcd(ClusterKey),
    /// The trial run of one cluster's new image or keys.
    Trial(ClusterKey),
    /// kops' control files for one cluster.
    Kops(ClusterKey),
    /// A member on this master that another program runs, or that is changing hands.
    Adoption,
    /// The images that are pulled at boot.
    Images,
    Maintenance(ClusterKey),
    Backup(ClusterKey),
    /// The stream of changes between one cluster's backups.
    Changes(ClusterKey),
    /// This master's API server, controller manager and scheduler.
    ControlPlane,
    /// The cluster's keys in the state store.
    ControlPlaneStore,
    /// Which masters' API servers are ready.
    ApiServers,
    Node,
    /// The addon loop as a whole.
    Addons,
    Addon(String),
    Channel(String),
    /// kubeboot's block in a user's authorized_keys.
    SshKeys,
    /// A name that is only shown: one of `doctor`'s checks, or what another process has sent.
    Other(String),
}

impl Subject {
    /// Its place in a table. Causes come before their effects.
    pub fn order(&self) -> u8 {
        match self {
            Self::Identity => 0,
            Self::Volumes | Self::Volume(_) => 1,
            Self::Kubelet | Self::Images => 2,
            Self::Pki
            | Self::PkiApiServer
            | Self::PkiStore
            | Self::PkiVolume(_)
            | Self::PkiCluster(_) => 3,
            Self::Dns => 4,
            Self::Etcd(_) | Self::Trial(_) | Self::Kops(_) | Self::Adoption => 5,
            Self::Maintenance(_) => 6,
            Self::Backup(_) | Self::Changes(_) => 7,
            Self::ControlPlane | Self::ControlPlaneStore | Self::ApiServers => 8,
            Self::Node => 9,
            Self::StatusAddress
            | Self::PeerPort
            | Self::Peers
            | Self::Specs
            | Self::Addons
            | Self::Addon(_)
            | Self::Channel(_)
            | Self::SshKeys
            | Self::Other(_) => 10,
        }
    }

    /// Whether `/readyz` fails while this subject is not settled.
    pub fn gates_readiness(&self) -> bool {
        match self {
            // A store that is down must not take every master out of a load balancer.
            Self::Maintenance(_)
            | Self::Backup(_)
            | Self::Changes(_)
            | Self::Trial(_)
            | Self::Kops(_)
            | Self::Adoption
            | Self::Images
            | Self::ControlPlaneStore
            | Self::ApiServers
            | Self::SshKeys => false,
            Self::Identity
            | Self::StatusAddress
            | Self::PeerPort
            | Self::Peers
            | Self::Volumes
            | Self::Volume(_)
            | Self::Kubelet
            | Self::Specs
            | Self::Pki
            | Self::PkiApiServer
            | Self::PkiStore
            | Self::PkiVolume(_)
            | Self::PkiCluster(_)
            | Self::Dns
            | Self::Etcd(_)
            | Self::ControlPlane
            | Self::Node
            | Self::Addons
            | Self::Addon(_)
            | Self::Channel(_)
            | Self::Other(_) => true,
        }
    }

    /// The text before the slash, and that after it.
    fn parts(&self) -> (&str, Option<&str>) {
        match self {
            Self::Identity => ("identity", None),
            Self::StatusAddress => ("status-address", None),
            Self::PeerPort => ("peer-port", None),
            Self::Volumes => ("volumes", None),
            Self::Volume(id) => ("volume", Some(id.as_str())),
            Self::Peers => ("peers", None),
            Self::Kubelet => ("kubelet", None),
            Self::Specs => ("specs", None),
            Self::Pki => ("pki", None),
            Self::PkiApiServer => ("pki", Some("apiserver")),
            Self::PkiStore => ("pki", Some("store")),
            Self::PkiVolume(id) => ("pki", Some(id.as_str())),
            Self::PkiCluster(key) => ("pki", Some(key.as_str())),
            Self::Dns => ("dns", None),
            Self::Etcd(key) => ("etcd", Some(key.as_str())),
            Self::Trial(key) => ("trial", Some(key.as_str())),
            Self::Kops(key) => ("kops", Some(key.as_str())),
            Self::Adoption => ("adoption", None),
            Self::Images => ("images", None),
            Self::Maintenance(key) => ("maintenance", Some(key.as_str())),
            Self::Backup(key) => ("backup", Some(key.as_str())),
            Self::Changes(key) => ("changes", Some(key.as_str())),
            Self::ControlPlane => ("control-plane", None),
            Self::ControlPlaneStore => ("control-plane", Some("store")),
            Self::ApiServers => ("api-servers", None),
            Self::Node => ("node", None),
            Self::Addons => ("addons", None),
            Self::Addon(name) => ("addon", Some(name)),
            Self::Channel(location) => ("channel", Some(location)),
            Self::SshKeys => ("ssh-keys", None),
            Self::Other(name) => (name, None),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.parts() {
            (kind, None) => f.pad(kind),
            (kind, Some(name)) => f.pad(&format!("{kind}/{name}")),
        }
    }
}

/// Alphabetical, as the text is.
impl Ord for Subject {
    fn cmp(&self, other: &Self) -> Ordering {
        self.parts().cmp(&other.parts())
    }
}

impl PartialOrd for Subject {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Subject {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Subject {}

impl Serialize for Subject {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

/// The text is kept as it is, since the agent that sent it may be of a later release.
impl<'de> Deserialize<'de> for Subject {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input).map(Self::Other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_subject_keeps_its_released_name() {
        let key = || "main".parse().unwrap();
        for (subject, name) in [
            (Subject::Identity, "identity"),
            (Subject::StatusAddress, "status-address"),
            (Subject::PeerPort, "peer-port"),
            (Subject::Volumes, "volumes"),
            (Subject::Volume("vol-1".parse().unwrap()), "volume/vol-1"),
            (Subject::Kubelet, "kubelet"),
            (Subject::Specs, "specs"),
            (Subject::Pki, "pki"),
            (Subject::PkiApiServer, "pki/apiserver"),
            (Subject::PkiStore, "pki/store"),
            (Subject::PkiVolume("vol-1".parse().unwrap()), "pki/vol-1"),
            (Subject::PkiCluster(key()), "pki/main"),
            (Subject::Peers, "peers"),
            (Subject::Dns, "dns"),
            (Subject::Etcd(key()), "etcd/main"),
            (Subject::Maintenance(key()), "maintenance/main"),
            (Subject::Backup(key()), "backup/main"),
            (Subject::Node, "node"),
            (Subject::Addons, "addons"),
            (Subject::Addon("dns".into()), "addon/dns"),
            (Subject::Channel("srv/a.yaml".into()), "channel/srv/a.yaml"),
        ] {
            assert_eq!(serde_json::to_value(&subject).unwrap(), name);
            let read: Subject = serde_json::from_value(name.into()).unwrap();
            assert_eq!(read.to_string(), name);
        }
    }
}
