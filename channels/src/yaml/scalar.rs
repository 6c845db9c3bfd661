//! The YAML 1.1 scalar rules that Kubernetes uses: `yes` is a boolean and `0644` is octal.

use base64::prelude::*;
use serde_json::Value;

/// The value of a scalar. `tag` is the suffix of a `!!` tag, or empty for any other tag.
pub(super) fn resolve(text: &str, plain: bool, tag: Option<&str>) -> Result<Value, &'static str> {
    let fits: fn(&Value) -> bool = match tag {
        None if plain => return resolve_plain(text),
        Some("binary") => return binary(text),
        Some("bool") => Value::is_boolean,
        Some("int") => |value| value.is_i64() || value.is_u64(),
        Some("float") => Value::is_number,
        Some("null") => Value::is_null,
        _ => return Ok(text.into()),
    };
    let value = resolve_plain(text)?;
    if !fits(&value) {
        return Err("the value does not fit its tag");
    }
    Ok(value)
}

fn binary(text: &str) -> Result<Value, &'static str> {
    let bytes = BASE64_STANDARD
        .decode(text.replace(['\r', '\n'], ""))
        .map_err(|_| "!!binary needs base64")?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn resolve_plain(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF"
        | "-.inf" | "-.Inf" | "-.INF" => {
            return Err("Kubernetes has no infinite or undefined numbers; quote the value");
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '+' | '-' | '.')) {
        return None;
    }
    if text.starts_with("._") {
        return None;
    }
    let text = text.replace('_', "");
    if let Some(integer) = integer(&text) {
        return Some(integer);
    }
    let value: f64 = text.parse().ok()?;
    value.is_finite().then(|| float(value))
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', _, ..] => (8, &unsigned[1..]),
        _ => (10, unsigned),
    };
    if digits.starts_with(['+', '-']) {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') {
        0_i64.checked_sub_unsigned(magnitude).map(Value::from)
    } else {
        Some(magnitude.into())
    }
}

/// `replicas: 2.0` reaches the API server as `2`.
fn float(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() < i64::MAX as f64 {
        (value as i64).into()
    } else {
        value.into()
    }
}

/// Turns `2.0` into `2` throughout a value that was read as JSON.
pub(super) fn round_whole_floats(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                round_whole_floats(item);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                round_whole_floats(field);
            }
        }
        Value::Number(number) if number.is_f64() => {
            *value = number.as_f64().map_or(Value::Null, float)
        }
        _ => {}
    }
}
