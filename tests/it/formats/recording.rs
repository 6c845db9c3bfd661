//! Writes the fixtures of a new release: `cargo test --test it formats::recording -- --ignored`.

use super::*;
use crate::lab::{Etcd, User, eventually};

const OUT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/formats/",
    env!("CARGO_PKG_VERSION")
);

#[test]
#[ignore = "writes to the source tree"]
fn record_what_this_release_stores() {
    std::fs::create_dir(OUT).expect("fixtures are never recorded over");
    a_master_that_was_restored();
    a_member_with_tls_and_a_provisional_ca();
    #[cfg(feature = "aws")]
    volume_tags();
    addons();
}

fn save(name: &str, text: &str) {
    std::fs::write(format!("{OUT}/{name}"), format!("{}\n", text.trim())).unwrap();
}

fn save_json(name: &str, value: &impl serde::Serialize) {
    save(name, &serde_json::to_string_pretty(value).unwrap());
}

fn a_master_that_was_restored() {
    let lab = Lab::new();
    let (node, _) = blank_master(&lab);
    save("plan.json", &node.run("kubeboot plan -o json").stdout);
    let note = format!(
        "tail -c +{} /dev/main | head -c 512 | tr -d '\\0' >/root/note",
        NOTE_OFFSET + 1
    );
    wrap_tool(&node, "mkfs.ext4", &format!("{note}; exec $real \"$@\""));
    node.start_kubelet();
    let mut agent = node.spawn("kubeboot run");
    agent.wait_for_log(&["backup/main: ok", "the newest verified is"]);
    save("format-note.txt", &node.read("/root/note"));

    node.sh(r#"eval "$(kubeboot etcd env main)"; etcdctl put greeting hello"#);
    let backup = node.sh("kubeboot backup create main");
    node.sh(&format!("kubeboot backup verify main {backup}"));
    let fences = node.sh(&format!(
        "kubeboot backup restore main {backup} --confirm {CLUSTER} >&2 &
         until grep -qs purpose {MEMBER}/fences.yaml; do sleep 0.01; done; cat {MEMBER}/fences.yaml; wait $!"
    ));
    save("fences.yaml", &fences);
    save("status.json", &node.sh("kubeboot status --wait -o json"));
    agent.terminate();
    save(
        "journal.jsonl",
        &node.read("/var/lib/kubeboot/journal.jsonl"),
    );

    node.sh(&format!(
        "rm {MAIN_LINK}; flock {VOLUME}/var/etcd/data/member/snap/db true"
    ));
    node.sh(&format!(
        "mkdir -p /share/out/volume; cd /share/out; cp -r {VOLUME}/{{k8s.io,kubeboot}} volume; cp -r {MAIN_BACKUPS}/{backup} backup
         find {VOLUME}/var -type f -exec fallocate --dig-holes {{}} ';'; tar -C {VOLUME} -cSzf etcd-data.tar.gz var"
    ));
    assert!(
        std::process::Command::new("cp")
            .arg("-rT")
            .arg(lab.share().join("out"))
            .arg(OUT)
            .status()
            .unwrap()
            .success()
    );
}

fn a_member_with_tls_and_a_provisional_ca() {
    let site = Site::metal();
    let node = site.boot_master(1);
    site.events.disk.unplug();
    node.start_kubelet();
    let agent = node.spawn("kubeboot run");
    node.etcd(Etcd::MAIN).wait_until_serving();
    agent.wait_for_log(&["etcd/main: ok"]);
    save(
        "record-with-tls.yaml",
        &node.read(&format!("{MEMBER}/record.yaml")),
    );
    save(
        "provisional.yaml",
        &node.read(&format!("{VOLUME}/kubeboot/pki/provisional.yaml")),
    );
}

#[cfg(feature = "aws")]
fn volume_tags() {
    let site = Site::aws();
    let node = site.boot_master(1);
    node.start_kubelet();
    let _agent = node.spawn("kubeboot run");
    let ours = || {
        let mut tags = site.cloud().tags(&site.main);
        tags.retain(|key, _| key.starts_with("kubeboot/"));
        Some(tags).filter(|tags| tags.len() == 2)
    };
    save_json(
        "volume-tags.json",
        &eventually("the volume has both tags", ours),
    );
}

fn addons() {
    let lab = Lab::new();
    let node = lab.boot(1);
    let api = node.start_standalone_api_server();
    node.write("/root/.kube/config", api.kubeconfig(User::Agent));
    let example = lab.share_copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/channels/example"),
        "example",
    );
    node.sh(&format!("export HOME=/root; channels apply channel {example}/channel.yaml --yes; channels pause hello.example.kubeboot.io --for 1h"));
    let get = |path: &str| {
        api.get(&format!("/api/v1/namespaces/kube-system{path}"))
            .unwrap()
    };
    save_json("addon-records.json", &get("")["metadata"]["annotations"]);
    save_json(
        "addon-inventory.json",
        &get("/configmaps/channels-inventory")["data"],
    );
    save_json(
        "addon-sheets.json",
        &get("/configmaps?labelSelector=channels.kubeboot.io/inventory")["items"],
    );
    save_json(
        "addon-releases.json",
        &get("/secrets?labelSelector=channels.kubeboot.io/release-of")["items"],
    );
}
