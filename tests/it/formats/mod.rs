//! What a release has stored, kept under tests/formats, still opens; what a later one stores is
//! refused.

mod later;
mod opening;
mod recording;

use serde_json::Value;

use crate::fixtures::*;
use crate::lab::{Disk, Lab, Node, etcd_image};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/0.1.0");
pub const VOLUME: &str = "/mnt/master-main";
pub const MEMBER: &str = "/mnt/master-main/kubeboot/etcd/main";
pub const MAIN_BACKUPS: &str = "/share/backups/main";
/// A backup's name has colons, which not every filesystem takes, so the fixture's directory has
/// another.
pub const BACKUP: &str = "2020-01-02T03:04:05Z-000001";
/// On the lab's disk of 512 MiB.
const NOTE_OFFSET: u64 = 511 << 20;

fn fixture(path: &str) -> String {
    std::fs::read_to_string(format!("{FIXTURES}/{path}")).unwrap()
}

fn json_fixture(path: &str) -> Value {
    serde_json::from_str(&fixture(path)).unwrap()
}

/// Without TLS, so that the fixtures hold no key and nothing that expires.
fn blank_master(lab: &Lab) -> (Node, Disk) {
    let disk = lab.disk("main");
    let node = metal_master(lab, 1, &[(&disk, "tags: {k8s.io/etcd/main: a/a}")]);
    node.write(
        CONFIG,
        node.read(CONFIG)
            + "etcdPlainHttp: true\netcdBackupStore: file:///share/backups\nkubeconfig: none\n",
    );
    (node, disk)
}

/// A master with the fixtures' volume, backup and journal. Nothing runs on it.
pub fn stored_master() -> Node {
    let lab = Lab::new();
    let (node, disk) = blank_master(&lab);
    // Room for a restore beside the current data and the old.
    disk.grow_to_mib(640);
    let fixtures = lab.share_copy(FIXTURES, "fixtures");
    // etcd 3.5 wrote the data.
    let image = etcd_image("3.5");
    node.sh(&format!(
        r"mkfs.ext4 -q /dev/main; mkdir -p {VOLUME} {MAIN_BACKUPS} /var/lib/kubeboot; mount /dev/main {VOLUME}; cd {fixtures}
          cp -rT volume {VOLUME}; tar -C {VOLUME} -xf etcd-data.tar.gz; cp -r backup {MAIN_BACKUPS}/{BACKUP}; cp journal.jsonl /var/lib/kubeboot
          sed -i 's|image: .*|image: {image}|' {MEMBER}/record.yaml
          sed -i 's|^etcdImage: .*|etcdImage: {image}|' {CONFIG}"
    ));
    node
}
