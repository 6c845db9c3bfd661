//! Each fixture opens whole. The member's record and the addons' also have a round trip beside
//! their code.

use super::*;

#[test]
fn a_stored_volume_boots_and_its_backup_restores() {
    let node = stored_master();
    let files = || {
        node.sh(&format!(
            "cat {VOLUME}/k8s.io/etcd/main.yaml {MEMBER}/{{record,restore}}.yaml"
        ))
    };
    let before = files();
    the_journal_and_the_backup_are_listed_whole(&node);
    a_fence_still_binds(&node);

    node.start_kubelet();
    // With a store, it would take the scratch space for a backup of its own.
    node.sh(&format!(
        "grep -v etcdBackupStore {CONFIG} >/root/storeless.yaml"
    ));
    let agent = node.spawn("kubeboot run --config /root/storeless.yaml");
    agent.wait_for_log(&["etcd/main: ok"]);
    assert_eq!(
        node.sh(r#"eval "$(kubeboot etcd env main)"; etcdctl get greeting --print-value-only"#),
        "hello"
    );
    assert_eq!(files(), before);

    let restore: Value =
        serde_yaml::from_str(&fixture("volume/kubeboot/etcd/main/restore.yaml")).unwrap();
    let undo = "kubeboot backup restore main --undo --dry-run";
    node.run(undo)
        .expect_code(0)
        .expect_says(restore["oldData"].as_str().unwrap());
    later::expect_refused(&node, &format!("{MEMBER}/restore.yaml"), undo);
    node.run(&format!("kubeboot backup verify main {BACKUP}"))
        .expect_code(0)
        .expect_says("agrees with its record");
}

fn the_journal_and_the_backup_are_listed_whole(node: &Node) {
    let line = |line| {
        let mut deed: Value = serde_json::from_str(line).unwrap();
        deed.as_object_mut().unwrap().remove("formatVersion");
        deed
    };
    assert_holds(
        &node.run("kubeboot history -o json").json()["changes"],
        &fixture("journal.jsonl").lines().map(line).collect(),
    );
    let listed = &node.run("kubeboot backup list main -o json").json()["backups"][0];
    assert_holds(&listed["details"], &json_fixture("backup/_kubeboot.json"));
    assert_holds(
        &listed["verification"],
        &json_fixture("backup/_kubeboot_verified.json"),
    );
}

/// The fence was raised over the cluster that came before the restore.
fn a_fence_still_binds(node: &Node) {
    node.sh(&format!("cp -a {MEMBER} /root/member; cp /share/fixtures/fences.yaml {MEMBER}; sed -i 's/^epoch: .*/epoch: 1/' {MEMBER}/record.yaml"));
    let fences: Value = serde_yaml::from_str(&fixture("fences.yaml")).unwrap();
    node.run("kubeboot plan")
        .expect_says(fences["fences"][0]["purpose"].as_str().unwrap());
    node.sh(&format!("cp -aT /root/member {MEMBER}"));
}

/// Fields may be added, but none may go or change.
#[track_caller]
fn assert_holds(found: &Value, stored: &Value) {
    match stored {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, field)| assert_holds(&found[key], field)),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, item)| assert_holds(&found[index], item)),
        _ => assert_eq!(found, stored),
    }
}

#[test]
fn the_json_of_plan_and_status_keeps_its_fields() {
    let lab = Lab::new();
    let (node, _) = blank_master(&lab);
    let mut stored = json_fixture("plan.json");
    let mut found = node.run("kubeboot plan -o json").json();
    [&mut stored, &mut found]
        .into_iter()
        .for_each(blank_out_prose);
    assert_holds(&found, &stored);

    node.write("/root/www/status", fixture("status.json"));
    let server =
        node.spawn("python3 -u -m http.server --bind 127.0.0.1 --directory /root/www 3985");
    server.wait_for_log(&["Serving"]);
    assert_holds(
        &node.run("kubeboot status -o json").expect_code(0).json(),
        &json_fixture("status.json"),
    );
    later::expect_refused(&node, "/root/www/status", "kubeboot status");
}

/// Scripts may rely on there being text for people, but not on its wording.
fn blank_out_prose(value: &mut Value) {
    value
        .as_array_mut()
        .into_iter()
        .flatten()
        .for_each(blank_out_prose);
    for (key, field) in value.as_object_mut().into_iter().flatten() {
        if field.is_string() && !["result", "subject", "action", "state"].contains(&key.as_str()) {
            *field = "".into();
        }
        blank_out_prose(field);
    }
}

#[test]
fn a_stored_note_lets_its_format_be_finished_and_a_later_one_stops_all() {
    let lab = Lab::new();
    let (node, disk) = blank_master(&lab);
    disk.overwrite(4096, b"half of a filesystem");
    disk.overwrite(NOTE_OFFSET, fixture("format-note.txt").as_bytes());
    node.run("kubeboot plan")
        .expect_says("an earlier format by kubeboot was interrupted");

    node.sh("mkfs.ext4 -q /dev/main 500M");
    disk.overwrite(
        NOTE_OFFSET,
        fixture("format-note.txt")
            .replace("intent v1", "intent v9")
            .as_bytes(),
    );
    let before = disk.checksum();
    let mut agent = node.spawn("kubeboot run");
    agent.wait_for_log(&["volume/main", later::REFUSAL]);
    agent.terminate();
    node.run(&format!("kubeboot volume format main --confirm {CLUSTER}"))
        .expect_code(1)
        .expect_says(later::REFUSAL);
    assert!(!is_mounted(&node, "main") && disk.checksum() == before);
}

#[test]
fn a_stored_provisional_ca_and_its_pins_are_understood() {
    let node = Site::metal().boot_master(1);
    node.sh(&format!(
        "mkfs.ext4 -q /dev/main; mkdir {VOLUME}; mount /dev/main {VOLUME}"
    ));
    let note = format!("{VOLUME}/kubeboot/pki/provisional.yaml");
    node.write(&note, fixture("provisional.yaml"));
    node.write(
        &format!("{VOLUME}/k8s.io/etcd/main.yaml"),
        fixture("volume/k8s.io/etcd/main.yaml"),
    );
    node.write(
        &format!("{MEMBER}/record.yaml"),
        fixture("record-with-tls.yaml"),
    );
    let stored: Value = serde_yaml::from_str(&fixture("provisional.yaml")).unwrap();
    node.run("kubeboot plan")
        .expect_says(stored["fingerprint"].as_str().unwrap());
    later::expect_refused(&node, &note, "kubeboot plan");
}

/// Only their presence counts, so a later value protects a volume just as well.
#[cfg(feature = "aws")]
#[test]
fn stored_and_later_tags_keep_a_volume_from_being_formatted() {
    let site = Site::aws();
    let stored: crate::lab::Tags =
        serde_json::from_value(json_fixture("volume-tags.json")).unwrap();
    for (key, value) in &stored {
        site.cloud().tag(&site.main, key, value);
        site.cloud()
            .tag(&site.events, &key.replace("main", "events"), "v2");
    }
    let agent = site.boot_master(1).spawn("kubeboot run");
    for volume in [&site.main, &site.events] {
        agent.wait_for_log(&[&volume.id, "its tag says that kubeboot formatted it before"]);
        assert_eq!(volume.disk.filesystem(), "");
    }
    assert_eq!(site.cloud().count("CreateTags"), 0);
}
