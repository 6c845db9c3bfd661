//! Reads a pod: why it does not run, and which objects it needs.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::health::Health;
use crate::object::{Kind, ObjectId, items, text};

/// The reasons for which kubelet has a container wait that are no part of a normal start.
const BAD_REASONS: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
];
/// Many a program exits once while what it needs is starting.
const RESTARTS_OF_A_CRASH_LOOP: i64 = 2;
/// A container that has run for longer than this is in no loop, whatever it did before.
const RECENT: SignedDuration = SignedDuration::from_mins(10);

/// `Healthy` only says that nothing is known to be wrong. The rest is the workload's to judge.
pub(crate) fn trouble(pod: &Value) -> Health {
    if has_ended(pod) || !pod["metadata"]["deletionTimestamp"].is_null() {
        return Health::Healthy;
    }
    let name = text(pod, "/metadata/name");
    for list in ["/status/initContainerStatuses", "/status/containerStatuses"] {
        if let Some(problem) = items(pod, list).iter().find_map(container_problem) {
            return Health::Failing(format!("pod {name}: {problem}"));
        }
    }
    let mut conditions = items(pod, "/status/conditions").iter();
    match conditions.find(|found| found["type"] == "PodScheduled" && found["status"] == "False") {
        Some(found) => Health::Progressing(format!("pod {name}: {:.200}", text(found, "/message"))),
        None => Health::Healthy,
    }
}

fn container_problem(status: &Value) -> Option<String> {
    let name = text(status, "/name");
    let reason = text(status, "/state/waiting/reason");
    if BAD_REASONS.contains(&reason) {
        // A failed pull alternates between two reasons, and each change would be logged.
        if matches!(reason, "ErrImagePull" | "ImagePullBackOff") {
            return Some(format!(
                "container {name}: ImagePullBackOff: cannot pull {}",
                text(status, "/image")
            ));
        }
        return Some(format!(
            "container {name}: {reason}: {:.200}",
            text(status, "/state/waiting/message")
        ));
    }
    let exit = status
        .pointer("/state/terminated")
        .or(status.pointer("/lastState/terminated"))?;
    let exited_at = text(exit, "/finishedAt").parse::<Timestamp>().ok()?;
    let is_long_ago = !status["state"]["running"].is_null()
        && Timestamp::now().duration_since(exited_at) > RECENT;
    let has_finished = status["state"]["terminated"]["exitCode"] == 0;
    if status["ready"] == true
        || has_finished
        || is_long_ago
        || status["restartCount"].as_i64()? < RESTARTS_OF_A_CRASH_LOOP
    {
        return None;
    }
    Some(format!(
        "container {name}: CrashLoopBackOff: it exits with code {} ({})",
        exit["exitCode"],
        text(exit, "/reason")
    ))
}

fn has_ended(pod: &Value) -> bool {
    matches!(text(pod, "/status/phase"), "Succeeded" | "Failed")
}

/// The ConfigMaps, Secrets and ServiceAccount that the pod names, unless it has ended.
pub(crate) fn needs(pod: &Value) -> Vec<ObjectId> {
    let mut named = Vec::new();
    if !has_ended(pod) {
        named.push(("ServiceAccount", text(pod, "/spec/serviceAccountName")));
        collect_references("", &pod["spec"], &mut named);
    }
    let namespace = text(pod, "/metadata/namespace");
    named
        .into_iter()
        .map(|(kind, name)| ObjectId::new(Kind::new("", kind), namespace, name))
        .collect()
}

/// Volumes, projections and variables all name their sources under a few keys.
fn collect_references<'a>(key: &str, value: &'a Value, into: &mut Vec<(&'static str, &'a str)>) {
    match value {
        Value::Array(listed) => {
            for item in listed {
                collect_references(key, item, into);
            }
        }
        Value::Object(fields) => {
            let name = text(value, "/name");
            match key {
                "configMap" | "configMapRef" | "configMapKeyRef" => into.push(("ConfigMap", name)),
                "secret"
                | "secretRef"
                | "secretKeyRef"
                | "nodePublishSecretRef"
                | "imagePullSecrets" => into.push(("Secret", name)),
                _ => {}
            }
            for (key, child) in fields {
                collect_references(key, child, into);
            }
        }
        Value::String(name) if key == "secretName" => into.push(("Secret", name)),
        _ => {}
    }
}
