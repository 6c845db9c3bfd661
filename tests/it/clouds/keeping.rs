//! What is not the agent's to format or to overwrite.

use std::time::Duration;

use super::scene::{AGENT, EAGER_AGENT, Scene};
use crate::fixtures::*;
use crate::lab::{Fault, Provider, Tags, VolumeOptions, throughout};

pub fn a_disk_from_a_snapshot_is_not_formatted(scene: &Scene) {
    let options = VolumeOptions {
        from_snapshot: true,
        ..Default::default()
    };
    let volume = scene.volume_with("main", options);
    // These two do not report a source, so only the bytes can tell.
    if matches!(scene.provider, Provider::Hetzner | Provider::DigitalOcean) {
        volume.disk.fill_with_noise();
    }
    let before = volume.disk.checksum();
    let node = scene.master();
    let agent = node.spawn(AGENT);
    agent.wait_for_log(&[&volume.id, "blocked", "kubeboot volume format"]);
    assert_eq!(volume.disk.checksum(), before);
}

pub fn a_marked_disk_that_reads_as_zeros_is_not_formatted(scene: &Scene) {
    let volume = scene.volume();
    let is_plain = scene.provider == Provider::DigitalOcean;
    let value = if is_plain { "" } else { "v1" };
    scene.cloud.tag(&volume, scene.marker(), value);
    let node = scene.master();
    let agent = node.spawn(AGENT);
    agent.wait_for_log(&[&volume.id, "formatted it before"]);
    assert_eq!(volume.disk.filesystem(), "");
}

pub fn marking_keeps_labels_that_others_write_meanwhile(scene: &Scene) {
    let (cloud, volume) = (&scene.cloud, scene.volume());
    let node = scene.master();
    // Hetzner has no conditional write, so the last moment that can be made safe is a read's.
    let last_moment = match scene.provider {
        Provider::Hetzner => "DescribeVolume",
        _ => "CreateTags",
    };
    let (_agent, hang) = scene.start_until(&node, last_moment);
    cloud.tag(&volume, "backup-plan", "theirs");
    let wanted = cloud.tags(&volume);
    cloud.lift(hang);
    scene.wait_for_marker(&volume);
    let mut found = cloud.tags(&volume);
    found.retain(|key, _| !key.starts_with("kubeboot"));
    assert_eq!(found, wanted);
}

/// As `kops update cluster` does on most clouds.
pub fn a_removed_marker_is_put_back(scene: &Scene) {
    let volume = scene.volume();
    let node = scene.master();
    let _agent = node.spawn(EAGER_AGENT);
    scene.wait_for_marker(&volume);
    scene.cloud.untag(&volume, scene.marker());
    scene.wait_for_marker(&volume);
}

/// A CSI driver takes the first LUN while the agent's request is on its way.
pub fn attaching_keeps_a_disk_that_another_attaches_meanwhile(scene: &Scene) {
    let volume = scene.volume();
    let theirs = scene.cloud.volume(&Tags::new());
    let node = scene.master();
    let (_agent, hang) = scene.start_until(&node, "AttachVolume");
    scene.attach(&theirs, &node);
    let place = scene.cloud.attached_to(&theirs);
    scene.cloud.lift(hang);
    wait_for_mount(&node, &volume.id);
    assert_eq!(scene.cloud.attached_to(&theirs), place);
    assert_eq!(theirs.disk.filesystem(), "");
}

/// A slot is Azure's LUN, or GCE's device name. The agent has learnt its volume's, and hears
/// nothing more while another blank disk appears there.
pub fn a_slot_that_now_leads_to_another_disk_is_not_formatted(scene: &Scene) {
    let (cloud, volume) = (&scene.cloud, scene.volume());
    let theirs = cloud.volume(&Tags::new());
    let zeros = theirs.disk.checksum();
    let node = scene.master();
    wrap_tool(&node, "blkid", r#"touch /run/examined; exec "$real" "$@""#);
    cloud.inject(Fault::no_device().on(&node).times(1));
    let agent = node.spawn(EAGER_AGENT);
    agent.wait_for_log(&[&volume.id, "waiting", "/dev/disk/"]);

    let (_, slot) = cloud.attached_to(&volume).unwrap();
    let silence = Fault::hang().on(&node);
    cloud.inject(silence);
    cloud.detach(&volume);
    cloud.attach(&theirs, &node, &slot);
    wait_for_file(&node, "/run/examined");
    throughout(Duration::from_secs(3), "their disk is blank", || {
        theirs.disk.filesystem().is_empty()
    });
    cloud.lift(silence);
    scene.wait_for_listings(&node, 4);
    // On GCE the agent asks for the same name again.
    cloud.detach(&theirs);
    wait_for_mount(&node, &volume.id);
    assert_eq!(theirs.disk.checksum(), zeros);
}
