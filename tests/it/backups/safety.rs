//! The backup that comes before a change of members.

use super::support::*;
use crate::lab::eventually;

const ETCD_CONFIG: &str = "/mnt/master-main/kubeboot/etcd/main/pod/etcd.yaml";

#[test]
fn a_safety_backup_that_an_earlier_failure_held_up_is_still_taken() {
    let mut masters = single(with_directory_store());
    masters.add("b,c", "a,b,c");
    masters.share_ca("a", "export");
    masters.start("b,c");

    // Mending this file comes before the backup in each plan, and fails while the file is
    // immutable.
    masters.node("a").sh(&format!(
        "echo '# edited' >> {ETCD_CONFIG}; chattr +i {ETCD_CONFIG}"
    ));
    masters.relist("a", "a,b,c");
    eventually("the backup is planned", || {
        masters
            .kubeboot("a", "plan")
            .stdout
            .contains("take a backup")
    });
    masters
        .agent("a")
        .wait_for_log(&["etcd.yaml", "Operation not permitted"]);
    masters.expect_membership_to_stay("a");

    masters.node("a").sh(&format!("chattr -i {ETCD_CONFIG}"));
    masters.wait_for_voters("a,b,c");
    let backups = list(masters.node("a"));
    let taken = backups
        .iter()
        .find(|backup| backup["details"]["occasion"] == "membership");
    assert_eq!(
        taken.expect("a backup came before the change")["details"]["memberCount"],
        1
    );
}
