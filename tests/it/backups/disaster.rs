//! Restores under a real API server.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{ResourceExt, config::Kubeconfig};
use serde_json::json;

use super::support::*;
use crate::fixtures::*;
use crate::lab::{Api, Etcd, User, eventually};

#[test]
fn three_masters_are_destroyed_with_their_disks_and_restored_from_s3() {
    let masters = Masters::on(Platform::Aws)
        .with_events()
        .with("etcdBackupStore", "s3://backups/demo");
    masters.cloud().create_bucket("backups");
    let mut masters = masters.three().running();
    masters.node("a").etcd(Etcd::EVENTS).wait_until_serving();
    let uid = create(&masters.node("a").start_api_server(), "precious");
    masters
        .node("a")
        .sh("kubeboot backup create main; kubeboot backup create events");

    for member in ["a", "b", "c"] {
        masters.replace_node_and_disks(member);
    }
    masters.start("a,b,c");
    blank_disks_beside_backups_wait_and_print_the_command(&masters);
    let [list, dry_run, restore, _undo] = commands("A restore");
    masters
        .node("b")
        .run(&list)
        .expect_code(0)
        .expect_says("REVISION");
    masters
        .node("b")
        .run(&dry_run)
        .expect_code(0)
        .expect_says("this loses every write since");
    let mut events = masters
        .node("c")
        .spawn(&restore.replace(" main ", " events "));
    masters.node("b").run(&restore).expect_code(0);
    assert_eq!(events.wait(), Some(0));

    masters.wait_for_voters("a,b,c");
    let api = masters.node("a").start_api_server();
    assert_eq!(api.get(&path("precious")).unwrap()["metadata"]["uid"], uid);
    a_watching_client_relists_after_a_restore_in_place(&masters, &api);
}

fn blank_disks_beside_backups_wait_and_print_the_command(masters: &Masters) {
    for member in ["a", "b", "c"] {
        for key in ["main", "events"] {
            masters
                .agent(member)
                .wait_for_log(&[&format!("etcd/{key}: blocked")]);
        }
        assert!(!masters.node(member).exists(MAIN_LINK));
    }
    masters
        .kubeboot("b", "plan")
        .expect_code(1)
        .expect_says(&restore_command("latest"));
}

fn a_watching_client_relists_after_a_restore_in_place(masters: &Masters, api: &Api) {
    let backup = back_up(masters.node("a"));
    create(api, "later");
    let runtime = Runtime::on(&masters.lab);
    let listings = watch_config_maps(&runtime, api);
    let newest = || listings.lock().unwrap().last().cloned().unwrap_or_default();
    eventually("the client has listed both", || {
        newest() == ["later", "precious"]
    });

    restore(masters.node("a"), &backup).expect_code(0);
    // No event tells of the loss of `later`: only a new listing can.
    eventually("the client has listed again", || newest() == ["precious"]);
    create(api, "afterwards");
}

/// Every whole listing that a controller's watcher makes.
fn watch_config_maps(runtime: &Runtime, api: &Api) -> Arc<Mutex<Vec<Vec<String>>>> {
    let listings = Arc::<Mutex<Vec<_>>>::default();
    let kubeconfig = api.kubeconfig(User::Admin);
    let shared = listings.clone();
    runtime.handle.spawn(async move {
        let kubeconfig = Kubeconfig::from_yaml(&kubeconfig).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default())
            .await
            .unwrap();
        config.proxy_url = None;
        let maps = kube::Api::<ConfigMap>::namespaced(config.try_into().unwrap(), "default");
        let mut events = watcher(maps, Default::default()).default_backoff().boxed();
        let mut listing = Vec::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Init) => listing.clear(),
                Ok(watcher::Event::InitApply(map)) => listing.push(map.name_any()),
                Ok(watcher::Event::InitDone) => shared.lock().unwrap().push(listing.clone()),
                _ => {}
            }
        }
    });
    listings
}

fn path(name: &str) -> String {
    format!("/api/v1/namespaces/default/configmaps/{name}")
}

/// Gives the object's UID.
fn create(api: &Api, name: &str) -> serde_json::Value {
    api.apply(
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}).to_string(),
    );
    api.get(&path(name)).unwrap()["metadata"]["uid"].take()
}
