//! Which taints and labels our Node lacks. None is ever removed.

use k8s_openapi::api::core::v1::{self, Node};
use serde_json::{Value, json};

use crate::{
    kubernetes::Unavailable,
    model::{Label, Taint, join},
    reconcile::{Action, Assessment, Change, Condition},
};

/// What to do about credentials that lack a permission.
pub const GRANT_ROLES: &str = "give the agent a kubeconfig of the group kubeboot:agents, and as an administrator run: \
                               kubectl apply -f /usr/share/kubeboot/rbac/kubeboot.yaml";

#[derive(Clone)]
pub struct Marks {
    pub taints: Vec<Taint>,
    pub labels: Vec<Label>,
}

/// A merge patch of one Node.
#[derive(Clone, Debug)]
pub struct Patch {
    pub node: String,
    pub body: Value,
    /// Such as `the taint a:NoSchedule`.
    pub adds: Vec<String>,
}

pub fn patch_for(node: &Node, marks: &Marks) -> Option<Patch> {
    let mut body = json!({"metadata": {}});
    let mut adds = Vec::new();

    let mut taints = node
        .spec
        .as_ref()
        .and_then(|spec| spec.taints.clone())
        .unwrap_or_default();
    for taint @ Taint {
        label: Label { key, value },
        effect,
    } in &marks.taints
    {
        let is_same_kind = |found: &v1::Taint| found.key == *key && found.effect == *effect;
        if !taints
            .iter()
            .any(|found| is_same_kind(found) && found.value.as_deref().unwrap_or_default() == value)
        {
            taints.retain(|found| !is_same_kind(found));
            let value = Some(value.clone()).filter(|value| !value.is_empty());
            taints.push(v1::Taint {
                key: key.clone(),
                value,
                effect: effect.clone(),
                time_added: None,
            });
            adds.push(format!("the taint {taint}"));
        }
    }
    if !adds.is_empty() {
        // Any patch replaces the whole list, so it must fail if someone else has changed the Node since.
        body["metadata"]["resourceVersion"] = json!(node.metadata.resource_version);
        body["spec"] = json!({"taints": taints});
    }

    let has = |label: &&Label| {
        node.metadata
            .labels
            .as_ref()
            .and_then(|labels| labels.get(&label.key))
            == Some(&label.value)
    };
    for label in marks.labels.iter().filter(|label| !has(label)) {
        body["metadata"]["labels"][&label.key] = json!(label.value);
        adds.push(format!("the label {label}"));
    }
    (!adds.is_empty()).then(|| Patch {
        node: node.metadata.name.clone().unwrap_or_default(),
        body,
        adds,
    })
}

impl Action for Patch {
    fn describe(&self) -> Change {
        let action = if self.body.get("spec").is_some() {
            "taint"
        } else {
            "label"
        };
        Change::new(
            action,
            format!("give Node {} {}", self.node, join(&self.adds, ", ")),
            "a control-plane node needs them",
        )
    }

    fn remedy(&self) -> String {
        format!("if a permission is lacking, {GRANT_ROLES}")
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NodeCondition {
    #[error("Node {0} has its taints and labels")]
    Marked(String),
    #[error("{0}")]
    Unavailable(Unavailable),
    #[error("for kubelet to register Node {}", join(.0, " or "))]
    Unregistered(Vec<String>),
    #[error("the credentials lack the permission to {verb} nodes: {message}")]
    Forbidden { verb: &'static str, message: String },
}

impl Condition for NodeCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::Marked(_) => Assessment::Ok,
            Self::Unavailable(Unavailable::NoKubeconfig(_)) => Assessment::waiting(
                "name another with --kubeconfig, or turn taints and addons off with --kubeconfig none",
            ),
            Self::Unavailable(Unavailable::BadKubeconfig(_)) => {
                Assessment::waiting("correct that file, or name another with --kubeconfig")
            }
            Self::Unavailable(_) => Assessment::Waiting(None),
            Self::Unregistered(_) => Assessment::waiting(
                "if `kubectl get nodes` lists it under another name, set --node-name",
            ),
            Self::Forbidden { .. } => Assessment::blocked(GRANT_ROLES),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_taints_stay_and_a_wrong_value_is_replaced() {
        let other = json!({"key": "a", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"});
        let wrong = json!({"key": "a", "value": "old", "effect": "NoSchedule"});
        let node = json!({"metadata": {"name": "n", "resourceVersion": "7", "labels": {"x": ""}}, "spec": {"taints": [wrong, other]}});
        let marks = Marks {
            taints: vec!["a=new:NoSchedule".parse().unwrap()],
            labels: vec!["x".parse().unwrap()],
        };
        let patch = patch_for(&serde_json::from_value(node).unwrap(), &marks).unwrap();
        let ours = json!({"key": "a", "value": "new", "effect": "NoSchedule"});
        assert_eq!(
            patch.body,
            json!({"metadata": {"resourceVersion": "7"}, "spec": {"taints": [other, ours]}})
        );
    }
}
