//! Reads from an object's status whether it has rolled out. Health never decides what is applied.

use serde_json::Value;

use crate::object::{Kind, ObjectId, Stage, items, text};

/// A False condition of any other type says nothing about health: `Paused=False` is good news.
const READINESS_CONDITIONS: [&str; 5] = ["Available", "Healthy", "Ready", "Accepted", "Programmed"];

/// From the best to the worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    Healthy,
    Unknown(String),
    Progressing(String),
    Unhealthy(String),
    /// Its controller has given up, so there is no point in waiting.
    Stalled(String),
}

impl Health {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Unknown(_) => "unknown",
            Self::Progressing(_) => "progressing",
            Self::Unhealthy(_) | Self::Stalled(_) => "unhealthy",
        }
    }

    /// With the object's name before the detail.
    pub fn about(mut self, object: &ObjectId) -> Self {
        if let Self::Unknown(text)
        | Self::Progressing(text)
        | Self::Unhealthy(text)
        | Self::Stalled(text) = &mut self
        {
            *text = format!("{object}: {text}");
        }
        self
    }

    pub fn detail(&self) -> &str {
        match self {
            Self::Healthy => "",
            Self::Unknown(text)
            | Self::Progressing(text)
            | Self::Unhealthy(text)
            | Self::Stalled(text) => text,
        }
    }
}

/// Whether more than the metadata is worth fetching.
pub(crate) fn has_status(kind: &Kind) -> bool {
    matches!(
        kind.group.as_str(),
        "apps" | "batch" | "apiregistration.k8s.io" | "gateway.networking.k8s.io"
    ) || kind.pair() == ("", "Pod")
        || Stage::of(kind, false) == Stage::Custom
}

pub(crate) fn of(kind: &Kind, object: &Value) -> Health {
    let number = |pointer| object.pointer(pointer).and_then(Value::as_i64);
    let status = |field: &str| object["status"][field].as_i64().unwrap_or(0);
    let condition = |name: &str, state: &str| {
        let found = items(object, "/status/conditions")
            .iter()
            .find(|found| found["type"] == name && found["status"] == state)?;
        Some(
            format!("{name}={state} {}", text(found, "/reason"))
                .trim_end()
                .to_owned(),
        )
    };
    let is_workload = matches!(
        kind.pair(),
        (
            "apps",
            "Deployment" | "DaemonSet" | "StatefulSet" | "ReplicaSet"
        )
    );
    let observed = number("/status/observedGeneration").or(is_workload.then_some(0));
    if observed.is_some() && observed < number("/metadata/generation") {
        return Health::Progressing("its controller has not seen the latest change".into());
    }

    let replicas = number("/spec/replicas").unwrap_or(1);
    let on_delete = text(object, "/spec/updateStrategy/type") == "OnDelete";
    let rollout = |wanted, to_update, updated, available, old| match () {
        () if !on_delete && updated < to_update => {
            Health::Progressing(format!("{updated} of {to_update} pods updated"))
        }
        () if available < wanted => {
            Health::Progressing(format!("{available} of {wanted} pods available"))
        }
        () if old > 0 => Health::Progressing(format!("{old} old pods left")),
        () => Health::Healthy,
    };
    match kind.pair() {
        ("apps", "Deployment") => condition("Progressing", "False")
            .map(Health::Stalled)
            .unwrap_or_else(|| {
                let updated = status("updatedReplicas");
                rollout(
                    replicas,
                    replicas,
                    updated,
                    status("availableReplicas"),
                    status("replicas") - updated,
                )
            }),
        ("apps", "DaemonSet") => {
            let wanted = status("desiredNumberScheduled");
            rollout(
                wanted,
                wanted,
                status("updatedNumberScheduled"),
                status("numberAvailable"),
                0,
            )
        }
        ("apps", "StatefulSet") => {
            let held_back = number("/spec/updateStrategy/rollingUpdate/partition").unwrap_or(0);
            rollout(
                replicas,
                replicas - held_back,
                status("updatedReplicas"),
                status("readyReplicas"),
                0,
            )
        }
        ("apps", "ReplicaSet") => rollout(replicas, 0, 0, status("availableReplicas"), 0),
        ("batch", "Job") if condition("Complete", "True").is_some() => Health::Healthy,
        ("batch", "Job") => condition("Failed", "True")
            .map_or(Health::Progressing("not complete".into()), Health::Stalled),
        ("", "Pod") if text(object, "/status/phase") == "Succeeded" => Health::Healthy,
        ("", "Pod") if text(object, "/status/phase") == "Pending" => {
            Health::Progressing("pending".into())
        }
        _ => READINESS_CONDITIONS
            .iter()
            .find_map(|name| condition(name, "False"))
            .map_or(Health::Healthy, Health::Unhealthy),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn word(kind: &str, spec: Value, mut status: Value) -> &'static str {
        status["observedGeneration"] = 2.into();
        let (group, kind) = kind.split_once('/').unwrap();
        of(
            &Kind::new(group, kind),
            &json!({"metadata": {"generation": 2}, "spec": spec, "status": status}),
        )
        .word()
    }

    #[test]
    fn a_workload_is_healthy_once_its_new_pods_are_available() {
        let two = || json!({"replicas": 2});
        assert_eq!(
            word(
                "apps/Deployment",
                two(),
                json!({"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2})
            ),
            "healthy"
        );
        assert_eq!(
            word(
                "apps/Deployment",
                two(),
                json!({"replicas": 3, "updatedReplicas": 2, "availableReplicas": 2})
            ),
            "progressing"
        );
        assert_eq!(
            word(
                "apps/StatefulSet",
                two(),
                json!({"updatedReplicas": 2, "readyReplicas": 1})
            ),
            "progressing"
        );

        let old_pods = || json!({"desiredNumberScheduled": 3, "numberAvailable": 3});
        assert_eq!(word("apps/DaemonSet", json!({}), old_pods()), "progressing");
        assert_eq!(
            word(
                "apps/DaemonSet",
                json!({"updateStrategy": {"type": "OnDelete"}}),
                old_pods()
            ),
            "healthy"
        );
    }

    #[test]
    fn a_failed_job_is_unhealthy() {
        assert_eq!(
            word(
                "batch/Job",
                json!({}),
                json!({"conditions": [{"type": "Failed", "status": "True"}]})
            ),
            "unhealthy"
        );
    }
}
