//! What the agent may do on the host and in Kubernetes.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::{Api, Client, api::PostParams};
use serde_json::json;
use tokio::time::timeout;

use super::{fault, fine, or_unknown, skipped};
use crate::{
    config::Settings,
    host::{CAP_SYS_ADMIN, Host},
    kubernetes::{ApiAccess, Unavailable},
    node::GRANT_ROLES,
    reconcile::Finding,
};

const SUBJECT: &str = "kubernetes";
const TIMEOUT: Duration = Duration::from_secs(10);

/// Checks that this process may mount, and that its container is set up for that.
pub(super) fn on_host(host: &Host) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for found in host.container_faults()? {
        findings.push(fault("privileges", found.problem, found.fix));
    }
    if !findings.is_empty() {
        return Ok(findings);
    }
    if !host.has_capability(CAP_SYS_ADMIN)? {
        let detail = "mounting takes CAP_SYS_ADMIN, which this process lacks";
        return Ok(vec![fault("privileges", detail, "run it as root")]);
    }
    Ok(vec![fine("privileges", "it may mount")])
}

/// Something that the agent does in Kubernetes. An empty group or namespace means none.
struct Permission {
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
    namespace: &'static str,
}

impl Permission {
    /// A permission in the core API group, for all namespaces.
    fn core(verb: &'static str, resource: &'static str) -> Self {
        Self {
            verb,
            group: "",
            resource,
            namespace: "",
        }
    }
}

fn needed_permissions(settings: &Settings) -> Vec<Permission> {
    let mut needed = Vec::new();
    let has_marks = !settings.taints.is_empty() || !settings.labels.is_empty();
    if settings.master && has_marks {
        for verb in ["get", "watch", "patch"] {
            needed.push(Permission::core(verb, "nodes"));
        }
    }
    if !settings.channels.is_empty() {
        needed.push(Permission::core("patch", "namespaces"));
        needed.push(Permission {
            verb: "create",
            group: "coordination.k8s.io",
            resource: "leases",
            namespace: "kube-system",
        });
    }
    // Events alone are no reason to ask.
    if !needed.is_empty() {
        needed.push(Permission {
            namespace: "default",
            ..Permission::core("create", "events")
        });
    }
    needed
}

/// Asks the API server what the credentials may do, which changes nothing.
pub async fn in_kubernetes(host: &Host, settings: &Settings) -> Vec<Finding> {
    let needed = needed_permissions(settings);
    if settings.kubeconfigs.is_empty() || needed.is_empty() {
        return Vec::new();
    }
    let api = ApiAccess::new(host.clone(), settings.kubeconfigs.clone());
    match api.connect().await {
        Ok(connection) => or_unknown(SUBJECT, review(&connection.client, &needed).await),
        Err(absent @ Unavailable::NoKubeconfig(_)) => {
            vec![skipped(SUBJECT, format!("not checked: waiting {absent}"))]
        }
        Err(other) => {
            let remedy = "correct that file, or name another with --kubeconfig";
            vec![fault(SUBJECT, format!("waiting {other}"), remedy)]
        }
    }
}

async fn review(client: &Client, needed: &[Permission]) -> Result<Vec<Finding>> {
    let asked = try_join_all(needed.iter().map(|wanted| is_allowed(client, wanted)));
    let Ok(answers) = timeout(TIMEOUT, asked).await else {
        bail!("the API server does not answer");
    };
    let mut denied = Vec::new();
    for (permission, is_allowed) in needed.iter().zip(answers?) {
        if !is_allowed {
            denied.push(format!("{} {}", permission.verb, permission.resource));
        }
    }
    let finding = if denied.is_empty() {
        fine(SUBJECT, "the credentials may do what the agent needs")
    } else {
        let detail = format!("the credentials may not {}", denied.join(", "));
        fault(SUBJECT, detail, GRANT_ROLES)
    };
    Ok(vec![finding])
}

async fn is_allowed(client: &Client, permission: &Permission) -> Result<bool> {
    let attributes = json!({
        "verb": permission.verb,
        "group": permission.group,
        "resource": permission.resource,
        "namespace": permission.namespace,
    });
    let review = json!({"metadata": {}, "spec": {"resourceAttributes": attributes}});
    let review: SelfSubjectAccessReview = serde_json::from_value(review)?;
    let answer = Api::all(client.clone())
        .create(&PostParams::default(), &review)
        .await
        .context("cannot ask the API server")?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
