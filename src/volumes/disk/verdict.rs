//! Whether a device may be formatted. This is the only place that says yes.

use super::probe::{Probe, Samples};
use crate::model::{Filesystem, LocalVolume, Source};

/// Below this, mkfs itself would fail.
const MIN_SIZE: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskVerdict {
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
    #[error("it has no filesystem, but was made from snapshot {0}")]
    Snapshot(String),
    #[error("it has no filesystem, but its tag says that kubeboot formatted it before")]
    FormattedBefore,
    #[error("it has no filesystem, and no k8s.io/etcd/<key> tag says that it is meant for etcd")]
    Untagged,
    #[error("it is only {0} bytes large")]
    TooSmall(u64),
}

pub fn judge(volume: &LocalVolume, probe: &Probe) -> DiskVerdict {
    if let Some(kind) = &probe.partition_table {
        // An Atari table has no magic number, so the noise of a new encrypted volume can pass for one.
        let all_noise = probe
            .samples
            .as_ref()
            .is_some_and(|samples| samples.first_structured.is_none());
        let is_chance = all_noise || probe.intent.is_some();
        if kind != "atari" || !is_chance {
            return DiskVerdict::Refused(Refusal::PartitionTable(kind.clone()));
        }
    }
    let unfinished = probe
        .superblock
        .as_ref()
        .is_some_and(|found| found.unfinished && Some(&found.uuid) == probe.intent.as_ref());
    match (
        probe.signature.as_deref().filter(|_| !unfinished),
        &probe.superblock,
        &probe.samples,
    ) {
        (Some("ext2" | "ext3" | "ext4"), Some(found), _) => DiskVerdict::Mountable {
            filesystem: Filesystem::Ext4,
            size: found.size,
        },
        (Some("xfs"), Some(found), _) => DiskVerdict::Mountable {
            filesystem: Filesystem::Xfs,
            size: found.size,
        },
        (None, _, Some(samples)) => {
            judge_unrecognised(volume, probe, samples).unwrap_or_else(DiskVerdict::Refused)
        }
        (other, ..) => {
            DiskVerdict::Refused(Refusal::Signature(other.unwrap_or("unknown").to_owned()))
        }
    }
}

fn judge_unrecognised(
    volume: &LocalVolume,
    probe: &Probe,
    samples: &Samples,
) -> Result<DiskVerdict, Refusal> {
    if let Some((offset, _)) = samples
        .backups
        .iter()
        .find(|(_, found)| Some(&found.uuid) != probe.intent.as_ref())
    {
        return Err(Refusal::BackupSuperblock(*offset));
    }
    if let Some(uuid) = &probe.intent {
        return Ok(DiskVerdict::Interrupted { uuid: uuid.clone() });
    }
    let data = match &volume.source {
        Source::Ebs {
            snapshot: Some(id), ..
        } => return Err(Refusal::Snapshot(id.clone())),
        Source::Ebs {
            marked_formatted: true,
            ..
        } => return Err(Refusal::FormattedBefore),
        Source::Ebs { .. } if volume.claims.is_empty() => return Err(Refusal::Untagged),
        Source::Ebs { .. } => samples.first_structured,
        Source::Device(_) | Source::Directory(_) => samples.first_nonzero,
    };
    match data {
        Some(offset) if samples.first_structured.is_none() => Err(Refusal::Noise(offset)),
        Some(offset) => Err(Refusal::Data(offset)),
        None if probe.size < MIN_SIZE => Err(Refusal::TooSmall(probe.size)),
        None => Ok(DiskVerdict::Blank),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::HostPath, volumes::disk::superblock::Superblock};

    fn volume(source: Source) -> LocalVolume {
        let claims = [("main".parse().unwrap(), "a/a".parse().unwrap())].into();
        LocalVolume {
            id: "v".parse().unwrap(),
            source,
            filesystem: Filesystem::Ext4,
            claims,
        }
    }

    fn ebs() -> LocalVolume {
        volume(Source::Ebs {
            device_name: None,
            snapshot: None,
            marked_formatted: false,
        })
    }

    fn metal() -> LocalVolume {
        volume(Source::Device(HostPath::new("/dev/x")))
    }

    fn reading(samples: Samples) -> Probe {
        Probe {
            size: 1 << 30,
            samples: Some(samples),
            ..Probe::default()
        }
    }

    fn superblock(uuid: &str, unfinished: bool) -> Superblock {
        Superblock {
            uuid: uuid.into(),
            size: 1,
            log_size: 0,
            unfinished,
        }
    }

    #[test]
    fn noise_is_blank_only_on_ebs_even_if_it_resembles_an_atari_table() {
        let noise = reading(Samples {
            first_nonzero: Some(0),
            ..Samples::default()
        });
        assert_eq!(
            judge(&metal(), &noise),
            DiskVerdict::Refused(Refusal::Noise(0))
        );
        let atari = Probe {
            partition_table: Some("atari".into()),
            ..noise
        };
        assert_eq!(
            judge(&metal(), &atari),
            DiskVerdict::Refused(Refusal::Noise(0))
        );
        assert_eq!(judge(&ebs(), &atari), DiskVerdict::Blank);
        let real = Probe {
            samples: Some(Samples {
                first_structured: Some(0),
                ..Samples::default()
            }),
            ..atari
        };
        assert_eq!(
            judge(&ebs(), &real),
            DiskVerdict::Refused(Refusal::PartitionTable("atari".into()))
        );
    }

    #[test]
    fn an_intent_excuses_only_the_traces_of_its_own_mkfs() {
        let with_backup = |uuid| Probe {
            intent: Some("ours".into()),
            ..reading(Samples {
                backups: vec![(9, superblock(uuid, false))],
                first_nonzero: Some(9),
                first_structured: Some(9),
            })
        };
        assert_eq!(
            judge(&metal(), &with_backup("ours")),
            DiskVerdict::Interrupted {
                uuid: "ours".into()
            }
        );
        assert_eq!(
            judge(&metal(), &with_backup("theirs")),
            DiskVerdict::Refused(Refusal::BackupSuperblock(9))
        );
    }

    #[test]
    fn a_finished_filesystem_is_kept_despite_an_intent() {
        let xfs = |unfinished| Probe {
            intent: Some("ours".into()),
            signature: Some("xfs".into()),
            superblock: Some(superblock("ours", unfinished)),
            ..reading(Samples::default())
        };
        assert_eq!(
            judge(&metal(), &xfs(false)),
            DiskVerdict::Mountable {
                filesystem: Filesystem::Xfs,
                size: 1
            }
        );
        assert_eq!(
            judge(&metal(), &xfs(true)),
            DiskVerdict::Interrupted {
                uuid: "ours".into()
            }
        );
    }
}
