//! Shows a change to an object as a unified diff of YAML, with a Secret's values hidden.

use serde_json::Value;

use crate::object::Kind;
use crate::ownership::LAST_APPLIED;

/// The diff between two states of an object. `before` is null for a new one.
pub(crate) fn render(kind: &Kind, before: &Value, after: &Value) -> String {
    let mut old = before.clone();
    let mut new = after.clone();
    for object in [&mut old, &mut new] {
        // It repeats the whole object on one line.
        if let Some(copy) = object
            .pointer_mut("/metadata/annotations")
            .and_then(|all| all.get_mut(LAST_APPLIED))
        {
            *copy = "(hidden)".into();
        }
    }
    if kind.is_secret() {
        hide(&mut old, after, "(hidden, old)");
        hide(&mut new, before, "(hidden, new)");
    }
    let yaml = |value: &Value| {
        if value.is_null() {
            String::new()
        } else {
            serde_saphyr::to_string(value).unwrap_or_default()
        }
    };
    let old = yaml(&old);
    let new = yaml(&new);
    let diff = similar::TextDiff::configure()
        .timeout(std::time::Duration::from_secs(1))
        .diff_lines(&old, &new);
    diff.unified_diff().missing_newline_hint(false).to_string()
}

/// Replaces a Secret's values, and its annotations too: other tools keep copies of the object
/// there.
fn hide(secret: &mut Value, other: &Value, if_different: &str) {
    for pointer in ["/data", "/metadata/annotations"] {
        let Some(Value::Object(values)) = secret.pointer_mut(pointer) else {
            continue;
        };
        for (key, value) in values {
            let differs = other
                .pointer(pointer)
                .and_then(|map| map.get(key))
                .is_some_and(|other| other != value);
            *value = if differs && key != LAST_APPLIED {
                if_different
            } else {
                "(hidden)"
            }
            .into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_shows_which_key_changed_and_no_value() {
        let secret = |pin| {
            json!({
                "metadata": {"annotations": {LAST_APPLIED: pin}},
                "data": {"pin": pin, "user": "cm9vdA=="},
            })
        };
        let diff = render(
            &Kind::new("", "Secret"),
            &secret("MTIzNA=="),
            &secret("NTY3OA=="),
        );
        let changed: Vec<_> = diff
            .lines()
            .filter(|line| line.starts_with(['+', '-']))
            .map(|line| line.replace('"', ""))
            .collect();
        assert_eq!(changed, ["-  pin: (hidden, old)", "+  pin: (hidden, new)"]);
        assert!(!diff.contains("=="), "{diff}");
    }
}
