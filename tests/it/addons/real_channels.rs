//! Channels that kops generated. They are not part of the project: see
//! docs/channels-performance.md.

use super::fixture::{Cluster, is_about_the_inventory, path_in};

fn installs_in_one_run_and_then_writes_nothing(name: &str, addons: usize) {
    let source = format!("{}/{name}", path_in("KUBEBOOT_KOPS_CHANNELS"));
    let cluster = Cluster::fresh();
    let dir = cluster.lab.share_copy(source, name);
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
        .kubectl("-n kube-system delete configmap -l channels.kubeboot.io/inventory")
        .expect_code(0);
    let writes = cluster.writes_during(|| drop(apply()));
    assert!(writes.iter().all(is_about_the_inventory), "{writes:#?}");
}

#[test]
#[ignore = "needs kops' channels: set KUBEBOOT_KOPS_CHANNELS"]
fn kops_minimal_channel_installs() {
    installs_in_one_run_and_then_writes_nothing("minimal", 9);
}

#[test]
#[ignore = "needs kops' channels: set KUBEBOOT_KOPS_CHANNELS"]
fn kops_many_addons_channel_installs() {
    installs_in_one_run_and_then_writes_nothing("many-addons", 16);
}
