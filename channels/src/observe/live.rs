//! Looks up live objects with as few requests as it can, and metadata only unless asked for more.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::api::{ApiError, PARALLEL_REQUESTS, Reader};
use crate::object::{Kind, ObjectId, Resource};
use crate::ownership;
use crate::state::Stamp;

/// On a live object, `true` allows pruning even if it holds data. Any other value forbids it.
pub(crate) const PRUNE_ANNOTATION: &str = "channels.kubeboot.io/prune";
/// Up to this many objects of a collection are fetched by name; for more, it is listed.
pub(super) const FETCH_BY_NAME: usize = 3;

/// The result of looking for an object in the cluster.
#[derive(Clone, Debug)]
pub(crate) enum Lookup {
    Present(Live),
    Absent,
    /// It could not be read, for this reason.
    Unknown(String),
}

/// What planning needs to know of an object that exists.
#[derive(Clone, Debug, Default)]
pub(crate) struct Live {
    pub stamp: Stamp,
    pub applied_by_us: bool,
    pub terminating: bool,
    /// Made by a controller for another object.
    pub controlled: bool,
    /// What the object's annotation says about being pruned.
    pub prunable: Option<bool>,
    /// The first finalizer that some controller other than Kubernetes' own must remove.
    pub finalizer: Option<Box<str>>,
    /// A webhook configuration that still exempts one of us.
    pub has_exemption: bool,
    /// Fetched only when the metadata leaves a doubt.
    pub whole: Option<Arc<FullObject>>,
}

/// A live object with all its fields.
#[derive(Debug)]
pub(crate) struct FullObject {
    pub metadata: ObjectMeta,
    /// Without `managedFields`, which are in `metadata`.
    pub value: Value,
}

impl Live {
    pub fn of(metadata: &ObjectMeta) -> Self {
        Self {
            stamp: ownership::stamp(metadata),
            applied_by_us: ownership::applied_by_us(metadata),
            terminating: metadata.deletion_timestamp.is_some(),
            controlled: metadata
                .owner_references
                .iter()
                .flatten()
                .any(|owner| owner.controller == Some(true)),
            prunable: metadata
                .annotations
                .as_ref()
                .and_then(|all| all.get(PRUNE_ANNOTATION))
                .map(|value| value == "true"),
            finalizer: metadata
                .finalizers
                .iter()
                .flatten()
                .find(|name| !is_kubernetes_own(name))
                .map(|name| name.as_str().into()),
            has_exemption: ownership::has_manager(metadata, ownership::EXEMPTION_MANAGER),
            whole: None,
        }
    }

    /// From the whole object, which it keeps for comparison.
    pub fn of_whole(mut value: Value) -> Self {
        let metadata = ObjectMeta::deserialize(&value["metadata"]).unwrap_or_default();
        if let Some(fields) = value.get_mut("metadata").and_then(Value::as_object_mut) {
            fields.remove("managedFields");
        }
        let live = Self::of(&metadata);
        Self {
            whole: Some(Arc::new(FullObject { metadata, value })),
            ..live
        }
    }
}

/// These wait for pods or for dependents, and so must not hold up the pruning of those.
fn is_kubernetes_own(finalizer: &str) -> bool {
    matches!(finalizer, "foregroundDeletion" | "orphan")
        || finalizer.starts_with("kubernetes.io/")
        || finalizer.ends_with(".apiextensions.k8s.io")
}

impl From<Result<Option<Live>, ApiError>> for Lookup {
    fn from(answer: Result<Option<Live>, ApiError>) -> Self {
        match answer {
            Ok(live) => live.map_or(Self::Absent, Self::Present),
            Err(error) => Self::Unknown(error.to_string()),
        }
    }
}

/// Objects, each with the resource that serves it.
pub(crate) type ObjectsToRead = Vec<(ObjectId, Arc<Resource>)>;

/// The objects of one kind in one namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Collection {
    pub kind: Kind,
    pub resource: Arc<Resource>,
    pub namespace: String,
}

/// The objects' names, grouped by kind and namespace.
pub(crate) fn by_collection(objects: ObjectsToRead) -> BTreeMap<Collection, BTreeSet<String>> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for (id, resource) in objects {
        let collection = Collection {
            kind: id.kind,
            resource,
            namespace: id.namespace,
        };
        groups.entry(collection).or_default().insert(id.name);
    }
    groups
}

/// Looks up the objects' metadata.
pub(crate) async fn metadata(reader: &Reader, objects: ObjectsToRead) -> HashMap<ObjectId, Lookup> {
    let groups = by_collection(objects)
        .into_iter()
        .map(|(collection, names)| look_in(reader, collection, names));
    let groups: Vec<_> = groups.collect();
    stream::iter(groups)
        .buffer_unordered(PARALLEL_REQUESTS)
        .concat()
        .await
        .into_iter()
        .collect()
}

async fn look_in(
    reader: &Reader,
    collection: Collection,
    names: BTreeSet<String>,
) -> Vec<(ObjectId, Lookup)> {
    let Collection {
        kind,
        resource,
        namespace,
    } = collection;
    let id = |name: &str| ObjectId::new(kind.clone(), &namespace, name);
    if names.len() > FETCH_BY_NAME {
        let keep = |object: ObjectMeta| {
            Some((names.get(object.name.as_ref()?)?.clone(), Live::of(&object)))
        };
        let listed = reader
            .list_metadata(&resource.collection(&namespace), &[], keep)
            .await;
        // Credentials that may not list may still get.
        if !matches!(&listed, Err(error) if matches!(error.code(), 403 | 405)) {
            let listed = listed.map(HashMap::<_, _>::from_iter);
            let lookup = |name| match &listed {
                Ok(all) => all
                    .get(name)
                    .cloned()
                    .map_or(Lookup::Absent, Lookup::Present),
                Err(error) => Lookup::Unknown(error.to_string()),
            };
            return names.iter().map(|name| (id(name), lookup(name))).collect();
        }
    }
    let mut lookups = Vec::new();
    for name in &names {
        let answer = reader.metadata(&resource.path(&id(name))).await;
        lookups.push((
            id(name),
            answer.map(|found| found.as_ref().map(Live::of)).into(),
        ));
    }
    lookups
}

/// Fetches each object in full.
pub(crate) async fn whole(reader: &Reader, objects: ObjectsToRead) -> Vec<(ObjectId, Lookup)> {
    let fetch = |(id, resource): (ObjectId, Arc<Resource>)| async move {
        let answer = reader.get(&resource.path(&id)).await;
        (id, answer.map(|found| found.map(Live::of_whole)).into())
    };
    let fetches: Vec<_> = objects.into_iter().map(fetch).collect();
    stream::iter(fetches)
        .buffer_unordered(PARALLEL_REQUESTS)
        .collect()
        .await
}
