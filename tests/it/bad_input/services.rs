//! The limits on what the clouds and the stores answer, on their credentials, and on `channels pack`.

use super::limits::*;
use crate::lab::Lab;

#[cfg(all(feature = "gce", feature = "hetzner", feature = "openstack"))]
#[test]
fn endless_answers_and_huge_credentials_are_refused() {
    let node = Lab::new().boot(1);
    node.write("/root/server.py", ENDLESS_SERVER);
    let server = node.spawn("python3 /root/server.py");
    server.wait_for_log(&["listening"]);
    // Every service is the node's own endless server.
    let variables = [
        "CLOUD_METADATA_ENDPOINT",
        "GCE_COMPUTE_ENDPOINT",
        "HCLOUD_ENDPOINT",
        "OS_AUTH_URL",
    ]
    .map(|name| format!("{name}=http://127.0.0.1:3984"))
    .join(" ");
    let run = |command: &str| {
        node.run(&format!("export {variables} HCLOUD_TOKEN=a OS_USERNAME=a OS_PASSWORD=a OS_DOMAIN_NAME=a OS_PROJECT_NAME=a; {command}"))
    };
    for arguments in [
        "plan --cloud gce",
        "plan --cloud hetzner",
        "backup list main --cloud metal --cluster-id a.test --etcd-backup-store swift://a",
    ] {
        run(&format!("{CAPPED} {arguments}")).expect_says("larger than the limit of 32 MiB");
    }
    for path in ["/etc/kubernetes/cloud.config", "/etc/kubeboot/credentials"] {
        for (script, words) in &NO_FILES[..2] {
            run(&format!("umask 077; mkdir -p /etc/kubeboot; rm -f {path}; {script} {path}; {CAPPED} plan --cloud openstack"))
                .expect_code(2)
                .expect_says(path)
                .expect_says(words);
        }
    }
}

#[test]
fn pack_refuses_what_is_endless_huge_or_too_many() {
    let node = Lab::new().boot(1);
    node.sh("cd /root; mkdir channel loop many huge; ln -s . loop/again; truncate -s 100G huge/a.yaml; cd many; touch {0..10000}.yaml");
    for (from, words) in [
        ("- </dev/zero", "larger than the limit of 32 MiB"),
        ("/root/huge", "larger than the limit of 32 MiB"),
        ("/root/many", "more than 10000 files"),
        ("/root/loop", "more than 16 directories deep"),
    ] {
        let capped = CAPPED.replace("kubeboot", "channels");
        let output = node.run(&format!(
            "{capped} pack a --into /root/channel/c.yaml --from {from}"
        ));
        assert!(
            matches!(output.code, Some(1 | 2)) && output.says(words),
            "{output}"
        );
    }
    assert_eq!(node.sh("ls /root/channel"), "");
}
