//! Reads from an object's status whether it has rolled out.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use crate::object::{Kind, ObjectId, Stage, items, text};
use crate::pod;

/// A False condition of any other type says nothing about health: `Paused=False` is good news.
const READINESS_CONDITIONS: [&str; 5] = ["Available", "Healthy", "Ready", "Accepted", "Programmed"];

/// How far an object has rolled out, ordered from the best to the worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    Healthy,
    Unknown(String),
    Progressing(String),
    Unhealthy(String),
    /// A pod cannot start, or keeps crashing. That may still pass by itself.
    Failing(String),
    /// Its controller has given up, so there is no point in waiting.
    Stalled(String),
}

impl Health {
    /// The name shown to users and in JSON.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Unknown(_) => "unknown",
            Self::Progressing(_) => "progressing",
            Self::Unhealthy(_) | Self::Failing(_) | Self::Stalled(_) => "unhealthy",
        }
    }

    /// Why the rollout has failed, if it has. A custom resource that is not ready has not.
    pub fn failure(&self) -> Option<&str> {
        match self {
            Self::Failing(text) | Self::Stalled(text) => Some(text),
            _ => None,
        }
    }

    /// With what one of the workload's pods says.
    pub fn explained_by(self, pod: Self) -> Self {
        match self {
            _ if pod == Self::Healthy => self,
            Self::Stalled(text) => Self::Stalled(format!("{text}; {}", pod.detail())),
            _ if pod.failure().is_some() => pod,
            Self::Progressing(text) => Self::Progressing(format!("{text}; {}", pod.detail())),
            other => other,
        }
    }

    /// With the object's name before the detail.
    pub fn about(mut self, object: &ObjectId) -> Self {
        if let Self::Unknown(text)
        | Self::Progressing(text)
        | Self::Unhealthy(text)
        | Self::Failing(text)
        | Self::Stalled(text) = &mut self
        {
            *text = format!("{object}: {text}");
        }
        self
    }

    /// Why it is not healthy; empty if it is.
    pub fn detail(&self) -> &str {
        match self {
            Self::Healthy => "",
            Self::Unknown(text)
            | Self::Progressing(text)
            | Self::Unhealthy(text)
            | Self::Failing(text)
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

/// The health of a live object of this kind.
pub(crate) fn of(kind: &Kind, object: &Value) -> Health {
    if is_status_stale(kind, object) {
        return Health::Progressing("its controller has not seen the latest change".into());
    }
    if let Some(rollout) = Rollout::of(kind, object) {
        if kind.name == "Deployment"
            && let Some(reason) = condition(object, "Progressing", "False")
        {
            return Health::Stalled(reason);
        }
        if let Some(reason) = condition(object, "ReplicaFailure", "True") {
            return Health::Failing(reason);
        }
        let on_delete = text(object, "/spec/updateStrategy/type") == "OnDelete";
        return rollout.health(on_delete);
    }
    let phase = text(object, "/status/phase");
    match kind.pair() {
        ("batch", "Job") if condition(object, "Complete", "True").is_some() => Health::Healthy,
        ("batch", "Job") => match condition(object, "Failed", "True") {
            Some(reason) => Health::Stalled(reason),
            None => Health::Progressing("not complete".into()),
        },
        ("", "Pod") if phase == "Succeeded" => Health::Healthy,
        ("", "Pod") if pod::trouble(object) != Health::Healthy => pod::trouble(object),
        ("", "Pod") if phase == "Pending" => Health::Progressing("pending".into()),
        _ => READINESS_CONDITIONS
            .iter()
            .find_map(|name| condition(object, name, "False"))
            .map_or(Health::Healthy, Health::Unhealthy),
    }
}

/// The label selector of a workload whose pods may say why it is not healthy.
pub(crate) fn pods_to_ask(kind: &Kind, object: &Value) -> Option<String> {
    if !matches!(kind.group.as_str(), "apps" | "batch")
        || is_status_stale(kind, object)
        || of(kind, object) == Health::Healthy
    {
        return None;
    }
    let selector = LabelSelector::deserialize(&object["spec"]["selector"]).ok()?;
    Some(kube::core::Selector::try_from(selector).ok()?.to_string()).filter(|text| !text.is_empty())
}

fn number(object: &Value, pointer: &str) -> Option<i64> {
    object.pointer(pointer).and_then(Value::as_i64)
}

/// Describes the condition of this type, if the object has it in this state.
fn condition(object: &Value, name: &str, state: &str) -> Option<String> {
    let found = items(object, "/status/conditions")
        .iter()
        .find(|found| found["type"] == name && found["status"] == state)?;
    let description = format!("{name}={state} {}", text(found, "/reason"));
    Some(description.trim_end().to_owned())
}

/// Whether the status is of an earlier generation. Only workloads are sure to report theirs.
fn is_status_stale(kind: &Kind, object: &Value) -> bool {
    let is_workload = matches!(
        kind.pair(),
        (
            "apps",
            "Deployment" | "DaemonSet" | "StatefulSet" | "ReplicaSet"
        )
    );
    let observed = match number(object, "/status/observedGeneration") {
        Some(observed) => observed,
        None if is_workload => 0,
        None => return false,
    };
    number(object, "/metadata/generation").is_some_and(|generation| observed < generation)
}

/// The pod counts of a workload.
struct Rollout {
    wanted: i64,
    to_update: i64,
    updated: i64,
    available: i64,
    old: i64,
}

impl Rollout {
    /// Nothing for a kind that is not a workload.
    fn of(kind: &Kind, object: &Value) -> Option<Self> {
        let status = |field: &str| object["status"][field].as_i64().unwrap_or(0);
        let replicas = number(object, "/spec/replicas").unwrap_or(1);
        Some(match kind.pair() {
            ("apps", "Deployment") => Self {
                wanted: replicas,
                to_update: replicas,
                updated: status("updatedReplicas"),
                available: status("availableReplicas"),
                old: status("replicas").saturating_sub(status("updatedReplicas")),
            },
            ("apps", "DaemonSet") => Self {
                wanted: status("desiredNumberScheduled"),
                to_update: status("desiredNumberScheduled"),
                updated: status("updatedNumberScheduled"),
                available: status("numberAvailable"),
                old: 0,
            },
            ("apps", "StatefulSet") => {
                let held_back = number(object, "/spec/updateStrategy/rollingUpdate/partition");
                Self {
                    wanted: replicas,
                    to_update: replicas - held_back.unwrap_or(0),
                    updated: status("updatedReplicas"),
                    available: status("readyReplicas"),
                    old: 0,
                }
            }
            ("apps", "ReplicaSet") => Self {
                wanted: replicas,
                to_update: 0,
                updated: 0,
                available: status("availableReplicas"),
                old: 0,
            },
            _ => return None,
        })
    }

    /// With `on_delete`, pods are updated only when someone deletes them, so that is not awaited.
    fn health(&self, on_delete: bool) -> Health {
        if !on_delete && self.updated < self.to_update {
            Health::Progressing(format!(
                "{} of {} pods updated",
                self.updated, self.to_update
            ))
        } else if self.available < self.wanted {
            Health::Progressing(format!(
                "{} of {} pods available",
                self.available, self.wanted
            ))
        } else if self.old > 0 {
            Health::Progressing(format!("{} old pods left", self.old))
        } else {
            Health::Healthy
        }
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
