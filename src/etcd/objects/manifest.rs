//! Turning a stored object into one that can be created again.

use serde_json::Value;

use super::kinds::Kind;

/// What the API server sets. An owner that is made again has another UID, so a reference to the
/// old one would have the object collected as garbage.
const SERVER_FIELDS: [&str; 10] = [
    "/status",
    "/metadata/creationTimestamp",
    "/metadata/deletionGracePeriodSeconds",
    "/metadata/deletionTimestamp",
    "/metadata/generation",
    "/metadata/managedFields",
    "/metadata/ownerReferences",
    "/metadata/resourceVersion",
    "/metadata/selfLink",
    "/metadata/uid",
];
const JOB_FIELDS: [&str; 5] = [
    "/spec/selector",
    "/metadata/labels/controller-uid",
    "/metadata/labels/batch.kubernetes.io~1controller-uid",
    "/spec/template/metadata/labels/controller-uid",
    "/spec/template/metadata/labels/batch.kubernetes.io~1controller-uid",
];

pub fn for_apply(kind: &Kind, mut object: Value) -> Value {
    for pointer in SERVER_FIELDS.iter().chain(outdated_fields(kind, &object)) {
        remove(&mut object, pointer);
    }
    // The items of a list come without these two.
    if let Some(fields) = object.as_object_mut() {
        fields.insert("apiVersion".to_owned(), kind.api_version.as_str().into());
        fields.insert("kind".to_owned(), kind.name.as_str().into());
    }
    object
}

/// The fields that name a UID which is gone, or an address that may have been given to another.
fn outdated_fields(kind: &Kind, object: &Value) -> &'static [&'static str] {
    match (kind.group.as_str(), kind.name.as_str()) {
        ("", "Service") if object["spec"]["clusterIP"] != "None" => {
            &["/spec/clusterIP", "/spec/clusterIPs"]
        }
        ("", "PersistentVolume") => &["/spec/claimRef/uid", "/spec/claimRef/resourceVersion"],
        ("", "PersistentVolumeClaim") => &[
            "/metadata/annotations/pv.kubernetes.io~1bind-completed",
            "/metadata/annotations/pv.kubernetes.io~1bound-by-controller",
        ],
        ("", "Secret") if object["type"] == "kubernetes.io/service-account-token" => &[
            "/metadata/annotations/kubernetes.io~1service-account.uid",
            "/data/token",
        ],
        ("batch", "Job") if object["spec"]["manualSelector"] != true => &JOB_FIELDS,
        _ => &[],
    }
}

fn remove(object: &mut Value, pointer: &str) {
    if let Some((parent, field)) = pointer.rsplit_once('/')
        && let Some(Value::Object(fields)) = object.pointer_mut(parent)
    {
        fields.remove(&field.replace("~1", "/"));
    }
}
