//! The runbook's restore drill, beside the cluster whose backups it reads.

use serde_json::json;

use super::support::*;
use crate::fixtures::*;
use crate::lab::{Fault, Tags, usual_etcd_image};

const BUCKET: &str = "example-bucket";

#[test]
fn on_aws_the_runbooks_drill_only_reads_the_store() {
    let masters =
        Masters::on(Platform::Aws).with("etcdBackupStore", format!("s3://{BUCKET}/backups"));
    masters.cloud().create_bucket(BUCKET);
    let mut masters = single(masters);
    masters.etcd("a").put("first", "1");
    masters.etcd("a").put("second", "2");
    back_up(masters.node("a"));
    let [verify, wait, restore, count] = commands("A restore drill");
    masters.node("a").run(&verify).expect_code(0);
    masters.stop_agents("a");
    let cloud = masters.cloud();
    let identity = masters.etcd("a").identity();
    let stored = cloud.list_objects(BUCKET);

    let mut tags = Tags::from([
        (
            "kubernetes.io/cluster/drill.example.com".into(),
            "owned".into(),
        ),
        ("k8s.io/role/control-plane".into(), "1".into()),
    ]);
    let drill = cloud.launch(9, &tags);
    tags.insert("k8s.io/etcd/main".into(), "a/a".into());
    cloud.volume(&tags);
    cloud.inject(Fault::read_only().in_service("s3").on(&drill));
    let config = json!({"cloud": "aws", "master": true, "kubeconfig": "none", "etcdImage": usual_etcd_image()});
    drill.write(CONFIG, config.to_string());
    drill.start_kubelet();
    let _agent = drill.spawn("kubeboot run");

    drill.run(&wait).expect_code(0);
    drill
        .run(&restore)
        .expect_code(0)
        .expect_says("serves again");
    assert_eq!(drill.sh(&count), "2");
    assert_eq!(cloud.list_objects(BUCKET), stored);
    assert_eq!(masters.etcd("a").identity(), identity);
}
