//! What to make of an object that an apply would leave invalid.
//!
//! An apply keeps every field that is not ours: a default that the server filled in, or what someone
//! put in the place of one of our fields. Such a field may forbid the manifest's own.

use serde_json::Value;

/// A field such as `spec` is never reset whole: controllers keep their own fields there.
const SHORTEST_PATH: usize = 2;

/// `merged`, with more and more around the refused `fields` made as `wanted` has it.
pub(crate) fn attempts(merged: &Value, wanted: &Value, fields: &[&str]) -> Vec<Value> {
    let mut paths: Vec<Vec<&str>> = fields.iter().map(|field| steps(field)).collect();
    paths.retain(|path| path.len() >= SHORTEST_PATH && path[0] != "metadata");
    let longest = paths.iter().map(Vec::len).max().unwrap_or(0);
    let mut attempts = vec![merged.clone()];
    for dropped in 0..(longest + 1).saturating_sub(SHORTEST_PATH) {
        let mut attempt = merged.clone();
        for path in &paths {
            let length = path.len().saturating_sub(dropped).max(SHORTEST_PATH);
            reset(&mut attempt, wanted, &path[..length]);
        }
        attempts.push(attempt);
    }
    attempts.dedup();
    attempts
}

/// `spec.ports[1].name` has the steps `spec`, `ports`, `1` and `name`.
fn steps(field: &str) -> Vec<&str> {
    field
        .split(['.', '[', ']'])
        .filter(|step| !step.is_empty())
        .collect()
}

fn reset(merged: &mut Value, wanted: &Value, path: &[&str]) {
    let [step, rest @ ..] = path else {
        *merged = wanted.clone();
        return;
    };
    match merged {
        Value::Object(fields) if rest.is_empty() && wanted[step].is_null() => {
            fields.remove(*step);
        }
        Value::Object(fields) => {
            if let Some(child) = fields.get_mut(*step) {
                reset(child, &wanted[step], rest);
            }
        }
        Value::Array(items) => {
            if let Ok(index) = step.parse::<usize>()
                && let Some(item) = items.get_mut(index)
                && let Some(own) = counterpart(item, index, wanted)
            {
                reset(item, own, rest);
            }
        }
        _ => {}
    }
}

/// The manifest's version of an item of a list. Other people's items shift the indices.
fn counterpart<'a>(item: &Value, index: usize, wanted: &'a Value) -> Option<&'a Value> {
    match item.get("name") {
        Some(name) => wanted.as_array()?.iter().find(|own| own["name"] == *name),
        None => wanted.get(index),
    }
}
