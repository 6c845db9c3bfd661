use std::{collections::BTreeMap, fmt, str::FromStr};

use super::{ClusterKey, HostPath, MemberSpec, VolumeId, deserialize_from_str};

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
    Device(HostPath),
    /// Storage that someone else mounts.
    Directory(HostPath),
    /// Found by NVMe serial, or else by `device_name` once EC2 calls the attachment complete.
    #[cfg_attr(not(feature = "aws"), expect(dead_code))]
    Ebs {
        device_name: Option<String>,
        snapshot: Option<String>,
        marked_formatted: bool,
    },
}

impl Source {
    #[cfg(feature = "aws")]
    pub fn names_device(&self) -> bool {
        matches!(
            self,
            Self::Ebs {
                device_name: Some(_),
                ..
            }
        )
    }
}

/// A volume that this node holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalVolume {
    pub id: VolumeId,
    pub source: Source,
    /// What to format it with.
    pub filesystem: Filesystem,
    pub claims: BTreeMap<ClusterKey, MemberSpec>,
}

impl LocalVolume {
    /// The parent and the name of the directory where a device is mounted.
    pub fn mount_place(&self) -> (HostPath, String) {
        (HostPath::new("/mnt"), format!("master-{}", self.id))
    }

    /// Such a volume may be someone else's: kops gives every disk of a master the cluster's tags.
    pub fn is_untagged(&self) -> bool {
        matches!(self.source, Source::Ebs { .. }) && self.claims.is_empty()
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
