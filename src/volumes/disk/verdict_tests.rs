//! Tables of evidence, and whether it permits a format.

use super::{
    DiskVerdict::{Blank, Refused},
    *,
};
use crate::{
    model::{CloudDisk, HostPath, Source},
    volumes::disk::superblock::Superblock,
};

fn volume(source: Source) -> LocalVolume {
    let claims = [("main".parse().unwrap(), "a/a".parse().unwrap())].into();
    LocalVolume {
        id: "v".parse().unwrap(),
        source,
        filesystem: Filesystem::Ext4,
        claims,
    }
}

fn in_cloud(origin: Origin, new_disk_reads_as: Fill, marked_formatted: bool) -> LocalVolume {
    let history = History {
        origin,
        new_disk_reads_as,
        marked_formatted,
    };
    volume(Source::Cloud(CloudDisk {
        history,
        ..CloudDisk::sample()
    }))
}

fn new_and_encrypted() -> LocalVolume {
    in_cloud(Origin::Empty, Fill::ZerosOrNoise, false)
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

fn zeros() -> Probe {
    reading(Samples::default())
}

fn noise() -> Probe {
    reading(Samples {
        first_nonzero: Some(0),
        ..Samples::default()
    })
}

fn data() -> Probe {
    reading(Samples {
        first_nonzero: Some(9),
        first_structured: Some(9),
        ..Samples::default()
    })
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
fn noise_is_blank_only_on_a_volume_that_is_known_to_be_empty_and_may_read_so() {
    let refused = Refused(Refusal::Noise(0));
    for (origin, fill, on_noise) in [
        (Origin::Empty, Fill::ZerosOrNoise, &Blank),
        (Origin::Empty, Fill::Zeros, &refused),
        (Origin::Unreported, Fill::ZerosOrNoise, &refused),
        (Origin::Unreported, Fill::Zeros, &refused),
    ] {
        let volume = in_cloud(origin, fill, false);
        assert_eq!(judge(&volume, &noise()), *on_noise, "{volume:?}");
        assert_eq!(judge(&volume, &zeros()), Blank, "{volume:?}");
        assert_eq!(judge(&volume, &data()), Refused(Refusal::Data(9)));
    }
}

#[test]
fn a_copy_a_marker_or_a_missing_tag_refuses_whatever_the_device_reads_as() {
    let copy = Origin::CopyOf("snapshot s".into());
    for fill in [Fill::Zeros, Fill::ZerosOrNoise] {
        let mut untagged = in_cloud(Origin::Empty, fill, false);
        untagged.claims.clear();
        let label = "claim-<key>";
        for (volume, refusal) in [
            (
                in_cloud(copy.clone(), fill, false),
                Refusal::CopyOf("snapshot s".into()),
            ),
            (
                in_cloud(Origin::Empty, fill, true),
                Refusal::FormattedBefore,
            ),
            (
                in_cloud(Origin::Unreported, fill, true),
                Refusal::FormattedBefore,
            ),
            (untagged, Refusal::Untagged { label }),
        ] {
            for probe in [zeros(), noise(), data()] {
                assert_eq!(judge(&volume, &probe), Refused(refusal.clone()));
            }
        }
    }
}

#[test]
fn a_device_that_was_not_sampled_or_is_tiny_is_refused() {
    let unknown = Refusal::Signature("unknown".into());
    assert_eq!(judge(&metal(), &Probe::default()), Refused(unknown));
    let tiny = Probe { size: 1, ..zeros() };
    assert_eq!(judge(&metal(), &tiny), Refused(Refusal::TooSmall(1)));
}

#[test]
fn noise_that_resembles_an_atari_table_is_judged_as_noise() {
    assert_eq!(judge(&metal(), &noise()), Refused(Refusal::Noise(0)));
    let atari = Probe {
        partition_table: Some("atari".into()),
        ..noise()
    };
    assert_eq!(judge(&metal(), &atari), Refused(Refusal::Noise(0)));
    assert_eq!(judge(&new_and_encrypted(), &atari), Blank);
    let real = Probe {
        samples: data().samples,
        ..atari
    };
    assert_eq!(
        judge(&new_and_encrypted(), &real),
        Refused(Refusal::PartitionTable("atari".into()))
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
        Refused(Refusal::BackupSuperblock(9))
    );
}

#[test]
fn a_finished_filesystem_is_kept_despite_an_intent() {
    let xfs = |unfinished| Probe {
        intent: Some("ours".into()),
        signature: Some("xfs".into()),
        superblock: Some(superblock("ours", unfinished)),
        ..zeros()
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

#[test]
fn a_blank_volume_waits_for_its_member_list() {
    let key: ClusterKey = "main".parse().unwrap();
    let mut unlisted = volume(Source::Cloud(CloudDisk {
        claims_without_list: [(key.clone(), "a".parse().unwrap())].into(),
        ..CloudDisk::sample()
    }));
    unlisted.claims.clear();
    assert_eq!(
        judge(&unlisted, &zeros()),
        Refused(Refusal::NoMemberList(key))
    );
}
