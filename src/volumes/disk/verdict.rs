//! Whether a device may be formatted. This is the only place that says yes.
//!
//! It weighs the device's bytes and the volume's history, and never which cloud gave them.

use super::probe::{Probe, Samples};
use crate::model::{ClusterKey, Filesystem, Fill, History, LocalVolume, Origin};

/// Below this, mkfs itself would fail.
const MIN_SIZE: u64 = 16 << 20;

/// What an unmounted device is fit for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskVerdict {
    /// It holds a finished filesystem of this size.
    Mountable {
        filesystem: Filesystem,
        size: u64,
    },
    /// There is positive evidence that it is new.
    Blank,
    /// Our own mkfs of the filesystem with this UUID was cut short.
    Interrupted {
        uuid: String,
    },
    Refused(Refusal),
}

/// Why a device is neither mounted nor formatted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it has a {0} partition table")]
    PartitionTable(String),
    #[error("it has a {0} signature, and kubeboot mounts only ext4 and XFS")]
    Signature(String),
    #[error("it has no readable filesystem, but a superblock at byte {0} shows an earlier one")]
    BackupSuperblock(u64),
    #[error("it has no filesystem, but holds data at byte {0}")]
    Data(u64),
    #[error("it has no filesystem, but holds data at byte {0} that looks random")]
    Noise(u64),
    #[error("it has no filesystem, but was made from {0}")]
    CopyOf(String),
    #[error("it has no filesystem, but its tag says that kubeboot formatted it before")]
    FormattedBefore,
    #[error("it has no filesystem, and no {label} tag says that it is meant for etcd")]
    Untagged { label: &'static str },
    #[error("it is blank, but the member list of etcd cluster {0} is not known")]
    NoMemberList(ClusterKey),
    #[error("it is only {0} bytes large")]
    TooSmall(u64),
}

pub fn judge(volume: &LocalVolume, probe: &Probe) -> DiskVerdict {
    if let Some(kind) = partition_table(probe) {
        return DiskVerdict::Refused(Refusal::PartitionTable(kind.to_owned()));
    }
    let judged = match (signature(probe), &probe.samples) {
        (Some(signature), _) => judge_recognised(signature, probe),
        (None, Some(samples)) => judge_unrecognised(volume, probe, samples),
        (None, None) => Err(Refusal::Signature("unknown".to_owned())),
    };
    judged.unwrap_or_else(DiskVerdict::Refused)
}

/// The kind of partition table that blkid found, unless that was by chance.
fn partition_table(probe: &Probe) -> Option<&str> {
    let kind = probe.partition_table.as_deref()?;
    let samples = probe.samples.as_ref();
    let is_all_noise = samples.is_some_and(|samples| samples.first_structured.is_none());
    // An Atari table has no magic number, so the noise of a new encrypted volume can pass for one.
    if kind == "atari" && (is_all_noise || probe.intent.is_some()) {
        return None;
    }
    Some(kind)
}

/// The signature that blkid found, unless it is that of our own unfinished mkfs.
fn signature(probe: &Probe) -> Option<&str> {
    if let Some(found) = &probe.superblock
        && found.unfinished
        && Some(&found.uuid) == probe.intent.as_ref()
    {
        return None;
    }
    probe.signature.as_deref()
}

fn judge_recognised(signature: &str, probe: &Probe) -> Result<DiskVerdict, Refusal> {
    let (filesystem, size) = match (signature, &probe.superblock) {
        ("ext2" | "ext3" | "ext4", Some(found)) => (Filesystem::Ext4, found.size),
        ("xfs", Some(found)) => (Filesystem::Xfs, found.size),
        _ => return Err(Refusal::Signature(signature.to_owned())),
    };
    Ok(DiskVerdict::Mountable { filesystem, size })
}

fn judge_unrecognised(
    volume: &LocalVolume,
    probe: &Probe,
    samples: &Samples,
) -> Result<DiskVerdict, Refusal> {
    for (offset, backup) in &samples.backups {
        if Some(&backup.uuid) != probe.intent.as_ref() {
            return Err(Refusal::BackupSuperblock(*offset));
        }
    }
    if let Some(uuid) = &probe.intent {
        return Ok(DiskVerdict::Interrupted { uuid: uuid.clone() });
    }
    let history = volume.history();
    if let Origin::CopyOf(source) = &history.origin {
        return Err(Refusal::CopyOf(source.clone()));
    }
    if history.marked_formatted {
        return Err(Refusal::FormattedBefore);
    }
    if let Some(label) = volume.missing_tag() {
        return Err(Refusal::Untagged { label });
    }
    let first_data = if excuses_noise(history) {
        samples.first_structured
    } else {
        samples.first_nonzero
    };
    match first_data {
        Some(offset) if samples.first_structured.is_none() => Err(Refusal::Noise(offset)),
        Some(offset) => Err(Refusal::Data(offset)),
        None if probe.size < MIN_SIZE => Err(Refusal::TooSmall(probe.size)),
        None => match volume.keys_without_list().next() {
            Some(key) => Err(Refusal::NoMemberList(key.clone())),
            None => Ok(DiskVerdict::Blank),
        },
    }
}

/// Noise looks the same as someone's encrypted data. So it passes for a new disk only where new
/// disks read like that, and the cloud also says that this one was created empty.
fn excuses_noise(history: &History) -> bool {
    history.origin == Origin::Empty && history.new_disk_reads_as == Fill::ZerosOrNoise
}

#[cfg(test)]
#[path = "verdict_tests.rs"]
mod tests;
