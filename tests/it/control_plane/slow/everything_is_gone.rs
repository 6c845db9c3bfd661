//! Three control planes are destroyed with their disks, and rebuilt from the store and one identity.

use super::*;
use crate::backups::{IDENTITY, new_identity};

const MEMBERS: [&str; 3] = ["a", "b", "c"];
/// In milliseconds.
const MAY_BE_LOST: i64 = 15_000;

#[test]
#[ignore = "slow: run `make test-full`"]
fn the_store_and_an_identity_bring_back_the_writes_the_kubeconfigs_and_the_tokens() {
    let masters = masters_on(Platform::Metal, Kubernetes::Current)
        .with("etcdBackupStore", "s3://backups/demo");
    masters.lab.start_minio();
    let masters = masters.three();
    let laptop = masters.lab.boot(15);
    laptop.create_locked_bucket("backups");
    let mut masters = masters.with("etcdBackupRecipients", new_identity(&laptop, IDENTITY));
    MEMBERS
        .iter()
        .for_each(|member| encrypt_secrets_at_rest(masters.node(member)));
    masters.start_agents("a,b,c");
    masters.wait_until_ready("a,b,c");
    for command in [
        "create serviceaccount robot",
        "create secret generic password --from-literal password=hunter2",
    ] {
        masters.kubectl("a", command).expect_code(0);
    }
    let token = masters
        .kubectl("a", "create token robot --duration 1h")
        .text();
    laptop.write(
        "/root/old.conf",
        masters.node("a").read("/etc/kubernetes/admin.conf"),
    );
    let kubectl =
        "kubectl --kubeconfig /root/old.conf --server https://10.77.0.3:6443 --request-timeout 10s";
    laptop.write(
        "/root/write",
        format!("while :; do n=$((n + 1)); {kubectl} create configmap w$n && echo w$n $(date +%s%3N) >>/root/acknowledged; done"),
    );
    let writer = laptop.spawn("bash /root/write");
    // The disaster comes at any moment of the interval.
    laptop.sh(&format!("sleep {}", fastrand::u8(30..40)));
    let disaster = jiff::Timestamp::now().as_millisecond();
    masters.cut_power(&MEMBERS);
    drop(writer);

    laptop.sh("rm -r /share/ca");
    for member in MEMBERS {
        masters.replace_node_and_disks(member);
        name_encryption_config(masters.node(member));
    }
    masters.start_agents("a,b,c");
    wait_for_status(
        masters.node("a"),
        "pki",
        "waiting",
        "for a CA that all masters share",
    );
    let [keys, list, dry_run, restore, wait] =
        commands("Everything is gone").map(|command| command.replace("identity.txt", IDENTITY));
    for member in MEMBERS {
        masters.node(member).run(&keys).expect_code(0);
    }
    for member in MEMBERS {
        masters.wait_for_status(member, "blocked", "not founding");
    }
    for command in [list, dry_run, restore, wait] {
        masters.node("b").run(&command).expect_code(0);
    }
    masters.wait_until_ready("a,b,c");

    let held = laptop.sh(&format!("{kubectl} get configmaps -o name"));
    let acknowledged = laptop.read("/root/acknowledged");
    let writes = acknowledged.lines().filter_map(|line| line.split_once(' '));
    let (kept, lost): (Vec<_>, Vec<_>) =
        writes.partition(|(name, _)| held.lines().any(|it| it == format!("configmap/{name}")));
    let oldest_loss = lost
        .first()
        .map_or(0, |(_, time)| disaster - time.parse::<i64>().unwrap());
    eprintln!(
        "{} writes are kept, and {} are lost, of the last {oldest_loss} ms",
        kept.len(),
        lost.len()
    );
    assert!(!kept.is_empty() && oldest_loss < MAY_BE_LOST);
    let secret = laptop.sh(&format!(
        "{kubectl} get secret password -o jsonpath={{.data.password}} | base64 -d"
    ));
    assert_eq!(secret, "hunter2");
    let with_token = format!(
        "kubectl --server https://10.77.0.1:6443 --insecure-skip-tls-verify --token {token}"
    );
    laptop
        .run(&format!("{with_token} auth whoami"))
        .expect_says("system:serviceaccount:default:robot");
}
