//! `gs://`, on an emulator behind `tests/lab/stores/gcs.py`.

use super::scenario::{everything_works, expect_unknown};
use crate::backups::{back_up, wait_for_verified_backup};
use crate::fixtures::*;
use crate::lab::{Node, Provider};

fn on_gce() -> Masters {
    let masters = Masters::in_cloud(Provider::Gce);
    masters.lab.start_gcs();
    masters
}

/// Sends a request to `path` with the instance's token. `body` is for curl's `@-`.
#[track_caller]
fn call(node: &Node, path: &str, options: &str, body: &str) -> String {
    let script = format!(
        r#"token=$(curl -fsS -H 'Metadata-Flavor: Google' \
             $CLOUD_METADATA_ENDPOINT/computeMetadata/v1/instance/service-accounts/default/token | cut -d'"' -f4)
           curl -fsS -H "Authorization: Bearer $token" {options} "$GCS_ENDPOINT/{path}""#
    );
    node.run_with_input(&script, body).text()
}

#[test]
fn everything_works_and_keeps_to_googles_description() {
    let put = |node: &Node, name: &str, text: &str| {
        let path = format!("upload/storage/v1/b/plain/o?uploadType=media&name=p/{name}");
        call(
            node,
            &path,
            "-H 'Content-Type: text/plain' --data-binary @-",
            text,
        );
    };
    let masters = everything_works(on_gce(), "gs://plain/p", &put);
    assert_eq!(masters.node("a").read("/share/gcs-mistakes"), "");
}

#[test]
fn a_store_that_refuses_or_overwrites_gets_no_ca_and_one_that_retains_keeps_all() {
    let mut masters = on_gce();
    masters.add("a", "a");
    let node = masters.node("a").clone();
    expect_unknown(
        &mut masters,
        "gs://forbidden",
        "storage.objects.get: forbidden",
    );
    expect_unknown(
        &mut masters,
        "gs://missing",
        "storage.objects.list: notFound",
    );

    masters.settings["stateStore"] = "gs://careless".into();
    masters.start_agents("a");
    let refusal = wait_for_status(&node, "pki", "failed", "ignores conditional writes");
    assert!(refusal.remedy.contains("kubeboot pki init"), "{refusal:?}");
    assert!(!node.exists(&format!("{CA}.crt")));
    let held = call(&node, "storage/v1/b/careless/o?fields=items(name)", "", "");
    assert_eq!(held, r#"{"items": [{"name": "kubeboot/v1/probe"}]}"#);

    let mut masters = masters
        .with("stateStore", "gs://retained/state")
        .with("etcdBackupStore", "gs://retained/backups")
        .running();
    wait_for_verified_backup(&masters);
    masters.cloud().expire_tokens();
    let name = back_up(&node);
    // The second verdict cannot replace the first.
    for _ in 0..2 {
        node.sh(&format!("kubeboot backup verify main {name}"));
    }
    // The stream no longer needs the first.
    back_up(&node);
    masters.settings["etcdBackupRetention"] = "1s".into();
    masters.settings["etcdBackupChangeRetention"] = "1s".into();
    masters.start_agents("a");
    wait_for_status(&node, "backup/main", "ok", "until 2999-01-01");
    assert_eq!(node.read("/share/gcs-mistakes"), "");
}
