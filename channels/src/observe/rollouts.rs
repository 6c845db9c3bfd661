//! Reads the status of objects, and asks the pods of a workload that is not healthy for the reason.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use serde_json::Value;

use super::live::{self, Collection, FETCH_BY_NAME, ObjectsToRead};
use crate::api::{ApiError, PARALLEL_REQUESTS, Reader};
use crate::health::{self, Health};
use crate::object::{ObjectId, Resource, text};
use crate::pod;

/// How one object's rollout stands.
#[derive(Debug)]
pub(crate) struct Rollout {
    pub health: Health,
    /// The label selector of its pods, if they were asked.
    pub pods: Option<String>,
}

impl Rollout {
    fn of(id: &ObjectId, object: &Value) -> Self {
        Self {
            health: health::of(&id.kind, object),
            pods: health::pods_to_ask(&id.kind, object),
        }
    }

    fn without_object(health: Health) -> Self {
        Self { health, pods: None }
    }
}

/// Has an entry for each of `objects`.
pub(super) async fn read(reader: &Reader, objects: ObjectsToRead) -> BTreeMap<ObjectId, Rollout> {
    let groups = live::by_collection(objects).into_iter();
    let reads: Vec<_> = groups
        .map(|(collection, names)| look_in(reader, collection, names))
        .collect();
    let found = stream::iter(reads)
        .buffer_unordered(PARALLEL_REQUESTS)
        .concat()
        .await;
    let questions: Vec<_> = found
        .into_iter()
        .map(|(id, rollout)| ask_pods(reader, id, rollout))
        .collect();
    stream::iter(questions)
        .buffer_unordered(PARALLEL_REQUESTS)
        .collect()
        .await
}

async fn look_in(
    reader: &Reader,
    collection: Collection,
    mut names: BTreeSet<String>,
) -> Vec<(ObjectId, Rollout)> {
    let id = |name: &str| ObjectId::new(collection.kind.clone(), &collection.namespace, name);
    let mut found = Vec::new();
    if names.len() > FETCH_BY_NAME {
        let keep = |object: Value| {
            if let Some(name) = names.take(text(&object, "/metadata/name")) {
                found.push((id(&name), Rollout::of(&id(&name), &object)));
            }
        };
        // What a failed list has left out is asked for by name.
        reader
            .each(
                &collection.resource.collection(&collection.namespace),
                "",
                keep,
            )
            .await
            .ok();
    }
    let mut failure: Option<ApiError> = None;
    for id in names.iter().map(|name| id(name)) {
        let answer = match &failure {
            Some(error) => Err(error.clone()),
            None => reader.get::<Value>(&collection.resource.path(&id)).await,
        };
        let rollout = match answer {
            Ok(Some(object)) => Rollout::of(&id, &object),
            Ok(None) => Rollout::without_object(Health::Unhealthy("missing".into())),
            Err(error) => {
                Rollout::without_object(Health::Unknown(failure.insert(error).to_string()))
            }
        };
        found.push((id, rollout));
    }
    found
}

async fn ask_pods(reader: &Reader, id: ObjectId, mut rollout: Rollout) -> (ObjectId, Rollout) {
    let Some(selector) = &rollout.pods else {
        return (id, rollout);
    };
    let mut worst = Health::Healthy;
    let judge = |found: Value| worst = pod::trouble(&found).max(worst.clone());
    // The workload is not healthy in any case. Without its pods, only the reason is missing.
    reader
        .each(&Resource::pods().collection(&id.namespace), selector, judge)
        .await
        .ok();
    rollout.health = rollout.health.explained_by(worst);
    (id, rollout)
}
