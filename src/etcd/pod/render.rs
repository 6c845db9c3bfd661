//! The static pod and etcd's configuration file, as functions of the record.
//!
//! etcd's settings are in a file and not in flags, so that `initial-cluster-state` can turn to
//! `existing` once there is a log, without a restart.

use semver::Version;
use serde_json::{Value, json};

use crate::{
    etcd::{
        disk::Layout,
        state::{Phase, Record, version_of_image},
    },
    model::{ETCD_HOSTS_FILE, HostPath, Image, join},
    x509::sha256,
};

pub const CONFIG: &str = "etcd.yaml";
/// For clients, then for peers.
pub const AUTHORITIES: [&str; 2] = ["client-ca.crt", "peer-ca.crt"];
pub const IDENTITIES: [&str; 2] = ["server.pem", "peer.pem"];

const FILES_IN_POD: &str = "/etc/etcd";
const DATA_IN_POD: &str = "/var/lib/etcd";
const DIGEST_ANNOTATION: &str = "kubeboot/pod-digest";
/// Leads the digest. An agent that keeps no copy of /etc/hosts does not know it, and so writes its own pod.
const TEMPLATE: &str = "v2";
/// Its pods mount /etc/hosts itself. They stay until their settings change.
const FIRST_TEMPLATE: &str = "v1";
/// Whether this one process works. Restarting it would mend neither a lost quorum nor an alarm.
const HEALTH_PATH: &str = "/health?exclude=NOSPACE&exclude=CORRUPT&serializable=true";

/// The CAs to trust, and a certificate with its key, for a client on this node.
pub fn client_files(layout: &Layout) -> [HostPath; 2] {
    [AUTHORITIES[0], IDENTITIES[0]].map(|name| layout.pod_files().join(name))
}

/// But for the corruption checks, only keys that etcd 3.4 to 3.7 all know.
pub fn config(record: &Record, check_at_start: bool) -> String {
    let Record {
        addressing,
        member,
        pod,
        ..
    } = record;
    let listen = |port: u16| format!("{}://0.0.0.0:{port}", addressing.scheme());
    // etcd reads this list only if it has no log. Given its peers then, it would vote under its old ID with its memory gone.
    let initial = record
        .initial_members
        .iter()
        .filter(|name| !record.has_log || *name == member)
        .map(|name| {
            format!(
                "{}={}",
                addressing.key.etcd_name(name),
                addressing.peer_url(name)
            )
        });
    let mut config = json!({
        "name": addressing.key.etcd_name(member),
        "data-dir": DATA_IN_POD,
        "listen-client-urls": listen(addressing.client_port),
        "listen-peer-urls": listen(addressing.peer_port),
        "listen-metrics-urls": format!("http://127.0.0.1:{}", addressing.metrics_port),
        "advertise-client-urls": addressing.client_url(member),
        "initial-advertise-peer-urls": addressing.peer_url(member),
        "initial-cluster": join(initial, ","),
        "initial-cluster-token": record.token,
        "initial-cluster-state": if record.phase == Phase::Founder && !record.has_log { "new" } else { "existing" },
        "heartbeat-interval": pod.heartbeat_ms,
        "election-timeout": pod.election_ms,
        "pre-vote": true,
        "strict-reconfig-check": true,
        "logger": "zap",
    });
    if let Some(quota) = pod.quota_bytes {
        config["quota-backend-bytes"] = quota.into();
    }
    for (key, value) in corruption_checks(&pod.image, check_at_start) {
        config[key] = value;
    }
    for (side, key) in ["client-transport-security", "peer-transport-security"]
        .into_iter()
        .enumerate()
        .filter(|_| addressing.tls)
    {
        let [identity, authorities] =
            [IDENTITIES[side], AUTHORITIES[side]].map(|name| format!("{FILES_IN_POD}/{name}"));
        config[key] = json!({"cert-file": identity, "key-file": identity, "trusted-ca-file": authorities, "client-cert-auth": true});
    }
    to_yaml(&config)
}

/// Has etcd compare its hash with its peers' when it starts, and after each compaction.
///
/// They are no part of the digest, so they begin with a restart that is due anyway.
fn corruption_checks(image: &Image, check_at_start: bool) -> Vec<(&'static str, Value)> {
    let Some(version) = version_of_image(image) else {
        return Vec::new();
    };
    let at_start = ("experimental-initial-corrupt-check", json!(check_at_start));
    let after_compaction = ("experimental-compact-hash-check-enabled", json!(true));
    // Before 3.4.28 and 3.5.10 the checks give false alarms: after a compaction, and beside a member of another cluster.
    if version >= Version::new(3, 6, 0) {
        // 3.6 refuses to start with both spellings, and 3.7 knows only this one.
        vec![(
            "feature-gates",
            json!(format!(
                "InitialCorruptCheck={check_at_start},CompactHashCheck=true"
            )),
        )]
    } else if version >= Version::new(3, 5, 10) {
        vec![at_start, after_compaction]
    } else if version >= Version::new(3, 4, 28) && version < Version::new(3, 5, 0) {
        vec![at_start]
    } else {
        Vec::new()
    }
}

pub fn manifest(record: &Record, layout: &Layout) -> String {
    let name = layout.key.cluster_name();
    let probe = |failures: u32| {
        let request = json!({"host": "127.0.0.1", "port": record.addressing.metrics_port, "path": HEALTH_PATH});
        json!({"httpGet": request, "periodSeconds": 10, "timeoutSeconds": 15, "failureThreshold": failures})
    };
    to_yaml(&json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "kube-system",
            "labels": {"k8s-app": name, "component": "etcd", "tier": "control-plane"},
            "annotations": {DIGEST_ANNOTATION: format!("{TEMPLATE}-{}", digest(record, layout))},
        },
        "spec": {
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            "priority": 2_000_001_000,
            "tolerations": [{"operator": "Exists"}],
            "containers": [{
                "name": name,
                "image": record.pod.image,
                "command": ["etcd", format!("--config-file={FILES_IN_POD}/{CONFIG}")],
                "resources": {"requests": {"cpu": "100m", "memory": "100Mi"}},
                // Generous, since replaying a log or defragmenting can take minutes.
                "startupProbe": probe(180),
                "livenessProbe": probe(30),
                "volumeMounts": [
                    {"name": "data", "mountPath": DATA_IN_POD},
                    {"name": "files", "mountPath": FILES_IN_POD, "readOnly": true},
                    {"name": "hosts", "mountPath": "/etc/hosts", "readOnly": true},
                ],
            }],
            // `DirectoryOrCreate` would hide an unmounted volume.
            "volumes": [
                {"name": "data", "hostPath": {"path": layout.data(), "type": "Directory"}},
                {"name": "files", "hostPath": {"path": layout.pod_files(), "type": "Directory"}},
                {"name": "hosts", "hostPath": {"path": ETCD_HOSTS_FILE, "type": "FileOrCreate"}},
            ],
        },
    }))
}

/// Covers all that takes a restart to change. Its input is a stored format: changing it restarts every etcd.
fn digest(record: &Record, layout: &Layout) -> String {
    let pod = &record.pod;
    let (quota, trust) = (
        pod.quota_bytes.unwrap_or(0),
        pod.trust.as_deref().unwrap_or_default(),
    );
    let input = format!(
        "{} {} {} {quota} {trust} {} {}",
        pod.image,
        pod.heartbeat_ms,
        pod.election_ms,
        record.token,
        layout.data()
    );
    let identity = if record.phase == Phase::Joiner {
        record.member_id.to_string()
    } else {
        String::new()
    };
    format!("{:.32}", sha256((input + &identity).as_bytes()))
}

/// Compares digests and not text, so that a release with another template does not restart etcd.
pub fn is_current(manifest: &str, record: &Record, layout: &Layout) -> bool {
    let Ok(pod) = serde_saphyr::from_str::<Value>(manifest) else {
        return false;
    };
    if !pod["spec"]["volumes"].is_array() {
        return false;
    }
    let found = &pod["metadata"]["annotations"][DIGEST_ANNOTATION];
    if record.pod.inherited {
        return found.is_null();
    }
    let digest = digest(record, layout);
    [TEMPLATE, FIRST_TEMPLATE]
        .iter()
        .any(|template| *found == format!("{template}-{digest}"))
}

/// This writer quotes the strings that YAML 1.1 would read as something else.
fn to_yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap_or_else(|_| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::state::sample;

    fn checks_for(image: &str) -> Vec<String> {
        let mut record = sample::record(1);
        record.pod.image = image.parse().unwrap();
        let is_check =
            |line: &&str| line.starts_with("experimental-") || line.starts_with("feature-gates");
        let mut checks: Vec<_> = config(&record, true)
            .lines()
            .filter(is_check)
            .map(|line| line.replace('"', ""))
            .collect();
        checks.sort();
        checks
    }

    #[test]
    fn each_version_gets_the_corruption_checks_that_it_runs_soundly_in_its_own_spelling() {
        let at_start = "experimental-initial-corrupt-check: true";
        let after_compaction = "experimental-compact-hash-check-enabled: true";
        let gates = "feature-gates: InitialCorruptCheck=true,CompactHashCheck=true";
        for image in ["etcd:3.4.27", "etcd:v3.5.0", "etcd:3.5.9-0", "etcd:latest"] {
            assert!(checks_for(image).is_empty(), "{image}");
        }
        assert_eq!(checks_for("etcd:3.4.28"), [at_start]);
        assert_eq!(checks_for("etcd:3.5.10-0"), [after_compaction, at_start]);
        assert_eq!(checks_for("etcd:3.6.0-0"), [gates]);
        assert_eq!(checks_for("etcd:v3.7.1"), [gates]);
    }
}
