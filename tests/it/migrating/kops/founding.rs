//! A new kops cluster on our image, with an agent for each of its two etcd clusters.

use super::{fixture::Kops, manifest::EntryPoint};
use crate::{
    fixtures::{CLUSTER, CONFIG, Masters, Platform, plan},
    lab::{Etcd, eventually},
};

#[test]
fn a_master_founds_both_clusters_as_kops_spec_says_and_follows_what_etcd_manager_does_in_between() {
    let kops = Kops::new(Masters::on(Platform::Aws).with_events(), "a", "3.4.23");
    // Each restore leaves the old data behind.
    kops.masters.volume("a").disk.grow_to_mib(1024);
    let node = kops.masters.node("a");
    let etcd = kops.masters.etcd("a");
    kops.set_spec("main", 3, "3.4.23");
    for key in ["main", "events"] {
        kops.start_kubeboot("a", key, EntryPoint::GoRunner);
    }
    kops.wait_for_status("a", "it asks for 3 members");
    kops.wait_until_converged("a", "events");
    kops.set_spec("main", 1, "3.4.23");
    kops.wait_until_converged("a", "main");
    etcd.put("kept", "yes");
    node.etcd(Etcd::EVENTS).put("event", "yes");
    // etcd-manager would act on this, so nobody must hand the cluster back meanwhile.
    kops.set_spec("main", 3, "3.4.23");
    kops.wait_for_status("a", "it asks for 3 members")
        .expect_code(1);
    let marker = "state/backups/etcd/main/control/etcd-cluster-created";
    kops.masters.cloud().delete_object(marker);
    eventually("the marker is back", || {
        kops.masters.cloud().get_object(marker)
    });

    kops.set_spec("main", 1, "3.6.12");
    kops.wait_for_status("a", "this pod has no etcd in /opt/etcd-v3.6.12");
    kops.set_spec("main", 1, "3.5.16");
    eventually("etcd is upgraded", || {
        etcd.status()
            .is_ok_and(|status| status["version"] == "3.5.16")
    });
    assert_eq!(kops.state("a").version, "3.5.16");
    kops.wait_until_converged("a", "main");
    kops.exec("a", "main", "backup create main").expect_code(0);
    kops.exec("a", "main", "backup verify main").expect_code(0);

    node.sh("kill -KILL $(pgrep -f '^/opt/etcd-v3.5.16/etcd$')");
    etcd.wait_until_serving();
    etcd.etcdctl("snapshot save /root/saved.db").expect_code(0);
    kops.stop_pod("a");
    restore_as_etcd_manager(&kops);

    // Our record is of the cluster before, and proves nothing to an ordinary agent either.
    node.write(CONFIG, "cloud: aws\nmaster: true\n");
    plan(node, "").expect_idle("etcd/main", "blocked", "etcd-manager's files");
    let mut plain = kops.start_as_etcd_manager("a", "a");
    etcd.wait_until_serving();
    etcd.put("since", "yes");
    let identity = etcd.identity();
    plain.kill();
    kops.start_kubeboot("a", "main", EntryPoint::GoRunner);
    kops.wait_until_converged("a", "main");
    assert_eq!(
        (etcd.identity(), etcd.get("since").as_str()),
        (identity, "yes")
    );

    let restore =
        format!("backup restore main --from-file /rootfs/root/saved.db --confirm {CLUSTER}");
    kops.exec("a", "main", &restore).expect_code(0);
    assert_eq!([etcd.get("kept"), etcd.get("since")], ["yes", ""]);
    kops.exec(
        "a",
        "main",
        &format!("backup restore main --undo --confirm {CLUSTER}"),
    )
    .expect_code(0);
    assert_eq!(etcd.get("since"), "yes");
    assert_eq!(node.etcd(Etcd::EVENTS).get("event"), "yes");
}

/// etcd-manager restores into a cluster with a new token, and puts the old data in its trashcan.
fn restore_as_etcd_manager(kops: &Kops) {
    let url = format!("https://etcd-a.internal.{CLUSTER}:2380");
    kops.masters.node("a").sh(&format!(
        "cd {}; mkdir -p data-trashcan; mv data/* data-trashcan
         /opt/tools/etcd-3.5/etcdutl snapshot restore /root/saved.db --data-dir data/next --name etcd-a \
           --initial-cluster etcd-a={url} --initial-advertise-peer-urls {url} --initial-cluster-token next",
        kops.volume("a")
    ));
    let mut state = kops.state("a");
    state.cluster.as_mut().unwrap().token = "next".to_owned();
    kops.write_state("a", &state);
}
