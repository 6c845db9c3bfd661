//! Finds the objects that the addons' `prune` specs select.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use kube::core::ObjectMeta;

use super::catalog::Addon;
use super::live::{Collection, Live};
use crate::api::{Discovery, PARALLEL_REQUESTS, Reader, Unserved};
use crate::object::{Kind, ObjectId};
use crate::state::AddonId;

/// For each addon, what its spec selects, or why that is not known.
pub(crate) type Matches = BTreeMap<AddonId, Result<BTreeMap<ObjectId, Live>, String>>;

/// kops gives each addon a dozen selectors that share one label. One list by the shared labels
/// then serves all addons, and the rest is matched here.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Query {
    collection: Collection,
    labels: String,
    fields: String,
}

const SHARED_LABEL: &str = "app.kubernetes.io/managed-by=kops";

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

pub(super) async fn find(reader: &Reader, discovery: &Discovery, addons: &[&Addon]) -> Matches {
    let mut matches = Matches::new();
    let mut queries = BTreeMap::<Query, Vec<(AddonId, Labels)>>::new();
    for addon in addons {
        let found = matches
            .entry(addon.id.clone())
            .or_insert(Ok(BTreeMap::new()));
        for spec in addon
            .spec
            .prune
            .kinds
            .iter()
            .filter(|spec| spec.is_selective())
        {
            let kind = Kind::new(&spec.group, &spec.kind);
            let resource = match discovery.find(&kind, None) {
                Ok(resource) => resource,
                Err(Unserved::GroupSilent) => {
                    *found = Err(format!("API group {} does not answer", kind.group));
                    continue;
                }
                Err(_) => continue,
            };
            let listed: BTreeSet<_> = spec.namespaces.iter().cloned().collect();
            let namespaces = if listed.is_empty() || !resource.namespaced {
                [String::new()].into()
            } else {
                listed
            };
            for namespace in namespaces {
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
                queries
                    .entry(query)
                    .or_default()
                    .push((addon.id.clone(), ours));
            }
        }
    }

    let lists: Vec<_> = queries
        .into_iter()
        .map(|(query, addons)| list(reader, query, addons))
        .collect();
    for (addon, answer) in stream::iter(lists)
        .buffered(PARALLEL_REQUESTS)
        .concat()
        .await
    {
        match (matches.get_mut(&addon), answer) {
            (Some(Ok(found)), Ok(more)) => found.extend(more),
            (Some(found), Err(error)) => *found = Err(error),
            _ => {}
        }
    }
    matches
}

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
    let answer = |(addon, wanted): (AddonId, Labels)| match &listed {
        Ok(all) => {
            let selected = all.iter().filter(|(.., labels)| {
                wanted
                    .iter()
                    .all(|(key, value)| labels.get(key) == Some(value))
            });
            (
                addon,
                Ok(selected
                    .map(|(id, live, _)| (id.clone(), live.clone()))
                    .collect()),
            )
        }
        Err(error) => (
            addon,
            Err(format!("cannot list {}: {error}", resource.plural)),
        ),
    };
    addons.into_iter().map(answer).collect()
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
