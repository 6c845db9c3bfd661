//! Finds the objects that the addons' `prune` specs select.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use kube::core::ObjectMeta;

use super::catalog::Addon;
use super::live::{Collection, Live};
use crate::api::{Discovery, PARALLEL_REQUESTS, Reader, Unserved};
use crate::format::entry::PruneKind;
use crate::object::{Kind, ObjectId, Resource};
use crate::state::AddonId;

/// For each addon, what its spec selects, or why that is not known.
pub(crate) type Matches = BTreeMap<AddonId, Result<BTreeMap<ObjectId, Live>, String>>;

/// One list request, which may serve several addons.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Query {
    collection: Collection,
    labels: String,
    fields: String,
}

/// kops gives each addon a dozen selectors that all have this label. One list by this label then
/// serves all addons, and the other labels are matched here.
const SHARED_LABEL: &str = "app.kubernetes.io/managed-by=kops";

/// Keys and values that an object must all have.
type Labels = Vec<(String, String)>;

/// Splits a selector into the server's part and ours.
fn split(selector: &str) -> (String, Labels) {
    let is_plain = |text: &str| {
        !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
    };
    let pair = |term: &str| {
        let (key, value) = term
            .split_once('=')
            .filter(|(key, value)| is_plain(key) && is_plain(value))?;
        Some((key.to_owned(), value.to_owned()))
    };
    match selector.split(',').map(pair).collect() {
        Some(pairs) if selector.split(',').any(|term| term == SHARED_LABEL) => {
            (SHARED_LABEL.into(), pairs)
        }
        _ => (selector.into(), Vec::new()),
    }
}

/// Lists what the `prune` specs of `addons` select.
pub(super) async fn find(reader: &Reader, discovery: &Discovery, addons: &[&Addon]) -> Matches {
    let mut matches = Matches::new();
    let mut queries = BTreeMap::<Query, Vec<(AddonId, Labels)>>::new();
    for addon in addons {
        let found = matches
            .entry(addon.id.clone())
            .or_insert(Ok(BTreeMap::new()));
        for spec in &addon.spec.prune.kinds {
            if !spec.is_selective() {
                continue;
            }
            let kind = Kind::new(&spec.group, &spec.kind);
            let resource = match discovery.find(&kind, None) {
                Ok(resource) => resource,
                Err(Unserved::GroupSilent) => {
                    *found = Err(format!("API group {} does not answer", kind.group));
                    continue;
                }
                Err(_) => continue,
            };
            for namespace in namespaces_to_list(spec, &resource) {
                let (labels, ours) = split(&spec.label_selector);
                let collection = Collection {
                    kind: kind.clone(),
                    resource: resource.clone(),
                    namespace,
                };
                let query = Query {
                    collection,
                    labels,
                    fields: spec.field_selector.clone(),
                };
                let served = queries.entry(query).or_default();
                served.push((addon.id.clone(), ours));
            }
        }
    }

    let lists: Vec<_> = queries
        .into_iter()
        .map(|(query, addons)| list(reader, query, addons))
        .collect();
    let answers = stream::iter(lists).buffered(PARALLEL_REQUESTS).concat();
    for (addon, answer) in answers.await {
        match (matches.get_mut(&addon), answer) {
            (Some(Ok(found)), Ok(more)) => found.extend(more),
            (Some(found), Err(error)) => *found = Err(error),
            _ => {}
        }
    }
    matches
}

/// An empty name stands for the whole cluster.
fn namespaces_to_list(spec: &PruneKind, resource: &Resource) -> BTreeSet<String> {
    if spec.namespaces.is_empty() || !resource.namespaced {
        [String::new()].into()
    } else {
        spec.namespaces.iter().cloned().collect()
    }
}

/// What one query selects for one addon, or why the list failed.
type Selected = (AddonId, Result<Vec<(ObjectId, Live)>, String>);

async fn list(reader: &Reader, query: Query, addons: Vec<(AddonId, Labels)>) -> Vec<Selected> {
    let Collection {
        kind,
        resource,
        namespace,
    } = query.collection;
    let keep = |object: ObjectMeta| {
        let id = ObjectId::new(
            kind.clone(),
            object.namespace.as_deref().unwrap_or_default(),
            object.name.as_ref()?,
        );
        Some((id, Live::of(&object), object.labels.unwrap_or_default()))
    };
    let selectors = [
        ("labelSelector", query.labels.as_str()),
        ("fieldSelector", query.fields.as_str()),
    ];
    let listed = reader
        .list_metadata(&resource.collection(&namespace), &selectors, keep)
        .await;
    let select = |wanted: &Labels| {
        let all = listed
            .as_ref()
            .map_err(|error| format!("cannot list {}: {error}", resource.plural))?;
        let mut selected = Vec::new();
        for (id, live, labels) in all {
            let has_label = |(key, value): &(String, String)| labels.get(key) == Some(value);
            if wanted.iter().all(has_label) {
                selected.push((id.clone(), live.clone()));
            }
        }
        Ok(selected)
    };
    addons
        .into_iter()
        .map(|(addon, wanted)| (addon, select(&wanted)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_selectors_are_matched_here() {
        let (server, ours) = split("addon.kops.k8s.io/name=dns,app.kubernetes.io/managed-by=kops");
        assert_eq!((server.as_str(), ours.len()), (SHARED_LABEL, 2));
        for other in [
            "a=b",
            "a!=b,app.kubernetes.io/managed-by=kops",
            "a in (b,c),app.kubernetes.io/managed-by=kops",
        ] {
            assert_eq!(split(other), (other.into(), Vec::new()));
        }
    }
}
