//! The pod that restores a snapshot with the etcd image's own tools, and then serves it for a look.

use anyhow::{Result, ensure};
use semver::Version;
use serde_json::json;

use crate::{
    etcd::state::version_of_image,
    model::{HostPath, Image},
};

pub const RESTORE_CONTAINER: &str = "restore";
pub const ETCD_CONTAINER: &str = "etcd";
pub const AUTHORITY: &str = "ca.crt";
pub const IDENTITY: &str = "server.pem";

/// What to restore, and as whom.
pub struct ScratchSpec {
    pub image: Image,
    /// A snapshot, or a stopped member's database, which has no hash at its end.
    pub source: HostPath,
    pub has_hash: bool,
    pub name: String,
    pub peer_url: String,
    pub token: String,
    /// Raises the revision by this much, and marks all before it compacted.
    pub bump: Option<i64>,
}

/// An image whose tag shows no version is left to answer for itself, which it does before anything is stopped.
pub fn check_can_bump(image: &Image) -> Result<()> {
    let Some(version) = version_of_image(image) else {
        return Ok(());
    };
    let least = if version < Version::new(3, 5, 0) {
        Version::new(3, 4, 27)
    } else {
        Version::new(3, 5, 10)
    };
    ensure!(
        version >= least,
        "etcd {version} cannot move the revision forward, which Kubernetes needs after a restore; pass an --etcd-image of {least} or later"
    );
    Ok(())
}

/// Kubernetes' own images of 3.5 lack etcdutl, and from 3.6 on etcdctl cannot restore.
fn tool(image: &Image) -> &'static str {
    if version_of_image(image).is_some_and(|version| (version.major, version.minor) < (3, 6)) {
        "etcdctl"
    } else {
        "etcdutl"
    }
}

pub fn manifest(scratch_spec: &ScratchSpec, pod: &str, directory: &HostPath, port: u16) -> String {
    let ScratchSpec {
        image,
        source,
        name,
        peer_url,
        token,
        ..
    } = scratch_spec;
    let mut restore: Vec<_> = [
        tool(image),
        "snapshot",
        "restore",
        "/source.db",
        "--data-dir=/scratch/data",
    ]
    .map(String::from)
    .into();
    restore.extend([
        format!("--name={name}"),
        format!("--initial-cluster={name}={peer_url}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        format!("--initial-cluster-token={token}"),
    ]);
    restore.extend((!scratch_spec.has_hash).then(|| "--skip-hash-check".to_owned()));
    restore.extend(scratch_spec.bump.into_iter().flat_map(|bump| {
        [
            format!("--bump-revision={bump}"),
            "--mark-compacted".to_owned(),
        ]
    }));
    // It shares no port with a member, and only the holder of a certificate made for this one run can read it.
    let serve = [
        "etcd".to_owned(),
        format!("--name={name}"),
        "--data-dir=/scratch/data".to_owned(),
        format!("--listen-client-urls=https://127.0.0.1:{port}"),
        format!("--advertise-client-urls=https://127.0.0.1:{port}"),
        "--listen-peer-urls=unix://peer:0".to_owned(),
        format!("--cert-file=/scratch/{IDENTITY}"),
        format!("--key-file=/scratch/{IDENTITY}"),
        format!("--trusted-ca-file=/scratch/{AUTHORITY}"),
        "--client-cert-auth".to_owned(),
        "--quota-backend-bytes=-1".to_owned(),
        "--logger=zap".to_owned(),
    ];
    let scratch = json!({"name": "scratch", "mountPath": "/scratch"});
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": pod, "namespace": "kube-system"},
        "spec": {
            "hostNetwork": true,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 10,
            "tolerations": [{"operator": "Exists"}],
            "initContainers": [{
                "name": RESTORE_CONTAINER,
                "image": image,
                "command": restore,
                "volumeMounts": [scratch, {"name": "source", "mountPath": "/source.db", "readOnly": true}],
            }],
            "containers": [{"name": ETCD_CONTAINER, "image": image, "command": serve, "workingDir": "/scratch", "volumeMounts": [scratch]}],
            "volumes": [
                {"name": "scratch", "hostPath": {"path": directory, "type": "Directory"}},
                {"name": "source", "hostPath": {"path": source, "type": "File"}},
            ],
        },
    });
    format!("{pod:#}\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn etcdctl_restores_for_as_long_as_it_can() {
        let tools = ["3.4.30", "3.5.12-0", "3.6.0-0", "latest"]
            .map(|tag| super::tool(&format!("etcd:{tag}").parse().unwrap()));
        assert_eq!(tools, ["etcdctl", "etcdctl", "etcdutl", "etcdutl"]);
    }
}
