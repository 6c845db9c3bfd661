//! The release manifests of real addons. They are not part of the project: see docs/channels-performance.md.

use super::fixture::{Cluster, path_in};

fn installs_and_upgrades_with_no_pods_and_then_writes_nothing(name: &str) {
    let cluster = Cluster::fresh();
    let directory = cluster.lab.share_copy(
        format!("{}/{name}", path_in("KUBEBOOT_ADDON_RELEASES")),
        name,
    );
    let apply = || {
        cluster
            .channels("apply channel /root/channel.yaml --yes")
            .expect_code(0)
    };
    for file in ["old.yaml", "new.yaml"] {
        cluster
            .channels(&format!(
                "pack {name} --from {directory}/{file} --into /root/channel.yaml"
            ))
            .expect_code(0);
        apply().expect_says("updated");
        assert_eq!(cluster.writes_during(|| drop(apply())), []);
    }
    cluster
        .channels(&format!("rollback {name} --to 1 --yes"))
        .expect_code(0);
    assert_eq!(cluster.writes_during(|| drop(apply())), []);
}

#[test]
#[ignore = "needs KUBEBOOT_ADDON_RELEASES"]
fn gatekeeper() {
    installs_and_upgrades_with_no_pods_and_then_writes_nothing("gatekeeper");
}

#[test]
#[ignore = "needs KUBEBOOT_ADDON_RELEASES"]
fn cert_manager() {
    installs_and_upgrades_with_no_pods_and_then_writes_nothing("cert-manager");
}

#[test]
#[ignore = "needs KUBEBOOT_ADDON_RELEASES"]
fn calico() {
    installs_and_upgrades_with_no_pods_and_then_writes_nothing("calico");
}

#[test]
#[ignore = "needs KUBEBOOT_ADDON_RELEASES"]
fn argo_cd() {
    installs_and_upgrades_with_no_pods_and_then_writes_nothing("argo-cd");
}

#[test]
#[ignore = "needs KUBEBOOT_ADDON_RELEASES"]
fn kube_prometheus() {
    installs_and_upgrades_with_no_pods_and_then_writes_nothing("kube-prometheus");
}
