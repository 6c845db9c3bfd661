//! The RBAC roles that are shipped.

use crate::fixtures::*;
use crate::lab::{User, eventually};

/// A shipped file, bound to the lab's user `limited` instead of its group.
fn for_limited_user(text: &str, group: &str) -> String {
    text.replace(
        &format!("kind: Group, name: \"{group}\""),
        "kind: User, name: limited",
    )
}

#[test]
fn the_shipped_roles_are_enough_to_audit_and_to_run() {
    let site = Site::metal();
    let node = site.boot_master(1);
    let api = node.start_standalone_api_server();
    api.apply("{apiVersion: v1, kind: Node, metadata: {name: n1}}");
    node.write("/etc/kubernetes/admin.conf", api.kubeconfig(User::Limited));
    let channel = site.lab.share_copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/channels/example"),
        "example",
    );
    let flags = format!("--node-name n1 --channels {channel}/channel.yaml");
    node.run(&format!("kubeboot doctor {flags}"))
        .expect_code(1)
        .expect_says("may not get nodes");

    api.apply(&for_limited_user(
        include_str!("../../../packaging/rbac/kubeboot-audit.yaml"),
        "kubeboot:auditors",
    ));
    eventually("the audit can read", || {
        plan(&node, &flags).actions_for("node") == ["taint"]
    });
    let report = plan(&node, &flags);
    assert!(
        report
            .conditions
            .iter()
            .all(|condition| condition.state != "unknown"),
        "{report:#?}"
    );
    assert!(
        report
            .actions
            .iter()
            .any(|action| action.action == "install"),
        "{report:#?}"
    );

    for door in ["nodes --subresource proxy", "pods --subresource exec"] {
        api.kubectl(&format!("auth can-i get {door} --as limited"))
            .expect_code(1)
            .expect_says("no");
    }

    // Events wait for their role. The second volume gives one that tells of a block.
    node.sh("head -c 1M /dev/urandom >/dev/events");
    let agent = node.spawn(&format!("kubeboot run {flags}"));
    agent.wait_for_log(&["Events wait for the permission"]);
    api.kubectl("delete clusterrolebinding kubeboot:audit")
        .expect_code(0);
    api.apply(&for_limited_user(
        include_str!("../../../packaging/rbac/kubeboot.yaml"),
        "kubeboot:agents",
    ));
    let doctor = || node.run(&format!("kubeboot doctor {flags}"));
    eventually("the doctor is content with the role", || {
        doctor().says("may do what the agent needs")
    });
    doctor().expect_code(1).expect_says("volume/events");
    let before = api.requests().len();
    agent.wait_for_log(&["addon/node-viewer", "ok"]);
    agent.wait_for_log(&["node: ok"]);
    eventually("the changes are Events on the Node", || {
        let events = api
            .get("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3Dn1")
            .unwrap();
        let has = |reason: &str| {
            events["items"]
                .as_array()
                .unwrap()
                .iter()
                .any(|event| event["reason"] == reason)
        };
        has("Format") && has("Taint") && has("Install") && has("Blocked")
    });
    let refused: Vec<_> = api
        .requests()
        .split_off(before)
        .into_iter()
        .filter(|request| request.status == 403)
        .collect();
    assert_eq!(refused, []);
}
