//! Drops the placeholders that manifests leave for a certificate's injector. Applying one would
//! wipe the certificate.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::object::Kind;

const KEY: &str = "caBundle";

pub(super) fn remove(kind: &Kind, object: &mut Value) {
    let is_for_api_server = kind.is_admission() || kind.is_crd() || kind.name == "APIService";
    if is_for_api_server {
        remove_where(object, &|bytes| {
            !bytes.windows(10).any(|part| part == b"-----BEGIN")
        });
    } else if !kind.is_built_in() {
        // In a custom resource the field may mean anything, such as a Secret's name.
        remove_where(object, &|bytes| bytes.trim_ascii().is_empty());
    }
}

/// `is_placeholder` gets the decoded value.
fn remove_where(value: &mut Value, is_placeholder: &dyn Fn(&[u8]) -> bool) {
    match value {
        Value::Object(fields) => {
            let is_found = match fields.get(KEY) {
                Some(Value::Null) => true,
                Some(Value::String(text)) => BASE64_STANDARD
                    .decode(text.trim())
                    .is_ok_and(|bytes| is_placeholder(&bytes)),
                _ => false,
            };
            if is_found {
                fields.remove(KEY);
            }
            for (key, child) in fields {
                // These hold the user's own keys, and a CRD's schemas.
                if !matches!(key.as_str(), "metadata" | "versions") {
                    remove_where(child, is_placeholder);
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                remove_where(item, is_placeholder);
            }
        }
        _ => {}
    }
}
