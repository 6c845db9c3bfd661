//! Turns a manifest's bytes into objects that are ready to send.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::{hash, is_namespace_name, secret};
use crate::object::{Kind, Object, ObjectId, Resource, items, text};
use crate::yaml::{self, Error};

pub(crate) const RECREATE_ANNOTATION: &str = "channels.kubeboot.io/recreate";
/// The API server's limit for one request.
const MAX_OBJECT_BYTES: usize = 3 << 20;
const MAX_OBJECTS: usize = 5_000;
/// Of a kind, an apiVersion, and the names that a CRD defines. Each item of a List, and each version of a CRD, copies them.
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

#[derive(Debug)]
pub(crate) struct Manifest {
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

fn flatten(
    mut value: Value,
    line: usize,
    item_lines: &[usize],
    into: &mut Vec<Arc<Object>>,
) -> Result<(), Error> {
    if ["/kind", "/apiVersion"]
        .iter()
        .any(|field| text(&value, field).len() > MAX_TYPE_NAME)
    {
        return Err(Error::new(
            line,
            format!("kind or apiVersion is longer than {MAX_TYPE_NAME} bytes"),
        ));
    }
    let item_kind = text(&value, "/kind")
        .strip_suffix("List")
        .map(str::to_owned);
    let Some(item_kind) = item_kind.filter(|kind| kind.is_empty() || value.get("items").is_some())
    else {
        if into.len() == MAX_OBJECTS {
            return Err(Error::new(
                line,
                format!("more than {MAX_OBJECTS} objects in one manifest"),
            ));
        }
        into.push(Arc::new(
            object(value, line).map_err(|message| Error::new(line, message))?,
        ));
        return Ok(());
    };
    let listed = match value.get_mut("items").map(Value::take) {
        Some(Value::Array(listed)) => listed,
        Some(Value::Null) => Vec::new(),
        _ => return Err(Error::new(line, "a List needs a list of items")),
    };
    for (index, mut item) in listed.into_iter().enumerate() {
        if let Some(fields) = item
            .as_object_mut()
            .filter(|fields| !fields.contains_key("kind"))
        {
            fields.insert("kind".into(), item_kind.as_str().into());
            fields
                .entry("apiVersion")
                .or_insert_with(|| text(&value, "/apiVersion").into());
        }
        flatten(
            item,
            item_lines.get(index).copied().unwrap_or(line),
            &[],
            into,
        )?;
    }
    Ok(())
}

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
    Ok(Object {
        id,
        version,
        line,
        json,
        defines,
        recreate,
        expires,
    })
}

fn identify(value: &Value) -> Result<(ObjectId, String), String> {
    if !value.is_object() {
        return Err("expected a Kubernetes object, with apiVersion, kind and metadata".into());
    }
    let (kind, name) = (text(value, "/kind"), text(value, "/metadata/name"));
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

pub(super) fn strings_only(map: Option<&Value>, path: &str) -> Result<(), String> {
    match map {
        None | Some(Value::Null) => Ok(()),
        Some(Value::Object(map)) => match map
            .iter()
            .find(|(_, value)| !value.is_string() && !value.is_null())
        {
            Some((key, _)) => Err(format!("{path}.{key} must be a string; put it in quotes")),
            None => Ok(()),
        },
        Some(_) => Err(format!("{path} must be a map")),
    }
}

fn definitions(crd: &Value) -> Result<Vec<(Kind, Resource)>, String> {
    let names = ["/spec/group", "/spec/names/kind", "/spec/names/plural"];
    if names
        .iter()
        .any(|field| text(crd, field).len() > MAX_TYPE_NAME)
    {
        return Err(format!(
            "its group, kind or plural is longer than {MAX_TYPE_NAME} bytes"
        ));
    }
    let group = text(crd, "/spec/group");
    let served = items(crd, "/spec/versions")
        .iter()
        .filter(|version| version["served"] == true);
    let define = |version| Resource {
        group: group.into(),
        version: text(version, "/name").into(),
        plural: text(crd, "/spec/names/plural").into(),
        namespaced: text(crd, "/spec/scope") == "Namespaced",
    };
    Ok(served
        .map(|version| {
            (
                Kind::new(group, text(crd, "/spec/names/kind")),
                define(version),
            )
        })
        .collect())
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
        let list = "kind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: a}}\n- {kind: Pod, metadata: {name: b}}";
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
