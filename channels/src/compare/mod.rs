//! Predicts a server-side apply from reads alone, since even a dry run needs the right to write.
//!
//! `managedFields` shows which lists have keys and which values are replaced whole. Where that
//! leaves a doubt, the prediction says "changed": a needless apply is harmless, a missed one is
//! not.

mod diff;
mod equivalent;
pub(crate) mod reset;

pub(crate) use diff::render;
use kube::core::ObjectMeta;
use serde_json::{Map, Value};

use crate::format::manifest::SERVER_METADATA;
use crate::ownership;

/// An object before and after an apply, without the fields that the server sets.
#[derive(Debug)]
pub(crate) struct Prediction {
    pub before: Value,
    pub after: Value,
    /// A field has the right value, but is not ours: a later edit to it would go unseen.
    unowned: bool,
    /// An item that someone put in the place of one of ours goes. An apply alone would leave both.
    pub displaces: bool,
}

/// How an apply is predicted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rules {
    /// Built-in kinds drop empty values and fill in defaults.
    pub built_in: bool,
    /// The fields of client-side kubectl count as ours.
    pub adopting: bool,
    /// This manifest was applied before, so an item of it that is missing was taken out.
    pub repairing: bool,
}

impl Prediction {
    /// Whether the apply would change a value or a field's owner.
    pub fn changes_anything(&self) -> bool {
        self.unowned || self.before != self.after
    }
}

/// What applying `wanted` would make of `live`.
pub(crate) fn predict(
    mut wanted: Value,
    mut live: Value,
    metadata: &ObjectMeta,
    rules: Rules,
) -> Prediction {
    let (ours, others) = ownership::field_sets(metadata, rules.adopting);
    let owners = Owners {
        ours: &ours,
        others: &others,
    };
    for object in [&mut wanted, &mut live]
        .into_iter()
        .filter_map(Value::as_object_mut)
    {
        object.retain(|key, _| {
            !matches!(key.as_str(), "apiVersion" | "kind")
                && (key != "status" || ours.get("f:status").is_some())
        });
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.retain(|key, _| {
                key != "name" && key != "namespace" && !SERVER_METADATA.contains(&key.as_str())
            });
        }
    }
    let mut merge = Merge {
        rules,
        displaces: false,
        unowned: false,
    };
    let after = match (wanted.as_object(), live.as_object()) {
        (Some(wanted), Some(live)) => merge.fields("", wanted, live, owners),
        _ => wanted,
    };
    Prediction {
        before: live,
        after,
        unowned: merge.unowned,
        displaces: merge.displaces,
    }
}

/// One place in our field set and in everyone else's. Null where a side owns nothing.
#[derive(Clone, Copy)]
struct Owners<'a> {
    ours: &'a Value,
    others: &'a Value,
}

impl<'a> Owners<'a> {
    fn child(self, key: &str) -> Self {
        Self {
            ours: &self.ours[key],
            others: &self.others[key],
        }
    }

    fn children(self) -> impl Iterator<Item = &'a String> {
        [self.ours, self.others]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(Map::keys)
            .filter(|key| *key != ".")
    }

    /// Whether the value is atomic: owned, and replaced, as a whole.
    fn is_one_piece(self) -> bool {
        !(self.ours.is_null() && self.others.is_null()) && self.children().next().is_none()
    }

    /// The keys of a list's items, each with its name in the field set.
    fn item_keys(self) -> Vec<(&'a str, Value)> {
        let parse = |name: &'a String| {
            let json = name.strip_prefix("k:").or(name.strip_prefix("v:"))?;
            Some((name.as_str(), serde_json::from_str(json).ok()?))
        };
        self.children().filter_map(parse).collect()
    }
}

/// The state of merging one manifest object into its live one.
struct Merge {
    rules: Rules,
    displaces: bool,
    unowned: bool,
}

impl Merge {
    /// The value after the apply, or nothing if it goes. `place` is its parent's key and its own.
    fn value(
        &mut self,
        place: (&str, &str),
        wanted: &Value,
        live: Option<&Value>,
        owners: Owners,
    ) -> Option<Value> {
        let key = place.1;
        let Some(live) = live.filter(|live| !live.is_null() || wanted.is_null()) else {
            let stored_as_nothing = wanted.is_null()
                || (self.rules.built_in
                    && equivalent::is_zero(wanted)
                    && (!owners.ours.is_null() || wanted.is_array()));
            return if stored_as_nothing {
                live.cloned()
            } else {
                Some(wanted.clone())
            };
        };
        match (wanted, live) {
            (Value::Null, _) => return self.left_out(place, live, owners),
            (Value::Object(wanted), Value::Object(live)) => {
                let only_defaults = self.rules.built_in
                    && wanted.is_empty()
                    && matches!(key, "strategy" | "updateStrategy");
                if !owners.is_one_piece() || only_defaults {
                    return Some(self.fields(key, wanted, live, owners));
                }
            }
            (Value::Array(wanted), Value::Array(live)) if !owners.item_keys().is_empty() => {
                return Some(self.keyed_items(wanted, live, owners));
            }
            _ => {}
        }
        self.unowned |= owners.ours.is_null();
        Some(if self.rules.built_in {
            equivalent::as_stored(place, wanted, live)
        } else {
            wanted.clone()
        })
    }

    fn fields(
        &mut self,
        parent: &str,
        wanted: &Map<String, Value>,
        live: &Map<String, Value>,
        owners: Owners,
    ) -> Value {
        let mut merged = Map::new();
        let only_live = live.keys().filter(|key| !wanted.contains_key(*key));
        for key in wanted.keys().chain(only_live) {
            let owners = owners.child(&format!("f:{key}"));
            let value = self.value(
                (parent, key),
                wanted.get(key).unwrap_or(&Value::Null),
                live.get(key),
                owners,
            );
            if let Some(value) = value {
                merged.insert(key.clone(), value);
            }
        }
        merged.into()
    }

    /// What becomes of a live value that the manifest does not set.
    fn left_out(
        &mut self,
        (parent, key): (&str, &str),
        live: &Value,
        owners: Owners,
    ) -> Option<Value> {
        let has_defaults = self.rules.built_in && !equivalent::is_free_form(parent);
        match live {
            _ if owners.ours.is_null() || live.is_null() => Some(live.clone()),
            _ if has_defaults && equivalent::is_default(key, live) => Some(live.clone()),
            // A webhook's selectors; elsewhere these are inside atomic values, and never get here.
            _ if matches!(key, "namespaceSelector" | "objectSelector")
                && has_defaults
                && equivalent::is_zero(live) =>
            {
                Some(live.clone())
            }
            _ if owners.others.is_null() => None,
            Value::Object(fields) if !owners.is_one_piece() => {
                Some(self.fields(key, &Map::new(), fields, owners))
            }
            Value::Array(items) if !owners.is_one_piece() => {
                Some(self.keyed_items(&[], items, owners))
            }
            _ => Some(live.clone()),
        }
    }

    /// Our items take the manifest's order; other people's keep their places among them.
    fn keyed_items(&mut self, wanted: &[Value], live: &[Value], owners: Owners) -> Value {
        let keys = owners.item_keys();
        let name_of = |item: &Value| {
            keys.iter()
                .find(|(_, key)| has_key(item, key))
                .map(|(name, _)| *name)
        };
        let live_names: Vec<_> = live.iter().map(name_of).collect();
        let wanted_names: Vec<_> = wanted.iter().map(name_of).collect();

        let mut ours = Vec::new();
        for (item, name) in wanted.iter().zip(&wanted_names) {
            let live_item = live_names
                .iter()
                .position(|other| name.is_some() && other == name)
                .map(|index| &live[index]);
            let item_owners = owners.child(name.unwrap_or_default());
            ours.extend(self.value(("", ""), item, live_item, item_owners));
        }
        let mut ours = ours.into_iter();
        let mut merged = Vec::new();
        for (index, (item, name)) in live.iter().zip(&live_names).enumerate() {
            let item_owners = owners.child(name.unwrap_or_default());
            let is_ours_missing = wanted_names
                .get(index)
                .is_some_and(|own| own.is_none() || !live_names.contains(own));
            let key = keys.iter().find(|(own, _)| Some(*own) == *name);
            let is_ours_edited = is_ours_missing
                && item_owners.ours.is_null()
                && key.is_some_and(|(_, key)| is_edit_of(&wanted[index], item, key));
            if name.is_some() && wanted_names.contains(name) {
                merged.extend(ours.next());
            } else if self.rules.repairing && is_ours_edited {
                self.displaces = true;
                merged.extend(ours.next());
            } else {
                merged.extend(self.left_out(("", ""), item, item_owners));
            }
        }
        merged.extend(ours);
        merged.into()
    }
}

/// Whether `item` is plainly `ours` under another key, such as a container with another name. Its
/// place alone shows nothing, since items move up when one is removed.
fn is_edit_of(ours: &Value, item: &Value, key: &Value) -> bool {
    let (Some(ours), Some(item), Some(key)) = (ours.as_object(), item.as_object(), key.as_object())
    else {
        return false;
    };
    let rest = Vec::from_iter(ours.iter().filter(|(name, _)| !key.contains_key(*name)));
    if rest.is_empty() {
        return item.keys().all(|name| key.contains_key(name));
    }
    let is_same = |(name, value): &(&String, &Value)| item.get(*name) == Some(value);
    // The server fills defaults into nested values.
    rest.iter().any(is_same)
        && rest
            .iter()
            .all(|field| is_same(field) || field.1.is_object() || field.1.is_array())
}

fn has_key(item: &Value, key: &Value) -> bool {
    let Some(fields) = key.as_object() else {
        return item == key;
    };
    fields.iter().all(|(name, value)| match item.get(name) {
        Some(own) => own == value,
        None => equivalent::is_default(name, value),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Compares two `spec`s, given the fields of `spec` that we and an editor own.
    fn spec(wanted: Value, live: Value, ours: Value, others: Value) -> Prediction {
        let entry = |manager, operation, set| {
            let fields = json!({"f:spec": set});
            json!({"manager": manager, "operation": operation, "fieldsV1": fields})
        };
        let entries = json!({"managedFields": [
            entry("kops", "Apply", ours),
            entry("kubectl-edit", "Update", others),
        ]});
        predict(
            json!({"spec": wanted}),
            json!({"spec": live}),
            &serde_json::from_value(entries).unwrap(),
            Rules {
                built_in: true,
                ..Rules::default()
            },
        )
    }

    #[test]
    fn defaults_and_other_peoples_fields_are_no_change() {
        let prediction = spec(
            json!({
                "hostNetwork": false,
                "env": [],
                "limits": {"cpu": 0.5, "memory": "1024Mi"},
                "ports": [{"port": 53}],
            }),
            json!({
                "limits": {"cpu": "500m", "memory": "1Gi"},
                "ports": [{"port": 1, "protocol": "TCP"}, {"port": 53, "protocol": "TCP"}],
                "paused": true,
            }),
            json!({
                "f:hostNetwork": {},
                "f:limits": {"f:cpu": {}, "f:memory": {}},
                "f:ports": {r#"k:{"port":53,"protocol":"TCP"}"#: {".": {}, "f:port": {}}},
            }),
            json!({
                "f:paused": {},
                "f:ports": {r#"k:{"port":1,"protocol":"TCP"}"#: {".": {}, "f:port": {}}},
            }),
        );
        assert!(!prediction.changes_anything(), "{prediction:?}");
    }

    #[test]
    fn a_field_dropped_from_the_manifest_goes_even_inside_an_atomic_value() {
        let prediction = spec(
            json!({"rules": [{"verbs": ["get"]}], "podSelector": {}}),
            json!({
                "rules": [{"verbs": ["get"], "resourceNames": ["a"]}],
                "podSelector": {"a": "b"},
                "gone": 1,
            }),
            json!({"f:rules": {}, "f:podSelector": {}, "f:gone": {}}),
            Value::Null,
        );
        assert_eq!(
            prediction.after["spec"],
            json!({"rules": [{"verbs": ["get"]}], "podSelector": {}})
        );
    }

    #[test]
    fn a_key_of_the_users_own_is_never_taken_for_a_default() {
        let ours = json!({"f:data": {"f:a": {}, "f:protocol": {}}});
        let wanted = json!({"data": {"a": "b"}});
        let prediction = spec(
            wanted.clone(),
            json!({"data": {"a": "b", "protocol": "TCP"}}),
            ours,
            Value::Null,
        );
        assert_eq!(prediction.after["spec"], wanted);
    }

    #[test]
    fn reordering_a_keyed_list_is_a_change() {
        let item = json!({".": {}, "f:name": {}});
        let ours = json!({"f:init": {r#"k:{"name":"a"}"#: item, r#"k:{"name":"b"}"#: item}});
        let wanted = json!({"init": [{"name": "b"}, {"name": "a"}]});
        let prediction = spec(
            wanted.clone(),
            json!({"init": [{"name": "a"}, {"name": "b"}]}),
            ours,
            Value::Null,
        );
        assert_eq!(prediction.after["spec"], wanted);
    }

    #[test]
    fn a_right_value_that_is_not_ours_is_claimed() {
        let prediction = spec(
            json!({"replicas": 2}),
            json!({"replicas": 2}),
            Value::Null,
            json!({"f:replicas": {}}),
        );
        assert!(prediction.unowned && prediction.before == prediction.after);
    }
}
