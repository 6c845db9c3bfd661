//! The pod that restores a snapshot with the etcd image's own tools, and then serves the result.

use anyhow::{Result, ensure};
use semver::Version;
use serde_json::json;

use crate::{
    etcd::{
        backup::archive::stream::MAX_TRANSACTION_BYTES,
        disk::Layout,
        pod::{restore_tool, security_context},
        state::version_of_image,
    },
    model::{HostPath, Image},
    static_pod::{APP_LABEL, SCRATCH_NAMESPACE},
};

/// The init container, which restores the snapshot.
pub const RESTORE_CONTAINER: &str = "restore";
/// The container that serves the restored data.
pub const ETCD_CONTAINER: &str = "etcd";
/// The file in the scratch space that holds the CA's certificate.
pub const AUTHORITY: &str = "ca.crt";
/// The file in the scratch space that holds etcd's certificate and key.
pub const IDENTITY: &str = "server.pem";

/// What to restore, and as whom.
pub struct ScratchSpec {
    pub image: Image,
    /// A snapshot, or a stopped member's database, which has no hash at its end.
    pub source: HostPath,
    /// False for a database file.
    pub has_hash: bool,
    /// The new cluster's only member, as etcd names it.
    pub name: String,
    pub peer_url: String,
    pub token: String,
    /// Raises the revision by this much, and marks all before it compacted.
    pub bump: Option<i64>,
}

impl ScratchSpec {
    /// For a copy of a snapshot that will only be looked at.
    pub fn throwaway(image: Image, source: HostPath) -> Self {
        Self {
            image,
            source,
            has_hash: true,
            name: "scratch".to_owned(),
            peer_url: "http://127.0.0.1:1".to_owned(),
            token: "scratch".to_owned(),
            bump: None,
        }
    }
}

/// Refuses an etcd that is too old to raise the revision.
///
/// An image whose tag shows no version passes. If it is too old, the scratch pod fails instead.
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
        "etcd {version} cannot move the revision forward, which Kubernetes needs after a restore; \
         pass an --etcd-image of {least} or later"
    );
    Ok(())
}

/// The manifest of a pod that works in the scratch space, and serves on `port` of the loopback address.
pub fn manifest(spec: &ScratchSpec, pod: &str, layout: &Layout, port: u16) -> String {
    let labels = json!({APP_LABEL: layout.scratch_pod().app});
    let scratch_mount = json!({"name": "scratch", "mountPath": "/scratch"});
    let source_mount = json!({"name": "source", "mountPath": "/source.db", "readOnly": true});
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": pod, "namespace": SCRATCH_NAMESPACE, "labels": labels},
        "spec": {
            "hostNetwork": true,
            "securityContext": security_context(),
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 10,
            "tolerations": [{"operator": "Exists"}],
            "initContainers": [{
                "name": RESTORE_CONTAINER,
                "image": spec.image,
                "command": restore_command(spec, "/source.db", "/scratch"),
                "volumeMounts": [scratch_mount, source_mount],
            }],
            "containers": [{
                "name": ETCD_CONTAINER,
                "image": spec.image,
                "command": serve_command(&spec.name, port, "/scratch"),
                "workingDir": "/scratch",
                "volumeMounts": [scratch_mount],
            }],
            "volumes": [
                {"name": "scratch", "hostPath": {"path": layout.scratch(), "type": "Directory"}},
                {"name": "source", "hostPath": {"path": spec.source, "type": "File"}},
            ],
        },
    });
    format!("{pod:#}\n")
}

/// `source` and `scratch` are where the program sees the snapshot and the scratch space.
pub fn restore_command(spec: &ScratchSpec, source: &str, scratch: &str) -> Vec<String> {
    let mut command = vec![
        restore_tool(&spec.image).to_owned(),
        "snapshot".to_owned(),
        "restore".to_owned(),
        source.to_owned(),
        data_flag(scratch),
        format!("--name={}", spec.name),
        format!("--initial-cluster={}={}", spec.name, spec.peer_url),
        format!("--initial-advertise-peer-urls={}", spec.peer_url),
        format!("--initial-cluster-token={}", spec.token),
    ];
    if !spec.has_hash {
        command.push("--skip-hash-check".to_owned());
    }
    if let Some(bump) = spec.bump {
        command.push(format!("--bump-revision={bump}"));
        command.push("--mark-compacted".to_owned());
    }
    command
}

/// This etcd shares no port with a member. Only the certificate made for this one run can read it.
pub fn serve_command(name: &str, port: u16, scratch: &str) -> Vec<String> {
    vec![
        "etcd".to_owned(),
        format!("--name={name}"),
        data_flag(scratch),
        format!("--listen-client-urls=https://127.0.0.1:{port}"),
        format!("--advertise-client-urls=https://127.0.0.1:{port}"),
        "--listen-peer-urls=unix://peer:0".to_owned(),
        format!("--cert-file={scratch}/{IDENTITY}"),
        format!("--key-file={scratch}/{IDENTITY}"),
        format!("--trusted-ca-file={scratch}/{AUTHORITY}"),
        "--client-cert-auth".to_owned(),
        "--quota-backend-bytes=-1".to_owned(),
        // The live member may have taken larger values than etcd does by default.
        format!("--max-request-bytes={}", 2 * MAX_TRANSACTION_BYTES),
        "--logger=zap".to_owned(),
    ]
}

pub fn data_flag(scratch: &str) -> String {
    format!("--data-dir={scratch}/data")
}
