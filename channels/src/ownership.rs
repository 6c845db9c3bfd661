//! What `managedFields` says about who set which field.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use crate::format::hash;
use crate::state::{Stamp, encode};

/// The field manager of our applies. It is kops' own, so that either tool owns what the other
/// applied.
pub(crate) const MANAGER: &str = "kops";
/// The field manager of an exemption from a webhook, for as long as that lasts.
pub(crate) const EXEMPTION_MANAGER: &str = "channels-exemption";
/// The field manager of the update that clears the way for an apply.
pub(crate) const REWRITE_MANAGER: &str = "channels-rewrite";
/// The annotation in which client-side `kubectl apply` keeps a copy of the object.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

fn entries(metadata: &ObjectMeta) -> impl Iterator<Item = &ManagedFieldsEntry> {
    metadata.managed_fields.iter().flatten()
}

fn is_ours(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(MANAGER)
        && entry.operation.as_deref() == Some("Apply")
        && entry.subresource.is_none()
}

/// Whether this entry is `kubectl apply`'s, under any of the names that it has had, or that kops
/// gave it.
fn is_client_side(entry: &ManagedFieldsEntry) -> bool {
    let applied = |set: &FieldsV1| {
        set.0["f:metadata"]["f:annotations"]
            .get(format!("f:{LAST_APPLIED}"))
            .is_some()
    };
    entry.operation.as_deref() == Some("Update")
        && entry.subresource.is_none()
        && match entry.manager.as_deref() {
            Some("kubectl-client-side-apply") => true,
            Some("kubectl" | "before-first-apply" | MANAGER) => {
                entry.fields_v1.as_ref().is_some_and(applied)
            }
            _ => false,
        }
}

/// Whether this program or kops has applied the object.
pub(crate) fn applied_by_us(metadata: &ObjectMeta) -> bool {
    entries(metadata).any(is_ours)
}

/// Whether client-side `kubectl apply` owns some of its fields.
pub(crate) fn applied_client_side(metadata: &ObjectMeta) -> bool {
    entries(metadata).any(is_client_side)
}

/// The object's UID and a hash of the fields that we own.
pub(crate) fn stamp(metadata: &ObjectMeta) -> Stamp {
    let ours = encode(&entries(metadata).find(|entry| is_ours(entry)));
    Stamp {
        uid: metadata.uid.clone().unwrap_or_default(),
        fields: hash::sha256(ours.as_bytes())[..12].into(),
        version: match metadata.generation {
            Some(generation) => generation.to_string(),
            None => metadata.resource_version.clone().unwrap_or_default(),
        },
    }
}

pub(crate) fn has_manager(metadata: &ObjectMeta, manager: &str) -> bool {
    entries(metadata).any(|entry| entry.manager.as_deref() == Some(manager))
}

/// A merge patch that makes the object's `managedFields` what `edit` makes of them.
pub(crate) fn edited(
    metadata: &ObjectMeta,
    edit: impl FnOnce(&mut Vec<ManagedFieldsEntry>),
) -> Value {
    let mut all = entries(metadata).cloned().collect();
    edit(&mut all);
    json!({"metadata": {"resourceVersion": metadata.resource_version, "managedFields": all}})
}

/// A merge patch that takes a manager out of `managedFields`.
pub(crate) fn without_manager(metadata: &ObjectMeta, manager: &str) -> Value {
    edited(metadata, |all| {
        all.retain(|entry| entry.manager.as_deref() != Some(manager))
    })
}

/// The manager that wrote last, other than us and those who report status.
pub(crate) fn last_editor(metadata: &ObjectMeta) -> Option<&str> {
    let editors = entries(metadata)
        .filter(|entry| !is_ours(entry) && entry.subresource.as_deref() != Some("status"));
    editors
        .max_by_key(|entry| entry.time.as_ref().map(|time| time.0))?
        .manager
        .as_deref()
}

/// The fields that are ours, and those that are anyone else's. With `adopting`, those of
/// client-side kubectl count as ours.
pub(crate) fn field_sets(metadata: &ObjectMeta, adopting: bool) -> (Value, Value) {
    let mut ours = Value::Null;
    let mut others = Value::Null;
    for entry in entries(metadata) {
        let into = if is_ours(entry) || (adopting && is_client_side(entry)) {
            &mut ours
        } else {
            &mut others
        };
        unite(
            into,
            entry.fields_v1.as_ref().map_or(&Value::Null, |set| &set.0),
        );
    }
    (ours, others)
}

/// A merge patch that hands client-side kubectl's fields to us, so that the next apply can drop
/// them.
pub(crate) fn adoption(metadata: &ObjectMeta) -> Option<Value> {
    let client_side = entries(metadata).find(|entry| is_client_side(entry))?;
    let adopted = ManagedFieldsEntry {
        manager: Some(MANAGER.into()),
        operation: Some("Apply".into()),
        fields_v1: Some(FieldsV1(field_sets(metadata, true).0)),
        ..entries(metadata)
            .find(|entry| is_ours(entry))
            .unwrap_or(client_side)
            .clone()
    };
    let kept = entries(metadata).filter(|entry| !is_ours(entry) && !is_client_side(entry));
    let all: Vec<_> = [&adopted].into_iter().chain(kept).collect();
    Some(json!({"metadata": {"resourceVersion": metadata.resource_version, "managedFields": all}}))
}

/// Adds the field set `from` to `into`. In a set, `{}` is a member with no children, and "." marks
/// a member that has some.
fn unite(into: &mut Value, from: &Value) {
    match (into, from.as_object()) {
        (_, None) => {}
        (Value::Object(into), Some(from)) => {
            if into.is_empty() != from.is_empty() {
                into.insert(".".into(), json!({}));
            }
            for (key, child) in from {
                unite(into.entry(key).or_insert(Value::Null), child);
            }
        }
        (into, Some(_)) => *into = from.clone(),
    }
}
