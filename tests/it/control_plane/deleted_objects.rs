//! `kubeboot backup get`, as the runbook has it.

use super::*;
use crate::backups::wait_until_stored;

const KINDS: &str = "secret/password configmap/settings deployment/web cart/mine";

#[test]
fn what_was_deleted_comes_back_through_kubectl_and_nothing_live_is_changed() {
    let mut masters = single(Kubernetes::Current)
        .with("etcdBackupStore", BACKUPS)
        .with("etcdBackupChangeInterval", "1s");
    let node = masters.node("a").clone();
    encrypt_secrets_at_rest(&node);
    masters.start_agents("a");
    masters.wait_until_ready("a");
    node.write("/root/shop.yaml", include_str!("shop.yaml"));
    eventually("the shop is there", || {
        masters.kubectl("a", "apply -f /root/shop.yaml")
    });
    let stored = masters
        .etcd("a")
        .etcdctl("get /registry/secrets/shop/password");
    assert!(stored.says("k8s:enc:aescbc") && !stored.says("hunter2"));
    let contents = || {
        let get = format!("-n shop get {KINDS} -o jsonpath='{{.items[*].data}}{{.items[*].spec}}'");
        masters.kubectl("a", &get).text()
    };
    let before = contents();
    let processes = (masters.etcd_processes("a"), api_server_process(&node));
    let run = |command: &str| {
        node.run(&format!(
            "cd /root; export KUBECONFIG=/etc/kubernetes/admin.conf; {command}"
        ))
    };
    let [one, apply_one, namespace, apply_namespace, earlier] = commands("I deleted something");

    masters
        .kubectl("a", "-n shop delete secret password")
        .expect_code(0);
    run(&one)
        .expect_code(0)
        .expect_says("secret/password in namespace shop was deleted at revision");
    assert!(
        node.read("/root/back.yaml")
            .contains("# Secret password was deleted at revision")
    );
    masters
        .kubectl("a", "-n shop get secret password")
        .expect_says("NotFound");
    run(&apply_one).expect_code(0);

    // The start of a namespace's deletion is known only to the second.
    node.sh("sleep 2");
    masters
        .kubectl("a", "delete namespace shop --wait=false")
        .expect_code(0);
    eventually("the namespace is gone", || {
        masters.kubectl("a", "get namespace shop").says("NotFound")
    });
    wait_until_stored(&node);
    run(&namespace).expect_code(0);
    let printed = node.read("/root/back.yaml");
    assert!(
        printed.contains("# Service web was deleted")
            && printed.contains("# Cart mine was deleted")
    );
    assert!(
        !printed.contains("kind: Pod\n") && !printed.contains("kind: ReplicaSet"),
        "{printed}"
    );
    run(&apply_namespace)
        .expect_code(0)
        .expect_says("job.batch/once created");
    assert_eq!(contents(), before);

    run(&earlier).expect_code(1).expect_says("is before all");
    wait_until_stored(&node);
    let listed = run(&earlier.replace("2h", "now -o json"))
        .expect_code(0)
        .json();
    assert_eq!(listed["items"][0]["metadata"]["name"], "web");
    assert_eq!(
        (masters.etcd_processes("a"), api_server_process(&node)),
        processes
    );
    node.sh("! ls /etc/kubernetes/manifests | grep scratch");
}
