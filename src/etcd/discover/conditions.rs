//! Why a cluster has no member on this node, and what the operator can do about it.

use super::observe::ETCD_MANAGERS;
use crate::{
    config::no_ports,
    etcd::disk::{Layout, kubeadm_manifest},
    model::{ClusterKey, HostPath, LocalVolume, MemberName, MemberSpec, VolumeId, join},
    reconcile::{Assessment, Condition},
};

pub const TAKE_OVER_FROM_KOPS: &str =
    "to take the member over, set etcdClusters[].manager.image in kops' cluster spec";

/// Something that is not kubeboot's stands where a member's pod must go.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Conflict {
    #[error("{manifest} is not kubeboot's link, so something else manages this etcd")]
    LinkTaken { manifest: HostPath },
    #[error(
        "{manifest} is another static pod named kube-system/{name}, and kubelet runs only one of that name"
    )]
    SameName { manifest: HostPath, name: String },
    #[error("the static pod in {manifest} uses port {port}, which is the {role} port of {key}")]
    PortClaimed {
        manifest: HostPath,
        key: ClusterKey,
        role: &'static str,
        port: u16,
    },
    #[error("{0} holds a member of kubeadm's etcd")]
    KubeadmsData(HostPath),
    #[error("the member that was adopted from kubeadm runs from {0}")]
    AdoptedElsewhere(HostPath),
    #[error("another process listens on port {port}, which is the {role} port of {key}")]
    PortInUse {
        key: ClusterKey,
        role: &'static str,
        port: u16,
    },
}

impl Conflict {
    fn remedy(&self) -> String {
        let stop_pod = |manifest: &HostPath| {
            let name = manifest.split().map_or("", |(_, name)| name);
            let away = HostPath::new("/etc/kubernetes").join(format!("{name}.off"));
            format!("mv {} {}", quote(manifest), quote(&away))
        };
        let set_port = |key, role| {
            format!(
                "if the cluster is not founded yet, set etcdClusters.{key}.{role}Port on every master \
                 and restart the agent"
            )
        };
        match self {
            Self::SameName { manifest, .. } | Self::PortClaimed { manifest, .. } if *manifest == kubeadm_manifest() => {
                "leave that pod where it is; to see how kubeboot would take it over: kubeboot adopt kubeadm --dry-run".to_owned()
            }
            Self::LinkTaken { manifest } | Self::SameName { manifest, .. } => format!(
                "if that pod is this node's etcd, stop kubeboot, which does not take over its data; \
                 or, to stop that pod: {}",
                stop_pod(manifest)
            ),
            Self::PortClaimed {
                manifest,
                key,
                role,
                ..
            } => {
                format!(
                    "{}; or, to stop that pod: {}",
                    set_port(key, role),
                    stop_pod(manifest)
                )
            }
            Self::AdoptedElsewhere(_) => "put the `cloud` and `volumes` back that it was adopted with; to move its data, release it first".to_owned(),
Self::KubeadmsData(data) => format!("put its manifest back; or, if that cluster is no more, move {} away", quote(&data.join("member"))),
Self::PortInUse { key, role, port } => {
                format!(
                    "{}; or stop the process that this shows: ss -Hltnp 'sport = :{port}'",
                    set_port(key, role)
                )
            }
        }
    }
}

/// Why a member's volume cannot be used just now.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Absence {
    #[error("is not mounted yet")]
    Coming,
    #[error("is out of use")]
    Stuck,
    #[error("cannot be read")]
    Unread,
}

/// What discovery reports of a cluster, or of a volume.
#[derive(Debug, thiserror::Error)]
pub enum DiscoveryCondition {
    #[error("{0}")]
    Unreadable(String),
    #[error("for volume {0}, which {1}")]
    ForVolume(VolumeId, Absence),
    #[error("{0}")]
    Conflict(Conflict),
    #[error("for etcd/{0}: nothing is set up on this node while that is blocked")]
    ForSibling(ClusterKey),
    #[error("{problem}")]
    BadSpec { path: HostPath, problem: String },
    #[error("{problem}")]
    BadRecord {
        layout: Box<Layout>,
        problem: String,
    },
    #[error("{problem}")]
    BadTakeover { manifest: HostPath, problem: String },
    #[error("not taking this member over: {0}")]
    BadManagerState(String),
    #[error("volume {volume}: {}", no_ports(key))]
    NoPorts { volume: VolumeId, key: ClusterKey },
    #[error("{path} is missing, and no tag replaces it")]
    MissingSpec {
        path: HostPath,
        recorded: MemberSpec,
    },
    #[error("{path} names member {named}, but the volume holds member {}", recorded.member)]
    WrongSpec {
        path: HostPath,
        named: MemberName,
        recorded: MemberSpec,
    },
    #[error("{path} is not read, since a spec must be named {key}.yaml")]
    Misnamed {
        key: ClusterKey,
        path: HostPath,
        spec: HostPath,
    },
    #[error("{path} is ignored: the spec is {key}.yaml beside it")]
    Shadowed { key: ClusterKey, path: HostPath },
    #[error("it has no k8s.io/etcd/<key> tag and holds no spec, so no etcd runs on it")]
    NoSpec,
    #[error(
        "the tag k8s.io/etcd/{key} of volume {} names member {tagged}, but the volume holds member {}",
        volume.id,
        stored.member
    )]
    OtherMember {
        key: ClusterKey,
        volume: Box<LocalVolume>,
        tagged: MemberName,
        stored: MemberSpec,
    },
    #[error("volume {} is tagged for this cluster, but holds a member of etcd cluster {held} instead", volume.id)]
    OtherCluster {
        key: ClusterKey,
        volume: Box<LocalVolume>,
        held: ClusterKey,
    },
    #[error(
        "not founding a cluster on volume {volume}: it holds {whose} ({})",
        join(paths, ", ")
    )]
    Foreign {
        volume: VolumeId,
        whose: &'static str,
        paths: Vec<HostPath>,
    },
    #[error("volumes {} each hold a member of this cluster", join(.0.iter().map(|volume| &volume.id), " and "))]
    Twice(Vec<LocalVolume>),
    #[error(
        "its member runs unattended: {link} leads to {volume}, which is no longer among the volumes in use"
    )]
    Unattended { link: HostPath, volume: HostPath },
}

impl Condition for DiscoveryCondition {
    fn assess(&self) -> Assessment {
        Assessment::Blocked(match self {
            Self::Unreadable(_) => return Assessment::Unknown,
            Self::ForVolume(..) | Self::ForSibling(_) => return Assessment::Waiting(None),
            Self::NoSpec | Self::Shadowed { .. } => return Assessment::Skipped(None),
            Self::Conflict(conflict) => conflict.remedy(),
            Self::BadSpec { path, .. } => {
                format!(
                    "correct it; or, to have it written anew from the volume's tag: {}",
                    set_aside(path)
                )
            }
            Self::BadRecord { layout, .. } => format!(
                "if a later release wrote it, upgrade kubeboot; if not, and only if the other members have a quorum or \
                 there is a backup to restore, set this member aside: rm -f {}; {}; {}",
                layout.link(),
                set_aside(&layout.data()),
                set_aside(&layout.record())
            ),
            Self::BadTakeover { manifest, .. } => {
                format!(
                    "keep protokube running this member; or correct that in {manifest}, which restarts its etcd"
                )
            }
            Self::BadManagerState(_) => {
                "nothing was changed; set the image back, and let etcd-manager settle it".to_owned()
            }
            Self::NoPorts { key, .. } => format!(
                "give it three free ports in the config file of every master, and restart the agent; for example: \
                 etcdClusters: {{{key}: {{clientPort: 4011, peerPort: 2391, metricsPort: 3991}}}}"
            ),
            Self::MissingSpec { path, recorded } | Self::WrongSpec { path, recorded, .. } => {
                format!(
                    "write it from the member's record: printf 'nodeName: \"{}\"\\nnodeNames: [\"{}\"]\\n' >{}",
                    recorded.member,
                    join(&recorded.members, "\", \""),
                    quote(path)
                )
            }
            Self::Misnamed { path, spec, .. } => {
                format!(
                    "move it away if it is no spec, or else rename it: mv {} {}",
                    quote(path),
                    quote(spec)
                )
            }
            Self::OtherMember {
                key,
                volume,
                stored,
                ..
            } => {
                format!(
                    "if volumes were swapped, swap them back; if not, {}",
                    set_tag(volume, key, stored)
                )
            }
            Self::OtherCluster { key, volume, .. } => {
                format!(
                    "if volumes were swapped, swap them back; if not, {}",
                    remove_tag(volume, key)
                )
            }
            // Without its files, etcd-manager would take the volume for blank, and replace the member.
            Self::Foreign {
                whose: ETCD_MANAGERS,
                ..
            } => format!("leave those files where they are; {TAKE_OVER_FROM_KOPS}"),
            Self::Foreign { paths, .. } => format!(
                "keep its own manager running it; or, once that is stopped, to start without that data: {}",
                join(paths.iter().map(set_aside), " && ")
            ),
            Self::Twice(volumes)
                if let Some(disk) = volumes.iter().find_map(LocalVolume::cloud_disk) =>
            {
                format!(
                    "a node runs one member of each cluster: {} of the one not to be used, \
                     and restart the agent",
                    disk.wording.disown_remedy()
                )
            }
            Self::Twice(_) => {
                "a node runs one member of each cluster: remove the volume that is not to be used \
                               from the config file, and restart the agent"
                    .to_owned()
            }
            Self::Unattended { link, .. } => format!(
                "put the volume back in the config file and restart the agent, or on AWS restore its tags; \
                 or, to stop that etcd if its cluster can spare it: rm {link}"
            ),
        })
    }

    fn is_consequence(&self) -> bool {
        matches!(self, Self::ForVolume(..))
    }
}

fn set_tag(volume: &LocalVolume, key: &ClusterKey, spec: &MemberSpec) -> String {
    let id = &volume.id;
    if let Some(disk) = volume.cloud_disk() {
        let command = disk.wording.set_claim_command(id, key, spec);
        format!("correct the tag: {command}")
    } else {
        format!(
            "give volume {id} this tag in the config file, and restart the agent: k8s.io/etcd/{key}: '{spec}'"
        )
    }
}

fn remove_tag(volume: &LocalVolume, key: &ClusterKey) -> String {
    let id = &volume.id;
    if let Some(disk) = volume.cloud_disk() {
        let command = disk.wording.remove_claim_command(id, key);
        format!("remove the tag: {command}")
    } else {
        format!(
            "remove this tag from volume {id} in the config file, and restart the agent: k8s.io/etcd/{key}"
        )
    }
}

/// The new name is no spec's, record's or data directory's, and nothing that was set aside before
/// is overwritten.
fn set_aside(path: &HostPath) -> String {
    format!(
        "mv -T --backup=numbered {} {}",
        quote(path),
        quote(&HostPath::new(&format!("{path}.aside")))
    )
}

/// A path as one word of a shell command.
fn quote(path: &HostPath) -> String {
    let is_plain = path
        .as_str()
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "/._-".contains(letter));
    if is_plain {
        path.to_string()
    } else {
        format!("'{}'", path.as_str().replace('\'', r"'\''"))
    }
}
