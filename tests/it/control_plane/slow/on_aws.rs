//! On the simulated AWS, where the state store holds the keys and Route 53 the API's name.

use super::*;

#[test]
#[ignore = "slow: run `make test-full`"]
fn the_state_store_and_a_backup_bring_a_cluster_back_from_nothing() {
    let mut masters = masters_on(Platform::Aws, Kubernetes::Current)
        .with("dns", "aws-route53")
        .with("etcdBackupStore", "s3://state/backups");
    let zone = masters.cloud().create_zone("example.com", true);
    masters.add("a", "a");
    masters.start_agents("a");
    masters.wait_until_ready("a");
    let keys = masters.cluster_keys("a");
    write(&masters, "a", "kept");
    masters.kubeboot("a", "backup create main").expect_code(0);

    masters.replace_node_and_disks("a");
    masters.start_agents("a");
    masters.wait_for_status("a", "blocked", "not founding");
    masters.agent("a").wait_for_log(&["kubelet-start"]);
    for command in ["backup restore main latest", "etcd found events"] {
        let output = masters.kubeboot("a", &format!("{command} --confirm {CLUSTER}"));
        output.expect_code(0);
    }
    masters.wait_until_ready("a");
    assert_eq!(masters.cluster_keys("a"), keys);
    expect_written(&masters, "a", "kept");
    let records = masters.cloud().records(&zone);
    let api = records.iter().find(|it| it.name == format!("{API_NAME}."));
    assert_eq!(api.unwrap().values, [masters.node("a").ip()]);
}
