//! A volume that moves between hosts whose tools and kernels differ in age.

use super::{MAIN_TAG, XFS_EVENTS_TAG, row::wait_for_row};
use crate::fixtures::*;
use crate::lab::Lab;

#[test]
fn newer_defaults_of_the_hosts_mkfs_do_not_reach_the_volume() {
    let lab = Lab::new();
    let ext4 = lab.disk("main");
    let xfs = lab.disk("events");
    let node = metal_master(&lab, 1, &[(&ext4, MAIN_TAG), (&xfs, XFS_EVENTS_TAG)]);
    // As on a newer distribution.
    node.sh("sed -i 's/has_journal,extent/&,orphan_file,metadata_csum_seed/' /etc/mke2fs.conf");
    let newer_default =
        r#"[[ $* == -V || $* == *nrext64=* ]] || set -- -i nrext64=1 "$@"; exec "$real" "$@""#;
    wrap_tool(&node, "mkfs.xfs", newer_default);

    let _agent = node.spawn("kubeboot run");
    wait_for_mount(&node, "main");
    wait_for_mount(&node, "events");
    let features = node.sh("dumpe2fs -h /dev/main | grep '^Filesystem features'");
    assert!(
        features.contains("has_journal") && features.contains("metadata_csum"),
        "{features}"
    );
    assert!(
        !features.contains("orphan_file") && !features.contains("metadata_csum_seed"),
        "{features}"
    );
    node.run("xfs_info /mnt/master-events")
        .expect_says("nrext64=0");
}

#[test]
fn a_filesystem_from_a_newer_host_is_not_called_damaged() {
    let lab = Lab::new();
    let [clean, suspect, xfs] = ["clean", "suspect", "xfs"].map(|name| lab.disk(name));
    // No release has given these bits a meaning, so e2fsck and the kernel take them for features of
    // the future.
    let newer_ext4 = |more| {
        format!(
            r#"mkfs.ext4 -q "$DISK"; printf '{more}feature FEATURE_C30\n' | debugfs -wf- "$DISK""#
        )
    };
    clean.prepare(&newer_ext4(""));
    suspect.prepare(&newer_ext4(r"ssv state 3\n"));
    xfs.prepare(r#"mkfs.xfs -q "$DISK"; xfs_db -x -c 'sb 0' -c 'write -d features_incompat 0x4000000b' "$DISK""#);
    let node = metal_master(&lab, 1, &[(&clean, MAIN_TAG), (&suspect, ""), (&xfs, "")]);

    let agent = node.spawn("kubeboot run");
    wait_for_mount(&node, "clean");
    agent.wait_for_log(&["volume/clean", "mounted unchecked"]);
    wait_for_row(&node, "suspect", "failed", "install a newer e2fsprogs");
    wait_for_row(&node, "xfs", "failed", "boot a kernel");
    assert!(!is_mounted(&node, "suspect") && !agent.logs().contains("repair"));

    // To a newer e2fsck the feature is nothing strange.
    let forget = r#"debugfs -w -n -R 'feature -FEATURE_C30' "${@: -1}"; exec "$real" "$@""#;
    wrap_tool(&node, "e2fsck", forget);
    wait_for_mount(&node, "suspect");
}
