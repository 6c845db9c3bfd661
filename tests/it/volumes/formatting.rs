//! A disk is formatted only on evidence that it is new.

use crate::fixtures::*;
use crate::lab::{Lab, VolumeOptions, eventually};

const WIPE_HEAD: &str = r#"dd if=/dev/zero of="$DISK" bs=1M count=8 conv=notrunc status=none"#;

#[test]
fn only_a_readable_and_provably_blank_disk_is_formatted() {
    let lab = Lab::new();
    let luks_header = r"printf 'LUKS\xba\xbe\0\1aes'";
    let used = [
        (
            "dos",
            r#"echo , | sfdisk -q "$DISK""#.to_owned(),
            "partition table",
        ),
        (
            "gpt",
            format!(r#"echo label: gpt | sfdisk -q "$DISK"; {WIPE_HEAD}"#),
            "not formatting",
        ),
        ("luks", format!(r#"{luks_header} 1<>"$DISK""#), "LUKS"),
        ("swap", r#"mkswap "$DISK""#.to_owned(), "swap"),
        (
            "wiped-ext4",
            format!(r#"mkfs.ext4 -q "$DISK"; {WIPE_HEAD}"#),
            "superblock",
        ),
        (
            "wiped-xfs",
            format!(r#"mkfs.xfs -q "$DISK"; {WIPE_HEAD}"#),
            "superblock",
        ),
        (
            "bad-magic",
            r#"mkfs.ext4 -q "$DISK"; wipefs -a "$DISK""#.to_owned(),
            "superblock",
        ),
        (
            "one-byte",
            r#"printf x | dd of="$DISK" bs=1 seek=70000 conv=notrunc"#.to_owned(),
            "holds data",
        ),
        (
            "noise",
            r#"head -c 8M /dev/urandom 1<>"$DISK""#.to_owned(),
            "holds data",
        ),
    ];
    let used = used.map(|(name, script, reason)| {
        let disk = lab.disk(name);
        disk.prepare(&script);
        (disk.checksum(), disk, reason)
    });
    let blank = lab.disk("blank");
    let unreadable = lab.unreadable_disk("unreadable");
    let unlisted = lab.disk("unlisted");
    let disks = used.iter().map(|(_, disk, _)| disk).chain([&unreadable]);
    let mut volumes: Vec<_> = disks.map(|disk| (disk, "")).collect();
    volumes.push((&blank, "tags: {k8s.io/etcd/main: a/a}"));
    let node = metal_master(&lab, 1, &volumes);
    unlisted.plug(&node, "/dev/xvdu");
    let zeros = unlisted.checksum();

    let mut agent = node.spawn("kubeboot run");
    wait_for_mount(&node, "blank");
    agent.wait_for_log(&["volume/unreadable", "Input/output error"]);
    let report = plan(&node, "");
    report.expect_idle("volume/unreadable", "unknown", "Input/output error");
    for (_, disk, reason) in &used {
        let subject = format!("volume/{}", disk.name);
        let offer = format!("kubeboot volume format {} --confirm {CLUSTER}", disk.name);
        agent.wait_for_log(&[&subject, reason, &offer]);
        assert!(
            report
                .expect_idle(&subject, "blocked", reason)
                .remedy
                .contains(&offer)
        );
    }
    agent.terminate();
    node.power_off();

    assert_eq!(blank.filesystem(), "ext4");
    assert_eq!(unlisted.checksum(), zeros);
    for (checksum, disk, _) in &used {
        assert_eq!(disk.checksum(), *checksum, "{} was written to", disk.name);
    }
}

#[test]
fn volume_format_erases_a_refused_disk_only_when_confirmed() {
    let site = Site::metal();
    site.main
        .disk
        .prepare(r#"echo label: gpt | sfdisk -q "$DISK""#);
    let before = site.main.disk.checksum();
    let node = site.boot_master(1);
    let agent = node.spawn("kubeboot run");
    agent.wait_for_log(&["volume/main", "partition table"]);
    wait_for_file(&node, EVENTS_LINK);

    let format = |arguments: &str| node.run(&format!("kubeboot volume format {arguments}"));
    format("main").expect_code(2).expect_says("--confirm");
    assert!(!format("main --confirm other.example.com").succeeded());
    assert!(
        !format(&format!("absent --confirm {CLUSTER}"))
            .expect_says("absent")
            .succeeded()
    );
    format(&format!("main --confirm {CLUSTER} --dry-run")).expect_says("/dev/main");
    assert_eq!(site.main.disk.checksum(), before);

    let in_use = site.events.disk.uuid();
    format(&format!("events --confirm {CLUSTER}"))
        .expect_code(1)
        .expect_says("mounted");
    assert_eq!(site.events.disk.uuid(), in_use);

    format(&format!("main --confirm {CLUSTER}")).expect_code(0);
    wait_for_file(&node, MAIN_LINK);
}

#[test]
fn a_new_ebs_volume_may_read_as_noise_but_one_from_a_snapshot_is_not_new() {
    let lab = Lab::new();
    let cloud = lab.cloud();
    let encrypted = cloud.volume(&volume_tags("events", "a/a"));
    encrypted.disk.fill_with_noise();
    let options = VolumeOptions {
        from_snapshot: true,
        ..Default::default()
    };
    let restored = cloud.volume_with(&volume_tags("main", "a/a"), options);
    let zeros = restored.disk.checksum();

    let node = aws_master(&cloud, 1, Default::default());
    let agent = node.spawn("kubeboot run");
    wait_for_mount(&node, &encrypted.id);
    agent.wait_for_log(&[&restored.id, "snapshot snap-", "kubeboot volume format"]);
    assert_eq!(restored.disk.checksum(), zeros);

    let [format] = commands("A lost disk");
    node.run(&format).expect_code(0).expect_says(&restored.id);
    wait_for_mount(&node, &restored.id);
}

#[test]
fn an_ebs_volume_that_was_formatted_once_is_not_new_even_if_it_reads_as_zeros() {
    let site = Site::aws();
    let zeros = site.main.disk.checksum();
    let first = site.boot_master(1);
    let _agent = first.spawn("kubeboot run");
    eventually("the volume is tagged", || {
        site.cloud()
            .tags(&site.main)
            .contains_key("kubeboot/formatted")
    });
    site.lose(&first);
    site.main
        .disk
        .prepare(r#"fallocate --punch-hole --length "$(stat -c %s "$DISK")" "$DISK""#);

    let second = site.boot_master(2);
    second
        .spawn("kubeboot run")
        .wait_for_log(&[&site.main.id, "formatted it before"]);
    assert_eq!(site.main.disk.checksum(), zeros);
}
