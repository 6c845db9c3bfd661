//! One cluster's life on one store.

use crate::backups::{back_up_in_two_parts_and_change, contents, names, restore, spans};
use crate::fixtures::*;
use crate::lab::{Node, Output, User, eventually};

/// Stores a text under a name below the store's URL, with a client other than kubeboot's.
pub type Put<'a> = &'a dyn Fn(&Node, &str, &str);

const CHANNEL: &str = include_str!("../../../channels/example/channel.yaml");
const HELLO: &str = include_str!("../../../channels/example/hello/v1.yaml");
const VIEWER: &str = include_str!("../../../channels/example/node-viewer/v1.yaml");

/// Three masters share a CA through the store, back up to it, verify, restore, install a channel
/// from it, and expire their backups.
///
/// `masters` has no master yet. `store` is a URL in a bucket that exists. Gives the masters, with
/// their agents running, and an API server on a.
pub fn everything_works(masters: Masters, store: &str, put: Put) -> Masters {
    let mut masters = masters
        .with("stateStore", format!("{store}/state"))
        .with("etcdBackupStore", format!("{store}/a b+c"))
        .with("etcdBackupChangeInterval", "1s");
    masters.add("a,b,c", "a,b,c");
    let mut masters = masters.running();
    let ca = |member| masters.node(member).read(&format!("{CA}.crt"));
    assert!(ca("a") == ca("b") && ca("a") == ca("c"));
    masters.wait_for_log(&["backup/main: ok", "the newest verified is"]);

    a_point_is_restored(&masters);
    a_channel_is_installed(masters.node("a"), store, put);
    retention_deletes(&mut masters);
    masters
}

/// From a backup in two parts, and the changes after it.
fn a_point_is_restored(masters: &Masters) {
    let node = masters.node("a");
    let etcd = masters.etcd("a");
    let (name, wanted) = back_up_in_two_parts_and_change(node);
    masters
        .kubeboot("a", &format!("backup verify main {name}"))
        .expect_code(0);
    restore(node, &format!("--revision {wanted}")).expect_code(0);
    assert_eq!(contents(&etcd), "kept=1");
}

fn a_channel_is_installed(node: &Node, store: &str, put: Put) {
    put(node, "addons/channel.yaml", CHANNEL);
    put(node, "addons/hello/v1.yaml", HELLO);
    put(node, "addons/node-viewer/v1.yaml", VIEWER);
    let api = node.start_standalone_api_server();
    node.write("/root/agent.conf", api.kubeconfig(User::Agent));
    node.run(&format!(
        "kubeboot plan --kubeconfig /root/agent.conf --channels {store}/addons/channel.yaml"
    ))
    .expect_says("create ConfigMap hello/hello");
    apply(node, &format!("{store}/addons/channel.yaml")).expect_code(0);
    let installed = api.get("/api/v1/namespaces/hello/configmaps/hello");
    assert!(installed.is_some());
    apply(node, &format!("{store}/missing.yaml"))
        .expect_code(1)
        .expect_says(&format!("cannot read {store}/missing.yaml"));
}

/// Runs the `channels` program against the scenario's API server.
pub fn apply(node: &Node, url: &str) -> Output {
    node.run(&format!(
        "KUBECONFIG=/root/agent.conf channels apply channel {url} --yes"
    ))
}

fn retention_deletes(masters: &mut Masters) {
    let node = masters.node("a").clone();
    let first = names(&node).remove(0);
    let oldest_span = spans(&node).remove(0);
    masters.settings["etcdBackupRetention"] = "1s".into();
    masters.settings["etcdBackupChangeRetention"] = "1s".into();
    node.sh("kubeboot backup verify main $(kubeboot backup create main)");
    masters.start_agents("a,b,c");
    eventually("the oldest pieces are gone", || {
        let spans = spans(&node);
        spans.iter().all(|span| span["to"] != oldest_span["to"])
    });
    // Their last backup outlasts them by one round, and after a change of leader that can be the first.
    masters.start_agents("a,b,c");
    eventually("the first backup is gone", || {
        !names(&node).contains(&first)
    });
}

/// A master whose state store cannot be read says why, and makes no CA.
#[track_caller]
pub fn expect_unknown(masters: &mut Masters, store: &str, why: &str) {
    masters.settings["stateStore"] = store.into();
    masters.start_agents("a");
    let node = masters.node("a");
    wait_for_status(node, "pki", "unknown", why);
    assert!(!node.exists(&format!("{CA}.crt")));
}
