//! The static pod and etcd's configuration file, as functions of the record.
//!
//! etcd's settings are in a file and not in flags, so that `initial-cluster-state` can turn to
//! `existing` once there is a log, without a restart.

use semver::Version;
use serde_json::{Value, json};

use crate::{
    etcd::{
        disk::Layout,
        state::{Phase, Pod, Record, version_of_image},
    },
    model::{Compaction, ETCD_HOSTS_FILE, HostPath, Image},
    static_pod::{Runner, mark_spec},
    x509::sha256,
};

/// etcd's configuration file, in the pod's directory.
pub const CONFIG: &str = "etcd.yaml";
/// In place of the configuration, this keeps etcd down while its pod stays: etcd refuses to read it.
pub const PAUSED: &str = "kubeboot keeps this member stopped for now. See kubeboot status.\n";
pub const CLIENT_FILES: TlsFiles = TlsFiles {
    authorities: "client-ca.crt",
    identity: "server.pem",
};
pub const PEER_FILES: TlsFiles = TlsFiles {
    authorities: "peer-ca.crt",
    identity: "peer.pem",
};

pub const FILES_IN_POD: &str = "/etc/etcd";
const DATA_IN_POD: &str = "/var/lib/etcd";
const DIGEST_ANNOTATION: &str = "kubeboot/pod-digest";
/// The digest's prefix. Release 0.1.0 keeps no copy of /etc/hosts, and replaces a pod with this
/// one.
const TEMPLATE: &str = "v2";
/// Release 0.1.0's pods mount /etc/hosts itself. They stay until their settings change.
const FIRST_TEMPLATE: &str = "v1";
/// Whether this one process works. Restarting it would mend neither a lost quorum nor an alarm.
const HEALTH_PATH: &str = "/health?exclude=NOSPACE&exclude=CORRUPT&serializable=true";

/// The names of the files for one of etcd's two TLS listeners.
#[derive(Clone, Copy)]
pub struct TlsFiles {
    /// The CAs to trust.
    pub authorities: &'static str,
    /// The certificate, with its key.
    pub identity: &'static str,
}

impl TlsFiles {
    fn transport_security(self) -> Value {
        let identity = format!("{FILES_IN_POD}/{}", self.identity);
        json!({
            "cert-file": identity,
            "key-file": identity,
            "trusted-ca-file": format!("{FILES_IN_POD}/{}", self.authorities),
            "client-cert-auth": true,
        })
    }
}

/// etcd 3.4 to 3.7 all know these keys, except for the corruption checks.
pub fn config(record: &Record, check_at_start: bool) -> String {
    let Record {
        addressing,
        member,
        pod,
        ..
    } = record;
    let listen = |port: u16| format!("{}://0.0.0.0:{port}", addressing.scheme());
    let is_new = record.phase == Phase::Founder && !record.has_log;
    let mut config = json!({
        "name": addressing.etcd_name(member),
        "data-dir": DATA_IN_POD,
        "listen-client-urls": listen(addressing.client_port),
        "listen-peer-urls": listen(addressing.peer_port),
        "listen-metrics-urls": format!("http://127.0.0.1:{}", addressing.metrics_port),
        "advertise-client-urls": record.client_url(),
        "initial-advertise-peer-urls": addressing.peer_url(member),
        "initial-cluster": initial_cluster(record),
        "initial-cluster-token": record.token,
        "initial-cluster-state": if is_new { "new" } else { "existing" },
        "heartbeat-interval": pod.heartbeat_ms,
        "election-timeout": pod.election_ms,
        "pre-vote": true,
        "strict-reconfig-check": true,
        "logger": "zap",
    });
    add_settings(&mut config, pod, check_at_start);
    if addressing.tls {
        config["client-transport-security"] = CLIENT_FILES.transport_security();
        config["peer-transport-security"] = PEER_FILES.transport_security();
    }
    to_yaml(&config)
}

/// Adds the keys that follow from the operator's settings and from etcd's version.
pub(super) fn add_settings(config: &mut Value, pod: &Pod, check_at_start: bool) {
    if let Some(quota) = pod.quota_bytes {
        config["quota-backend-bytes"] = quota.into();
    }
    if let Some(compaction) = pod.auto_compaction {
        let (mode, retention) = match compaction {
            Compaction::Age(age) => ("periodic", format!("{}s", age.as_secs())),
            Compaction::Revisions(count) => ("revision", count.to_string()),
        };
        config["auto-compaction-mode"] = mode.into();
        config["auto-compaction-retention"] = retention.into();
    }
    for (key, value) in &pod.extra_config {
        config[key] = value.clone();
    }
    for (key, value) in corruption_checks(&pod.image, check_at_start) {
        // Only the feature gates can be in both, and they are a list.
        config[key] = match (config[key].as_str(), value.as_str()) {
            (Some(theirs), Some(ours)) => format!("{theirs},{ours}").into(),
            _ => value,
        };
    }
}

/// Lets an unprivileged container use the host's directories where SELinux is enforced.
pub fn security_context() -> Value {
    json!({"seLinuxOptions": {"type": "spc_t", "level": "s0"}})
}

/// Kubernetes' own images of 3.5 lack etcdutl, and from 3.6 on etcdctl cannot restore.
pub fn restore_tool(image: &Image) -> &'static str {
    if version_of_image(image).is_some_and(|version| (version.major, version.minor) < (3, 6)) {
        "etcdctl"
    } else {
        "etcdutl"
    }
}

/// etcd reads this list only if it has no log.
///
/// A member that has had a log lists only itself. If it lost the log and were given its peers, it
/// would vote under its old ID, having forgotten its earlier votes.
fn initial_cluster(record: &Record) -> String {
    let addressing = &record.addressing;
    let mut entries = Vec::new();
    for member in &record.initial_members {
        if !record.has_log || *member == record.member {
            let name = addressing.etcd_name(member);
            entries.push(format!("{name}={}", addressing.peer_url(member)));
        }
    }
    entries.join(",")
}

/// Has etcd compare its hash with its peers' when it starts, and after each compaction.
///
/// The digest leaves these out, so they cause no restart and begin with the next one.
fn corruption_checks(image: &Image, check_at_start: bool) -> Vec<(&'static str, Value)> {
    let Some(version) = version_of_image(image) else {
        return Vec::new();
    };
    let at_start = ("experimental-initial-corrupt-check", json!(check_at_start));
    let after_compaction = ("experimental-compact-hash-check-enabled", json!(true));
    // Before 3.4.28 and 3.5.10 the checks give false alarms: after a compaction, and beside a
    // member of another cluster.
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

/// The member's static pod.
pub fn manifest(record: &Record, layout: &Layout) -> String {
    let name = layout.key.cluster_name();
    let data = volume_name("data", record, &layout.data());
    let files = volume_name("files", record, &layout.pod_files());
    let probe = |failures: u32| {
        let request = json!({"host": "127.0.0.1", "port": record.addressing.metrics_port, "path": HEALTH_PATH});
        json!({"httpGet": request, "periodSeconds": 10, "timeoutSeconds": 15, "failureThreshold": failures})
    };
    let mut pod = json!({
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
            "securityContext": security_context(),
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
                    {"name": data, "mountPath": DATA_IN_POD},
                    {"name": files, "mountPath": FILES_IN_POD, "readOnly": true},
                    {"name": "etcd-hosts", "mountPath": "/etc/hosts", "readOnly": true},
                ],
            }],
            // `DirectoryOrCreate` would hide an unmounted volume.
            "volumes": [
                {"name": data, "hostPath": {"path": layout.data(), "type": "Directory"}},
                {"name": files, "hostPath": {"path": layout.pod_files(), "type": "Directory"}},
                {"name": "etcd-hosts", "hostPath": {"path": ETCD_HOSTS_FILE, "type": "FileOrCreate"}},
            ],
        },
    });
    mark_spec(&mut pod);
    to_yaml(&pod)
}

/// An adopted pod lives on through a release and the next adoption, and kubelet remembers where a
/// volume of each name led.
fn volume_name(stem: &str, record: &Record, path: &HostPath) -> String {
    match record.adoption {
        Some(_) => format!("{stem}-{:.8}", sha256(path.as_str().as_bytes())),
        None => stem.to_owned(),
    }
}

/// Covers all that takes a restart to change.
///
/// Its input is a stored format: changing it restarts every etcd.
fn digest(record: &Record, layout: &Layout) -> String {
    let pod = &record.pod;
    let quota = pod.quota_bytes.unwrap_or(0);
    let trust = pod.trust.as_deref().unwrap_or_default();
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
    // Release 0.1.0 has neither of these, and its pods must keep their digest.
    let mut additions = String::new();
    if pod.auto_compaction.is_some() || !pod.extra_config.is_empty() {
        additions = json!([pod.auto_compaction, pod.extra_config]).to_string();
    }
    format!(
        "{:.32}",
        sha256((input + &identity + &additions).as_bytes())
    )
}

/// Whether this pod can take new settings and data without being replaced. It must be ours, and
/// mount this volume's directory: kubelet never looks at a pod's volume a second time.
pub fn can_stay(manifest: &str, layout: &Layout) -> bool {
    if layout.runner() == Runner::Agent {
        return false;
    }
    let Ok(pod) = serde_saphyr::from_str::<Value>(manifest) else {
        return false;
    };
    let is_ours = pod["metadata"]["annotations"][DIGEST_ANNOTATION].is_string();
    // kubelet 1.34 panics if the container's name changes under one UID.
    let has_our_name = pod["spec"]["containers"][0]["name"] == layout.key.cluster_name();
    let data = &pod["spec"]["volumes"][0]["hostPath"]["path"];
    is_ours && has_our_name && *data == layout.data().as_str()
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
pub(super) fn to_yaml(value: &Value) -> String {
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
    fn etcdctl_restores_for_as_long_as_it_can() {
        let tools = ["3.4.30", "3.5.12-0", "3.6.0-0", "latest"]
            .map(|tag| restore_tool(&format!("etcd:{tag}").parse().unwrap()));
        assert_eq!(tools, ["etcdctl", "etcdctl", "etcdutl", "etcdutl"]);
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
