//! What the agent may do on the host and in Kubernetes.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::{Api, api::PostParams};
use serde_json::json;
use tokio::time::timeout;

use super::{fault, fine, or_unknown, subject};
use crate::{
    config::Settings,
    host::{CAP_SYS_ADMIN, Host},
    kubernetes::{ApiAccess, Unavailable},
    model::join,
    node::GRANT_ROLES,
    reconcile::{Assessment, Finding},
};

const SUBJECT: &str = "kubernetes";
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn on_host(host: &Host) -> Result<Vec<Finding>> {
    let mut faults: Vec<_> = host
        .container_faults()?
        .into_iter()
        .map(|found| fault("privileges", found.problem, found.fix))
        .collect();
    if faults.is_empty() && !host.has_capability(CAP_SYS_ADMIN)? {
        faults.push(fault(
            "privileges",
            "mounting takes CAP_SYS_ADMIN, which this process lacks",
            "run it as root",
        ));
    }
    Ok(if faults.is_empty() {
        vec![fine("privileges", "it may mount")]
    } else {
        faults
    })
}

/// Asks the API server what the credentials may do, which changes nothing.
pub async fn in_kubernetes(host: &Host, settings: &Settings) -> Vec<Finding> {
    let marks = settings.master && !(settings.taints.is_empty() && settings.labels.is_empty());
    let mut needs = Vec::new();
    if marks {
        needs.extend(["get", "watch", "patch"].map(|verb| (verb, "", "nodes", "")));
    }
    if !settings.channels.is_empty() {
        needs.extend([
            ("patch", "", "namespaces", ""),
            ("create", "coordination.k8s.io", "leases", "kube-system"),
        ]);
    }
    if settings.kubeconfigs.is_empty() || needs.is_empty() {
        return Vec::new();
    }
    needs.push(("create", "", "events", "default"));
    let client = match ApiAccess::new(host.clone(), settings.kubeconfigs.clone())
        .connect()
        .await
    {
        Ok(connection) => connection.client,
        Err(absent @ Unavailable::NoKubeconfig(_)) => {
            return vec![Finding::new(
                &subject(SUBJECT),
                Assessment::Skipped(None),
                format!("not checked: waiting {absent}"),
            )];
        }
        Err(other) => {
            let remedy = "correct that file, or name another with --kubeconfig";
            return vec![fault(SUBJECT, format!("waiting {other}"), remedy)];
        }
    };
    let ask = async |(verb, group, resource, namespace): (&str, &str, &str, &str)| {
        let attributes =
            json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
        let review: SelfSubjectAccessReview = serde_json::from_value(
            json!({"metadata": {}, "spec": {"resourceAttributes": attributes}}),
        )?;
        let answer = Api::all(client.clone())
            .create(&PostParams::default(), &review)
            .await
            .context("cannot ask the API server")?;
        anyhow::Ok(
            (!answer.status.is_some_and(|status| status.allowed))
                .then(|| format!("{verb} {resource}")),
        )
    };
    let denied = timeout(TIMEOUT, try_join_all(needs.into_iter().map(ask)))
        .await
        .ok()
        .context("the API server does not answer")
        .flatten();
    or_unknown(
        SUBJECT,
        denied.map(
            |denied| match &Vec::from_iter(denied.into_iter().flatten())[..] {
                [] => vec![fine(SUBJECT, "the credentials may do what the agent needs")],
                denied => vec![fault(
                    SUBJECT,
                    format!("the credentials may not {}", join(denied, ", ")),
                    GRANT_ROLES,
                )],
            },
        ),
    )
}
