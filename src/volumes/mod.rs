//! From tagged or listed volumes to mounted filesystems.
//!
//! `ebs` decides which volumes this node holds (on metal the config file does), and `disk` runs
//! once for each of them.

pub mod disk;
#[cfg(feature = "aws")]
pub mod ebs;
mod locate;

use std::collections::BTreeMap;

use crate::model::{LocalVolume, VolumeId};

/// The volumes that belong on this node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub held: BTreeMap<VolumeId, LocalVolume>,
    /// Those of our member that are not attached yet.
    pub awaited: Vec<VolumeId>,
}

pub fn subject(id: &VolumeId) -> String {
    format!("volume/{id}")
}
