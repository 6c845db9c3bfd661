//! The volumes that this node holds, and how far each is from being usable.

use std::{collections::BTreeMap, fmt, str::FromStr};

use super::{
    CloudDisk, ClusterKey, History, HostPath, MemberName, MemberSpec, VolumeId,
    deserialize_from_str,
};

/// This file confirms that a directory which is no mount point is meant for etcd.
pub const DIRECTORY_MARKER: &str = ".kubeboot-volume";
/// Where devices are mounted.
pub const MOUNT_PARENT: &str = "/mnt";
/// Container-Optimized OS has this for the purpose, since its /mnt is read-only.
pub const FALLBACK_MOUNT_PARENT: &str = "/mnt/disks";

/// A kind of filesystem that kubeboot makes and mounts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Filesystem {
    #[default]
    Ext4,
    Xfs,
}

impl FromStr for Filesystem {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "ext4" => Ok(Self::Ext4),
            "xfs" => Ok(Self::Xfs),
            _ => Err(format!(
                "{text:?} is not a supported filesystem: use ext4 or xfs"
            )),
        }
    }
}

impl fmt::Display for Filesystem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        })
    }
}

deserialize_from_str!(Filesystem);

/// Where a volume's bytes are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A block device that the config file names.
    Device(HostPath),
    /// Storage that someone else mounts.
    Directory(HostPath),
    /// A volume that a cloud has attached.
    Cloud(CloudDisk),
}

/// A volume that this node holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalVolume {
    pub id: VolumeId,
    pub source: Source,
    /// What to format it with.
    pub filesystem: Filesystem,
    /// The members that its tags assign to it, where their clusters' member lists are known.
    pub claims: BTreeMap<ClusterKey, MemberSpec>,
}

impl LocalVolume {
    /// A directory with no tags, named after the cluster that it is for.
    pub fn directory(path: &HostPath, key: &ClusterKey) -> anyhow::Result<Self> {
        Ok(Self {
            id: key.as_str().parse().map_err(anyhow::Error::msg)?,
            source: Source::Directory(path.clone()),
            filesystem: Filesystem::default(),
            claims: BTreeMap::new(),
        })
    }

    /// Whether it is a directory that no setting names: one in which a member was adopted.
    pub fn is_unlisted(&self) -> bool {
        self.claims.is_empty() && matches!(self.source, Source::Directory(_))
    }

    /// The name of the directory where a device is mounted.
    pub fn mount_name(&self) -> String {
        format!("master-{}", self.id)
    }

    /// Where a device is mounted, whichever of the two parents the host uses.
    pub fn mount_places(&self) -> [HostPath; 2] {
        [MOUNT_PARENT, FALLBACK_MOUNT_PARENT].map(|it| HostPath::new(it).join(self.mount_name()))
    }

    /// Such a volume may be someone else's: kops gives every disk of a master the cluster's tags.
    pub fn is_untagged(&self) -> bool {
        self.missing_tag().is_some()
    }

    /// The tag that a cloud's volume lacks, if it has no claim.
    pub fn missing_tag(&self) -> Option<&'static str> {
        let disk = self.cloud_disk()?;
        let has_none = self.claims.is_empty() && disk.claims_without_list.is_empty();
        has_none.then(|| disk.wording.claim_label())
    }

    /// The member that its tags name, with or without a member list.
    pub fn claimed_member(&self, key: &ClusterKey) -> Option<&MemberName> {
        match self.claims.get(key) {
            Some(spec) => Some(&spec.member),
            None => self.cloud_disk()?.claims_without_list.get(key),
        }
    }

    /// The clusters that its tags name, with or without a member list.
    pub fn claimed_keys(&self) -> impl Iterator<Item = &ClusterKey> {
        self.claims.keys().chain(self.keys_without_list())
    }

    /// The clusters that its tags name without a member list.
    pub fn keys_without_list(&self) -> impl Iterator<Item = &ClusterKey> {
        let disk = self.cloud_disk().into_iter();
        disk.flat_map(|disk| disk.claims_without_list.keys())
    }

    /// `None` on metal.
    pub fn cloud_disk(&self) -> Option<&CloudDisk> {
        match &self.source {
            Source::Cloud(disk) => Some(disk),
            Source::Device(_) | Source::Directory(_) => None,
        }
    }

    /// The evidence, apart from its own bytes, of whether it is new.
    pub fn history(&self) -> &History {
        match self.cloud_disk() {
            Some(disk) => &disk.history,
            None => &History::UNKNOWN,
        }
    }
}

/// The volumes that belong on this node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub held: BTreeMap<VolumeId, LocalVolume>,
    /// Those of our member that are not attached yet.
    pub awaited: Vec<VolumeId>,
}

/// A volume that is ready for use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub volume: LocalVolume,
    pub path: HostPath,
    /// The `st_dev` of its files. Writes check it, so that none lands on the bare mount point.
    pub device: u64,
}

/// How far a volume of this cluster is from being usable here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeState {
    /// On its way: nothing has gone wrong yet.
    Coming,
    /// Missing, refused or failing.
    Stuck,
    /// Someone else's disk, which only has the cluster's tags.
    Foreign,
    Mounted(Mount),
}

impl VolumeState {
    pub fn mount(&self) -> Option<&Mount> {
        match self {
            Self::Mounted(mount) => Some(mount),
            _ => None,
        }
    }
}
