//! Three masters, with etcd and a client that writes throughout.

use serde_json::Value;

use super::scene::wait_for_listings;
use crate::fixtures::*;
use crate::lab::{Provider, Writer};

const ALL: &str = "a,b,c";

pub fn three_masters_found_a_cluster_and_heal(provider: Provider) {
    let mut masters = Masters::in_cloud(provider).with("syncInterval", "3s");
    if !masters.labels().unwrap().hold_the_list() {
        let spec = cluster_spec(3, "3.5.16");
        put_in_shared_store(&masters.lab, "main/control/etcd-cluster-spec", &spec);
        masters = masters
            .with("etcdMembers", Value::Null)
            .with("etcdBackupStore", "file:///share/backups");
    }
    let mut masters = masters.three().running();
    let writer = Writer::start(masters.node("a"));
    let cluster = masters.cluster_id("a");
    let ids = masters.wait_for_voters(ALL);

    masters.replace_node("c");
    masters.start("c");
    assert_eq!(masters.wait_for_voters(ALL), ids);

    masters.replace_node_and_disks("b");
    a_volume_that_the_list_lacks_costs_no_member(&masters, "b");
    masters.start("b");
    let healed = masters.wait_for_voters(ALL);
    assert_eq!([healed["a"], healed["c"]], [ids["a"], ids["c"]]);
    assert_ne!(healed["b"], ids["b"]);

    for member in ALL.split(',') {
        assert_eq!(masters.cluster_id(member), cluster);
        writer.expect_all_in(&masters.etcd(member));
    }
    let marks = masters.cloud().tags(masters.volume("a"));
    assert!(marks.contains_key("kubeboot-founded-main"), "{marks:?}");
    expect_good_manners(masters.cloud());
}

fn a_volume_that_the_list_lacks_costs_no_member(masters: &Masters, member: &str) {
    let (cloud, volume) = (masters.cloud(), masters.volume(member));
    let before = masters.etcd("a").members().unwrap();
    let labels = cloud.tags(volume);
    labels.keys().for_each(|key| cloud.untag(volume, key));
    wait_for_listings(cloud, masters.node(masters.leader("a,c")), 3);
    assert_eq!(masters.etcd("a").members().unwrap(), before);
    for (key, value) in &labels {
        cloud.tag(volume, key, value);
    }
}
