//! Values of built-in kinds that differ in a manifest and in the cluster, yet mean the same.

use serde_json::{Map, Value};

/// Whether this is an empty value, which the server leaves out when it stores a built-in kind.
pub(super) fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

/// Common defaults. One that is missing here costs a line of noise in a diff, and no more.
pub(super) fn is_default(key: &str, value: &Value) -> bool {
    match key {
        "apiGroup" => value == "rbac.authorization.k8s.io" || value == "",
        "apiVersion" => value == "v1",
        "creationTimestamp" => value.is_null(),
        "defaultMode" => value == 0o644,
        "divisor" => value == "0",
        "dnsPolicy" => value == "ClusterFirst",
        "expirationSeconds" => value == 3600,
        "progressDeadlineSeconds" => value == 600,
        "protocol" => value == "TCP",
        "revisionHistoryLimit" => value == 10,
        "schedulerName" => value == "default-scheduler",
        "scope" => value == "*",
        "terminationGracePeriodSeconds" => value == 30,
        "terminationMessagePath" => value == "/dev/termination-log",
        "terminationMessagePolicy" => value == "File",
        "volumeMode" => value == "Filesystem",
        _ => false,
    }
}

/// `wanted`, as the server would store it in place of `live`. `place` is its parent's key and its
/// own.
pub(super) fn as_stored(place: (&str, &str), wanted: &Value, live: &Value) -> Value {
    match (wanted, live) {
        (Value::Object(wanted), Value::Object(live)) if !is_free_form(place.1) => {
            let mut stored = Map::new();
            for (key, value) in wanted {
                if let Some(old) = live.get(key) {
                    stored.insert(key.clone(), as_stored((place.1, key), value, old));
                } else if !is_dropped(key, value) {
                    stored.insert(key.clone(), value.clone());
                }
            }
            let defaults = live
                .iter()
                .filter(|(key, value)| !wanted.contains_key(*key) && is_default(key, value));
            stored.extend(defaults.map(|(key, value)| (key.clone(), value.clone())));
            stored.into()
        }
        (Value::Array(wanted), Value::Array(live)) => {
            let item =
                |(index, item)| as_stored(place, item, live.get(index).unwrap_or(&Value::Null));
            wanted.iter().enumerate().map(item).collect()
        }
        _ if holds_quantity(place)
            && millis(wanted).is_some_and(|wanted| Some(wanted) == millis(live)) =>
        {
            live.clone()
        }
        _ => wanted.clone(),
    }
}

/// Whether the server stores nothing for this field.
fn is_dropped(key: &str, value: &Value) -> bool {
    value.is_null()
        || value.as_array().is_some_and(Vec::is_empty)
        || (key == "apiGroup" && value == "")
}

/// Maps whose keys are the user's own, and so have no defaults.
pub(super) fn is_free_form(key: &str) -> bool {
    matches!(
        key,
        "annotations"
            | "data"
            | "labels"
            | "matchLabels"
            | "nodeSelector"
            | "parameters"
            | "selector"
            | "versions"
    )
}

fn holds_quantity((parent, key): (&str, &str)) -> bool {
    key == "sizeLimit"
        || matches!(
            parent,
            "limits" | "requests" | "hard" | "default" | "defaultRequest" | "max" | "min"
        )
}

/// A resource quantity, in thousandths.
fn millis(value: &Value) -> Option<u128> {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match suffix.as_bytes() {
        [] => 1000,
        [b'm'] => 1,
        [prefix] => 1000_u128.pow(2 + b"kMGTP".iter().position(|known| known == prefix)? as u32),
        [prefix, b'i'] => {
            1000 * 1024_u128.pow(1 + b"KMGTP".iter().position(|known| known == prefix)? as u32)
        }
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scaled = digits.checked_mul(unit)?;
    let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some(scaled.div_ceil(scale))
}
