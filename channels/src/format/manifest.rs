//! Turns a manifest's bytes into objects that are ready to send.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::{hash, is_namespace_name, placeholders, secret};
use crate::object::{Kind, Object, ObjectId, Resource, items, text};
use crate::yaml::{self, Error};

/// Allows an object to be deleted and created again when an immutable field changes.
pub(crate) const RECREATE_ANNOTATION: &str = "channels.kubeboot.io/recreate";
/// The API server's limit for one request.
const MAX_OBJECT_BYTES: usize = 3 << 20;
const MAX_OBJECTS: usize = 5_000;
/// The longest kind, apiVersion or name that a CRD defines. It is limited because each item of a
/// List, and each version of a CRD, gets a copy.
const MAX_TYPE_NAME: usize = 320;
/// The server sets these. A manifest that was exported from a cluster still has them.
pub(crate) const SERVER_METADATA: [&str; 6] = [
    "creationTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// The objects of one manifest file.
#[derive(Debug)]
pub(crate) struct Manifest {
    /// The hash that kops would give the file.
    pub content_hash: String,
    /// A hash in the channel shows that this is the whole file.
    pub verified: bool,
    pub objects: Vec<Arc<Object>>,
    /// Its share of the memory that all manifests may take.
    pub _memory_permit: Option<OwnedSemaphorePermit>,
}

impl Manifest {
    /// Reads a downloaded file. `verified` says that it matched its `manifestHash`.
    pub fn parse(bytes: &[u8], verified: bool) -> Result<Self, Error> {
        Self::parse_decoded(&yaml::decode(bytes)?, bytes, verified)
    }

    /// Like `parse`, for a caller that has decoded `bytes` already. The hash is of the bytes.
    pub(super) fn parse_decoded(
        decoded: &str,
        bytes: &[u8],
        verified: bool,
    ) -> Result<Self, Error> {
        let mut objects = Vec::new();
        yaml::read(decoded, |document| {
            flatten(
                document.value,
                document.line,
                &document.entry_lines,
                &mut objects,
            )
        })?;
        Ok(Self {
            content_hash: hash::content_hash(bytes),
            verified,
            objects,
            _memory_permit: None,
        })
    }
}

/// Adds a document's object to `into`, or each of its items if it is a List.
fn flatten(
    mut value: Value,
    line: usize,
    item_lines: &[usize],
    into: &mut Vec<Arc<Object>>,
) -> Result<(), Error> {
    let kind = text(&value, "/kind");
    if kind.len() > MAX_TYPE_NAME || text(&value, "/apiVersion").len() > MAX_TYPE_NAME {
        return Err(Error::new(
            line,
            format!("kind or apiVersion is longer than {MAX_TYPE_NAME} bytes"),
        ));
    }
    let is_list = kind == "List" || (kind.ends_with("List") && value.get("items").is_some());
    if !is_list {
        if into.len() == MAX_OBJECTS {
            return Err(Error::new(
                line,
                format!("more than {MAX_OBJECTS} objects in one manifest"),
            ));
        }
        let object = object(value, line).map_err(|message| Error::new(line, message))?;
        into.push(Arc::new(object));
        return Ok(());
    }
    let item_kind = kind.strip_suffix("List").unwrap_or(kind).to_owned();
    let listed = match value.get_mut("items").map(Value::take) {
        Some(Value::Array(listed)) => listed,
        Some(Value::Null) => Vec::new(),
        _ => return Err(Error::new(line, "a List needs a list of items")),
    };
    for (index, mut item) in listed.into_iter().enumerate() {
        if let Some(fields) = item.as_object_mut()
            && !fields.contains_key("kind")
        {
            fields.insert("kind".into(), item_kind.as_str().into());
            fields
                .entry("apiVersion")
                .or_insert_with(|| text(&value, "/apiVersion").into());
        }
        let item_line = item_lines.get(index).copied().unwrap_or(line);
        flatten(item, item_line, &[], into)?;
    }
    Ok(())
}

/// Checks one object and removes what must not be sent. `line` is 0 if it comes from no file.
pub(crate) fn object(mut value: Value, line: usize) -> Result<Object, String> {
    let (id, version) = identify(&value)?;
    let fail = |message: String| format!("{id}: {message}");
    if let Some(metadata) = value.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| key != "namespace" && !SERVER_METADATA.contains(&key.as_str()));
        for field in ["labels", "annotations"] {
            strings_only(metadata.get(field), &format!("metadata.{field}")).map_err(fail)?;
        }
    }
    if let Some(fields) = value.as_object_mut() {
        if id.kind.is_secret() {
            secret::refuse_stray_keys(fields).map_err(fail)?;
            secret::fold_string_data(fields).map_err(fail)?;
        }
        // The aggregation controller owns these rules; `rules: []` would empty them on every apply.
        if id.kind.name == "ClusterRole"
            && fields.get("aggregationRule").is_some_and(Value::is_object)
        {
            fields.remove("rules");
        }
    }
    placeholders::remove(&id.kind, &mut value);
    let json = value.to_string().into_bytes().into_boxed_slice();
    if json.len() > MAX_OBJECT_BYTES {
        return Err(fail(format!(
            "larger than the API server's limit of {} MiB",
            MAX_OBJECT_BYTES >> 20
        )));
    }
    let recreate = value["metadata"]["annotations"][RECREATE_ANNOTATION] == "true";
    let defines = if id.kind.is_crd() {
        definitions(&value).map_err(fail)?
    } else {
        Vec::new()
    };
    let expires =
        id.kind.pair() == ("batch", "Job") && value["spec"]["ttlSecondsAfterFinished"].is_number();
    let account = match id.kind.pair() {
        ("", "Pod") => value["spec"]["serviceAccountName"].as_str(),
        ("", "Secret") => {
            value["metadata"]["annotations"]["kubernetes.io/service-account.name"].as_str()
        }
        _ => None,
    };
    Ok(Object {
        account: account.map(str::to_owned),
        id,
        version,
        line,
        json,
        defines,
        recreate,
        expires,
    })
}

/// The object's ID and the version part of its `apiVersion`.
fn identify(value: &Value) -> Result<(ObjectId, String), String> {
    if !value.is_object() {
        return Err("expected a Kubernetes object, with apiVersion, kind and metadata".into());
    }
    let kind = text(value, "/kind");
    let name = text(value, "/metadata/name");
    if kind.is_empty() || !kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err("the object has no valid kind".into());
    }
    if matches!(name, "" | "." | "..")
        || name.contains(['/', '%'])
        || name.contains(char::is_control)
    {
        return Err(format!(
            "{kind}: metadata.name must be a string, without / or %"
        ));
    }
    let api_version = text(value, "/apiVersion");
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    if !is_namespace_name(version) || !(group.is_empty() || group.split('.').all(is_namespace_name))
    {
        return Err(format!("{kind} {name}: apiVersion is missing or not valid"));
    }
    let namespace = match &value["metadata"]["namespace"] {
        Value::Null => "",
        Value::String(namespace) if namespace.is_empty() || is_namespace_name(namespace) => {
            namespace
        }
        _ => {
            return Err(format!(
                "{kind} {name}: metadata.namespace is not a valid name"
            ));
        }
    };
    Ok((
        ObjectId::new(Kind::new(group, kind), namespace, name),
        version.into(),
    ))
}

/// Fails unless `map` is missing or has only strings. `path` names it in the message.
pub(super) fn strings_only(map: Option<&Value>, path: &str) -> Result<(), String> {
    let fields = match map {
        None | Some(Value::Null) => return Ok(()),
        Some(Value::Object(fields)) => fields,
        Some(_) => return Err(format!("{path} must be a map")),
    };
    for (key, value) in fields {
        if !value.is_string() && !value.is_null() {
            return Err(format!("{path}.{key} must be a string; put it in quotes"));
        }
    }
    Ok(())
}

/// The kind that a CRD defines, once for each version that it serves.
fn definitions(crd: &Value) -> Result<Vec<(Kind, Resource)>, String> {
    let group = text(crd, "/spec/group");
    let kind = text(crd, "/spec/names/kind");
    let plural = text(crd, "/spec/names/plural");
    if [group, kind, plural]
        .iter()
        .any(|name| name.len() > MAX_TYPE_NAME)
    {
        return Err(format!(
            "its group, kind or plural is longer than {MAX_TYPE_NAME} bytes"
        ));
    }
    let mut defined = Vec::new();
    for version in items(crd, "/spec/versions") {
        if version["served"] == true {
            let resource = Resource {
                group: group.into(),
                version: text(version, "/name").into(),
                plural: plural.into(),
                namespaced: text(crd, "/spec/scope") == "Namespaced",
            };
            defined.push((Kind::new(group, kind), resource));
        }
    }
    Ok(defined)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        Manifest::parse(text.as_bytes(), true)
            .unwrap_err()
            .in_file("m.yaml")
    }

    #[test]
    fn errors_name_file_line_and_object_but_no_secret_value() {
        let secret = "---\n---\napiVersion: v1\nkind: Secret\nmetadata: {name: db, namespace: a}\n";
        assert_eq!(
            refusal(&format!("{secret}stringData: {{pin: 987654}}")),
            "m.yaml:3: Secret a/db: stringData.pin must be a string; put it in quotes"
        );
        assert_eq!(
            refusal(&format!("{secret}data: {{pin: hunter2}}")),
            "m.yaml:3: Secret a/db: data.pin is not base64; plain text belongs under stringData"
        );
        let list = "kind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: a}}\n\
            - {kind: Pod, metadata: {name: b}}";
        assert_eq!(
            refusal(list),
            "m.yaml:4: Pod b: apiVersion is missing or not valid"
        );
    }

    #[test]
    fn a_secret_value_in_the_wrong_place_is_refused_unquoted() {
        let misplaced = [
            "stringdata: {pin: hunter2}",
            "pin: hunter2",
            "  pin: hunter2",
            "stringData: {pin:hunter2}",
        ];
        for rest in misplaced {
            let message = refusal(&format!(
                "apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\n{rest}"
            ));
            assert!(
                message.starts_with("m.yaml:1: Secret db: ") && !message.contains("hunter"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_name_cannot_leave_its_place_in_the_url() {
        for metadata in [
            "{name: ..}",
            "{name: a/b}",
            "{name: a%2Fb}",
            "{name: a, namespace: ../x}",
            "[]",
        ] {
            assert!(
                refusal(&format!("apiVersion: v1\nkind: Pod\nmetadata: {metadata}"))
                    .contains("metadata.name")
            );
        }
    }

    #[test]
    fn oversized_input_is_refused() {
        let object = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
        assert!(
            refusal(&format!(
                "{object}data: {{a: {}}}",
                "x".repeat(MAX_OBJECT_BYTES)
            ))
            .contains("3 MiB")
        );
        assert!(
            refusal(&format!("{object}---\n").repeat(MAX_OBJECTS + 1)).contains("5000 objects")
        );
    }
}
