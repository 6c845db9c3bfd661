//! The two marks that kops' `channels` puts on Nodes.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use kube::core::ObjectMeta;
use serde_json::json;

use super::Throttle;
use crate::api::{ApiError, Writer, escape, optional};
use crate::format::entry::Nodes;

const NODES: &str = "/api/v1/nodes";
/// `kops rolling-update` replaces the nodes that have it.
const NEEDS_UPDATE: &str = "kops.k8s.io/needs-update";
const CONTROL_PLANE_ROLES: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];
const WORKER_ROLE: &str = "node-role.kubernetes.io/node";
const CONTROL_PLANE_LABELS: [&str; 3] = [
    CONTROL_PLANE_ROLES[0],
    "kops.k8s.io/kops-controller-pki",
    "node.kubernetes.io/exclude-from-external-load-balancers",
];

/// Annotates these Nodes so that `kops rolling-update` replaces them.
pub(super) async fn mark_for_update(
    writer: &Writer,
    throttle: &Throttle,
    which: Nodes,
) -> Result<(), ApiError> {
    let unmarked = |node: ObjectMeta| {
        let labels = node.labels.unwrap_or_default();
        let meant = match which {
            Nodes::ControlPlane => CONTROL_PLANE_ROLES
                .iter()
                .any(|role| labels.contains_key(*role)),
            Nodes::Workers => labels.contains_key(WORKER_ROLE),
            Nodes::All => true,
        };
        let marked = node
            .annotations
            .is_some_and(|annotations| annotations.contains_key(NEEDS_UPDATE));
        if !meant || marked {
            return None;
        }
        Some(format!("{NODES}/{}", escape(&node.name?)))
    };
    let paths = writer.reader().list_metadata(NODES, &[], unmarked).await?;
    let patch = json!({"metadata": {"annotations": {NEEDS_UPDATE: ""}}});
    try_join_all(
        paths
            .iter()
            .map(|path| throttle.request(async { optional(writer.merge(path, &patch).await) })),
    )
    .await
    .map(drop)
}

/// What `--node-name` asks for: kops' control-plane labels, and any others given.
pub(crate) async fn label_control_plane(
    writer: &Writer,
    node: &str,
    extra: &[(String, String)],
) -> Result<()> {
    let path = format!("{NODES}/{}", escape(node));
    let labels = writer
        .reader()
        .metadata(&path)
        .await?
        .context("it has not registered")?
        .labels
        .unwrap_or_default();
    let standard = CONTROL_PLANE_LABELS.map(|key| (key.to_owned(), String::new()));
    let mut wanted: BTreeMap<_, _> = extra.iter().cloned().chain(standard).collect();
    wanted.retain(|key, value| labels.get(key) != Some(value));
    if !wanted.is_empty() {
        writer
            .merge(&path, &json!({"metadata": {"labels": wanted}}))
            .await?;
    }
    Ok(())
}
