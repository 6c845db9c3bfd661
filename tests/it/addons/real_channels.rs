//! Channels that kops generated. They are not part of the project: see docs/channels-performance.md.

use super::fixture::{Cluster, is_about_the_inventory};
use crate::lab;

fn installs_in_one_run_and_then_writes_nothing(test: &str, name: &str, addons: usize) {
    let Some(channels) = lab::kops_channels(test) else {
        return;
    };
    let cluster = Cluster::fresh();
    let dir = cluster.lab.share_copy(channels.join(name), name);
    let apply = || {
        cluster
            .channels(&format!("apply channel {dir}/bootstrap-channel.yaml --yes"))
            .expect_code(0)
    };

    apply();
    let installed = cluster.channels("get addons -o json").json();
    let installed = installed["addons"].as_array().unwrap();
    assert_eq!(
        installed
            .iter()
            .filter(|addon| addon["installed"].is_object())
            .count(),
        addons
    );
    assert_eq!(
        cluster.writes_during(|| drop(apply().expect_says("No update required"))),
        []
    );

    // With no inventory, as after kops, every object is compared in full and found right.
    cluster
        .api
        .kubectl("-n kube-system delete configmap channels-inventory")
        .expect_code(0);
    let writes = cluster.writes_during(|| drop(apply()));
    assert!(writes.iter().all(is_about_the_inventory), "{writes:#?}");
}

#[test]
fn kops_minimal_channel_installs() {
    installs_in_one_run_and_then_writes_nothing("kops_minimal_channel_installs", "minimal", 9);
}

#[test]
fn kops_many_addons_channel_installs() {
    installs_in_one_run_and_then_writes_nothing(
        "kops_many_addons_channel_installs",
        "many-addons",
        16,
    );
}
