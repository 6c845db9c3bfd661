//! Reading and filling in one of kubeadm's documents, by paths such as `etcd.external.caFile`.

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// The value at `path`. `None` if it is missing or null.
pub fn get<'a>(document: &'a Value, path: &str) -> Option<&'a Value> {
    let found = document.pointer(&format!("/{}", path.replace('.', "/")));
    found.filter(|value| !value.is_null())
}

pub fn text<'a>(document: &'a Value, path: &str) -> Option<&'a str> {
    get(document, path)?.as_str()
}

/// The place at `path`, made as needed. Fails where something other than a mapping is in the way.
pub fn place<'a>(document: &'a mut Value, path: &str) -> Result<&'a mut Value> {
    let mut current = document;
    for key in path.split('.') {
        if current.is_null() {
            *current = json!({});
        }
        let mapping = current.as_object_mut();
        let mapping = mapping.with_context(|| format!("what holds {path} must be a mapping"))?;
        current = mapping.entry(key).or_insert(Value::Null);
    }
    Ok(current)
}

/// Sets `path`, unless the operator has.
pub fn default(document: &mut Value, path: &str, value: impl Into<Value>) -> Result<()> {
    let found = place(document, path)?;
    if found.is_null() {
        *found = value.into();
    }
    Ok(())
}

/// Adds `item` to the list at `path`, unless that has it, or an item of the same `name`.
pub fn add(document: &mut Value, path: &str, item: Value) -> Result<()> {
    default(document, path, json!([]))?;
    let list = place(document, path)?.as_array_mut();
    let list = list.with_context(|| format!("{path} must be a list"))?;
    let is_same = |other: &Value| match item.get("name") {
        Some(name) => other.get("name") == Some(name),
        None => *other == item,
    };
    if !list.iter().any(is_same) {
        list.push(item);
    }
    Ok(())
}
